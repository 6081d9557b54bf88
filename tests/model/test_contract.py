"""The input handling and result interface that every method shares."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import find_sort_order

from ..designs import simulate_design

SMOOTHERS = {
    fs.nadaraya_watson: "bandwidth",
    fs.local_polynomial: "bandwidth",
    fs.loess: "span",
    fs.smoothing_spline: "lam",
}
PER_ROW_ATTRIBUTES = ("fitted", "residuals", "leverage", "loo_residuals")
for_each_method = pytest.mark.parametrize(
    "method", [*SMOOTHERS, fs.linear_regression, fs.additive_model]
)
for_each_smoother = pytest.mark.parametrize("method", SMOOTHERS)


def assert_same_row_values(fit, expected, rows=slice(None), tolerance=1e-9):
    for name in PER_ROW_ATTRIBUTES:
        assert_allclose(getattr(fit, name)[rows], getattr(expected, name), rtol=0, atol=tolerance)


def compute_rmse(fit, x):
    return np.sqrt(np.mean((fit.predict(x) - np.sin(2 * np.pi * x)) ** 2))


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONTAINERS = {
    "list": list,
    "integers": lambda a: a.astype(np.int32),
    "float32": lambda a: a.astype(np.float32),
    "strided": lambda a: a.repeat(2)[::2],
    "read-only": copy_read_only,
    "big-endian": lambda a: a.astype(">f8"),
    "column": lambda a: a[:, None],
    "decimals": lambda a: [Decimal(v) for v in a],
    "masked": np.ma.masked_invalid,
    "pandas": pd.Series,
    "nullable": lambda a: pd.Series(a).astype("Int64"),
    "arrow": lambda a: pd.Series(a, dtype="double[pyarrow]"),
    "index": pd.Index,
    "pandas frame": lambda a: pd.DataFrame({"a": a}),
    "polars": pl.Series,
    "polars frame": lambda a: pl.DataFrame({"a": a}),
    "xarray": xr.DataArray,
}


@for_each_method
@pytest.mark.parametrize("container", CONTAINERS)
def test_accepts_every_container(method, container, wave):
    x, y = (np.round(1e4 * a) for a in wave)
    w, wrap = 1.0 + np.arange(200) % 3, CONTAINERS[container]
    expected, fit = method(x, y, weights=w), method(wrap(x), wrap(y), weights=wrap(w))
    assert_same_row_values(fit, expected)
    assert_allclose(fit.predict(wrap(x)), expected.fitted, atol=1e-7)


@for_each_method
def test_accepts_booleans(method, wave):
    x, y = wave
    assert_same_row_values(method(x, y > 0), method(x, 1.0 * (y > 0)))
    assert_same_row_values(method(x > 0.5, y), method(1.0 * (x > 0.5), y))


@for_each_method
def test_fit_is_invariant_to_row_order(method, wave):
    x, y = wave
    order = np.random.default_rng(0).permutation(200)
    fit = method(x[order], y[order])
    assert_same_row_values(fit, method(x, y), np.argsort(order))
    assert_allclose(fit.predict(x[order]), fit.fitted, atol=1e-12)


@for_each_method
def test_fit_is_immutable_picklable_and_owns_its_arrays(method, wave):
    x, y, w = wave[0].copy(), wave[1].copy(), np.ones(200)
    fit, expected = method(x, y, weights=w), method(*wave)
    assert_array_equal([x, y, w], [*wave, np.ones(200)])
    x[:], y[:], w[:] = 0, 0, 0
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        assert_same_row_values(copy, expected)
        assert copy.summary()
        assert method.__name__ in repr(copy)
        with pytest.raises(AttributeError):
            copy.df = 3
        with pytest.raises(ValueError, match="read-only"):
            copy.fitted[0] = 0


@for_each_method
@pytest.mark.parametrize(
    "transform", [lambda u: u * 1e-9, lambda u: u * 1e9, lambda u: 1.7e9 + 3600 * u, lambda u: -u]
)
def test_fit_is_invariant_to_units_of_x(method, transform, wave):
    x, y = wave
    assert_same_row_values(method(transform(x), y), method(x, y), tolerance=1e-6)


@for_each_method
def test_large_integers_keep_precision(method, wave):
    nanoseconds = np.round(wave[0] * 1e5).astype(np.int64)
    fit, expected = (
        method(nanoseconds + 1_700_000_000_000_000_000, wave[1]),
        method(nanoseconds, wave[1]),
    )
    assert_same_row_values(fit, expected)
    assert_allclose(
        fit.predict(nanoseconds + 1_700_000_000_000_000_000), expected.fitted, atol=1e-9
    )


@for_each_method
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (0, 1e12)])
def test_fit_is_equivariant_to_units_of_y(method, shift, scale, wave):
    x, y = wave
    fitted = (method(x, y * scale + shift).fitted - shift) / scale
    assert_allclose(fitted, method(x, y).fitted, rtol=0, atol=1e-5 if shift else 1e-9)


@for_each_method
@pytest.mark.parametrize("factor", [1e-30, 7.0, 1e30])
def test_fit_is_invariant_to_units_of_weights(method, factor, wave):
    w = 1.0 + np.arange(200) % 4
    assert_same_row_values(method(*wave, weights=factor * w), method(*wave, weights=w))


TIMES = {
    "days": lambda t: t,
    "seconds": lambda t: t.astype("M8[s]"),
    "nanoseconds": lambda t: t.astype("M8[ns]"),
    "dates": lambda t: t.tolist(),
    "datetimes": lambda t: [v.replace(tzinfo=dt.UTC) for v in t.astype("M8[s]").tolist()],
    "index": lambda t: pd.DatetimeIndex(t, tz="UTC").tz_convert("Asia/Tokyo"),
    "pandas": lambda t: pd.Series(pd.DatetimeIndex(t, tz="UTC").tz_convert("Europe/Paris")),
    "timestamps": lambda t: list(pd.DatetimeIndex(t)),
    "polars dates": pl.Series,
    "polars": lambda t: pl.Series(t.astype("M8[ms]")).dt.replace_time_zone("UTC"),
}


@for_each_method
@pytest.mark.parametrize("form", TIMES)
def test_accepts_every_datetime_type(method, form, wave):
    days = np.round(wave[0] * 20_000).astype(int)
    times = np.datetime64("1990-01-01") + days
    fit, expected = method(TIMES[form](times), wave[1]), method(days * 86400.0, wave[1])
    assert_same_row_values(fit, expected)
    zoned = form in ("datetimes", "index", "pandas", "polars")
    x_new = pd.DatetimeIndex(times.astype("M8[us]"), tz="UTC" if zoned else None)
    assert_allclose(fit.predict(x_new), expected.fitted, atol=1e-9)
    assert fit.predict(x_new[3].to_pydatetime()) == pytest.approx(expected.fitted[3])
    with pytest.raises(TypeError, match="must hold datetimes"):
        fit.predict(1.0)


def test_bandwidth_for_times_is_timedelta(wave):
    minutes = np.round(wave[0] * 1e5).astype("m8[m]")
    for x in (minutes, np.datetime64("2020") + minutes):
        fit = fs.local_polynomial(x, wave[1])
        assert isinstance(fit.bandwidth, np.timedelta64)
        assert_same_row_values(fs.local_polynomial(x, wave[1], bandwidth=fit.bandwidth), fit)
        for day in (dt.timedelta(1), pd.Timedelta("1D"), np.timedelta64(24, "h")):
            assert fs.local_polynomial(x, wave[1], bandwidth=day).bandwidth == np.timedelta64(
                1, "D"
            )
        with pytest.raises(TypeError, match="no fixed length"):
            fs.local_polynomial(x, wave[1], bandwidth=np.timedelta64(3, "M"))
        with pytest.raises(TypeError, match="ambiguous"):
            fs.local_polynomial(x, wave[1], bandwidth=3600)


@for_each_method
def test_zero_weight_rows_do_not_affect_fit(method, wave):
    x, y = wave
    used = np.arange(200) % 5 != 0
    fit = method(x, np.where(np.arange(200) % 10, y, np.nan), weights=used)
    expected = method(x[used], y[used])
    assert_same_row_values(fit, expected, used)
    assert_allclose(fit.fitted, expected.predict(x), atol=1e-9)
    assert_allclose([fit.df, fit.gcv], [expected.df, expected.gcv])
    assert (fit.leverage[~used] == 0).all()


MISSING_VALUE_FORMS = {
    "nan": lambda a, is_missing: np.where(is_missing, np.nan, a),
    "none": lambda a, is_missing: np.where(is_missing, None, a).tolist(),
    "na": lambda a, is_missing: pd.Series(a, dtype="Float64").mask(is_missing),
    "na list": lambda a, is_missing: list(pd.Series(a, dtype="Float64").mask(is_missing)),
    "masked": lambda a, is_missing: np.ma.array(a, mask=is_missing),
    "null": lambda a, is_missing: pl.Series(np.where(is_missing, None, a).tolist()),
}


@for_each_method
@pytest.mark.parametrize("form", MISSING_VALUE_FORMS)
def test_missing_values_follow_nan_policy(method, form, wave):
    (x, y), rows = wave, np.arange(200)
    incomplete = (
        MISSING_VALUE_FORMS[form](x, rows == 50),
        MISSING_VALUE_FORMS[form](y, np.isin(rows, [7, 8, 90])),
    )
    kept = ~np.isin(rows, [7, 8, 50, 90])
    fit = method(*incomplete, nan_policy="omit")
    assert_same_row_values(fit, method(x[kept], y[kept]), kept)
    assert_array_equal(np.isnan(fit.fitted), ~kept)
    with pytest.raises(ValueError, match=r"y has 3 missing values \(first at row 7\); pass nan_p"):
        method(x, incomplete[1])


@for_each_method
def test_omits_missing_times(method, wave):
    times = np.datetime64("2020-01-01") + np.round(wave[0] * 1e6).astype("m8[s]")
    expected = method(times[1:], wave[1][1:])
    for x in ([None, *times[1:].tolist()], pd.Series([pd.NaT, *times[1:]]).dt.tz_localize("UTC")):
        assert_same_row_values(method(x, wave[1], nan_policy="omit"), expected, slice(1, None))


@for_each_smoother
def test_fits_tied_x(method, wave):
    x, y = wave
    levels = np.round(9 * x) / 9
    assert compute_rmse(method(levels, y), np.arange(1, 9) / 9) < 0.06
    x = np.append(np.zeros(80), np.arange(1.0, 11))
    y = np.sin(x / 3) + 0.05 * np.random.default_rng(0).standard_normal(90)
    assert np.abs(method(x, y).fitted - np.sin(x / 3)).max() < 0.2


@for_each_method
def test_near_ties_match_exact_ties(method, wave):
    x, y = wave[0][::2].repeat(2), wave[1]
    tied, near = method(x, y), method(x + np.tile([0, 1e-12], 100), y)
    assert_allclose(near.fitted, tied.fitted, atol=1e-4)
    if method is not fs.nadaraya_watson:
        assert_allclose(near.predict(x, 1), tied.predict(x, 1), atol=2e-3)


@for_each_smoother
@pytest.mark.parametrize("outlier", [2, 1e6, -1e6])
def test_outlier_in_x_barely_raises_error(method, outlier, wave):
    x, y = wave
    assert compute_rmse(method(np.append(x, outlier), np.append(y, 0.3)), x) < 1.3 * compute_rmse(
        method(x, y), x
    )


@for_each_smoother
def test_gap_in_x_barely_raises_error(method, wave):
    x, y = wave
    fitted = method(x + 100 * (x > 0.5), y).fitted
    assert np.sqrt(np.mean((fitted - np.sin(2 * np.pi * x)) ** 2)) < 1.7 * compute_rmse(
        method(x, y), x
    )


@for_each_method
def test_reproduces_noiseless_constant_and_line(method, wave):
    x = wave[0]
    fit = method(x, np.full(200, 0.1))
    assert_allclose([*fit.fitted, *fit.interval(0.5)], 0.1, rtol=1e-14)
    assert fit.loocv < 1e-30
    if method is not fs.nadaraya_watson:
        assert_allclose(method(x, 3 * x - 1).fitted, 3 * x - 1, rtol=0, atol=1e-12)


@for_each_method
@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_fits_two_to_five_rows(method, n):
    x, y = np.array([0, 1, 3, 4.5, 5])[:n], np.array([1, 3, 2, 5, 4.0])[:n]
    fit = method(x, y)
    assert (np.abs(fit.predict(np.linspace(0, x[-1], 9)) - 3) < 4).all()
    assert_allclose(fit.predict(x), fit.fitted, atol=1e-9)
    assert fit.summary()


@for_each_smoother
def test_pure_noise_is_usually_smoothed_flat(method, wave):
    noises = np.random.default_rng(0).standard_normal((60, 200))
    fits = [method(wave[0], y) for y in noises]
    assert sum(fit.selection.at_boundary and fit.df < 4 for fit in fits) >= 30


@for_each_smoother
def test_selects_lower_of_two_minima(method):
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    curve = 3 * x**2 + 0.25 * np.sin(2 * np.pi * 40 * x)
    fit = method(x, curve + 0.2 * rng.standard_normal(1000))
    assert np.sqrt(np.mean((fit.fitted - curve) ** 2)) < 0.12


@for_each_smoother
@pytest.mark.parametrize("criterion", ["loocv", "gcv", "aicc"])
def test_selection_describes_the_search(method, criterion, wave):
    fit, name = method(*wave, criterion=criterion), SMOOTHERS[method]
    selection = fit.selection
    assert selection.criterion == criterion
    assert selection.candidates[selection.index] == pytest.approx(getattr(fit, name))
    assert selection.scores[selection.index] == pytest.approx(getattr(fit, criterion), rel=1e-10)
    given = method(*wave, **{name: getattr(fit, name)})
    assert given.selection is None
    assert_same_row_values(given, fit)


@for_each_method
def test_result_has_shape_of_x_new(method, wave):
    fit = method(*wave)
    for evaluate in (fit.predict, fit.standard_error, lambda x: fit.interval(x)[0]):
        assert evaluate([]).shape == (0,)
        assert isinstance(evaluate(0.5), float)
        assert np.isnan(evaluate(np.nan))
        assert_allclose(
            evaluate([0.7, np.nan, 0.2]), [evaluate(0.7), np.nan, evaluate(0.2)], rtol=1e-10
        )
        assert np.isfinite(evaluate([-5, 5])).all()


@for_each_method
def test_columns_match_by_name(method, wave):
    x, y = wave
    fit = method(pd.DataFrame({"u": x}), y)
    assert_allclose(fit.predict(pl.DataFrame({"other": y, "u": x})), fit.fitted, atol=1e-12)
    with pytest.raises(ValueError, match="lacks the fitted column 'u'"):
        fit.predict(pd.DataFrame({"v": x}))


X, Y = [1.0, 2, 3, 4], [1.0, 0, 2, 1]
INVALID_DATA = {
    "x has 1 infinite value": ([1, 2, np.inf, 4], Y, {"nan_policy": "omit"}),
    "y has 1 infinite value": (X, [1, -np.inf, 2, 1], {}),
    "weights has 1 missing value": (X, Y, {"weights": [1, np.nan, 1, 1]}),
    "x is empty": ([], [], {}),
    "at least 2 rows": ([1.0], [1.0], {}),
    "x has 4 rows but y has 3": (X, Y[:3], {}),
    "y holds text": (X, pd.Series(list("1234")), {}),
    "y holds complex": (X, [1j, 0, 2, 1], {}),
    "x has 3 dimensions": (np.ones((4, 1, 1)), Y, {}),
    r"y has shape \(4, 2\)": (X, np.ones((4, 2)), {}),
    "different pandas indexes": (pd.Series(X), pd.Series(Y, index=[3, 2, 1, 0]), {}),
    "1 negative value": (X, Y, {"weights": [1, -1, 1, 1]}),
    "no positive value": (X, Y, {"weights": [0, 0, 0, 0]}),
    "constant": ([2, 2, 2, 2], Y, {}),
    "choose from 'raise', 'omit'": (X, Y, {"nan_policy": "drop"}),
}


@for_each_method
@pytest.mark.parametrize("message", INVALID_DATA)
def test_rejects_invalid_data(method, message):
    x, y, options = INVALID_DATA[message]
    with pytest.raises((ValueError, TypeError), match=message):
        method(x, y, **options)


@for_each_smoother
def test_rejects_invalid_smoothing_options(method):
    name = SMOOTHERS[method]
    for value in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match=name):
            method(X, Y, **{name: value})
        with pytest.raises(ValueError, match="candidates"):
            method(X, Y, candidates=[1, value])
    with pytest.raises(ValueError, match="pass only one"):
        method(X, Y, candidates=[1], **{name: 1})
    with pytest.raises(ValueError, match="non-empty"):
        method(X, Y, candidates=[])
    with pytest.raises(ValueError, match="choose from 'auto', 'loocv', 'gcv', 'aicc'"):
        method(X, Y, criterion="bic")


@pytest.mark.parametrize(
    "options", [{"degree": 6}, {"degree": 1.5}, {"kernel": "box"}, {"algorithm": "fft"}]
)
def test_rejects_invalid_kernel_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fs.local_polynomial(X, Y, **options)


@for_each_smoother
@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_rejects_y_whose_squares_overflow_or_underflow(method, scale):
    with pytest.raises(ValueError, match="rescale y"):
        method(X, scale * np.array(Y))


@pytest.mark.parametrize("design", ["uniform", "cauchy", "tied", "lone"])
def test_long_inputs_sort_exactly(design):
    x = simulate_design(design, 120_000, 0)[0]
    x[:1000] = np.nextafter(x[1000:2000], np.inf)
    assert_array_equal(find_sort_order(x), np.argsort(x, kind="stable"))


def test_signed_zeros_sort_as_ties():
    x = np.tile([0.0, -0.0, 1.0, -1.0], 500)
    assert_array_equal(find_sort_order(x), np.argsort(x, kind="stable"))


@for_each_method
def test_x_new_defaults_to_input_rows(method, wave):
    x, y = wave[0][::-1].copy(), wave[1][::-1].copy()
    y[3], w = np.nan, np.where(np.arange(len(x)) == 7, 0.0, 1.0)
    fit = method(x, y, weights=w, nan_policy="omit")
    x[3] = np.nan
    assert_allclose(fit.predict(), fit.fitted, atol=1e-9)
    assert_array_equal(fit.standard_error(), fit.standard_error(x))
    assert_array_equal(fit.interval(level=0.8), fit.interval(x, 0.8))
