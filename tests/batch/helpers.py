"""Simulated tables, and the single fits with which `smooth` is compared."""

import numpy as np

import fastsmooth as fs

METHODS = ["smoothing_spline", "local_polynomial", "nadaraya_watson", "loess"]
PARAMETERS = dict(zip(METHODS, ["lam", "bandwidth", "bandwidth", "span"], strict=True))


def simulate_columns(n=60, curve_count=6, seed=0):
    """Return unsorted x, and noisy sines of different frequencies as the columns of y."""
    rng = np.random.default_rng(seed)
    x = 3 * rng.random(n)
    waves = np.sin(x[:, None] * rng.uniform(0.5, 5, curve_count))
    return x, waves + 0.1 * rng.standard_normal((n, curve_count))


def simulate_groups(lengths=(40, 25, 70), seed=0):
    """Return x, y and the group of shuffled rows. Groups differ in the scale of x."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(lengths)).repeat(lengths))
    u = rng.random(len(labels))
    return u * (1 + labels % 5), np.sin(6 * u) + 0.1 * rng.standard_normal(len(u)), labels


def fit_single_curve(method, x, y, weights=None, **options):
    """Call the function for one curve, with zero weight where y is missing."""
    weights = np.where(np.isnan(y), 0, 1 if weights is None else weights)
    return getattr(fs, method)(x, y, weights=weights, **options)
