"""The criteria, from a candidate's four sums. With n rows, df = Σ leverage and W = Σw:

    LOOCV = Σw·(leave-one-out residual)²/W
    GCV   = MSE/(1 − df/n)², where MSE = Σw·residual²/W
    AICc  = 1 + log(MSE·exp(2(df + 1)/(n − df − 2)))
    auto  = LOOCV·exp(penalty·√(LOOCV/Var y)·df/n) + optimism

The optimism is what LOOCV misses because a row shares noise with the rows that predict it. On a
few rows with little noise, auto moves from LOOCV towards GCV. A loss is a criterion on the scale of
a mean squared error, which for AICc omits the 1 + log.
"""

import math
from typing import Any

import numpy as np

from .._data.statistics import FEW_ROW_COUNT, NO_STATISTICS, STATISTICS_DTYPE, CurveStatistics
from .._runtime.jit import Floats, entry_point, inline, inner
from .._runtime.records import allocate_records
from .leave_one_out import DF, LOO, RESIDUAL_DF, SQUARES

CRITERIA = ("auto", "loocv", "gcv", "aicc")
AUTO, LOOCV, GCV, AICC = range(len(CRITERIA))

# LOOCV is unbiased, but its minimum strays to the rough side, where a fit that extrapolates does
# far worse than one that is too smooth. So each df is penalised again, unless the data are so clean
# that the leave-one-out errors are bias. Without the penalty, df jumps in more real series.
DF_PENALTY = 2.0
# An unbiased score adds the covariance of a fit with the noise twice. The third time has the same
# reason as the penalty on df.
_COVARIANCE_WEIGHT = 3.0
_MAX_LEVERAGE = 0.999  # The optimism is 0/0 at interpolation, so it is taken just short of that.
_HALF_POWER_RATIO = 0.9  # A spline halves the frequency that is this many times df/n of Nyquist's.


def compute_low_frequency_fraction(band: Any, rho: float) -> Any:
    """The fraction of the variance of AR(1) noise in the lowest `band` of the frequencies."""
    return np.arctan((1 + rho) / (1 - rho) * np.tan(np.pi / 2 * band)) / (np.pi / 2)


_compute_low_frequency_fraction = inner(compute_low_frequency_fraction)


@inline
def compute_penalty_ramp(row_count: float) -> float:
    """The fraction of the penalty on df that applies to a curve of this many rows."""
    return min(max(row_count / FEW_ROW_COUNT - 1, 0.0), 1.0)


@inner
def _estimate_optimism(df: float, curve: Any) -> float:
    """The weighted covariance of the rows' noise with their leave-one-out predictions.

    A smoother of leverage h keeps about the lowest fraction h of the frequencies, so its covariance
    with the noise is the variance in that band. Of this, h·σ² is each row's own, which leaving the
    row out removes. `_noise.model` estimates the variances.
    """
    rho, leverage = curve.correlation, min(df / curve.unique_x_count, _MAX_LEVERAGE)
    excess = _compute_low_frequency_fraction(leverage, rho) - leverage if rho else 0.0
    serial = excess * curve.innovation_variance / (1 - rho * rho) / (1 - leverage)
    clustered = leverage * curve.cluster_variance / (1 - min(df / curve.row_count, _MAX_LEVERAGE))
    optimism = _COVARIANCE_WEIGHT * (serial + clustered)
    if curve.cycle_variance > 0:
        # A fit that does not follow a cycle is unharmed by it, although LOOCV counts 2h for it.
        gain = 1 / (1 + (curve.cycle_frequency / (_HALF_POWER_RATIO * leverage)) ** 4)
        optimism += curve.cycle_variance * (_COVARIANCE_WEIGHT * gain - 2 * leverage * (1 - gain))
    return optimism * curve.unique_x_count


@inner
def compute_loss(
    criterion: int, loo: float, squares: float, df: float, residual_df: float, curve: Any
) -> float:
    """The loss of one candidate on the curve with these statistics; infinite if it is undefined."""
    gcv = squares * (curve.row_count / residual_df) * (curve.row_count / residual_df)
    if criterion == GCV:
        value = gcv
    elif criterion == AICC:
        value = squares * math.exp(2 * (df + 1) / max(residual_df - 2, 0.0))
    else:
        value = loo
    if criterion == AUTO:
        if value > 0 and curve.df_penalty:
            ramp = compute_penalty_ramp(curve.row_count)
            if curve.smoothness:
                # The leave-one-out errors are then mostly the bias of extrapolating to an end row
                # or across a gap. GCV gives those rows no more weight than the others.
                value *= min(gcv / loo, 1.0) ** (curve.smoothness * (1 - ramp))
            unexplained = min(loo / (curve.weight_sum * curve.variance), 1.0)
            value *= math.exp(
                curve.df_penalty * ramp * math.sqrt(unexplained) * df / curve.row_count
            )
        if curve.correlation + curve.cluster_variance + curve.cycle_variance > 0:
            value += _estimate_optimism(df, curve)
        value = max(value, curve.rounding_variance * curve.weight_sum)
    return np.inf if math.isnan(value) else value / curve.weight_sum


def compute_losses(criterion: str, sums: Floats, statistics: CurveStatistics) -> Floats:
    """The (curves, m) losses of (curves, m, SUM_COUNT) sums."""
    values = np.empty(sums.shape[:2])
    _fill_losses(CRITERIA.index(criterion), np.ascontiguousarray(sums), statistics, values)
    return values


@entry_point
def _fill_losses(criterion: int, sums: Floats, statistics: CurveStatistics, out: Floats) -> None:
    for c in range(out.shape[0]):
        for j in range(out.shape[1]):
            candidate = sums[c, j]
            out[c, j] = compute_loss(
                criterion,
                candidate[LOO],
                candidate[SQUARES],
                candidate[DF],
                candidate[RESIDUAL_DF],
                statistics[c],
            )


def loss_to_score(criterion: str, values: Floats) -> Floats:
    """A criterion as users know it, from its loss."""
    if criterion != "aicc":
        return values
    with np.errstate(divide="ignore"):
        return 1 + np.log(values)


def compute_score(
    criterion: str, sums: Floats, rows: int, weight: float, noise: CurveStatistics | None = None
) -> float:
    """One fit's criterion, as reported. That of "auto" needs the statistics of the `noise`."""
    statistics = NO_STATISTICS if noise is None else noise
    loss = _compute_fit_loss(
        CRITERIA.index(criterion), sums.ravel(), float(rows), float(weight), statistics,
        allocate_records(STATISTICS_DTYPE, 1),
    )  # fmt: skip
    if criterion != "aicc":
        return loss
    return 1 + math.log(loss) if loss else -math.inf


@entry_point
def _compute_fit_loss(
    criterion: int, sums: Floats, row_count: float, weight_sum: float,
    statistics: CurveStatistics, workspace: CurveStatistics,
) -> float:  # fmt: skip
    workspace[0] = statistics[0]
    curve = workspace[0]
    curve.row_count, curve.weight_sum = row_count, weight_sum
    return compute_loss(criterion, sums[LOO], sums[SQUARES], sums[DF], sums[RESIDUAL_DF], curve)


def compute_sigma(sums: Floats, unit: float) -> float:
    """The noise of a row whose weight is 1/`unit`; NaN if the fit interpolates."""
    squares, residual_df = sums.item(SQUARES), sums.item(RESIDUAL_DF)
    return math.sqrt(squares * unit / residual_df) if residual_df > 0 else math.nan
