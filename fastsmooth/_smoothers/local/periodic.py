"""Periodic local polynomials: the fit to the rows repeated in every cycle.

Most windows have a radius under one period, so they hold no periodic image of their own row. The
ordinary sums then apply, to rows padded with the neighbouring cycles. Wider Gaussian windows are
summed by `wide_gaussian`.
"""

import math
from functools import partial

import numpy as np

from ..._data.curves import Design, Points
from ..._data.periodic import wrap_points
from ..._runtime.jit import Floats, Ints
from ..._runtime.memoize import cache_last_call
from ..._select.binning import Bins
from ..._select.leave_one_out import RowResults, ScoreTerms
from ..._select.search import Scorer
from ..method import Curve, Smoother
from .kernels.fourier import MIN_FOURIER_BANDWIDTH
from .kernels.padding import measure_padding, pad_rows
from .kernels.radii import SPAN_TOLERANCE
from .kernels.robustness import reweight_curves
from .kernels.windows import LocalModel
from .smoother import LocalSmoother
from .wide_gaussian import WideGaussian

MAX_PERIODIC_SPAN = 2.0  # At this span, the radius is one period.


class PaddedCurves:
    """A design that is extended by `margin` into the neighbouring cycles, and its smoother."""

    def __init__(self, design: Design, model: LocalModel, period: float, margin: float) -> None:
        self.margin, self._bounds = margin, design.bounds
        self._padding = padding = measure_padding(design, margin)
        x = pad_rows(design.x, design.bounds, padding, shift=period)
        self.design = Design(x, pad_rows(design.w, design.bounds, padding), padding.bounds)
        self.smoother = LocalSmoother(self.design, model, padding.unique_ranges)

    @cache_last_call
    def pad_values(self, y: Floats) -> Floats:
        return pad_rows(y, self._bounds, self._padding)

    def get_original_indices(self) -> Ints | slice:
        """Return the indices of the original rows among the padded rows."""
        bounds = self._bounds
        starts = self.design.bounds[:-1] + self._padding.rows_before
        if len(starts) == 1:
            return slice(starts[0], starts[0] + bounds[1])
        return np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(np.diff(bounds))


class PeriodicLocal(Smoother):
    """A local polynomial in a periodic x. Evaluation points may lie in any cycle."""

    def __init__(self, design: Design, model: LocalModel, period: float) -> None:
        self.design, self.model, self.period = design, model, period
        self._wide = WideGaussian(design, model.degree, period)
        self._wide_threshold = MIN_FOURIER_BANDWIDTH * period if model.kernel.gaussian else np.inf
        self._padded: PaddedCurves | None = None

    def _compute_margin(self, smoothing: Floats) -> float:
        """Return the width of padding that all windows need, for one smoothing value per curve."""
        x, _, bounds = self.design
        radii = smoothing
        if self.model.uses_span:
            first, last = bounds[:-1], bounds[1:] - 1
            counts = (smoothing * (last - first) + 3).astype(np.intp)
            if np.count_nonzero(counts > last - first):
                return self.period
            radii = np.maximum(x[first + counts] - x[first], x[last] - x[last - counts])
        # For a Gaussian, `fit_directly` looks this far past the nearest x for its Newton nodes.
        factor = 10 * math.sqrt(self.model.degree + 2) if self.model.kernel.gaussian else 1.001
        return min(factor * radii.item(radii.argmax()), self.period)

    def _get_padded(self, margin: float) -> PaddedCurves:
        if self._padded is None or self._padded.margin != margin:
            self._padded = PaddedCurves(self.design, self.model, self.period, margin)
        return self._padded

    def _pad_for_fit(self, smoothing: Floats) -> tuple[PaddedCurves, Floats]:
        """Return the padded curves for one smoothing value each, and those values converted."""
        padded = self._get_padded(self._compute_margin(smoothing))
        return padded, self._convert_smoothing(smoothing[:, None], self.design, padded)[:, 0]

    def _convert_smoothing(self, smoothing: Floats, rows: Design, padded: PaddedCurves) -> Floats:
        """Convert (curves, m) smoothing values for the padded `rows`. A wide Gaussian gets NaN."""
        if self.model.uses_span:  # A window holds the same number of rows, out of a larger total.
            bounds, padded_bounds = rows.bounds[:, None], padded.design.bounds[:, None]
            span = np.minimum(smoothing, MAX_PERIODIC_SPAN)
            window_size = np.floor((bounds[1:] - bounds[:-1]) * span + SPAN_TOLERANCE)
            return window_size / (padded_bounds[1:] - padded_bounds[:-1])
        if self.model.kernel.gaussian:
            return np.where(smoothing > self._wide_threshold, np.nan, smoothing)
        # A compact window must exclude the periodic images of its own row.
        return np.minimum(smoothing, self.period * (1 - 1e-12))

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        padded = self._get_padded(self.period)
        converted = self._convert_smoothing(candidates, self.design, padded)
        sums = padded.smoother.score_candidates(padded.pad_values(y), converted)
        return self._add_wide_sums(sums, y, candidates, 0.0)

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        """Score on bins. A wide Gaussian leaves out whole bins, which has a negligible effect."""
        _, y, _, bounds = bins.curves
        model, period = self.model, self.period
        padded = PaddedCurves(self.design, model, period, period)
        padded_rows = PaddedCurves(bins.rows, model, period, period) if model.uses_span else padded
        scatter = np.array([padded.pad_values(part) for part in bins.scatter])
        curves = padded.design.with_y(padded.pad_values(y))
        score_padded = padded.smoother.make_bin_scorer(Bins(curves, scatter, padded_rows.design))

        row_counts, squares = np.add.reduceat(bins.scatter, bounds[:-1], axis=1)
        terms = ScoreTerms(squares, squares, 0 * row_counts, row_counts - np.diff(bounds))
        within_bin_sums = np.column_stack(terms)[:, None]

        def score_bins(candidates: Floats) -> Floats:
            sums = score_padded(self._convert_smoothing(candidates, bins.rows, padded_rows))
            return self._add_wide_sums(sums, y, candidates, within_bin_sums)

        return score_bins

    def _add_wide_sums(
        self, sums: Floats, y: Floats, candidates: Floats, within_bin_sums: Floats | float
    ) -> Floats:
        """Fill in the score sums of the wide Gaussian candidates, which are zero in `sums`."""
        is_wide = candidates > self._wide_threshold
        if np.count_nonzero(is_wide):
            wide_sums = self._wide.score_candidates(y, np.where(is_wide, candidates, np.nan))
            sums += (wide_sums + within_bin_sums) * is_wide[..., None]
        return sums

    def solve(self, y: Floats, smoothing: Floats) -> RowResults:
        is_wide = smoothing > self._wide_threshold
        wide_count = np.count_nonzero(is_wide)
        if wide_count == len(is_wide):
            return self._wide.solve(y, smoothing)
        padded, converted = self._pad_for_fit(smoothing)
        padded_results = padded.smoother.solve(padded.pad_values(y), converted)
        original = padded.get_original_indices()
        results = RowResults._make(values[original] for values in padded_results)
        if wide_count:
            wide_results = self._wide.solve(y, np.where(is_wide, smoothing, np.nan))
            is_wide_row = is_wide.repeat(np.diff(self.design.bounds))
            return RowResults(*np.where(is_wide_row, wide_results, results))
        return results

    def refit_robustly(self, y: Floats, smoothing: Floats, refit_count: int) -> Smoother:
        smoother, (x, w, bounds) = self, self.design
        for _ in range(refit_count):
            weights = np.empty(len(w))
            reweight_curves(y, w, smoother.compute_residuals(y, smoothing), bounds, weights)
            smoother = PeriodicLocal(Design(x, weights, bounds), self.model, self.period)
        return smoother

    def make_curve(self, y: Floats, smoothing: Floats) -> Curve:
        return partial(self._fit_points, y, smoothing)

    def _fit_points(self, y: Floats, smoothing: Floats, points: Points, deriv: int) -> Floats:
        is_wide = smoothing > self._wide_threshold
        values = np.empty(len(points.z))
        if not is_wide.all():
            padded, converted = self._pad_for_fit(smoothing)
            z, order = wrap_points(points, self.design, self.period)
            values[order] = padded.smoother.make_curve(padded.pad_values(y), converted)(z, deriv)
        if is_wide.any():
            curve = self._wide.make_curve(y, np.where(is_wide, smoothing, np.nan))
            return np.where(is_wide.repeat(np.diff(points.bounds)), curve(points, deriv), values)
        return values

    def compute_variance(
        self, noise: Floats, smoothing: Floats, points: Points, deriv: int
    ) -> Floats:
        """A row's periodic images share its noise, so a compact radius must be ≤ period/2."""
        if smoothing.item() > self._wide_threshold:
            return self._wide.compute_variance(noise, smoothing, points, deriv)
        padded, converted = self._pad_for_fit(smoothing)
        z, order = wrap_points(points, self.design, self.period)
        variances = np.empty(len(order))
        padded_noise = padded.pad_values(noise)
        variances[order] = padded.smoother.compute_variance(padded_noise, converted, z, deriv)
        return variances
