"""Draw a decomposition as a column of panels that share x."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._data.sample import Sample
from ..._data.text import format_value
from ..._plot.axes import Axes, ensure_axes
from ..._plot.curves import CurvePanel, Rows, Trace
from ..._results.plotting import Function, get_y_label, list_predictors
from ..._runtime.jit import Floats
from .timeline import Timeline

_MAX_FILL_COUNT = 5000  # The curves cross the gaps in x on at most this many points.
_PANEL_FRACTION = 0.9  # A panel has this fraction of its row's height.


def _make_grid(x: Floats, timeline: Timeline) -> Floats:
    """Return the rows' x, and about one point for each spacing in their gaps."""
    x = np.unique(x)
    counts = np.diff(timeline.to_times(x))
    counts = np.rint(counts * min(1.0, _MAX_FILL_COUNT / counts.sum())).clip(1)
    positions = np.append(0, counts.cumsum())
    return np.interp(np.arange(positions[-1] + 1), positions, x)


def draw_decomposition(
    ax: Axes | None,
    sample: Sample,
    timeline: Timeline,
    periods: Sequence[Any],
    *,
    curve: Function,
    band: Function | None,
    components: Function,
    remainder: Floats,
    neutral_value: float,
    data: bool,
    style: dict[str, Any],
) -> Axes:
    """Draw the panels inside `ax`, and return it. `components` gives the trend and the seasons."""
    (predictor,) = list_predictors(sample)
    points = _make_grid(predictor.x, timeline)[:, None]
    positions, row_positions = sample.axis.decode(points[:, 0]), sample.axis.decode(predictor.x)
    fit = Trace(positions, curve(points), band(points) if band else None, "fit")
    rows = Rows(row_positions, sample.y) if data else None
    contents = [CurvePanel(predictor.style, get_y_label(sample), [fit], rows)]
    names = ["trend", *(f"period {format_value(period, 3)}" for period in periods)]
    for name, values in zip(names, components(points), strict=True):
        contents.append(CurvePanel(predictor.style, name, [Trace(positions, values, None, name)]))
    rows = Rows(row_positions, remainder)
    contents.append(CurvePanel(predictor.style, "remainder", [], rows, reference=neutral_value))

    count = len(contents)
    parent = ensure_axes(ax, (8.0, 1.7 * count + 0.6))
    parent.set_axis_off()
    # An outline would hide the rows beneath a season's many cycles.
    style = ({} if "lw" in style else {"linewidth": 1.0}) | {"path_effects": []} | style
    panels: list[Axes] = []
    for index, content in enumerate(contents):
        bounds = 0, (count - 1 - index) / count, 1, _PANEL_FRACTION / count
        panels.append(parent.inset_axes(bounds, sharex=panels[0] if panels else None))
        content.draw(panels[-1], style)
    for panel in panels[:-1]:
        panel.tick_params(labelbottom=False)
        panel.xaxis.label.set(visible=False)
        panel.xaxis.offsetText.set(visible=False)
    return parent
