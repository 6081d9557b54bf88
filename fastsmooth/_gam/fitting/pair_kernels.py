"""The part of REML's search that involves the angles of `rotation.py`.

An angle has the index j among REML's parameters, and its pair's log λ₁ and log λ₂ precede it.
"""

import math

from ..._runtime.jit import inline, inner
from ..._runtime.lanes import Pointer, pointer
from .block_kernels import Levels

# REML's parameter is α over this unit, so that its longest step and its tolerance suit log λ too.
ANGLE_UNIT = 0.25


@inline
def _read_pair(levels: Levels, index: int) -> tuple[int, int, int, int]:
    pair = pointer(levels.pairs, 4 * index)
    return pair[0], pair[1], pair[2], pair[3]


@inner
def set_pair_ranges(levels: Levels, lower: Pointer, start: Pointer, upper: Pointer) -> None:
    """Leave each angle unbounded, with a start of 0."""
    for index in range(len(levels.pairs)):
        j = _read_pair(levels, index)[3]
        lower[j], start[j], upper[j] = -math.inf, 0.0, math.inf
        # The bounds differ, because two equal λ would hide the gradient in the angle.
        upper[j - 2] = max(upper[j - 2], upper[j - 1])
        upper[j - 1] = upper[j - 2] + 1


@inner
def _rotate_values(
    values: Pointer, gap: int, stride: int, count: int, turn: tuple[float, float]
) -> None:
    """Rotate `count` pairs of values that are `gap` apart. `turn` is the cosine and the sine."""
    for n in range(count):
        pair = pointer(values, n * stride)
        first, second = pair[0], pair[gap]
        pair[0], pair[gap] = turn[0] * first + turn[1] * second, turn[0] * second - turn[1] * first


@inner
def rotate_pairs(
    levels: Levels, log_lam: Pointer, gram: Pointer, vectors: Pointer, vector_count: int
) -> None:
    """Rotate G and some `vectors` in place, from `levels.angles` to the angles in `log_lam`."""
    row_count, size = levels.cross.shape
    angles = pointer(levels.angles, 0)
    for index in range(len(levels.pairs)):
        start, stop, stride, j = _read_pair(levels, index)
        change, angles[j] = ANGLE_UNIT * (log_lam[j] - angles[j]), log_lam[j]
        if not change:
            continue
        turn = math.cos(change), math.sin(change)
        for i in range(start, stop, stride):
            _rotate_values(pointer(vectors, i), 1, size + row_count, vector_count, turn)
            if i < size:
                _rotate_values(pointer(gram, i * size), size, 1, size, turn)
                _rotate_values(pointer(gram, i), 1, size, size, turn)
                _rotate_values(pointer(levels.cross, i), 1, size, row_count, turn)
            else:
                block = pointer(levels.blocks, (i - size) * stride)
                _rotate_values(block, stride, 1, stride, turn)
                _rotate_values(block, 1, stride, stride, turn)
                _rotate_values(pointer(levels.cross, (i - size) * size), size, 1, size, turn)


@inner
def apply_couplings(levels: Levels, lam: Pointer, vector: Pointer, out: Pointer) -> None:
    """Write Sⱼ·vector to row j of `out`, where Sⱼ is the derivative of S in the angle j."""
    row_count, size = levels.cross.shape
    for index in range(len(levels.pairs)):
        start, stop, stride, j = _read_pair(levels, index)
        coupling, row = ANGLE_UNIT * (lam[j - 2] - lam[j - 1]), pointer(out, j * (size + row_count))
        pointer(levels.couplings, 0)[j] = coupling
        for i in range(start, stop, stride):
            row[i], row[i + 1] = coupling * vector[i + 1], coupling * vector[i]


@inner
def add_angle_derivatives(
    levels: Levels, lam: Pointer, inverse: Pointer, beta: Pointer, weighted: Pointer,
    gradient: Pointer, hessian: Pointer,
) -> None:  # fmt: skip
    """Add the first and second derivatives of tr(M·S) that involve an angle.

    M = uβᵀ + V is the gradient of the objective in the rotated S, where u is `weighted`.
    """
    size, count = levels.cross.shape[1], len(levels.angles)
    for index in range(len(levels.pairs)):
        start, stop, stride, j = _read_pair(levels, index)
        coupled = difference = 0.0  # These sum M₁₂ + M₂₁ and M₂₂ − M₁₁ over the levels.
        for i in range(start, stop, stride):
            block, pitch = pointer(inverse, i * (size + 1)), size
            if i >= size:
                block, pitch = pointer(levels.level_blocks, (i - size) * stride), stride
            coupled += weighted[i] * beta[i + 1] + weighted[i + 1] * beta[i] + 2 * block[1]
            difference += weighted[i + 1] * beta[i + 1] - weighted[i] * beta[i]
            difference += block[pitch + 1] - block[0]
        for k in range(j - 2, j):
            mixed = ANGLE_UNIT * coupled * (lam[k] if k == j - 2 else -lam[k])
            gradient[j] += mixed
            hessian[j * count + k] += mixed
            hessian[k * count + j] += mixed
        hessian[j * count + j] += 2 * ANGLE_UNIT * levels.couplings[j] * difference
