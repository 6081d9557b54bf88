"""A loaded fit is the saved one, to the last bit."""

import bz2
import datetime as dt
import enum
import gzip
import io
import lzma
import os
import pickle
import stat
from decimal import Decimal
from types import SimpleNamespace

import cftime
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import LinearRegression
from tests.internals import driver, smooth_fit

from .kinds import KINDS, ZONED, N, U, V, Y, get_fit, round_trip, save_to_bytes, unpack_file

ATTRIBUTES = """method fitted residuals leverage loo_residuals df sigma loocv gcv aicc correlation
period bandwidth span lam kernel degree algorithm robust_iterations robustness_weights coef
extrapolation intercept covariance r_squared f_statistic""".split()  # noqa: SIM905


def assert_fits_equal(loaded, fit, x):
    assert type(loaded) is type(fit)
    assert (loaded.summary(), repr(loaded)) == (fit.summary(), repr(fit))
    for name in ATTRIBUTES:
        assert_array_equal(getattr(loaded, name, None), getattr(fit, name, None), name, strict=True)
    for points in (x, None):
        assert_array_equal(loaded.predict(points), fit.predict(points))
    assert_array_equal(loaded.standard_error(x), fit.standard_error(x))
    assert_array_equal(loaded.interval(x, kind="prediction"), fit.interval(x, kind="prediction"))
    assert (loaded.selection is None) == (fit.selection is None)
    for name, value in vars(fit.selection).items() if fit.selection else ():
        np.testing.assert_equal(getattr(loaded.selection, name), value, name)


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_fit_equals_saved_fit(kind):
    fit, x = get_fit(kind), KINDS[kind][1]
    loaded = round_trip(fit)
    assert_fits_equal(loaded, fit, x)
    assert_fits_equal(pickle.loads(pickle.dumps(loaded)), fit, x)
    assert save_to_bytes(loaded) == save_to_bytes(fit)


def test_kinds_cover_optional_fields():
    headers = [unpack_file(save_to_bytes(get_fit(kind)))[0] for kind in KINDS]
    assert any(header.get("sampling_step") and header["correlation"] for header in headers)
    assert any(header.get("period_start") for header in headers)
    assert any(header.get("lam_knots") and header["options"]["period"] for header in headers)


@pytest.mark.parametrize("kind", ["loess", "spline_adaptive", "spline_laps", "surface"])
def test_loading_estimates_nothing(kind, monkeypatch):
    data, expected = save_to_bytes(get_fit(kind)), get_fit(kind).summary()
    monkeypatch.delattr(driver, "select_smoothing")
    monkeypatch.delattr(smooth_fit, "model_noise")
    if kind == "loess":
        monkeypatch.delattr(smooth_fit, "reweight_smoother")
    assert fs.load(io.BytesIO(data)).summary() == expected


@pytest.mark.parametrize("kind", ["nadaraya_watson", "local_periodic", "linear_regression"])
def test_loaded_fit_draws_same_plot(kind):
    import matplotlib.pyplot as plt

    def get_plot_data(fit):
        ax = fit.plot()
        panels = ax.child_axes or [ax]
        lines = [[line.get_xydata() for line in panel.lines] for panel in panels]
        return lines, [(panel.get_xlabel(), panel.get_ylabel()) for panel in panels]

    lines, labels = get_plot_data(get_fit(kind))
    # A file stores no zone for its axis, so the ticks of a loaded fit are in UTC, and say so.
    labels = [(x_label.replace("Europe/Paris", "UTC"), y_label) for x_label, y_label in labels]
    np.testing.assert_equal(get_plot_data(round_trip(get_fit(kind))), (lines, labels))
    plt.close("all")


def test_loaded_fits_keep_comparison_scores():
    fits = fs.compare(*KINDS["spline_correlated"][1:3])
    loaded = fs.Comparison({name: round_trip(fit) for name, fit in fits.items()}, {})
    assert loaded.scores == fits.scores


def test_round_trips_dependent_columns():
    fit = LinearRegression().fit(x := np.c_[U, V, U + V], Y).result_
    assert_fits_equal(round_trip(fit), fit, x)


def test_keeps_time_zone_and_calendar():
    loaded = round_trip(get_fit("nadaraya_watson"))
    assert_array_equal(loaded.predict(ZONED.dt.tz_convert("Asia/Tokyo")), loaded.predict(ZONED))
    with pytest.raises(TypeError, match="no time zone"):
        loaded.predict("2024-04-01")
    with pytest.raises(TypeError, match="360_day"):
        round_trip(get_fit("smoothing_spline")).predict(np.datetime64("2001-05-01"))


REPEATED_HOUR = pd.date_range("2024-10-27 00:00", periods=3, freq="h", tz="UTC").tz_convert(
    "Europe/Paris"
)
LEVELS = {
    "text": ['{"date": 1}', "$x^2$\n", "\U0001f600"],
    "bytes": [b"a", b"\xff", b"c"],
    "integers": [-1, 2**60 + 1, 2**60 + 2],
    "floats": [0.1, 1.0, np.inf],
    "booleans": [True, False, True],
    "decimals": [Decimal("0.10"), Decimal(2), Decimal("1e30")],
    "dates": [dt.date(2024, 1, day) for day in (1, 2, 3)],
    "times": [dt.time(hour) for hour in (1, 2, 3)],
    "datetimes": pd.date_range("2024", periods=3),
    "an_hour_that_repeats": REPEATED_HOUR,
    "timedeltas": pd.to_timedelta([-1.5, 2, 3], "s"),
    "bins": pd.interval_range(0.5, 3.5),
    "bins_of_dates": pd.interval_range(pd.Timestamp("2024"), periods=3),
    "periods": pd.period_range("2024Q1", periods=3, freq="Q"),
    "cftime": [cftime.DatetimeNoLeap(2001, month, 1) for month in (1, 2, 3)],
}


@pytest.mark.parametrize("name", LEVELS)
def test_round_trips_levels_of_any_type(name):
    x = pd.DataFrame({"u": U, "g": pd.Categorical(LEVELS[name])[np.arange(N) % 3]})
    fit = fs.linear_regression(x, Y)
    assert_fits_equal(round_trip(fit), fit, x)


@pytest.mark.parametrize(
    "names", [[1, 0], [("a", 1), ("a", 2)], ["1", 1], pd.date_range("2024", periods=2)], ids=str
)
def test_round_trips_column_names_of_any_type(names):
    x = pd.DataFrame(np.c_[U, V], columns=pd.Index(names))
    fit = fs.linear_regression(x, Y)
    assert_fits_equal(round_trip(fit), fit, x.iloc[:, ::-1])


def test_round_trips_polars_labels():
    x = pl.DataFrame({"g": pl.Series(list("zya") * 20, dtype=pl.Enum(list("zya"))), "u": U})
    fit = fs.linear_regression(x, Y)
    assert_fits_equal(round_trip(fit), fit, x)


def test_rejects_unserialisable_label(tmp_path):
    fit = fs.linear_regression(pd.DataFrame({enum.Enum("Key", "A").A: U}), Y)
    with pytest.raises(TypeError, match="of type Key; convert such labels to text"):
        fit.save(tmp_path / "fit")
    assert not os.listdir(tmp_path)


# Paths and files.


def test_accepts_paths_and_open_files(tmp_path):
    fit = get_fit("loess")
    fit.save(tmp_path / "a")
    fit.save(str(tmp_path / "b.fit"))
    with open(tmp_path / "c", "wb") as file:
        fit.save(file)
        assert not file.closed
    assert sorted(os.listdir(tmp_path)) == ["a", "b.fit", "c"]
    with open(tmp_path / "a", "rb") as file:
        for source in (file, tmp_path / "b.fit", str(tmp_path / "c")):
            assert save_to_bytes(fs.load(source)) == save_to_bytes(fit)


@pytest.mark.parametrize("mode", ["wb", "ab"])
@pytest.mark.parametrize(
    "opener", [open, gzip.open, bz2.open, lzma.open], ids=lambda f: f.__module__
)
def test_round_trips_through_any_stream(opener, mode, tmp_path):
    for kind in ("spline_laps", "loess"):  # In append mode, the second fit follows the first.
        with opener(tmp_path / "fit", mode) as file:
            get_fit(kind).save(file)
        with opener(tmp_path / "fit", "rb") as file:
            assert save_to_bytes(fs.load(file)) == save_to_bytes(get_fit(kind))


def test_saves_to_object_with_only_write():
    chunks = []
    get_fit("loess").save(SimpleNamespace(write=chunks.append))
    assert b"".join(chunks) == save_to_bytes(get_fit("loess"))


class PartialWriter(io.RawIOBase):
    """An unbuffered stream that accepts at most `max_count` bytes in each call."""

    def __init__(self, max_count):
        self.max_count, self.data = max_count, bytearray()

    def write(self, data):
        self.data += data[: self.max_count]
        return min(len(data), self.max_count) or None


def test_completes_partial_writes():
    get_fit("loess").save(stream := PartialWriter(100))
    assert stream.data == save_to_bytes(get_fit("loess"))
    with pytest.raises(BlockingIOError, match="file"):
        get_fit("loess").save(PartialWriter(0))


def test_saves_to_pipe_and_loads_from_its_bytes():
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "wb") as pipe:
        get_fit("linear_from_zero").save(pipe)
    with open(read_descriptor, "rb") as pipe:
        with pytest.raises(TypeError, match=r"io\.BytesIO\(file\.read\(\)\)"):
            fs.load(pipe)
        assert fs.load(io.BytesIO(pipe.read())).coef == get_fit("linear_from_zero").coef


def test_rejects_invalid_file_argument(tmp_path):
    fit = get_fit("loess")
    for invalid_file in (io.StringIO(), None, save_to_bytes(fit)):
        for call in (fit.save, fs.load):
            with pytest.raises(TypeError, match="file must be a path, or a file opened with mode"):
                call(invalid_file)
    with pytest.raises(FileNotFoundError):
        fs.load(tmp_path / "none")
    with pytest.raises(FileNotFoundError, match="none does not exist"):
        fit.save(tmp_path / "none" / "fit")
    with pytest.raises(ValueError, match="not a regular file"):
        fit.save(tmp_path)


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_failed_save_keeps_existing_file(step, error, tmp_path, monkeypatch):
    def fail(*args, **options):
        raise error

    get_fit("loess").save(path := tmp_path / "fit.npz")
    later = get_fit("surface")
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(step, fail)
        later.save(path)
    assert os.listdir(tmp_path) == ["fit.npz"]
    assert path.read_bytes() == save_to_bytes(get_fit("loess"))


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_overwriting_keeps_links_and_permissions(tmp_path):
    get_fit("loess").save(path := tmp_path / "fit.npz")
    path.chmod(0o600)
    (link := tmp_path / "current").symlink_to(path)
    get_fit("surface").save(link)
    assert link.is_symlink() and fs.load(path).method == "local_polynomial"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
