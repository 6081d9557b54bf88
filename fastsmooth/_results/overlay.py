"""Draw several fits on the same axes."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._data.options import check_flag
from .._plot.axes import Axes, make_axes_grid
from .._plot.legends import add_legend
from .fit import Fit
from .plot_mixin import PlotOptions


def plot_fits(
    fits: Iterable[Fit] | Mapping[str, Fit],
    ax: Axes | None = None,
    *,
    data: bool = True,
    bands: bool = False,
) -> Axes:
    """Overlay several fits, with a legend.

    Parameters
    ----------
    fits : iterable of Fit, or mapping from labels to Fit
        Fits to the same predictors. By default, each is labelled with its method and df.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure.
    data : bool
        Whether to draw the first fit's rows beneath the curves; for slices, its partial residuals.
    bands : bool
        Whether to draw each fit's 95% confidence band.

    Returns
    -------
    matplotlib.axes.Axes
        With several predictors, its ``child_axes`` hold one slice for each, along which the other
        predictors stay at their medians.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> x, y = [1, 2, 3, 4], [3, 4, 4, 6]
    >>> free, pinned = (fs.linear_regression(x, y, intercept=i) for i in (True, False))
    >>> ax = fs.plot_fits({"free": free, "through zero": pinned})
    >>> [line.get_label() for line in ax.lines]
    ['free', 'through zero']
    """
    fit_list = list(fits.values() if isinstance(fits, Mapping) else fits)
    if not fit_list or not all(isinstance(fit, Fit) for fit in fit_list):
        raise ValueError("fits must be a list or a dict of fits, with at least one in it")
    predictor_kinds = {
        tuple((axis.kind, axis.levels) for axis in fit._sample.predictors.axes) for fit in fit_list
    }
    if len(predictor_kinds) > 1:
        raise ValueError(
            "the fits differ in the number or kind of their predictors; plot them apart"
        )
    labels = map(str, fits) if isinstance(fits, Mapping) else (fit._title for fit in fit_list)
    data, bands = check_flag(data, "data"), check_flag(bands, "bands")
    slices_by_fit: list[list[Any]] = [
        fit._make_slices(PlotOptions(data=data and not index, band=bands), label)
        for index, (label, fit) in enumerate(zip(labels, fit_list, strict=True))
    ]
    parent, children = make_axes_grid(ax, len(slices_by_fit[0]))
    lines = [
        slices[0]._replace(traces=[each.traces[0] for each in slices]).draw(child, {})
        for child, *slices in zip(children, *slices_by_fit, strict=True)
    ]
    add_legend(children[0], lines[0])
    return parent
