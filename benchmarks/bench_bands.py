"""The time that a confidence band adds to a fit."""

import pickle

import numpy as np
import pytest

import fastsmooth as fs
from tests.simulations import SMOOTHERS

from .data import simulate_study


@pytest.mark.parametrize("method", SMOOTHERS)
def test_band(measure_seconds, record_measurement, method):
    (x, y), x_new = simulate_study(1_000_000), np.linspace(0, 1, 1000)
    fit, job = method(x, y), f"`{method.__name__}`, n = 1e6"
    fit.interval(x_new)
    pickled = pickle.dumps(fit)  # A pickle omits the intermediate results that a band caches.
    band_seconds = measure_seconds(lambda: pickle.loads(pickled).interval(x_new))
    band_seconds -= measure_seconds(lambda: pickle.loads(pickled))
    ratio = band_seconds / measure_seconds(lambda: method(x, y).fitted)
    record_measurement(f"{job}: a band on 1,000 points, over the automatic fit", ratio, "×", 2)
    ratio = measure_seconds(lambda: fit.interval(0.3)) / measure_seconds(lambda: fit.predict(0.3))
    name = f"{job}: a later interval at one point, over `predict` there"
    record_measurement(name, ratio, "×", 50)


@pytest.mark.parametrize("method", [*SMOOTHERS, fs.linear_regression])
@pytest.mark.parametrize("n", [500, 100_000])
def test_simultaneous_band(measure_seconds, record_measurement, method, n):
    (x, y), x_new = simulate_study(n), np.linspace(0, 1, 200)
    fit, job = method(x, y), f"`{method.__name__}`, n = {n:,}"
    pickled = pickle.dumps(fit)
    for name, get_fit in ("first", lambda: pickle.loads(pickled)), ("later", lambda: fit):
        overhead = measure_seconds(get_fit)
        simultaneous, pointwise = (
            measure_seconds(lambda flag=flag, get=get_fit: get().interval(x_new, simultaneous=flag))
            - overhead
            for flag in (True, False)
        )
        label = f"{job}: a {name} simultaneous band on 200 points, over a pointwise one"
        record_measurement(label, simultaneous / pointwise, "×", 3)
