"""One test for any pattern along a column, in the residuals or in their sizes.

Let bₖ be cosines of rising frequency in the column's ranks, or the indicators of its levels. For
values e, the statistic is Q = Σₖ(Σᵢ bᵢₖeᵢ)². If each row's or cluster's contribution gᵢ = bᵢeᵢ may
change its sign, then with V = Σgᵢgᵢᵀ, Q has the mean tr V and the variance 2(tr V² − Σ‖gᵢ‖⁴). That
holds for noise of any spread. Q is referred to the scaled χ² with those moments, at several numbers
of cosines, with Bonferroni's correction. The noise that a fit absorbs makes the test conservative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from ..._runtime.jit import Floats, Ints
from ..plotting import Predictor
from .records import SIGNIFICANCE_LEVEL, Finding, select_tested_rows

_BASIS_SIZES = 2, 4, 12, 48
_MIN_ROWS_PER_FUNCTION = 4
_MAX_LEVELS = 50  # A column with more labels has a basis only for the commonest.
_CONCURVITY_BASIS_SIZE, _CONCURVITY_ROW_COUNT = 8, 3000
_MAX_CONCURVITY = 0.9  # This is a variance inflation factor of 10.


class Pattern(NamedTuple):
    p: float = 1.0
    # This is a fraction of the variance, less what chance would explain; or 0 if p is large.
    explained: float = 0.0


def make_basis(predictor: Predictor, size: int = _BASIS_SIZES[-1]) -> Floats:
    """Return up to `size` centred functions of a column, as an (n, k) array."""
    x = predictor.x
    ordered = np.sort(x)
    gap_count = int(np.count_nonzero(ordered[1:] > ordered[:-1]))
    size = min(size, gap_count, len(x) // _MIN_ROWS_PER_FUNCTION)
    if predictor.axis.levels:
        _, indices, counts = np.unique(x, return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: size + (0 < size == len(counts) - 1)]
        return centre_columns((indices[:, None] == commonest) / np.sqrt(counts[commonest]))
    ranks = np.empty(len(x))
    ranks[x.argsort()] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
    return centre_columns(make_cosines(ranks / (2 * len(x)), size))


def make_cosines(positions: Floats, count: int) -> Floats:
    """Return cos(πk·position) for k from 1 to `count`, as columns.

    Each step doubles the frequencies, by cos(a + b) = 2·cos a·cos b − cos(a − b).
    """
    cosines, known = np.ones((count + 2, len(positions))), 1
    cosines[1] = np.cos(np.pi * positions)
    while known < count:
        step = min(known, count - known)
        new = 2 * cosines[known] * cosines[1 : step + 1] - cosines[known - step : known][::-1]
        cosines[known + 1 : known + step + 1], known = new, known + step
    return cosines[1 : count + 1].T


def centre_columns(values: Floats) -> Floats:
    """Return a vector, or each column of a matrix, less its mean."""
    return values - np.add.reduce(values) / len(values)


def remove_projection(values: Floats, basis: Floats) -> Floats:
    """Return the residuals of `values` on a constant and the centred columns of `basis`."""
    values = centre_columns(values)
    return values - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ values, rcond=1e-10)[0]


def measure_explained(values: Floats, basis: Floats) -> float:
    """Return the adjusted R² of `values` on `basis`."""
    n, size = basis.shape
    if not values.var() > 0 or n <= size + 1:
        return 0.0
    return float(
        1 - remove_projection(values, basis).var() / values.var() * (n - 1) / (n - 1 - size)
    )


def find_pattern(
    values: Floats, basis: Floats, clusters: Ints | None, *, is_nested: bool = True
) -> Pattern:
    """Test that `values` have the mean 0 along `basis`; if `is_nested`, on its first parts too."""
    scores = basis * centre_columns(values)[:, None]
    if clusters is not None and scores.size:
        scores = np.column_stack([np.bincount(clusters, column) for column in scores.T])
    gram, totals = scores.T @ scores, np.add.reduce(scores)
    sizes = np.array(
        sorted({min(size, len(gram)) for size in _BASIS_SIZES} if is_nested else [len(gram)])
    )
    masks = 1.0 * (np.arange(len(gram))[:, None] < sizes)  # A column selects the first functions.
    norms, means = (scores * scores) @ masks, gram.diagonal() @ masks
    variances = (
        2 * np.add.reduce(masks * ((gram * gram) @ masks)) - 2 * (norms.T @ norms).diagonal()
    )
    statistics, p, best = (totals * totals) @ masks, 1.0, 0
    for size, mean, variance, statistic in zip(sizes, means, variances, statistics, strict=True):
        if variance > 1e-12 * mean**2:
            scale = variance / (2 * mean)
            p, best = min(
                (p, best), (len(sizes) * float(chdtrc(mean / scale, statistic / scale)), size)
            )
    return Pattern(p, measure_explained(values, basis[:, :best]) if p < SIGNIFICANCE_LEVEL else 0.0)


class Component(NamedTuple):
    """One term of a model, at some rows."""

    name: str
    predictors: Sequence[Predictor]
    columns: frozenset[int]
    effect: Floats | None  # If this is None, the term is not itself examined.
    is_smooth: bool = False

    def make_basis(self, size: int) -> Floats:
        """Return functions that span about as much as the main effects of the term's columns."""
        blocks = []
        for predictor in self.predictors:
            x = predictor.x
            if predictor.axis.levels:
                blocks.append(make_basis(predictor, _MAX_LEVELS))
                continue
            blocks.append((x - x.mean())[:, None] / (x.std() or 1.0))
            if self.is_smooth:
                blocks.append(make_basis(predictor, size))
        return np.hstack(blocks)


def select_concurvity_rows(row_count: int) -> Ints:
    return select_tested_rows(row_count, _CONCURVITY_ROW_COUNT)


def check_concurvity(components: Sequence[Component], name: str, cure: str) -> list[Finding]:
    """Find the effects that terms in other columns could stand in for, which is called `name`.

    Terms that share a column overlap by design, and so are not compared.
    """
    if len(components) < 2:
        return []
    row_count = len(components[0].predictors[0].x)
    size = min(_CONCURVITY_BASIS_SIZE, row_count // (_MIN_ROWS_PER_FUNCTION * len(components)))
    bases = [component.make_basis(size) for component in components]
    results = []
    for component in components:
        others = [k for k, other in enumerate(components) if not other.columns & component.columns]
        if (effect := component.effect) is not None and others:
            basis = np.hstack([bases[k] for k in others])
            if 2 * basis.shape[1] <= row_count:
                results.append((measure_explained(effect, basis), component, effect, others))
    if not results:
        return []
    explained, component, effect, others = max(results, key=lambda result: result[0])
    if explained <= _MAX_CONCURVITY:
        fraction = f"at most {max(explained, 0.0):.0%} of any one effect"
        return [Finding(f"{name} is tolerable: the other terms can reproduce {fraction}.")]
    closest = max(others, key=lambda k: measure_explained(effect, bases[k]))
    count = sum(result[0] > _MAX_CONCURVITY for result in results)
    text = (
        f"{name} is high in {count} term{'s' * (count > 1)}. The others, above all "
        f"{components[closest].name}, can reproduce {explained:.1%} of the effect of "
        f"{component.name}, so the separate effects are uncertain, though predictions are not "
        f"harmed. {cure}"
    )
    return [Finding(text, is_warning=True)]
