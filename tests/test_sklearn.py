"""The scikit-learn estimators."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

import fastsmooth as fs
from fastsmooth.sklearn import (
    AdditiveClassifier,
    AdditiveRegressor,
    LinearRegression,
    LocalPolynomial,
    Loess,
    NadarayaWatson,
    SmoothingSpline,
    expected_failed_checks,
)
from fastsmooth.terms import factor, linear, random, spline

FUNCTIONS = {
    NadarayaWatson: (fs.nadaraya_watson, "bandwidth"),
    LocalPolynomial: (fs.local_polynomial, "bandwidth"),
    Loess: (fs.loess, "span"),
    SmoothingSpline: (fs.smoothing_spline, "lam"),
    LinearRegression: (fs.linear_regression, "coef"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        NadarayaWatson(),
        NadarayaWatson(0.7),
        LocalPolynomial(),
        NadarayaWatson(criterion="loocv"),
        Loess(feature=0),
        Loess(0.8, feature=0),
        Loess(robust_iterations=2, feature=0),
        SmoothingSpline(criterion="gcv", feature=0),
        SmoothingSpline(feature=0),
        SmoothingSpline(0.1, feature=0),
        SmoothingSpline(robust=True, feature=0),
        SmoothingSpline(0.1, robust=True, feature=0),
        LinearRegression(),
        AdditiveRegressor(),
        AdditiveRegressor(family="poisson"),
        AdditiveRegressor(nan_policy="indicator"),
        AdditiveClassifier(),
    ],
    ids=repr,
)
def test_exactly_the_expected_checks_fail(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failures.keys() == expected_failed_checks(estimator).keys(), failures
    assert sum(r["status"] == "passed" for r in results) > 50


@pytest.mark.parametrize("estimator_class", FUNCTIONS)
def test_estimator_matches_function(estimator_class, wave):
    (x, y), (function, name) = wave, FUNCTIONS[estimator_class]
    w = 1.0 + np.arange(200) % 3
    fit, model = (
        function(x, y, weights=w),
        clone(estimator_class()).fit(x[:, None], y, sample_weight=w),
    )
    values, errors = pickle.loads(pickle.dumps(model)).predict(x[:, None], return_std=True)
    assert_array_equal([values, errors], [fit.predict(x), fit.standard_error(x)])
    assert getattr(model, f"{name}_") == getattr(fit, name)
    assert model.result_.df == fit.df


@pytest.mark.parametrize("estimator_class", FUNCTIONS)
def test_parameters_and_defaults_match_function(estimator_class):
    function, name = FUNCTIONS[estimator_class]
    parameters = inspect.signature(function).parameters
    excluded = {"x", "y", "weights", "nan_policy", "progress"}
    expected = {key: p.default for key, p in parameters.items() if key not in excluded}
    assert {k: v for k, v in estimator_class().get_params().items() if k != "feature"} == expected
    positional = inspect.getfullargspec(estimator_class).args[1:]
    assert positional == ([] if estimator_class is LinearRegression else [name])


ESTIMATOR_CLASSES = [*FUNCTIONS, AdditiveRegressor, AdditiveClassifier]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("refit", [False, True])
def test_failed_fit_leaves_estimator_unfitted(estimator_class, refit, wave):
    X, y = wave[0][:, None], 1.0 * (np.arange(200) % 3 == 0)
    model = estimator_class().fit(X, y) if refit else estimator_class()
    with pytest.raises(ValueError, match="weights"):
        model.fit(X, y, sample_weight=-np.ones(200))
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("estimator_class", "value"),
    [*((cls, np.nan) for cls in ESTIMATOR_CLASSES), (Loess, 1e300), (AdditiveRegressor, 1e300)],
)
def test_errors_do_not_suggest_nan_policy(estimator_class, value, wave):
    X, y = pd.DataFrame({"a": np.r_[value, wave[0][1:]]}), np.arange(200) % 2
    with pytest.raises(ValueError, match="drop or impute") as caught:
        estimator_class().fit(X, y)
    assert "nan_policy" not in str(caught.value)


def test_coef_has_one_value_per_feature_or_is_absent():
    X = pd.DataFrame({"a": np.arange(12.0), "two": list("ab") * 6, "four": list("abcd") * 3})
    y = 2 * X.a + 5 * (X.two == "b")
    model = LinearRegression().fit(X[["a", "two"]], y)
    assert_allclose(model.coef_, [2, 5])
    assert not hasattr(model.fit(X[["a", "four"]], y), "coef_")
    assert_allclose(model.predict(X[["a", "four"]]), y, atol=1e-12)


@pytest.mark.parametrize("estimator_class", [AdditiveRegressor, AdditiveClassifier])
def test_additive_tags_admit_labels(estimator_class):
    assert get_tags(estimator_class()).input_tags.categorical


@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline(wave):
    pipeline = make_pipeline(StandardScaler(), SmoothingSpline())
    grid, folds = {"smoothingspline__df": [2, 8, 100]}, KFold(4, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=2).fit(wave[0][:, None], wave[1])
    assert search.best_params_ == {"smoothingspline__df": 8}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("estimator_class", [Loess, SmoothingSpline])
def test_feature_picks_a_column(estimator_class, wave):
    x, y = wave
    dates = pd.Timestamp("2020") + pd.to_timedelta(x, "D")
    frame = pd.DataFrame({"site": "a", "date": dates}, index=np.arange(200)[::-1])
    for feature in ("date", 1, -1):
        model = estimator_class(feature=feature).fit(frame, pd.Series(y))
        assert_allclose(model.predict(frame), FUNCTIONS[estimator_class][0](x, y).fitted, atol=1e-8)
    with pytest.raises(ValueError, match="pass feature="):
        estimator_class().fit(frame, y)
    with pytest.raises(ValueError, match="'time' is not a column"):
        estimator_class(feature="time").fit(frame, y)


def test_linear_regression_takes_a_full_one_hot_encoding():
    groups, y = np.array([[0], [0], [1], [1], [2]]), [1, 3, 5, 9, 4]
    model = make_pipeline(OneHotEncoder(sparse_output=False), LinearRegression()).fit(groups, y)
    assert_allclose(model.predict(groups), [2, 2, 7, 7, 4])


@pytest.mark.parametrize("as_frame", [False, True])
def test_linear_regression_takes_groups_from_a_column(as_frame, wave):
    (x, y), clusters = wave, np.arange(200) // 10
    X = pd.DataFrame({"site": clusters, "x": x}) if as_frame else np.c_[clusters, x]
    model = LinearRegression(groups="site" if as_frame else 0).fit(X, y)
    fit = fs.linear_regression(x, y, groups=clusters)
    assert_allclose(model.predict(X, return_std=True), [fit.predict(x), fit.standard_error(x)])
    assert_allclose(model.coef_, fit.coef)


# Additive models.

FOLDS = KFold(3, shuffle=True, random_state=0)
SMOOTH_TERMS, LINEAR_TERMS = [spline("dose"), factor("site")], [linear("dose"), factor("site")]
each_frame_library = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"]
)


@pytest.fixture
def dose_study():
    """Columns, of which "noise" has no effect; and a linear predictor."""
    rng = np.random.default_rng(0)
    dose, site = rng.random(600), rng.integers(3, size=600)
    columns = {"noise": rng.random(600), "site": np.array(list("abc"))[site].tolist(), "dose": dose}
    return columns, 2 * np.sin(6 * dose) + site - 1


def simulate_outcomes(eta):
    return (np.random.default_rng(1).logistic(size=len(eta)) < eta).astype(int)


@each_frame_library
@pytest.mark.parametrize(
    "options",
    [{}, {"terms": SMOOTH_TERMS, "family": "poisson"}, {"terms": LINEAR_TERMS, "quantile": 0.8}],
)
def test_the_additive_regressor_equals_the_function(frame, options, dose_study):
    X, y = frame(dose_study[0]), np.random.default_rng(1).poisson(np.exp(dose_study[1]))
    w = np.arange(600) % 3
    variance = "constant" if "family" in options else "auto"  # Whole weights repeat counts.
    fit = fs.additive_model(X, y, weights=w, variance=variance, **options)
    model = clone(AdditiveRegressor(**options)).fit(X, y, sample_weight=w)
    result = pickle.loads(pickle.dumps(model)).predict(X, return_std=True)
    assert_allclose(result, [fit.predict(X), fit.standard_error(X)], 1e-12)
    assert model.terms_ == fit.terms and list(model.feature_names_in_) == list(dose_study[0])


@each_frame_library
def test_a_search_over_terms_and_families(frame, dose_study):
    X, y = frame(dose_study[0]), np.random.default_rng(1).poisson(np.exp(dose_study[1]))
    output = "polars" if frame is pl.DataFrame else "pandas"
    scale = make_column_transformer(
        (StandardScaler(), ["dose"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform=output)
    grid = {"terms": [LINEAR_TERMS, SMOOTH_TERMS], "family": ["gaussian", "poisson"]}
    grid = {f"additiveregressor__{name}": values for name, values in grid.items()}
    pipeline = make_pipeline(scale, AdditiveRegressor())
    search = GridSearchCV(pipeline, grid, cv=FOLDS, error_score="raise").fit(X, y)
    assert list(search.best_params_.values()) == ["poisson", SMOOTH_TERMS]


def test_accepts_labels_in_object_array(dose_study):
    X, y = pd.DataFrame(dose_study[0]), simulate_outcomes(dose_study[1])
    scale = make_column_transformer((StandardScaler(), ["dose"]), ("passthrough", ["site"]))
    result = make_pipeline(scale, AdditiveClassifier()).fit(X, y).predict_proba(X)
    assert_allclose(result, AdditiveClassifier(SMOOTH_TERMS).fit(X, y).predict_proba(X), atol=1e-5)


def test_columns_pair_by_position_when_terms_use_only_some(dose_study):
    X, y = np.c_[dose_study[0]["noise"], dose_study[0]["dose"]], dose_study[1]
    model = AdditiveRegressor([spline(1)])
    expected = clone(model).fit(X, y).predict(X)
    for fitted in (X, pd.DataFrame(X)):
        for new in (X, pd.DataFrame(X, columns=[1, 0])):
            assert_allclose(model.fit(fitted, y).predict(new), expected)


@each_frame_library
def test_cross_validation_with_dates_and_levels_that_a_fold_lacks(frame, dose_study):
    days = np.datetime64("2024-01-01", "us") + (dose_study[0]["dose"] * 1e6).astype("m8[s]")
    X = frame(dose_study[0] | {"day": days, "ward": [f"w{k}" for k in np.arange(600) % 250]})
    model = AdditiveClassifier([spline("day"), factor("site"), random("ward")])
    y = np.where(simulate_outcomes(dose_study[1]), "yes", "no")
    assert cross_val_score(model, X, y, cv=FOLDS, scoring="roc_auc").min() > 0.8


@pytest.mark.parametrize("labels", [["no", "yes"], [7, -1], [True, False], [0.5, 2.5]], ids=str)
@pytest.mark.parametrize("series", [np.array, pd.Series, pd.Categorical, pl.Series])
def test_classifier_accepts_any_two_labels(labels, series, dose_study):
    X, ones = pd.DataFrame(dose_study[0]), simulate_outcomes(dose_study[1])
    model = AdditiveClassifier(LINEAR_TERMS).fit(X, series(np.array(labels)[ones].tolist()))
    probability = fs.additive_model(X, ones, terms=LINEAR_TERMS, family="binomial").fitted
    assert model.classes_.tolist() == sorted(labels)
    assert_allclose(model.predict_proba(X)[:, sorted(labels).index(labels[1])], probability, 1e-6)
    assert_array_equal(model.predict(X), np.array(labels)[1 * (probability > 0.5)])


def test_a_weighted_linear_classifier_is_logistic_regression(dose_study):
    X, y, w = (
        np.c_[dose_study[0]["noise"], dose_study[0]["dose"]],
        simulate_outcomes(dose_study[1]),
        np.arange(600) % 4,
    )
    model = AdditiveClassifier([linear(0), linear(1)]).fit(X, y, sample_weight=w)
    reference = LogisticRegression(alpha=1e-12, tol=1e-10).fit(X, y, sample_weight=w)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-3)


def test_classifier_weights_equal_duplicate_rows(dose_study):
    X, y, w = pd.DataFrame(dose_study[0]), simulate_outcomes(dose_study[1]), np.arange(600) % 4
    model, rows = AdditiveClassifier([spline("dose", k=10)]), np.arange(600).repeat(w)
    repeated = clone(model).fit(X.iloc[rows], y[rows]).predict_proba(X)
    assert_allclose(model.fit(X, y, sample_weight=w).predict_proba(X), repeated, atol=1e-4)


def test_auto_variance_makes_whole_weights_sampling_weights(dose_study):
    X, y, w = pd.DataFrame(dose_study[0]), simulate_outcomes(dose_study[1]), np.arange(600) % 4
    model = AdditiveClassifier(SMOOTH_TERMS, variance="auto")
    expected = clone(model).fit(X, y, sample_weight=w / 7).predict_proba(X)
    assert_allclose(model.fit(X, y, sample_weight=w).predict_proba(X), expected, atol=1e-6)


def test_classifier_rejects_invalid_classes(dose_study):
    X, y = np.c_[dose_study[0]["dose"]], np.digitize(dose_study[1], [-1, 1])
    for invalid_y, message in [
        (y, "Only binary .* with 3 values; use OneVsRestClassifier"),
        (0 * y, "only one class"),
        (np.where(y, "yes", None), "missing class"),
    ]:
        with pytest.raises(ValueError, match=message):
            AdditiveClassifier().fit(X, invalid_y)
    assert OneVsRestClassifier(AdditiveClassifier()).fit(X, y).score(X, y) > 0.55


def test_predict_rejects_missing_value(dose_study):
    X = pd.DataFrame(dose_study[0])
    model = AdditiveClassifier(SMOOTH_TERMS).fit(X, simulate_outcomes(dose_study[1]))
    X.loc[2, "dose"] = np.nan
    assert np.isnan(model.predict_proba(X)).any(axis=1).nonzero()[0].tolist() == [2]
    with pytest.raises(ValueError, match="missing value at row 2"):
        model.predict(X)


@pytest.mark.parametrize("estimator", [SmoothingSpline(), LinearRegression(), AdditiveRegressor()])
@pytest.mark.parametrize("masked", ["X", "y", "sample_weight"])
def test_masked_values_are_missing(estimator, masked, wave):
    x, y = wave
    inputs = {"X": x[:, None], "y": y, "sample_weight": 1 + x}
    inputs[masked] = np.ma.masked_equal(inputs[masked], inputs[masked].flat[5])
    with pytest.raises(ValueError, match=r"missing|NaN"):
        estimator.fit(**inputs)


def simulate_additive_response(estimator_class, eta):
    if estimator_class is AdditiveClassifier:
        return simulate_outcomes(eta)
    return eta + np.random.default_rng(1).normal(0, 0.3, len(eta))


each_additive_estimator = pytest.mark.parametrize(
    "estimator_class", [AdditiveRegressor, AdditiveClassifier]
)


@each_additive_estimator
@each_frame_library
def test_transform_gives_each_effect(estimator_class, frame, dose_study):
    columns, y = dose_study[0], simulate_additive_response(estimator_class, dose_study[1])
    model = estimator_class(SMOOTH_TERMS).fit(frame(columns), y)
    new = columns | {"dose": 1.5 * columns["dose"]}
    expected = [model.result_.effect(name, at=new[name]).estimate for name in ("dose", "site")]
    effects = model.transform(frame(new))
    assert_allclose(effects.T, expected, atol=1e-12)
    predict = getattr(model, "decision_function", model.predict)
    assert_allclose(model.result_.intercept + effects.sum(axis=1), predict(frame(new)), atol=1e-9)


def test_transform_is_missing_only_in_the_terms_of_a_missing_column(dose_study):
    X = pd.DataFrame(dose_study[0])
    model = AdditiveRegressor(SMOOTH_TERMS).fit(X, dose_study[1])
    expected = model.transform(X)
    X.loc[2, "dose"] = X.loc[5, "site"] = expected[2, 0] = expected[5, 1] = np.nan
    assert_allclose(model.transform(X), expected)


@each_additive_estimator
@pytest.mark.parametrize(("output", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_names_the_columns_after_the_terms(estimator_class, output, frame, dose_study):
    y = simulate_additive_response(estimator_class, dose_study[1])
    model = estimator_class(SMOOTH_TERMS).set_output(transform=output)
    effects = model.fit_transform(pd.DataFrame(dose_study[0]), y)
    assert isinstance(effects, frame)
    assert list(effects.columns) == ["spline(dose)", "factor(site)"]


def test_feature_names_out_use_input_features(dose_study):
    X, y = np.c_[dose_study[0]["noise"], dose_study[0]["dose"]], dose_study[1]
    model = AdditiveRegressor([spline(1)])
    with pytest.raises(NotFittedError):
        model.get_feature_names_out()
    assert model.fit(X, y).get_feature_names_out().tolist() == ["spline(x1)"]
    assert model.get_feature_names_out(["a", "b"]).tolist() == ["spline(b)"]
    with pytest.raises(ValueError, match="input_features"):
        model.get_feature_names_out(["a"])
    with pytest.raises(ValueError, match="input_features"):
        model.fit(pd.DataFrame(X, columns=["a", "b"]), y).get_feature_names_out(["b", "a"])


def test_decision_function_is_the_log_odds_where_probabilities_saturate(dose_study):
    X = np.c_[dose_study[0]["dose"]]
    model = AdditiveClassifier([linear(0)]).fit(X, simulate_outcomes(dose_study[1]))
    probabilities = model.predict_proba([[0], [1]])
    start, stop = np.log(probabilities[:, 1] / probabilities[:, 0])
    points = np.array([-1e4, 0.5, 1e4])
    assert_allclose(model.decision_function(points[:, None]), start + (stop - start) * points)


@each_additive_estimator
def test_link_and_nan_policy_reach_the_fit(estimator_class, dose_study):
    X, y = np.c_[dose_study[0]["dose"]], simulate_outcomes(dose_study[1])
    X[::10] = np.nan
    options = {"link": "probit", "nan_policy": "indicator"}
    family = {"family": "binomial"} if estimator_class is AdditiveRegressor else {}
    model = estimator_class(**options, **family).fit(X, y)
    eta = fs.additive_model(X, y, family="binomial", **options).predict(X, scale="link")
    assert_allclose(model.result_.intercept + model.transform(X).sum(axis=1), eta, atol=1e-9)
    assert model.get_feature_names_out(["dose"]).tolist() == ["spline(dose)", "missing(dose)"]


def test_additive_regressor_passes_variance():
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    y = np.sin(6 * x) + rng.normal(0, 0.02 + x**2)
    points, errors = np.array([[0.1], [0.9]]), {}
    for variance in ("auto", "constant"):
        model = clone(AdditiveRegressor(variance=variance)).fit(x[:, None], y)
        errors[variance] = model.predict(points, return_std=True)[1]
        fit = fs.additive_model(x, y, variance=variance)
        assert_allclose(errors[variance], fit.standard_error(points[:, 0]))
    assert errors["auto"][0] < errors["constant"][0] and errors["auto"][1] > errors["constant"][1]
    with pytest.raises(ValueError, match="variance 'uneven'"):
        AdditiveRegressor(variance="uneven").fit(x[:, None], y)
