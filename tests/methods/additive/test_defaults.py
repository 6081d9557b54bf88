"""What an additive model chooses for itself, on simulated data."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastsmooth as fs
from fastsmooth.terms import random, spline, tensor
from tests import simulations


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_rmse(fit, truth):
    return np.sqrt(np.mean((fit.fitted[: len(truth)] - truth) ** 2))


def simulate_ar1(rng, *shape):
    return lfilter([0.8], [1, -0.6], rng.standard_normal(shape))


def test_default_term_depends_on_column_type_and_unique_count(rng):
    day = np.datetime64("2020-01-01") + rng.integers(0, 99, 300)
    x = pd.DataFrame({"ten": np.arange(300) % 10, "nine": np.arange(300) % 9, "day": day})
    fit = fs.additive_model(x.assign(g=rng.choice(["a", "b"], 300)), rng.random(300))
    assert fit.terms == ("spline(ten)", "linear(nine)", "spline(day)", "factor(g)")


def test_nonlinear_column_with_few_values_gets_a_spline(rng):
    dose = np.repeat([0, 1, 2, 4, 8, 15, 30], 4)
    truth = 8 / (1 + (dose / 3) ** 3)
    assert compute_rmse(fs.additive_model(dose, rng.normal(truth, 0.4)), truth) < 0.3
    weekday = np.arange(364) % 7
    truth = np.where(weekday % 6, 120, 80)
    assert compute_rmse(fs.additive_model(weekday, rng.poisson(truth), family="poisson"), truth) < 3


def test_rejects_text_dates_identifiers_and_infinite_x(rng):
    days = pd.date_range("2024-01-01", periods=30).repeat(2)
    table = pd.DataFrame({"u": rng.random(60), "y": rng.random(60)})
    for text in days.strftime("%Y-%m-%d"), days.strftime("%d/%m/%Y"):
        x = table[["u"]].assign(day=text)
        for terms in None, [spline("day")]:
            with pytest.raises(TypeError, match=r"day holds .*text.*to_datetime"):
                fs.additive_model(x, table.y, terms=terms)
        assert fs.additive_model(x, table.y, terms=[fs.terms.factor("day")]).df == pytest.approx(30)
        with pytest.raises(TypeError, match="to_datetime"):
            fs.smoothing_spline(text, table.y)
    with pytest.raises(ValueError, match=r"\bid\b.*label"):
        fs.additive_model(table[["u"]].assign(id=[f"r{i}" for i in range(60)]), table.y)
    with pytest.raises(ValueError, match="logs of 0, add a small constant"):
        fs.additive_model(np.r_[-np.inf, table.u[1:]], table.y)


@pytest.mark.parametrize("partition_count", [None, 1, 3])
def test_rejects_y_among_the_predictors(partition_count, rng):
    table = pd.DataFrame({"age": rng.random(60), "wage": 100 + rng.random(60)})
    if partition_count:
        table = dd.from_pandas(table, npartitions=partition_count)
    with pytest.raises(ValueError, match=r"wage.*\by\b.*\bx\b"):
        fs.additive_model(table, table.wage)
    # A transformed column keeps its name, but is not y.
    assert len(fs.additive_model(table, table.wage**0.5 + table.age.rename("wage")).terms) == 2
    assert len(fs.additive_model(table, table.wage, terms=[spline("age")]).terms) == 1


@pytest.mark.slow
@pytest.mark.parametrize("cycles", [5, 20, 60])
@pytest.mark.parametrize("even", [False, True])
def test_basis_selection_follows_high_frequency_signal(cycles, even, rng):
    x = rng.random((1500, 2))
    x[:, 0] = np.linspace(0, 1, 1500) if even else x[:, 0]
    truth = np.sin(2 * np.pi * cycles * x[:, 0]) + x[:, 1]
    fit = fs.additive_model(x, rng.normal(truth, 0.3))
    assert compute_rmse(fit, truth) < 0.13
    assert fit.term_table().df[1] < 4
    assert fit.correlation == 0


def test_basis_selection_adds_knots_for_counts_and_tensors(rng):
    x = rng.random((3000, 2))
    mean = np.exp(1 + np.sin(100 * x[:, 0]))
    assert compute_rmse(fs.additive_model(x, rng.poisson(mean), family="poisson"), mean) < 0.45
    truth = np.sin(15 * x[:, 0] * x[:, 1])
    assert (
        compute_rmse(fs.additive_model(x, rng.normal(truth, 0.2), terms=[tensor(0, 1)]), truth)
        < 0.05
    )


def test_basis_selection_ignores_outliers():
    for rng in map(np.random.default_rng, range(10)):
        x = rng.lognormal(0, 1.5, (1500, 2))
        y = x[:, 0] * (1 + rng.standard_t(3, 1500))
        assert fs.additive_model(x, y).df < 30


def test_null_terms_shrink_to_lines(rng):
    tables = [
        fs.additive_model(rng.random((300, 3)), rng.random(300)).term_table() for _ in range(20)
    ]
    assert np.median([table.df for table in tables]) < 1.01


@pytest.mark.parametrize("outlier", [2, 1e6, -1e6])
def test_outlying_x_does_not_degrade_fit(outlier, wave):
    x, y = wave
    truth = np.sin(2 * np.pi * x)
    fit = fs.additive_model(np.append(x, outlier), np.append(y, 0.3))
    assert compute_rmse(fit, truth) < 1.3 * compute_rmse(fs.additive_model(x, y), truth)


@pytest.mark.parametrize("jitter", [1e-15, 1e-7])
def test_nearly_tied_x_matches_tied_x(jitter, rng):
    x, y = np.arange(4.0).repeat(30), rng.normal(np.repeat([0, 1, 0, 2], 30), 0.3)
    near, tied = (
        fs.additive_model(x + j * rng.random(120), y, terms=[spline(0)]) for j in (jitter, 0)
    )
    assert_allclose(
        near.predict(np.linspace(0, 3, 31)), tied.predict(np.linspace(0, 3, 31)), atol=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_fit_is_invariant_to_row_order(family):
    """Rounding must not decide: null terms have λ at a bound, and λ oscillates with few rows."""
    for rng in map(np.random.default_rng, range(40, 62)):
        x, order = rng.random((100, 5)), rng.permutation(100)
        y = rng.normal(simulations.compute_linear_predictor(x), 1.5) > 0
        original, permuted = (
            fs.additive_model(x[i], y[i], family=family) for i in (np.arange(100), order)
        )
        assert_allclose(original.fitted[order], permuted.fitted, atol=1e-8)


def test_dependent_columns_are_fitted_and_named(wave):
    u, y = wave
    x = pd.DataFrame({"u": u, "twice": 2 * u, "one": 1.0, "high": u > 0.5, "low": u <= 0.5})
    fit = fs.additive_model(x, y)
    assert compute_rmse(fit, np.sin(2 * np.pi * u)) < 0.03
    assert "shared part: spline(twice), linear(one), linear(low)" in fit.summary()


def test_interpolates_with_more_columns_than_rows(rng):
    x, y = rng.random((12, 20)), rng.random(12)
    assert_allclose(fs.additive_model(x, y).fitted, y, atol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("pattern", ["step", "window", "none", "one"])
def test_separated_data_converge_within_range(family, pattern, wave):
    u = wave[0]
    y = {"step": u > 0.5, "window": abs(u - 0.5) < 0.2, "none": u > 1, "one": u == u[77]}[pattern]
    fit, grid = fs.additive_model(u, y, family=family), np.linspace(-50, 50, 201)
    assert np.mean(abs(fit.fitted - y)) < (0.02 if family == "binomial" else 0.2)
    values = np.array(
        [fit.predict(grid), *fit.interval(grid), *fit.interval(grid, kind="prediction")]
    )
    assert np.isfinite(values).all()
    assert values.min() >= 0
    assert family != "binomial" or values.max() <= 1


@pytest.mark.slow
def test_band_coverage_and_test_size_are_nominal():
    coverage, type_one_error_rate = np.array(
        list(simulations.estimate_additive_coverage(50).values())
    ).T
    assert ((coverage > 0.9) & (coverage < 0.99)).all()
    assert type_one_error_rate.mean() < 0.08


@pytest.mark.parametrize("name", simulations.FAMILY_CASES)
def test_prediction_interval_coverage_is_nominal(name, rng):
    family, inverse_link, sample_response = simulations.FAMILY_CASES[name]
    x = rng.random((3000, 3))
    truth = inverse_link(simulations.compute_linear_predictor(x) + 1)
    lower, upper = fs.additive_model(x, sample_response(rng, truth), family=family).interval(
        level=0.8, kind="prediction"
    )
    new = sample_response(rng, truth)
    assert np.mean((lower < new) & (new < upper)) < 0.83
    assert np.mean((lower <= new) & (new <= upper)) > 0.77


def test_quantiles_are_calibrated():
    for level, calibration in simulations.estimate_quantile_calibration(4).items():
        assert_allclose(calibration.by_third, level, atol=0.03)


def test_median_ignores_outliers_and_extreme_quantile_is_smooth(wave, rng):
    u, truth = wave[0], np.sin(2 * np.pi * wave[0])
    y = truth + 0.1 * rng.standard_cauchy(200) + 1e6 * (np.arange(200) == 50)
    assert compute_rmse(fs.additive_model(u, y, quantile=0.5), truth) < 0.08
    assert fs.additive_model(*wave, quantile=0.999).df < 12


def test_estimates_correlation_with_trend_and_season(rng):
    t = rng.permutation(2000)[:1900]
    truth = (t / 1500) ** 2 + np.sin(2 * np.pi * t / 365)
    y, days = truth + simulate_ar1(rng, 2000)[t] / 2, np.datetime64("2015-01-01") + t
    terms = [spline(0), spline(0, period=np.timedelta64(365, "D"))]
    fit = fs.additive_model(days, y, terms=terms)
    assert fit.correlation == pytest.approx(0.6, abs=0.06)
    assert fit.sigma == pytest.approx(0.5, abs=0.04)
    assert compute_rmse(fit, truth) < 0.1
    assert fs.additive_model(days, y, terms=terms, correlation=0).df > 2 * fit.df
    season = fit.effect(terms[1], days[:9] + 365 * np.arange(-4, 5)).estimate
    assert_allclose(season, fit.effect(terms[1], days[:9]).estimate, atol=1e-9)


@pytest.mark.parametrize("correlated", [False, True])
def test_estimates_correlation_within_subjects(correlated, rng):
    day, subject = np.tile(np.arange(40), 30), np.arange(30).repeat(40)
    noise = simulate_ar1(rng, 30, 40).ravel() if correlated else rng.standard_normal(1200)
    x = pd.DataFrame({"day": np.datetime64("2020-01-01") + day, "id": subject})
    y = np.sin(day / 6) + rng.standard_normal(30)[subject] + noise
    fit = fs.additive_model(x, y, terms=[spline("day"), random("id")])
    assert fit.correlation == pytest.approx(0.6 * correlated, abs=0.08)


def test_fits_thousands_of_random_levels(rng):
    x = np.c_[rng.random(20_000), np.arange(20_000) % 5000, np.arange(20_000) % 7]
    y = np.sin(6 * x[:, 0]) + rng.normal(0, 2, 5000)[x[:, 1].astype(int)] + rng.normal(0, 1, 20_000)
    fit = fs.additive_model(x, y, terms=[spline(0), random(1), random(2)])
    assert fit.term_table().p[1] < 1e-9 < 0.01 < fit.term_table().p[2]
    known, new = fit.standard_error([[0.5, 3, 0], [0.5, -1, 0]])
    assert_allclose([known, new], [0.5, 2], rtol=0.06)
    assert fit.predict([0.5, -1, 0]) == pytest.approx(np.sin(3), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{}, {"family": "binomial"}, {"quantile": 0.8}, {"k": 100}])
def test_monotone_spline_is_monotone_everywhere(sign, options, rng):
    x = np.c_[rng.random(600), np.arange(600) % 2]
    truth = sign * np.sign(x[:, 0] - 0.5) * (1 + x[:, 1])
    y, options = rng.normal(truth, 1.2 if "family" in options else 0.7), dict(options)
    y = y > 0 if "family" in options else y
    spline_options = {"k": options.pop("k", None), "by": 1}
    monotone = "increasing" if sign > 0 else "decreasing"
    fit = fs.additive_model(x, y, terms=[spline(0, monotone=monotone, **spline_options)], **options)
    terms = [spline(0, **spline_options)]
    unconstrained = fs.additive_model(x, y, terms=terms, extrapolation="model", **options)
    for level in (0, 1):
        grid = np.c_[np.linspace(-1, 2, 3001), np.full(3001, level)]
        assert (sign * np.diff(fit.predict(grid))).min() > -1e-11
        assert (sign * np.diff(unconstrained.predict(grid))).min() < -1e-6
    assert fit.df < unconstrained.df
    assert fit.leverage.sum() == pytest.approx(fit.df, abs=1e-4)
    if not options:
        assert compute_rmse(fit, truth) < 1.1 * compute_rmse(unconstrained, truth)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_basis_reduction_matches_fit_with_fewer_knots(family, rng):
    """A large table gets the fit on half the knots, although no pass is made with that basis."""
    x = np.c_[rng.random((80_000, 2)), np.arange(80_000) % 9]
    eta = 3 + np.sin(2 * np.pi * x[:, 0]) + np.sin(90 * x[:, 1]) / 9 + x[:, 2] / 9
    y = rng.normal(eta, 0.05) if family == "gaussian" else rng.poisson(np.exp(eta + 4))
    fit = fs.additive_model(x, y, terms=[spline(0), spline(1, k=70), random(2)], family=family)
    expected = fs.additive_model(
        x, y, terms=[spline(0, k=20), spline(1, k=70), random(2)], family=family
    )
    assert_allclose(fit.term_table().df, expected.term_table().df, atol=0.2)
    assert (abs(fit.fitted - expected.fitted) < 0.3 * expected.standard_error()).all()
    assert fit.leverage.sum() == pytest.approx(fit.df)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_converges_with_wrong_offset_and_outlying_x(family):
    """With more knots, the first step can overflow at an outlying x. Step halving must recover."""
    for rng in map(np.random.default_rng, range(6)):
        x = np.c_[rng.standard_cauchy(400), rng.random(400) < 0.1]
        y, offset = (
            rng.gamma(1, np.exp(3 + 4 * np.sin(4 * np.arctan(x[:, 0])))),
            rng.normal(0, 1, 400),
        )
        fit = fs.additive_model(x, y, terms=[spline(0, by=1)], family=family, offset=offset)
        assert fit.deviance < 0.7 * fit.null_deviance
