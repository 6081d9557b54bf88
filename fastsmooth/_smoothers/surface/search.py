"""Choose the bandwidths of all predictors jointly.

The search moves in the coordinates t = ½·log(1 + (scale/h)²), one for each column that varies. For
a narrow bandwidth h, that is the usual log scale. An infinite bandwidth lies at t = 0, where the
score still has a slope. So an irrelevant column gets there in one step, and a useful one can leave.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from ..._data.statistics import CurveStatistics
from ..._runtime.jit import Floats, Ints, entry_point, inner
from ..._runtime.lanes import Pointer, stack_floats
from ..._select.criteria import CRITERIA, compute_loss
from ..._select.leave_one_out import DF, LOO, RESIDUAL_DF, SQUARES, SUM_COUNT
from ..local.smoother import check_kernel_evaluations
from .kernels.weights import MAX_PREDICTORS
from .quasi_newton import Iterate, Stopping, minimise_in_box
from .smoother import JOB_SIZE_ADVICE, SurfaceSmoother

_MAX_BANDWIDTH = 1e4  # At this many times a column's range, its weights are constant to 1e-8.
_NORMAL_IQR = 1.349
_TYPICAL_EVALUATION_COUNT = 20.0  # A search costs about this many scores on all rows.
_MIN_SUBSAMPLE_SIZE = 250
_MAX_ROWS_FOR_RESTARTS = 5000  # With more rows, a few of them cannot change LOOCV by much.
_RESTART_DISTANCE = 0.7  # in t
_SUBSAMPLE_ERROR = 0.3  # A subsample cannot rank minima whose log losses are this close.
# Of 356 searches, 3 end over 1% higher at a merge distance of 0.3 than at 0.1, and 4 end lower.
# At 0.4, 9 end higher. A restart looks for shallow minima, which lie closer together.
_MULTISTART, _RESTART, _FINAL = Stopping(1e-4, 0.3), Stopping(3e-4, 0.1), Stopping(1e-6)
_RELATIVE_STEP = 1e-5  # This is the step of a central difference in a score sum.
_MAX_SUM_COUNT = (1 + MAX_PREDICTORS) * SUM_COUNT

_get_value = attrgetter("value")


class Candidate(NamedTuple):
    """Bandwidths that were scored on every row."""

    h: Floats
    loss: float
    at_boundary: bool


class Objective:
    """The logarithm of a smoother's loss as a function of t. It records its `candidates`.

    A `stride` above 1 estimates the loss from one row in every `stride`.
    """

    def __init__(
        self, smoother: SurfaceSmoother, y: Floats, criterion: str, statistics: CurveStatistics
    ) -> None:
        self.smoother, self.y, self.criterion, self.statistics = smoother, y, criterion, statistics
        self.scales = np.array([_estimate_scale(column) for column in smoother.sorted_columns])
        self.max_h = np.full(smoother.design.x.shape[1], _MAX_BANDWIDTH)
        self.max_h[smoother.varying] *= np.ptp(smoother.sorted_columns, axis=1)
        self.min_t = np.log1p((self.scales / self.max_h[smoother.varying]) ** 2) / 2
        self.max_t = np.full(len(self.scales), math.log(10 * len(y)))
        self.candidates: dict[bytes, Candidate] = {}
        self._scorers: dict[tuple[int, bool], Callable[[Floats], Floats]] = {}

    def to_coordinates(self, h: Floats) -> Floats:
        """Convert the bandwidths of the varying columns to t, within its bounds."""
        return (np.log1p((self.scales / h) ** 2) / 2).clip(self.min_t, self.max_t)

    def to_bandwidths(self, t: Floats) -> Floats:
        """Convert t to a bandwidth for every column, including the constant ones."""
        h = self.max_h.copy()
        _fill_bandwidths(t, self.min_t, self.max_t, self.scales, self.smoother.varying, h)
        return h

    def compute_value(self, t: Floats, stride: int = 1) -> float:
        return self.evaluate(t, stride, with_gradient=False)[0]

    def evaluate(
        self, t: Floats, stride: int = 1, *, with_gradient: bool = True
    ) -> tuple[float, Floats]:
        """Return the log loss and its gradient in t, which is 0 unless `with_gradient` is set."""
        key = stride, with_gradient
        if key not in self._scorers:
            self._scorers[key] = self.smoother.make_scorer(self.y, stride, with_gradient=key[1])
        h, gradient, varying = self.max_h.copy(), np.zeros(len(t)), self.smoother.varying
        at_boundary = _fill_bandwidths(t, self.min_t, self.max_t, self.scales, varying, h)
        sums, criterion = self._scorers[key](h), CRITERIA.index(self.criterion)
        loss = _differentiate_loss(
            criterion, sums, self.statistics, h, self.scales, varying, gradient
        )
        if stride == 1:
            self.candidates[h.tobytes()] = Candidate(h, loss, at_boundary)
        return math.log(loss), gradient

    def minimise_from(
        self, start: Iterate, stopping: Stopping, known: Sequence[Iterate] = (), stride: int = 1
    ) -> Iterate:
        box = self.min_t, self.max_t
        return minimise_in_box(lambda t: self.evaluate(t, stride), start, box, stopping, known)


@entry_point
def _fill_bandwidths(
    t: Floats, min_t: Floats, max_t: Floats, scales: Floats, varying: Ints, h: Floats
) -> bool:
    """Set the `varying` entries of `h` where t is above its minimum. Return if t is at a bound."""
    at_boundary = False
    for k in range(len(t)):
        if t[k] > min_t[k]:
            h[varying[k]] = scales[k] / math.sqrt(math.expm1(2 * t[k]))
        at_boundary |= not min_t[k] < t[k] < max_t[k]
    return at_boundary


@inner
def _compute_floored_loss(criterion: int, sums: Pointer, curve: Any) -> float:
    loss = compute_loss(criterion, sums[LOO], sums[SQUARES], sums[DF], sums[RESIDUAL_DF], curve)
    return max(loss, curve.score_rounding, 1e-300)


@entry_point
def _differentiate_loss(
    criterion: int, task_sums: Floats, statistics: CurveStatistics, h: Floats, scales: Floats,
    varying: Ints, gradient: Floats,
) -> float:  # fmt: skip
    """Return the loss, and add the gradient of its logarithm in t, unless that is undefined.

    The smoother gives the score sums S and ∂S/∂log h. The loss is a cheap function of S, so
    central differences give ∂log loss/∂log S. Finally, ∂log h/∂t = −(1 + (h/scale)²).
    """
    curve, sums, elasticities = statistics[0], stack_floats(_MAX_SUM_COUNT), stack_floats(SUM_COUNT)
    count = (1 + len(gradient)) * SUM_COUNT
    for k in range(count):
        sums[k] = 0.0
        for task in range(len(task_sums)):
            sums[k] += task_sums[task, k // SUM_COUNT, k % SUM_COUNT]
    inverse_fraction = curve.row_count / (sums[DF] + sums[RESIDUAL_DF])  # Of the rows scored
    for k in range(count):
        sums[k] *= inverse_fraction

    loss = _compute_floored_loss(criterion, sums, curve)
    for j in range(SUM_COUNT):
        original = sums[j]
        sums[j] = original * (1 + _RELATIVE_STEP)
        above = _compute_floored_loss(criterion, sums, curve)
        sums[j] = original * (1 - _RELATIVE_STEP)
        below = _compute_floored_loss(criterion, sums, curve)
        if not max(loss, above, below) < np.inf:
            return loss
        sums[j], elasticities[j] = original, math.log(above / below) / (2 * _RELATIVE_STEP)
    for k in range(len(gradient)):
        for j in range(SUM_COUNT):
            gradient[k] -= sums[(k + 1) * SUM_COUNT + j] / max(sums[j], 1e-300) * elasticities[j]
        gradient[k] *= 1 + (h[varying[k]] / scales[k]) ** 2
    return loss


def _estimate_scale(sorted_column: Floats) -> float:
    """Return the interquartile range over 1.349. If it is 0, use quantiles further out."""
    tail = len(sorted_column) // 4
    while sorted_column[tail] == sorted_column[-1 - tail]:
        tail //= 2
    return float(sorted_column[-1 - tail] - sorted_column[tail]) / _NORMAL_IQR


def _find_local_minima(objective: Objective) -> list[Iterate]:
    """Return the minima of a multistart search on a subsample of the rows, lowest first."""
    n, d, min_t = len(objective.y), len(objective.scales), objective.min_t
    stride = max(min(n // _MIN_SUBSAMPLE_SIZE, int(n ** (1 / 3))), 1)
    start_count = 1 if stride > 1 else 3  # A small sample has more minima, and they cost less.
    minima: list[Iterate] = []

    def descend_from_best(starts: list[Floats], count: int) -> None:
        if len(starts) > count:
            starts = sorted(starts, key=lambda t: objective.compute_value(t, stride))[:count]
        for t in starts:
            end = objective.minimise_from(Iterate(np.inf, t), _MULTISTART, minima, stride)
            if not any(end is known for known in minima):
                minima.append(end)

    equal_starts = [objective.to_coordinates(objective.scales * factor) for factor in (0.5, 2.0)]
    descend_from_best(equal_starts, 2)

    # A fast cycle along one column looks like noise until that bandwidth is narrow enough.
    narrow_starts = [np.where(np.arange(d) == k, t, min_t) for k in range(d) for t in (2, 3.5)]
    descend_from_best(narrow_starts, start_count)

    # The same may hold given the other columns, and dropping or adding a column may help too.
    best = min(minima, key=_get_value).position
    nearby_starts = [
        np.where(np.arange(d) == k, t, best).clip(min_t, objective.max_t)
        for k in range(d)
        for t in ((0.0 if best[k] > 0.3 else 1.0), best[k] + 2.0)
    ]
    descend_from_best(nearby_starts, start_count)

    minima.append(Iterate(objective.compute_value(min_t, stride), min_t))
    return sorted(minima, key=_get_value)


def _minimise_smooth(objective: Objective) -> Floats:
    """Return the t of the lowest minimum of a Gaussian kernel's score, refined on all rows."""
    minima = _find_local_minima(objective)
    finalists = [end for end in minima if end.value <= minima[0].value + _SUBSAMPLE_ERROR]
    start = minima[0]
    if len(finalists) > 1:
        start = min(finalists, key=lambda end: objective.compute_value(end.position))
    best = objective.minimise_from(start, _FINAL)
    extrapolates = objective.criterion == "loocv" and objective.smoother.degree
    if extrapolates and len(objective.y) < _MAX_ROWS_FOR_RESTARTS:
        best = _restart_nearby(objective, best)
    return best.position


def _restart_nearby(objective: Objective, best: Iterate) -> Iterate:
    """Restart around `best` along its four narrowest columns, and once more if that improves it.

    An isolated row's leave-one-out fit is an extrapolation, which varies sharply as the bandwidths
    change its nearest neighbours. A few such rows give LOOCV many shallow local minima.
    """
    minima, d = [best], len(best.position)
    for _ in range(2):
        centre = best
        for k, sign in product(np.argsort(-centre.position)[:4], (1, -1)):
            t = centre.position + sign * _RESTART_DISTANCE * (np.arange(d) == k)
            if t[k] > objective.min_t[k]:
                start = centre._replace(position=np.minimum(t, objective.max_t))
                minima.append(objective.minimise_from(start, _RESTART, minima))
        best = min(minima, key=_get_value)
        if not best.value < centre.value - 1e-3:
            break
    return best if best is minima[0] else objective.minimise_from(best, _FINAL)


def _minimise_nonsmooth(objective: Objective, gaussian_h: Floats) -> None:
    """Search a compact kernel's score, which has kinks or jumps, by the Nelder-Mead method.

    It starts at the best multiple of the Gaussian bandwidths, and adds to `objective.candidates`.
    """

    def compute_rounded_value(t: Floats) -> float:
        # Where the score is flat, rounding error must not decide the direction.
        return round(objective.compute_value(t), 10)

    multiples = [objective.to_coordinates(gaussian_h * 2 ** (k / 3)) for k in range(1, 13)]
    starts = [objective.min_t, *multiples]
    values = [compute_rounded_value(t) for t in starts]
    if not min(values) < np.inf:
        return
    t, d = starts[np.argmin(values)], len(gaussian_h)
    bounds = Bounds(objective.min_t, objective.max_t)
    for simplex_size in (0.4, 0.2):  # A second simplex escapes a kink on which the first stalled.
        simplex = t + simplex_size * np.eye(d + 1, d, -1)
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 2e-4, "maxfev": 40 * d}
        t = minimize(
            compute_rounded_value, t, method="Nelder-Mead", bounds=bounds, options=options
        ).x


def search_bandwidths(
    smoother: SurfaceSmoother, y: Floats, criterion: str, statistics: CurveStatistics
) -> list[Candidate]:
    """Minimise the loss, and return every candidate, from the smoothest to the roughest."""
    check_kernel_evaluations(_TYPICAL_EVALUATION_COUNT * len(y) ** 2, JOB_SIZE_ADVICE)
    objective = Objective(smoother, y, criterion, statistics)
    if smoother.kernel == "gaussian":
        _minimise_smooth(objective)
    else:
        gaussian = SurfaceSmoother(smoother.design, "gaussian", smoother.degree)
        pilot = Objective(gaussian, y, criterion, statistics)
        gaussian_h = pilot.to_bandwidths(_minimise_smooth(pilot))
        _minimise_nonsmooth(objective, gaussian_h[smoother.varying])
    return sorted(objective.candidates.values(), key=lambda candidate: -np.log(candidate.h).sum())
