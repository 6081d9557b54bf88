"""`decompose_series`, which chooses everything, against statsmodels' STL and MSTL, which do not."""

import numpy as np

import fastsmooth as fs

from .peers import create_python_timer
from .races import Peer, require_error_ratio


def simulate_days():
    """Return x, y and the true curve: ten years with a trend, a week and a drifting year."""
    x = np.arange(3650.0)
    week = np.array([1.0, 2.0, 2.0, 1.5, 1.0, -3.0, -4.5])[np.arange(len(x)) % 7]
    year = (8 + x / 1000) * np.sin(2 * np.pi * x / 365.25) + 2 * np.cos(4 * np.pi * x / 365.25)
    curve = 100 + x / 200 + 3 * np.sin(x / 900) + week + year
    return x, curve + np.random.default_rng(0).normal(size=len(x)), curve


def simulate_half_hours():
    """Return x, y and the true curve: a year with two daily peaks and quiet weekends."""
    x = np.arange(17_520.0)
    day = np.exp(2 * np.cos(2 * np.pi * (x - 17) / 48)) + np.exp(
        2.2 * np.cos(np.pi * (x - 37) / 24)
    )
    week = -np.exp(2 * np.cos(2 * np.pi * (x - 288) / 336))
    winter = np.cos(2 * np.pi * x / len(x))
    curve = 100 + 10 * winter + (1 + winter / 5) * (day - day.mean()) + week
    return x, curve + np.random.default_rng(0).normal(size=len(x)), curve


def test_days(run_race):
    x, y, curve = simulate_days()
    timer = create_python_timer(
        "statsmodels.tsa.seasonal", lambda module: y - module.STL(y, period=7).fit().resid
    )
    for name, periods in (("found", None), ("given", 7)):
        run_race(
            f"decomposition, 3,650 days, periods {name}",
            lambda periods=periods: fs.decompose_series(x, y, periods=periods).fitted,
            Peer("statsmodels STL", timer, require_error_ratio(curve, 1.0), 2),
        )


def test_half_hours(run_race):
    x, y, curve = simulate_half_hours()
    timer = create_python_timer(
        "statsmodels.tsa.seasonal", lambda module: y - module.MSTL(y, periods=(48, 336)).fit().resid
    )
    run_race(
        "decomposition, 17,520 half hours, periods found",
        lambda: fs.decompose_series(x, y).fitted,
        Peer("statsmodels MSTL", timer, require_error_ratio(curve, 1.0), 20),
    )
