"""Signals and series, each against the fastest peer that also selects its parameters."""

import numpy as np

import fastsmooth as fs

from ..peers import create_python_timer
from ..races import require_error_ratio
from .cases import Job, register_case

PERIOD = 7


def simulate_series(data):
    """Return the chirp at evenly spaced times, and the noise."""
    u = np.linspace(0, 1, data.n)
    return 10 * np.exp(-2 * u) * np.cos(14 * u * u), data.y - data.truth


@register_case("`smooth`, causal")
def build_causal_smoother(data):
    """R selects the two parameters of Holt's method. Its first two values are the rows."""
    truth, noise = simulate_series(data)
    y = truth + noise
    levels = "c(y[1:2], fitted(model)[-1, 'level'], coef(model)[1])"
    code = f"model <- HoltWinters(y, gamma = FALSE); {levels}"
    return Job(
        lambda: fs.smooth(y, causal=True),
        {"R HoltWinters": data.create_r_timer(code, y=y)},
        require_error_ratio(truth, 1.3),
    )


@register_case("`decompose_series`, given period")
def build_decomposition(data):
    trend, noise = simulate_series(data)
    time = np.arange(data.n)
    truth = trend + 2 * np.sin(2 * np.pi * time / PERIOD)
    y = truth + noise
    timer = create_python_timer(
        "statsmodels.tsa.seasonal", lambda module: y - module.STL(y, period=PERIOD).fit().resid
    )
    return Job(
        lambda: fs.decompose_series(time, y, periods=PERIOD).fitted,
        {"statsmodels STL": timer},
        require_error_ratio(truth, 1.3),
    )


@register_case("`smoothing_spline`, a baseline under peaks")
def build_baseline(data):
    x = np.linspace(0, 1, data.n)
    truth = 10 * np.exp(-2 * x) + 3 * np.sin(5 * x)
    peaks = sum(30 * np.exp(-(((x - centre) / 0.012) ** 2)) for centre in (0.2, 0.55, 0.8))
    y = truth + peaks + (data.y - data.truth) / 3
    timer = create_python_timer(
        "pybaselines", lambda module: module.Baseline(x).optimize_extended_range(y, "arpls")[0]
    )
    return Job(
        lambda: fs.smoothing_spline(x, y, robust=True, outlier_side="above").fitted,
        {"pybaselines": timer},
        require_error_ratio(truth, 1.5),
    )
