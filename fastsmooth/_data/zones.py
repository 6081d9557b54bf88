"""Time zones: their names, their offsets from UTC, and the periods that follow their wall clock."""

import datetime as dt
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self
lazy import zoneinfo

import numpy as np

from .._runtime.jit import Floats, Ints

# A zone is held as its IANA name or as an offset like "+05:30", and otherwise as its `tzinfo`.
type Zone = str | dt.tzinfo

SECONDS_PER_DAY = 86400
# Offsets are tabulated in blocks of this many seconds, by sampling each day. No zone in the IANA
# database changes its offset twice within a day.
_BLOCK_SECONDS = 32 * SECONDS_PER_DAY
# Python's datetimes cover the years 1 to 9999. The offset is constant outside these limits.
_MIN_SECONDS, _MAX_SECONDS = -62_130_000_000, 253_395_000_000
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def identify_zone(zone: Any) -> Zone:
    """Return the name of a zone from any library, or the zone itself if it has none."""
    if isinstance(zone, str):
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo or pytz
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return dt.time(tzinfo=dt.timezone(offset)).strftime("%:z")
    _, separator, name = getattr(zone, "_filename", "").rpartition("zoneinfo/")  # dateutil
    return name if separator else zone


def merge_zones(zones: Iterable[Zone]) -> tuple[Zone, ...]:
    """Return the distinct zones. dateutil's are not hashable, so they are compared by `repr`."""
    return tuple({repr(zone): zone for zone in zones}.values())


def load_zone(name: str) -> dt.tzinfo:
    """Return the rules of a named zone. Raise ValueError if this system does not have them."""
    try:
        if name.startswith(("+", "-")):
            return dt.timezone(dt.datetime.strptime(name, "%z").utcoffset() or dt.timedelta())
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(
            f"the time zone {name!r} is unknown; if it is an IANA name, run `pip install -U tzdata`"
        ) from error


def find_wall_clock_zone(zones: tuple[Zone, ...], period: float) -> Zone | None:
    """Return the zone whose wall clock a `period` in seconds follows, or None for elapsed time."""
    if not zones or period % SECONDS_PER_DAY:
        return None
    if len(zones) > 1:
        raise ValueError(
            f"a period of whole days follows the wall clock of one time zone, but x mixes "
            f"{zones[0]!r} and {zones[1]!r}; convert x to its local zone, or to UTC"
        )
    return zones[0]


def _tabulate_offsets(zone: dt.tzinfo, block: int) -> list[tuple[int, int]]:
    """Return (seconds since 1970, offset) at the start of a block, and at each change within it."""

    def get_offset(seconds: int) -> int:
        local = (_EPOCH + dt.timedelta(seconds=seconds)).astimezone(zone)
        return round((local.utcoffset() or dt.timedelta()).total_seconds())

    start = block * _BLOCK_SECONDS
    table = [(start, get_offset(start))]
    for low in range(start, start + _BLOCK_SECONDS, SECONDS_PER_DAY):
        high, previous = low + SECONDS_PER_DAY, table[-1][1]
        if get_offset(high) != previous:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if get_offset(middle) == previous else (low, middle)
            table.append((high, get_offset(high)))
    return table


@lru_cache(maxsize=4096)
def _tabulate_named_offsets(name: str, block: int) -> list[tuple[int, int]]:
    return _tabulate_offsets(load_zone(name), block)


def compute_utc_offsets(zone: Zone, seconds: Any) -> Ints:
    """Return the zone's offsets in seconds, at an array of whole `seconds` since 1970 in UTC."""
    seconds = np.clip(seconds, _MIN_SECONDS, _MAX_SECONDS).astype(np.int64)
    blocks = seconds.ravel() // _BLOCK_SECONDS
    if not blocks.size:
        return seconds
    first_block = blocks.min()
    table: list[tuple[int, int]] = []
    for block in (np.bincount(blocks - first_block).nonzero()[0] + first_block).tolist():
        if isinstance(zone, str):
            table += _tabulate_named_offsets(zone, block)
        else:
            table += _tabulate_offsets(zone, block)
    starts, offsets = np.array(table).T
    return offsets[starts.searchsorted(seconds, "right") - 1]


class WallClockPeriod(float):
    """A period of whole days, in seconds, whose phase is that of the wall clock in `zone`.

    It applies to an x that counts elapsed seconds from `origin`, in seconds since 1970 in UTC.
    """

    zone: Zone
    origin: int

    @classmethod
    def from_seconds(cls, seconds: float, zone: Zone, origin: int) -> Self:
        period = cls(seconds)
        period.zone, period.origin = zone, origin
        return period

    @property
    def wall_clock_origin(self) -> int:
        """The wall clock's reading at `origin`, in seconds since 1970."""
        return self.origin + compute_utc_offsets(self.zone, self.origin).item()

    def to_wall_clock(self, x: Floats) -> Floats:
        """Convert elapsed seconds since `origin` to seconds since `wall_clock_origin`."""
        seconds = np.floor(np.where(np.isfinite(x), x, 0.0)) + self.origin
        origin_offset = self.wall_clock_origin - self.origin
        return x + (compute_utc_offsets(self.zone, seconds) - origin_offset)

    def find_elapsed_times(self, readings: Floats) -> Floats:
        """Return elapsed seconds at which the wall clock has the phases of `readings`."""

        def invert(readings: Floats) -> Floats:
            estimate = 2 * readings - self.to_wall_clock(readings)
            return readings - (self.to_wall_clock(estimate) - estimate)

        elapsed = invert(readings)
        # A reading that the clock skips in spring occurs one period later.
        is_skipped = np.abs(self.to_wall_clock(elapsed) - readings) > 1
        return np.where(is_skipped, invert(readings + self), elapsed)
