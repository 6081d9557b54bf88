"""Nadaraya-Watson, local polynomials and LOESS, on one predictor."""
