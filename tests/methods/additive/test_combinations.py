"""Each kind of term, family and link works with every operation of an additive model."""

import io
import pickle
from functools import cache
from typing import NamedTuple

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveRegressor
from fastsmooth.terms import factor, linear, random, spline, tensor

pytestmark = pytest.mark.slow

ROW_COUNT, POINT_COUNT = 300, 12
TERMS = {
    "varying": [spline("a", multiplier="b")],
    "random_curve": [spline("a"), spline("a", by="id", random=True, k=5)],
    "random_slope": [linear("a"), random("id", slope="a")],
    "linear_by": [linear("a", by="g")],
    "factor_by": [linear("a"), factor("h", by="g", reference="v")],
    "periodic_tensor": [tensor("a", "b", period=(None, 1), k=4)],
    "tensor_by": [tensor("a", "b", by="h", k=4)],
    "interaction": [spline("a"), spline("b"), tensor("a", "b", main_effects=False, k=4)],
    "isotropic": [tensor("a", "b", isotropic=True, k=4)],
    "spline": [spline("a")],
}


class Case(NamedTuple):
    terms: str
    family: str
    link: str | None = None
    options: str = ""  # any of "weights", "offset", "missing", "groups" and "quantile"


CASES = [
    Case("varying", "tweedie", None, "weights missing"),
    Case("varying", "binomial", "cloglog", "offset groups"),
    Case("random_curve", "beta", None, "offset missing"),
    Case("random_curve", "gaussian", "log", "weights"),
    Case("random_slope", "student_t", None, "weights offset missing"),
    Case("random_slope", "tweedie", None, "groups"),
    Case("linear_by", "beta", "probit", "weights groups"),
    Case("linear_by", "poisson", "sqrt", "offset missing"),
    Case("factor_by", "gamma", "inverse", "weights missing"),
    Case("factor_by", "student_t", "log", "offset groups"),
    Case("periodic_tensor", "negative_binomial", "identity", "weights missing"),
    Case("tensor_by", "tweedie", "sqrt", "offset missing"),
    Case("interaction", "gaussian", None, "quantile weights missing"),
    Case("isotropic", "binomial", "probit", "weights offset missing"),
    Case("spline", "student_t", None, "missing groups"),
]


def simulate_response(case, signal, rng):
    mean = np.exp(1 + signal)
    match case.family:
        case "binomial":
            return 1.0 * (rng.random(ROW_COUNT) < expit(2 * signal))
        case "beta":
            return rng.beta(20 * expit(signal), 20 * expit(-signal))
        case "poisson" | "negative_binomial":
            return rng.poisson(mean * rng.gamma(8, 1 / 8, ROW_COUNT))
        case "tweedie":
            return rng.gamma(2 * rng.poisson(mean / 2), 1.0)
        case "gamma":
            return mean * rng.gamma(8, 1 / 8, ROW_COUNT)
    return mean + 0.3 * rng.standard_t(5, ROW_COUNT)


@cache
def simulate_inputs(case):
    """Return x, y, the options with one value per row, and the other options."""
    rng = np.random.default_rng(0)
    subjects = rng.integers(0, 15, ROW_COUNT)
    x = pd.DataFrame(rng.random((ROW_COUNT, 2)), columns=["a", "b"])
    x["g"], x["h"] = rng.choice(list("pqr"), ROW_COUNT), rng.choice(list("uv"), ROW_COUNT)
    x["id"] = [f"s{subject}" for subject in subjects]
    signal = np.sin(3 * x.a) * (0.5 + x.b) - 0.5 + rng.normal(0, 0.2, 15)[subjects]
    y = pd.Series(simulate_response(case, signal.to_numpy(), rng), name="y")
    vectors = {
        "weights": pd.Series(rng.uniform(0.5, 2, ROW_COUNT)),
        "offset": pd.Series(rng.uniform(0, 0.05, ROW_COUNT)),
    }
    options = {"terms": TERMS[case.terms], "family": case.family, "link": case.link}
    if "missing" in case.options:
        options["nan_policy"] = "indicator"
        for index, column in enumerate(x):
            x.loc[index::17, column] = None
    if "groups" in case.options:
        options["groups"] = subjects
    if "quantile" in case.options:
        options["quantile"] = 0.7
    return x, y, {name: v for name, v in vectors.items() if name in case.options}, options


@cache
def fit_case(case):
    x, y, vectors, options = simulate_inputs(case)
    return fs.additive_model(x, y, **vectors, **options)


@pytest.fixture(params=CASES, ids=lambda case: "-".join(filter(None, case)).replace(" ", "-"))
def case(request):
    return request.param


@pytest.fixture
def fit(case):
    return fit_case(case)


@pytest.fixture
def points(case):
    return simulate_inputs(case)[0][:POINT_COUNT]


def test_intervals_are_nested(case, fit, points):
    x, _, vectors, _ = simulate_inputs(case)
    assert_allclose(fit.predict(x, offset=vectors.get("offset")), fit.fitted)
    lower, upper = fit.interval(points)
    outer_lower, outer_upper = fit.interval(points, simultaneous=True)
    assert (np.diff([outer_lower, lower, fit.predict(points)], axis=0) >= 0).all()
    assert (np.diff([fit.predict(points), upper, outer_upper], axis=0) > 0).all()


def test_prediction_intervals_cover_rows(case, fit):
    if fit.quantile:
        with pytest.raises(ValueError, match="quantile"):
            fit.interval(kind="prediction")
        return
    y = simulate_inputs(case)[1]
    lower, upper = fit.interval(level=0.9, kind="prediction")
    assert np.mean((lower <= y) & (y <= upper)) > 0.85


def test_draws_and_contrasts_match_standard_errors(fit, points):
    errors = fit.standard_error(points, scale="link")
    draws = fit.sample_curves(points, 4000, rng=0, scale="link")
    assert_allclose(draws.std(axis=0), errors, rtol=0.15)
    contrast = fit.compute_contrast(points[:6], points[6:].reset_index(drop=True), scale="link")
    assert_allclose(contrast.standard_error, (draws[:, :6] - draws[:, 6:]).std(axis=0), rtol=0.15)
    values = np.asarray(fit.predict(points))
    average = fit.compute_contrast(points[:6], points[6:], average=True)
    assert_allclose(average.estimate, values[:6].mean() - values[6:].mean())


def test_terms_sum_to_linear_predictor(fit, points):
    eta = fit.predict(points, scale="link")
    parts = [eta - fit.predict(points, scale="link", exclude_terms=term) for term in fit.terms]
    assert_allclose(fit.intercept + sum(parts), eta, atol=1e-9)
    for term in fit.terms:
        effect = fit.effect(term).to_frame()
        assert (effect.lower <= effect.estimate).all()
        assert (effect.estimate <= effect.upper).all()


def test_reports_are_finite(fit):
    assert all(0 <= p <= 1 for p in fit.term_table().p)
    assert_allclose(np.sqrt(fit.coef_covariance.diagonal()), fit.coef_table().standard_error[1:])
    components = fit.variance_components
    assert ((components.lower <= components.sd) & (components.sd <= components.upper)).all()
    assert fit.aic > -2 * fit.log_likelihood
    assert "nan" not in f"{fit.summary()} {fit.run_diagnostics()}".split()


def test_anova_prefers_signal_to_noise(case, fit):
    x, y, vectors, options = simulate_inputs(case)
    null_fit = fs.additive_model(x, y, **vectors, **options | {"terms": [linear("a")]})
    table = fs.compute_anova(null_fit, fit)
    assert table.df[1] > table.df[0]
    assert 0 <= table.p[1] <= 1


def has_data(ax):
    return ax.has_data() or (bool(ax.child_axes) and all(map(has_data, ax.child_axes)))


def test_plots_have_content(fit):
    for owner in fit, fit.effect(fit.terms[-1]):
        assert has_data(owner.plot())
        plt.close("all")


def test_copies_give_same_results(fit, points):
    fit.save(buffer := io.BytesIO())
    for copy in pickle.loads(pickle.dumps(fit)), fs.load(io.BytesIO(buffer.getvalue())):
        for kind in ["confidence"] if fit.quantile else ["confidence", "prediction"]:
            assert_array_equal(copy.interval(points, kind=kind), fit.interval(points, kind=kind))
        assert_allclose(copy.sample_curves(points, 2, rng=0), fit.sample_curves(points, 2, rng=0))
        assert_allclose(copy.variance_components.upper, fit.variance_components.upper)
        assert (copy.summary(), copy.aic) == (fit.summary(), fit.aic)


def test_estimator_matches_function(case, points):
    x, y, vectors, options = simulate_inputs(case)
    options = {name: value for name, value in options.items() if name != "groups"}
    weights = vectors.get("weights")
    estimator = AdditiveRegressor(**options).fit(x, y, sample_weight=weights)
    expected = fs.additive_model(x, y, weights=weights, **options).predict(points)
    assert_allclose(estimator.predict(points), expected)


def test_dask_matches_memory(case, fit, points):
    x, y, vectors, options = simulate_inputs(case)
    vectors |= {name: options[name] for name in options.keys() & {"groups"}}
    table = dd.from_pandas(x.assign(y=y, **vectors), npartitions=2)
    options = options | {name: table[name] for name in vectors}
    dask_fit = fs.additive_model(table, "y", **options)
    values = dask_fit.predict(dd.from_pandas(points, npartitions=2)).compute()
    assert_allclose(values, fit.predict(points), rtol=1e-3)
