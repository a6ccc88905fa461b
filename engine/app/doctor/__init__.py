"""The checks behind `engine doctor`. They record nothing, and take no gaze from a Tobii's SDK."""
