"""Smooth many columns by one linear map, when they share x, the weights and the smoothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.statistics import compute_statistics
from .._data.units import rescale_derivative
from .._runtime.jit import Floats, Ints
from .._smoothers.driver import tune_method
from . import blocks
from .batches import Batch, Results, decode_smoothing, make_batches
from .blocks import Block, Table, allocate_results, load_block, smooth_blocks
from .job import Job

_MAX_MATRIX_SIZE = 2**20  # With more entries, the product soon takes longer than separate fits.
_MIN_COLUMNS_PER_ROW = 3  # Building the matrix costs as much as fitting one column per row.
_MIN_COLUMNS_PER_STEP = 8

# A transform returns the smoothed columns, and a mask of those whose y were all finite.
type Transform = Callable[[Floats], tuple[Floats, NDArray[np.bool_]]]


class LinearMap(NamedTuple):
    """A map from the `input_rows` of a complete column to the `result_rows` of its result."""

    transform: Transform
    smoothing: Floats
    df: Floats
    input_rows: Ints
    result_rows: Ints


def build_linear_map(job: Job, table: Table) -> LinearMap | None:
    """Return the map that smooths every complete column, or None if none exists or is faster."""
    if not _is_map_worthwhile(job, table):
        return None
    layout, method, groups = job.layout, job.method, slice(0, 1)
    zero_column = Table(np.zeros((layout.input_size, 1)), table.w)
    raw, result_rows = load_block(layout, zero_column, Block(slice(0, 1), 1, groups))
    batch = next(make_batches(raw, method), None)
    if batch is None or not batch.packed.points.z.size:
        return None
    is_at_rows = raw.is_at_rows and len(batch.packed.curves.x) == len(raw.x) and not job.deriv
    if method.extrapolation != "model" and not is_at_rows:
        return None  # The damping length depends on y, so the curve is not linear in y elsewhere.
    if method.merges_near_ties and compute_statistics(batch.packed.curves)["near_tie_gap"].item():
        return None  # Each column's own y determines whether its near ties are merged.

    sorted_rows = np.arange(layout.input_size)[layout.get_input_rows(groups)]
    input_rows = sorted_rows[batch.packed.row_indices]
    result_rows = np.arange(layout.result_size)[result_rows]
    if method.has_linear_map:
        return _build_recursive_map(job, batch, input_rows, result_rows)
    return _build_matrix_map(job, table, input_rows, result_rows)


def _is_map_worthwhile(job: Job, table: Table) -> bool:
    layout, method = job.layout, job.method
    row_count, column_count = table.y.shape
    has_column_weights = table.w is not None and table.w.ndim == 2
    if job.is_single_column or layout.group_count != 1 or has_column_weights or not table.y.size:
        return False
    if method.robust_iterations or method.adaptive or job.level is not None:
        return False
    if method.has_linear_map:
        return method.fixed_smoothing is not None or method.df is not None
    return (
        method.fixed_smoothing is not None
        and row_count * max(row_count, layout.result_size) <= _MAX_MATRIX_SIZE
        and column_count >= _MIN_COLUMNS_PER_ROW * row_count
    )


def _build_recursive_map(job: Job, batch: Batch, input_rows: Ints, result_rows: Ints) -> LinearMap:
    """Use the smoother's own O(n) map, which does the work on x once for all columns."""
    method, problem, choice = tune_method(job.method, batch.packed.curves, batch.units, None)
    smoother, y = problem.smoother, problem.curves.y
    smooth_columns = smoother.make_linear_map(choice.values, batch.packed.points, job.deriv)

    def transform_columns(y: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        values = rescale_derivative(smooth_columns(y), batch.units.x, job.deriv)
        # A non-finite y reaches every value of its column, so one row saves a pass over y.
        return values, np.isfinite(values[0])

    smoothing = decode_smoothing(method, choice.values, batch.units)
    df = smoother.compute_fitted(y, choice.values).df
    return LinearMap(transform_columns, smoothing, df, input_rows, result_rows)


def _build_matrix_map(job: Job, table: Table, input_rows: Ints, result_rows: Ints) -> LinearMap:
    """Build the smoother matrix of any method, by smoothing the columns of an identity matrix."""
    identity = np.eye(len(table.y))[:, input_rows]
    responses = allocate_results(job, identity)
    smooth_blocks(job, Table(identity, table.w), responses)
    matrix = responses.values[result_rows]

    def transform_columns(y: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        offsets = y[len(y) // 2]
        with np.errstate(invalid="ignore", over="ignore"):
            centred = y - offsets
            values = np.matmul(matrix, centred, order="F" if centred.flags.fnc else "C")
            if not job.deriv:
                values += offsets
            return values, np.isfinite(centred.sum(axis=0))

    smoothing, df = responses.smoothing[0, :1], responses.df[0, :1]
    return LinearMap(transform_columns, smoothing, df, input_rows, result_rows)


def apply_linear_map(linear_map: LinearMap, job: Job, y: NDArray[Any]) -> tuple[Results, Ints]:
    """Return the results, and the indices of the incomplete columns, whose results are invalid."""
    transform, smoothing, df, input_rows, result_rows = linear_map
    (row_count, column_count), result_size = y.shape, job.layout.result_size
    is_ordered = np.array_equal(input_rows, np.arange(row_count))
    is_ordered &= np.array_equal(result_rows, np.arange(result_size))
    if is_ordered and job.method.has_linear_map and y.dtype == np.float64 and y.flags.forc:
        values, is_complete = transform(y)  # It copies nothing, and responds to Ctrl-C by itself.
    else:
        values, is_complete = allocate_results(job, y).values, np.empty(column_count, bool)
        source, destination = (slice(None),) * 2 if is_ordered else (input_rows, result_rows)
        step = max(blocks.MAX_BLOCK_SIZE // max(row_count, result_size), _MIN_COLUMNS_PER_STEP)
        for start in range(0, column_count, step):
            columns = slice(start, start + step)
            block = y[:, columns][source].astype(np.float64, copy=False)
            values[destination, columns], is_complete[columns] = transform(block)
    shape = (1, column_count)
    results = Results(values, np.full(shape, smoothing), np.full(shape, df))
    return results, np.flatnonzero(~is_complete)
