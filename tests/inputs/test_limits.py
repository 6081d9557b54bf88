"""Single fits and `smooth` accept inputs up to each limit, and reject those beyond it."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth import r

rng = np.random.default_rng(0)
X = rng.random(300)
Y = np.sin(6 * X) + 0.1 * rng.standard_normal(300)
smoothers = pytest.mark.parametrize(
    "method", ["nadaraya_watson", "local_polynomial", "loess", "smoothing_spline"]
)


def replace_rows(values, rows, value):
    values = values.copy()
    values[rows] = value
    return values


def assert_rejected(method, message, x, **options):
    with pytest.raises(ValueError, match=message):
        getattr(fs, method)(x, Y, **options)
    with pytest.raises(ValueError, match=message):
        fs.smooth(x, np.c_[Y, Y], method=method, **options)
    with pytest.raises(ValueError, match=message):
        fs.smooth(x, Y, method=method, groups=np.arange(300) % 2, shared=True, **options)


@smoothers
def test_rejects_fill_values_in_x(method):
    for rows, fill in (0, 1e20), (0, -9.97e36), (slice(200), 1e20), ([0, 2], [-1e20, 1e20]):
        assert_rejected(method, "fill value", replace_rows(X, rows, fill))
    far = getattr(fs, method)(replace_rows(X, 0, 1e14), Y)
    assert np.std(far.fitted[1:] - np.sin(6 * X[1:])) < 0.04
    assert_rejected(method, r"past the limit of ±1e\+300", (2 * X - 1) * 1.7e308)


def test_rejects_fill_value_in_second_column():
    with pytest.raises(ValueError, match=r"x holds 1e\+20"):
        fs.local_polynomial(np.c_[X, replace_rows(X[::-1], 5, 1e20)], Y)


@pytest.mark.parametrize("scale", [1e-110, 1e110, 1e299])
def test_extreme_scales_of_x(scale):
    assert_rejected("smoothing_spline", "rescale x", X * scale)
    assert_rejected("smoothing_spline", "rescale x", X * scale, df=5)
    reference = fs.local_polynomial(X, Y, degree=3, bandwidth=0.1)
    fit = fs.local_polynomial(X * scale, Y, degree=3, bandwidth=0.1 * scale)
    assert_allclose(fit.predict(deriv=1) * scale, reference.predict(deriv=1), atol=1e-8)
    if scale > 1:
        assert_allclose(fit.predict(deriv=3), 0, atol=1e-300)


@smoothers
def test_rejects_dominant_weights(method):
    for rows in 0, slice(10):
        assert_rejected(
            method, r"over 1e\+15 times", X, weights=replace_rows(np.ones(300), rows, 1e16)
        )
    for w in (
        replace_rows(np.ones(300), 0, 1e15),
        replace_rows(np.ones(300), 0, 1e-99),
        np.exp(-60 * X),
    ):
        fit = getattr(fs, method)(X, Y, weights=w)
        assert_allclose(fit.predict(X), fit.fitted, atol=1e-7)


def test_r_smoothers_near_overflow():
    with pytest.raises(ValueError, match="step beyond a double"):
        r.locpoly(X, Y, bandwidth=0.1, range_x=(0, 5e-324))
    with pytest.raises(ValueError, match="range_x reaches"):
        r.ksmooth(X, Y, range_x=(-1.7e308, 1.7e308))
    with pytest.raises(ValueError, match="x reaches"):
        r.smooth_spline((2 * X - 1) * 1.7e308, Y)
    third = r.locpoly(X * 1e110, Y * 1e100, drv=3, bandwidth=1e109).y
    assert_allclose(third * 1e230, r.locpoly(X, Y, drv=3, bandwidth=0.1).y, atol=1e-6)


@pytest.mark.parametrize("covariance", ["classical", "hc3"])
def test_linear_regression_near_overflow(covariance):
    line = partial(fs.linear_regression, covariance=covariance)
    opposite = replace_rows(np.full(300, 1.7e308), 0, -1.7e308)
    # The intercept, the slope twice, and a residual.
    for x, y in (1e9 + X, Y * 1e302), (X * 1e-200, Y * 1e200), (X * 1e-320, Y), (X, opposite):
        with pytest.raises(ValueError, match="beyond a double; rescale"):
            line(x, y)
    reference, huge = line(X, Y), line(X * 1e150, Y * 1e300)
    assert_allclose(huge.coef_table().t, reference.coef_table().t)
    assert line(X, np.full(300, 1e-320)).intercept == 1e-320
