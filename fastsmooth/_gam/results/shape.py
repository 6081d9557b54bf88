"""The shape of the noise and the range of y, for prediction intervals."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..families import Family, NewRows
from ..families.base import LIMIT_SIGNS
from ..fitting.scale import compute_kept_fraction

QUANTILE_COUNT = 33  # These lie at even steps of the normal score, with the median in the middle.
_TAIL_STEPS = 5  # The outermost quantile and the one this far inside it define a tail.
# The residuals are counted between the limits of the family's own intervals at these levels.
_TEST_LEVELS = np.array([0.0, 0.5, 0.8, 0.95])
_MIN_STATISTIC = 10.0  # Under the family's shape, the G statistic has about 5 degrees of freedom.
# An extreme value that this fraction of the rows share, and at least 3, is the end of a scale.
_MIN_TIED_FRACTION = 0.05
_MIN_TIED_COUNT = 3
_NATURAL_MAXIMA = (1.0, 100.0)  # These bound proportions and percentages.
# A bound is certain if normal noise would have put this many rows beyond it. The chance of seeing
# none is then under 1%.
_MIN_EXPECTED_CROSSINGS = 5.0


class Shape(NamedTuple):
    """The quantiles of the standardised residuals."""

    weight: float  # of these quantiles, against the family's own
    max_score: float  # The quantiles lie at normal scores from −max_score to max_score.
    quantiles: Floats

    def compute_limits(
        self, mu: Floats, mu_error: Floats, sd: Floats, critical_value: Floats | float
    ) -> Floats:
        """Return the limits for noise of standard deviation `sd`, beside a normal error in `mu`."""
        scores = np.linspace(-self.max_score, self.max_score, QUANTILE_COUNT)
        median = self.quantiles[QUANTILE_COUNT // 2]
        distances = []
        for quantiles in (median - self.quantiles[::-1], self.quantiles - median):
            # Beyond the rows, a tail is exponential, and so linear in the squared score.
            inner = -1 - _TAIL_STEPS
            slope = (quantiles[-1] - quantiles[inner]) / (scores[-1] ** 2 - scores[inner] ** 2)
            tail = slope * np.maximum(critical_value**2 - self.max_score**2, 0.0)
            distances.append(sd * (np.interp(critical_value, scores, quantiles) + tail))
        return mu + sd * median + LIMIT_SIGNS * np.hypot(distances, critical_value * mu_error)


def estimate_shape(
    family: Family, mu: Floats, residuals: Floats, sigma: Floats, sd: Floats, design_effect: float
) -> Shape | None:
    """Return the shape of the `residuals`, or None if it agrees with the family's.

    `sigma` is the root of each row's dispersion, and `sd` is the standard deviation of its noise.
    """
    row_count = len(mu)
    counts_below, probabilities = [0, row_count], [0.0, 1.0]
    for level in _TEST_LEVELS:
        critical_value = scipy.special.ndtri((1 + level) / 2)
        rows = NewRows(mu, np.zeros(row_count), sigma, critical_value)
        limits = family.compute_prediction_interval(rows, level)
        counts_below += np.count_nonzero(mu + residuals < limits, axis=1).tolist()
        probabilities += [(1 - level) / 2, (1 + level) / 2]
    observed, expected = np.diff(sorted(counts_below)), row_count * np.diff(sorted(probabilities))
    statistic = 2 * scipy.special.rel_entr(observed, expected).sum() / design_effect
    if not (weight := compute_kept_fraction(float(statistic), _MIN_STATISTIC)):
        return None
    # A new row exceeds the k-th largest of n with the probability k/(n + 1).
    max_score = -float(scipy.special.ndtri(1 / (row_count + 1)))
    levels = scipy.special.ndtr(np.linspace(-max_score, max_score, QUANTILE_COUNT))
    quantiles = np.quantile(residuals / sd, levels, method="weibull")
    return Shape(weight, max_score, np.maximum.accumulate(quantiles))


class Bound(NamedTuple):
    """A value that y does not cross, in internal units."""

    value: float
    # An uncertain bound is ignored where the mean lies beyond this, as a trend may cross it there.
    max_mean: float | None


def estimate_bounds(
    y: Floats, y_range: Floats, y_offset: float, mu: Floats, sd: Floats
) -> tuple[Bound | None, Bound | None]:
    """Return the lower and the upper bound of y, from some rows and the range of all.

    A bound is an extreme value that many rows share. Otherwise it is 0 if y has one sign, and 1 or
    100 if y lies from 0 to that. The means `mu` and the standard deviations `sd` say how certain.
    """
    minimum, maximum = y_range + y_offset
    maxima = (0.0, *_NATURAL_MAXIMA) if minimum >= 0 else (0.0,)
    natural_bounds = (
        0.0 if minimum >= 0 else None,
        next((value for value in maxima if maximum <= value), None),
    )
    bounds: list[Bound | None] = []
    for sign, extreme, natural in zip((-1, 1), y_range, natural_bounds, strict=True):
        if np.count_nonzero(y == extreme) >= max(_MIN_TIED_FRACTION * len(y), _MIN_TIED_COUNT):
            value = float(extreme)
        elif natural is not None:
            value = natural - y_offset
        else:
            bounds.append(None)
            continue
        crossing_count = scipy.special.ndtr(sign * (mu - value) / sd).sum()
        halfway = (value + sign * float((sign * mu).max())) / 2
        is_certain = crossing_count >= _MIN_EXPECTED_CROSSINGS or sign * (halfway - value) >= 0
        bounds.append(Bound(value, None if is_certain else halfway))
    return bounds[0], bounds[1]


def apply_bounds(limits: Floats, mu: Floats, lower: Bound | None, upper: Bound | None) -> Floats:
    """Return the `limits` within the bounds.

    Where `mu` itself is beyond a bound, the interval first moves with it to that bound.
    """
    for sign, bound in (-1, lower), (1, upper):
        if bound is not None:
            shifted = limits - sign * np.maximum(sign * (mu - bound.value), 0.0)
            clipped = sign * np.minimum(sign * shifted, sign * bound.value)
            is_ignored = bound.max_mean is not None and sign * (mu - bound.max_mean) > 0
            limits = np.where(is_ignored, limits, clipped)
    return limits
