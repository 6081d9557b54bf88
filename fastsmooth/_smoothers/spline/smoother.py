"""Natural smoothing splines for a batch of curves, at given values of lam."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._data.curves import Curves, Design, Points
from ..._runtime.jit import Floats
from ..._select.binning import Bins
from ..._select.leave_one_out import RowResults
from ..._select.search import Scorer
from ..method import Fitted, Smoother
from .kernels import linear_map, sweep
from .kernels.evaluation import evaluate_cubics
from .kernels.pooling import PooledCurves, pool_ties
from .kernels.scoring import SplineScorer

CONSTANT_VARIANCE = np.ones(1)


def zero_interpolated_rows(design: Design, results: RowResults) -> None:
    """Remove the tiny residuals at untied rows that arise as the kernels raise lam = 0 slightly."""
    has_gap = np.diff(design.x, prepend=-np.inf, append=np.inf) > 0
    is_interpolated = has_gap[1:] & has_gap[:-1] & (design.w > 0)
    results.one_minus_leverage[is_interpolated] = results.residuals[is_interpolated] = 0.0


@dataclass(eq=False)
class Cubics:
    """Fitted splines, stored as the (n, 4) derivatives of orders 0 to 3 just right of each row."""

    design: Design
    process_variance: Floats
    derivatives: Floats
    df: Floats  # The sweep that fits each curve also sums its leverages.

    def __call__(self, points: Points, deriv: int) -> Floats:
        x, _, bounds = self.design
        result = np.empty(len(points.z))
        evaluate_cubics(x, bounds, self.process_variance, self.derivatives, *points, deriv, result)
        return result


class SplineSmoother(Smoother):
    """A spline whose penalty over the gap after row i is lam/process_variance[i].

    A `process_variance` of length 1 applies to every gap.
    """

    _boundary = sweep.NATURAL

    def __init__(self, design: Design, process_variance: Floats = CONSTANT_VARIANCE) -> None:
        self.design, self.process_variance = design, process_variance

    def _make_curves(self, y: Floats) -> Curves:
        """The rows that the sweeps visit."""
        return self.design.with_y(y)

    def make_scorer(self, y: Floats) -> Scorer:
        return SplineScorer(self._boundary, pool_ties(self._make_curves(y), self.process_variance))

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        return self.make_scorer(y)(candidates)

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        pooled = PooledCurves(*bins.curves, self.process_variance, bins.scatter[0], bins.scatter[1])
        return SplineScorer(self._boundary, pooled)

    def _solve_curves(
        self, y: Floats, values: Floats, *, field_count: int = 0, function_count: int = 0
    ) -> sweep.Solution:
        return sweep.solve_curves(
            self._boundary,
            self._make_curves(y),
            self.process_variance,
            values,
            field_count=field_count,
            function_count=function_count,
        )

    def solve(self, y: Floats, values: Floats) -> RowResults:
        table = self._solve_curves(y, values, field_count=len(RowResults._fields)).row_results
        results = RowResults(table[0], table[1], table[2], table[3])  # Unpacking is slower.
        if not (values.item(0) or values.any()):
            zero_interpolated_rows(self.design, results)
        return results

    def compute_residuals(self, y: Floats, values: Floats) -> Floats:
        return self._solve_curves(y, values, field_count=1).row_results[0]

    def compute_fitted(self, y: Floats, values: Floats) -> Fitted:
        solution = self._solve_curves(y, values, field_count=1)
        residuals = solution.row_results[0]
        return Fitted(np.subtract(y, residuals, out=residuals), solution.df)

    def make_curve(self, y: Floats, values: Floats) -> Cubics:
        solution = self._solve_curves(y, values, function_count=1)
        return Cubics(self.design, self.process_variance, solution.derivatives[0], solution.df)

    def _build_map(self, values: Floats, points: Points, deriv: int) -> linear_map.SplineMap:
        x, w, _ = self.design
        return linear_map.build_map(x, w, self.process_variance, values.item(), points.z, deriv)

    def compute_variance(self, noise: Floats, values: Floats, points: Points, deriv: int) -> Floats:
        variance, noise = np.zeros(len(points.z)), np.require(noise, np.float64, ["C", "W"])
        linear_map.add_variance(self._build_map(values, points, deriv), noise, variance)
        return variance

    def make_linear_map(
        self, values: Floats, points: Points, deriv: int
    ) -> Callable[[Floats], Floats]:
        spline_map = self._build_map(values, points, deriv)
        return partial(linear_map.apply_map, spline_map, restore_offset=not deriv)
