"""The errors of a curve's integrals, by the midpoint rule on its covariance factor."""

import numpy as np
lazy from scipy.sparse import csr_array

from .._runtime.jit import Floats
from .joint import Factor, JointEvaluator, Marginals, to_dense
from .simultaneous import Tube

_CHUNK_SIZE = 2**14  # The factor is evaluated at this many points at a time.
_BLOCK_ENTRY_COUNT = 2**21  # Cumulative sums are taken over dense blocks of this many entries.


def integrate_errors(
    evaluate: JointEvaluator, nodes: Floats, limits: Floats, cycles: Floats, estimates: Floats
) -> Marginals:
    """Add the bias and the error to `estimates` of the integrals between the (2, m) `limits`.

    The `nodes` resolve the curve's errors. Each integral also includes `cycles` times the one over
    all of the nodes.
    """
    cuts = np.union1d(limits, nodes[[0, -1]])
    nodes = np.union1d(nodes, cuts)
    widths, midpoints = np.diff(nodes), (nodes[:-1] + nodes[1:]) / 2
    # Row k of these sums is the integral from cut k − 1 to cut k.
    rows, biases = cuts.searchsorted(nodes[:-1], "right"), np.zeros(len(cuts))
    segments: Factor = 0
    for start in range(0, len(widths), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        count = len(widths[chunk])
        row_bounds = rows[chunk].searchsorted(np.arange(len(cuts) + 1))
        entries = widths[chunk], np.arange(count), row_bounds
        joint = evaluate(midpoints[chunk, None]).linearise_link()
        if len(cuts) > _CHUNK_SIZE:  # A dense factor would fill all of `segments`.
            joint = joint._replace(factor=csr_array(joint.factor))
        joint = joint.combine_points(csr_array(entries, (len(cuts), count)))
        segments, biases = segments + joint.factor, biases + joint.bias
    segments = segments if isinstance(segments, np.ndarray) else segments.tocsc()
    lower, upper = cuts.searchsorted(limits)

    def sum_segments(block: Factor) -> Floats:
        cumulative = to_dense(block).cumsum(axis=0)
        return cumulative[upper] - cumulative[lower] + cycles[:, None] * cumulative[-1]

    variances, block_size = np.zeros(len(lower)), _BLOCK_ENTRY_COUNT // (len(cuts) + len(lower)) + 1
    for start in range(0, segments.shape[1], block_size):
        variances += (sum_segments(segments[:, start : start + block_size]) ** 2).sum(axis=1)
    bias = sum_segments(biases[:, None])[:, 0]
    return Marginals(estimates, bias, np.sqrt(variances), Tube(0.0, 1, joint.dof))
