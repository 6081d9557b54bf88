"""The smoothing spline, against a high-precision solve and literal refits."""

import pickle

import numpy as np
import pytest

import fastsmooth as fs
from tests.internals import Points

from ..spline_oracle import compute_exact_weights, solve_exact_spline

DESIGNS = {
    "uniform": lambda u: u,
    "ties": lambda u: np.round(9 * u) / 9,
    "near ties": lambda u: np.repeat(u[::2], 2) + 1e-12 * (np.arange(len(u)) % 2),
    "far left": lambda u: np.append(-1e6, u[1:]),
    "far right": lambda u: np.append(u[:-1], 1e6),
    "gap": lambda u: u + 100 * (u > 0.5),
    "skewed": lambda u: np.exp(8 * u),
}


def simulate_rows(n, design="uniform", seed=0):
    """Shuffled x, y and weights."""
    rng = np.random.default_rng(seed)
    u, order = np.sort(rng.random(n)), rng.permutation(n)
    y = np.sin(2 * np.pi * u) + 0.1 * rng.standard_normal(n)
    return DESIGNS[design](u)[order], y[order], rng.uniform(0.5, 5, n)


def make_evaluation_points(x):
    """The knots, a point in each gap, and two outside."""
    knots = np.unique(x)
    return np.sort([*knots, *(knots[:-1] + 0.7 * np.diff(knots)), knots[0] - 1, knots[-1] + 2])


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("lam", [0, 1e-12, 1e-4, 1e3, 1e20])
def test_values_and_derivatives_match_exact_solve(design, lam):
    x, y, w = simulate_rows(60, design)
    fit, z = fs.smoothing_spline(x, y, lam=lam, weights=w), make_evaluation_points(x)
    assert fit.lam == lam and fit.selection is None
    assert_close(fit.fitted, solve_exact_spline(x, y, lam, x, w)[0], 1e-13)
    for deriv, expected in enumerate(solve_exact_spline(x, y, lam, z, w)):
        assert_close(fit.predict(z, deriv), expected, 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "design", "lam"),
    [
        *(
            (n, "uniform", 1e-3) for n in (511, 512, 513, 1024, 1025)
        ),  # These straddle the block size.
        (10_000, "uniform", 1e-18),
        (10_000, "uniform", 1e6),
        (10_000, "near ties", 1e-4),
        (10_000, "far left", 1e-4),
        (10_000, "far right", 1e-4),
    ],
)
def test_long_curves_match_exact_solve(n, design, lam):
    x, y, _ = simulate_rows(n, design)
    fit, expected = fs.smoothing_spline(x, y, lam=lam), solve_exact_spline(x, y, lam, x)[0]
    assert_close(fit.fitted, expected, 1e-12)
    assert_close(fit.predict(x), expected, 1e-12)
    (score,) = fs.smoothing_spline(x, y, candidates=[lam], criterion="gcv").selection.scores
    assert score == pytest.approx(fit.gcv, rel=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("lam", [0, 1e-10, 1e-2])
def test_leverage_and_leave_one_out_match_refits(design, lam):
    x, y, w = simulate_rows(24, design)
    fit = fs.smoothing_spline(x, y, lam=lam, weights=w)
    others = ~np.eye(24, dtype=bool)
    refits = [solve_exact_spline(x[k], y[k], lam, x[~k], w[k])[0, 0] for k in others]
    np.testing.assert_allclose(fit.loo_residuals, y - refits, rtol=1e-10)
    assert fit.loocv == pytest.approx(np.average((y - refits) ** 2, weights=w), rel=1e-10)
    np.testing.assert_allclose(
        fit.leverage, compute_exact_weights(x, lam, x, w)[0].diagonal(), rtol=1e-12
    )


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("lam", [0, 1e-4, 1e20])
def test_variance_matches_exact_weights(design, lam):
    x, y, w = simulate_rows(20, design)
    fit, z = fs.smoothing_spline(x, y, lam=lam, weights=w), make_evaluation_points(x)
    noise, unit = np.random.default_rng(1).random(20), fit._sample.axis.unit
    for deriv, weights in enumerate(compute_exact_weights(x, lam, z, w)):
        expected = weights**2 @ noise
        variance = fit._smoother.compute_variance(
            noise[fit._sample.input_indices], fit._values, Points.for_one_curve(z / unit), deriv
        )
        actual = variance / unit ** (2 * deriv)
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-40 * expected.max())


def test_zero_lam_interpolates(wave):
    fit = fs.smoothing_spline(*wave, lam=0)
    assert fit.df == 200 and not fit.residuals.any() and np.isnan(fit.sigma)


def test_gcv_matches_known_mcycle_fit(mcycle):
    fit = fs.smoothing_spline(*mcycle, criterion="gcv")
    assert fit.df == pytest.approx(12.25, abs=0.01)
    assert fit.lam == pytest.approx(18.6, abs=0.1)
    assert not fit.selection.at_boundary


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("criterion", ["loocv", "gcv", "aicc"])
def test_search_finds_the_minimum_score(design, criterion):
    for seed in range(5):
        x, y, w = simulate_rows(200, design, seed)
        options = {"weights": w, "criterion": criterion}
        fit = fs.smoothing_spline(x, y, **options)
        scan = fs.smoothing_spline(x, y, candidates=np.geomspace(1e-9, 1e22, 600), **options)
        actual, minimum = getattr(fit, criterion), getattr(scan, criterion)
        assert actual <= minimum + 1e-6 * abs(minimum)
        assert len(fit.selection.scores) < 120


def test_candidates_keep_their_order(wave):
    candidates = [10.0, 1e-9, 3e-3, *np.geomspace(1e-1, 1, 8)]
    fit = fs.smoothing_spline(*wave, candidates=candidates, criterion="loocv")
    assert fit.lam == 3e-3 and list(fit.selection.candidates) == candidates
    scores = [fs.smoothing_spline(*wave, lam=lam).loocv for lam in candidates]
    np.testing.assert_allclose(fit.selection.scores, scores, rtol=1e-12)


def test_resolves_high_frequency_component():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    truth = np.sin(3 * x) + 0.2 * np.sin(400 * x)
    assert np.std(fs.smoothing_spline(x, truth + rng.normal(0, 0.1, 2000)).fitted - truth) < 0.05


def test_search_handles_dense_cluster_and_extreme_weight(wave):
    u, y = wave
    truth = np.sin(2 * np.pi * u)
    clustered = fs.smoothing_spline(
        np.append(1e-6 * u, np.arange(1, 101)), np.pad(y, (0, 100)), criterion="gcv"
    )
    assert np.std(clustered.fitted[:200] - truth) < 0.05
    heavy = fs.smoothing_spline(u, y, weights=np.where(np.arange(200) == 9, 1e15, 1))
    assert np.std(heavy.fitted - truth) < 0.05


def test_large_search_scores_few_candidates():
    x, y, _ = simulate_rows(50_000)
    fit = fs.smoothing_spline(x, y)
    assert len(fit.selection.scores) <= 80
    assert np.abs(fit.fitted - np.sin(2 * np.pi * x)).max() < 0.02


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("df", [2, 2.001, 3, 4.5, 9.99, 10])
def test_matches_target_df(design, df):
    x, y, w = simulate_rows(100, design)
    fit = fs.smoothing_spline(x, y, df=df, weights=w)
    assert fit.df == pytest.approx(df, rel=1e-9)
    assert fs.smoothing_spline(x, y, lam=fit.lam, weights=w).df == pytest.approx(df, rel=1e-9)


@pytest.mark.parametrize("x", [[0, 1], [0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 3], [0, 1, 3, 4, 9]])
def test_reproduces_line_from_few_rows(x):
    fit = fs.smoothing_spline(x, 2.0 * np.array(x) + 1)
    np.testing.assert_allclose(fit.predict([-1, 0.5, 20]), [-1, 2, 41])
    assert fit.df == pytest.approx(2, abs=0.06) and fit.selection.at_boundary


def test_undefined_leave_one_out_residual_is_nan():
    fit = fs.smoothing_spline([0, 0, 1], [1, 3, 7], lam=1)
    np.testing.assert_allclose(fit.fitted, [2, 2, 7])
    np.testing.assert_allclose(fit.loo_residuals, [-2, 2, np.nan])
    assert fit.loocv == np.inf and fit.gcv == pytest.approx(6)


def test_lam_is_in_the_units_of_x_and_the_weights(wave):
    u, y = wave
    seconds = np.round(1e6 * u)
    fit = fs.smoothing_spline(seconds / 1e6, y)
    times = np.datetime64("2020-01-01") + seconds.astype("m8[s]")
    other = fs.smoothing_spline(times, y, weights=np.full(200, 7.0))
    assert other.lam == pytest.approx(7e18 * fit.lam, rel=1e-6)
    since_1970 = times.astype(float)
    np.testing.assert_allclose(other.to_ppoly()(since_1970), fit.fitted, atol=1e-8)


@pytest.mark.parametrize("design", ["uniform", "ties", "near ties", "far right", "skewed"])
def test_ppoly_matches_predict(design):
    x, y, w = simulate_rows(50, design)
    fit, z = fs.smoothing_spline(3 * x, y + 5, lam=1e-3, weights=w), make_evaluation_points(3 * x)
    for deriv in range(4):
        assert_close(fit.to_ppoly()(z, deriv), fit.predict(z, deriv), 1e-9)


def test_pickle_round_trip(wave):
    fit = fs.smoothing_spline(*wave)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.lam == fit.lam and copy.predict(0.3, 2) == fit.predict(0.3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "lam.*-1"),
        ({"lam": np.nan}, "lam.*nan"),
        ({"lam": [1, 2]}, r"lam.*\[1, 2\]"),
        ({"df": 1.5}, "df.*2.*1.5"),
        ({"df": 201}, "df.*2 to 200"),
        ({"lam": 1, "df": 3}, "lam.*df"),
        ({"candidates": [1, 0]}, "candidates.*positive"),
        ({"candidates": []}, "candidates.*empty"),
        ({"criterion": "bic"}, "'loocv', 'gcv', 'aicc'"),
    ],
)
def test_rejects_invalid_options(wave, options, message):
    with pytest.raises(ValueError, match=message):
        fs.smoothing_spline(*wave, **options)


def test_rejects_fourth_derivative(wave):
    with pytest.raises(ValueError, match=r"deriv.*3.*4"):
        fs.smoothing_spline(*wave, lam=1).predict(0.5, deriv=4)
