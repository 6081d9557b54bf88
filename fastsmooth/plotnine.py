"""`make_smoother`, a method for plotnine's ``geom_smooth`` and ``stat_smooth``."""

from collections.abc import Callable
from functools import partial
from typing import Any

try:
    import pandas as pd
    from plotnine import stat_smooth
except ModuleNotFoundError as error:
    raise ImportError("fastsmooth.plotnine needs plotnine: pip install plotnine") from error

from ._batch.plot_curves import check_plot_options, compute_plot_curve, has_duration

__all__ = ["make_smoother"]


def make_smoother(**options: Any) -> Callable[..., Any]:
    """Return a `method` for ``geom_smooth``, which smooths each group and facet of the layer.

    The layer's ``se``, ``level``, ``fullrange`` and ``weight`` apply as usual, and its
    ``method_args`` add to `options`. Unless it sets ``n``, the curve has enough points for its
    detail. The fit is on the plot's own scales, so a log scale smooths the logarithms.

    Parameters
    ----------
    **options
        Those of `fastsmooth.smooth`: `method` and its options, `family`, `quantile`, `max_gap`,
        `causal`, `deriv` and `per`. On an axis of dates, lengths are timedeltas, or else all are
        numbers of days.

    Returns
    -------
    callable

    Examples
    --------
    >>> from plotnine import aes, geom_point, geom_smooth, ggplot
    >>> table = pd.DataFrame({"week": range(8), "cases": [0, 2, 1, 5, 9, 8, 20, 31]})
    >>> smoother = make_smoother(family="poisson")
    >>> plot = ggplot(table, aes("week", "cases")) + geom_point() + geom_smooth(method=smoother)
    """
    if "level" in options:
        raise TypeError(f"pass level={options['level']!r} to geom_smooth, not to make_smoother")
    check_plot_options(options)
    return partial(_smooth_group, options)


def _smooth_group(options: dict[str, Any], data: Any, xseq: Any, params: dict[str, Any]) -> Any:
    """Compute one group's curve. plotnine passes a method its own defaults, and no scales."""
    changed = {
        name: params[name]
        for name in ("n", "span")
        if params[name] != stat_smooth.DEFAULT_PARAMS[name]
    }
    point_count = changed.pop("n", None)
    options = options | changed | params["method_args"]
    check_plot_options(options)
    curve = compute_plot_curve(
        (data["x"], data["y"], data.get("weight")),
        options,
        level=params["level"] if params["se"] else None,
        holds_days=has_duration(options),
        point_count=point_count,
        x_range=(min(xseq), max(xseq)),
    )
    # plotnine bridges missing values, so each segment becomes a group between its integer ones.
    group = data["group"].iloc[0] + curve.segments / (curve.segments.max(initial=0) + 1)
    result = pd.DataFrame({"x": curve.x, "y": curve.values, "group": group})
    if curve.limits is not None:
        result["ymin"], result["ymax"] = curve.limits
    return result
