"""Pad periodic curves with the rows of the neighbouring cycles.

before, after = x[x >= x[-1] - margin], x[x <= x[0] + margin]
padded = concatenate([before - period, x, after + period])
"""

from typing import Any, NamedTuple

import numpy as np

from ...._data.curves import Design
from ...._runtime.jit import Floats, Ints, entry_point
from ...._runtime.lanes import pointer


class Padding(NamedTuple):
    """The sizes of each curve's padding."""

    rows_before: Ints
    rows_after: Ints
    unique_ranges: Ints  # (curves, 2): the start and stop of the original x among the unique x
    bounds: Ints  # of the padded curves


def measure_padding(design: Design, margin: float) -> Padding:
    """Count the rows within `margin` of each end of each curve."""
    curve_count = len(design.bounds) - 1
    padding = Padding(
        np.empty(curve_count, np.int64),
        np.empty(curve_count, np.int64),
        np.empty((curve_count, 2), np.int64),
        np.zeros(curve_count + 1, np.int64),
    )
    _count_padding(design.x, design.bounds, margin, padding[:])
    return padding


@entry_point
def _count_padding(all_x: Floats, bounds: Ints, margin: float, fields: Any) -> None:
    padding = Padding(*fields)
    for c in range(len(bounds) - 1):
        x, n = pointer(all_x, bounds[c]), bounds[c + 1] - bounds[c]
        rows_before = rows_after = unique_before = unique_count = 0
        for i in range(n):
            is_near_end = x[i] >= x[n - 1] - margin
            is_last_tie = i == n - 1 or x[i] < x[i + 1]
            rows_before += is_near_end
            rows_after += x[i] <= x[0] + margin
            unique_before += is_near_end and is_last_tie
            unique_count += is_last_tie
        padding.rows_before[c], padding.rows_after[c] = rows_before, rows_after
        padding.unique_ranges[c, 0] = unique_before
        padding.unique_ranges[c, 1] = unique_before + unique_count
        padding.bounds[c + 1] = padding.bounds[c] + rows_before + n + rows_after


def pad_rows(values: Floats, bounds: Ints, padding: Padding, shift: float = 0.0) -> Floats:
    """Pad one value per row. `shift` is subtracted before each curve, and added after it."""
    padded = np.empty(padding.bounds[-1])
    _copy_cycles(values, bounds, padding.rows_before, padding.rows_after, shift, padded)
    return padded


@entry_point
def _copy_cycles(
    values: Floats, bounds: Ints, before: Ints, after: Ints, shift: float, padded: Floats
) -> None:
    destination = pointer(padded, 0)
    for c in range(len(before)):
        source, n = pointer(values, bounds[c]), bounds[c + 1] - bounds[c]
        for i in range(-before[c], n + after[c]):
            cycle = (i >= n) - (i < 0)
            destination[0] = source[i - cycle * n] + cycle * shift
            destination = pointer(destination, 1)
