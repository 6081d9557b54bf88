"""Local polynomial fits on several predictors, at given bandwidths."""

import math
from collections.abc import Callable

import numpy as np

from ..._data.curves import Design, Points
from ..._runtime import threads
from ..._runtime.jit import Floats, Ints, entry_point
from ..._runtime.lanes import WIDTH
from ..._select.leave_one_out import SUM_COUNT, RowResults
from ..local.kernels.weights import KERNELS
from ..local.smoother import check_kernel_evaluations
from ..method import Curve, Smoother
from .kernels import sums
from .kernels.weights import TILE_SIZE, TrainingData

JOB_SIZE_ADVICE = "with several predictors every sum is direct, so use fewer rows or points"

_EMPTY = np.empty(0)
_MAX_LENGTH = 1e60  # Lengths are clipped to keep their fourth powers finite.
# A Gaussian is truncated at 2⁻⁴⁷ ≈ 1e-14 of the smallest weight. Each degree adds more bits,
# because it may depend on rows with far smaller weights than those that determine the last.
_TRUNCATION_BITS, _TRUNCATION_BITS_PER_DEGREE = 47, 45


def _pad_to_lanes(indices: Ints) -> Ints:
    """Repeat the last index until the length is a multiple of WIDTH."""
    return np.concatenate([indices, indices[-1:].repeat(-len(indices) % WIDTH)])


def _compute_bounding_boxes(columns: Floats) -> Floats:
    """Return the minimum and maximum of (d, n) `columns` in each tile, as (tiles, d, 2)."""
    starts = np.arange(0, columns.shape[1], TILE_SIZE)
    boxes = np.empty((len(starts), len(columns), 2))
    for side, extreme in enumerate((np.minimum, np.maximum)):
        boxes[:, :, side] = extreme.reduceat(columns, starts, axis=1).T
    return boxes


@entry_point
def _fill_lengths(h: Floats, varying: Ints, sorted_columns: Floats, lengths: Floats) -> None:
    """Write the clipped bandwidths and the basis scales, min(h, range), to `lengths`."""
    for k in range(len(varying)):
        lengths[0, k] = min(max(h[varying[k]], 1 / _MAX_LENGTH), _MAX_LENGTH)
        lengths[1, k] = min(lengths[0, k], sorted_columns[k, -1] - sorted_columns[k, 0])


class SurfaceSmoother(Smoother):
    """One surface, whose smoothing is d bandwidths `h`.

    The design's x is (n, d), in any order, and its weights are positive. Constant columns are
    ignored, also in evaluation points. At least one column must vary.
    """

    def __init__(self, design: Design, kernel: str, degree: int) -> None:
        self.design, self.kernel, self.degree = design, kernel, degree
        x, w = design.x, design.w
        sorted_columns = np.sort(x.T)
        self.varying = np.flatnonzero(sorted_columns[:, 0] < sorted_columns[:, -1])
        self.sorted_columns = np.ascontiguousarray(sorted_columns[self.varying])

        columns = x.T[self.varying]
        codes = self._compute_morton_codes(columns)
        self._order = order = np.lexsort((w, *columns, codes))
        self._codes = codes[order]
        columns = columns.take(order, axis=1)

        bits = math.log2(w.sum()) - math.log2(w.min()) + _TRUNCATION_BITS
        self._training_data = TrainingData(
            x=columns,
            y=_EMPTY,
            w=w[order],
            boxes=_compute_bounding_boxes(columns),
            kernel=KERNELS[kernel],
            degree=degree,
            size=math.comb(len(columns) + degree, degree),
            truncation_bits=bits + _TRUNCATION_BITS_PER_DEGREE * degree,
        )

    def _compute_morton_codes(self, columns: Floats) -> Ints:
        """Return positions on a Z-order curve through the ranks, so units and outliers drop out."""
        d, n = self.sorted_columns.shape
        bits = min(n.bit_length() // d + 1, 63 // d)
        # Entry i is the integer i with d − 1 zeros inserted between its bits.
        dilated = sum((np.arange(1 << bits) >> bit & 1) << bit * d for bit in range(bits))
        codes = np.zeros(columns.shape[1], np.int64)
        for sorted_column, values in zip(self.sorted_columns, columns, strict=True):
            quantiles = sorted_column[np.arange(1, 1 << bits) * n >> bits]
            codes = codes << 1 | np.take(dilated, quantiles.searchsorted(values, "right"))
        return codes

    def make_scorer(
        self, y: Floats, stride: int = 1, *, with_gradient: bool = False
    ) -> Callable[[Floats], Floats]:
        """Return a function from h to `SurfaceJob.sums` over one row in every `stride`.

        Each call overwrites the last result. The derivatives in each log h are 0, unless
        `with_gradient` is set, which needs the Gaussian kernel.
        """
        mode = sums.SCORE_GRADIENT if with_gradient else sums.LEAVE_ONE_OUT
        data, job = self._make_row_job(mode, y, stride)
        return lambda h: self._run_job(data, job, h).sums

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        scorer = self.make_scorer(y)
        return np.array([[scorer(h)[:, 0].sum(axis=0) for h in candidates[0]]])

    def solve(self, y: Floats, smoothing: Floats) -> RowResults:
        job = self._run_job(*self._make_row_job(sums.LEAVE_ONE_OUT, y, stride=1), smoothing[0])
        errors, precisions = np.empty((2, len(y)))
        errors[self._order] = job.values[: len(y)]
        precisions[self._order] = job.precisions[: len(y)]
        return RowResults.from_left_out(errors, precisions, self.design.w)

    def make_curve(self, y: Floats, smoothing: Floats) -> Curve:
        return lambda points, deriv: self.evaluate(y, smoothing[0], points.z)

    def evaluate(self, y: Floats, h: Floats, points: Floats) -> Floats:
        """Return the surface at (m, d) points."""
        return self._fit_points(sums.VALUES, y, h, points)[0]

    def evaluate_with_norms(self, y: Floats, h: Floats, points: Floats) -> Floats:
        """Return the (2, m) values and their norms Σ|lⱼ|, where lⱼ is the weight of row j."""
        return self._fit_points(sums.VALUES_AND_NORMS, y, h, points)

    def sample_rows(self, max_count: int) -> Floats:
        """Return the x of rows that are spread evenly along the Z-order curve."""
        return self.design.x[self._order[:: math.ceil(len(self._order) / max_count)]]

    def compute_gradient(self, y: Floats, h: Floats, points: Floats) -> Floats:
        """Return the local polynomial's (d, m) slopes. They are 0 along a constant column."""
        slopes = np.zeros(points.shape[::-1])
        lengths = np.empty((2, len(self.varying)))
        _fill_lengths(np.ascontiguousarray(h), self.varying, self.sorted_columns, lengths)
        for axis, (k, scale) in enumerate(zip(self.varying, lengths[1], strict=True)):
            slopes[k] = self._fit_points(sums.VALUES, y, h, points, axis)[0] / scale
        slopes[:, np.isnan(slopes).any(axis=0)] = np.nan
        return slopes

    def compute_variance(
        self, noise: Floats, smoothing: Floats, points: Points, deriv: int
    ) -> Floats:
        return self._fit_points(sums.VARIANCES, noise, smoothing[0], points.z)[0]

    def _make_row_job(
        self, mode: int, y: Floats, stride: int
    ) -> tuple[TrainingData, sums.SurfaceJob]:
        data = self._training_data._replace(y=y[self._order])
        scored = np.arange(stride // 2, len(y), stride)
        rows = _pad_to_lanes(scored)
        w = data.w[rows]
        w[len(scored) :] = 0.0
        return data, _make_job(mode, data, data.x.take(rows, axis=1), rows, w=w)

    def _fit_points(
        self, mode: int, y: Floats, h: Floats, points: Floats, axis: int = -1
    ) -> Floats:
        """Return the (2, m) `values` and `precisions` of a `SurfaceJob` at `points`."""
        columns = points.T[self.varying].clip(-_MAX_LENGTH, _MAX_LENGTH)
        codes = self._compute_morton_codes(columns)
        order = _pad_to_lanes(codes.argsort())
        nearby_rows = self._codes[:-1].searchsorted(codes[order])
        data = self._training_data._replace(y=y[self._order])
        job = _make_job(mode, data, columns.take(order, axis=1), nearby_rows, axis=axis)
        self._run_job(data, job, h)
        results = np.empty((2, len(points)))
        results[0, order], results[1, order] = job.values, job.precisions
        return results

    def _run_job(self, data: TrainingData, job: sums.SurfaceJob, h: Floats) -> sums.SurfaceJob:
        (d, point_count), size = job.z.shape, data.size
        _fill_lengths(np.ascontiguousarray(h), self.varying, self.sorted_columns, job.lengths)
        seconds = point_count * (len(data.y) + size) * (20 + 3 * d + size * size) * 1e-10
        threads.run_tasks(sums.fit_groups, len(job.sums), seconds, data, job)
        return job


def _make_job(
    mode: int,
    data: TrainingData,
    z: Floats,
    nearby_rows: Ints,
    *,
    w: Floats = _EMPTY,
    axis: int = -1,
) -> sums.SurfaceJob:
    """Allocate a job, which can be run at any bandwidths."""
    (d, point_count), tile_count = z.shape, len(data.boxes)
    check_kernel_evaluations(point_count * len(data.y), JOB_SIZE_ADVICE)
    return sums.SurfaceJob(
        mode=mode,
        z=z,
        nearby_rows=nearby_rows.astype(np.float64),
        y=data.y[nearby_rows],
        w=w,
        lengths=np.empty((2, d)),
        axis=axis,
        values=np.empty(point_count),
        precisions=np.empty(point_count),
        sums=np.zeros((point_count // WIDTH, 1 + d, SUM_COUNT)),
        workspace=np.empty((threads.MAX_THREADS, sums.get_workspace_size(tile_count, data.size))),
        tile_starts=np.empty((threads.MAX_THREADS, tile_count + WIDTH), np.int64),
    )
