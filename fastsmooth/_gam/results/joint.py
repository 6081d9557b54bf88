"""The joint distribution of an additive model's errors at some points.

The error of η has four independent parts, whose variances add up to that of `standard_error`: the
coefficients' errors, the aliases, the effects of new levels, and the shift by extrapolation.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import scipy

from ..._results.joint import JointDistribution, scale_rows, sum_angles
from ..._results.simultaneous import Tube
from ..._runtime.jit import Floats
from ..basis.matrix import TermBasis
from ..basis.sparse import convert_to_sparse
from ..design import INTERCEPT
from ..families.links import Link
from ..terms import Term
from .covariance_factor import (
    CovarianceFactor,
    compute_step_variances,
    factorise_covariance,
)
from .extrapolation import ExtrapolatedModel
from .model import DerivativeOrders, TermModel


def evaluate_design(basis: TermBasis, x: Floats) -> scipy.sparse.csr_array:
    """Return X at `x`, as a SciPy matrix."""
    blocks = [
        convert_to_sparse(basis.evaluate_matrix(x[rows]), basis.size)
        for rows in basis.split_rows(len(x))
    ]
    return blocks[0] if len(blocks) == 1 else scipy.sparse.vstack(blocks, format="csr")


class JointModel:
    """An extrapolated model with the factor of its covariance, which is computed on first use."""

    def __init__(self, extrapolated: ExtrapolatedModel):
        self.extrapolated = extrapolated
        self.model = extrapolated.model

    @cached_property
    def _factor(self) -> CovarianceFactor:
        factor, aliases = factorise_covariance(self.model), self.extrapolated.aliases
        if aliases is None:
            return factor
        padded = np.pad(aliases.T, [(0, self.model.basis.eliminated_count), (0, 0)])
        return factor._replace(loadings=np.hstack([factor.loadings, padded]))

    def compute_joint(
        self,
        points: Floats,
        deriv: int,
        link: Link,
        new_level_counts: Mapping[int, int],
        dof: float,
    ) -> JointDistribution:
        """Return the distribution at `points`, whose last column is the offset.

        `new_level_counts` has the number of new levels in each column that has several.
        """
        x, offset = np.ascontiguousarray(points[:, :-1]), points[:, -1]
        orders, (loadings, remainder) = {0: deriv} if deriv else None, self._factor
        estimate = self.extrapolated.compute_eta(x, orders)
        design = evaluate_design(self.model.basis.differentiate_margins(orders), x)
        shift = estimate - design @ self.model.coefficients
        blocks = [design, scipy.sparse.csr_array(shift[:, None])]
        blocks += [] if remainder is None else [design @ remainder]
        blocks += self._iterate_new_level_factors(x, orders, new_level_counts)
        factor, bias = scipy.sparse.hstack(blocks, format="csr"), np.zeros(len(x))
        if not deriv:
            return JointDistribution(estimate + offset, factor, dof, bias, None, link, loadings)
        slopes = link.compute_mean_derivative(self.extrapolated.compute_eta(x) + offset)
        factor = scale_rows(factor, slopes)
        return JointDistribution(slopes * estimate, factor, dof, bias, loadings=loadings)

    def _iterate_new_level_factors(
        self, x: Floats, orders: DerivativeOrders, counts: Mapping[int, int]
    ) -> Iterator[scipy.sparse.csr_array]:
        """Yield the factor of each random term, in which each new level has its own normals."""
        model = self.model
        for t in model.random_terms:
            column, level_count = (
                model.terms[t].key_column,
                model.get_fitted_term(t).margins[-1].size,
            )
            is_new = model.find_new_levels(t, x)
            loadings = model.compute_new_level_loadings(t, x[is_new], orders)
            values = np.zeros((len(x), loadings.shape[1]))
            values[is_new] = np.sqrt(model.scale) * loadings
            width, new_codes = values.shape[1], (x[:, column] - level_count).clip(0).astype(int)
            columns = width * new_codes[:, None] + np.arange(width)
            entries = values.ravel(), columns.ravel(), width * np.arange(len(x) + 1)
            yield scipy.sparse.csr_array(entries, shape=(len(x), width * counts.get(column, 1)))

    def measure_tube(self, x: Floats, deriv: int) -> Tube:
        """Return the tube of the coefficients' errors, at a cost that their number does not affect.

        The path visits one combination of labels after another. Where the level of a random term
        changes, the errors are taken as independent.
        """
        model, dof = self.model, self.model.error_df
        labels = sorted({j for term in model.terms for j in term.label_columns})
        x = x[np.lexsort([*x.T[::-1], *(x[:, j] for j in labels)])]
        random_columns = [model.terms[t].key_column for t in model.random_terms]
        basis, length = model.basis.differentiate_margins({0: deriv} if deriv else None), 0.0
        for rows in basis.split_rows(len(x) - 1):
            points = x[rows.start : rows.stop + 1]
            matrix = basis.evaluate_matrix(points)
            variances = matrix.compute_quadratic_forms(model.covariance).clip(np.finfo(float).tiny)
            covariances = variances[1:] + variances[:-1] - compute_step_variances(model, matrix)
            for j in random_columns:
                covariances[points[1:, j] != points[:-1, j]] = 0.0
            sds = np.sqrt(variances)
            length += sum_angles(covariances / (2 * sds[1:] * sds[:-1]))
        return Tube(length, len(x), dof)


def find_contrast_df(model: TermModel, first: Floats, second: Floats) -> float:
    """Return the error df of f(first) − f(second): the fewest of any term whose columns differ."""
    dfs = [model.error_df]
    for t, term in enumerate(model.terms):
        if any((abs(first[:, j] - second[:, j]) > 0).any() for j in term.columns):
            dfs.append(model.get_error_df(INTERCEPT if term.is_random else t))
    return min(dfs)


def exclude_terms(model: TermModel, excluded: tuple[int, ...]) -> TermModel:
    """Return the model in which the effects of the `excluded` terms are zero.

    The intercept takes each one's mean over the rows, if its effect is centred.
    """
    p, intercept = model.basis.dense_count, model.get_span(INTERCEPT).start
    coefficients, covariance = model.coefficients.copy(), model.covariance.copy()
    means = sum(map(model.make_centring_row, excluded), np.zeros(model.basis.size))[:p]
    coefficients[intercept] += means @ coefficients[:p]
    covariance[:, intercept] += covariance[:, :p] @ means
    covariance[intercept, :p] += means @ covariance[:p, :p]
    terms = list(model.terms)
    for t in excluded:
        span = model.get_span(t)
        coefficients[span] = covariance[span] = covariance[:, :p][:, span] = 0.0
        terms[t] = Term(terms[t].columns)  # The base class adds no variance at a new level.
    return model._replace(terms=tuple(terms), coefficients=coefficients, covariance=covariance)
