"""The periodogram of a series' differences, and its ratio to a smooth background."""

from functools import cached_property

import numpy as np

from ..._runtime.jit import Floats
from .model import Series

TAPER_EFFICIENCY = 18 / 35  # Hann's taper leaves this fraction of the degrees of freedom.
_MAX_CELLS_PER_ROW = 8  # If x has longer gaps, only its densest stretch is used.
_OVERSAMPLING = 2
# The background is the median of blocks that span at least this many Fourier steps, and otherwise
# grow by this ratio.
_MIN_BLOCK_STEPS, _BLOCK_GROWTH = 10, 1.4
# Power below this fraction of the mean is leakage, and below the second constant it is rounding.
_MIN_RELATIVE_POWER, _MIN_POWER = 1e-6, 1e-24


class Periodogram:
    """It is computed from y interpolated to whole times, differenced, and tapered.

    Frequencies are in cycles per spacing, and a Fourier step is 1/`size`.
    """

    def __init__(self, series: Series) -> None:
        times, y, w = series
        if not w.all():
            times, y = times[w > 0], y[w > 0]
        if times[-1] - times[0] > (max_range := _MAX_CELLS_PER_ROW * len(times)):
            stops = times.searchsorted(times + max_range)
            start = (stops - np.arange(len(times))).argmax()
            times, y = times[start : stops[start]], y[start : stops[start]]
        if (is_first := np.diff(times, prepend=-np.inf) > 0).sum() < len(times):
            starts = np.flatnonzero(is_first)
            times, y = times[starts], np.add.reduceat(y, starts) / np.diff(starts, append=len(y))
        self.size = max(round(times[-1] - times[0]), 2)
        self.values = np.interp(times[0] + np.arange(self.size + 1), times, y)
        self.taper = np.sin((np.arange(self.size) + 0.5) * (np.pi / self.size)) ** 2
        self.taper /= np.linalg.norm(self.taper)
        differences = np.diff(self.values)
        differences -= differences @ self.taper / self.taper.sum()
        length = _OVERSAMPLING << (self.size - 1).bit_length()
        transform = np.fft.rfft(differences * self.taper, length)
        self.power = transform.real**2 + transform.imag**2 + _MIN_POWER
        self.frequencies = np.arange(len(self.power)) / length

    @cached_property
    def ratios(self) -> Floats:
        """The power over the background, which is a unit exponential where there is no season."""
        power = self.power + (_MIN_RELATIVE_POWER * self.power.mean())
        step = 1 / (self.size * self.frequencies[1])  # This is a Fourier step, as an index.
        edges, min_width = [round(step)], _MIN_BLOCK_STEPS * step
        while (edge := max(edges[-1] + min_width, _BLOCK_GROWTH * edges[-1])) < len(
            power
        ) - min_width:
            edges.append(round(edge))
        blocks = list(zip(edges, [*edges[1:], len(power)], strict=True))
        stride = int(step)
        samples = [np.sort(power[start:stop:stride]) for start, stop in blocks]
        log_medians = np.log([sample[len(sample) // 2] / np.log(2) for sample in samples])
        log_indices = np.log(np.arange(len(power)).clip(1))
        background = np.interp(log_indices, np.log([sum(b) / 2 for b in blocks]), log_medians)
        return power * np.exp(-background)

    def get_indices(self, frequencies: Floats) -> np.ndarray:
        """Return the index nearest each of `frequencies`, or that of 0 past Nyquist's."""
        indices = np.rint(frequencies / self.frequencies[1]).astype(np.intp)
        return np.where(indices < len(self.power), indices, 0)

    def compute_level_power(self, indices: np.ndarray) -> Floats:
        """Return the power of y itself, and not of its differences, at `indices`."""
        frequencies = np.maximum(self.frequencies[indices], 1 / self.size)
        return self.power[indices] / (2 * np.sin(np.pi * frequencies)) ** 2

    def estimate_log_variance(self) -> float:
        """Return the log of the innovation variance plus a constant, by Kolmogorov's formula."""
        width = min(8 * _OVERSAMPLING, len(self.power))
        return float(np.log(self.power[len(self.power) % width :].reshape(-1, width).sum(1)).mean())
