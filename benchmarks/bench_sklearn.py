"""The time of each scikit-learn estimator, over that of the function that it wraps."""

import pytest

import fastsmooth as fs
from fastsmooth import sklearn

from .data import simulate_study

FUNCTIONS = {
    "NadarayaWatson": fs.nadaraya_watson,
    "LocalPolynomial": fs.local_polynomial,
    "Loess": fs.loess,
    "SmoothingSpline": fs.smoothing_spline,
    "LinearRegression": fs.linear_regression,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_estimator_overhead(measure_seconds, record_measurement, name):
    x, y = simulate_study(100_000)
    column, estimator = x[:, None], getattr(sklearn, name)
    base_seconds = measure_seconds(lambda: FUNCTIONS[name](x, y).predict(x))
    ratio = measure_seconds(lambda: estimator().fit(column, y).predict(column)) / base_seconds
    record_measurement(f"`{name}`, fit and predict, n = 1e5: over the function", ratio, "×", 1.1)
