"""REML's compiled search agrees with dense formulas, with and without eliminated levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import fastsmooth as fs
from fastsmooth.terms import linear, random, spline
from tests.internals import CorrelatedPair, Quadratic
from tests.internals import additive_reml as reml

ROW_COUNT = 400
ANGLE_UNIT = 0.25


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_problem(rng, smooth_count, level_count=0, *, is_eliminated=False):
    """Return a problem with an intercept, a smooth term and correlated pairs, and its X and y."""
    size, pair_count = 1 + smooth_count, 2 * level_count
    x = np.c_[np.ones(ROW_COUNT), rng.normal(size=(ROW_COUNT, smooth_count))]
    penalties = np.zeros((size + pair_count, 4 if level_count else 1))
    penalties[1:size, 0] = np.arange(1, size) ** 2
    beta = rng.normal(size=size) / np.arange(1, size + 1)
    pairs = []
    if level_count:
        indicators = np.eye(level_count)[np.arange(ROW_COUNT) % level_count]
        slopes = np.c_[np.ones(ROW_COUNT), rng.normal(size=ROW_COUNT)]
        x = np.c_[x, (indicators[:, :, None] * slopes[:, None]).reshape(ROW_COUNT, -1)]
        penalties[size::2, 1] = penalties[size + 1 :: 2, 2] = 1
        beta = np.append(beta, rng.normal(size=(level_count, 2)) @ [[1, 0.6], [0, 0.5]])
        pairs = [CorrelatedPair(slice(size, size + pair_count), 2, 1)]
    y = rng.normal(x @ beta)
    gram, p = x.T @ x, size if is_eliminated else x.shape[1]
    blocks = np.array([gram[i : i + 2, i : i + 2] for i in range(p, len(gram), 2)])
    zeros = np.zeros(len(gram))
    parts = gram[:p, :p], gram[p:, :p], blocks.reshape(-1, 2, 2)
    quadratic = Quadratic(zeros, y @ y, x.T @ y, *parts)
    return reml.RemlProblem(quadratic, penalties, zeros, None, ROW_COUNT - 1, None, pairs), x, y


def solve_densely(problem, x, y, log_lam):
    """Return REML's criterion, β and H⁻¹."""
    diagonal = problem.penalties @ np.exp(log_lam)
    penalty = np.diag(diagonal)
    for pair in problem.pairs:
        cos, sin = np.cos(ANGLE_UNIT * log_lam[3]), np.sin(ANGLE_UNIT * log_lam[3])
        turns = [[[cos, sin], [-sin, cos]]] * ((pair.span.stop - pair.span.start) // 2)
        rotation = block_diag(np.eye(pair.span.start), *turns)
        penalty = rotation.T @ penalty @ rotation
    hessian = x.T @ x + penalty
    beta = np.linalg.solve(hessian, x.T @ y)
    misfit = problem.residual_df * np.log(np.sum((y - x @ beta) ** 2) + beta @ penalty @ beta)
    log_det_ratio = np.linalg.slogdet(hessian)[1] - np.log(diagonal[1:]).sum()
    return misfit + log_det_ratio, beta, np.linalg.inv(hessian)


@pytest.mark.parametrize("smooth_count", [1, 6, 7, 8, 15, 36, 140])
def test_solution_matches_dense_formulas_at_any_size(smooth_count, rng):
    problem, x, y = make_problem(rng, smooth_count)
    solution = problem.solve_stabilised(np.array([0.5]))
    criterion, beta, inverse = solve_densely(problem, x, y, [0.5])
    assert solution.criterion == pytest.approx(criterion, rel=1e-11)
    assert_allclose(solution.beta, beta, atol=1e-12)
    assert_allclose(solution.inverse.dense, inverse, atol=1e-15)


@pytest.mark.parametrize(("level_count", "is_eliminated"), [(20, False), (20, True), (131, True)])
def test_search_minimises_dense_criterion(level_count, is_eliminated, rng):
    problem, x, y = make_problem(rng, 9, level_count, is_eliminated=is_eliminated)
    gram = problem.quadratic.gram.copy()
    solution = problem.optimise_penalties(np.nan)
    criterion, beta, inverse = solve_densely(problem, x, y, solution.log_lam)
    assert solution.criterion == pytest.approx(criterion, rel=1e-11)
    assert_allclose(solution.beta, beta, atol=1e-10)
    assert_allclose(solution.inverse.multiply_vectors(np.eye(len(beta))), inverse, atol=1e-12)
    for shift in 0.01 * np.r_[np.eye(4), -np.eye(4)]:
        assert solve_densely(problem, x, y, solution.log_lam + shift)[0] > criterion
    assert (problem.quadratic.gram == gram).all()


def test_search_resumes_across_calls(rng, monkeypatch):
    problem, _, _ = make_problem(rng, 9, 20, is_eliminated=True)
    expected = problem.optimise_penalties(np.nan)
    monkeypatch.setattr(reml, "_MULTIPLICATIONS_PER_CALL", 0)
    monkeypatch.setattr(reml, "_MIN_INVERSIONS_PER_CALL", 0)
    assert_allclose(problem.optimise_penalties(np.nan).log_lam, expected.log_lam, atol=1e-8)


@pytest.mark.parametrize("level_sd", [0.0, 0.5, 300.0])
@pytest.mark.parametrize(
    "terms",
    [
        [spline(0), random(1)],
        [linear(0), random(1, slope=0)],
        [spline(0), random(2, slope=0), spline(0, by=1, random=True, k=4)],
    ],
    ids=["intercepts", "slopes", "curves"],
)
def test_start_from_subproblems_leaves_optimum_unchanged(terms, level_sd, rng, monkeypatch):
    levels = np.arange(300).repeat(rng.integers(1, 9, 300))
    x = np.c_[rng.random(len(levels)), levels, rng.integers(6, size=len(levels))]
    effects = rng.normal(0, level_sd, (2, 300))[:, levels]
    y = rng.normal(np.sin(6 * x[:, 0]) + effects[0] + effects[1] * x[:, 0], 0.3)
    expected = fs.additive_model(x, y, terms=terms)
    expected_statistics = expected.term_table().statistic
    monkeypatch.setattr(reml, "_MIN_SPLIT_LEVELS", 200)
    monkeypatch.setattr(reml, "_MIN_SAMPLED_LEVELS", 100)
    fit = fs.additive_model(x, y, terms=terms)
    assert_allclose(fit.fitted, expected.fitted, atol=1e-3)
    assert_allclose(fit.term_table().statistic, expected_statistics, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("dispersion", [None, 1e-20])
def test_solves_exact_fit_whose_deviance_rounds_below_zero(dispersion):
    no_levels = np.empty((0, 1)), np.empty((0, 1, 1))
    quadratic = Quadratic(np.zeros(1), -1e-6, np.zeros(1), np.ones((1, 1)), *no_levels)
    problem = reml.RemlProblem(quadratic, np.empty((1, 0)), np.zeros(1), dispersion, 1.0)
    solution = problem.optimise_penalties(np.nan)
    assert solution.penalised_deviance > 0
    assert problem.is_exact(solution)


def test_search_stays_within_radius(rng):
    problem, _, _ = make_problem(rng, 9)
    start = problem.optimise_penalties(np.nan).log_lam - 5
    assert_allclose(problem.optimise_penalties(start, 1.5).log_lam, start + 1.5)


def test_rejects_hessian_that_no_penalty_makes_definite(rng):
    problem, _, _ = make_problem(rng, 3)
    problem.quadratic.gram[0, 0] = -1.0
    with pytest.raises(ValueError, match="ill-conditioned"):
        problem.optimise_penalties(np.zeros(1))
