"""Pool groups of consecutive rows into one row each."""

from typing import NamedTuple

import numpy as np

from .._runtime.jit import Floats, Ints
from .curves import Curves


class PooledRows(NamedTuple):
    curves: Curves  # Each group's weighted mean x and y, and its total weight
    sizes: Ints
    deviations: Floats  # Of each original y from its group's mean


def pool_rows(curves: Curves, starts: Ints) -> PooledRows:
    """Pool the groups that begin at the rows `starts`, which include each curve's first row."""
    x, y, w, bounds = curves
    sizes = np.concatenate((starts[1:], bounds[-1:])) - starts
    weight_sums = np.add.reduceat(w, starts)
    # Averaging the offsets from a group's first x keeps the x of tied rows exact.
    x_means = x[starts] + np.add.reduceat(w * (x - x[starts].repeat(sizes)), starts) / weight_sums
    y_means = np.add.reduceat(w * y, starts) / weight_sums
    pooled = Curves(x_means, y_means, weight_sums, starts.searchsorted(bounds))
    return PooledRows(pooled, sizes, y - y_means.repeat(sizes))
