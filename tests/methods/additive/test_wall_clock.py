"""A periodic spline follows the wall clock of x's zone, and a trend on its column elapsed time."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.terms import linear, spline

from ...storage.kinds import round_trip

DAY = np.timedelta64(1, "D")
ZONE = "America/New_York"
# The first day has only 23 hours.
TIMES = pd.date_range("2023-03-12", "2023-12-01", freq="197min", tz=ZONE)
NEW_TIMES = pd.date_range("2023-11-04", periods=60, freq="h", tz=ZONE)


def make_table(times):
    return pd.DataFrame({"t": times, "local": times.tz_localize(None)})


def simulate_response(times):
    hours, days = times.hour + times.minute / 60, (times - TIMES[0]) / DAY
    noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    return np.asarray(5 * np.exp(-((hours - 8) ** 2) / 8) + days / 100 + noise)


def fit_model(table, y, periodic_column, trend=spline):
    terms = [trend("t"), spline(periodic_column, period=DAY)]
    return fs.additive_model(table, y, terms=terms, correlation=0)


@pytest.mark.parametrize("trend", [spline, linear])
def test_equals_model_with_column_of_local_times(trend):
    table, y = make_table(TIMES), simulate_response(TIMES)
    fit, expected = (fit_model(table, y, column, trend) for column in ("t", "local"))
    assert fit.sigma == pytest.approx(0.1, rel=0.06)
    new_table = pd.DataFrame({"t": NEW_TIMES.tz_convert("Asia/Tokyo")})
    for restored in fit, round_trip(round_trip(fit)), pickle.loads(pickle.dumps(fit)):
        actual = restored.interval(new_table)
        assert_allclose(actual, expected.interval(make_table(NEW_TIMES)), atol=1e-6)


def test_dask_equals_memory():
    table = make_table(TIMES).assign(y=simulate_response(TIMES))
    lazy_table = dd.from_pandas(table, npartitions=3)
    fit, expected = fit_model(lazy_table, lazy_table.y, "t"), fit_model(table, table.y, "t")
    assert_allclose(fit.predict(table), expected.predict(table), atol=1e-6)


def test_rows_in_empty_arc_follow_wall_clock():
    times = TIMES[(TIMES.hour > 5) & (TIMES.hour < 17)]
    table, y = make_table(times), simulate_response(times)
    fit, expected = (fit_model(table, y, column) for column in ("t", "local"))
    assert_allclose(fit.predict(make_table(TIMES)), expected.predict(make_table(TIMES)), atol=1e-6)
    night = make_table(pd.DatetimeIndex(["2023-07-01T05:30"], tz=ZONE))
    assert_allclose(fit.predict(night), expected.predict(night), atol=1e-6)


@pytest.mark.parametrize("restore", [lambda fit: fit, round_trip])
def test_plot_shows_local_times(restore):
    table, y = make_table(TIMES), simulate_response(TIMES)
    actual, expected = (
        restore(fit_model(table, y, column)).plot(ax=Figure().subplots()).child_axes[1].lines[-1]
        for column in ("t", "local")
    )
    assert (actual.get_xdata() == expected.get_xdata()).all()
    assert_allclose(actual.get_ydata(), expected.get_ydata(), atol=1e-6)
