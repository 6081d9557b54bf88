"""The bases that are worth a fit, given the current one. `basis_selection` decides between them.

The knots along a column bind if the fit uses their roughest curve, or if the residuals have a
pattern on a finer scale. The first shows a slight lack of knots, and the second shows a fast cycle
or a narrow peak that left the term flat. These signs only save time: where neither shows, as in
most models, no second fit is made.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from ..._runtime.jit import Floats
from ..basis.margins import Margin, interpolate_quantiles
from ..basis.resolution import KnotLayout, Resolution, get_knot_count, get_layout
from ..design import DesignBuilder
from .adaptive_knots import adapt_knots, bisect_knots, insert_gap_edges, insert_peak_knots
from .estimate import Estimate
from .residual_patterns import Pattern

_MAX_ROUGHEST_DF = 0.6  # A curve on 10 even knots reaches this at about 8 df.
# A thin-plate penalty has no roughest curve for each column. Its knots bind if it uses the first
# fraction of its parameters and leaves a pattern, or the second, as it then absorbs the pattern.
# Of 130 trials on simulated surfaces with no pattern, the two that were accepted used 0.7 or more.
_MAX_ISOTROPIC_DF_FRACTIONS = 0.3, 0.6
# A pattern needs this z-score in 16 bins, and more for each doubling of them, as a false alarm
# costs a fit with as many knots: about 100 times a plain fit's time for 257.
_MIN_PATTERN_Z_SCORE = 3.0
_Z_SCORE_PER_DOUBLING = 0.35
_MIN_RETRY_Z_SCORE = 4.5
# A finer surface costs many df, so a gain that pays for them shows in the residuals. Of 296 trials
# on simulated surfaces, none of the 121 with a z-score under 2 was accepted.
_MIN_SURFACE_Z_SCORE = 1.5
# A clearer pattern than this pays for the knots of its own scale. On 16 simulated tables of 10,000
# rows or more, a surface with only twice the knots was then never the better rival.
_MAX_DOUBLING_Z_SCORE = 30.0
# More knots under the same penalty change a curve only if it uses this fraction of its parameters,
# or if REML has a second, rough optimum. Each eigenfunction that is resolved costs REML about 3.3,
# so a cycle at the j-th gives such an optimum from a χ² of 3.1·j. Up to 2.8·j bins keep three
# quarters of that, beside the noise's 1 for each bin. A broad spectrum needs more.
_MIN_USED_FRACTION = 1 / 3
_MIN_GAIN_PER_BIN = 1.8
_MIN_ROWS_PER_KNOT = 2  # With fewer, REML may estimate that there is no noise at all.
_MAX_KNOT_PRODUCT = 900  # This is 30 by 30 for a surface, whose fit then takes about a second.
# A column is uneven if the gaps between its deciles differ by this factor. The factor is about 7
# for a normal sample, and 100 for a lognormal one.
_MIN_UNEVEN_RATIO = 30.0
_MIN_ADAPTIVE_KNOTS = 25  # Fewer knots cannot show where a curve is rough.
_MAX_CHEAP_KNOTS = 129  # With more along one column, the rival proposals are not all fitted.
_MAX_BISECTED_KNOTS = 257  # Adapted knots are dense already where that matters.
# A pattern that needs a bin for every value or two is a table of separate effects, not a cycle.
_MIN_CYCLE_VALUES_PER_BIN = 2

type _Layouts = dict[int, KnotLayout]  # of one term, by column
type _Changes = Mapping[int, _Layouts]  # by term


class KnotProposer:
    """Proposes the knots of all terms. Only the terms in `patterns` may change."""

    def __init__(
        self, designer: DesignBuilder, estimate: Estimate, patterns: Mapping[int, Pattern]
    ):
        self.designer, self.estimate, self.patterns = designer, estimate, patterns
        self._df = estimate.solution.compute_df()
        self._saturated = _find_saturated_columns(estimate, self._df, patterns)

    def iterate_proposals(self) -> Iterator[list[list[int]]]:
        """Yield groups of rival proposals. A group is needed only if the earlier ones failed."""
        tried = [list(self.estimate.design.knots)]
        for alternatives in self._iterate_changes():
            start = len(tried)
            for knots in map(self._apply_changes, alternatives):
                if knots not in tried:
                    tried.append(knots)
            yield tried[start:]

    def _iterate_changes(self) -> Iterator[list[_Changes]]:
        refined = {t: layouts for t in self.patterns if (layouts := self._refine_layouts(t))}
        finer = {t: layouts for t, layouts in refined.items() if self._may_use_more_knots(t)}
        peaks = {t: layouts for t in self.patterns if (layouts := self._insert_peak(t))}
        if refined or peaks:
            switched = finer | {
                t: layouts
                for t in refined
                if (layouts := self._switch_metrics(t, refined[t])) != refined[t]
            }
            cycles = {t: layouts for t in refined if (layouts := self._resolve_cycle(t))}
            if any(map(_is_costly, [*refined.values(), *cycles.values()])):
                yield [finer | peaks]
                yield [finer, switched]
                yield [finer | cycles]
            else:
                surfaces = {t: self._double_surface(t, finer[t]) for t in finer}
                edges = {t: self._insert_gap_edges(t) for t in refined}
                yield [finer, finer | peaks, switched, finer | cycles, surfaces, edges]
        if finer:
            # One doubling may be too little to show a gain, or another term may have hidden it.
            t = max(finer, key=lambda t: self.patterns[t].z_score)
            if self.patterns[t].z_score > _MIN_RETRY_Z_SCORE:
                yield [{t: self._refine_layouts(t, doubling_count=2)}]
        knots = self.estimate.design.knots
        if grown := [t for t in self.patterns if isinstance(knots[t], Resolution)]:
            yield [{t: self._adapt_curve(t) for t in grown}]

    def _apply_changes(self, changes: _Changes) -> list[int]:
        """Return the knots of all terms, with as many changes as the limits allow."""
        knots = list(self.estimate.design.knots)
        for t, layouts in changes.items():
            if layouts and layouts != self._get_layouts(t):
                changed = [*knots[:t], Resolution(layouts), *knots[t + 1 :]]
                knots = changed if self.designer.is_within_limits(changed) else knots
        return knots

    def _get_layouts(self, t: int) -> _Layouts:
        knots = self.estimate.design.knots[t]
        return {j: get_layout(knots, j) for j in self.designer.terms[t].smooth_columns}

    # More knots

    def _refine_layouts(self, t: int, doubling_count: int = 1) -> _Layouts:
        """Return the layouts with more knots where they bind; nothing if they bind nowhere."""
        pattern, is_saturated = self.patterns[t], self._saturated[t]
        # An isotropic surface cannot follow a pattern's scales, which differ between its axes.
        is_isotropic = self.designer.terms[t].has_rotated_axes
        has_pattern = _is_clear(pattern) and not is_isotropic
        if not (has_pattern or any(is_saturated)):
            return {}
        layouts = self._get_layouts(t)
        if len(layouts) > 1 and not is_isotropic and pattern.z_score < _MIN_SURFACE_Z_SCORE:
            return {}
        counts = []
        for axis, layout in enumerate(layouts.values()):
            interval_count, bin_count = layout.knot_count - 1, pattern.bin_counts[axis]
            if has_pattern and bin_count > interval_count:
                interval_count = max(2 * interval_count, bin_count) * 2 ** (doubling_count - 1)
            elif is_saturated[axis]:
                interval_count *= 2**doubling_count
            if not (pattern.is_local or pattern.gain_per_bin > _MIN_GAIN_PER_BIN):
                doubled = 2 * (layout.knot_count - 1) if self._uses_knots(t) else 0
                interval_count = min(interval_count, max(_MAX_CHEAP_KNOTS - 1, doubled))
            counts.append(interval_count + 1)
        for (j, layout), count in zip(layouts.items(), self._limit_counts(t, counts), strict=True):
            if count > layout.knot_count and not layout.knots:
                layouts[j] = layout._replace(knot_count=count)
                if self.designer.terms[t].is_curve and layout.is_default:
                    layouts[j] = insert_gap_edges(layouts[j], *self._get_curve_support(t))
            elif min(count, _MAX_BISECTED_KNOTS) >= 2 * layout.knot_count - 1:
                layouts[j] = bisect_knots(layout)
        return layouts

    def _uses_knots(self, t: int) -> bool:
        """Whether a term's knots bind, or nearly do. Those of a surface are taken to."""
        design, saturated = self.estimate.design, self._saturated[t]
        if len(saturated) > 1 or any(saturated):
            return True
        df = self._df[design.term_indices == t].tolist()
        return sum(df) > _MIN_USED_FRACTION * len(df)

    def _may_use_more_knots(self, t: int) -> bool:
        """Whether a term's fit can change with more knots under the same penalty."""
        pattern = self.patterns[t]
        is_strong = pattern.peak_span is not None or pattern.gain_per_bin > _MIN_GAIN_PER_BIN
        return is_strong or self._uses_knots(t)

    def _double_surface(self, t: int, finer: _Layouts) -> _Layouts:
        """Limit a surface to twice its knots. Unlike a curve, it pays in df for surplus knots."""
        if len(finer) == 1 or self.patterns[t].z_score > _MAX_DOUBLING_Z_SCORE:
            return finer
        limits = {j: 2 * layout.knot_count - 1 for j, layout in self._get_layouts(t).items()}
        return {
            j: layout._replace(knot_count=min(layout.knot_count, limits[j]))
            for j, layout in finer.items()
        }

    def _limit_counts(self, t: int, counts: list[int]) -> list[int]:
        """Limit the numbers of knots, and their product by reducing whichever has grown most."""
        term = self.designer.terms[t]
        assert term.knot_growth is not None
        unique_counts = term.count_unique_values(self.designer.summary)
        limits = [min(count, term.knot_growth.max_knots) for count in unique_counts]
        old = [layout.knot_count for layout in self._get_layouts(t).values()]
        old, new = ([*map(min, each, limits, strict=True)] for each in (old, counts))
        max_product = min(_MAX_KNOT_PRODUCT, self.estimate.table.row_count // _MIN_ROWS_PER_KNOT)
        while math.prod(new) > max_product:
            growth = [a / b for a, b in zip(new, old, strict=True)]
            if max(growth) <= 1:
                break
            new[growth.index(max(growth))] -= 1
        return new

    # Other penalties

    def _switch_metrics(self, t: int, layouts: _Layouts) -> _Layouts:
        """Along each uneven column, measure roughness by rank in place of x, or the reverse."""
        if self.designer.terms[t].has_rotated_axes:
            return layouts
        switched, values = dict(layouts), self.designer.values
        periods = dict(self.designer.terms[t].periodic_keys)
        # If a surface gains knots along only one column, the other is no cause of its misfit.
        refined = [j for j, layout in self._get_layouts(t).items() if layout != layouts[j]]
        for j in refined or layouts:
            layout = layouts[j]
            if not (j in periods or values.spans_scales(j)):
                gaps = [b - a for a, b in pairwise(interpolate_quantiles(values(j), 11).tolist())]
                if max(gaps) > _MIN_UNEVEN_RATIO * min(gaps):
                    switched[j] = KnotLayout(layout.knot_count, by_rank=not layout.by_rank)
        return switched

    def _resolve_cycle(self, t: int) -> _Layouts:
        """If a term's pattern may be a cycle, penalise all slower curves as much as that cycle.

        Under ∫f″², a fast cycle implies huge slow waves. Where there are none, REML may prefer a
        line to the cycle. A pattern is clearest at 3 or 4 bins a cycle, or 2 eigenfunctions.
        """
        pattern, layouts = self.patterns[t], self._get_layouts(t)
        if len(layouts) > 1 or pattern.is_local or not _is_clear(pattern):
            return {}
        ((column, layout),), (bin_count,) = layouts.items(), pattern.bin_counts
        (unique_count,) = self.designer.terms[t].count_unique_values(self.designer.summary)
        if layout.knots or unique_count < _MIN_CYCLE_VALUES_PER_BIN * bin_count:
            return {}
        if any(self._saturated[t]):  # The slower curves are in use.
            return {}
        count = max(min(2 * bin_count + 1, _MAX_CHEAP_KNOTS), bin_count + 1)
        (count,) = self._limit_counts(t, [count])
        return {column: layout._replace(knot_count=count, corner=2 * min(bin_count, count) // 3)}

    # Other positions

    def _insert_gap_edges(self, t: int) -> _Layouts:
        """Return a curve's present knots, with one at each edge of a wide gap."""
        layouts = self._get_layouts(t)
        if not self.designer.terms[t].is_curve:
            return {}
        return {
            j: insert_gap_edges(layout, *self._get_curve_support(t))
            for j, layout in layouts.items()
            if layout.is_default
        }

    def _insert_peak(self, t: int) -> _Layouts:
        span, term = self.patterns[t].peak_span, self.designer.terms[t]
        if span is None or not term.is_curve:
            return {}
        ((column, layout),) = self._get_layouts(t).items()
        assert term.knot_growth is not None
        if layout.by_rank:
            return {}
        layout = insert_peak_knots(layout, *self._get_curve_support(t), span)
        limit = min(term.knot_growth.max_knots, self.estimate.table.row_count // _MIN_ROWS_PER_KNOT)
        return {column: layout} if layout.knot_count <= limit else {}

    def _adapt_curve(self, t: int) -> _Layouts:
        if not self.designer.terms[t].is_curve:
            return {}
        ((column, layout),) = self._get_layouts(t).items()
        if layout.by_rank or not (layout.knots or layout.knot_count >= _MIN_ADAPTIVE_KNOTS):
            return {}
        design = self.estimate.design
        margin, unique_x = self._get_curve_support(t)
        span = design.basis.get_span(design.positions[t])
        coefficients = self.estimate.predictor.coefficients[span].reshape(-1, margin.size)
        return {column: adapt_knots(layout, margin, unique_x, coefficients)}

    def _get_curve_support(self, t: int) -> tuple[Margin, Floats]:
        """Return a curve's B-splines, and the distinct values of its column."""
        term, summary = self.designer.terms[t], self.designer.summary
        basis = summary.get_eigenbasis(term.columns[0], term.period, self.estimate.design.knots[t])
        return basis.margin, summary.values(term.columns[0], term.period)


def _find_saturated_columns(
    estimate: Estimate, df: Floats, patterns: Mapping[int, Pattern]
) -> dict[int, list[bool]]:
    """Return for each term whether a roughest curve along each column keeps most of its df."""
    design, information = estimate.design, estimate.problem.quadratic.gram.diagonal()
    # Each λ has a row of the dense parameters, which is 0 at those that it does not penalise.
    roughness = design.penalties[: len(information)].T / np.maximum(information, 1e-100)
    roughest_df = df[roughness.argmax(axis=1)].tolist()
    lam_terms, saturated = design.parameters.lam_terms.tolist(), {}
    for t, pattern in patterns.items():
        term, lam_indices = design.terms[t], [j for j, owner in enumerate(lam_terms) if owner == t]
        counts = [get_knot_count(design.knots[t], j) for j in term.smooth_columns]
        saturated[t] = [False] * len(counts)
        if term.is_random:  # A level's last parameter is its roughest curve.
            span, size = design.get_level_layout(t)
            saturated[t] = [bool(df[span][size - 1 :: size].mean() > _MAX_ROUGHEST_DF)]
        elif term.has_rotated_axes:
            fraction = _MAX_ISOTROPIC_DF_FRACTIONS[pattern.z_score < _MIN_SURFACE_Z_SCORE]
            excess = (df - fraction) @ (design.penalties[:, lam_indices] > 0)
            saturated[t] = [bool((excess > 0).any())] * len(counts)
        elif len(counts) == 1 and t not in design.reduced:  # Each level of `by` has a λ.
            saturated[t] = [any(roughest_df[j] > _MAX_ROUGHEST_DF for j in lam_indices)]
        elif t not in design.reduced:
            # A surface has a λ for each column, and a roughest curve for each knot of the other.
            for index, j in enumerate(lam_indices):
                axis = index % len(counts)
                roughest = roughness[j].argsort()[-(math.prod(counts) // counts[axis]) :]
                penalised_df = df[roughest] * (roughness[j, roughest] > 0)
                saturated[t][axis] |= max(penalised_df.tolist()) > _MAX_ROUGHEST_DF
    return saturated


def _is_clear(pattern: Pattern) -> bool:
    doubling_count = max(math.log2(max(pattern.bin_counts) / 16), 0)
    return pattern.z_score > _MIN_PATTERN_Z_SCORE + _Z_SCORE_PER_DOUBLING * doubling_count


def _is_costly(layouts: _Layouts) -> bool:
    return any(layout.knot_count > _MAX_CHEAP_KNOTS for layout in layouts.values())
