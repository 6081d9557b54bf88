"""The band of a surface; see `_smoothers.bands`."""

from functools import cached_property

import numpy as np

from ..._data.curves import Curves, Points
from ..._results.joint import Factor, set_row_norms, sort_complete_points
from ..._results.simultaneous import MAX_ANGLE, Tube
from ..._runtime.jit import Floats
from ..bands import NOISE_WINDOW_FACTOR, UNDERSMOOTHING, Band, Evaluator, estimate_row_variances
from .factor import NoiseCells
from .smoother import SurfaceSmoother


class SurfaceBand:
    """A callable that returns the `Band` at some points.

    With several predictors, an undersmoothed window soon holds a single row and keeps its bias. So
    the band of a local mean is centred on a local linear fit, with a bandwidth that suits degree 1.
    Every band uses the Gaussian kernel.
    """

    def __init__(self, rows: Curves, precision: Floats, h: Floats, degree: int) -> None:
        x, y = rows.x, rows.y
        self._y, self._half_range = y, np.ptp(y) / 2
        self._smoother = SurfaceSmoother(rows.design, "gaussian", max(degree, 1))
        self._scales = scales = x.std(axis=0)
        self._h = h * (UNDERSMOOTHING if degree else 2 * UNDERSMOOTHING)
        self._squares, weights = estimate_row_variances(rows, self._smoother.solve(y, self._h))

        # The noise variance is a local mean over about as many rows as with one predictor. Its
        # bandwidth is the same multiple of every column's standard deviation.
        row_fraction = NOISE_WINDOW_FACTOR * len(x) ** (-1 / 3)
        self._noise_h = scales[None] * row_fraction ** (1 / np.count_nonzero(scales))
        self._noise_smoother = SurfaceSmoother(rows.design._replace(w=weights), "gaussian", 0)
        self._unit_variance, self._variance = (
            self._noise_smoother.make_curve(squares, self._noise_h)
            for squares in (self._squares * precision, self._squares)
        )
        self._row_variances = self._unit_variance(Points.for_one_curve(x), 0) / precision

    def estimate_row_weights(self, points: Floats) -> Floats:
        z = Points.for_one_curve(points)
        unit_variance, variance = self._unit_variance(z, 0), self._variance(z, 0)
        return np.divide(unit_variance, variance, out=np.ones(len(points)), where=variance > 0)

    @property
    def dof(self) -> float:
        """The number of rows in a local estimate of the noise."""
        return NOISE_WINDOW_FACTOR * len(self._y) ** (2 / 3)

    @cached_property
    def _cells(self) -> NoiseCells:
        return NoiseCells.from_rows(self._smoother, self._h[0], self._row_variances)

    def make_factor(self, points: Floats, deriv: int, error: Floats) -> Factor:
        return set_row_norms(self._cells.compute_responses(points), error)

    def estimate_bias(self, points: Floats, deriv: int, curve: Evaluator) -> Floats:
        return curve(points) - self._fit_undersmoothed(Points.for_one_curve(points))[0]

    def measure_tube(self, points: Floats, deriv: int) -> Tube:
        """Errors decorrelate at the rate 1/(h√2) of the kernel, and 1/sd of a global plane."""
        varying = self._smoother.varying
        rates = np.hypot(np.sqrt(0.5) / self._h[0, varying], 1 / self._scales[varying])
        steps = np.diff(points[sort_complete_points(points)][:, varying], axis=0) * rates
        length = np.minimum(np.linalg.norm(steps, axis=1), MAX_ANGLE).sum()
        return Tube(float(length), len(points), self.dof)

    def __call__(self, points: Floats, deriv: int) -> Band:
        z, y = Points.for_one_curve(points), self._y
        dof = 1 / self._noise_smoother.compute_variance(np.ones(len(y)), self._noise_h, z, 0) + 1
        return Band(*self._fit_undersmoothed(z), self._variance(z, 0), dof)

    def _fit_undersmoothed(self, z: Points) -> tuple[Floats, Floats]:
        """Return the centre and its standard error."""
        centre = self._smoother.make_curve(self._y, self._h)(z, 0)
        error = np.sqrt(self._smoother.compute_variance(self._row_variances, self._h, z, 0))
        # Where the fit extrapolates from a few rows, the range of y gives a narrower band.
        is_unstable = error > self._half_range
        centre = np.where(is_unstable, self._y.min() + self._half_range, centre)
        return centre, np.where(is_unstable, self._half_range, error)
