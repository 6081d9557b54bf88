"""Compilation, caching and threading of the kernels. No other package imports Numba."""

from .compatibility import check_internals

check_internals()
