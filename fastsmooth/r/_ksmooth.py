"""R's ksmooth: a local polynomial of degree 0, with R's scale and cut-off."""

from typing import Any

import numpy as np

from .._data.options import check_choice, check_positive
from .._data.standardise import find_sort_order
from .._data.units import ceil_power_of_two
from .._runtime.jit import Floats
from .._select.leave_one_out import LOO
from ._arguments import (
    check_count,
    check_positive_finite,
    read_finite_vector,
    read_range,
    read_rows,
)
from ._kernels.convolution import average_in_boxes
from ._local import XY, TruncatedModel, make_grid

# Each of R's kernels maps to the name of ours, our bandwidth when R's is 1, and the cut-off in
# units of our bandwidth.
_KERNELS = {"box": ("uniform", 0.5, 1.0), "normal": ("gaussian", 0.3706506, 4.0)}


def _read_sorted_rows(x: Any, y: Any, min_row_count: int) -> tuple[Floats, Floats]:
    x, y = read_rows(x, y, min_row_count)
    order = find_sort_order(x)
    return (x, y) if order is None else (x[order], y[order])


def _build_model(x: Floats, y: Floats, kernel: str) -> tuple[TruncatedModel, float, float, float]:
    """The model of sorted rows, its unit of x, its bandwidth when R's is 1, and its offset of y."""
    name, bandwidth_scale, cutoff = _KERNELS[check_choice(kernel, _KERNELS, "kernel")]
    # x is scaled exactly and never shifted, so that the edges of each window round as R's do.
    x_unit, y_offset = ceil_power_of_two(x.item(-1) - x.item(0)), y.item(len(y) // 2)
    return (
        TruncatedModel(x / x_unit, y - y_offset, np.ones(len(x)), name, 0, cutoff),
        x_unit,
        bandwidth_scale / x_unit,
        y_offset,
    )


def ksmooth(
    x: Any,
    y: Any,
    kernel: str = "box",
    bandwidth: float = 0.5,
    range_x: Any = None,
    n_points: int | None = None,
    x_points: Any = None,
) -> XY:
    """R's ``ksmooth``: the Nadaraya-Watson estimate Σwᵢyᵢ/Σwᵢ.

    Parameters
    ----------
    x, y : array_like
        The data.
    kernel : {"box", "normal"}
        The weights wᵢ. The box extends `bandwidth`/2 to each side. The normal has a standard
        deviation of 0.3706506·`bandwidth`, and stops at four of them.
    bandwidth : float
        Twice the distance between the quartiles of the kernel.
    range_x, n_points : optional
        The ends and size of the grid of estimates: by default x's range, and max(100, n) points.
    x_points : array_like, optional
        Points to use instead of the grid. As in R, they come back sorted.

    Returns
    -------
    XY
        The named pair ``(x, y)``, with y NaN where the window is empty.

    Examples
    --------
    >>> from fastsmooth import r
    >>> r.ksmooth([1, 2, 3, 4], [1, 3, 2, 6], bandwidth=2, x_points=[3, 1, 9])
    XY(x=array([1., 3., 9.]), y=array([2.        , 3.66666667,        nan]))
    """
    x, y = _read_sorted_rows(x, y, 1)
    bandwidth = check_positive_finite(bandwidth, "bandwidth")
    if x_points is None:
        size = max(100, len(x)) if n_points is None else check_count(n_points, "n_points", 1)
        first, last = (x.item(0), x.item(-1)) if range_x is None else read_range(range_x)
        points = make_grid(first, last, size)
    else:
        points = np.sort(read_finite_vector(x_points, "x_points"))
    if check_choice(kernel, _KERNELS, "kernel") == "box":
        values = np.empty(len(points))
        average_in_boxes(x, y, points, bandwidth / 2, np.empty(len(x)), values)
        return XY(points, values)
    model, x_unit, bandwidth_scale, y_offset = _build_model(x, y, kernel)
    values, _ = model.fit_points(bandwidth_scale * bandwidth, points / x_unit)
    return XY(points, values + y_offset)


def ksmooth_loocv(x: Any, y: Any, bandwidths: Any, kernel: str = "normal") -> Floats:
    """Leave-one-out scores of `ksmooth`.

    The score is the mean of (yᵢ − f₋ᵢ(xᵢ))², where f₋ᵢ is R's
    ``ksmooth(x[-i], y[-i], kernel, bandwidth)``.

    Parameters
    ----------
    x, y : array_like
        The data.
    bandwidths : array_like
        The bandwidths to score, in `ksmooth`'s units.
    kernel : {"normal", "box"}

    Returns
    -------
    ndarray
        One score for each bandwidth. As in R, it is NaN if some row has no other in its window:
        ``np.nanargmin`` is the equivalent of ``which.min``.

    Examples
    --------
    >>> from fastsmooth import r
    >>> r.ksmooth_loocv([1, 2, 3, 4], [1, 3, 2, 6], [1, 2], kernel="box")
    array([  nan, 7.125])
    """
    x, y = _read_sorted_rows(x, y, 2)
    bandwidths = check_positive(read_finite_vector(bandwidths, "bandwidths"), "bandwidths")
    if not len(bandwidths):
        return np.empty(0)
    model, _, bandwidth_scale, _ = _build_model(x, y, kernel)
    return model.make_smoother().score_candidates(model.y, bandwidth_scale * bandwidths[None])[
        0, :, LOO
    ] / len(x)
