"""Additive models: penalised regression on sums of splines, lines and levels."""
