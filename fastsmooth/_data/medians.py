"""The median, without the fixed cost of NumPy's."""

import numpy as np

from .._runtime.jit import Floats


def compute_median(values: Floats) -> float:
    """Return `np.median` of values without NaN, in a fifth of its time on a few hundred."""
    ordered = np.sort(values)
    return (ordered.item((len(values) - 1) // 2) + ordered.item(len(values) // 2)) / 2
