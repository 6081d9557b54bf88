"""Arrange the rows of an `Effect` as curves, bars, separate points or maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._data.sample import NUMERIC_AXIS, read_predictors
from .._plot.curves import CurvePanel
from .._plot.panels import Panel
from .._runtime.jit import Floats
from .plotting import Layout, Predictor

_MIN_CURVE_POINTS = 12  # Fewer points are not joined, as the curve between them is unknown.


def read_columns(columns: Mapping[str, Any], point_count: int) -> list[Predictor]:
    """Return the `columns` of an effect's points, which no fit describes."""
    predictors = []
    for name, column in columns.items():
        x, encoding = read_predictors(
            column if np.ndim(column) == 1 else np.ravel(column), factors=()
        )
        predictors.append(Predictor(encoding.axes[0], name, np.broadcast_to(x[:, 0], point_count)))
    return predictors


def arrange_effect(
    points: Sequence[Predictor],
    values: Floats,
    layout: Layout,
    rows: Sequence[Predictor] | None = None,
) -> list[Panel]:
    """Return the panels of (3, m) `values`, along those columns of `points` that vary.

    `layout` gives the labels. If `rows` holds the same columns at a fit's rows, a map is blank far
    from them.
    """
    positions = np.arange(float(values.shape[1]))
    if points:
        is_complete = ~np.isnan([column.x for column in points]).any(axis=0)
        points = [column._replace(x=column.x[is_complete]) for column in points]
        values, positions = values[:, is_complete], positions[is_complete]
    if not len(positions):
        raise ValueError("the effect has no point without a missing value, so nothing to plot")
    varying = [j for j, column in enumerate(points) if np.ptp(column.x)]
    varying = sorted(varying or range(len(points))[:1], key=lambda j: bool(points[j].axis.levels))
    x = np.array([points[j].x for j in varying]).T
    has_by = len(varying) > 1 and bool(points[varying[-1]].axis.levels)
    argument_count = len(varying) - has_by
    is_map = (
        argument_count == 2
        and not points[varying[1]].axis.levels
        and len(x) >= np.prod([len(np.unique(column)) for column in x.T], dtype=float)
    )
    if is_map or argument_count == 1:
        columns = [(rows if is_map and rows else points)[j] for j in varying]
        by = columns.pop() if has_by else None
        layout = layout._replace(arguments=columns, by=by, has_rows=layout.has_rows and bool(rows))
    else:  # The points lie along no axis, so they are drawn in their order.
        x = positions[:, None]
        axis = NUMERIC_AXIS
        if len(positions) < _MIN_CURVE_POINTS:
            axis = axis._replace(kind="U", levels=tuple(range(int(positions[-1]) + 1)))
        layout = layout._replace(arguments=[Predictor(axis, "position of the point", positions)])
    panels = layout.arrange_values(x, values, None)
    if isinstance(panel := panels[0], CurvePanel) and not panel.x_style.levels:
        is_sparse = max(len(trace.x) for trace in panel.traces) < _MIN_CURVE_POINTS
        return [panel._replace(has_separate_points=is_sparse or argument_count != 1)]
    return panels
