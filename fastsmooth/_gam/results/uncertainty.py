"""Estimate a fit's noise and its sandwich covariance, from rows in memory or in partitions."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.sample import Sample
from ..._runtime.blas import limit_blas_threads
from ..._runtime.jit import Floats, Ints
from ..families import ExponentialFamily, Family, Observations, make_working_family
from ..fitting.correlation import find_own_rows
from ..fitting.selection import Selection
from ..fitting.sums import Chunks, add_offset
from ..rows.sampling import MAX_SAMPLE_SIZE
from ..rows.table import DeferredReduction, InMemoryTable, RowTable, concatenate_rows
from .identification import PenalisedFit, compute_aliases, widen_covariance
from .model import TermModel
from .noise import (
    NoiseModel,
    NoiseSample,
    NoiseSettings,
    VarianceEstimate,
    estimate_noise,
    estimate_variance,
    select_sample,
)
from .sandwich import Bread, RowSums, Whitening, compute_covariance, sum_clusters, sum_rows
from .smoothing_error import add_smoothing_factor

# Multipliers that differ from 1 by less than this differ only by rounding.
_MULTIPLIER_TOLERANCE = 1e-12


class Uncertainty(NamedTuple):
    """The model with its final covariance, and the noise around it."""

    model: TermModel
    noise: NoiseModel
    aliases: Floats | None = None  # from `compute_aliases`


class FitSummary(NamedTuple):
    """What the noise and the sandwich need from a selection, without its rows."""

    settings: NoiseSettings
    bread: Bread
    family: Family  # of the rows that the last IRLS step fitted
    fit: PenalisedFit
    group_count: int  # With more than one, the sandwich is summed by group.
    is_whitened: bool

    @classmethod
    def from_selection(
        cls, selection: Selection, model: TermModel, sample: Sample, variance: str, group_count: int
    ) -> FitSummary:
        estimate, dependence = selection.estimate, selection.dependence
        solution, family = estimate.solution, estimate.family
        # Squared or absolute residuals have about the square of the residuals' correlation.
        design_effect = (1 + dependence.correlation**2) / (1 - dependence.correlation**2)
        design_effect *= 1 + (dependence.cluster_size - 1) * dependence.intraclass_correlation**2
        has_noise = model.scale > 0 and (
            family.is_discrete or not estimate.problem.is_exact(solution)
        )
        settings = NoiseSettings(
            variance == "auto" and has_noise,
            [len(axis.levels) for axis in sample.predictors.axes],
            sample.y_offset,
            sample.w_unit,
            design_effect,
        )
        bread = Bread(estimate.design.transform, solution.inverse, solution.penalty)
        family = make_working_family(family) if estimate.is_whitened else family
        fit = PenalisedFit.from_estimate(estimate)
        return cls(settings, bread, family, fit, group_count, estimate.is_whitened)

    def compute_aliases(self, model: TermModel) -> Floats | None:
        """Return the aliases of `model`. The classical errors have none."""
        return compute_aliases(model, self.fit) if self.settings.is_estimated else None


def _is_variance_in_doubt(model: TermModel) -> bool:
    """The variance of plain counts follows from their mean, and a quantile's loss is calibrated."""
    family = model.family
    is_known = model.known_scale and not (family.has_sampling_weights or family.parameter_names)
    return isinstance(family, ExponentialFamily) and not is_known


def _round_to_one(multipliers: Floats) -> Floats:
    return np.where(abs(multipliers - 1) < _MULTIPLIER_TOLERANCE, 1.0, multipliers)


type _SumRows = Callable[[Whitening], tuple[RowSums, float]]  # It also gives the variance's df.


def _replace_covariance(
    model: TermModel, summary: FitSummary, fitted_table: RowTable, sum_all_rows: _SumRows
) -> TermModel:
    """Return the model with its final covariance, and the degrees of freedom that remain to it.

    `fitted_table` has the rows as the last IRLS step fitted them.
    """
    has_groups, is_in_doubt = summary.group_count > 1, _is_variance_in_doubt(model)
    if has_groups or is_in_doubt:
        whitening = Whitening.from_bread(summary.bread)
        sums, variance_df = sum_all_rows(whitening) if is_in_doubt else (None, 0.0)
        if has_groups:
            clusters = sum_clusters(fitted_table, summary.family, model, whitening)
            error_df = min(model.error_df, clusters.group_count - 1.0)
        else:  # Each local variance rests on a part of the rows.
            clusters, error_df = None, model.error_df / (1 + variance_df)
        if sums is not None and sums.deviance_variances.all():
            kurtosis_factor = max(float(np.divide(*sums.deviance_variances)), 1.0)
            model = model._replace(scale_df=max(model.scale_df / kurtosis_factor, 1.0))
        covariance = compute_covariance(model, whitening, sums, clusters)
        model = model._replace(covariance=covariance, error_df=max(error_df, 1.0))
    return add_smoothing_factor(widen_covariance(model, summary.fit), summary.fit)


@dataclass(eq=False)
class DeferredUncertainty:
    """The attributes of `Uncertainty` for rows in memory, each computed on first use."""

    classical_model: TermModel
    summary: FitSummary
    rows: Observations  # Duplicates are merged.
    input_weights: Floats  # of the rows before merging, in internal units
    merged_indices: Ints | None  # of each of those in `rows`
    groups: Floats | None  # the code of each row's label
    fitted_rows: Observations  # as the last IRLS step fitted them
    order: Ints | slice  # of `fitted_rows` in `rows`

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties."""
        return {field.name: vars(self)[field.name] for field in fields(self)}

    def _compute_weights(self) -> Floats:
        """Return the weight of a single observation in each row, in the user's units."""
        weights, indices = self.input_weights * self.summary.settings.w_unit, self.merged_indices
        return weights if indices is None else np.bincount(indices, weights) / np.bincount(indices)

    def _select_sample(self) -> NoiseSample:
        y_offset = self.summary.settings.y_offset
        return _sample_rows(self.rows, y_offset, len(self.rows.y), self._compute_weights())

    @cached_property
    def _variance(self) -> VarianceEstimate:
        return estimate_variance(self.classical_model, self._select_sample(), self.summary.settings)

    def _sum_rows(self, whitening: Whitening) -> tuple[RowSums, float]:
        model, variance = self.classical_model, self._variance
        multipliers = variance.compute_multipliers(model, self.rows, self._compute_weights())
        multipliers = _round_to_one(multipliers[self.order])
        relative_weights = self.rows.w[self.order] / variance.median_weight
        chunks, family = Chunks(self.fitted_rows, model.basis), self.summary.family
        sums = sum_rows(chunks, family, model, whitening, multipliers, relative_weights)
        return sums, variance.df

    @cached_property
    def model(self) -> TermModel:
        model, summary = self.classical_model, self.summary
        if not summary.settings.is_estimated:
            return model
        with limit_blas_threads():
            table = InMemoryTable(self.fitted_rows)
            return _replace_covariance(model, summary, table, self._sum_rows)

    @cached_property
    def aliases(self) -> Floats | None:
        return self.summary.compute_aliases(self.classical_model)

    @cached_property
    def noise(self) -> NoiseModel:
        model, settings = self.classical_model, self.summary.settings
        with limit_blas_threads():
            return estimate_noise(model, self._select_sample(), settings, self._variance.ratio)


def _sample_rows(
    rows: Observations, y_offset: float, row_count: int, weights: Floats
) -> NoiseSample:
    indices = select_sample(rows, y_offset, MAX_SAMPLE_SIZE / row_count)
    y_range = np.array([rows.y.min(), rows.y.max()])
    return NoiseSample(rows.select_rows(indices), weights[indices], y_range)


def _sample_partition(
    y_offset: float, w_unit: float, row_count: int, rows: Observations
) -> NoiseSample:
    return _sample_rows(rows, y_offset, row_count, rows.w * w_unit)


def defer_sample(
    table: RowTable, y_offset: float, w_unit: float, row_count: int
) -> DeferredReduction[NoiseSample]:
    """Return the sample of a `table` in partitions. It needs no fit, so any pass can take it."""
    sample_partition = partial(_sample_partition, y_offset, w_unit, row_count)
    return DeferredReduction(table, sample_partition, _merge_samples)


def _merge_samples(first: NoiseSample, second: NoiseSample) -> NoiseSample:
    return NoiseSample(
        concatenate_rows(first.rows, second.rows),
        np.concatenate([first.weights, second.weights]),
        np.sort(np.concatenate([first.y_range, second.y_range]))[[0, -1]],
    )


def _linearise_if_dependent(rows: Observations, model: TermModel) -> Observations:
    """Return the rows as they were fitted. Dependent ones are fitted through a working model."""
    if rows.lag_correlation is None:
        return rows
    return model.family.linearise_rows(rows, add_offset(model.compute_eta(rows.x), rows))


def _sum_partition(
    rows: Observations,
    model: TermModel,
    summary: FitSummary,
    variance: VarianceEstimate,
    whitening: Whitening,
) -> RowSums:
    weights = rows.w * (summary.settings.w_unit * summary.settings.copy_count)
    multipliers = variance.compute_multipliers(model, rows, weights)
    relative_weights = rows.w / variance.median_weight
    chunks = Chunks(_linearise_if_dependent(rows, model), model.basis)
    return sum_rows(
        chunks,
        summary.family,
        model,
        whitening,
        _round_to_one(multipliers),
        relative_weights,
        summary.settings.copy_count,
    )


def estimate_uncertainty(
    model: TermModel, summary: FitSummary, sample: NoiseSample, table: RowTable
) -> Uncertainty:
    """Estimate the noise from a `sample` of a table in partitions, and sum its sandwich."""
    variance = estimate_variance(model, sample, summary.settings)
    noise = estimate_noise(model, sample, summary.settings, variance.ratio)

    def sum_all_rows(whitening: Whitening) -> tuple[RowSums, float]:
        return table.reduce(_sum_partition, model, summary, variance, whitening), variance.df

    if summary.settings.is_estimated:
        fitted_table = table.map(_linearise_if_dependent, model)
        model = _replace_covariance(model, summary, fitted_table, sum_all_rows)
    return Uncertainty(model, noise, summary.compute_aliases(model))


def _count_rows(rows: Observations) -> int:
    return len(rows.y[find_own_rows(rows)])


def estimate_merged_uncertainty(
    model: TermModel, summary: FitSummary, table: RowTable
) -> Uncertainty:
    """Do so for a `table` whose duplicates are merged, or else share the weight of one row."""
    row_count = table.reduce(_count_rows)
    copy_count = row_count / table.row_count
    settings = summary.settings._replace(
        design_effect=summary.settings.design_effect * copy_count, copy_count=copy_count
    )
    w_unit = settings.w_unit * copy_count
    sample = defer_sample(table, settings.y_offset, w_unit, row_count).compute_result()
    return estimate_uncertainty(model, summary._replace(settings=settings), sample, table)
