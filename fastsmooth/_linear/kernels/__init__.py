"""Least squares, in Numba."""
