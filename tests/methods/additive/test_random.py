"""Random slopes, random curves and variance components."""

import pickle
from pathlib import Path

import dask
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveRegressor
from fastsmooth.terms import factor, linear, random, spline
from tests.storage.kinds import pack_file, round_trip, save_to_bytes, unpack_file
from tests.storage.test_fixtures import FIXTURE_DIRECTORY

REFERENCE = Path(__file__).parents[2] / "reference"
D = pd.read_csv(REFERENCE / "random.csv")
COMPONENTS = pd.read_csv(REFERENCE / "random_components.csv")
X = D[["subject", "item", "school", "x", "z"]]
NEW = pd.DataFrame({"subject": [5, 5, 99, 99], "x": [-3.0, 4.0, 4.0, 14.0]})
SLOPES = [linear("x"), random("subject", slope="x")]
CURVES = [spline("x"), spline("x", by="subject", random=True, k=7)]
# For each response: the options, and the relative tolerance. glmer maximises the likelihood, and
# not the restricted one.
LME4_MODELS = {
    "slopes": ({"terms": SLOPES}, 1e-3),
    "weighted": ({"terms": SLOPES, "weights": D.w}, 1e-3),
    "crossed": ({"terms": [*SLOPES, random("item", slope="z")]}, 1e-3),
    "nested": ({"terms": [*SLOPES, random("school", slope="x")]}, 1e-3),
    "singular": ({"terms": SLOPES}, 1e-3),
    "counts": ({"terms": SLOPES, "family": "poisson"}, 0.05),
}
each_model = pytest.mark.parametrize("terms", [SLOPES, CURVES], ids=["slopes", "curves"])


def simulate_panel(seed, subject_count, time_count, sds=(1.0, 0.3), correlation=-0.4):
    """Return the columns of time and subject, and each subject's line plus unit noise."""
    rng = np.random.default_rng(seed)
    subjects, times = np.divmod(np.arange(subject_count * time_count), time_count)
    first, second = rng.normal(size=(2, subject_count))[:, subjects]
    slopes = correlation * first + np.sqrt(1 - correlation**2) * second
    y = sds[0] * first + sds[1] * slopes * times + rng.normal(size=len(times))
    return pd.DataFrame({"x": times.astype(float), "subject": subjects}), y


def build_line_columns(x, labels, level_count):
    """Return Z, with an intercept and a slope for each level."""
    indicators = np.asarray(labels)[:, None] == np.arange(level_count)
    return (indicators[:, :, None] * np.vander(x, 2, increasing=True)[:, None]).reshape(len(x), -1)


def get_covariance(fit):
    """Return the covariance of a level's intercept and slope."""
    first, second, correlation = fit.variance_components.sd[:3]
    return np.outer([first, second], [first, second]) * [[1, correlation], [correlation, 1]]


@pytest.mark.parametrize("name", LME4_MODELS)
def test_matches_lme4(name):
    (options, tolerance), expected = LME4_MODELS[name], COMPONENTS[COMPONENTS.y == name]
    fit = fs.additive_model(X, D[name], variance="constant", **options)
    assert abs((fit.fitted - D[f"{name}_fit"]) / fit.standard_error()).max() < 2 * tolerance
    assert_allclose(fit.variance_components.sd, expected.sd, rtol=tolerance)
    slope_error = fit.effect("x", at=0.0, deriv=1).standard_error
    assert slope_error == pytest.approx(expected.slope_error.iloc[0], rel=tolerance)


def test_limits_are_near_profile_limits_of_lme4():
    table = fs.additive_model(X, D.slopes, terms=SLOPES).variance_components
    expected = COMPONENTS[COMPONENTS.y == "slopes"]
    width = expected.upper - expected.lower
    assert abs((table.lower - expected.lower) / width).max() < 0.1
    assert abs((table.upper - expected.upper) / width).max() < 0.1


def test_curves_match_mgcv():
    """mgcv's levels and slopes are uncorrelated, along axes of its own."""
    fit = fs.additive_model(X, D.curves, terms=CURVES)
    assert abs((fit.fitted - D.curves_fit) / D.curves_error).max() < 0.5
    assert np.median(fit.standard_error() / D.curves_error) == pytest.approx(1, abs=0.03)
    errors = [np.mean((values - D.curves_truth) ** 2) for values in (fit.fitted, D.curves_fit)]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_matches_dense_mixed_model_equations(correlation):
    x, y = simulate_panel(0, 12, 6)
    fit = fs.additive_model(x, y, terms=SLOPES, correlation=correlation, variance="constant")
    covariance, lags = get_covariance(fit), abs(np.subtract.outer(np.arange(6), np.arange(6)))
    noise_precision = np.kron(np.eye(12), np.linalg.inv(correlation**lags)) / fit.sigma**2
    prior = scipy.linalg.block_diag(np.zeros((2, 2)), *[np.linalg.inv(covariance)] * 12)

    def build_design(rows):
        lines = build_line_columns(rows.x, rows.subject, 12)
        return np.column_stack([np.ones(len(rows)), rows.x, lines])

    design, new = build_design(x), build_design(NEW)
    posterior = np.linalg.inv(design.T @ noise_precision @ design + prior)
    variances = (new @ posterior * new).sum(axis=1)
    variances += (NEW.subject == 99) * (new[:, :2] @ covariance * new[:, :2]).sum(axis=1)
    assert_allclose(fit.predict(NEW), new @ posterior @ design.T @ noise_precision @ y, rtol=1e-3)
    assert_allclose(fit.standard_error(NEW), np.sqrt(variances), rtol=1e-3)


def test_balanced_slope_has_t_test_of_subjects_slopes():
    x, y = simulate_panel(1, 9, 8, sds=(2, 0.5))
    fit = fs.additive_model(x, y, terms=SLOPES, correlation=0, variance="constant")
    slopes = np.polyfit(np.arange(8), y.reshape(9, 8).T, 1)[0]
    expected = scipy.stats.ttest_1samp(slopes, 0).confidence_interval()
    effect = fit.effect("x", at=0.0, deriv=1)
    assert_allclose([effect.lower, effect.upper], expected, rtol=1e-3)


def test_residual_limits_are_exact_without_random_terms():
    fit = fs.additive_model(X, D.slopes, terms=[linear("x")], variance="constant")
    table, df = fit.variance_components, len(X) - 2
    assert table.name == ("residual",)
    expected = fit.sigma * np.sqrt(df / scipy.stats.chi2.ppf([0.975, 0.025], df))
    assert_allclose([*table.lower, *table.upper], expected)


@pytest.mark.slow
def test_limits_cover_the_truth():
    truth, is_covered = [1.0, 0.3, -0.4, 1.0], []
    for seed in range(100):
        x, y = simulate_panel(seed, 15, 6)
        table = fs.additive_model(x, y, terms=SLOPES, variance="constant").variance_components
        is_covered.append((table.lower <= truth) & (truth <= table.upper))
    assert np.mean(is_covered, axis=0).min() >= 0.9


@each_model
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: 1e9 - 1e4 * x,
        lambda x: 1e-8 * x,
        lambda x: pd.Timestamp("2020-03-01") + pd.to_timedelta(x, "D"),
    ],
)
def test_fit_ignores_origin_and_unit(terms, convert):
    expected = fs.additive_model(X, D.curves, terms=terms, correlation=0)
    fit = fs.additive_model(X.assign(x=convert(X.x)), D.curves, terms=terms, correlation=0)
    errors = expected.standard_error()
    assert abs((fit.fitted - expected.fitted) / errors).max() < 2e-3
    assert_allclose(fit.standard_error(), errors, rtol=2e-3)


@each_model
@pytest.mark.parametrize(
    ("sds", "correlation"), [((0, 0), 0), ((1, 0), 0), ((0, 1), 0), ((1, 1), -1), ((1e4, 1e3), 1)]
)
def test_degenerate_covariance_is_estimated(terms, sds, correlation):
    x, y = simulate_panel(2, 30, 8, sds, correlation)
    fit = round_trip(fs.additive_model(x, y, terms=terms))
    table = fit.variance_components
    assert np.all((table.lower <= table.sd) & (table.sd <= table.upper) & (table.upper < 1e5))
    assert table.lower[-1] < 1 < table.upper[-1]
    assert table.lower[1] <= sds[1] <= table.upper[1]
    assert (fit.term_table().p[1] < 0.01) == any(sds)
    assert np.isfinite(fit.interval(NEW)).all()


@each_model
def test_noiseless_lines_are_reproduced(terms):
    x, _ = simulate_panel(0, 10, 8)
    y = np.sin(x.subject) + np.cos(3 * x.subject) * x.x
    assert_allclose(round_trip(fs.additive_model(x, y, terms=terms)).predict(x), y, atol=1e-5)


@each_model
def test_subjects_may_all_have_one_row(terms):
    x = X.assign(subject=np.arange(len(X)))
    fit = round_trip(fs.additive_model(x, D.slopes, terms=terms))
    assert np.isfinite(fit.interval(x.assign(subject=-1))).all()
    assert fit.variance_components.lower[0] == 0


@each_model
def test_new_subject_is_the_population_with_wider_bands(terms):
    fit = fs.additive_model(X, D.curves, terms=terms)
    effects = [fit.effect("x", at=NEW.x).estimate, fit.effect("subject", at=NEW).estimate]
    assert_allclose(fit.predict(NEW), fit.intercept + np.sum(effects, axis=0))
    assert_allclose(effects[1][2:], 0)
    known, new = fit.standard_error(NEW)[1:3]
    assert new > known


def test_slope_of_new_subject_has_the_slopes_standard_deviation():
    fit = fs.additive_model(X, D.slopes, terms=SLOPES)
    effect = fit.effect(SLOPES[1], at=NEW[2:], deriv=1)
    assert_allclose(effect.standard_error, fit.variance_components.sd[1], rtol=1e-4)


def test_random_curves_are_damped_beyond_the_rows():
    far = pd.DataFrame({"subject": 5, "x": [1e3, 1e4]})
    fit = fs.additive_model(X, D.curves, terms=CURVES)
    assert_allclose(*fit.predict(far))


def test_elimination_does_not_change_curves(monkeypatch):
    rows, terms = D[D.school < 3], [*CURVES, random("item", slope="z")]
    fit = fs.additive_model(rows, "curves", terms=terms, variance="constant")
    monkeypatch.setattr(type(CURVES[1]), "is_eliminable", False)
    dense = fs.additive_model(rows, "curves", terms=terms, variance="constant")
    assert_allclose(fit.interval(), dense.interval(), atol=1e-6)
    assert_allclose(fit.variance_components[1:], dense.variance_components[1:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [1200, 100_000])  # The second has several chunks.
def test_knots_of_random_curves_grow(row_count):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.random(row_count), "subject": np.arange(row_count) % 6})
    truth = np.sin(40 * x.x + 2 * x.subject)
    fit = fs.additive_model(x, rng.normal(truth, 0.2), terms=spline("x", by="subject", random=True))
    assert np.mean((fit.fitted - truth) ** 2) < 0.2**2 / 4


def test_periodic_random_curves_repeat():
    term = spline("x", by="subject", random=True, period=4 * np.pi)
    fit = round_trip(fs.additive_model(X, D.curves, terms=[linear("x"), term]))
    shifted = NEW.assign(x=NEW.x + 4 * np.pi)
    assert_allclose(fit.effect(term, at=NEW)[1:], fit.effect(term, at=shifted)[1:], atol=1e-9)
    assert [name.split(": ")[-1] for name in fit.variance_components.name] == [
        "level",
        "curve",
        "residual",
    ]


@each_model
@pytest.mark.parametrize(
    ("y", "options"),
    [
        (D.counts, {"family": "negative_binomial", "offset": D.z / 10}),
        (D.counts, {"family": "poisson", "correlation": 0.3, "time_column": "x"}),
        (D.slopes > 3, {"family": "binomial"}),
        (np.exp(D.slopes / 5), {"family": "gamma", "weights": D.w}),
        (D.slopes, {"quantile": 0.7}),
        (D.slopes, {"groups": "subject"}),
        (D.slopes, {"groups": D.school}),
        (D.crossed, {"groups": D["item"]}),
    ],
)
def test_options_work_and_survive_saving(terms, y, options):
    fit = fs.additive_model(X, y, terms=terms, **options)
    assert fit.term_table().p[1] < 1e-3
    assert fit.leverage.sum() == pytest.approx(fit.df, rel=0.02)
    for copy in round_trip(fit), pickle.loads(pickle.dumps(fit)):
        assert_allclose(copy.interval(NEW), fit.interval(NEW))
        assert_allclose(copy.variance_components[1:], fit.variance_components[1:])
        assert copy.summary() == fit.summary()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("prior_covariance_1", lambda a: a * (1 - 2 * np.eye(len(a))), "prior_covariance"),
        ("prior_covariance_1", np.triu, "prior_covariance"),
        ("prior_errors_1", lambda a: a[:, :1, :1], "prior_errors"),
        ("level_blocks", np.negative, "level_blocks"),
        ("level_blocks", lambda a: a[:, :1], "level_blocks"),
        ("cubics_1", lambda a: a[1:], "cubics"),
    ],
)
def test_rejects_damaged_array(name, damage, message):
    header, arrays = unpack_file(save_to_bytes(fs.additive_model(X, D.curves, terms=CURVES)))
    with pytest.raises(ValueError, match=message):
        fs.load(pack_file(header, arrays | {name: damage(arrays[name])}))


@pytest.mark.parametrize(("key", "value"), [("origin", None), ("columns", [0]), ("scale", 0.0)])
def test_rejects_damaged_header(key, value):
    header, arrays = unpack_file(save_to_bytes(fs.additive_model(X, D.slopes, terms=SLOPES)))
    header["terms"][1][key] = value
    with pytest.raises(ValueError, match=key):
        fs.load(pack_file(header, arrays))


def test_version_1_file_has_no_variance_components():
    with pytest.raises(ValueError, match=r"variance_components.*version 1"):
        _ = fs.load(FIXTURE_DIRECTORY / "additive_terms.npz").variance_components


def test_population_curve_stays_monotone():
    terms = [spline("x", monotone="increasing"), SLOPES[1], random("item", slope="z")]
    fit = fs.additive_model(X, D.curves, terms=terms)
    assert np.diff(fit.effect("x").estimate).min() >= -1e-12
    assert fit.leverage.sum() == pytest.approx(fit.df)


def test_errors_under_uneven_noise_match_the_dense_sandwich():
    x, y = simulate_panel(3, 100, 10)
    y += (x.x > 4) * np.random.default_rng(0).normal(0, 3, len(y))
    fit = fs.additive_model(x, y, terms=SLOPES, correlation=0)
    design = np.column_stack([np.ones(len(x)), x.x, build_line_columns(x.x, x.subject, 100)])
    precision = fit.sigma**2 * np.linalg.inv(get_covariance(fit))
    penalty = scipy.linalg.block_diag(np.zeros((2, 2)), *[precision] * 100)
    bread = np.linalg.inv(design.T @ design + penalty)
    population = fit.predict(x.assign(subject=-1)) - fit._sample.y_offset
    columns = [*x.to_numpy().T, population, np.zeros(len(x))]
    variances = fit._uncertainty.noise.variance_ratio.compute_mean(columns)
    assert variances[9] > 5 * variances[0]
    covariance = fit.sigma**2 * bread @ (design.T * variances @ design + penalty) @ bread
    assert_allclose(fit.standard_error() ** 2, (design @ covariance * design).sum(axis=1), 1e-4)


def test_groups_of_subjects_keep_errors_of_a_correct_model():
    x, y = simulate_panel(7, 200, 6)
    robust, unclustered = (
        fs.additive_model(x, y, terms=SLOPES, correlation=0, **options).standard_error(NEW)
        for options in ({"groups": "subject"}, {})
    )
    assert_allclose(robust, unclustered, rtol=0.02)


@each_model
def test_draws_have_the_standard_errors(terms):
    fit = fs.additive_model(X, D.curves, terms=terms, extrapolation="model")
    draws = fit.sample_curves(NEW, 4000, rng=0)
    assert_allclose(draws.std(axis=0), fit.standard_error(NEW), rtol=0.08)


@pytest.mark.slow
@each_model
def test_partitions_match_memory(terms):
    x, y = simulate_panel(4, 60, 900)
    x["x"] += np.random.default_rng(0).random(len(y))
    options = {"terms": terms, "correlation": 0, "variance": "constant"}
    expected = fs.additive_model(x, y, **options)
    with dask.config.set(scheduler="synchronous"):
        table = dd.from_pandas(x.assign(y=y), npartitions=3)
        fit = fs.additive_model(table[["x", "subject"]], table.y, **options)
    errors = expected.standard_error(x[::997])
    assert abs((fit.predict(x[::997]) - expected.predict(x[::997])) / errors).max() < 0.1
    assert_allclose(fit.standard_error(x[::997]), errors, rtol=0.02)


@each_model
def test_estimator_matches_function(terms):
    estimator = AdditiveRegressor(terms=terms).fit(X, D.curves)
    assert_allclose(estimator.predict(X), fs.additive_model(X, D.curves, terms=terms).fitted)


@each_model
def test_plot_draws_a_bounded_number_of_subjects(terms):
    fit = fs.additive_model(*simulate_panel(5, 1000, 3), terms=terms)
    for each in fit, round_trip(fit):
        assert 10 <= len(each.plot(term=fit.terms[1]).lines) < 300
        plt.close("all")


def test_short_series_get_correlated_noise_only_on_request():
    x, y = simulate_panel(6, 40, 10)
    y += 2 * np.sin(x.x / 1.5 + x.subject)
    assert fs.additive_model(x, y, terms=SLOPES).correlation == 0
    assert fs.additive_model(x, y, terms=SLOPES, time_column="x").correlation > 0.3


def test_term_names():
    fit = fs.additive_model(
        X, D.curves, terms=[factor("school"), random("item", slope="z"), CURVES[1]]
    )
    assert fit.terms[1:] == ("random(item, slope=z)", "spline(x, by=subject, random=True)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "random=True.*by"),
        ({"by": "g", "monotone": "increasing"}, "monotone='increasing'"),
        ({"by": "g", "multiplier": "z"}, "multiplier='z'"),
        ({"by": "g", "k": 51}, "k .*50.*51"),
    ],
)
def test_rejects_options_of_random_curve(options, message):
    with pytest.raises(ValueError, match=message):
        spline("x", random=True, **options)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ([random("subject"), SLOPES[1]], ValueError, r"slope=x\).*random\(subject\)"),
        ([CURVES[1], SLOPES[1]], ValueError, r"random=True\).*slope=x"),
        ([random("subject", slope="subject")], ValueError, "slope=subject"),
        ([random("subject", slope="one"), linear("x")], ValueError, "distinct values of one"),
        ([random("subject", slope="text")], TypeError, "slope=text"),
    ],
)
def test_rejects_impossible_terms(terms, error, message):
    with pytest.raises(error, match=message):
        fs.additive_model(X.assign(one=1.0, text="a"), D.slopes, terms=terms)


@pytest.mark.slow
@pytest.mark.parametrize("frequency", [6, 60])
def test_skipped_trials_leave_fit_with_many_levels_unchanged(frequency, monkeypatch):
    rng = np.random.default_rng(0)
    levels = np.arange(100_000) % 25_000
    x = np.c_[rng.random(len(levels)), levels]
    truth = np.sin(frequency * x[:, 0])
    y = rng.normal(truth + rng.normal(0, 0.3, 25_000)[levels], 0.3)
    fit = fs.additive_model(x, y, terms=[spline(0), random(1)])
    assert np.std(fit.effect(0, at=x[:500, 0]).estimate - truth[:500]) < 0.03
    monkeypatch.setattr("fastsmooth._gam.fitting.basis_selection._MAX_HIDDEN_GAIN", np.inf)
    expected = fs.additive_model(x, y, terms=[spline(0), random(1)])
    assert_allclose(fit.fitted, expected.fitted, atol=1e-9)
