"""Join the partitions of a table into whole series and groups, by boundary rows or a shuffle."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..families import Observations
from ..rows.table import MAX_GATHERED_ROWS, RowTable, concatenate_rows
from .series import Layout, TimeAxis

_MAX_BOUNDARY_ROWS = 20 * MAX_GATHERED_ROWS  # This bounds the memory for linking partitions.


class Links(NamedTuple):
    """How the partitions of a table join into series. By default each holds whole ones."""

    compute_keys: Callable[[Observations], np.ndarray] | None = None  # for a shuffle, if needed
    boundary_rows: Observations | None = None  # after which a series continues elsewhere, in order

    def shuffle_table(self, table: RowTable) -> RowTable:
        return table if self.compute_keys is None else table.shuffle_rows(self.compute_keys)

    def read_boundary_rows(self, table: RowTable, axis: TimeAxis) -> Links:
        """Return the links with the boundary rows of `table`, which the shuffle puts in order."""
        return self._replace(
            boundary_rows=_find_boundary_rows(self.shuffle_table(table), axis, np.inf)
        )


class _Runs(NamedTuple):
    """The rows of one subject in one partition are a run."""

    first_keys: np.ndarray  # from `_make_keys`
    last_rows: Observations


def link_groups(layout: Layout) -> Links:
    """Return the links that keep each of the user's groups in one partition."""
    return Links(operator.attrgetter("group") if layout.has_split_groups else None)


def link_series(table: RowTable, layout: Layout, axis: TimeAxis) -> Links:
    """Link the partitions as they are, or else shuffle them into ranges of time or by subject."""
    if table.partition is not None or layout.group_count > 1:
        return link_groups(layout)
    if (boundary_rows := _find_boundary_rows(table, axis, _MAX_BOUNDARY_ROWS)) is not None:
        return Links(None, boundary_rows)
    count = table.partition_count
    if axis.subject_count > 1 and axis.subject_count >= min(count, axis.time_count):
        return Links(axis.get_subjects)  # type: ignore[arg-type]
    edges = axis.values[np.arange(1, count) * len(axis.values) // count]
    return Links(partial(_find_time_ranges, axis, edges)).read_boundary_rows(table, axis)


def _find_time_ranges(axis: TimeAxis, edges: Floats, rows: Observations) -> Ints:
    return edges.searchsorted(axis.get_times(rows), "right")


def _find_boundary_rows(table: RowTable, axis: TimeAxis, max_count: float) -> Observations | None:
    """Return None if partitions interleave the times of a series, or need too many links."""
    first_keys, last_rows = table.reduce(_find_runs, axis, merge=partial(_merge_runs, max_count))
    order = first_keys.argsort(kind="stable")
    first_keys, last_rows = first_keys[order], last_rows.select_rows(order)
    last_keys = _make_keys(last_rows, axis)[:-1]
    if len(order) > max_count or (last_keys > first_keys[1:]).any():
        return None
    return last_rows.select_rows(np.flatnonzero(last_keys.real == first_keys[1:].real))


def select_overlap_rows(
    rows: Observations, boundary_rows: Observations, axis: TimeAxis
) -> Observations:
    """Return the one of `boundary_rows` that precedes each series of a partition's `rows`."""
    first_keys, keys = _find_runs(rows, axis).first_keys, _make_keys(boundary_rows, axis)
    indices = keys.searchsorted(first_keys) - 1
    first_keys, indices = first_keys[indices >= 0], indices[indices >= 0]
    return boundary_rows.select_rows(indices[keys[indices].real == first_keys.real])


def _make_keys(rows: Observations, axis: TimeAxis) -> np.ndarray:
    """Return subject + i·time, as NumPy sorts and searches complex numbers lexicographically."""
    subjects = axis.get_subjects(rows)
    return (0.0 if subjects is None else subjects) + 1j * axis.get_times(rows)


def _find_runs(rows: Observations, axis: TimeAxis) -> _Runs:
    keys = _make_keys(rows, axis)
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys.real[order], prepend=-1))
    return _Runs(keys[order[starts]], rows.select_rows(order[np.roll(starts, -1) - 1]))


def _merge_runs(max_count: float, first: _Runs, second: _Runs) -> _Runs:
    if len(first.first_keys) > max_count:  # The table will be shuffled.
        return first
    first_keys = np.concatenate([first.first_keys, second.first_keys])
    return _Runs(first_keys, concatenate_rows(first.last_rows, second.last_rows))
