"""The leave-one-out identity, which gives every score without a refit. In plain code:

    for i in range(n):
        error = y[i] - prediction_without_row(i)   # whose precision, in units of weight, is P
        leverage = w[i] / (w[i] + P)
        residual = (1 - leverage) * error

The fit at a row is the weighted mean of the other rows' prediction and its own y. Written with P,
neither the leverage nor 1 − leverage suffers from cancellation.
"""

from typing import NamedTuple

import numpy as np

from .._runtime.jit import Floats, entry_point, inline
from .._runtime.lanes import Lanes, Pointer, reduce_sum, splat, where


class ScoreTerms(NamedTuple):
    """A row's contribution to each of the sums that score a candidate."""

    loo: Lanes  # w·(left-out residual)²
    squares: Lanes  # w·residual²
    df: Lanes  # leverage, whose sum is the effective degrees of freedom
    residual_df: Lanes  # 1 − leverage


# The sums of the terms lie along the last axis of an array, at these indices.
SUM_COUNT = len(ScoreTerms._fields)
LOO, SQUARES, DF, RESIDUAL_DF = range(SUM_COUNT)


@inline
def make_zero_terms() -> ScoreTerms:
    zero = splat(0.0)
    return ScoreTerms(zero, zero, zero, zero)


@inline
def add_terms(a: ScoreTerms, b: ScoreTerms) -> ScoreTerms:
    """Return the sums of the matching terms, lane by lane."""
    residual_df = a.residual_df + b.residual_df
    return ScoreTerms(a.loo + b.loo, a.squares + b.squares, a.df + b.df, residual_df)


@inline
def add_lane_totals(sums: Pointer, terms: ScoreTerms) -> None:
    """Add the terms in all the lanes to one candidate's `SUM_COUNT` sums."""
    sums[LOO] += reduce_sum(terms.loo)
    sums[SQUARES] += reduce_sum(terms.squares)
    sums[DF] += reduce_sum(terms.df)
    sums[RESIDUAL_DF] += reduce_sum(terms.residual_df)


@inline
def compute_row_terms(error: Lanes, w: Lanes, precision: Lanes) -> ScoreTerms:
    """Return the terms of rows with leave-one-out residuals `error`. Zero weights give 0."""
    inverse_total = 1.0 / (w + precision)
    one_minus_leverage = where(w > 0.0, precision * inverse_total, 0.0)
    loo = where(w > 0.0, w * error * error, 0.0)
    return ScoreTerms(
        loo,
        where(one_minus_leverage > 0.0, loo * one_minus_leverage * one_minus_leverage, 0.0),
        where(w > 0.0, w * inverse_total, 0.0),
        one_minus_leverage,
    )


@inline
def compute_bin_terms(
    error: Lanes, w: Lanes, precision: Lanes, size: Lanes, within: Lanes
) -> ScoreTerms:
    """Return the terms of bins of `size` tied rows, whose Σw·(y − mean)² is `within`.

    The rows divide the bin's leverage equally, and `error` is that of the bin's mean.
    """
    mean_terms = compute_row_terms(error, w, precision)
    squares = mean_terms.squares + within
    residual_df = mean_terms.residual_df + (size - 1.0)
    loo_factor = size / residual_df
    loo = where(size > 1.0, squares * loo_factor * loo_factor, mean_terms.loo)
    return ScoreTerms(loo, squares, mean_terms.df, residual_df)


class RowResults(NamedTuple):
    """A fit's results at its rows."""

    residuals: Floats
    leverage: Floats
    one_minus_leverage: Floats
    loo_residuals: Floats  # NaN where the left-out fit is undefined

    @classmethod
    def from_left_out(cls, errors: Floats, precision: Floats, w: Floats) -> RowResults:
        """Build from leave-one-out `errors` and their `precision`, which is overwritten."""
        residuals, leverage = np.empty(len(w)), np.empty(len(w))
        _apply_identity(errors, precision, w, residuals, leverage)
        return cls(residuals, leverage, precision, errors)

    def compute_sums(self, w: Floats) -> Floats:
        """Return the sums of the rows' `ScoreTerms`."""
        sums = np.empty(SUM_COUNT)
        _sum_terms(sums, *map(np.ascontiguousarray, (w, *self)))
        return sums


@entry_point
def _sum_terms(
    sums: Floats, w: Floats, residuals: Floats, leverage: Floats, one_minus_leverage: Floats,
    loo_residuals: Floats,
) -> None:  # fmt: skip
    loo = squares = df = residual_df = 0.0
    for i in range(len(w)):
        loo += w[i] * loo_residuals[i] * loo_residuals[i]
        squares += w[i] * residuals[i] * residuals[i]
        df, residual_df = df + leverage[i], residual_df + one_minus_leverage[i]
    sums[LOO], sums[SQUARES], sums[DF], sums[RESIDUAL_DF] = loo, squares, df, residual_df


@inline
def compute_row_results(error: float, precision: float, w: float) -> tuple[float, float, float]:
    """Return a row's residual, its leverage and 1 − leverage.

    A zero-weight row has leverage 0. If no other row predicts it either, its residual is 0.
    """
    one_minus_leverage = precision / (precision + w) if w else 1.0
    residual = one_minus_leverage * error if one_minus_leverage and error == error else 0.0
    return residual, w / (precision + w) if w else 0.0, one_minus_leverage


@entry_point
def _apply_identity(
    errors: Floats, precision: Floats, w: Floats, residuals: Floats, leverage: Floats
) -> None:
    """Write `residuals` and `leverage`, and replace `precision` by 1 − leverage."""
    for i in range(len(w)):
        residuals[i], leverage[i], precision[i] = compute_row_results(errors[i], precision[i], w[i])
