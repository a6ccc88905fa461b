"""Masks from gaze: for natural viewing, and for borders that a reader traced."""
