"""Estimate by REML how the penalty of the spline should vary along x.

The process variance and the noise variance are both log-linear between knots that are equally
spaced in rank. Fellner-Schall updates estimate them on successively finer knots, and the number of
knots minimises the REML deviance plus a cost per knot. The penalty is the ratio of the noise
variance to the process variance, so a noisy region is smoothed more and not mistaken for detail.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data.curves import Curves, mark_unique_x
from ..._data.pooling import pool_rows
from ..._runtime.jit import Floats
from .kernels import reml

# These costs per knot are in units of −2·log REML. At a process cost of 0.5, the error on a sine is
# 1.5 times that of a constant penalty, and at 1.5 the gain on steps falls by a third. At a noise
# cost of 4, the high-frequency end of the Doppler curve is taken for noise, and its gain is halved.
_PROCESS_KNOT_COST = 1.0
_NOISE_KNOT_COST = 12.0
_MIN_UNIQUE_X_PER_KNOT = 2  # At 4, the gain on steps falls by a third.
_MIN_UNIQUE_X = 10 * _MIN_UNIQUE_X_PER_KNOT  # With fewer, the penalty stays constant.
_MIN_UNIQUE_X_PER_NOISE_KNOT = 60
_MAX_NOISE_KNOTS = 9
_MAX_BINS = 16_384  # More unique x are binned for the estimate. The final fit uses every row.
# On noiseless steps, the range of log φ grows without bound. Within this limit, which is a factor
# of 4e7 in bandwidth, a lam below `MAX_LAM` still gives the smoothest fit on 1e7 rows.
_MAX_LOG_VARIANCE_RANGE = 70.0
_MAX_FAILED_REFINEMENTS = 3  # This many finer sets of knots are tried after the best so far.


class VaryingPenalty(NamedTuple):
    """A penalty lam(x) = lam/φ(x), where log φ is piecewise linear and has mean 0."""

    x: Floats
    log_variance: Floats  # log φ at each x
    knot_count: int
    period: float | None = None

    def interpolate_log_variance(self, x: Floats) -> Floats:
        return np.interp(x, self.x, self.log_variance, period=self.period)

    def compute_process_variance(self, x: Floats) -> Floats:
        """φ for the gap after each row, which is the geometric mean of φ at its ends."""
        log_variance = self.interpolate_log_variance(x)
        # Without a period, the last row has no gap after it, and keeps its own φ.
        end = log_variance[:1] if self.period else log_variance[-1:]
        means = (log_variance + np.concatenate((log_variance[1:], end))) / 2
        return np.exp(means, out=means)


def _bin_rows(curve: Curves, correlation: float) -> tuple[Floats, Floats, Floats]:
    """The mean x, mean y and weight sum of bins that are long enough to be nearly independent."""
    unique_starts = np.flatnonzero(mark_unique_x(curve))
    bin_size = round(1.5 * (1 + correlation) / (1 - correlation)) if correlation else 1
    starts = unique_starts[:: max(bin_size, -(-len(unique_starts) // _MAX_BINS))]
    return pool_rows(curve, starts).curves[:3]


def estimate_penalty(curve: Curves, correlation: float, lam: float) -> VaryingPenalty | None:
    """The penalty for one curve, starting from its best constant `lam`. None means constant."""
    x, y, w = _bin_rows(curve, correlation)
    if len(x) < _MIN_UNIQUE_X:
        return None
    steps, mean_weight = y[1:] - y[:-1], np.add.reduce(w) / len(w)
    y_scale = math.sqrt(np.add.reduce(w[1:] * steps * steps) / np.add.reduce(w[1:]))
    if not y_scale:
        return None
    y, w, lam = y / y_scale, w / mean_weight, lam / mean_weight
    score, penalty = _select_knots(x, y, w, lam, noise_knot_count=1)
    # Fine detail can be mistaken for noise, so heteroscedastic noise is tried only as an
    # alternative, once a varying penalty has been selected.
    noise_knot_count = min(len(x) // _MIN_UNIQUE_X_PER_NOISE_KNOT, _MAX_NOISE_KNOTS)
    if penalty.knot_count > 1 and noise_knot_count > 1:
        alternative_score, alternative = _select_knots(x, y, w, lam, noise_knot_count)
        if alternative_score + _NOISE_KNOT_COST * (noise_knot_count - 1) < score:
            penalty = alternative
    return penalty if penalty.knot_count > 1 else None


def _select_knots(
    x: Floats, y: Floats, w: Floats, lam: float, noise_knot_count: int
) -> tuple[float, VaryingPenalty]:
    """The minimum penalised deviance over 1, 3, 5, 9, … knots, and the penalty that attains it.

    The iterations on each set of knots start from the estimates on the previous set.
    """
    n = len(x)
    table, workspace = reml.allocate_table(n), reml.allocate_workspace(n)
    log_process, log_noise = table[reml.LOG_PROCESS, :n], table[reml.LOG_NOISE, :n]
    log_process[:] = -np.log(lam)
    best_score, best_count, log_ratio = math.inf, 1, np.zeros(n)
    knot_count, failure_count, deviance = 1, 0, math.nan
    while knot_count * _MIN_UNIQUE_X_PER_KNOT <= n + 2 and failure_count < _MAX_FAILED_REFINEMENTS:
        deviance = reml.maximise_likelihood(
            x, y, w, knot_count, noise_knot_count, deviance, table, workspace
        )
        score = deviance + _PROCESS_KNOT_COST * knot_count
        failure_count += 1
        if score < best_score:
            best_score, best_count, failure_count = score, knot_count, 0
            np.subtract(log_process, log_noise, out=log_ratio)
        knot_count = max(2 * knot_count - 1, 3)
    log_ratio = np.maximum(log_ratio, np.maximum.reduce(log_ratio) - _MAX_LOG_VARIANCE_RANGE)
    return best_score, VaryingPenalty(x, log_ratio - np.add.reduce(log_ratio) / n, best_count)
