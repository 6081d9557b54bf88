"""Find the smoothing that minimises a criterion, for each curve of a batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.statistics import CurveStatistics
from .._runtime.jit import Floats, Ints
from .._runtime.records import allocate_records
from . import step
from .criteria import CRITERIA, compute_losses, loss_to_score
from .leave_one_out import DF, SUM_COUNT
from .selection import Selection

# A scorer maps (curves, m) values of the smoothing parameter to their (curves, m, SUM_COUNT) sums.
# Each curve's values end at its first NaN, and the sums from there on are ignored.
Scorer = Callable[[Floats], Floats]


class CompiledScorer:
    """A `Scorer` that can also run the rounds of `step` in its own compiled code."""

    __slots__ = ()

    def __call__(self, candidates: Floats) -> Floats:
        raise NotImplementedError

    def complete_search(self, search: step.Search) -> bool:
        """Run the whole search, or return False if one curve's would delay Ctrl-C."""
        raise NotImplementedError


# A score is smooth, or else has a kink wherever a row enters a compact window.
SMOOTH_RESOLUTION = math.log(2) / 2
KINKED_RESOLUTION = math.log(2) / 16
# A choice within this factor of the values that have no finite score is at a boundary too.
_BOUNDARY_FACTOR = 1.5


@dataclass(slots=True)
class SearchRange:
    """The range and resolution of a search. Larger values of the parameter are smoother."""

    smoothest: Floats  # (curves,)
    roughest: Floats
    power: int = 1  # The parameter is proportional to this power of a bandwidth.
    resolution: float = SMOOTH_RESOLUTION  # No dip in the score is narrower, in log bandwidth.
    lanes: int = 1  # This many candidates cost no more to score than one.
    min_stride_count: int = 0  # The descent crosses the range in at least this many strides.


class SearchResult(NamedTuple):
    """Every candidate that was scored on each curve, in internal units.

    They are in no particular order, except that `score_candidates` keeps the given one.
    """

    values: Floats  # (curves, m), padded with NaN
    losses: Floats  # (curves, m); NaN for a value that was scored only on bins, to bracket another
    best: Ints  # (curves,): the index of the winner
    df: Floats  # (curves,): the winner's effective degrees of freedom
    candidate_df: Floats  # (curves, m), in the order of `values`
    exact: bool = True  # If not, the losses are those of bins, which all have about the same bias.

    @property
    def chosen(self) -> Floats:
        """Each curve's winning value."""
        if len(self.best) == 1:
            return self.values[:, self.best.item()].copy()
        return self.values[np.arange(len(self.best)), self.best]

    def take_curves(self, mask: NDArray[np.bool_]) -> SearchResult:
        """Return the result of the curves in `mask`."""
        values, losses, best, df, candidate_df, exact = self
        return SearchResult(
            values[mask], losses[mask], best[mask], df[mask], candidate_df[mask], exact
        )

    def merge_curves(self, mask: NDArray[np.bool_], other: SearchResult) -> SearchResult:
        """Return a larger batch's result: this one where `mask` is true, and `other` elsewhere."""
        width = max(self.values.shape[1], other.values.shape[1])
        table = np.full((3, len(mask), width), np.nan)
        best, df = np.empty(len(mask), np.int64), np.empty(len(mask))
        for curves, part in ((mask, self), (~mask, other)):
            table[:, curves, : part.values.shape[1]] = part.values, part.losses, part.candidate_df
            best[curves], df[curves] = part.best, part.df
        values, losses, candidate_df = table
        return SearchResult(values, losses, best, df, candidate_df, self.exact and other.exact)

    def rescore_best(self, scorer: Scorer, statistics: CurveStatistics) -> SearchResult:
        """Shift each curve's default losses so that its winner's is that of the exact `scorer`."""
        if self.exact:
            return self
        binned_loss = self.losses[np.arange(len(self.best)), self.best, None]
        exact_loss = compute_losses("auto", scorer(self.chosen[:, None]), statistics)
        shift = np.where(binned_loss < np.inf, exact_loss - binned_loss, 0.0)
        return self._replace(losses=self.losses + shift, exact=True)

    def append_unscored(self, values: Floats) -> SearchResult:
        """Add (curves, k) `values`, padded with NaN, that have no loss yet."""
        padding = np.full_like(values, np.nan)
        return self._replace(
            values=np.hstack([self.values, values]),
            losses=np.hstack([self.losses, padding]),
            candidate_df=np.hstack([self.candidate_df, padding]),
        )

    def score_remaining(
        self, scorer: Scorer, statistics: CurveStatistics, criterion: str
    ) -> SearchResult:
        """Score the values of a batch of one that have no loss, and drop the padding."""
        is_scored = ~np.isnan(self.losses[0])
        remaining = self.values[0, ~is_scored & ~np.isnan(self.values[0])]
        if not remaining.size:
            return self
        added = score_candidates(scorer, statistics, criterion, remaining)
        # The scored values come first, so the index of the winner holds.
        return self._replace(
            values=np.hstack([self.values[:, is_scored], added.values]),
            losses=np.hstack([self.losses[:, is_scored], added.losses]),
            candidate_df=np.hstack([self.candidate_df[:, is_scored], added.candidate_df]),
        )

    def mark_failures(self) -> NDArray[np.bool_]:
        """Mark the curves that have no finite loss."""
        return np.count_nonzero(self.losses < np.inf, axis=1) == 0


def can_fail(criterion: str, *, given: bool) -> bool:
    """Return whether a search can end without a choice. `given` means the user gave candidates.

    Without any finite loss, a search of the whole range falls back on its smoothest fit. So only
    AICc and the user's candidates can fail.
    """
    return given or criterion == "aicc"


def score_candidates(
    scorer: Scorer, statistics: CurveStatistics, criterion: str, candidates: Floats
) -> SearchResult:
    """Score the same candidates on every curve."""
    values = np.tile(candidates, (len(statistics), 1))
    sums = scorer(values)
    losses = compute_losses(criterion, sums, statistics)
    best, candidate_df = losses.argmin(axis=1), sums[..., DF]
    return SearchResult(
        values, losses, best, candidate_df[np.arange(len(best)), best], candidate_df
    )


def minimise_criterion(
    scorer: Scorer, statistics: CurveStatistics, criterion: str, search_range: SearchRange
) -> SearchResult:
    """Return every candidate of `run_search`."""
    return tabulate_search(run_search(scorer, statistics, criterion, search_range))


def run_search(
    scorer: Scorer, statistics: CurveStatistics, criterion: str, search_range: SearchRange
) -> step.Search:
    """Find each curve's global minimum in `search_range`, by the rounds that `step` describes."""
    curve_count = len(statistics)
    settings = (
        CRITERIA.index(criterion),
        search_range.power,
        search_range.resolution,
        search_range.lanes,
        search_range.min_stride_count,
    )
    search = step.Search(
        settings,
        search_range.smoothest.ravel(),
        search_range.roughest.ravel(),
        statistics,
        allocate_records(step.STATE_DTYPE, curve_count),
        allocate_records(step.CANDIDATE_DTYPE, curve_count, step.MAX_CANDIDATES),
        np.empty(curve_count),
    )
    if not (isinstance(scorer, CompiledScorer) and scorer.complete_search(search)):
        fields, sums = search[:], np.empty((curve_count, 0, SUM_COUNT))
        pending = np.empty((curve_count, step.MAX_CANDIDATES_PER_ROUND))
        while count := step.advance_search(fields, sums, pending):
            sums = np.ascontiguousarray(scorer(pending[:, :count].copy()))
    return search


def tabulate_search(search: step.Search) -> SearchResult:
    """Return the candidates of a finished search."""
    counts, best = search.states["count"], search.states["best"]
    if len(counts) == 1:
        scored = search.history[:, : counts.item()]
        df = scored["df"][:, best.item()]
    else:
        scored = search.history[:, : counts.max()]
        scored[np.arange(scored.shape[1]) >= counts[:, None]] = np.nan
        df = scored["df"][np.arange(len(best)), best]
    return SearchResult(scored["value"], scored["loss"], best, df, scored["df"])


def check_finite_score(
    result: SearchResult, parameter: str, criterion: str, *, given: bool
) -> None:
    """Raise ValueError if the search of a single curve has failed."""
    if can_fail(criterion, given=given) and result.mark_failures()[0]:
        raise ValueError(
            f"no {parameter} among the candidates has a finite {criterion} score: a left-out row "
            "needs another in its window, GCV needs more rows than df, and AICc more than df + 2 "
            "rows; try larger candidates, another criterion, or more rows"
        )


def make_selection(
    result: SearchResult,
    parameter: str,
    criterion: str,
    *,
    given: bool,
    decode: Callable[[Floats], Any],
) -> Selection:
    """Convert the result of a batch of one to the user's units. `given` values keep their order."""
    values, losses, index = result.values[0], result.losses[0], result.best.item()
    if given:
        losses = losses.copy()
    else:
        order = values.argsort()
        values, losses, index = values[order], losses[order], order.tolist().index(index)
    loss_list = losses.tolist()
    finite = [v for v, loss in zip(values.tolist(), loss_list, strict=True) if loss < math.inf]
    chosen = values.item(index)
    at_boundary = not (finite and min(finite) < chosen < max(finite))
    if not given and finite and loss_list[0] == math.inf:
        at_boundary |= chosen < _BOUNDARY_FACTOR * min(finite)
    scores = loss_to_score(criterion, losses)
    return Selection(parameter, criterion, decode(values), scores, index, at_boundary)
