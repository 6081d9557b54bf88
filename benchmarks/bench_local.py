"""Kernel regression and LOESS on one predictor."""

import subprocess
import sys

import numpy as np
import pytest

import fastsmooth as fs

from . import bandwidths
from .bandwidths import require_loocv_excess, select_bandwidth
from .data import simulate_study
from .memory import measure_peak_bytes
from .naive_loocv import compute_loocv
from .peers import create_python_timer
from .races import Peer, require_max_error
from .timing import time_call


def create_fastlowess_timer(x, y, **options):
    options |= {"fraction": 0.3, "iterations": 3, "boundary_policy": "noboundary"}
    options["scaling_method"] = "mar"  # This is the median absolute residual, as in R.
    return create_python_timer("fastlowess", lambda module: module.Lowess(**options).fit(x, y).y)


@pytest.mark.parametrize("n", [500, 5000])
def test_direct_algorithm(run_race, n):
    x, y = simulate_study(n)
    candidates = 0.3706506 * np.arange(1, 101) / 100

    def time_naive_loop(budget):
        compute_loocv(x[:10], y[:10], candidates[-1:])  # This compiles the loop.
        return time_call(lambda: compute_loocv(x, y, candidates), budget)

    options = {"candidates": candidates, "algorithm": "direct"}
    run_race(
        f"LOOCV at 100 bandwidths, direct, n = {n:,}",
        lambda: fs.nadaraya_watson(x, y, **options).selection.scores,
        Peer("plain Numba loop", time_naive_loop, require_max_error(1e-12), 12),
    )


@pytest.mark.parametrize(
    ("n", "degree", "target"), [(500, 0, 4), (2000, 0, 8), (2000, 1, 15), (5000, 0, 100)]
)
def test_automatic_bandwidth(run_race, n, degree, target):
    x, y = simulate_study(n)
    timer = bandwidths.create_kernelsmooth_timer(x, y, degree)
    peers = [Peer("kernelsmooth", timer, require_loocv_excess(x, y, degree), target)]
    if n == 2000:
        timer = bandwidths.create_statsmodels_timer(x, y, degree)
        agreement = require_loocv_excess(x, y, degree, lower=-1e-5, upper=1e-5)
        peers.append(Peer("statsmodels", timer, agreement, 100))
    run_race(
        f"Automatic LOOCV bandwidth, degree {degree}, n = {n:,}",
        lambda: select_bandwidth(x, y, degree=degree, criterion="loocv"),
        *peers,
    )


@pytest.mark.parametrize("criterion", ["gcv", "loocv"])
def test_million_rows(run_race, criterion):
    x, y = simulate_study(1_000_000)
    agreement = require_loocv_excess(x, y, 1, lower=-1e-5, upper=1e-5)
    run_race(
        f"Automatic local linear by {criterion.upper()}, n = 1e6",
        lambda: select_bandwidth(x, y, criterion=criterion),
        Peer("R dpill + locpoly", bandwidths.create_dpill_timer(x, y), agreement, 2),
    )


@pytest.mark.parametrize(
    ("n", "target"), [(30, 1), (200, 2), (500, 2), (10_000, 30), (1_000_000, 1)]
)
def test_loess(run_race, n, target):
    x, y = simulate_study(n)
    if n < 1_000_000:
        name, timer, tolerance = "exact", create_fastlowess_timer(x, y, delta=0.0), 1e-8
    else:  # The peer interpolates between about 100 local fits.
        name, timer, tolerance = "interpolated", create_fastlowess_timer(x, y), 0.01
    run_race(
        f"LOESS, degree 1, span 0.3, 3 robust passes, n = {n:,}",
        lambda: fs.loess(x, y, span=0.3, degree=1, robust_iterations=3).fitted,
        Peer(f"fastlowess, {name}", timer, require_max_error(tolerance), target),
    )


@pytest.mark.parametrize("method", [fs.local_polynomial, fs.smoothing_spline])
def test_exact_search_against_sort(measure_seconds, record_measurement, method):
    x, y = simulate_study(1_000_000)
    seconds = measure_seconds(lambda: method(x, y, criterion="loocv"))
    count = len(method(x, y, criterion="loocv").selection.candidates)
    name = f"`{method.__name__}` by LOOCV, n = 1e6, {count} candidates: time over `np.argsort`"
    record_measurement(name, seconds / measure_seconds(x.argsort), "×")


@pytest.mark.parametrize("n", [20_000, 200_000])
def test_contended_core(measure_seconds, record_measurement, n):
    """Ten fits are timed together, because the best single fit may escape the other process."""
    x, y = simulate_study(n)

    def fit_repeatedly():
        return [fs.local_polynomial(x, y, criterion="loocv").bandwidth for _ in range(10)]

    idle_seconds = measure_seconds(fit_repeatedly)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            ratio = measure_seconds(fit_repeatedly) / idle_seconds
        finally:
            process.kill()
    name = f"Local linear by LOOCV, n = {n:,}: time while a process holds one core, over idle"
    record_measurement(name, ratio, "×", 2)


def test_scaling(measure_seconds, record_measurement):
    def time_fit(x, y, **options):
        return measure_seconds(lambda: fs.local_polynomial(x, y, **options).fitted)

    x, y = simulate_study(1_000_000)
    base_seconds, job = time_fit(x, y), "Automatic local linear"
    for design in ("skewed", "clustered", "outlier"):
        ratio = time_fit(*simulate_study(1_000_000, design=design)) / base_seconds
        record_measurement(f"{job}, n = 1e6: time for {design} x over uniform", ratio, "×", 3)
    for kernel in ("uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube"):
        name = f"{job}, n = 1e6: time for the {kernel} kernel over the Gaussian"
        record_measurement(name, time_fit(x, y, kernel=kernel) / base_seconds, "×", 3)
    x, y = simulate_study(10_000_000)
    ratio = time_fit(x, y) / base_seconds
    record_measurement(f"{job}: time for n = 1e7 over n = 1e6", ratio, "×", 13)
    peak = measure_peak_bytes(lambda: fs.local_polynomial(x, y).fitted) / len(x)
    record_measurement(f"{job}, n = 1e7: peak extra memory", peak, " bytes a row", 150)
