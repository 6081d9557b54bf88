"""Dense vectors and symmetric matrices inside compiled code. In plain code:

    matrix[:] = np.linalg.inv(matrix)       # invert_positive_definite
    out[:] = vector @ matrix                # multiply_symmetric
    out[:] = T.T @ (M + M.T) @ T            # transform_symmetric

Up to 300 parameters, LAPACK's inverse takes twice as long as this one. At 1,000 they are level.
"""

import math

from ..._runtime.jit import Floats, Ints, entry_point, inner
from ..._runtime.lanes import WIDTH, Pointer, load, pointer, reduce_sum, splat, stack_floats, store
from ..._runtime.lapack import add_product, transpose_matrix, view_matrix

_MAX_PANEL_ROWS = 32  # At 2,000 columns, these fill the L2 cache.
_STRIP_COLUMNS = 128  # This many columns of a panel fit in the L1 cache.


@inner
def clear_values(values: Pointer, size: int) -> None:
    for i in range(size):
        values[i] = 0.0


@inner
def add_multiple(factor: float, source: Pointer, out: Pointer, size: int) -> None:
    """Add factor·source to `out`."""
    vectorised = size & -WIDTH
    for i in range(0, vectorised, WIDTH):
        store(out, i, load(out, i) + factor * load(source, i))
    for i in range(size & (WIDTH - 1)):
        out[vectorised + i] += factor * source[vectorised + i]


@inner
def compute_dot(first: Pointer, second: Pointer, size: int) -> float:
    partial_sums, vectorised = splat(0.0), size & -WIDTH
    for i in range(0, vectorised, WIDTH):
        partial_sums += load(first, i) * load(second, i)
    total = reduce_sum(partial_sums)
    for i in range(vectorised, size):
        total += first[i] * second[i]
    return total


@inner
def multiply_symmetric(matrix: Pointer, vector: Pointer, out: Pointer, size: int) -> None:
    """Write matrix·vector to `out`. The zeros of `vector` cost nothing."""
    clear_values(out, size)
    for i in range(size):
        if vector[i]:
            add_multiple(vector[i], pointer(matrix, i * size), out, size)


def count_inversion_workspace(size: int) -> int:
    """Return the length of the workspace that `invert_positive_definite` needs."""
    return (size + WIDTH + _MAX_PANEL_ROWS) * (size + 2 * WIDTH)


@inner
def _subtract_panel(lower: Pointer, panel: Pointer, depth: int, size: int, pitch: int) -> None:
    """Subtract panelᵀ·panel from a lower triangle, in tiles that stay in the registers."""
    for first in range(0, size, _STRIP_COLUMNS):
        for i in range(first, size, 4):
            for j in range(first, min(first + _STRIP_COLUMNS, i + 1), WIDTH):
                tile = pointer(lower, i * pitch + j)
                a, b = load(tile, 0), load(tile, pitch)
                c, d = load(tile, 2 * pitch), load(tile, 3 * pitch)
                for r in range(depth):
                    factors, row = pointer(panel, r * pitch + i), load(panel, r * pitch + j)
                    a -= factors[0] * row
                    b -= factors[1] * row
                    c -= factors[2] * row
                    d -= factors[3] * row
                store(tile, 0, a)
                store(tile, pitch, b)
                store(tile, 2 * pitch, c)
                store(tile, 3 * pitch, d)


@inner
def invert_positive_definite(matrix: Pointer, size: int, workspace: Pointer) -> float:
    """Invert `matrix` in place. Return its log determinant, or NaN if it is not positive definite.

    This is the symmetric sweep operator, which does the arithmetic of Cholesky's inverse in one
    loop. To sweep A on the pivot d = Aₖₖ, copy row k to u, set uₖ to −1, clear row and column k,
    and subtract uuᵀ/d. After all sweeps, A is −A⁻¹. The rows u/√d wait in a panel, and are
    subtracted together.
    """
    pitch = (size + WIDTH - 1) & -WIDTH | WIDTH  # An odd multiple spreads a column over the cache.
    panel, lower = workspace, pointer(workspace, _MAX_PANEL_ROWS * pitch)
    clear_values(lower, (size + 3) * pitch)
    for i in range(size):
        add_multiple(1.0, pointer(matrix, i * size), pointer(lower, i * pitch), i + 1)

    factors, max_depth = stack_floats(_MAX_PANEL_ROWS), min(8 + (size >> 4), _MAX_PANEL_ROWS)
    log_det, depth = 0.0, 0
    for k in range(size):
        u, pivot = pointer(panel, depth * pitch), lower[k * pitch + k]
        for j in range(0, pitch, WIDTH):
            store(u, j, load(lower, k * pitch + j))
            store(lower, k * pitch + j, splat(0.0))
        for i in range(k + 1, size):
            u[i], lower[i * pitch + k] = lower[i * pitch + k], 0.0
        u[k] = -1.0
        for r in range(depth):
            factors[r], panel[r * pitch + k] = panel[r * pitch + k], 0.0
            pivot -= factors[r] * factors[r]
        if not pivot > 0:
            return math.nan
        log_det += math.log(pivot)
        scale = 1 / math.sqrt(pivot)
        for j in range(0, pitch, WIDTH):
            row = load(u, j)
            for r in range(depth):
                row -= factors[r] * load(panel, r * pitch + j)
            store(u, j, scale * row)
        depth += 1
        if depth == max_depth or k == size - 1:
            _subtract_panel(lower, panel, depth, size, pitch)
            depth = 0

    for i in range(size):
        for j in range(i + 1):
            matrix[i * size + j] = matrix[j * size + i] = -lower[i * pitch + j]
    return log_det


@inner
def _add_block_products(
    routines: Pointer, transform: Floats, source: Pointer, pitch: int, width: int, out: Pointer
) -> None:
    """Add (source·T)ᵀ to `out`, where `source` has `width` rows. T has a few dense blocks.

    A block is a run of rows of T, with the columns from `first` to `stop` that hold its non-zeros.
    Small blocks are joined if their columns are adjacent.
    """
    row_count, column_count = transform.shape
    top, first, stop = 0, column_count, 0
    for i in range(row_count + 1):
        row, left, right = pointer(transform, i * column_count), 0, column_count * (i < row_count)
        while left < right and not row[left]:
            left += 1
        while left < right and not row[right - 1]:
            right -= 1
        gap = max(left - stop, first - right) if left < right and first < stop else -1
        if i == row_count or gap >= (0 if i - top >= WIDTH else 1):
            block = pointer(transform, top * column_count + first)
            add_product(
                routines,
                1.0,
                transpose_matrix(view_matrix(block, i - top, stop - first, column_count)),
                transpose_matrix(view_matrix(pointer(source, top), width, i - top, pitch)),
                view_matrix(pointer(out, first * width), max(stop - first, 0), width, width),
            )
            top, first, stop = i, column_count, 0
        if left < right:
            first, stop = min(first, left), max(stop, right)


@entry_point
def transform_symmetric(
    routines: Ints, transform: Floats, half: Floats, factor: float, out: Floats, workspace: Floats
) -> None:
    """Write factor·Tᵀ(M + Mᵀ)T to the top left of `out`, where M is the top left of `half`.

    T is `transform`, which is block-diagonal but for the order of its blocks. `workspace` holds
    zeros, as many as T and the result have entries together.
    """
    row_count, size = transform.shape
    left, whole = pointer(workspace, 0), pointer(workspace, row_count * size)
    addresses = pointer(routines, 0)
    _add_block_products(addresses, transform, pointer(half, 0), half.shape[1], row_count, left)
    _add_block_products(addresses, transform, left, row_count, size, whole)
    for i in range(size):
        row = pointer(out, i * out.shape[1])
        for j in range(size):
            row[j] = factor * (whole[i * size + j] + whole[j * size + i])
