"""LOESS, against R's stored output, statsmodels and dense formulas."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastsmooth as fs

from .. import naive
from ..designs import simulate_design
from ..simulations import simulate_arma_noise

R = np.genfromtxt(Path(__file__).parents[1] / "reference" / "loess.csv", delimiter=",", names=True)


@pytest.mark.parametrize("iterations", [0, 3])
@pytest.mark.parametrize("percent", [20, 75, 150])
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_matches_r(degree, percent, iterations):
    options = {"span": percent / 100, "degree": degree, "robust_iterations": iterations}
    fit = fs.loess(R["x"], R["y"], weights=R["w"], **options)
    name = f"{degree}_{percent}_{iterations}"
    assert_allclose(fit.fitted, R[f"fitted_{name}"], rtol=0, atol=1e-9)
    assert_allclose(fit.predict(R["z"]), R[f"new_{name}"], rtol=0, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["uniform", "lognormal", "even"])
def test_matches_statsmodels(design):
    x, y = simulate_design(design, 3000, 0)
    y[::40] += 3
    fit = fs.loess(x, y, span=0.3, degree=1, robust_iterations=3)
    assert_allclose(fit.fitted, lowess(y, x, 0.3, 3, return_sorted=False), rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["uniform", "cauchy", "clustered", "tied"])
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_leverage_and_loocv_hold_the_radii_fixed(design, degree):
    x, y = simulate_design(design, 240, degree)
    w = np.random.default_rng(0).uniform(0.5, 2, 240)
    radii = np.sort(np.abs(x - x[:, None]), axis=1)[:, 95]
    fit = fs.loess(x, y, span=0.4, degree=degree, weights=w)
    hat = naive.compute_smoother_matrix(x, w, x, radii, "tricube", degree)
    assert_allclose(fit.fitted, hat @ y, atol=1e-9)
    assert_allclose(fit.leverage, np.diag(hat), atol=1e-9)
    left_out = naive.compute_loo_predictions(x, y, w, radii, "tricube", degree)
    assert_allclose(y - fit.loo_residuals, left_out, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("row_count", [31, 9000])
def test_robustness_weights_follow_the_previous_residuals(row_count):
    """The short curve runs all its passes in one call, and the long one in a call for each."""
    x, y = simulate_design("uniform", row_count, 0)
    w = np.random.default_rng(0).uniform(0.5, 2, row_count)
    before, after = (
        fs.loess(x, y, span=0.4, degree=1, weights=w, robust_iterations=count) for count in (1, 2)
    )
    ratios = np.abs(before.residuals) / (6 * np.median(np.abs(before.residuals)))
    expected = np.select([ratios <= 0.001, ratios <= 0.999], [1, (1 - ratios**2) ** 2])
    assert_allclose(after.robustness_weights, expected, atol=1e-12)


def test_window_of_ties_gives_their_mean():
    x, y = np.repeat([0.0, 1, 3], 20), np.random.default_rng(0).standard_normal(60)
    means = y.reshape(3, 20).mean(axis=1)
    fit = fs.loess(x, y, span=0.2)
    assert_allclose([fit.fitted, fit.predict(x)], [means.repeat(20)] * 2)
    assert_allclose(fit.predict([-5, 0.1, 1, 1.4, 2.9]), means[[0, 0, 1, 1, 2]])


@pytest.mark.parametrize("outlier", [0, 1e3])
@pytest.mark.parametrize("span", [0.1, 0.3, 1.0, None])
def test_robust_fit_reproduces_exact_line(wave, span, outlier):
    x = wave[0]
    y = 3 * x - 1 + outlier * (np.arange(200) == 90)
    fit = fs.loess(x, y, span=span, degree=1, robust_iterations=4)
    assert_allclose(fit.fitted, 3 * x - 1, atol=1e-10)


def test_span_selection_ignores_outliers(wave):
    x, y = wave
    y = y + 30 * (np.arange(200) % 19 == 7)
    fit = fs.loess(x, y, robust_iterations=3)
    assert np.sqrt(np.mean((fit.fitted - np.sin(2 * np.pi * x)) ** 2)) < 0.04
    assert (fit.leverage[7::19] == 0).all()
    assert_allclose(fit.fitted, fit.predict(x), atol=1e-12)


@pytest.mark.parametrize("design", ["even", "uniform", "lognormal"])
def test_search_matches_exhaustive_spans(design):
    x, y = simulate_design(design, 150, 4)
    best = fs.loess(x, y, candidates=np.arange(6, 151) / 150)
    assert fs.loess(x, y).gcv < 1.01 * best.gcv


def test_rejects_span_below_one_row(wave):
    with pytest.raises(ValueError, match=r"span 0\.001.*200 rows"):
        fs.loess(*wave, span=0.001)


def test_robust_search_ignores_order_of_tied_rows():
    for seed in range(12):
        x, y = simulate_design("tied", 200, seed)
        y[::15] += 4
        fit, reversed_fit = (fs.loess(x[::k], y[::k], robust_iterations=2) for k in (1, -1))
        assert_allclose(reversed_fit.fitted[::-1], fit.fitted, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rho", [0, 0.8, 0.99])
@pytest.mark.parametrize("degree", [1, 2])
def test_single_outlier_gets_zero_weight(rho, degree):
    x = np.arange(80.0)
    clean = np.sin(x / 3) + 0.3 * simulate_arma_noise(np.random.default_rng(0), 80, rho)
    for row in range(1, 79):
        fit = fs.loess(x, clean + 100 * (x == row), degree=degree, robust_iterations=3)
        assert fit.robustness_weights[row] == 0
        assert np.abs(fit.predict(np.linspace(0, 79, 400))).max() < 3 and fit.sigma < 1


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.arange(1.0, 31), np.log(np.arange(1, 31))),
        (np.arange(20.0) ** 2, np.arange(20.0)),
        (np.arange(40.0), np.exp(np.arange(40) / 5)),
    ],
)
def test_robust_fit_reproduces_noiseless_curve(x, y):
    fit = fs.loess(x, y, robust_iterations=3)
    assert np.isfinite(fit.predict(np.linspace(x[0], x[-1], 200))).all()
    assert_allclose(fit.fitted, y, atol=0.02 * np.ptp(y))
    assert (fit.robustness_weights > 0).all()


def test_sigma_excludes_rejected_rows(wave):
    x, y = wave
    is_outlier, w = np.arange(200) % 25 == 3, np.where(np.arange(200) == 7, 0.0, 4.0)
    fit = fs.loess(x[::-1], (y + 50 * is_outlier)[::-1], weights=w[::-1], robust_iterations=3)
    assert np.array_equal(fit.robustness_weights[::-1] == 0, is_outlier | (w == 0))
    assert fit.sigma == pytest.approx(0.2, rel=0.1)
    assert (fs.loess(x, y).robustness_weights == 1).all()


def test_window_of_rejected_rows_has_finite_fit():
    x = np.arange(60.0)
    y = np.where(np.abs(x - 30) < 8, 9 * (-1) ** x, 0.01 * np.sin(x))
    assert np.isfinite(fs.loess(x, y, span=0.1, robust_iterations=3).predict(x + 0.5)).all()


def test_span_above_one_keeps_its_radius_on_two_unique_x():
    x, y = np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 5, 7])
    hat = naive.compute_smoother_matrix(x, np.ones(4), x, np.sqrt(1.2), "tricube", 0)
    assert_allclose(fs.loess(x, y, span=1.2, degree=0).fitted, hat @ y, rtol=1e-12)
