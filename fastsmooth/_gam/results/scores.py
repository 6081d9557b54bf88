"""Goodness of fit: leverages, leave-one-out residuals, criteria, deviance and null deviance.

A fit in memory keeps its rows in `KeptRows`, and scores them on first use. A fit that cannot keep
them scores them at once, with the same functions, and keeps the `Scores`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..._select.criteria import compute_score, compute_sigma
from ..._select.leave_one_out import RowResults
from ..families import Family, Observations, make_working_family
from ..families.records import MAX_LEVERAGE
from ..fitting.correlation import find_own_rows
from ..fitting.quantile import bin_response, compute_null_pinball_deviance, compute_pinball_deviance
from ..fitting.sums import Chunks, add_offset
from ..rows.order_statistics import Histogram
from ..rows.table import DeferredReduction, RowTable, add_records
from .final_step import FinalStep
from .likelihood import (
    choose_dispersion,
    compute_quantile_log_likelihood,
    count_parameters,
    sum_information,
    sum_log_densities,
)
from .model import TermModel
from .noise import NoiseSample
from .penalties import convert_lam
from .report import compute_term_tests
from .uncertainty import (
    FitSummary,
    Uncertainty,
    estimate_merged_uncertainty,
    estimate_uncertainty,
)

# The null model has converged when a Newton step would reduce its deviance by less than this
# fraction. That reduction is then subtracted, so the remaining error is far smaller.
_RELATIVE_TOLERANCE = 1e-7
# Discrete outcomes that are all 0 have a null deviance of 0, and so need an absolute tolerance.
_ABSOLUTE_TOLERANCE_PER_ROW = 1e-12
_MAX_ITERATIONS = 50


class Criteria(NamedTuple):
    """The criteria as a `Fit` defines them, from the residuals on the scale of y."""

    sigma: float
    loocv: float
    gcv: float
    aicc: float


class Scores(NamedTuple):
    """All that a fit reports about rows that it does not hold, in the user's units."""

    row_count: int
    deviance: float
    null_deviance: float
    criteria: Criteria
    tests: Floats  # from `compute_term_tests`
    # A version 1 file lacks the remaining fields.
    log_likelihood: float = np.nan
    parameter_count: float = np.nan  # for AIC
    lam: tuple[Floats, ...] | None = None  # from `convert_lam`


def compute_leverage(
    rows: Observations,
    family: Family,
    model: TermModel,
    workings: FinalStep,
    eta_parts: list[Floats] | None = None,
) -> Floats:
    """Return hᵢ = Wᵢ·xᵢᵀH⁻¹xᵢ, with the working weights from which H was built.

    Each chunk's fitted η is appended to `eta_parts`, which saves evaluating X again.
    """
    inverse = (
        model.inverse if workings.constrained_inverse is None else workings.constrained_inverse
    )
    parts = []
    for matrix, chunk in Chunks(rows, model.basis):
        weight = chunk.w
        if not family.is_least_squares:
            eta = add_offset(matrix.multiply_vector(workings.centre), chunk)
            weight = family.compute_working_values(chunk, eta).weight
        parts.append(weight * matrix.compute_quadratic_forms(inverse))
        if eta_parts is not None:
            eta_parts.append(add_offset(matrix.multiply_vector(model.coefficients), chunk))
    leverage = np.concatenate(parts)
    if rows.cluster is not None:  # The rows of a cluster share the leverage of its sum.
        leverage, of_sums = np.split(leverage, [len(rows.y)])
        leverage *= 1 + (of_sums / np.bincount(rows.cluster, leverage).clip(1e-300))[rows.cluster]
    return np.where(leverage > MAX_LEVERAGE, 1.0, leverage.clip(0))


def compute_row_results(
    rows: Observations, family: Family, eta: Floats, leverage: Floats
) -> RowResults:
    """Return the ordinary and leave-one-out residuals on the scale of y, with the leverages."""
    working = family.compute_working_values(rows, eta)
    mu = family.link.compute_mean(eta)
    leave_one_out_mu = family.link.compute_mean(working.compute_leave_one_out_eta(eta, leverage))
    return RowResults(rows.y - mu, leverage, 1 - leverage, rows.y - leave_one_out_mu)


def compute_criteria(sums: Floats, row_count: int, weight_sum: float, w_unit: float) -> Criteria:
    scores = (compute_score(name, sums, row_count, weight_sum) for name in Criteria._fields[1:])
    return Criteria(compute_sigma(sums, w_unit), *scores)


class _NullSums(NamedTuple):
    """Sums for the null model, in which η is an intercept plus the offset."""

    deviance: float
    score: float
    curvature: float
    # The remaining sums give an initial intercept.
    weight_sum: float
    observed: float  # Σwy
    expected: float  # Σwμ, where η is the offset alone


def sum_null_model(rows: Observations, family: Family, intercept: float) -> _NullSums:
    rows = rows.select_rows(find_own_rows(rows))
    offset = add_offset(np.zeros(len(rows.y)), rows)
    working = family.compute_working_values(rows, offset + intercept)
    return _NullSums(
        deviance=working.deviance,
        score=float(working.score.sum()),
        curvature=float(working.weight.sum()),
        weight_sum=float(rows.w.sum()),
        observed=float((rows.w * rows.y).sum()),
        expected=float((rows.w * family.link.compute_mean(offset)).sum()),
    )


def compute_null_deviance(
    table: RowTable, family: Family, intercept: float, sums: _NullSums
) -> float:
    """Minimise the null model's deviance by Newton's method, given its `sums` at one `intercept`.

    The first step matches the mean of y, which is the optimum if there is no offset.
    """
    means = np.array([sums.observed, sums.expected]) / sums.weight_sum
    observed_eta, expected_eta = family.compute_initial_eta(means, np.full(2, sums.weight_sum))
    step = observed_eta - expected_eta - intercept
    absolute_tolerance = (
        _ABSOLUTE_TOLERANCE_PER_ROW * table.row_count if family.is_discrete else 0.0
    )
    for _ in range(_MAX_ITERATIONS):
        decrement = sums.score**2 / sums.curvature
        if decrement <= _RELATIVE_TOLERANCE * sums.deviance + absolute_tolerance:
            return sums.deviance - decrement
        candidate = table.reduce(sum_null_model, family, intercept + step)
        if candidate.deviance < sums.deviance:
            intercept += step
            sums = candidate
            step = sums.score / sums.curvature
        else:
            step = np.copysign(abs(step) / 4, sums.score)
    return sums.deviance


class _PartitionSums(NamedTuple):
    deviance: float
    criterion_sums: Floats
    null_sums: _NullSums
    log_likelihood: float  # at the dispersion from `_guess_dispersion`


def _guess_dispersion(model: TermModel) -> float:
    """Return the φ of the likelihood if it is known, or else a value near it."""
    return model.family.dispersion or (model.scale if model.scale > 0 else 1.0)


def _sum_partition_likelihood(rows: Observations, model: TermModel, dispersion: float) -> float:
    rows = rows.select_rows(find_own_rows(rows))
    eta = add_offset(model.compute_eta(rows.x), rows)
    return sum_log_densities(rows, model.family, eta, dispersion)


def _sum_partition_information(rows: Observations, model: TermModel) -> float:
    rows = rows.select_rows(find_own_rows(rows))
    return sum_information(rows, model, add_offset(model.compute_eta(rows.x), rows))


def _finish_likelihood(
    table: RowTable, model: TermModel, sums: _PartitionSums, information: float
) -> tuple[float, float]:
    """Return the log likelihood and the number of parameters. Only least squares needs no pass."""
    family, count = model.family, table.row_count
    dispersion, guess = choose_dispersion(family, sums.deviance, count), _guess_dispersion(model)
    if dispersion == guess:
        log_likelihood = sums.log_likelihood
    elif family.is_least_squares and dispersion > 0:
        ratio = dispersion / guess
        log_likelihood = sums.log_likelihood + count * (ratio - 1 - np.log(ratio)) / 2
    else:
        log_likelihood = table.reduce(_sum_partition_likelihood, model, dispersion)
    return float(log_likelihood), count_parameters(model, information, dispersion)


def _score_partition(model: TermModel, workings: FinalStep, rows: Observations) -> _PartitionSums:
    family, is_quantile = model.family, rows.noise_scale is not None
    if rows.lag_correlation is None:
        eta_parts: list[Floats] = []
        leverage = compute_leverage(rows, family, model, workings, eta_parts)
        eta = np.concatenate(eta_parts)
    else:
        eta = add_offset(model.compute_eta(rows.x), rows)
        working_rows, is_own = family.linearise_rows(rows, eta), find_own_rows(rows)
        leverage = compute_leverage(working_rows, make_working_family(family), model, workings)
        rows, eta, leverage = rows.select_rows(is_own), eta[is_own], leverage[is_own]
    results = compute_row_results(rows, family, eta, leverage)
    return _PartitionSums(
        family.compute_working_values(rows, eta).deviance,
        results.compute_sums(rows.w),
        sum_null_model(rows, family, model.mean_eta),
        0.0 if is_quantile else sum_log_densities(rows, family, eta, _guess_dispersion(model)),
    )


class _PinballSums(NamedTuple):
    """Sums for the exact loss of a quantile."""

    totals: Floats  # the deviance, Σ log w, and the result of `sum_information`
    response: Histogram

    def merge_summary(self, other: _PinballSums) -> _PinballSums:
        return _PinballSums(self.totals + other.totals, self.response.merge_summary(other.response))


def _sum_pinball_loss(rows: Observations, model: TermModel, quantile: float) -> _PinballSums:
    rows = rows.select_rows(find_own_rows(rows))
    eta = add_offset(model.compute_eta(rows.x), rows)
    deviance = compute_pinball_deviance(rows.y - eta, rows.w, quantile)
    totals = np.array([deviance, np.log(rows.w).sum(), sum_information(rows, model, eta)])
    return _PinballSums(totals, bin_response(rows))


def _score_quantile(
    table: RowTable, model: TermModel, quantile: float
) -> tuple[float, float, float, float]:
    """Return the deviance, the null deviance, the log likelihood and the number of parameters."""
    totals, response = table.reduce(
        _sum_pinball_loss, model, quantile, merge=_PinballSums.merge_summary
    )
    (deviance, log_weight_sum, information), count = totals.tolist(), table.row_count
    # The likelihood depends on the weights only through their geometric mean.
    mean_loss, mean_weight = deviance / count / 2, np.exp([log_weight_sum / count])
    return (
        deviance,
        compute_null_pinball_deviance(response, quantile),
        count * compute_quantile_log_likelihood(mean_weight, mean_loss, quantile),
        count_parameters(model, information, mean_loss),
    )


def compute_scores(
    table: RowTable,
    merged_table: RowTable | None,
    sample: DeferredReduction[NoiseSample],
    model: TermModel,
    workings: FinalStep,
    summary: FitSummary,
    quantile: float | None,
) -> tuple[Scores, Uncertainty]:
    """Score all rows and sum the sandwich, in one pass.

    Except in least squares, the null deviance takes more passes. If the table has duplicates, the
    noise and the sandwich come from the `merged_table`.
    """
    deferred = DeferredReduction(table, partial(_score_partition, model, workings), add_records)
    if merged_table is None:
        scored_table = table.attach_reduction(deferred)
        uncertainty = estimate_uncertainty(model, summary, sample.compute_result(), scored_table)
    else:
        uncertainty = estimate_merged_uncertainty(model, summary, merged_table)
    sums = deferred.compute_result()
    (deviance, criterion_sums, null_sums, *_), w_unit = sums, summary.settings.w_unit
    if quantile is None:
        null_deviance = compute_null_deviance(table, model.family, model.mean_eta, null_sums)
        information = 0.0
        if merged_table is not None or summary.group_count or summary.is_whitened:
            information = table.reduce(_sum_partition_information, uncertainty.model)
        log_likelihood, parameter_count = _finish_likelihood(table, model, sums, information)
    else:
        deviance, null_deviance, log_likelihood, parameter_count = _score_quantile(
            table, uncertainty.model, quantile
        )
    scores = Scores(
        table.row_count,
        deviance * w_unit,
        null_deviance * w_unit,
        compute_criteria(criterion_sums, table.row_count, null_sums.weight_sum, w_unit),
        compute_term_tests(uncertainty.model, workings),
        log_likelihood,
        parameter_count,
        convert_lam(model, summary.fit, w_unit),
    )
    return scores, uncertainty
