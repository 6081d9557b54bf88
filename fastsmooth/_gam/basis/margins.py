"""Marginal bases, or *margins*: sparse sets of piecewise cubic functions of one column of x.

The basis of a term is the row-wise Kronecker product of its margins.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from .spline_kernels import fill_quantiles


class Rotation(NamedTuple):
    """The coordinates (u, v) along axes that are rotated by `angle` about `centre`."""

    columns: tuple[int, int]  # of x
    centre: tuple[float, float]
    angle: float

    @property
    def matrix(self) -> Floats:
        """The derivatives of (u, v), with a row for each of the two columns of x."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cosine, -sine], [sine, cosine]])

    def rotate_points(self, x: Floats) -> Floats:
        """Return (u, v) for each row of x. A row's result does not depend on the other rows."""
        first, second = (x[:, j] - c for j, c in zip(self.columns, self.centre, strict=True))
        along_first, along_second = self.matrix[:, :, None]
        return (first * along_first + second * along_second).T  # Each coordinate is contiguous.

    def expand_derivative(self, orders: Mapping[int, int]) -> list[tuple[float, tuple[int, int]]]:
        """Return the derivative with these `orders` in x, as multiples of derivatives in (u, v)."""
        multipliers = np.ones(1)
        for column, row in zip(self.columns, self.matrix, strict=True):
            for _ in range(orders.get(column, 0)):
                multipliers = np.convolve(multipliers, row)
        total = len(multipliers) - 1
        return [(value, (total - i, i)) for i, value in enumerate(multipliers.tolist())]


class Margin(NamedTuple):
    """Piecewise cubic functions, of which `width` adjacent ones are non-zero on each piece.

    The first piece extends to −∞, and the last to +∞.
    """

    column: int  # of x
    size: int  # the number of functions
    # These fields have an entry for each piece.
    start: Floats
    anchor: Floats
    first: Ints  # the index of the first non-zero function
    cubics: Floats  # (pieces, 4 powers, width): coefficients in t = (x − anchor)·scale
    # These fields apply to all pieces.
    scale: float = 1.0
    period: float = 0.0  # x is reduced modulo the period, unless it is 0
    # If a term's first margin has this, it is a function of u, and the second margin is one of v.
    rotation: Rotation | None = None

    @property
    def width(self) -> int:
        return self.cubics.shape[2]


# The margins of one term. The index of the first margin's functions varies fastest.
type Product = Sequence[Margin]


def compute_kronecker(outer: Floats, inner: Floats) -> Floats:
    """Return ``np.kron`` of two matrices, in a tenth of its time if they are small."""
    product = outer[:, None, :, None] * inner[:, None, :]
    return product.reshape(len(outer) * len(inner), outer.shape[1] * inner.shape[1])


def interpolate_quantiles(sorted_values: Floats, count: int) -> Floats:
    """Return `count` evenly spaced quantiles, from the minimum to the maximum."""
    quantiles = np.empty(count)
    fill_quantiles(sorted_values.ravel(), quantiles)
    return quantiles


def compute_centre_and_scale(sorted_values: Floats) -> tuple[float, float]:
    """Return the median and the reciprocal of the interquartile range, which resist outliers."""
    _, lower, median, upper, _ = interpolate_quantiles(sorted_values, 5).tolist()
    return median, 1 / (upper - lower or 1.0)


@lru_cache(maxsize=16)
def _make_indicators(count: int) -> tuple[Ints, Floats]:
    """Return the `first` and the `cubics` of `count` indicators. Do not write to them."""
    cubics = np.zeros((count, 4, 1))
    cubics[:, 0] = 1.0
    return np.arange(count), cubics


def make_bin_margin(column: int, starts: Floats, period: float = 0.0) -> Margin:
    """Return the indicators of the intervals that begin at `starts`."""
    return Margin(column, len(starts), starts, starts, *_make_indicators(len(starts)), 0.0, period)


def make_level_margin(column: int, level_count: int) -> Margin:
    """Return the indicators of the codes below `level_count`. All are zero at a new level."""
    codes, first = np.arange(level_count + 1.0), np.arange(level_count + 1)
    cubics = np.zeros((level_count + 1, 4, 1))
    cubics[:-1, 0], first[-1] = 1.0, 0
    return Margin(column, level_count, codes, codes, first, cubics, 0.0)


def make_line_margin(column: int, centre: float, scale: float) -> Margin:
    """Return the single function (x − centre)·scale."""
    cubics, anchor = np.zeros((1, 4, 1)), np.array([centre])
    cubics[0, 1] = 1.0
    return Margin(column, 1, anchor, anchor, np.zeros(1, np.int64), cubics, scale)


CONSTANT: Product = (make_bin_margin(0, np.zeros(1)),)
