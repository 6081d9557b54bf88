"""Robustness weights for outliers on one side: peaks above a baseline, or clouds below an index.

A flexible curve fits every peak, and a stiff one rejects a hump of the baseline, so no measure of
fit alone can separate the two. A cubic pilot spline therefore proposes several classifications:

    for lam in flexible_to_stiff:               # Each step starts from the last one's weights.
        repeat: weights = fade_rows(errors of the pilot at lam and weights)
        proposals.append(classify_rows(errors))
    errors = the mean of the proposals' errors, weighted towards the most precise baselines
    weights = classify_rows(errors)

In this direction the peaks are rejected before the baseline is, narrowest first. From stiff to
flexible, a steep baseline is rejected at the start and never returns. The weights are not iterated
to convergence, as each rejected row lowers the curve, which then rejects that row's neighbours.

As with outliers on both sides, the weights do not depend on the smoothing of the final fit.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves, Points, mark_unique_x
from .._data.statistics import compute_statistics
from .._noise.arrangement import GOLDEN_RATIO, ArrangedRows, arrange_rows
from .._noise.likelihood import Series
from .._noise.one_sided import (
    INITIAL_TRANSITIONS,
    MIN_WEIGHT,
    Errors,
    classify_rows,
    estimate_rounding_sd,
    fade_rows,
    standardise_errors,
)
from .._noise.outliers import Outliers
from .._noise.screening import drop_influential_rows, keep_rows
from .._runtime.jit import Floats, Ints, entry_point, inline, inner
from .._runtime.lanes import WIDTH, Pointer, get_lane, pointer, stack_floats
from .pilot import Pilot, PilotCurve, PilotFields, fit_pilot, get_pilot_curve, score_pilot

# The proposals use one row in up to `_MAX_STRIDE`, as long as that leaves this many rows.
_MIN_SUBSAMPLE_ROWS, _MAX_STRIDE = 400, 4
# The pilot's bandwidth grows from this many rows to this fraction of the rows.
_MIN_BANDWIDTH_ROWS, _MAX_BANDWIDTH_FRACTION = 0.7, 0.25
# Where x is sparse, a row counts as at most this multiple of the mean spacing. Otherwise a curved
# baseline is rejected in the long tail of a skewed x.
_MAX_SPACING_RATIO = 1.5
_MIN_FLEXIBILITY = _MAX_SPACING_RATIO**-3
_STEP_COUNT, _REFITS_PER_STEP = 14, 4
_LAM_FACTORS = 4.0 ** np.arange(-3, 5)  # These multiples of a lam fill the lanes of one sweep.
# These constants of `_compute_loss` are empirical, from the spectra of benchmarks/baselines.py.
# Without the height, 40% more samples miss the target. Without the span, the mean error is 80%
# larger.
_HEIGHT_EXPONENT, _SPAN_EXPONENT = 0.1, 6.0
# On a short curve, a few rows are often close to a smooth curve by chance. The exponent of the
# clean fraction therefore grows by this number over the row count.
_SHORT_CURVE_ROWS = 70.0
# This is added to each df. Without it, a line through the troughs of a noisy sine can win.
_DF_OFFSET = 4.0
# A proposal's weight in the mean is its loss to minus this power, so 7% more loss halves it.
_LOSS_EXPONENT = 10.0
_MAX_CORRELATION = 0.999  # This keeps the long-run variance of the errors finite.
_MIN_CLEAN_WEIGHT = 0.01  # Rows with larger weights count in the selection of the smoothing.
# The stride of selection grows by 1 for this many x in the longest rejected run, up to
# `_MAX_STRIDE`, as long as that leaves this many clean x.
_RUN_LENGTH_PER_STRIDE, _MIN_THINNED_X = 8, 50
# Rows with larger weights count in the intervals. With all clean rows, the tails of the peaks lower
# the coverage to about 75%.
_MIN_INLIER_WEIGHT = 0.5
_MIN_UNIQUE_X = 4  # A spline of degree 7 needs this many. With fewer inliers, no row is rejected.
_ARRAY_COUNT = 6  # Of a pilot's workspace: the two arrays of errors, the weights, and three more.
_TINY = sys.float_info.min


class _Curve(NamedTuple):
    """One curve's pilot and its workspace. Below, a lam is the fourth power of a row count."""

    pilot: PilotCurve
    rows: Series  # These have the prior weights, which all other weights multiply.
    unit_lam: float
    rounding_sd: float
    errors: Errors
    weights: Pointer
    workspace: Pointer


def find_outliers_above(curves: Curves, period: float | None) -> Outliers:
    """Judge the rows of curves whose outliers all lie above them."""
    arranged = arrange_rows(curves)
    rows = _restore_weights(arranged, curves.w)
    subsample = _subsample_rows(rows)
    # The leave-one-out error of one far row would outweigh all the others in a proposal's loss.
    subsample = drop_influential_rows(subsample, compute_statistics(subsample), drop_isolated=True)
    full = Pilot(rows, period, _MIN_FLEXIBILITY)
    pilot = full if subsample is rows else Pilot(subsample, period, _MIN_FLEXIBILITY)

    _, y, w, bounds = subsample
    weights, errors = np.ones(len(y)), np.empty((_STEP_COUNT, 2, len(y)))
    lams, losses = np.empty((2, len(bounds) - 1, _STEP_COUNT))
    for index in range(_STEP_COUNT):
        arguments = w, index, weights, errors, lams, losses
        pilot.run_tasks(_propose_step, 2 * _REFITS_PER_STEP, _ARRAY_COUNT, *arguments)
    summary = np.empty((3, len(lams)))
    pilot.run_tasks(_average_proposals, 2, _ARRAY_COUNT, w, errors, lams, losses, weights, summary)
    fitted = pilot.make_smoother(weights).make_curve(y, summary[0])(Points(rows.x, rows.bounds), 0)
    full.run_tasks(_classify_all_rows, 4, _ARRAY_COUNT, rows.w, summary, fitted)
    weights = fitted[arranged.indices]
    return Outliers(weights, weights > _MIN_INLIER_WEIGHT)


def _restore_weights(arranged: ArrangedRows, prior_weights: Floats) -> Curves:
    """Return the arranged rows with prior weights that do not depend on the order of the input.

    All copies of a row map to the first, which takes their largest weight. Any later copies take
    the largest weight at their x.
    """
    if isinstance(arranged.indices, slice):
        return arranged.curves
    starts, w = np.flatnonzero(mark_unique_x(arranged.curves)), np.zeros(len(arranged.curves.x))
    np.maximum.at(w, arranged.indices, prior_weights)
    w = np.where(w, w, np.maximum.reduceat(w, starts).repeat(np.diff(starts, append=len(w))))
    return arranged.curves._replace(w=w)


def _subsample_rows(curves: Curves) -> Curves:
    """Keep one row of each block, at a varying offset so that no cycle in the rows is aliased.

    Means of the blocks would not do, as nearly every block of a cloudy series has an outlier.
    """
    if len(curves.x) < 2 * _MIN_SUBSAMPLE_ROWS:
        return curves
    row_counts = curves.row_counts
    strides = (row_counts // _MIN_SUBSAMPLE_ROWS).clip(1, _MAX_STRIDE).repeat(row_counts)
    ranks = np.arange(len(curves.x)) - curves.bounds[:-1].repeat(row_counts)
    blocks, offsets = np.divmod(ranks, strides)
    return keep_rows(curves, offsets == (blocks * GOLDEN_RATIO % 1 * strides).astype(np.int64))


@inner
def _prepare_curve(pilot: PilotCurve, prior_weights: Floats) -> _Curve:
    n, workspace = pilot.row_count, pilot.workspace
    rows = Series(pilot.rows.x, pilot.rows.y, pointer(prior_weights, pilot.first_row), n)
    weight_sum = 0.0
    for i in range(n):
        weight_sum += rows.w[i]
    return _Curve(
        pilot,
        rows,
        pilot.unit_lam * (weight_sum / n),
        estimate_rounding_sd(rows.y, n),
        Errors(pointer(workspace[0], 0), pointer(workspace[1], 0)),
        pointer(workspace[2], 0),
        pointer(workspace[3], 0),
    )


@inline
def _set_weights(curve: _Curve, weights: Pointer) -> None:
    for i in range(curve.rows.row_count):
        curve.pilot.rows.w[i] = curve.rows.w[i] * weights[i]


@inner
def _compute_errors(curve: _Curve, weights: Pointer, lam: float, out: Errors) -> None:
    _set_weights(curve, weights)
    fit_pilot(curve.pilot, lam * curve.unit_lam, out.values, out.scales)
    standardise_errors(curve.rows, weights, curve.rounding_sd, out, curve.workspace)


@inline
def _classify_errors(curve: _Curve, transitions: tuple[float, float]) -> tuple[float, float]:
    """Set the curve's weights from its errors, and return the new `transitions`."""
    n, is_periodic = curve.rows.row_count, curve.pilot.periodic_flag is not None
    return classify_rows(curve.errors, n, transitions, is_periodic, curve.weights, curve.workspace)


@entry_point
def _propose_step(
    start: int, stop: int, step: int, fields: PilotFields, prior_weights: Floats, index: int,
    path_weights: Floats, errors: Floats, lams: Floats, losses: Floats,
) -> None:  # fmt: skip
    """Take the path's step with this `index`, and write its proposal's errors, lam and loss."""
    for c in range(start, stop, step):
        curve = _prepare_curve(get_pilot_curve(fields, c, start % step), prior_weights)
        n, first_row = curve.rows.row_count, curve.pilot.first_row
        last = _MAX_BANDWIDTH_FRACTION * n
        first = min(_MIN_BANDWIDTH_ROWS, last)
        lam = math.pow(first * math.pow(last / first, index / (_STEP_COUNT - 1)), 4.0)
        weights = pointer(path_weights, first_row)
        for _ in range(_REFITS_PER_STEP):
            _compute_errors(curve, weights, lam, curve.errors)
            fade_rows(curve.errors, n, weights)

        _classify_errors(curve, INITIAL_TRANSITIONS)
        lam, df = _select_lam(fields, c, curve, lam)
        out = Errors(pointer(errors[index, 0], first_row), pointer(errors[index, 1], first_row))
        _compute_errors(curve, curve.weights, lam, out)
        standard_error = _estimate_long_run_sd(curve, out.values) * math.sqrt(df + _DF_OFFSET)
        lams[c, index], losses[c, index] = lam, _compute_loss(curve, standard_error)


@inline
def _select_lam(fields: PilotFields, c: int, curve: _Curve, lam: float) -> tuple[float, float]:
    """Return the multiple of `lam` of least leave-one-out error times exp(df/n), and its df."""
    _set_weights(curve, curve.weights)
    candidates, weight_sum = stack_floats(WIDTH), 0.0
    for i in range(curve.rows.row_count):
        weight_sum += curve.weights[i]
    for lane in range(WIDTH):
        candidates[lane] = lam * _LAM_FACTORS[lane] * curve.unit_lam
    sums, best, min_score = score_pilot(fields, c, curve.pilot, candidates), 0, math.inf
    for lane in range(WIDTH):
        score = get_lane(sums.loo, lane) * math.exp(min(get_lane(sums.df, lane) / weight_sum, 2.0))
        if score < min_score:
            best, min_score = lane, score
    return lam * _LAM_FACTORS[best], get_lane(sums.df, best)


@inline
def _estimate_long_run_sd(curve: _Curve, errors: Pointer) -> float:
    """Return the clean rows' σ·√((1 + ρ)/(1 − ρ)), where ρ ≥ 0 is their lag-one correlation."""
    squares = products = weight_sum = previous = 0.0
    for i in range(curve.rows.row_count):
        weight = curve.weights[i]
        scaled = errors[i] * math.sqrt(curve.rows.w[i] * weight) * (weight > MIN_WEIGHT)
        squares, products = squares + scaled * scaled, products + scaled * previous
        weight_sum, previous = weight_sum + weight, scaled
    rho = min(max(products / max(squares, _TINY), 0.0), _MAX_CORRELATION)
    return math.sqrt(squares / weight_sum * (1 + rho) / (1 - rho))


@inline
def _compute_loss(curve: _Curve, standard_error: float) -> float:
    """Return the standard error over clean fraction·spanᵃ·heightᵇ, or infinity if it is invalid.

    A baseline's standard error is proportional to σ·√df. A curve that follows the peaks has a large
    df, and one that is too stiff has a large σ or few clean rows. The height is the norm of the
    path's positive errors, and counts against following a broad peak. The span is the fraction of
    the rows from the first clean row to the last. It counts against taking a steep end for a peak.
    """
    n, weights = curve.rows.row_count, curve.weights
    clean_count = kept_count = 0
    for i in range(n):
        clean_count += weights[i] > _MIN_CLEAN_WEIGHT
        kept_count += weights[i] > MIN_WEIGHT
    if clean_count < _MIN_UNIQUE_X:
        return math.inf
    first, last, squares = 0, n - 1, 0.0
    if curve.pilot.periodic_flag is None:
        while not weights[first] > _MIN_CLEAN_WEIGHT:
            first += 1
        while not weights[last] > _MIN_CLEAN_WEIGHT:
            last -= 1
    for i in range(first, last + 1):
        height = max(curve.errors.values[i], 0.0)
        squares += height * height
    support = math.pow(kept_count / n, 1 + _SHORT_CURVE_ROWS / n)
    support *= math.pow((last - first + 1) / n, _SPAN_EXPONENT)
    support *= math.pow(max(math.sqrt(squares), standard_error), _HEIGHT_EXPONENT)
    return min(math.inf, standard_error / support) if standard_error else 0.0


@entry_point
def _average_proposals(
    start: int, stop: int, step: int, fields: PilotFields, prior_weights: Floats, errors: Floats,
    lams: Floats, losses: Floats, out_w: Floats, summary: Floats,
) -> None:  # fmt: skip
    """Classify the rows by a weighted mean of the proposals' errors, and write a pilot's weights.

    At each row, a proposal also counts by the precision of its prediction. One that keeps a valley
    between two peaks thus outweighs one that interpolates across both. The rows of `summary`
    receive the pilot's mean lam, its bandwidth as a fraction of the rows, and its lowest error.
    """
    root_weights, precisions = stack_floats(_STEP_COUNT), stack_floats(_STEP_COUNT)
    for c in range(start, stop, step):
        curve = _prepare_curve(get_pilot_curve(fields, c, start % step), prior_weights)
        n, first_row = curve.rows.row_count, curve.pilot.first_row
        min_loss, weight_sum, log_lam_sum, min_error = math.inf, 0.0, 0.0, 0.0
        for k in range(_STEP_COUNT):
            min_loss = min(min_loss, losses[c, k])
        for k in range(_STEP_COUNT):
            ratio = min_loss / losses[c, k] if losses[c, k] > min_loss else 1.0
            weight = math.pow(ratio, _LOSS_EXPONENT)
            root_weights[k], weight_sum = math.sqrt(weight), weight_sum + weight
            log_lam_sum += weight * math.log(lams[c, k])

        for i in range(n):
            row, max_precision, total, value_sum = np.uint64(first_row + i), 0.0, 0.0, 0.0
            for k in range(_STEP_COUNT):
                precisions[k] = root_weights[k] / errors[k, 1, row]
                max_precision = max(max_precision, precisions[k])
            for k in range(_STEP_COUNT):  # Without normalising, the squares of exact data overflow.
                relative = precisions[k] / max_precision
                total += relative * relative
                value_sum += relative * relative * errors[k, 0, row]
            curve.errors.values[i] = value_sum / total
            curve.errors.scales[i] = math.sqrt(weight_sum / total) / max_precision
            min_error = min(min_error, value_sum / total)
        _classify_errors(curve, INITIAL_TRANSITIONS)
        for i in range(n):
            out_w[first_row + i] = curve.rows.w[i] * curve.weights[i]
        lam = math.exp(log_lam_sum / weight_sum)
        summary[0, c], summary[1, c] = lam * curve.unit_lam, math.pow(lam, 0.25) / n
        summary[2, c] = min_error


@entry_point
def _classify_all_rows(
    start: int, stop: int, step: int, fields: PilotFields, prior_weights: Floats, summary: Floats,
    values: Floats,
) -> None:  # fmt: skip
    """Replace the `values` of the subsample's curve by weights, after one refit to all the rows."""
    for c in range(start, stop, step):
        curve = _prepare_curve(get_pilot_curve(fields, c, start % step), prior_weights)
        (x, y, _, n), weights = curve.rows, curve.weights
        out = pointer(values, curve.pilot.first_row)
        for i in range(n):
            # Without a lower limit, the extrapolation to one far x would inflate every scale.
            curve.errors.values[i] = max(y[i] - out[i], summary[2, c])
            curve.errors.scales[i], weights[i] = 0.0, 1.0
        standardise_errors(curve.rows, weights, curve.rounding_sd, curve.errors, curve.workspace)
        transitions = _classify_errors(curve, INITIAL_TRANSITIONS)
        _compute_errors(curve, weights, math.pow(summary[1, c] * n, 4.0), curve.errors)
        _classify_errors(curve, transitions)

        unique_count, clean_count, clean_x = 0, 0, -math.inf
        for i in range(n):
            unique_count += i == 0 or x[i] > x[i - 1]
            if weights[i] > _MIN_CLEAN_WEIGHT:
                clean_count, clean_x = clean_count + (x[i] > clean_x), x[i]
        is_valid = clean_count >= min(unique_count, _MIN_UNIQUE_X)
        for i in range(n):
            out[i] = weights[i] * (weights[i] > MIN_WEIGHT) if is_valid else 1.0


def keep_clean_rows(curves: Curves, weights: Floats, *, thins: bool) -> Curves:
    """Return the clean rows with their `weights`. `thins` keeps one x in up to four of them.

    A lam that follows correlated noise costs little at the clean rows, but extrapolates the slope
    of that noise under each peak. So if there is a long run to interpolate, the rows are thinned,
    which makes them less correlated. Their weights are multiplied by the stride, so that a lam
    smooths them as it does all the rows.
    """
    x, y, prior_weights, bounds = curves
    w, keep = np.empty(len(x)), np.empty(len(x), np.bool_)
    _mark_clean_rows(x, prior_weights, bounds, weights, _MAX_STRIDE if thins else 1, w, keep)
    return keep_rows(Curves(x, y, w, bounds), keep)


@entry_point
def _mark_clean_rows(
    x: Floats, w: Floats, bounds: Ints, weights: Floats, max_stride: int, out_w: Floats,
    keep: NDArray[np.bool_],
) -> None:  # fmt: skip
    for c in range(len(bounds) - 1):
        rows, ranks = range(bounds[c], bounds[c + 1]), out_w
        rank, run_length, max_run_length, clean_x = -1, 0, 0, -math.inf
        for i in rows:
            run_length += i > bounds[c] and x[i] > x[i - 1]
            keep[i] = weights[i] > _MIN_CLEAN_WEIGHT
            if keep[i]:
                max_run_length = max(max_run_length, run_length - 1 if rank >= 0 else 0)
                rank, run_length, clean_x = rank + (x[i] > clean_x), 0, x[i]
            ranks[i] = rank
        stride = min(max_run_length // _RUN_LENGTH_PER_STRIDE, rank // _MIN_THINNED_X, max_stride)
        stride = max(stride, 1)
        for i in rows:
            keep[i] &= int(ranks[i]) % stride == 0
            out_w[i] = w[i] * weights[i] * stride
