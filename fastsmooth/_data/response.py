"""Split a table into its predictors and its response, when a column's name stands for y."""

from typing import Any, NamedTuple

from .columns import NamedColumns, get_frame_columns
from .libraries import is_dask, is_dask_frame


class SplitTable(NamedTuple):
    x: Any
    y: Any
    y_name: str | None  # It is None unless y was given by name.


def split_response(x: Any, y: Any) -> SplitTable:
    """If `y` is a string, return the other columns of `x` and the column of that name.

    Any other `y` is returned with `x` unchanged. A Dask dataframe stays lazy.
    """
    if not isinstance(y, str):
        return SplitTable(x, y, None)
    columns = None if is_dask(x) else get_frame_columns(x, "x")
    names = list(x.columns if is_dask_frame(x) and x.ndim == 2 else columns or ())
    if not names:
        raise TypeError(
            f"y={y!r} names a column, but x is a {type(x).__name__} without column names; "
            "pass a dataframe as x, or the values as y"
        )
    if y not in names:
        raise ValueError(f"y={y!r} is not a column of x, whose columns are {names}")
    if len(names) == 1:
        raise ValueError(f"y={y!r} is the only column of x; add a predictor to x")
    other_names = [name for name in names if name != y]
    if columns is None:
        return SplitTable(x[other_names], x[y], y)
    return SplitTable(NamedColumns((name, columns[name]) for name in other_names), columns[y], y)
