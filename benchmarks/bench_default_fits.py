"""The time of each smoother's default fit, and the local line and the spline against R's."""

import pytest

import fastsmooth as fs
from tests.simulations import SMOOTHERS

from .bandwidths import create_dpill_timer, require_loocv_excess, select_bandwidth
from .data import simulate_study
from .peers import create_r_timer
from .races import Peer, require_rms_error


@pytest.mark.parametrize("n", [30, 1000, 20_000, 1_000_000])
@pytest.mark.parametrize("method", SMOOTHERS)
def test_default_fit(measure_seconds, record_measurement, method, n):
    """The length of the search depends on the sample, so a small fit is averaged over ten."""
    samples = [simulate_study(n, seed) for seed in range(10 if n <= 20_000 else 1)]
    seconds = measure_seconds(lambda: [method(x, y).fitted for x, y in samples]) / len(samples)
    record_measurement(f"`{method.__name__}`, n = {n:,}", 1e3 * seconds, " ms")


@pytest.mark.parametrize("n", [100, 300, 500, 700, 1000, 3000, 10_000, 30_000, 10**5, 10**6, 10**7])
def test_local_linear(run_race, n):
    """Neither side minimizes LOOCV, so either may have the lower score."""
    x, y = simulate_study(n)
    agreement = require_loocv_excess(x, y, 1, lower=-0.01, upper=0.01)
    target = 1 if n < 200 else 3 if n == 10_000 else 2
    run_race(
        f"Automatic local linear, n = {n:,}",
        lambda: select_bandwidth(x, y),
        Peer("R dpill + locpoly", create_dpill_timer(x, y), agreement, target),
    )


@pytest.mark.parametrize("n", [30, 100, 200])
def test_small_spline(run_race, n):
    """Each side selects its own smoothing, so the fits differ most on the fewest rows."""
    x, y = simulate_study(n)
    order = x.argsort()
    agreement = require_rms_error(1.5 / n**0.5).select(lambda fitted: fitted[order])
    run_race(
        f"Automatic spline, n = {n}",
        lambda: fs.smoothing_spline(x, y).fitted,
        Peer("R smooth.spline", create_r_timer("smooth.spline(x, y)$y", x=x, y=y), agreement, 4),
    )
