"""A period of whole days follows the wall clock of x's zone. The oracle is the naive local time."""

import datetime as dt
import pickle
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import archive, compute_utc_offsets

from ..storage.kinds import round_trip

DAY = np.timedelta64(1, "D")
ZONE = "America/New_York"
TIMES = pd.date_range("2023-02-20", "2023-11-20", freq="197min", tz=ZONE)
LOCAL = TIMES.tz_localize(None)
HOURS = (TIMES.hour + TIMES.minute / 60).to_numpy()
Y = 5 * np.exp(-((HOURS - 8) ** 2) / 2) + np.random.default_rng(0).normal(0, 0.1, len(TIMES))
# These surround both changes of the clock in a later year.
NEW_TIMES = pd.date_range("2031-03-08", periods=60, freq="h", tz=ZONE).append(
    pd.date_range("2031-11-01", periods=60, freq="h", tz=ZONE)
)
NEW_LOCAL = NEW_TIMES.tz_localize(None)
SMOOTHERS = [fs.smoothing_spline, fs.local_polynomial, fs.nadaraya_watson, fs.loess]
CONTAINERS = {
    "pandas": pd.Series,
    "pandas_dateutil": lambda times: times.tz_convert(f"dateutil/{ZONE}"),
    "pandas_arrow": lambda times: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(times))),
    "polars": lambda times: pl.from_pandas(pd.Series(times)),
    "arrow": pa.array,
    "zoneinfo": lambda times: list(times.to_pydatetime()),
    "dateutil": lambda times: [t.astimezone(tz.gettz(ZONE)) for t in times.to_pydatetime()],
}
fit_daily_spline = partial(fs.smoothing_spline, period=DAY, df=20)
assert_close = partial(assert_allclose, atol=1e-7)


def test_residuals_are_the_noise_across_daylight_saving():
    assert fs.smoothing_spline(TIMES, Y, period=DAY).sigma == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("smoother", SMOOTHERS)
@pytest.mark.parametrize("days", [1, 7])
def test_smoother_equals_fit_to_local_times(smoother, days):
    weights = np.arange(len(Y)) % 10 > 0
    fit, expected = (smoother(x, Y, period=days * DAY, weights=weights) for x in (TIMES, LOCAL))
    assert_close(fit.fitted, expected.fitted)
    assert_close(fit.predict(NEW_TIMES.tz_convert("Asia/Tokyo")), expected.predict(NEW_LOCAL))


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_zone_survives_container_file_and_pickle(convert):
    fit, expected = fit_daily_spline(convert(TIMES), Y), fit_daily_spline(LOCAL, Y)
    for restored in fit, round_trip(fit), pickle.loads(pickle.dumps(fit)):
        assert_close(restored.predict(NEW_TIMES.tz_convert("UTC")), expected.predict(NEW_LOCAL))
    assert_close(fs.smooth(convert(TIMES), Y, period=DAY, df=20), expected.fitted)


def test_accepts_text_and_missing_new_points():
    actual = fit_daily_spline(TIMES, Y).predict(["2030-07-01T12:00Z", None, "2030-01-01T13:00Z"])
    at_eight = fit_daily_spline(LOCAL, Y).predict("2030-01-01T08:00")
    assert_close(actual, [at_eight, np.nan, at_eight])


@pytest.mark.parametrize(
    "zone", [dt.UTC, dt.timezone(dt.timedelta(hours=-3.5)), tz.tzoffset(None, 19800), tz.tzutc()]
)
def test_fixed_offset_is_its_own_wall_clock(zone):
    times = TIMES.tz_convert(zone)
    fit, expected = fit_daily_spline(times, Y), fit_daily_spline(times.tz_localize(None), Y)
    new_local = NEW_TIMES.tz_convert(zone).tz_localize(None)
    assert_close(round_trip(fit).predict(NEW_TIMES), expected.predict(new_local))
    assert_close(fit.to_ppoly()(HOURS * 3600), expected.to_ppoly()(HOURS * 3600))


@pytest.mark.parametrize("period", [None, np.timedelta64(12, "h"), np.timedelta64(1, "Y")])
def test_other_periods_use_elapsed_time(period):
    fit, expected = (fit_daily_spline(x, Y, period=period) for x in (TIMES, TIMES.tz_convert(None)))
    assert_array_equal(fit.fitted, expected.fitted)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, TIMES.month.to_numpy() // 4])
def test_smooth_equals_smooth_of_local_times(groups):
    smooth = partial(fs.smooth, y=np.c_[Y, Y**2], groups=groups, period=DAY)
    assert_close(smooth(TIMES), smooth(LOCAL))
    assert_close(smooth(TIMES, at=NEW_TIMES.tz_convert("UTC")), smooth(LOCAL, at=NEW_LOCAL))


@pytest.mark.parametrize("smoother", [fs.smoothing_spline, fs.local_polynomial])
def test_ppoly_takes_wall_clock_seconds(smoother):
    fit = smoother(TIMES, Y, period=DAY, df=20)
    seconds = (NEW_LOCAL - pd.Timestamp(0)).total_seconds()
    assert_allclose(fit.to_ppoly()(seconds), fit.predict(NEW_TIMES), atol=1e-3)


def test_plot_shows_peak_at_local_hour():
    line = fit_daily_spline(TIMES, Y).plot(ax=Figure().subplots()).lines[-1]
    peak = pd.Timestamp(line.get_xdata()[line.get_ydata().argmax()])
    assert peak.round("15min").time() == dt.time(8)


def test_version_1_file_keeps_utc_phases(monkeypatch):
    # Version 1 stored a fit to any zone as it stores one to UTC, with no name of a zone.
    fit = fit_daily_spline(TIMES.tz_convert("UTC"), Y)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 1)
        loaded = round_trip(fit)
    for restored in loaded, round_trip(loaded):
        assert_close(restored.predict(NEW_TIMES), fit.predict(NEW_TIMES))


def test_unnamed_zone_fits_but_cannot_be_saved():
    times = [t.astimezone(tz.tzstr("EST5EDT,M3.2.0,M11.1.0")) for t in TIMES.to_pydatetime()]
    fit = fit_daily_spline(times, Y)
    assert_close(fit.fitted, fit_daily_spline(LOCAL, Y).fitted)
    with pytest.raises(TypeError, match=r"time zone.*EST5EDT"):
        round_trip(fit)
    trend = fs.smoothing_spline(times, Y, df=5)
    assert_close(round_trip(trend).predict(times), trend.fitted)


def test_rejects_mixed_zones_only_with_period_of_whole_days():
    times = [dt.datetime.fromisoformat(t.isoformat()) for t in TIMES]
    with pytest.raises(ValueError, match=r"period.*-05:00.*-04:00"):
        fit_daily_spline(times, Y)
    assert_close(fs.smoothing_spline(times, Y, df=5).df, 5)


@pytest.mark.slow
@pytest.mark.parametrize("zone", [ZONE, "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"])
def test_offsets_match_zoneinfo_at_every_change(zone):
    half_hours = np.arange(1_293_840_000, 1_356_998_400, 1800)  # 2011 and 2012
    seconds = np.r_[half_hours, half_hours - 1, -(10**10), 10**11]
    epoch, rules = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), ZoneInfo(zone)
    times = ((epoch + dt.timedelta(seconds=s)).astimezone(rules) for s in seconds.tolist())
    expected = [time.utcoffset().total_seconds() for time in times]
    assert_array_equal(compute_utc_offsets(zone, seconds), expected)
