"""Choose the penalties of a quadratic problem by restricted maximum likelihood (REML).

Near β₀, the deviance is D(β₀ + δ) = D₀ − 2gᵀδ + δᵀGδ. In the penalty eigenbasis the penalty matrix
is diagonal: S = Σλⱼ·Sⱼ = diag(s). With H = G + S, let β minimise the penalised deviance
P = D + βᵀSβ. Then ρ = log λ minimises

    P/φ + log|H| − log|S|₊ + cᵀδ.

If φ is unknown, (n − m)·log P replaces P/φ, where m is the dimension of the null space of S.

Here c is the gradient of log|H| in β, through the weights in G. With it, a fixed point of PIRLS is
the optimum of the Laplace approximation itself (Wood 2011, JRSS B 73), and not merely that of
penalised quasi-likelihood. No cost here depends on the number of rows.

The search is one compiled call, in `newton_kernels.py`, and `reml_kernels.py` has its formulas. A
correlated random slope adds an angle to ρ, as `rotation.py` explains. Its column of the penalties
is zero, and S is diagonal after the rotation.

With thousands of eliminated levels, each step is costly. The search then starts from the optima of
two small problems: one for the levels' ρ, and one for the dense parameters' ρ.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._runtime.jit import Floats, Ints
from ..._runtime.lapack import load_routines
from .elimination import Inverse, Quadratic, allocate_levels
from .newton_kernels import ROUGH_MARGIN, count_workspace, minimise_objective
from .rotation import CorrelatedPair, invert_rotations, rotate_rows

_MAX_STEPS = 100
# Ctrl-C waits for compiled code, so a call takes only the steps that need about this many
# multiplications. Each further call repeats one inversion of the dense block, so the budget of a
# call is at least that of several inversions.
_MULTIPLICATIONS_PER_CALL, _MIN_INVERSIONS_PER_CALL = 10**10, 5
_BLOCK_COLUMN_COST = 5  # A column of a level's block costs as much as this many dense columns.
_MIN_SPLIT_LEVELS = 2000  # From this many levels, the two small problems save half the time.
_MIN_SAMPLED_LEVELS = 1000  # These give log λ to about 0.1, which two Newton steps correct.
# A sample of the levels may miss a small variance, and Newton's method returns from the upper bound
# only in steps of 1. So a start lies at least this far below that bound.
_MIN_UPPER_DISTANCE = 6.0


class Solution(NamedTuple):
    """The penalised least-squares fit at one value of λ."""

    log_lam: Floats  # log λ
    penalty: Floats  # s, the diagonal of S after the rotations of `inverse`
    beta: Floats
    inverse: Inverse
    penalised_deviance: float  # P
    criterion: float  # REML's, without cᵀδ
    decrement: float  # δᵀGδ
    rounding_error: float  # the part of P that rounding alone may leave

    def rotate_parameters(self, values: Floats) -> Floats:
        """Return `values`, with a row for each parameter, in the coordinates of `penalty`."""
        return rotate_rows(values, self.inverse.rotations)

    def compute_df(self) -> Floats:
        """Return each coefficient's effective degrees of freedom: the diagonal of H⁻¹G."""
        return np.maximum(1 - self.inverse.compute_diagonal() * self.penalty, 0.0)


class AmplitudePrior(NamedTuple):
    """A prior against small λ, which adds Σ weightⱼ·log(1 + λ₀ⱼ/λⱼ) to the criterion."""

    weights: Floats
    log_lam: Floats  # log λ₀


class RemlProblem(NamedTuple):
    """A quadratic deviance with its penalties.

    In a log λ that a method takes, NaN stands for the default start, and infinity for the upper
    bound, at which a term has lost its penalised part.
    """

    quadratic: Quadratic
    penalties: Floats  # Column j is diag(Sⱼ).
    ridge: Floats  # a fixed addition to s
    dispersion: float | None  # φ; if None, it is estimated
    residual_df: float  # of that estimate
    prior: AmplitudePrior | None = None
    pairs: Sequence[CorrelatedPair] = ()

    def is_exact(self, solution: Solution) -> bool:
        """Return whether `solution` fits the data up to rounding."""
        return solution.penalised_deviance < 10 * solution.rounding_error

    def estimate_scale(self, solution: Solution) -> float:
        """Return the dispersion φ."""
        return self.dispersion or solution.penalised_deviance / max(self.residual_df, 1.0)

    def solve_stabilised(self, log_lam: Floats | float) -> Solution:
        """Return the fit at `log_lam`, or at the first larger one where H is positive definite."""
        search = _Search(self, log_lam, 0.0)
        search.take_steps(0)
        return search.get_solution()

    def optimise_penalties(self, start: Floats | float, radius: ArrayLike = np.inf) -> Solution:
        """Minimise the objective over log λ by Newton's method, within `radius` of `start`."""
        (level_count, block_size, _), size = self.quadratic.blocks.shape, len(self.quadratic.gram)
        if level_count >= _MIN_SPLIT_LEVELS and np.isinf(radius).any():
            search = _start_from_subproblems(self, start, radius)
        else:  # A start that has a finite radius is near the optimum.
            search = _Search(self, start, radius)
        step_cost = len(self.ridge) * (size + _BLOCK_COLUMN_COST * block_size) ** 2
        budget = max(_MULTIPLICATIONS_PER_CALL, _MIN_INVERSIONS_PER_CALL * size**3)
        step_count = min(max(round(budget / step_cost), 1), _MAX_STEPS)
        for _ in range(0, _MAX_STEPS, step_count):
            if search.take_steps(step_count):
                break
        return search.get_solution()


class _Search:
    """The arrays of `minimise_objective`, which each call updates. They are in rotated axes."""

    def __init__(self, problem: RemlProblem, start: Floats | float, radius: ArrayLike):
        quadratic, pairs, (total, count) = problem.quadratic, problem.pairs, problem.penalties.shape
        self.problem, self.penalties = problem, np.ascontiguousarray(problem.penalties)
        copy = bool(pairs) or None  # Rotations overwrite G.
        self.gram, self.levels = np.array(quadratic.gram, order="C", copy=copy), None
        if pairs or len(quadratic.blocks):
            cross = np.array(quadratic.cross, order="C", copy=copy)
            blocks = np.array(quadratic.blocks, order="C", copy=copy)
            self.levels = allocate_levels(cross, blocks, self.penalties, pairs)
        self.vectors = vectors = np.zeros((6, total))
        vectors[0], vectors[1], vectors[3] = quadratic.score, quadratic.centre, problem.ridge
        if quadratic.log_det_gradient is not None:
            vectors[2] = quadratic.log_det_gradient
        self.settings = settings = np.zeros((7, count))
        if problem.prior:
            settings[0], settings[1] = problem.prior
        settings[2], settings[3] = start, radius
        self.log_lam, self.upper = settings[4], settings[6]
        self.penalty, self.beta = vectors[4], vectors[5]
        self.dense = np.empty(self.gram.shape)
        self.workspace = np.empty(count_workspace(len(self.gram), total, count))
        self.scalars: list[float] = []  # the last four fields of the `Solution`

    def take_steps(self, max_steps: int) -> bool:
        """Solve at `log_lam`, take up to `max_steps`, and return whether they have converged."""
        problem = self.problem
        *self.scalars, is_converged = minimise_objective(
            load_routines(), self.gram, self.vectors, self.penalties, self.settings, self.levels,
            float(problem.quadratic.deviance), float(problem.dispersion or 0),
            float(problem.residual_df), max_steps, bool(self.scalars), self.dense, self.workspace,
        )  # fmt: skip
        if math.isnan(self.scalars[1]):
            raise ValueError(
                "the model is too ill-conditioned to solve; look for extreme weights, "
                "or fill values such as 1e20 in x"
            )
        return is_converged

    def get_solution(self) -> Solution:
        quadratic, levels, beta = self.problem.quadratic, self.levels, self.beta
        if levels is None:  # The last two arrays are empty.
            inverse = Inverse(self.dense, quadratic.cross, quadratic.blocks)
        else:
            rotations = [pair.make_rotation(self.log_lam) for pair in self.problem.pairs]
            inverse = Inverse(self.dense, levels.elimination, levels.block_inverse, rotations)
            beta = rotate_rows(beta, invert_rotations(rotations))
        return Solution(self.log_lam, self.penalty, beta, inverse, *self.scalars)


def _start_from_subproblems(
    problem: RemlProblem, start: Floats | float, radius: ArrayLike
) -> _Search:
    """Return a search whose ρ is near the optimum. It replaces 2 to 8 of Newton's steps."""
    size, count = len(problem.quadratic.gram), problem.penalties.shape[1]
    start, radius = np.full(count, start), np.full(count, radius)
    (dense_columns,) = problem.penalties[:size].any(axis=0).nonzero()
    if np.isnan(start).all():
        search = _start_from_sample(problem, dense_columns)
    else:
        search = _Search(problem, start, radius)
    if len(dense_columns):
        search.take_steps(0)
        dense_problem = _profile_out_levels(search, dense_columns)
        optimum = dense_problem.optimise_penalties(start[dense_columns], radius[dense_columns])
        search.log_lam[dense_columns] = optimum.log_lam
    return search


def _start_from_sample(problem: RemlProblem, dense_columns: Ints) -> _Search:
    """Return a search in which the levels' ρ are the optimum for a sample of them."""
    rough_start = np.full(problem.penalties.shape[1], -np.inf)
    rough_start[[pair.angle_index for pair in problem.pairs]] = 0.0
    search = _Search(problem, rough_start, np.inf)
    search.take_steps(0)
    # The dense penalties must be the weaker, or the levels would take a part of their mean curve.
    search.log_lam[dense_columns] -= ROUGH_MARGIN
    search.take_steps(0)
    sample_search = _Search(_sample_levels(search), np.nan, np.inf)
    sample_search.take_steps(_MAX_STEPS)
    columns = slice(-len(sample_search.log_lam), None)
    # Below the rough start, the sample's deviance is not reliable.
    lower = np.where(rough_start < 0, search.log_lam, -np.inf)[columns]
    upper = search.upper[columns] - _MIN_UPPER_DISTANCE
    search.log_lam[columns] = sample_search.log_lam.clip(lower, upper)
    search.log_lam[dense_columns] += 2 * ROUGH_MARGIN
    return search


def _sample_levels(search: _Search) -> RemlProblem:
    """Return the problem of a sample of the levels, with the dense parameters fixed as solved.

    Its ρ are the last of the full problem's. At the rough solution that `search` must hold, P is
    the deviance within the levels, of which the sample gets its fraction. The one dense parameter
    is an intercept that no level depends on.
    """
    problem, size = search.problem, len(search.gram)
    level_count, block_size, _ = problem.quadratic.blocks.shape
    # A sample of larger blocks is smaller, as each of them costs more.
    stride = max(min(block_size**2, level_count // _MIN_SAMPLED_LEVELS), 1)
    starts = size + block_size * np.arange(0, level_count, stride)
    indices = np.append(0, starts[:, None] + np.arange(block_size))
    fraction, beta = len(starts) / level_count, search.beta[indices]
    score = search.penalty[indices] * beta  # At a solution, g = Sβ.
    quadratic = Quadratic(
        beta,
        max(fraction * search.scalars[0] - float(score @ beta), 0.0),
        score,
        fraction * search.gram[:1, :1],
        np.zeros((len(indices) - 1, 1)),
        problem.quadratic.blocks[::stride],
    )
    first_index = int(problem.penalties[size].argmax())
    pairs = [
        CorrelatedPair(slice(1, len(indices)), block_size, 0)
        for pair in problem.pairs
        if pair.span.start >= size
    ]
    return RemlProblem(
        quadratic, problem.penalties[indices, first_index:], problem.ridge[indices],
        problem.dispersion, fraction * problem.residual_df, None, pairs,
    )  # fmt: skip


def _profile_out_levels(search: _Search, columns: Ints) -> RemlProblem:
    """Return the problem of the dense parameters and these `columns` of ρ, with the rest fixed.

    Its objective differs from the full one by a constant.
    """
    problem, levels, size = search.problem, search.levels, len(search.gram)
    assert levels is not None
    beta, log_det_gradient = search.beta[:size], search.vectors[2]
    score = search.penalty[:size] * beta  # At a solution, g = Sβ.
    quadratic = Quadratic(
        beta,
        max(search.scalars[0] - float(score @ beta), 0.0),
        score,
        search.gram + levels.reduction,
        levels.cross[:0],
        levels.blocks[:0],
        log_det_gradient[:size] - log_det_gradient[size:] @ levels.elimination,
    )
    prior = problem.prior and AmplitudePrior(*(values[columns] for values in problem.prior))
    return RemlProblem(
        quadratic, problem.penalties[:size, columns], problem.ridge[:size], problem.dispersion,
        problem.residual_df, prior,
    )  # fmt: skip
