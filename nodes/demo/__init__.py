"""The demo of following: a simulated reader in front of a window on the real screen."""
