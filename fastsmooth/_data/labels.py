"""Factorise a column of labels, in any container, into integer codes and levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw
lazy import pandas

from .._runtime.jit import Floats, Ints
from .codes import find_representative_rows, rank_present, rank_values
from .columns import (
    as_array,
    as_series,
    decode_dictionary,
    get_extension_dtype,
    get_frame_columns,
    is_missing,
    unwrap_column,
)
from .levels import Levels, TimeKey, get_label_key, match_levels, to_level
from .libraries import has_class_attribute, is_instance

_LABEL_DTYPES = ("String", "Binary", "Categorical", "Enum")  # polars and narwhals share these.


def holds_labels(column: Any) -> bool:
    """Whether a column, or any column of a table, is text or categorical."""
    dtype: Any = column.dtype if has_class_attribute(type(column), "dtype") else None
    if is_instance(column, "polars", "Series"):
        return type(dtype).__name__ in _LABEL_DTYPES
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        return False
    if _is_pandas(column) and dtype.name in ("str", "string", "category"):
        return True  # This saves the 100 µs that narwhals takes.
    columns = get_frame_columns(column)
    if columns is not None:
        return any(map(holds_labels, columns.values()))
    dtype = get_extension_dtype(column)
    if dtype is not None:
        return type(dtype).__name__ in _LABEL_DTYPES
    array = np.asarray(as_array(column, "x"))
    if array.dtype == object:
        return any(isinstance(item, (str, bytes)) for item in array.flat)
    return array.dtype.kind in "UST"


def _is_pandas(column: Any) -> bool:
    """Whether `column` is a pandas series, index or array that is not a wrapped Arrow array."""
    return has_class_attribute(type(column), "factorize") and not hasattr(
        column.dtype, "pyarrow_dtype"
    )


def rank_labels(column: Any, name: str) -> Ints:
    """Return each label's rank among the distinct labels, or −1 if it is missing.

    Ordered categories, and all of pandas' categories, keep their order. Other labels are sorted.
    """
    return _rank_column(column, name)[0]


def _rank_column(column: Any, name: str) -> tuple[Ints, NDArray[Any] | None]:
    """Return `rank_labels`, and the distinct labels in order if they are a by-product."""
    if is_instance(column, "polars", "Series") and _holds_complete_integers(column):
        column = column.to_numpy()  # polars takes 100 µs to rank even a few rows.
    elif type(column) is not np.ndarray:
        column = unwrap_column(column)
        if _is_pandas(column):
            return _rank_pandas(column)
        if (series := as_series(column)) is not None:
            return _rank_series(series, name), None
    labels = as_array(column, name)
    if labels.ndim != 1:
        raise ValueError(f"{name} has shape {labels.shape}; pass one label per row")
    if labels.dtype.kind in "OT":
        return _rank_objects(labels.astype(object, copy=False).tolist(), name), None
    values = np.asarray(labels)
    if labels is values and values.dtype.kind in "biu":
        return rank_values(values), None
    return rank_present(values, (values == values) & ~np.ma.getmask(labels)), None


def _holds_complete_integers(series: Any) -> bool:
    """Whether a polars series has integers that NumPy can hold, and no null."""
    dtype = series.dtype
    return dtype.is_integer() and "128" not in type(dtype).__name__ and not series.has_nulls()


def _rank_pandas(column: Any) -> tuple[Ints, NDArray[Any] | None]:
    """`_rank_column` for a pandas column. pandas' own sorting has an overhead of 100 µs."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return rank_values(as_array(column, "labels")), None
    if dtype.name == "category":
        array = getattr(column, "array", column)
        return rank_present(array.codes, array.codes >= 0), None
    if dtype.name in ("str", "string"):
        codes, distinct = getattr(column, "array", column).factorize()
        distinct = np.asarray(distinct)
        order, ranks = distinct.argsort(), np.empty(len(distinct) + 1, np.int64)
        ranks[order], ranks[-1] = np.arange(len(order)), -1
        return ranks[codes], distinct[order]
    return pandas.factorize(column, sort=True)[0].astype(np.int64, copy=False), None


def _rank_series(series: Any, name: str) -> Ints:
    if series.dtype == nw.Object:  # polars cannot sort Python objects.
        return _rank_objects(series.to_list(), name)
    native = series.to_native()
    if getattr(getattr(native, "type", None), "ordered", None):  # This is an Arrow dictionary.
        series = as_series(native.unify_dictionaries().combine_chunks().indices)
    series = decode_dictionary(series)
    if isinstance(series.dtype, nw.Categorical):  # polars' categories have no declared order.
        series = series.cast(nw.String)
    if series.dtype.is_float():
        series = series.cast(nw.Float64).fill_nan(None)
    return np.fmax(series.rank("dense").to_numpy(), 0).astype(np.int64) - 1


def _rank_objects(labels: list[Any], name: str) -> Ints:
    """`rank_labels` for Python objects. Hashing leaves only the distinct labels to be sorted."""
    keys = {label: get_label_key(label) for label in set(labels) if not is_missing(label)}
    message = f"{name} mixes labels that cannot be ordered; give them one type"
    if len({key.scale for key in keys.values() if type(key) is TimeKey}) > 1:
        raise TypeError(message)
    try:
        rank_by_key = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    except TypeError as error:
        raise TypeError(message) from error
    rank_by_label = {label: rank_by_key[key] for label, key in keys.items()}
    return np.array([rank_by_label.get(label, -1) for label in labels], np.int64)


def take_rows(column: Any, rows: Ints) -> NDArray[Any]:
    """Return the labels at `rows`, with any time zone.

    Rows are selected before conversion, as a null in another row would turn integers into doubles.
    """
    column = unwrap_column(column)
    if _is_pandas(column):
        return np.asarray(getattr(column, "array", column).take(rows))
    series = as_series(column)
    if series is None:
        return np.asarray(as_array(column, "labels")).reshape(-1)[rows]
    series = decode_dictionary(series[rows])
    labels = np.asarray(as_array(series.to_native(), "a column of labels"))
    zone = getattr(series.dtype, "time_zone", None)
    if zone is None:
        return labels
    if (labels > labels.astype("M8[us]")).any():  # Only pandas' times hold a zone and nanoseconds.
        return np.asarray(pandas.DatetimeIndex(labels, tz="UTC").tz_convert(zone))
    return np.array(series.to_list(), object)


def factorise_labels(column: Any, name: str) -> tuple[Floats, Levels]:
    """Return each row's index among the levels, with NaN for a missing label, and the levels."""
    codes, distinct = _rank_column(column, name)
    if distinct is None:
        distinct = take_rows(column, find_representative_rows(codes))
    levels = tuple(map(to_level, distinct) if distinct.dtype.kind in "mMO" else distinct.tolist())
    if len({isinstance(level, str) for level in levels}) > 1:
        raise TypeError(f"{name} mixes text with other values; give it one type")
    return convert_codes_to_floats(codes), levels


def convert_codes_to_floats(codes: Ints) -> Floats:
    """Return `codes` as doubles, with NaN in place of −1."""
    floats = codes.astype(np.float64)
    if len(codes) and codes.item(codes.argmin()) < 0:
        floats[codes < 0] = np.nan
    return floats


def remap_codes(codes: Floats, new_codes: Any) -> Floats:
    """Return ``new_codes[codes]``, with NaN where a code is NaN."""
    return np.concatenate([new_codes, [np.nan]])[np.fmax(codes, -1).astype(np.int64)]


def encode_levels(
    levels: Levels, column: Any, name: str, *, allow_new: bool = False, truncate: bool = False
) -> Floats:
    """Return each row's index among the `levels` of a fit, with NaN for a missing label.

    A last level of None is that of missing labels. `allow_new` and `truncate` are as for
    `match_levels`.
    """
    codes, labels = factorise_labels(column, name)
    indices = match_levels(labels, levels, name, allow_new=allow_new, truncate=truncate)
    codes = remap_codes(codes, indices)
    return np.nan_to_num(codes, nan=len(levels) - 1) if levels[-1:] == (None,) else codes
