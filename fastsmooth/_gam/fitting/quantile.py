"""Prepare quantile regression: estimate the noise's scale, and calibrate the pinball loss.

Each step is a pass over a `RowTable`, so a Dask collection gets the fit that it has in memory.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..._data.medians import compute_median
from ..._runtime.jit import Floats
from ..design import DesignBuilder
from ..families import Family, Observations, Quantile
from ..families.records import sum_products
from ..rows.order_statistics import Histogram, select_by_rank
from ..rows.sampling import MAX_SAMPLE_SIZE, select_fraction
from ..rows.table import RowTable
from .estimate import Estimate
from .scale import (
    Feature,
    ScaleModel,
    fit_scale_model,
    list_features,
    shift_absolute_residuals,
)
from .sums import Chunks, Predictor, add_offset

# The loss is smoothed over the residuals within a fraction of the nearer tail, on each side of the
# quantile. As for a density's bandwidth, the fraction is this factor over the fifth root of the
# rows in that tail: 60% for 100 rows.
_WIDTH_FACTOR = 1.5
_MAX_TAIL_FRACTION = 0.9
_MIN_ROWS_PER_SIDE = 10  # With fewer, an extreme quantile would follow single rows.
_MIN_SPACING_ROWS = 4  # The same holds for the spacing that gives a quantile's standard error.
_MIN_SMOOTHING_WIDTH = 1e-3  # Ties in y would otherwise give a width of 0.
_MAX_WEIGHT_QUANTILE = 0.99  # Without a limit, one weight of 1e8 flattened a median curve.
_FENCE_LEVEL = 0.05
_FENCE_FACTOR = 3.0  # Outliers lie this many times the central 90% range beyond that range.
_MIN_RELATIVE_SCALE = 1e-9  # This fraction of the range of y is the scale of data without noise.
_MAX_LEVERAGE = 0.5  # Beyond this, a leave-one-out residual measures extrapolation, and not noise.


class Limits(NamedTuple):
    """The bounds that keep extreme rows from deciding the scale and the loss."""

    lower: float  # of y less the offset, as is `upper`
    upper: float
    y_range: float  # of those values before they are clipped
    max_weight: float

    @classmethod
    def from_table(cls, table: RowTable) -> Limits:
        last = table.row_count - 1
        rank, fraction = int(_FENCE_LEVEL * last), _FENCE_LEVEL * last % 1
        ranks = 0, rank, rank + 1, last - rank - 1, last - rank, last
        targets = [*((0, each) for each in ranks), (1, int(_MAX_WEIGHT_QUANTILE * last))]
        *y, max_weight = select_by_rank(table.map(_list_response_and_weight), targets)
        lower, upper = y[1] + fraction * (y[2] - y[1]), y[4] + fraction * (y[3] - y[4])
        margin = _FENCE_FACTOR * (upper - lower) or np.inf
        return cls(max(lower - margin, y[0]), min(upper + margin, y[5]), y[5] - y[0], max_weight)

    def clip_outliers(self, rows: Observations) -> Observations:
        """Subtract the offset from y and clip its outliers, for an initial fit by least squares."""
        return rows._replace(y=_subtract_offset(rows).clip(self.lower, self.upper), offset=None)


def _subtract_offset(rows: Observations) -> Floats:
    return rows.y if rows.offset is None else rows.y - rows.offset


def _list_response_and_weight(rows: Observations) -> tuple[Floats, Floats]:
    return _subtract_offset(rows), rows.w


class _Fit(NamedTuple):
    """What the residuals need from an `Estimate`, without its table."""

    family: Family
    predictor: Predictor
    inverse: Floats

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> _Fit:
        return cls(estimate.family, estimate.predictor, estimate.inverse)

    def compute_eta(self, rows: Observations) -> tuple[Floats, Floats]:
        """Return η at each row, from the fit and from the fit without that row."""
        parts = []
        for matrix, chunk in Chunks(rows, self.predictor.basis):
            eta = add_offset(matrix.multiply_vector(self.predictor.coefficients), chunk)
            working = self.family.compute_working_values(chunk, eta)
            leverage = working.weight * matrix.compute_quadratic_forms(self.inverse)
            left_out_eta = working.compute_leave_one_out_eta(eta, leverage.clip(0, _MAX_LEVERAGE))
            parts.append((eta, left_out_eta))
        return parts[0] if len(parts) == 1 else tuple(np.hstack(parts))


class NoiseScale(NamedTuple):
    """The median absolute residual, as a function of x and of the fitted mean."""

    mean: Predictor
    model: ScaleModel

    def __call__(self, x: Floats) -> Floats:
        return self.model.compute_mean([*x.T, self.mean(x)] if self.model.curves else [x[:, 0]])

    def shift_mean(self, shift: float, x: Floats) -> Floats:
        """Return the mean plus `shift` times the scale."""
        mean = self.mean(x)
        return mean + shift * self.model.compute_mean([*x.T, mean])

    def annotate_rows(self, rows: Observations) -> Observations:
        return rows._replace(noise_scale=self(rows.x))


def estimate_noise_scale(
    mean_fit: Estimate, designer: DesignBuilder, clipped: RowTable, limits: Limits
) -> NoiseScale:
    """Fit the scale to the residuals of a bounded sample of the `clipped` rows."""
    fit, level_counts = _Fit.from_estimate(mean_fit), designer.level_counts
    if (fraction := MAX_SAMPLE_SIZE / clipped.row_count) < 1:
        values = designer.values
        ranges = [
            (0, count) if count else values(j)[[0, -1]] for j, count in enumerate(level_counts)
        ]
        clipped = clipped.map(_sample_rows, fraction, np.array([*ranges, limits[:2]]))
    rows = clipped.gather_rows()
    eta, left_out_eta = fit.compute_eta(rows)
    sizes = shift_absolute_residuals(abs(rows.y - left_out_eta))
    sizes += _MIN_RELATIVE_SCALE * limits.y_range or 1.0
    features = [*list_features(mean_fit.design.terms, level_counts), Feature(len(level_counts))]
    columns = [*rows.x.T, eta]
    model = fit_scale_model(columns, features, sizes).model
    # Outliers raise the mean, but not the median.
    return NoiseScale(
        fit.predictor, model.divide_mean(1 / compute_median(sizes / model.compute_mean(columns)))
    )


def _sample_rows(rows: Observations, fraction: float, ranges: Floats) -> Observations:
    """Sample by a hash of x and y, each rounded within its range, which no unit changes."""
    pairs = zip([*rows.x.T, rows.y], ranges, strict=True)
    positions = [(values - low) / (high - low or 1.0) for values, (low, high) in pairs]
    keys = [(1 + values).astype(np.float32).astype(np.float64) for values in positions]
    return rows.select_rows(select_fraction(keys, fraction))


class _Residuals(NamedTuple):
    """The distributions of the residuals, in units of the noise's scale."""

    ordinary: Histogram
    left_out: Histogram
    squared_weight_sum: float

    def merge_summary(self, other: _Residuals) -> _Residuals:
        return _Residuals(
            self.ordinary.merge_summary(other.ordinary),
            self.left_out.merge_summary(other.left_out),
            self.squared_weight_sum + other.squared_weight_sum,
        )


def _bin_residuals(rows: Observations, fit: _Fit, max_weight: float) -> _Residuals:
    assert rows.noise_scale is not None
    w = np.minimum(rows.w, max_weight)
    ordinary, left_out = (
        Histogram.from_values((rows.y - eta) / rows.noise_scale, w) for eta in fit.compute_eta(rows)
    )
    return _Residuals(ordinary, left_out, sum_products(w, w))


class Calibration(NamedTuple):
    loss: Quantile
    shift: float  # from the calibrated fit to that of `loss`, in units of the noise's scale


def calibrate_loss(
    table: RowTable, quantile: float, max_weight: float, estimate: Estimate
) -> Calibration:
    """Return the smoothed pinball loss whose fit leaves a fraction `quantile` of new rows below.

    That fit is about `estimate`, moved by the quantile of its leave-one-out residuals.
    """
    fit = _Fit.from_estimate(estimate)
    ordinary, left_out, squared_weight_sum = table.reduce(
        _bin_residuals, fit, max_weight, merge=_Residuals.merge_summary
    )
    row_count, tail = table.row_count, min(quantile, 1 - quantile)

    tail_fraction = min(_MAX_TAIL_FRACTION, _WIDTH_FACTOR * (tail * row_count) ** -0.2)
    radius = max(tail * tail_fraction, _MIN_ROWS_PER_SIDE / row_count)
    level_error = (tail * (1 - tail) / row_count) ** 0.5
    spacing = max(2 * level_error, _MIN_SPACING_ROWS / row_count)
    levels = (quantile + np.array([-radius, 0, radius, -spacing, spacing])).clip(0, 1)
    lower, centre, upper, first, last = left_out.compute_predictive_quantiles(levels).tolist()
    # A fit with many df for its rows leaves residuals that are too small to set the width.
    width = max((upper - lower) / 4, estimate.df.sum() / row_count, _MIN_SMOOTHING_WIDTH)
    level = ordinary.compute_average(scipy.special.expit((centre - ordinary.means) / width))

    below = scipy.special.expit((centre - left_out.means) / width)
    density = left_out.compute_average(below * (1 - below)) / width
    score_variance = max(left_out.compute_average((level - below) ** 2), tail * (1 - tail) / 4)
    # This compares the variances of an intercept under the exact loss and under the smoothed one.
    # The first follows from the spacing of the residuals around their quantile.
    quantile_error = level_error * (last - first) / (levels[4] - levels[3])
    variance_ratio = row_count * (quantile_error * density) ** 2 / score_variance
    mean_weight = squared_weight_sum / left_out.weights.sum()
    loss = Quantile(
        dispersion=float(score_variance / density * mean_weight),
        level=level,
        smoothing_width=float(width),
        density=float(density),
        calibration_df=max(float(variance_ratio) - 1, 0.0),
    )
    return Calibration(loss, centre)


def compute_pinball_deviance(residuals: Floats, w: Floats, quantile: float) -> float:
    """Return twice the exact pinball loss, which a fit's own loss only approximates."""
    return 2 * sum_products(w, residuals * (quantile - (residuals < 0)))


def bin_response(rows: Observations) -> Histogram:
    return Histogram.from_values(_subtract_offset(rows), rows.w)


def compute_null_pinball_deviance(response: Histogram, quantile: float) -> float:
    """Return the deviance of the best constant, given the `response` from `bin_response`."""
    means, totals = response.means, response.weights.cumsum()
    intercept = means[totals.searchsorted(quantile * totals[-1])]
    return compute_pinball_deviance(means - intercept, response.weights, quantile)
