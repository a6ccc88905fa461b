"""Where live gaze and viewer events enter the graph."""
