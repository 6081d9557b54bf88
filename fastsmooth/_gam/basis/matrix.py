"""The sparse design matrix X, evaluated for one chunk of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.zones import WallClockPeriod
from ..._runtime import threads
from ..._runtime.jit import Floats, Ints
from . import kernels
from .kernels import VECTOR_WIDTH, MarginLayout, SparseRows
from .margins import Margin, Product, Rotation

_MAX_CHUNK_NONZEROS = 2**20  # 12 MB
_MIN_TASK_ROWS = 8192  # Each task has a Gram matrix to clear and to add up.
_MAX_TASKS = 8
_MAX_GRAM_ENTRIES = 2**21  # in the Gram matrices of all tasks together
# The workspace of `kernels.add_half_gram` must be cleared and added up, and should be in the cache.
_MIN_PRODUCTS_PER_GROUPED_SUM, _MAX_GROUPED_SUMS = 5, 2**18
_SECONDS_PER_NONZERO = 1e-9  # for a kernel to handle one, or to multiply a pair of them twice
_POWERS = np.array([[1.0], [2.0], [3.0]])  # of t, in the terms of a cubic that have a derivative
_SEARCH_COST = 5  # of finding a row's piece in one margin, relative to handling one non-zero


def is_vectorised(product: Product) -> bool:
    """Whether a term's non-zeros come in groups of four adjacent columns of X."""
    return product[0].width % VECTOR_WIDTH == 0


class BlockMatrix(NamedTuple):
    """The symmetric matrix [[dense, crossᵀ], [cross, diag(blocks)]] over the columns of X."""

    dense: Floats
    cross: Floats
    blocks: Floats  # (eliminated levels, block size, block size)


class TermBasis(NamedTuple):
    """The columns of X: for each term, the row-wise Kronecker product of its margins."""

    layout: MarginLayout
    slots: Ints  # the index of each term's first non-zero in a row, and lastly their number
    columns: Ints  # the index of each term's first column of X, and lastly their number
    vectorised_count: int
    eliminated_count: int  # the number of columns of the eliminated levels, which come last
    # The rows of a chunk. A margin counts as at most four non-zeros, so that bases which differ
    # only in their knots have the same chunks, and can be compared in one pass.
    chunk_size: int
    has_gram: bool = True  # whether a pass may sum XᵀWX, of which each task needs a copy
    # These are the margins whose phase follows a wall clock, by their index in `layout`.
    wall_clocks: tuple[tuple[int, WallClockPeriod], ...] = ()
    rotations: tuple[tuple[int, Rotation], ...] = ()  # likewise, the margins that have one
    # A derivative of a rotated term is a sum of products, whose non-zeros lie in the same columns.
    # These are the `cubics` of each further product, and the term's slots.
    summands: tuple[tuple[Floats, slice], ...] = ()

    @classmethod
    def from_products(
        cls, products: Sequence[Product], *, has_eliminated: bool = False, has_gram: bool = True
    ) -> TermBasis:
        """Concatenate terms, of which all that are vectorised must come first.

        With `has_eliminated`, the last term is eliminated, and does not count as vectorised.
        """
        slots, columns, vectorised_count, chunk_width = [0], [0], 0, 0
        margins: list[Margin] = []
        integer_fields: list[int] = []
        firsts, wall_clocks, rotations, piece_bounds, cubic_start = [], [], [], [0], 0
        for product in products:
            inner_width, stride, counted_width = 0, 1, 1
            for margin in product:
                piece_count, _, width = margin.cubics.shape
                if isinstance(margin.period, WallClockPeriod):
                    wall_clocks.append((len(margins), margin.period))
                if margin.rotation:
                    rotations.append((len(margins), margin.rotation))
                margins.append(margin)
                integer_fields += margin.column, width, inner_width, slots[-1], stride, cubic_start
                firsts.append(margin.first * stride if inner_width else margin.first + columns[-1])
                piece_bounds.append(piece_bounds[-1] + piece_count)
                inner_width = (inner_width or 1) * width
                counted_width *= min(width, VECTOR_WIDTH)
                stride *= margin.size
                cubic_start += margin.cubics.size
            slots.append(slots[-1] + inner_width)
            columns.append(columns[-1] + stride)
            chunk_width += counted_width
            if vectorised_count == slots[-2] and is_vectorised(product):
                vectorised_count = slots[-1]
        eliminated_count = has_eliminated * (columns[-1] - columns[-2])
        vectorised_count = min(vectorised_count, slots[-1 - has_eliminated])
        _, _, starts, anchors, _, cubics, scales, periods, _ = zip(*margins, strict=True)
        layout = MarginLayout._make(
            [
                *np.array(integer_fields, np.int64).reshape(len(margins), -1).T.copy(),
                np.array(periods, float),
                np.array(scales, float),
                np.array(piece_bounds),
                np.concatenate(starts, dtype=float),
                np.concatenate(anchors, dtype=float),
                np.concatenate(firsts),
                np.concatenate(cubics, axis=None, dtype=float),
            ]
        )
        return cls(
            layout, np.array(slots), np.array(columns), vectorised_count, eliminated_count,
            _MAX_CHUNK_NONZEROS // chunk_width, has_gram, tuple(wall_clocks), tuple(rotations),
        )  # fmt: skip

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.columns.item(-1)

    @property
    def dense_count(self) -> int:
        """The number of columns that are not eliminated."""
        return self.size - self.eliminated_count

    @property
    def block_size(self) -> int:
        """The number of columns of one eliminated level, or 1 if there are none."""
        return self.count_nonzeros(len(self.slots) - 2) if self.eliminated_count else 1

    def count_nonzeros(self, position: int) -> int:
        """Return the number of non-zeros that the term at `position` has in each row."""
        return self.slots.item(position + 1) - self.slots.item(position)

    def unpack_matrix(self, packed: Floats) -> BlockMatrix:
        """Return the parts of a symmetric matrix in the layout of `kernels`."""
        p, k = self.dense_count, self.block_size
        return BlockMatrix(packed[:p, :p], packed[p:, :p], packed[p:, p:].reshape(-1, k, k))

    def unpack_half_gram(self, half_gram: Floats) -> BlockMatrix:
        """Return XᵀWX, given the sums of `DesignMatrix.add_half_gram`."""
        dense, cross, blocks = self.unpack_matrix(half_gram)
        return BlockMatrix(dense + dense.T, cross, np.ascontiguousarray(blocks + blocks.mT))

    def get_span(self, position: int) -> slice:
        """Return the columns of the term at `position`."""
        return slice(self.columns.item(position), self.columns.item(position + 1))

    def get_margins(self, position: int) -> list[Margin]:
        """Return the margins of the term at `position`."""
        layout, span = self.layout, self.get_span(position)
        margins: list[Margin] = []
        indices = np.flatnonzero(layout.slot == self.slots[position]).tolist()
        next_strides = [*layout.stride[indices[1:]].tolist(), span.stop - span.start]
        for m, next_stride in zip(indices, next_strides, strict=True):
            pieces, stride = slice(*layout.piece_bounds[m : m + 2]), layout.stride.item(m)
            offset = 0 if margins else span.start
            margins.append(
                Margin(
                    column=layout.column.item(m),
                    size=next_stride // stride,
                    start=layout.start[pieces],
                    anchor=layout.anchor[pieces],
                    first=(layout.first[pieces] - offset) // stride,
                    cubics=_get_cubics(layout, m),
                    scale=layout.scale.item(m),
                    period=layout.period.item(m),
                    rotation=dict(self.rotations).get(m),
                )
            )
        return margins

    def differentiate_margins(self, orders: Mapping[int, int] | None) -> TermBasis:
        """Replace each margin by its derivative, of the order that `orders` gives its column."""
        if not orders:
            return self
        margin_orders = [orders.get(column, 0) for column in self.layout.column.tolist()]
        multipliers, summands = {}, []
        for m, rotation in self.rotations:
            (multipliers[m], margin_orders[m : m + 2]), *others = rotation.expand_derivative(orders)
            position = self.slots.searchsorted(self.layout.slot[m])
            slots = slice(*self.slots[position : position + 2])
            summands += [
                (_differentiate_cubics(self.layout, enumerate(pair, m), {m: multiplier}), slots)
                for multiplier, pair in others
            ]
        cubics = _differentiate_cubics(self.layout, enumerate(margin_orders), multipliers)
        return self._replace(layout=self.layout._replace(cubics=cubics), summands=tuple(summands))

    def count_tasks(self, row_count: int) -> int:
        """Return the number of tasks for each chunk of a table with `row_count` rows."""
        if row_count < 2 * _MIN_TASK_ROWS:
            return 1
        width = self.dense_count + self.block_size if self.has_gram else 1
        memory_limit = _MAX_GRAM_ENTRIES // (self.size * width)
        limit = min(row_count // _MIN_TASK_ROWS, _MAX_TASKS, memory_limit)
        return max(1, limit - limit % 2)  # Two threads then finish together.

    def split_rows(self, row_count: int) -> Iterator[slice]:
        """Split the rows into chunks whose non-zeros take bounded memory."""
        step = self.chunk_size
        return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))

    def evaluate_matrix(self, x: Floats) -> DesignMatrix:
        """Evaluate X at a chunk of points."""
        row_count, width = len(x), self.slots.item(-1)
        task_count = self.count_tasks(row_count)
        bounds = np.array([row_count * task // task_count for task in range(task_count + 1)])
        # In one block, more of a large chunk lies in huge pages, which saves page faults.
        memory, shape = np.empty(12 * row_count * width, np.uint8), (row_count, width)
        values: Floats = np.ndarray(shape, float, memory)
        columns: Any = np.ndarray(shape, np.uint32, memory, values.nbytes)
        rows = SparseRows(columns, values, self.vectorised_count, bounds, self.dense_count)
        is_derived = self.wall_clocks or self.rotations
        layout, x = self._append_derived_columns(x) if is_derived else (self.layout, x)
        x = x if x.flags.carray else x.copy()
        row_cost = width + _SEARCH_COST * len(self.layout.column)
        seconds = _SECONDS_PER_NONZERO * row_count * row_cost
        guides = np.empty((threads.MAX_THREADS, 2 * len(layout.start)), np.int64)
        run_kernel = partial(threads.run_tasks, kernels.evaluate_basis, task_count, seconds)
        run_kernel(layout, x, rows, guides)
        for cubics, slots in self.summands:
            summand, layout = rows._replace(values=values.copy()), layout._replace(cubics=cubics)
            run_kernel(layout, x, summand, guides)
            values[:, slots] += summand.values[:, slots]
        return DesignMatrix(rows)

    def _append_derived_columns(self, x: Floats) -> tuple[MarginLayout, Floats]:
        """Give each margin that follows a wall clock or a rotated axis its own column of x."""
        columns, readings = self.layout.column.copy(), []
        for m, period in self.wall_clocks:
            readings.append(period.to_wall_clock(x[:, columns[m]]))
            columns[m] = x.shape[1] + len(readings) - 1
        for m, rotation in self.rotations:
            columns[m : m + 2] = x.shape[1] + len(readings) + np.arange(2)
            readings.extend(rotation.rotate_points(x).T)
        return self.layout._replace(column=columns), np.column_stack([x, *readings])


def _get_cubics(layout: MarginLayout, m: int) -> Floats:
    """Return a view of the coefficients of margin m, shaped like `Margin.cubics`."""
    piece_count, width = layout.piece_bounds[m + 1] - layout.piece_bounds[m], layout.width[m]
    return layout.cubics[layout.cubic_start[m] :][: piece_count * 4 * width].reshape(-1, 4, width)


def _differentiate_cubics(
    layout: MarginLayout, orders: Iterable[tuple[int, int]], multipliers: Mapping[int, float]
) -> Floats:
    """Return a copy of the cubics, with some margins differentiated and some multiplied."""
    layout = layout._replace(cubics=layout.cubics.copy())
    for m, order in orders:
        cubics = _get_cubics(layout, m)
        for _ in range(order):
            cubics[:, :3], cubics[:, 3] = cubics[:, 1:] * _POWERS * layout.scale[m], 0.0
    for m, multiplier in multipliers.items():
        _get_cubics(layout, m)[:] *= multiplier
    return layout.cubics


class DesignMatrix:
    """Some rows of X, with the products that `basis.kernels` describes."""

    def __init__(self, rows: SparseRows):
        self.rows = rows

    def _run_kernel(self, kernel: Any, *operands: Floats, pairwise: bool = False) -> None:
        row_count, width = self.rows.values.shape
        seconds = _SECONDS_PER_NONZERO * row_count * width * (1 + pairwise * width / 8)
        threads.run_tasks(kernel, len(self.rows.bounds) - 1, seconds, self.rows, *operands)

    def multiply_vector(self, beta: Floats) -> Floats:
        """Return Xβ."""
        out = np.empty(len(self.rows.values))
        self._run_kernel(kernels.multiply_vector, np.ascontiguousarray(beta), out)
        return out

    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        """Return the quadratic form xᵀVx of each row x, for the symmetric `matrix` V."""
        out = np.empty(len(self.rows.values))
        self._run_kernel(kernels.compute_quadratic_forms, matrix, out, pairwise=True)
        return out

    def add_projection(self, v: Floats, sums: Floats) -> None:
        """Add Xᵀv to the tasks' `sums`."""
        self._run_kernel(kernels.add_projection, v, sums)

    def add_half_gram(self, w: Floats, sums: Floats) -> None:
        """Add M to the tasks' `sums`, where M + Mᵀ = XᵀWX."""
        rows, task_count = self.rows, len(self.rows.bounds) - 1
        length = VECTOR_WIDTH * sums.shape[1] * rows.dense_count
        product_count = rows.values.size * rows.vectorised_count // task_count
        if length > min(product_count // _MIN_PRODUCTS_PER_GROUPED_SUM, _MAX_GROUPED_SUMS):
            length = 0
        workspace = np.empty((threads.MAX_THREADS, length))
        self._run_kernel(kernels.add_half_gram, w, sums, workspace, pairwise=True)

    def select_slots(self, start: int, stop: int) -> DesignMatrix:
        """Keep only the non-zeros of one term, which lie from slot `start` to slot `stop`."""
        columns, values, vectorised_count, bounds, dense_count = self.rows
        vectorised_count = stop - start if start < vectorised_count else 0
        columns, values = columns[:, start:stop].copy(), values[:, start:stop].copy()
        return DesignMatrix(SparseRows(columns, values, vectorised_count, bounds, dense_count))

    def difference_rows(
        self, weights: Floats, lag_weights: Floats, eliminated_width: int
    ) -> DesignMatrix:
        """Return `weights` times each row but the first, less `lag_weights` times the row before.

        The last `eliminated_width` non-zeros belong to an eliminated term. `lag_weights` must be
        zero wherever its level changes.
        """
        columns, values, split, bounds, dense_count = self.rows
        current, lagged = values[1:] * weights[:, None], values[:-1] * -lag_weights[:, None]
        end = values.shape[1] - eliminated_width
        current[:, end:] += lagged[:, end:]

        def interleave_slots(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            """The vectorised non-zeros stay first, and the eliminated ones stay last."""
            return np.hstack([old[:, :split], new[:, :split], old[:, split:end], new[:, split:]])

        columns, values = (
            interleave_slots(columns[1:], columns[:-1]),
            interleave_slots(current, lagged),
        )
        bounds = np.minimum(bounds, len(values))
        return DesignMatrix(SparseRows(columns, values, 2 * split, bounds, dense_count))
