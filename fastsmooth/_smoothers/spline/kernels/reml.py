"""The spline's REML deviance, and the terms that estimate a process variance for each gap.

Let yᵢ = f(xᵢ) + noise of variance 1/ωᵢ, and let f″ be white noise of intensity φ, the process
variance. Then −2·log REML is

    Σ ωᵢ·residualᵢ² + Σ over gaps of ∫f″²/φ + log det − Σ log ωᵢ

The derivative of log det with respect to a gap's log φ is that gap's effective degrees of freedom.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.jit import Floats, entry_point, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    exp2,
    load,
    maximum,
    minimum,
    pointer,
    store,
    view_as,
)
from .information_filter import (
    RESCALE_THRESHOLD,
    STATE_SIZE,
    FilterState,
    Gap,
    InformationMatrix,
    combine_sweeps,
    compute_determinant,
    create_diffuse_state,
    predict_matrix,
    predict_vector,
    scale_matrix,
    scale_vector,
    update_matrix,
    update_vector,
)
from .sweep import leave_one_out

_PRIOR_DF = 0.05  # This keeps the value at a knot unchanged where the data carry no information.

_MAX_ITERATIONS = 30  # This limit applies to each set of knots.
_DEVIANCE_TOLERANCE = 0.2  # A smaller decrease ends the iterations.
_MIN_LOG_NOISE_VARIANCE = -20.0  # Consecutive equal y would otherwise drive it to −∞.
_LOG2_E, _MAX_EXPONENT = 1 / math.log(2), 999.0
# These index the arrays of a table from `allocate_table`. The `DevianceTerms` follow them.
LOG_PROCESS, LOG_NOISE, _OMEGA, _PROCESS_VARIANCE = range(4)


class DevianceTerms(NamedTuple):
    """One value for each row, or for the gap after it."""

    residual_squares: Floats  # ω·residual²
    one_minus_leverage: Floats
    roughness: Floats  # ∫f″²/φ
    df: Floats


def allocate_table(row_count: int) -> Floats:
    """Zeros for `maximise_likelihood`, padded so that lanes may be loaded from any row."""
    return np.zeros((4 + len(DevianceTerms._fields), row_count + WIDTH))


def allocate_workspace(row_count: int) -> Floats:
    """Memory for a forward state at each row, with WIDTH more doubles for alignment."""
    return np.empty(row_count * STATE_SIZE + WIDTH)


@inline
def _normalise_state(state: FilterState) -> FilterState:
    factor = 1.0 / state.matrix.s
    return FilterState(scale_matrix(state.matrix, factor), scale_vector(state.vector, factor))


@entry_point
def maximise_likelihood(
    x: Floats, y: Floats, w: Floats, knot_count: int, noise_knot_count: int, deviance: float,
    table: Floats, workspace: Floats,
) -> float:  # fmt: skip
    """Improve the log variances in `table` by Fellner-Schall steps, and return −2·log REML.

    `deviance` is the result of the last call with this table, or NaN in the first call.
    """
    n, terms = len(x), DevianceTerms(table[4], table[5], table[6], table[7])
    log_process, log_noise = pointer(table[LOG_PROCESS], 0), pointer(table[LOG_NOISE], 0)
    omega, process_variance = table[_OMEGA], table[_PROCESS_VARIANCE]
    for iteration in range(-1 if math.isnan(deviance) else 0, _MAX_ITERATIONS):
        if iteration >= 0:
            _update_log_variance(
                pointer(terms.residual_squares, 0), pointer(terms.one_minus_leverage, 0), n,
                noise_knot_count, 0.0, _MIN_LOG_NOISE_VARIANCE, log_noise, workspace,
            )  # fmt: skip
            _update_log_variance(  # Each gap lies half a rank after its row.
                pointer(terms.roughness, 0), pointer(terms.df, 0), n,
                knot_count, 0.5, -math.inf, log_process, workspace,
            )  # fmt: skip
        for i in range(0, n, WIDTH):
            store(omega, i, _compute_exponentials(-load(log_noise, i)))
            log_mean = (load(log_process, i) + load(log_process, i + 1)) * 0.5
            store(process_variance, i, _compute_exponentials(log_mean))
        previous, deviance = deviance, 0.0
        for i in range(n):
            omega[i], deviance = omega[i] * w[i], deviance + log_noise[i]
        deviance += compute_deviance(x, y, omega, process_variance, terms, workspace)
        if iteration >= 0 and not previous - deviance > _DEVIANCE_TOLERANCE:
            break
    return deviance


@inline
def _compute_exponentials(values: Lanes) -> Lanes:
    return exp2(minimum(maximum(values * _LOG2_E, -_MAX_EXPONENT), _MAX_EXPONENT))


@inner
def compute_deviance(
    x: Floats, y: Floats, omega: Floats, process_variance: Floats, terms: DevianceTerms,
    workspace: Floats,
) -> float:  # fmt: skip
    """Fill in `terms`, and return −2·log REML without its term −Σ log ωᵢ."""
    n, left = len(x), create_diffuse_state(0.0)
    forward_states = view_as(workspace, left)

    # The forward sweep divides a large state by its s, so det = (product of those s)·(final d).
    deviance = 0.0
    for i in range(n):
        gap = Gap(x[min(i + 1, n - 1)] - x[i], process_variance[i])
        forward_states[i] = left
        vector = predict_vector(update_vector(left.vector, left.matrix, omega[i], y[i]), gap)
        matrix = predict_matrix(update_matrix(left.matrix, omega[i]), gap)
        left = FilterState(matrix, vector)
        if matrix.s > RESCALE_THRESHOLD:
            left, deviance = _normalise_state(left), deviance + math.log(matrix.s)
    deviance += math.log(left.matrix.d)

    right = create_diffuse_state(0.0)  # This is the state at row i + 1, from the rows after i.
    for i in range(n - 1, -1, -1):
        left = forward_states[i]
        gap = Gap(x[min(i + 1, n - 1)] - x[i], process_variance[i])
        _, a, b, c, d = right.matrix
        h = gap.length
        g = h * gap.process_variance
        # This is the derivative of `predict_matrix` with respect to log φ.
        sensitivity = InformationMatrix(
            g * (c + h * (b + h / 3 * (a + g * d / 2))),
            g * d,
            g * h * d / 2,
            g * h * h * d / 3,
            0.0,
        )
        right = FilterState(predict_matrix(right.matrix, gap), predict_vector(right.vector, gap))
        residual, _, one_minus_leverage, _ = leave_one_out(left, right, None, omega[i], y[i])

        matrix = update_matrix(left.matrix, omega[i])
        vector = update_vector(left.vector, left.matrix, omega[i], y[i])
        scale = 1.0 / compute_determinant(matrix, right.matrix)
        _, _, second, third = combine_sweeps(vector, matrix, right.vector, right.matrix)
        # Over the gap, f″/φ is linear, from `second` to `second + change`.
        second, change = second * scale, third * scale * h
        terms.residual_squares[i] = omega[i] * residual * residual
        terms.one_minus_leverage[i] = one_minus_leverage
        terms.roughness[i] = g * (second * (second + change) + change * change / 3)
        terms.df[i] = compute_determinant(matrix, sensitivity) * scale
        deviance += terms.residual_squares[i] + terms.roughness[i]

        right = FilterState(
            update_matrix(right.matrix, omega[i]),
            update_vector(right.vector, right.matrix, omega[i], y[i]),
        )
        if right.matrix.s > RESCALE_THRESHOLD:
            right = _normalise_state(right)
    return deviance


@inner
def _update_log_variance(
    squares: Pointer, df: Pointer, n: int, knot_count: int, shift: float, lower_limit: float,
    log_variance: Pointer, workspace: Floats,
) -> None:  # fmt: skip
    """Add the Fellner-Schall step log(Bᵀ·squares/Bᵀ·df) to a log variance, with a `lower_limit`.

    B holds linear B-splines in the rank of the rows, on equally spaced knots. The terms lie `shift`
    ranks after their rows, and `squares` must be divided by the current variance.
    """
    last = knot_count - 1.0
    square_sums, df_sums = pointer(workspace, 0), pointer(workspace, knot_count + 1)
    for k in range(2 * knot_count + 2):
        workspace[k] = _PRIOR_DF
    spacing = last / (n - 1)
    i = 0
    for k in range(knot_count):  # These are the sums over the terms from knot k to the next.
        square_sum = square_moment = df_sum = df_moment = 0.0
        while i < n:
            fraction = min((i + shift) * spacing, last) - k
            if fraction >= 1:
                break
            square_sum += squares[i]
            square_moment += squares[i] * fraction
            df_sum, df_moment, i = df_sum + df[i], df_moment + df[i] * fraction, i + 1
        square_sums[k] += square_sum - square_moment
        square_sums[k + 1] += square_moment
        df_sums[k] += df_sum - df_moment
        df_sums[k + 1] += df_moment
    steps = square_sums
    for k in range(knot_count + 1):
        steps[k] = math.log(square_sums[k] / df_sums[k])
    for i in range(n):
        k = int(i * spacing)
        step = steps[k] + (steps[k + 1] - steps[k]) * (i * spacing - k)
        log_variance[i] = max(log_variance[i] + step, lower_limit)
