"""Quantile fits hold their level at each x and on new rows, and their bands cover."""

import numpy as np
import pytest
from scipy.stats import norm

import fastsmooth as fs
from tests.simulations import estimate_quantile_coverage


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_level_holds_where_only_the_spread_changes(quantile):
    x = np.arange(7.0).repeat(600)
    sd = 1 + 3 * (abs(x - 3) < 1.5)
    fit = fs.additive_model(x, np.random.default_rng(1).normal(0, sd), quantile=quantile)
    assert abs(norm.cdf(fit.fitted / sd) - quantile).max() < 0.035


@pytest.mark.parametrize("far_x", [100, -1e4])
def test_curve_passes_near_a_far_row(far_x):
    rng = np.random.default_rng(0)
    x = np.r_[far_x, rng.random(199)]
    y = np.r_[0, np.sin(4 * x[1:]) + rng.normal(0, 0.3, 199)]
    assert abs(fs.additive_model(x, y, quantile=0.9).fitted[0]) < 1


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "quantile"), [(50, 0.9), (400, 0.99)])
def test_few_rows_in_the_tail_keep_the_level_and_the_coverage(row_count, quantile):
    result = estimate_quantile_coverage(row_count, quantile, norm, sample_count=40)
    assert abs(result.level - quantile) < (1 - quantile) / 4
    assert result.coverage > 0.88
    assert result.null_rate <= 0.08


def test_band_ignores_the_unit_of_the_weights(wave):
    weights = np.random.default_rng(0).uniform(1, 3, 200)
    first, second = (fs.additive_model(*wave, quantile=0.8, weights=k * weights) for k in (1, 1e3))
    np.testing.assert_allclose(first.interval(), second.interval(), atol=1e-3)
