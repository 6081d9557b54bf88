"""Choose the seasons, the scale (y or log y) and the robustness weights of a decomposition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from .model import Model, Seasons, Series
from .periodogram import Periodogram
from .periods import (
    RESOLVED_CYCLES,
    Candidate,
    has_rival,
    is_harmonic,
    make_seasons,
    propose_periods,
)
from .posterior import Posterior
from .problem import MIN_ESTIMATION_ROWS, Problem
from .scoring import Estimate
from .transform import MODELS, MULTIPLICATIVE, Transform

_MIN_SEARCH_ROWS = 8
_MAX_FOUND_SEASON_COUNT = 4
_CANDIDATE_COUNT = 4  # This many candidates for each season are fitted.
_CLEAR_EVIDENCE = 50.0  # With this much, a candidate in a long series needs no fit.
_EVIDENCE_MARGIN = 2.0  # A fit gains at least this much less than the periodogram's evidence.
# A season's changes from row to row need this correlation with those of its previous cycle, and
# this fraction of the variance of y's changes, and must exceed the variance of rounding errors.
_MIN_REPEAT_CORRELATION, _MIN_CHANGE_FRACTION, _ROUNDING_VARIANCE = 0.5, 1e-4, 1e-20
# Logs need this gain in log likelihood, which an additive series reaches at most 2.3% of the time.
_LOG_SCALE_THRESHOLD = 2.0
# A row's robustness weight falls from 1 to 0 between these multiples of its left-out error's scale.
_OUTLIER_LIMITS = 3.0, 5.0
_REWEIGHTING_COUNT = 3
_NORMAL_MAD = 0.6745


class Decomposition(NamedTuple):
    """All that is chosen from the rows."""

    transform: Transform
    model: Model
    robustness_weights: Floats | None = None

    def make_posterior(self, rows: Series) -> Posterior:
        w = rows.w if self.robustness_weights is None else rows.w * self.robustness_weights
        return Posterior(Series(rows.times, self.transform.encode(rows.y), w), self.model)


def _do_seasons_repeat(problem: Problem, model: Model) -> bool:
    """Return whether each season's changes are material, and resemble its previous cycle's.

    Otherwise it only imitates a noiseless trend or smooth noise, which the model has no term for.
    """
    posterior, times = Posterior(problem.series, model), problem.series.times
    min_variance = _MIN_CHANGE_FRACTION * np.diff(problem.periodogram.values).var()
    for index, season in enumerate(model.seasons):
        is_later = times >= season.period
        later = np.diff(posterior.components.seasons[index, is_later])
        components = posterior.interpolate_components(times[is_later] - season.period)
        earlier = np.diff(components.seasons[index])
        if later @ later <= len(later) * (min_variance + _ROUNDING_VARIANCE):
            return False
        if 2 * later @ earlier < _MIN_REPEAT_CORRELATION * (later @ later + earlier @ earlier):
            return False
    return True


def _add_period(problem: Problem, seasons: Seasons, period: float) -> Seasons:
    """Return `seasons` and a new one, which replaces any that are its leading harmonics."""
    periodogram = problem.periodogram
    kept = [s.period for s in seasons if not is_harmonic(s.period, period, periodogram.size)]
    return make_seasons(periodogram, sorted([*kept, period]), is_final=False)


def _test_candidates(
    problem: Problem, current: Estimate, candidates: Sequence[Candidate]
) -> Estimate | None:
    """Fit each candidate, and return the best if its gain over `current` exceeds its threshold."""
    best, best_value = None, current.value
    for period, threshold, _ in candidates[:_CANDIDATE_COUNT]:
        estimate = problem.estimate_model(_add_period(problem, current.model.seasons, period))
        if estimate.value + threshold < best_value:
            best, best_value = estimate, estimate.value + threshold
    return best if best and (problem.is_long or _do_seasons_repeat(problem, best.model)) else None


def _find_seasons(problem: Problem, conventional: Sequence[float]) -> Estimate:
    """Add one season at a time, until no candidate is accepted."""
    if problem.distinct_count < _MIN_SEARCH_ROWS:
        return problem.estimate_model(())
    periodogram = problem.periodogram
    seasons: Seasons = ()
    current: Estimate | None = None  # This is the estimate for `seasons`, once it is needed.
    for _ in range(2 * _MAX_FOUND_SEASON_COUNT):  # A season may replace an earlier one.
        candidates = propose_periods(periodogram, seasons, conventional)
        if problem.is_long:
            candidates = [c for c in candidates if c.evidence > c.threshold + _EVIDENCE_MARGIN]
        if not candidates or len(seasons) == _MAX_FOUND_SEASON_COUNT:
            break
        first, size = candidates[0], periodogram.size
        is_clear = first.evidence > _CLEAR_EVIDENCE and size >= RESOLVED_CYCLES * first.period
        # Uneven x makes aliases of a season, which only a fit can tell from another season.
        needs_no_fit = problem.uses_whittle or (problem.is_long and not seasons)
        if is_clear and needs_no_fit and not has_rival(candidates, size):
            seasons, current = _add_period(problem, seasons, first.period), None
        else:
            if is_clear:
                candidates = [c for c in candidates if c.evidence > first.evidence / 10]
            current = current or problem.estimate_model(seasons)
            if (accepted := _test_candidates(problem, current, candidates)) is None:
                break
            seasons, current = accepted.model.seasons, accepted
        # The next periodogram must not show this season's interplay with the gaps in x.
        if problem.needs_filling:
            problem.fill_gaps((current or problem.estimate_model(seasons)).model)
            periodogram, current = problem.periodogram, None
            seasons = make_seasons(periodogram, [s.period for s in seasons], is_final=False)
        elif not problem.uses_whittle:
            current = current or problem.estimate_model(seasons)
            fitted = Posterior(problem.series, current.model).components.seasons.sum(axis=0)
            periodogram = Periodogram(problem.series._replace(y=problem.series.y - fitted))
    return current or problem.estimate_model(seasons)


def _estimate_scale_loss(problem: Problem) -> float:
    """Return the negative log likelihood of a row, from the periodogram and with no model."""
    log_variance = problem.periodogram.estimate_log_variance()
    return log_variance / 2 + problem.compute_log_jacobian(is_tapered=True)


def _select_model(
    rows: Series, periods: Sequence[float] | None, name: str, conventional: Sequence[float]
) -> Decomposition:
    """Find the seasons on the more promising scale, and then fit them on each scale."""
    names = [name] if name in MODELS else MODELS[: 2 if rows.y.min() > 0 else 1]
    first, *others = sorted((Problem(rows, name) for name in names), key=_estimate_scale_loss)
    if periods is None:
        estimate = _find_seasons(first, conventional)
    else:
        estimate = first.estimate_model(make_seasons(first.periodogram, periods))
    if first.needs_filling:
        first.fill_gaps(estimate.model)
        seasons = estimate.model.seasons
        estimate = first.estimate_model(
            make_seasons(first.periodogram, periods) if periods else seasons
        )
    results = [(first.transform, estimate)]
    for other in others:
        if first.needs_filling:
            filled = first.transform.decode(first.periodogram.values)
            other.set_complete_values(other.transform.encode(filled.clip(rows.y.min() / 2)))
        start = estimate.model if first.is_long else None
        results.append((other.transform, other.estimate_model(estimate.model.seasons, start)))
    transform, estimate = min(
        results, key=lambda r: r[1].value + _LOG_SCALE_THRESHOLD * (r[0].name == MULTIPLICATIVE)
    )
    return Decomposition(transform, estimate.model)


def _reweight_rows(rows: Series, decomposition: Decomposition) -> Decomposition:
    """Alternate between weighting the rows by their left-out errors and estimating the model."""
    for _ in range(_REWEIGHTING_COUNT):
        posterior = decomposition.make_posterior(rows)
        left_out = posterior.leave_rows_out()
        deviations = np.sqrt(left_out.variances + posterior.white_variance / rows.w)
        scores = np.nan_to_num(np.abs(left_out.errors) / deviations)
        # The floor keeps rounding errors from counting as outliers in an exact fit.
        scale = max(np.median(scores) / _NORMAL_MAD, 1e-3 * np.sqrt(posterior.scale), 1e-10)
        weights = np.interp(scores / scale, _OUTLIER_LIMITS, (1, 0))
        if np.unique(rows.times[weights > 0]).size < MIN_ESTIMATION_ROWS:
            break
        problem = Problem(rows._replace(w=rows.w * weights), decomposition.transform.name)
        if problem.needs_filling:
            problem.fill_gaps(decomposition.model)
        model = problem.estimate_model(decomposition.model.seasons).model
        decomposition = Decomposition(problem.transform, model, weights)
    return decomposition


def select_decomposition(
    rows: Series,
    periods: Sequence[float] | None,
    name: str,
    conventional: Sequence[float],
    *,
    robust: bool,
) -> Decomposition:
    """Choose all that `periods` and the model's `name` leave open. Periods ascend, in spacings."""
    decomposition = _select_model(rows, periods, name, conventional)
    if not robust:
        return decomposition
    # Outliers can hide a season or favour the wrong scale, so both are chosen again without them.
    weights = _reweight_rows(rows, decomposition).robustness_weights
    if weights is None:
        return decomposition
    decomposition = _select_model(rows._replace(w=rows.w * weights), periods, name, conventional)
    return _reweight_rows(rows, decomposition._replace(robustness_weights=weights))
