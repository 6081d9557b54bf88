"""A race times a peer on our job, and fails unless the two answers agree within a tolerance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .peers import NotInstalledError, Timer
from .records import Difference, Race
from .timing import Timing


class DisagreementError(AssertionError):
    """Two answers are not comparable, or differ by more than the tolerance."""


class Agreement(NamedTuple):
    """The requirement ``lower <= compute_difference(answer, peer_answer) <= upper``."""

    metric: str
    compute_difference: Callable[[Any, Any], float]
    lower: float
    upper: float

    def select(self, get_part: Callable[[Any], Any]) -> Agreement:
        """Compare only ``get_part(answer)``, for a peer that answers a part of the job."""
        return self._replace(
            compute_difference=lambda answer, peer_answer: self.compute_difference(
                get_part(answer), peer_answer
            )
        )

    def allow_matching_nan(self) -> Agreement:
        """Omit the positions at which both answers are NaN, as in an empty kernel window."""

        def compute_difference(answer: np.ndarray, peer_answer: np.ndarray) -> float:
            defined = ~(np.isnan(answer) & np.isnan(peer_answer))
            return self.compute_difference(answer[defined], peer_answer[defined])

        return self._replace(compute_difference=compute_difference)


class Peer(NamedTuple):
    name: str
    timer: Timer
    agreement: Agreement
    target: float | None = None  # This is the minimum for the peer's time over ours.


def _require_norm(metric: str, norm: Callable, scale: Callable, tolerance: float) -> Agreement:
    def compute_difference(answer: Any, peer_answer: Any) -> float:
        actual, expected = (np.asarray(values, float).ravel() for values in (answer, peer_answer))
        if actual.size != expected.size or not actual.size:
            raise DisagreementError(f"cannot compare {actual.size} values with {expected.size}")
        if not np.isfinite([actual, expected]).all():
            return np.nan
        return norm(np.abs(actual - expected)) / scale(expected)

    return Agreement(metric, compute_difference, 0, tolerance)


def require_max_error(tolerance: float) -> Agreement:
    """For one estimator, bound the largest difference over the peer's largest magnitude."""
    return _require_norm("max", np.max, lambda expected: np.abs(expected).max(), tolerance)


def require_rms_error(tolerance: float) -> Agreement:
    """For fits that select their own smoothing, bound the RMS difference over the peer's SD.

    A constant fit scores at least 1.
    """
    return _require_norm("RMS", lambda errors: np.sqrt(np.mean(errors**2)), np.std, tolerance)


def require_median_error(tolerance: float) -> Agreement:
    """For a peer that fails on some curves, bound the median difference over the peer's SD."""
    return _require_norm("median", np.median, np.std, tolerance)


def require_error_ratio(truth: np.ndarray, limit: float) -> Agreement:
    """For a peer whose basis is too small, bound our RMS error from `truth` over the peer's."""

    def compute_ratio(answer: Any, peer_answer: Any) -> float:
        compute_error = require_rms_error(np.inf).compute_difference
        return compute_error(answer, truth) / compute_error(peer_answer, truth)

    return Agreement("error ratio", compute_ratio, 0, limit)


def race_peer(job: str, timing: Timing, peer: Peer, budget: float) -> Race:
    """Time `peer`, and raise DisagreementError unless its answer agrees with that in `timing`."""
    if peer.agreement is None:
        raise DisagreementError(f"{job}: no agreement is specified for {peer.name}")
    try:
        peer_timing = peer.timer(budget)
    except NotInstalledError:
        return Race(job, peer.name, timing.seconds, None, peer.target, None)
    metric, compute_difference, lower, upper = peer.agreement
    difference = float(compute_difference(timing.answer, peer_timing.answer))
    if not lower <= difference <= upper:  # NaN fails too.
        raise DisagreementError(
            f"{job}: the {metric} difference from {peer.name} is {difference:.3g}; "
            f"expected {lower:g} to {upper:g}"
        )
    checked = Difference(difference, metric, lower, upper)
    return Race(job, peer.name, timing.seconds, peer_timing.seconds, peer.target, checked)
