"""Kernel regression on several predictors, against dense formulas and literal refits."""

import datetime as dt
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations_with_replacement, product

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import Objective, Points, compute_response_statistics

from .. import naive
from ..conftest import read_data

CRITERIA = ["loocv", "gcv", "aicc"]


def simulate_surface(n=150, d=3, seed=0):
    """Simulate a surface on the first two columns, with noise 0.1."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, d))
    return x, compute_true_surface(x) + 0.1 * rng.standard_normal(n)


def compute_true_surface(x):
    return np.sin(5 * x[:, 0]) + np.cos(4 * x[:, 1])


def list_monomials(d, degree):
    return [list(c) for k in range(degree + 1) for c in combinations_with_replacement(range(d), k)]


def compute_coefficient_matrix(x, w, z, h, kernel="gaussian", degree=1):
    """Return the matrix that maps y to the local polynomial's coefficients at one point."""
    sqrt_weights = np.sqrt(w * naive.KERNELS[kernel]((x - z) / h).prod(axis=1))
    basis = np.array([(x - z)[:, c].prod(axis=1) for c in list_monomials(len(z), degree)]).T
    return np.linalg.pinv(basis * sqrt_weights[:, None], 1e-12) * sqrt_weights


def fit_high_precision(x, y, z, h, degree):
    """Fit a Gaussian local polynomial at one point, in 100-digit arithmetic."""
    with mpmath.workdps(100):
        u = (np.vectorize(mpmath.mpf)(x) - z) / h
        k = np.array([mpmath.exp(-(row @ row) / 2) for row in u])
        basis = np.array([u[:, c].prod(axis=1) for c in list_monomials(len(z), degree)])
        weighted = basis * (k / k.max())
        return float(mpmath.lu_solve((weighted @ basis.T).tolist(), (weighted @ y).tolist())[0])


@pytest.mark.slow
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("kernel", naive.KERNELS)
def test_matches_dense_formulas_and_refits(kernel, degree):
    x, y = simulate_surface(101)
    x[90:] = x[:11]  # tied rows
    x = x * [1, 10, 1e-2] + [0, 100, 0]
    rng = np.random.default_rng(1)
    w, noise = rng.lognormal(size=(2, len(y)))
    h = np.array([0.7, 8, 9e-3]) * (0.3 if kernel == "gaussian" else 1)
    fit = fs.local_polynomial(x, y, degree=degree, kernel=kernel, bandwidth=h, weights=w)

    hat = np.array([compute_coefficient_matrix(x, w, z, h, kernel, degree)[0] for z in x])
    others = w * (1 - np.eye(len(y)))
    refits = np.array(
        [
            compute_coefficient_matrix(x, v, z, h, kernel, degree)[0] @ y
            for v, z in zip(others, x, strict=True)
        ]
    )
    assert_allclose(fit.fitted, hat @ y, atol=1e-10)
    assert_allclose(fit.leverage, np.diag(hat), atol=1e-10)
    assert_allclose(fit.loo_residuals, y - refits, atol=1e-10)
    for criterion, expected in naive.compute_scores(y, w, hat, refits).items():
        assert getattr(fit, criterion) == pytest.approx(expected, rel=1e-10)

    points = (x[:13] + x[13:26]) / 2
    matrices = np.array([compute_coefficient_matrix(x, w, z, h, kernel, degree) for z in points])
    assert_allclose(fit.predict(points), matrices[:, 0] @ y, atol=1e-10)
    if degree:
        assert_allclose(fit.gradient(points) * h, matrices[:, 1:4] @ y * h, atol=1e-9)
    encoded = fit._sample.predictors.encode(points)[0]
    variance = fit._smoother.compute_variance(
        noise[fit._sample.input_indices], fit._values, Points.for_one_curve(encoded), 0
    )
    assert_allclose(variance, matrices[:, 0] ** 2 @ noise, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "h"), [("gaussian", 0.015), ("biweight", 0.06)])
def test_skipping_tiles_preserves_fit(kernel, h):
    x, y = simulate_surface(3000, 2)
    fit = fs.local_polynomial(x, y, kernel=kernel, bandwidth=h)
    expected = [compute_coefficient_matrix(x, 1.0, z, h, kernel)[0] @ y for z in x[:60]]
    assert_allclose(fit.fitted[:60], expected, atol=1e-10)
    assert_allclose(fit.predict(x[:60]), expected, atol=1e-10)


@pytest.mark.parametrize(("d", "degree", "n"), [(32, 1, 100), (8, 2, 100)])
def test_many_predictors_match_dense_formulas(d, degree, n):
    x, y = simulate_surface(n, d)
    fit = fs.local_polynomial(x, y, degree=degree, bandwidth=1.0)
    matrices = np.array([compute_coefficient_matrix(x, 1.0, z, 1.0, degree=degree) for z in x[:3]])
    assert_allclose(fit.fitted[:3], matrices[:, 0] @ y, atol=1e-10)
    assert_allclose(fit.gradient(x[:3]), matrices[:, 1 : d + 1] @ y, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "h"), [(0, 0.001), (1, 0.05), (2, 0.07)])
def test_steep_weights_match_high_precision(degree, h):
    x, y = simulate_surface(40, 2)
    fit = fs.local_polynomial(x, y, degree=degree, bandwidth=h)
    refits = [
        fit_high_precision(np.delete(x, i, 0), np.delete(y, i), x[i], h, degree) for i in range(40)
    ]
    assert_allclose(y - fit.loo_residuals, refits, rtol=1e-9, atol=1e-9)


def test_nearly_collinear_columns_match_high_precision():
    x, y = simulate_surface(60, 2)
    x[:, 1] = x[:, 0] + 1e-5 * x[:, 1]
    expected = [fit_high_precision(x, y, z, 0.3, 1) for z in x[:8]]
    assert_allclose(fs.local_polynomial(x, y, bandwidth=0.3).predict(x[:8]), expected, atol=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_repeated_column_narrows_kernel(degree):
    x, y = simulate_surface()
    twice = fs.local_polynomial(x[:, [0, 0]] * [1, 3], y, degree=degree, bandwidth=[0.1, 0.3])
    once = fs.local_polynomial(x[:, 0], y, degree=degree, bandwidth=0.1 / np.sqrt(2))
    assert_allclose(twice.loo_residuals, once.loo_residuals, atol=1e-10)
    assert_allclose(twice.leverage, once.leverage, atol=1e-10)


def test_distant_points_have_finite_predictions():
    x, y = simulate_surface(d=2)
    points = np.array([[-5, 0.5], [1e6, 0.5], [0.5, -1e12]])
    mean = fs.nadaraya_watson(x, y, bandwidth=0.05).predict(points)
    assert mean[0] == pytest.approx(fit_high_precision(x, y, points[0], 0.05, 0), abs=1e-11)
    assert_allclose(mean[1:], y[[x[:, 0].argmax(), x[:, 1].argmin()]], atol=1e-14)
    for degree, h in product([0, 1, 2], [1e-200, 0.05, 1e200]):
        fit = fs.local_polynomial(x, y, degree=degree, bandwidth=h)
        assert np.isfinite([*fit.predict([*points, [1e200, 1e200]]), *fit.loo_residuals]).all()


def test_rank_deficient_windows_reduce_degree():
    x, y = [[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], [1.0, 2.0, 4.0, 5.0, 7.0]
    fit = fs.local_polynomial(x, y, degree=2, kernel="uniform", bandwidth=2)
    # A plane through three rows; the line through two, on it; their mean, off it; and no rows.
    assert_allclose(fit.predict([[1, 1], [9.5, 9], [9, 10], [5, 5]]), [5, 6, 6, np.nan])
    assert_allclose(fit.gradient([[1, 1], [5, 5]]), [[1, 3], [np.nan, np.nan]])
    assert_allclose(fit.leverage, 1)
    chosen = fs.nadaraya_watson(x, y, kernel="uniform", candidates=[[0.5, 0.5], [2, 2]])
    assert chosen.selection.scores[0] == np.inf
    assert_array_equal(chosen.bandwidth, [2, 2])


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_binary_column_matches_dense_formulas(degree):
    x, y = simulate_surface(d=2)
    x[:, 1] = group = x[:, 1] > 0.6
    separated = fs.local_polynomial(x, y, degree=degree, bandwidth=[0.1, 0.01])
    single_group = fs.local_polynomial(x[group, 0], y[group], degree=degree, bandwidth=0.1)
    assert_allclose(separated.loo_residuals[group], single_group.loo_residuals, atol=1e-10)
    joined = fs.local_polynomial(x, y, degree=degree, bandwidth=[0.1, 0.5])
    hat = np.array([compute_coefficient_matrix(x, 1.0, z, [0.1, 0.5], degree=degree)[0] for z in x])
    assert_allclose(joined.fitted, hat @ y, atol=1e-10)
    assert_allclose(joined.leverage, np.diag(hat), atol=1e-10)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_ignores_constant_column(degree):
    x, y = simulate_surface(d=2)
    expected = fs.local_polynomial(x, y, degree=degree)
    padded = fs.local_polynomial(np.insert(x, 1, 7.0, axis=1), y, degree=degree)
    assert_allclose(padded.bandwidth[::2], expected.bandwidth)
    assert_allclose(padded.predict(np.insert(x, 1, -3.0, axis=1)), expected.fitted, atol=1e-12)
    assert padded.selection.at_boundary == expected.selection.at_boundary
    single = fs.local_polynomial(x * [0, 1], y, degree=degree, criterion="gcv")
    assert single.gcv == pytest.approx(
        fs.local_polynomial(x[:, 1], y, degree=degree, criterion="gcv").gcv, 1e-4
    )
    if degree:
        assert_allclose(
            padded.gradient([0.5, 7, 0.5]), np.insert(expected.gradient([0.5] * 2), 1, 0)
        )


@pytest.mark.parametrize("isolated_row", [[2, 0.5], [1e6, 0.5], [0.5, -1e6], [1e6, 1e6]])
@pytest.mark.parametrize("method", [fs.nadaraya_watson, fs.local_polynomial])
def test_selection_ignores_isolated_row(method, isolated_row):
    x, y = simulate_surface(200, 2)
    fits = method(x, y), method(np.vstack([x, isolated_row]), np.append(y, 0.3))
    clean, contaminated = (np.mean((fit.predict(x) - compute_true_surface(x)) ** 2) for fit in fits)
    assert contaminated < 1.2 * clean


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_score_gradient_matches_finite_differences(criterion, degree):
    x, y = simulate_surface(90)
    x[80:] = x[:10]
    fit = fs.local_polynomial(x, y, degree=degree, bandwidth=1.0, weights=1 + x[:, 2])
    objective = Objective(
        fit._smoother, fit._sample.y, criterion, compute_response_statistics(fit._sample.curves)
    )
    for t in np.array([[0.9, 0.5, 0.01], [1.6, 1.0, 0.3]]):
        steps = 1e-5 * np.eye(3)
        slopes = [
            (objective.compute_value(t + e) - objective.compute_value(t - e)) / 2e-5 for e in steps
        ]
        assert_allclose(objective.evaluate(t)[1], slopes, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "degree", "criterion", "n"),
    [
        *(("gaussian", degree, criterion, 150) for degree, criterion in enumerate(CRITERIA)),
        ("gaussian", 1, "loocv", 600),
        ("epanechnikov", 0, "loocv", 150),
        ("tricube", 1, "gcv", 150),
    ],
)
def test_search_is_no_worse_than_grid(kernel, degree, criterion, n):
    x, y = simulate_surface(n, 2)
    options = {"kernel": kernel, "degree": degree, "criterion": criterion}
    grid = list(product(np.geomspace(0.02, 1, 14), repeat=2))
    grid_fit = fs.local_polynomial(x, y, candidates=grid, **options)
    assert_array_equal(grid_fit.selection.candidates, grid)
    assert grid_fit.selection.index == grid_fit.selection.scores.argmin()
    fit = fs.local_polynomial(x, y, **options)
    assert getattr(fit, criterion) <= getattr(grid_fit, criterion) + 1e-6
    for chosen in (fit, grid_fit):
        selection = chosen.selection
        assert selection.candidates.shape == (len(selection.scores), 2)
        assert_array_equal(selection.candidates[selection.index], chosen.bandwidth)
        assert selection.scores[selection.index] == pytest.approx(getattr(chosen, criterion), 1e-10)
        assert not selection.at_boundary


@pytest.mark.parametrize(
    ("degree", "reference_bandwidth"), [(0, [30.48, 1.335, 2.437]), (1, [120.0, 1.442, 3.399])]
)
def test_search_matches_statsmodels_on_airquality(degree, reference_bandwidth):
    """The bandwidths given are those that statsmodels 0.15 chooses."""
    data = read_data("airquality")
    x, y = np.array([data[name] for name in ("SolarR", "Wind", "Temp")]).T, data["Ozone"]
    options = {"degree": degree, "criterion": "loocv", "nan_policy": "omit"}
    reference = fs.local_polynomial(x, y, bandwidth=reference_bandwidth, **options)
    assert fs.local_polynomial(x, y, **options).loocv < reference.loocv * (1 + 1e-5)


def test_search_detects_high_frequency_signal():
    x, noisy = simulate_surface(400)
    y = x[:, 0] + 0.5 * np.sin(40 * x[:, 2]) + noisy - compute_true_surface(x)
    fit = fs.local_polynomial(x, y)
    assert fit.bandwidth[2] < 0.03
    assert fit.bandwidth[1] > 0.5


def test_irrelevant_column_gets_maximum_bandwidth():
    x, y = simulate_surface()
    fit = fs.nadaraya_watson(np.vstack([x, x + np.eye(3)[2]]), np.concatenate([y, y]))
    assert fit.bandwidth[2] > 1000
    assert fit.selection.at_boundary


def test_search_escapes_local_minima_from_isolated_rows():
    rng = np.random.default_rng(7)
    x = rng.standard_normal((100, 3)) / 4 + 0.5
    y = np.sin(4 * x[:, 0] * x[:, 1]) + np.exp(-8 * (x[:, 2] - 0.5) ** 2)
    y += 0.1 * rng.standard_normal(100)
    grid = list(product(np.geomspace(0.05, 0.5, 10), repeat=3))
    grid_fit = fs.local_polynomial(x, y, criterion="loocv", candidates=grid)
    assert fs.local_polynomial(x, y, criterion="loocv").loocv < grid_fit.loocv


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("degree", [1, 2])
def test_gcv_does_not_choose_to_interpolate(degree, seed):
    x, y = simulate_surface(60, 4, seed)
    fit = fs.local_polynomial(x, y, degree=degree)
    assert fit.df < 55
    assert fit.gcv > 0.003


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["gaussian", "biweight", "uniform"])
@pytest.mark.parametrize("n", [120, 520])
def test_fit_is_invariant_to_units_order_and_threads(n, kernel):
    x, y = simulate_surface(n)
    x[:, 0] = x[:, 0].round(1)
    fit = fs.local_polynomial(x, y, kernel=kernel)
    scales, order = np.array([1e-9, 3600, 7e9]), np.random.default_rng(0).permutation(n)
    transformed = (x * scales + [0, 1.7e9, 0])[order]
    other = fs.local_polynomial(
        transformed, 1e12 * y[order], kernel=kernel, weights=np.full(n, 3.0)
    )
    assert_allclose(other.bandwidth, fit.bandwidth * scales, rtol=1e-4)
    assert_allclose(other.fitted, 1e12 * fit.fitted[order], atol=1e6)
    with ThreadPoolExecutor(1) as pool:  # off the main thread, all work is serial
        serial = pool.submit(fs.local_polynomial, x, y, kernel=kernel).result()
    assert_array_equal(serial.bandwidth, fit.bandwidth)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
def test_fits_exact_data_and_tiny_samples(kernel):
    x, y = simulate_surface(50)
    assert_array_equal(fs.nadaraya_watson(x, np.full(50, 3.0), kernel=kernel).fitted, 3.0)
    plane = fs.local_polynomial(x, x @ [1, -2, 3], kernel=kernel)
    assert_allclose(plane.gradient(x), np.tile([1, -2, 3], (50, 1)), atol=1e-10)
    assert plane.df == pytest.approx(4)
    for n, degree in product(range(2, 6), range(3)):
        assert np.isfinite(fs.local_polynomial(x[:n], y[:n], degree=degree, kernel=kernel).df)


def test_accepts_dataframe_with_datetime_column():
    x, y = simulate_surface(d=2)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(x[:, 0] * 864_000), "s")
    frame = pd.DataFrame({"when": when, "dose": x[:, 1]})
    seconds = np.stack([np.rint(x[:, 0] * 864_000), x[:, 1]], axis=1)
    expected = fs.local_polynomial(seconds, y, bandwidth=[86_400, 0.1])
    for day in (dt.timedelta(1), np.timedelta64(1, "D"), pd.Timedelta("1D")):
        fit = fs.local_polynomial(frame, y, bandwidth=[day, 0.1])
        assert list(fit.bandwidth) == [np.timedelta64(1, "D"), 0.1]
        assert_allclose(
            fit.gradient(frame[["dose", "when"]]), expected.gradient(seconds), rtol=1e-9
        )
    assert "[when: 24 hours, dose: 0.1]" in fit.summary()
    chosen = fs.local_polynomial(frame, y)
    assert_allclose(fs.local_polynomial(frame, y, bandwidth=chosen.bandwidth).fitted, chosen.fitted)
    table = chosen.selection.candidates
    for candidates in (table, pd.DataFrame({"dose": table[:, 1], "when": list(table[:, 0])})):
        refit = fs.local_polynomial(frame, y, candidates=candidates)
        assert_allclose(refit.selection.scores, chosen.selection.scores)
    with pytest.raises(TypeError, match="ambiguous"):
        fs.local_polynomial(frame, y, bandwidth=0.1)


def test_fit_members_handle_weights_shapes_and_pickling(capsys):
    x, y = simulate_surface()
    w = np.arange(len(y)) % 10 / 3
    fit = fs.local_polynomial(x, y, weights=w, progress=True)
    assert "smoothing" in capsys.readouterr().err
    without = fs.local_polynomial(x[w > 0], y[w > 0], weights=w[w > 0])
    assert_allclose(fit.fitted, without.predict(x), atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(x), fit.predict(x))
    assert np.ndim(fit.predict(x[0])) == 0
    assert fit.gradient(x[0]).shape == (3,)
    assert fit.gradient(x[:0]).shape == (0, 3)
    assert_array_equal(np.isnan(fit.gradient([x[0], [0, np.nan, 0]])), [[False] * 3, [True] * 3])
    with pytest.raises(ValueError, match=r"deriv=1.*gradient"):
        fit.predict(x, deriv=1)
    with pytest.raises(ValueError, match=r"gradient.*degree 0"):
        fs.nadaraya_watson(x, y, bandwidth=0.2).gradient(x)


@pytest.mark.parametrize(
    ("d", "options", "message"),
    [
        (33, {}, "x has 33 columns.*32"),
        (3, {"degree": 3}, "degree.*not 3"),
        (3, {"bandwidth": [0.1, 0.2]}, r"bandwidth.*3 columns.*\[0.1, 0.2\]"),
        (2, {"bandwidth": [[0.1, 0.2], [0.3, 0.4]]}, "bandwidth.*candidates"),
        (2, {"bandwidth": [0.1, 0.0]}, "bandwidth.*positive"),
        (2, {"candidates": [0.1, 0.2]}, r"candidates.*\(m, 2\)"),
        (2, {"candidates": []}, r"candidates.*\(m, 2\)"),
        (2, {"candidates": np.ones((2, 2, 2))}, r"candidates.*\(m, 2\)"),
        (2, {"candidates": [[0.1, np.inf]]}, "candidates.*finite"),
        (2, {"candidates": [[1e-6, 1e-6]], "kernel": "uniform"}, "bandwidth.*candidates"),
    ],
)
def test_rejects_invalid_options(d, options, message):
    with pytest.raises(ValueError, match=message):
        fs.local_polynomial(*simulate_surface(50, d), **options)


@pytest.mark.slow
def test_rejects_too_many_kernel_evaluations():
    with pytest.raises(ValueError, match="kernel evaluations"):
        fs.nadaraya_watson(*simulate_surface(750_000, 2))


# Beyond the bounding box of the rows.

OUTSIDE = np.array([[1.2, 0.5], [0.4, -0.1], [-0.1, 1.3], [1.01, 0.6]])


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_extrapolation_modes_anchor_points_in_bounding_box(degree):
    x, y = simulate_surface(d=2)
    fit = partial(fs.local_polynomial, x, y, degree=degree, bandwidth=0.15)
    model, anchors = fit(), OUTSIDE.clip(x.min(axis=0), x.max(axis=0))
    assert model.extrapolation == "model"
    damped, constant, nan = (fit(extrapolation=mode) for mode in ("damped", "constant", "nan"))
    for other in (damped, constant, nan):
        assert_array_equal(other.interval(anchors), model.interval(anchors))
        assert_array_equal(other.predict(x), model.predict(x))
        assert_array_equal(other.predict(anchors), damped.predict(anchors))
    assert_array_equal(constant.predict(OUTSIDE), damped.predict(anchors))
    assert np.isnan(nan.predict(OUTSIDE)).all() and np.isnan(nan.interval(OUTSIDE)).all()
    if degree:
        assert_array_equal(
            constant.gradient(OUTSIDE), damped.gradient(anchors) * (anchors == OUTSIDE)
        )
        assert np.isnan(nan.gradient(OUTSIDE)).all()


def simulate_arc():
    """Return rows along a thin half circle, whose bounding box is mostly empty."""
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0, np.pi, 300), rng.normal(1, 0.02, 300)
    x = np.c_[radius * np.cos(angle), radius * np.sin(angle)]
    return x, np.sin(5 * angle) + rng.normal(0, 0.2, 300)


def test_empty_area_stays_near_range_of_y():
    x, y = simulate_arc()
    z = np.random.default_rng(1).uniform(x.min(axis=0), x.max(axis=0), (500, 2))
    fit = fs.local_polynomial(x, y)
    assert np.abs(fs.local_polynomial(x, y, extrapolation="model").predict(z)).max() > 10
    assert np.abs(fit.predict(z)).max() < 2 * np.abs(y).max()


def test_row_with_large_norm_keeps_its_fitted_value():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=(400, 2)), [[14, 0], [0, 60]]]
    fit = fs.local_polynomial(x, rng.normal(size=402), bandwidth=20, extrapolation="damped")
    assert_allclose(fit.predict(x), fit.fitted, atol=1e-10)


def test_empty_area_blends_doubled_bandwidths():
    x, y = simulate_arc()

    def fit_dense(point, h):
        roots = np.exp(-(((x - point) / h) ** 2).sum(axis=1) / 4)
        matrix = np.linalg.pinv(roots[:, None] * np.c_[np.ones(len(x)), x - point]) * roots
        fraction = np.clip(np.log2(np.abs(matrix[0]).sum() / 4), 0, 1)
        wider = fit_dense(point, 2 * h) if fraction else 0
        return (1 - fraction) * (matrix @ y) + fraction * wider

    z = np.c_[np.full(20, 0.1), np.linspace(0.3, 1, 20)]
    fit = fs.local_polynomial(x, y, bandwidth=0.1, extrapolation="damped")
    expected = np.array([fit_dense(point, 0.1) for point in z])
    assert_allclose(np.c_[fit.predict(z), fit.gradient(z)], expected, atol=1e-7)


def test_each_column_has_its_own_damping_length():
    x, frequencies = np.random.default_rng(0).random((1500, 2)), np.array([2, 4]) * np.pi
    y = np.sin(frequencies * x).sum(axis=1)
    fit = fs.local_polynomial(x, y, degree=2, bandwidth=0.04, extrapolation="damped")
    corner, distance = x.max(axis=0), np.array([0.02, 0.03])
    tau = distance / np.log(fit.gradient(corner) / fit.gradient(corner + distance))
    assert_allclose(tau, 0.25 / frequencies, 0.1)
    change = fit.gradient(corner) @ (tau * (1 - np.exp(-distance / tau)))
    assert fit.predict(corner + distance) == pytest.approx(fit.predict(corner) + change)


def test_damped_gradient_matches_finite_differences():
    x = simulate_surface(d=2)[0]
    y = (x[:, 0] + 2 * x[:, 1]) ** 2  # The local slopes are exact derivatives.
    fit = fs.local_polynomial(x, y, degree=2, bandwidth=0.3, extrapolation="damped")
    expected = [
        (fit.predict(OUTSIDE + s) - fit.predict(OUTSIDE - s)) / 2e-5 for s in np.eye(2) * 1e-5
    ]
    assert_allclose(fit.gradient(OUTSIDE).T, expected, 1e-6)


def test_damped_plane_stays_plane():
    x = simulate_surface(d=2)[0]
    fit = fs.local_polynomial(np.c_[x, np.ones(len(x))], x @ [2, -3])
    assert fit.extrapolation == "damped"
    assert_allclose(fit.predict(np.c_[9 * OUTSIDE, np.zeros(4)]), 9 * OUTSIDE @ [2, -3], 1e-7)


@pytest.mark.parametrize("function", [fs.nadaraya_watson, fs.local_polynomial])
def test_band_contains_damped_surface_and_widens_beyond_rows(function):
    x, y = simulate_surface(d=2)
    fit, z = function(x, y), np.c_[[0.9, 1.1, 1.5, 50], np.full(4, 0.5)]
    (lower, upper), values = fit.interval(z), fit.predict(z)
    assert ((lower < values) & (values < upper)).all() and np.abs(values).max() < 3
    assert (np.diff((upper - lower)[:3]) > 0).all() and (upper - lower)[3] > np.ptp(y)


@pytest.mark.parametrize("function", [fs.nadaraya_watson, fs.local_polynomial])
def test_extreme_weight_does_not_decide_bandwidths(function):
    x, y = simulate_surface(d=2)
    heavy = function(x, y, weights=np.r_[1e8, np.ones(len(y) - 1)])
    assert_allclose(heavy.bandwidth, function(x[1:], y[1:]).bandwidth, 0.01)


@pytest.mark.parametrize("bandwidth", [None, 1.0])
def test_large_polynomial_with_too_few_rows_is_refused(bandwidth):
    x, y = simulate_surface(500, 32)
    with pytest.raises(ValueError, match=r"degree=2.*561.*500"):
        fs.local_polynomial(x, y, degree=2, bandwidth=bandwidth)
