"""Samples by hash, which depend on the values of the rows and not on their order or partitions."""

from collections.abc import Sequence

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..families import Observations
from .table import MAX_GATHERED_ROWS, RowTable, concatenate_rows

MAX_SAMPLE_SIZE = 40_000  # These rows give a standard deviation to about 2% along each column.
# With this many rows, a fraction of 5% has a standard error of 0.5%.
TIE_SAMPLE_SIZE = 2000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


def hash_rows(columns: Sequence[Floats]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= column.view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
    return hashes


def compute_shuffle_keys(columns: Sequence[Floats]) -> np.ndarray:
    """Return a key for `RowTable.shuffle_rows` from the hash's leading bits, which mix best."""
    return hash_rows(columns) >> np.uint64(32)


def select_fraction(columns: Sequence[Floats], fraction: float) -> Ints:
    """Return the indices of about a `fraction` of the rows. Equal rows keep their proportion."""
    hashes = hash_rows(columns)
    if np.diff(np.sort(hashes)).all():  # This sort takes a tenth of the time of `np.unique`.
        return np.flatnonzero(fraction + hashes / 2.0**64 >= 1)
    hashes, indices, counts = np.unique(hashes, return_index=True, return_counts=True)
    return indices.repeat((counts * fraction + hashes / 2.0**64).astype(int))


def list_key_columns(rows: Observations) -> list[Floats]:
    """Return the columns that identify a row, beside y."""
    return [*rows.x.T, *(v for v in (rows.offset, rows.time, rows.group) if v is not None)]


def find_lowest_hashes(hashes: np.ndarray) -> Ints:
    """Return the indices of the `TIE_SAMPLE_SIZE` lowest hashes, and of all that tie with them."""
    last = min(TIE_SAMPLE_SIZE, len(hashes)) - 1
    return np.flatnonzero(hashes <= np.partition(hashes, last)[last])


def sample_with_ties(table: RowTable) -> Observations:
    """Return a bounded sample that holds, with each row, all that share its key columns."""
    return table.reduce(_select_lowest_hashes, merge=_merge_samples)


def _select_lowest_hashes(rows: Observations) -> Observations:
    indices = find_lowest_hashes(hash_rows(list_key_columns(rows)))
    return rows.select_rows(indices[:MAX_GATHERED_ROWS])


def _merge_samples(first: Observations, second: Observations) -> Observations:
    return _select_lowest_hashes(concatenate_rows(first, second))
