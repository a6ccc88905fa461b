"""The reading station: `engine view` and `engine calibrate`. Only its own process loads Qt."""
