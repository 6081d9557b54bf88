"""The robust and adaptive splines, against the default spline and mgcv."""

import pytest

import fastsmooth as fs
from tests.simulations import fit_adaptive_spline, fit_robust_spline

from .data import simulate_study
from .peers import create_r_timer
from .races import Peer, require_rms_error


def create_mgcv_adaptive_timer(x, y):
    code = 'fitted(gam(y ~ s(x, bs = "ad", k = 80, m = 8), method = "REML"))'
    return create_r_timer(code, "mgcv", x=x, y=y)


@pytest.mark.parametrize("n", [500, 2000])
def test_adaptive_speed(run_race, n):
    x, y = simulate_study(n)
    peer = Peer('mgcv, `bs = "ad"`', create_mgcv_adaptive_timer(x, y), require_rms_error(0.04), 50)
    run_race(f"Adaptive spline, n = {n:,}", lambda: fit_adaptive_spline(x, y).fitted, peer)


@pytest.mark.parametrize(
    ("name", "method", "limit"),
    [("Robust", fit_robust_spline, 5), ("Adaptive", fit_adaptive_spline, 15)],
)
def test_million_rows(measure_seconds, record_measurement, name, method, limit):
    x, y = simulate_study(1_000_000)
    if method is fit_robust_spline:
        y[::10] += 3
    base_seconds = measure_seconds(lambda: fs.smoothing_spline(x, y).fitted)
    ratio = measure_seconds(lambda: method(x, y).fitted) / base_seconds
    record_measurement(f"{name} spline, n = 1e6: time over the plain spline's", ratio, "×", limit)
