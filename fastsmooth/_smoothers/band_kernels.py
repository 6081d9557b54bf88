"""The loops of a curve's band: its noise at the rows, its shape, and its values between knots.

variances = loo_residuals**2 / (1 + leverage)
noise = [weighted_mean(variances near each block of rows) for block in blocks]
curvature = rms(second differences of the centre)
error(z) = hypot(interpolated error, curvature * (z - left knot) * (right knot - z) / 2)
"""

import math

from .._runtime.jit import Floats, Ints, entry_point

_MIN_VARIANCE_WEIGHT = 0.01  # This keeps a mean variance defined where the fit interpolates.
_HIGH_LEVERAGE = 0.5  # Above this, a row outweighs all the others in its own fit.
# Second differences understate the curvature. With a factor of 1, the coverage between 5 unique x
# is 87%.
_CURVATURE_FACTOR = 1.5
_MIN_KNOTS_FOR_CURVATURE = 5
# An even grid is moved by this fraction, so that rounding does not decide the side of an x on it.
GRID_OFFSET = 1e-9
# A slope's error is inversely proportional to its interval, so `measure_shape` takes no interval
# that is shorter than this fraction of a grid step.
_MIN_STEP_FRACTION = 0.1


@entry_point
def fill_row_variances(
    y: Floats, loo_residuals: Floats, leverage: Floats, one_minus_leverage: Floats, y_range: float,
    variances: Floats, weights: Floats,
) -> None:  # fmt: skip
    """Write the results of `bands.estimate_row_variances`."""
    for i in range(len(y)):
        error, inflation = loo_residuals[i], 1 + leverage[i]
        if not abs(error) <= y_range:
            error = y[i] - y[abs(i - 1)]
        variances[i] = error * error / inflation
        shrinkage = one_minus_leverage[i]
        weights[i] = shrinkage * shrinkage * inflation + _MIN_VARIANCE_WEIGHT


@entry_point
def correct_high_leverage(
    x: Floats, y: Floats, w: Floats, leverage: Floats, variances: Floats
) -> None:
    """Replace the `variances` of rows that the fit nearly interpolates.

    Their leave-one-out residuals are mostly the bias of a line or a mean. The cubic through four
    untied neighbours has less bias. With its Lagrange weights lⱼ, the estimate is
    (y − Σlⱼyⱼ)²/(1 + w·Σlⱼ²/wⱼ).
    """
    n = len(x)
    for i in range(2, n - 2):
        if not leverage[i] > _HIGH_LEVERAGE:
            continue
        error, inflation, is_untied = y[i], 1.0, i == 2 or x[i - 3] < x[i - 2]
        for j in range(i - 2, i + 3):
            is_untied &= j == n - 1 or x[j] < x[j + 1]
            lagrange = 1.0 if j != i else 0.0
            for k in range(i - 2, i + 3):
                lagrange *= (x[k] - x[i]) / (x[k] - x[j]) if (k - i) * (k - j) else 1.0
            error -= lagrange * y[j]
            inflation += w[i] * lagrange * lagrange / w[j]
        if is_untied and error * error / inflation < math.inf:
            variances[i] = error * error / inflation


@entry_point
def average_locally(
    x: Floats, variances: Floats, precision: Floats, weights: Floats, edges: Ints, radius: float,
    is_periodic: bool, sums: Floats, out: Floats,
) -> int:  # fmt: skip
    """Write the fields of `LocalNoise` to the rows of `out`, and return the number of blocks.

    Each block of rows between two distinct `edges` is first summed into a row of `sums`. The means
    have Epanechnikov weights, and `radius` is in ranks, so all are equally precise.
    """
    n, count = len(x), 0
    for b in range(len(edges)):
        start, stop = edges[b], edges[b + 1] if b + 1 < len(edges) else n
        unit_sum = variance_sum = weight_sum = square_sum = 0.0
        for i in range(start, stop):
            weighted = variances[i] * weights[i]
            unit_sum, variance_sum = unit_sum + weighted * precision[i], variance_sum + weighted
            weight_sum, square_sum = weight_sum + weights[i], square_sum + weights[i] * weights[i]
        sums[count, 0], sums[count, 1], sums[count, 2] = unit_sum, variance_sum, weight_sum
        sums[count, 3], sums[count, 4] = square_sum, (start + stop) / 2
        out[0, count] = x[(start + stop) // 2]
        count += stop > start
    for b in range(count):
        unit_sum = variance_sum = weight_sum = square_sum = 0.0
        for c in range(count):
            distance = abs(sums[c, 4] - sums[b, 4])
            if is_periodic and 2 * distance > n:
                distance = n - distance
            if distance < radius:
                kernel = 1 - (distance / radius) * (distance / radius)
                unit_sum += kernel * sums[c, 0]
                variance_sum += kernel * sums[c, 1]
                weight_sum += kernel * sums[c, 2]
                square_sum += kernel * kernel * sums[c, 3]
        out[1, b], out[2, b] = unit_sum / weight_sum, variance_sum / weight_sum
        out[3, b] = weight_sum * weight_sum / square_sum
    return count


@entry_point
def measure_shape(
    knots: Floats, centre: Floats, error: Floats, centre_range: float, grid_size: int, ends: Floats
) -> float:
    """Return the root mean square of the centre's second derivative, on a coarse grid of knots.

    A row of `ends` receives the width of the leftmost or the rightmost interval of that grid, the
    centre's outward slope over it, and the error of that slope.
    """
    last, left, grid_index = len(knots) - 1, 0, 1
    squares = span_sum = previous_width = previous_slope = max_width = 0.0
    step = (knots[last] - knots[0]) / (grid_size - 1)
    for right in range(1, last + 1):
        position = (knots[right] - knots[0]) / step + GRID_OFFSET * (grid_size - 1)
        width = knots[right] - knots[left]
        is_too_near = min(width, knots[last] - knots[right]) < _MIN_STEP_FRACTION * step
        if right < last and (is_too_near or (last >= grid_size and position < grid_index)):
            continue
        slope = (centre[right] - centre[left]) / width
        if left:
            span = width + previous_width
            second_derivative = 2 * (slope - previous_slope) / span
            squares += second_derivative * second_derivative * span
            span_sum += span
        for end in range(int(left > 0), 2):
            ends[end, 0], ends[end, 1] = width, slope if end else -slope
            ends[end, 2] = math.hypot(error[left], error[right]) / width
        max_width = max(max_width, width)
        left, grid_index, previous_width, previous_slope = right, int(position) + 1, width, slope
    curvature = math.sqrt(squares / span_sum) if span_sum else 0.0
    if len(knots) < _MIN_KNOTS_FOR_CURVATURE:  # The curve may then deviate by its whole range.
        return max(curvature, 2 * centre_range / (max_width * max_width))
    return curvature


@entry_point
def interpolate_band(
    knots: Floats, table: Floats, curvature: float, max_bias: float, ends: Floats, z: Floats,
    intervals: Ints, out: Floats,
) -> None:  # fmt: skip
    """Interpolate the fields of `Band` in the rows of `table`, and add the error of doing so.

    Between knots a and b, a chord misses the curve at z by curvature·(z − a)(b − z)/2. Beyond an
    end, the same holds for the line through the last knot and an earlier one. `intervals` holds the
    number of knots below each z.
    """
    last, half_curvature = len(knots) - 1, _CURVATURE_FACTOR * curvature / 2
    for j in range(len(z)):
        end, right = int(intervals[j] > 0), intervals[j]
        if 0 < right <= last:
            left, distance = right - 1, 0.0
            t = (z[j] - knots[left]) / (knots[right] - knots[left])
            bias = half_curvature * (z[j] - knots[left]) * (knots[right] - z[j])
            bias = max_bias if bias > max_bias else bias
        else:
            left = right = end * last
            t, distance = 0.0, abs(z[j] - knots[left])
            bias = half_curvature * distance * (distance + ends[end, 0])
        for k in range(len(out)):
            out[k, j] = (1 - t) * table[k, left] + t * table[k, right]
        out[0, j] += distance * ends[end, 1]
        out[1, j] = math.hypot(out[1, j] + distance * ends[end, 2], bias)
