"""The covariance factor of a smoothed curve, from smoothing a fixed number of test vectors.

A smoother barely distinguishes the rows of a bin that is much narrower than its bandwidth. So

    factor[knot, bin] = (the smoothed indicator of the bin, at the knot) · sd(the bin's mean noise)

A smoother is also local, so bins that are far apart share one test vector, and each knot's response
is assigned to the nearest of them. The factor is thus sparse, and takes O(n) time at any df.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array

from .._data.curves import Curves, Design, Points
from .._data.pooling import pool_rows
from .._results.joint import Factor, scale_rows, set_row_norms
from .._runtime.jit import Floats, Ints
from .method import Method
from .thinning import needs_equal_runs

_BINS_PER_DF = 6  # Binning then changes a correlation by about 0.01.
_MIN_PROBE_SPACING = 64  # Bins that share a test vector are this many apart, or 10 df.
_MAX_RUN_LEVERAGE = 1 / 12  # Rows are pooled in runs of about this leverage, or less.
_MIN_RESPONSE = 1e-5  # A response below this fraction of the knot's error is dropped.
_MAX_BLOCK_SIZE = 2**19  # Test vectors are smoothed in blocks of about this many values.
_MAX_DENSE_WIDTH = 400  # Up to this many columns, a dense factor is quicker than a sparse one.
_MIN_CORRELATION, _MAX_LAG = 1e-3, 256  # The correlation between bins is truncated at these.
_MIN_OWN_WEIGHT = 1e-9  # This gives a direction to a point at which the smoother is undefined.


class NoiseBins(NamedTuple):
    design: Design  # These are the rows, pooled in runs.
    indices: Ints  # This is the bin of each row of `design`.
    row_counts: Ints  # This is the number of original rows in each bin.
    sd: Floats  # This is that of each bin's weighted mean, under independent noise.


def bin_noise(method: Method, curves: Curves, leverage: Floats, variances: Floats) -> NoiseBins:
    """Group consecutive rows into bins of equal leverage, which never split a tie."""
    n, stops = len(leverage), leverage.cumsum()
    if needs_equal_runs(method):
        run_starts = np.arange(0, n, max(int(_MAX_RUN_LEVERAGE / leverage.max()), 1))
    else:  # A row of high leverage spans several cells, and so is a run of its own.
        cells = np.floor(np.append([-_MAX_RUN_LEVERAGE, 0.0], stops) / _MAX_RUN_LEVERAGE)
        steps = cells[1:] - cells[:-1]
        run_starts = np.flatnonzero((steps[:-1] > 0) | (steps[1:] > 1))
        run_starts = np.unique(curves.x.searchsorted(curves.x[run_starts]))  # Ties stay together.
    design = pool_rows(curves, run_starts).curves.design
    positions = (stops - leverage)[run_starts][design.x.searchsorted(design.x)]
    is_first = np.diff(np.floor(_BINS_PER_DF * positions), prepend=-1) > 0
    indices, starts, w = is_first.cumsum() - 1, run_starts[is_first], curves.w
    sd = np.sqrt(np.add.reduceat(w * w * variances, starts)) / np.add.reduceat(w, starts)
    return NoiseBins(design, indices, np.diff(starts, append=n), sd)


def smooth_columns(
    method: Method, design: Design, y: Floats, values: Floats, z: Floats, deriv: int
) -> Floats:
    """Return the (len(z), k) values of the curves through the columns of the (n, k) `y`."""
    if method.has_linear_map:
        points = Points.for_one_curve(z)
        return method.make_smoother(design).make_linear_map(values, points, deriv)(y)
    count = y.shape[1]
    steps = np.arange(count + 1)
    batch = Design(np.tile(design.x, count), np.tile(design.w, count), len(y) * steps)
    curves = method.make_smoother(batch).make_curve(y.T.flatten(), values.repeat(count))
    return curves(Points(np.tile(z, count), len(z) * steps), deriv).reshape(count, -1).T


def probe_smoother(
    smooth_probes: Callable[[Floats], Floats],
    bins: NoiseBins,
    knots: Floats,
    errors: Floats,
    *,
    periodic: bool,
) -> csr_array:
    """Return the (knots, bins) factor under independent noise.

    `smooth_probes` maps columns of y to their values at the knots. The bins form groups, and test
    vector k holds bin k of each group.
    """
    count = len(bins.sd)
    group_count = max(count // _MIN_PROBE_SPACING, 1)
    bounds = np.arange(-1, group_count + 2) * count // group_count  # A group lies beyond each end.
    sizes = np.diff(bounds)
    bin_probes = np.arange(count) - bounds[1:-2].repeat(sizes[1:-1])
    row_probes, row_sd = bin_probes[bins.indices, None], bins.sd[bins.indices, None]
    knot_bins = bins.indices[bins.design.x.searchsorted(knots).clip(max=len(bins.indices) - 1)]
    adjacent_groups = bounds.searchsorted(knot_bins, "right") + np.arange(-2, 1)[:, None]
    starts, sizes = bounds[adjacent_groups] - knot_bins, sizes[adjacent_groups]
    if not periodic:
        sizes[(adjacent_groups == 0) | (adjacent_groups > group_count)] = 0
    entries, step, probe_count = [], _MAX_BLOCK_SIZE // len(row_sd) + 1, bin_probes.max() + 1
    for first in range(0, probe_count, step):
        block = np.arange(first, min(first + step, probe_count))
        responses = smooth_probes((row_probes == block) * row_sd)
        is_kept = abs(responses) > _MIN_RESPONSE * errors[:, None]
        offsets = np.full(responses.shape, count)  # from each knot to the vector's nearest bin
        for start, size in zip(starts[..., None], sizes[..., None], strict=True):
            is_nearer = (block < size) & (abs(start + block) < abs(offsets))
            np.copyto(offsets, start + block, where=is_nearer)
        rows = is_kept.nonzero()[0]
        entries.append((responses[is_kept], rows, (knot_bins[rows] + offsets[is_kept]) % count))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, columns)), (len(knots), count))


def make_knot_factor(responses: csr_array, bins: NoiseBins, correlation: float) -> Factor:
    """Return a factor with a unit row for each knot, then one for each interval's own normal."""
    factor = responses @ _make_correlation_root(bins, correlation) if correlation else responses
    (knot_count, bin_count), intervals = factor.shape, np.arange(factor.shape[0] + 1)
    entries = (
        np.append(factor.data, np.ones(len(intervals))),
        np.append(factor.indices, bin_count + intervals),
        np.append(factor.indptr, factor.nnz + 1 + intervals),
    )
    factor = csr_array(entries, (knot_count + len(intervals), bin_count + len(intervals)))
    return set_row_norms(factor.toarray() if factor.shape[1] <= _MAX_DENSE_WIDTH else factor, 1.0)


def _make_correlation_root(bins: NoiseBins, correlation: float) -> csr_array:
    """Return the factor of the bins' means under AR(1) noise, relative to independent noise.

    They are taken to be the AR(1) process at the bins' centres, with the variances that give them
    the long-run variance of the rows.
    """
    decay, count = -math.log(correlation), len(bins.sd)
    centres = decay * (bins.row_counts.cumsum() - bins.row_counts / 2)
    innovation_sd = np.sqrt(-np.expm1(-2 * np.diff(centres, prepend=-np.inf)))
    diagonals = [innovation_sd]
    for lag in range(1, min(count, _MAX_LAG)):
        correlations = np.exp(centres[:-lag] - centres[lag:])
        if correlations.max() < _MIN_CORRELATION:
            break
        diagonals.append(correlations * innovation_sd[:-lag])
    root = diags_array(diagonals, offsets=-np.arange(len(diagonals)), format="csr")
    return scale_rows(root, np.sqrt(np.tanh(decay * bins.row_counts / 2)))


def interpolate_factor(
    knot_factor: Factor, knots: Floats, z: Floats, smooth_errors: Floats, errors: Floats
) -> Factor:
    """Return the factor at `z`, with the row norms `errors`, from that of `make_knot_factor`.

    The knots' rows are interpolated by a Catmull-Rom spline, so draws have a continuous slope. Any
    excess over `smooth_errors`, in a gap or beyond an end, goes to the interval's own normal.
    """
    last, intervals = len(knots) - 1, knots.searchsorted(z)
    offsets = np.arange(-2, 2)[:, None]
    neighbours = np.minimum(np.maximum(intervals.clip(1, last) + offsets, 0), last)
    before, left, right, after = knots[neighbours]
    t = (z.clip(knots[0], knots[-1]) - left) / (right - left)
    rise = t * t * (3 - 2 * t)
    left_slope = t * (1 - t) ** 2 * (right - left) / (right - before)
    right_slope = t * t * (t - 1) * (right - left) / (after - left)
    weights = np.array([-left_slope, 1 - rise - right_slope, rise + left_slope, right_slope])
    fractions = np.divide(smooth_errors, errors, out=np.zeros(len(z)), where=errors > 0)
    weights = np.vstack([weights * fractions, np.maximum(1 - fractions, _MIN_OWN_WEIGHT)])
    columns = np.vstack([neighbours, len(knots) + intervals])
    matrix = csr_array(
        (weights.T.ravel(), columns.T.ravel(), np.arange(len(z) + 1) * len(weights)),
        (len(z), knot_factor.shape[0]),
    )
    return set_row_norms(matrix @ knot_factor, errors)
