"""The periodogram of a short series, in compiled code, which cannot call NumPy's FFT.

    cells[round(t[i] + t[i - 1])] += y[i] - y[i - 1] - mean(diff(y))
    powers[k] = abs(fft(cells, 4 * last)[k]) ** 2 / (1 - cos(pi * k / last))

The times t are in gaps, so a cell is half a gap wide, and index `last` is Nyquist's frequency.
The transform is eight of an eighth of its length: lane j has the frequencies k = j modulo 8.
"""

import math

import numpy as np

from .._runtime.jit import inline, inner
from .._runtime.lanes import WIDTH, Pointer, load, splat, stack_floats, stack_lanes, store

OVERSAMPLING = 4  # The frequencies are at most a quarter of a Fourier step apart.
_MAX_SIZE_BITS = 9
_MAX_SIZE = 1 << _MAX_SIZE_BITS  # A series has at most this many rows.
_TABLE_SIZE = WIDTH * _MAX_SIZE
MAX_FREQUENCY_COUNT = _TABLE_SIZE // 4 + WIDTH
_COSINES = np.cos(2 * math.pi / _TABLE_SIZE * np.arange(_TABLE_SIZE))
_BIT_REVERSALS = np.arange(_MAX_SIZE).reshape((2,) * _MAX_SIZE_BITS).T.ravel()


@inline
def _get_root(index: int) -> tuple[float, float]:
    """Return the real and imaginary parts of exp(−2πi·index/_TABLE_SIZE)."""
    mask = _TABLE_SIZE - 1
    return _COSINES[index & mask], _COSINES[(index + _TABLE_SIZE // 4) & mask]


@inline
def get_cosine(k: int, last: int) -> float:
    """Return cos(π·k/last), for a `last` that `compute_periodogram` returned."""
    return _get_root(k * (_TABLE_SIZE // 2 // last))[0]


@inner
def compute_periodogram(times: Pointer, y: Pointer, size: int, powers: Pointer) -> int:
    """Write `powers[1 : last + 1]`, and return `last`."""
    length = 1
    while length < size:
        length *= 2
    stride, last = _MAX_SIZE // length, length * OVERSAMPLING // 2
    real, imaginary = stack_lanes(_MAX_SIZE), stack_lanes(_MAX_SIZE)
    for k in range(length):
        real[k] = imaginary[k] = splat(0.0)

    cosines, sines = stack_floats(WIDTH), stack_floats(WIDTH)
    mean_step = (y[size - 1] - y[0]) / (size - 1)
    for i in range(1, size):
        cell, step = int(times[i] + times[i - 1] + 0.500001), y[i] - y[i - 1] - mean_step
        for lane in range(WIDTH):
            cosines[lane], sines[lane] = _get_root(cell * lane * stride)
        index = _BIT_REVERSALS[(cell & (length - 1)) * stride]
        real[index] += step * load(cosines, 0)
        imaginary[index] += step * load(sines, 0)
    _apply_butterflies(real, imaginary, length)

    for k in range(last // WIDTH + 1):
        store(powers, k * WIDTH, real[k] * real[k] + imaginary[k] * imaginary[k])
    for k in range(1, last + 1):
        powers[k] /= 1 - get_cosine(k, last)
    return last


@inline
def _apply_butterflies(real: Pointer, imaginary: Pointer, length: int) -> None:
    """Replace values in bit-reversed order by their Fourier transform, by radix-2 steps."""
    half = 1
    while half < length:
        for offset in range(half):
            cosine, sine = _get_root(offset * (_TABLE_SIZE // 2 // half))
            a = offset
            while a < length:
                b = a + half
                real_term = cosine * real[b] - sine * imaginary[b]
                imaginary_term = sine * real[b] + cosine * imaginary[b]
                real[a], real[b] = real[a] + real_term, real[a] - real_term
                imaginary[a], imaginary[b] = (
                    imaginary[a] + imaginary_term,
                    imaginary[a] - imaginary_term,
                )
                a = b + half
        half *= 2
