"""The time of a fit with `period`, over that of a fit to the same rows without it."""

from functools import partial

import numpy as np
import pytest

import fastsmooth as fs

FIXED_SMOOTHING = {
    "nadaraya_watson": {"bandwidth": 0.02},
    "local_polynomial": {"bandwidth": 0.02},
    "loess": {"span": 0.1},
    "smoothing_spline": {"lam": 1e-3},
}


def measure_period_ratio(measure_seconds, method, x, y, **options):
    fit = partial(getattr(fs, method), x, y, **options)
    return measure_seconds(lambda: fit(period=1.0).fitted) / measure_seconds(lambda: fit().fitted)


@pytest.mark.parametrize("n", [500, 20_000, 1_000_000])
@pytest.mark.parametrize("smoothing", ["automatic", "given"])
@pytest.mark.parametrize("method", FIXED_SMOOTHING)
def test_period_overhead(measure_seconds, record_measurement, method, smoothing, n):
    rng = np.random.default_rng(0)
    x = rng.random(n)
    y = np.sin(2 * np.pi * x) + 0.5 * np.cos(6 * np.pi * x) + 0.3 * rng.standard_normal(n)
    options = FIXED_SMOOTHING[method] if smoothing == "given" else {}
    name = f"`{method}`, {smoothing} smoothing, n = {n:,}: time with a period over without"
    record_measurement(name, measure_period_ratio(measure_seconds, method, x, y, **options), "×", 2)


@pytest.mark.parametrize("method", FIXED_SMOOTHING)
def test_period_overhead_on_sorted_rows(measure_seconds, record_measurement, method):
    """Only the periodic fit needs a sort, because x modulo the period is not sorted."""
    x = np.arange(1_000_000) * (np.pi * 1e-5)
    y = np.sin(2 * np.pi * x) + 0.3 * np.random.default_rng(0).standard_normal(len(x))
    name = f"`{method}`, automatic, 1e6 rows in order over 31 periods: with a period over without"
    record_measurement(name, measure_period_ratio(measure_seconds, method, x, y), "×", 2)
