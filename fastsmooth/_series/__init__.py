"""Smoothers for time series."""
