"""Find the scale at which a term's residuals have a pattern, in one pass over the rows.

The scores sᵢ are summed in bins between quantiles of each smooth column. The statistic is the sum
of sᵢ·sⱼ over all pairs of distinct rows in one bin, each bin divided by its Fisher information. It
has a mean of 0 for any independent noise, however skewed or uneven, and its variance is estimated
from the same pairs. Adjacent bins are merged in pairs, which gives a test at each scale.

References
----------
Zheng, J. X. (1996). A consistent test of functional form via nonparametric estimation techniques.
Journal of Econometrics 75.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..._runtime.threads import run_tasks
from ..basis.margins import Margin, interpolate_quantiles, make_bin_margin
from ..basis.matrix import TermBasis
from ..basis.resolution import get_knot_count
from ..design import DesignBuilder, ModelDesign
from ..families import Family
from ..rows.table import RowTable
from .estimate import Estimate
from .pattern_kernels import MOMENT_COUNT, add_moments, find_clearest_scale
from .sums import Chunks, add_offset

_MAX_BINS = 512, 64  # along each smooth column of a curve, and of a surface
_MAX_CELLS = 2**14  # for one term, with the levels of its labels
# A pattern is a peak if one bin holds this fraction of the statistic, and stands above the noise.
_MIN_PEAK_FRACTION = 0.15
_MIN_PEAK_CHI_SQUARED = 12.0
_MIN_PEAK_Z_SCORE = 2.0
_PEAK_MARGIN = 3  # bins at each side of that one, for the tails of the peak
_SECONDS_PER_CELL = 2e-9  # to add one row to one bin


class BinnedResiduals(NamedTuple):
    """A fit's scores, summed in bins of x, and other results of the same pass."""

    column_sums: Floats  # Xᵀw, the weighted sums of the columns
    moments: Floats  # (bins, 4): Σs, Σs², Σs⁴ and the Fisher information, with s in units of √φ
    eta: Floats | None  # at each row, if the table is in memory; it saves a pass for fitted values


class Pattern(NamedTuple):
    """The clearest pattern in a term's residuals that is finer than its knots."""

    z_score: float
    bin_counts: tuple[int, ...]  # along each smooth column
    # If one bin of a curve stands out, these are the quantile levels around it.
    peak_span: tuple[float, float] | None = None
    is_local: bool = False  # whether that span holds most of the statistic
    gain_per_bin: float = 0.0  # the fall in −2·log likelihood if each bin of a curve had a mean


class ResidualBins:
    """The bins of some terms: each term's margins, with bins in place of its splines."""

    def __init__(
        self, designer: DesignBuilder, design: ModelDesign, terms: Sequence[int], row_count: int
    ):
        self._row_count = row_count
        self._shapes: dict[int, tuple[int, list[int]]] = {}  # each term's position, and its bins
        products: list[list[Margin]] = []
        for t in terms:
            term, others, level_count = design.terms[t], [], 1
            columns = term.smooth_columns
            if len(term.columns) > len(columns):
                margins = design.basis.get_margins(design.positions[t])
                others = [margin for margin in margins if margin.column not in columns]
                level_count = math.prod(margin.size for margin in others)
            # A surface has more cells than rows, so that it can be fine along either column alone.
            limit = min(
                _MAX_BINS[len(columns) - 1],
                row_count // level_count,
                int((_MAX_CELLS / level_count) ** (1 / len(columns))),
                int(2 * row_count ** (1 / len(columns))),
            )
            if term.has_rotated_axes:  # The bins lie along the knots, which turn with the map.
                splines = design.basis.get_margins(design.positions[t])[:2]
                product = [
                    _make_bins(m.column, m.start[1:], limit)._replace(rotation=m.rotation)
                    for m in splines
                ]
            else:
                product = []
                for j in columns:
                    unique_x = designer.values(j, period := term.get_period(j))
                    product.append(_make_bins(j, unique_x, min(limit, 2 * len(unique_x)), period))
            self._shapes[t] = len(products), [margin.size for margin in product]
            products.append(product + others)
        self._basis = TermBasis.from_products(products, has_gram=False) if products else None

    def sum_residuals(self, estimate: Estimate, rows: RowTable) -> BinnedResiduals:
        """Sum the scores of `estimate`, a fit to `rows`.

        Serial correlation is itself a pattern, so there the bins get the whitened scores.
        """
        inputs = estimate.family, estimate.predictor.coefficients, estimate.scale
        job = partial(_bin_residuals, keep_eta=rows.partition is not None)
        if not estimate.is_whitened:
            return estimate.table.reduce(job, *inputs, self._basis)
        table, chunks = rows.map(Chunks, estimate.design.basis), estimate.table.partition
        if self._basis is None or (chunks is not None and chunks.rows.cluster is not None):
            return table.reduce(job, *inputs, self._basis)
        moments = estimate.table.reduce(job, *inputs, self._basis).moments
        return table.reduce(job, *inputs, None)._replace(moments=moments)

    def find_patterns(self, residuals: BinnedResiduals, estimate: Estimate) -> dict[int, Pattern]:
        """Test each term at the scales that are finer than its knots along some column.

        This overwrites the moments of `residuals`.
        """
        design, moments = estimate.design, residuals.moments
        term_df = design.sum_by_term(estimate.df).tolist()
        workspace, pairs, patterns = np.empty(moments.size // 2), np.empty(2 * len(moments)), {}
        for t, (position, shape) in self._shapes.items():
            assert self._basis is not None
            counts = [get_knot_count(design.knots[t], j) for j in design.terms[t].smooth_columns]
            cells = moments[self._basis.get_span(position)]
            cells = cells.reshape(-1, math.prod(shape[1:]), shape[0], MOMENT_COUNT)
            z_score, size, second_size, noise, filled_count = find_clearest_scale(
                cells, counts[0], math.prod(counts[1:]), term_df[t] + 1, self._row_count,
                workspace, pairs,
            )  # fmt: skip
            patterns[t] = Pattern(z_score, (size, second_size)[: len(shape)])
            if len(shape) == 1 and z_score > _MIN_PEAK_Z_SCORE:
                statistics = pairs[len(cells) * size : 2 * len(cells) * size].reshape(-1, size)
                contributions = statistics.sum(axis=0)
                explained = (contributions.sum() + noise * filled_count) / self._row_count
                gain = -self._row_count * math.log1p(-explained) if explained < 1 else math.inf
                pattern = patterns[t]._replace(gain_per_bin=gain / filled_count)
                patterns[t] = _locate_peak(pattern, contributions, noise)
        return patterns


def _make_bins(column: int, values: Floats, limit: int, period: float | None = None) -> Margin:
    """Return bins between quantiles of `values`, as many as the last power of 2 up to `limit`."""
    count = 2 ** max(limit.bit_length() - 1, 0)
    return make_bin_margin(column, interpolate_quantiles(values, count + 1)[:-1], period or 0.0)


def _locate_peak(pattern: Pattern, contributions: Floats, noise: float) -> Pattern:
    """Add the span of any bin that stands out, given each bin's part of the statistic."""
    peak, size, total = contributions.argmax().item(), len(contributions), contributions.sum()
    if contributions[peak] < max(_MIN_PEAK_FRACTION * total, _MIN_PEAK_CHI_SQUARED * noise):
        return pattern
    span = (peak - _PEAK_MARGIN) / size, (peak + 1 + _PEAK_MARGIN) / size
    inside = contributions[max(peak - _PEAK_MARGIN, 0) : peak + 1 + _PEAK_MARGIN].sum()
    return pattern._replace(peak_span=span, is_local=bool(inside > total / 2))


def _bin_residuals(
    chunks: Chunks,
    family: Family,
    coefficients: Floats,
    scale: float,
    bins: TermBasis | None,
    *,
    keep_eta: bool,
) -> BinnedResiduals:
    column_sums = chunks.allocate_sums()
    shape = (bins.count_tasks(len(chunks.rows.y)), bins.size) if bins else (1, 0)
    moments = np.zeros((*shape, MOMENT_COUNT))
    parts = []
    for matrix, chunk in chunks:
        chunk_eta = add_offset(matrix.multiply_vector(coefficients), chunk)
        parts += [chunk_eta] * keep_eta
        matrix.add_projection(chunk.w, column_sums)
        if bins is None:
            continue
        scores = family.compute_pattern_scores(chunk, chunk_eta) / math.sqrt(scale)
        # The observed information would be correlated with the scores, and bias the statistic.
        information = family.compute_expected_weight(chunk, chunk_eta)
        information = np.ascontiguousarray(information)
        cells = bins.evaluate_matrix(chunk.x).rows
        seconds = _SECONDS_PER_CELL * cells.values.size
        run_tasks(add_moments, len(cells.bounds) - 1, seconds, cells, scores, information, moments)
    eta = np.concatenate(parts) if keep_eta else None
    return BinnedResiduals(reduce(np.add, column_sums), reduce(np.add, moments), eta)
