"""Joins judged samples with viewer events into readings."""
