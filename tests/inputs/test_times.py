import datetime as dt

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

DAYS = np.arange(40.0)
Y = np.sin(DAYS / 6) + 0.05 * np.random.default_rng(0).standard_normal(40)
NAIVE = pd.date_range("2024-03-01", periods=40)
ZONED = NAIVE.tz_localize("Asia/Tokyo")
DAY = np.timedelta64(1, "D")


def fit_spline(x):
    return fs.smoothing_spline(x, Y, df=7)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Index,
        pd.Series,
        pd.array,
        pd.DataFrame,
        xr.DataArray,
        lambda times: list(times.to_pydatetime()),
        lambda times: pl.from_pandas(pd.Series(times)),
        lambda times: pa.chunked_array([pa.array(times)]),
    ],
)
def test_rejects_mixing_naive_and_zoned_times(convert):
    for fitted_times, new_times in (NAIVE, ZONED), (ZONED, NAIVE):
        fit = fit_spline(convert(fitted_times))
        assert_allclose(fit.predict(convert(fitted_times)), fit_spline(DAYS).fitted, atol=1e-9)
        with pytest.raises(TypeError, match="with no time zone"):
            fit.predict(convert(new_times))
        with pytest.raises(TypeError, match="with no time zone"):
            fs.smooth(convert(fitted_times), Y, at=convert(new_times))
        assert np.isnan(fit.predict([pd.NaT, None])).all()
    with pytest.raises(TypeError, match="x mixes times with no time zone and times with a"):
        fit_spline([*NAIVE[:20], *ZONED[20:]])


def test_parses_iso_text_as_dates():
    fit, expected = fit_spline(NAIVE), fit_spline(DAYS).predict([0, 4.5, 31, np.nan])
    texts = ["2024-03-01", "2024-03-05T12:00", "2024-04", None]
    for convert in list, pd.Series, pl.Series:
        assert_allclose(fit.predict(convert(texts)), expected, atol=1e-9)
    assert fit.predict("20240301") == pytest.approx(expected[0])
    assert fit_spline(ZONED).predict("2024-03-05T03:00Z") == pytest.approx(expected[1])
    result = fs.smooth(NAIVE, pd.Series(Y), df=7, at=texts[:2])
    assert_allclose(result, expected[:2], atol=1e-9)
    assert list(result.index) == list(map(pd.Timestamp, texts[:2]))
    assert fs.smooth(NAIVE, Y, df=7, at="2024-04-01") == pytest.approx(expected[2])
    plane = fs.linear_regression(pd.DataFrame({"t": NAIVE, "u": Y}), DAYS + Y)
    assert plane.predict(["2024-03-11", 0.5]) == pytest.approx(10.5)
    with pytest.raises(ValueError, match="'03/05/2024', which is no ISO date"):
        fit.predict("03/05/2024")
    with pytest.raises(TypeError, match="with no time zone"):
        fit_spline(ZONED).predict("2024-03-05")


@pytest.mark.parametrize(
    ("per", "days"),
    [
        (DAY, 1),
        (dt.timedelta(weeks=1), 7),
        (pd.Timedelta("12h"), 0.5),
        (np.timedelta64(1, "Y"), 365.2425),
    ],
)
@pytest.mark.parametrize("deriv", [1, 2])
def test_per_rescales_derivatives(per, days, deriv):
    fit, reference = fit_spline(NAIVE), fit_spline(DAYS / days)
    for name in "predict", "standard_error", "interval":
        expected = getattr(reference, name)(DAYS[3:9] / days, deriv=deriv)
        assert_allclose(getattr(fit, name)(NAIVE[3:9], deriv=deriv, per=per), expected, 1e-5)
    for y in Y, da.from_array(Y):
        slopes = fs.smooth(NAIVE, y, df=7, deriv=deriv, per=per)
        assert_allclose(slopes[1:-1], reference.predict(deriv=deriv)[1:-1], 1e-6)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (NAIVE, {"per": DAY}, "pass deriv=1"),
        (DAYS, {"per": DAY, "deriv": 1}, "per needs times"),
        (NAIVE, {"per": 86400, "deriv": 1}, "one timedelta"),
        (NAIVE, {"per": "day", "deriv": 1}, "one timedelta"),
        (NAIVE, {"per": -DAY, "deriv": 1}, "per must be positive"),
    ],
)
def test_rejects_invalid_per(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_spline(x).predict(**options)
    with pytest.raises((TypeError, ValueError), match=message):
        fs.smooth(x, Y, **options)


@pytest.mark.parametrize(
    ("calendar", "february"), [("360_day", 30), ("noleap", 28), ("standard", 29)]
)
def test_measures_cftime_dates_in_their_calendar(calendar, february):
    times = xr.date_range("2024-02-01", periods=40, calendar=calendar, use_cftime=True)
    y, reference = xr.DataArray(Y, {"time": times}), fit_spline(DAYS)
    fit = fit_spline(y.time)
    for march in "2024-03-01", cftime.datetime(2024, 3, 1, calendar=calendar):
        assert fit.predict(march) == pytest.approx(reference.predict(february))
    result = fs.smooth(y.time, y, df=7, at=times[::2])
    assert_allclose(result, reference.fitted[::2], atol=1e-9)
    assert_array_equal(result.time, times[::2])
    with pytest.raises(TypeError, match="all_leap calendar"):
        fit.predict(cftime.DatetimeAllLeap(2024, 3, 1))


def test_earliest_timestamp_does_not_overflow():
    times = pd.Timestamp.min + pd.to_timedelta(DAYS, "D")
    assert_allclose(fit_spline(times).predict(times), fit_spline(DAYS).fitted, atol=1e-9)
    assert_allclose(fs.smooth(times, Y, df=7, groups=0 * DAYS), fit_spline(DAYS).fitted, atol=1e-9)


@pytest.mark.parametrize("zone", ["dateutil/Asia/Tokyo", dt.timezone(dt.timedelta(hours=9))])
def test_any_tzinfo_is_a_zone(zone):
    times = NAIVE.tz_localize(zone)
    fit = fit_spline(times)
    for first in times[0], ZONED[0], "2024-03-01T00:00+09:00":
        assert fit.predict(first) == pytest.approx(fit.fitted[0])
    with pytest.raises(TypeError, match="x_new holds times with no time zone"):
        fit.predict("2024-03-01T00:00")


@pytest.mark.parametrize(
    ("calendar", "start", "text", "row"),
    [
        ("standard", "1000-01-01", "1000-01-01", 0),
        ("standard", "1500-02-01", "1500-02-29", 28),
        ("360_day", "2000-02-01", "2000-02-30", 29),
        ("all_leap", "2001-02-01", "2001-02-29T00:00", 28),
    ],
)
def test_text_is_read_in_the_calendar_of_x(calendar, start, text, row, tmp_path):
    times = xr.date_range(start, periods=40, calendar=calendar, use_cftime=True)
    fit_spline(times).save(tmp_path / "fit")
    fit = fs.load(tmp_path / "fit")
    assert fit.predict(text) == pytest.approx(fit.fitted[row])
    with pytest.raises(ValueError, match=f"'2000-02-31'.*{calendar} calendar"):
        fit.predict("2000-02-31")


def test_standard_calendar_is_comparable_with_naive_times():
    times = xr.date_range("2024-03-01", periods=40, calendar="standard", use_cftime=True)
    assert_allclose(fit_spline(times).predict(NAIVE), fit_spline(NAIVE).predict(times))
