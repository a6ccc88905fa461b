"""Runs a graph: live, or over recorded input."""
