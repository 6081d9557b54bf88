"""The weight of a new row that is weighted like its neighbours."""

import numpy as np

from .._runtime.jit import Floats

_BLOCK_FACTOR = 0.5  # A block has this times n^⅔ rows, so two span a smoother's noise window.
# A row of negligible weight would dominate a mean of 1/w, so 1/w counts as at most this multiple
# of its block's geometric mean.
_MAX_VARIANCE_RATIO = 100.0


def interpolate_weights(positions: Floats, w: Floats, new_positions: Floats) -> Floats:
    """Return the harmonic mean of the weights `w` of the rows near each of `new_positions`.

    The rows are averaged in blocks that never split a tie, and the means of 1/w are interpolated.
    """
    order = positions.argsort()
    positions, log_variances = positions[order], -np.log(w[order])
    block_size = int(_BLOCK_FACTOR * len(w) ** (2 / 3)) + 1
    starts = np.unique(positions.searchsorted(positions[::block_size]))
    sizes = np.diff(starts, append=len(w))

    def average_blocks(values: Floats) -> Floats:
        return np.add.reduceat(values, starts) / sizes

    limits = average_blocks(log_variances).repeat(sizes) + np.log(_MAX_VARIANCE_RATIO)
    variances = average_blocks(np.exp(np.minimum(log_variances, limits)))
    return 1 / np.interp(new_positions, average_blocks(positions), variances)
