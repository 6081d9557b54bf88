"""The curve away from the rows: in the wide gaps of x, and beyond its ends.

No row constrains a curve there, so a spline or a local polynomial can swing far. Damped
extrapolation lets the slope decay instead, over the length

    τ = ¼ · rms(f′) / rms(f″)

Beyond an end, the curve is f + f′·τ·(1 − exp(−distance/τ)). Across a gap, it is the spline under
tension, with g⁗ = g″/τ², that has the fit's value and slope at both edges. A straight fit has an
infinite τ, and stays straight. A fit that is straight but steep within clusters of x would have a
long τ too, so τ·(rms(f′) − range(f)/range(x)) is at most half the range of f.

The regions depend on x and τ, and the curve in them depends only on its values and slopes at their
edges. So one implementation serves every smoother, and the splines of an additive model.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data.curves import Points
from .._data.options import check_choice
from .._runtime.jit import Floats, Ints, entry_point, inner
from .._runtime.lanes import Pointer, pointer

EXTRAPOLATIONS = ("damped", "model", "constant", "nan")
_END_DAMPING_LENGTHS = {"constant": 0.0, "nan": np.nan}  # The other modes keep τ beyond the ends.

# The factor in τ. From ⅛ to ½, the error in the gaps of real series changes by about 3%.
DAMPING_FACTOR = 0.25
# In ranges of f. A sine reaches 0.18. Without the limit, a spline through clusters that are 1e-6 as
# wide as their gaps swings by thousands of ranges between them.
_MAX_SWING = 0.5
_MIN_EXCESS_SLOPE = 1e-6  # A smaller relative excess may be the rounding error of a straight fit.
_MIN_SAMPLE_GAP = 1e-14  # Relative to x. A difference over a smaller gap is only rounding.
_SAMPLES_PER_DF, _MIN_SAMPLE_COUNT = 4, 8  # For rms(f′) and rms(f″). Twice as many change nothing.
MAX_DAMPING_LENGTH = 1e100  # In ranges of x. It stands for infinity.
# A gap is bridged in part once it exceeds both τ and this many mean gaps, and in full from twice
# that width. So among the rows, and between evenly spaced rows, the curve is the model's own.
_MIN_GAP_RATIO = 1.5
# One far row, or a change of sampling rate, inflates the mean gap. So it is at most this multiple
# of the geometric mean gap, which is the ratio of the two for uniformly random x.
_MAX_MEAN_GAP_FACTOR = math.exp(np.euler_gamma)
# An export follows a damped end until its slope has decayed to rounding error, as exp(−37) < 2⁻⁵³.
# For a nearly straight fit, it stops sooner, at a multiple of the range of x.
_EXPORTED_DAMPING_LENGTHS, _MAX_EXPORTED_RANGES = 37.0, 100.0
_CHECK_DISTANCES = np.array([0.0, 1, 2, 4, 8, 16])  # These are from an edge, in units of τ.

type Curve = Callable[[Points, int], Floats]
type Regions = Any  # An array of these records, ascending within each curve.
REGION_DTYPE = np.dtype(
    [
        ("left", "f8"),  # It is −∞ for the region before the first row.
        ("right", "f8"),  # It is +∞ for the region after the last row.
        ("blend", "f8"),  # The weight of the bridge, against that of the model's own curve
        ("damping_length", "f8"),
        ("left_value", "f8"),
        ("right_value", "f8"),
        ("left_slope", "f8"),
        ("right_slope", "f8"),
    ]
)


def read_extrapolation(value: Any, *, is_automatic: bool) -> str:
    """Check the option. A smoothing that the user gives keeps the textbook estimator by default."""
    if value is None:
        return "damped" if is_automatic else "model"
    return check_choice(value, EXTRAPOLATIONS, "extrapolation")


def is_among_rows(x: Floats, low: float, high: float) -> bool:
    """Return True only if [low, high] meets no region of a curve on the sorted `x`, whatever τ."""
    first, last = x.item(0), x.item(-1)
    if not first <= low <= high <= last:
        return False
    gaps = x[1:] - x[:-1]
    nearby_gaps = gaps[max(x.searchsorted(low) - 1, 0) : x.searchsorted(high) + 1]
    required_mean_gap = np.maximum.reduce(nearby_gaps) / _MIN_GAP_RATIO
    if required_mean_gap > (last - first) / len(x):
        return False
    logs = np.log(gaps[gaps > 0])
    return required_mean_gap <= _MAX_MEAN_GAP_FACTOR * math.exp(np.add.reduce(logs) / len(logs))


class Extrapolation(NamedTuple):
    """Curve c has the regions ``bounds[c]:bounds[c + 1]``."""

    regions: Regions
    bounds: Ints
    period: float  # It is 0 if x does not wrap around.

    @classmethod
    def from_curve(
        cls, curve: Curve, rows: Points, df: Floats, *, period: float | None = None
    ) -> Extrapolation:
        """Find the regions of curves with these sorted `rows` and degrees of freedom.

        `with_edges` must then complete them.
        """
        x, bounds = rows
        sample_x, sample_bounds = np.empty(len(x)), np.zeros(len(bounds), np.int64)
        _sample_by_rank(x, bounds, df, sample_x, sample_bounds)
        samples = Points(sample_x[: sample_bounds[-1]], sample_bounds)
        arguments = x, bounds, *samples, curve(samples, 0), period or 0.0
        regions, region_bounds = np.empty(len(samples.z), REGION_DTYPE), sample_bounds.copy()
        while _find_regions(*arguments, regions, region_bounds):
            regions = np.empty(region_bounds[-1], REGION_DTYPE)
        return cls(regions[: region_bounds[-1]], region_bounds, period or 0.0)

    def with_edges(self, curve: Curve, mode: str, *, has_slope: bool = True) -> Extrapolation:
        """Evaluate `curve` at the edges of the regions, and continue its ends as `mode` says."""
        if not len(self.regions):
            return self
        table = self.regions[:, None].view(np.float64).copy()  # Records are slower to copy.
        regions, sides = np.frombuffer(table, REGION_DTYPE), table[:, :2]
        # The finite edge of an end stands for both of its edges.
        edges = np.where(np.isinf(sides), sides[:, ::-1], sides).ravel()
        points = Points(edges, 2 * self.bounds)
        table[:, 4:6], table[:, 6:] = curve(points, 0).reshape(-1, 2), 0.0
        if has_slope:
            table[:, 6:] = slopes = curve(points, 1).reshape(-1, 2)
            if np.count_nonzero(slopes) < slopes.size:
                _fill_missing_slopes(regions)
        if mode in _END_DAMPING_LENGTHS:
            regions["damping_length"][np.isinf(sides).any(axis=1)] = _END_DAMPING_LENGTHS[mode]
        return Extrapolation(regions, self.bounds, self.period)

    def apply(self, points: Points, deriv: int, values: Floats) -> Floats:
        """Replace the model's `values` at the `points` that lie in a region, in place."""
        _apply_regions(*self, *points, deriv, values)
        return values

    # These methods describe a single curve, for its export as a piecewise cubic.

    def extend_ends(self, ends: Floats) -> Floats:
        """Move the first and the last x outward, to where the curve is as good as straight."""
        regions = self.regions[[0, -1]]
        lengths = np.minimum(
            _EXPORTED_DAMPING_LENGTHS * regions["damping_length"],
            _MAX_EXPORTED_RANGES * np.ptp(ends),
        )
        is_curved = (lengths > 0) & (regions["left_slope"] != 0)
        return ends + np.where(is_curved, lengths, 0.0) * [-1, 1]

    def list_intervals(self, ends: Floats) -> Floats:
        """Return the (2, m) starts and stops of the regions, within the extended `ends`."""
        limits = ends if self.period else self.extend_ends(ends)
        intervals = np.array([self.regions["left"], self.regions["right"]]).clip(*limits)
        return intervals[:, intervals[0] < intervals[1]]

    def list_check_points(self) -> Floats:
        """Return the edges of the regions, and points inside them where the slope decays."""
        left, right = self.regions["left"], self.regions["right"]
        distances = _CHECK_DISTANCES[:, None] * self.regions["damping_length"]
        points = np.array([left + distances, right - distances])
        return points[np.isfinite(points) & (distances < (right - left) / 2)]


def _fill_missing_slopes(regions: Regions) -> None:
    """A window that holds one row has no slope, so the row takes that of the chords beside it."""
    before, after = regions[:-1], regions[1:]
    rows = np.flatnonzero((before["right"] == after["left"]) & (after["left_slope"] == 0))
    inverse_widths = 1 / (regions["right"] - regions["left"])
    rises = regions["right_value"] - regions["left_value"]
    u, v = inverse_widths[rows], inverse_widths[rows + 1]
    slopes = (u * u * rises[rows] + v * v * rises[rows + 1]) / (u + v)
    before["right_slope"][rows] = after["left_slope"][rows] = slopes


@entry_point
def _sample_by_rank(xs: Floats, bounds: Ints, df: Floats, out: Floats, out_bounds: Ints) -> None:
    """Take unique x of evenly spaced ranks, enough to resolve each curve, with both its ends."""
    for c in range(len(df)):
        x, n = pointer(xs, bounds[c]), bounds[c + 1] - bounds[c]
        max_rank = 0
        for i in range(1, n):
            max_rank += x[i] > x[i - 1]
        resolution = _SAMPLES_PER_DF * df[c] + 0.5 if df[c] > 0 else 0.0
        max_index = min(max(int(resolution), _MIN_SAMPLE_COUNT) - 1, max_rank)
        rank = index = 0
        count, previous = out_bounds[c], -np.inf
        for i in range(n):
            if i == 0 or x[i] > x[i - 1]:
                is_due = rank * max_index >= index * max_rank
                if is_due and x[i] - previous > _MIN_SAMPLE_GAP * (abs(x[i]) + abs(x[0])):
                    out[count], count, previous = x[i], count + 1, x[i]
                rank, index = rank + 1, index + is_due
        out_bounds[c + 1] = count


@inner
def _estimate_damping_length(x: Pointer, values: Pointer, n: int) -> float:
    """Take f′ and f″ from divided differences, in units in which their squares stay finite."""
    x_range, y_range = x[n - 1] - x[0], 0.0
    for i in range(n):
        y_range = max(y_range, abs(values[i] - values[0]))
    slope_squares = curvature_squares = previous_slope = 0.0
    for i in range(1, n):
        slope = (values[i] - values[i - 1]) / y_range * (x_range / (x[i] - x[i - 1]))
        slope_squares += slope * slope / (n - 1)
        if i > 1:
            curvature = 2 * (slope - previous_slope) * (x_range / (x[i] - x[i - 2]))
            curvature_squares += curvature * curvature / (n - 2)
        previous_slope = slope
    length = DAMPING_FACTOR * math.sqrt(slope_squares / curvature_squares)
    excess_slope = math.sqrt(slope_squares) - 1
    if length * excess_slope > _MAX_SWING and excess_slope > _MIN_EXCESS_SLOPE:
        length = _MAX_SWING / excess_slope
    return x_range * (length if length < MAX_DAMPING_LENGTH else MAX_DAMPING_LENGTH)


@entry_point
def _find_regions(
    xs: Floats, bounds: Ints, sample_x: Floats, sample_bounds: Ints, sample_values: Floats,
    period: float, out: Regions, out_bounds: Ints,
) -> bool:  # fmt: skip
    """List each curve's ends and wide gaps. Returns whether `out` was too short for them."""
    count = 0
    for c in range(len(bounds) - 1):
        start = sample_bounds[c]
        tau = _estimate_damping_length(
            pointer(sample_x, start), pointer(sample_values, start), sample_bounds[c + 1] - start
        )
        x, n = pointer(xs, bounds[c]), bounds[c + 1] - bounds[c]
        gap_count, log_sum = 0, 0.0
        for i in range(1, n):
            if x[i] > x[i - 1]:
                gap_count, log_sum = gap_count + 1, log_sum + math.log(x[i] - x[i - 1])
        mean_gap = period / (gap_count + 1) if period else (x[n - 1] - x[0]) / gap_count
        mean_gap = min(mean_gap, _MAX_MEAN_GAP_FACTOR * math.exp(log_sum / gap_count))
        min_gap = max(tau, _MIN_GAP_RATIO * mean_gap)
        left = x[0] if period else -np.inf
        for i in range(n + 1):
            right = x[i] if i < n else x[0] + period if period else np.inf
            if right - left > min_gap:
                if count < len(out):
                    region = out[count]
                    region.left, region.right, region.damping_length = left, right, tau
                    region.blend = min((right - left) / min_gap - 1, 1.0)
                count += 1
            left = right
        out_bounds[c + 1] = count
    return count > len(out)


@entry_point
def _apply_regions(
    regions: Regions, bounds: Ints, period: float, points: Floats, point_bounds: Ints, deriv: int,
    values: Floats,
) -> None:  # fmt: skip
    for c in range(len(bounds) - 1):
        for j in range(point_bounds[c], point_bounds[c + 1] if bounds[c + 1] > bounds[c] else 0):
            z, low, high = points[j], bounds[c], bounds[c + 1] - 1
            if period:
                z -= period * np.floor((z - regions[low].left) / period)
            while low < high:  # This finds the first region that ends at or after z.
                middle = (low + high) // 2
                low, high = (middle + 1, high) if regions[middle].right < z else (low, middle)
            region = regions[low]
            if region.left < z < region.right:
                replacement = _evaluate_region(region, z, deriv)
                is_blended = region.blend < 1 and math.isfinite(values[j])
                change = (1 - region.blend) * (values[j] - replacement) if is_blended else 0.0
                values[j] = replacement + change
            elif deriv == 1 and (z == region.left or z == region.right):
                values[j] = region.left_slope if z == region.left else region.right_slope


@inner
def _evaluate_region(region: Any, z: float, deriv: int) -> float:
    tau = region.damping_length
    if region.left == -np.inf:
        return _evaluate_end(region.right_value, region.right_slope, z - region.right, tau, deriv)
    if region.right == np.inf:
        return _evaluate_end(region.left_value, region.left_slope, z - region.left, tau, deriv)
    return _evaluate_bridge(region, z, deriv)


@inner
def _evaluate_end(value: float, slope: float, step: float, tau: float, deriv: int) -> float:
    """A derivative of value + slope·τ·(1 − exp(−|step|/τ)), with the sign of `step` on τ.

    A τ of 0 holds the value, and a τ of NaN gives NaN.
    """
    if tau == 0:
        return 0.0 if deriv else value
    tau = tau if step > 0 else -tau
    if deriv == 0:
        return value - slope * tau * math.expm1(-step / tau)
    return slope * math.exp(-step / tau) * (-1 / tau) ** (deriv - 1.0)


@inner
def _evaluate_bridge(region: Any, z: float, deriv: int) -> float:
    """A derivative of the spline under tension. With r from −1 to 1 and p = width/2τ, it is

        chord + a·(cosh pr − cosh p) + b·(sinh pr − r·sinh p)

    where a and b match the slopes at the edges. Every term is scaled by 2·exp(−p), to stay finite.
    """
    width, tau = region.right - region.left, region.damping_length
    p, r = width / (2 * tau), 2 * (z - region.left) / width - 1
    chord_slope = (region.right_value - region.left_value) / width
    cosh_p, sinh_p = 1 + math.exp(-2 * p), -math.expm1(-2 * p)
    a = (region.right_slope - region.left_slope) / 2 * tau / sinh_p
    b = ((region.left_slope + region.right_slope) / 2 - chord_slope) * tau / (cosh_p - sinh_p / p)
    rising = math.exp((z - region.right) / tau) * (1 / tau) ** (deriv + 0.0)
    falling = math.exp((region.left - z) / tau) * (-1 / tau) ** (deriv + 0.0)
    exponentials = (a + b) * rising + (a - b) * falling
    if deriv == 0:
        chord = region.left_value + chord_slope * (z - region.left)
        return chord + exponentials - a * cosh_p - b * r * sinh_p
    return exponentials + (chord_slope - 2 * b * sinh_p / width if deriv == 1 else 0.0)
