"""Version 1 files lack dateutil zones and nanoseconds, but still predict for their own inputs.

The fixtures were written by the last release that wrote version 1, from `CASES`.
"""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs

from .kinds import round_trip
from .test_fixtures import FIXTURE_DIRECTORY

INDEX = np.arange(12)
HOURS = pd.Series(pd.date_range("2024-03-01", periods=12, freq="h", tz="dateutil/Asia/Tokyo"))
DURATIONS = (1500 + INDEX % 3 * 10**9).astype("m8[ns]")
DATETIMES = np.datetime64("2024-03-01", "ns") + DURATIONS
# Each entry has x and a y that the fit reproduces exactly.
CASES = {
    "dateutil_zone": (HOURS, 2.0 * INDEX),
    "duration_levels": (pd.Series(DURATIONS).astype("category"), INDEX % 3),
    "datetime_levels": (pd.Series(DATETIMES).astype("category"), INDEX % 3),
}


def load_fixture(name):
    return fs.load(FIXTURE_DIRECTORY / f"{name}.npz")


@pytest.mark.parametrize("name", CASES)
def test_predicts_for_original_x_also_after_saving_again(name):
    (x, y), fit = CASES[name], load_fixture(name)
    assert_allclose(fit.predict(x), y, atol=1e-9)
    assert_allclose(round_trip(fit).predict(x), y, atol=1e-9)


def test_dateutil_zone_accepts_naive_utc_and_rejects_other_zones():
    fit, utc = load_fixture("dateutil_zone"), HOURS.dt.tz_convert("UTC")
    assert_allclose(fit.predict(utc.dt.tz_localize(None)), 2 * INDEX, atol=1e-9)
    with pytest.raises(TypeError, match="x_new holds times with a time zone"):
        fit.predict(utc)


def test_naive_levels_accept_zoned_times_as_utc():
    zoned = pl.Series(DATETIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    assert_allclose(load_fixture("datetime_levels").predict(zoned), INDEX % 3, atol=1e-9)


def test_version_2_matches_times_exactly():
    fit = round_trip(fs.linear_regression(HOURS.dt.tz_localize(None), INDEX))
    with pytest.raises(TypeError, match="x_new holds times with a time zone"):
        fit.predict(HOURS)
    levels = pd.Series(DURATIONS.astype("m8[us]")).astype("category")
    with pytest.raises(ValueError, match="never saw"):
        round_trip(fs.linear_regression(levels, INDEX % 3)).predict(DURATIONS)
