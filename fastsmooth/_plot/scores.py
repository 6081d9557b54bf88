"""Draw the selection criterion against the smoothing parameter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.text import SECOND, format_value, select_duration_unit
from .._runtime.jit import Floats
from .axes import Axes, AxisFormat, AxisStyle, ensure_axes, set_log_ticks
from .legends import add_legend

_MAX_LINEAR_SCALE_RATIO = 5  # This is the ratio of the largest score to the best one.


def draw_scores(
    ax: Axes | None,
    candidates: NDArray[Any],
    scores: Floats,
    best_index: int,
    *,
    parameter: str,
    criterion: str,
    at_boundary: bool,
) -> Axes:
    """Draw `scores` against `candidates`, and mark the candidate at `best_index`.

    With several predictors, the candidates lie on no single curve, so each predictor has a scatter.
    """
    ax = ensure_axes(ax)
    columns = candidates.reshape(len(scores), -1).T
    scores = np.where(np.isfinite(scores), scores, np.nan)
    is_multivariate = len(columns) > 1
    style: dict[str, Any] = (
        {"linestyle": "", "marker": ".", "alpha": 0.6} if is_multivariate else {}
    )
    for j, column in enumerate(columns):
        values, unit_suffix = _convert_candidates(column, best_index)
        order = np.argsort(values)
        (line,) = ax.plot(values[order], scores[order], **style)
        chosen = format_value(column[best_index], 3)
        if is_multivariate:
            colour, label, unit_suffix = line.get_color(), f"x{j}: {chosen}", ""
        else:
            colour, label = "C3", f"chosen: {chosen}" + " (at the boundary)" * at_boundary
        best_point = values[best_index], scores[best_index]
        ax.plot(*best_point, "o", color=colour, markeredgecolor="black", zorder=3, label=label)
    ax.set(xscale="log", xlabel=parameter + unit_suffix, ylabel=criterion)
    # Scores grow very large near interpolation, which would hide the minimum on a linear scale.
    best_score, max_score = scores[best_index], np.nanmax(scores, initial=0)
    if criterion != "AICc" and max_score > _MAX_LINEAR_SCALE_RATIO * best_score > 0:
        ax.set_yscale("log")
        set_log_ticks(ax.yaxis, ax.get_ylim())
    add_legend(ax)
    return ax


def _convert_candidates(column: NDArray[Any], best_index: int) -> tuple[Floats, str]:
    """Return candidates as numbers, and a label suffix that names the unit of timedeltas."""
    values = np.array(column.tolist() if column.dtype == object else column)
    if values.dtype.kind != "m":
        return values, ""
    seconds = np.array([value / SECOND for value in values])
    unit_name, unit_seconds = select_duration_unit(seconds[best_index])
    return seconds / unit_seconds, f" ({unit_name})"


def draw_varying_smoothing(
    ax: Axes | None, x: NDArray[Any], values: Floats, x_label: str, parameter: str
) -> Axes:
    """Draw the `values` of a smoothing parameter that varies along `x`, on a log scale."""
    ax = ensure_axes(ax)
    x_format = AxisFormat(ax.xaxis, x, AxisStyle(x_label))
    ax.semilogy(x_format.convert(x), values)
    x_format.apply()
    ax.set_ylabel(parameter)
    return ax
