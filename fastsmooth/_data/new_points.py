"""Split the points that a user passes to `predict` into the columns of a fit."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .alignment import check_columns_aligned, get_row_index
from .columns import NamedColumns, as_array, get_extension_dtype, get_frame_columns, get_shape
from .dask_inputs import compute_together
from .libraries import is_dask_frame, is_xarray

type Names = tuple[Hashable, ...] | None
type Shape = tuple[int, ...]


def split_new_points(
    x_new: Any, names: Names, column_count: int, name: str
) -> tuple[list[Any], Shape]:
    """Return the columns of `x_new` in the fit's order, and the shape of a prediction.

    If both the fit and `x_new` have column names, the columns are matched by name.
    """
    if column_count == 1 and isinstance(x_new, float):
        return [np.array([x_new])], ()
    if type(x_new) is not np.ndarray or x_new.dtype.names:
        if is_dask_frame(x_new):
            if x_new.ndim == 2 and names:  # Dask then need not load the other columns.
                x_new = x_new[list(_select_columns(dict.fromkeys(x_new.columns), names, name))]
            x_new = x_new.compute()
        mapping = as_mapping(x_new, names)
        if mapping is not None:
            return _broadcast_columns(_select_columns(mapping, names, name), name)
        table = get_frame_columns(x_new, name)
        if table is not None:
            columns = list(_select_columns(table, names, name).values())
            return columns, (len(columns[0]) if columns else 0,)
        if column_count == 1 and get_extension_dtype(x_new) is not None:
            return [x_new], (len(x_new),)
    array = as_array(x_new, name)
    if array.ndim > 2:
        raise ValueError(f"{name} has {array.ndim} dimensions; pass one row per point")
    if array.shape == (0,) or (column_count == 1 and array.ndim < 2):
        return [array.reshape(-1)] * column_count, array.shape
    return list(np.atleast_2d(array).T), array.shape[:-1]


def as_mapping(x_new: Any, names: Names) -> Mapping[Hashable, Any] | None:
    """Return `x_new` by column name, if it is a mapping or if its first axis holds the names.

    The second kind includes one row of a table: a record, a named tuple or a series.
    """
    if isinstance(x_new, Mapping):
        return None if isinstance(x_new, NamedColumns) else x_new
    if isinstance(x_new, np.void):
        return {key: x_new[key] for key in x_new.dtype.names or ()}
    if names is None or len(names) == 1:
        return None
    if isinstance(x_new, tuple) and hasattr(x_new, "_fields"):
        return dict(zip(x_new._fields, x_new, strict=True))
    is_vector = getattr(x_new, "ndim", None) == 1
    index = get_row_index(x_new) if is_vector or is_xarray(x_new) else None
    if index is None:
        return None
    if all(key in index for key in names) or (is_vector and index.inferred_type == "string"):
        return dict(zip(index, as_array(x_new, "x_new"), strict=True))
    return None


def _select_columns(table: Mapping[Hashable, Any], names: Names, name: str) -> dict[Hashable, Any]:
    for key in names or ():
        if key not in table:
            raise ValueError(f"{name} lacks the fitted column {key!r}; columns match by name")
    return {key: table[key] for key in names or table}


def _broadcast_columns(table: dict[Hashable, Any], name: str) -> tuple[list[Any], Shape]:
    """Return the columns, with each scalar repeated for every point, and their common shape."""
    (table,) = compute_together(**{name: table})
    check_columns_aligned(table, name)
    shapes = [get_shape(column, name) for column in table.values()]
    common_shape = max(shapes, default=())
    if len(common_shape) > 1 or set(shapes) - {common_shape, ()}:
        raise ValueError(
            f"{name} has columns of shapes {shapes}; give each one value, or one length"
        )
    point_count = math.prod(common_shape)
    columns = [
        column if shape else [column] * point_count
        for column, shape in zip(table.values(), shapes, strict=True)
    ]
    return columns, common_shape
