"""The part of REML's algebra that involves the levels of random terms. In plain code:

    out[i] = blocks[i] @ values[i]                                      # apply_blocks
    block_inverse[i] = np.linalg.inv(blocks[i] + np.diag(penalty[i]))   # eliminate_levels
    elimination[i] = block_inverse[i] @ cross[i]

The notation is that of `elimination.py`: V = U·D·Uᵀ + diag(0, B), with U = [I; −E]. A vector has
the p dense parameters first. A model without such levels compiles none of this.
"""

import math
from typing import NamedTuple

from ..._runtime.jit import Floats, Ints, entry_point, inline, inner
from ..._runtime.lanes import WIDTH, Pointer, lane_indices, load, load_where, pointer, store
from ..._runtime.lapack import Matrix, add_product, transpose_matrix, view_matrix
from .dense_kernels import add_multiple, clear_values, compute_dot

TILE_LEVELS = 128  # The rows of this many levels stay in the cache between their products.


class Levels(NamedTuple):
    """The arrays for the eliminated levels and the correlated pairs, of which either may be absent.

    A penalty Sⱼ is *general* unless it is diagonal and applies to dense parameters. The `entries`
    list the non-zeros of general penalties, which repeat along the diagonal for each level.
    """

    routines: Ints
    cross: Floats  # This and `blocks` are parts of G.
    blocks: Floats
    elimination: Floats  # E
    block_inverse: Floats  # B
    level_blocks: Floats  # the diagonal blocks of V
    reduction: Floats  # −Eᵀ·cross
    log_det: Floats  # Its one entry is that of the blocks of H.
    eliminated_log_lam: Floats  # the ρ of E, B, `reduction` and `log_det`
    loadings: Floats  # E·D, for one tile of levels
    identity: Floats  # of the size of a block
    factor: Floats  # the workspace for one block, followed by `WIDTH` numbers for each of its rows
    general: Ints  # the index j of each general penalty
    products: Floats  # UᵀSⱼU·D for each general penalty
    entries: Ints  # Each row has an index in `general`, a row, a column, a stop and a stride.
    pairs: Ints  # Each row has the start, stop and stride of a `CorrelatedPair`, and its angle's j.
    angles: Floats  # by which G has been rotated, at each angle's j
    couplings: Floats  # the non-zero of Sⱼ, at each angle's j


@inline
def _apply_block(block: Pointer, size: int, right: Pointer, out: Pointer, width: int) -> None:
    for a in range(size):
        for j in range(width):
            total = 0.0
            for b in range(size):
                total += block[a * size + b] * right[b * width + j]
            out[a * width + j] = total


@entry_point
def apply_blocks(blocks: Floats, values: Floats, out: Floats) -> None:
    """Multiply each level's rows of `values` by its block. A single block serves every level."""
    size, width = blocks.shape[1], values.shape[1]
    stride = size * size if len(blocks) > 1 else 0
    for level in range(len(values) // size):
        block, start = pointer(blocks, level * stride), level * size * width
        if size == 2:  # A constant size unrolls the loops.
            _apply_block(block, 2, pointer(values, start), pointer(out, start), width)
        else:
            _apply_block(block, size, pointer(values, start), pointer(out, start), width)


@inline
def _view_rows(rows: Floats) -> Matrix:
    return view_matrix(pointer(rows, 0), len(rows), rows.shape[1], rows.shape[1])


@inline
def _view_levels(rows: Floats, size: int, first: int, count: int) -> Matrix:
    """Return the rows of `count` levels from `first` on. Each level has `size` rows."""
    width = rows.shape[1]
    return view_matrix(pointer(rows, first * size * width), count * size, width, width)


@inner
def _add_block_products(blocks: Floats, vector: Pointer, out: Pointer) -> None:
    """Add diag(blocks)·vector to `out`."""
    size = blocks.shape[1]
    for start in range(0, len(blocks) * size, size):
        for a in range(start, start + size):
            row, total = pointer(blocks, a * size), out[a]
            for b in range(size):
                total += row[b] * vector[start + b]
            out[a] = total


@inner
def copy_block_diagonals(blocks: Floats, out: Pointer) -> None:
    size = blocks.shape[1]
    for start in range(0, len(blocks) * size, size):
        for a in range(size):
            out[start + a] = pointer(blocks, (start + a) * size)[a]


@inline
def _factor_block(block: Pointer, penalty: Pointer, size: int, factor: Pointer) -> float:
    """Factor block + diag(penalty) as LDLᵀ. Return its log determinant, or NaN unless D > 0.

    `factor` gets L below its diagonal, D⁻¹ on it, and DLᵀ above it.
    """
    log_det = 0.0
    for b in range(size):
        for a in range(b, size):
            value = block[a * size + b] + (penalty[a] if a == b else 0.0)
            for c in range(b):
                value -= factor[a * size + c] * factor[c * size + b]
            if a > b:
                factor[a * size + b], factor[b * size + a] = value * factor[b * size + b], value
            elif value > 0:
                factor[b * size + b] = 1 / value
                log_det += math.log(value)
            else:
                return math.nan
    return log_det


@inner
def _solve_block(factor: Pointer, size: int, values: Pointer, out: Pointer, width: int) -> None:
    """Write (LDLᵀ)⁻¹ times the `width` columns of `values` to `out`, `WIDTH` columns at a time."""
    rows = pointer(factor, size * size)
    for j in range(0, width, WIDTH):
        is_column = lane_indices() < width - j
        for a in range(size):
            row = load_where(is_column, values, a * width + j, 0.0)
            for b in range(a):
                row -= factor[a * size + b] * load(rows, b * WIDTH)
            store(rows, a * WIDTH, row)
        for a in range(size - 1, -1, -1):
            row = factor[a * size + a] * load(rows, a * WIDTH)
            for b in range(size - 1, a, -1):
                row -= factor[b * size + a] * load(rows, b * WIDTH)
            store(rows, a * WIDTH, row)
        for a in range(size):
            if j + WIDTH <= width:
                store(out, a * width + j, load(rows, a * WIDTH))
            else:
                for lane in range(width & (WIDTH - 1)):
                    out[a * width + j + lane] = rows[a * WIDTH + lane]


@inner
def _compute_elimination(levels: Levels, penalty: Pointer) -> float:
    """Compute B, E and −Eᵀ·cross. Return the sum of the results of `_factor_block`."""
    level_count, size, _ = levels.blocks.shape
    width, factor, log_det = levels.cross.shape[1], pointer(levels.factor, 0), 0.0
    clear_values(pointer(levels.reduction, 0), width * width)
    for first in range(0, level_count, TILE_LEVELS):
        count = min(TILE_LEVELS, level_count - first)
        for start in range(first * size, (first + count) * size, size):
            block = pointer(levels.blocks, start * size)
            log_det += _factor_block(block, pointer(penalty, width + start), size, factor)
            inverse = pointer(levels.block_inverse, start * size)
            _solve_block(factor, size, pointer(levels.identity, 0), inverse, size)
            rows = pointer(levels.elimination, start * width)
            _solve_block(factor, size, pointer(levels.cross, start * width), rows, width)
        add_product(
            pointer(levels.routines, 0),
            -1.0,
            transpose_matrix(_view_levels(levels.elimination, size, first, count)),
            _view_levels(levels.cross, size, first, count),
            _view_rows(levels.reduction),
        )
    return log_det


@inner
def eliminate_levels(
    levels: Levels, log_lam: Pointer, penalty: Pointer, schur_complement: Pointer
) -> float:
    """Subtract Eᵀ·cross from `schur_complement`. E is kept while only the dense penalties change.

    Return the log determinant of the blocks of H, or NaN if one is not positive definite.
    """
    previous, log_det = pointer(levels.eliminated_log_lam, 0), pointer(levels.log_det, 0)
    has_changed = False
    for g in range(len(levels.general)):
        j = pointer(levels.general, 0)[g]
        has_changed, previous[j] = has_changed or previous[j] != log_lam[j], log_lam[j]
    if has_changed:
        log_det[0] = _compute_elimination(levels, penalty)
    add_multiple(1.0, pointer(levels.reduction, 0), schur_complement, levels.reduction.size)
    return log_det[0]


@inner
def reduce_vectors(levels: Levels, vectors: Pointer, count: int) -> None:
    """Overwrite the dense part of each of `count` vectors x with Uᵀx."""
    rows = _view_rows(levels.elimination)
    size, pitch = rows.column_count, rows.column_count + rows.row_count
    bottom = view_matrix(pointer(vectors, size), count, rows.row_count, pitch)
    top = view_matrix(vectors, count, size, pitch)
    add_product(pointer(levels.routines, 0), -1.0, bottom, rows, top)


@inner
def complete_products(
    routines: Ints, factor: float, rows: Floats, blocks: Floats,
    top: Pointer, vectors: Pointer, out: Pointer, count: int,
) -> None:  # fmt: skip
    """Write factor·rows·top + diag(blocks)·vector to the levels' part of `count` vectors."""
    row_count, size = rows.shape
    pitch = size + row_count
    for start in range(size, size + count * pitch, pitch):
        clear_values(pointer(out, start), row_count)
        _add_block_products(blocks, pointer(vectors, start), pointer(out, start))
    left, right = view_matrix(top, count, size, pitch), transpose_matrix(_view_rows(rows))
    bottom = view_matrix(pointer(out, size), count, row_count, pitch)
    add_product(pointer(routines, 0), factor, left, right, bottom)


@inner
def _compute_level_blocks(levels: Levels, dense: Matrix, first: int, count: int) -> None:
    """Compute E·D for a tile of levels, and from it each one's block of V."""
    size, width = levels.block_inverse.shape[1], dense.pitch
    elimination = _view_levels(levels.elimination, size, first, count)
    loadings = _view_levels(levels.loadings, size, 0, count)
    clear_values(loadings.data, loadings.row_count * width)
    add_product(pointer(levels.routines, 0), 1.0, elimination, dense, loadings)
    for start in range(0, loadings.row_count, size):
        inverse = pointer(levels.block_inverse, (first * size + start) * size)
        block = pointer(levels.level_blocks, (first * size + start) * size)
        for a in range(size):
            row = pointer(loadings.data, (start + a) * width)
            for b in range(a + 1):
                shared = compute_dot(row, pointer(elimination.data, (start + b) * width), width)
                block[a * size + b] = block[b * size + a] = inverse[a * size + b] + shared


@inner
def _read_entry(levels: Levels, e: int, diagonals: Pointer) -> tuple[int, int, int, float]:
    """Return the j of an entry's penalty, and its row, column and value."""
    entry = pointer(levels.entries, 5 * e)
    j, row, column = pointer(levels.general, 0)[entry[0]], entry[1], entry[2]
    total = levels.elimination.shape[0] + levels.elimination.shape[1]
    value = diagonals[j * total + row] if row == column else pointer(levels.couplings, 0)[j]
    return j, row, column, value


@inner
def _multiply_couplings(levels: Levels, dense: Matrix, diagonals: Pointer) -> None:
    """Add SⱼD to `products`, for the angle of each pair among the dense parameters."""
    size = dense.pitch
    for e in range(len(levels.entries)):
        _, row, column, value = _read_entry(levels, e, diagonals)
        entry = pointer(levels.entries, 5 * e)
        product, stop, stride = pointer(levels.products, entry[0] * size * size), entry[3], entry[4]
        if row < size:
            for i in range(row, stop, stride):
                source = pointer(dense.data, (i + column - row) * size)
                add_multiple(value, source, pointer(product, i * size), size)


@inner
def _add_tile_products(
    levels: Levels, diagonals: Pointer, first: int, count: int, traces: Pointer
) -> None:
    """Add Σᵢ EᵢᵀMⱼEᵢ·D to `products`, and Σᵢ tr(Mⱼ·Bᵢ·Mₖ·(2Vᵢᵢ − Bᵢ)) to `traces`.

    The sums are over a tile of levels i, and Mⱼ is the block of Sⱼ at each level.
    """
    width, size = levels.elimination.shape[1], levels.block_inverse.shape[1]
    elimination = pointer(levels.elimination, first * size * width)
    inverses = pointer(levels.block_inverse, first * size * size)
    blocks = pointer(levels.level_blocks, first * size * size)
    for e in range(len(levels.entries)):
        j, a, b, first_value = _read_entry(levels, e, diagonals)
        if a < width:
            continue
        left = pointer(elimination, (a - width) * width)
        right = pointer(levels.loadings, (b - width) * width)
        product = pointer(levels.products, pointer(levels.entries, 5 * e)[0] * width * width)
        add_product(
            pointer(levels.routines, 0),
            first_value,
            transpose_matrix(view_matrix(left, count, width, size * width)),
            view_matrix(right, count, width, size * width),
            view_matrix(product, width, width, width),
        )
        for f in range(len(levels.entries)):
            k, c, d, second_value = _read_entry(levels, f, diagonals)
            if c >= width:
                inner_cell = (b - width) * size + c - width
                outer_cell, total = (d - width) * size + a - width, 0.0
                for i in range(0, count * size * size, size * size):
                    outer = 2 * blocks[i + outer_cell] - inverses[i + outer_cell]
                    total += inverses[i + inner_cell] * outer
                traces[j * len(levels.couplings) + k] += first_value * second_value * total


@inner
def multiply_general_penalties(
    levels: Levels, inverse: Pointer, diagonals: Pointer, sandwiches: Pointer, traces: Pointer
) -> None:
    """Complete `multiply_penalties` of `reml_kernels.py`, which leaves zeros for general Sⱼ."""
    row_count, size = levels.elimination.shape
    count, general = len(levels.couplings), pointer(levels.general, 0)
    dense, level_count = view_matrix(inverse, size, size, size), len(levels.block_inverse)
    clear_values(pointer(levels.products, 0), levels.products.size)
    _multiply_couplings(levels, dense, diagonals)
    for first in range(0, level_count, TILE_LEVELS):
        tile_count = min(TILE_LEVELS, level_count - first)
        _compute_level_blocks(levels, dense, first, tile_count)
        _add_tile_products(levels, diagonals, first, tile_count, traces)
    for g in range(len(levels.general)):
        j, product = general[g], pointer(levels.products, g * size * size)
        sandwich = pointer(sandwiches, j * size)
        for a in range(size):
            for b in range(size):
                sandwich[b] += product[a * size + b] * inverse[a * size + b]
        for k in range(count):  # This trace is 0 if Sₖ is general too.
            trace = compute_dot(pointer(diagonals, k * (size + row_count)), sandwich, size)
            traces[j * count + k] += trace
            traces[k * count + j] += trace
        for h in range(g + 1):
            other, trace = pointer(levels.products, h * size * size), 0.0
            for a in range(size):
                for b in range(size):
                    trace += product[a * size + b] * other[b * size + a]
            trace += traces[j * count + general[h]]
            traces[j * count + general[h]] = traces[general[h] * count + j] = trace
