"""Additive models against dense algebra on SciPy's cardinal splines, and against mgcv."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.linalg import block_diag
from scipy.special import expit
from scipy.stats import nbinom

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor
from tests.internals import compute_count_quantiles, design_fit, matrix, pirls

D = pd.read_csv(Path(__file__).parents[2] / "reference" / "additive.csv")
A, B, C, G = spline("a", k=12), spline("b", k=8), spline("c", k=6), factor("g")
MGCV = {
    "normal": {"weights": D.exposure},
    "binary": {"family": "binomial"},
    "share": {"family": "binomial", "weights": D.trials},
    "count": {"family": "poisson", "offset": np.log(D.exposure), "terms": [A, B, G]},
    "clumped": {"family": "negative_binomial"},
    "amount": {"family": "gamma"},
    "repeated": {"terms": [A, linear("b"), random("subject")]},
    "repeated_count": {"family": "poisson", "terms": [A, B, G, random("subject")]},
    "surface": {"terms": [tensor("a", "c", k=6)]},
    "curves": {"terms": [spline("a", k=9, period=1, by="g")]},
}


def fit_case(name):
    return fs.additive_model(
        D, D[name], **{"terms": [A, B, C, G], "variance": "constant"} | MGCV[name]
    )


@pytest.mark.parametrize("name", MGCV)
def test_matches_mgcv(name):
    fit, expected = fit_case(name), D[f"{name}_fit"]
    assert_allclose(fit.fitted, expected, rtol=0, atol=1e-3 * np.ptp(expected))
    # These errors allow for overdispersion and use the observed information; mgcv's the expected.
    assert_allclose(
        fit.standard_error(), D[f"{name}_error"], rtol=0.08 if "family" in MGCV[name] else 0.01
    )
    assert fit.leverage.sum() == pytest.approx(fit.df, abs=1e-6)


@pytest.mark.parametrize("name", ["normal", "clumped", "repeated_count"])
def test_sums_add_across_chunks_and_tasks(name, monkeypatch):
    expected = fit_case(name)
    monkeypatch.setattr(matrix, "_MAX_CHUNK_NONZEROS", 1000)
    monkeypatch.setattr(matrix, "_MIN_TASK_ROWS", 20)
    chunked = fit_case(name)
    assert_allclose(chunked.interval(), expected.interval(), rtol=1e-8)
    assert_allclose(chunked.leverage, expected.leverage, rtol=1e-7)


def test_pilot_fit_changes_only_the_starting_values(monkeypatch):
    expected = fit_case("share")
    monkeypatch.setattr(design_fit, "_MIN_PILOT_ROWS", 1)
    monkeypatch.setattr(design_fit, "_MIN_PILOT_ROWS_PER_PARAMETER", 0)
    assert_allclose(fit_case("share").fitted, expected.fitted, atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_early_stop_after_pilot_matches_full_convergence(link, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.random((64_000, 2))
    y = rng.random(len(x)) < expit(2 * np.sin(6 * x[:, 0]) + x[:, 1] ** 2 - 1)
    fit = fs.additive_model(x, y, family="binomial", link=link)
    monkeypatch.setattr(pirls, "_MAX_EXTRAPOLATED_DECREMENT", 0.0)
    expected = fs.additive_model(x, y, family="binomial", link=link)
    errors = expected.standard_error(x[:500])
    assert np.max(abs(fit.fitted - expected.fitted)[:500] / errors) < 0.02
    assert_allclose(fit.standard_error(x[:500]), errors, rtol=0.01)


def make_cardinal_basis(x, k):
    """Return the cardinal natural splines, and their penalty in interquartile ranges."""
    distinct = np.unique(x)
    knots = np.quantile(distinct, np.linspace(0, 1, k))
    curves = CubicSpline(knots, np.eye(k), bc_type="natural")
    nodes, weights = np.polynomial.legendre.leggauss(2)
    gaps = np.diff(knots)[:, None]
    second_derivatives = curves((knots[:-1, None] + gaps * (nodes + 1) / 2).ravel(), 2)
    penalty = second_derivatives.T * (gaps * weights / 2).ravel() @ second_derivatives
    return curves(x), penalty * np.ptp(np.quantile(distinct, [0.25, 0.75])) ** 3


def make_dense_design(fit, rows):
    """X and S for a spline in a, one in b, and random intercepts for g and the subjects."""
    (a, s_a), (b, s_b), lam = (
        make_cardinal_basis(rows.a, 12),
        make_cardinal_basis(rows.b, 8),
        fit._model.lam,
    )
    g, subjects = (pd.get_dummies(rows[name]).to_numpy(float) for name in ("g", "subject"))
    parts = lam[0] * s_a, lam[1] * s_b[1:, 1:], lam[2] * np.eye(3), lam[3] * np.eye(30)
    return np.hstack([a, b[:, 1:], g, subjects]), block_diag(*parts)


TERMS = [A, B, random("g"), random("subject")]


def test_matches_dense_solve():
    w, y = D.exposure.to_numpy() / 2, D.repeated.to_numpy()
    fit = fs.additive_model(D, y, terms=TERMS, weights=w, variance="constant")
    x, penalty = make_dense_design(fit, D)
    inverse = np.linalg.inv(x.T * w @ x + penalty)
    hat = x @ inverse @ x.T * w
    assert_allclose(fit.fitted, hat @ y, rtol=0, atol=1e-9)
    assert_allclose(fit.leverage, hat.diagonal(), rtol=0, atol=1e-9)
    assert fit.deviance == pytest.approx(w @ (y - hat @ y) ** 2)
    assert fit.sigma**2 == pytest.approx(fit.deviance / (300 - hat.trace()))
    assert_allclose(fit.standard_error(), fit.sigma * np.sqrt(hat.diagonal() / w), rtol=1e-8)
    loo_coefficients = np.linalg.solve(x[1:].T * w[1:] @ x[1:] + penalty, x[1:].T @ (w * y)[1:])
    assert fit.loo_residuals[0] == pytest.approx(y[0] - x[0] @ loo_coefficients, abs=1e-9)


@pytest.mark.parametrize("chunk_nonzeros", [matrix._MAX_CHUNK_NONZEROS, 500])
def test_matches_dense_solve_with_correlation_within_subjects(chunk_nonzeros, monkeypatch):
    monkeypatch.setattr(matrix, "_MAX_CHUNK_NONZEROS", chunk_nonzeros)
    rows = D.drop_duplicates(["subject", "a"])
    w, y, a, subject = (rows[name].to_numpy() for name in ("exposure", "repeated", "a", "subject"))
    fit = fs.additive_model(rows, y, terms=TERMS, weights=w / 2, correlation=0.4)
    x, penalty = make_dense_design(fit, rows)
    spacing = rows.sort_values("a").groupby("subject").a.diff().median()
    noise = 0.4 ** (abs(a - a[:, None]) / spacing) * (subject == subject[:, None])
    precision = np.linalg.inv(noise / np.sqrt(np.outer(w, w) / 4))
    hat = x @ np.linalg.solve(x.T @ precision @ x + penalty, x.T @ precision)
    assert_allclose(fit.fitted, hat @ y, rtol=0, atol=1e-9)
    assert_allclose([fit.df, fit.leverage.sum()], hat.trace())


def test_binomial_fit_matches_dense_irls():
    fit = fs.additive_model(D, D.share, terms=TERMS, family="binomial", weights=D.trials)
    x, penalty = make_dense_design(fit, D)
    w, beta = D.trials.to_numpy(), np.zeros(x.shape[1])
    for _ in range(20):
        p = expit(x @ beta)
        score = x.T @ (w * (D.share - p)) - penalty @ beta
        beta += np.linalg.solve(x.T * (w * p * (1 - p)) @ x + penalty, score)
    assert_allclose(fit.fitted, p, atol=1e-5)  # all that the weak prior moves it


@pytest.mark.parametrize(
    ("name", "family", "glm_family"),
    [
        ("normal", "gaussian", sm.families.Gaussian()),
        ("binary", "binomial", sm.families.Binomial()),
        ("count", "poisson", sm.families.Poisson()),
        ("amount", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_parametric_terms_match_statsmodels_glm(name, family, glm_family):
    offset = np.log(D.exposure)
    fit = fs.additive_model(D, D[name], terms=[linear("b"), G], family=family, offset=offset)
    x = np.c_[np.ones(300), D.b, D.g == "q", D.g == "r"]
    glm = sm.GLM(D[name], x, glm_family, offset=offset).fit(tol=1e-13)
    assert_allclose(fit.fitted, glm.fittedvalues, rtol=2e-4)
    assert_allclose([fit.deviance, fit.null_deviance], [glm.deviance, glm.null_deviance], rtol=1e-6)
    lines = fit.summary().splitlines()[5:9]
    printed = np.array([line.split()[1:3] for line in lines], float)
    assert [line.split()[0] for line in lines] == ["(Intercept)", "b", "gq", "gr"]
    assert_allclose(printed[:, 0], glm.params, atol=2e-4)
    if family == "gaussian":
        assert_allclose(printed[:, 1], glm.bse, rtol=1e-5)
        test = glm.f_test(np.eye(4)[2:])
        assert fit.term_table().p[1] == pytest.approx(test.pvalue)


def test_nearly_dependent_lines_are_refined():
    x = np.c_[D.a, D.a + 1e-4 * D.c]
    fit = fs.additive_model(x, D.normal, terms=[linear(0), linear(1)])
    assert_allclose(fit.fitted, fs.linear_regression(x, D.normal).fitted, rtol=0, atol=1e-10)


def test_count_quantiles_match_scipy():
    mean, probabilities = np.geomspace(1e-3, 1e7, 31), np.array([[0.001], [0.3], [0.975]])
    for size in (0.2, 3.0, 1e4):
        expected = nbinom.ppf(probabilities, size, size / (size + mean))
        assert_allclose(
            compute_count_quantiles(probabilities, mean, mean**2 / size),
            expected,
            rtol=1e-4,
            atol=0.5 + (size < 1),
        )
    extremes = 10.0 ** np.arange(-130, 131, 10)
    assert (
        compute_count_quantiles(probabilities[..., None], extremes, extremes[:, None] ** 2) >= 0
    ).all()
