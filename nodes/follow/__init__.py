"""Follows any viewer, by recognising the study's images on the screen."""
