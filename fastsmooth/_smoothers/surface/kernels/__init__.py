"""Local polynomials in several predictors, in Numba."""
