"""Smooth a table of curves in blocks, so that the working memory is bounded."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Points
from .._data.sample import find_missing
from .._runtime.jit import Floats, Ints
from .batches import Results, make_nans, smooth_curves
from .causal import smooth_causally
from .gaps import measure_gaps
from .job import GapLimit, Job
from .layout import Layout
from .packing import RawCurves

MAX_BLOCK_SIZE = 2**18  # A block has about this many rows and points, unless one curve has more.
_CURVE_OVERHEAD = 64  # A curve's search history takes as much memory as this many rows.


class Table(NamedTuple):
    """The responses as an (n, k) array, with weights of shape (n,) or (n, k), or none."""

    y: NDArray[Any]
    w: Floats | None


class Block(NamedTuple):
    """The curves of consecutive groups in some columns."""

    columns: slice | Ints
    column_count: int
    groups: slice

    @property
    def first_column(self) -> int:
        return self.columns.start if isinstance(self.columns, slice) else self.columns.item(0)


def allocate_results(job: Job, y: NDArray[Any]) -> Results:
    """Return results that are all NaN, with the values in the memory order of `y`."""
    order = "F" if abs(y.strides[0]) < abs(y.strides[1]) else "C"
    values = make_nans((job.output_count * job.layout.result_size, y.shape[1]), order)
    shape = job.layout.group_count, y.shape[1]
    return Results(values, make_nans(shape), make_nans(shape))


def ignore_progress(curve_count: int) -> None:
    """Take the place of a progress bar's `update`."""


def smooth_blocks(
    job: Job,
    table: Table,
    out: Results,
    columns: Ints | None = None,
    report_progress: Callable[[int], Any] = ignore_progress,
) -> None:
    """Fit each curve in `columns`, or in all columns, and write its results to `out`."""
    layout = job.layout
    for block in split_into_blocks(layout, table, columns):
        raw, result_rows = load_block(layout, table, block)
        unfolded_x = layout.unfolded_x
        if unfolded_x is not None:
            unfolded_x = np.tile(unfolded_x[layout.get_row_slice(block.groups)], block.column_count)
        if job.causal:
            results = smooth_causally(raw, job.deriv, job.level)
            report_progress(len(results.df))
        else:
            results = smooth_curves(job, raw, unfolded_x, report_progress)
        m, size = len(raw.points.z), layout.result_size
        for k in range(job.output_count):
            values = results.values[k * m : (k + 1) * m]
            _store_block(values, block, result_rows, out.values[k * size : (k + 1) * size])
        _store_block(results.smoothing, block, block.groups, out.smoothing)
        if job.with_df:
            _store_block(results.df, block, block.groups, out.df)


def find_long_gaps(limit: GapLimit, table: Table, *, causal: bool) -> NDArray[np.bool_]:
    """Return a mask of the results that `max_gap` leaves missing."""
    mask = np.zeros((limit.layout.result_size, table.y.shape[1]), bool)
    for block in split_into_blocks(limit.layout, table):
        raw, result_rows = load_block(limit.layout, table, block)
        is_long = measure_gaps(raw, causal=causal).mark_longer(limit.max_gap)
        _store_block(is_long, block, result_rows, mask)
    return mask


def _store_block(values: NDArray[Any], block: Block, rows: slice | Ints, out: NDArray[Any]) -> None:
    """Write a block's `values`, which run column after column, to `rows` of the table `out`."""
    if block.column_count == 1:
        out[:, block.first_column][rows] = values
    else:
        out[_make_index(rows, block.columns)] = values.reshape(block.column_count, -1).T


def split_into_blocks(layout: Layout, table: Table, columns: Ints | None = None) -> Iterator[Block]:
    """Cover `columns`, or all columns. Short columns share a block, and long ones are split."""
    column_count = table.y.shape[1] if columns is None else len(columns)
    group_overhead = _CURVE_OVERHEAD + (0 if layout.points is None else layout.points.size)
    column_size = len(layout.x) + group_overhead * layout.group_count
    if not column_size:
        return
    group_bounds = [0, layout.group_count]
    if column_size > MAX_BLOCK_SIZE:
        group_offsets = layout.bounds[:-1] + group_overhead * np.arange(layout.group_count)
        group_bounds[1:1] = (np.diff(group_offsets // MAX_BLOCK_SIZE).nonzero()[0] + 1).tolist()
    step = max(MAX_BLOCK_SIZE // column_size, 1)
    for start in range(0, column_count, step):
        stop = min(start + step, column_count)
        block_columns = slice(start, stop) if columns is None else columns[start:stop]
        for first_group, stop_group in pairwise(group_bounds):
            yield Block(block_columns, stop - start, slice(first_group, stop_group))


def load_block(layout: Layout, table: Table, block: Block) -> tuple[RawCurves, slice | Ints]:
    """Return a block's curves, column after column, and the result rows of one column.

    The curves may share memory with the table, and must not be changed.
    """
    _, column_count, groups = block
    rows, input_rows = layout.get_row_slice(groups), layout.get_input_rows(groups)
    x, y = layout.x[rows], _load_columns(table.y, block, input_rows)
    if np.count_nonzero(np.isinf(y)):
        find_missing(table.y, "y")  # This raises, with the count for the whole table.
    if table.w is None:
        w = np.empty(len(y))
        w.fill(1.0)
    elif table.w.ndim == 1:
        w = np.tile(table.w[input_rows], column_count)
    else:
        w = _load_columns(table.w, block, input_rows)
    bounds = layout.bounds[groups.start : groups.stop + 1]
    if rows.start:
        bounds = bounds - rows.start
    if column_count > 1:
        bounds = np.append(bounds[:-1] + len(x) * np.arange(column_count)[:, None], len(y))
        x = x[None].repeat(column_count, axis=0).ravel()
    if layout.points is None:
        return RawCurves(x, y, w, bounds, Points(x, bounds)), input_rows
    z, result_rows = layout.encode_points(groups)
    points = Points(np.tile(z.ravel(), column_count), z.shape[1] * np.arange(len(bounds)))
    return RawCurves(x, y, w, bounds, points), result_rows.ravel()


def _load_columns(array: NDArray[Any], block: Block, rows: slice | Ints) -> Floats:
    """Return `rows` of a block's columns, one column after another."""
    if block.column_count == 1:  # NumPy indexes one dimension several times as fast as two.
        values = array[:, block.first_column][rows]
    else:
        values = array[_make_index(rows, block.columns)].T
    values = np.ascontiguousarray(values, np.float64).ravel()
    return values if values.flags.aligned else values.copy()


def _make_index(rows: slice | Ints, columns: slice | Ints) -> tuple[Any, Any]:
    """Return the index that selects the submatrix of `rows` and `columns`."""
    if isinstance(rows, slice) or isinstance(columns, slice):
        return rows, columns
    return rows[:, None], columns
