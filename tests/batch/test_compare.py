"""`compare` fits every applicable method, and ranks the fits."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastsmooth as fs

METHODS = ["nadaraya_watson", "local_polynomial", "loess", "smoothing_spline", "linear_regression"]


@pytest.mark.slow
def test_each_fit_equals_direct_call(wave):
    x, y = wave
    y[5] = np.nan
    options = {"weights": 1 + x, "nan_policy": "omit"}
    fits = pickle.loads(pickle.dumps(fs.compare(x, y, **options)))
    assert list(fits) == METHODS
    for name, fit in fits.items():
        assert_array_equal(fit.fitted, getattr(fs, name)(x, y, **options).fitted)
    assert fits.best.loocv == min(fit.loocv for fit in fits.values())
    with pytest.raises(KeyError, match="choose from 'nadaraya_watson'"):
        fits["spline"]


@pytest.mark.slow
def test_table_and_plot_list_every_method(mcycle):
    fits = fs.compare(*mcycle, criterion="gcv")
    header, *rows = (line.split() for line in str(fits).splitlines())
    assert header == ["method", "smoothing", "df", "LOOCV"]
    assert rows[3][:4] == ["smoothing_spline", "lam", "18.6", "12.3"]
    assert [row[0] for row in rows if row[-1] == "best"] == [fits.best.method]
    assert [line.get_label().split(",")[0] for line in fits.plot().lines] == METHODS
    plt.close()


def test_accepts_two_rows():
    assert fs.compare([0, 1], [0, 1]).best.method in METHODS


@pytest.mark.parametrize(
    ("x", "message"), [([1, 1, 1], "x is constant"), ([1, np.nan, 3], "nan_policy='omit'")]
)
def test_rejects_constant_or_missing_x(x, message):
    with pytest.raises(ValueError, match=message):
        fs.compare(x, [1, 2, 3])


@pytest.mark.slow
def test_several_predictors_omit_univariate_methods(wave):
    x, y = wave
    fits = fs.compare(np.c_[x, x**2], y)
    assert (list(fits), fits.skipped) == ([*METHODS[:2], "linear_regression"], {})
    fits = fs.compare(np.c_[x, 2 * x], y)
    assert list(fits) == METHODS[:2]
    assert "linear_regression was skipped: x has linearly dependent columns" in str(fits)
