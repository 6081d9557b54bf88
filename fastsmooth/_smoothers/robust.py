"""Robust fits: bisquare weights from iteratively reweighted least squares (IRLS).

LOESS at a given span reweights its own fit, as R does. Every other robust fit takes its weights
from a pilot spline, so they do not depend on the smoothing, and are known before it is selected.
A rough fit would follow an outlier and reject its neighbours, and a smooth one would reject a peak.
`baseline` finds the weights if the outliers lie on one side.
"""

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves, Design, Points
from .._data.statistics import CurveStatistics, compute_statistics
from .._noise.arrangement import arrange_rows
from .._noise.outliers import (
    Outliers,
    Residuals,
    estimate_scales,
    weigh_rows,
)
from .._noise.screening import keep_rows
from .._runtime.jit import Floats, Ints, entry_point
from .._runtime.lanes import pointer
from .._runtime.quantiles import select_quantile
from .baseline import find_outliers_above, keep_clean_rows
from .method import Curve, Method, Smoother
from .pilot import Pilot, PilotFields, fit_pilot, get_pilot_curve

# The pilot's bandwidth, in rows, starts wide enough not to follow a cluster of outliers. It narrows
# while its residuals are mostly bias, or a steep trend would hide every spike of 12σ. The lower
# limit keeps it from interpolating the outliers in data with little noise.
_MAX_PILOT_BANDWIDTH, _MIN_PILOT_BANDWIDTH = 10.0, 1.5
_MAX_PILOT_LAM, _MIN_PILOT_LAM = _MAX_PILOT_BANDWIDTH**4, _MIN_PILOT_BANDWIDTH**4
_PILOT_REFITS = 3  # With 2, it misjudges a spike in a noiseless curve.
# The weights reach 0 at this many σ. R's loess uses 4.05, but a pilot's residuals are a little
# smaller than the noise: at 4.25, an ordinary row of 3.7σ was rejected.
_CUTOFF = 4.5
# A row within this multiple of a feature's lowest row is part of the feature. The top of a Gaussian
# peak is 20 times its fifth-highest row when its standard deviation is 0.8 rows.
_BIAS_FACTOR = 20.0
_MAX_CANCELLATION = 100.0  # A fitted value may lose two digits to the y of a rejected row.


def find_outliers(method: Method, smoother: Smoother, y: Floats) -> Outliers:
    """Judge the rows against a pilot spline. The result is cached on `smoother`."""
    cached = vars(smoother).get("outliers")
    if cached is None or cached[0] is not y:
        curves = smoother.design.with_y(-y if method.outlier_side == "below" else y)
        judge_rows = _judge_against_pilot if method.outlier_side == "both" else find_outliers_above
        cached = vars(smoother)["outliers"] = y, judge_rows(curves, method.scaled_period)
    return cached[1]


def keep_inliers(method: Method, curves: Curves, outliers: Outliers) -> Curves:
    """Return the rows on which the smoothing is selected.

    One-sided weights carry over, or the smoothing would suit the tails of the peaks.
    """
    if method.outlier_side == "both":
        return keep_rows(curves, outliers.is_inlier)
    thins = method.criterion == "auto" and method.correlation is None
    return keep_clean_rows(curves, outliers.weights, thins=thins)


def _judge_against_pilot(curves: Curves, period: float | None) -> Outliers:
    """The pilot ignores the prior weights, so that one heavy row cannot pull it to itself."""
    arranged, indices, distances = arrange_rows(curves)
    weights, is_inlier = np.empty(len(distances)), np.empty(len(distances), np.bool_)
    arguments = compute_statistics(arranged), distances, weights, is_inlier
    Pilot(arranged, period).run_tasks(_judge_curves, _PILOT_REFITS + 1, 3, *arguments)
    return Outliers(weights[indices], is_inlier[indices])


@entry_point
def _judge_curves(
    start: int, stop: int, step: int, fields: PilotFields, statistics: CurveStatistics,
    replicate_distances: Floats, out_weights: Floats, out_is_inlier: NDArray[np.bool_],
) -> None:  # fmt: skip
    for c in range(start, stop, step):
        pilot = get_pilot_curve(fields, c, start % step)
        rows, n, is_periodic = pilot.rows, pilot.row_count, pilot.periodic_flag is not None
        values, local_scales = pointer(pilot.workspace[0], 0), pointer(pilot.workspace[1], 0)
        workspace = pointer(pilot.workspace[2], 0)
        distances = pointer(replicate_distances, pilot.first_row)
        is_inlier = out_is_inlier[pilot.first_row :]
        residuals = Residuals(rows.x, rows.y, distances, values, local_scales, n, is_periodic)
        left, right = statistics[c].isolated_left_count, statistics[c].isolated_right_count
        for i in range(n):
            rows.w[i], is_inlier[i] = 1.0, True
            if not (is_periodic or left <= i < n - right):
                distances[i] = 0.0  # No other row can contradict one that is far beyond them all.

        lam = _MAX_PILOT_LAM
        for refits_left in range(_PILOT_REFITS, -1, -1):
            fit_pilot(pilot, lam * pilot.unit_lam, values, None)
            scale = estimate_scales(residuals, workspace)
            # With no allowance for bias, the pilot ignores a narrow peak entirely, so that the
            # whole height of the peak shows in its last residuals.
            bias_factor = 0.0 if refits_left else _BIAS_FACTOR
            weigh_rows(residuals, scale, _CUTOFF, bias_factor, rows.w, is_inlier)
            if refits_left and scale > 0:
                # lam shrinks by the fraction of the residuals' variance that is noise, not bias.
                ratio = select_quantile(local_scales, n, 0.5, workspace) / scale
                lam = min(max(lam * ratio * ratio, _MIN_PILOT_LAM), _MAX_PILOT_LAM)
        weights = pointer(out_weights, pilot.first_row)
        for i in range(n):
            weights[i], is_inlier[i] = rows.w[i], is_inlier[i] & (rows.w[i] > 0)


def discount_outliers(method: Method, smoother: Smoother, y: Floats) -> Smoother:
    """Return the smoother with the pilot's robustness weights, if the method is robust."""
    if not method.robust_iterations:
        return smoother
    x, w, bounds = smoother.design
    return method.make_smoother(Design(x, w * find_outliers(method, smoother, y).weights, bounds))


def reweight_smoother(method: Method, smoother: Smoother, y: Floats, values: Floats) -> Smoother:
    """Return the smoother of the final fit, whose smoothing is `values`."""
    if method.robust_iterations and method.uses_r_robustness_weights:
        return smoother.refit_robustly(y, values, method.robust_iterations)
    return discount_outliers(method, smoother, y)


def make_robust_curve(plain: Smoother, robust: Smoother, y: Floats, values: Floats) -> Curve:
    """Return the robust curve, or the plain one where every row in the window is rejected."""
    curve = robust.make_curve(y, values)

    def evaluate_with_fallback(points: Points, deriv: int) -> Floats:
        result = curve(points, deriv)
        is_undefined = np.isnan(result)
        if not is_undefined.any():
            return result
        return np.where(is_undefined, plain.make_curve(y, values)(points, deriv), result)

    return curve if robust is plain else evaluate_with_fallback


def evaluate_rejected_rows(curves: Curves, curve: Curve, fitted: Floats) -> Floats:
    """Evaluate the curve, in place, at the rejected rows where y minus the residual is inexact."""
    rows = np.empty(len(fitted), np.int64)
    if count := _find_inexact_rows(*curves[1:], fitted, rows):
        rows = rows[:count]
        fitted[rows] = curve(Points(curves.x[rows], rows.searchsorted(curves.bounds)), 0)
    return fitted


@entry_point
def _find_inexact_rows(y: Floats, w: Floats, bounds: Ints, fitted: Floats, out: Ints) -> int:
    """List and count the rejected rows whose y is so large that the subtraction cancels.

    A residual of 0 is listed too, as it may mean that no other row predicts this one.
    """
    count = 0
    for curve in range(len(bounds) - 1):
        rows, scale = range(np.uint64(bounds[curve]), np.uint64(bounds[curve + 1])), 0.0
        for i in rows:
            scale = max(scale, abs(y[i]) if w[i] else 0.0)
        for i in rows:
            if w[i] == 0 and (abs(y[i]) > _MAX_CANCELLATION * scale or fitted[i] == y[i]):
                out[count], count = i, count + 1
    return count
