"""Create figures and panels, and format their axes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import matplotlib.pyplot as plt
lazy from matplotlib import axes, dates, ticker
lazy from scipy.interpolate import make_interp_spline

from .._data.text import SECOND, escape_controls, select_duration_unit
from .._data.zones import SECONDS_PER_DAY, Zone, compute_utc_offsets, load_zone
from .._runtime.jit import Floats

# An alias is evaluated lazily, so `inspect.signature` of a plot method does not import Matplotlib.
type Axes = axes.Axes

MAX_LEVEL_TICKS = 30
_MAX_SLANTED_TICKS = 10  # More labels stand upright.
_MAX_LABEL_LENGTH = 24
_MAX_TICK_CHARACTERS = 30  # Tick labels with more characters in total are rotated.
# Below these ratios of its limits, a log scale has even ticks, or ticks at 1, 2 and 5.
_MAX_EVEN_TICKS_RATIO, _MAX_DENSE_TICKS_RATIO = 5, 200
_PERIOD_TOLERANCE = 0.003  # With this relative tolerance, 364 to 366 days count as a year.


def import_pyplot() -> Any:
    """Return ``matplotlib.pyplot``, or raise an ImportError that says how to install it."""
    try:
        return plt
    except ImportError as error:
        raise ImportError("plots need Matplotlib; run `pip install matplotlib`") from error


def ensure_axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or if it is None, the axes of a new figure of `size` inches."""
    return import_pyplot().subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def set_title(ax: Axes, *lines: str, **options: Any) -> None:
    """Set a title whose `lines` are literal text."""
    ax.set_title("\n".join(map(escape_controls, lines)), parse_math=False, **options)


class AxisStyle(NamedTuple):
    """What an axis shows beside its values."""

    label: str
    levels: tuple[Any, ...] = ()  # These are the tick labels at 0, 1, …
    period: float | None = None  # For times, it is in seconds.
    zone: Zone | None = None  # Datetimes are in UTC, and their ticks are in this zone.


class AxisFormat:
    """The unit, label and ticks of a plot's ``xaxis`` or ``yaxis``, which will show `values`.

    pandas draws a regular series in units of its own, such as months since 1970. Times that are
    added to such an axis take those units, and leave its ticks alone.
    """

    def __init__(self, axis: Any, values: NDArray[Any], style: AxisStyle):
        self.axis, self.style, self.kind = axis, style, values.dtype.kind
        self.label, self.unit = style.label, SECOND
        self.has_pandas_units = self.kind in "mM" and getattr(axis, "freq", None) is not None
        if self.kind == "m" and self.has_pandas_units:
            self.unit = np.timedelta64(1, axis.get_major_formatter().unit)
        elif self.kind == "m":
            unit_name, unit_seconds = select_duration_unit(np.abs(values).max() / SECOND)
            self.unit = np.timedelta64(round(1000 * unit_seconds), "ms")
            self.label += f" ({unit_name})"
        elif self.has_pandas_units:
            self._find_periods = self._fit_periods(values)
        if self.kind == "M" and isinstance(style.zone, str):
            self.label += f" ({style.zone})"

    def _to_wall_clock_seconds(self, values: NDArray[Any]) -> Floats:
        seconds, zone = (values - np.datetime64(0, "s")) / SECOND, self.style.zone
        return seconds if zone is None else seconds + compute_utc_offsets(zone, seconds)

    def _fit_periods(self, values: NDArray[Any]) -> Callable[[Floats], Floats]:
        """Return a broken line through pandas' whole periods, at the mean of `values` in each."""
        seconds = np.unique(self._to_wall_clock_seconds(values))
        periods = self.axis.convert_units(np.rint(1e6 * seconds).astype("M8[us]"))
        periods, indices = np.unique(periods, return_inverse=True)
        means = np.bincount(indices, seconds) / np.bincount(indices)
        return make_interp_spline(means, periods, k=min(len(means) - 1, 1))

    def convert(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values` as Matplotlib takes them. It has no support for timedeltas."""
        if self.kind == "M" and self.has_pandas_units:
            return self._find_periods(self._to_wall_clock_seconds(values))
        return values / self.unit if self.kind == "m" else values

    def apply(self) -> None:
        """Set the label and the ticks."""
        self.axis.set_label_text(escape_controls(self.label), parse_math=False)
        if self.style.levels:
            _set_level_ticks(self.axis, self.style.levels)
        if self.kind == "M" and not self.has_pandas_units:
            self.axis.labelpad = 4 if self.style.period else 12  # The year is written above it.
            _set_date_ticks(self.axis, self.style)


def format_level(level: Any) -> str:
    """Return a level as one line of text, which is cut if it is long."""
    text = escape_controls(str(level))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _set_level_ticks(axis: Any, levels: tuple[Any, ...]) -> None:
    indices = range(0, len(levels), math.ceil(len(levels) / MAX_LEVEL_TICKS))
    labels = [format_level(levels[index]) for index in indices]
    options: dict[str, Any] = {}
    if len(labels) * (max(map(len, labels)) + 1) > _MAX_TICK_CHARACTERS:
        options = {"rotation": 30, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
        if len(labels) > _MAX_SLANTED_TICKS:
            options = {"rotation": 90, "fontsize": "x-small"}
    axis.set_ticks(indices, labels, parse_math=False, **options)


def _set_date_ticks(axis: Any, style: AxisStyle) -> None:
    """Set date ticks. If the period is a day, a week or a year, they name only the phase."""
    zone = load_zone(style.zone) if isinstance(style.zone, str) else style.zone
    ticks_by_period_days = {
        1: (dates.HourLocator(range(0, 24, 6), tz=zone), "%H:%M"),
        7: (dates.DayLocator(tz=zone), "%a"),
        365: (dates.MonthLocator(range(1, 13, 3), tz=zone), "%b"),
    }
    period_days = (style.period or 0) / SECONDS_PER_DAY
    for days, (locator, date_format) in ticks_by_period_days.items():
        if abs(period_days / days - 1) < _PERIOD_TOLERANCE:
            axis.set(major_locator=locator, major_formatter=dates.DateFormatter(date_format, zone))
            return
    auto_locator = dates.AutoDateLocator(zone, minticks=3, maxticks=7)
    formatter = dates.ConciseDateFormatter(auto_locator, zone)
    axis.set(major_locator=auto_locator, major_formatter=formatter)


def set_log_ticks(axis: Any, limits: tuple[float, float]) -> None:
    """Label a logarithmic axis in plain numbers, which lie closer if its `limits` do."""
    ratio = limits[1] / limits[0]
    if ratio < _MAX_EVEN_TICKS_RATIO:
        axis.set_major_locator(ticker.MaxNLocator(5))
    elif ratio < _MAX_DENSE_TICKS_RATIO:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def make_axes_grid(
    ax: Axes | None, panel_count: int, *, share_y: bool = True
) -> tuple[Axes, list[Axes]]:
    """Return the parent axes, and a grid of axes that fills it. A single panel is the parent."""
    if panel_count == 1:
        ax = ensure_axes(ax)
        return ax, [ax]
    row_count = math.ceil(panel_count / max(3, math.ceil(math.sqrt(panel_count))))
    column_count = math.ceil(panel_count / row_count)
    parent = ensure_axes(ax, (3.6 * column_count + 0.5, 3.0 * row_count + 0.5))
    parent.set_axis_off()
    # A cell holds a panel and the gap to the next one. The last row and column have no gap.
    cell_height = 1 / (row_count - 0.28)
    cell_width = 1 / (column_count - 0.08)
    height = 0.72 * cell_height
    panels: list[Axes] = []
    for index in range(panel_count):
        row, column = divmod(index, column_count)
        bottom = (row_count - 1 - row) * cell_height
        if share_y:
            bounds = column * cell_width, bottom, 0.92 * cell_width, height
            panel = parent.inset_axes(bounds, sharey=panels[0] if panels else None)
            panel.tick_params(labelleft=not column)
            panel.yaxis.label.set_visible(not column)
        else:  # Each panel has a left margin for its own y labels.
            bounds = (column + 0.22) / column_count, bottom, 0.74 / column_count, height
            panel = parent.inset_axes(bounds)
        panels.append(panel)
    return parent, panels
