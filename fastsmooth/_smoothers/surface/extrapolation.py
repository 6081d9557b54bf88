"""A surface away from its rows; see `_results.extrapolation` for one predictor.

In an empty area inside the rows' bounding box, a local polynomial extrapolates from the few nearest
rows, whose weights lⱼ grow large and of both signs. A value can lie (Σ|lⱼ| − 1)/2 ranges of y
outside that range. Where this norm is large, the fit passes smoothly to twice the bandwidths.

Outside the box, a point z is anchored at c, the nearest point of the box. The slope along each
column k then decays over that column's own damping length τₖ:

    f(z) = f(c) + Σₖ ∂ₖf(c) · sign(zₖ − cₖ) · τₖ · (1 − exp(−|zₖ − cₖ|/τₖ))
"""

from functools import cached_property

import numpy as np

from ..._results.extrapolation import DAMPING_FACTOR, MAX_DAMPING_LENGTH
from ..._runtime.jit import Floats
from .smoother import SurfaceSmoother

_MAX_SAMPLE_SIZE = 256  # The root mean squares in τ are taken over this many rows.
# The doubled bandwidths take over between this norm and twice as much. On 18 real tables, the
# held-out squared error then falls by 2%, and the largest excursion from 20 ranges of y to 1.3.
# At 2, one table's error rises by 31%.
_MIN_WIDENING_NORM = 4.0


class ExtrapolatedSurface:
    """The surface of `y` at the bandwidths `h`, continued as the option `extrapolation` says."""

    def __init__(self, smoother: SurfaceSmoother, y: Floats, h: Floats, extrapolation: str) -> None:
        self._smoother, self._y, self._h, self._extrapolation = smoother, y, h, extrapolation
        self._is_damped = extrapolation == "damped" and smoother.degree > 0
        # The box is unbounded along a constant column, which the smoother ignores.
        self._box = np.full((2, len(h)), [[-np.inf], [np.inf]])
        self._box[:, smoother.varying] = smoother.sorted_columns[:, [0, -1]].T
        self._ranges = self._box[1] - self._box[0]
        # Finite differences over half a bandwidth resolve the surface, and skip a kernel's kinks.
        self._steps = np.minimum(h, self._ranges) / 2

    def clip_points(self, points: Floats) -> Floats:
        """Return the anchors of (m, d) points, or `points` itself if each is its own anchor."""
        if self._extrapolation == "model":
            return points
        anchors = np.minimum(np.maximum(points, self._box[0]), self._box[1])
        return anchors if np.count_nonzero(anchors != points) else points

    def measure_distances(self, points: Floats) -> Floats:
        """Return each point's largest distance from its anchor, in ranges of that column."""
        return (np.abs(points - self.clip_points(points)) / self._ranges).max(axis=1)

    def evaluate(self, points: Floats) -> Floats:
        """Return the values at (m, d) points."""
        anchors = self.clip_points(points)
        values = self._evaluate_model(anchors)
        if anchors is points:
            return values
        is_outside = (points != anchors).any(axis=1)
        if self._is_damped:
            offsets = (points - anchors)[is_outside]
            values[is_outside] += self._compute_change(anchors[is_outside], offsets)
        elif self._extrapolation == "nan":
            values[is_outside] = np.nan
        return values

    def compute_gradient(self, points: Floats) -> Floats:
        """Return the (d, m) slopes at (m, d) points."""
        anchors = self.clip_points(points)
        slopes = self._compute_model_gradient(anchors)
        if anchors is points:
            return slopes
        offsets = points - anchors
        is_outside = offsets.any(axis=1)
        if not self._is_damped:
            slopes[offsets.T != 0] *= 0.0
            slopes[:, is_outside] *= np.nan if self._extrapolation == "nan" else 1.0
            return slopes
        slopes *= np.exp(-np.abs(offsets) / self._damping_lengths).T
        # Along a column that is within its range, the anchor moves too, and its slopes change.
        for k in self._smoother.varying.tolist():
            rows = np.flatnonzero(is_outside & (offsets[:, k] == 0))
            if rows.size:
                step = self._get_step(k)
                before, after = ((anchors[rows] + s).clip(*self._box) for s in (-step, step))
                changes = [self._compute_change(z, offsets[rows]) for z in (before, after)]
                slopes[k, rows] += np.nan_to_num(changes[1] - changes[0]) / (after - before)[:, k]
        return slopes

    def _evaluate_model(self, points: Floats) -> Floats:
        return self._fit_stable_polynomial(self._h, points, as_gradient=False)

    def _compute_model_gradient(self, points: Floats) -> Floats:
        return self._fit_stable_polynomial(self._h, points, as_gradient=True)

    def _fit_stable_polynomial(self, h: Floats, points: Floats, *, as_gradient: bool) -> Floats:
        """Return the (m,) values or (d, m) slopes, with `h` doubled until the norm is small."""
        smoother, y = self._smoother, self._y
        is_global = (h >= self._ranges)[smoother.varying].all()
        if is_global or self._extrapolation == "model" or not smoother.degree:
            return (smoother.compute_gradient if as_gradient else smoother.evaluate)(y, h, points)
        values, norms = smoother.evaluate_with_norms(y, h, points)
        result = smoother.compute_gradient(y, h, points) if as_gradient else values
        if (norms > _MIN_WIDENING_NORM).any():
            indices = np.flatnonzero(norms > self._norm_limit)
            if indices.size:
                fractions = np.minimum(np.log2(norms[indices] / self._norm_limit), 1.0)
                wider = self._fit_stable_polynomial(2 * h, points[indices], as_gradient=as_gradient)
                result[..., indices] = (1 - fractions) * result[..., indices] + fractions * wider
        return result

    @cached_property
    def _norm_limit(self) -> float:
        """The limit is at least every row's norm, so that the surface has the fitted values."""
        norms = self._smoother.evaluate_with_norms(self._y, self._h, self._smoother.design.x)[1]
        return norms.max(initial=_MIN_WIDENING_NORM)

    def _get_step(self, column: int) -> Floats:
        """Return the (d,) displacement of a finite difference along `column`."""
        return np.where(np.arange(len(self._steps)) == column, self._steps, 0.0)

    def _compute_change(self, anchors: Floats, offsets: Floats) -> Floats:
        """Return the sum in the formula, at (m, d) `offsets` from the `anchors`."""
        tau = self._damping_lengths
        distances = np.copysign(tau * np.expm1(-np.abs(offsets) / tau), offsets)
        return (self._compute_model_gradient(anchors).T * distances).sum(axis=1)

    @cached_property
    def _damping_lengths(self) -> Floats:
        """Each column's τ, from central differences near a sample of the rows."""
        rows = self._smoother.sample_rows(_MAX_SAMPLE_SIZE)
        lengths = np.full(rows.shape[1], MAX_DAMPING_LENGTH)
        for k in self._smoother.varying.tolist():
            step = self._get_step(k)
            centres = rows.clip(self._box[0] + step, self._box[1] - step)
            stencil = np.concatenate([centres - step, centres, centres + step])
            values = self._evaluate_model(stencil).reshape(3, -1)
            before, centre, after = values[:, np.isfinite(values).all(axis=0)]
            first = np.linalg.norm(after - before) / 2
            second = np.linalg.norm(after - 2 * centre + before)
            if first > 0 and second > 0:
                lengths[k] = min(DAMPING_FACTOR * step[k] * first / second, MAX_DAMPING_LENGTH)
        return lengths
