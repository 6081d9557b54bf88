"""`Smooth`, a statistical transform for the ``seaborn.objects`` interface."""

from dataclasses import dataclass
from typing import Any

try:
    import pandas as pd
    import seaborn.objects as so
except ModuleNotFoundError as error:
    raise ImportError("fastsmooth.seaborn needs seaborn: pip install seaborn") from error

from ._batch.plot_curves import check_plot_options, compute_plot_curve
from ._data.options import check_integer

__all__ = ["Smooth"]


@dataclass(init=False)
class Smooth(so.Stat):
    """Smooth each group and facet of a layer: a curve for ``so.Line``, and a band for ``so.Band``.

    The fit is on the plot's own scales, so a log scale smooths the logarithms. Rows that are not
    finite there are left out. A layer's variable ``weight`` gives the weights of the rows.

    Parameters
    ----------
    level : float or None
        The confidence level of the band. None skips the band, which saves time for a line.
    gridsize : int, optional
        The number of evenly spaced points. By default, there are enough for the curve's detail.
    **options
        Those of `fastsmooth.smooth`: `method` and its options, `family`, `quantile`, `max_gap`,
        `causal`, `deriv` and `per`. On an axis of dates, lengths are timedeltas.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 6, 100)
    >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.2, 100)
    >>> plot = so.Plot(x=x, y=y).add(so.Dots()).add(so.Line(), Smooth()).add(so.Band(), Smooth())
    """

    level: float | None
    gridsize: int | None
    options: dict[str, Any]

    def __init__(self, *, level: float | None = 0.95, gridsize: int | None = None, **options: Any):
        check_plot_options(options, level)
        if gridsize is not None and (gridsize := check_integer(gridsize, "gridsize")) < 2:
            raise ValueError(f"gridsize must be 2 or more, not {gridsize}")
        self.level, self.gridsize, self.options = level, gridsize, options

    def __call__(self, data: Any, groupby: Any, orient: str, scales: dict[str, Any]) -> Any:
        response = "y" if orient == "x" else "x"
        for name in sorted({"x", "y"} - set(data)):
            raise ValueError(f"Smooth needs the variables x and y, but the layer has no {name}")

        def smooth_group(rows: Any) -> Any:
            curve = compute_plot_curve(
                (rows[orient], rows[response], rows.get("weight")),
                self.options,
                level=self.level,
                holds_days=isinstance(scales[orient], so.Temporal),
                point_count=self.gridsize,
            )
            columns = {orient: curve.x, response: curve.values, "segment": curve.segments}
            if curve.limits is not None:
                columns[f"{response}min"], columns[f"{response}max"] = curve.limits
            return pd.DataFrame(columns)

        result = groupby.apply(data, smooth_group)
        if result["segment"].any():  # Marks bridge missing values, but they do not join groups.
            keys = [name for name in ("group", "segment") if name in result]
            result["group"] = result.groupby(keys).ngroup()
        return result.drop(columns="segment")
