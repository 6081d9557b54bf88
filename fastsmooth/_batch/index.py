"""Derive x from y's index or coordinate, for a call of `smooth` that passes only y."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from .._data.columns import DATE_CONVERSION_HINT
from .._data.labels import holds_labels
from .._data.libraries import is_instance, is_xarray

_NUMERIC_TEXT = re.compile(r"\s*[-+.]?\d")  # Dates and numbers start like this.
_TIME_TYPES = {"datetime64", "datetime", "date", "timedelta64", "timedelta"}


class DefaultX(NamedTuple):
    """What y's labels imply for the other arguments of `smooth`."""

    x: Any  # It is None if x is the position of each row.
    groups: list[Any] | None  # These are the other levels of a MultiIndex.
    axis: Hashable


def derive_x(y: Any, axis: Hashable) -> DefaultX:
    """Return x from the labels of y along `axis`, which is None for the default."""
    index = None
    if is_xarray(y):
        if axis is None:
            axis = _choose_dimension(y)
        elif isinstance(axis, (int, np.integer)) and -len(y.dims) <= axis < len(y.dims):
            axis = list(y.dims)[axis] if is_instance(y, "xarray", "DataArray") else axis
        if axis in y.dims and axis in y.coords:
            index = y[axis].to_index()
    elif is_instance(y, "pandas", "Series", "DataFrame"):
        position = 0 if axis is None else axis
        if isinstance(position, (int, np.integer)) and -y.ndim <= position < y.ndim:
            index = y.axes[position]
    if index is None:  # The container reports an invalid axis.
        return DefaultX(None, None, axis)
    if index.nlevels > 1:
        return DefaultX(*_split_levels(index), axis)
    x = _convert_index(index)
    if x is None:
        _check_not_numeric_text(index)
    return DefaultX(x, None, axis)


def _choose_dimension(y: Any) -> Hashable:
    """Return the dimension of time if there is exactly one, and otherwise the first."""
    dims = list(y.dims)
    times = [
        dim
        for dim in dims
        if dim == "time" or (dim in y.indexes and _holds_times(y.indexes[dim]))
    ]  # fmt: skip
    if len(times) == 1:
        return times[0]
    if is_instance(y, "xarray", "Dataset") and len(dims) != 1:
        raise ValueError(f"y has the dimensions {dims}; pass the one to smooth along as axis")
    return dims[0] if dims else 0


def _holds_times(index: Any) -> bool:
    return index.dtype.kind in "mM" or index.inferred_type in _TIME_TYPES or _is_cftime(index)


def _is_cftime(index: Any) -> bool:
    return index.dtype == object and len(index) > 0 and hasattr(index[0], "calendar")


def _convert_index(index: Any) -> Any:
    """Return a pandas index as numbers or times, or None if it holds text."""
    if is_instance(index, "pandas", "CategoricalIndex"):
        categories = _convert_index(index.categories)
        if categories is None:
            return None
        # Reindexing gives a missing value for the code −1, in a dtype that can hold one.
        values = categories.to_series(index=range(len(categories))).reindex(index.codes)
        return pd.Index(values.array, name=index.name)
    if is_instance(index, "pandas", "PeriodIndex"):
        return index.to_timestamp()
    if is_instance(index, "pandas", "IntervalIndex"):
        return index.mid.rename(index.name)
    return None if holds_labels(index) else index


def _check_not_numeric_text(index: Any) -> None:
    """Raise TypeError for dates or numbers as text, whose spacing positions would ignore."""
    labels = index.dropna()
    if len(labels) and all(_NUMERIC_TEXT.match(str(label)) for label in labels):
        raise TypeError(
            f"y's index holds dates or numbers as text, such as {labels[0]!r}; "
            f"{DATE_CONVERSION_HINT}, or numbers with astype(float), or pass x"
        )


def _split_levels(index: Any) -> tuple[Any, list[Any]]:
    """Return the level of a MultiIndex that is x, and the other levels.

    Of the levels that vary, x is the only one of times, or else the only one of numbers.
    """
    levels = [index.get_level_values(k) for k in range(index.nlevels)]
    converted = {k: x for k, level in enumerate(levels) if (x := _convert_index(level)) is not None}
    varying = [k for k, x in converted.items() if x.nunique() > 1] or list(converted)[-1:]
    candidates = [k for k in varying if _holds_times(converted[k])] or varying
    if len(candidates) != 1:
        raise ValueError(
            f"y has a MultiIndex with the levels {list(index.names)}, of which {len(candidates)} "
            "could be x; pass x, such as y.index.get_level_values(-1), and other levels as groups"
        )
    del levels[candidates[0]]
    return converted[candidates[0]], levels
