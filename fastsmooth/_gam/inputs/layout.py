"""Read `time_column` and `groups`, which say which rows may share their noise."""

from typing import Any, NamedTuple

import numpy as np

from ..._data.columns import DATE_CONVERSION_HINT, split_columns
from ..._data.keys import (
    find_option_column,
    is_column_key,
    omit_incomplete_rows,
    read_groups,
    select_sample_rows,
)
from ..._data.labels import holds_labels
from ..._data.sample import Sample, find_missing, read_predictors
from ..._runtime.jit import Floats
from ..families import Observations
from ..fitting.series import Layout
from .reading import ColumnMask


class LayoutColumns(NamedTuple):
    """The values of both options at each row of the input, with NaN where they are missing."""

    times: Floats | None = None
    groups: Floats | None = None
    time_position: int | None = None  # in x
    default_columns: ColumnMask = None  # as in `LayoutPositions`

    def omit_missing(self, y: Any) -> Any:
        """Return `y`, with NaN where a time or a label is missing."""
        return omit_incomplete_rows(y, self.times, self.groups)

    def annotate_rows(
        self, rows: Observations, sample: Sample, used: ColumnMask
    ) -> tuple[Observations, Layout]:
        """Give the `rows` of `sample` their time and group. Raise ValueError if one is missing."""
        layout = Layout()
        if self.times is not None:
            rows = rows._replace(
                time=(times := select_sample_rows(self.times, sample, "time_column"))
            )
            layout = make_time_layout(times.min(), times.max(), self.time_position, used)
        if self.groups is not None:
            codes = select_sample_rows(self.groups, sample, "groups")
            if sample.input_indices is not None:  # A group may have lost all its rows.
                codes = np.unique(codes, return_inverse=True)[1].astype(np.float64)
            rows, layout = (
                rows._replace(group=codes),
                layout._replace(group_count=int(codes.max()) + 1),
            )
        return rows, layout


def make_time_layout(
    minimum: float, maximum: float, position: int | None, used: ColumnMask
) -> Layout:
    """Return the layout for the column at `position` in x. Raise ValueError if it is constant."""
    if minimum == maximum:
        raise ValueError("time_column has the same value in every row; pass one that varies")
    if position is not None and used is not None:
        position = sum(used[:position]) if used[position] else None
    return Layout(np.array([minimum, maximum]), position)


def read_layout_columns(x: Any, time_column: Any, groups: Any) -> LayoutColumns:
    """Read both options for a table `x` that is in memory."""
    if time_column is None and groups is None:
        return LayoutColumns()
    columns = list(split_columns(x, "x")[0].values())
    time_position, _, default_columns = find_layout_positions(x, time_column, groups)
    times = None
    if time_position is not None:
        times = read_predictors(columns[time_position])[0][:, 0]
        find_missing(times, "time_column")  # This rejects infinities.
    codes = None if groups is None else read_groups(x, groups).codes
    return LayoutColumns(times, codes, time_position, default_columns)


class LayoutPositions(NamedTuple):
    """The positions in x of the columns that both options name, if they name any."""

    time: int | None
    groups: int | None
    default_columns: ColumnMask  # those that get default terms: all but that of `groups`


def find_layout_positions(x: Any, time_column: Any, groups: Any) -> LayoutPositions:
    """Find the columns in a table `x`, which may have no rows."""
    time_position = None if time_column is None else _find_time_column(x, time_column)
    if groups is None or not is_column_key(groups):
        return LayoutPositions(time_position, None, None)
    position, count = find_option_column(x, groups, "groups"), len(split_columns(x, "x")[0])
    if count == 1:
        read_groups(x, groups)  # This raises the error for a table without a predictor.
    if position == time_position:
        raise ValueError(f"groups={groups!r} is also time_column; pass another")
    default_columns = tuple(j != position for j in range(count))
    return LayoutPositions(time_position, position, default_columns)


def _find_time_column(x: Any, time_column: Any) -> int:
    if not is_column_key(time_column):
        raise TypeError(
            "time_column must be the name or position of a column of x, not a "
            f"{type(time_column).__name__}; add the times to x"
        )
    position = find_option_column(x, time_column, "time_column")
    if holds_labels(list(split_columns(x, "x")[0].values())[position]):
        raise TypeError(
            f"time_column={time_column!r} holds text or categories, but needs numbers or "
            f"times; {DATE_CONVERSION_HINT}"
        )
    return position
