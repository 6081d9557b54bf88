"""A linear fit, with its standard errors and tests."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy from scipy.special import fdtrc

from .._data.codes import count_levels
from .._data.options import check_confidence_level
from .._results.diagnostics.records import ResidualRows
from .._results.fit import Fit
from .._results.joint import JointDistribution
from .._results.likelihood import (
    Likelihood,
    Significance,
    compute_f_test,
    compute_gaussian_likelihood,
)
from .._results.table import SIGNIFICANCE_LEGEND
from .._runtime.jit import Floats, Ints
from .._storage.archive import Contents
from .._storage.header import Flag, Integer, Text
from .._storage.samples import serialise_sample
from .._storage.schema import Array, Field, Record, write_fields
from .clusters import ClusterBatches, ClusterCovariance, estimate_cluster_covariance
from .contrasts import expand_contrasts, make_regressor_names
from .diagnostics import describe_linear_fit
from .estimates import LinearEstimates
from .kernels.clusters import weight_columns
from .kernels.refinement import QR_ERROR
from .neighbours import interpolate_weights
from .report import (
    CoefficientTable,
    compute_t_interval,
    format_coefficients,
    format_heading,
    format_residuals,
    make_coefficient_table,
)
from .solve import (
    ChunkedColumns,
    compute_r_factor,
    make_scaled_columns,
    solve_least_squares,
)

COVARIANCES = ("classical", "hc3")
# A file stores these fields and the sample.
_OPTIONS = Record(
    Field("intercept", Flag(), "_intercept_count"),
    Field(
        "covariance",
        Text(COVARIANCES),
        lambda fit: fit.covariance if fit._clusters is None else "classical",
    ),
    Field("assumes_unit_weight", Flag(), "_assumes_unit_weight", since=2, default=True),
)
STORED_FIELDS = (
    Field("options", _OPTIONS, lambda fit: fit),
    Field("cluster_count", Integer(2), "_cluster_count", optional=True, since=2),
    Field("clusters", Array("n", integer=True), "_clusters", when=lambda v: v["cluster_count"]),
)


@dataclass(eq=False, repr=False)
class LinearFit(LinearEstimates):
    """The result of `linear_regression`: a `Fit`, with coefficients and their tests.

    With as many coefficients as rows, nothing is left to measure the noise, so errors, intervals
    and tests are NaN. Any other exact fit has errors of zero.

    Attributes
    ----------
    covariance : str
        ``"classical"``, ``"hc3"``, or with `groups`, ``"cluster"``.
    """

    covariance: str
    _assumes_unit_weight: bool = False  # A version 1 file gives new rows a weight of 1.
    _clusters: Ints | None = None  # With `groups`, this is the index of each row's cluster.

    def _get_settings(self) -> dict[str, Any]:
        return {"coef": self.coef, "intercept": self.intercept}

    def _serialise(self) -> Contents:
        return write_fields(STORED_FIELDS, self) | serialise_sample(self._sample)

    @property
    def _slope_count(self) -> int:
        return len(self._tested_directions)

    # Uncertainty.

    @property
    def _scaled_sigma(self) -> float:
        """`sigma`, scaled."""
        if not self.df_residual:
            return np.nan
        return math.sqrt(self._solution.residual_sum_of_squares / self.df_residual)

    @property
    def sigma(self) -> float:
        """The noise at unit weight, √(Σwe²/(n − df)); NaN with as many coefficients as rows."""
        return (
            self._scaled_sigma * math.sqrt(self._sample.w_unit) / float(self._solution.scales[-1])
        )

    @property
    def _cluster_count(self) -> int | None:
        return None if self._clusters is None else count_levels(self._clusters)

    @cached_property
    def _cluster_covariance(self) -> ClusterCovariance:
        assert self._clusters is not None
        p, predictor_count = len(self._solution.r_inverse), self._sample.x.shape[1]
        batches = ClusterBatches(self._compute_cluster_columns, self._clusters, p, predictor_count)
        return estimate_cluster_covariance(batches, self._scaled_sigma)

    def _compute_cluster_columns(self, rows: Ints) -> Floats:
        """[Q, e]ᵀ at `rows`, where e holds the weighted, scaled residuals."""
        r_inverse, residuals = self._solution.r_inverse, self._solution.residuals
        columns = np.empty((len(r_inverse) + 1, len(rows)))
        r_inverse.dot(self._make_design(self._sample.x.T.take(rows, axis=1).T), out=columns[:-1])
        weight_columns(rows, self._sample.w, residuals, columns)
        return columns

    def _compute_error_df(self, directions: Floats, *, pooled: bool) -> Any:
        """The df of the variance along each column of `directions` in Q, or of their sum."""
        if self._clusters is None:
            return float(self.df_residual)
        df = self._cluster_covariance.compute_df(directions, pooled=pooled)
        df = np.minimum(df, self.df_residual)
        return df.item() if pooled else df

    @cached_property
    def _error_df(self) -> float:
        """The degrees of freedom of the intervals at points."""
        if self._clusters is None:
            return float(self.df_residual)
        return self._compute_error_df(np.eye(len(self._solution.r_inverse)), pooled=True)

    @cached_property
    def _covariance_factor(self) -> Floats:
        """S, such that SᵀS is the covariance of the scaled Qᵀy. Variances from S cannot cancel."""
        p = len(self._solution.r_inverse)
        if self.covariance == "classical":
            return self._scaled_sigma * np.eye(p)
        if self._clusters is not None:
            return self._cluster_covariance.factor
        scaled_loo_residuals = self._row_results.loo_residuals * self._solution.scales[-1]
        basis = ChunkedColumns.from_unscaled(self._compute_q_factor, p)
        return compute_r_factor(basis, self._sample.w * scaled_loo_residuals**2)

    @cached_property
    def _beta_factor(self) -> Floats:
        """F, such that FᵀF is the covariance of the scaled coefficients."""
        if self.covariance == "classical":
            return self._scaled_sigma * self._solution.r_inverse
        return self._covariance_factor.dot(self._solution.r_inverse)

    def _compute_combination_errors(self, design: Floats) -> Floats:
        """The standard error of each combination of the scaled coefficients, in y's units."""
        factor = self._beta_factor.dot(design)
        return np.sqrt(np.einsum("ji,ji->i", factor, factor)) / self._solution.scales.item(-1)

    def _compute_standard_error(self, points: Floats, deriv: int) -> Floats:
        return self._map_design(self._compute_combination_errors, points, deriv)

    def _compute_interval(
        self,
        points: Floats,
        deriv: int,
        level: float,
        *,
        prediction: bool,
        weights: Floats | None = None,
    ) -> Floats:
        errors = self._compute_standard_error(points, deriv)
        if prediction:
            w = self._estimate_row_weights(points) if weights is None else weights
            errors = np.hypot(errors, self.sigma / np.sqrt(w))
        values = self._evaluate_curve(points, deriv)
        return compute_t_interval(values, errors, self._error_df, level)

    def _compute_joint(self, points: Floats, deriv: int) -> JointDistribution:
        design = self._make_design(points, deriv)
        factor = (self._beta_factor @ design).T / self._solution.scales[-1]
        estimate = self._evaluate_curve(points, deriv)
        return JointDistribution(estimate, factor, self._error_df, np.zeros(len(points)))

    def _estimate_row_weights(self, points: Floats) -> Floats | float:
        """The weight of a new row that is weighted like its neighbours, in the user's units.

        With several predictors, neighbours lie along the direction in which log w changes.
        """
        sample = self._sample
        if self._assumes_unit_weight:
            return 1.0
        if not np.ptp(sample.w):
            return sample.w[0] * sample.w_unit
        if sample.x.shape[1] == 1:
            positions, new_positions = sample.x[:, 0], points[:, 0]
        else:
            # Unlike a matrix product, `einsum` gives equal rows equal positions.
            project = partial(np.einsum, "j,ji", self._weight_direction)
            positions, new_positions = (self._map_design(project, x) for x in (sample.x, points))
        return interpolate_weights(positions, sample.w, new_positions) * sample.w_unit

    @cached_property
    def _weight_direction(self) -> Floats:
        """The slopes of an unweighted regression of log w on the scaled columns."""
        x, log_w = self._sample.x, np.log(self._sample.w)
        chunks, p = self._split_rows(len(x)), len(self._solution.r_inverse)
        mean = sum(self._make_design(x[rows]).sum(axis=1, keepdims=True) for rows in chunks) / len(
            x
        )
        gram, products = np.zeros((p, p)), np.zeros(p)
        for rows in chunks:
            centred = self._make_design(x[rows]) - mean
            gram += centred @ centred.T
            products += centred @ log_w[rows]
        return np.linalg.lstsq(gram, products)[0]

    def coef_table(self, level: float = 0.95) -> CoefficientTable:
        """Each coefficient with its standard error, t, p and confidence interval.

        Parameters
        ----------
        level : float
            The probability that an interval covers its coefficient, between 0 and 1.
        """
        check_confidence_level(level)
        intercept_count, scales = self._intercept_count, self._solution.scales[:-1]
        design = np.eye(len(scales))
        if intercept_count:
            origins, shifts = np.array(self._origins, float), self._solution.shifts[1:-1]
            design[1:, 0] = (-origins - shifts) * scales[1:] / scales[0]  # This is x = 0.
        design, scales = self._insert_unsolved(design), self._insert_unsolved(scales)
        estimates = np.array([self.intercept] * intercept_count + self.coef.tolist())
        errors = self._compute_combination_errors(design) * scales
        names = ("(Intercept)",) * intercept_count + make_regressor_names(
            self._sample, self._regressors
        )
        df = self._compute_error_df(self._solution.r_inverse @ design, pooled=False)
        return make_coefficient_table(names, estimates, errors, df, level)

    @cached_property
    def coef_covariance(self) -> Floats:
        """The covariance matrix of `coef`, which does not include the intercept."""
        scales = self._solution.scales
        factor = self._beta_factor * (scales[:-1] / scales.item(-1))
        factor = self._insert_unsolved(factor)[:, self._intercept_count :]
        covariance = factor.T.dot(factor)
        covariance.setflags(write=False)
        return covariance

    @cached_property
    def _tested_directions(self) -> Floats:
        """The directions in Q that R² and F test, as orthonormal rows: all except the constant.

        Without an intercept, the columns may still add up to a constant, as a factor's do.
        """
        sample, solution = self._sample, self._solution
        directions = np.eye(len(solution.r_inverse))[solution.r_inverse.diagonal() != 0]
        if self._intercept_count:
            return directions[1:]
        problem = make_scaled_columns(sample.x, np.ones(len(sample.y)), intercept=False)
        columns = expand_contrasts(problem, self._solved_regressors, intercept_count=0)
        constant_fit = solve_least_squares(columns, sample.w)
        if constant_fit.residual_sum_of_squares > QR_ERROR**2 * sample.w.sum():
            return directions
        constant_direction = directions @ constant_fit.r_factor[:-1, -1]
        return np.linalg.qr(constant_direction[:, None], "complete").Q.T[1:] @ directions

    @cached_property
    def _effects(self) -> Floats:
        """The components of the scaled Qᵀy that the slopes account for."""
        return self._tested_directions @ self._solution.r_factor[:-1, -1]

    @property
    def r_squared(self) -> float:
        """The fraction of y's weighted sum of squares that the predictors explain; 1 if exact."""
        explained = float(self._effects @ self._effects)
        unexplained = self._solution.residual_sum_of_squares
        return explained / (explained + unexplained) if unexplained else 1.0

    @property
    def adjusted_r_squared(self) -> float:
        """R², with each sum of squares divided by its degrees of freedom."""
        if not self.df_residual:
            return np.nan
        return 1 - (1 - self.r_squared) * (self.df_residual + self._slope_count) / self.df_residual

    @cached_property
    def f_statistic(self) -> float:
        """Wald's test that every slope is zero: with classical errors, the usual F."""
        if not (self.df_residual and self._slope_count):
            return np.nan
        if not self._solution.residual_sum_of_squares:
            is_y_constant = self._slope_count < self.df and not np.ptp(self._sample.y)
            return 0.0 if is_y_constant or not self.coef.any() else np.inf
        return self._compute_wald_f(self._tested_directions)

    @property
    def _f_df(self) -> float:
        return self._compute_wald_df(self._tested_directions)

    @property
    def f_pvalue(self) -> float:
        """The probability of an F at least this large if every slope were zero."""
        return float(fdtrc(self._slope_count, self._f_df, self.f_statistic))

    @cached_property
    def _likelihood(self) -> Likelihood:
        solution, sample = self._solution, self._sample
        norm = math.sqrt(solution.residual_sum_of_squares) / float(solution.scales[-1])
        return compute_gaussian_likelihood(norm, sample.w, sample.w_unit, self.df)

    def _test_against(self, smaller: Fit, largest: Likelihood) -> Significance:
        """With robust errors, use Wald's test of the directions in Q that `smaller` lacks."""
        count = int(self.df - smaller.df)
        is_robust = self.covariance != "classical" and self._solution.residual_sum_of_squares > 0
        if not (is_robust and isinstance(smaller, LinearFit) and count):
            return super()._test_against(smaller, largest)
        smaller_rows = self._align_rows(smaller, np.arange(len(self._sample.y), dtype=float))
        cosines = np.zeros((len(self._solution.r_inverse), len(smaller._solution.r_inverse)))
        for rows in self._split_rows(len(smaller_rows)):
            smaller_q_factor = smaller._compute_q_factor(smaller_rows[rows].astype(np.int64))
            cosines += self._compute_q_factor(rows) @ smaller_q_factor.T
        directions = np.linalg.svd(cosines).U.T[int(smaller.df) :]
        df = self._compute_wald_df(directions)
        return compute_f_test(self._compute_wald_f(directions), count, df)

    def _compute_wald_df(self, directions: Floats) -> float:
        """The denominator df of Wald's F. A covariance from clusters gives Hotelling's."""
        if self._clusters is None:
            return self.df_residual
        df = self._compute_error_df(directions.T, pooled=True) - len(directions) + 1
        return df if df > 0 else np.nan

    def _compute_wald_f(self, directions: Floats) -> float:
        """Wald's F for the components of Qᵀy along the orthonormal rows of `directions`."""
        effects = directions @ self._solution.r_factor[:-1, -1]
        if self.covariance == "classical":
            return float(effects @ effects) / (len(directions) * self._scaled_sigma**2)
        scores = np.linalg.lstsq(directions @ self._covariance_factor.T, effects)[0]
        statistic = float(scores @ scores) / len(directions)
        if self._clusters is None:
            return statistic
        df = self._compute_wald_df(directions)
        return statistic * df / (df + len(directions) - 1)

    def summary(self) -> str:
        """The residuals, the coefficients and the tests, laid out like R's ``summary(lm(...))``."""
        sample, df_residual = self._sample, self.df_residual
        is_weighted = sample.w_unit != 1 or (sample.w != 1).any()
        residuals = self._residuals * np.sqrt(sample.w * sample.w_unit)
        kinds = {
            "hc3": ", with HC3 errors",
            "cluster": f", with cluster-robust errors from {self._cluster_count} groups",
        }
        return "\n".join(
            [
                format_heading(self.method, len(sample.y), sample.input_size),
                "",
                "Weighted residuals:" if is_weighted else "Residuals:",
                format_residuals(residuals),
                "",
                f"Coefficients{kinds.get(self.covariance, '')}:",
                format_coefficients(self.coef_table()),
                "---",
                SIGNIFICANCE_LEGEND,
                "",
                f"Residual standard error: {self.sigma:.4g} on {df_residual} degrees of freedom",
                f"Multiple R-squared: {self.r_squared:.4g}, "
                f"Adjusted R-squared: {self.adjusted_r_squared:.4g}",
                f"F-statistic: {self.f_statistic:.4g} on {self._slope_count} and "
                f"{round(self._f_df, 1):.12g} DF, "
                f"p-value: {self.f_pvalue:.4g}",
                f"Leave-one-out mean squared error: {self.loocv:.4g}",
            ]
        )

    def _describe_residuals(self) -> ResidualRows:
        return describe_linear_fit(
            self._describe_least_squares(),
            self._sample.x.shape[1],
            self._clusters,
            has_sandwich=self.covariance != "classical",
        )
