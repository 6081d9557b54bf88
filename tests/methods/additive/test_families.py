"""The family interface, and the closed forms of the built-in families."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.terms import linear
from tests.internals import FAMILIES, ExponentialFamily, LogLink, Observations

LINKS = list(dict.fromkeys(link for family in FAMILIES.values() for link in family.links))
EXPONENTIAL_FAMILIES = [name for name in FAMILIES if name not in ("beta", "student_t")]


@dataclass(frozen=True)
class InverseGaussian(ExponentialFamily):
    """A family that the package does not have, with only the required declarations."""

    name = "inverse_gaussian"
    links = (LogLink(),)
    support = "above 0"

    link: LogLink = links[0]

    def is_in_support(self, y):
        return y > 0

    def compute_variance(self, mu):
        return mu**3

    def compute_unit_deviance(self, y, mu):
        return (y - mu) ** 2 / (y * mu**2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def new_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, InverseGaussian.name, InverseGaussian)
    return InverseGaussian.name


def test_new_family_matches_statsmodels_glm(new_family, rng):
    x, weights, offset = rng.random((500, 2)), rng.uniform(0.5, 2, 500), rng.normal(0, 0.2, 500)
    y = rng.wald(np.exp(0.5 + x @ [1.0, -0.7] + offset), 10 * weights)
    terms = [linear(0), linear(1)]
    fit = fs.additive_model(x, y, terms=terms, family=new_family, weights=weights, offset=offset)

    family = sm.families.InverseGaussian(sm.families.links.Log())
    glm = sm.GLM(y, sm.add_constant(x), family, offset=offset, var_weights=weights)
    expected = glm.fit(tol=1e-12)
    # The default estimate of the dispersion is the mean deviance, where statsmodels has Pearson's.
    scale = expected.deviance / expected.df_resid
    prediction = expected.get_prediction(sm.add_constant(x), offset=offset)
    expected_errors = prediction.se_mean * np.sqrt(scale / expected.scale)
    assert_allclose(fit.fitted, expected.fittedvalues, rtol=1e-5)
    assert_allclose(fit.standard_error(), expected_errors, rtol=1e-3)
    assert fit.sigma**2 == pytest.approx(scale, rel=1e-6)
    assert fit.deviance == pytest.approx(expected.deviance, rel=1e-8)
    assert fit.null_deviance == pytest.approx(expected.null_deviance, rel=1e-6)


def test_new_family_fits_smooth_terms_and_loads(new_family, rng, tmp_path):
    x = rng.random(2000)
    mu = np.exp(np.sin(6 * x))
    fit = fs.additive_model(x, rng.wald(mu, 100), family=new_family)
    assert_allclose(fit.fitted, mu, rtol=0.06)
    lower, upper = fit.interval(x, level=0.8, kind="prediction")
    new_y = rng.wald(mu, 100)
    assert np.mean((lower < new_y) & (new_y < upper)) == pytest.approx(0.8, abs=0.03)
    fit.save(tmp_path / "fit")
    assert_allclose(fs.load(tmp_path / "fit").interval(x), fit.interval(x))


def test_new_family_rejects_y_outside_its_support(new_family):
    with pytest.raises(ValueError, match=r"y is -1.*inverse_gaussian.*above 0"):
        fs.additive_model([1, 2, 3, 4], [1, 2, -1, 3], family=new_family)


@pytest.mark.parametrize("link", LINKS, ids=lambda link: type(link).__name__)
def test_link_has_consistent_inverse_and_derivative(link):
    mu = np.linspace(0.02, 0.98, 13)
    assert_allclose(link.compute_mean(link.compute_eta(mu)), mu, rtol=1e-12)
    eta = np.append(link.compute_eta(mu), [-0.002, 0.0005, 1.002])  # These are beyond a bound.
    expected = (link.compute_mean(eta + 1e-7) - link.compute_mean(eta - 1e-7)) / 2e-7
    assert_allclose(link.compute_mean_derivative(eta), expected, rtol=1e-6, atol=1e-8)
    assert_allclose(link.compute_complement(eta), 1 - link.compute_mean(eta), atol=1e-15)


@pytest.mark.parametrize("name", EXPONENTIAL_FAMILIES)
def test_closed_form_matches_variance_function_and_unit_deviance(name, rng):
    family = FAMILIES[name]()
    rows = Observations(np.zeros((50, 1)), rng.uniform(0.05, 0.95, 50), rng.uniform(1, 3, 50))
    eta = rng.normal(size=50)
    working = family.compute_working_values(rows, eta)
    expected = ExponentialFamily.compute_working_values(family, rows, eta)
    assert_allclose(working.row_deviance, expected.row_deviance, rtol=1e-8)
    assert_allclose(working.score, expected.score, rtol=1e-10)
    # The observed information equals the expected information where y = μ.
    at_mean = family.compute_working_values(rows._replace(y=family.link.compute_mean(eta)), eta)
    assert_allclose(at_mean.weight, expected.weight, rtol=1e-10)


@pytest.mark.parametrize("name", FAMILIES)
def test_score_is_derivative_of_the_deviance_for_every_link(name, rng):
    rows = Observations(np.zeros((50, 1)), rng.uniform(0.05, 0.95, 50), rng.uniform(1, 3, 50))
    for link in FAMILIES[name].links:
        family, eta = FAMILIES[name](link=link), link.compute_eta(rng.uniform(0.1, 0.9, 50))
        below, above = (family.compute_working_values(rows, eta + h) for h in (-1e-6, 1e-6))
        expected = (below.row_deviance - above.row_deviance) / 4e-6
        assert_allclose(family.compute_working_values(rows, eta).score, expected, atol=1e-6)


@pytest.mark.parametrize("name", EXPONENTIAL_FAMILIES)
def test_working_values_are_derivatives_of_the_deviance(name, rng):
    family = FAMILIES[name]()
    rows = Observations(np.zeros((50, 1)), rng.uniform(0.05, 0.95, 50), rng.uniform(1, 3, 50))
    eta, step = rng.normal(size=50), 1e-5
    below, working, above = (family.compute_working_values(rows, eta + h) for h in (-step, 0, step))

    def differentiate_field(field):
        return (getattr(above, field) - getattr(below, field)) / (2 * step)

    weight_derivative = 0 if working.weight_derivative is None else working.weight_derivative
    assert_allclose(working.score, -differentiate_field("row_deviance") / 2, atol=1e-7)
    assert_allclose(working.weight, -differentiate_field("score"), atol=1e-7)
    assert_allclose(weight_derivative, differentiate_field("weight"), atol=1e-7)
