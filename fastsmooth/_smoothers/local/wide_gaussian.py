"""Periodic Gaussian local polynomials whose windows cover many cycles. See `kernels.fourier`."""

import math
from functools import cached_property

import numpy as np

from ..._data.curves import Design, Points
from ..._runtime import threads
from ..._runtime.jit import Floats, Ints
from ..._runtime.memoize import cache_last_call
from ..._select.leave_one_out import SUM_COUNT, RowResults
from ..method import Curve, Smoother
from .kernels.fourier import HARMONIC_COUNT, Angles, fill_harmonics, fit_points, fit_rows

_SECONDS_PER_COEFFICIENT = 2e-8  # for each row and candidate


def _compute_harmonics(rows: Angles, values: Floats, count: int = HARMONIC_COUNT) -> Floats:
    """Return Σ values·exp(ijθ) for j < count, with shape (curves, count, 2)."""
    harmonics = np.empty((len(rows.bounds) - 1, count, 2))
    fill_harmonics(rows, values, harmonics)
    return harmonics


class WideGaussian(Smoother):
    """A smoother by Fourier series. A curve whose bandwidth `h` is NaN gets arbitrary results."""

    def __init__(self, design: Design, degree: int, period: float) -> None:
        self.design, self.degree, self.period = design, degree, period

    def _compute_angles(self, x: Floats, bounds: Ints) -> Angles:
        angles = x * (2 * np.pi / self.period)
        return Angles(np.cos(angles), np.sin(angles), bounds)

    @cached_property
    def _row_angles(self) -> Angles:
        return self._compute_angles(self.design.x, self.design.bounds)

    @cache_last_call
    def _get_harmonics(self, y: Floats) -> Floats:
        """Return the harmonics of w and of w·y, with shape (curves, 2, HARMONIC_COUNT, 2)."""
        w = self.design.w
        return np.stack([_compute_harmonics(self._row_angles, w * v) for v in (1.0, y)], axis=1)

    def _fit_rows(self, y: Floats, candidates: Floats, table: Floats) -> Floats:
        sums = np.zeros((*candidates.shape, SUM_COUNT))
        seconds = len(y) * (self.degree + 1) * _SECONDS_PER_COEFFICIENT * candidates.shape[1]
        data = self._row_angles, y, self.design.w, self._get_harmonics(y)
        widths = candidates / self.period
        threads.run_tasks(fit_rows, widths.size, seconds, *data, widths, self.degree, sums, table)
        return sums

    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        return self._fit_rows(y, candidates, np.empty((0, 0)))

    def solve(self, y: Floats, h: Floats) -> RowResults:
        table = np.empty((len(RowResults._fields), len(y)))
        self._fit_rows(y, h[:, None], table)
        return RowResults(*table)

    def _fit_points(self, harmonics: Floats, h: Floats, points: Angles, deriv: int) -> Floats:
        coefficients = np.zeros(len(points.cos))
        fit_points(points, harmonics, h / self.period, self.degree, deriv, coefficients)
        return coefficients * (math.factorial(deriv) / h**deriv).repeat(np.diff(points.bounds))

    def make_curve(self, y: Floats, h: Floats) -> Curve:
        harmonics = self._get_harmonics(y)
        return lambda points, deriv: self._fit_points(
            harmonics, h, self._compute_angles(*points), deriv
        )

    def compute_variance(self, noise: Floats, h: Floats, points: Points, deriv: int) -> Floats:
        """Return Σ wᵢ²·noiseᵢ·ℓ(xᵢ)², where wᵢ·ℓ(xᵢ) is the weight of yᵢ in the fitted value.

        ℓ is a short Fourier series, and so is ℓ². A few equally spaced quadrature nodes, whose
        weights have the same harmonics as wᵢ²·noiseᵢ, therefore give the sum exactly.
        """
        w, rows = self.design.w, self._row_angles
        harmonic_count = 2 * HARMONIC_COUNT - 1
        node_count = 2 * harmonic_count - 1
        noise_harmonics = _compute_harmonics(rows, w * w * noise, harmonic_count)[0] @ [1, -1j]
        node_weights = np.fft.irfft(noise_harmonics, node_count)
        bounds = np.arange(node_count + 1)
        nodes = self._compute_angles(np.linspace(0, self.period, node_count + 1)[:-1], bounds)

        # ℓ at a node is the fit to a curve with the rows' weights and a unit impulse of w·y there.
        impulses = _compute_harmonics(nodes, np.ones(node_count))
        harmonics = np.stack(np.broadcast_arrays(_compute_harmonics(rows, w), impulses), axis=1)
        cos, sin, _ = self._compute_angles(*points)
        tiled = Angles(np.tile(cos, node_count), np.tile(sin, node_count), bounds * len(cos))
        ell = self._fit_points(np.ascontiguousarray(harmonics), h.repeat(node_count), tiled, deriv)
        return np.maximum(node_weights @ ell.reshape(node_count, len(cos)) ** 2, 0.0)
