"""Convert any supported container to NumPy arrays, keeping its missing values and column names."""

import datetime as dt
import numbers
import sys
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

from .._runtime.jit import Floats
from .alignment import check_columns_aligned
from .dask_inputs import check_not_shuffled
from .libraries import has_class_attribute, is_dask, is_dask_frame, is_instance, is_xarray

MAX_EXACT_INTEGER = 2**53  # Doubles hold every integer up to this magnitude.
DATE_CONVERSION_HINT = "convert dates with pandas.to_datetime or numpy.datetime64"
_NUMERIC_CONVERSION_HINT = (
    "convert it to numbers, datetimes (for periods, with .to_timestamp()) or timedeltas"
)
# NumPy converts these types without the help of a dataframe library.
_BASIC_TYPES = (
    np.ndarray,
    list,
    tuple,
    range,
    str,
    numbers.Number,
    np.generic,
    dt.date,
    dt.timedelta,
)


class NamedColumns(dict[Hashable, Any]):
    """Columns of equal length whose rows are known to correspond, as in a dataframe."""


def get_frame_columns(value: Any, name: str = "x") -> dict[Hashable, Any] | None:
    """Return the columns of `value` by name, or None if it has no column names.

    Dataframes, Arrow tables and record batches, mappings, xarray Datasets, structured arrays, and
    2-D DataArrays with a coordinate on their second dimension all have column names.
    """
    if isinstance(value, NamedColumns):
        return value
    if has_class_attribute(type(value), "dtype"):  # Looking up `columns` on a series is slow.
        if isinstance(value.dtype, np.dtype) and value.dtype.names:
            return _check_columns({key: value[key] for key in value.dtype.names}, name)
        if not is_xarray(value) or value.ndim != 2:
            return None
        keys = value.indexes.get(value.dims[1])
        if keys is None:
            return None
        return _name_columns(list(keys), list(unwrap_column(value).T), name)
    if is_instance(value, "pandas", "DataFrame") or is_instance(value, "polars", "DataFrame"):
        return _read_frame_columns(value, name)  # This saves the 20 µs that narwhals takes.
    if isinstance(value, Mapping):
        return _check_columns(dict(value), name)
    _check_collected(value, name)
    if is_dask_frame(value):
        value = value.compute()
    if has_class_attribute(type(value), "column_names"):  # Arrow's `columns` holds the values.
        return _name_columns(value.column_names, value.columns, name)
    if not hasattr(value, "columns"):
        return None
    if not nw.dependencies.is_into_dataframe(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}, whose columns cannot be read by name; "
            "convert it to a pandas or polars dataframe, or to an Arrow table"
        )
    return _read_frame_columns(value, name)


def _read_frame_columns(frame: Any, name: str) -> dict[Hashable, Any]:
    keys = list(frame.columns)
    return _name_columns(keys, (frame[key] for key in keys), name)


def _name_columns(keys: Sequence[Hashable], columns: Any, name: str) -> dict[Hashable, Any]:
    if len(set(keys)) < len(keys):
        duplicate = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"{name} has two columns of the same name, {duplicate!r}; rename one")
    return dict(zip(keys, columns, strict=True))


def _check_columns(columns: dict[Hashable, Any], name: str) -> dict[Hashable, Any]:
    """Return `columns`, after checking that they form a table."""
    check_columns_aligned(columns, name)
    columns = {key: c.compute() if is_dask(c) else c for key, c in columns.items()}
    shapes = {key: get_shape(column, name) for key, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"{name} has columns of shapes {shapes}; pass vectors of one length")
    return columns


def get_shape(value: Any, name: str) -> tuple[int, ...]:
    """`np.shape`, which does not convert a column that knows its length."""
    if hasattr(value, "shape"):
        return value.shape
    return (len(value),) if _is_arrow(value) else as_array(value, name).shape


def _check_collected(value: Any, name: str) -> None:
    if has_class_attribute(type(value), "collect"):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which holds no values yet; "
            "call .collect() on it first"
        )


def check_supported_dtype(dtype: Any, name: str) -> None:
    """Raise TypeError for a polars or narwhals `dtype` that has no NumPy equivalent."""
    type_name = type(dtype).__name__
    if type_name in ("Int128", "UInt128"):
        raise TypeError(f"{name} holds 128-bit integers; cast it to Int64 or Float64")
    if type_name in ("Array", "List", "Struct"):
        raise TypeError(f"{name} has the nested type {dtype}; expand it into one column per value")


def _is_arrow(value: Any) -> bool:
    return is_instance(value, "pyarrow", "Array", "ChunkedArray")


def unwrap_column(value: Any) -> Any:
    """Return the in-memory column inside an xarray, Dask or pandas wrapper, or else `value`."""
    if type(value).__name__ == "NumpyExtensionArray":
        return np.asarray(value)
    if is_xarray(value) and has_class_attribute(type(value), "dtype"):
        value = value.data
    return value.compute() if is_dask(value) else value


def _has_numpy_dtype(value: Any) -> bool:
    return isinstance(value, _BASIC_TYPES) or isinstance(getattr(value, "dtype", None), np.dtype)


def as_series(value: Any) -> Any:
    """Return a column whose dtype NumPy lacks as a narwhals series, and None for anything else."""
    if _has_numpy_dtype(value):
        return None
    value = unwrap_column(value)
    if hasattr(getattr(value, "dtype", None), "pyarrow_dtype"):  # pandas wraps an Arrow array.
        value = getattr(value, "array", value).__arrow_array__()
    if is_instance(value, "pandas", "Index", "api.extensions.ExtensionArray"):
        value = sys.modules["pandas"].Series(value, copy=False)
    elif _is_arrow(value):
        value = _normalise_arrow(value)
    series = nw.from_native(value, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _normalise_arrow(array: Any) -> Any:
    """Return a chunked array in a layout that Arrow's compute functions support."""
    pyarrow = sys.modules["pyarrow"]
    if isinstance(array, pyarrow.Array):
        array = pyarrow.chunked_array([array])
    if pyarrow.types.is_run_end_encoded(array.type):
        array = pyarrow.compute.run_end_decode(array)
    replacements = {"string_view": pyarrow.large_string(), "binary_view": pyarrow.large_binary()}
    if not pyarrow.types.is_dictionary(array.type):
        return array.cast(replacements.get(str(array.type), array.type))
    value_type = replacements.get(str(array.type.value_type), array.type.value_type)
    return array.cast(pyarrow.dictionary(array.type.index_type, value_type, array.type.ordered))


def decode_dictionary(series: Any) -> Any:
    """Expand an Arrow dictionary, whose own conversion to NumPy replaces nulls with values."""
    native = series.to_native()
    if _is_arrow(native) and hasattr(native.type, "index_type"):
        return as_series(native.cast(native.type.value_type))
    return series


def get_extension_dtype(value: Any) -> Any:
    """Return the dtype of ``as_series(value)``, or None if that is None.

    polars' own dtypes have the same names, and save 25 µs. pandas' own dtype stands for times with
    a zone, as narwhals does not recognise every `tzinfo`.
    """
    if type(value) is np.ndarray:
        return None
    if is_instance(value, "polars", "Series") or hasattr(getattr(value, "dtype", None), "tz"):
        return value.dtype
    return getattr(as_series(value), "dtype", None)


def as_array(value: Any, name: str) -> NDArray[Any]:
    """`np.asarray` without loss: masks, large integers, text, and numbers among text all survive.

    Times with a zone become UTC. The result is a masked array wherever `value` needs one.
    """
    if type(value) is np.ndarray:
        return value
    if is_instance(value, "pandas", "Series") and isinstance(value.dtype, np.dtype):
        return value.values  # This is faster than `np.asarray`.
    if is_instance(value, "polars", "Series") and not (
        value.has_nulls() and value.dtype.is_integer()
    ):
        check_supported_dtype(value.dtype, name)
        return value.to_numpy()  # This saves the 25 µs that narwhals takes.
    if isinstance(value, (list, tuple)):
        return _convert_sequence(value, name)
    if isinstance(value, str | bytes):  # NumPy's text dtypes drop trailing NUL characters.
        return np.array(value, object)
    value = unwrap_column(value)
    if _has_numpy_dtype(value):
        return value if np.ma.isMaskedArray(value) else np.asarray(value)
    if hasattr(getattr(value, "dtype", None), "tz"):
        return np.asarray(value, value.dtype.base)
    series = as_series(value)
    return np.asarray(value) if series is None else _convert_series(series, name)


def _convert_series(series: Any, name: str) -> NDArray[Any]:
    series = decode_dictionary(series)
    dtype = series.dtype
    check_supported_dtype(dtype, name)
    if getattr(dtype, "time_zone", None):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    array = series.to_numpy()
    if dtype.is_integer() and array.dtype.kind == "f" and _exceeds_exact_integers(array):
        return np.ma.array(series.fill_null(0).to_numpy(), mask=np.isnan(array))
    return array


def _convert_sequence(items: Sequence[Any], name: str) -> NDArray[Any]:
    item_types = _find_item_types(items)
    if item_types == {float}:
        return np.fromiter(items, np.float64, len(items))
    try:
        if any(map(_is_container_type, item_types)):
            if any(item is np.ma.masked for item in items):
                return as_array([None if item is np.ma.masked else item for item in items], name)
            check_not_shuffled({f"{name}[{index}]": item for index, item in enumerate(items)})
            return np.ma.stack([as_array(item, name) for item in items])
        if any(issubclass(item_type, str | bytes) for item_type in item_types):
            return _convert_text(items)
        array = np.asarray(items)
    except ValueError as error:
        if "shape" not in str(error):
            raise
        raise ValueError(f"{name} is ragged; give every row the same length") from error
    has_integers = any(issubclass(item_type, int | np.integer) for item_type in item_types)
    rounded = has_integers and array.dtype.kind == "f" and _exceeds_exact_integers(array)
    return np.array(items, object) if rounded or array.dtype.kind in "US" else array


def _convert_text(items: Sequence[Any]) -> NDArray[Any]:
    """Return an object array. A text dtype would pad every item to the length of the longest."""
    array = np.array(items, object)
    if any(issubclass(t, list | tuple | range) for t in set(map(type, array.flat))):
        raise ValueError("the rows differ in shape")
    return array


def _find_item_types(items: Sequence[Any]) -> set[type]:
    """Return the types in nested lists and tuples, at every depth."""
    item_types = set(map(type, items))
    if sequence_types := {t for t in item_types if issubclass(t, (list, tuple))}:
        sequences = (item for item in items if type(item) in sequence_types)
        item_types |= _find_item_types(list(chain.from_iterable(sequences)))
    return item_types


def _is_container_type(item_type: type) -> bool:
    """Whether `np.asarray` could lose missing values in an item of this type."""
    is_plain = item_type is np.ndarray or issubclass(item_type, np.generic)
    return not is_plain and hasattr(item_type, "__array__")


def _exceeds_exact_integers(array: NDArray[Any]) -> bool:
    return bool(np.count_nonzero((array >= MAX_EXACT_INTEGER) | (array <= -MAX_EXACT_INTEGER)))


def split_columns(value: Any, name: str) -> tuple[dict[Hashable, Any], bool]:
    """Return a table's columns, keyed by name or else by position, and whether they have names."""
    columns = get_frame_columns(value, name)
    if columns is not None:
        return columns, True
    if get_extension_dtype(value) is not None:
        return {0: value}, False
    array = as_array(value, name)
    if not 1 <= array.ndim <= 2:
        raise ValueError(f"{name} has {array.ndim} dimensions; pass a vector, or a row per point")
    return dict(enumerate(array.T)) if array.ndim == 2 else {0: array}, False


def to_array(value: Any, name: str) -> NDArray[Any]:
    """Return real numbers, datetimes (UTC) or timedeltas, with NaN or NaT for missing values.

    Integers with missing values are a masked array if doubles would round them. `to_floats` and
    `Axis.encode` turn that mask into NaN. The result may share memory with `value`.
    """
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    is_column = has_class_attribute(type(value), "dtype") or isinstance(value, _BASIC_TYPES)
    array = as_array(value, name) if is_column else _convert_table(value, name)
    if array.dtype == object:
        array = _convert_objects(array, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} holds complex numbers; smooth the real and imaginary parts apart")
    if array.dtype.kind not in "biufmM":
        raise TypeError(
            f"{name} holds text or other non-numeric values (dtype {array.dtype}); "
            f"{_NUMERIC_CONVERSION_HINT}"
        )
    if array.dtype.kind == "m" and np.datetime_data(array.dtype)[0] in ("Y", "M", "generic"):
        raise TypeError(f"{name} is in months, years or no unit, of no fixed length; use days")
    return array if type(array) is np.ndarray else _fill_masked(array)


def to_floats(value: Any, name: str) -> Floats:
    """`to_array` as doubles, for values that cannot be times."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    array = to_array(value, name)
    if is_time(array):
        raise TypeError(f"{name} holds dates or durations; convert it to numbers")
    floats = array.astype(np.float64, copy=False)
    return floats if type(floats) is np.ndarray else np.ma.filled(floats, np.nan)


def is_time(array: NDArray[Any]) -> bool:
    """Whether `array` holds datetimes or timedeltas."""
    return array.dtype.kind in "mM"


def _fill_masked(array: Any) -> NDArray[Any]:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind in "iu" and _exceeds_exact_integers(array.compressed()):
        return array
    missing_value = np.array("NaT", array.dtype) if is_time(array) else np.nan
    return np.where(array.mask, missing_value, array.data)


def _convert_table(value: Any, name: str) -> NDArray[Any]:
    """`as_array` for a value that may be a table. Several columns must all hold numbers."""
    _check_collected(value, name)
    frame = nw.from_native(value, pass_through=True) if hasattr(value, "columns") else None
    if isinstance(frame, nw.DataFrame) and len(frame.columns) > 1:
        schema = frame.schema
        for key, dtype in schema.items():
            check_supported_dtype(dtype, f"{name} column {key!r}")
        # A dataframe's own conversion is faster, but it would turn dates into numbers.
        if all(dtype.is_numeric() for dtype in schema.values()):
            return frame.to_numpy()
    columns = get_frame_columns(value, name)
    if columns is None:
        return as_array(value, name)
    if len(columns) == 1:
        ((only_key, column),) = columns.items()
        return to_array(column, f"{name} column {only_key!r}")[:, None]
    return np.array([to_floats(c, f"{name} column {key!r}") for key, c in columns.items()]).T


def is_missing(item: Any) -> bool:
    """Whether a scalar is None, NaN, NaT, pandas' NA or masked."""
    equals_itself = item == item  # For NA and masked, this is not a boolean.
    return item is None or not (equals_itself is True or equals_itself is np.True_)


def _convert_objects(objects: NDArray[Any], name: str) -> NDArray[Any]:
    """Give an object array its natural dtype, with a mask over its missing values."""
    items = np.ma.ravel(objects).tolist()
    missing = np.fromiter(map(is_missing, items), bool, len(items))
    scalars = [convert_scalar(item, name) for item in np.asarray(objects).ravel()[~missing]]
    scalar_types = set(map(type, scalars))
    if len(scalar_types) > 1 and scalar_types & {np.datetime64, np.timedelta64}:
        raise TypeError(f"{name} mixes times with other values; give it one type")
    present = np.array(scalars)
    if present.dtype == object:  # These are integers beyond 64 bits.
        present = present.astype(np.float64)
    array = np.zeros(len(items), present.dtype)
    array[~missing] = present
    return np.ma.array(array, mask=missing).reshape(objects.shape)


def convert_scalar(item: Any, name: str) -> Any:
    """Return an element of an object array as a number, a datetime64 (UTC) or a timedelta64."""
    if isinstance(item, np.generic | int | float | complex) and not isinstance(item, str | bytes):
        return item
    if isinstance(item, dt.date | dt.timedelta) and hasattr(item, "to_numpy"):
        return item.to_numpy()  # pandas' times carry nanoseconds.
    if isinstance(item, dt.datetime) and item.tzinfo is not None:
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    if isinstance(item, dt.date):
        return np.datetime64(item)
    if isinstance(item, dt.timedelta):
        return np.timedelta64(item)
    if hasattr(item, "calendar"):  # A cftime date counts from 1970 in its own calendar.
        epoch = item.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        return np.datetime64(0, "us") + np.timedelta64(item - epoch)
    if isinstance(item, numbers.Real | Decimal):
        return float(item)
    raise TypeError(
        f"{name} holds text or other non-numeric values ({item!r}); {_NUMERIC_CONVERSION_HINT}"
    )
