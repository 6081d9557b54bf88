"""Split raw curves into standardised batches that have the same units, and smooth them."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._data.limits import check_weight_ratio, scan_values
from .._data.standardise import compute_units, cut_and_centre_curves, scale_curves
from .._data.units import Units, rescale_derivative, scale_by_power_of_two
from .._runtime.jit import Floats, Ints
from .._smoothers.driver import Choice, Problem, tune_method
from .._smoothers.method import Method
from .._smoothers.robust import evaluate_rejected_rows, make_robust_curve, reweight_smoother
from .._smoothers.spline.degrees import compute_variant_losses, find_best_variants, list_variants
from .._smoothers.spline.method import Spline
from .job import Job
from .limits import compute_curve_limits
from .packing import CurveSizes, PackedCurves, RawCurves, measure_curves, pack_curves, unpack_values

type Tuned = tuple[Method, Problem, Choice]


class Batch(NamedTuple):
    """Curves that are standardised exactly as each would be in a single fit."""

    curve_indices: Ints  # among the raw curves
    packed: PackedCurves
    units: Units
    y_offsets: Floats


class Results(NamedTuple):
    """Results in the user's units, with times in seconds. All are NaN for a curve with no fit."""

    values: Floats  # With a level, the lower and then the upper limits follow along the first axis.
    smoothing: Floats
    df: Floats  # It is filled only if `Job.with_df` is set.


def make_nans(shape: int | tuple[int, ...], order: Any = "C") -> Floats:
    """`np.full` with NaN, in a third of the time for a small array."""
    array = np.empty(shape, order=order)
    array.fill(np.nan)
    return array


def make_batches(
    raw: RawCurves, method: Method, *, unused_only: bool = False, units: Units | None = None
) -> Iterator[Batch]:
    """Standardise the curves that `method` can fit, in their own units or else in `units`.

    With `unused_only`, the raw points must be the rows, and only the unused ones are kept.
    """
    period = method.period
    sizes = measure_curves(raw, unused_only=unused_only, is_periodic=bool(period))
    for indices in _partition_curves(sizes, method, by_units=units is None):
        first = indices.item(0)
        x_range, max_weight = sizes.x_range.item(first), sizes.max_weight.item(first)
        batch_units = units or compute_units(x_range, max_weight, period)
        packed = pack_curves(raw, indices, sizes, unused_only=unused_only)
        curves, points = packed.curves, packed.points.z
        check_weight_ratio(curves.w, curves.bounds)
        scale_curves(curves, batch_units, period)
        if points.size:
            points /= batch_units.x
        y_offsets = cut_and_centre_curves(curves, packed.row_indices, batch_units, period)
        yield Batch(indices, packed, batch_units, y_offsets)


def _partition_curves(sizes: CurveSizes, method: Method, *, by_units: bool) -> list[Ints]:
    """Return the curve indices of each batch, omitting the curves that have too few rows."""
    if method.can_fit(sizes.min_row_count, sizes.min_unique_x_count):
        indices = np.arange(len(sizes.row_count))
    else:
        indices = method.can_fit(sizes.row_count, sizes.unique_x_count).nonzero()[0]
    if method.adaptive or not indices.size:
        return list(indices[:, None])
    if sizes.has_one_key or not by_units:
        return [indices]
    indices = indices[sizes.unit_key[indices].argsort(kind="stable")]
    keys = sizes.unit_key[indices]
    starts = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(indices)]
    return [indices[start:stop] for start, stop in pairwise(starts)]


def smooth_curves(
    job: Job, raw: RawCurves, unfolded_x: Floats | None, report_progress: Callable[[int], Any]
) -> Results:
    """Smooth the curves, and evaluate them at their points.

    If x holds phases, `unfolded_x` holds each row's x before folding.
    """
    if isinstance(job.method, Spline) and job.method.selects_degree:
        results, batches = _smooth_at_best_degrees(job, raw)
    else:
        results = _allocate_curve_results(job, raw)
        batches = _smooth_batches(job, job.method, raw, unfolded_x, results)
    remaining_count = len(results.df)
    for batch, tuned in batches:  # There are none without a level.
        for index in np.flatnonzero(~np.isnan(batch.y_offsets)).tolist():
            _write_limits(job, raw, batch, tuned, index, results.values)
            report_progress(1)
            remaining_count -= 1
    report_progress(remaining_count)
    return results


def _allocate_curve_results(job: Job, raw: RawCurves) -> Results:
    curve_count, value_count = len(raw.bounds) - 1, job.output_count * len(raw.points.z)
    return Results(make_nans(value_count), make_nans(curve_count), make_nans(curve_count))


def _smooth_at_best_degrees(job: Job, raw: RawCurves) -> tuple[Results, list[tuple[Batch, Tuned]]]:
    """Smooth all curves at each degree, and keep each curve's best results.

    Also return the batches, in which a curve's y offset is NaN unless that degree is its best.
    """
    variants = list_variants(job.method)
    results = [_allocate_curve_results(job, raw) for _ in variants]
    losses = np.full((len(variants), 2, len(raw.bounds) - 1), np.inf)
    batches = [
        (k, *item)
        for k, variant in enumerate(variants)
        for item in _smooth_batches(job, variant, raw, None, results[k], losses[k])
    ]
    best = find_best_variants(losses)
    for k, batch, _ in batches:
        batch.y_offsets[best[batch.curve_indices] != k] = np.nan
    values, smoothing, df = zip(*results, strict=True)
    best_at_points = np.tile(best.repeat(np.diff(raw.points.bounds)), job.output_count)
    chosen = Results(best_at_points.choose(values), best.choose(smoothing), best.choose(df))
    return chosen, [(batch, tuned) for _, batch, tuned in batches]


def _smooth_batches(
    job: Job,
    method: Method,
    raw: RawCurves,
    unfolded_x: Floats | None,
    out: Results,
    losses: Floats | None = None,
) -> list[tuple[Batch, Tuned]]:
    """Smooth the curves with one method, and fill any `losses` by `compute_variant_losses`.

    Return the batches if they are needed for limits.
    """
    # At the used rows, the fitted values cost less than an evaluation of the curve.
    at_rows, batches = raw.is_at_rows and not job.deriv, []
    needs_steps = method.fixed_smoothing is None or job.level is not None
    for batch in make_batches(raw, method, unused_only=at_rows):
        batch_x = None
        if unfolded_x is not None and needs_steps:  # The model of the noise uses sampling steps.
            batch_x = unfolded_x[batch.packed.row_indices]
        tuned = tune_method(method, batch.packed.curves, batch.units, batch_x)
        if losses is not None:
            losses[:, batch.curve_indices] = compute_variant_losses(*tuned)
        _smooth_batch(job, batch, tuned, out, at_rows=at_rows)
        if job.level is not None:
            batches.append((batch, tuned))
    return batches


def _smooth_batch(job: Job, batch: Batch, tuned: Tuned, out: Results, *, at_rows: bool) -> None:
    """Smooth one batch, and write its results to its indices in `out`."""
    curve_indices, (curves, row_indices, points, point_indices), units, y_offsets = batch
    method, problem, choice = tuned
    base_smoother, y, chosen, deriv = problem.smoother, problem.curves.y, choice.values, job.deriv
    out.smoothing[curve_indices] = decode_smoothing(method, chosen, units)
    if math.isnan(scan_values(chosen)[0]):
        # A curve whose search failed is fitted with an arbitrary value, and its results become NaN.
        failed = np.isnan(chosen)
        chosen[failed], y_offsets[failed] = 1.0, np.nan

    smoother = reweight_smoother(method, base_smoother, y, chosen)
    if method.robust_iterations or points.z.size:
        evaluate = make_robust_curve(base_smoother, smoother, y, chosen)
    extrapolates = points.z.size and method.extrapolation != "model"
    if at_rows or job.with_df or extrapolates:
        fitted = smoother.compute_fitted(y, chosen)
    if job.with_df:
        out.df[curve_indices] = fitted.df + 0 * y_offsets
    if at_rows:
        if method.robust_iterations:
            evaluate_rejected_rows(smoother.design.with_y(y), evaluate, fitted.values)
        unpack_values(fitted.values, y_offsets, curves.bounds, row_indices, out.values)
    if points.z.size:
        values = evaluate(points, deriv)
        if extrapolates:
            extrapolation = method.fit_extrapolation(evaluate, curves.design, fitted.df)
            extrapolation.apply(points, deriv, values)
        values = np.ascontiguousarray(rescale_derivative(values, units.x, deriv))
        offsets = 0 * y_offsets if deriv else y_offsets
        unpack_values(values, offsets, points.bounds, point_indices, out.values)


def _write_limits(
    job: Job, raw: RawCurves, batch: Batch, tuned: Tuned, index: int, out: Floats
) -> None:
    """Write the limits of a batch's curve `index` to the stacked values `out`."""
    assert job.level is not None
    (method, problem, choice), curve = tuned, batch.curve_indices[index]
    points, unit = slice(*raw.points.bounds[curve : curve + 2]), batch.units.x
    if len(z := raw.points.z[points] / unit):
        limits = compute_curve_limits(
            method, problem.curves, choice, index, z, job.deriv, job.level
        )
        offset = 0.0 if job.deriv else batch.y_offsets[index]
        out.reshape(3, -1)[1:, points] = rescale_derivative(limits, unit, job.deriv) + offset


def decode_smoothing(method: Method, values: Floats, units: Units) -> Floats:
    """Convert internal values of the smoothing to the user's units, with times in seconds."""
    return method.fixed_smoothing or scale_by_power_of_two(
        values, method.compute_unit_exponent(units)
    )
