"""Convert bandwidths for several predictors between the user's types and float arrays."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._data.columns import get_frame_columns
from ..._data.units import Predictors
from ..._runtime.jit import Floats


def _list_elements(value: Any) -> list[Any] | None:
    """Return the elements of a sequence, each with its own type, or None for a scalar."""
    return list(value) if isinstance(value, list | tuple) or np.ndim(value) else None


def encode_bandwidth(predictors: Predictors, value: Any) -> Floats:
    """Convert one bandwidth for all columns, or one for each, to shape (d,)."""
    d, items = len(predictors.axes), _list_elements(value)
    items = [value] * d if items is None else items
    if len(items) != d or any(_list_elements(item) is not None for item in items):
        raise ValueError(
            f"bandwidth must be one value, or one for each of x's {d} columns, "
            f"not {reprlib.repr(value)}; "
            "to choose among several, pass candidates"
        )
    pairs = zip(predictors.axes, items, strict=True)
    return np.array([axis.encode_length(item, "bandwidth") for axis, item in pairs])


def encode_candidates(predictors: Predictors, value: Any) -> Floats:
    """Convert a table of bandwidths to shape (m, d). A dataframe's columns match by name."""
    d, frame = len(predictors.axes), get_frame_columns(value)
    if frame is not None:
        columns = [frame[name] for name in predictors.names or frame if name in frame]
    else:
        rows = [_list_elements(row) or [] for row in _list_elements(value) or []]
        columns = list(zip(*rows, strict=True)) if all(len(row) == d for row in rows) else []
    if len(columns) != d or not len(columns[0]) or any(np.ndim(c) != 1 for c in columns):
        raise ValueError(
            f"candidates must have shape (m, {d}): one or more rows, "
            f"each with a bandwidth for every column of x; got {reprlib.repr(value)}"
        )
    pairs = zip(predictors.axes, columns, strict=True)
    return np.stack([axis.encode_length(column, "candidates") for axis, column in pairs], axis=1)


def decode_bandwidths(predictors: Predictors, lengths: Floats) -> NDArray[Any]:
    """Convert (…, d) bandwidths to the user's units."""
    columns = [axis.decode_length(lengths[..., k]) for k, axis in enumerate(predictors.axes)]
    if len({np.asarray(column).dtype for column in columns}) == 1:
        return np.stack(columns, axis=-1)
    table = np.empty(lengths.shape, object)
    for k, column in enumerate(columns):  # A cast to object would turn nanoseconds into integers.
        table.reshape(-1, len(columns))[:, k] = list(np.ravel(column))
    return table
