"""Smoothing splines of degree 1, 5, 7 and "auto", which rest on the square-root filter."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.high_degree_oracle import solve_dense_spline
from tests.internals import Design, Points, SplineSmoother, SquareRootSmoother

DEGREES = [1, 5, 7]


def simulate_wave(n, seed=0, noise_sd=0.1):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(n))
    return x, np.sin(6 * x) + noise_sd * rng.standard_normal(n), rng.uniform(0.3, 3, n)


def make_design(name, u):
    x = u.copy()
    match name:
        case "ties":
            x = np.round(7 * u) / 7
        case "near ties":
            x[1::2] = x[::2] + 1e-12
        case "wide gap":
            x += 100 * (u > 0.5)
        case "far row":
            x[0] = -1e6
    return x


def assert_close_to_scale(actual, expected, tolerance=1e-9):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("design", ["random", "ties", "near ties", "wide gap", "far row"])
@pytest.mark.parametrize("degree", DEGREES)
def test_matches_high_precision_solve(degree, design):
    u, y, w = simulate_wave(12)
    x = make_design(design, u)
    points = np.r_[x, x[:-1] + 0.7 * np.diff(x), x[0] - 0.1, x[-1] + 0.1]
    # The top derivatives of a nearly interpolating or nearly polynomial fit are less accurate.
    for lam, max_deriv in [(0, 1), (1e-25, min(degree, 2)), (0.1**degree, degree), (1e12, 1)]:
        fit = fs.smoothing_spline(x, y, weights=w, lam=lam, degree=degree)
        expected = solve_dense_spline(x, y, w, lam, degree, points)
        assert_close_to_scale(fit.fitted, expected[0, : len(x)])
        for deriv in range(max_deriv + 1):
            assert_close_to_scale(fit.predict(points, deriv=deriv), expected[deriv])


@pytest.mark.parametrize("n", [2, 9, 512, 513, 1500])
def test_order_two_matches_closed_form_cubic(n):
    x, y, w = simulate_wave(n)
    if n > 2:
        x, w[1::7] = x.round(3), 0
    design, points = Design(x, w, np.array([0, n])), Points.for_one_curve(np.linspace(-1, 2, 40))
    general, cubic, lam = SquareRootSmoother(design, 2), SplineSmoother(design), np.array([1e-3])
    for actual, expected in zip(general.solve(y, lam), cubic.solve(y, lam), strict=True):
        assert_allclose(actual, expected, atol=1e-11)
    for deriv in range(4 if n > 2 else 2):
        assert_close_to_scale(*(s.make_curve(y, lam)(points, deriv) for s in (general, cubic)))
    for deriv in range(3 if n > 2 else 2):
        inside = Points.for_one_curve(np.linspace(x[0], x[-1], 9)[1:-1].copy())
        variances = [s.compute_variance(1 + x, lam, inside, deriv) for s in (general, cubic)]
        assert_close_to_scale(*variances)
    if n > 2:
        design, lams = design._replace(w=np.ones(n)), np.geomspace(1e-8, 10, 11)[None]
        smoothers = SquareRootSmoother(design, 2), SplineSmoother(design)
        assert_allclose(*(s.score_candidates(y, lams) for s in smoothers), rtol=1e-9)


@pytest.mark.parametrize("degree", DEGREES)
def test_scores_match_refits(degree):
    x, y, w = simulate_wave(25)
    x, options = x.round(1), {"degree": degree, "lam": 0.1**degree}
    errors = [
        y[i] - fs.smoothing_spline(x[keep], y[keep], weights=w[keep], **options).predict(x[i])
        for i, keep in enumerate(~np.eye(len(x), dtype=bool))
    ]
    expected = np.average(np.square(errors), weights=w)
    fit = fs.smoothing_spline(
        x, y, weights=w, degree=degree, candidates=[options["lam"]], criterion="loocv"
    )
    assert_allclose([fit.loocv, fit.selection.scores[0]], expected, rtol=1e-9)


@pytest.mark.parametrize("degree", DEGREES)
def test_variance_matches_smoother_matrix(degree):
    x, _, w = simulate_wave(30)
    smoother = SquareRootSmoother(Design(x, w, np.array([0, 30])), (degree + 1) // 2)
    points, lam = Points.for_one_curve(np.sort(np.r_[x[::4], 0.5])), np.array([0.05**degree])
    for deriv in range(degree + 1):
        matrix = np.array([smoother.make_curve(unit, lam)(points, deriv) for unit in np.eye(30)])
        variance = smoother.compute_variance(1 + x, lam, points, deriv)
        assert_close_to_scale(variance, (1 + x) @ matrix**2)


@pytest.mark.parametrize("degree", [*DEGREES, "auto"])
@pytest.mark.parametrize("n", [40, 3000])
def test_meets_target_df(degree, n):
    x, y, w = simulate_wave(n)
    for df in (4, 9.5):
        assert_allclose(fs.smoothing_spline(x, y, weights=w, df=df, degree=degree).df, df, 1e-6)


@pytest.mark.parametrize("degree", [*DEGREES, "auto"])
def test_automatic_fit_ignores_units_and_order(degree):
    x, y, _ = simulate_wave(200)
    expected = fs.smoothing_spline(x, y, degree=degree).fitted
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(1e4 * x, "D")
    for other_x in (1e-9 * x, 1e9 * x, dates):
        fit = fs.smoothing_spline(other_x[::-1], 1e6 * y[::-1], degree=degree, weights=0 * x + 7)
        assert_allclose(fit.fitted[::-1] / 1e6, expected, atol=1e-6)


@pytest.mark.parametrize("degree", [5, 7])
def test_reproduces_unpenalised_polynomial(degree):
    x = simulate_wave(50)[0]
    y = (x - 0.3) ** (degree // 2)
    assert_allclose(fs.smoothing_spline(x, y, degree=degree).fitted, y, atol=1e-12)


@pytest.mark.parametrize("degree", [*DEGREES, "auto"])
def test_robust_fit_ignores_huge_outliers(degree):
    x, y, _ = simulate_wave(200)
    y[[30, 120]] = 1e30, -50
    fit = fs.smoothing_spline(x, y, degree=degree, robust=True)
    assert np.abs(fit.fitted - np.sin(6 * x)).max() < 0.2
    assert_allclose(fit.residuals[120], -50 - fit.predict(x[120]))


@pytest.mark.parametrize("extrapolation", ["model", "damped", "constant", "nan"])
@pytest.mark.parametrize("degree", DEGREES)
def test_ppoly_is_exact(degree, extrapolation):
    x, y, _ = simulate_wave(60)
    x, points = 10 * (x + 0.5 * (x > 0.5)), np.linspace(-5, 20, 300)
    fit = fs.smoothing_spline(x, y, degree=degree, extrapolation=extrapolation)
    ppoly = fit.to_ppoly()
    assert len(ppoly.c) == degree + 1
    assert_allclose(ppoly(points), fit.predict(points), atol=1e-8)


def test_linear_spline_is_straight_in_gaps_and_level_beyond_ends():
    x, y, _ = simulate_wave(60)
    x, points = x + (x > 0.5), np.linspace(-1, 3, 99)
    fit = fs.smoothing_spline(x, y, degree=1)
    assert_allclose(fit.predict(points), np.interp(points, x, fit.fitted), atol=1e-12)


@pytest.mark.parametrize("degree", [*DEGREES, "auto"])
def test_saved_fit_keeps_degree_and_band(degree):
    x, y, w = simulate_wave(200, noise_sd=0.01)
    fit, file = fs.smoothing_spline(x, y, weights=w, degree=degree), io.BytesIO()
    fit.save(file)
    loaded = fs.load(file)
    assert loaded.degree == fit.degree != 3
    assert f"degree={fit.degree}" in repr(loaded)
    assert_array_equal(loaded.interval(x + 0.1, deriv=1), fit.interval(x + 0.1, deriv=1))


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 1},
        {"degree": 5, "lam": 1e-6},
        {"degree": 7, "robust": True},
        {"degree": "auto"},
        {"degree": "auto", "df": 6},
    ],
)
def test_smooth_equals_single_fits(options):
    x, wave, _ = simulate_wave(120)
    y = np.column_stack([wave, wave + 9 * (x > 0.3), np.where(x % 0.1 < 0.02, np.nan, wave)])
    groups, points = np.arange(len(x)) % 2, np.linspace(-0.2, 1.2, 15)
    expected = [
        [
            fs.smoothing_spline(x[group::2], column, nan_policy="omit", **options).predict(
                points, 1
            )
            for column in y[group::2].T
        ]
        for group in range(2)
    ]
    actual = fs.smooth(x, y, groups=groups, at=points, deriv=1, **options)
    assert_allclose(actual, np.hstack(expected).T, rtol=1e-7, atol=1e-9)


def test_auto_keeps_cubic_for_steps_lines_and_few_rows():
    x, wave, _ = simulate_wave(300)
    for y in (wave - np.sin(6 * x) + 9 * (x > 0.5), 2 * x, 0 * x):
        assert fs.smoothing_spline(x, y, degree="auto").degree == 3
    for n in (2, 3):
        assert fs.smoothing_spline(x[:n], wave[:n], degree="auto").degree == 3


@pytest.mark.parametrize("far_x", [[1.5, 2.5, 6], [1e6]])
@pytest.mark.parametrize("degree", [5, 7, "auto"])
def test_automatic_fit_does_not_swing_between_sparse_rows(degree, far_x):
    x, y, _ = simulate_wave(200, noise_sd=0.03)
    x[-len(far_x) :] = far_x
    fit = fs.smoothing_spline(x, y, degree=degree)
    assert np.abs(fit.predict(np.linspace(0, 2 * x[-1], 200))).max() < 2
    assert degree != "auto" or fit.degree == 3


@pytest.mark.slow
def test_interval_covers_curve_that_is_nearly_a_parabola():
    x, is_covered = np.linspace(0, 1, 500), []
    slope = 3 * np.exp(3 * x - 3)
    for seed in range(30):
        y = slope / 3 + 0.2 * np.random.default_rng(seed).standard_normal(len(x))
        lower, upper = fs.smoothing_spline(x, y, degree=5).interval(x, deriv=1)
        is_covered.append((lower < slope) & (slope < upper))
    assert np.mean(is_covered) > 0.9


@pytest.mark.slow
def test_auto_improves_second_derivative():
    x, ratios = np.linspace(0, 1, 300), []
    for seed in range(10):
        y = np.exp(3 * x) + 0.3 * np.random.default_rng(seed).standard_normal(len(x))
        fits = [fs.smoothing_spline(x, y, degree=degree) for degree in (3, "auto")]
        errors = [np.mean((fit.predict(x, deriv=2) - 9 * np.exp(3 * x)) ** 2) for fit in fits]
        ratios.append(errors[0] / errors[1])
    assert np.median(ratios) > 2.5


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"degree": 4}, "degree.*4"),
        ({"degree": True}, "degree.*True"),
        ({"degree": "high"}, "degree.*high"),
        ({"degree": 5, "period": 1.0}, "period.*degree=5"),
        ({"degree": "auto", "adaptive": True}, "adaptive.*degree='auto'"),
        ({"degree": "auto", "lam": 1.0}, "degree='auto'.*lam"),
        ({"degree": "auto", "candidates": [1.0]}, "degree='auto'.*candidates"),
        ({"degree": 5, "df": 2.5}, "df.*2.5"),
        ({"degree": 7}, "degree=7.*3"),
    ],
)
def test_rejects_invalid_options(options, pattern):
    with pytest.raises(ValueError, match=pattern):
        fs.smoothing_spline([0, 1, 2, 2], [1, 3, 2, 5], **options)


def test_rejects_derivative_above_degree_and_shared_auto():
    x, y, _ = simulate_wave(20)
    with pytest.raises(ValueError, match=r"deriv.*6"):
        fs.smoothing_spline(x, y, degree=5).predict(x, deriv=6)
    with pytest.raises(ValueError, match=r"degree='auto'.*shared"):
        fs.smooth(x, y, degree="auto", shared=True)
