"""Layouts that put a curve's knots where it is rough, and relax its penalty there.

The penalty is a prior that f″ is white noise. With the weight w(x), that noise has a variance in
proportion to 1/w, and the resolution of the spline goes as the fourth root of w. Where the weight
varies, the spacing of the knots is kept in proportion to that resolution.
"""

import numpy as np

from ..._runtime.jit import Floats
from ..basis.margins import Margin, interpolate_quantiles
from ..basis.resolution import KnotLayout
from ..basis.splines import MIN_KNOT_GAP, merge_near_values

_MAX_ADAPTATIONS = 3  # of one curve. More fit its noise: the leave-one-out rule cannot see that.
_MAX_ADAPTED_KNOTS = 129
_MIN_GAP_RATIO = 2.0  # of a wide gap to the spacing of the knots at either side of it
_MIN_GAP_WINDOW = 8  # That spacing is measured over at least this many values.
_PEAK_KNOTS = 25
_ROUGHNESS_WINDOW = np.array([1, 2, 3, 4, 3, 2, 1]) / 16  # over adjacent intervals between knots
# Where f″ is only noise, its largest local mean square is seldom 10 times the median.
_MIN_ROUGHNESS_RATIO = 15.0
_MIN_WEIGHT = 1e-12


def insert_gap_edges(layout: KnotLayout, margin: Margin, unique_x: Floats) -> KnotLayout:
    """Put knots at both edges of each wide gap in x, so that no cubic serves rows at both sides."""
    step = (len(unique_x) - 1) / (layout.knot_count - 1)  # in rank, between quantile knots
    window = max(round(step), _MIN_GAP_WINDOW)
    spans, inner = unique_x[window:] - unique_x[:-window], unique_x[window:-window]
    spacing = np.maximum(spans[: -window - 1], spans[window + 1 :])
    left = window + np.flatnonzero(inner[1:] - inner[:-1] > _MIN_GAP_RATIO * spacing)
    if not len(left):
        return layout
    is_far = abs(step * np.arange(layout.knot_count)[:, None] - left - 0.5).min(axis=1) > step / 2
    quantiles = interpolate_quantiles(unique_x, layout.knot_count)[is_far]
    knots = _merge_near_knots(np.union1d(quantiles, unique_x[np.append(left, left + 1)]), margin)
    # The count stays an upper bound if knots were merged, as it is for knots at quantiles.
    knot_count = max(layout.knot_count, len(knots))
    return _make_layout(knots, np.ones(len(knots) - 1), 0)._replace(knot_count=knot_count)


def insert_peak_knots(
    layout: KnotLayout, margin: Margin, unique_x: Floats, span: tuple[float, float]
) -> KnotLayout:
    """Add knots in a `span` of quantile levels, where the residuals show a narrow feature."""
    old_knots = margin.start[1:]
    first, last = (round(level * (len(unique_x) - 1)) for level in np.clip(span, 0, 1))
    values = unique_x[first : last + 1]
    added = interpolate_quantiles(values, min(_PEAK_KNOTS, len(values)))
    is_outside = (old_knots < added[0]) | (old_knots > added[-1])
    knots = _merge_near_knots(np.union1d(old_knots[is_outside], added), margin)
    midpoints = _compute_midpoints(knots)
    old_intervals = old_knots[1:-1].searchsorted(midpoints)
    weights = np.array(layout.weights or np.ones(len(old_knots) - 1))[old_intervals]
    refinement = np.minimum(np.diff(knots) / np.diff(old_knots)[old_intervals], 1)
    weights *= np.where((added[0] < midpoints) & (midpoints < added[-1]), refinement**4, 1)
    return _make_layout(knots, weights, layout.adaptation_count)


def adapt_knots(
    layout: KnotLayout, margin: Margin, unique_x: Floats, coefficients: Floats
) -> KnotLayout:
    """Weight the penalty by the reciprocal of the local mean of f″², if that is very uneven.

    `coefficients` are those of the fitted curves, with shape (curves, B-splines).
    """
    if layout.adaptation_count >= _MAX_ADAPTATIONS:
        return layout
    roughness = _compute_squared_curvatures(margin, coefficients)
    radius = len(_ROUGHNESS_WINDOW) // 2
    indices = np.arange(-radius, len(roughness) + radius)
    padded = roughness.take(indices, mode="wrap" if margin.period else "clip")
    roughness = np.convolve(padded, _ROUGHNESS_WINDOW, "valid")
    old_knots = margin.start[1:]
    ranks = np.interp(old_knots, unique_x, np.arange(len(unique_x)))
    order, value_counts = roughness.argsort(), ranks[1:] - ranks[:-1]
    cumulative_counts = value_counts[order].cumsum()
    median = roughness[order[cumulative_counts.searchsorted(cumulative_counts[-1] / 2)]]
    if not roughness.max() > _MIN_ROUGHNESS_RATIO * median:
        return layout
    roughness = np.maximum(roughness / max(median, _MIN_WEIGHT * roughness.max()), 1.0)
    cumulative_density = np.append(0, np.cumsum(value_counts * roughness**0.25))
    levels = np.linspace(0, cumulative_density[-1], min(layout.knot_count, _MAX_ADAPTED_KNOTS))
    indices = np.interp(levels, cumulative_density, ranks).round().astype(np.int64)
    knots = _merge_near_knots(unique_x[indices], margin)
    midpoints, old_midpoints = _compute_midpoints(knots), _compute_midpoints(old_knots)
    log_roughness = np.interp(midpoints, old_midpoints, np.log(roughness))
    return _make_layout(knots, np.exp(-log_roughness), layout.adaptation_count + 1)


def bisect_knots(layout: KnotLayout) -> KnotLayout:
    """Halve each interval of an adapted layout, keeping its weight."""
    old_knots = np.array(layout.knots)
    knots = np.union1d(old_knots, _compute_midpoints(old_knots))
    weights = np.array(layout.weights)[old_knots.searchsorted(knots[:-1], "right") - 1]
    bisected = _make_layout(knots, weights, layout.adaptation_count)
    return bisected._replace(knot_count=2 * layout.knot_count - 1)


def _compute_squared_curvatures(margin: Margin, coefficients: Floats) -> Floats:
    """Return the mean of f″² in each interval between knots, summed over the curves."""
    nonzero = coefficients[:, margin.first[1:-1, None] + np.arange(4)]
    square, cube = np.einsum("pkf,cpf->kcp", margin.cubics[1:-1, 2:], nonzero)
    change = 6 * cube * np.diff(margin.start[1:]) * margin.scale
    return ((2 * square + change / 2) ** 2 + change**2 / 12).sum(axis=0)


def _merge_near_knots(knots: Floats, margin: Margin) -> Floats:
    return merge_near_values(knots, MIN_KNOT_GAP / margin.scale)


def _compute_midpoints(knots: Floats) -> Floats:
    return (knots[1:] + knots[:-1]) / 2


def _make_layout(knots: Floats, weights: Floats, adaptation_count: int) -> KnotLayout:
    return KnotLayout(
        len(knots),
        knots=tuple(knots.tolist()),
        weights=tuple(np.maximum(weights, _MIN_WEIGHT).tolist()),
        adaptation_count=adaptation_count,
    )
