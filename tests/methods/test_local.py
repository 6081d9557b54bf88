"""Kernel regression on one predictor, against dense formulas and literal refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

from .. import naive
from ..conftest import read_data
from ..designs import DESIGNS, simulate_design

TOLERANCE = {0: 1e-12, 1: 1e-11, 2: 1e-10, 3: 1e-9, 4: 1e-8, 5: 1e-7}
for_each_algorithm = pytest.mark.parametrize("algorithm", ["auto", "direct"])


def assert_close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


@pytest.mark.slow
@for_each_algorithm
@pytest.mark.parametrize("degree", range(6))
@pytest.mark.parametrize("kernel", naive.KERNELS)
def test_matches_dense_formulas(kernel, degree, algorithm):
    rng = np.random.default_rng(degree)
    x = np.append(rng.random(110), rng.random(40).round(1))  # with ties
    y, w = np.sin(6 * x) + 0.1 * rng.standard_normal(150), rng.uniform(0.1, 3, 150)
    h, z = (0.11 if kernel == "gaussian" else 0.33), rng.random(70)
    options = {"kernel": kernel, "degree": degree, "weights": w, "algorithm": algorithm}
    fit, tolerance = fs.local_polynomial(x, y, bandwidth=h, **options), TOLERANCE[degree]

    hat = naive.compute_smoother_matrix(x, w, x, h, kernel, degree)
    left_out = naive.compute_loo_predictions(x, y, w, h, kernel, degree)
    assert_close(fit.fitted, hat @ y, tolerance)
    assert_close(fit.leverage, np.diag(hat), tolerance)
    assert_close(fit.loo_residuals, y - left_out, tolerance)
    for criterion, expected in naive.compute_scores(y, w, hat, left_out).items():
        searched = fs.local_polynomial(x, y, candidates=[h], criterion=criterion, **options)
        assert_allclose([getattr(fit, criterion), *searched.selection.scores], expected, tolerance)
    for deriv in range(degree + 1):
        expected = naive.compute_smoother_matrix(x, w, z, h, kernel, degree, deriv) @ y
        assert_close(fit.predict(z, deriv), expected, tolerance)


@pytest.mark.slow
@for_each_algorithm
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_isolated_points_match_high_precision(degree, algorithm):
    rng = np.random.default_rng(1)
    x = np.append(rng.random(25), [1.3, 1.34, 1.7, -0.35])
    y, w = rng.standard_normal(29), 10 ** rng.uniform(-1, 1, 29)
    options = {"degree": degree, "weights": w, "algorithm": algorithm}
    fit = fs.local_polynomial(x, y, bandwidth=0.1, **options)
    fitted = [naive.fit_high_precision(x, y, w, z, 0.1, degree) for z in x]
    others = ~np.eye(29, dtype=bool)
    left_out = [
        naive.fit_high_precision(x[k], y[k], w[k], z, 0.1, degree)
        for z, k in zip(x, others, strict=True)
    ]
    assert_allclose(fit.fitted, fitted, rtol=1e-10)
    assert_allclose(y - fit.loo_residuals, left_out, rtol=1e-10)
    searched = fs.local_polynomial(x, y, candidates=[0.1], criterion="loocv", **options)
    assert_allclose(searched.selection.scores, np.average((y - left_out) ** 2, weights=w), 1e-10)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_rank_deficient_windows_match_refits(kernel, degree):
    x = np.array([0, 0, 0.5, 3, 3.2, 7, 7, 7.4, 7.9, 8.1, 60, 200.0])
    y = np.random.default_rng(0).standard_normal(12)
    options = {"bandwidth": 1.0, "kernel": kernel, "degree": degree}
    fit = fs.local_polynomial(x, y, **options)
    refits = [
        fs.local_polynomial(np.delete(x, i), np.delete(y, i), **options).predict(x[i])
        for i in range(12)
    ]
    assert_allclose(y - fit.loo_residuals, refits, rtol=1e-9)
    assert_allclose(fit.fitted, fit.predict(x), atol=1e-9)
    if kernel != "gaussian":
        hat = naive.compute_smoother_matrix(x, np.ones(12), x, 1.0, kernel, degree)
        assert_allclose(fit.fitted, hat @ y, atol=1e-12)
        assert_allclose(fit.leverage, np.diag(hat), atol=1e-12)
        assert fit.loocv == np.inf
        assert np.isnan(fit.predict(30))


@pytest.mark.parametrize("criterion", ["loocv", "auto"])
def test_empty_leave_one_out_window_scores_infinity(wave, criterion):
    fit = fs.nadaraya_watson(*wave, kernel="biweight", candidates=[0.003, 0.1], criterion=criterion)
    assert fit.selection.scores[0] == np.inf
    assert fit.bandwidth == 0.1
    with pytest.raises(ValueError, match=r"bandwidth.*candidates"):
        fs.nadaraya_watson(*wave, kernel="biweight", candidates=[0.003], criterion=criterion)


def test_uniform_window_includes_edges():
    x = np.arange(200.0)
    fit = fs.nadaraya_watson(x, x**2, kernel="uniform", bandwidth=50)
    assert_allclose(fit.fitted[50:150], np.convolve(x**2, np.ones(101) / 101, "valid"), 1e-13)


def test_gaussian_extrapolates_to_nearest_row(wave):
    x, y = wave
    fit = fs.nadaraya_watson(x, y, bandwidth=0.01)
    assert_allclose(fit.predict([-1e6, -50, 50, 1e12]), y[[0, 0, -1, -1]], rtol=1e-12)


@pytest.mark.slow
@for_each_algorithm
def test_matches_reference_bandwidth_and_loocv(algorithm):
    data = read_data("sample_a")
    candidates = 0.3706506 * np.arange(1, 101) / 100
    fit = fs.nadaraya_watson(data["x"], data["y"], candidates=candidates, algorithm=algorithm)
    assert fit.bandwidth == candidates[2]
    assert fit.loocv == pytest.approx(0.0104387426, abs=5e-11)
    assert_array_equal(fit.selection.candidates, candidates)


@pytest.mark.parametrize(("degree", "expected", "error"), [(0, 0.91, 5e-3), (1, 1.476, 1e-3)])
def test_selects_reference_bandwidth_on_mcycle(mcycle, degree, expected, error):
    fit = fs.local_polynomial(*mcycle, degree=degree, criterion="loocv")
    assert fit.bandwidth == pytest.approx(expected, abs=error)
    assert not fit.selection.at_boundary


@pytest.mark.slow
@pytest.mark.parametrize("design", ["even", "lognormal", "clustered", "tied"])
@pytest.mark.parametrize("kernel", naive.KERNELS)
def test_search_matches_fine_grid(kernel, design):
    for seed, (degree, criterion) in enumerate(
        [(0, "loocv"), (1, "gcv"), (1, "loocv"), (2, "aicc")]
    ):
        x, y = simulate_design(design, 160, seed)
        options = {"kernel": kernel, "degree": degree, "criterion": criterion}
        grid = np.geomspace(1e-4, 10, 400) * np.ptp(x)
        searched_score, best = (
            getattr(fs.local_polynomial(x, y, candidates=candidates, **options), criterion)
            for candidates in (None, grid)
        )
        excess = searched_score - best if criterion == "aicc" else searched_score / best - 1
        assert excess < (1e-3 if kernel == "gaussian" else 1e-2)


@pytest.mark.parametrize(("period", "amplitude"), [(12, 1.5), (100, 0.35), (2000, 0.08), (1e5, 0)])
def test_search_detects_weak_high_frequency_signal(period, amplitude):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 30_000, 30_000)
    y = x / 1e4 + amplitude * np.sin(2 * np.pi * x / period) + rng.standard_normal(len(x))
    best = fs.local_polynomial(x, y, candidates=np.geomspace(0.5, 1e5, 60), criterion="gcv")
    assert fs.local_polynomial(x, y, criterion="gcv").gcv < best.gcv * 1.001


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("degree", range(6))
def test_auto_equals_direct(design, degree):
    bound = {3: 1e-8, 4: 1e-6, 5: 1e-4}.get(degree, 1e-9)
    rng = np.random.default_rng([degree, len(design)])
    for seed, kernel in enumerate(["gaussian"] * 5 + list(naive.KERNELS)):
        n = 5000 if seed % 6 == 0 else 700
        x, y = simulate_design(design, n, seed)
        w = 10 ** rng.uniform(-3, 3, n) if seed % 2 else None
        spacing = np.median(np.diff(np.unique(x)))
        h = np.exp(rng.uniform(np.log(spacing / 3), np.log(3 * np.ptp(x))))
        options = {"bandwidth": h, "kernel": kernel, "degree": degree, "weights": w}
        auto, direct = (
            fs.local_polynomial(x, y, algorithm=a, **options) for a in ("auto", "direct")
        )
        assert_allclose(auto.fitted, direct.fitted, rtol=0, atol=bound * np.ptp(y))
        assert_allclose(auto.predict(x), direct.predict(x), rtol=0, atol=bound * np.ptp(y))
        assert_allclose(auto.leverage, direct.leverage, rtol=0, atol=bound)
        for score in ("loocv", "gcv", "aicc"):
            assert_allclose(getattr(auto, score), getattr(direct, score), rtol=bound)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube", "uniform"])
def test_large_fit_matches_dense_formulas(kernel):
    x, y = simulate_design("lognormal", 60_000, 0)
    fit = fs.local_polynomial(x, y, bandwidth=0.3, kernel=kernel)
    rows = np.argsort(x)[[0, 17, 30_000, 55_000, 59_000]]
    hat = naive.compute_smoother_matrix(x, np.ones_like(x), x[rows], 0.3, kernel)
    assert_allclose(fit.fitted[rows], hat @ y, rtol=1e-11)
    assert_allclose(fit.predict(x[rows]), hat @ y, rtol=1e-11)
    assert_allclose(fit.leverage[rows], hat[range(5), rows], rtol=1e-11)


@for_each_algorithm
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("rows_per_bandwidth", [2, 12, 150, 1500])
def test_gaussian_matches_dense_formulas_far_from_zero(rows_per_bandwidth, degree, algorithm):
    """The rows fill two blocks, and lie up to 1e9 bandwidths from 0, as timestamps do."""
    rng = np.random.default_rng(rows_per_bandwidth)
    x = 2.0**31 + np.arange(4500) + rng.uniform(0, 0.9, 4500)
    y, w = rng.standard_normal(4500), rng.uniform(0.5, 2, 4500)
    options = {"degree": degree, "weights": w, "algorithm": algorithm}
    fit = fs.local_polynomial(x, y, bandwidth=rows_per_bandwidth, **options)
    rows = np.r_[0:4500:150, 4095, 4096, 4499]
    hat = naive.compute_smoother_matrix(x, w, x[rows], rows_per_bandwidth, "gaussian", degree)
    assert_close(fit.fitted[rows], hat @ y, TOLERANCE[degree])
    assert_close(fit.leverage[rows], hat[range(len(rows)), rows], TOLERANCE[degree])
    if algorithm == "auto":
        assert_close(fit.predict(x)[rows], hat @ y, TOLERANCE[degree])


def test_rejects_deriv_above_degree(wave):
    with pytest.raises(ValueError, match=r"deriv=2.*degree 1"):
        fs.local_polynomial(*wave).predict(0.5, deriv=2)


def test_rejects_too_many_kernel_evaluations():
    x = np.linspace(0, 1, 400_000)
    with pytest.raises(ValueError, match="kernel evaluations"):
        fs.nadaraya_watson(x, x, candidates=np.linspace(0.5, 1, 100), algorithm="direct")


def test_default_criterion_avoids_interpolation():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.random(200)
        y = np.sin(2 * np.pi * x) + np.where(x < 0.5, 0.5, 0.05) * rng.standard_normal(200)
        assert fs.local_polynomial(x, y).df < 170


@pytest.mark.parametrize("seed", [346, 359, 498, 2044])
def test_search_escapes_local_minimum_from_isolated_row(seed):
    x, y = simulate_design("lognormal", 100, seed, noise=0.03)
    options = {"degree": 2, "criterion": "loocv"}
    best = fs.local_polynomial(x, y, candidates=np.geomspace(0.02, 100, 400), **options)
    assert fs.local_polynomial(x, y, **options).loocv < 1.02 * best.loocv


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
@pytest.mark.parametrize("bandwidth", [1e-300, 1e-17, 1e-13, 1e300])
def test_extreme_bandwidths_give_means_of_tied_rows(kernel, bandwidth):
    x, y = np.repeat([0.0, 1, 2], 50), np.random.default_rng(0).standard_normal(150)
    expected = y.reshape(3, 50).mean(axis=1).repeat(50) if bandwidth < 1 else y.mean()
    fit = fs.nadaraya_watson(x, y, bandwidth=bandwidth, kernel=kernel)
    assert_allclose(fit.predict(x), expected)
    assert_allclose(fit.fitted, expected)


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize("degree", [0, 1])
def test_subnormal_gaps_match_dense_formulas(kernel, degree):
    rng = np.random.default_rng(0)
    x = np.append(rng.random(100) * 1e-310, rng.random(200))  # as in p-values that underflow
    y, w = rng.standard_normal(300), np.ones(300)
    fit = fs.local_polynomial(x, y, bandwidth=0.6, kernel=kernel, degree=degree)
    hat = naive.compute_smoother_matrix(x, w, x, 0.6, kernel, degree)
    assert_close(fit.fitted, hat @ y, TOLERANCE[degree])
    assert_close(fit.predict(x), hat @ y, TOLERANCE[degree])


@for_each_algorithm
@pytest.mark.parametrize(("degree", "distance"), [(2, 1e6), (3, 1e3), (4, 100), (5, 100)])
def test_ill_conditioned_window_matches_high_precision(degree, distance, algorithm):
    x, y = simulate_design("uniform", 40, 1)
    x[-1] = distance
    fit = fs.local_polynomial(x, y, degree=degree, bandwidth=distance, algorithm=algorithm)
    exact = [naive.fit_high_precision(x, y, np.ones(40), z, distance, degree) for z in x[:8]]
    assert_allclose(
        [fit.fitted[:8], fit.predict(x[:8])], [exact] * 2, rtol=0, atol=max(1e-9, TOLERANCE[degree])
    )


def test_bandwidth_limited_by_isolated_row_is_at_boundary(wave):
    x, y = wave
    assert not fs.local_polynomial(x, y, kernel="epanechnikov").selection.at_boundary
    fit = fs.local_polynomial(
        np.append(x, 1e6), np.append(y, 0), kernel="epanechnikov", criterion="loocv"
    )
    assert fit.selection.at_boundary
