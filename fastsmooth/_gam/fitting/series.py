"""Find the columns that may be time, and arrange the rows into series along one of them.

Everything here reads the rows through the passes of a `RowTable`, so that a Dask collection gets
the same description as its rows would in memory.
"""

import math
import operator
from collections.abc import Container, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.standardise import find_sort_order
from ..._runtime.jit import Floats, Ints
from ..design import DesignBuilder
from ..families import Observations
from ..rows.histograms import ColumnValues
from ..rows.sampling import compute_shuffle_keys
from ..rows.table import RowTable, concatenate_rows

# Times identify the rows if at most this fraction of them repeat within a subject. Local time
# repeats one hour a year, and a log repeats a few timestamps.
_MAX_TIE_FRACTION = 0.1
# Numbers are regular if the lowest decile of their gaps is this fraction of the median gap or more.
# It is at least 0.5 on a grid that is rounded or half empty, and 0.15 for values at random.
_MIN_GAP_RATIO = 0.4
_EXAMINED_VALUE_COUNT = 100  # Random values pass that test in under 1% of samples from 50 values.
# Numbers and labels form a panel if half of their pairs occur. Sparser counts are unique by chance.
_MAX_CELLS_PER_ROW = 2
# On real tables, a rough curve on fewer values followed a property of subjects, such as height.
_MIN_ROUGH_TIME_COUNT = 200
# The noise is estimated on a sample of this many times, in this many contiguous segments, as a
# smoother's is. Its correlation then has a standard error of about 0.02.
_SAMPLE_TIME_COUNT, _SEGMENT_COUNT = 3840, 8
_SAMPLE_ROW_COUNT = 4 * _SAMPLE_TIME_COUNT  # This bounds the work if many rows share each time.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Layout(NamedTuple):
    """What the user has said by `time_column` and `groups`. The rows hold their values."""

    time_range: Floats | None = None  # the minimum and the maximum
    time_index: int | None = None  # among the predictors, if the time is one of them
    group_count: int = 0  # The codes of the groups run from 0, without gaps.
    has_split_groups: bool = False  # whether a group has rows in several partitions

    @property
    def has_time(self) -> bool:
        return self.time_range is not None


class TimeAxis(NamedTuple):
    """A column along which the noise may be correlated, within each subject."""

    column: int | None  # None if the times are only in `Observations.time`
    values: Floats  # the sorted unique times, or their quantiles if they are very many
    time_count: int  # of unique times
    subject_count: int = 1
    subject_column: int | None = None  # None for a single series, and for the user's groups

    def get_times(self, rows: Observations) -> Floats:
        times = rows.time if self.column is None else rows.x[:, self.column]
        assert times is not None
        return times

    def get_subjects(self, rows: Observations) -> Floats | None:
        if self.subject_column is not None:
            return rows.x[:, self.subject_column]
        return rows.group if self.subject_count > 1 else None


class Series(NamedTuple):
    """Rows in order of subject and then of time.

    The k-th rows at each of a subject's times form a series of their own. The means at those times
    then have the same correlation as the rows, which is the one that the smoothers estimate.
    """

    axis: TimeAxis
    order: Ints | slice
    gaps: Floats  # from the previous row, over `median_gap`; infinite at the start of a series
    median_gap: float  # NaN if every series has one row


# The columns that may be time.


def list_numeric_columns(designer: DesignBuilder) -> list[int]:
    """Return the columns of numbers or times that vary, with those of trends first."""
    return _sort_columns(designer, range(len(designer.level_counts)))


def _sort_columns(designer: DesignBuilder, columns: Container[int]) -> list[int]:
    """Return those of `columns` that `list_numeric_columns` has, in its order."""
    terms = sorted(designer.terms, key=lambda term: (not term.is_curve, bool(term.period)))
    terms = [term for term in terms if not term.has_rotated_axes]  # A map has no time.
    ordered = dict.fromkeys(j for term in terms for j in term.numeric_columns if j in columns)
    return [j for j in ordered if not designer.summary.is_constant(j)]


def find_time_axes(designer: DesignBuilder, table: RowTable, layout: Layout) -> list[TimeAxis]:
    """Return the user's time; or else the dates and durations, and then the regular numbers."""
    if layout.has_time:
        return [make_time_axis(designer, table, layout, layout.time_index)]
    kinds, values = [axis.kind for axis in designer.summary.axes], designer.values
    if len(kinds) == 1 and designer.terms[0].is_curve:  # A smoother examines any x.
        return [make_time_axis(designer, table, layout, j) for j in list_numeric_columns(designer)]
    min_count = (1 - _MAX_TIE_FRACTION) * table.row_count
    min_time_count = min_count / max(1, layout.group_count, *designer.level_counts)
    candidates = {j for j, kind in enumerate(kinds) if kind != "f"}
    candidates.update(j for j in values.columns if _may_be_time(values, j, min_time_count))
    if not candidates:
        return []
    axes = []
    for j in sorted(_sort_columns(designer, candidates), key=lambda j: kinds[j] == "f"):
        axis = make_time_axis(designer, table, layout, j)
        cell_count = axis.time_count * axis.subject_count
        is_panel = min_count <= cell_count <= _MAX_CELLS_PER_ROW * table.row_count
        if kinds[j] != "f" or axis.time_count >= min_count or is_panel:
            axes.append(axis)
    return axes


def _may_be_time(values: ColumnValues, column: int, min_time_count: float) -> bool:
    smallest = values.get_smallest(column)
    return (len(smallest) >= min_time_count or not values.is_listed(column)) and _is_regular(
        smallest
    )


def find_irregular_axes(
    designer: DesignBuilder, table: RowTable, layout: Layout, columns: Sequence[int]
) -> list[TimeAxis]:
    """Return those of `columns` that have many values, which hardly repeat or lie on a grid."""
    columns = [j for j in columns if len(designer.values(j)) >= _MIN_ROUGH_TIME_COUNT]
    axes = [make_time_axis(designer, table, layout, j) for j in columns]
    return [
        axis
        for j, axis in zip(columns, axes, strict=True)
        if axis.time_count >= (1 - _MAX_TIE_FRACTION) * table.row_count
        or _is_regular(designer.values.get_smallest(j))
    ]


def _is_regular(unique_times: Floats) -> bool:
    first = unique_times[:_EXAMINED_VALUE_COUNT]
    gaps, count = first[1:] - first[:-1], len(first) - 1
    gaps.sort()
    return count > 1 and gaps.item(count // 10) >= _MIN_GAP_RATIO * gaps.item(count // 2)


def make_time_axis(
    designer: DesignBuilder, table: RowTable, layout: Layout, column: int | None
) -> TimeAxis:
    """Describe the times in `column`, and find the subjects that separate them into series.

    These are the user's groups, or else the first labels that resolve the ties in time. Without
    ties they are the levels of a random term, unless the times are regular, as beside random(hour).
    """
    if column in list_numeric_columns(designer):
        values, index = designer.values, column
    else:
        assert layout.time_range is not None
        times = table.map(_replace_x_by_time)
        values, index, column = ColumnValues(times, [(0, 0.0)], layout.time_range[:, None]), 0, None
    assert index is not None
    axis, smallest = TimeAxis(column, values(index), len(values(index))), values.get_smallest(index)
    if not values.is_listed(index):
        count = _count_cells(table, axis) if values.has_ties(index) else table.row_count
        axis = axis._replace(time_count=count)
    if layout.group_count:
        return axis._replace(subject_count=layout.group_count)

    t, min_count = designer.eliminated_term, (1 - _MAX_TIE_FRACTION) * table.row_count
    random_columns = [] if t is None else [designer.terms[t].label_columns[0]]
    panels = [
        axis._replace(subject_count=designer.level_counts[j], subject_column=j)
        for j in dict.fromkeys([*random_columns, *range(len(designer.level_counts))])
        if axis.time_count * designer.level_counts[j] >= min_count
    ]
    if axis.time_count >= min_count:
        return axis if t is None or _is_regular(smallest) else panels[0]
    return next((p for p in panels if _count_cells(table, p) >= min_count), axis)


def _replace_x_by_time(rows: Observations) -> Observations:
    assert rows.time is not None
    return rows._replace(x=rows.time[:, None])


def _count_cells(table: RowTable, axis: TimeAxis) -> int:
    """Count the pairs of a time and a subject, after a shuffle if the partitions interleave."""
    starts, ends, counts = zip(*sorted(table.reduce(_describe_cells, axis)), strict=True)
    if any(map(operator.lt, starts[1:], ends[:-1], strict=True)):
        shuffled = table.shuffle_rows(partial(_hash_cells, axis))
        _, _, counts = zip(*shuffled.reduce(_describe_cells, axis), strict=True)
    return sum(counts)


def _describe_cells(rows: Observations, axis: TimeAxis) -> list[tuple[float, float, int]]:
    """Return a list of one partition's first time, last time, and number of cells."""
    times = axis.get_times(rows)
    return [(times.min(), times.max(), _count_unique_pairs(times, axis.get_subjects(rows)))]


def _hash_cells(axis: TimeAxis, rows: Observations) -> np.ndarray:
    times, subjects = axis.get_times(rows), axis.get_subjects(rows)
    return compute_shuffle_keys([times] if subjects is None else [times, subjects])


def _count_unique_pairs(times: Floats, labels: Floats | None) -> int:
    """Return the number of unique pairs of a time and a label.

    One key for both sorts ten times as fast as `np.lexsort`. It may merge times that agree to 10
    digits of their range.
    """
    keys = times if labels is None else labels + (times - times.min()) / (2 * np.ptp(times) or 1.0)
    keys = np.sort(keys)
    return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))


def has_nested_levels(table: RowTable, column: int, level_count: int) -> bool:
    """Whether the rows of each level in `column` belong to only one of the user's groups."""
    largest, negated_smallest = table.reduce(_bound_groups, column, level_count, merge=np.maximum)
    return bool((largest + negated_smallest <= 0).all())


def _bound_groups(rows: Observations, column: int, level_count: int) -> Floats:
    assert rows.group is not None
    limits, levels = np.full((2, level_count), -np.inf), rows.x[:, column].astype(np.int64)
    np.maximum.at(limits[0], levels, rows.group)
    np.maximum.at(limits[1], levels, -rows.group)
    return limits


# The sample on which the noise is estimated.


def sample_segments(table: RowTable, axes: Sequence[TimeAxis]) -> list[Observations]:
    """Return for each axis a bounded sample that keeps neighbours in time together, in one pass.

    It holds evenly spread segments of the times. If those have too many rows, it holds only some of
    the subjects, or some of the rows at each time. A small table is kept whole.
    """
    return table.reduce(_select_samples, axes, table.row_count, merge=_merge_samples)


def _select_samples(
    rows: Observations, axes: Sequence[TimeAxis], row_count: int
) -> list[Observations]:
    return [_select_segments(rows, axis, row_count) for axis in axes]


def _merge_samples(first: list[Observations], second: list[Observations]) -> list[Observations]:
    return [*map(concatenate_rows, first, second, strict=True)]


def _select_segments(rows: Observations, axis: TimeAxis, row_count: int) -> Observations:
    """Select a partition's times in the segments, and then every `stride`-th subject or row."""
    fraction = min(_SAMPLE_TIME_COUNT / axis.time_count, 1.0)
    stride = math.ceil(fraction * row_count / _SAMPLE_ROW_COUNT)
    if fraction == stride == 1:
        return rows
    edges = None
    if fraction < 1:
        width = fraction / _SEGMENT_COUNT
        ranks = (np.linspace(0, 1 - width, _SEGMENT_COUNT)[:, None] + [0, width]).ravel()
        edges = np.interp(ranks, np.linspace(0, 1, len(axis.values)), axis.values)
    times, subjects = axis.get_times(rows), axis.get_subjects(rows)
    times, is_inside = np.ascontiguousarray(times), np.full(len(times), edges is None)
    for lower, upper in () if edges is None else edges.reshape(-1, 2).tolist():
        is_inside |= (times >= lower) & (times < upper)
    indices = np.flatnonzero(is_inside)
    indices = indices[::stride] if subjects is None else indices[subjects[indices] % stride == 0]
    return rows.select_rows(indices)


# The order of the rows.


def arrange_series(rows: Observations, axis: TimeAxis, median_gap: float | None = None) -> Series:
    """Sort the rows into series. By default, the unit of the gaps is their own median."""
    times, subjects = axis.get_times(rows), axis.get_subjects(rows)
    order, gaps = _sort_by_time(times, subjects)
    if not gaps.all():
        order, gaps = _sort_by_time(times, _separate_ties(rows, times, subjects))
    if median_gap is None:
        finite_gaps = np.sort(gaps[gaps < np.inf])
        middle = finite_gaps[(len(finite_gaps) - 1) // 2 : len(finite_gaps) // 2 + 1]
        median_gap = float(middle.sum()) / len(middle) if len(middle) else np.nan
    return Series(axis, order, gaps / median_gap, median_gap)


def _sort_by_time(times: Floats, labels: Floats | None) -> tuple[Ints | slice, Floats]:
    """Return the order of the rows by label and then by time, and the gaps in that order."""
    indices = find_sort_order(times) if labels is None else np.lexsort((times, labels))
    order = slice(None) if indices is None else indices
    gaps = np.diff(times[order], prepend=-np.inf)
    if labels is not None:
        gaps[1:][np.diff(labels[order]) != 0] = np.inf
    return order, gaps


def _separate_ties(rows: Observations, times: Floats, subjects: Floats | None) -> Floats:
    """Return a label for each pair of a subject and a rank among its rows at one time.

    The ranks are those of y, scrambled. So they depend on neither the rows' order nor their units,
    and the lowest y at one time does not follow the lowest at the previous time.
    """
    subjects = np.zeros(len(times)) if subjects is None else subjects
    positions, labels = np.arange(len(times)), np.empty(len(times))
    scrambled = np.empty(len(times))
    scrambled[np.lexsort((rows.y, times, subjects))] = positions**2 * _GOLDEN_RATIO % 1
    order = np.lexsort((scrambled, times, subjects))
    is_first = np.append(True, (np.diff(times[order]) != 0) | (np.diff(subjects[order]) != 0))
    ranks = positions - np.maximum.accumulate(positions * is_first)
    labels[order] = subjects[order] * (ranks.max() + 1) + ranks
    return labels
