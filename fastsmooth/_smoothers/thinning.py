"""A thinned design, on which a long curve's leverages and variances cost little.

Both depend on x and the weights alone, and hardly change if a *run* of consecutive rows, far
narrower than the bandwidth, is replaced by its middle row with the weight of the whole run.
"""

from typing import NamedTuple

import numpy as np

from .._data.curves import Design, Points
from .._runtime.jit import Floats, Ints
from .method import Method, Smoother

_INITIAL_RUN_COUNT = 4096
_MIN_RUN_SIZE = 4  # Shorter runs would not repay their set-up.
_MAX_RUN_LEVERAGE = 1 / 32  # Standard errors then change by about 0.1%, and by 1% at most.
# A run that is this many times as wide as the median one may hold an isolated row, and stays whole.
_MAX_WIDTH_RATIO = 4.0


class ThinnedSmoother(NamedTuple):
    """A smoother on the runs of one curve's rows."""

    smoother: Smoother
    starts: Ints  # the first row of each run
    w: Floats  # of the rows
    leverage: Floats  # of the rows

    def compute_variance(self, noise: Floats, values: Floats, points: Points, deriv: int) -> Floats:
        """Return `Smoother.compute_variance` of the rows."""
        run_noise = np.add.reduceat(self.w * self.w * noise, self.starts)
        run_noise /= self.smoother.design.w**2
        return self.smoother.compute_variance(run_noise, values, points, deriv)


def needs_equal_runs(method: Method) -> bool:
    """Return whether the smoothing counts rows, so that it is the same only on runs of one size."""
    return method.parameter == "span"


def thin_smoother(method: Method, design: Design, values: Floats) -> ThinnedSmoother | None:
    """Return the smoother on runs that are short enough for `values`, or None if there are none."""
    x, w, _ = design
    size = len(x) // _INITIAL_RUN_COUNT
    while size >= _MIN_RUN_SIZE:
        starts = _find_runs(x, size)
        sizes = np.diff(starts, append=len(x))
        if needs_equal_runs(method) and sizes.min() == 1:
            return None
        run_w = np.add.reduceat(w, starts)
        runs = Design(x[starts + sizes // 2], run_w, np.array([0, len(starts)]))
        if runs.x[0] == runs.x[-1]:
            return None
        smoother = method.make_smoother(runs)
        leverage = smoother.solve(np.zeros(len(starts)), values).leverage
        excess = leverage.max(initial=0.0, where=sizes > 1) / _MAX_RUN_LEVERAGE
        if excess <= 1:
            return ThinnedSmoother(smoother, starts, w, (leverage / run_w).repeat(sizes) * w)
        size = int(min(size / 2, size / excess))
    return None


def _find_runs(x: Floats, size: int) -> Ints:
    """Return the starts of runs of about `size` rows, and of single rows where x is sparse."""
    count = len(x) // size
    edges = np.arange(count + 1) * len(x) // count
    widths = x[edges[1:] - 1] - x[edges[:-1]]
    is_start = (widths > _MAX_WIDTH_RATIO * np.median(widths)).repeat(np.diff(edges))
    is_start[edges[:-1]] = True
    return is_start.nonzero()[0]
