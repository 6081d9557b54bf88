"""The point estimates of a linear fit: its coefficients, predictions, residuals and leverages."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from .._results.univariate import UnivariateFit
from .._runtime.jit import Floats, Ints
from .._select.leave_one_out import RowResults
from .contrasts import Regressor, evaluate_solution, make_design, tabulate_regressors
from .kernels.refinement import QR_ERROR
from .solve import LeastSquaresSolution, count_chunk_rows, split_rows

_HIGH_LEVERAGE = 0.9  # Above this leverage, 1 − hᵢᵢ loses a digit or more to cancellation.


@dataclass(eq=False, repr=False)
class LinearEstimates(UnivariateFit):
    """The part of `LinearFit` that needs no assumption about the noise."""

    _solution: LeastSquaresSolution
    _intercept_count: int  # This is 1 or 0, and so also the index of the first slope.
    _regressors: tuple[Regressor, ...]
    # These are the columns of `_solution`. Those that a wide table leaves out are all dependent.
    _solved_regressors: tuple[Regressor, ...]
    _needs_sorted_points = False

    @property
    def _title(self) -> str:
        return self.method

    def _check_deriv(self, deriv: int) -> None:
        if deriv and self._sample.axis.levels:
            raise ValueError("deriv needs numbers or times, not labels; the contrasts are in coef")
        if deriv and self._sample.x.shape[1] > 1:
            raise ValueError("deriv needs a single predictor; the partial derivatives are in coef")
        if deriv > 1:
            raise ValueError(f"deriv={deriv} needs local_polynomial of degree {deriv}, not a line")

    # The solution is for shifted and scaled columns and y. "Scaled" below means in those units.

    @property
    def _origins(self) -> list[int]:
        """The integer that was subtracted from each regressor before its conversion to doubles."""
        axes = self._sample.predictors.axes
        return [axes[regressor.predictor_index].origin for regressor in self._solved_regressors]

    def _insert_unsolved(self, values: Floats) -> Floats:
        """Extend the last axis from the solved coefficients to all, with zeros for the others."""
        if len(self._solved_regressors) == len(self._regressors):
            return values
        solved = set(self._solved_regressors)
        is_solved = [True] * self._intercept_count + [r in solved for r in self._regressors]
        extended = np.zeros((*values.shape[:-1], len(is_solved)))
        extended[..., is_solved] = values
        return extended

    def _split_rows(self, row_count: int) -> list[slice]:
        """The chunks in which to compute a matrix with a column for each coefficient."""
        return split_rows(row_count, count_chunk_rows(len(self._solution.r_inverse)))

    def _map_design(
        self, function: Callable[[Floats], Floats], points: Floats, deriv: int = 0
    ) -> Floats:
        """Apply `function`, which gives one value per point, to each chunk of `_make_design`."""
        chunks = self._split_rows(len(points))
        if len(chunks) == 1:
            return function(self._make_design(points, deriv))
        return np.concatenate([function(self._make_design(points[c], deriv)) for c in chunks])

    @cached_property
    def _regressor_table(self) -> Ints:
        return tabulate_regressors(self._solved_regressors, self._intercept_count)

    def _make_design(self, points: Floats, deriv: int = 0) -> Floats:
        """The transposed (p, m) scaled design matrix at some points, or its derivative."""
        shifts, scales = self._solution.shifts, self._solution.scales
        if not deriv:
            return make_design(points, self._regressor_table, shifts, scales)
        design = scales[:-1, None].repeat(len(points), axis=1)
        design[: self._intercept_count] = 0.0
        return design

    def _evaluate_curve(self, points: Floats, deriv: int) -> Floats:
        if deriv:
            return self.coef.repeat(len(points))
        return evaluate_solution(points, self._regressor_table, self._solution)

    # Values at the rows. The residuals come with the solution; the leverages cost another pass.

    @cached_property
    def _residuals(self) -> Floats:
        return self._solution.residuals / self._solution.scales.item(-1)

    @cached_property
    def fitted(self) -> Floats:
        """The line or plane at each row."""
        return self._restore_input_order(
            self._sample.y - self._residuals, self._zero_weight_results[0]
        )

    @cached_property
    def residuals(self) -> Floats:
        """y minus the fitted value."""
        return self._restore_input_order(self._residuals, self._zero_weight_results[1])

    def _compute_q_factor(self, rows: slice | Ints) -> Floats:
        """Qᵀ at `rows`, where Q is an (n, p) orthonormal basis of the weighted columns."""
        q_factor = self._solution.r_inverse @ self._make_design(self._sample.x[rows])
        q_factor *= np.sqrt(self._sample.w[rows])
        return q_factor

    def _compute_row_results(self) -> RowResults:
        """The leverages hᵢᵢ, and the leave-one-out residuals eᵢ/(1 − hᵢᵢ)."""
        leverage = np.empty(len(self._sample.y))
        for chunk in self._split_rows(len(leverage)):
            q_factor = self._compute_q_factor(chunk)
            leverage[chunk] = np.einsum("ji,ji->i", q_factor, q_factor)
        one_minus_leverage = 1 - leverage
        numerators = self._residuals.copy()
        rows = np.flatnonzero(leverage > _HIGH_LEVERAGE)
        if rows.size:
            one_minus_leverage[rows], numerators[rows] = self._recompute_high_leverage_rows(
                rows, leverage[rows]
            )
            leverage[rows] = 1 - one_minus_leverage[rows]
        loo_residuals = np.full_like(leverage, np.nan)
        np.divide(numerators, one_minus_leverage, out=loo_residuals, where=one_minus_leverage > 0)
        return RowResults(self._residuals, leverage, one_minus_leverage, loo_residuals)

    def _recompute_high_leverage_rows(self, rows: Ints, leverage: Floats) -> tuple[Floats, Floats]:
        """1 − hᵢᵢ and the residual at each of `rows`, without cancellation.

        The hat matrix H = QQᵀ is a projection that maps the weighted residuals e to zero. So, with
        sums over j ≠ i, hᵢᵢ(1 − hᵢᵢ) = Σhᵢⱼ² and hᵢᵢeᵢ = −Σhᵢⱼeⱼ.
        """
        sqrt_w = np.sqrt(self._sample.w)
        q_rows, weighted_residuals = self._compute_q_factor(rows).T, sqrt_w * self._residuals
        squares, products = np.zeros((2, rows.size))
        for chunk in self._split_rows(len(sqrt_w)):
            hat = q_rows @ self._compute_q_factor(chunk)
            in_chunk = np.flatnonzero((chunk.start <= rows) & (rows < chunk.stop))
            hat[in_chunk, rows[in_chunk] - chunk.start] = 0.0
            squares += np.einsum("ij,ij->i", hat, hat)
            products += hat @ weighted_residuals[chunk]
        one_minus_leverage = squares / leverage
        residuals = -products / (leverage * sqrt_w[rows])
        # A leverage that is 1 to within the rounding error of Q is exactly 1.
        norms = np.linalg.norm(self._solution.r_factor[:, :-1], axis=0)
        rounding_error = QR_ERROR / 8 * (np.abs(self._solution.r_inverse) @ norms).max()
        one_minus_leverage[one_minus_leverage <= rounding_error**2] = 0.0
        return one_minus_leverage, residuals

    # Coefficients.

    @cached_property
    def coef(self) -> Floats:
        """The slopes, one per predictor or contrast. With times, they are per second."""
        scales, beta = self._solution.scales, self._solution.beta[0]
        slopes = self._insert_unsolved(beta * scales[:-1] / scales.item(-1))
        slopes = slopes[self._intercept_count :]
        slopes.setflags(write=False)
        return slopes

    @cached_property
    def intercept(self) -> float:
        """The value where every predictor is zero; 0 if no intercept was fitted."""
        if not self._intercept_count:
            return 0.0
        shifts, scales, beta = self._solution.shifts, self._solution.scales, self._solution.beta
        origins = [0, *self._origins]
        if not any([*shifts.tolist(), *origins]):
            return float(beta[0, 0] * scales[0] / scales[-1])
        # Zero is far from the data, so the terms may cancel: add them exactly.
        pairs = zip(shifts[1:-1], origins[1:], strict=True)
        design_at_zero = [1, *(-Fraction(shift) - origin for shift, origin in pairs)]
        terms = zip(design_at_zero, *beta * scales[:-1], strict=True)
        scaled = sum(x * (Fraction(high) + Fraction(low)) for x, high, low in terms)
        return float(scaled / Fraction(scales[-1]) + Fraction(shifts[-1]))

    @cached_property
    def df(self) -> float:
        """The number of coefficients, which is the sum of the leverages."""
        return float(np.count_nonzero(self._solution.r_inverse.diagonal()))

    @property
    def df_residual(self) -> int:
        """The residual degrees of freedom: the number of fitted rows minus `df`."""
        return len(self._sample.y) - int(self.df)
