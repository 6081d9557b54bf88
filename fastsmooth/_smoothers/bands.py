"""Standard errors and intervals for the smoothers.

Smoothing that minimises the error leaves a bias as large as the noise, so a band is centred on an
*undersmoothed* fit, whose bias is small. Its variance at a row is the sandwich Σ lᵢ²σᵢ², with σᵢ²
a local mean of squared left-out residuals, and is inflated if the noise is correlated. Between the
rows and beyond them, `curve_band` adds the error of interpolation and extrapolation.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
lazy from scipy.special import stdtrit

from .._data.curves import Curves
from .._results.joint import Factor, enclose_estimate
from .._results.simultaneous import Tube
from .._runtime.jit import Floats
from .._select.leave_one_out import RowResults
from .band_kernels import fill_row_variances

# This is the ratio of the band's bandwidth to the fit's. See docs/methods/intervals.md.
UNDERSMOOTHING = 0.5
NOISE_WINDOW_FACTOR = 1.2  # A local estimate of the noise variance uses this times n^⅔ rows.
_QUANTILES_PER_E_FOLD = 10  # Student's quantile is slow, so it is computed on a log grid of dof.
_MAX_DOF = 1e9  # It stands for infinity.


class Band(NamedTuple):
    """One value per point, in internal units."""

    centre: Floats
    error: Floats  # the centre's standard error
    noise: Floats  # the variance of a new y
    dof: Floats  # the degrees of freedom of the two variance estimates

    def compute_standard_error(self, fit: Floats) -> Floats:
        """Return the centre's error, or its distance from `fit` if that is larger."""
        return np.maximum(self.error, np.abs(fit - self.centre))


type Evaluator = Callable[[Floats], Floats]  # It takes (m, d) points, in any order.


class Bands(Protocol):
    """The band of one fit, at any (m, d) points."""

    def __call__(self, points: Floats, deriv: int) -> Band:
        """Return the band of the derivative of order `deriv`."""

    def estimate_row_weights(self, points: Floats) -> Floats:
        """Return the weight of the new row whose variance is `Band.noise`."""

    @property
    def dof(self) -> float:
        """The degrees of freedom of the estimated covariance."""

    def make_factor(self, points: Floats, deriv: int, error: Floats) -> Factor:
        """Return the centre's covariance factor, whose rows have the norms `error`."""

    def estimate_bias(self, points: Floats, deriv: int, curve: Evaluator) -> Floats:
        """Return the fitted `curve` minus the centre, at `points` in any order."""

    def measure_tube(self, points: Floats, deriv: int) -> Tube:
        """Return the tube through `points`, from an estimate that needs no covariance factor."""


def compute_limits(band: Band, fit: Floats, level: float, *, prediction: bool) -> Floats:
    """Return the (2, m) limits of the interval, widened where necessary to contain `fit`."""
    steps = (_QUANTILES_PER_E_FOLD * np.log(np.fmin(band.dof, _MAX_DOF))).astype(np.intp)
    first = np.minimum.reduce(steps)
    grid = np.exp(np.arange(first, np.maximum.reduce(steps) + 1) / _QUANTILES_PER_E_FOLD)
    error = np.hypot(band.error, np.sqrt(band.noise)) if prediction else band.error
    half_width = stdtrit(grid, (1 + level) / 2)[steps - first] * error
    return enclose_estimate(band.centre, half_width, fit)


def merge_duplicate_rows(rows: Curves, merge: Callable[[Curves], Curves]) -> tuple[Curves, Floats]:
    """Return the merged rows and the precision of each y, which duplicates do not increase."""
    merged = merge(rows)
    if merged is rows:
        return rows, rows.w
    return merged, merged.w / merge(rows._replace(w=np.ones(len(rows.w)))).w


def estimate_row_variances(curves: Curves, rows: RowResults) -> tuple[Floats, Floats]:
    """Return each row's estimate of its noise variance, and the weight of that estimate.

    A left-out residual has about 1 + leverage times that variance, and is less informative as the
    leverage nears 1. Where it is undefined or exceeds the range of y, the adjacent row's y serves
    as the prediction.
    """
    y = curves.y
    variances, weights = np.empty(len(y)), np.empty(len(y))
    y_range = np.maximum.reduce(y) - np.minimum.reduce(y)
    _, leverage, one_minus_leverage, errors = rows
    fill_row_variances(y, errors, leverage, one_minus_leverage, y_range, variances, weights)
    return variances, weights
