"""Local polynomial fits to a batch of sorted curves, at given bandwidths or spans."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._data.curves import Design, Points, mark_unique_x
from ..._runtime import threads
from ..._runtime.jit import Floats, Ints
from ..._runtime.lanes import WIDTH
from ..._select.binning import Bins
from ..._select.leave_one_out import SUM_COUNT, RowResults
from ..._select.search import Scorer
from ..method import Curve, Smoother
from .kernels.pairwise import MAX_PAIRWISE_DEGREE
from .kernels.tasks import BLOCK_BITS, BLOCK_ROW_COUNT, BLOCK_SIZE, get_worker
from .kernels.windows import LocalModel

_NO_VALUES, _NO_TABLE, _NO_SUMS = np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0))
_NO_RANGES = np.empty((0, 0), np.int64)
_RESULT_COUNT = len(RowResults._fields)
_MAX_KERNEL_EVALUATIONS = 1e13

# Ctrl-C waits for the current task, so these limits on the number of unique x keep tasks short.
_MAX_PAIRWISE_SIZE = 20_000  # A pairwise task is a whole curve.
_MAX_SIZE_FOR_FULL_CHUNKS = 50_000  # Direct sums over a longer curve use short chunks.
_SHORT_CHUNK_BITS, _WHOLE_CURVE_BITS = 6, 48

# These rough costs decide whether a job is worth several threads.
_SECONDS_PER_FIT, _SECONDS_PER_VARIANCE, _SECONDS_PER_KERNEL_EVALUATION = 3e-8, 2e-6, 1e-9
_SECONDS_PER_POOLED_ROW = 1e-8
_MAX_SINGLE_CALL_SECONDS = 5e-4  # One call runs all the stages of a job that is this short.


def check_kernel_evaluations(count: float, advice: str) -> None:
    """Raise ValueError if a direct sum of `count` kernel evaluations would run for hours."""
    if count > _MAX_KERNEL_EVALUATIONS:
        raise ValueError(
            f"this job needs about {count:.0e} kernel evaluations, and the limit for the direct "
            f"sum is {_MAX_KERNEL_EVALUATIONS:.0e}; {advice}"
        )


class LocalSmoother(Smoother):
    """A local polynomial whose smoothing is a bandwidth, or a span if `model.uses_span`.

    `scored_ranges` holds the start and stop of the unique x that each curve fits as rows.
    """

    # Each cache holds its arguments, which are matched by identity, and then its result.
    _pooled: tuple[Any, Any] = None, None  # y, and the fields of its `UniqueX`
    _solved: tuple[Any, Any, Any] = None, None, None  # y, the smoothing, and the last refit's rows

    def __init__(self, design: Design, model: LocalModel, scored_ranges: Ints = _NO_RANGES) -> None:
        self.design, self.model, self._scored_ranges = design, model, scored_ranges

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        return self._run_job(y, candidates, _NO_TABLE)

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        rows = bins.rows.x, bins.rows.bounds, bins.scatter
        return partial(self._run_job, bins.curves.y, results=_NO_TABLE, rows=rows)

    def solve(self, y: Floats, smoothing: Floats) -> RowResults:
        solved_y, solved_smoothing, results = self._solved
        if y is not solved_y or smoothing is not solved_smoothing:
            results = np.empty((_RESULT_COUNT, len(y)))
            self._run_job(y, smoothing[:, None], results)
        return RowResults(results[0], results[1], results[2], results[3])

    def refit_robustly(self, y: Floats, smoothing: Floats, refit_count: int) -> Smoother:
        x, w, bounds = self.design
        robust = LocalSmoother(Design(x, w.copy(), bounds), self.model)
        results = np.empty((_RESULT_COUNT, len(y)))
        robust._run_job(y, smoothing[:, None], results, prior_weights=w, refit_count=refit_count)
        robust._solved = y, smoothing, results
        return robust

    def make_curve(self, y: Floats, smoothing: Floats) -> Curve:
        return lambda points, deriv: self.evaluate(y, smoothing, points, deriv)[0]

    def evaluate(self, y: Floats, smoothing: Floats, points: Points, deriv: int) -> Floats:
        """Return the values at `points` and their precisions, as two rows.

        An empty window gives NaN, and a rank-deficient one has precision 0.
        """
        results = np.empty((2, len(points.z)))
        self._run_job(y, smoothing[:, None], results, points=points, deriv=deriv)
        return results

    def compute_variance(
        self, noise: Floats, smoothing: Floats, points: Points, deriv: int
    ) -> Floats:
        results, y = np.empty((2, len(points.z))), self.design.w * noise
        self._run_job(y, smoothing[:, None], results, points=points, deriv=deriv, variance=True)
        return results[0]

    def _run_job(
        self,
        y: Floats,
        smoothing: Floats,
        results: Floats,
        *,
        points: Points | None = None,
        deriv: int = 0,
        variance: bool = False,
        rows: tuple[Floats, Ints, Floats] | None = None,
        prior_weights: Floats = _NO_VALUES,
        refit_count: int = 0,
    ) -> Floats:
        """Run a `LocalJob`, which leaves out the rows if there are no `points`.

        It fills `results`, or returns the score sums if that is `_NO_TABLE`.
        """
        (x, w, bounds), model, leave_out = self.design, self.model, points is None
        (_, a, b), degree, cutoff, _, direct, _, _, _ = model
        curve_count, candidate_count = smoothing.shape
        z, point_bounds = points or (_NO_VALUES, bounds)
        point_count = len(x if leave_out else z)
        fit_count = candidate_count * point_count
        seconds = fit_count * (_SECONDS_PER_VARIANCE if variance else _SECONDS_PER_FIT)
        bits, is_pairwise = BLOCK_BITS, False
        shape = BLOCK_ROW_COUNT, min(point_count, BLOCK_SIZE) + WIDTH
        if direct:
            evaluation_count = self._count_evaluations(fit_count, smoothing)
            seconds += evaluation_count * _SECONDS_PER_KERNEL_EVALUATION
            if is_pairwise := leave_out and self._can_sum_pairwise():
                bits = _WHOLE_CURVE_BITS
                shape = BLOCK_ROW_COUNT + 3 * degree + 2, self._max_unique_count + WIDTH
            elif self._max_unique_count > _MAX_SIZE_FOR_FULL_CHUNKS:
                bits = _SHORT_CHUNK_BITS
        seconds *= degree or 1

        chunk_count = curve_count + (point_count >> bits)
        is_scoring = results is _NO_TABLE
        sums = np.empty((chunk_count, candidate_count, SUM_COUNT)) if is_scoring else _NO_SUMS
        (pooled_y, unique), first_task = self._pooled, curve_count  # This skips the pooling.
        if y is not pooled_y:
            unique, first_task = (np.empty((4, 2 * len(x))), np.empty((curve_count, 3))), 0
        ranges = self._scored_ranges if leave_out else _NO_RANGES
        fields = (
            (x, y, w, bounds),
            rows or (x, bounds, _NO_TABLE),
            unique,
            (z, point_bounds, ranges, bits, smoothing, results, sums, prior_weights),
            (a, b, degree, cutoff, direct, leave_out, deriv, variance),
        )

        # Each stage needs the results of the one before, so threads can share only one at a time.
        worker = get_worker(model, is_pairwise=is_pairwise)
        fit_task_count = chunk_count * candidate_count
        pass_length = curve_count + fit_task_count
        stop, pool_seconds = (1 + refit_count) * pass_length, len(x) * _SECONDS_PER_POOLED_ROW
        if (1 + refit_count) * (seconds + pool_seconds) <= _MAX_SINGLE_CALL_SECONDS:
            workspace = np.empty((1, *shape))
            threads.run_tasks(worker, stop - first_task, 0.0, first_task, fields, workspace)
        else:
            args = fields, np.empty((min(fit_task_count, threads.MAX_THREADS), *shape))
            for start in range(0, stop, pass_length):
                if start >= first_task:
                    threads.run_tasks(worker, curve_count, pool_seconds, start, *args)
                threads.run_tasks(worker, fit_task_count, seconds, start + curve_count, *args)
        if not variance:
            self._pooled = y, unique
        if is_scoring and chunk_count > curve_count:
            return np.add.reduceat(sums, np.arange(curve_count) + (bounds[:-1] >> bits))
        return sums

    @cached_property
    def _max_unique_count(self) -> int:
        return int(np.add.reduceat(mark_unique_x(self.design), self.design.bounds[:-1]).max())

    def _can_sum_pairwise(self) -> bool:
        model = self.model
        is_supported = model.kernel.gaussian and model.degree <= MAX_PAIRWISE_DEGREE
        is_whole = not (model.cutoff or self._scored_ranges.size)
        return is_supported and is_whole and self._max_unique_count <= _MAX_PAIRWISE_SIZE

    def _count_evaluations(self, fit_count: int, smoothing: Floats) -> int:
        """Bound the kernel evaluations of direct sums, and raise if they would run for hours."""
        max_evaluations = fit_count * self._max_unique_count
        if max_evaluations > _MAX_KERNEL_EVALUATIONS:
            # Up to 1,000 of the first curve's windows give the mean number of unique x in one.
            x = np.unique(self.design.x[: self.design.bounds[1]])
            z = x[:: len(x) // 1000 + 1, None]
            radius = np.nan_to_num(smoothing[0]) * (10 if self.model.kernel.gaussian else 1)
            window_size = float(np.mean(x.searchsorted(z + radius) - x.searchsorted(z - radius)))
            advice = "use algorithm='auto', which is exact too"
            check_kernel_evaluations(fit_count * window_size, advice)
        return max_evaluations
