"""Quantiles inside compiled code, where Numba's own would allocate and take seconds to compile."""

import math

from .jit import inline, inner
from .lanes import Pointer, stack_floats

_MAX_SAMPLE_SIZE, _VALUES_PER_SAMPLE = 24, 32


@inner
def select_quantile(values: Pointer, n: int, fraction: float, workspace: Pointer) -> float:
    """Return the quantile that NumPy's method "midpoint" defines, by a branch-free quickselect.

    `workspace` has length n, and may be `values` itself, which is then overwritten.
    """
    rank = math.ceil(fraction * (n - 1))
    is_between_ranks, lower = rank > fraction * (n - 1), -math.inf
    while True:
        pivot, less_count, greater_count = _choose_pivot(values, n, rank), 0, 0
        for i in range(n):
            less_count += values[i] < pivot
            greater_count += values[i] > pivot
        if less_count <= rank < n - greater_count:
            break
        sign, kept_count = 1.0, 0
        if rank >= less_count:
            sign, rank, lower = -1.0, rank - (n - greater_count), pivot
        for i in range(n):
            value = workspace[kept_count] = values[i]
            kept_count += sign * value < sign * pivot
        values, n = workspace, kept_count
    if not is_between_ranks or rank > less_count:
        return pivot
    for i in range(n):
        lower = max(lower, values[i] if values[i] < pivot else lower)
    return (lower + pivot) / 2


@inline
def _choose_pivot(values: Pointer, n: int, rank: int) -> float:
    """Return the matching quantile of a small sample, which halves the work of a random pivot.

    The sample's indices are pseudo-random, so that sorted or periodic values take linear time.
    """
    sample, size = (
        stack_floats(_MAX_SAMPLE_SIZE),
        min(n // _VALUES_PER_SAMPLE + 1, _MAX_SAMPLE_SIZE),
    )
    for k in range(size):
        value, index = values[((n + k) * 2654435761 & 0xFFFFFF) * n >> 24], k
        while index and sample[index - 1] > value:
            sample[index], index = sample[index - 1], index - 1
        sample[index] = value
    return sample[rank * size // n]
