"""Weigh rows whose outliers all lie above the curve. `_smoothers.baseline` fits that curve.

The rows below the curve are never outliers, so they alone give the scale σ(x) of the noise. Each
row is then judged by its standardised leave-one-out residual z, in one of two ways:

- `fade_rows` gives it a weight that depends on z alone. That moves a poor curve towards the
  baseline, but leaves a small downward bias.
- `classify_rows` gives it the posterior probability of being clean, in a hidden Markov model whose
  transition probabilities are estimated. Clean data then keep all their rows, a peak is rejected as
  a whole, and clouds are rejected one by one.

benchmarks/baselines.py is the evidence for the constants.
"""

import math
from typing import NamedTuple

from .._runtime.jit import inline, inner
from .._runtime.lanes import WIDTH, Pointer, exp2, load, maximum, pointer, store
from .likelihood import Series
from .outliers import MIN_RELATIVE_CUTOFF

# A rejected row has this weight in a pilot, so that its leverage gives the curve's variance there.
MIN_WEIGHT = 1e-12

_MEAN_TO_SD = math.sqrt(math.pi / 2)  # This is σ over the mean absolute value of normal noise.
# σ(x) is a two-sided exponential mean, whose time constant is this many rows plus this fraction of
# all rows. With one σ for the whole curve, the error under uneven noise is three times as large.
_MIN_SCALE_WINDOW, _SCALE_WINDOW_FRACTION = 20.0, 0.04
_GLOBAL_SCALE_ROWS = 2.0  # The whole curve's σ counts as this many rows in each local mean.
_FADE_CUTOFF = 2.5  # At a z of 3, the curve stays among the clouds when they lower half the rows.
# An outlier's z has the Lomax density a/(a + z)² of this scale a, times a logistic onset around
# this z, of this slope. The heavy tail suits peaks of any height, and the onset keeps the outliers
# distinct from the noise.
_OUTLIER_SCALE, _ONSET_Z, _ONSET_SLOPE = 4.0, 1.5, 3.0
_MIN_Z, _MAX_Z = -8.0, 12.0  # Beyond these, a row's state is certain.
# These are P(outlier | clean row before) and P(outlier | outlier before), from which EM starts.
INITIAL_TRANSITIONS = 0.05, 0.6
_EM_STEP_COUNT = 3
_LOG2_E = 1 / math.log(2)
_CERTAINTY_MARGIN = 0.1  # A probability this near to 0 or 1 gives a weight of exactly 0 or 1.
# A peak's tail hides in the noise for about this multiple of the rows that its flank takes to rise
# to `_RISE_Z`, and at most for a fraction of the peak's visible length. Without a taper there, the
# tails lift the curve, and the error under broad peaks is two to five times as large.
_TAPER_PER_RISE, _RISE_Z, _MAX_TAPER_FRACTION = 3.0, 8.0, 0.4
# A row 1σ or more below the curve keeps this weight in a taper, as it shows that the curve is too
# high there. That offsets the tails, and lowers the mean error on spectra by about 10%.
_MIN_TAPER_BELOW = 0.3


class Errors(NamedTuple):
    """Pointers to the leave-one-out residuals of a pilot curve and their standard deviations."""

    values: Pointer
    scales: Pointer


@inner
def standardise_errors(
    rows: Series, weights: Pointer, rounding_sd: float, errors: Errors, workspace: Pointer
) -> None:
    """Replace the leverages in `errors.scales`, of a pilot with the weights `rows.w * weights`.

    An error has the variance σ²/w, plus that of the other rows' prediction, which is
    σ²·h/((1 − h)·w·weight) at a leverage of h. That widens the tolerance where the curve is
    extrapolated. An undefined error is set to 0. `workspace` has three values for each row.
    """
    (_, y, w, n), (values, scales) = rows, errors
    sizes, sums, counts = workspace, pointer(workspace, n), pointer(workspace, 2 * n)
    for i in range(n):
        clean_part = weights[i] * max(1 - scales[i], 1e-15)
        scales[i] = math.sqrt((clean_part + max(scales[i], 0.0)) / (clean_part * w[i]))
    for i in range(n):
        values[i] = values[i] if abs(values[i]) < math.inf else 0.0
    magnitude = 0.0
    for i in range(n):
        precision = 1 / scales[i]
        sizes[i] = max(-values[i], 0.0) * precision
        magnitude += abs(y[i] - values[i]) * precision
    _average_nonzero(sizes, n, sums, counts)
    min_scale = max(MIN_RELATIVE_CUTOFF * magnitude / n, 1e-200)
    for i in range(n):
        scales[i] = max(scales[i] * max(_MEAN_TO_SD * sizes[i], min_scale), rounding_sd)


@inner
def estimate_rounding_sd(y: Pointer, n: int) -> float:
    """Return step·√(p(1 − p)), where y changes at a fraction p of the rows, by at least `step`.

    It is 0 unless y repeats. As a lower limit of σ, it keeps the curve from settling on the lowest
    level of counts or rounded readings, where the rows below it would show no noise.
    """
    step, change_count = math.inf, 0
    for i in range(n - 1):
        change = abs(y[i + 1] - y[i])
        step, change_count = min(step, change) if change else step, change_count + (change > 0)
    fraction = change_count / (n - 1)
    return step * math.sqrt(fraction * (1 - fraction)) if change_count else 0.0


@inline
def _average_nonzero(sizes: Pointer, n: int, sums: Pointer, counts: Pointer) -> None:
    """Replace each of `sizes` by a local mean of those that are not 0."""
    decay = 1 - 1 / (_MIN_SCALE_WINDOW + _SCALE_WINDOW_FRACTION * n)
    size_sum = count = total = total_count = 0.0
    for i in range(n):
        size_sum, count = decay * size_sum + sizes[i], decay * count + (sizes[i] > 0)
        total, total_count = total + sizes[i], total_count + (sizes[i] > 0)
        sums[i], counts[i] = size_sum, count
    prior_sum = _GLOBAL_SCALE_ROWS * total / max(total_count, 1.0)
    size_sum = count = 0.0
    for i in range(n - 1, -1, -1):
        mean = (sums[i] + size_sum + prior_sum) / (counts[i] + count + _GLOBAL_SCALE_ROWS)
        size_sum, count = decay * (size_sum + sizes[i]), decay * (count + (sizes[i] > 0))
        sizes[i] = mean


@inner
def fade_rows(errors: Errors, n: int, out: Pointer) -> None:
    """Write bisquare weights for the positive errors, and 1 for the others."""
    for i in range(n):
        ratio = min(max(errors.values[i] / (_FADE_CUTOFF * errors.scales[i]), 0.0), 1.0)
        out[i] = max((1 - ratio * ratio) * (1 - ratio * ratio), MIN_WEIGHT)


@inner
def classify_rows(
    errors: Errors, n: int, transitions: tuple[float, float], is_periodic: bool, out: Pointer,
    workspace: Pointer,
) -> tuple[float, float]:  # fmt: skip
    """Write the rows' weights, from `MIN_WEIGHT` to 1, and return the new `transitions`.

    `workspace` has 2·(n + WIDTH) values.
    """
    z_scores, ratios = workspace, pointer(workspace, n + WIDTH)
    for i in range(n):
        z_scores[i] = min(max(errors.values[i] / errors.scales[i], _MIN_Z), _MAX_Z)
    for i in range(0, n, WIDTH):  # The lanes beyond n are never read.
        z = load(z_scores, i)
        onset = 1.0 + exp2(_LOG2_E * _ONSET_SLOPE * (_ONSET_Z - z))
        shifted = _OUTLIER_SCALE + maximum(z, 0.0)
        density = _OUTLIER_SCALE / (shifted * shifted * onset)
        store(ratios, i, density * math.sqrt(2 * math.pi) * exp2(_LOG2_E / 2 * z * z))
    # `out` holds each row's probability of being an outlier, and then its weight.
    entry, persistence = transitions
    for _ in range(_EM_STEP_COUNT):
        entry, persistence = _run_em_step(ratios, n, entry, persistence, out)
    for i in range(n):
        out[i] = min((1 - _CERTAINTY_MARGIN - out[i]) / (1 - 2 * _CERTAINTY_MARGIN), 1.0)
    # The difference is the lag-one correlation of the states. It is 0 for independent clouds.
    _taper_tails(out, z_scores, n, persistence - entry, is_periodic, ratios)
    return entry, persistence


@inner
def _run_em_step(
    ratios: Pointer, n: int, entry: float, persistence: float, out: Pointer
) -> tuple[float, float]:
    """Run the forward-backward algorithm, and return new transition probabilities.

    `ratios` holds each row's likelihood as an outlier over that as a clean row, and `out` receives
    its posterior probability of being an outlier. Pseudo-counts keep the results inside (0, 1).
    """
    predicted = entry / (entry + 1 - persistence)
    for i in range(n):
        odds = predicted * ratios[i]
        out[i] = odds / (odds + (1 - predicted))
        predicted = entry + (persistence - entry) * out[i]
    entry_count = persistence_count = outlier_count = 0.0
    for i in range(n - 2, -1, -1):
        filtered, following = out[i], out[i + 1]
        predicted = entry + (persistence - entry) * filtered
        both = following * (filtered * persistence / predicted)
        out[i] = both + (1 - following) * (filtered * (1 - persistence) / (1 - predicted))
        entry_count += following - both
        persistence_count, outlier_count = persistence_count + both, outlier_count + out[i]
    entry = (entry_count + 0.01) / (n - outlier_count + 1)
    return entry, max((persistence_count + 0.5) / (outlier_count + 1), entry)


@inner
def _taper_tails(
    weights: Pointer, z_scores: Pointer, n: int, correlation: float, is_periodic: bool,
    factors: Pointer,
) -> None:  # fmt: skip
    """Lower the weights beside each run of outliers, in proportion to the states' `correlation`.

    A run that reaches an end may be a steep baseline, so its neighbours keep their weights.
    """
    for i in range(n):
        factors[i] = 1.0
    length = 0
    for stop in range(n + 1):
        if stop < n and weights[stop] < 0.5:
            length += 1
            continue
        if length and (is_periodic or length < stop < n):
            for edge, outward in ((stop - length, -1), (stop - 1, 1)):
                rise = 1
                while rise < length and z_scores[edge - outward * (rise - 1)] < _RISE_Z:
                    rise += 1
                radius = correlation * min(_MAX_TAPER_FRACTION * length, _TAPER_PER_RISE * rise)
                for distance in range(1, int(radius) + 1):
                    row = edge + outward * distance
                    if is_periodic or 0 <= row < n:
                        factor = (distance / radius) * (distance / radius)
                        factors[row % n] = min(factors[row % n], factor)
        length = 0
    for i in range(n):
        min_factor = _MIN_TAPER_BELOW * min(-z_scores[i], 1.0)
        weights[i] = max(weights[i] * max(factors[i], min_factor), MIN_WEIGHT)
