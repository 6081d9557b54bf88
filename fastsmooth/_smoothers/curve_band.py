"""The band of a curve on one predictor: computed at knots among the rows, and interpolated."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.curves import Curves, Points, mark_unique_x
from .._data.periodic import wrap_into_period
from .._results.joint import Factor
from .._results.simultaneous import MAX_ANGLE, Tube
from .._runtime.jit import Floats, Ints
from .._select.criteria import compute_low_frequency_fraction
from .._select.leave_one_out import RowResults
from .band_kernels import GRID_OFFSET, interpolate_band, measure_shape
from .band_noise import discount_dof, estimate_local_noise
from .bands import UNDERSMOOTHING, Band, Evaluator
from .curve_factor import (
    bin_noise,
    interpolate_factor,
    make_knot_factor,
    probe_smoother,
    smooth_columns,
)
from .method import Method, Smoother
from .thinning import thin_smoother

# With this many knots, interpolating between them widens the band by under 1%.
_KNOTS_PER_DF, _MIN_KNOT_COUNT = 12, 500
# The error is smoother than the centre. From fewer knots, it is interpolated to about 0.2% (3% at
# worst), and the correlations to 0.01. These pairs are the knots per df, and the fewest in all.
_ERROR_RESOLUTION, _FACTOR_RESOLUTION = (8, 128), (5, 24)
# The best bandwidth is proportional to the fifth root of the noise variance, and the fit's suits
# the mean variance. Where the variance is lower, by up to this ratio, the band's bandwidth shrinks
# to match. Without that, the coverage is 70% on a half of x with low noise and high curvature.
_MAX_VARIANCE_RATIO = 40.0
_MIN_VARIANCE_RATIO = 1.15  # Lower ratios count as 1, which saves a long curve a second fit.
_LOW_NOISE_UNDERSMOOTHING = UNDERSMOOTHING * _MAX_VARIANCE_RATIO**-0.2
_MIN_FREQUENCY_FRACTION = 1e-12  # The variance inflation is 0/0 at a fraction of 0.
# For an equivalent kernel K, the tube's length per df is √(∫K′²/∫K²)/K(0). That is 1.6 for the
# cubic spline, 1.8 for the Gaussian and 2.0 for the tricube; and 2.8 to 3.1 for their slopes.
_ANGLE_PER_DF, _ANGLE_PER_DERIV = 2.0, 1.3


class _KnotBand(NamedTuple):
    """A band at the knots, and the shape of its centre on the scale of the fit's df."""

    table: Floats  # (4, knots): the fields of `Band`
    curvature: float  # the root mean square of the second derivative
    centre_range: float  # No gap is assumed to hide a larger deviation.
    ends: Floats  # (2, 3), from `measure_shape`

    @property
    def centre(self) -> Floats:
        return self.table[0]

    @property
    def error(self) -> Floats:
        return self.table[1]


@dataclass(eq=False)
class CurveBand:
    """A callable that returns the `Band` at some evaluation points."""

    method: Method
    smoother: Smoother
    curves: Curves
    precision: Floats  # of each row's y. It is the weight, except for merged duplicate rows.
    values: Floats  # the fit's smoothing
    correlation: float  # If it is not 0, no rows are tied.
    within_variance: float  # of tied rows about their mean, if they were pooled

    def __post_init__(self) -> None:
        x, period = self.curves.x, self.method.scaled_period
        self._smoothing = self.method.undersmooth(self.values, UNDERSMOOTHING, self.curves.design)
        self._knot_bands: dict[int, _KnotBand] = {}
        self._knot_biases: dict[int, Floats] = {}
        self._knot_factors: dict[int, Factor] = {}
        rows = self._solve_rows()
        noise = estimate_local_noise(self.curves, rows, self.precision, self.correlation, period)
        unit_variances = np.interp(x, noise.x, noise.unit_variance)
        self._noise, self._row_variances = noise, unit_variances / self.precision
        local_dof = np.interp(self._knots, noise.x, noise.effective_row_count) + 1
        self._knot_dof = discount_dof(local_dof, self.correlation, len(x))
        self._low_noise_weights = _compute_low_noise_weights(
            np.interp(self._knots, noise.x, noise.unit_variance),
            np.add.reduce(unit_variances) / len(x),
        )

    def _solve_rows(self) -> RowResults:
        """Return the rows of the undersmoothed fit, and set its leverages, knots and values."""
        x, y, _, _ = self.curves
        self._thinned = thinned = thin_smoother(self.method, self.curves.design, self._smoothing)
        if thinned is None:
            rows = self.smoother.solve(y, self._smoothing)
        self._leverage = leverage = rows.leverage if thinned is None else thinned.leverage
        self._df = float(np.add.reduce(leverage))
        knots, indices = _choose_knots(self.curves, self._df, self.method.scaled_period)
        self._knots = knots
        if thinned is None:
            self._knot_values = y[indices] - rows.residuals[indices]
            return rows
        curve = self.smoother.make_curve(y, self._smoothing)
        self._knot_values = curve(Points.for_one_curve(knots), 0)
        residuals, one_minus_leverage = y - np.interp(x, knots, self._knot_values), 1 - leverage
        with np.errstate(divide="ignore", invalid="ignore"):
            return RowResults(
                residuals, leverage, one_minus_leverage, residuals / one_minus_leverage
            )

    def __call__(self, points: Floats, deriv: int) -> Band:
        knots, z, out = self._knots, self._wrap_points(points), np.empty((4, len(points)))
        interpolate_band(knots, *self._get_knot_band(deriv), z, knots.searchsorted(z), out)
        return Band(out[0], out[1], out[2], out[3])

    def estimate_row_weights(self, points: Floats) -> Floats:
        noise, z = self._noise, self._wrap_points(points)
        unit_variance, variance = (
            np.interp(z, noise.x, values) for values in (noise.unit_variance, noise.variance)
        )
        return np.divide(unit_variance, variance, out=np.ones(len(points)), where=variance > 0)

    def _wrap_points(self, points: Floats) -> Floats:
        """Return the x of `points`, moved into the cycle of the knots if there is a period."""
        knots, period = self._knots, self.method.scaled_period
        if not period:
            return points[:, 0].copy()  # Compiled code needs a contiguous, writable array.
        return wrap_into_period(points[:, 0], knots[0], period).clip(knots[0], knots[-1])

    # The joint distribution.

    @cached_property
    def dof(self) -> float:
        return float(np.add.reduce(self._knot_dof)) / len(self._knot_dof)

    @cached_property
    def _factor_indices(self) -> Ints:
        return self._subsample_knots(*_FACTOR_RESOLUTION)

    def _make_knot_factor(self, deriv: int) -> Factor:
        indices = self._factor_indices
        knots, weights = self._knots[indices], self._low_noise_weights[indices]
        bins = bin_noise(self.method, self.curves, self._leverage, self._row_variances)
        low = weights.nonzero()[0]

        def smooth_probes(y: Floats) -> Floats:
            wide = smooth_columns(self.method, bins.design, y, self._smoothing, knots, deriv)
            if low.size:
                values = self._low_noise_smoothing
                narrow = smooth_columns(self.method, bins.design, y, values, knots[low], deriv)
                wide[low] += weights[low, None] * np.nan_to_num(narrow - wide[low])
            return wide

        errors, is_periodic = self._get_knot_band(deriv).error[indices], bool(self.method.period)
        responses = probe_smoother(smooth_probes, bins, knots, errors, periodic=is_periodic)
        return make_knot_factor(responses, bins, self.correlation)

    def make_factor(self, points: Floats, deriv: int, error: Floats) -> Factor:
        if deriv not in self._knot_factors:
            self._knot_factors[deriv] = self._make_knot_factor(deriv)
        z = self._wrap_points(points)
        smooth_error = np.interp(z, self._knots, self._get_knot_band(deriv).error)
        factor, knots = self._knot_factors[deriv], self._knots[self._factor_indices]
        return interpolate_factor(factor, knots, z, smooth_error, error)

    def estimate_bias(self, points: Floats, deriv: int, curve: Evaluator) -> Floats:
        """Interpolate the difference at the knots, which is far smoother than the centre itself."""
        if deriv not in self._knot_biases:
            biases = curve(self._knots[:, None]) - self._get_knot_band(deriv).centre
            self._knot_biases[deriv] = np.nan_to_num(biases)
        return np.interp(self._wrap_points(points), self._knots, self._knot_biases[deriv])

    @cached_property
    def _cumulative_df(self) -> Floats:
        """The effective degrees of freedom that the centre spends from the first knot to each."""
        x, sums = self.curves.x, np.zeros(len(self._leverage) + 1)
        self._leverage.cumsum(out=sums[1:])
        positions = sums[x.searchsorted(self._knots)] + sums[x.searchsorted(self._knots, "right")]
        positions[-1] += positions[0] if self.method.scaled_period else 0.0
        steps = 1 + self._low_noise_weights * (UNDERSMOOTHING / _LOW_NOISE_UNDERSMOOTHING - 1)
        steps[0] = 0.0
        steps[1:] *= (positions[1:] - positions[:-1]) / 2
        return steps.cumsum()

    def measure_tube(self, points: Floats, deriv: int) -> Tube:
        """Errors decorrelate at a nearly constant rate per df, whatever the smoother."""
        knots, z = self._knots, np.sort(self._wrap_points(points))
        angles = (_ANGLE_PER_DF + _ANGLE_PER_DERIV * deriv) * np.interp(
            z, knots, self._cumulative_df
        )
        if z[0] < knots[0] or z[-1] > knots[-1]:  # Beyond an end, the slope's error takes over.
            distances = z - z.clip(knots[0], knots[-1])
            angles += np.arctan2(distances, self._get_knot_band(deriv).ends[:, 0].min())
        length = float(np.add.reduce(np.minimum(angles[1:] - angles[:-1], MAX_ANGLE)))
        return Tube(length, len(z), self.dof)

    # The band at the knots.

    @cached_property
    def _low_noise_smoothing(self) -> Floats:
        return self.method.undersmooth(self.values, _LOW_NOISE_UNDERSMOOTHING, self.curves.design)

    def _subsample_knots(self, count_per_df: int, min_count: int) -> Ints:
        """Return the indices of knots that are even in df or in index, or at the edge of a gap."""
        knots = self._knots
        if len(knots) < 2 * min_count:
            return np.arange(len(knots))
        cells, is_kept = np.floor(count_per_df * self._cumulative_df), np.ones(len(knots), np.bool_)
        is_kept[1:-1] = cells[1:-1] > cells[:-2]
        is_kept[:: len(knots) // min_count] = True
        kept = knots[is_kept]
        is_gap = 2 * (knots[1:] - knots[:-1]) > (kept[1:] - kept[:-1])[is_kept[:-1].cumsum() - 1]
        is_kept[1:] |= is_gap
        is_kept[:-1] |= is_gap
        return is_kept.nonzero()[0]

    @cached_property
    def _error_indices(self) -> Ints:
        return self._subsample_knots(*_ERROR_RESOLUTION)

    def _compute_errors(self, row_variances: Floats, deriv: int) -> tuple[Floats, Ints]:
        """Return the sandwich standard error √(Σlᵢ²σᵢ²) of the centre Σlᵢyᵢ at `_error_indices`.

        Where the noise is low, it is blended with that of a smaller bandwidth. The second result
        lists the knots at which that bandwidth gives none.
        """
        smoother, indices = self._thinned or self.smoother, self._error_indices
        points = Points.for_one_curve(self._knots[indices])
        weights = self._low_noise_weights[indices]
        error = np.sqrt(smoother.compute_variance(row_variances, self._smoothing, points, deriv))
        if not (low := weights.nonzero()[0]).size:
            return error, low
        values, points = self._low_noise_smoothing, Points.for_one_curve(points.z[low])
        narrow = np.sqrt(smoother.compute_variance(row_variances, values, points, deriv))
        is_defined, wide = narrow > 0, error[low]
        error[low] = np.where(is_defined, wide + weights[low] * (narrow - wide), wide)
        return error, indices[low[~is_defined]]

    @cached_property
    def _error_inflation(self) -> Floats:
        """The centre's standard error under AR(1) noise, over that under independent noise.

        A mean of m values keeps the lowest 1/m of the frequencies, and here 1/m = Σlᵢ². The ratio
        of variances is F(1/m)·m, where F is the fraction of AR(1) variance in those frequencies.
        """
        error, _ = self._compute_errors(np.ones(len(self.curves.x)), 0)
        fraction = np.fmin(np.fmax(error * error, _MIN_FREQUENCY_FRACTION), 1.0)
        return np.sqrt(compute_low_frequency_fraction(fraction, self.correlation) / fraction)

    def _fit_centre(self, deriv: int) -> tuple[Floats, Floats]:
        """Return the centre at the knots, and its standard error."""
        knots, y = self._knots, self.curves.y
        error, undefined = self._compute_errors(self._row_variances, deriv)
        if self.correlation:
            error *= self._error_inflation
        if len(error) < len(knots):
            error = np.interp(knots, knots[self._error_indices], error)
        centre, weights = self._knot_values.copy(), self._low_noise_weights.copy()
        if deriv:
            curve = self.smoother.make_curve(y, self._smoothing)
            centre = curve(Points.for_one_curve(knots), deriv)
        weights[undefined] = 0.0
        if (low := weights.nonzero()[0]).size:
            curve = self.smoother.make_curve(y, self._low_noise_smoothing)
            narrow = curve(Points.for_one_curve(knots[low]), deriv)
            centre[low] += weights[low] * (narrow - centre[low])
        if deriv and not (error > 0).all():  # A window with one unique x has no slope.
            differences = _differentiate_band(knots, self._get_knot_band(deriv - 1))
            centre, error = np.where(error > 0, (centre, error), differences)
        return centre, error

    def _get_knot_band(self, deriv: int) -> _KnotBand:
        """Return the band of a derivative at the knots, which is computed on first use."""
        if deriv in self._knot_bands:
            return self._knot_bands[deriv]
        knots, noise, ends = self._knots, self._noise, np.empty((2, 3))
        variance = np.interp(knots, noise.x, noise.variance) + self.within_variance
        table = np.array([*self._fit_centre(deriv), variance, self._knot_dof])
        if self.method.scaled_period:
            table[:, -1] = table[:, 0]
        centre = table[0]
        centre_range = np.maximum.reduce(centre) - np.minimum.reduce(centre)
        # The grid has about one knot for each df of the original fit, so noise adds little to the
        # differences on it. A second difference needs three knots.
        grid_size = int(UNDERSMOOTHING * self._df) + 3
        curvature = measure_shape(knots, centre, table[1], centre_range, grid_size, ends)
        self._knot_bands[deriv] = _KnotBand(table, curvature, centre_range, ends)
        return self._knot_bands[deriv]


def _choose_knots(curves: Curves, df: float, period: float | None) -> tuple[Floats, Ints]:
    """Return unique x that are even in x or in rank, and the index of a row at each.

    They include both ends, and both sides of each gap.
    """
    rows = mark_unique_x(curves).nonzero()[0]
    x = curves.x[rows]
    if period:  # The last knot repeats the first.
        x, rows = np.append(x, x[0] + period), np.append(rows, 0)
    count = max(_MIN_KNOT_COUNT, int(_KNOTS_PER_DF * df))
    if len(x) <= count:
        return x, rows
    fractions, is_knot = np.arange(count) / (count - 1), np.zeros(len(x), np.bool_)
    even = x.searchsorted(x[0] + (x[-1] - x[0]) * (fractions[1:-1] - GRID_OFFSET))
    is_knot[np.arange(count) * (len(x) - 1) // (count - 1)] = True
    is_knot[even] = is_knot[np.maximum(even - 1, 0)] = True
    return x[is_knot], rows[is_knot]


def _compute_low_noise_weights(variances: Floats, mean_variance: float) -> Floats:
    """Return the weight of the fit with the smaller bandwidth at each knot.

    It is linear in log(mean_variance/variance), as the best log bandwidth is, from 0 at
    `_MIN_VARIANCE_RATIO` to 1 at `_MAX_VARIANCE_RATIO`.
    """
    low, high = mean_variance / _MAX_VARIANCE_RATIO, mean_variance / _MIN_VARIANCE_RATIO
    if not 0 < low < math.inf:
        return np.zeros(len(variances))
    ratios = high / np.minimum(np.maximum(variances, low), high)
    return np.log(ratios) / math.log(_MAX_VARIANCE_RATIO / _MIN_VARIANCE_RATIO)


def _differentiate_band(knots: Floats, band: _KnotBand) -> tuple[Floats, Floats]:
    """Return the centre's finite differences, and their error.

    At a spacing d, the error combines a noise of 2·error/d with a bias of curvature·d/2.
    """
    spacing = np.gradient(knots)
    error = np.hypot(2 * band.error / spacing, band.curvature * spacing / 2)
    return np.gradient(band.centre, knots), error
