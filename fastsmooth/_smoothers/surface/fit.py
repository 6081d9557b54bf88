"""Kernel regression on several predictors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._data.curves import Design
from ..._data.sample import Sample
from ..._data.standardise import standardise_sample
from ..._data.units import Predictors, Units
from ..._runtime.jit import Floats
from ..._runtime.threads import show_progress
from ..._select.criteria import DF_PENALTY, compute_losses, loss_to_score
from ..._select.search import SearchResult, check_finite_score
from ..._select.selection import Selection
from ..bands import Band, Bands, merge_duplicate_rows
from ..local.polynomial import KernelFit, LocalPolynomial
from ..local.smoother import check_kernel_evaluations
from ..smooth_fit import BandRows
from . import bandwidths, screen
from .band import SurfaceBand
from .extrapolation import ExtrapolatedSurface
from .kernels.weights import MAX_PREDICTORS
from .search import search_bandwidths
from .smoother import JOB_SIZE_ADVICE, SurfaceSmoother

MAX_DEGREE = 2
# A polynomial that the rows cannot determine falls back to a lower degree. With more coefficients
# than this, which is a quadratic in ten columns, finding that out at each row can take minutes.
_MAX_UNDETERMINED_SIZE = 66
_COMPACT_KERNEL_SD = 0.4  # The compact kernels' standard deviations are 0.33 to 0.58 radii.


@dataclass(frozen=True, kw_only=True, eq=False)
class Surface(LocalPolynomial):
    """Kernel regression whose smoothing is a vector, with a bandwidth for each column."""

    @classmethod
    def read_given(cls, value: Any, predictors: Predictors) -> Floats:
        return bandwidths.encode_bandwidth(predictors, value)

    @classmethod
    def read_candidates(cls, value: Any, predictors: Predictors) -> Floats:
        return bandwidths.encode_candidates(predictors, value)

    def decode(self, values: Floats, predictors: Predictors, units: Units) -> Any:
        return bandwidths.decode_bandwidths(predictors, values)

    def check_deriv(self, deriv: int) -> None:
        if deriv:
            raise ValueError(
                f"deriv={deriv} is ambiguous with several predictors; "
                "call gradient(x_new) for the partial derivatives"
            )

    def make_smoother(self, design: Design) -> SurfaceSmoother:
        return SurfaceSmoother(design, self.kernel, self.degree)


class SurfaceFit(KernelFit):
    """A kernel regression on several predictors. See `Fit` for the members that all fits share.

    Attributes
    ----------
    bandwidth : ndarray, shape (d,)
        One for each column: numbers, timedeltas, or objects where the columns hold both kinds.
    kernel : str
    degree : int
    """

    _smoother: SurfaceSmoother
    _needs_sorted_points, _is_multivariate = False, True

    def gradient(self, x_new: ArrayLike | None = None) -> Floats:
        """The partial derivatives at new points: the slopes of the local polynomial there.

        Parameters
        ----------
        x_new : array_like, shape (m, d) or (d,), optional
            As for `predict`.

        Returns
        -------
        ndarray, shape (m, d) or (d,)
            In the order of the fitted columns. Along a column of times, it is per second. Away
            from the rows, it follows `extrapolation`.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> x = np.random.default_rng(0).random((100, 2))
        >>> fit = fs.local_polynomial(x, x[:, 0] * x[:, 1], degree=2, bandwidth=0.2)
        >>> print(fit.gradient([0.25, 0.5]).round(9))
        [0.5  0.25]
        """
        if not self.degree:
            raise ValueError(
                "gradient needs a local polynomial of degree 1 or more, but this fit has degree 0"
            )
        predictors = self._sample.predictors
        points, shape = self._encode_points(x_new)
        slopes = self._evaluate_unsorted(lambda z, _: self._surface.compute_gradient(z), points)
        return (slopes.T / [axis.unit for axis in predictors.axes]).reshape(*shape, len(slopes))

    @cached_property
    def _surface(self) -> ExtrapolatedSurface:
        y, h = self._sample.y, self._values[0]
        return ExtrapolatedSurface(self._smoother, y, h, self.extrapolation)

    def _evaluate_curve(self, points: Floats, deriv: int) -> Floats:
        return self._surface.evaluate(points)

    def _clip_points(self, points: Floats) -> Floats:
        return self._surface.clip_points(points)

    _get_anchors = _clip_points

    def _compute_band(self, points: Floats, deriv: int, fitted: Floats) -> Band:
        """Far from the rows, the sandwich error falls to that of the nearest row alone.

        So the error has a floor, which reaches half the range of y at one range of x from the box.
        """
        band = super()._compute_band(points, deriv, fitted)
        floor = np.minimum(self._surface.measure_distances(points), 1) * np.ptp(self._sample.y) / 2
        return band._replace(error=np.maximum(band.error, floor))

    def _get_settings(self) -> dict[str, Any]:
        named = dict(zip(self._sample.column_names, self.bandwidth, strict=True))
        return super()._get_settings() | {"bandwidth": named}

    @cached_property
    def _band_rows(self) -> BandRows:
        return BandRows(*merge_duplicate_rows(self._sample.curves, screen.merge_surface_duplicates))

    @cached_property
    def _bands(self) -> Bands:
        rows, precision, _ = self._band_rows
        h = self._values * (1.0 if self.kernel == "gaussian" else _COMPACT_KERNEL_SD)
        return SurfaceBand(rows, precision, h, self.degree)


def _select_bandwidths(
    method: Surface, smoother: SurfaceSmoother, sample: Sample, units: Floats
) -> tuple[Floats, Selection]:
    """Return the best of the user's candidates or of a search, and the record of that choice."""
    criterion = method.criterion
    rows = all_rows = sample.curves
    if criterion == "auto":
        rows = screen.merge_surface_duplicates(rows)
        drop_isolated = method.is_sensitive_to_isolated_rows
        rows = screen.drop_influential_surface_rows(rows, drop_isolated=drop_isolated)
    if rows is not all_rows:
        smoother = method.make_smoother(rows.design)
    statistics = screen.compute_response_statistics(rows)
    statistics["df_penalty"] = DF_PENALTY * method.extrapolates

    if method.candidates is None:
        searched = search_bandwidths(smoother, rows.y, criterion, statistics)
        candidates, losses, boundary_flags = map(np.array, zip(*searched, strict=True))
        best = np.argmax(losses <= losses.min() * (1 + 1e-12))  # The smoothest wins a tie.
        at_boundary = bool(boundary_flags[best])
    else:
        candidates = method.candidates / units
        check_kernel_evaluations(float(len(candidates)) * len(rows.y) ** 2, JOB_SIZE_ADVICE)
        sums = smoother.score_candidates(rows.y, candidates[None])
        losses = compute_losses(criterion, sums, statistics)[0]
        best = losses.argmin()
        at_boundary = _is_at_boundary(candidates[best], candidates[losses < np.inf])

    result = SearchResult(
        candidates[None], losses[None], np.array([best]), np.empty(1), np.empty((1, 0))
    )
    check_finite_score(result, "bandwidth", criterion, given=method.candidates is not None)
    table = bandwidths.decode_bandwidths(sample.predictors, candidates)
    scores = loss_to_score(criterion, losses)
    selection = Selection("bandwidth", criterion, table, scores, int(best), at_boundary)
    return candidates[best], selection


def _is_at_boundary(h: Floats, candidates: Floats) -> bool:
    """Return whether `h` is extreme in a column in which `candidates` vary, or none varies."""
    has_smaller, has_larger = (candidates < h).any(axis=0), (candidates > h).any(axis=0)
    return bool((has_smaller != has_larger).any() or not has_smaller.any())


def check_surface_options(method: LocalPolynomial, d: int) -> None:
    """Raise ValueError if a fit on `d` columns does not support the method's options."""
    if d > MAX_PREDICTORS:
        raise ValueError(
            f"x has {d} columns, but a kernel fit takes at most {MAX_PREDICTORS} predictors; "
            "pass fewer columns, or use linear_regression"
        )
    if method.degree > MAX_DEGREE:
        raise ValueError(
            f"degree must be from 0 to {MAX_DEGREE} with several predictors, not {method.degree}"
        )
    if method.df is not None or method.correlation:
        name = "correlation" if method.correlation else "df"
        raise ValueError(f"{name} needs a single predictor, but x has {d} columns; leave it out")


def _check_determined(degree: int, column_count: int, row_count: int) -> None:
    """Raise ValueError if a large polynomial has more coefficients than there are rows."""
    size = math.comb(column_count + degree, degree)
    if size > max(row_count, _MAX_UNDETERMINED_SIZE):
        raise ValueError(
            f"degree={degree} in {column_count} columns of x has {size} coefficients, which "
            f"{row_count} rows cannot determine; pass degree={degree - 1}, or fewer columns"
        )


def fit_surface(method: Surface, sample: Sample, *, progress: bool) -> SurfaceFit:
    """Fit a sample of two or more columns."""
    sample = standardise_sample(sample)
    check_surface_options(method, sample.x.shape[1])
    units = np.array([axis.unit for axis in sample.predictors.axes])
    smoother = method.make_smoother(sample.curves.design)
    _check_determined(method.degree, len(smoother.varying), len(sample.y))
    if method.fixed_smoothing is not None:
        return SurfaceFit.from_smoother(
            method, sample, method.fixed_smoothing[None] / units, None, smoother
        )
    with show_progress(show=progress):
        h, selection = _select_bandwidths(method, smoother, sample, units)
    return SurfaceFit.from_smoother(method, sample, h[None], selection, smoother)
