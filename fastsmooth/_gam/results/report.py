"""The table of an additive model's tests, and its summary as text."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..._data.sample import Sample
from ..._data.text import escape_controls, format_value
from ..._linear.report import (
    CoefficientTable,
    format_coefficients,
    format_heading,
    make_coefficient_table,
)
from ..._results.table import SIGNIFICANCE_LEGEND, Column, Table, format_table, make_p_value_columns
from ..._runtime.jit import Floats
from ..design import INTERCEPT
from ..terms.records import Coefficient, SignificanceInputs
from .final_step import FinalStep
from .model import TermModel


class _TermColumns(NamedTuple):
    name: tuple[str, ...]
    df: Floats
    reference_df: Floats  # of the test
    statistic: Floats  # χ²: Wald's, or for a random term twice the log likelihood ratio
    p: Floats  # approximate, as it takes the penalties as given; 1 if the term has no df


class TermTable(Table, _TermColumns):
    """One entry per term. ``pandas.DataFrame(table._asdict())`` makes a dataframe of it."""

    __slots__ = ()
    _number_format = ".4g"


def _get_denominator_df(model: TermModel, term_index: int) -> float | None:
    """Return the degrees of freedom of a term's covariance, or None if that is known."""
    df = model.get_error_df(term_index)
    return df if df < np.inf else None


def compute_term_tests(model: TermModel, workings: FinalStep) -> Floats:
    """Return each term's test statistic and its degrees of freedom, as a (2, terms) array."""
    gram, intercept, tests = workings.gram, model.get_span(INTERCEPT).start, []
    for t, term in enumerate(model.terms):
        span = model.get_span(t)
        inputs = SignificanceInputs(
            gram=gram[span, span],
            column_sums=gram[span, intercept],
            weight_sum=gram[intercept, intercept],
            reference_df=workings.reference_df[t],
            likelihood_ratio=workings.likelihood_ratios[t],
            denominator_df=_get_denominator_df(model, t),
        )
        tests.append(term.compute_test(model.get_fitted_term(t), inputs))
    return np.array(tests, float).T


def make_term_table(model: TermModel, tests: Floats, names: tuple[str, ...]) -> TermTable:
    """Tabulate the `tests` from `compute_term_tests`, with their p-values."""
    statistics, test_df = tests.copy()
    p_values = [
        term.compute_p_value(statistics[t], test_df[t], _get_denominator_df(model, t))
        if statistics[t] > 0
        else 1.0
        for t, term in enumerate(model.terms)
    ]
    return TermTable(names, model.df.copy(), test_df, statistics, np.array(p_values))


def make_intercept_row(model: TermModel) -> Floats:
    """Return the row of X at which every term's effect is zero."""
    row = np.sum([model.make_centring_row(t) for t in range(len(model.terms))], axis=0)
    row[model.get_span(INTERCEPT)] = 1.0
    return row


def format_summary(
    model: TermModel,
    sample: Sample,
    table: TermTable,
    row_count: int,
    target: str,
    scores: dict[str, Any],
) -> str:
    """Format the summary. `target` names the family or quantile; a score of None is omitted."""
    figures = [f"{name} = {format_value(v, 4)}" for name, v in scores.items() if v is not None]
    lines = [
        format_heading("additive_model", row_count, sample.input_size),
        f"{target}    Link function: {model.family.link.name}",
        "",
        "Parametric coefficients:",
        format_coefficients(
            make_parametric_table(model, sample),
            "z" if _get_denominator_df(model, INTERCEPT) is None else "t",
        ),
        "",
        *_format_smooth_table(model, table),
        SIGNIFICANCE_LEGEND,
        *map(escape_controls, _format_notes(model, table.name)),
        "    ".join(figures),
    ]
    return "\n".join(lines)


def _list_coefficients(model: TermModel, sample: Sample) -> list[tuple[int, Coefficient]]:
    """Return the intercept and the coefficients that the terms list, with their terms' indices."""
    coefficients, origin = [], make_intercept_row(model)
    for t, term in enumerate(model.terms):
        fitted = model.get_fitted_term(t)
        coefficients += [(t, row) for row in term.list_coefficients(fitted, sample)]
        if (row := term.evaluate_at_origin(fitted, sample)) is not None:
            origin[model.get_span(t)] = row
    estimate = float(origin @ model.coefficients) + sample.y_offset
    variance = float(origin @ model.multiply_inverse(origin))
    return [(INTERCEPT, Coefficient("(Intercept)", estimate, variance)), *coefficients]


def make_parametric_table(
    model: TermModel, sample: Sample, level: float = 0.95
) -> CoefficientTable:
    """Tabulate the intercept and the coefficients of the parametric terms."""
    # A coefficient without variance was dropped as linearly dependent.
    rows = [(t, *row) for t, row in _list_coefficients(model, sample) if row.unscaled_variance]
    term_indices, names, estimates, variances = zip(*rows, strict=True)
    errors = np.sqrt(model.scale * np.maximum(variances, 0))
    tables = [
        make_coefficient_table(
            (name,), np.array([estimate]), error[None], model.get_error_df(t), level
        )
        for t, name, estimate, error in zip(term_indices, names, estimates, errors, strict=True)
    ]
    _, *columns = zip(*tables, strict=True)
    return CoefficientTable(names, *map(np.concatenate, columns))


def compute_parametric_covariance(model: TermModel, errors: Floats) -> Floats:
    """Return the covariance of the parametric terms' coefficients, given their standard `errors`.

    Each is a positive multiple of the coefficient of one column of X, so it has its correlations.
    """
    spans = [model.get_span(t) for t, term in enumerate(model.terms) if term.is_parametric]
    columns = np.array([j for span in spans for j in range(span.start, span.stop)], int)
    columns = columns[model.covariance[columns, columns] != 0]
    covariance = model.covariance[np.ix_(columns, columns)]
    factors = errors / np.sqrt(abs(covariance.diagonal()))
    return (covariance + covariance.T) / 2 * np.outer(factors, factors)


def _format_smooth_table(model: TermModel, table: TermTable) -> list[str]:
    is_smooth = [not term.is_parametric for term in model.terms]
    if not any(is_smooth):
        return []
    test_df, statistics = table.reference_df[is_smooth], table.statistic[is_smooth]
    if model.error_df == np.inf:
        statistic_column = Column("Chi.sq", statistics, ".4g")
    else:
        statistic_column = Column("F", statistics / np.where(test_df, test_df, 1), ".4g")
    text = format_table(
        Column("", compress(table.name, is_smooth)),
        Column("edf", table.df[is_smooth], ".3f"),
        Column("Ref.df", test_df, ".4g"),
        statistic_column,
        *make_p_value_columns("p-value", table.p[is_smooth]),
    )
    return ["Approximate significance of smooth terms:", text, ""]


def _format_notes(model: TermModel, names: Sequence[str]) -> list[str]:
    lines = []
    for t, term in enumerate(model.terms):
        lines += term.format_notes(model.get_fitted_term(t), names[t])
    if model.dependent:
        listed = ", ".join(names[t] for t in model.dependent)
        lines.append(f"Linearly dependent on earlier terms, which take the shared part: {listed}")
    return lines
