"""Periodic smoothing splines for a batch of curves. `kernels.periodic` defines the notation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._data.curves import Curves, Design, Points
from ..._data.periodic import wrap_into_period, wrap_points
from ..._runtime.jit import Floats
from ..._select.binning import Bins
from ..._select.search import Scorer
from .kernels import sweep
from .kernels.information_filter import MAX_LAM, MIN_LAM
from .smoother import Cubics, SplineSmoother


@dataclass(eq=False)
class PeriodicCubics(Cubics):
    """Cubics that repeat with a period. Their design includes the closing rows."""

    period: float

    def __call__(self, points: Points, deriv: int) -> Floats:
        x, _, bounds = self.design
        starts = x[bounds[:-1]].repeat(np.diff(points.bounds))
        wrapped = wrap_into_period(points.z, starts, self.period)
        return super().__call__(points._replace(z=wrapped), deriv)


class PeriodicSpline(SplineSmoother):
    """A spline whose x wraps around. The cut point is in the gap after a curve's last row."""

    _boundary = sweep.PERIODIC

    def __init__(self, design: Design, process_variance: Floats, period: float) -> None:
        self._period, self._stops = period, design.bounds[1:]
        self._natural = SplineSmoother(design, process_variance)
        self._closed_bounds = design.bounds + np.arange(len(design.bounds))
        self._closing_rows = self._closed_bounds[1:] - 1
        is_closing_row = np.zeros(self._closed_bounds[-1], np.bool_)
        is_closing_row[self._closing_rows] = True
        self._is_data_row = ~is_closing_row
        if len(process_variance) > 1:  # Each closing row repeats the value of the last gap.
            last_gaps = process_variance[self._stops - 1]
            process_variance = self._insert_closing_rows(process_variance, last_gaps)
        super().__init__(design, process_variance)

    def _insert_closing_rows(self, values: Floats, closing_values: Floats | float) -> Floats:
        """Append a value to each curve. On a short curve, `np.insert` is several times slower."""
        result = np.empty(len(self._is_data_row))
        result[self._is_data_row], result[self._closing_rows] = values, closing_values
        return result

    @cached_property
    def _closed_design(self) -> Design:
        """The design with a closing row of zero weight, one period after each curve's first row."""
        x, w, bounds = self.design
        return Design(
            self._insert_closing_rows(x, x[bounds[:-1]] + self._period),
            self._insert_closing_rows(w, 0.0),
            self._closed_bounds,
        )

    def _make_curves(self, y: Floats) -> Curves:
        return self._closed_design.with_y(self._insert_closing_rows(y, 0.0))

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        curves = self._make_curves(bins.curves.y)
        scatter = np.insert(bins.scatter, self._stops, 0.0, axis=1)
        return super().make_bin_scorer(bins._replace(curves=curves, scatter=scatter))

    def _make_cubics(self, y: Floats, values: Floats, function_count: int) -> list[Cubics]:
        solution = self._solve_curves(y, values, function_count=function_count)
        return [
            PeriodicCubics(
                self._closed_design, self.process_variance, derivatives, solution.df, self._period
            )
            for derivatives in solution.derivatives
        ]

    def make_curve(self, y: Floats, values: Floats) -> Cubics:
        return self._make_cubics(y, values, 1)[0]

    def _compute_correction(
        self, values: Floats, points: Points, deriv: int
    ) -> tuple[Floats, Floats]:
        """The (m, 2) K and (n, 2) A in: periodic map = L − K·Aᵀ, where L is the natural map."""
        _, *responses = self._make_cubics(np.zeros(len(self.design.x)), values, 3)
        omega = self.design.w / np.clip(values, MIN_LAM, MAX_LAM)
        at_points = [response(points, deriv) for response in responses]
        at_rows = [omega * response.derivatives[:-1, 0] for response in responses]
        return np.column_stack(at_points), np.column_stack(at_rows)

    def compute_variance(self, noise: Floats, values: Floats, points: Points, deriv: int) -> Floats:
        """The diagonal of L·N·Lᵀ + (K·AᵀNA − 2·L·N·A)·Kᵀ, where N = diag(noise)."""
        wrapped, order = wrap_points(points, self.design, self._period)
        k, a = self._compute_correction(values, wrapped, deriv)
        weighted_a = a * noise[:, None]
        cross_term = self._natural.make_linear_map(values, wrapped, deriv)(weighted_a)
        change = (k * (k @ (a.T @ weighted_a) - 2 * cross_term)).sum(axis=1)
        variance = np.empty(len(order))
        variance[order] = self._natural.compute_variance(noise, values, wrapped, deriv) + change
        return np.maximum(variance, 0.0)

    def make_linear_map(
        self, values: Floats, points: Points, deriv: int
    ) -> Callable[[Floats], Floats]:
        wrapped, order = wrap_points(points, self.design, self._period)
        apply_natural_map = self._natural.make_linear_map(values, wrapped, deriv)
        k, a = self._compute_correction(values, wrapped, deriv)
        inverse_order = order.argsort()

        def apply_map(y: Floats) -> Floats:
            with np.errstate(invalid="ignore"):  # The caller rejects a curve with an infinite y.
                return (apply_natural_map(y) - k @ (a.T @ (y - y[len(y) // 2])))[inverse_order]

        return apply_map
