"""A real-time gaze engine for medical image reading."""
