"""Kernel regression on several predictors."""
