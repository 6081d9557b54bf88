"""Tools to maximise a likelihood over a family's parameters, from sums that merge across chunks."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints

# A parameter whose information is about 1 for each row keeps its value if rows·step² is below
# this. The step is then about a tenth of a standard error.
_MIN_SQUARED_STEP = 0.02


class Grid(NamedTuple):
    """Evenly spaced nodes, on which a histogram stands in for the rows."""

    start: float
    step: float
    size: int

    def bin_values(self, values: Floats) -> Floats:
        """Split each value between its two nearest nodes. This keeps the mean of those in range."""
        positions = np.fmin(((values - self.start) / self.step).clip(0), self.size - 2)
        left = positions.astype(np.int64)
        right_counts = np.bincount(left, positions - left, self.size)
        counts = np.bincount(left, minlength=self.size).astype(float) - right_counts
        counts[1:] += right_counts[:-1]
        return counts

    def trim_histogram(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return the nodes and their counts, from the first node that has any to the last."""
        first, last = (counts != 0).nonzero()[0][[0, -1]].tolist()
        return self.start + self.step * np.arange(first, last + 1), counts[first : last + 1]


def find_peak(objective: Floats, max_distance: float = 1.0) -> float:
    """Return the fractional index of the maximum, from a parabola through three adjacent values.

    The result is within `max_distance` of the middle one of those.
    """
    middle = min(max(int(objective.argmax()), 1), len(objective) - 2)
    left, centre, right = objective[middle - 1 : middle + 2].tolist()
    curvature = max(2 * centre - left - right, abs(right - left) / (2 * max_distance))
    return middle + (right - left) / (2 * curvature or 1.0)


def interpolate_parabola(values: Floats, index: float) -> float:
    """Return the value at a fractional `index`, from the parabola through the nearest three."""
    middle = min(max(round(index), 1), len(values) - 2)
    left, centre, right = values[middle - 1 : middle + 2].tolist()
    t = index - middle
    return centre + t * (right - left) / 2 + t * t * (left + right - 2 * centre) / 2


def tabulate_counts(y: Floats) -> tuple[Floats, Ints | slice]:
    """Return values and indices such that y = values[indices]. Small counts have few values."""
    if (largest := y.max()) < y.size and ((indices := y.astype(np.int64)) == y).all():
        return np.arange(largest + 1), indices
    return y, slice(None)


def is_negligible(steps: list[float], row_count: int) -> bool:
    """Whether these `steps` in the parameters are too small to be worth another fit."""
    return row_count * sum(step * step for step in steps) < _MIN_SQUARED_STEP
