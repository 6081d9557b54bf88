"""Smooth the curves of an array in memory, in four steps:

1. With ``shared=True``, select one smoothing for all curves.
2. If one linear map serves the complete columns and is faster, apply it (`linear_map`).
3. Fit the remaining curves, with any confidence limits, one block at a time (`blocks`).
4. With `max_gap`, remove the results inside long gaps (`gaps`).

With `family` or `quantile`, a loop over additive models (`additive`) replaces the first three.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.sample import check_no_missing, check_weights, find_missing
from .._data.standardise import compute_units
from .._runtime.jit import Floats
from .._runtime.threads import create_progress_bar, show_progress
from .._smoothers.driver import Problem, add_cell_widths, select_shared_smoothing
from .additive import fit_additive_models
from .batches import Results, decode_smoothing, make_batches
from .blocks import (
    Table,
    allocate_results,
    find_long_gaps,
    ignore_progress,
    load_block,
    smooth_blocks,
    split_into_blocks,
)
from .job import Job
from .linear_map import apply_linear_map, build_linear_map


def check_weight_values(w: Floats, *, rejects_missing: bool) -> None:
    """Raise ValueError for infinite or negative weights, and optionally for missing ones."""
    missing = find_missing(w, "weights")
    if rejects_missing and missing is not None:
        check_no_missing("weights", missing)
    check_weights(w, partial=True)


def smooth_array(job: Job, y: NDArray[Any], w: Floats | None, *, progress: bool = False) -> Results:
    """Smooth `y` along its first axis. `w` is None, or has the shape of `y`.

    The smoothing and df of the result have one row per group. With a `level`, the rows of the
    values are followed by those of the lower limits, and then by those of the upper ones.
    """
    order: Any = "F" if y.flags.fnc else "C"  # This order is the more likely to need no copy.
    trailing_shape = y.shape[1:]
    table_shape = (len(y), math.prod(trailing_shape))
    if w is None:
        w = job.row_weights
    else:
        w = w.reshape(table_shape, order=order)
        check_weight_values(w, rejects_missing=job.rejects_missing)
    table = Table(y.reshape(table_shape, order=order), w)
    if job.shared and job.method.fixed_smoothing is None:
        with show_progress(show=progress):
            job = _fix_shared_smoothing(job, table)
    fit_curves = fit_additive_models if job.is_additive else _smooth_table
    if not progress:
        results = fit_curves(job, table, ignore_progress)
    elif (curve_count := table_shape[1] * job.layout.group_count) > 1:
        with create_progress_bar(curve_count, "curve") as bar:
            results = fit_curves(job, table, bar.update)
    else:
        with show_progress(show=True):  # For a single curve, the bar follows its search.
            results = fit_curves(job, table, ignore_progress)
    values, smoothing, df = results
    if job.gap_limit is not None:
        is_in_gap = find_long_gaps(job.gap_limit, table, causal=job.causal)
        values[np.concatenate([is_in_gap] * job.output_count)] = np.nan
    curve_shape = (len(smoothing), *trailing_shape)
    return Results(
        values.reshape((len(values), *trailing_shape), order=order),
        smoothing.reshape(curve_shape, order=order),
        df.reshape(curve_shape, order=order),
    )


def _smooth_table(job: Job, table: Table, report_progress: Callable[[int], Any]) -> Results:
    if job.shared and job.method.fixed_smoothing is None:  # The shared search failed.
        return allocate_results(job, table.y)
    linear_map = build_linear_map(job, table)
    if linear_map is None:
        results, remaining_columns = allocate_results(job, table.y), None
    else:
        results, remaining_columns = apply_linear_map(linear_map, job, table.y)
        report_progress(table.y.shape[1] - len(remaining_columns))
    smooth_blocks(job, table, results, remaining_columns, report_progress)
    return results


def _fix_shared_smoothing(job: Job, table: Table) -> Job:
    """Return the job with one smoothing for all curves, unless the search finds none."""
    layout = job.layout._replace(points=None)  # The search evaluates no points.
    method = job.method
    max_weight = 1.0 if table.w is None else np.fmax.reduce(table.w, axis=None, initial=0.0)
    units = compute_units(np.ptp(layout.x) if layout.x.size else 0.0, max_weight, method.period)

    def load_problems() -> Iterator[Problem]:
        for block in split_into_blocks(layout, table):
            raw, _ = load_block(layout, table, block)
            for batch in make_batches(raw, job.method, unused_only=True, units=units):
                yield Problem.from_curves(job.method, batch.packed.curves)

    if next(load_problems(), None) is None:
        return job
    if layout.unfolded_x is not None:
        method = add_cell_widths(method, layout.unfolded_x, np.unique(layout.bounds))
    if method.cell_widths is not None:
        method = replace(method, cell_widths=np.median(method.cell_widths, keepdims=True))
    choice = select_shared_smoothing(method, load_problems, units)
    smoothing = decode_smoothing(method, choice.values, units).item()
    if math.isnan(smoothing):
        return job
    fixed = replace(
        job.method,
        fixed_smoothing=smoothing,
        df=None,
        candidates=None,
        is_shared=True,
        merges_near_ties=job.method.df is None,
    )
    return job._replace(method=fixed)
