"""Weak labels: cues from the gaze, each reader's baseline, the models, and the node that applies them."""
