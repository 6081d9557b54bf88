"""The fits of smoothers on one predictor, and their robustness weights."""

from functools import cached_property

import numpy as np

from .._data.curves import Points
from .._results.univariate import UnivariateFit
from .._runtime.jit import Floats
from .robust import evaluate_rejected_rows
from .smooth_fit import SmoothFit


class CurveFit(SmoothFit, UnivariateFit):
    """The fit of a smoother on one predictor."""

    @property
    def _period(self) -> float | None:
        return self._method.scaled_period

    @cached_property
    def _sorted_x(self) -> Floats:
        return self._sample.x[:, 0]

    def _get_breakpoints(self) -> Floats:
        """Return the internal x at which the curve's formula changes, in any order and cycle."""
        return np.empty(0)

    def _list_check_points(self) -> Floats:
        if self._extrapolation is None:
            return self._get_breakpoints()
        return np.append(self._get_breakpoints(), self._extrapolation.list_check_points())

    def _get_export_limits(self) -> Floats:
        ends = self._sample.x[[0, -1], 0]
        return ends if self._extrapolation is None else self._extrapolation.extend_ends(ends)

    def _get_end_tangents(self) -> Floats | None:
        if self._extrapolation is None:
            return None
        limits = self._get_export_limits()
        outside = Points.for_one_curve(np.nextafter(limits, [-np.inf, np.inf]))
        slopes = self._extrapolation.apply(outside, 1, np.zeros(2)) / self._sample.axis.unit
        return np.array([self._predict_encoded(limits[:, None]), slopes])


class RobustFit(CurveFit):
    """The fit of a method that can discount outliers."""

    def _compute_fitted(self) -> Floats:
        if not self._method.robust_iterations:
            return super()._compute_fitted()
        curves, fitted = self._smoother.design.with_y(self._sample.y), super()._compute_fitted()
        # The lambda defers building the curve, which few fits need here.
        return evaluate_rejected_rows(curves, lambda *args: self._curve(*args), fitted)

    @cached_property
    def robustness_weights(self) -> Floats:
        """Each row's weight in the last refit, over its own: 0 if rejected; 1 with no refits."""
        return self._restore_input_order(self._smoother.design.w / self._sample.w, 0.0)

    @property
    def sigma(self) -> float:
        """The noise at unit weight, √(Σwe²/(n − df)), without rows that a robust fit rejects."""
        if not self._method.robust_iterations:
            return super().sigma
        sample, rows = self._sample, self._row_results
        is_inlier = self._smoother.design.w > 0
        squares = sample.w @ (is_inlier * rows.residuals) ** 2
        residual_df = rows.one_minus_leverage @ is_inlier
        return float(np.sqrt(squares * sample.w_unit / residual_df)) if residual_df > 0 else np.nan
