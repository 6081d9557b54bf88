"""Check whether neighbouring rows share their noise, and remove what they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from ..._data.curves import Curves
from ..._data.medians import compute_median
from ..._data.statistics import compute_statistics
from ..._data.text import format_value
from ..._noise.model import estimate_noise
from ..._runtime.jit import Floats, Ints
from ..plotting import Predictor
from .patterns import centre_columns, make_cosines
from .records import SIGNIFICANCE_LEVEL, Finding, Remedies, Series, format_p_value

_MIN_PAIR_COUNT = 10
_MIN_REGULAR_FRACTION = 0.9  # A regular series has this fraction of its gaps near the median gap.
_GAP_TOLERANCE = 0.12  # Months differ by up to a tenth.
# A correlation of 0.1 makes standard errors 10% too small. A modelled one is shrunk and imprecise,
# so it must fall further short.
_MIN_CORRELATION, _MIN_EXCESS_CORRELATION = 0.1, 0.3
_MAX_CORRELATION = 0.98
# A missed bend also makes neighbours alike, so a cosine is first removed for each of these rows.
_ROWS_PER_COSINE, _MAX_COSINE_COUNT = 20, 12
_MIN_CYCLE_COUNT = 6  # Fewer repeats are a pattern, not a cycle.
_MIN_CYCLE_FRACTION = 0.02  # of the variance
_OVERSAMPLING = 4
_NEIGHBOUR_STEPS = np.arange(2, 14)  # These are Fourier frequencies to each side of a peak.


class SeriesResult(NamedTuple):
    findings: list[Finding]
    correlations: Floats  # These whiten the residuals: one for each row, in the series' order.


def _is_regular(times: Floats) -> bool:
    """Return whether the ascending `times` are nearly evenly spaced."""
    gaps = times[1:] - times[:-1]
    median = compute_median(gaps)
    typical_count = int(np.count_nonzero(abs(gaps - median) < _GAP_TOLERANCE * median))
    return typical_count / len(gaps) >= _MIN_REGULAR_FRACTION


def find_series(predictors: Sequence[Predictor], input_indices: Ints, y: Floats) -> Series | None:
    """Return the order of a column of times or of regular numbers, or else that of the input."""
    for predictor in sorted(predictors, key=lambda predictor: predictor.axis.kind not in "mM"):
        if not predictor.axis.levels:
            times = np.sort(predictor.x)
            is_time = predictor.axis.kind in "mM" and np.diff(times).all()
            if is_time or _is_regular(times):
                return Series(predictor.x.argsort(kind="stable"), predictor)
    order = input_indices.argsort()
    steps = np.diff(y[order])
    return Series(order) if steps.min() < 0 < steps.max() else None  # A sort by y is no series.


def _lag_values(values: Floats) -> Floats:
    """Return each value's predecessor. The first gets the last."""
    return np.concatenate([values[-1:], values[:-1]])


def whiten_series(values: Floats, correlations: Floats) -> Floats:
    """Return the innovations of AR(1) `values`, given each one's correlation with the last."""
    return (values - correlations * _lag_values(values)) / np.sqrt(1 - correlations**2)


def check_series(series: Series, residuals: Floats, remedies: Remedies) -> SeriesResult:
    """Check the correlation of neighbours, and look for a cycle."""
    e, n = residuals[series.order], len(series.order)
    modelled = np.minimum(series.correlations, np.full(n, _MAX_CORRELATION))
    times = None if series.predictor is None else series.predictor.x[series.order]
    is_linked = np.ones(n, bool) if times is None else times > _lag_values(times)
    is_linked &= (modelled > 0) | ~modelled.any()
    is_linked[0] = False
    modelled = modelled * is_linked
    if np.count_nonzero(is_linked) < _MIN_PAIR_COUNT:
        return SeriesResult([], modelled)

    cosine_count = min(n // _ROWS_PER_COSINE, _MAX_COSINE_COUNT)
    cosines = make_cosines((np.arange(n) + 0.5) / n, cosine_count)  # They are orthogonal.
    detrended = centre_columns(e) - cosines @ (2 / n * (e @ cosines))
    products = (detrended * _lag_values(detrended))[is_linked]
    r, p, total = 0.0, 1.0, float(np.add.reduce(products))
    if np.count_nonzero(products):
        r = total / len(products) / float(detrended @ detrended / n)
        p = float(ndtr(-total / np.sqrt(products @ products)))
    rho = compute_median(modelled[is_linked])
    is_found = p < SIGNIFICANCE_LEVEL and r - rho > (
        _MIN_EXCESS_CORRELATION if rho else _MIN_CORRELATION
    )
    where = "in the input" if series.predictor is None else f"along {series.predictor.name}"
    observation = f"Neighbouring residuals {where} have a correlation of {r:.2f}"
    if is_found:
        consequence = f"above the model's {rho:.2f}" if rho else "so errors may be too small"
        finding = remedies.correlation.make_finding(
            f"{observation} ({format_p_value(p)}), {consequence}."
        )
    elif rho:
        finding = Finding(f"{observation}, and the model allows for {rho:.2f}.")
    elif (hidden := _estimate_absorbed_correlation(series, e)) > _MIN_EXCESS_CORRELATION:
        finding = remedies.correlation.make_finding(
            f"The noise {where} has a correlation of about {hidden:.2f}, which the curve follows "
            "as if it were signal."
        )
    else:
        finding = Finding(f"{observation}, which is no cause for concern.")

    # What is removed is as much as the residuals show, so that no other check reports it again.
    correlations = modelled
    if p < SIGNIFICANCE_LEVEL and r > rho:
        correlations = np.where(is_linked, min(r + cosine_count / n, _MAX_CORRELATION), 0.0)
    findings = [finding]
    if series.predictor is not None and times is not None and _is_regular(times):
        findings += _check_cycle(
            series.predictor, times, whiten_series(detrended, correlations), remedies
        )
    return SeriesResult(findings, correlations)


def _estimate_absorbed_correlation(series: Series, residuals: Floats) -> float:
    """Return the smoothers' estimate of the correlation, which takes no trend for granted."""
    if series.trend is None or series.predictor is None:
        return 0.0
    times, y = series.predictor.x[series.order], series.trend[series.order] + residuals
    curves = Curves((times - times[0]) / np.ptp(times), y, np.ones(len(y)), np.array([0, len(y)]))
    statistics = compute_statistics(curves)
    estimate_noise(curves, statistics, None)
    return statistics["correlation"].item()


def _check_cycle(
    predictor: Predictor, times: Floats, innovations: Floats, remedies: Remedies
) -> list[Finding]:
    """Test the peak of the periodogram, whose ordinates are exponential for white noise."""
    n, gap = len(times), compute_median(np.diff(times))
    if n < 4 * _MIN_CYCLE_COUNT or not innovations.any():
        return []
    # A short run of missing rows keeps the phase, and so does not blur the peak.
    cells = np.rint(np.diff(times, prepend=times[0]) / gap).clip(0, n).cumsum().astype(int)
    if cells[-1] > 4 * n:
        return []
    length = _OVERSAMPLING << int(cells[-1]).bit_length()
    power = abs(np.fft.rfft(np.bincount(cells, innovations), length)) ** 2
    start = _MIN_CYCLE_COUNT * length // (cells[-1] + 1)
    peak = start + power[start:].argmax()
    fraction = 2 * power[peak] / (n * (innovations @ innovations))
    # The peak is compared with its neighbours, as noise that is not AR(1) has a broad hump instead.
    # Oversampling, and the noise that a fit absorbs, act like several times as many frequencies.
    steps = np.rint(_NEIGHBOUR_STEPS * length / (cells[-1] + 1)).astype(int)
    indices = np.concatenate([peak - steps, peak + steps])
    neighbours = power[indices[(indices >= start) & (indices < len(power))]]
    p = _OVERSAMPLING * cells[-1] * (1 + power[peak] / neighbours.sum()) ** -len(neighbours)
    if not p < SIGNIFICANCE_LEVEL or fraction < _MIN_CYCLE_FRACTION:
        return []
    name, period = (
        predictor.name,
        format_value(predictor.axis.decode_length(gap * length / peak), 4),
    )
    text = f"The residuals have a cycle of about {period} along {name} ({format_p_value(p)})."
    return [remedies.cycle.make_finding(text, f"spline({name!r}, period=)")]
