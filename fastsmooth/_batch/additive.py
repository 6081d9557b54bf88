"""Fit an additive model to each curve, for a call of `smooth` with `family` or `quantile`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._data.columns import to_floats
from .._data.sample import find_missing
from .._gam.families import FAMILIES
from .._gam.method import additive_model
from .._results.fit import Fit
from .._runtime.jit import Floats, Ints
from .batches import Results
from .blocks import Table
from .job import FitCall, Job


class _Curve(NamedTuple):
    """One group's rows in one column of y."""

    group: int
    column: int
    used_rows: Ints  # These are the input rows that take part in the fit, in their input order.
    y: Floats  # This and `w` have one value per used row.
    w: Floats | None
    points: Any  # These are the user's x or `at`.
    point_options: dict[str, Any]  # These are the further arguments of `predict`.
    result_rows: Ints | slice


def _take_rows(column: Any, rows: Ints) -> Any:
    """Select rows by position, in the column's own container."""
    return column.take(rows) if hasattr(column, "take") else column[rows]


def _iterate_curves(job: Job, call: FitCall, table: Table) -> Iterator[_Curve]:
    layout = job.layout
    input_rows = np.arange(layout.input_size)
    for group in range(layout.group_count):
        rows = np.sort(input_rows[layout.get_input_rows(slice(group, group + 1))])
        result_rows: Ints | slice = rows
        offset = None if call.offset is None else call.offset[rows]
        if layout.points is None:
            points, options = _take_rows(call.x, rows), {} if offset is None else {"offset": offset}
        else:
            points, options = call.at, {}
            result_rows = slice(group * layout.points.size, (group + 1) * layout.points.size)
        for column in range(table.y.shape[1]):
            y, w = to_floats(table.y[rows, column], "y"), table.w
            is_used = ~np.isnan(y if offset is None else y + offset)
            if w is not None:
                w = w[rows] if w.ndim == 1 else w[rows, column]
                is_used &= w > 0
                w = w[is_used]
            yield _Curve(group, column, rows[is_used], y[is_used], w, points, options, result_rows)


def _fit_curve(call: FitCall, curve: _Curve) -> Fit:
    offset = None if call.offset is None else call.offset[curve.used_rows]
    x = _take_rows(call.x, curve.used_rows)
    try:
        return additive_model(x, curve.y, weights=curve.w, offset=offset, **call.options)
    except ValueError as error:
        error.add_note(f"smooth was fitting the curve that has row {curve.used_rows[0]} of y")
        raise


def fit_additive_models(job: Job, table: Table, report_progress: Callable[[int], Any]) -> Results:
    """Fit each curve that has two distinct x. Its smoothing is 0, as a model has no single one."""
    call, layout, column_count = job.fit_call, job.layout, table.y.shape[1]
    assert call is not None
    find_missing(table.y, "y")  # An infinite value raises.
    _check_support(job, call, table)
    x = np.empty(layout.input_size)
    x[layout.get_input_rows(slice(0, layout.group_count))] = layout.x
    outputs = np.full((job.output_count, layout.result_size, column_count), np.nan)
    df = np.full((layout.group_count, column_count), np.nan)
    for curve in _iterate_curves(job, call, table):
        if curve.used_rows.size and np.ptp(x[curve.used_rows]):
            fit = _fit_curve(call, curve)
            out = outputs[:, :, curve.column]
            out[0, curve.result_rows] = fit.predict(curve.points, job.deriv, **curve.point_options)
            if job.level is not None:
                limits = fit.interval(
                    curve.points, job.level, deriv=job.deriv, **curve.point_options
                )
                out[1:, curve.result_rows] = np.reshape(limits, (2, -1))
            df[curve.group, curve.column] = fit.df
        report_progress(1)
    return Results(outputs.reshape(job.output_count * layout.result_size, column_count), 0 * df, df)


def _check_support(job: Job, call: FitCall, table: Table) -> None:
    """Raise ValueError for a y that the family cannot have, before any curve is fitted."""
    family = FAMILIES[call.options["family"]]()
    for curve in _iterate_curves(job, call, table):
        if not (in_support := family.is_in_support(curve.y)).all():
            index = in_support.argmin()
            raise ValueError(
                f"y is {curve.y[index]:g} at row {curve.used_rows[index]}, but the {family.name} "
                f"family needs values {family.support}"
            )
