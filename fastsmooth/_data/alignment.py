"""Check that inputs which are paired row by row have the same row labels."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from .dask_inputs import check_not_shuffled
from .libraries import has_class_attribute, is_xarray


def get_row_index(value: Any) -> Any:
    """Return the pandas Index that labels the first axis of `value`, or None if there is none."""
    if isinstance(value, Mapping):
        indexes = map(get_row_index, value.values())
        return next((index for index in indexes if index is not None), None)
    if is_xarray(value):
        return value.indexes.get(value.dims[0]) if value.ndim else None
    index = value.index if has_class_attribute(type(value), "index") else None
    return index if hasattr(index, "equals") else None


def check_aligned(**inputs: Any) -> None:
    """Raise ValueError if pairing the rows of `inputs` by position would contradict their labels.

    pandas indexes must be equal. An xarray coordinate must equal every index that has its name or
    its labels; any other index describes something else, such as pandas' default row numbers.
    """
    check_not_shuffled(inputs)
    indexes = {
        name: index for name, value in inputs.items() if (index := get_row_index(value)) is not None
    }
    for (name, index), (other_name, other_index) in combinations(indexes.items(), 2):
        if index.equals(other_index):
            continue
        if not (is_xarray(inputs[name]) or is_xarray(inputs[other_name])):
            raise ValueError(
                f"{name} and {other_name} have different pandas indexes; "
                "align them, or pass .to_numpy() to pair the rows by position"
            )
        if index.name == other_index.name or set(index) == set(other_index):
            raise ValueError(
                f"{name} and {other_name} have different coordinates along "
                f"{index.name or other_index.name!r}; "
                "align them, or pass .values to pair the rows by position"
            )


def check_columns_aligned(columns: Mapping[Any, Any], name: str) -> None:
    """`check_aligned` for the columns of a mapping. Those from xarray must share a dimension."""
    check_aligned(**{f"{name} column {key!r}": column for key, column in columns.items()})
    dimensions = {key: c.dims for key, c in columns.items() if is_xarray(c) and c.ndim}
    if len(set(dimensions.values())) > 1:
        raise ValueError(
            f"{name} has columns along different dimensions, {dimensions}; stack them along one"
        )
