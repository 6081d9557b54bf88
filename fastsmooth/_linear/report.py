"""Wald tests of coefficients, and the text that linear and additive summaries share."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from .._data.text import format_columns
from .._results.table import Column, Table, format_table, make_p_value_columns
from .._runtime.jit import Floats

_QUARTILE_LEVELS = np.array([0, 0.25, 0.5, 0.75, 1])


class _CoefficientColumns(NamedTuple):
    name: tuple[str, ...]
    estimate: Floats
    standard_error: Floats
    t: Floats
    p: Floats  # The test is two-sided.
    lower: Floats  # This and `upper` are the limits of the confidence interval.
    upper: Floats


class CoefficientTable(Table, _CoefficientColumns):
    """One entry per coefficient, with the intercept first."""

    __slots__ = ()


def make_coefficient_table(
    names: tuple[str, ...],
    estimates: Floats,
    errors: Floats,
    residual_df: Floats | float,
    level: float = 0.95,
) -> CoefficientTable:
    """Tabulate Student's t tests and intervals. An infinite `residual_df` gives z tests."""
    t = compute_t_ratio(estimates, errors)
    p = 2 * stdtr(residual_df, -np.abs(t))
    limits = compute_t_interval(estimates, errors, residual_df, level)
    return CoefficientTable(names, estimates, errors, t, p, *limits)


def compute_t_ratio(estimates: Floats, errors: Floats) -> Floats:
    """Return the t statistics. In an exact fit they are infinite, or 0 where the estimate is 0."""
    if np.count_nonzero(errors) == len(errors):
        return estimates / errors
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((estimates == 0) & (errors == 0), 0.0, estimates / errors)


def compute_t_interval(
    values: Floats, errors: Floats, residual_df: Floats | float, level: float
) -> Floats:
    """Return Student's t intervals, as a (2, m) array."""
    half_width = -stdtrit(residual_df, (1 - level) / 2) * errors
    return np.array([values - half_width, values + half_width])


def format_heading(method: str, row_count: int, input_size: int) -> str:
    """Format the first line of a summary, which counts the fitted and the omitted rows."""
    omitted_count = input_size - row_count
    note = f" ({omitted_count} more missing or of zero weight)" if omitted_count else ""
    return f"{method} of {row_count} rows{note}"


def format_residuals(residuals: Floats) -> str:
    """Format the quartiles of `residuals`, as R's ``summary(lm(...))`` does."""
    ranks = np.arange(float(len(residuals)))  # `np.quantile` has an overhead of 100 µs.
    values = np.interp(ranks[-1] * _QUARTILE_LEVELS, ranks, np.sort(residuals))
    quartiles = map("{:.4g}".format, values.tolist())
    return format_columns([["", "Min", "1Q", "Median", "3Q", "Max"], ["", *quartiles]])


def format_coefficients(table: CoefficientTable, statistic_name: str = "t") -> str:
    """Format `table`, as R's ``summary(lm(...))`` does."""
    return format_table(
        Column("", table.name),
        Column("Estimate", table.estimate, ".6g"),
        Column("Std. Error", table.standard_error, ".6g"),
        Column(f"{statistic_name} value", table.t, ".4g"),
        *make_p_value_columns(f"Pr(>|{statistic_name}|)", table.p),
    )
