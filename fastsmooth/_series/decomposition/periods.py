"""Propose periods from a periodogram, and choose each season's harmonics.

A candidate is a peak of the periodogram, a conventional period, or the lag of the largest
autocorrelation. Its *evidence* sums, over its first harmonics, the log likelihood ratio of a peak.
Its *threshold* is the gain in log likelihood that it needs, which grows with the number of like
periods that noise could have favoured.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from .model import NYQUIST_TOLERANCE, Season, Seasons
from .periodogram import Periodogram

# A period's evidence comes from this many harmonics. A shorter period among them is part of its
# season, but the seventh is not, so that a day stays apart from its week.
LEADING_COUNT = 6
_BASE_THRESHOLD = 5.5  # This is for a conventional period. `benchmarks/seasonal.py` tests noise.
_MIN_CYCLES, _MIN_CONVENTIONAL_CYCLES = 2.9, 1.9
RESOLVED_CYCLES = 8  # With fewer cycles, the harmonics merge with each other and with the trend.
_MIN_PEAK_RATIO, _MAX_PEAK_COUNT = 5.0, 8
_STRONG_EVIDENCE = 6.0
# Beside a season, an unconventional period needs this fraction of its largest harmonic's variance.
# Weaker peaks are the season's own remote harmonics and sidebands, as in electricity demand.
_MIN_VARIANCE_FRACTION = 0.005
_FREQUENCY_ERROR = 0.8  # In Fourier steps, this over √ratio is the standard error of a peak.
# A peak within the first of these Fourier steps of a conventional period is that period. Within
# the second, both are candidates.
_SNAP_DISTANCE, _RIVAL_DISTANCE = 0.12, 1.5
# A harmonic accounts for the peaks within this many Fourier steps, or this fraction of the
# fundamental. The fraction covers two sidebands of a week whose shape changes through the year.
_MASK_STEPS, _MASK_FRACTION = 2.5, 0.05
# A season has all harmonics up to the first count, or up to the second if the series is too short
# to resolve them. It has higher ones only if the periodogram shows them, until all seasons
# together have the third count.
_MIN_HARMONIC_COUNT, _UNRESOLVED_HARMONIC_COUNT, MAX_HARMONIC_COUNT = 3, 26, 72
_MAX_UNRESOLVED_PERIOD = 2 * _UNRESOLVED_HARMONIC_COUNT + 1
_FULL_SEASON_PERIOD = 13  # A season of at most this period has every harmonic.
MAX_HARMONIC = 200
_HARMONIC_RATIO = 3.0  # A run of harmonics is kept while its mean ratio exceeds this.
_ISOLATED_HARMONIC_RATIO = 12.0
_PROMINENCE = 5.0  # A harmonic with this multiple of its neighbours' power starts its own season.


class Candidate(NamedTuple):
    period: float
    threshold: float
    evidence: float = 0.0


def _count_harmonics(period: float) -> int:
    """Return the number of harmonics up to Nyquist's frequency, and at least 1."""
    return max(int(min(period / 2 * (1 + NYQUIST_TOLERANCE), MAX_HARMONIC)), 1)


def is_harmonic(period: float, longer: float, size: int) -> bool:
    """Return whether `period` is a leading harmonic of `longer`, to within one Fourier step."""
    harmonic = round(longer / period)
    return 1 <= harmonic <= LEADING_COUNT and abs(1 / period - harmonic / longer) * size < 1


def _find_prominent_multiples(harmonics: Ints, power: Floats, ratios: Floats) -> np.ndarray:
    """Return a mask of the multiples of the first high harmonic that dominates its neighbours."""
    for index in np.flatnonzero((ratios > _ISOLATED_HARMONIC_RATIO) & (harmonics > LEADING_COUNT)):
        neighbours = np.delete(power[index - 2 : index + 3], 2)
        if power[index] > _PROMINENCE * neighbours.max():
            return harmonics % harmonics[index] == 0
    return np.zeros(len(harmonics), bool)


def make_seasons(
    periodogram: Periodogram, periods: Sequence[float], *, is_final: bool = True
) -> Seasons:
    """Return a season for each of the ascending `periods`. A shared harmonic goes to the first.

    Unless `is_final`, a season omits the harmonics that look like another season.
    """
    seasons: list[Season] = []
    size = periodogram.size
    for period in periods:
        harmonics = np.arange(1, _count_harmonics(period) + 1)
        frequencies = harmonics / period
        is_free = np.ones(len(harmonics), bool)
        for other in seasons:
            multiples = np.rint(frequencies * other.period)
            is_free &= np.abs(frequencies - multiples / other.period) * size > 0.5
            is_free |= multiples == 0
        is_free[0] = True
        is_kept = is_free
        if period > _FULL_SEASON_PERIOD:
            indices = periodogram.get_indices(frequencies)
            ratios = periodogram.ratios[indices] * is_free
            if not is_final:
                is_free &= ~_find_prominent_multiples(harmonics, periodogram.power[indices], ratios)
            excess = (np.minimum(ratios, _ISOLATED_HARMONIC_RATIO) - _HARMONIC_RATIO) * is_free
            count = max(int(excess.cumsum().argmax()) + 2, _MIN_HARMONIC_COUNT)
            is_resolved = size >= RESOLVED_CYCLES * period
            if not is_resolved and period <= _MAX_UNRESOLVED_PERIOD:
                count = _UNRESOLVED_HARMONIC_COUNT
            elif not is_resolved:
                count = max(count, 2 * LEADING_COUNT)
            is_isolated = (ratios > _ISOLATED_HARMONIC_RATIO) & (is_final or is_resolved)
            is_kept = is_free & ((harmonics <= count) | is_isolated & (harmonics <= 3 * count))
        capacity = MAX_HARMONIC_COUNT - sum(len(other.harmonics) for other in seasons)
        seasons.append(Season(period, harmonics[is_kept][: max(capacity, 2 * LEADING_COUNT)]))
    return tuple(seasons)


def _mask_ratios(periodogram: Periodogram, seasons: Seasons) -> Floats:
    """Return the periodogram's ratios, with zeros where the trend or a season explains them."""
    ratios, spacing = periodogram.ratios.copy(), periodogram.frequencies[1]
    ratios[: math.ceil(_MIN_CONVENTIONAL_CYCLES / periodogram.size / spacing) - 1] = ratios[0] = 0.0
    for period, harmonics in seasons:
        radius = max(_MASK_STEPS / periodogram.size, _MASK_FRACTION / period) / spacing
        for centre in (harmonics / (period * spacing)).tolist():
            ratios[max(math.ceil(centre - radius), 0) : int(centre + radius) + 1] = 0.0
    return ratios


def _locate_peaks(
    periodogram: Periodogram, ratios: Floats, seasons: Seasons
) -> tuple[Floats, Floats]:
    """Return the strongest peaks' frequencies and standard errors, both in Fourier steps."""
    power = np.append(periodogram.power, periodogram.power[-2])  # It is even about Nyquist's.
    indices = np.flatnonzero(ratios > _MIN_PEAK_RATIO)
    is_peak = (power[indices] > power[indices - 1]) & (power[indices] >= power[indices + 1])
    if seasons:
        lines = periodogram.get_indices(np.concatenate([s.harmonics / s.period for s in seasons]))
        min_variance = _MIN_VARIANCE_FRACTION * periodogram.compute_level_power(lines).max()
        is_peak &= periodogram.compute_level_power(indices) > min_variance
    indices = indices[is_peak]
    indices = indices[np.argsort(-ratios[indices])[: _MAX_PEAK_COUNT * LEADING_COUNT]]
    below, centre, above = np.log(power[indices + np.array([[-1], [0], [1]])])
    offsets = (above - below) / np.maximum(4 * centre - 2 * (above + below), 1e-12)
    peaks = (indices + offsets) * (periodogram.frequencies[1] * periodogram.size)
    # Each peak's harmonics refine it, with weights that are their precisions.
    leading, precisions = peaks[:_MAX_PEAK_COUNT, None], ratios[indices] / _FREQUENCY_ERROR**2
    harmonics = np.rint(peaks / leading).clip(1, LEADING_COUNT)
    tolerances = 3 * np.sqrt(1 / precisions + harmonics**2 / precisions[:_MAX_PEAK_COUNT, None])
    is_match = np.abs(peaks - harmonics * leading) < np.minimum(tolerances + _SNAP_DISTANCE, 1.5)
    weights = is_match * precisions * harmonics
    totals = (weights * harmonics).sum(axis=1)
    return weights @ peaks / totals, totals**-0.5


def _find_repeat_lag(periodogram: Periodogram, ratios: Floats) -> int | None:
    """Return the lag of the largest autocorrelation of the whitened series, if it is large."""
    correlations = np.fft.irfft(ratios)[: int(periodogram.size / _MIN_CYCLES) + 1]
    if len(correlations) < 4:
        return None
    lag = int(correlations[3:].argmax()) + 3
    return lag if correlations[lag] * math.sqrt(periodogram.size) > 2.5 * correlations[0] else None


def propose_periods(
    periodogram: Periodogram, seasons: Seasons, conventional: Sequence[float]
) -> list[Candidate]:
    """Return the candidates for one more season, the most promising first."""
    ratios, size = _mask_ratios(periodogram, seasons), periodogram.size
    free_threshold = _BASE_THRESHOLD + math.log(size)
    conventional = [p for p in conventional if 2 <= p <= size / _MIN_CONVENTIONAL_CYCLES]
    thresholds = dict.fromkeys(conventional, _BASE_THRESHOLD)

    def add_integer(period: int) -> None:
        if all(abs(size / period - size / other) > _SNAP_DISTANCE for other in conventional):
            thresholds[float(period)] = min(
                _BASE_THRESHOLD + 0.5 + math.log(period), free_threshold
            )

    peaks, errors = _locate_peaks(periodogram, ratios, seasons)
    distances = np.abs(peaks[:, None] - size / np.array([*conventional, math.inf]))
    for peak, error, row in zip(peaks.tolist(), errors.tolist(), distances.tolist(), strict=True):
        distance = min(row)
        if distance < min(max(_SNAP_DISTANCE, 3 * error), _RIVAL_DISTANCE):
            # Of two conventional periods such as 365 and 365.25, the nearer one is the candidate.
            for period, other_distance in zip(conventional, row, strict=False):
                if distance < other_distance < distance + 2 * _SNAP_DISTANCE:
                    thresholds.pop(period, None)
            continue
        if peak < _MIN_CYCLES:
            continue
        distance = abs(size / (integer := max(round(size / peak), 2)) - peak)
        if distance < max(2 * _SNAP_DISTANCE, 3 * error):
            add_integer(integer)
        if distance > 3 * error or float(integer) not in thresholds:
            thresholds[max(size / peak, 2.0)] = free_threshold
    lag = None if seasons else _find_repeat_lag(periodogram, ratios)
    if lag:  # If its fundamental is a resolved peak, that peak is the better estimate of it.
        is_peak = ratios[periodogram.get_indices(np.array(1 / lag))] > _ISOLATED_HARMONIC_RATIO
        if size < RESOLVED_CYCLES * lag or not is_peak:
            add_integer(lag)

    periods, harmonics = np.array(list(thresholds)), np.arange(1, LEADING_COUNT + 1)
    indices = periodogram.get_indices(harmonics / periods[:, None])
    # Power that is higher one Fourier step below is the flank of the trend, and not a peak.
    flanks = periodogram.get_indices(harmonics / periods[:, None] - 1 / size)
    is_peak = periodogram.power[indices] > periodogram.power[flanks]
    peak_ratios = np.maximum(ratios[indices] * is_peak, 1.0)
    terms = peak_ratios - 1 - np.log(peak_ratios)
    ranked = []
    for (period, threshold), row in zip(thresholds.items(), terms.tolist(), strict=True):
        evidence = sum(row)
        # The periodogram cannot show a spiky season of few cycles, so only a fit can reject it.
        is_unresolved = size < RESOLVED_CYCLES * period and not seasons
        max_period = min(max(size / _MIN_CYCLES, _FULL_SEASON_PERIOD), _MAX_UNRESOLVED_PERIOD)
        is_usual = period in conventional and period <= max_period
        is_untestable = is_unresolved and (period == lag or is_usual)
        if evidence < threshold / 2 - 1 and not is_untestable:
            continue
        if any(is_harmonic(period, season.period, size) for season in seasons):
            continue
        # Without its fundamental, a period must have several harmonics, or be conventional.
        strong = [h for h, term in enumerate(row, 1) if term > _STRONG_EVIDENCE]
        rank = evidence - threshold
        if strong and strong[0] > 1:
            is_plausible = math.gcd(*strong) == 1 and (len(strong) > 2 or period in conventional)
            rank = rank if is_plausible else min(rank, max(row)) - 2 * _STRONG_EVIDENCE
        ranked.append((rank, Candidate(period, threshold, evidence)))
    return [candidate for _, candidate in sorted(ranked, reverse=True)]


def has_rival(candidates: Sequence[Candidate], size: int) -> bool:
    """Return whether another candidate is so near the first that only a fit can separate them."""
    first = candidates[0]
    return any(
        abs(size / other.period - size / first.period) < _RIVAL_DISTANCE
        and other.threshold < first.threshold
        for other in candidates[1:]
    )
