"""The hooks that give a model on one predictor its peaks, crossings, integrals and export."""

import math
from functools import cached_property

import numpy as np

from ..._data.units import Axis
from ..._results.piecewise import MAX_PIECES, Piecewise, Tolerance
from ..._results.prediction import Query
from ..._runtime.jit import Floats
from ..terms.base import get_wall_clock
from .prediction_mixin import AdditivePredictionMixin

_SPLINE_TOLERANCE = 1e-9  # of the curve's range; among the rows, a sum of splines is then exact
_CYCLE_TOLERANCE = 1e-9  # One period divides another if their ratio is this near an integer.
_EXPORTED_RANGES = 100.0  # The export extends this many ranges of x beyond each end.
# Under a link, it ends sooner if the curve grows by this factor, as its errors grow with it.
_MAX_EXPORTED_GROWTH = 1e3
_MARGIN_FRACTIONS = 0.5 ** np.arange(30, -1, -1)


class AdditiveCurveMixin(AdditivePredictionMixin):
    """The hooks of `UnivariateFit`. They use the knots and no rows, and the offset is 0."""

    @cached_property
    def _knots(self) -> list[tuple[Floats, float | None]]:
        """Each spline's knots and period."""
        model = self._mean_model
        return [
            (model.get_fitted_term(t).margins[0].start[1:], term.period)
            for t, term in enumerate(model.terms)
            if term.is_curve
        ]

    @cached_property
    def _period(self) -> float | None:
        """The longest period, if every term repeats within it and follows the same clock."""
        periods = [term.period for term in self._mean_model.terms]
        if not all(periods):
            return None
        longest = max(periods)
        ratios = longest / np.array(periods)
        return longest if abs(ratios - ratios.round()).max() < _CYCLE_TOLERANCE else None

    @cached_property
    def _curve_axis(self) -> Axis:
        axis, period = self._sample.axis, self._period
        if period is None:
            return axis
        if wall_clock := get_wall_clock(period):
            axis = axis.with_wall_clock(wall_clock)
        return axis._replace(period=float(period), period_start=self._x_range.item(0))

    def _to_points(self, x: Floats) -> Floats:
        points, wall_clock = super()._to_points(x), get_wall_clock(self._period)
        return wall_clock.find_elapsed_times(points[:, 0])[:, None] if wall_clock else points

    def _count_df(self, span: Floats) -> float:
        counts = (
            len(knots) * (np.ptp(span) / period + 1 if period else 1)
            for knots, period in self._knots
        )
        return min(1 + sum(counts), MAX_PIECES)

    def _list_knots(self, limits: Floats) -> Floats:
        """Return the `limits` and the knots between them, in every cycle."""
        parts = [limits]
        for knots, period in self._knots:
            if period:
                first, last = np.floor(limits / period)
                step = math.ceil((last - first + 1) * len(knots) / MAX_PIECES)
                knots = knots + period * np.arange(first, last + 1, step)[:, None]
            parts.append(knots.ravel())
        return np.unique(np.concatenate(parts).clip(*limits))

    @cached_property
    def _sorted_x(self) -> Floats:
        return self._list_knots(
            np.array([0, self._period]) if self._period else self._x_range[:, 0]
        )

    def _list_check_points(self) -> Floats:
        if self._period:
            return self._sorted_x
        regions = self._get_joint_model(errors=False).extrapolated.list_check_points()
        return np.append(regions, self._list_knots(self._get_export_limits()))

    def _make_piecewise(self, tolerance: float | None) -> Piecewise:
        if not self._default_target.link.is_identity:
            return super()._make_piecewise(tolerance)
        limits = self._domain if self._period else self._get_export_limits()
        return self._approximate_intervals(limits[:, None], Tolerance(tolerance, _SPLINE_TOLERANCE))

    @property
    def _has_season(self) -> bool:
        return any(period for _, period in self._knots)

    def _get_export_limits(self) -> Floats:
        ends = self._x_range[:, 0]
        is_straight = self._default_target.link.is_identity and not self._has_season
        if self._knots and self.extrapolation == "nan":
            return ends
        if is_straight and self.extrapolation != "damped":
            return ends
        margin = np.ptp(ends) * (1.0 if self._has_season else _EXPORTED_RANGES)
        if self._default_target.link.is_identity:
            return ends + np.array([-margin, margin])
        points = ends[:, None] + np.outer([-margin, margin], np.append(0, _MARGIN_FRACTIONS))
        magnitudes = abs(self._predict_unrolled(points)).reshape(points.shape)
        limit = _MAX_EXPORTED_GROWTH * abs(self._predict_unrolled(self._sorted_x)).max()
        counts = np.logical_and.accumulate(magnitudes <= limit, axis=1).sum(axis=1)
        return points[[0, 1], counts - 1]

    def _get_end_tangents(self) -> Floats:
        """A season or a link bends the curve for ever, so the export is NaN beyond its limits."""
        if self._has_season or not self._default_target.link.is_identity:
            return np.full((2, 2), np.nan)
        limits = self._get_export_limits()
        outside = np.nextafter(limits, [-np.inf, np.inf])[:, None]
        slopes = self._make_pipeline(Query(deriv=1)).run_encoded(outside)
        return np.array([self._predict_unrolled(limits), slopes])
