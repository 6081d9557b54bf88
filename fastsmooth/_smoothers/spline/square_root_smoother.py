"""Natural smoothing splines of any odd degree for a batch of curves, by the square-root filter."""

from functools import partial

import numpy as np

from ..._data.curves import Curves, Design, Points
from ..._runtime.jit import Floats
from ..._select.binning import Bins
from ..._select.leave_one_out import DF, LOO, RESIDUAL_DF, RowResults
from ..._select.search import Scorer
from ..method import Smoother
from .kernels import square_root_sweep, square_root_variance
from .kernels.polynomials import evaluate_polynomials
from .kernels.pooling import pool_ties
from .smoother import CONSTANT_VARIANCE, zero_interpolated_rows


class Polynomials:
    """Fitted splines, stored as their (n, degree + 1) derivatives just right of each row."""

    def __init__(self, design: Design, derivatives: Floats) -> None:
        self.design, self.derivatives = design, derivatives

    def __call__(self, points: Points, deriv: int) -> Floats:
        x, _, bounds = self.design
        result = np.empty(len(points.z))
        evaluate_polynomials(x, bounds, self.derivatives.T, *points, deriv, result)
        return result


class SquareRootSmoother(Smoother):
    """The spline whose penalty is lam·∫(f⁽ᵐ⁾)², where m is `order`.

    Scoring multiplies the leave-one-out error by exp(df_penalty·df/n); see `degrees.DF_PENALTY`.
    """

    def __init__(self, design: Design, order: int, df_penalty: float = 0.0) -> None:
        self.design, self.order, self.df_penalty = design, order, df_penalty

    def _score_groups(
        self, curves: Curves, sizes: Floats, within_squares: Floats, lams: Floats
    ) -> Floats:
        sums = square_root_sweep.score_candidates(self.order, curves, sizes, within_squares, lams)
        if self.df_penalty:
            df = sums[..., DF]
            row_count = np.maximum(df + sums[..., RESIDUAL_DF], 1.0)
            sums[..., LOO] *= np.exp(self.df_penalty * df / row_count)
        return sums

    def make_scorer(self, y: Floats) -> Scorer:
        x, y, w, bounds, _, sizes, squares = pool_ties(self.design.with_y(y), CONSTANT_VARIANCE)
        return partial(self._score_groups, Curves(x, y, w, bounds), sizes, squares)

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        return self.make_scorer(y)(candidates)

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        return partial(self._score_groups, bins.curves, *bins.scatter)

    def solve(self, y: Floats, values: Floats) -> RowResults:
        errors, precision = square_root_sweep.solve_curves(
            self.order, self.design.with_y(y), values, with_derivatives=False
        )
        results = RowResults.from_left_out(errors, precision, self.design.w)
        if not np.count_nonzero(values):
            zero_interpolated_rows(self.design, results)
        return results

    def make_curve(self, y: Floats, values: Floats) -> Polynomials:
        derivatives = square_root_sweep.solve_curves(
            self.order, self.design.with_y(y), values, with_derivatives=True
        )
        return Polynomials(self.design, derivatives.T)

    def compute_variance(self, noise: Floats, values: Floats, points: Points, deriv: int) -> Floats:
        return square_root_variance.compute_variance(
            self.order, self.design, noise, values, points.z, deriv
        )
