"""`fastsmooth.r` against R itself."""

import numpy as np
import pytest

from fastsmooth import r

from .data import TEST_DATA_DIRECTORY, simulate_study
from .peers import create_r_timer
from .races import Peer, require_max_error

# R returns NA where a kernel window is empty, and `fastsmooth.r` must return NaN there.
SAME_ESTIMATOR = require_max_error(1e-9).allow_matching_nan()
GRID = np.arange(1, 101) / 100

# This is R code for leave-one-out scores at `values`, around a prediction of row i at value v.
LOOCV_LOOP = "sapply(values, function(v) mean(sapply(seq_along(x), function(i) (y[i] - {})^2)))"
KERNEL_LOOP = LOOCV_LOOP.format('ksmooth(x[-i], y[-i], "normal", v, x.points = x[i])$y')
SPLINE_LOOP = LOOCV_LOOP.format("predict(smooth.spline(x[-i], y[-i], spar = v), x[i])$y")

# Each value holds R's code, our call, and the target ratio at each n.
JOBS = {
    "ksmooth": (
        'ksmooth(x, y, "normal", 0.03)$y',
        lambda x, y: r.ksmooth(x, y, "normal", 0.03).y,
        {30: 1, 1000: 1, 10**4: 8, 10**5: 1},
    ),
    "ksmooth, box": (
        'ksmooth(x, y, "box", 0.03)$y',
        lambda x, y: r.ksmooth(x, y, "box", 0.03).y,
        {30: 1, 1000: 1, 10**5: 1},
    ),
    "locpoly": (
        "locpoly(x, y, bandwidth = 0.05)$y",
        lambda x, y: r.locpoly(x, y, bandwidth=0.05).y,
        {30: 1, 1000: 1, 10**5: 1, 10**6: 2},
    ),
    "dpill and locpoly": (
        "locpoly(x, y, bandwidth = dpill(x, y))$y",
        lambda x, y: r.locpoly(x, y, bandwidth=r.dpill(x, y)).y,
        {30: 1, 1000: 1, 10**5: 1, 10**6: 2},
    ),
    "smooth_spline by GCV": (
        "smooth.spline(x, y)$y",
        lambda x, y: r.smooth_spline(x, y).y,
        {30: 1, 1000: 1, 10**5: 1, 10**6: 8},
    ),
}


def read_sample(name):
    return np.loadtxt(TEST_DATA_DIRECTORY / f"{name}.csv", delimiter=",", skiprows=1, unpack=True)


def test_kernel_loocv(run_race):
    x, y = read_sample("sample_a")
    peer = Peer("R", create_r_timer(KERNEL_LOOP, x=x, y=y, values=GRID), SAME_ESTIMATOR, 500)
    run_race("r.ksmooth_loocv, the study", lambda: r.ksmooth_loocv(x, y, GRID), peer)


def test_spline_loocv(run_race):
    """R's time does not depend on spar, so it is timed on every tenth value."""
    x, y = read_sample("sample_b")
    timer = create_r_timer(SPLINE_LOOP, scale=10, x=x, y=y, values=GRID[::10])
    peer = Peer("R", timer, SAME_ESTIMATOR.select(lambda scores: scores[::10]), 200)
    run_race("r.smooth_spline_loocv, the study", lambda: r.smooth_spline_loocv(x, y, GRID), peer)


@pytest.mark.parametrize(("job", "n"), [(job, n) for job in JOBS for n in JOBS[job][2]])
def test_single_call(run_race, job, n):
    code, call, targets = JOBS[job]
    x, y = simulate_study(n)
    peer = Peer("R", create_r_timer(code, "KernSmooth", x=x, y=y), SAME_ESTIMATOR, targets[n])
    run_race(f"r.{job}, n = {n:,}", lambda: call(x, y), peer)
