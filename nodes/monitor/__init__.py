"""The live monitor: one web page for the study lead."""
