"""A simulated reader: generated images (`phantom`), where to look (`reader`), and how the eye gets there."""
