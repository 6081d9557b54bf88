"""The design of a model: the basis in which it is summed, and the parameters that are solved for.

With X from the `TermBasis` and the `transform` T, the model is η = XTβ. The parameters β are in the
penalty's eigenbasis, so the penalty is Σsᵢβᵢ², where s = `penalties` @ λ.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from .._data.sample import Sample
from .._runtime.jit import Floats, Ints
from .basis.columns import ColumnSummary
from .basis.margins import CONSTANT, Product
from .basis.matrix import TermBasis, is_vectorised
from .rows.histograms import ColumnValues
from .terms import Term
from .terms.records import TermBlock

MAX_COEFFICIENTS = 2000  # beside the levels of the largest random term; a step then takes 0.5 s
MAX_CROSS_BLOCK_SIZE = 40_000_000  # those levels' coefficients, times the others: 320 MB
INTERCEPT = -1  # in place of a term's index
# A column is linearly dependent if its relative squared distance from the span of the earlier
# columns is below this. A Gram matrix is accurate to about 1e-14.
_RANK_TOLERANCE = 1e-11
# In a series of up to this many rows, a random slope or curve along time explains nearly the same
# correlation as AR(1) noise. Estimating both raised the held-out error by 3% on lme4's sleepstudy
# and by 11% on ChickWeight. Without the noise's, 95% intervals still covered 91% at r = 0.85.
_MAX_SHORT_SERIES_LENGTH = 20
_INTERCEPT_BLOCK = TermBlock(CONSTANT, np.eye(1), np.zeros((1, 0)))


class Cells(NamedTuple):
    """The sets of rows with a mean of their own. Each has the indicator slope·X[column] + shift."""

    columns: Ints
    slopes: Floats
    shifts: Floats


@dataclass(frozen=True, eq=False)
class Parameters:
    """The intercept's parameter, then each term's, with an eliminated term's last.

    Every iteration of a fit needs the properties, so they are cached. Do not write to them.
    """

    terms: tuple[Term, ...]
    penalties: Floats  # (parameters, λ)
    term_indices: Ints  # the index of each parameter's term

    @cached_property
    def is_unpenalised(self) -> NDArray[np.bool_]:
        """Which parameters lie in the penalty's null space."""
        return self.penalties.dot(np.ones(self.penalties.shape[1])) == 0

    @cached_property
    def is_slope(self) -> NDArray[np.bool_]:
        """Which parameters are unpenalised coefficients of numeric columns."""
        is_numeric = np.array([*(bool(term.numeric_columns) for term in self.terms), False])
        return self.is_unpenalised & is_numeric[self.term_indices]

    @cached_property
    def lam_terms(self) -> Ints:
        """The index of each λ's term. An angle penalises nothing, and gets `INTERCEPT`."""
        return self.term_indices[self.penalties.argmax(axis=0)]

    @cached_property
    def curve_variances(self) -> Floats:
        """The prior variance of each smooth term's curve at λ = φ; 0 for a random term.

        The eigenfunctions have unit norms over the knots, so this is the mean of their variances.
        """
        is_penalised = self.penalties > 0
        variances = (is_penalised / (self.penalties + ~is_penalised)).sum(axis=0)
        is_smooth = np.array([*(not term.is_random for term in self.terms), False])
        return is_smooth[self.lam_terms] * variances / np.maximum(is_penalised.sum(axis=0), 1)


class ModelDesign(NamedTuple):
    """A basis, its parameters, and the map between them."""

    terms: tuple[Term, ...]
    knots: tuple[int, ...]  # requested along each smooth column of each term; 0 if it has none
    basis: TermBasis
    positions: Ints  # the position of each term in the basis, and lastly that of the intercept
    transform: Floats  # for the parameters that are not eliminated
    parameters: Parameters
    dependent: tuple[int, ...] = ()  # the terms that lost a parameter to linear dependence
    dropped_transform: Floats | None = None  # the columns of T that linear dependence removed
    reduced: tuple[int, ...] = ()  # the terms whose parameters have fewer knots than their basis
    cells: Cells | None = None  # None if there are none
    # A discrete family estimates these two (see `fitting/priors.py`).
    sparsity: float = 0.0
    slope_precisions: Floats | None = None

    @property
    def penalties(self) -> Floats:
        return self.parameters.penalties

    @property
    def term_indices(self) -> Ints:
        return self.parameters.term_indices

    @property
    def is_unpenalised(self) -> NDArray[np.bool_]:
        return self.parameters.is_unpenalised

    @property
    def is_slope(self) -> NDArray[np.bool_]:
        return self.parameters.is_slope

    @property
    def intercept_column(self) -> int:
        """The index of the constant column of X."""
        return self.basis.get_span(self.positions[INTERCEPT]).start

    def sum_cells(self, column_sums: Floats) -> Floats:
        """Return the sums of v over each cell, given Xᵀv. Both may have a second axis."""
        assert self.cells is not None
        columns, slopes, shifts = self.cells
        totals = np.multiply.outer(shifts, column_sums[self.intercept_column])
        return (column_sums[columns].T * slopes).T + totals

    def to_basis(self, beta: Floats) -> Floats:
        """Return Tβ, the coefficients of X."""
        p = self.transform.shape[1]
        dense = self.transform.dot(beta[:p])
        return dense if p == len(beta) else np.concatenate([dense, beta[p:]])

    def to_eigenbasis(self, v: Floats) -> Floats:
        """Return Tᵀv, for a vector with an entry for each column of X."""
        p = len(self.transform)
        dense = v[:p].dot(self.transform)
        return dense if p == len(v) else np.concatenate([dense, v[p:]])

    def sum_by_term(self, values: Floats) -> Floats:
        """Sum `values` over each term's parameters."""
        return np.bincount(self.term_indices[1:], values[1:], len(self.terms)).astype(float)

    def get_lam_mask(self, term_index: int) -> NDArray[np.bool_]:
        """Return the mask of a term's λ."""
        return self.parameters.lam_terms == term_index

    def get_level_layout(self, term_index: int) -> tuple[slice, int]:
        """Return the span of a random term's parameters, and the number that each level has."""
        indices = np.flatnonzero(self.term_indices == term_index)
        block_size = self.basis.count_nonzeros(self.positions[term_index])
        return slice(indices.item(0), indices.item(-1) + 1), block_size

    def drop_dependent_parameters(self, gram: Floats) -> ModelDesign:
        """Drop each unpenalised parameter that depends linearly on earlier ones, given TᵀXᵀWXT."""
        (unpenalised,) = self.is_unpenalised.nonzero()
        if _has_full_rank(gram.take(unpenalised, 0).take(unpenalised, 1)):
            return self
        # A monotone term needs its line, so it goes first with the intercept. Interactions go last,
        # in an order of their own, so that their tests do not depend on the order of `terms`.
        keys = [(not term.monotone, term.interaction_key) for term in self.terms] + [(False, ())]
        owners = self.term_indices.tolist()
        unpenalised = np.array(sorted(unpenalised.tolist(), key=lambda i: keys[owners[i]]))
        factor, is_kept = gram[unpenalised[:, None], unpenalised], np.ones(len(owners), bool)
        for j, parameter in enumerate(unpenalised.tolist()):  # This is a Cholesky factorisation.
            row = factor[j, j:] - factor[:j, j].dot(factor[:j, j:])
            is_kept[parameter] = row[0] > _RANK_TOLERANCE * factor[j, j]
            factor[j, j:] = row / np.sqrt(row[0]) if is_kept[parameter] else 0.0
        if is_kept.all():
            return self
        return self._replace(
            transform=self.transform[:, is_kept[: len(gram)]],
            dropped_transform=self.transform[:, ~is_kept[: len(gram)]],
            parameters=Parameters(self.terms, self.penalties[is_kept], self.term_indices[is_kept]),
            dependent=tuple(sorted(set(self.term_indices[~is_kept].tolist()))),
            slope_precisions=None,
        )


def _has_full_rank(gram: Floats) -> bool:
    factor, failed_pivot = scipy.linalg.lapack.dpotrf(gram.T)
    pairs = zip(factor.diagonal().tolist(), gram.diagonal().tolist(), strict=True)
    return not failed_pivot and all(pivot * pivot > _RANK_TOLERANCE * norm for pivot, norm in pairs)


def order_terms(term_count: int, eliminated: int | None) -> list[int]:
    """Return the order of the parameters, and of files: intercept, terms, eliminated term."""
    order = [*range(INTERCEPT, term_count)]
    if eliminated is not None:
        order.remove(eliminated)
        order.append(eliminated)
    return order


def assemble_basis(products: Sequence[Product], eliminated: int | None) -> tuple[TermBasis, Ints]:
    """Return the basis of the terms and the intercept, and their positions in that order."""
    order, products = order_terms(len(products), eliminated), [*products, CONSTANT]
    order.sort(key=lambda t: t == eliminated or not is_vectorised(products[t]))
    positions = np.array([order.index(t) for t in [*range(len(order) - 1), INTERCEPT]])
    products = [products[t] for t in order]
    return TermBasis.from_products(products, has_eliminated=eliminated is not None), positions


class DesignBuilder:
    """Builds the designs of some terms on a sample, for any numbers of knots."""

    def __init__(self, terms: Sequence[Term], sample: Sample, values: ColumnValues):
        self.values, self.summary = values, ColumnSummary(sample.predictors.axes, values)
        self.level_counts = [len(axis.levels) for axis in sample.predictors.axes]
        self._set_terms(terms)

    def _set_terms(self, terms: Sequence[Term]) -> None:
        self.terms = tuple(terms)
        sizes = {
            t: term.count_coefficients(self.summary, term.k or term.initial_knots)
            for t, term in enumerate(terms)
            if term.is_eliminable and not any(map(self.summary.is_constant, term.label_columns))
        }
        # This is the index of the term that a Schur complement eliminates, if there is one.
        self.eliminated_term = max(sizes, key=sizes.__getitem__, default=None)
        self._blocks: dict[tuple[int, int], TermBlock] = {}
        self._counts: list[dict[int, int]] = [{} for _ in terms]  # of parameters, by knots

    def with_terms(self, terms: Sequence[Term]) -> DesignBuilder:
        """Return a builder for other terms, which shares the splines that are already built."""
        builder = copy(self)
        builder._set_terms(terms)
        return builder

    def without_elimination(self) -> DesignBuilder:
        """Return a builder whose designs have every term in the dense block."""
        builder = copy(self)
        builder.eliminated_term, builder._blocks = None, {}
        return builder

    def has_short_random_series(self, column: int | None, row_count: int) -> bool:
        """Whether a random term gives each level of few rows a line or a curve along `column`."""
        return any(
            row_count <= _MAX_SHORT_SERIES_LENGTH * self.level_counts[term.key_column]
            for term in self.terms
            if term.is_random and column in term.numeric_columns
        )

    def count_unique_values(self, term: Term) -> list[int]:
        """Return the maximum number of knots along each smooth column of a term."""
        return term.count_unique_values(self.summary)

    def count_coefficients(self, knots: Sequence[int]) -> list[int]:
        """Return an upper bound on each term's number of parameters."""
        counts = []
        for term, known_counts, count in zip(self.terms, self._counts, knots, strict=True):
            if count not in known_counts:
                known_counts[count] = term.count_coefficients(self.summary, count)
            counts.append(known_counts[count])
        return counts

    def is_within_limits(self, knots: Sequence[int]) -> bool:
        counts = self.count_coefficients(knots)
        eliminated = 0 if self.eliminated_term is None else counts[self.eliminated_term]
        dense = sum(counts) - eliminated
        return dense <= MAX_COEFFICIENTS and dense * eliminated <= MAX_CROSS_BLOCK_SIZE

    def build_design(self, knots: Sequence[int]) -> ModelDesign:
        """Build the design with these numbers of knots, one for each term."""
        blocks = [self._get_block(t, count) for t, count in enumerate(knots)]
        basis, positions = assemble_basis([block.margins for block in blocks], self.eliminated_term)
        order = order_terms(len(blocks), self.eliminated_term)
        blocks.append(_INTERCEPT_BLOCK)

        counts = [len(blocks[t].penalties) for t in order]
        transform = np.zeros((basis.dense_count, sum(counts) - basis.eliminated_count))
        penalties = np.zeros((sum(counts), sum([block.penalties.shape[1] for block in blocks])))
        start = lam_start = 0
        for t in order:
            _, block_transform, block_penalties = blocks[t]
            stop, lam_stop = start + len(block_penalties), lam_start + block_penalties.shape[1]
            penalties[start:stop, lam_start:lam_stop] = block_penalties
            if block_transform is not None:
                transform[basis.get_span(positions[t]), start:stop] = block_transform
            start, lam_start = stop, lam_stop
        owners = np.array(order).repeat(counts)
        return ModelDesign(
            self.terms, tuple(knots), basis, positions, transform,
            Parameters(self.terms, penalties, owners), cells=self._find_cells(basis, positions),
        )  # fmt: skip

    def _find_cells(self, basis: TermBasis, positions: Ints) -> Cells | None:
        """Return the levels of the factors, and both values of each two-valued linear column."""
        cells = []
        for term, position in zip(self.terms, positions, strict=False):
            if not term.is_parametric:
                continue
            span = basis.get_span(position)
            if not term.numeric_columns:
                cells += [(column, 1.0, 0.0) for column in range(span.start, span.stop)]
            elif len(term.columns) == 1 and len(values := self.values(term.columns[0])) == 2:
                (margin,) = basis.get_margins(position)
                low, high = (values - margin.anchor) * margin.scale
                slope = 1 / (high - low)
                cells += [(span.start, slope, -slope * low), (span.start, -slope, slope * high)]
        return Cells(*map(np.array, zip(*cells, strict=True))) if cells else None

    def _get_block(self, term_index: int, knots: int) -> TermBlock:
        if (block := self._blocks.get((term_index, knots))) is None:
            term, is_eliminated = self.terms[term_index], term_index == self.eliminated_term
            build = term.build_eliminated_block if is_eliminated else term.build_block
            block = build(self.summary, knots)
            # Two knots leave nothing to penalise. A random term's zero column is for its angle.
            if not term.is_random:
                block = _drop_zero_penalties(block)
            self._blocks[term_index, knots] = block
        return block


def _drop_zero_penalties(block: TermBlock) -> TermBlock:
    penalties = block.penalties
    if penalties.shape[1] <= 1 and np.count_nonzero(penalties):
        return block
    return TermBlock(block.margins, block.transform, penalties[:, penalties.any(axis=0)])
