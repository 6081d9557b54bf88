"""The spline whose penalty varies along x."""

import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import SmoothingSpline
from tests.internals import entry_point, reml

from ..simulations import (
    ADAPTIVE_CASES,
    compute_mse,
    estimate_adaptive_gain,
    estimate_slope_error,
    fit_adaptive_spline,
    simulate_adaptive_case,
    simulate_arma_noise,
    sine,
)
from .test_varying_penalty import compute_dense_weights

X, Y, TRUTH = simulate_adaptive_case(np.random.default_rng(0), "Narrow peaks", 600, even=True)


@pytest.mark.slow
def test_the_deviance_and_its_gradient_match_dense_formulas():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.5, 2, 15).cumsum(), rng.standard_normal(15)
    omega, process_variance = rng.lognormal(size=(2, 15))
    terms, workspace = reml.DevianceTerms(*np.empty((4, 15))), reml.allocate_workspace(15)
    compute_compiled_deviance = reml.compute_deviance

    def compute_dense_deviance(process_variance):
        cov = np.diag(1 / omega)
        for low, high, k in zip(x, x[1:], process_variance, strict=False):
            mid, h = (x - (low + high) / 2) * (x >= high), high - low
            cov += k * h * (np.outer(mid, mid) + np.outer(mid > 0, mid > 0) * h * h / 12)
        lines, inverse = np.c_[x**0, x], np.linalg.inv(cov)
        gram = lines.T @ inverse @ lines
        residuals = y - lines @ np.linalg.solve(gram, lines.T @ inverse @ y)
        return residuals @ inverse @ residuals + np.log(
            np.linalg.det(cov) * np.linalg.det(gram) * omega.prod()
        )

    @entry_point
    def compute_deviance(x, y, omega, process_variance, terms, workspace):
        return compute_compiled_deviance(x, y, omega, process_variance, terms, workspace)

    assert compute_deviance(x, y, omega, process_variance, terms, workspace) == pytest.approx(
        compute_dense_deviance(process_variance)
    )
    slopes = [
        (
            compute_dense_deviance(process_variance * np.exp(e))
            - compute_dense_deviance(process_variance / np.exp(e))
        )
        / 2e-4
        for e in 1e-4 * np.eye(15)
    ]
    assert_allclose(terms.df - terms.roughness, slopes, atol=1e-6)


def test_fit_matches_dense_solve_at_reported_lam():
    x, y = 7 * X[::4], (Y - TRUTH + np.sin(40 * X**3) + np.sin(9 * X))[::4]
    w = np.linspace(2, 5, 150)
    fit = fit_adaptive_spline(x[::-1], y[::-1], weights=w[::-1])
    lam, z = fit.lam[::-1], x[:-1] + 0.03
    assert lam.max() > 10 * lam.min()
    expected = compute_dense_weights(x, w, np.sqrt(lam[1:] * lam[:-1]), z) @ y
    for deriv in range(3):
        tolerance = 1e-4 * np.abs(expected[deriv]).max()
        assert_allclose(fit.predict(z, deriv), expected[deriv], atol=tolerance)
        assert_allclose(fit.to_ppoly()(z, deriv), fit.predict(z, deriv), atol=1e-5 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("curve", ADAPTIVE_CASES)
def test_reaches_minimum_gain_and_nominal_coverage(curve):
    gain, coverage = estimate_adaptive_gain(curve, 2000, 9, even=False)
    assert gain > ADAPTIVE_CASES[curve].min_gain and 0.9 < coverage < 0.99


def test_slope_error_is_small():
    assert estimate_slope_error(fit_adaptive_spline, 5) < 0.1


def test_does_not_fit_correlated_noise():
    x = np.linspace(0, 1, 1000)
    assert (
        fit_adaptive_spline(
            x, sine(x) + 0.3 * simulate_arma_noise(np.random.default_rng(0), 1000, 0.7)
        ).df
        < 12
    )


def test_handles_outliers_ties_and_dates():
    days = np.datetime64("2020-01-01") + np.arange(600).repeat(2)
    noise = 0.1 * np.random.default_rng(1).standard_normal(1200) + 8 * (np.arange(1200) % 37 == 5)
    fit = fit_adaptive_spline(days, TRUTH.repeat(2) + noise, robust=True)
    assert np.std(fit.fitted - TRUTH.repeat(2)) < 0.04
    assert_array_equal(pickle.loads(pickle.dumps(fit)).interval(), fit.interval())
    (line,) = fit.selection.plot().lines
    assert line.get_ydata().max() == pytest.approx(fit.lam.max(), rel=1e-3)
    plt.close()


def test_every_interface_agrees():
    fit, other = fit_adaptive_spline(X, Y), fit_adaptive_spline(X, sine(X) + Y - TRUTH)
    both, expected = np.c_[Y, sine(X) + Y - TRUTH], np.c_[fit.fitted, other.fitted]
    result = fs.smooth(X, both, adaptive=True, full_output=True)
    assert_allclose(result.values, expected)
    assert result.smoothing[0] == pytest.approx(np.exp(np.log(fit.lam).mean()))
    assert_allclose(fs.smooth(X, da.from_array(both), adaptive=True).compute(), expected)
    grouped = fs.smooth(X.repeat(2), both.ravel(), groups=np.tile([0, 1], 600), adaptive=True)
    assert_allclose(grouped, expected.ravel())
    assert_allclose(
        SmoothingSpline(adaptive=True).fit(X[:, None], Y).predict(X[:, None]), fit.fitted
    )
    assert fit_adaptive_spline(X, Y, df=40).df == pytest.approx(40)


def test_comparison_penalises_tuned_parameters():
    fit = fit_adaptive_spline(X, Y)
    assert fs.Comparison({"adaptive": fit}, {}).scores["adaptive"] > 1.05 * fit.loocv


@pytest.mark.parametrize("y", [0 * X, X, X > 0.5, X[300] == X, np.round(4 * X), X**2])
@pytest.mark.parametrize("n", [3, 25, 600])
def test_noise_free_data_give_finite_intervals(y, n):
    rows = np.linspace(0, 599, n).astype(int)
    assert np.isfinite(fit_adaptive_spline(X[rows], y[rows]).interval()).all()


def test_rejects_invalid_options():
    for options in ({"lam": 1}, {"candidates": [1, 2]}):
        with pytest.raises(ValueError, match=r"adaptive.*(lam|candidates)"):
            fit_adaptive_spline(X, Y, **options)
    with pytest.raises(ValueError, match="cannot be shared"):
        fs.smooth(X, np.c_[Y, Y], adaptive=True, shared=True)
    with pytest.raises(TypeError, match="robust must be True or False"):
        fs.smoothing_spline(X, Y, robust="yes")


@pytest.mark.parametrize("robust", [False, True])
def test_periodic_fit_is_shift_invariant_and_resolves_peak(robust):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 360, 900)
    truth = np.exp(400 * (np.cos(np.radians(x - 2)) - 1))  # The peak straddles zero.
    y = truth + 0.1 * rng.standard_normal(900) + 5 * robust * (np.arange(900) % 30 == 0)
    fit, shifted = (
        fit_adaptive_spline(x + angle, y, period=360, robust=robust) for angle in (0, 123)
    )
    assert_allclose(shifted.fitted, fit.fitted, atol=1e-6)
    constant = fs.smoothing_spline(x, y, period=360, robust=robust)
    assert compute_mse(fit, truth) < compute_mse(constant, truth) / 2.5
    for deriv in (0, 1):
        assert_allclose(fit.interval(x, deriv=deriv), fit.interval(x + 360, deriv=deriv), atol=1e-8)
