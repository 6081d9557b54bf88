"""Add a legend whose labels are literal text, where it covers no curve."""

from collections.abc import Sequence
from itertools import product
from typing import Any
from weakref import WeakSet

import numpy as np

from .._data.text import escape_controls
from .._runtime.jit import Floats
from .axes import Axes

_SIDES = {"right": 1.0, "left": 0.0, "center": 0.5}
_EDGES = {"upper": 1.0, "lower": 0.0}
# This fraction of the axes is kept clear around a legend, as the layout may still resize them.
_MARGIN = 0.05
_MAX_HEIGHT = 0.6  # The axes are not extended by more than this fraction of their height.
_POINTS_PER_LINE = 2000

# These lines were labelled with a user's text. They stay literal in any later legend of ours.
_literal_lines: WeakSet[Any] = WeakSet()


def add_legend(ax: Axes, lines: Sequence[Any] = (), title: str | None = None) -> None:
    """Add a legend of the labelled artists in `ax`, in which `lines` have literal labels."""
    _literal_lines.update(lines)
    labelled = ax.get_legend_handles_labels()[0]
    artists = [artist for artist in labelled if artist not in _literal_lines]
    artists += [line for line in ax.lines if line in _literal_lines]
    # Matplotlib hides a label that starts with "_", so the texts are filled in afterwards.
    legend = ax.legend(
        artists, ["-"] * len(artists), loc="upper right", fontsize="small", labelspacing=0.3,
        handlelength=1.4, title=title and escape_controls(title),
    )  # fmt: skip
    legend.get_title().set(fontsize="small", parse_math=False)
    for text, artist in zip(legend.get_texts(), artists, strict=True):
        label, is_literal = str(artist.get_label()), artist in _literal_lines
        text.set(text=escape_controls(label) if is_literal else label, parse_math=not is_literal)
    size = np.divide(legend.get_window_extent().size, ax.bbox.size) + _MARGIN
    legend.set_loc(_clear_location(ax, *size))


def _clear_location(ax: Axes, width: float, height: float) -> Any:
    """Return the location that covers no line and the fewest markers. Extend y if there is none.

    Matplotlib's "best" counts a marker like a curve, so it hides curves among many rows.
    """
    ax.get_xlim(), ax.get_ylim()  # This applies any pending autoscaling.
    to_axes = ax.transData - ax.transAxes
    curves = _concatenate_points(
        [_resample_polyline(to_axes.transform(line.get_xydata())) for line in ax.lines]
    )
    markers = _concatenate_points(
        [to_axes.transform(each.get_offsets()) for each in ax.collections]
    )

    def measure_depths(points: Floats, edge: str, side: str) -> Floats:
        """Return the distance from `edge` of each point in the legend's columns."""
        left = _SIDES[side] * (1 - width)
        x, y = points.T
        return abs(_EDGES[edge] - y[(x >= left) & (x <= left + width) & (y >= 0) & (y <= 1)])

    def measure_overlap(location: tuple[str, str]) -> tuple[Any, Any]:
        depth = measure_depths(curves, *location).min(initial=height)
        return height - depth, np.count_nonzero(measure_depths(markers, *location) < height)

    edge, side = location = min(product(_EDGES, _SIDES), key=measure_overlap)
    if overlap := measure_overlap(location)[0]:
        extension = overlap / (1 - min(height, _MAX_HEIGHT))
        limits = (0, 1 + extension) if edge == "upper" else (-extension, 1)
        ax.set_ylim(*to_axes.inverted().transform([(0, y) for y in limits])[:, 1], auto=None)
    return f"{edge} {side}"


def _concatenate_points(points: list[Floats]) -> Floats:
    return np.concatenate([np.empty((0, 2)), *points])


def _resample_polyline(points: Floats) -> Floats:
    """Return points all along a broken line, since its vertices may lie far apart."""
    if not len(points):
        return points
    indices = np.arange(len(points))
    steps = np.union1d(np.linspace(0, indices[-1], _POINTS_PER_LINE), indices)
    return np.column_stack([np.interp(steps, indices, column) for column in points.T])
