"""A model's list of terms: its default, and its checks against the columns of x."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..._data.columns import DATE_CONVERSION_HINT
from ..._data.sample import Sample
from ..._data.units import Axis, Predictors
from ..basis.columns import ColumnSummary
from ..rows.histograms import ColumnKey, ColumnValues, is_nearly_constant
from . import Factor, Linear, Spline, Term
from .base import are_dates_as_text

MAX_TERMS = 100
_MIN_SPLINE_VALUES = 3  # With fewer distinct values, a natural spline is a line.
# Whole numbers in `by` are codes of groups if they repeat, and either count up from 0 or 1 or are
# few. The limit admits years or the identifiers of a small study, but not ages or prices.
_MAX_ARBITRARY_CODES = 30
_MIN_ROWS_PER_CODE = 2
_TIME_UNITS = (("D", 86400), ("h", 3600), ("min", 60), ("s", 1))


def check_terms(terms: Any) -> tuple[Term, ...]:
    """Return the `terms` argument, which is a list of terms or a single one, as a tuple."""
    is_single = isinstance(terms, Term | str) or not np.iterable(terms)
    items = (terms,) if is_single else tuple(terms)
    if not items or not all(isinstance(term, Term) for term in items):
        raise TypeError(
            "terms must be a list of terms from fastsmooth.terms, such as "
            f"[spline('age'), factor('sex')], not {terms!r}"
        )
    return items


def make_default_terms(sample: Sample, values: ColumnValues, row_count: int) -> list[Term]:
    """Return a term for each column: a factor for labels, and otherwise a spline or a line."""
    terms: list[Term] = []
    for j, axis in enumerate(sample.predictors.axes):
        if axis.kind == "U":
            _check_default_labels(sample, j, row_count)
            terms.append(Factor((j,)))
        else:
            terms.append(Spline((j,)) if len(values(j)) >= _MIN_SPLINE_VALUES else Linear((j,)))
    return terms


def _check_default_labels(sample: Sample, column: int, row_count: int) -> None:
    """Raise if a column of labels cannot have been meant as a predictor."""
    name, levels = sample.column_names[column], sample.predictors.axes[column].levels
    if are_dates_as_text(levels):
        raise TypeError(
            f"{name} holds dates as text, such as {levels[0]!r}; {DATE_CONVERSION_HINT}, "
            "or pass terms with a factor for it"
        )
    if len(levels) == row_count > _MIN_SPLINE_VALUES:
        raise ValueError(
            f"{name} has a different label in every row, so a factor would only repeat y; "
            "drop it from x, or convert it to numbers or times"
        )


def bind_terms(terms: Sequence[Term], sample: Sample) -> list[Term]:
    """Return the terms in the sample's units, with a factor for the means of each `by` column."""
    term_count = len(terms) or len(sample.predictors.axes)
    if term_count > MAX_TERMS:
        raise ValueError(
            f"the model has {term_count} terms, and the limit is {MAX_TERMS}; pass fewer"
        )
    if not terms:
        return []
    names = sample.column_names
    with_means = {j for term in terms if term.fits_level_means for j in term.label_columns}
    declared = with_means | {term.columns[0] for term in terms if isinstance(term, Factor)}
    unique_terms: dict[Hashable, Term] = {}
    for term in (term.bind_columns(sample) for term in terms):
        key = term.title(), term.period
        if key in unique_terms:
            raise ValueError(f"terms lists {term.title(names)} twice; remove one")
        if term.by_columns and term.by_columns[0] not in declared:
            _check_by_labels(term, sample)
        unique_terms[key] = term
    bound = _name_periods(list(unique_terms.values()), sample)
    by_columns = dict.fromkeys(j for term in terms for j in term.by_columns)
    bound += [Factor((j,)) for j in by_columns if j not in with_means]
    bound += _list_missing_main_effects(bound)
    return [term.bind_model(bound, names) for term in bound]


def _check_by_labels(term: Term, sample: Sample) -> None:
    """Raise ValueError if the term's `by` column holds measurements, and not codes of groups."""
    (column,) = term.by_columns
    axis, name = sample.predictors.axes[column], sample.column_names[column]
    levels = [level for level in axis.levels if level is not None]  # None is a missing label.
    if not axis.is_coerced or not all(isinstance(level, Real) for level in levels):
        return
    values, count = np.array(levels, float), len(levels)
    if is_nearly_constant(values.min().item(), values.max().item()):
        return
    is_enumerated = values.min() in (0, 1) and np.ptp(values) == count - 1
    is_plausible = count <= _MAX_ARBITRARY_CODES or is_enumerated
    is_repeated = sample.input_size >= _MIN_ROWS_PER_CODE * count
    if not (is_plausible and is_repeated and (values == values.round()).all()):
        raise ValueError(
            f"by takes labels, but in {term.title(sample.column_names)}, {name} holds {count:,} "
            f"different numbers from {values.min():g} to {values.max():g}. For an effect that is "
            f"proportional to {name}, use spline(column, multiplier={name!r}). For an effect in "
            f"each group, convert {name} to text or categories, or add factor({name!r}) to terms"
        )


def _name_periods(terms: list[Term], sample: Sample) -> list[Term]:
    """Put the period in the names of terms that differ in nothing else."""
    counts, axes = Counter(term.title() for term in terms), sample.predictors.axes

    def name_period(term: Term) -> Term:
        texts = [_format_period(term.get_period(j), axes[j]) for j in term.smooth_columns]
        return replace(term, period_name=f"({', '.join(texts)})" if texts[1:] else texts[0])

    return [name_period(term) if counts[term.title()] > 1 else term for term in terms]


def _format_period(period: float | None, axis: Axis) -> str:
    """Return text such as "24" or "7D", which differs for different periods."""
    if period is None:
        return "None"
    unit, size = "", 1
    if axis.kind != "f":
        unit, size = next((pair for pair in _TIME_UNITS if period >= pair[1]), _TIME_UNITS[-1])
    return repr(period / size).removesuffix(".0") + unit


def _list_missing_main_effects(terms: Sequence[Term]) -> list[Term]:
    """Return the main effects that several parametric interactions contain, and no term fits.

    Otherwise one of those interactions would take the main effect, and its test would include it.
    """
    fitted = {part for term in terms if not term.by_columns for part in term.null_space}
    counts = Counter(
        type(term)(term.columns[:1])
        for term in terms
        if term.is_parametric and not fitted.issuperset(term.null_space)
    )
    return [term for term, count in counts.items() if count > 1]


def list_column_keys(terms: Sequence[Term], predictors: Predictors) -> list[ColumnKey]:
    """Return a key for each column of numbers or times, and one for each of its periods."""
    keys = [(j, 0.0) for j, axis in enumerate(predictors.axes) if axis.kind != "U"]
    return keys + list(dict.fromkeys(key for term in terms for key in term.periodic_keys))


def check_values(terms: Sequence[Term], summary: ColumnSummary, names: Sequence[str]) -> None:
    """Raise ValueError if the columns have too few distinct values for the terms."""
    if all(map(summary.is_constant, range(len(summary.axes)))):
        raise ValueError("x is constant; a model needs at least 2 distinct values of x")
    for term in terms:
        term.check_values(summary, names)
