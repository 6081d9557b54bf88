"""KernSmooth's dpill: the direct plug-in bandwidth of Ruppert, Sheather and Wand."""

import math
from typing import Any

import numpy as np

from .._data.standardise import find_sort_order
from .._runtime.jit import Floats
from ._arguments import check_count, check_finite, check_positive_finite, read_rows
from ._kernels.quartics import fit_blocks
from ._locpoly import BinnedRows

_ROOT_PI = math.sqrt(math.pi)
_VARIANCE_CONSTANT = 4 * (0.5 + 2 * math.sqrt(2) - 4 * math.sqrt(3) / 3) / math.sqrt(2 * math.pi)
_MIN_RELATIVE_VARIANCE = 1e-28  # A smaller residual variance, relative to max y², is rounding.
_ADVICE = "choose the bandwidth with fastsmooth.local_polynomial"


def dpill(
    x: Any,
    y: Any,
    blockmax: int = 5,
    divisor: float = 20,
    trim: float = 0.01,
    proptrun: float = 0.05,
    gridsize: int = 401,
    range_x: Any = None,
    truncate: bool = True,
) -> float:
    """KernSmooth's ``dpill``: a plug-in bandwidth for `locpoly`'s local linear fit.

    It is (σ²R/(2√π·n·θ))^(1/5), where R is the range of x. The noise σ² and θ, the mean squared
    second derivative, come from binned fits, whose own bandwidths come from quartics on blocks.

    Parameters
    ----------
    x, y : array_like
        The data.
    blockmax, divisor
        Mallows' Cₚ chooses the number of blocks, up to min(`blockmax`, n/`divisor`).
    trim : float
        The fraction of the rows to drop at each end of x.
    proptrun : float
        The fraction of the grid, at each end, that θ leaves out.
    gridsize, range_x, truncate
        As for `locpoly`. The default range is that of the trimmed x.

    Returns
    -------
    float

    Raises
    ------
    ValueError
        With the reason, where a pilot fit is undefined: as a rule, a wide gap in x, or no noise.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsmooth import r
    >>> x = np.arange(100) / 10
    >>> round(r.dpill(x, np.sin(x) + np.sin(37 * x * x) / 5), 4)
    0.2604
    """
    x, y = read_rows(x, y, 6)
    blockmax = check_count(blockmax, "blockmax", 1)
    divisor = check_positive_finite(divisor, "divisor")
    trim_count = int(_check_trim_fraction(trim, "trim") * len(x))
    proptrun = _check_trim_fraction(proptrun, "proptrun")
    order = find_sort_order(x)  # It is stable, and the order of ties decides trimming and blocks.
    kept = slice(trim_count, len(x) - trim_count)
    x, y = (x[kept], y[kept]) if order is None else (x.take(order[kept]), y.take(order[kept]))
    n, bins = len(x), BinnedRows(x, y, range_x, gridsize, truncate)
    x_range = bins.high - bins.low

    # θᵣₛ is the mean of f⁽ʳ⁾·f⁽ˢ⁾. Each pilot estimate gives the bandwidth of the next.
    noise_variance, theta24 = _fit_block_quartics(x, y, max(1, min(int(n / divisor), blockmax)))
    constant = 3 / (8 * _ROOT_PI) if theta24 < 0 else 15 / (16 * _ROOT_PI)
    bandwidth = (constant * noise_variance * x_range / (n * abs(theta24))) ** (1 / 7)
    theta22 = _estimate_curvature(bins, bandwidth, int(proptrun * bins.size)) / n
    bandwidth = (math.sqrt(_VARIANCE_CONSTANT * x_range) * noise_variance / (n * theta22)) ** (
        2 / 9
    )
    noise_variance = _estimate_noise_variance(bins, bandwidth, n)
    return float(noise_variance * x_range / (2 * _ROOT_PI * n * theta22)) ** (1 / 5)


def _check_trim_fraction(value: Any, name: str) -> float:
    if not 0 <= check_finite(value, name) < 0.5:
        raise ValueError(f"{name} must be at least 0 and below 0.5, not {value!r}")
    return float(value)


def _fit_block_quartics(x: Floats, y: Floats, max_blocks: int) -> tuple[float, float]:
    """The noise variance and the mean of q″q⁗, from quartics q on the best number of blocks."""
    n = len(x)
    if n <= 5 * max_blocks:
        raise ValueError(
            f"{n} rows are left after trimming, and quartics on {max_blocks} block(s) need "
            f"more than {5 * max_blocks}; lower trim or blockmax, or raise divisor"
        )
    table = np.zeros((max_blocks, 2))
    fit_blocks(x, y, table)
    squares, products = table.T.tolist()
    if squares[-1] <= _MIN_RELATIVE_VARIANCE * n * max(y.max(), -y.min()) ** 2:
        raise ValueError(f"y has no noise about a quartic, so dpill's bandwidth is 0; {_ADVICE}")
    # The key is Mallows' Cₚ for i + 1 blocks, up to a constant.
    best = min(
        range(max_blocks), key=lambda i: (n - 5 * max_blocks) * squares[i] / squares[-1] + 10 * i
    )
    if not abs(products[best]) > 0:
        raise ValueError(
            f"with x cut into {best + 1} block(s), the quartics are not determined: each needs 5 "
            f"distinct x and a fourth derivative; lower blockmax, or {_ADVICE}"
        )
    return squares[best] / (n - 5 * (best + 1)), products[best] / n


def _check_windows(bins: BinnedRows, margin: int, degree: int, bandwidth: float) -> None:
    """Raise ValueError if a window is empty, or if the fit at an occupied node is undetermined.

    The first and the last `margin` nodes are exempt.
    """
    node_counts = bins.count_occupied(bandwidth)
    node_counts[bins.nodes.astype(int)] -= degree
    is_undetermined = node_counts[margin : bins.size - margin] <= 0
    if is_undetermined.any():
        location = bins.low + (margin + is_undetermined.argmax()) * bins.step
        raise ValueError(
            f"x is too sparse near {location:g} for dpill's pilot fit, of degree {degree} and "
            f"bandwidth {bandwidth:.3g}; raise trim or gridsize, split x at its gaps, or {_ADVICE}"
        )


def _estimate_curvature(bins: BinnedRows, bandwidth: float, margin: int) -> float:
    """Σf″² over the rows, leaving out `margin` nodes at each end."""
    _check_windows(bins, margin, 3, bandwidth)
    nodes, weights = bins.nodes.astype(int), bins.weights
    interior = slice(*nodes.searchsorted([margin, bins.size - margin]))
    second_derivative = bins.evaluate_fit(nodes[interior], 2, 3, bandwidth)
    curvature = float(weights[interior] @ (second_derivative * second_derivative))
    if not curvature > 0:
        raise ValueError(
            f"dpill finds no curvature in the grid's middle; lower proptrun, or {_ADVICE}"
        )
    return curvature


def _estimate_noise_variance(bins: BinnedRows, bandwidth: float, n: int) -> float:
    """The residual variance of a local linear fit with hat matrix H, on n − tr(2H − HᵀH) df."""
    _check_windows(bins, 0, 1, bandwidth)
    nodes, means, weights = bins.nodes.astype(int), bins.means, bins.weights
    fitted, precisions, variances = bins.fit_nodes(nodes, 0, 1, bandwidth, with_variance=True)
    squares = bins.squares + float(weights @ (fitted * (fitted - 2 * means)))
    df = n + float(weights @ (variances - 2 / precisions))
    if not (squares > 0 and df > 0):
        raise ValueError(f"dpill's pilot fit leaves no residual variance; add rows, or {_ADVICE}")
    return squares / df
