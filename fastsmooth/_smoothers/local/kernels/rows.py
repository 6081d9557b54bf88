"""Turn a block's leave-one-out predictions into its rows' results, or into their score sums."""

from ...._data.curves import Curves, search_sorted
from ...._runtime.jit import Floats, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Pointer,
    lane_indices,
    load,
    load_where,
    pointer,
    stack_floats,
)
from ...._select.leave_one_out import (
    add_lane_totals,
    add_terms,
    compute_bin_terms,
    compute_row_results,
    compute_row_terms,
    make_zero_terms,
)
from .unique_x import UniqueX, get_tie_sums
from .windows import Block

_TIED_BATCH_SIZE = 512  # the number of tied rows that are recorded at a time


@inline
def _store_row_results(curves: Curves, row: int, block: Block, results: Floats) -> None:
    y, w, stride = pointer(curves.y, row), pointer(curves.w, row), results.shape[1]
    for i in range(block.size):
        error, out = y[i] - block.value[i], pointer(results, row + i)
        out[0], out[stride], out[2 * stride] = compute_row_results(error, block.precision[i], w[i])
        out[3 * stride] = error


@inline
def _add_score_terms(
    curves: Curves, scatter: Floats, row: int, block: Block, sums: Pointer
) -> None:
    totals = make_zero_terms()
    for i in range(0, block.size, WIDTH):
        is_valid = lane_indices() < block.size - i
        error = load_where(is_valid, curves.y, row + i, 0.0) - load(block.value, i)
        w, precision = load_where(is_valid, curves.w, row + i, 0.0), load(block.precision, i)
        if scatter.size:
            bin_size = load_where(is_valid, scatter, row + i, 1.0)
            within_squares = load_where(is_valid, scatter, scatter.shape[1] + row + i, 0.0)
            terms = compute_bin_terms(error, w, precision, bin_size, within_squares)
        else:
            terms = compute_row_terms(error, w, precision)
        totals = add_terms(totals, terms)
    add_lane_totals(sums, totals)


@inner
def record_rows(
    curves: Curves, scatter: Floats, row: int, block: Block, results: Floats, sums: Pointer
) -> None:
    """Store the `RowResults` of the rows from `row` on; or, without `results`, add to `sums`."""
    if results.size:
        _store_row_results(curves, row, block, results)
    else:
        _add_score_terms(curves, scatter, row, block, sums)


@inline
def record_tied_rows(
    curves: Curves, scatter: Floats, unique: UniqueX, c: int, block: Block, results: Floats,
    sums: Pointer,
) -> None:  # fmt: skip
    """Call `record_rows` for curve c, which has ties. The block has left out each whole unique x.

    The other rows at a row's x restore their part: its prediction is (P·value + Σwy)/(P + Σw).
    """
    x = pointer(curves.x, 0)
    row, stop = curves.bounds[c], curves.bounds[c + 1]
    row += search_sorted(pointer(x, row), stop - row, block.z[0], 0)
    tie_w, tie_wy = get_tie_sums(unique)
    values, precisions = stack_floats(_TIED_BATCH_SIZE), stack_floats(_TIED_BATCH_SIZE)
    max_z = block.z[block.size - 1]
    point, count = 0, _TIED_BATCH_SIZE
    while count == _TIED_BATCH_SIZE:
        count = 0
        while count < _TIED_BATCH_SIZE and row + count < stop and x[row + count] <= max_z:
            i = row + count
            point += x[i] > block.z[point]
            value, precision = block.value[point], block.precision[point]
            weighted_value = precision * value if precision > 0.0 else 0.0
            precisions[count] = precision + tie_w[i]
            values[count] = (weighted_value + tie_wy[i]) / precisions[count] if tie_w[i] else value
            count += 1
        row_block = Block(block.z, block.radius, values, precisions, count)
        record_rows(curves, scatter, row, row_block, results, sums)
        row += count
