"""Calendars and time zones, ISO 8601 text, and exact conversion of times to seconds."""

import datetime as dt
import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import cftime

from .._runtime.jit import Floats, Ints
from .columns import as_array, get_extension_dtype, get_frame_columns, is_missing
from .zones import SECONDS_PER_DAY, Zone, identify_zone, merge_zones

# A column's calendar is NAIVE (proleptic Gregorian with no time zone), ZONED, or one of cftime's.
NAIVE = "naive"
ZONED = "zoned"
# cftime's standard calendar is Julian before October 1582. It names the same instants as NAIVE, so
# the two are comparable, and differ only in how they read text.
STANDARD = "standard"
_GREGORIAN_YEAR_DAYS = 365.2425
# The mean days in a year of the calendars whose dates NumPy cannot represent, and of all cftime's.
MODEL_CALENDAR_DAYS = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0, "julian": 365.25}
CALENDAR_DAYS = MODEL_CALENDAR_DAYS | {STANDARD: _GREGORIAN_YEAR_DAYS}
_TICKS_PER_SECOND = {
    "ms": 10**3,
    "us": 10**6,
    "ns": 10**9,
    "ps": 10**12,
    "fs": 10**15,
    "as": 10**18,
}
_NAT_TICKS = -(2**63)
_ISO_DATE_PATTERN = r"(\d{4})-?(\d\d)-?(\d\d)(.*)"


def get_year_seconds(calendar: str) -> float:
    """Return the number of seconds in a mean year of `calendar`."""
    return SECONDS_PER_DAY * CALENDAR_DAYS.get(calendar, _GREGORIAN_YEAR_DAYS)


def describe_calendar(calendar: str) -> str:
    """Describe the times of `calendar`, for an error message."""
    descriptions = {NAIVE: "times with no time zone", ZONED: "times with a time zone"}
    return descriptions.get(calendar, f"dates of the {calendar} calendar")


def get_time_scale(calendar: str) -> str:
    """Return a key that is equal for calendars whose times are comparable."""
    return NAIVE if calendar == STANDARD else calendar


def is_datetime(item: Any) -> bool:
    """Whether a scalar is a date or a datetime, of any library."""
    return isinstance(item, np.datetime64) or hasattr(item, "timetuple")


def get_scalar_calendar(item: Any) -> str:
    """Return the calendar of one date or datetime."""
    if getattr(item, "calendar", None) in CALENDAR_DAYS:
        return item.calendar
    return NAIVE if getattr(item, "tzinfo", None) is None else ZONED


def get_calendar_and_zones(column: Any, name: str) -> tuple[str, tuple[Zone, ...]]:
    """Return the calendar and the distinct zones of datetimes, which `to_array` discards."""
    if columns := get_frame_columns(column, name):
        (column,) = columns.values()
    dtype = get_extension_dtype(column)
    if type(dtype).__name__ in ("Datetime", "DatetimeTZDtype"):
        zone = dtype.tz if hasattr(dtype, "tz") else dtype.time_zone
        return (NAIVE, ()) if zone is None else (ZONED, (identify_zone(zone),))
    array = as_array(column, name)
    if array.dtype != object:
        return NAIVE, ()
    # One example of each cftime calendar and each `tzinfo` is enough.
    examples = {
        getattr(item, "calendar", None) or id(getattr(item, "tzinfo", None)): item
        for item in np.ma.compressed(array)
        if is_datetime(item) and not is_missing(item)
    }.values()
    calendars = set(map(get_scalar_calendar, examples))
    if len(set(map(get_time_scale, calendars))) > 1:
        descriptions = " and ".join(map(describe_calendar, sorted(calendars)))
        raise TypeError(f"{name} mixes {descriptions}; give it one kind")
    if ZONED in calendars:
        return ZONED, merge_zones(identify_zone(item.tzinfo) for item in examples)
    return STANDARD if STANDARD in calendars else next(iter(calendars), NAIVE), ()


def has_dateutil_zone(column: Any) -> bool:
    """Whether `column` is from pandas, with a time zone from dateutil."""
    zone = getattr(getattr(column, "dtype", None), "tz", None)
    return type(zone).__module__.startswith("dateutil.")


def parse_dates(column: Any, calendar: str, name: str) -> NDArray[Any]:
    """Return `column` as an object array, with its ISO 8601 text parsed as dates of `calendar`."""
    items = np.array(np.ma.asarray(as_array(column, name)).tolist(), object)
    for index, item in np.ndenumerate(items):
        if not isinstance(item, str):
            continue
        try:
            items[index] = parse_date(item, calendar)
        except ValueError as error:
            suffix = f" of the {calendar} calendar" if calendar in CALENDAR_DAYS else ""
            raise ValueError(
                f"{name} holds the text {item!r}, which is no ISO date{suffix}; "
                "write it like '2024-03-01' or '2024-03-01T12:30+01:00'"
            ) from error
    return items


def parse_date(text: str, calendar: str) -> Any:
    """Parse ISO 8601 `text` as a date of `calendar`. Raises ValueError if it is not one."""
    if len(text) == len("2024-03"):
        text += "-01"
    match = re.fullmatch(_ISO_DATE_PATTERN, text) if calendar in CALENDAR_DAYS else None
    # Python would reject a day that exists only in `calendar`, so it parses only the time of day.
    parsed = dt.datetime.fromisoformat(f"2000-01-01{match[4]}" if match else text)
    if calendar not in CALENDAR_DAYS or parsed.tzinfo is not None:
        return dt.datetime.fromisoformat(text)
    date = map(int, match.groups()[:3]) if match else (parsed.year, parsed.month, parsed.day)
    time = parsed.hour, parsed.minute, parsed.second, parsed.microsecond
    return cftime.datetime(*date, *time, calendar=calendar)


@cache
def _get_tick_unit(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    """Return the dtype in which times count whole ticks, and the number of ticks in a second."""
    unit = np.datetime_data(dtype)[0]
    ticks_per_second = _TICKS_PER_SECOND.get(unit, 1)
    return np.dtype(f"{dtype.kind}8[{unit if ticks_per_second > 1 else 's'}]"), ticks_per_second


def _to_ticks(times: NDArray[Any]) -> tuple[Ints, int]:
    """Return `times` as integer ticks, and the number of ticks in a second."""
    tick_dtype, ticks_per_second = _get_tick_unit(times.dtype)
    return times.astype(tick_dtype, copy=False).view(np.int64), ticks_per_second


def find_earliest_second(times: NDArray[Any]) -> int:
    """Return the earliest time that is not NaT, rounded down to seconds; or 0 if there is none."""
    ticks, ticks_per_second = _to_ticks(times)
    earliest = ticks.item(ticks.argmin()) if ticks.size else 0
    if earliest == _NAT_TICKS:
        return find_earliest_second(times[ticks != _NAT_TICKS])
    return earliest // ticks_per_second


def to_nanoseconds(time: np.datetime64 | np.timedelta64) -> int:
    """Return one time in nanoseconds, as a Python integer, which cannot overflow."""
    ticks, ticks_per_second = _to_ticks(np.asarray(time))
    return int(ticks) * _TICKS_PER_SECOND["ns"] // ticks_per_second


def floor_to_seconds(times: NDArray[Any]) -> Ints:
    """Return seconds, rounded down. NumPy's own cast overflows near the earliest time of a unit."""
    ticks, ticks_per_second = _to_ticks(times)
    return ticks // ticks_per_second


def compute_seconds_since(origin: Any, times: NDArray[Any]) -> Floats:
    """Return the seconds from `origin` to `times`, with NaN for NaT.

    `origin` is in whole seconds, and is subtracted before the conversion to doubles can round.
    """
    ticks, ticks_per_second = _to_ticks(times)
    whole_seconds, remainder = np.divmod(ticks, ticks_per_second)
    seconds = (whole_seconds - origin) + remainder / ticks_per_second
    seconds[np.isnat(times)] = np.nan
    return seconds
