"""Plots of arrays on Matplotlib axes. Matplotlib is imported on first use."""
