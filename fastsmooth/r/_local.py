"""What R's kernel smoothers share: even grids, and local polynomials with R's truncated windows."""

from typing import NamedTuple

import numpy as np

from .._data.curves import Design, Points
from .._runtime.jit import Floats
from .._smoothers.local.kernels.direct import fit_without_pooling
from .._smoothers.local.kernels.weights import KERNELS
from .._smoothers.local.kernels.windows import LocalModel
from .._smoothers.local.smoother import LocalSmoother
from ._kernels.binning import fill_grid

# The direct sum needs no set-up. It is used if few pairs of a row and an evaluation point share a
# window, assuming evenly spaced x, and if the total is too small for uneven x to make it slow.
_MAX_WINDOW_PAIRS, _MAX_TOTAL_PAIRS = 2e5, 1e7


class XY(NamedTuple):
    """A curve, as R's ``list(x, y)``. y is NaN where the fit is undefined."""

    x: Floats
    y: Floats


def make_grid(first: float, last: float, size: int) -> Floats:
    """R's ``seq(first, last, length.out = size)``, to the last bit."""
    points = np.empty(size)
    fill_grid(first, last, points)
    return points


class TruncatedModel(NamedTuple):
    """Sorted rows, and a local polynomial whose window ends at `cutoff` bandwidths."""

    x: Floats
    y: Floats
    w: Floats
    kernel: str
    degree: int
    cutoff: float

    def make_smoother(self) -> LocalSmoother:
        model = LocalModel(KERNELS[self.kernel], self.degree, float(self.cutoff))
        return LocalSmoother(Design(self.x, self.w, np.array([0, len(self.x)])), model)

    def fit_points(self, bandwidth: float, points: Floats, deriv: int = 0) -> tuple[Floats, Floats]:
        """The fit at ascending evaluation points, and its precision."""
        x, y, w, kernel, degree, cutoff = self
        pair_count, window, x_range = len(x) * len(points), 2 * cutoff * bandwidth, x[-1] - x[0]
        if pair_count > _MAX_WINDOW_PAIRS and (
            pair_count > _MAX_TOTAL_PAIRS or pair_count * window > _MAX_WINDOW_PAIRS * x_range
        ):
            results = self.make_smoother().evaluate(
                y, np.array([bandwidth]), Points.for_one_curve(points), deriv
            )
            return results[0], results[1]
        results = np.empty((2, len(points)))
        fit_without_pooling(
            x, w, w * y, points, bandwidth, *KERNELS[kernel], degree, cutoff, deriv, results
        )
        return results[0], results[1]
