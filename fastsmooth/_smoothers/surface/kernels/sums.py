"""Local polynomials in several predictors, at eight points at a time, by direct sums.

    for z in points:                                    # in a parallel loop: O(n²) in all
        k = w * prod(K((x - z) / h), axis=1)            # 0 at z's own row, to leave it out
        value = basis(z) @ lstsq(sqrt(k) * basis(x), sqrt(k) * y)

The basis is 1, then each vₖ, then each vₖvₗ with l ≤ k, where v = (x − centre)/scale and the centre
is the row nearest to z. That row has the largest weight, and every basis function but the first is
exactly zero there. A column that is constant across the window gives exact zeros too.
"""

from typing import NamedTuple

from ...._runtime.jit import Floats, Ints, entry_point, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    lane_indices,
    load,
    pointer,
    reduce_sum,
    splat,
    stack_lanes,
    store,
    view_as,
    where,
)
from ...._select.leave_one_out import DF, LOO, RESIDUAL_DF, SQUARES, SUM_COUNT, compute_row_terms
from ...local.kernels.solve import (
    Basis,
    LocalSolution,
    back_substitute,
    clear_system,
    orthogonalise_if_ill_conditioned,
    record_term_magnitudes,
    solve_local_system,
)
from .weights import (
    MAX_PREDICTORS,
    TILE_SIZE,
    PointGroup,
    TrainingData,
    compute_weights,
    get_column,
    get_tile_size,
)

# A job's mode says what it computes. The last two leave each row out of its own fit.
VALUES, VALUES_AND_NORMS, VARIANCES, LEAVE_ONE_OUT, SCORE_GRADIENT = range(5)

_MAX_DERIVATIVES = 2 * MAX_PREDICTORS


class SurfaceJob(NamedTuple):
    """Task t fits the points from index 8t on. Arrays over points are padded to whole lanes."""

    mode: int
    z: Floats  # (d, ·)
    nearby_rows: Floats  # a row near each point; when leaving out, the row itself
    y: Floats  # of the rows left out
    w: Floats
    lengths: Floats  # (2, d): the bandwidths, and the scales of the basis
    axis: int  # the predictor of a partial derivative, or −1
    values: Floats  # or variances, or left-out residuals
    precisions: Floats  # or the norms Σ|lⱼ|
    sums: Floats  # (tasks, 1 + d, SUM_COUNT): the score sums, then their derivatives in log h
    workspace: Floats  # (threads, `get_workspace_size`)
    tile_starts: Ints  # (threads, tiles)


class Workspace(NamedTuple):
    """One thread's temporary arrays."""

    scale: Pointer  # d numbers
    basis: Pointer  # each function at one tile's rows; the constant is not stored
    system: Pointer
    factors: Pointer  # the factors that orthogonalise the basis; see `Basis`
    coefficients: Pointer  # G⁻¹φ(z), then the coefficients of the local polynomial


def get_workspace_size(tile_count: int, size: int) -> int:
    """Count the doubles in a thread's weights and `Workspace`, plus one vector for alignment."""
    return WIDTH * ((tile_count + size) * TILE_SIZE + 2 * size * (size + 4) + 1)


@inner
def _evaluate_basis(
    data: TrainingData, group: PointGroup, work: Workspace, first: int, orthogonal: bool
) -> None:
    """Evaluate the basis at a tile's rows."""
    d, size, basis = len(data.x), data.size, work.basis
    row_count = get_tile_size(data, first)
    product = pointer(basis, (d + 1) * TILE_SIZE)
    for k in range(d if data.degree else 0):
        x, v = get_column(data, k, first), pointer(basis, (k + 1) * TILE_SIZE)
        centre, inverse = group.centre[k], 1.0 / work.scale[k]
        for j in range(row_count):
            v[j] = (x[j] - centre) * inverse
        for other in range(k + 1 if data.degree == 2 else 0):
            for j in range(row_count):
                product[j] = v[j] * basis[(other + 1) * TILE_SIZE + j]
            product = pointer(product, TILE_SIZE)
    for a in range(1, size if orthogonal else 0):
        for b in range(a):
            factor = work.factors[a * size + b]
            for j in range(row_count):
                basis[a * TILE_SIZE + j] -= factor * basis[b * TILE_SIZE + j] if b else factor


@inline
def _set_evaluation_row(data: TrainingData, group: PointGroup, work: Workspace, axis: int) -> None:
    """Set the system's evaluation row to φ(z), or to ∂φ/∂v along `axis` if that is not −1."""
    d, row = len(data.x), pointer(work.system, (data.size + 1) * data.size)
    row[0] = splat(int(axis < 0))
    v, index = stack_lanes(MAX_PREDICTORS), d + 1
    for k in range(d if data.degree else 0):
        v[k] = (group.z[k] - group.centre[k]) * (1.0 / work.scale[k])
        row[k + 1] = v[k] if axis < 0 else splat(int(k == axis))
        for other in range(k + 1 if data.degree == 2 else 0):
            slope = v[k] * int(other == axis) + v[other] * int(k == axis)
            row[index] = v[k] * v[other] if axis < 0 else slope
            index += 1


@inline
def _compute_dot_product(left: Pointer, right: Pointer, count: int) -> Lanes:
    """Return Σ left·right. Two accumulators hide the latency of the additions."""
    even, odd = splat(0.0), left[count - 1] * right[count - 1] if count % 2 else splat(0.0)
    for j in range(count // 2):
        even += left[2 * j] * right[2 * j]
        odd += left[2 * j + 1] * right[2 * j + 1]
    return even + odd


@inner
def _sum_moments(
    data: TrainingData, group: PointGroup, work: Workspace, tile_count: int, orthogonal: bool
) -> None:
    """Fill in the Gram matrix Σ K w φφᵀ and the right-hand side Σ K w y φ."""
    size, system, weighted = data.size, work.system, stack_lanes(TILE_SIZE)
    clear_system(system, size)
    for slot in range(tile_count):
        first, weights = group.tile_starts[slot], pointer(group.weights, slot * TILE_SIZE)
        row_count, y = get_tile_size(data, first), pointer(data.y, first)
        sum_w = sum_wy = splat(0.0)
        for j in range(row_count):
            sum_w += weights[j]
            sum_wy += weights[j] * y[j]
        system[0] += sum_w
        system[size * size] += sum_wy
        if size > 1:
            _evaluate_basis(data, group, work, first, orthogonal)
        for a in range(1, size):
            function = pointer(work.basis, a * TILE_SIZE)
            sum_w = sum_wy = square = splat(0.0)
            for j in range(row_count):
                weighted[j] = term = weights[j] * function[j]
                sum_w += term
                sum_wy += term * y[j]
                square += term * function[j]
            system[a * size] += sum_w
            system[a * size + a] += square
            system[size * size + a] += sum_wy
            for b in range(1, a):
                system[a * size + b] += _compute_dot_product(
                    weighted, pointer(work.basis, b * TILE_SIZE), row_count
                )


@inner
def _solve_group(
    data: TrainingData, group: PointGroup, work: Workspace, tile_count: int, axis: int
) -> tuple[LocalSolution, bool]:
    """Sum and solve. Also return whether the basis had to be orthogonalised."""
    size, system = data.size, work.system
    basis = Basis(group.centre, work.factors, orthogonal=False)
    _set_evaluation_row(data, group, work, axis)
    while True:
        _sum_moments(data, group, work, tile_count, basis.orthogonal)
        record_term_magnitudes(system, size, basis, 1e-12)
        solution = solve_local_system(system, size, len(data.x), splat(1.0))
        if not orthogonalise_if_ill_conditioned(system, size, basis):
            return solution, basis.orthogonal
        basis = Basis(group.centre, work.factors, orthogonal=True)


@inner
def _compute_coefficients(size: int, work: Workspace, used_size: Lanes) -> None:
    """Set `work.coefficients` to G⁻¹φ(z), followed by G⁻¹Σ K w y φ."""
    for which in range(2):
        coefficients = pointer(work.coefficients, which * size)
        for k in range(size):
            coefficients[k] = work.system[(size + 1 - which) * size + k]
        back_substitute(work.system, size, used_size, coefficients)


@inline
def _evaluate_polynomial(
    work: Workspace, size: int, which: int, row_count: int, out: Pointer
) -> None:
    """Evaluate the first or second set of coefficients at the tile whose basis is in `work`."""
    for j in range(row_count):
        out[j] = work.coefficients[which * size]
    for a in range(1, size):
        coefficient, function = (
            work.coefficients[which * size + a],
            pointer(work.basis, a * TILE_SIZE),
        )
        for j in range(row_count):
            out[j] += coefficient * function[j]


@inner
def _sum_row_weights(
    data: TrainingData, group: PointGroup, work: Workspace, tile_count: int, orthogonal: bool
) -> tuple[Lanes, Lanes]:
    """Return Σ lⱼ²·yⱼ and Σ|lⱼ|, where lⱼ = Kⱼwⱼ·φⱼᵀG⁻¹φ(z) is the weight of row j."""
    variance, norm, polynomial = splat(0.0), splat(0.0), stack_lanes(TILE_SIZE)
    for slot in range(tile_count):
        first, weights = group.tile_starts[slot], pointer(group.weights, slot * TILE_SIZE)
        _evaluate_basis(data, group, work, first, orthogonal)
        _evaluate_polynomial(work, data.size, 0, get_tile_size(data, first), polynomial)
        for j in range(get_tile_size(data, first)):
            row_weight = weights[j] * polynomial[j]
            variance += row_weight * row_weight * data.y[first + j]
            norm += abs(row_weight)
    return variance, norm


@inner
def _differentiate_fit(
    data: TrainingData,
    group: PointGroup,
    work: Workspace,
    tile_count: int,
    orthogonal: bool,
    out: Pointer,
) -> None:
    """Set out[2k] to ∂value/∂log hₖ and out[2k + 1] to −∂(φᵀG⁻¹φ)/∂log hₖ, for the Gaussian.

    The derivative of a weight is u² times itself. So the first is Σ lⱼuⱼ²·(yⱼ − p(xⱼ)), where p is
    the local polynomial, and the second is Σ lⱼuⱼ²·φⱼᵀG⁻¹φ. Like the weights, u² is relative to its
    value at the centre.
    """
    value_terms, variance_terms = stack_lanes(TILE_SIZE), stack_lanes(TILE_SIZE)
    for k in range(2 * len(data.x)):
        out[k] = splat(0.0)
    for slot in range(tile_count):
        first, weights = group.tile_starts[slot], pointer(group.weights, slot * TILE_SIZE)
        row_count, y = get_tile_size(data, first), pointer(data.y, first)
        _evaluate_basis(data, group, work, first, orthogonal)
        _evaluate_polynomial(work, data.size, 0, row_count, variance_terms)
        _evaluate_polynomial(work, data.size, 1, row_count, value_terms)
        for j in range(row_count):
            row_weight = weights[j] * variance_terms[j]
            value_terms[j] = row_weight * (y[j] - value_terms[j])
            variance_terms[j] = row_weight * variance_terms[j]
        for k in range(len(data.x)):
            x, centre = get_column(data, k, first), group.centre[k]
            twice_offset = 2.0 * (centre - group.z[k])
            value_sum = variance_sum = splat(0.0)
            for j in range(row_count):
                v = x[j] - centre
                square = v * (v + twice_offset)
                value_sum += square * value_terms[j]
                variance_sum += square * variance_terms[j]
            out[2 * k] += value_sum * (1.0 / (group.h[k] * group.h[k]))
            out[2 * k + 1] += variance_sum * (1.0 / (group.h[k] * group.h[k]))


@inline
def _differentiate_score(
    error: Lanes, w: Lanes, precision: Lanes, d_value: Lanes, d_log_precision: Lanes, sums: Pointer
) -> None:
    """Differentiate the score sums, given the derivatives of the value and of log precision.

    With leverage = w/(w + P), d(1 − leverage) = leverage·(1 − leverage)·d log P.
    """
    loo, _, leverage, one_minus_leverage = compute_row_terms(error, w, precision)
    d_loo = where(w > 0.0, -2.0 * w * error * d_value, 0.0)
    d_residual_df = where(
        one_minus_leverage > 0.0, one_minus_leverage * leverage * d_log_precision, 0.0
    )
    sums[LOO] = reduce_sum(d_loo)
    sums[SQUARES] = reduce_sum(
        one_minus_leverage * (d_loo * one_minus_leverage + 2.0 * loo * d_residual_df)
    )
    sums[DF] = -reduce_sum(d_residual_df)
    sums[RESIDUAL_DF] = reduce_sum(d_residual_df)


@entry_point
def fit_groups(start: int, stop: int, step: int, data: TrainingData, job: SurfaceJob) -> None:
    """Run a job's tasks. An empty window gives NaN, and a derivative is per unit of v."""
    d, size, point_count = len(data.x), data.size, job.z.shape[1]
    # Divide this thread's workspace among the arrays.
    weights = view_as(job.workspace[start % step], lane_indices())
    basis = pointer(weights, len(data.boxes) * TILE_SIZE)
    system = pointer(basis, size * TILE_SIZE)
    factors = pointer(system, size * (size + 3))
    work = Workspace(pointer(job.lengths, d), basis, system, factors, pointer(factors, size * size))
    z, centre = stack_lanes(MAX_PREDICTORS), stack_lanes(MAX_PREDICTORS)
    group = PointGroup(
        pointer(job.lengths, 0), z, centre, pointer(job.tile_starts[start % step], 0), weights
    )
    derivatives = stack_lanes(_MAX_DERIVATIVES)

    for task in range(start, stop, step):
        first, sums = task * WIDTH, pointer(job.sums, task * (d + 1) * SUM_COUNT)
        for k in range(d):
            z[k] = load(job.z, k * point_count + first)
        left_out = load(job.nearby_rows, first) if job.mode >= LEAVE_ONE_OUT else splat(-1.0)
        tile_count, weight_scale = compute_weights(
            data, group, int(job.nearby_rows[first]) // TILE_SIZE, left_out
        )
        solution, orthogonal = _solve_group(data, group, work, tile_count, job.axis)
        result, precision = solution.value, solution.precision * weight_scale
        if job.mode not in (VALUES, LEAVE_ONE_OUT):
            _compute_coefficients(size, work, solution.used_size)
        if job.mode in (VALUES_AND_NORMS, VARIANCES):
            variance, precision = _sum_row_weights(data, group, work, tile_count, orthogonal)
            if job.mode == VARIANCES:
                result = where(solution.used_size > 0.0, variance, result)
        if job.mode >= LEAVE_ONE_OUT:
            result, w = load(job.y, first) - result, load(job.w, first)
            for k, term in enumerate(compute_row_terms(result, w, precision)):
                sums[k] = reduce_sum(term)
            if job.mode == SCORE_GRADIENT:
                _differentiate_fit(data, group, work, tile_count, orthogonal, derivatives)
                for k in range(d):
                    u = (centre[k] - z[k]) / group.h[k]
                    d_log_precision = solution.precision * derivatives[2 * k + 1] + u * u
                    out = pointer(sums, (k + 1) * SUM_COUNT)
                    _differentiate_score(
                        result, w, precision, derivatives[2 * k], d_log_precision, out
                    )
        store(job.values, first, result)
        store(job.precisions, first, precision)
