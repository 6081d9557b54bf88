"""The noise around a fitted mean: its variance, its shape, and the weights of new rows.

A row of weight w has the variance φ·V(μ)·r/w. The ratio r is 1 in the classical model. Otherwise it
is a `ScaleModel` of the absolute residuals, in the columns of x, the linear predictor and the
weight. Nothing here changes the mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.medians import compute_median
from ..._runtime.jit import Floats, Ints
from ..families import ExponentialFamily, NewRows, Observations
from ..fitting.scale import (
    Feature,
    ScaleModel,
    fit_scale_model,
    list_features,
    shift_absolute_residuals,
)
from ..fitting.sums import add_offset
from ..rows.sampling import select_fraction
from .model import TermModel
from .shape import Bound, Shape, apply_bounds, estimate_bounds, estimate_shape

VARIANCES = ("auto", "constant")
EXTRA_COLUMN_COUNT = 2  # The linear predictor and the log weight follow the columns of x.
_MAX_LEVERAGE = 0.99  # The residual of a row with more says nothing of its noise.
_MIN_ROW_COUNT = 10
_SQUARED_SHIFT = 0.1  # Each squared residual gains this fraction of their mean.
_MAX_SIZE_RATIO = 6.0  # Heavy-tailed residuals count as at most this many times their median.
_MIN_WEIGHT_QUANTILE = 0.01  # Without a limit, one negligible weight would widen every interval.


class NoiseModel(NamedTuple):
    """What a prediction interval needs beside the mean. By default it is the classical one."""

    variance_ratio: ScaleModel = ScaleModel()  # r
    inverse_weight: ScaleModel = ScaleModel()  # the mean of 1/w near a point, in the user's units
    shape: Shape | None = None
    lower_bound: Bound | None = None
    upper_bound: Bound | None = None

    def compute_limits(
        self,
        model: TermModel,
        x: Floats,
        eta: Floats,
        mu_error: Floats,
        weights: Floats | None,
        *,
        sigma: float,
        level: float,
        critical_value: Floats | float,
    ) -> Floats:
        """Return the limits for new rows. Without `weights`, each has that of its neighbours."""
        family, mu = model.family, model.family.link.compute_mean(eta)
        if weights is None:
            weights = 1 / self.inverse_weight.compute_mean(list(x.T))
        ratio = self.variance_ratio.compute_mean(list_columns(model, x, eta, weights))
        local_sigma = sigma * np.sqrt(ratio / weights)
        rows = NewRows(mu, mu_error, local_sigma, critical_value, weights)
        limits = family.compute_prediction_interval(rows, level)
        if self.shape is not None:
            assert isinstance(family, ExponentialFamily)
            sd = local_sigma * np.sqrt(family.compute_variance(mu))
            empirical = self.shape.compute_limits(mu, mu_error, sd, critical_value)
            # The family's own limits stand where the empirical ones leave its support.
            is_possible = family.is_in_support(empirical.ravel()).reshape(empirical.shape)
            weight = self.shape.weight
            limits = np.where(is_possible, (1 - weight) * limits + weight * empirical, limits)
        return apply_bounds(limits, mu, self.lower_bound, self.upper_bound)


def list_columns(model: TermModel, x: Floats, eta: Floats, weights: Floats) -> list[Floats]:
    """Return the columns of a variance ratio.

    Its linear predictor has no random effects, as a level of few rows takes part of their noise.
    """
    return [*x.T, eta - model.compute_random_part(x), np.log(weights)]


def select_sample(rows: Observations, y_offset: float, fraction: float) -> Ints:
    """Return the indices of about a `fraction` of the rows, which depend only on their values."""
    if fraction >= 1:
        return np.arange(len(rows.y))
    # Fewer digits of y and w are hashed, as their rounding depends on the partitions.
    mantissas = np.frexp([rows.y + y_offset, rows.w])[0].astype(np.float32).astype(np.float64)
    return select_fraction([*rows.x.T, *mantissas], fraction)


class NoiseSample(NamedTuple):
    """The rows from which the noise is estimated."""

    rows: Observations  # Duplicates are merged.
    weights: Floats  # of a single observation in each row, in the user's units
    y_range: Floats  # over the whole table


class NoiseSettings(NamedTuple):
    """What the estimate of the noise needs to know of the fit."""

    is_estimated: bool  # False gives the classical variance and shape.
    level_counts: Sequence[int]  # for each column of x; 0 if it has no labels
    y_offset: float
    w_unit: float
    design_effect: float  # Dependence makes this many absolute residuals count as one.
    copy_count: float = 1.0  # This many equal rows share one observation's weight, if not merged.


class VarianceEstimate(NamedTuple):
    """The variance ratio, and what the sandwich needs beside it."""

    ratio: ScaleModel
    df: float
    w_unit: float
    mean_copies: float
    median_weight: float  # of the rows, in internal units

    def compute_multipliers(self, model: TermModel, rows: Observations, weights: Floats) -> Floats:
        """Return the variance of each row's score, over the classical one."""
        precisions = _get_precisions(model, weights)
        copies = _count_copies(model, rows, precisions, self.w_unit)
        if not self.ratio.curves:
            return copies / self.mean_copies
        eta = add_offset(model.compute_eta(rows.x), rows)
        ratio = self.ratio.compute_mean(list_columns(model, rows.x, eta, precisions))
        if model.family.is_discrete:  # Rows with no events have tiny residuals, and say little.
            ratio = np.maximum(ratio, 1 / self.mean_copies)
        return copies * ratio


def _get_precisions(model: TermModel, weights: Floats) -> Floats:
    """Return the weights that divide the variance of y. Those of a single outcome do not."""
    return np.ones(len(weights)) if model.family.has_whole_response else weights


def _count_copies(
    model: TermModel, rows: Observations, precisions: Floats, w_unit: float
) -> Floats:
    """Return how many times the fit counts each observation: for duplicates or sampling weights."""
    if model.known_scale and not model.family.has_sampling_weights:
        return np.ones(len(precisions))  # Equal counts are separate events.
    return rows.w * w_unit / precisions


class _Residuals(NamedTuple):
    """The rows of a sample that the fit does not interpolate."""

    columns: list[Floats]
    y: Floats
    mu: Floats
    residuals: Floats  # They are divided by √(1 − leverage), which gives them the noise's variance.
    sigma: Floats  # the root of the classical dispersion, at the row's weight
    sd: Floats  # the classical standard deviation


def _compute_residuals(model: TermModel, sample: NoiseSample, w_unit: float) -> _Residuals | None:
    """Return the residuals, or None if the family has no variance or too few are informative."""
    family, rows = model.family, sample.rows
    if not isinstance(family, ExponentialFamily):
        return None
    eta, variances = np.empty((2, len(rows.y)))
    for chunk in model.basis.split_rows(len(rows.y)):
        matrix = model.basis.evaluate_matrix(rows.x[chunk])
        eta[chunk] = matrix.multiply_vector(model.coefficients)
        variances[chunk] = matrix.compute_quadratic_forms(model.inverse)
    eta = add_offset(eta, rows)
    leverage = family.compute_expected_weight(rows, eta) * variances
    if (count := np.count_nonzero(leverage < _MAX_LEVERAGE)) < _MIN_ROW_COUNT:
        return None
    kept = slice(None) if count == len(leverage) else leverage < _MAX_LEVERAGE
    rows, eta = rows.select_rows(kept), eta[kept]
    precisions = _get_precisions(model, sample.weights[kept])
    mu, sigma = family.link.compute_mean(eta), np.sqrt(model.scale * w_unit / precisions)
    sd = sigma * np.sqrt(family.compute_variance(mu).clip(np.finfo(float).tiny))
    residuals = (rows.y - mu) / np.sqrt(1 - leverage[kept])
    columns = list_columns(model, rows.x, eta, precisions)
    return _Residuals(columns, rows.y, mu, residuals, sigma, sd)


def estimate_variance(
    model: TermModel, sample: NoiseSample, settings: NoiseSettings
) -> VarianceEstimate:
    """Estimate the variance ratio. The rows' scores keep their classical variance on average."""
    rows, w_unit = sample.rows, settings.w_unit
    precisions = _get_precisions(model, sample.weights)
    copies = _count_copies(model, rows, precisions, w_unit)
    # The dispersion of sampled rows is that of their effective weight, which is `w_unit`.
    mean_copies = w_unit if model.family.has_sampling_weights else float(copies.mean())
    ratio, df = ScaleModel(), 0.0
    is_estimated = settings.is_estimated and not model.known_scale
    if is_estimated and (residuals := _compute_residuals(model, sample, w_unit)):
        ratio, df = _fit_variance_ratio(model, residuals, settings)
    if ratio.curves:
        eta = add_offset(model.compute_eta(rows.x), rows)
        ratios = ratio.compute_mean(list_columns(model, rows.x, eta, precisions))
        ratio = ratio.divide_mean(np.average(ratios, weights=copies))
    median_weight = compute_median(rows.w)
    return VarianceEstimate(ratio.divide_mean(mean_copies), df, w_unit, mean_copies, median_weight)


def _fit_variance_ratio(
    model: TermModel, residuals: _Residuals, settings: NoiseSettings
) -> tuple[ScaleModel, float]:
    """Return the ratio up to a factor, and its degrees of freedom."""
    sizes, power = abs(residuals.residuals / residuals.sd), 2.0
    if model.family.has_heavy_tails:
        sizes = np.minimum(sizes, _MAX_SIZE_RATIO * np.median(sizes))
    if model.family.has_point_mass:  # The shape changes with μ, so only squares are unbiased.
        sizes, power = sizes**2 + _SQUARED_SHIFT * np.mean(sizes**2), 1.0
    else:
        sizes = shift_absolute_residuals(sizes)
    if not sizes.all():
        return ScaleModel(), 0.0
    eta_column, weight_column = len(settings.level_counts), len(settings.level_counts) + 1
    features = list_features(model.terms, settings.level_counts)
    features.append(Feature(eta_column))
    if np.count_nonzero(residuals.columns[-1] != residuals.columns[-1][0]):
        features += [Feature(weight_column), Feature(weight_column, is_linear=True)]
    fit = fit_scale_model(residuals.columns, features, sizes, settings.design_effect)
    return fit.model._replace(intercept=0.0).raise_to_power(power), fit.df


def estimate_noise(
    model: TermModel, sample: NoiseSample, settings: NoiseSettings, ratio: ScaleModel
) -> NoiseModel:
    """Complete the variance `ratio` with the weights of new rows, the shape and the bounds."""
    weights = _get_precisions(model, sample.weights)
    weights = np.maximum(weights, np.quantile(weights, _MIN_WEIGHT_QUANTILE, method="lower"))
    features = list_features(model.terms, settings.level_counts)
    inverse_weight = fit_scale_model(list(sample.rows.x.T), features, 1 / weights).model
    noise = NoiseModel(ratio, inverse_weight)
    if not settings.is_estimated or model.family.has_point_mass:
        return noise
    if (result := _compute_residuals(model, sample, settings.w_unit)) is None:
        return noise
    columns, y, mu, residuals, sigma, sd = result
    lower, upper = estimate_bounds(y, sample.y_range, settings.y_offset, mu, sd)
    factor = np.sqrt(ratio.compute_mean(columns))
    shape = estimate_shape(
        model.family, mu, residuals, factor * sigma, factor * sd, settings.design_effect
    )
    return noise._replace(shape=shape, lower_bound=lower, upper_bound=upper)
