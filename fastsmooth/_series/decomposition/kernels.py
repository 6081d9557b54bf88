"""The structural model's pass of the square-root filter, and the smoother that replays it.

The state is θ = (AR(1) noise, level, slope, the seasons' amplitudes). Its table of equations and
its measurement update are those of the spline's `square_root_filter`:

    for node in nodes:
        for j in the components that change before this node:
            add_disturbance(state, j)
        add_equation(state, noise + level + design[node] @ amplitudes = y[node])

Each change leaves one equation that gives the component's old value from the new state,

    θⱼ ← c·θ + z + e,    Var e = v.

Row r of the *tape* holds (c, z, v), and `targets[r]` is j. Replaying the tape backwards gives the
posterior means and covariances, and the e are the independent errors of the covariance factor.

A disturbance of an amplitude costs as much as a row does. So the amplitudes take turns: one of them
changes at each half-integer time, by the drift that it has accumulated since its last turn.
"""

import math
from typing import Any

from ..._runtime.jit import Floats, Ints, dispatch_on_none, entry_point, inline, inner
from ..._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    exp2,
    get_lane,
    load,
    maximum,
    pointer,
    splat,
    store,
    view_as,
)
from ..._smoothers.spline.kernels.square_root_filter import (
    add_equation,
    get_equation,
    get_state_size,
)

NOISE, LEVEL, SLOPE, FIRST_AMPLITUDE = range(4)
TAPE_ROWS_PER_GAP = 4  # The amplitudes' turns add to these.
DIFFUSE_VARIANCE = 1e60  # This is the prior variance of the level and of the slope.
# These index `variances`. The amplitudes' prior variances follow, and then their drifts.
_WHITE, _AR_INNOVATION, _LEVEL_DRIFT, _SLOPE_DRIFT, _AR_TIME, _FIRST_PRIOR = range(6)
_MIN_LOG2_CORRELATION = -22.0  # The tape divides by the correlation across a gap.
_LOG2_E = math.log2(math.e)

# Without a tape, the filter computes in lanes, for eight sets of variances. With one, it computes
# in scalars, for the first set. A `Value` is one or the other.
type Value = Any
type Tape = tuple[Floats, Ints] | None  # These are the rows and their targets.


@inline
def _keep_lanes(tape: Tape, lanes: Lanes) -> Value:
    return lanes


@inline
def _get_first_lane(tape: Tape, lanes: Lanes) -> Value:
    return get_lane(lanes, 0)


@inline
def _store_lanes(tape: Tape, target: Floats, index: int, value: Value) -> None:
    store(target, WIDTH * index, value)


@inline
def _store_scalar(tape: Tape, target: Floats, index: int, value: Value) -> None:
    pointer(target, index)[0] = value


@inline
def _skip_row(
    tape: Tape, row: int, j: int, pivot: Pointer, scale: Value, slope_coefficient: float
) -> None:
    pass


@inline
def _write_row(
    tape: Any, row: int, j: int, pivot: Pointer, scale: Value, slope_coefficient: float
) -> None:
    """Write θⱼ ← scale·(θⱼ − w) + slope_coefficient·slope, where `pivot` is the equation of w."""
    rows, targets = tape
    order = rows.shape[1] - 2
    coefficients, targets[row] = pointer(rows, row * (order + 2)), j
    for k in range(order):
        coefficients[k] = scale * pivot[k]
    coefficients[j] += scale
    coefficients[SLOPE] += slope_coefficient
    coefficients[order] = -scale * pivot[order]
    coefficients[order + 1] = scale * scale * pivot[order + 1]


_to_value = dispatch_on_none(_keep_lanes, _get_first_lane)
_store_value = dispatch_on_none(_store_lanes, _store_scalar)
_record_row = dispatch_on_none(_skip_row, _write_row)


@inline
def _fill_values(values: Pointer, count: int, value: Value) -> None:
    for k in range(count):
        values[k] = value


@inner
def _add_disturbance(order: int, state: Pointer, j: int, variance: Value, pivot: Pointer) -> None:
    """Add w, of this `variance`, to θⱼ. Write w + Σ pivot[k]·θₖ = pivot[order] + e, and then Var e.

    Equations 0 to j contain −w. The rotations of `add_equation` eliminate it, from the last of them
    to the first, which keeps the table triangular.
    """
    zero = 0.0 * variance
    _fill_values(pivot, order + 1, zero)
    for i in range(j, -1, -1):
        equation = get_equation(order, state, i)
        coefficient = zero - 1.0 if i == j else -equation[j]
        covariance = variance * coefficient
        total_variance = equation[i] + covariance * coefficient
        inverse = 1.0 / total_variance
        retained, gain = equation[i] * inverse, covariance * inverse
        equation[i], pivot[i] = total_variance, gain
        variance *= retained
        for k in range(i + 1, order + 1):
            previous = pivot[k]
            pivot[k] = retained * previous + gain * equation[k]
            equation[k] -= coefficient * previous
    pivot[order + 1] = variance


@inline
def _advance_level(order: int, state: Pointer, gap: float) -> None:
    """Restate the equations for level + gap·slope."""
    noise_equation = get_equation(order, state, NOISE)
    noise_equation[SLOPE] -= gap * noise_equation[LEVEL]
    get_equation(order, state, LEVEL)[SLOPE] -= gap


@inline
def _compute_noise_step(variances: Floats, gap: float) -> tuple[Lanes, Lanes]:
    """Return the AR(1) noise's correlation across `gap`, and the variance that the gap adds."""
    rate = -_LOG2_E / load(variances, WIDTH * _AR_TIME)
    correlation = exp2(maximum(rate * gap, _MIN_LOG2_CORRELATION))
    fraction = maximum(1.0 - correlation * correlation, 0.0) / (1.0 - exp2(2.0 * rate))
    return correlation, load(variances, WIDTH * _AR_INNOVATION) * fraction


@inline
def _predict_trend_and_noise(
    tape: Tape, row: int, order: int, state: Pointer, variances: Floats, gap: float, pivot: Pointer
) -> None:
    """Move the noise, the level and the slope across a gap, and write four rows of the tape.

    An integrated random walk is exact if the slope changes halfway and the level by gap³/12 more.
    """
    correlations, noise_variances = _compute_noise_step(variances, gap)
    correlation, equation = _to_value(tape, correlations), get_equation(order, state, NOISE)
    equation[NOISE] *= correlation * correlation
    for k in range(NOISE + 1, order + 1):
        equation[k] *= correlation
    _add_disturbance(order, state, NOISE, _to_value(tape, noise_variances), pivot)
    _record_row(tape, row, NOISE, pivot, 1.0 / correlation, 0.0)

    slope_variance = load(variances, WIDTH * _SLOPE_DRIFT) * gap
    _advance_level(order, state, gap / 2)
    _fill_values(pivot, order + 2, 0.0 * correlation)
    _record_row(tape, row + 1, LEVEL, pivot, 1.0, -gap / 2)
    _add_disturbance(order, state, SLOPE, _to_value(tape, slope_variance), pivot)
    _record_row(tape, row + 2, SLOPE, pivot, 1.0, 0.0)

    level_variance = (load(variances, WIDTH * _LEVEL_DRIFT) + slope_variance * (gap / 12)) * gap
    _advance_level(order, state, gap / 2)
    _add_disturbance(order, state, LEVEL, _to_value(tape, level_variance), pivot)
    _record_row(tape, row + 3, LEVEL, pivot, 1.0, -gap / 2)


@entry_point
def filter_nodes(
    tape: Tape, times: Floats, y: Floats, w: Floats, design: Floats, variances: Floats,
    workspace: Floats, innovations: Floats,
) -> None:  # fmt: skip
    """Write the (2, nodes, lanes) `innovations` and their variances, except where w is 0."""
    amplitude_count = design.shape[1]
    order, one = FIRST_AMPLITUDE + amplitude_count, _to_value(tape, splat(1.0))
    state = view_as(workspace, one)
    new = pointer(state, get_state_size(order))
    _fill_values(state, get_state_size(order), 0.0 * one)
    for j in range(order):
        get_equation(order, state, j)[j] = DIFFUSE_VARIANCE * one
    state[NOISE] = _to_value(tape, _compute_noise_step(variances, math.inf)[1])
    row, has_prior = 0, False
    for node in range(len(times)):
        if node:
            gap = times[node] - times[node - 1]
            _predict_trend_and_noise(tape, row, order, state, variances, gap, new)
            row += TAPE_ROWS_PER_GAP
            first, last = math.floor(times[node - 1] + 0.5) + 1, math.floor(times[node] + 0.5)
            for turn in range(first, min(last + 1, first + amplitude_count)):
                index = turn % amplitude_count
                duration = float(amplitude_count * ((last - turn) // amplitude_count + 1))
                drift = load(variances, WIDTH * (_FIRST_PRIOR + amplitude_count + index))
                j = FIRST_AMPLITUDE + index
                _add_disturbance(order, state, j, _to_value(tape, drift * duration), new)
                _record_row(tape, row, j, new, 1.0, 0.0)
                row += 1
        if w[node] > 0:
            for index in range(amplitude_count):
                j = FIRST_AMPLITUDE + index
                new[j] = design[node, index] * one
                if not has_prior:  # The prior holds at the first row, whatever nodes precede it.
                    prior = load(variances, WIDTH * (_FIRST_PRIOR + index))
                    get_equation(order, state, j)[j] = _to_value(tape, prior)
            has_prior = True
            new[NOISE], new[LEVEL], new[SLOPE], new[order] = one, one, 0.0 * one, y[node] * one
            white = _to_value(tape, load(variances, WIDTH * _WHITE)) * (1 / w[node])
            innovation, variance = add_equation(order, state, new, white, 0)
            _store_value(tape, innovations, node, innovation)
            _store_value(tape, innovations, len(times) + node, variance)
    for j in range(order):  # The tape ends with the back substitution of the final state.
        equation = get_equation(order, state, j)
        _fill_values(new, j, 0.0 * one)
        for k in range(j + 1, order + 1):
            new[k] = equation[k]
        new[j], new[order + 1] = -one, equation[j]
        _record_row(tape, row + j, j, new, -1.0, 0.0)


@entry_point
def smooth_means(tape: Floats, targets: Ints, bounds: Ints, states: Floats) -> None:
    """Write each node's posterior mean to the zeroed `states`. `bounds` splits the tape by node."""
    node_count, order = states.shape
    for node in range(node_count - 1, -1, -1):
        theta = pointer(states, node * order)
        if node + 1 < node_count:
            for k in range(order):
                theta[k] = theta[order + k]
        for row in range(bounds[node + 1] - 1, bounds[node] - 1, -1):
            coefficients = pointer(tape, row * (order + 2))
            total = coefficients[order]
            for k in range(order):
                total += coefficients[k] * theta[k]
            theta[targets[row]] = total


@inner
def _multiply_symmetric(order: int, matrix: Pointer, vector: Pointer, product: Pointer) -> float:
    """Write matrix·vector to `product`, and return vectorᵀ·matrix·vector."""
    for k in range(order):
        product[k] = 0.0
    for i in range(order):
        coefficient = vector[i]
        if coefficient != 0:
            for k in range(order):
                product[k] += coefficient * matrix[i * order + k]
    total = 0.0
    for k in range(order):
        total += vector[k] * product[k]
    return total


@entry_point
def smooth_variances(
    tape: Floats, targets: Ints, bounds: Ints, design: Floats, workspace: Floats, moments: Floats
) -> None:
    """Write the (3, nodes) variance of the curve, its covariance with the noise, and the noise's.

    The curve is the level plus the seasons. `workspace` holds (order + 2, order) zeros.
    """
    order = workspace.shape[1]
    covariance, product = pointer(workspace, 0), pointer(workspace, order * order)
    loadings = pointer(product, order)
    loadings[LEVEL] = 1.0
    for node in range(len(design) - 1, -1, -1):
        for row in range(bounds[node + 1] - 1, bounds[node] - 1, -1):
            coefficients, j = pointer(tape, row * (order + 2)), targets[row]
            variance = _multiply_symmetric(order, covariance, coefficients, product)
            product[j] = variance + coefficients[order + 1]
            for k in range(order):
                covariance[j * order + k] = covariance[k * order + j] = product[k]
        for k in range(FIRST_AMPLITUDE, order):
            loadings[k] = design[node, k - FIRST_AMPLITUDE]
        moments[0, node] = _multiply_symmetric(order, covariance, loadings, product)
        moments[1, node], moments[2, node] = product[NOISE], covariance[NOISE]


@entry_point
def propagate_loadings(
    tape: Floats, targets: Ints, starts: Ints, loadings: Floats, factor: Floats
) -> None:
    """Write the covariance factor, which starts as zeros and has a column per row of the tape.

    Point i is loadings[i, 0]·θ at the node whose rows start at starts[i, 0], plus loadings[i, 1]·θ
    at a later one whose rows start at starts[i, 1]. `loadings` is overwritten.
    """
    order = loadings.shape[2]
    for i in range(len(factor)):
        current = pointer(loadings, 2 * order * i)
        for row in range(starts[i, 0], len(targets)):
            if row == starts[i, 1]:
                for k in range(order):
                    current[k] += current[order + k]
            coefficients, j = pointer(tape, row * (order + 2)), targets[row]
            weight, current[j] = current[j], 0.0
            factor[i, row] = weight * math.sqrt(coefficients[order + 1])
            for k in range(order):
                current[k] += weight * coefficients[k]
