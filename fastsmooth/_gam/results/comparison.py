"""The test of an additive model against a smaller fit.

The terms that the smaller fit lacks add up to a function f. Wald's test asks whether f is zero
after its regression on the smaller fit's basis, so a spline against a line tests only the bend. It
uses the covariance of the bands, and so shares their allowance for the noise. Its rank is the
difference between the fits' reference degrees of freedom (see `terms/significance.py`).

The functions are compared at the rows. If either fit holds none, they are compared at points
whose columns are independent and follow the knots. That changes only the weights of the test's
components, so a test of parametric terms is the same, and others are close.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..._data.sample import Sample
from ..._results.joint import Factor, to_dense
from ..._results.likelihood import UNTESTED, Significance, compute_f_test
from ..._runtime.jit import Floats
from ..terms import Term
from ..terms.records import SignificanceInputs
from ..terms.significance import compute_wald_test
from .joint import evaluate_design
from .model import TermModel

_MIN_POINT_COUNT, _POINTS_PER_COEFFICIENT = 4096, 16
_CHUNK_SIZE = 2**14
_RANK_TOLERANCE = 1e-10  # A normalised Gram matrix has only rounding errors below this.


class Candidate(NamedTuple):
    """One of the two fits. Only an additive one has a `model` and `tests`."""

    sample: Sample
    x: Floats | None  # the rows, in the order of the input; None if it holds none
    df: float
    evaluate_basis: Callable[
        [Floats], Factor
    ]  # The columns of its result span the fit's functions.
    model: TermModel | None = None
    # These are from `compute_term_tests`. Only their df and the likelihood ratios are read.
    tests: Floats | None = None


def make_basis_evaluator(model: TermModel) -> Callable[[Floats], Factor]:
    """Return a function that evaluates the columns of X of the terms that are not random."""
    is_kept = np.ones(model.basis.size, bool)
    for t, term in enumerate(model.terms):
        is_kept[model.get_span(t)] = not term.is_random
    return lambda x: evaluate_design(model.basis, x)[:, is_kept]


def _match_columns(smaller: Candidate, larger: Candidate) -> list[int | None]:
    """Return the index in `larger` of each column of `smaller`, or None if it lacks that column."""

    def is_same(i: int, j: int) -> bool:
        if smaller.x is not None and larger.x is not None:
            return np.array_equal(smaller.x[:, i], larger.x[:, j])
        first, second = smaller.sample.x[:, i], larger.sample.x[:, j]
        return bool(first.min() == second.min() and first.max() == second.max())

    matches: list[int | None] = []
    names = larger.sample.column_names
    for i, name in enumerate(smaller.sample.column_names):
        # A column's name decides among those that the values cannot tell apart.
        order = sorted(range(len(names)), key=lambda j: names[j] != name)
        matches.append(next((j for j in order if j not in matches and is_same(i, j)), None))
    return matches


def _describe_term(term: Term, columns: Any) -> tuple[Any, ...]:
    return replace(term, period_name=None).title([str(j) for j in columns]), term.period


def _make_points(model: TermModel, sample: Sample) -> Floats:
    """Return repeatable points. Each column follows the knots, or else is even over its range."""
    rng = np.random.default_rng(0)
    count = max(_MIN_POINT_COUNT, _POINTS_PER_COEFFICIENT * model.basis.dense_count)
    quantiles = [np.array([column.min(), column.max()]) for column in sample.x.T]
    for t, term in enumerate(model.terms):
        if term.is_trend_along(term.columns[0]):
            quantiles[term.columns[0]] = model.get_fitted_term(t).margins[0].start[1:]
    columns = [
        rng.integers(len(axis.levels), size=count)
        if axis.levels
        else np.interp(rng.permutation(count), np.linspace(0, count - 1, len(values)), values)
        for axis, values in zip(sample.predictors.axes, quantiles, strict=True)
    ]
    return np.column_stack(columns).astype(float)


def _factorise_gram(gram: Floats, squared_norms: Floats) -> tuple[Floats, Floats]:
    """Return R with RᵀR = `gram`, without rounding errors, and the transpose of a right inverse."""
    norms = np.sqrt(squared_norms) + (squared_norms == 0)
    eigenvalues, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    is_kept = eigenvalues > _RANK_TOLERANCE
    roots, vectors = np.sqrt(eigenvalues[is_kept, None]), vectors.T[is_kept]
    return roots * vectors * norms, vectors / roots / norms


def _compute_residual_gram(
    evaluate: Callable[[slice], tuple[Factor, Factor]], point_count: int
) -> Floats:
    """Return the Gram matrix of the first of two bases, after its regression on the second."""
    gram: Any = 0.0
    for start in range(0, point_count, _CHUNK_SIZE):
        tested, null = evaluate(slice(start, start + _CHUNK_SIZE))
        blocks = map(scipy.sparse.csr_array, (tested, null, np.ones((tested.shape[0], 1))))
        design = scipy.sparse.hstack(list(blocks), format="csr")
        gram = gram + to_dense(design.T @ design)
    p = tested.shape[1]
    explained = _factorise_gram(gram[p:, p:], gram.diagonal()[p:])[1] @ gram[p:, :p]
    root = _factorise_gram(gram[:p, :p] - explained.T @ explained, gram.diagonal()[:p])[0]
    return root.T @ root


def _test_fixed_terms(
    larger: Candidate, smaller: Candidate, terms: list[int], rank: float, matches: list[int | None]
) -> Significance:
    """Return Wald's test of `terms`, beyond the functions of the `smaller` fit."""
    model = larger.model
    assert model is not None
    if larger.x is not None and smaller.x is not None:
        x, smaller_x = larger.x, smaller.x
    elif None in matches:
        return UNTESTED
    else:
        x = _make_points(model, larger.sample)
        smaller_x = x[:, np.array(matches)]
    columns = np.r_[tuple(map(model.get_span, terms))]
    gram = _compute_residual_gram(
        lambda rows: (
            evaluate_design(model.basis, x[rows])[:, columns],
            smaller.evaluate_basis(smaller_x[rows]),
        ),
        len(x),
    )
    if not gram.any():
        return UNTESTED
    error_df = min(map(model.get_error_df, terms))
    fitted = model.get_fitted_term(terms[0])._replace(
        coefficients=model.coefficients[columns], inverse=model.covariance[np.ix_(columns, columns)]
    )
    denominator_df = error_df if error_df < np.inf else None
    inputs = SignificanceInputs(gram, np.zeros(len(gram)), 1.0, rank, np.nan, denominator_df)
    statistic, df = compute_wald_test(fitted, inputs)
    return compute_f_test(statistic / df, df, error_df) if df else UNTESTED


def _test_variances(statistic: float, df: float) -> Significance:
    """Refer a likelihood ratio to the equal mixture of χ² on `df` and on one fewer."""
    if not statistic > 0:
        return Significance(0.0, 1.0)
    df = max(df, 1.0)
    fewer = scipy.special.chdtrc(df - 1, statistic) if df > 1 else 0.0
    return Significance(statistic / df, float(scipy.special.chdtrc(df, statistic) + fewer) / 2)


def compute_nested_test(larger: Candidate, smaller: Candidate) -> Significance:
    """Test the terms that only the additive fit `larger` has. Return `UNTESTED` if there are none.

    If both fixed and random terms are among them, the two tests share the error rate.
    """
    model, tests, matches = larger.model, larger.tests, _match_columns(smaller, larger)
    assert model is not None
    assert tests is not None
    keys = [_describe_term(term, range(larger.sample.x.shape[1])) for term in model.terms]
    is_random = np.array([term.is_random for term in model.terms])
    # These are the statistic and the df of the terms that only the smaller fit has.
    replaced_fixed, replaced_random = np.array([0.0, smaller.df - 1]), np.zeros(2)
    is_extra = np.ones(len(keys), bool)
    if smaller.model is not None:
        assert smaller.tests is not None
        other_keys = [_describe_term(term, matches) for term in smaller.model.terms]
        is_extra = np.array([key not in other_keys for key in keys])
        is_replaced = np.array([key not in keys for key in other_keys])
        was_random = np.array([term.is_random for term in smaller.model.terms])
        replaced_fixed = smaller.tests[:, is_replaced & ~was_random].sum(axis=1)
        replaced_random = smaller.tests[:, is_replaced & was_random].sum(axis=1)

    results = []
    if terms := np.flatnonzero(is_extra & ~is_random).tolist():
        rank = tests[1, terms].sum() - replaced_fixed[1]
        results.append(_test_fixed_terms(larger, smaller, terms, rank, matches))
    if (is_extra & is_random).any():
        results.append(
            _test_variances(*tests[:, is_extra & is_random].sum(axis=1) - replaced_random)
        )
    results = [result for result in results if not np.isnan(result.p)]
    statistic, p = min(results, key=lambda result: result.p, default=UNTESTED)
    return Significance(statistic, min(p * len(results), 1.0)) if results else UNTESTED
