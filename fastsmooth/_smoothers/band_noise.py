"""The variance of the noise along a curve, from local means of squared left-out residuals."""

from typing import NamedTuple

import numpy as np

from .._data.curves import Curves
from .._runtime.jit import Floats
from .._select.criteria import compute_low_frequency_fraction
from .._select.leave_one_out import RowResults
from .band_kernels import average_locally, correct_high_leverage
from .bands import NOISE_WINDOW_FACTOR, estimate_row_variances

_MAX_LEVERAGE = 0.999  # The correction for correlation is 0/0 at a leverage of 1.
_MIN_WINDOW_RADIUS = 8.0  # This is in rows, so that a block has at least two.
_BLOCKS_PER_RADIUS = 4
_MIN_DOF = 4.0  # With fewer, a simultaneous band would be far wider than the range of y.


class LocalNoise(NamedTuple):
    """Local estimates of the noise, at ascending x. With a period, they span more than a cycle."""

    x: Floats
    unit_variance: Floats  # of a row whose precision is 1
    variance: Floats  # of a row with the precision of those nearby
    effective_row_count: Floats  # (Σw)²/Σw², for the weights in the estimate


def estimate_local_noise(
    curves: Curves, rows: RowResults, precision: Floats, correlation: float, period: float | None
) -> LocalNoise:
    """Estimate the noise from the `rows` of an undersmoothed fit to one curve."""
    x, y, w, _ = curves
    variances, weights = estimate_row_variances(curves, rows)
    correct_high_leverage(x, y, w, rows.leverage, variances)
    if correlation:
        _correct_for_correlation(variances, rows.leverage, correlation, y.var())
    radius = max(NOISE_WINDOW_FACTOR / 2 * len(x) ** (2 / 3), _MIN_WINDOW_RADIUS)
    edges = x.searchsorted(x[:: int(radius / _BLOCKS_PER_RADIUS)])  # No block splits a tie.
    sums, table = np.empty((len(edges), 5)), np.empty((4, len(edges)))
    count = average_locally(
        x, variances, precision, weights, edges, radius, bool(period), sums, table
    )
    table = table[:, :count]
    if period:
        table = table[:, np.arange(-1, count + 1) % count]
        table[0, [0, -1]] += -period, period
    return LocalNoise(table[0], table[1], table[2], table[3])


def discount_dof(local_dof: Floats, rho: float, row_count: int) -> Floats:
    """Return Satterthwaite's degrees of freedom, for the local variance and ρ together.

    Squares of AR(1) noise have the correlation ρ², and the log of an estimated long-run variance
    has the variance 4(1 + ρ)/(n(1 − ρ)).
    """
    if not rho:
        return local_dof
    long_run = 2 * (1 + rho) / (1 - rho) / row_count
    dof = 1 / ((1 + rho**2) / (1 - rho**2) / local_dof + long_run)
    return np.maximum(dof, np.minimum(_MIN_DOF, local_dof))


def _correct_for_correlation(
    variances: Floats, leverage: Floats, correlation: float, max_variance: float
) -> None:
    """Multiply `variances` by (1 − h)/(1 − F(h)) in place, where h is the leverage.

    The neighbours that predict a row share its noise. The fit absorbs the lowest fraction h of the
    frequencies, which holds F(h) of an AR(1) variance, not h. A strong correlation can overstate
    the result, so its mean is limited to `max_variance`.
    """
    h = np.minimum(leverage, _MAX_LEVERAGE)
    variances *= (1 - h) / (1 - compute_low_frequency_fraction(h, correlation))
    if (mean := np.add.reduce(variances) / len(variances)) > max_variance:
        variances *= max_variance / mean
