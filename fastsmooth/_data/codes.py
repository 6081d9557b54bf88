"""Rank integers and sort rows by their codes, in linear time. A code of −1 is a missing label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Ints, entry_point

_MIN_TABLE_SIZE = 256  # Integers are ranked in a table of this size, plus one entry per row.


def rank_values(values: NDArray[Any]) -> Ints:
    """Return each value's rank among the distinct values. None of them may be missing."""
    if values.dtype.kind in "bi" or (values.dtype.kind == "u" and values.itemsize < 8):
        codes = values.astype(np.int64)
        if _rank_in_table(codes, np.zeros(len(codes) + _MIN_TABLE_SIZE, np.int64)):
            return codes
    return np.unique(values, return_inverse=True)[1]


def rank_present(values: NDArray[Any], is_present: NDArray[np.bool_]) -> Ints:
    """`rank_values`, with the code −1 wherever `is_present` is false."""
    if np.count_nonzero(is_present) == len(values):
        return rank_values(values)
    codes = np.full(len(values), -1)
    codes[is_present] = rank_values(values[is_present])
    return codes


@entry_point
def _rank_in_table(values: Ints, table: Ints) -> bool:
    """Replace `values` by their ranks, if their range fits into `table`, which holds zeros."""
    low = high = values[0] if len(values) else 0
    for value in values:
        low, high = min(low, value), max(high, value)
    if high // 2 - low // 2 >= len(table) // 2:  # The full range could overflow.
        return False
    for value in values:
        table[value - low] = 1
    rank = 0
    for offset in range(high - low + 1):
        table[offset], rank = rank, rank + table[offset]
    for row in range(len(values)):
        values[row] = table[values[row] - low]
    return True


def count_levels(codes: Ints) -> int:
    """Return the number of distinct labels, given their ranks."""
    return codes.item(codes.argmax()) + 1 if len(codes) else 0


def find_representative_rows(codes: Ints) -> Ints:
    """Return the index of one row with each code, from 0 up."""
    rows = np.empty(count_levels(codes) + 1, np.int64)  # The last entry absorbs the code −1.
    rows[codes] = np.arange(len(codes))
    return rows[:-1]


def sort_by_code(codes: Ints, level_count: int) -> tuple[Ints, Ints]:
    """Return `order` and `bounds`, such that code c has the rows ``order[bounds[c]:bounds[c+1]]``.

    The sort is stable, and omits the rows whose code is −1.
    """
    order, bounds = np.empty(len(codes), np.int64), np.zeros(level_count + 2, np.int64)
    return order[: _run_counting_sort(codes, order, bounds)], bounds[:-1]


@entry_point
def _run_counting_sort(codes: Ints, order: Ints, bounds: Ints) -> int:
    """Return the number of rows in `order`. `bounds` holds zeros, and has one extra entry."""
    for code in codes:
        bounds[code + 2] += code >= 0
    for code in range(2, len(bounds)):
        bounds[code] += bounds[code - 1]
    for row, code in enumerate(codes):
        if code >= 0:  # This advances bounds[code + 1] from the start of the code to its end.
            order[bounds[code + 1]] = row
            bounds[code + 1] += 1
    return bounds[-1]
