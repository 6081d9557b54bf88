"""Correlated and clustered noise in additive models, and the options that describe it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveRegressor
from fastsmooth.terms import factor, linear, random, spline
from tests import simulations
from tests.internals import NoiseEstimator, gee, matrix


def simulate_ar1(correlation, *shape, seed=0):
    """Return AR(1) noise of variance 1 along the last axis."""
    noise = np.random.default_rng(seed).normal(size=(*shape[:-1], shape[-1] + 200))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[..., 200:]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def recorded(monkeypatch):
    """The list of every `Dependence` that has been estimated."""
    results, estimate = [], NoiseEstimator.estimate_dependence
    monkeypatch.setattr(
        NoiseEstimator,
        "estimate_dependence",
        lambda *a: results.append(estimate(*a)) or results[-1],
    )
    return results


HOURS = pd.date_range("2023-10-15", "2023-11-15", freq="h", tz="Europe/Paris")
STEPS = np.arange(len(HOURS))
Y = np.sin(STEPS / 100) + 0.5 * simulate_ar1(0.7, len(HOURS))
COVARIATE = np.random.default_rng(2).random(len(HOURS))
ENCODINGS = {
    "zoned": HOURS,
    "repeated hour": HOURS.tz_localize(None),
    "durations": HOURS - HOURS[0],
    "integers": STEPS,
    "rounded years": (2020 + STEPS / 365.25).round(3),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("trend", [spline("t"), linear("t")])
def test_correlation_is_invariant_to_time_encoding(encoding, trend):
    actual, expected = (
        fs.additive_model(pd.DataFrame({"u": COVARIATE, "t": t}), Y, terms=[spline("u"), trend])
        for t in (ENCODINGS[encoding], HOURS)
    )
    assert expected.correlation > 0.55
    assert actual.correlation == pytest.approx(expected.correlation, abs=0.03)
    assert actual.df == pytest.approx(expected.df, abs=1)


@pytest.mark.parametrize("times", ["irregular", "coarsely rounded"])
def test_finds_correlation_along_a_rough_curve(times, rng):
    t = np.sort(rng.random(len(Y))) if times == "irregular" else (STEPS / 2.5).round()
    fit = fs.additive_model(np.c_[COVARIATE, t], Y)
    assert fit.correlation > 0.3
    assert fit.df < fs.additive_model(np.c_[COVARIATE, t], Y, correlation=0).df / 2


def test_finds_correlation_beside_holidays():
    steps = np.arange(2500)
    noise = 0.3 * simulate_ar1(0.35, 2500) - 9 * (steps % 61 < 2)  # No term fits the holidays.
    y = np.sin(steps / 58) + (steps % 7 > 4) + noise
    fit = fs.additive_model(np.c_[steps, steps % 7], y, terms=[spline(0, k=30), factor(1)])
    assert fit.correlation == pytest.approx(np.corrcoef(noise[1:], noise[:-1])[0, 1], abs=0.05)


@pytest.mark.parametrize("shape", ["step", "sawtooth"])
def test_sharp_signal_is_not_correlation(shape, rng):
    truth = STEPS > 300 if shape == "step" else STEPS / 80 % 1
    assert fs.additive_model(np.c_[STEPS, COVARIATE], rng.normal(truth, 0.1)).correlation == 0


@pytest.mark.parametrize(("value_count", "is_on_grid"), [(50, True), (250, False)])
def test_heavily_tied_column_is_not_time(value_count, is_on_grid, rng):
    indices = np.arange(2000) % value_count
    values = np.arange(value_count) if is_on_grid else np.sort(rng.random(value_count))
    y = rng.normal(simulate_ar1(0.6, value_count)[indices], 0.1)
    assert fs.additive_model(np.c_[values[indices], rng.random(2000)], y).correlation == 0


def test_regular_time_may_repeat_a_value():
    t = np.where(STEPS == 300, 299, STEPS)
    assert fs.additive_model(t, Y, terms=[linear(0)]).correlation > 0.55


def test_sparse_counts_beside_labels_are_not_a_panel():
    counts, y = np.arange(300) // 2, np.tile([0, 1], 150) + simulate_ar1(0.9, 300)
    labels = np.arange(300) % 6
    fit = fs.additive_model(np.c_[counts, labels], y, terms=[linear(0), factor(1)])
    assert fit.correlation == 0


def test_random_hour_is_not_a_subject():
    x = pd.DataFrame({"t": HOURS, "hour": HOURS.hour})
    fit = fs.additive_model(x, Y + np.sin(x.hour) / 3, terms=[spline("t"), random("hour")])
    assert fit.correlation == pytest.approx(0.7, abs=0.12)
    assert fit.term_table().df[0] < 12


FAMILY_CASES = {
    "gamma": (np.exp(0.3 * Y), {"family": "gamma"}),
    "poisson": (np.random.default_rng(1).poisson(200 * np.exp(0.5 * Y)), {"family": "poisson"}),
    "negative_binomial": (
        np.random.default_rng(1).poisson(200 * np.exp(0.5 * Y)),
        {"family": "negative_binomial"},
    ),
    "binomial": (np.sin(STEPS / 100) / 2 + simulate_ar1(0.85, len(Y)) > 0, {"family": "binomial"}),
    "median": (Y, {"quantile": 0.5}),
    "gaussian": (Y, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", FAMILY_CASES)
def test_finds_correlation_in_every_family(case):
    y, options = FAMILY_CASES[case]
    fit = fs.additive_model(HOURS, y, **options)
    assert fit.correlation > 0.25
    assert fit.df < min(15, fs.additive_model(HOURS, y, correlation=0, **options).df / 2)
    assert fit.leverage.sum() == pytest.approx(fit.df, rel=0.01)

    given = fs.additive_model(HOURS, y, correlation=fit.correlation, **options)
    assert given.correlation == fit.correlation
    assert (abs(given.fitted - fit.fitted) < 0.1 * fit.standard_error()).all()

    file = io.BytesIO()
    fit.save(file)
    assert fs.load(io.BytesIO(file.getvalue())).correlation == fit.correlation


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_solves_generalised_estimating_equations(family, recorded, monkeypatch):
    monkeypatch.setattr(gee, "_GEE_TOLERANCE", 1e-12)
    y, x = FAMILY_CASES[family][0][:200], np.c_[STEPS, COVARIATE][:200]
    fit = fs.additive_model(x, y, terms=[linear(0), linear(1)], family=family, correlation=0.6)
    design, mu = np.c_[np.ones(200), x], fit.fitted
    sd = np.sqrt(mu) if family == "poisson" else mu
    odds = recorded[-1].persistent_fraction * 0.6 / (1 - 0.6)
    assert (recorded[-1].persistent_fraction < 1) == (family == "poisson")
    precision = np.linalg.inv(toeplitz((odds / (1 + odds)) ** np.arange(200)) * np.outer(sd, sd))
    derivative = design * mu[:, None]
    covariance = np.linalg.inv(derivative.T @ precision @ derivative)
    assert_allclose(design @ covariance @ derivative.T @ precision @ (y - mu), 0, atol=1e-5)
    variances = np.einsum("ij,jk,ik->i", derivative, covariance, derivative)
    assert_allclose(fit.standard_error(), fit.sigma * np.sqrt(variances), rtol=1e-4)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_converges_on_counts_of_wide_range(seed):
    mean = np.exp(-3 + 12 * np.exp(-(((STEPS - 370) / 22) ** 2)))
    y = np.random.default_rng(seed).poisson(mean * np.exp(0.2 * simulate_ar1(0.7, len(Y))))
    fit = fs.additive_model(STEPS, y, family="poisson", correlation=0.5)
    assert abs(fit.fitted - mean).max() < mean.max() / 2


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_sampling_noise_does_not_lower_the_correlation(family, rng):
    """Half of the variance is sampling noise, so the lag-one correlation is only 0.35."""
    steps, noise = np.arange(2000), simulate_ar1(0.7, 2000)
    y, weights = rng.poisson(50 * np.exp(noise / 7)), None
    if family == "binomial":
        y, weights = rng.binomial(200, 0.5 + noise / 28) / 200, np.full(2000, 200)
    fit = fs.additive_model(steps, y, terms=[linear(0)], family=family, weights=weights)
    assert fit.correlation == pytest.approx(0.7, abs=0.08)
    long_run_variance = y.var() * (1 + 2 * 0.35 / (1 - 0.7))
    assert fit.standard_error(1000) == pytest.approx(np.sqrt(long_run_variance / 2000), rel=0.13)


def test_counts_without_overdispersion_keep_most_of_their_correlation(rng):
    """Each event survives with probability 0.4, so none of the variance is independent."""
    y = np.full(1500, 10)
    for i in range(1, 1500):
        y[i] = rng.binomial(y[i - 1], 0.4) + rng.poisson(6)
    fit = fs.additive_model(np.arange(1500), y, terms=[linear(0)], family="poisson")
    assert 1 < fit.standard_error(750) / np.sqrt(10 * 1.4 / 0.6 / 1500) < 1.4


def test_weak_evidence_gives_a_low_correlation_of_counts():
    y = np.random.default_rng(0).poisson(20 * np.exp(simulate_ar1(0.5, 400) / 5.5))
    assert (
        0 < fs.additive_model(STEPS[:400], y, terms=[linear(0)], family="poisson").correlation < 0.4
    )


def test_detail_in_another_term_is_not_correlation(rng):
    """The initial knots cannot follow the sine, which leaves smooth residuals along the time."""
    drift = np.cumsum(rng.normal(size=len(Y)).clip(-1, 1) + 3) / 2200
    y = rng.normal(np.sin(60 * drift), 0.2)
    assert fs.additive_model(np.c_[STEPS, drift], y, terms=[linear(0), spline(1)]).correlation < 0.1


def test_revises_correlation_that_an_unresolved_term_hid():
    y = 3 * np.sin(60 * COVARIATE) + 0.3 * simulate_ar1(0.7, len(Y))
    assert fs.additive_model(np.c_[STEPS, COVARIATE], y).correlation > 0.55


def test_finds_correlation_in_short_series_with_intercepts(rng):
    """The intercepts take so much of the noise that the residuals' correlation is negative."""
    day, subject = np.tile(np.arange(4), 100), np.arange(100).repeat(4)
    y = simulate_ar1(0.6, 100, 4).ravel() + rng.normal(size=100)[subject]
    fit = fs.additive_model(np.c_[day, subject], y, terms=[linear(0), factor(1)])
    assert fit.correlation == pytest.approx(0.6, abs=0.1)


def test_separated_classes_have_no_correlation():
    x = np.random.default_rng(5).normal(size=300)
    assert fs.additive_model(x, x > 0.2, family="binomial").correlation == 0


def test_season_of_a_panel_is_not_correlation(rng):
    month, subject = np.tile(np.arange(120), 4), np.arange(4).repeat(120)
    y = rng.normal(np.sin(month * np.pi / 6) + subject, 0.2)
    fit = fs.additive_model(np.c_[month, subject], y, terms=[spline(0), random(1)])
    assert fit.correlation == 0
    assert fit.sigma < 0.25


def test_given_correlation_applies_along_the_column_that_shows_any(rng):
    x = np.c_[COVARIATE, np.sort(rng.random(len(Y)))]
    fit = fs.additive_model(x, Y)
    given = fs.additive_model(x, Y, correlation=fit.correlation)
    assert_allclose(given.fitted, fit.fitted, atol=1e-3)


def test_groups_make_repeated_numbers_a_time(rng):
    x, y = make_panel(rng)
    actual, expected = (fs.additive_model(x, y, groups="id", time_column=t) for t in (None, "day"))
    assert actual.correlation == expected.correlation > 0.5


def test_random_levels_are_subjects_at_irregular_times(rng):
    x, y = make_panel(rng)
    x["day"] = pd.to_timedelta(x.day + rng.uniform(0, 0.5, 360), "D")
    fit = fs.additive_model(x, y, terms=[spline("day"), random("id")])
    assert fit.correlation == pytest.approx(0.6, abs=0.15)


def test_irregular_numbers_under_a_smooth_curve_are_not_time(rng):
    x = np.c_[np.sort(rng.random(len(Y))), COVARIATE]
    assert fs.additive_model(x, Y, terms=[spline(0, k=8), spline(1)]).correlation == 0


def test_rough_curve_on_few_values_is_not_time(rng):
    x = np.c_[np.sort(rng.random(150)), rng.random(150)]
    fit = fs.additive_model(x, 5 * np.sin(60 * x[:, 0]) + simulate_ar1(0.8, 150))
    assert fit.df > 30
    assert fit.correlation == 0


@pytest.mark.slow
def test_finds_correlation_in_a_sample_of_the_subjects(rng):
    day, subject = np.tile(np.arange(10), 4000), np.arange(4000).repeat(10)
    y = simulate_ar1(0.6, 4000, 10).ravel() + rng.normal(size=4000)[subject]
    fit = fs.additive_model(np.c_[day, subject], y, terms=[linear(0), random(1)])
    assert fit.correlation == pytest.approx(0.6, abs=0.04)


@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_clear_season_is_kept_as_by_a_smoother(family, correlation, rng):
    season, noise = np.sin(STEPS[:240] * np.pi / 6), 0.3 * simulate_ar1(correlation, 240)
    y = season + noise if family == "gaussian" else rng.poisson(np.exp(3 + season + noise))
    fit = fs.additive_model(STEPS[:240], y, family=family)
    assert np.corrcoef(fit.fitted, season)[0, 1] > 0.85


def test_monotone_spline_holds_with_correlated_counts():
    y, options = FAMILY_CASES["poisson"]
    fit = fs.additive_model(STEPS, y, terms=[spline(0, monotone="decreasing")], **options)
    assert fit.correlation > 0.25
    assert np.diff(fit.fitted).max() < 1e-9


def test_linear_trend_matches_dense_reml():
    x, y = np.c_[np.ones(100), np.arange(100)], simulate_ar1(0.8, 100)

    def compute_criterion(correlation):
        precision = np.linalg.inv(toeplitz(correlation ** np.arange(100)))
        gram = x.T @ precision @ x
        residuals = y - x @ np.linalg.solve(gram, x.T @ precision @ y)
        log_det = np.linalg.slogdet(gram)[1] - np.linalg.slogdet(precision)[1]
        return 98 * np.log(residuals @ precision @ residuals) + log_det

    expected = min(np.arange(0, 0.92, 0.01), key=compute_criterion)
    fit = fs.additive_model(x[:, 1], y, terms=[linear(0)])
    assert fit.correlation == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_correlation_rises_continuously_with_its_evidence():
    noise = np.random.default_rng(0).normal(size=200)
    estimates = [
        fs.additive_model(STEPS[:200], lfilter([1], [1, -r], noise), terms=[linear(0)]).correlation
        for r in np.arange(0, 0.4, 0.005)
    ]
    assert estimates[0] == 0 < estimates[-1]
    assert np.diff(estimates).max() < 0.05


@pytest.mark.parametrize("is_even", [True, False])
def test_one_spline_has_the_correlation_of_a_smoother(is_even, rng):
    t = STEPS if is_even else np.sort(rng.random(len(Y)))
    expected = fs.smoothing_spline(t, Y).correlation
    assert fs.additive_model(t, Y).correlation == pytest.approx(expected, abs=1e-6)


def test_one_spline_examines_few_irregular_values_as_a_smoother_does(rng):
    t = np.sort(rng.random(190))
    expected = fs.smoothing_spline(t, Y[:190]).correlation
    assert expected > 0
    assert fs.additive_model(t, Y[:190]).correlation == pytest.approx(expected, abs=1e-6)


def test_rough_curve_without_serial_correlation_keeps_its_lookup_table(rng):
    indices = np.arange(1000) % 250
    y = rng.normal(3 * np.sin(indices / 3) + rng.normal(size=250)[indices], 0.5)
    assert fs.additive_model(np.c_[indices, rng.random(1000)], y).df > 150


def test_finds_correlation_in_a_table_larger_than_the_sample(rng):
    steps = np.arange(40_000)
    y = np.sin(steps / 4000) + simulate_ar1(0.2, 40_000)
    fit = fs.additive_model(np.c_[rng.random(40_000), steps], y)
    assert fit.correlation == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_rows_at_one_time_share_an_effect(correlation, rng):
    day = np.arange(250).repeat(4)
    y = rng.normal(np.sin(day / 40) + 0.5 * simulate_ar1(correlation, 250)[day], 0.2)
    fit, order = fs.additive_model(day, y), rng.permutation(1000)
    assert fit.df < 15
    means = fs.additive_model(day[::4], y.reshape(-1, 4).mean(axis=1))
    assert np.mean(fit.standard_error(day) / means.standard_error(day)) == pytest.approx(1, abs=0.3)
    assert_allclose(fs.additive_model(day[order], y[order]).fitted, fit.fitted[order], atol=1e-6)


def make_panel(rng):
    day, subject = np.tile(np.arange(12), 30), np.arange(30).repeat(12)
    y = day / 5 + simulate_ar1(0.6, 30, 12).ravel() + rng.normal(0, 1, 30)[subject]
    return pd.DataFrame({"u": rng.random(360), "day": day, "id": subject.astype(str)}), y


@pytest.mark.parametrize("intercepts", [random("id"), factor("id")])
def test_days_within_subjects_may_be_numbers(intercepts, rng):
    x, y = make_panel(rng)
    numbers, durations = (
        fs.additive_model(table, y, terms=[spline("day"), intercepts]).correlation
        for table in (x, x.assign(day=pd.to_timedelta(x.day, "D")))
    )
    assert numbers == pytest.approx(durations, abs=1e-6)
    assert numbers == pytest.approx(0.6, abs=0.15)


def test_time_column_and_groups_need_not_be_predictors(rng):
    x, y = make_panel(rng)
    options = {"terms": [linear("u")], "time_column": "day", "groups": "id"}
    fit = fs.additive_model(x, y, **options)
    assert fit.correlation > 0.5
    assert_allclose(fit.predict(x[["u"]]), fit.fitted)
    assert fs.additive_model(x, y, terms=[linear("u")]).correlation == 0
    for other in (
        fs.additive_model(x.to_numpy(float), y, terms=[linear(0)], time_column=1, groups=-1),
        fs.additive_model(x, y, **options | {"groups": x.id.tolist()}),
        fs.additive_model(pl.from_pandas(x), y, **options | {"groups": pl.Series(x.id)}),
        AdditiveRegressor(**options).fit(x, y).result_,
    ):
        assert_allclose(other.fitted, fit.fitted, atol=1e-6)


def test_groups_get_no_default_term(rng):
    x, y = make_panel(rng)
    fit = fs.additive_model(x, y, time_column="day", groups="id")
    assert fit.terms == ("spline(u)", "spline(day)")
    assert_allclose(fit.predict(x[["u", "day"]]), fit.predict(x))


def test_groups_that_have_intercepts_change_nothing(rng):
    x, y = make_panel(rng)
    terms = [spline("day"), random("id")]
    actual, expected = (fs.additive_model(x, y, terms=terms, groups=g) for g in ("id", None))
    assert_allclose(actual.fitted, expected.fitted)


@pytest.mark.parametrize("chunk_nonzeros", [matrix._MAX_CHUNK_NONZEROS, 500])
def test_groups_match_dense_generalised_least_squares(chunk_nonzeros, rng, recorded, monkeypatch):
    monkeypatch.setattr(matrix, "_MAX_CHUNK_NONZEROS", chunk_nonzeros)
    labels, w = rng.integers(0, 40, 300), rng.uniform(0.5, 1, 300)
    x = np.c_[rng.random((40, 2))[labels], rng.random((300, 3))]
    y = x[:, 0] + (rng.normal(0, 1, 40)[labels] + rng.normal(0, 1, 300)) / np.sqrt(w)
    fit = fs.additive_model(x, y, terms=[*map(linear, range(5))], groups=labels, weights=w)
    design = np.c_[np.ones(300), x]

    def compute_hat(c):
        noise = (c * (labels == labels[:, None]) + (1 - c) * np.eye(300)) / np.sqrt(np.outer(w, w))
        precision = np.linalg.inv(noise)
        return design @ np.linalg.solve(design.T @ precision @ design, design.T @ precision)

    estimates = [dependence.intraclass_correlation for dependence in recorded]
    assert_allclose(estimates, 0.5, atol=0.15)
    assert min(abs(compute_hat(c) @ y - fit.fitted).max() for c in estimates) < 1e-9
    assert fit.leverage.sum() == pytest.approx(6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_groups_prevent_interpolation_of_clusters(family, rng):
    labels, feature = np.arange(60).repeat(15), rng.random(60)
    x = np.c_[feature[labels], rng.random(900)]
    eta = 3 + np.sin(6 * x).sum(axis=1) / 2 + rng.normal(0, 0.4, 60)[labels]
    y = rng.normal(eta, 0.2) if family == "gaussian" else rng.poisson(np.exp(eta))
    grouped, plain = (fs.additive_model(x, y, family=family, groups=g) for g in (labels, None))
    assert grouped.term_table().df[0] < 8 < 20 < plain.term_table().df[0]
    assert grouped.term_table().df[1] > 4


@pytest.mark.parametrize("column", ["day", "id"])
def test_missing_time_or_label_follows_nan_policy(column, rng):
    x, y = make_panel(rng)
    options = {"terms": [linear("u")], "time_column": "day", "groups": "id"}
    incomplete = x.assign(**{column: x[column].mask(x.index == 5)})
    with pytest.raises(ValueError, match=r"(time_column|groups) has 1 missing.*row 5"):
        fs.additive_model(incomplete, y, **options)
    fit = fs.additive_model(incomplete, y, nan_policy="omit", **options)
    expected = fs.additive_model(x.drop(5), np.delete(y, 5), **options)
    assert_allclose(np.delete(fit.fitted, 5), expected.fitted)


INVALID_OPTIONS = {
    "time_column='when'.*no column": {"time_column": "when"},
    "time_column=9.*no column": {"time_column": 9},
    "time_column='id' holds text": {"time_column": "id"},
    "time_column must be.*ndarray": {"time_column": np.arange(360)},
    "time_column has the same value": {"time_column": "one"},
    "groups='town'.*no column": {"groups": "town"},
    "groups must name.*True": {"groups": True},
    "groups has 3": {"groups": [1, 2, 3]},
    "groups has shape": {"groups": np.zeros((360, 2))},
    "groups='day' is also time_column": {"groups": "day", "time_column": "day"},
    "x and groups": {"groups": pd.Series(0, np.arange(360)[::-1])},
    "correlation=0.5 needs a series": {"correlation": 0.5, "terms": [factor("id")]},
}


@pytest.mark.parametrize("message", INVALID_OPTIONS)
def test_rejects_invalid_options(message, rng):
    x, y = make_panel(rng)
    with pytest.raises((ValueError, TypeError), match=message):
        fs.additive_model(x.assign(one=1), y, **INVALID_OPTIONS[message])


def test_rejects_groups_beside_too_many_levels(rng):
    x, labels = np.c_[rng.random(6000), np.arange(6000) % 2100], np.arange(6000) // 20
    with pytest.raises(ValueError, match=r"groups.*2,000 coefficients"):
        fs.additive_model(x, rng.normal(labels % 3), terms=[linear(0), random(1)], groups=labels)


@pytest.mark.parametrize("options", [{}, {"family": "gamma"}, {"quantile": 0.5}])
@pytest.mark.parametrize("extreme", ["weight", "x"])
def test_one_extreme_row_has_only_a_local_effect(extreme, options, rng):
    x = rng.random((200, 2))
    y = rng.normal(3 + np.sin(6 * x[:, 0]), 0.1)
    expected = fs.additive_model(x, y, **options)
    row, weight = ([0.5, 0.5], 1e8) if extreme == "weight" else ([1e3, 0.5], 1)
    weights = np.r_[np.ones(200), weight]
    fit = fs.additive_model(np.r_[x, [row]], np.r_[y, 3.2], weights=weights, **options)
    is_far = abs(x[:, 0] - 0.5) > 0.2
    assert abs(fit.fitted[:200] - expected.fitted)[is_far].mean() < 0.02


@pytest.mark.slow
def test_correlation_of_uneven_noise_is_not_understated():
    estimates = []
    for rng in map(np.random.default_rng, range(12)):
        x = np.c_[np.arange(400) / 400, rng.random(400)]
        noise = np.exp(2 * x[:, 0]) * simulations.simulate_arma_noise(rng, 400, rho=0.6)
        estimates.append(fs.additive_model(x, np.sin(6 * x).sum(axis=1) + noise / 7).correlation)
    assert np.mean(estimates) == pytest.approx(0.6, abs=0.07)


def test_groups_keep_the_sign_of_an_effect_that_grows_in_time():
    chicks = pd.read_csv(Path(__file__).parents[2] / "data" / "chicks.csv", dtype={"diet": str})
    independent = fs.additive_model(chicks.drop(columns="chick"), "grams", correlation=0)
    expected = independent.effect("diet").estimate
    estimate = fs.additive_model(chicks, "grams", groups="chick").effect("diet").estimate
    assert_allclose(estimate, expected, rtol=0.5)
