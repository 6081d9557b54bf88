"""Products with a design matrix X that is never formed. In plain code:

    X = np.column_stack([row_kron(*margins) for margins in terms])    # evaluate_basis
    X @ beta                                                          # multiply_vector
    X.T @ v                                                           # add_projection
    X.T @ (w[:, None] * X)                                            # add_half_gram
    np.diag(X @ V @ X.T)                                              # compute_quadratic_forms

A term's non-zeros in a row number the product of its margins' widths: 4 for a spline, 16 for a
tensor, and 1 for a line or a factor. Task t takes the rows from bounds[t] to bounds[t + 1], and
adds to its own copy of a sum.

The levels of one random term may be *eliminated* by a Schur complement. They come last, with k
adjacent columns each, which are the last k non-zeros of a row. As no row has two levels, their part
of XᵀWX is block-diagonal. With p other columns and q levels, a symmetric matrix is then stored as
(p + q·k, p + k), with the diagonal blocks in the last k columns. Without such a term, k is 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._runtime.jit import Floats, Ints, entry_point, inline, inner
from ..._runtime.lanes import (
    Lanes,
    Pointer,
    load_four,
    pointer,
    reduce_sum,
    splat,
    stack_floats,
    stack_ints,
    store_four,
    view_as,
)

VECTOR_WIDTH = 4  # adjacent columns of X that one vector instruction handles
_TILE_ROWS = 128  # The non-zeros of this many rows stay in the L1 cache.
_PAIR_TILE_ROWS = 64  # These leave room there for a block of a symmetric matrix.
_GRAM_TILE_ROWS = 256  # These stay in the L2 cache, beside one term's columns of XᵀWX.
_MIN_GUIDED_PIECES = 5  # A guide table costs as much as two steps of a binary search.
_PAIR_TILE_LANES = VECTOR_WIDTH * _PAIR_TILE_ROWS


class MarginLayout(NamedTuple):
    """The margins of all terms, concatenated. `Margin` describes the fields that it shares."""

    # These fields have an entry for each margin.
    column: Ints
    width: Ints
    inner_width: Ints  # the non-zeros from the term's earlier margins; 0 for its first margin
    slot: Ints  # the index of the term's first non-zero in a row
    stride: Ints  # the columns of X between one of the margin's functions and the next
    cubic_start: Ints  # the index of its first coefficient in `cubics`
    period: Floats
    scale: Floats
    piece_bounds: Ints  # the index of its first piece, and lastly the number of pieces
    # These fields have an entry for each piece.
    start: Floats
    anchor: Floats
    first: Ints  # what the piece's first function adds to the index of the column of X
    cubics: Floats  # flattened


class SparseRows(NamedTuple):
    """The non-zeros of some rows of X."""

    columns: NDArray[np.uint32]  # (rows, non-zeros)
    values: Floats
    vectorised_count: int  # This many non-zeros come first, in groups of four adjacent columns.
    bounds: Ints  # of the tasks
    dense_count: int  # p, the number of columns that are not eliminated


@inline
def _evaluate_four_cubics(c: Pointer, t: float) -> Lanes:
    return load_four(c, 0) + t * (load_four(c, 4) + t * (load_four(c, 8) + t * load_four(c, 12)))


@inline
def _find_cell(value: float, starts: Pointer, piece_count: int) -> np.int32:
    """Return the index of `value` in a guide table. It never decreases, and is 0 for NaN."""
    last = 2.0 * piece_count - 2
    position = (value - starts[1]) * (last / (starts[piece_count - 1] - starts[1]))
    position = position if position > 0 else 0.0
    return np.int32(position if position < last else last)


@inner
def _fill_guide(starts: Pointer, piece_count: int, row_count: int, guide: Pointer) -> None:
    """Write a guide table, which narrows the search for a piece, if there are enough rows.

    Entry 0 is the number of pieces that a search must consider. The other 2·piece_count − 1 split
    the range of `starts` evenly, and give the first of those pieces for each cell.
    """
    guide[0] = piece_count
    if not _MIN_GUIDED_PIECES <= piece_count <= row_count // 2:
        return
    for cell in range(2 * piece_count):
        guide[cell] = 0
    for piece in range(1, piece_count):
        guide[1 + _find_cell(starts[piece], starts, piece_count)] += 1
    span, piece = 1, 0
    for cell in range(1, 2 * piece_count):
        span = max(span, guide[cell] + 1)
    for cell in range(1, 2 * piece_count):
        guide[cell], piece = min(piece, piece_count - span), piece + guide[cell]
    guide[0] = span


@inline
def _find_pieces(
    starts: Pointer, piece_count: int, guide: Pointer, points: Pointer, count: int, piece: Pointer
) -> None:
    """Write the piece of each point. They search in lockstep, so none waits on a comparison."""
    remaining = guide[0]
    if remaining < piece_count:
        for i in range(count):
            piece[i] = _find_cell(points[i], starts, piece_count)
        for i in range(count):
            piece[i] = guide[1 + piece[i]]
    else:
        for i in range(count):
            piece[i] = 0
    while remaining > 1:
        half = remaining >> 1
        for i in range(count):
            piece[i] += half & -np.int64(starts[half + piece[i]] <= points[i])
        remaining -= half


@inner
def _apply_margin(
    layout: MarginLayout, m: int, guides: Pointer, x: Floats, first_row: int, row_count: int,
    out: SparseRows,
) -> None:  # fmt: skip
    """Write the functions of margin m for a tile of rows, or multiply its term's by them."""
    points, piece = stack_floats(_TILE_ROWS), stack_ints(_TILE_ROWS)
    source, period = pointer(x, first_row * x.shape[1] + layout.column[m]), layout.period[m]
    for i in range(row_count):
        points[i] = source[i * x.shape[1]]
    for i in range(row_count if period else 0):
        points[i] -= period * np.floor(points[i] / period)
    first_piece = layout.piece_bounds[m]
    starts, guide = pointer(layout.start, first_piece), pointer(guides, 2 * first_piece)
    _find_pieces(starts, layout.piece_bounds[m + 1] - first_piece, guide, points, row_count, piece)

    width, inner_width = layout.width[m], layout.inner_width[m]
    scale, stride, cubic_start = layout.scale[m], layout.stride[m], layout.cubic_start[m]
    pitch = out.values.shape[1]
    slot = first_row * pitch + layout.slot[m]
    anchors, firsts = pointer(layout.anchor, first_piece), pointer(layout.first, first_piece)
    if width == VECTOR_WIDTH and inner_width == 0:  # This is the general loop, for a spline.
        for i in range(row_count):
            t, first = (points[i] - anchors[piece[i]]) * scale, firsts[piece[i]]
            cubics = pointer(layout.cubics, cubic_start + 16 * piece[i])
            store_four(out.values, slot + i * pitch, _evaluate_four_cubics(cubics, t))
            for j in range(4):
                pointer(out.columns, slot + i * pitch)[j] = first + j
        return
    if width == inner_width == VECTOR_WIDTH:  # This is the general loop, for a tensor.
        for i in range(row_count):
            t, first = (points[i] - anchors[piece[i]]) * scale, firsts[piece[i]]
            cubics = pointer(layout.cubics, cubic_start + 16 * piece[i])
            columns = pointer(out.columns, slot + i * pitch)
            values = pointer(out.values, slot + i * pitch)
            inner_values = load_four(values, 0)
            inner_columns = columns[0], columns[1], columns[2], columns[3]
            store_four(values, 0, _evaluate_four_cubics(cubics, t))
            for j in range(3, -1, -1):
                store_four(values, 4 * j, values[j] * inner_values)
                for e in range(4):
                    columns[4 * j + e] = inner_columns[e] + first + j * stride
        return
    if width == 1 and inner_width == scale == 0:  # This is the general loop, for indicators.
        for i in range(row_count):
            value = pointer(layout.cubics, cubic_start)[4 * piece[i]]
            pointer(out.values, slot)[i * pitch] = value + scale * points[i]  # NaN propagates.
            pointer(out.columns, slot)[i * pitch] = firsts[piece[i]]
        return
    if width == 1 and inner_width:  # This is the general loop, for `by` or a multiplier.
        for i in range(row_count):
            t, first = (points[i] - anchors[piece[i]]) * scale, firsts[piece[i]]
            c = pointer(layout.cubics, cubic_start + 4 * piece[i])
            value = c[0] + t * (c[1] + t * (c[2] + t * c[3]))
            columns = pointer(out.columns, slot + i * pitch)
            values = pointer(out.values, slot + i * pitch)
            for group in range(0, inner_width - 3, 4):
                store_four(values, group, value * load_four(values, group))
                for e in range(4):
                    columns[group + e] += first
            for e in range(inner_width & -4, inner_width):
                values[e] *= value
                columns[e] += first
        return
    # The first function comes last, as its products overwrite the non-zeros that the others read.
    for j in range(width - 1, -1, -1):
        for i in range(row_count):
            t = (points[i] - anchors[piece[i]]) * scale
            c = pointer(layout.cubics, cubic_start + 4 * width * piece[i] + j)
            value = c[0] + t * (c[width] + t * (c[2 * width] + t * c[3 * width]))
            column = firsts[piece[i]] + j * stride
            columns = pointer(out.columns, slot + i * pitch)
            values = pointer(out.values, slot + i * pitch)
            if inner_width == 0:
                columns[j], values[j] = column, value
            for e in range(inner_width):
                columns[j * inner_width + e] = columns[e] + column
                values[j * inner_width + e] = values[e] * value


@entry_point
def evaluate_basis(
    start: int, stop: int, step: int, layout: MarginLayout, x: Floats, out: SparseRows,
    workspace: Ints,
) -> None:  # fmt: skip
    """Fill in the non-zeros of X at the points x. `workspace` has shape (threads, 2·pieces)."""
    guides = pointer(workspace, start % step * workspace.shape[1])
    for m in range(len(layout.column)):
        first, end = layout.piece_bounds[m], layout.piece_bounds[m + 1]
        _fill_guide(pointer(layout.start, first), end - first, len(x), pointer(guides, 2 * first))
    for task in range(start, stop, step):
        end = out.bounds[task + 1]
        for first_row in range(out.bounds[task], end, _TILE_ROWS):
            for m in range(len(layout.column)):
                row_count = min(_TILE_ROWS, end - first_row)
                _apply_margin(layout, m, guides, x, first_row, row_count, out)


@entry_point
def multiply_vector(
    start: int, stop: int, step: int, rows: SparseRows, beta: Floats, out: Floats
) -> None:
    """Write Xβ to `out`."""
    width, vectorised = rows.values.shape[1], rows.vectorised_count
    for task in range(start, stop, step):
        for i in range(rows.bounds[task], rows.bounds[task + 1]):
            columns, values = pointer(rows.columns, i * width), pointer(rows.values, i * width)
            partial_sums = splat(0.0)
            for a in range(0, vectorised, 4):
                partial_sums += load_four(values, a) * load_four(beta, columns[a])
            total = reduce_sum(partial_sums)
            for a in range(vectorised, width):
                total += values[a] * beta[columns[a]]
            out[i] = total


@inline
def _add_four(sums: Floats | Pointer, index: int, addend: Lanes) -> None:
    store_four(sums, index, load_four(sums, index) + addend)


@entry_point
def add_projection(
    start: int, stop: int, step: int, rows: SparseRows, v: Floats, sums: Floats
) -> None:
    """Add Xᵀv to `sums`."""
    width, vectorised = rows.values.shape[1], rows.vectorised_count
    for task in range(start, stop, step):
        task_start = task * sums.shape[1]
        for i in range(rows.bounds[task], rows.bounds[task + 1]):
            columns, values = pointer(rows.columns, i * width), pointer(rows.values, i * width)
            factor = v[i]
            for a in range(0, vectorised, 4):
                _add_four(sums, task_start + columns[a], factor * load_four(values, a))
            for a in range(vectorised, width):
                pointer(sums, task_start)[columns[a]] += factor * values[a]


@inline
def _multiply_scalar_pair(
    rows: SparseRows, row: int, a: int, b: int, pitch: int
) -> tuple[int, float]:
    """Return the flat index of slots a ≥ b in a symmetric matrix, and their product, for a row.

    Slot b is not vectorised, and so may be eliminated.
    """
    width = rows.values.shape[1]
    columns, values = pointer(rows.columns, row * width), pointer(rows.values, row * width)
    stored_column = np.int64(columns[b]) if columns[b] < rows.dense_count else pitch - width + b
    return columns[a] * pitch + stored_column, values[a] * values[b]


@inline
def _add_vector_pairs(
    rows: SparseRows, first_row: int, row_count: int, w: Floats, sums: Pointer,
    row_stride: int, column_stride: int,
) -> None:  # fmt: skip
    """Add the part of M that involves the vectorised non-zeros, for a tile of rows."""
    width, vectorised, weights = rows.values.shape[1], rows.vectorised_count, pointer(w, first_row)
    for b in range(0, vectorised, 4):
        for i in range(row_count):
            columns = pointer(rows.columns, (first_row + i) * width)
            values = pointer(rows.values, (first_row + i) * width)
            cells = pointer(sums, columns[b] * column_stride)
            right = weights[i] * load_four(values, b)
            factor = 0.5 * right  # M has half of the block where a = b.
            for a in range(b, vectorised, 4):
                block = pointer(cells, columns[a] * row_stride)
                for j in range(4):
                    _add_four(block, j * row_stride, values[a + j] * factor)
                factor = right
            for a in range(vectorised, width):
                _add_four(cells, columns[a] * row_stride, values[a] * right)


@inline
def _add_block_pairs(
    rows: SparseRows, first_row: int, row_count: int, w: Floats, sums: Pointer, pitch: int, b: int
) -> None:
    """Add the part of M for the four slots from b on, which belong to an eliminated level."""
    width, cells = rows.values.shape[1], pointer(sums, pitch - rows.values.shape[1] + b)
    for i in range(first_row, first_row + row_count):
        columns, values = pointer(rows.columns, i * width), pointer(rows.values, i * width)
        right = pointer(w, i)[0] * load_four(values, b)
        for a in range(b, width):
            _add_four(cells, columns[a] * pitch, (0.5 if a < b + 4 else 1.0) * values[a] * right)


@entry_point
def add_half_gram(
    start: int, stop: int, step: int, rows: SparseRows, w: Floats, sums: Floats, workspace: Floats
) -> None:
    """Add M to `sums`, where M + Mᵀ = XᵀWX.

    Each pair of slots a ≥ b is visited once. Each b takes a tile of rows at a time, so that its
    term's columns of M stay in the cache.

    Groups of four columns overlap, and a load that overlaps a recent store in part must wait for
    it. So unless its rows are empty, each thread's row of `workspace` gives every group its own
    aligned memory, in the order (first column, row of M, 4). That saves a third of the time.
    """
    width, vectorised, (_, size, pitch) = rows.values.shape[1], rows.vectorised_count, sums.shape
    group_count = rows.dense_count - 3 if workspace.shape[1] else 0
    block_start = width - ((pitch - rows.dense_count) & -4)  # of a level's last groups of four
    groups = pointer(view_as(workspace, 0.0), start % step * workspace.shape[1])
    for task in range(start, stop, step):
        gram, end = pointer(sums, task * size * pitch), rows.bounds[task + 1]
        for i in range(4 * size * group_count):
            groups[i] = 0.0
        for first_row in range(rows.bounds[task], end, _GRAM_TILE_ROWS):
            row_count, weights = min(_GRAM_TILE_ROWS, end - first_row), pointer(w, first_row)
            if group_count:
                _add_vector_pairs(rows, first_row, row_count, w, groups, 4, 4 * size)
            else:
                _add_vector_pairs(rows, first_row, row_count, w, gram, pitch, 1)
            for b in range(block_start, width, 4):
                _add_block_pairs(rows, first_row, row_count, w, gram, pitch, b)
            for b in range(vectorised, block_start):
                for a in range(b, width):
                    multiplier = 1.0 if a > b else 0.5
                    for i in range(row_count):
                        cell, product = _multiply_scalar_pair(rows, first_row + i, a, b, pitch)
                        gram[cell] += weights[i] * (multiplier * product)
        for column in range(group_count):
            for row in range(size):
                _add_four(gram, row * pitch + column, load_four(groups, 4 * (column * size + row)))


@entry_point
def compute_quadratic_forms(
    start: int, stop: int, step: int, rows: SparseRows, matrix: Floats, out: Floats
) -> None:
    """Write xᵀVx for each row, for a symmetric V. Each pair of slots takes a tile of rows."""
    width, vectorised, pitch = rows.values.shape[1], rows.vectorised_count, matrix.shape[1]
    partial_sums, cells = stack_floats(_PAIR_TILE_LANES), pointer(matrix, 0)
    for task in range(start, stop, step):
        end = rows.bounds[task + 1]
        for first_row in range(rows.bounds[task], end, _PAIR_TILE_ROWS):
            row_count, forms = min(_PAIR_TILE_ROWS, end - first_row), pointer(out, first_row)
            columns = pointer(rows.columns, first_row * width)
            values = pointer(rows.values, first_row * width)
            for i in range(_PAIR_TILE_LANES):
                partial_sums[i] = 0.0
            for b in range(0, vectorised, 4):
                for a in range(b, vectorised, 4):
                    multiplier = 2.0 if a > b else 1.0
                    for i in range(row_count):
                        left = pointer(values, i * width + a)
                        cell = columns[i * width + a] * pitch + columns[i * width + b]
                        block = left[0] * load_four(cells, cell)
                        for j in range(1, 4):
                            block += left[j] * load_four(cells, cell + j * pitch)
                        right = multiplier * load_four(values, i * width + b)
                        _add_four(partial_sums, 4 * i, block * right)
                for a in range(vectorised, width):
                    for i in range(row_count):
                        cell = columns[i * width + a] * pitch + columns[i * width + b]
                        block = 2 * values[i * width + a] * load_four(cells, cell)
                        _add_four(partial_sums, 4 * i, block * load_four(values, i * width + b))
            for i in range(row_count):
                forms[i] = reduce_sum(load_four(partial_sums, 4 * i))
            for b in range(vectorised, width):
                for a in range(b, width):
                    multiplier = 2.0 if a > b else 1.0
                    for i in range(row_count):
                        cell, product = _multiply_scalar_pair(rows, first_row + i, a, b, pitch)
                        forms[i] += cells[cell] * (multiplier * product)
