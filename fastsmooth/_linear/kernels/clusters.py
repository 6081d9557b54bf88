"""The singular value decomposition of each cluster's rows of Q, by one-sided Jacobi rotations.

    U, s, Vt = svd(Q[cluster], full_matrices=False)
    rows = U.T @ Q[cluster]   # Row i is sᵢvᵢᵀ.
    score = rows.T @ (U.T @ e[cluster] / sqrt(1 - s**2))

Most clusters are small, and LAPACK's overhead on each is several times the cost of this.
"""

import math

from ..._runtime.jit import Floats, Ints, entry_point, inline
from ..._runtime.lanes import (
    WIDTH,
    Pointer,
    load,
    pointer,
    reduce_sum,
    splat,
    store,
)
from .qr import TILE, factorise_strided

_MAX_LEVERAGE = 1 - 1e-8  # Beyond this, one cluster alone determines a direction.
# The products of rows are entries of the hat matrix, and only I − H matters, so this is absolute.
_ORTHOGONALITY_TOLERANCE = 1e-15
_MAX_SWEEPS = 40  # Convergence is quadratic, and takes about ten sweeps for hundreds of rows.


@inline
def _compute_products(a: Pointer, b: Pointer, width: int) -> tuple[float, float, float]:
    """Return a·a, b·b and a·b."""
    aa = bb = ab = splat(0.0)
    for i in range(0, width, WIDTH):
        u, v = load(a, i), load(b, i)
        aa, bb, ab = aa + u * u, bb + v * v, ab + u * v
    return reduce_sum(aa), reduce_sum(bb), reduce_sum(ab)


@inline
def _orthogonalise_rows(rows: Pointer, residuals: Pointer, row_count: int, width: int) -> None:
    """Rotate pairs of rows, together with their residuals, until all are orthogonal.

    The pairs of one mask share no row, so the processor overlaps their rotations.
    """
    mask_count = 1
    while mask_count < row_count:
        mask_count *= 2
    for _ in range(_MAX_SWEEPS):
        is_orthogonal = True
        for mask in range(1, mask_count):
            for first in range(row_count):
                second = first ^ mask
                if not first < second < row_count:
                    continue
                a, b = pointer(rows, first * width), pointer(rows, second * width)
                aa, bb, ab = _compute_products(a, b, width)
                if abs(ab) <= _ORTHOGONALITY_TOLERANCE:
                    continue
                is_orthogonal = False
                # The sine and the cosine of the smaller angle are in the ratio of ab to `adjacent`.
                half_difference = (bb - aa) / 2
                radius = math.sqrt(half_difference * half_difference + ab * ab)
                adjacent = abs(half_difference) + radius
                scale = 1 / math.sqrt(2 * radius * adjacent)
                cosine, sine = adjacent * scale, (ab if bb >= aa else -ab) * scale
                for i in range(0, width, WIDTH):
                    u, v = load(a, i), load(b, i)
                    store(a, i, cosine * u - sine * v)
                    store(b, i, sine * u + cosine * v)
                e, f = residuals[first], residuals[second]
                residuals[first] = cosine * e - sine * f
                residuals[second] = sine * e + cosine * f
        if is_orthogonal:
            return


@entry_point
def weight_columns(rows: Ints, w: Floats, residuals: Floats, columns: Floats) -> None:
    """Append ``residuals[rows]`` as the last of the (q, m) `columns`, and multiply all by √w."""
    q, m = columns.shape
    last = pointer(columns, (q - 1) * m)
    for i in range(m):
        last[i] = math.sqrt(w[rows[i]])
    for j in range(q - 1):
        column = pointer(columns, j * m)
        for i in range(m):
            column[i] *= last[i]
    for i in range(m):
        last[i] *= residuals[rows[i]]


@entry_point
def count_singular_values(bounds: Ints, p: int, row_bounds: Ints) -> int:
    """Fill the `row_bounds` of `decompose_clusters`, and return their last."""
    row_bounds[0] = total = 0
    for g in range(1, len(bounds)):
        row_bounds[g] = total = total + min(bounds[g] - bounds[g - 1], p)
    return total


@entry_point
def decompose_clusters(
    start: int, stop: int, step: int, columns: Floats, bounds: Ints, row_bounds: Ints,
    workspace: Floats, rows: Floats, inflations: Floats, scores: Floats,
) -> None:  # fmt: skip
    """Decompose each cluster g, which is ``columns[:, bounds[g]:bounds[g + 1]]`` of [Q, e]ᵀ.

    It fills `rows` and `inflations` from ``row_bounds[g]`` on, for min(size, p) singular values,
    and ``scores[g]``. `rows` is padded to whole lanes. It and `scores` hold zeros on entry.
    `workspace` has q·(q + TILE) entries for each thread, where q = p + 1.
    """
    (q, n), width = columns.shape, rows.shape[1]
    p = q - 1
    r_factor = pointer(workspace, start % step * q * (q + TILE))
    tile = residuals = pointer(r_factor, q * q)  # They are never in use together.
    for g in range(start, stop, step):
        size, row_count = bounds[g + 1] - bounds[g], row_bounds[g + 1] - row_bounds[g]
        source, row_stride, column_stride = pointer(columns, bounds[g]), 1, n
        if size > p:  # The R factor has the same s, V and Uᵀe, in fewer rows.
            factorise_strided(source, row_stride, column_stride, size, q, r_factor, tile)
            source, row_stride, column_stride = r_factor, q, 1
        block, score = pointer(rows, row_bounds[g] * width), pointer(scores, g * p)
        for i in range(row_count):
            residuals[i] = source[i * row_stride + p * column_stride]
            for j in range(p):
                block[i * width + j] = source[i * row_stride + j * column_stride]
        _orthogonalise_rows(block, residuals, row_count, width)
        for i in range(row_count):
            row = pointer(block, i * width)
            leverage = _compute_products(row, row, width)[0]
            inflation = 1 / (1 - leverage) if leverage < _MAX_LEVERAGE else 0.0
            inflations[row_bounds[g] + i] = inflation
            component = residuals[i] * math.sqrt(inflation)
            for j in range(p):
                score[j] += component * row[j]
