"""The effect of one term, in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ..._data.columns import as_array, get_frame_columns
from ..._data.keys import find_column_index
from ..._data.libraries import is_dask
from ..._data.new_points import as_mapping
from ..._data.options import check_confidence_level, check_integer
from ..._data.sample import Sample
from ..._data.units import Axis, Predictors
from ..._results.effect import Effect
from ..._results.prediction import Pipeline, Query, dispatch
from ..._runtime.jit import Floats
from ..families.base import LIMIT_SIGNS
from ..terms import Term
from .extrapolation import ExtrapolatedModel
from .model import DerivativeOrders
from .plotting import TermPlotter


def find_term(
    terms: Sequence[Term], sample: Sample, used: Sequence[bool] | None, query: Any
) -> int:
    """Return the index of the term that `query` gives: its name, itself, or its first column.

    `used` marks the columns of the user's x that the sample has, if it does not have all.
    """
    titles = [term.title(sample.column_names) for term in terms]
    if isinstance(query, str) and query in titles:
        return titles.index(query)
    if isinstance(query, Term):
        indices = tuple(_find_column(column, sample, used) for column in query.columns)
        indexed = replace(query, columns=indices)
        matches = [t for t, term in enumerate(terms) if _is_same_term(term, indexed, sample)]
    else:
        column = _find_column(query, sample, used)
        matches = [t for t, term in enumerate(terms) if term.key_column == column]
    if len(matches) != 1:
        cause = "several terms match" if matches else "no term matches"
        raise ValueError(f"{cause} {query!r}; pass one of {', '.join(map(repr, titles))}")
    return matches[0]


def _is_same_term(term: Term, query: Term, sample: Sample) -> bool:
    """Whether a fitted term has the name and the period of a `query` in the user's units."""
    if replace(term, period_name=None).title() != query.title():
        return False
    return query.period is None or query.bind_periods(sample.predictors.axes) == term.period


def _find_column(column: Any, sample: Sample, used: Sequence[bool] | None) -> int | None:
    """Return the index in the sample of a column of the user's x, or None if no term uses it."""
    names = sample.predictors.names or sample.column_names
    if column in names:
        return list(names).index(column)
    if not isinstance(column, int | np.integer):
        return None
    used = used or [True] * len(names)
    used_indices = list(compress(range(len(used)), used))
    index = find_column_index(column, None, len(used))
    return used_indices.index(index) if used[index] else None


def read_deriv(deriv: Any, term: Term, sample: Sample) -> dict[int, int]:
    """Return the order of the derivative in each numeric column of a term, omitting zeros."""
    numeric = term.numeric_columns
    orders = list(deriv) if np.iterable(deriv) else [deriv] * bool(deriv)
    if len(orders) == 1:  # A single order does not apply to a multiplier.
        numeric = tuple(j for j in numeric if j in term.argument_columns)
    if orders and len(orders) != len(numeric):
        expected = {
            0: "has no slope",
            1: "takes one deriv",
            2: "takes a pair for deriv, such as (1, 0)",
        }.get(len(numeric), f"takes {len(numeric)} orders for deriv")
        raise ValueError(f"{term.title(sample.column_names)} {expected}; got deriv={deriv!r}")
    return {j: check_integer(n, "deriv", 2) for j, n in zip(numeric, orders, strict=False) if n}


def decode_column(axis: Axis, x: Floats) -> Any:
    """Convert internal `x` to the user's numbers, times or levels."""
    if not axis.levels:
        return axis.decode(x)
    levels = np.array(axis.levels)
    if tuple(levels) != axis.levels:  # NumPy's fixed-width strings drop trailing NULs.
        levels = np.array(axis.levels, object)
    return levels[x.astype(np.int64)]


def compute_effect(
    extrapolated: ExtrapolatedModel,
    sample: Sample,
    term_index: int,
    at: Any,
    *,
    deriv: Any,
    level: float,
    per: Any,
) -> Effect:
    """Compute `AdditiveFit.effect`: a pipeline on one term's columns, with no offset or link."""
    check_confidence_level(level)
    term = extrapolated.model.terms[term_index]
    axes, names = sample.predictors.axes, sample.predictors.names
    orders = read_deriv(deriv, term, sample)
    if term.has_rotated_axes and sum(orders.values()) > 2:
        raise ValueError(
            f"an isotropic surface takes derivatives of total order up to 2, not deriv={deriv!r}"
        )
    # Without a derivative, the call on the first axis only checks `per`.
    factors = [axes[j].compute_rate_factor(per, order) for j, order in (orders or {0: 0}).items()]
    predictors = Predictors(
        tuple(axes[j] for j in term.columns), names and tuple(names[j] for j in term.columns)
    )
    # A term has an order for each column, so `evaluate` takes the derivative and converts its unit.
    query = Query(Effect._fields[1:], rate_factor=math.prod(factors), level=level)
    pipeline = Pipeline(
        query,
        encode=partial(predictors.encode, name="at"),
        evaluate=partial(_evaluate_effect, extrapolated, term_index, len(axes), orders, query),
        apply_link=None,
        needs_sorted_points=False,
        training_x=sample.x[:1, term.columns],
        x_unit=1.0,
        y_offset=0.0,
    )
    arrange = partial(TermPlotter(extrapolated, sample).arrange_effect, term_index, orders)
    if at is None:
        grid = term.make_grid(sample)
    elif (arguments := _read_arguments(at, term, predictors)) is not None:
        grid = term.complete_points(arguments, sample)
    else:
        points = _name_columns(at, predictors)
        effect = Effect(at, *dispatch(pipeline.run, query.outputs, points))
        return effect._with_plotter(partial(arrange, lambda: pipeline.encode(points)[0]))
    coordinates = tuple(map(decode_column, predictors.axes, grid.T, strict=True))
    at = coordinates if len(coordinates) > 1 else coordinates[0]
    return Effect(at, *pipeline.run_encoded(grid))._with_plotter(partial(arrange, lambda: grid))


def _name_columns(at: Any, predictors: Predictors) -> Any:
    """Return a tuple of arrays, which is the form of `Effect.at`, as a table of columns."""
    names = predictors.names or range(len(predictors.axes))
    is_columns = type(at) is tuple and all(getattr(item, "ndim", 0) == 1 for item in at)
    if not is_columns or len(names) == 1:
        return at
    if len(at) != len(names):
        raise ValueError(f"at is a tuple of {len(at)} columns, but the term has {len(names)}")
    return dict(zip(names, at, strict=True))


def _read_arguments(at: Any, term: Term, predictors: Predictors) -> Floats | None:
    """Encode an `at` that has only the term's `argument_columns`. Return None for any other.

    A flat sequence lists values of a single argument, whatever its length. With two arguments, it
    is one point.
    """
    count, names = len(term.argument_columns), predictors.names
    if count == len(term.columns) or is_dask(at):
        return None
    arguments = Predictors(predictors.axes[:count], names and names[:count])
    if type(at) is tuple and len(at) == count > 1:
        at = _name_columns(at, arguments)
    elif _name_columns(at, predictors) is not at:
        return None
    table = as_mapping(at, names) or get_frame_columns(at, "at")
    if table is not None:
        is_complete = any(name in table for name in names[count:]) if names else len(table) > count
        return None if is_complete else arguments.encode(at, "at")[0]
    shape = as_array(at, "at").shape
    if len(shape) > 1 or count > 1:
        return arguments.encode(at, "at")[0] if shape[-1:] == (count,) else None
    try:
        return arguments.encode(at, "at")[0]
    except TypeError, ValueError:
        if term.is_curve and shape == (2,):  # A pair such as [2.5, "a"] can only be one point.
            return None
        raise


def _evaluate_effect(
    extrapolated: ExtrapolatedModel,
    term_index: int,
    column_count: int,
    orders: DerivativeOrders,
    query: Query,
    points: Floats,
    _deriv: int,
) -> Floats:
    """Return a term's estimate, standard error and limits at values of its own columns."""
    model, x = extrapolated.model, np.zeros((len(points), column_count))
    x[:, model.terms[term_index].columns] = points
    estimate, standard_error = query.rate_factor * extrapolated.compute_effect(
        term_index, x, orders
    )
    critical_value = model.compute_critical_value(query.level, term_index)
    limits = estimate + LIMIT_SIGNS * critical_value * standard_error
    return np.vstack([estimate, standard_error, limits])
