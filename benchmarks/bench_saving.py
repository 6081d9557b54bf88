"""The size and accuracy of `to_ppoly`'s approximation, and the time to save and load a fit."""

import io
import pickle
from functools import partial

import numpy as np
import pytest

import fastsmooth as fs

from .data import simulate_study

ROW_COUNT = 1_000_000
TOLERANCE = 1e-4
FITS = {
    "spline, 23 df": partial(fs.smoothing_spline, df=23),
    "spline, automatic": fs.smoothing_spline,
    "local linear, automatic": fs.local_polynomial,
    "local linear, Epanechnikov": partial(
        fs.local_polynomial, kernel="epanechnikov", bandwidth=0.005
    ),
    "LOESS, span 0.02": partial(fs.loess, span=0.02),
}


@pytest.mark.parametrize("name", FITS)
def test_to_ppoly(measure_seconds, record_measurement, name):
    x, y = simulate_study(ROW_COUNT)
    fit, job = FITS[name](x, y), f"{name}, n = 1e6, `to_ppoly(1e-4)`"
    ppoly, x_new = fit.to_ppoly(TOLERANCE), np.linspace(x.min(), x.max(), 3 * ROW_COUNT)
    error = np.abs(ppoly(x_new) - fit.predict(x_new)).max()
    size_limit = 100 if "spline" in name else None
    seconds = measure_seconds(lambda: fit.to_ppoly(TOLERANCE))
    record_measurement(f"{job}: time", 1e3 * seconds, " ms")
    record_measurement(f"{job}: pieces", len(ppoly.x) - 1, "")
    record_measurement(f"{job}: pickled size", len(pickle.dumps(ppoly)) / 1e3, " kB", size_limit)
    record_measurement(f"{job}: error over tolerance", error / TOLERANCE, "×", 1)


@pytest.mark.parametrize("n", [1000, ROW_COUNT])
@pytest.mark.parametrize("method", ["smoothing_spline", "linear_regression"])
def test_save_and_load(measure_seconds, record_measurement, tmp_path, method, n):
    fit, path = getattr(fs, method)(*simulate_study(n)), tmp_path / "fit.npz"
    fit.save(path)
    record_measurement(f"`{method}`, n = {n:,}: file", path.stat().st_size / 1e3, " kB")
    calls = {
        "save to memory": lambda: fit.save(io.BytesIO()),
        "save to disk": lambda: fit.save(path),
        "load": lambda: fs.load(path),
    }
    for name, call in calls.items():
        record_measurement(f"`{method}`, n = {n:,}: {name}", 1e3 * measure_seconds(call), " ms")
