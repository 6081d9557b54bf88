"""KernSmooth's locpoly: a local polynomial on binned data."""

import math
import sys
from typing import Any

import numpy as np

from .._data.curves import Points
from .._data.options import check_flag, check_integer
from .._runtime.jit import Floats, Ints
from .._smoothers.local.kernels.solve import MAX_DEGREE
from ._arguments import check_count, check_positive_finite, read_range, read_rows
from ._kernels.binning import bin_rows, count_in_windows
from ._kernels.convolution import fit_on_grid
from ._local import XY, TruncatedModel, make_grid

# With a larger product of nodes and radius, the O(n) power sums are faster than a convolution.
_MAX_CONVOLUTION_SIZE = 10**6


class BinnedRows:
    """Rows binned on a grid. The fits see only the occupied nodes, at x = 0, 1, 2, …

    Attributes
    ----------
    low, high, size, step
        The grid.
    nodes, means, weights : ndarray
        The occupied nodes, their mean y minus `offset`, and their fractional row counts.
    squares : float
        The sum of squares that `bin_rows` returns.
    """

    def __init__(self, x: Floats, y: Floats, range_x: Any, gridsize: int, truncate: bool) -> None:
        self.size, truncate = check_count(gridsize, "gridsize", 2), check_flag(truncate, "truncate")
        self.low, self.high = (
            (x.item(x.argmin()), x.item(x.argmax())) if range_x is None else read_range(range_x)
        )
        if self.low == self.high:
            name = "x" if range_x is None else "range_x"
            raise ValueError(f"{name} is constant; a grid needs 2 distinct values of {name}")
        self.step, self.offset = (self.high - self.low) / (self.size - 1), y.item(len(y) // 2)
        if self.step < sys.float_info.min:
            raise ValueError(
                f"a grid from {self.low:g} to {self.high:g} has a step beyond a double; "
                "rescale x, or change range_x"
            )
        binned = bin_rows(x, y, self.offset, self.low, self.high, self.size, truncate)
        self.nodes, self.means, self.weights, self.squares = binned
        if not len(self.nodes):
            raise ValueError(f"range_x={range_x!r} contains none of the rows; widen it")

    def compute_radius(self, bandwidth: float) -> int:
        """The number of nodes that a window extends to each side."""
        radius = math.floor(min(4 * bandwidth / self.step, self.size))
        if not radius:
            raise ValueError(
                f"the grid's step of {self.step:g} is too coarse for a bandwidth of {bandwidth:g}; "
                "raise gridsize, until the step is at most 4 bandwidths"
            )
        return radius

    def count_occupied(self, bandwidth: float) -> Ints:
        """The number of occupied nodes in the window of every node."""
        counts = np.empty(self.size, np.int64)
        count_in_windows(self.nodes, self.compute_radius(bandwidth), counts)
        return counts

    def fit_nodes(
        self, nodes: Ints, drv: int, degree: int, bandwidth: float, *, with_variance: bool = False
    ) -> Floats:
        """Return rows of values, precisions and any variances at `nodes`, per grid step."""
        radius, bandwidth = self.compute_radius(bandwidth), bandwidth / self.step
        rows = self.nodes, self.means, self.weights
        if self.size * radius <= _MAX_CONVOLUTION_SIZE:
            results = fit_on_grid(
                *rows, self.size, radius, bandwidth, degree, drv, with_variance=with_variance
            ).take(nodes, axis=1)
        else:
            results = np.full((2 + with_variance, len(nodes)), np.nan)
        if (remaining := np.isnan(results[0]).nonzero()[0]).size:
            # The cut-off lies midway between two nodes, where rounding cannot change the window.
            model = TruncatedModel(*rows, "gaussian", degree, (radius + 0.5) / bandwidth)
            z = nodes[remaining].astype(np.float64)
            results[:2, remaining] = model.fit_points(bandwidth, z, drv)
            if with_variance:
                results[2, remaining] = model.make_smoother().compute_variance(
                    1 / self.weights, np.array([bandwidth]), Points.for_one_curve(z), drv
                )
        return results

    def evaluate_fit(self, nodes: Ints, drv: int, degree: int, bandwidth: float) -> Floats:
        """A derivative of the fit at ascending `nodes`, in the units of x and y."""
        results = self.fit_nodes(nodes, drv, degree, bandwidth)
        values, precisions = results[0], results[1]
        values[precisions == 0] = np.nan  # The fit has dropped to a lower degree there.
        for _ in range(drv):  # The power step**drv could overflow or underflow.
            values /= self.step
        return values if drv else values + self.offset


def locpoly(
    x: Any,
    y: Any,
    drv: int = 0,
    degree: int | None = None,
    *,
    bandwidth: float,
    gridsize: int = 401,
    range_x: Any = None,
    truncate: bool = True,
) -> XY:
    """KernSmooth's ``locpoly``, for regression: a local polynomial on linearly binned data.

    At each node z of a grid, it minimises Σ cₖ·exp(−(uₖ/h)²/2)·(ȳₖ − p(uₖ))² over polynomials p,
    where node k lies at z + uₖ, within 4h, and holds cₖ rows with mean ȳₖ.

    Parameters
    ----------
    x, y : array_like
        The data.
    drv : int
        The derivative to estimate.
    degree : int, optional
        The degree of p, from `drv` to 5. The default is ``drv + 1``.
    bandwidth : float
        h, the standard deviation of the Gaussian kernel. `dpill` chooses one.
    gridsize, range_x : optional
        The size and ends of the grid: by default, 401 nodes across the range of x.
    truncate : bool
        Drop the rows outside `range_x`. Otherwise they count as lying at its ends.

    Returns
    -------
    XY
        The named pair ``(x, y)``. y is NaN where at most `degree` occupied nodes are within 4h;
        R prints rounding noise there.

    Examples
    --------
    >>> from fastsmooth import r
    >>> r.locpoly([0, 1, 2, 3, 4], [0, 1, 4, 9, 16], drv=1, bandwidth=2, gridsize=5).y.round(9) + 0
    array([0., 2., 4., 6., 8.])
    """
    x, y = read_rows(x, y, 1)
    drv = check_integer(drv, "drv", MAX_DEGREE)
    degree = check_integer(drv + 1 if degree is None else degree, "degree", MAX_DEGREE)
    if drv > degree:
        raise ValueError(f"drv={drv} needs a degree of {drv} or more, but degree is {degree}")
    bandwidth = check_positive_finite(bandwidth, "bandwidth")
    bins = BinnedRows(x, y, range_x, gridsize, truncate)
    nodes = (bins.count_occupied(bandwidth) > degree).nonzero()[0]
    values = np.full(bins.size, np.nan)
    values[nodes] = bins.evaluate_fit(nodes, drv, degree, bandwidth)
    return XY(make_grid(bins.low, bins.high, bins.size), values)
