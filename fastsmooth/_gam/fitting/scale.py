"""A model of a positive quantity, such as the size of the noise: log E(a) = c + Σ fⱼ(zⱼ).

Each fⱼ is piecewise linear between quantiles of its feature, and constant beyond them, so the model
never extrapolates. It is fitted by the gamma quasi-likelihood, whose working weights are constant.
Unlike the terms of a mean, every part of every fⱼ is penalised, and REML chooses the penalties. The
sum is then shrunk by its evidence, so that even noise gets exactly a constant.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._data.medians import compute_median
from ..._runtime.jit import Floats, entry_point
from ..basis.kernels import SparseRows
from ..basis.matrix import DesignMatrix
from ..terms import Term
from .elimination import Quadratic
from .reml import RemlProblem

_KNOTS_PER_CUBE_ROOT = 1.3  # This gives 6 knots for 100 rows, and 13 for 1,000.
_MIN_KNOTS, _MAX_KNOTS = 4, 30
# Many features share these knots. Without a limit, the errors of 50 linear terms took 50 times as
# long as their fit, and the time grew as the cube of the terms.
_MAX_TOTAL_KNOTS = 400
_MIN_RELATIVE_GAP = 1e-9  # Closer knots differ only by rounding.
_MAX_RATIO = 12.0  # A value counts as at most this many times its mean, so no outlier decides.
_MAX_ITERATIONS = 12
_STEP_TOLERANCE = 0.5  # on a step's squared length in standard errors
_REMOVING_LOG_LAM_SHIFT = 40
# The likelihood-ratio statistic of a useless feature has a mean of under a half. The curves are
# kept once the statistic exceeds that for each feature, plus this.
_MIN_STATISTIC = 4.0
_MAX_LEVEL_COUNT = 300  # A column with more labels gets no variance for each.
# These fractions of the median and of the mean are added to each absolute residual. The first keeps
# a residual near 0 from being an outlier on the log scale, and the second serves if most are 0.
_MEDIAN_SHIFT, _MEAN_SHIFT = 0.03, 0.003


class Feature(NamedTuple):
    """A column that the quantity may depend on."""

    column: int
    period: float = 0.0  # If this is not 0, the feature is the column's phase.
    level_count: int = 0  # If this is not 0, the column holds the codes of labels.
    is_linear: bool = False


class ScaleCurve(NamedTuple):
    """One fⱼ. For labels, the knots are the codes, and the last one stands for any new level."""

    column: int
    period: float
    knots: Floats
    values: Floats


class ScaleModel(NamedTuple):
    """The intercept c and the curves fⱼ. By default the quantity is 1."""

    intercept: float = 0.0
    curves: tuple[ScaleCurve, ...] = ()

    def compute_mean(self, columns: Sequence[Floats]) -> Floats:
        """Return the quantity's mean at each row of `columns`."""
        log_mean = np.full(len(columns[0]), self.intercept)
        for curve in self.curves:
            log_mean += np.interp(_read_feature(columns, curve), curve.knots, curve.values)
        return np.exp(log_mean)

    def raise_to_power(self, power: float) -> ScaleModel:
        curves = tuple(curve._replace(values=power * curve.values) for curve in self.curves)
        return ScaleModel(power * self.intercept, curves)

    def divide_mean(self, divisor: float) -> ScaleModel:
        return self._replace(intercept=self.intercept - float(np.log(divisor)))


class ScaleFit(NamedTuple):
    model: ScaleModel
    df: float  # the effective degrees of freedom of the curves


class _Block(NamedTuple):
    feature: Feature
    knots: Floats
    transform: Floats  # from coefficients with equal prior variances to the values at the knots


def list_features(terms: Sequence[Term], level_counts: Sequence[int]) -> list[Feature]:
    """Return the features in x: each column, and its phase in each period that a term has.

    The columns of an isotropic surface are omitted, as its axes must not matter.
    """
    omitted = {j for term in terms if term.has_rotated_axes for j in term.smooth_columns}
    features = [
        Feature(column, level_count=count)
        for column, count in enumerate(level_counts)
        if count <= _MAX_LEVEL_COUNT and column not in omitted
    ]
    keys = dict.fromkeys(key for term in terms for key in term.periodic_keys)
    return features + [Feature(column, float(period or 0)) for column, period in keys]


def shift_absolute_residuals(sizes: Floats) -> Floats:
    """Return `sizes` moved away from 0, unless all of them are 0."""
    return sizes + (_MEDIAN_SHIFT * compute_median(sizes) + _MEAN_SHIFT * _compute_mean(sizes))


def _read_feature(columns: Sequence[Floats], feature: Feature | ScaleCurve) -> Floats:
    return columns[feature.column] % feature.period if feature.period else columns[feature.column]


def _compute_mean(values: Floats) -> float:
    return float(np.add.reduce(values)) / len(values)


@cache
def _get_knot_probabilities(count: int) -> Floats:
    """Chebyshev's spacing puts more knots in the tails, where the variance often changes most."""
    return (1 - np.cos(np.linspace(0, np.pi, count))) / 2


@cache
def _get_prior_transform(count: int) -> Floats:
    """The prior is nearly a random walk over `count` knots, but its first component is a line."""
    positions, frequencies = np.linspace(0, 1, count), np.arange(1, count)
    transform = np.cos(np.pi * np.outer(positions, frequencies)) / frequencies
    transform[:, :1] = 4 * positions[:, None] - 2
    return transform


def _make_block(columns: Sequence[Floats], feature: Feature, max_knots: int) -> _Block:
    if count := feature.level_count:
        return _Block(feature, np.arange(count + 1.0), np.eye(count + 1, count))
    z = np.sort(_read_feature(columns, feature))
    count = (
        2 if feature.is_linear else min(round(_KNOTS_PER_CUBE_ROOT * len(z) ** (1 / 3)), max_knots)
    )
    knots = z[(_get_knot_probabilities(count) * (len(z) - 1) + 0.499).astype(int)]
    is_kept = np.ones(count, bool)
    is_kept[1:] = knots[1:] - knots[:-1] > _MIN_RELATIVE_GAP * (knots[-1] - knots[0])
    return _Block(feature, knots[is_kept], _get_prior_transform(np.count_nonzero(is_kept)))


@entry_point
def _fill_hat_functions(
    z: Floats, knots: Floats, first_column: int, slot: int, indices: np.ndarray, values: Floats
) -> None:
    """Write each z's two non-zero hat functions from `slot` on, where `indices` must hold 0."""
    width = len(knots) - 1
    while width > 1:  # The rows bisect in lockstep, so that none waits on a comparison.
        half = width // 2
        for i in range(len(z)):
            indices[i, slot] += half & -np.int64(knots[indices[i, slot] + half] <= z[i])
        width -= half
    for i in range(len(z)):
        left = indices[i, slot]
        t = (z[i] - knots[left]) / (knots[left + 1] - knots[left])
        t = 1.0 if t > 1 else t if t > 0 else 0.0
        indices[i, slot], indices[i, slot + 1] = first_column + left, first_column + left + 1
        values[i, slot], values[i, slot + 1] = 1 - t, t


class _Design(NamedTuple):
    """The intercept and the hat functions of every block."""

    matrix: DesignMatrix
    transform: Floats  # from the coefficients to the columns of `matrix`
    penalties: Floats  # (coefficients, blocks)

    @classmethod
    def from_blocks(cls, columns: Sequence[Floats], blocks: Sequence[_Block]) -> _Design:
        row_count, size = len(columns[0]), 1 + sum(len(block.knots) for block in blocks)
        shape = row_count, 1 + 2 * len(blocks)
        indices, values = np.zeros(shape, np.uint32), np.ones(shape)
        transform = np.zeros((size, size - len(blocks)))
        penalties, start = np.zeros((transform.shape[1], len(blocks))), 1
        transform[0, 0] = 1.0
        for j, (feature, knots, block_transform) in enumerate(blocks):
            stop = start + len(knots)
            z = np.array(_read_feature(columns, feature), float)
            _fill_hat_functions(z, knots, start, 2 * j + 1, indices, values)
            transform[start:stop, start - j : stop - j - 1] = block_transform
            penalties[start - j : stop - j - 1, j], start = 1.0, stop
        rows = SparseRows(indices, values, 0, np.array([0, row_count]), size)
        return cls(DesignMatrix(rows), transform, penalties)

    def compute_gram(self) -> Floats:
        size = len(self.transform)
        sums = np.zeros((1, size, size + 1))
        self.matrix.add_half_gram(np.ones(len(self.matrix.rows.values)), sums)
        half = self.transform.T @ sums[0, :, :size] @ self.transform
        return half + half.T

    def compute_score(self, residuals: Floats) -> Floats:
        sums = np.zeros((1, len(self.transform)))
        self.matrix.add_projection(residuals, sums)
        return sums[0] @ self.transform


def fit_scale_model(
    columns: Sequence[Floats],
    features: Sequence[Feature],
    values: Floats,
    design_effect: float = 1.0,
) -> ScaleFit:
    """Fit the mean of positive `values`. Dependence makes `design_effect` rows count as one."""
    constant = ScaleFit(ScaleModel(float(np.log(_compute_mean(values)))), 0.0)
    if np.minimum.reduce(values) >= (1 - _MIN_RELATIVE_GAP) * np.maximum.reduce(values):
        return constant
    max_knots = max(min(_MAX_KNOTS, _MAX_TOTAL_KNOTS // max(len(features), 1)), _MIN_KNOTS)
    blocks = [b for f in features if len((b := _make_block(columns, f, max_knots)).knots) > 1]
    if not blocks:
        return constant
    design = _Design.from_blocks(columns, blocks)
    gram, penalties = design.compute_gram(), design.penalties
    no_levels, ridge = (np.empty((0, len(gram))), np.empty((0, 1, 1))), np.zeros(len(gram))

    # The first step regresses the logarithms, as Fisher scoring is slow from a distant start.
    beta, log_lam = np.zeros(len(gram)), np.full(len(blocks), np.log(len(values)) / 2)
    residuals = np.log(values)
    beta[0] = _compute_mean(residuals)
    residuals -= beta[0]
    for iteration in range(_MAX_ITERATIONS):
        deviance = float(residuals @ residuals)
        dispersion = design_effect * (deviance / len(values) - _compute_mean(residuals) ** 2)
        quadratic = Quadratic(beta, deviance, design.compute_score(residuals), gram, *no_levels)
        problem = RemlProblem(quadratic, penalties, ridge, dispersion, len(values))
        solution = problem.optimise_penalties(log_lam)
        step, beta, log_lam = solution.beta - beta, solution.beta.copy(), solution.log_lam
        if iteration and step @ gram @ step < _STEP_TOLERANCE * dispersion:
            break
        ratios = values * np.exp(-design.matrix.multiply_vector(design.transform @ beta))
        mean_ratio = _compute_mean(np.minimum(ratios, _MAX_RATIO))
        beta[0] += np.log(mean_ratio)
        residuals = np.minimum(ratios / mean_ratio, _MAX_RATIO) - 1

    null_solution = problem.solve_stabilised(log_lam + _REMOVING_LOG_LAM_SHIFT)
    statistic = null_solution.criterion - solution.criterion
    if not (fraction := compute_kept_fraction(statistic, _MIN_STATISTIC + len(blocks) / 2)):
        return constant
    curves = tuple(
        ScaleCurve(f.column, f.period, knots, fraction * matrix @ beta[penalties[:, j] > 0])
        for j, (f, knots, matrix) in enumerate(blocks)
    )
    model = ScaleModel(0.0, curves)
    model = model.divide_mean(1 / np.mean(values / model.compute_mean(columns)))
    return ScaleFit(model, fraction * float(solution.compute_df()[1:].sum()))


def compute_kept_fraction(statistic: float, threshold: float) -> float:
    """Return the fraction of an estimate to keep, given its χ² `statistic` against zero.

    It rises continuously from 0 at the `threshold`, and faster than James and Stein's factor, so
    that a clear pattern is kept whole.
    """
    return 1 - (threshold / statistic) ** 2 if statistic > threshold else 0.0
