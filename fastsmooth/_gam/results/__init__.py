"""A fitted additive model: its predictions, tests, scores, plots and file."""
