"""Draw a surface as filled contours, with the rows on top."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import colors, ticker

from .._data.text import escape_controls
from .._runtime.jit import Floats
from .axes import Axes, AxisFormat, AxisStyle, set_title

_CONTOUR_LEVEL_COUNT = 12
_MAX_MARKERS = 1000  # More markers would hide the contours.
_MAX_ASPECT = 4  # A longer strip of a map is stretched, or its contours could not be seen.
# These are (left, bottom, width, height), as fractions of a panel in a grid, or of its map.
_MAP_BOUNDS = (0, 0, 0.78, 0.94)
_COLOUR_BAR_BOUNDS = (1.04, 0, 0.05, 1)

type Coordinates = tuple[NDArray[Any], NDArray[Any]]


class MapPanel(NamedTuple):
    """A surface on a grid. It is blank where it is NaN."""

    styles: tuple[AxisStyle, AxisStyle]
    grid: Coordinates
    values: Floats  # It has a row for each value of the second coordinate.
    limits: tuple[float, float]  # The colours span these, and several panels may share them.
    label: str
    rows: Coordinates | None = None
    title: str = ""
    reference: float | None = None  # The colours diverge from this value, which means no effect.
    is_log: bool = False
    is_isotropic: bool = False

    def draw(self, ax: Axes, style: dict[str, Any], *, is_alone: bool) -> None:
        """Draw the panel. Unless it `is_alone`, its colour bar must fit within `ax` too."""
        if not is_alone:
            ax.set_axis_off()
            ax = ax.inset_axes(_MAP_BOUNDS)
        formats = list(map(AxisFormat, (ax.xaxis, ax.yaxis), self.grid, self.styles, strict=True))
        x, y = map(AxisFormat.convert, formats, self.grid, strict=True)
        contours = ax.contourf(x, y, self.values, **(self._choose_colours(style) | style))
        if self.rows is not None:
            count = len(self.rows[0])  # A stride through the rows could alias a cycle.
            indices = np.random.default_rng(0).choice(
                count, min(count, _MAX_MARKERS), replace=False
            )
            rows = (column[np.sort(indices)] for column in self.rows)
            u, v = map(AxisFormat.convert, formats, rows, strict=True)
            size = np.clip((120 if is_alone else 60) / np.sqrt(len(u)), 2, 12)
            ax.scatter(u, v, s=size, color="0.1", alpha=0.6, linewidths=0)
        if self.is_isotropic and 1 / _MAX_ASPECT < np.ptp(x) / np.ptp(y) < _MAX_ASPECT:
            ax.set_aspect("equal")
        bar = ax.figure.colorbar(
            contours, None if is_alone else ax.inset_axes(_COLOUR_BAR_BOUNDS), ax
        )
        if self.is_log:
            bar.formatter = ticker.StrMethodFormatter("{x:.3g}")
            bar.minorticks_off()
        if is_alone:
            bar.set_label(escape_controls(self.label), parse_math=False)
        else:
            bar.ax.tick_params(labelsize="small")
            set_title(ax, ", ".join(filter(None, [self.label, self.title])), fontsize="small")
        for axis_format in formats:
            axis_format.apply()

    def _choose_colours(self, style: dict[str, Any]) -> dict[str, Any]:
        """Return the default options of ``contourf``, without those that `style` overrules."""
        lower, upper = np.log(self.limits) if self.is_log else self.limits
        if "levels" in style or not lower < upper:
            return {}
        levels = ticker.MaxNLocator(_CONTOUR_LEVEL_COUNT).tick_values(lower, upper)
        options: dict[str, Any] = {"levels": np.exp(levels) if self.is_log else levels}
        is_beyond = (self.values < options["levels"][0]) | (self.values > options["levels"][-1])
        options["extend"] = "both" if is_beyond.any() else "neither"
        if self.reference is None or style.keys() & {"cmap", "colors", "norm", "vmin", "vmax"}:
            return options
        radius = np.abs(levels).max()  # The reference is 0, or else its logarithm is.
        if self.is_log:
            return options | {
                "cmap": "coolwarm",
                "norm": colors.LogNorm(*np.exp([-radius, radius])),
            }
        return options | {"cmap": "coolwarm", "vmin": -radius, "vmax": radius}
