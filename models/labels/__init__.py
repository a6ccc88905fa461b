"""Fitting and judging label models. `nodes.labels` applies them."""
