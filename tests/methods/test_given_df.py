"""A given df is met or rejected, and an automatic fit to degenerate data ignores the units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs


def simulate_clusters(width, cluster_size=50):
    rng = np.random.default_rng(0)
    x = np.arange(4.0).repeat(cluster_size) + width * rng.random(4 * cluster_size)
    return x, rng.normal(size=len(x))


@pytest.mark.parametrize("smoother", [fs.smoothing_spline, fs.local_polynomial, fs.nadaraya_watson])
@pytest.mark.parametrize("width", [1e-3, 1e-9])
def test_meets_df_on_near_ties(smoother, width):
    x, y = simulate_clusters(width)
    fit = smoother(x, y, df=20)
    assert fit.df == pytest.approx(20, rel=1e-4)
    result = fs.smooth(x, np.c_[y, y], method=smoother.__name__, df=20, full_output=True)
    assert_allclose(result.values[:, 1], fit.fitted, atol=1e-6)


@pytest.mark.parametrize("options", [{"adaptive": True}, {"robust": True}, {"period": 4}])
@pytest.mark.parametrize("cluster_size", [50, 5000])
def test_spline_variants_meet_df_on_near_ties(options, cluster_size):
    x, y = simulate_clusters(1e-3, cluster_size)
    assert fs.smoothing_spline(x, y, df=20, **options).df == pytest.approx(20, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [1200, 5000, 30_000])
@pytest.mark.parametrize("period", [None, 1])
@pytest.mark.parametrize("robust", [False, True])
def test_adaptive_spline_meets_df_on_noiseless_step(row_count, period, robust):
    x = np.arange(row_count) / row_count
    fit = fs.smoothing_spline(x, x > 0.5, df=3, period=period, adaptive=True, robust=robust)
    assert fit.df == pytest.approx(3, rel=1e-4)


def test_rejects_df_above_number_of_inliers():
    x = np.arange(40.0)
    y = np.random.default_rng(0).normal(size=40) + 100 * (x % 10 == 5)
    with pytest.raises(ValueError, match=r"df=39.*lam"):
        fs.smoothing_spline(x, y, df=39, robust=True)
    with pytest.warns(UserWarning, match="1 of 1"):
        assert np.isnan(fs.smooth(x, y, df=39, robust=True)).all()


@pytest.mark.parametrize("unit", [1e-3, 0.7, 1e5 / 3])
def test_merging_of_near_ties_ignores_units_of_y(unit):
    x, _ = simulate_clusters(1e-6)
    y = 1.0 * (x > 1.5)
    assert fs.smoothing_spline(x, y * unit).df == pytest.approx(fs.smoothing_spline(x, y).df)


@pytest.mark.parametrize("smoother", [fs.smoothing_spline, fs.local_polynomial, fs.loess])
@pytest.mark.parametrize("unit", [1000, 0.7])
def test_isolated_rows_ignore_units_of_x(smoother, unit):
    # The gap after the first row equals the limit for an isolated row.
    phase, y = np.array([0, 9, 1, 3, 11, 0]) / 12, [0, 1, 0, 0, 0, 0]
    expected = smoother(phase, y, period=1).df
    assert smoother(phase * unit, y, period=unit).df == pytest.approx(expected)
