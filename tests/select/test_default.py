"""The default choice of smoothing, on the kinds of data that have misled one."""

import pickle

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests import simulations
from tests.simulations import SMOOTHERS

for_each_smoother = pytest.mark.parametrize("method", SMOOTHERS)


def compute_median_regret(method, sampler, sample_count=9, **options):
    rng = default_rng(0)
    return np.median(
        [simulations.compute_regret(method, sampler(rng), **options) for _ in range(sample_count)]
    )


def test_default_score_is_penalised_loocv(wave):
    x, y = wave
    fit = fs.smoothing_spline(x, y)
    penalty = 2 * np.sqrt(fit.loocv / y.var()) * fit.df / len(x)
    assert fit.selection.criterion == "auto" and fit.correlation == 0
    assert fit.selection.scores[fit.selection.index] == fit.selection.scores.min()
    assert fit.selection.scores.min() == pytest.approx(fit.loocv * np.exp(penalty), rel=1e-10)


def test_nadaraya_watson_minimises_plain_loocv(wave, mcycle):
    noise = [(wave[0], y) for y in default_rng(0).standard_normal((3, len(wave[0])))]
    for x, y in (wave, mcycle, (np.append(wave[0], 9), np.append(wave[1], 0)), *noise):
        assert (
            fs.nadaraya_watson(x, y).bandwidth
            == fs.nadaraya_watson(x, y, criterion="loocv").bandwidth
        )


@for_each_smoother
def test_binary_outcome_on_skewed_x_is_not_overfitted(method):
    rng = default_rng(3)
    fits = [method(p, rng.random(1000) < p) for p in rng.beta(1, 4, (5, 1000))]
    assert np.median([fit.df for fit in fits]) < 12
    assert np.median([fit.predict(0.7) for fit in fits]) == pytest.approx(
        0.7, abs=0.2 if method is SMOOTHERS[0] else 0.1
    )


@for_each_smoother
@pytest.mark.parametrize("criterion", ["auto", "gcv", "loocv"])
@pytest.mark.parametrize("jitter", [1e-15, 1e-7, 1e-4])
def test_jittered_levels_are_merged(method, criterion, jitter):
    rng, z = default_rng(0), np.linspace(1, 4, 50)
    x, y = np.repeat([1.0, 2, 3, 4], 30), np.repeat([0.0, 1, 0, 2], 30) + rng.normal(0, 0.3, 120)
    jittered = x + jitter * rng.standard_normal(120)
    ours, tied = (method(u, y, criterion=criterion).predict(z) for u in (jittered, x))
    assert_allclose(ours, tied, atol=0.02)
    assert_allclose(fs.smooth(jittered, y, method=method.__name__, criterion=criterion, at=z), ours)


@for_each_smoother
def test_rounding_error_is_merged_even_if_y_follows_it(method, wave):
    u, y = wave
    levels, z = (9 * u).round() / 9, np.linspace(0, 1, 77)
    assert_allclose(
        method(levels + 1e-12 * u, y).predict(z), method(levels, y).predict(z), atol=0.02
    )


@for_each_smoother
def test_x_that_differs_by_rounding_is_merged(method):
    x, z = np.r_[np.arange(21) * 0.1, np.arange(21) / 10], np.linspace(0.01, 1.99, 77)
    y = np.sin(4 * x) + 0.1 * default_rng(169).standard_normal(42)
    assert_allclose(method(x, y).predict(z), method(x.round(9), y).predict(z), atol=1e-6)


@for_each_smoother
def test_bursts_far_apart_are_not_ties(method, wave):
    u, y = wave
    fit = method(np.append(u, u + 1e7), np.append(y, -y))
    assert np.std(fit.fitted[:200] - np.sin(2 * np.pi * u)) < 0.06


@for_each_smoother
@pytest.mark.parametrize("columns", [1, 2])
def test_repeated_rows_give_the_fit_to_the_distinct_rows(method, columns, wave):
    x, y = wave
    if columns == 2 and method in SMOOTHERS[:2]:
        x = np.c_[x, default_rng(1).random(200)]
    twice = method(x.repeat(2, axis=0), np.c_[y, y.astype("f4")].ravel())
    assert_allclose(twice.fitted[::2], method(x, y).fitted, atol=0.01)


@for_each_smoother
def test_bootstrap_sample_is_not_overfitted(method):
    assert (
        compute_median_regret(
            method, lambda rng: simulations.simulate_duplicate_rows(rng, 300, bootstrap=True)
        )
        < 1.5
    )


def test_outcomes_that_repeat_by_chance_are_not_duplicates():
    rng, x = default_rng(0), np.linspace(0, 1, 300).repeat(3)
    y = 1.0 * (rng.random(900) < 0.05 + 0.3 * x)
    fit = fs.nadaraya_watson(x, y)
    assert fit.selection.scores[fit.selection.index] == pytest.approx(fit.loocv, rel=1e-9)


def test_lookup_table_is_not_merged_as_duplicates():
    x = np.arange(20.0).repeat(9)
    assert_allclose(fs.smoothing_spline(x, x == 1).fitted, x == 1, atol=0.01)


@pytest.mark.parametrize(
    ("method", "options"),
    [(method, {}) for method in SMOOTHERS]
    + [(method, {"kernel": "epanechnikov"}) for method in SMOOTHERS[:2]],
)
@pytest.mark.parametrize(
    ("isolated_x", "weight"), [([2], 1), ([1e6], 1), ([-7, 1e6], 1), ([0.5], 1e8)]
)
def test_selection_ignores_influential_rows(method, options, isolated_x, weight, wave):
    x, y = wave
    w = np.append(np.ones(200), [weight] * len(isolated_x))
    fit = method(np.append(x, isolated_x), np.pad(y, (0, len(isolated_x))), weights=w, **options)
    error = np.std(fit.fitted[:200] - np.sin(2 * np.pi * x))
    assert error < (2 if weight == 1 else 6) * np.std(
        method(x, y, **options).fitted - np.sin(2 * np.pi * x)
    )


@for_each_smoother
@pytest.mark.parametrize("seed", range(4))
def test_gaps_are_filled_near_the_data(method, seed):
    rng, minutes = default_rng(seed), np.arange(1440)
    walk = 0.003 * rng.standard_normal(1440).cumsum() + 0.002 * seed * rng.standard_normal(1440)
    x = minutes[minutes % 360 < 240]
    fit = method(x, walk[x])
    filled, margin = fit.predict(minutes[: x[-1]]), np.ptp(walk[x]) / 3
    assert walk[x].min() - margin < filled.min() and filled.max() < walk[x].max() + margin
    assert fit.selection.scores.min() == pytest.approx(fit.selection.scores[fit.selection.index])
    call = {"method": method.__name__, "at": minutes[: x[-1]], "shared": True}
    assert_allclose(fs.smooth(x, np.c_[walk[x], walk[x]], **call)[:, 0], filled, atol=margin / 3)


@pytest.mark.slow
@for_each_smoother
@pytest.mark.parametrize("curve", simulations.SHARP_CURVES)
def test_sharp_features_stay_signal(method, curve):
    assert (
        compute_median_regret(
            method, lambda rng: simulations.simulate_sharp_curve(rng, 700, curve), 5
        )
        < 1.5
    )


@pytest.mark.slow
@for_each_smoother
@pytest.mark.parametrize("noise", [{"rho": 0.6}, {"window": 4, "weekdays": True}])
def test_finds_trend_under_correlated_noise(method, noise):
    assert (
        compute_median_regret(
            method, lambda rng: simulations.simulate_correlated(rng, 400, **noise), 21
        )
        < 1.7
    )


@for_each_smoother
@pytest.mark.parametrize("period", [8, 12.3, 20])
def test_long_cycle_stays_signal(method, period):
    x = np.arange(600.0)
    truth = x / 300 + np.sin(2 * np.pi * x / period)
    assert (
        np.std(
            method(
                x, truth + 0.35 * simulations.simulate_arma_noise(default_rng(0), 600, 0.3)
            ).fitted
            - truth
        )
        < 0.33
    )


@for_each_smoother
def test_batch_selects_as_single_fits_do(method):
    rng, x = default_rng(0), np.delete(np.arange(300.0), np.s_[100:140])
    noises = [0.3 * simulations.simulate_arma_noise(rng, 260, rho) for rho in (0, 0.7, 0.9, 0, 0.5)]
    y = np.transpose(
        [np.sin(x / scale) + noise for scale, noise in zip((2, 50, 9, 30, 3), noises, strict=True)]
    )
    y[1:60, 3] = np.nan
    result = fs.smooth(x, y, method=method.__name__, full_output=True)
    for c in range(5):
        fit = method(x, y[:, c], nan_policy="omit")
        assert_array_equal(result.smoothing[c], getattr(fit, fit.selection.parameter))


def test_shared_smoothing_allows_for_correlation():
    rng, x = default_rng(0), np.linspace(0, 1, 300)
    y = np.transpose(
        [
            simulations.sine(x) + 0.3 * simulations.simulate_arma_noise(rng, 300, 0.6)
            for _ in range(20)
        ]
    )
    df = [
        fs.smooth(x, y, shared=True, full_output=True, correlation=rho).df[0] for rho in (None, 0)
    ]
    assert df[0] < 10 and df[1] > 60


def test_compare_is_fair_under_correlated_noise():
    x = np.arange(500.0)
    y = x / 100 + simulations.simulate_arma_noise(default_rng(1), 500, 0.7)
    fits = fs.compare(x, y)
    assert fits.best.df < 6 and "score" in str(fits)
    rough = fs.Comparison({**fits, "smoothing_spline": fs.smoothing_spline(x, y, df=300)}, {})
    assert rough.best.df < 6 and min(rough.values(), key=lambda fit: fit.loocv).df > 100


@for_each_smoother
@pytest.mark.parametrize("df", [3.5, 8, 30])
def test_matches_target_df(method, df, wave):
    tolerance = 0.05 if method is fs.loess else 1e-8
    assert method(*wave, df=df).df == pytest.approx(df, rel=tolerance)
    result = fs.smooth(*wave, method=method.__name__, df=df, full_output=True)
    assert result.df == pytest.approx(df, rel=tolerance)


@for_each_smoother
def test_rejects_invalid_correlation_and_df(method, wave):
    for options in (
        {"correlation": 1},
        {"correlation": -0.1},
        {"correlation": [0.5]},
        {"df": 0.5},
        {"df": 201},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            method(*wave, **options)


@pytest.mark.parametrize("options", [{"df": 5}, {"correlation": 0.5}])
def test_rejects_single_predictor_options_on_surfaces(options, wave):
    with pytest.raises(ValueError, match="needs a single predictor"):
        fs.local_polynomial(np.c_[wave], wave[1], **options)


@pytest.mark.parametrize("n", [19_999, 20_000])
def test_named_criterion_finds_short_cycle(n):
    x = np.arange(float(n))
    y = 1.2 * np.sin(np.pi * (x + 2.5) / 4) + default_rng(0).standard_normal(n)
    best = fs.local_polynomial(x, y, criterion="gcv", candidates=np.geomspace(0.5, 4, 30))
    assert fs.local_polynomial(x, y, criterion="gcv").gcv < 1.001 * best.gcv < 1.5


def test_named_criterion_finds_best_small_span():
    x = np.arange(200_000.0)
    y = np.sin(2 * np.pi * x / 7) + 0.3 * default_rng(0).standard_normal(len(x))
    best = fs.loess(x, y, criterion="gcv", candidates=np.arange(6, 14) / len(x))
    assert fs.loess(x, y, criterion="gcv").gcv < 1.001 * best.gcv


@for_each_smoother
@pytest.mark.parametrize("width", [0.25, 0.4])
def test_gap_does_not_oversmooth_the_rows(method, width):
    def simulate_sample(rng):
        x = rng.uniform(0, 1 - width, 300)
        x += width * (x > 0.25 - width / 3)
        return simulations.Sample(
            x, simulations.sine(x) + 0.03 * rng.standard_normal(300), simulations.sine(x)
        )

    assert compute_median_regret(method, simulate_sample) < 2


@pytest.mark.parametrize("name", ["smoothing_spline", "local_polynomial", "loess"])
@pytest.mark.parametrize("options", [{}, {"df": 10}, {"period": 1.0}, {"period": 1.0, "df": 10}])
@pytest.mark.parametrize("trend", [0.0, 1.0])
def test_every_path_treats_near_ties_alike(name, options, trend):
    """With a trend across them they are bursts, and with none, jitter."""
    x = (np.arange(12)[:, None] / 12 + np.arange(20) * 1e-6).ravel()
    noise = 0.1 * np.random.default_rng(0).standard_normal(240)
    y = np.sin(2 * np.pi * x) + noise + trend * (np.arange(240) % 20) / 20
    options = {**options, "correlation": 0}  # The bursts would pass for correlated noise.
    fit = getattr(fs, name)(x, y, **options)
    assert_allclose(pickle.loads(pickle.dumps(fit)).fitted, fit.fitted, rtol=0, atol=1e-10)
    for shared in (False, True):
        one = fs.smooth(x, y, method=name, shared=shared, **options)
        many = fs.smooth(x, np.c_[y, y], method=name, shared=shared, **options)
        assert_allclose(many[:, 0], one, rtol=0, atol=1e-10 if options.get("df") else 1e-2)


@pytest.mark.parametrize("period", [None, 1.0])
def test_overshoot_in_wide_gap_is_bounded(period):
    def compute_overshoot(rng):
        u = 0.6 * rng.random(200)
        x = u + 0.4 * (u > 0.2)
        y = np.sin(4 * np.pi * x) + 0.1 * rng.standard_normal(200)
        curve = fs.local_polynomial(x, y, period=period).predict(np.linspace(0.2, 0.6, 100))
        return max(curve.max() - y.max(), y.min() - curve.min()) / np.ptp(y)

    assert np.median([compute_overshoot(default_rng(seed)) for seed in range(9)]) < 1.6
