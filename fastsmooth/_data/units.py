"""Convert predictors between the user's numbers, times or labels and well-scaled doubles."""

import datetime as dt
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats
from .columns import MAX_EXACT_INTEGER, is_time, to_array
from .labels import encode_levels, holds_labels
from .levels import Levels
from .new_points import split_new_points
from .options import check_positive
from .periodic import compute_phases, wrap_into_period
from .text import SECOND
from .times import (
    MODEL_CALENDAR_DAYS,
    NAIVE,
    compute_seconds_since,
    describe_calendar,
    find_earliest_second,
    floor_to_seconds,
    get_calendar_and_zones,
    get_time_scale,
    get_year_seconds,
    has_dateutil_zone,
    parse_dates,
)
from .zones import WallClockPeriod, Zone, compute_utc_offsets, find_wall_clock_zone

_KIND_NAMES = {"M": "datetimes", "m": "timedeltas", "f": "numbers"}
_TICKS_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}
_MAX_TICKS = 9e18  # This is just below the largest int64.


def _get_kind(array: NDArray[Any]) -> str:
    return array.dtype.kind if is_time(array) else "f"


def ceil_power_of_two(size: float) -> float:
    """Return the power of two just above `size`, or 1 for zero. Division by it is exact."""
    return math.ldexp(1.0, min(math.frexp(size)[1], 1023))


def compute_weight_unit(max_weight: float) -> float:
    """Return the power of two that scales `max_weight` into [1, 2). Unit weights stay at 1."""
    return math.ldexp(0.5, math.frexp(max_weight)[1])


class Units(NamedTuple):
    """The powers of two by which x and the weights were divided."""

    x: float
    w: float


def scale_by_power_of_two(value: Any, exponent: int) -> Any:
    """Return ``value * 2**exponent``, which is exact, or infinite on overflow."""
    if type(value) is float and not exponent:
        return value
    if isinstance(value, float) and math.frexp(value)[1] + exponent <= 1024:
        return math.ldexp(value, exponent)
    with np.errstate(over="ignore"):
        return np.ldexp(value, exponent)


def rescale_derivative(values: Floats, unit: float, deriv: int) -> Floats:
    """Convert internal derivatives to the user's units, even if ``unit**deriv`` overflows."""
    return scale_by_power_of_two(values, -deriv * round(math.log2(unit))) if deriv else values


def _subtract_integer_origin(column: NDArray[Any], origin: Any) -> Floats:
    """Return ``column - origin`` in 32-bit halves, which can neither overflow nor round."""
    high, low = np.divmod(column, np.int64(2**32) if column.itemsize < 8 else 2**32)
    return (high - 1.0 * (origin >> 32)) * 2.0**32 + (low - 1.0 * (origin % 2**32))


class Axis(NamedTuple):
    """The encoding of one predictor. Internal x is (x − origin)/unit, with times in seconds.

    For labels, internal x is a label's index among the levels, divided by the unit.
    """

    kind: str  # "f" for numbers, "M" for datetimes, "m" for timedeltas, "U" for labels
    origin: Any = 0  # an integer, subtracted before doubles can round; or one for each value
    unit: float = 1.0  # a power of two
    levels: Levels = ()  # those of the rows that take part in the fit
    calendar: str = NAIVE  # of datetimes
    period: float | None = None  # in the user's units; if x is periodic, internal x is its phase
    period_start: float = 0.0  # of the cycle that plots show
    allows_new_levels: bool = False  # whether new points may have other levels
    # The writer of version 1 files dropped the nanoseconds of levels, and stored as naive UTC both
    # the times in a dateutil zone and most zoned levels. New points then get the same conversions.
    has_version_1_times: bool = False
    zones: tuple[Zone, ...] = ()  # those of the user's datetimes; files do not store them
    # If this is set, internal x and the origin are readings of the zone's wall clock.
    wall_clock_zone: Zone | None = None
    is_coerced: bool = False  # whether the labels came as numbers or times; files do not store it
    # Under nan_policy="indicator", a missing value becomes this internal x. If a fit has missing
    # labels, their level is the last one, None. Missing numbers or times have an indicator instead.
    fill_value: float | None = None
    has_indicator: bool = False

    @classmethod
    def from_column(cls, column: NDArray[Any], source: Any) -> Axis:
        """Return the axis on which `column`, from ``to_array(source)``, loses no precision."""
        origin = 0
        if is_time(column):
            origin = find_earliest_second(column)
        elif column.dtype.kind in "iu" and column.size:
            minimum, maximum = int(column.min()), int(column.max())
            origin = minimum if max(maximum, -minimum) > MAX_EXACT_INTEGER else 0
        if column.dtype.kind != "M":
            return cls(_get_kind(column), origin)
        calendar, zones = get_calendar_and_zones(source, "x")
        return cls("M", origin, calendar=calendar, zones=zones)

    def attach_wall_clock(self, period: float) -> float:
        """Return a `period` in seconds, as a `WallClockPeriod` if it follows x's wall clock."""
        zone = find_wall_clock_zone(self.zones, period)
        return period if zone is None else WallClockPeriod.from_seconds(period, zone, self.origin)

    def with_wall_clock(self, period: WallClockPeriod) -> Axis:
        """Return the axis of ``period.to_wall_clock(x)``, for x on this axis."""
        return self._replace(origin=period.wall_clock_origin, wall_clock_zone=period.zone)

    def compute_wall_clock_offsets(self, times: NDArray[Any]) -> Any:
        """Return the seconds by which this axis reads ahead of `times`, which are in UTC."""
        if self.wall_clock_zone is None:
            return 0
        seconds = np.where(np.isnat(times), 0, floor_to_seconds(times))
        return compute_utc_offsets(self.wall_clock_zone, seconds)

    def with_unit(self, unit: float) -> Axis:
        """Return this axis with another `unit`."""
        return Axis(self.kind, self.origin, unit, *self[3:])  # This is faster than `_replace`.

    def encode_column(self, column: Any, name: str) -> Floats:
        """Return internal x for a user's column of new points."""
        if self.kind == "U":
            codes = encode_levels(
                self.levels,
                column,
                name,
                allow_new=self.allows_new_levels,
                truncate=self.has_version_1_times,
            )
            return codes / self.unit
        return self.encode(self.read_new_points(column, name), name)

    def parse_text(self, column: Any, name: str) -> Any:
        """Return new points with any ISO 8601 text parsed, if this axis holds datetimes."""
        is_text = self.kind == "M" and holds_labels(column)
        return parse_dates(column, self.calendar, name) if is_text else column

    def read_new_points(self, column: Any, name: str) -> NDArray[Any]:
        """`to_array` for new points, whose times must be comparable with this axis' calendar."""
        if self.kind != "M":
            return to_array(column, name)
        column = self.parse_text(column, name)
        array = to_array(column, name)
        if array.dtype.kind == "M":
            calendar, _ = get_calendar_and_zones(column, name)
            is_comparable = get_time_scale(calendar) == get_time_scale(self.calendar) or (
                self.has_version_1_times and self.calendar == NAIVE and has_dateutil_zone(column)
            )
            if not is_comparable and not np.isnat(array).all():
                raise TypeError(
                    f"{name} holds {describe_calendar(calendar)}, but x holds "
                    f"{describe_calendar(self.calendar)}; give both the same kind"
                )
        return array

    def encode(self, column: NDArray[Any], name: str) -> Floats:
        """Return internal x for an array from `to_array`. The two may share memory."""
        if _get_kind(column) != self.kind:
            if np.isnan(column).all():
                return np.full(column.shape, np.nan)
            raise TypeError(
                f"{name} holds {_KIND_NAMES[_get_kind(column)]}; "
                f"it must hold {_KIND_NAMES[self.kind]}"
            )
        has_origin = isinstance(self.origin, np.ndarray) or self.origin
        if is_time(column):
            x = compute_seconds_since(self.origin - self.compute_wall_clock_offsets(column), column)
        elif has_origin and column.dtype.kind in "iu":
            x = _subtract_integer_origin(np.asarray(column), self.origin)
        else:
            x = column.astype(np.float64, copy=False)
            x = x - self.origin if has_origin else x
        if type(column) is not np.ndarray:  # Large integers have a mask in place of NaN.
            x = np.where(np.ma.getmask(column), np.nan, x)
        if self.period:
            x = compute_phases(x, self.period)
        return x if self.unit == 1 else x / self.unit

    def wrap_for_display(self, x: Floats) -> Floats:
        """Return internal x, wrapped into the cycle that plots show if the axis is periodic."""
        if not self.period:
            return x
        return wrap_into_period(x, self.period_start / self.unit, self.period / self.unit)

    def to_numbers(self, x: Floats) -> Floats:
        """Convert internal x to the user's units. Datetimes become seconds since 1970."""
        return x * self.unit + self.origin

    def decode(self, x: Floats) -> NDArray[Any]:
        """Convert internal x to the user's numbers or times. Labels stay as their codes.

        NumPy has no dates of a model calendar, so those become fractional years.
        """
        if self.calendar in MODEL_CALENDAR_DAYS:
            return 1970 + self.to_numbers(x) / get_year_seconds(self.calendar)
        if self.kind in "fU":
            return self.to_numbers(x)
        origin = np.dtype(f"{self.kind}8").type(self.origin, "s")
        return origin + self.decode_length(x)

    def encode_length(self, value: Any, name: str) -> Floats:
        """Convert one or more bandwidths to internal units. Each must be positive and finite."""
        if self.kind == "f" and isinstance(value, float):
            return check_positive(value, name) / self.unit
        array = to_array(value, name)
        if self.kind == "f" and is_time(array):
            raise TypeError(f"{name} is a time, but x holds numbers; pass a number, not {value!r}")
        if self.kind != "f" and array.dtype.kind != "m":
            raise TypeError(
                f"x holds {_KIND_NAMES[self.kind]}, so a bare number for {name} is ambiguous; "
                "pass a timedelta, such as np.timedelta64(7, 'D')"
            )
        return check_positive(array / SECOND if is_time(array) else array, name) / self.unit

    def compute_rate_factor(self, per: Any, deriv: int) -> float:
        """Return the factor from a derivative per second to one per the timedelta `per`."""
        if per is None:
            return 1.0
        if not deriv:
            raise ValueError("per sets the unit of a derivative; pass deriv=1 with it, for slopes")
        if self.kind not in "mM":
            raise TypeError("per needs times for x; with numbers, slopes are per unit of x")
        if not isinstance(per, np.timedelta64 | dt.timedelta):
            raise TypeError(
                f"per must be one timedelta, such as np.timedelta64(1, 'D'), not {per!r}"
            )
        return self.read_duration(per, "per") ** deriv

    def read_duration(self, value: Any, name: str) -> float:
        """Return one length in the user's units, or in seconds. A year is the calendar's mean."""
        if self.kind == "f" and type(value) is float and 0 < value < math.inf:
            return value  # A plain number needs no conversion.
        in_months = isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in "YM"
        if in_months and self.kind != "f":
            seconds = value / np.timedelta64(1, "Y") * get_year_seconds(self.calendar)
            return float(check_positive(seconds, name))
        length = self.with_unit(1.0).encode_length(value, name)
        if length.ndim:
            raise ValueError(f"{name} must be one value, not {value!r}")
        return float(length)

    def decode_length(self, length: Any) -> Any:
        """Convert internal lengths to numbers, or to timedeltas of the finest unit that fits."""
        length = np.asarray(length) * self.unit
        if self.kind == "f":
            return length if length.ndim else float(length)
        max_seconds = np.abs(length).max(initial=0.0, where=np.isfinite(length)) + abs(self.origin)
        fitting_units = (u for u, n in _TICKS_PER_SECOND.items() if max_seconds * n < _MAX_TICKS)
        time_unit = next(fitting_units, "s")
        return np.rint(length * _TICKS_PER_SECOND[time_unit]).astype(f"m8[{time_unit}]")[()]


def check_not_infinite(points: Floats, name: str) -> None:
    """Raise ValueError if a new point is infinite."""
    if np.count_nonzero(np.isinf(points)):
        raise ValueError(f"{name} has infinite values; remove them, or use NaN to skip a point")


INDICATOR_AXIS = Axis("U", levels=(False, True))


class Predictors(NamedTuple):
    """The columns on which a fit was made. Any indicators of missing values come last."""

    axes: tuple[Axis, ...]
    names: tuple[Hashable, ...] | None  # None unless x had column names

    @property
    def indicators(self) -> dict[int, int]:
        """The index of each column that has an indicator, mapped to that of the indicator."""
        if self.axes[-1] != INDICATOR_AXIS:
            return {}
        sources = [j for j, axis in enumerate(self.axes) if axis.has_indicator]
        return {j: len(self.axes) - len(sources) + rank for rank, j in enumerate(sources)}

    @property
    def inputs(self) -> Predictors:
        """The columns that the user passes, without the indicators."""
        if self.axes[0].fill_value is None:  # This test is the faster.
            return self
        count = len(self.axes) - len(self.indicators)
        return Predictors(self.axes[:count], self.names and self.names[:count])

    def encode(self, x_new: Any, name: str = "x_new") -> tuple[Floats, tuple[int, ...]]:
        """Return new points as an (m, d) array in internal units, and the shape of a prediction."""
        column_count = len(self.axes)
        columns, shape = split_new_points(x_new, self.names, column_count, name)
        if len(columns) != column_count:
            raise ValueError(f"{name} has {len(columns)} columns, but the fit has {column_count}")
        points = np.empty((column_count, math.prod(shape))).T
        for j, (axis, column) in enumerate(zip(self.axes, columns, strict=True)):
            column_name = name if self.names is None else f"{name} column {self.names[j]!r}"
            points[:, j] = axis.encode_column(column, column_name)
        check_not_infinite(points, name)
        return points, shape
