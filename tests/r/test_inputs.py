"""What every function of fastsmooth.r accepts, and what it rejects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastsmooth import r

from ..reference.smoothers import assert_agrees, make_inputs

# Each call takes the unit of x, and returns something in the units of y, or else free of both.
CALLS = {
    "ksmooth": lambda x, y, unit=1: r.ksmooth(x, y, "normal", 0.1 * unit).y,
    "ksmooth_loocv": lambda x, y, unit=1: r.ksmooth_loocv(x, y, [0.2 * unit]),
    "locpoly": lambda x, y, unit=1: r.locpoly(x, y, bandwidth=0.1 * unit).y,
    "dpill": lambda x, y, unit=1: r.dpill(x, y) / unit,
    "smooth_spline": lambda x, y, unit=1: r.smooth_spline(x, y).y,
    "smooth_spline_loocv": lambda x, y, unit=1: r.smooth_spline_loocv(x, y, [0.5]),
}
parametrize_calls = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
X, Y, _ = make_inputs("uniform", 80)


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.slow
@parametrize_calls
def test_accepts_any_container_and_keeps_it_unchanged(call):
    x, y = X.copy(), Y.copy()
    expected = call(x, y)
    assert np.array_equal(x, X)
    assert np.array_equal(y, Y)
    layouts = lambda a: a[:, None], lambda a: a.astype(">f8"), lambda a: a.repeat(2)[::2]
    for convert in (list, pd.Series, pl.Series, copy_read_only, *layouts):
        assert np.array_equal(call(convert(x), convert(y)), expected)


@parametrize_calls
def test_is_invariant_to_order_scale_and_offset(call):
    expected, order = call(X, Y), X.argsort()
    assert_agrees(call(X[order], Y[order]), expected, 1e-12)
    for unit in (1e-30, 1e30):
        assert_agrees(call(X * unit, Y, unit), expected, 1e-8)
    shifted = call(X, Y + 1e9)
    assert_agrees(np.where(shifted > 1e8, shifted - 1e9, shifted), expected, 1e-5)


@parametrize_calls
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, np.r_[Y[:7], np.nan, Y[8:]], r"y has missing values \(first at row 7\)"),
        (np.r_[X[1:], np.inf], Y, "x has 1 infinite value"),
        (X, Y[1:], "lengths must match"),
        ([], [], "have 0 rows"),
        (np.c_[X, X], Y, "one value per row"),
        (X.astype(str), Y, "text"),
        (np.arange(80).astype("M8[D]"), Y, "convert it to numbers"),
        (pd.Series(X), pd.Series(Y)[::-1], "different pandas indexes"),
    ],
)
def test_rejects_invalid_rows(call, x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(x, y)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (r.ksmooth, {"kernel": "gaussian"}, "kernel.*gaussian|gaussian.*kernel"),
        (r.ksmooth, {"bandwidth": 0}, "bandwidth.*positive.*0"),
        (r.ksmooth, {"bandwidth": [1, 2]}, r"bandwidth.*\[1, 2\]"),
        (r.ksmooth, {"n_points": 0}, "n_points.*1.*0"),
        (r.ksmooth, {"range_x": (1, 0)}, r"range_x.*\(1, 0\)"),
        (r.ksmooth_loocv, {"bandwidths": [1, -1]}, "bandwidths.*positive"),
        (r.locpoly, {"bandwidth": 1e-4}, "bandwidth.*0.0001.*gridsize"),
        (r.locpoly, {"bandwidth": 1, "drv": 2, "degree": 1}, "drv=2.*degree.*1"),
        (r.locpoly, {"bandwidth": 1, "degree": 6}, "degree.*5.*6"),
        (r.locpoly, {"bandwidth": 1, "range_x": (2, 3)}, r"range_x=\(2, 3\)"),
        (r.locpoly, {"bandwidth": 1, "x": 0 * X}, "x is constant"),
        (r.dpill, {"trim": 0.5}, "trim.*0.5"),
        (r.smooth_spline, {"spar": 1, "lam": 1}, "spar.*lam"),
        (r.smooth_spline, {"lam": -1}, "lam.*-1"),
        (r.smooth_spline, {"w": -X}, "negative"),
        (r.smooth_spline, {"w": 0 * X}, "no positive value"),
        (r.smooth_spline, {"nknots": 3}, "nknots.*4.*3"),
        (r.smooth_spline, {"nknots": 81}, "nknots.*81.*80"),
        (r.smooth_spline, {"all_knots": [0, 0.5, 1]}, "all_knots.*True or False"),
        (r.smooth_spline, {"x": np.round(2 * X)}, "3 distinct"),
        (r.smooth_spline, {"x": X * (X > 0.9)}, "pass a positive tol"),
        (r.smooth_spline_loocv, {"x": [9, *np.round(2 * X[1:])], "spars": 1}, "its row at 9"),
    ],
)
def test_rejects_invalid_options(function, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(**{"x": X, "y": Y, **options})
