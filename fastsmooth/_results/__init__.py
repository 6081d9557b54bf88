"""What every method returns: the base of all fits, and its plots and piecewise polynomials."""
