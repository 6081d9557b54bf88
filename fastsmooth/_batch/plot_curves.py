"""The curve and band of one group of a plot, for the seaborn and plotnine adapters.

Both libraries pass positions as doubles on the transformed scale, with dates as days since 1970.
"""

from typing import Any, NamedTuple

import numpy as np

from .._data.columns import is_time, to_array, to_floats
from .._data.options import check_confidence_level, check_integer
from .._runtime.jit import Floats, Ints
from .api import smooth
from .request import DEFAULT_METHOD, read_additive_options, read_smoother_options

_GRID_SIZE = 200
_MAX_ROW_POINTS = 2000  # This is more than the width of a plot in pixels.
_MICROSECONDS_PER_DAY = 86_400e6
_LENGTH_OPTIONS = ("bandwidth", "candidates", "period", "max_gap", "per")
_SMOOTH_OPTIONS = ("method", "family", "quantile", "deriv", "per", "causal", "max_gap")
_ROW_OPTIONS = ("weights", "offset")


class PlotCurve(NamedTuple):
    """The points of a curve that have a value. A limit that is undefined equals the value."""

    x: Floats
    values: Floats
    limits: Floats | None  # These have the shape (2, points).
    segments: Ints  # This numbers the parts of the curve between gaps, from 0.


def check_plot_options(options: dict[str, Any], level: float | None = None) -> None:
    """Raise an error for options that no plot can use, so that it comes before any drawing."""
    if level is not None:
        check_confidence_level(level)
    for name in options.keys() & _ROW_OPTIONS:
        raise TypeError(
            f"{name} has one value per row, so it cannot follow the plot's groups; "
            "drop it, and map any column of weights to the variable 'weight'"
        )
    method, family, quantile = map(options.get, ("method", "family", "quantile"))
    method = DEFAULT_METHOD if method is None else method
    deriv = check_integer(options.get("deriv", 0), "deriv")
    others = {name: value for name, value in options.items() if name not in _SMOOTH_OPTIONS}
    if family is None and quantile is None:
        read_smoother_options(method, others)
    else:
        read_additive_options(method, family, quantile, deriv, others)


def has_duration(options: dict[str, Any]) -> bool:
    """Whether an option is a timedelta, which implies that x holds times."""
    lengths = [(options.get(name), name) for name in _LENGTH_OPTIONS]
    lengths += [(term.period, "period") for term in options.get("terms") or ()]
    return any(value is not None and is_time(to_array(value, name)) for value, name in lengths)


def compute_plot_curve(
    columns: tuple[Any, Any, Any],
    options: dict[str, Any],
    *,
    level: float | None,
    holds_days: bool,
    point_count: int | None,
    x_range: tuple[float, float] | None = None,
) -> PlotCurve:
    """Smooth the `columns` x, y and weights (or None), without the rows that are not finite.

    The points span `x_range`, or else the rows. With a `point_count`, they are evenly spaced.
    """
    x, y, w = (None if c is None else to_floats(c, "a column of the plot") for c in columns)
    assert x is not None and y is not None
    is_used = np.isfinite(x) & np.isfinite(y)
    if w is not None:
        is_used &= ~np.isnan(w)
        w = w[is_used]
    x, y = x[is_used], y[is_used]
    if not len(x):
        return PlotCurve(x, y, None if level is None else np.empty((2, 0)), np.empty(0, np.int64))
    points = np.linspace(*(x_range or (x.min(), x.max())), point_count or _GRID_SIZE)
    unique_x = np.unique(x if w is None else x[w != 0])
    if point_count is None:
        # The rows resolve a curve that has more detail than the grid, or has it in a cluster.
        points = np.union1d(points, unique_x[:: len(unique_x) // _MAX_ROW_POINTS + 1])
    if options.get("max_gap") is not None:
        points = np.union1d(points, _list_gap_points(unique_x))
    convert = _convert_days if holds_days else np.asarray
    result = smooth(convert(x), y, at=convert(points), weights=w, level=level, **options)
    values = result if level is None else result.values
    has_value = ~np.isnan(values)
    limits = None
    if level is not None:
        limits = np.where(np.isfinite(result[1:]), result[1:], values)[:, has_value]
    segments = np.unique_inverse((~has_value).cumsum()[has_value]).inverse_indices
    return PlotCurve(points[has_value], values[has_value], limits, segments)


def _list_gap_points(unique_x: Floats) -> Floats:
    """Return the ends and the middle of the widest gaps, so that the curve breaks at its rows."""
    indices = np.diff(unique_x).argsort()[-_MAX_ROW_POINTS:]
    starts, stops = unique_x[indices], unique_x[indices + 1]
    return np.concatenate([starts, (starts + stops) / 2, stops])


def _convert_days(days: Floats) -> Any:
    return np.rint(days * _MICROSECONDS_PER_DAY).astype("M8[us]")
