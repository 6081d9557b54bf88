"""Encode column names and levels as JSON that decodes to equal values.

Text, finite numbers, booleans and None are stored directly. Any other value is stored as
``{"type": [arguments]}``.
"""

import datetime as dt
import math
import reprlib
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
lazy import cftime
lazy import pandas

from .._data.levels import to_level
from .._data.libraries import is_instance
from .header import require


def encode_names(values: Iterable[Hashable]) -> list[Any]:
    """Encode column names or levels for a header."""
    return [_encode_value(value) for value in values]


def decode_names(items: list[Any], what: str) -> tuple[Hashable, ...]:
    """Decode the column names or levels in a header, which must be distinct."""
    values = tuple(map(_decode_value, items))
    require(len(set(values)) == len(values), f"two {what} are the same")
    return values


def _encode_value(value: Any) -> Any:
    value = to_level(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    type_name, *arguments = _decompose_value(value)
    return {type_name: encode_names(arguments)}


def _decompose_value(value: Any) -> tuple[Any, ...]:
    """Return a key of `_BUILDERS`, followed by the arguments that rebuild `value`."""
    match value:
        case float():
            return "float", str(value)
        case Decimal():
            return "decimal", str(value)
        case bytes():
            return "bytes", value.hex()
        case tuple():
            return "tuple", *value
        case np.datetime64() | np.timedelta64():
            return "numpy_time", value.dtype.str, int(value.view(np.int64))
        case dt.datetime():
            type_name = "timestamp" if hasattr(value, "nanosecond") else "datetime"
            return type_name, value.isoformat(), getattr(value.tzinfo, "key", None)
        case dt.date():
            return "date", value.isoformat()
        case dt.time():
            return "time", value.isoformat()
        case dt.timedelta() if getattr(value, "nanoseconds", 0):
            return _decompose_value(value.to_numpy())  # type: ignore[attr-defined]
        case dt.timedelta():
            return "timedelta", value.days, value.seconds, value.microseconds
    if is_instance(value, "pandas", "Interval"):
        return "interval", value.left, value.right, value.closed
    if is_instance(value, "pandas", "Period"):
        return "period", value.ordinal, value.freqstr
    if is_instance(value, "cftime", "datetime"):
        return "cftime", value.calendar, *value.timetuple()[:6], value.microsecond
    raise TypeError(
        f"a file cannot hold the name or level {value!r}, of type {type(value).__name__}; "
        "convert such labels to text or numbers, and fit again"
    )


def _build_datetime(text: str, zone: str | None) -> dt.datetime:
    value = dt.datetime.fromisoformat(text)
    return value if zone is None else value.astimezone(ZoneInfo(zone))


def _build_numpy_time(dtype: str, ticks: int) -> Any:
    value = np.int64(ticks).view(dtype)
    if not isinstance(value, np.datetime64 | np.timedelta64) or np.isnat(value):
        raise ValueError(f"{value!r} is not a time")
    return value


def _build_timestamp(text: str, zone: str | None) -> Any:
    return pandas.Timestamp(text, tz=zone and ZoneInfo(zone))


def _build_interval(left: Any, right: Any, closed: str) -> Any:
    if isinstance(left, dt.timedelta | np.timedelta64):
        left, right = pandas.Index([left, right])  # Interval needs pandas' own types.
    return pandas.Interval(left, right, closed)


def _build_period(ordinal: int, frequency: str) -> Any:
    return pandas.Period(ordinal=ordinal, freq=frequency)


def _build_cftime(calendar: str, *fields: int) -> Any:
    return cftime.datetime(*fields, calendar=calendar)


_BUILDERS: dict[str, Callable[..., Hashable]] = {
    "float": float,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "tuple": lambda *items: items,
    "numpy_time": _build_numpy_time,
    "datetime": _build_datetime,
    "timestamp": _build_timestamp,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": dt.timedelta,
    "interval": _build_interval,
    "period": _build_period,
    "cftime": _build_cftime,
}


def _decode_value(item: Any) -> Hashable:
    if not isinstance(item, list | dict):
        return item
    try:
        ((type_name, arguments),) = dict(item).items()
        return _BUILDERS[type_name](*map(_decode_value, arguments))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise ValueError(f"{reprlib.repr(item)} is no name or level") from error
