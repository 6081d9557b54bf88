"""What interactions have in common: centring over the rows, and a copy for each level of `by`."""

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..basis.columns import ColumnSummary
from ..basis.margins import CONSTANT, Product, compute_kronecker, make_level_margin
from ..basis.matrix import TermBasis
from ..families import Observations
from .base import Term
from .records import TermBlock

_CHUNK_ROWS = 8192  # Their non-zeros stay in the cache, which saves a third of the time of a pass.


def _sum_columns(rows: Observations, basis: TermBasis) -> Floats:
    total = np.zeros(basis.size)
    for start in range(0, len(rows.w), _CHUNK_ROWS):
        indices = slice(start, start + _CHUNK_ROWS)
        matrix = basis.evaluate_matrix(rows.x[indices])
        task_sums = np.zeros((len(matrix.rows.bounds) - 1, basis.size))
        matrix.add_projection(rows.w[indices], task_sums)
        total += task_sums.sum(axis=0)
    return total


def compute_column_means(margins: Product, summary: ColumnSummary) -> Floats:
    """Return the weighted mean of each function in a product of margins, in one pass."""
    basis = TermBasis.from_products([margins, CONSTANT], has_gram=False)
    sums = summary.values.rows.reduce(_sum_columns, basis)
    return sums[:-1] / sums[-1]


def centre_splines(margins: Product, coefficients: Floats, summary: ColumnSummary) -> Floats:
    """Subtract its mean over the rows from each function, which is a column of `coefficients`.

    B-splines sum to one, so this subtracts the mean from every coefficient. No penalty changes.
    """
    return coefficients - compute_column_means(margins, summary) @ coefficients


def repeat_by_level(
    block: TermBlock, term: Term, summary: ColumnSummary, *, centre: bool = False
) -> TermBlock:
    """Return a copy of `block`, with its own λ, for each level of the term's `by` if it has one.

    With `centre`, each copy has a mean of zero over the rows of all levels. The difference between
    two levels' intercepts is then the mean difference between their predictions, for any knots.

    Where another term fits an unpenalised function for all levels, the copies keep only their
    deviations from it, which average zero over the rows. No level is special, so the term's test
    does not depend on the order of the levels.
    """
    if not term.by_columns:
        return block
    (by,), (margins, transform, penalties) = term.by_columns, block
    assert transform is not None
    if centre:
        transform = centre_splines(margins, transform, summary)
    level_map = summary.make_level_map(by)
    level_margin = make_level_margin(by, len(level_map))
    is_shared = np.zeros(len(penalties), bool)
    if term.shared and not term.monotone:  # A monotone curve needs its own line.
        is_shared[~penalties.any(axis=1)] = [part in term.shared for part in term.null_space]
    copies = compute_kronecker(level_map, transform[:, ~is_shared])
    penalties = compute_kronecker(np.eye(level_map.shape[1]), penalties[~is_shared])
    if is_shared.any():
        fractions = compute_column_means([level_margin], summary) @ level_map
        contrasts = level_map @ scipy.linalg.null_space(fractions[None])
        deviations = compute_kronecker(contrasts, transform[:, is_shared])
        copies = np.hstack([deviations, copies])
        penalties = np.pad(penalties, [(deviations.shape[1], 0), (0, 0)])
    return TermBlock([*margins, level_margin], copies, penalties)
