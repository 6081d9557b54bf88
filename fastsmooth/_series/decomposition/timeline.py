"""Convert x to the model's time, which counts typical spacings from the first row.

Monthly and quarterly dates are uneven in seconds, so their time counts calendar months.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..._data.times import get_year_seconds
from ..._data.units import Axis
from ..._data.zones import SECONDS_PER_DAY
from ..._runtime.jit import Floats

_NEAR_TIE_FRACTION = 1e-3  # A gap below this fraction of the upper gaps is a tie.
_LATTICE_TOLERANCE = 0.15  # Rows are on a lattice if each is within this many spacings of it.
_MIN_MONTH_SECONDS = 27 * SECONDS_PER_DAY
_MAX_TIME = 1e15  # Whole times up to this one are exact.
_MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
# These periods, in spacings, are conventional for numeric x: quarters, days, months, hours, half
# hours and weeks in the cycles that hold them.
_CONVENTIONAL_COUNTS = 4, 7, 12, 24, 48, 52, 365.25 / 7, 168, 336, 365, 365.25


@cache
def _list_month_starts(calendar: str) -> Floats:
    """Return the seconds from 1970 to the start of each month, over one cycle of leap years."""
    if calendar == "360_day":
        days = np.arange(13) * 30
    elif calendar in ("noleap", "all_leap"):
        days = np.append(0, (_MONTH_DAYS + (calendar == "all_leap") * (_MONTH_DAYS == 28)).cumsum())
    else:
        month_count = 12 * (4 if calendar == "julian" else 400)
        days = np.arange(month_count + 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return days.astype(float) * SECONDS_PER_DAY


def _count_months(seconds: Floats, calendar: str) -> Floats:
    """Return the fractional calendar months since 1970."""
    starts = _list_month_starts(calendar)
    cycles, remainders = np.divmod(seconds, starts[-1])
    return cycles * (len(starts) - 1) + np.interp(remainders, starts, np.arange(len(starts)))


def _find_spacing(x: Floats) -> tuple[float, bool]:
    """Return the typical gap of sorted x, and whether x lies on a lattice of that spacing."""
    gaps = np.sort(np.diff(x))
    gaps = gaps[gaps.searchsorted(0, "right") :]
    gaps = gaps[gaps.searchsorted(_NEAR_TIE_FRACTION * gaps[(len(gaps) - 1) * 9 // 10]) :]
    # A lattice with most of its points missing still has many gaps of one spacing.
    for gap in (gaps[(len(gaps) - 1) // 2], gaps[len(gaps) // 10]):
        counts = np.rint(np.diff(x) / gap).cumsum()
        spacing = (x[-1] - x[0]) / counts[-1]
        if np.abs((x[1:] - x[0]) / spacing - counts).max() < _LATTICE_TOLERANCE:
            return float(spacing), True
    return float(gaps[(len(gaps) - 1) // 2]), False


class Timeline(NamedTuple):
    """Time is (position − start)/spacing. A position is internal x, or a count of months."""

    axis: Axis
    start: float
    spacing: float
    is_lattice: bool
    month_offset: float | None = None  # For months, this is the rows' seconds from a month's start.

    @classmethod
    def from_rows(cls, x: Floats, axis: Axis) -> Timeline:
        """Return the timeline of sorted internal x."""
        timeline = cls(axis, float(x[0]), *_find_spacing(x))
        if axis.kind != "M" or timeline.spacing * axis.unit < _MIN_MONTH_SECONDS:
            return timeline
        seconds, starts = axis.to_numbers(x), _list_month_starts(axis.calendar)
        remainders = seconds % starts[-1]
        indices = starts.searchsorted(remainders, "right")
        # Dates keep their distance either from the start of the month or from its end.
        offsets = min(remainders - starts[indices - 1], remainders - starts[indices], key=np.ptp)
        offset = float(np.median(offsets))
        months = _count_months(seconds - offset, axis.calendar)
        spacing, is_lattice = _find_spacing(months)
        if np.abs(months - months.round()).max() > _LATTICE_TOLERANCE or spacing < 0.5:
            return timeline
        return cls(axis, float(months[0]), float(round(spacing)), is_lattice, offset)

    def to_times(self, x: Floats) -> Floats:
        """Convert internal x."""
        if self.month_offset is not None:
            x = _count_months(self.axis.to_numbers(x) - self.month_offset, self.axis.calendar)
        return ((x - self.start) / self.spacing).clip(-_MAX_TIME, _MAX_TIME)

    @property
    def spacing_length(self) -> float:
        """One spacing in the user's numbers, or in seconds."""
        if self.month_offset is None:
            return self.spacing * self.axis.unit
        return self.spacing * get_year_seconds(self.axis.calendar) / 12

    def list_conventional_periods(self) -> list[float]:
        """Return the periods, in spacings, that need less evidence than others."""
        if self.axis.kind == "f":
            return [float(count) for count in _CONVENTIONAL_COUNTS] if self.is_lattice else []
        year = get_year_seconds(self.axis.calendar)
        lengths = 3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, year / 12, year
        return [float(f"{length / self.spacing_length:.14g}") for length in lengths]
