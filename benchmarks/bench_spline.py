"""The smoothing spline and the causal smoother against their peers; memory; and accuracy."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fastsmooth as fs
from tests.spline_oracle import solve_exact_spline

from .data import simulate_study, study_curve
from .memory import measure_peak_bytes
from .peers import create_python_timer, create_r_timer
from .races import Peer, require_error_ratio, require_max_error, require_rms_error


def test_fixed_lam(run_race):
    """csaps keeps six digits at this size only on an even grid, and with little smoothing."""
    x, lam = np.linspace(0, 1, 1_000_000), 1e-12
    y = study_curve(x) + np.random.default_rng(1).normal(0, 0.1, len(x))
    timer = create_python_timer("csaps", lambda module: module.csaps(x, y, x, smooth=1 / (1 + lam)))
    run_race(
        "spline, fixed lam, n = 1e6, sorted",
        lambda: fs.smoothing_spline(x, y, lam=lam).fitted,
        Peer("csaps", timer, require_max_error(1e-5), 10),
    )


def test_automatic_large(run_race):
    x, y = simulate_study(1_000_000)
    # R's `fitted` returns NA for some nearly tied x, so the answer comes from `predict`.
    timer = create_r_timer("predict(smooth.spline(x, y), x)$y", x=x, y=y)
    run_race(
        "spline, automatic, n = 1e6, unsorted",
        lambda: fs.smoothing_spline(x, y).fitted,
        Peer("R smooth.spline", timer, require_rms_error(0.005), 5),
    )


def test_automatic_small(run_race):
    x, y = simulate_study(500)
    order = np.argsort(x)
    sorted_x, sorted_y = x[order], y[order]
    r_timer = create_r_timer("smooth.spline(x, y)$y", x=x, y=y)
    scipy_timer = create_python_timer(
        "scipy.interpolate",
        lambda module: module.make_smoothing_spline(sorted_x, sorted_y)(sorted_x),
    )
    agreement = require_rms_error(0.02).select(lambda fitted: fitted[order])
    run_race(
        "spline, automatic, n = 500",
        lambda: fs.smoothing_spline(x, y).fitted,
        Peer("R smooth.spline", r_timer, agreement, 2),
        Peer("SciPy", scipy_timer, agreement, 300),
    )


@pytest.mark.parametrize("degree", [1, 5, 7])
@pytest.mark.parametrize("n", [500, 10_000, 1_000_000])
@pytest.mark.parametrize("smoothing", ["fixed lam", "automatic"])
def test_degree_against_cubic(run_race, degree, n, smoothing):
    """The target is at most four times the cubic's time. Sorted x keep the sort out of both."""
    x, y = simulate_study(n)
    order = np.argsort(x)
    x, y = x[order], y[order]

    def make_call(degree):
        lam = fs.smoothing_spline(x, y, degree=degree).lam if smoothing == "fixed lam" else None
        return lambda *_: fs.smoothing_spline(x, y, degree=degree, lam=lam).fitted

    cubic = create_python_timer("fastsmooth", make_call(3))
    run_race(
        f"spline of degree {degree}, {smoothing}, n = {n:,}",
        make_call(degree),
        Peer("our cubic", cubic, require_rms_error(0.1), 1 / 4),
    )


def test_causal_large(run_race):
    """The target is at most 30 times the time of `ewm`, which chooses nothing."""
    x = np.linspace(0, 1, 1_000_000)
    truth = study_curve(x)
    y = pd.Series(truth + np.random.default_rng(1).normal(0, 0.1, len(x)))
    timer = create_python_timer("pandas", lambda _: y.ewm(span=10).mean())
    run_race(
        "no look-ahead, n = 1e6",
        lambda: fs.OnlineSmoother().update(x, y),
        Peer("pandas ewm", timer, require_error_ratio(truth, 1), 1 / 30),
    )


@pytest.mark.parametrize("x", [0.0, pd.Timestamp("2024-03-01", tz="UTC")], ids=["number", "date"])
def test_causal_update(run_race, x):
    """Each call adds one of 100 rows in turn, all at one x. Tied rows take as long as others."""
    recent = pd.Series(np.random.default_rng(1).normal(10, 0.1, 100))
    smoother, rows = fs.OnlineSmoother(), itertools.cycle(recent.tolist())
    smoother.update([x] * len(recent), recent)
    timer = create_python_timer("pandas", lambda _: recent.ewm(span=10).mean().iloc[-1])
    run_race(
        f"no look-ahead, one update at a {type(x).__name__}",
        lambda: smoother.update(x, next(rows)),
        Peer("pandas ewm, 100 rows", timer, require_max_error(0.02), 1),
    )


def test_memory(record_measurement):
    x, y = simulate_study(1_000_000)

    def fit_and_evaluate():
        fit = fs.smoothing_spline(x, y)
        assert np.isfinite([fit.fitted[0], fit.loocv, fit.predict(0.5)]).all()

    fit_and_evaluate()  # This compiles.
    peak = measure_peak_bytes(fit_and_evaluate) / len(x)
    record_measurement("spline, automatic, n = 1e6: peak memory", peak, " bytes a row", 200)


@pytest.mark.parametrize("design", ["uniform", "near ties", "far left", "far right"])
def test_accuracy(record_measurement, design):
    x, y = simulate_study(100_000)
    order = np.argsort(x)
    x, y = x[order], y[order]
    match design:
        case "near ties":
            x[1::2] = x[::2] + 1e-12
        case "far left":
            x[0] = -1e6
        case "far right":
            x[-1] = 1e6
    errors = [
        np.abs(
            fs.smoothing_spline(x, y, lam=lam).fitted - solve_exact_spline(x, y, lam, x)[0]
        ).max()
        for lam in (1e-20, 1e-4, 1e8)
    ]
    limit = 1e-8 if design.startswith("far") else 1e-10
    record_measurement(f"spline, n = 1e5, {design}: largest error", np.max(errors), "", limit)
