"""Rows of X as a SciPy array, and their sums by cluster."""

import math

import numpy as np
import scipy

from ..._runtime.jit import Floats, Ints
from .matrix import DesignMatrix


def convert_to_sparse(matrix: DesignMatrix, column_count: int) -> scipy.sparse.csr_array:
    columns, values = matrix.rows.columns.view(np.int32), matrix.rows.values
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return scipy.sparse.csr_array(
        (values.ravel(), columns.ravel(), starts), (len(values), column_count)
    )


def renumber_codes(codes: Floats) -> Ints:
    """Return each code's rank among the distinct ones, as `np.unique` does, but without a sort."""
    indices = codes.astype(np.int64)
    return (np.bincount(indices) > 0).cumsum()[indices] - 1


def find_first_rows(labels: Ints) -> Ints:
    """Return the index of the first row of each label that occurs, in the order of the labels."""
    first_rows = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    return first_rows[first_rows < len(labels)]


def make_membership(labels: Ints, label_count: int, weights: Floats) -> scipy.sparse.csr_array:
    """Return the matrix that sums rows by label, with these `weights`.

    Its `indices` are the rows in the order of their labels, from a counting sort.
    """
    entries = weights, labels.astype(np.int32), np.arange(len(labels) + 1, dtype=np.int32)
    return scipy.sparse.csc_array(entries, (label_count, len(labels))).tocsr()


class LabelSums:
    """The sums of sparse rows by label, in time that is linear in the rows and the labels.

    They are dense if that takes no more entries than the rows have. Otherwise an addition costs as
    much as all the sums so far, so rows wait until they are as large.
    """

    def __init__(self, label_count: int, column_count: int, nonzero_count: int):
        self._shape = label_count, column_count
        self._dense = np.zeros(self._shape) if math.prod(self._shape) <= nonzero_count else None
        self._sparse: scipy.sparse.csr_array | None = None
        self._pending: list[tuple[scipy.sparse.csr_array, Ints, Floats]] = []

    def add_rows(self, x: scipy.sparse.csr_array, labels: Ints, weights: Floats) -> None:
        if self._dense is not None:
            widths = np.diff(x.indptr)
            cells = (labels * self._shape[1]).repeat(widths) + x.indices
            np.add.at(self._dense.ravel(), cells, weights.repeat(widths) * x.data)
            return
        self._pending.append((x, labels, weights))
        size = self._shape[0] + (0 if self._sparse is None else self._sparse.nnz)
        if sum(rows.nnz for rows, _, _ in self._pending) >= size:
            self._add_pending_rows()

    def select_sums(self, labels: slice) -> scipy.sparse.csr_array | Floats:
        """Return the sums of some consecutive labels."""
        if self._pending:
            self._add_pending_rows()
        sums = self._dense if self._sparse is None else self._sparse
        assert sums is not None
        return sums if labels.stop - labels.start >= self._shape[0] else sums[labels]

    def _add_pending_rows(self) -> None:
        matrices, *vectors = zip(*self._pending, strict=True)
        x = scipy.sparse.vstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]
        (labels, weights), self._pending = map(np.concatenate, vectors), []
        sums = make_membership(labels, self._shape[0], weights) @ x
        self._sparse = sums if self._sparse is None else self._sparse + sums
