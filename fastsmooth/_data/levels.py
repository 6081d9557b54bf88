"""Match labels to the levels of a fit by value, whatever their type or library."""

import datetime as dt
import numbers
from collections.abc import Callable, Hashable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .columns import convert_scalar
from .times import (
    NAIVE,
    ZONED,
    describe_calendar,
    get_scalar_calendar,
    get_time_scale,
    is_datetime,
    parse_date,
    to_nanoseconds,
)

Levels = tuple[Hashable, ...]
_DURATION = "duration"
_MAX_LISTED_LEVELS = 10
_MAX_FRACTIONAL_FLOAT32 = 2**23  # From this magnitude, float32 holds only integers.
_NANOSECONDS_PER_MICROSECOND = 1000


class TimeKey(NamedTuple):
    """The value of a date, datetime or duration."""

    scale: str  # from `get_time_scale`, or _DURATION
    nanoseconds: int


def get_label_key(label: Any) -> Any:
    """Return a key that is equal for labels of equal value, and that sorts as they do."""
    if type(label) in (str, int, float):
        return label
    if isinstance(label, dt.timedelta | np.timedelta64):
        return TimeKey(_DURATION, to_nanoseconds(convert_scalar(label, "label")))
    if is_datetime(label):
        scale = get_time_scale(get_scalar_calendar(label))
        return TimeKey(scale, to_nanoseconds(convert_scalar(label, "label")))
    return label.item() if isinstance(label, np.generic) else label


def to_level(label: Any) -> Hashable:
    """Return a NumPy scalar as the equal Python object, unless that would lose part of a time."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        if to_nanoseconds(label) % _NANOSECONDS_PER_MICROSECOND:
            return label
        converted = label.astype(f"{label.dtype.kind}8[us]").item()
        return label if isinstance(converted, int) else converted  # Python's years end at 9999.
    return label.item() if isinstance(label, np.generic) else label


def match_levels(
    labels: Levels, levels: Levels, name: str, *, allow_new: bool, truncate: bool
) -> list[int]:
    """Return the index of each label in `levels`.

    A new label gets the index ``len(levels)`` if `allow_new` is true, and is an error otherwise.
    With `truncate`, a time also matches a level that lacks its nanoseconds, or is its naive UTC.
    """
    index_by_key = {get_label_key(level): index for index, level in enumerate(levels)}
    indices = [index_by_key.get(get_label_key(label), -1) for label in labels]
    if -1 not in indices:
        return indices
    matcher = _InexactMatcher(levels, name, truncate=truncate)
    for position, label in enumerate(labels):
        if indices[position] < 0:
            indices[position] = matcher.find_index(label)
        if indices[position] == len(levels) and not allow_new:
            listed = ", ".join(map(repr, levels[:_MAX_LISTED_LEVELS]))
            raise ValueError(
                f"{name} has the level {label!r}, which the fit never saw; its levels are {listed}"
                + ", …" * (len(levels) > _MAX_LISTED_LEVELS)
            )
    return indices


class _InexactMatcher:
    """Finds the level from which a label differs only in its precision or its type."""

    def __init__(self, levels: Levels, name: str, *, truncate: bool) -> None:
        self.levels = levels
        self.name = name
        self.time_scales = {k.scale for k in map(get_label_key, levels) if type(k) is TimeKey}
        self.truncate = truncate
        self.indices_by_kind: dict[type, dict[Any, list[int]]] = {}

    def find_index(self, label: Any) -> int:
        """Return the index of the level, or the number of levels if `label` is new."""
        key = self._get_coarse_key(label)
        if self.truncate and type(key) is TimeKey:
            scale = NAIVE if key.scale == ZONED and NAIVE in self.time_scales else key.scale
            key = TimeKey(scale, key.nanoseconds - key.nanoseconds % _NANOSECONDS_PER_MICROSECOND)
        if type(key) is TimeKey and self.time_scales and key.scale not in self.time_scales:
            raise TypeError(
                f"{self.name} has the level {label!r}, but the fit's levels are "
                f"{self._describe_times()}; give both the same kind"
            )
        kind = _get_kind(label)
        matches = [
            index
            for index in self._get_candidates(kind).get(key, ())
            if not _are_distinct_numbers(label, self.levels[index])
        ]
        if not matches:
            return len(self.levels)
        level = self.levels[matches[0]]
        # Text is no safe spelling of a number: the identifiers "3" and "03" may differ.
        is_safe = kind is _get_kind(level) or (kind is str and is_datetime(level))
        if len(matches) > 1 or not is_safe:
            raise TypeError(
                f"{self.name} has the level {label!r}, which differs from the fit's level "
                f"{level!r} only in its type; convert it to {type(level).__name__}"
            )
        return matches[0]

    def _describe_times(self) -> str:
        scale = min(self.time_scales)
        return "durations" if scale == _DURATION else describe_calendar(scale)

    def _get_candidates(self, kind: type) -> dict[Any, list[int]]:
        """Return the levels' indices by coarse key. Text matches other text only exactly."""
        if kind not in self.indices_by_kind:
            indices = self.indices_by_kind[kind] = {}
            for index, level in enumerate(self.levels):
                if kind not in (str, bytes) or _get_kind(level) is not kind:
                    indices.setdefault(self._get_coarse_key(level), []).append(index)
        return self.indices_by_kind[kind]

    def _get_coarse_key(self, label: Any) -> Any:
        """Return a key that ignores the type of `label`, and precision beyond float32."""
        value = _parse_label(label, min(self.time_scales - {_DURATION}, default=None))
        key = get_label_key(value)
        if _get_kind(key) is not numbers.Number:
            return key
        if not abs(key) < _MAX_FRACTIONAL_FLOAT32 or key == int(key):
            return key
        return np.float32(_to_shortest_decimal(float(key))).item()


def _get_kind(label: Any) -> type:
    """Return the class within which labels are compared by value."""
    if type(get_label_key(label)) is TimeKey:
        return TimeKey
    if isinstance(label, numbers.Real | Decimal):
        return numbers.Number
    return str if isinstance(label, str) else type(label)


def _parse_label(label: Any, calendar: str | None) -> Any:
    """Return the number, boolean or date that `label` is or spells, or else its text."""
    if _get_kind(label) in (TimeKey, numbers.Number):
        return label
    label = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    parsers: list[Callable[[str], Any]] = [int, float]
    # "20240301" is a date beside levels that are dates, and a number otherwise.
    parsers.insert(0 if calendar else len(parsers), partial(parse_date, calendar=calendar or NAIVE))
    for parse in parsers:
        with suppress(ValueError):
            return parse(label)
    return {"true": True, "false": False}.get(label.lower(), label)


def _to_shortest_decimal(value: float) -> float:
    """Undo the widening of a float32 or a float16: 0.30000001192092896 becomes 0.3."""
    with np.errstate(over="ignore"):
        single, half = np.float32(value), np.float16(value)
    if float(single) != value or float(str(single)) == value:
        return value
    return float(str(half if float(half) == value else single))


def _are_distinct_numbers(first: Any, second: Any) -> bool:
    """Whether two numbers with one coarse key differ by more than a conversion between types."""
    if not _get_kind(first) is _get_kind(second) is numbers.Number:
        return False
    values = float(first), float(second)
    return values[0] != values[1] and all(_to_shortest_decimal(v) == v for v in values)
