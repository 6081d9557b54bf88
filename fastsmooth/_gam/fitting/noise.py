"""Estimate the `Dependence` of the noise from a fit, on a bounded sample of the rows.

A curve along a single series competes with the noise, so there the smoothers' estimator decides.
It tells noise from cycles and sharp features. Elsewhere, all that the terms leave is noise, and
REML decides. Both shrink their estimate by its evidence, so neither needs a test.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..._data.curves import Curves
from ..._data.standardise import find_sort_order
from ..._data.statistics import compute_statistics
from ..._noise.likelihood import MAX_CORRELATION, compute_shrinkage
from ..._noise.model import MIN_ROW_COUNT, estimate_noise
from ..._runtime.jit import Floats, Ints
from ..design import MAX_COEFFICIENTS, DesignBuilder
from ..families import Family, Observations
from ..families.discrete import DiscreteFamily
from ..families.records import sum_products
from ..rows.table import InMemoryTable, RowTable
from .correlation import (
    CORRELATION_RESOLUTION,
    MAX_PAIR_CORRELATION,
    Dependence,
    WorkingModel,
    adapt_designer,
    linearise_fit,
)
from .estimate import Estimate
from .links import link_groups, link_series
from .series import Layout, Series, TimeAxis, arrange_series, has_nested_levels, sample_segments
from .sums import Predictor, add_offset

# Outliers such as holidays would hide the correlation, so residuals are clipped at this many median
# absolute residuals, which are 3 standard deviations.
_MAX_RESIDUAL_RATIO = 4.5
_compute_shrinkage = compute_shrinkage.py_func  # type: ignore[attr-defined]


class _Optimum(NamedTuple):
    correlation: float
    likelihood_ratio: float  # against a correlation of 0; it is 0 if it was not needed


class NoiseEstimator(NamedTuple):
    """Estimates the dependence in one table, from any fit to it."""

    designer: DesignBuilder
    table: RowTable
    layout: Layout
    correlation: float | None  # If the user gave it, it replaces the estimate of r and no other.
    # These are the optima of REML in least squares, by the time's column and the knots.
    optima: dict[tuple[int | None, tuple[int, ...]], _Optimum]
    samples: dict[int | None, Observations]  # by the time's column
    has_selected_fit: bool = False  # If not, a fit may have left a signal in its residuals.
    ignores_trends: bool = False  # If so, REML decides along a curve too.

    def estimate_dependence(
        self, estimate: Estimate, axes: Sequence[TimeAxis], smooth_fit: Estimate
    ) -> Dependence:
        """Estimate it along the first of the `axes` that shows any, and within the user's groups.

        The groups' effects are read from `smooth_fit`, which must be too smooth to follow them.
        """
        dependence, has_groups = Dependence(), self.layout.group_count > 0
        for axis in axes:
            candidate = self.estimate_on_sample(estimate, axis)
            if candidate or dependence.series is None:  # A given r applies to the first otherwise.
                dependence = candidate
            if candidate:
                break
        if self.correlation:
            if dependence.series is None:
                raise ValueError(
                    f"correlation={self.correlation!r} needs a series of 2 rows or more along a "
                    "column of numbers or times; pass time_column, or correlation=0"
                )
            dependence = dependence._replace(correlation=self.correlation)
        dependence = self._extend_to_table(dependence) if dependence else Dependence()
        # Serial correlation already describes what a group's rows share. A shared effect beside it
        # gave late rows negative weights, and reversed the effect of a treatment that grew in time.
        is_needed = has_groups and not dependence.correlation and _has_noise(smooth_fit)
        if is_needed and not self._has_intercepts():
            dependence = self._estimate_in_groups(smooth_fit)

        if not dependence or self.designer.eliminated_term is None:
            return dependence
        designer = adapt_designer(self.designer, dependence.annotate_table(self.table))
        if designer.is_within_limits(smooth_fit.design.knots):
            return dependence
        if has_groups or self.correlation:
            raise ValueError(
                f"groups and correlation allow {MAX_COEFFICIENTS:,} coefficients, including the "
                "levels of a random term that varies within a group or a series; pass its column "
                "as groups"
            )
        return Dependence()

    def take_samples(self, axes: Sequence[TimeAxis]) -> list[Observations]:
        """Return a sample along each axis. Those that are not yet stored share one pass."""
        if missing := [axis for axis in axes if axis.column not in self.samples]:
            columns = [axis.column for axis in missing]
            self.samples.update(zip(columns, sample_segments(self.table, missing), strict=True))
        return [self.samples[axis.column] for axis in axes]

    def list_trends(self, axis: TimeAxis) -> list[int] | None:
        """Return the terms that the smoothers' estimator stands in for; None if REML decides."""
        terms = self.designer.terms
        has_curve = any(axis.column in term.smooth_columns for term in terms)
        if self.ignores_trends or axis.subject_count > 1 or not has_curve:
            return None
        assert axis.column is not None
        return [t for t, term in enumerate(terms) if term.is_trend_along(axis.column)]

    def estimate_on_sample(self, estimate: Estimate, axis: TimeAxis) -> Dependence:
        """Return the dependence in a sample of the rows. It has a series if it may be used."""
        (rows,) = self.take_samples([axis])
        is_estimable = len(rows.y) >= MIN_ROW_COUNT and _has_noise(estimate)
        if not (is_estimable or self.correlation):
            return Dependence()
        working, trends = linearise_fit(estimate, rows), self.list_trends(axis)
        dependence = Dependence()
        if is_estimable and trends is not None:
            dependence = _estimate_along_curve(working, axis.get_times(rows), trends)
            if dependence.intraclass_correlation:
                cluster_size = self.table.row_count / axis.time_count
                dependence = dependence._replace(cluster_size=cluster_size)
            if not (dependence or self.correlation):
                return dependence
        series = arrange_series(rows, axis)
        if math.isnan(series.median_gap):
            return Dependence()
        dependence = dependence._replace(series=series)
        # The smoothers' estimator knows no sampling noise, and takes part of a count's for signal.
        is_plain_curve = len(self.designer.terms) == 1 and not estimate.family.is_discrete
        if is_estimable and trends is None:
            dependence = dependence._replace(correlation=self._estimate_by_reml(working, series))
        elif dependence.correlation and self.has_selected_fit and not is_plain_curve:
            # The smoothers' estimator takes bursts of noise for the curve, which the fit does not.
            lag_one = (
                _measure_lag_one(working, series)[0] + estimate.df.sum() / self.table.row_count
            )
            correlation = min(max(dependence.correlation, lag_one), MAX_CORRELATION)
            dependence = dependence._replace(correlation=float(correlation))
        if dependence.correlation < CORRELATION_RESOLUTION:
            return dependence._replace(correlation=0.0)
        if estimate.family.is_discrete:
            return _separate_sampling_noise(dependence, working)
        return dependence

    def has_serial_residuals(self, estimate: Estimate, axis: TimeAxis) -> bool:
        """Whether successive residuals of a fit are clearly correlated."""
        (rows,) = self.take_samples([axis])
        if len(rows.y) < MIN_ROW_COUNT:
            return False
        series = arrange_series(rows, axis)
        if math.isnan(series.median_gap):
            return False
        lag_one, pair_count = _measure_lag_one(linearise_fit(estimate, rows), series)
        # The full bias of a trend is twice this, but would take fast cycles for noise.
        bias = estimate.df.sum() / self.table.row_count
        return bool(_compute_evidence(lag_one + bias, pair_count))

    def _estimate_by_reml(self, working: WorkingModel, series: Series) -> float:
        """Maximise the restricted likelihood over r, and shrink the result by its evidence.

        The evidence is that of the residuals' lag-one correlation, so independent rows need no fit.
        """
        estimate = working.estimate
        lag_one, pair_count = _measure_lag_one(working, series)
        # A degree of freedom lowers the correlation by 1/n in an intercept, and by 2/n in a trend.
        df = estimate.df
        bias = (df.sum() + df[: len(estimate.problem.quadratic.gram)].sum()) / self.table.row_count
        lag_one += bias
        # The factor's complement is squared, because tests are too liberal even at an r 5% too low.
        factor = 1 - (1 - _compute_evidence(lag_one, pair_count)) ** 2
        # A subject's own line or curve takes most of the correlation from its few residuals.
        is_hidden = self.designer.has_short_random_series(series.axis.column, self.table.row_count)
        if (self.correlation and not estimate.family.is_discrete) or not (factor or is_hidden):
            return factor * lag_one  # A given r needs only to know that this axis has some.

        # In least squares, the working model is the same at every fit, so one search serves all.
        key = series.axis.column, tuple(estimate.design.knots)
        if not (estimate.family.is_least_squares and key in self.optima):
            self.optima[key] = self._maximise_reml(working, series, with_ratio=is_hidden)
        correlation, likelihood_ratio = self.optima[key]
        return float(correlation * max(factor, 1 - (1 - _compute_shrinkage(likelihood_ratio)) ** 2))

    def _maximise_reml(
        self, working: WorkingModel, series: Series, *, with_ratio: bool
    ) -> _Optimum:
        rows, estimate = working.rows, working.estimate
        annotated = InMemoryTable(Dependence(series, MAX_CORRELATION).annotate_rows(rows))
        designer = adapt_designer(self.designer, annotated)
        if not designer.is_within_limits(estimate.design.knots):
            return _Optimum(0.0, 0.0)
        design = designer.build_design(estimate.design.knots)

        def compute_criterion(correlation: float) -> float:
            fit = Dependence(series, correlation).fit_whitened(design, working.family, rows)
            lag_correlation = fit.table.partition.rows.lag_correlation
            return fit.solution.criterion + np.log1p(-(lag_correlation**2)).sum()

        options = {"xatol": CORRELATION_RESOLUTION}
        optimum = scipy.optimize.minimize_scalar(
            compute_criterion, bounds=(0, MAX_CORRELATION), options=options
        )
        ratio = max(compute_criterion(0.0) - optimum.fun, 0.0) if with_ratio else 0.0
        return _Optimum(float(optimum.x), ratio)

    def _extend_to_table(self, dependence: Dependence) -> Dependence:
        """Return the dependence of all the rows, given that of a sample."""
        assert dependence.series is not None
        axis, rows = dependence.series.axis, self.table.partition
        if rows is None:
            return dependence._replace(links=link_series(self.table, self.layout, axis))
        is_complete = len(dependence.series.gaps) == len(rows.y)
        return dependence if is_complete else dependence.rearrange_rows(rows)

    def _has_intercepts(self) -> bool:
        """Whether the model already fits an intercept to each group."""
        designer = self.designer
        columns = [term.label_columns[0] for term in designer.terms if term.fits_level_means]
        is_nested = (has_nested_levels(self.table, j, designer.level_counts[j]) for j in columns)
        return self.layout.group_count == 1 or any(is_nested)

    def _estimate_in_groups(self, estimate: Estimate) -> Dependence:
        """Estimate c by a one-way analysis of variance of the residuals."""
        count = self.layout.group_count
        sums = self.table.reduce(_sum_groups, estimate.family, estimate.predictor, count)
        sizes, row_count = sums.sizes, sums.sizes.sum()
        if row_count == count:
            return Dependence()
        between, within = sums.compute_mean_squares()
        size = float(row_count - sizes @ sizes / row_count) / (count - 1)
        shared = max(between - within, 0.0) / size
        return Dependence(
            cluster_size=float(row_count / count),
            intraclass_correlation=shared and min(shared / (shared + within), MAX_PAIR_CORRELATION),
            links=link_groups(self.layout),
        )


def _has_noise(estimate: Estimate) -> bool:
    return not estimate.problem.is_exact(estimate.solution)


def _measure_lag_one(working: WorkingModel, series: Series) -> tuple[float, int]:
    """Return the correlation of successive residuals, and the number of their pairs."""
    residuals = working.residuals[series.order]
    products = (residuals[1:] * residuals[:-1])[series.gaps[1:] < np.inf]
    return float(products.mean() / (np.mean(residuals**2) or np.inf)), len(products)


def _compute_evidence(correlation: float, pair_count: int) -> float:
    """Return from 0 to 1, by the likelihood-ratio statistic of a positive `correlation`."""
    correlation = min(max(correlation, 0.0), MAX_PAIR_CORRELATION)
    return float(_compute_shrinkage(-pair_count * math.log1p(-(correlation**2))))


def _estimate_along_curve(working: WorkingModel, times: Floats, trends: list[int]) -> Dependence:
    """Apply the smoothers' noise model to the working response, less all terms but `trends`."""
    design, rows = working.estimate.design, working.rows
    y = rows.y if rows.offset is None else rows.y - rows.offset
    if len(design.terms) > 1 or not trends:  # A single trend gets exactly a smoother's estimate.
        residuals = working.residuals
        limit = _MAX_RESIDUAL_RATIO * np.sort(abs(residuals))[len(residuals) // 2]
        is_trend = np.zeros(len(design.terms) + 1, bool)
        is_trend[trends] = True
        beta = working.estimate.solution.beta * is_trend[design.term_indices]
        trend = Predictor(design.basis, design.to_basis(beta))(rows.x)
        y = trend + residuals.clip(-limit, limit) / np.sqrt(rows.w)
    indices = find_sort_order(times)
    order = slice(None) if indices is None else indices
    x = times[order] - times[order][0]
    curves = Curves(x / x[-1], y[order].copy(), rows.w[order].copy(), np.array([0, len(y)]))
    statistics = compute_statistics(curves)
    estimate_noise(curves, statistics, None)
    dependence = Dependence(correlation=statistics["correlation"].item())
    if not (cluster_variance := statistics["cluster_variance"].item()):
        return dependence
    # `cluster_variance` is the variance of a cluster's effect, times the other rows in a cluster.
    clusters = np.unique(times, return_inverse=True)[1]
    shared = cluster_variance / (len(y) / statistics["unique_x_count"].item() - 1)
    within = _sum_clusters(working.residuals, clusters, 0).compute_mean_squares()[1]
    intraclass = min(shared / (shared + within), MAX_PAIR_CORRELATION)
    return dependence._replace(intraclass_correlation=intraclass)


def _separate_sampling_noise(dependence: Dependence, working: WorkingModel) -> Dependence:
    """Split noise with this lag-one correlation into AR(1) noise and a family's sampling noise.

    The latter is independent, so its variance is at most the minimum of the noise's spectrum. That
    bound decides for 0/1 outcomes, and for counts that inherit their events from the previous row.
    """
    series, lag_one, family = dependence.series, dependence.correlation, working.estimate.family
    assert series is not None
    steps = np.diff(working.residuals[series.order])[series.gaps[1:] < np.inf]
    variance = np.mean(steps**2) / (2 * (1 - lag_one))  # Differences leave out a missed trend.
    assert isinstance(family, DiscreteFamily)
    if not variance > 0 or family.response_type == "amounts":  # Amounts have no sampling noise.
        return dependence
    # Pearson's residuals have a sampling variance of 1, or θ/(θ + μ) in the negative binomial.
    theta = family.parameters.get("theta", np.inf)
    sampling_variance = np.mean(1 / (1 + family.link.compute_mean(working.eta) / theta))
    sampling_fraction = min(sampling_variance / variance, (1 - lag_one) / (1 + lag_one))
    sampling_fraction *= _compute_evidence(lag_one, len(steps))
    correlation = float(min(lag_one / (1 - sampling_fraction), MAX_CORRELATION))
    return dependence._replace(correlation=correlation, persistent_fraction=lag_one / correlation)


class _ClusterSums(NamedTuple):
    sizes: Ints
    totals: Floats  # of each cluster's residuals
    sum_of_squares: float  # of all the residuals

    def compute_mean_squares(self) -> tuple[float, float]:
        """Return the mean squares between and within the clusters."""
        sizes, totals, sum_of_squares = self
        row_count, means = sizes.sum(), totals / sizes
        between = sizes @ (means - totals.sum() / row_count) ** 2 / (len(sizes) - 1)
        within = max(sum_of_squares - float(totals @ means), 0.0) / (row_count - len(sizes))
        return float(between), float(within)


def _sum_clusters(residuals: Floats, clusters: Ints, min_count: int) -> _ClusterSums:
    sizes, totals = (
        np.bincount(clusters, None, min_count),
        np.bincount(clusters, residuals, min_count),
    )
    return _ClusterSums(sizes, totals, sum_products(residuals, residuals))


def _sum_groups(
    rows: Observations, family: Family, predictor: Predictor, group_count: int
) -> _ClusterSums:
    """Sum Pearson's residuals by group."""
    assert rows.group is not None
    eta = add_offset(predictor(rows.x), rows)
    working = family.linearise_rows(rows, eta)
    residuals = (working.y - eta) * np.sqrt(working.w)
    return _sum_clusters(residuals, rows.group.astype(np.int64), group_count)
