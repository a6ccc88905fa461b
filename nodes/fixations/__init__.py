"""Online fixation detectors, which judge each sample in screen space."""
