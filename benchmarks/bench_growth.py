"""How time and memory grow when a job has ten times its usual terms, levels, points or draws.

The sweep covers the rows. Each limit here is twice the growth that the job itself needs.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pytest

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor

from .memory import measure_peak_bytes

GROWTH_FACTOR = 10
MARGIN = 2
MIN_SECONDS = 0.03  # A shorter call is repeated, as the CPU clock may tick every 4 ms.


class Case(NamedTuple):
    build: Callable[[int], Callable[[], object]]  # from a size to the call that is measured
    usual_size: int
    time_power: float  # The job needs time in proportion to this power of the size.
    memory_power: float


CASES: dict[str, Case] = {}


def register_case(name, usual_size, time_power=1, memory_power=1):
    def add_case(build):
        CASES[name] = Case(build, usual_size, time_power, memory_power)
        return build

    return add_case


def simulate_table(row_count, column_count=1, level_count=1):
    """Return x, with labels in its last column, and y, to which each label adds an effect."""
    rng = np.random.default_rng(0)
    x, labels = rng.random((row_count, column_count)), np.arange(row_count) % level_count
    effects = rng.normal(0, 0.5, (2, level_count))[:, labels] * (level_count > 1)
    y = np.sin(6 * x[:, 0]) + effects[0] + effects[1] * x[:, 0] + rng.normal(0, 0.3, row_count)
    return np.c_[x, labels], y


def fit_and_summarise(x, y, **options):
    fit = fs.additive_model(x, y, **options)
    return fit.summary(), fit.interval(x[:100])


# Additive models. Dense coefficients need quadratic memory, and cubic time once they are many.


def build_splines(count, **options):
    x, y = simulate_table(2000, count)
    y = y > 0 if options.get("family") == "binomial" else y
    return partial(fit_and_summarise, x[:, :-1], y, **options)


register_case("spline terms", 4, 3, 2)(build_splines)
register_case("spline terms, binomial", 3, 3, 2)(partial(build_splines, family="binomial"))
register_case("spline terms, quantile", 3, 3, 2)(partial(build_splines, quantile=0.9))


@register_case("linear terms", 10, 2, 2)
def build_lines(count):
    x, y = simulate_table(2000, count)
    return partial(fit_and_summarise, x, y, terms=[*map(linear, range(count))])


@register_case("columns with missing values", 2, 3, 2)
def build_indicators(count):
    x, y = simulate_table(2000, count)
    x = np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.nan, x)[:, :-1]
    return partial(fit_and_summarise, x, y, nan_policy="indicator")


def build_term(make_terms, size, *, rows_per_level=0, level_count=1):
    level_count = size if rows_per_level else level_count
    x, y = simulate_table(max(2000, rows_per_level * size), 2, level_count)
    return partial(fit_and_summarise, x, y, terms=make_terms(size))


for name, usual_size, powers, make_terms in [
    ("knots of a spline", 40, (3, 2), lambda k: [spline(0, k=k)]),
    ("knots of a monotone spline", 15, (3, 2), lambda k: [spline(0, k=k, monotone="increasing")]),
    ("coefficients of a tensor", 50, (3, 2), lambda p: [tensor(0, 1, k=round(p**0.5))]),
    (
        "coefficients of a map",
        50,
        (3, 2),
        lambda p: [tensor(0, 1, k=round(p**0.5), isotropic=True)],
    ),
]:
    register_case(name, usual_size, *powers)(partial(build_term, make_terms))

for name, usual_size, powers, terms in [
    ("levels of a factor", 50, (3, 2), [spline(0), factor(2)]),
    ("levels with a spline each", 4, (3, 2), [spline(0, by=2)]),
    ("subjects with random intercepts", 1000, (1, 1), [spline(0), random(2)]),
    ("subjects with random slopes", 1000, (1, 1), [spline(0), random(2, slope=0)]),
    ("subjects with random curves", 300, (1, 1), [spline(0), spline(0, by=2, random=True)]),
]:
    build = partial(build_term, lambda _, terms=terms: terms, rows_per_level=10)
    register_case(name, usual_size, *powers)(build)


@register_case("`groups` of 10 rows", 500)
def build_groups(count):
    x, y = simulate_table(10 * count, 2, count)
    return partial(fit_and_summarise, x[:, :2], y, groups=x[:, 2])


@register_case("`groups` with random intercepts", 500)
def build_random_groups(count):
    x, y = simulate_table(10 * count, 2, count)
    return partial(fit_and_summarise, x, y, terms=[spline(0), random(2)], groups=2)


@register_case("`groups` in `linear_regression`", 2000)
def build_linear_groups(count):
    x, y = simulate_table(10 * count, 4, count)
    return lambda: fs.linear_regression(x[:, :4], y, groups=x[:, 4]).summary()


@register_case("Dask partitions, with a shuffle for `groups`", 2)
def build_partitions(count):
    x, y = simulate_table(60_000, 2, 3000)
    lazy = da.from_array(x, (len(x) // count, -1))
    return lambda: fs.additive_model(lazy, y, groups=2)


# Inference at many points.

FITS = {
    "spline": lambda x, y: fs.smoothing_spline(x, y),
    "LOESS": lambda x, y: fs.loess(x, y),
    "additive": lambda x, y: fs.additive_model(x, y),
}
QUERIES = {
    "points of a simultaneous band": (200, lambda fit, z: fit.interval(z, simultaneous=True)),
    "points of 200 draws": (500, lambda fit, z: fit.sample_curves(z, 200, rng=0)),
    "draws at 100 points": (1000, lambda fit, z: fit.sample_curves(np.linspace(0, 1, 100), len(z))),
    "contrasts": (1000, lambda fit, z: fit.compute_contrast(z, z[::-1])),
    "averaged contrasts": (1000, lambda fit, z: fit.compute_contrast(z, z / 2, average=True)),
    "integrals": (200, lambda fit, z: fit.compute_integral(z / 2, z)),
}


def build_query(make_fit, query, count):
    x, y = simulate_table(2000)
    return partial(query, make_fit(x[:, 0], y), np.linspace(0, 1, count))


for method, make_fit in FITS.items():
    for name, (usual_size, query) in QUERIES.items():
        register_case(f"{name}, {method}", usual_size)(partial(build_query, make_fit, query))


@register_case("peaks and crossings", 10)
def build_peaks(count):
    x = np.linspace(0, count, 40 * count)
    fit = fs.smoothing_spline(x, np.random.default_rng(0).normal(np.sin(2 * np.pi * x), 0.2))
    return lambda: (fit.find_peaks(), fit.find_crossings(0))


@register_case("points of a simultaneous band, random intercepts", 200)
def build_level_band(count):
    x, y = simulate_table(10 * count, 1, count)
    fit = fs.additive_model(x, y, terms=[spline(0), random(1)])
    return partial(fit.interval, x[:count], simultaneous=True)


@register_case("columns in `run_diagnostics`", 3, 3, 2)
def build_diagnostics(count):
    x, y = simulate_table(2000, count)
    return fs.additive_model(x[:, :-1], y).run_diagnostics


# Series, and many curves.


def simulate_seasons(row_count, periods):
    t = np.arange(float(row_count))
    signal = sum(np.sin(2 * np.pi * t / period) for period in periods) + t / row_count
    return t, np.random.default_rng(0).normal(signal, 0.3)


@register_case("length of a period", 24)
def build_long_period(period):
    return lambda: fs.decompose_series(*simulate_seasons(2400, [period]), periods=[period]).trend


@register_case("periods, capped at their limit of 8", 1, 3, 2)
def build_periods(count):
    periods = [7, 12, 17, 24, 31, 45, 60, 83][:count]
    return lambda: fs.decompose_series(*simulate_seasons(1000, periods), periods=periods).trend


@register_case("draws for all subjects", 200)
def build_level_draws(count):
    x, y = simulate_table(10 * count, 1, count)
    fit = fs.additive_model(x, y, terms=[spline(0), random(1, slope=0)])
    return partial(fit.sample_curves, x[:count], 100, rng=0)


@register_case("levels of a second random term", 30, 3, 2)
def build_crossed_levels(count):
    x, y = simulate_table(4000, 1, 1000)
    x = np.c_[x, np.random.default_rng(1).integers(0, count, len(x))]
    return partial(fit_and_summarise, x, y, terms=[spline(0), random(1), random(2)])


@register_case("knots of a random curve", 4, 3, 2)
def build_random_knots(count):
    x, y = simulate_table(2000, 1, 40)
    return partial(
        fit_and_summarise, x, y, terms=[spline(0), spline(0, k=count, by=1, random=True)]
    )


@register_case("columns in `linear_regression`, with `groups`", 20, 2, 1)
def build_linear_columns(count):
    x, y = simulate_table(5000, count, 500)
    return lambda: fs.linear_regression(x[:, :-1], y, groups=x[:, -1]).summary()


@register_case("columns of a surface", 2, 2, 2)
def build_surface_columns(count):
    x, y = simulate_table(300, count)
    return lambda: fs.local_polynomial(x[:, :-1], y).fitted


@register_case("columns of a causal `smooth`", 50)
def build_causal_columns(count):
    y = np.random.default_rng(0).normal(size=(200, count)).cumsum(axis=0)
    return partial(fs.smooth, y, axis=0, causal=True)


def build_smooth_groups(count, **options):
    x, y = simulate_table(50 * count, 1, count)
    return partial(fs.smooth, x[:, 0], y, groups=x[:, 1], **options)


register_case("groups in `smooth`, with bands", 30)(partial(build_smooth_groups, level=0.95))
register_case("groups in `smooth`, quantiles", 5)(partial(build_smooth_groups, quantile=0.9))


@register_case("points of a surface's band", 500)
def build_surface_band(count):
    x, y = simulate_table(1000, 2)
    points = np.random.default_rng(1).random((count, 2))
    return partial(fs.local_polynomial(x[:, :2], y).interval, points)


def measure_cost(call):
    """Return the CPU seconds and the peak bytes of a warm call."""
    peak_bytes, start, call_count = measure_peak_bytes(call), time.process_time(), 0
    while (seconds := time.process_time() - start) < MIN_SECONDS:
        call()
        call_count += 1
    return seconds / call_count, peak_bytes


@pytest.mark.parametrize("name", CASES)
def test_growth(record_measurement, name):
    build, size, *powers = CASES[name]
    with dask.config.set(scheduler="synchronous"):
        build(size)()  # This loads the compiled code.
        usual, large = (measure_cost(build(each)) for each in (size, GROWTH_FACTOR * size))
    job = f"{name}, from {size:,} to {GROWTH_FACTOR * size:,}"
    quantities = f"time, to {large[0]:.2g} s", f"memory, to {large[1] / 1e6:,.1f} MB"
    for quantity, before, after, power in zip(quantities, usual, large, powers, strict=True):
        record_measurement(f"{job}: {quantity}", after / before, "×", MARGIN * GROWTH_FACTOR**power)
