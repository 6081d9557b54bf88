"""A fitted additive model: a record of arrays whose sizes do not depend on the rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ..._runtime.jit import Floats, Ints
from ..basis.matrix import TermBasis
from ..design import INTERCEPT
from ..families import Family
from ..families.records import Totals
from ..fitting.estimate import Estimate
from ..fitting.satterthwaite import compute_cluster_df
from ..fitting.sums import Predictor
from ..fitting.variance_errors import estimate_level_prior, estimate_variance_errors
from ..terms import Term
from ..terms.records import FittedTerm, LevelPrior

type DerivativeOrders = Mapping[int, int] | None  # the order for each column of x that has one


class TermModel(NamedTuple):
    """Coefficients and matrices are for the columns of X, and in internal units."""

    terms: tuple[Term, ...]
    family: Family
    basis: TermBasis
    positions: Ints  # of each term in the basis, and lastly of the intercept
    coefficients: Floats
    inverse: Floats  # H⁻¹, in the layout of `basis.kernels`
    # All errors, bands and tests rest on the coefficients' covariance, which is φ times this. It is
    # `inverse` for the classical posterior, and otherwise the sandwich, in the same layout.
    covariance: Floats
    scale: float  # φ
    reml_scale: float  # the φ with which the penalties were chosen
    residual_df: float
    error_df: float  # of `covariance`; infinite if it is known
    cluster_df: Floats  # Satterthwaite's, for each term and lastly the intercept; may be infinite
    column_means: Floats  # weighted, over the rows
    df: Floats  # the effective degrees of freedom of each term
    lam: Floats  # the first λ of each term; NaN if it has none
    priors: tuple[LevelPrior | None, ...]  # for each term; None unless it is random
    scale_df: float  # the degrees of freedom of the estimate of φ, under independent noise
    dependent: tuple[int, ...]  # the terms that lost a parameter to linear dependence
    # Bands add this factor's covariance to the dense block of `covariance`, and tests do not.
    smoothing_factor: Floats | None = None

    @classmethod
    def from_estimate(cls, estimate: Estimate, column_sums: Floats) -> TermModel:
        """Build the model from an estimate and Xᵀw, with the classical covariance."""
        design, totals = estimate.design, estimate.totals
        lam = np.full(len(design.terms), np.nan)
        for j, t in reversed([*enumerate(design.parameters.lam_terms.tolist())]):
            if t != INTERCEPT:
                lam[t] = np.exp(estimate.solution.log_lam[j])
        inverse, residual_df = estimate.inverse, totals.row_count - totals.df
        errors = estimate_variance_errors(estimate)
        priors = tuple(
            estimate_level_prior(estimate, errors, t) if errors and term.is_random else None
            for t, term in enumerate(design.terms)
        )
        return cls(
            terms=design.terms,
            family=estimate.family,
            basis=design.basis,
            positions=design.positions,
            coefficients=estimate.predictor.coefficients,
            inverse=inverse,
            covariance=inverse,
            scale=_estimate_scale(estimate, totals),
            reml_scale=float(estimate.scale),
            residual_df=residual_df,
            error_df=np.inf if estimate.family.dispersion == 1.0 else max(residual_df, 1.0),
            cluster_df=compute_cluster_df(estimate, errors),
            column_means=column_sums
            / column_sums[design.basis.get_span(design.positions[INTERCEPT])],
            df=design.sum_by_term(estimate.df),
            lam=lam,
            priors=priors,
            scale_df=max(min(residual_df, errors.scale_df if errors else np.inf), 1.0),
            dependent=design.dependent,
        )

    @property
    def mean_eta(self) -> float:
        """The mean of the linear predictor over the rows, without the offset."""
        return float(self.column_means @ self.coefficients)

    @property
    def known_scale(self) -> bool:
        """Whether the dispersion is the family's theoretical one, and not an estimate."""
        return self.family.dispersion == 1.0

    @property
    def random_terms(self) -> list[int]:
        return [t for t, term in enumerate(self.terms) if term.is_random]

    def include_smoothing_error(self) -> TermModel:
        """Return the model whose `covariance` is that of the bands."""
        if (factor := self.smoothing_factor) is None:
            return self
        covariance = self.covariance.copy()
        covariance[: len(factor), : len(factor)] += factor @ factor.T
        return self._replace(covariance=covariance, smoothing_factor=None)

    def get_span(self, term_index: int) -> slice:
        """Return a term's columns of X."""
        return self.basis.get_span(self.positions[term_index])

    def get_fitted_term(self, term_index: int) -> FittedTerm:
        span = self.get_span(term_index)
        return FittedTerm(
            basis=self.basis,
            position=self.positions.item(term_index),
            coefficients=self.coefficients[span],
            inverse=self.covariance[span, span],
            scale=self.scale,
            df=self.df[term_index],
            lam=self.lam[term_index],
            reml_scale=self.reml_scale,
            prior=self.priors[term_index],
        )

    def make_centring_row(self, term_index: int) -> Floats:
        """Return the row m such that a term's effect is its part of (x − m)ᵀβ."""
        row = np.zeros(self.basis.size)
        if self.terms[term_index].is_centred:
            span = self.get_span(term_index)
            row[span] = self.column_means[span]
        return row

    def multiply_inverse(self, vector: Floats) -> Floats:
        """Return `covariance` times a vector that is zero at the eliminated levels."""
        dense_count = self.basis.dense_count
        return self.covariance[:, :dense_count] @ vector[:dense_count]

    def compute_eta(self, x: Floats, orders: DerivativeOrders = None) -> Floats:
        """Return the linear predictor at x, or a derivative of it."""
        return Predictor(self.basis.differentiate_margins(orders), self.coefficients)(x)

    def compute_eta_error(self, x: Floats, orders: DerivativeOrders = None) -> Floats:
        """Return the standard error of the linear predictor at x, or of a derivative of it."""
        variances = self.compute_quadratic_forms(x, self.covariance, orders)
        variances = variances.clip(0)
        for t in self.random_terms:
            variances += self._compute_new_level_variance(t, x, orders)
        return np.sqrt(self.scale * variances)

    def compute_quadratic_forms(
        self, x: Floats, matrix: Floats, orders: DerivativeOrders = None
    ) -> Floats:
        """Return bᵀ·matrix·b at each point, where b is its row of X or a derivative of that."""
        basis = self.basis.differentiate_margins(orders)
        parts = (basis.evaluate_matrix(x[rows]) for rows in basis.split_rows(len(x)))
        return np.concatenate([part.compute_quadratic_forms(matrix) for part in parts])

    def compute_random_part(self, x: Floats) -> Floats | float:
        """Return the sum of the random terms at x."""
        spans = [self.get_span(t) for t in self.random_terms]
        if not spans:
            return 0.0
        coefficients = np.zeros(self.basis.size)
        for span in spans:
            coefficients[span] = self.coefficients[span]
        return Predictor(self.basis, coefficients)(x)

    def compute_effect(self, term_index: int, x: Floats, orders: DerivativeOrders = None) -> Floats:
        """Return a term's effect or a derivative, and its standard error, as (2, points)."""
        basis, position = self.basis.differentiate_margins(orders), self.positions[term_index]
        slots = basis.slots[position : position + 2].tolist()
        centre = np.zeros(basis.size) if orders else self.make_centring_row(term_index)
        centre_covariance = self.multiply_inverse(centre)
        values, variances = np.empty((2, len(x)))
        for rows in basis.split_rows(len(x)):
            matrix = basis.evaluate_matrix(x[rows]).select_slots(*slots)
            values[rows] = matrix.multiply_vector(self.coefficients)
            variances[rows] = matrix.compute_quadratic_forms(self.covariance)
            variances[rows] -= 2 * matrix.multiply_vector(centre_covariance)
        variances = (variances + centre @ centre_covariance).clip(0)
        if self.terms[term_index].is_random:
            variances += self._compute_new_level_variance(term_index, x, orders)
        return np.array([values - centre @ self.coefficients, np.sqrt(self.scale * variances)])

    def find_new_levels(self, term_index: int, x: Floats) -> NDArray[np.bool_]:
        """Return the mask of the points at which a random term's level is new."""
        span, size = (
            self.get_span(term_index),
            self.basis.count_nonzeros(self.positions[term_index]),
        )
        return x[:, self.terms[term_index].key_column] >= (span.stop - span.start) // size

    def compute_new_level_loadings(
        self, term_index: int, x: Floats, orders: DerivativeOrders = None
    ) -> Floats:
        """Return L, such that a random term's new level has the effect √φ·L·z at the points x.

        Here z holds standard normals. The levels in x are ignored.
        """
        prior, position = self.priors[term_index], self.positions[term_index]
        assert prior is not None
        eigenvalues, eigenvectors = np.linalg.eigh(prior.covariance)
        scale_ratio = self.reml_scale / self.scale if self.scale > 0 else 1.0
        root = eigenvectors * np.sqrt(scale_ratio * eigenvalues.clip(0))
        basis, x = self.basis.differentiate_margins(orders), x.copy()
        x[:, self.terms[term_index].key_column] = 0  # Any known level has the same functions.
        loadings, slots = (
            np.empty((len(x), len(root))),
            slice(*basis.slots[position : position + 2]),
        )
        for rows in basis.split_rows(len(x)):
            loadings[rows] = basis.evaluate_matrix(x[rows]).rows.values[:, slots] @ root
        return loadings

    def _compute_new_level_variance(
        self, term_index: int, x: Floats, orders: DerivativeOrders
    ) -> Floats:
        variances, is_new = np.zeros(len(x)), self.find_new_levels(term_index, x)
        if is_new.any():
            loadings = self.compute_new_level_loadings(term_index, x[is_new], orders)
            variances[is_new] = np.einsum("ij,ij->i", loadings, loadings)
        return variances

    def get_error_df(self, term_index: int) -> float:
        """Return the degrees of freedom of a term's covariance, or infinity if it is known."""
        return max(min(self.error_df, self.cluster_df.item(term_index)), 1.0)

    def compute_critical_values(self, level: float, x: Floats) -> Floats | float:
        """Return the critical value at each point. A new level has the df of the clusters."""
        value = self.compute_critical_value(level)
        if self.cluster_df[INTERCEPT] >= self.error_df:
            return value
        is_new = np.any([self.find_new_levels(t, x) for t in self.random_terms], axis=0)
        return np.where(is_new, self.compute_critical_value(level, INTERCEPT), value)

    def compute_critical_value(self, level: float, term_index: int | None = None) -> float:
        """Return the critical value: the standard errors on each side of an interval."""
        tail = (1 - level) / 2
        df = self.error_df if term_index is None else self.get_error_df(term_index)
        if df == np.inf:
            return -float(scipy.special.ndtri(tail))
        return -float(scipy.special.stdtrit(df, tail))


def _estimate_scale(estimate: Estimate, totals: Totals) -> float:
    """Return the dispersion φ.

    A fit with under one residual df cannot tell its own variation from noise. The missing fraction
    of that df therefore takes the φ at which all of the fit's variation would be noise.
    """
    scale, residual_df = float(estimate.family.estimate_scale(totals)), totals.row_count - totals.df
    if residual_df >= 1 or estimate.family.is_discrete:
        return scale
    quadratic, beta = estimate.problem.quadratic, estimate.solution.beta
    intercept_row = np.append(quadratic.gram[0], quadratic.cross[:, 0])
    variation = (
        quadratic.compute_quadratic_form(beta) - (intercept_row @ beta) ** 2 / intercept_row[0]
    )
    null_scale = max(variation, 0.0) / (totals.row_count - 1)
    return float(residual_df * np.nan_to_num(scale) + (1 - residual_df) * null_scale)
