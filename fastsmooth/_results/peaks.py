"""The peaks of a curve that stand out from its errors, and intervals for their positions."""

import math
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.signal import find_peaks
lazy from scipy.special import stdtrit

from .._runtime.jit import Floats, Ints
from .joint import JointEvaluator, Marginals, compute_marginals, evaluate_differences
from .table import Table

ROUNDING_ERROR = 1e-12  # A change of this fraction of the curve's magnitude is only rounding.
_BASE_FRACTIONS = np.linspace(0, 1, 9)[1:]  # A drop is tested this far from a peak to its base.
# Draws are made where the curve is within this many standard errors of the peak's height. That
# window is found on a geometric grid, because it may be a tiny part of the peak's basin.
_WINDOW_STANDARD_ERRORS = 4.0
_WINDOW_FRACTIONS = np.geomspace(1e-6, 1, 48)
_GRID_FRACTIONS = np.linspace(0, 1, 49)  # The steps are about a fifth of the position's error.
_TAIL_DRAW_COUNT, _MAX_DRAW_COUNT = 100, 50_000  # The first is the number outside the interval.
_JITTER = 1e-11  # This fraction of the largest variance makes a covariance positive definite.


class _PeakColumns(NamedTuple):
    x: Any
    height: Floats
    lower: Any  # This and `upper` are limits for x.
    upper: Any


class PeakTable(Table, _PeakColumns):
    """The result of `find_peaks`: one entry per peak, in the order of x."""

    __slots__ = ()


def locate_peaks(evaluate: JointEvaluator, nodes: Floats, values: Floats, level: float) -> Floats:
    """Return the (3, k) positions and limits of the peaks of a curve, monotone between `nodes`."""
    peaks = _select_peaks(evaluate, nodes, values, level)
    if not peaks.size:
        return np.empty((3, 0))
    troughs = [a + values[a:b].argmin() for a, b in pairwise(peaks)]
    edges = nodes[[0, *troughs, -1]]
    draw_count = min(math.ceil(_TAIL_DRAW_COUNT / (1 - level)), _MAX_DRAW_COUNT)
    normals, x = _draw_normals(draw_count), nodes[peaks]
    windows = _find_windows(evaluate, x, np.column_stack([edges[:-1], edges[1:]]))
    sides = x[:, None, None] + (windows - x[:, None])[..., None] * _GRID_FRACTIONS
    grids = np.hstack([sides[:, 0, :0:-1], sides[:, 1]])
    limits = [_simulate_limits(evaluate, grid, normals, level) for grid in grids]
    return np.vstack([x, np.transpose(limits)])


@lru_cache(1)
def _draw_normals(draw_count: int) -> np.ndarray:
    """Return a column of standard normals for each point of a grid. The seed is fixed."""
    shape = draw_count, 2 * len(_GRID_FRACTIONS) - 1
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def _compute_drops(evaluate: JointEvaluator, peaks: Floats | float, points: Floats) -> Marginals:
    """Return f(peak) − f(point) for the flattened `points`, to which `peaks` is broadcast."""
    pairs = np.stack(np.broadcast_arrays(peaks, points), axis=-1).reshape(-1, 2)
    return compute_marginals(partial(evaluate_differences, evaluate), pairs)


def _select_peaks(evaluate: JointEvaluator, nodes: Floats, values: Floats, level: float) -> Ints:
    """Return the local maxima from which the curve drops significantly on both sides.

    Each side extends to the lowest point before any higher one. The one-sided tests share the
    error rate 1 − level equally among the local maxima.
    """
    peaks, properties = find_peaks(values, prominence=ROUNDING_ERROR * np.abs(values).max())
    if not peaks.size:
        return peaks
    x = nodes[peaks, None]
    bases = nodes[np.array([properties["left_bases"], properties["right_bases"]]), None]
    points = x + (bases - x) * _BASE_FRACTIONS
    drops = _compute_drops(evaluate, x, points)
    critical_value = -stdtrit(drops.tube.dof, (1 - level) / len(peaks))
    # A drop's error is at least that of the height, or a uniform kernel's jumps would pass.
    height_errors = compute_marginals(lambda z: evaluate(z).linearise_link(), x).error
    errors = np.maximum(drops.error.reshape(points.shape), height_errors[:, None])
    is_significant = drops.estimate.reshape(points.shape) > critical_value * errors
    return peaks[is_significant.any(axis=2).all(axis=0)]


def _find_windows(evaluate: JointEvaluator, peaks: Floats, basins: Floats) -> Floats:
    """Return the (k, 2) ends of the part of each basin in which a draw may exceed its peak."""
    peaks = peaks[:, None, None]
    points = peaks + (basins[..., None] - peaks) * _WINDOW_FRACTIONS
    drops, count = _compute_drops(evaluate, peaks, points), len(_WINDOW_FRACTIONS)
    is_close = drops.estimate - drops.bias <= _WINDOW_STANDARD_ERRORS * drops.error
    ends = (is_close.reshape(points.shape) * np.arange(1, count + 1)).max(axis=2, keepdims=True)
    return np.take_along_axis(points, np.minimum(ends, count - 1), axis=2)[..., 0]


def _simulate_limits(
    evaluate: JointEvaluator, grid: Floats, normals: np.ndarray, level: float
) -> tuple[float, float]:
    """Return quantiles of the position of the maximum in draws of the bias-corrected curve.

    The draws are relative to the peak, in the middle of `grid`, so single precision is enough.
    """
    joint, centre = evaluate(grid[:, None]).linearise_link(), len(grid) // 2
    factor = joint.factor
    if not isinstance(factor, np.ndarray):
        factor = factor[:, np.unique(factor.indices)].toarray()
    factor, mean = factor - factor[centre], joint.estimate - joint.bias
    mean -= mean[centre]
    unit = max(abs(factor).max(initial=0.0), ROUNDING_ERROR * abs(mean).max()) or 1.0
    covariance = (factor / unit) @ (factor / unit).T
    jitter = _JITTER * (covariance.diagonal().max() or 1.0)
    root = np.linalg.cholesky(covariance + jitter * np.eye(len(grid)), upper=True)
    draws = normals @ root.astype(np.float32)
    draws += (mean / unit).astype(np.float32)
    ranks = np.rint(np.array([1 - level, 1 + level]) / 2 * (len(draws) - 1)).astype(int)
    first, last = np.sort(draws.argmax(axis=1))[ranks]
    # The i-th point is the maximum if the peak lies anywhere between its neighbouring midpoints.
    midpoints = np.concatenate([grid[:1], (grid[:-1] + grid[1:]) / 2, grid[-1:]])
    return midpoints[min(first, centre)], midpoints[max(last, centre) + 1]
