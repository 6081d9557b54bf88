"""Nadaraya-Watson LOOCV as a direct Numba loop, which is the baseline for `algorithm="direct"`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True)
def compute_loocv(x: np.ndarray, y: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    n = len(x)
    scores, residuals = np.empty(len(bandwidths)), np.empty(n)
    for k in range(len(bandwidths)):
        for i in numba.prange(n):
            weight_sum = weighted_y_sum = 0.0
            for j in range(n):
                if j != i:
                    u = (x[i] - x[j]) / bandwidths[k]
                    weight = math.exp(-0.5 * u * u)
                    weight_sum += weight
                    weighted_y_sum += weight * y[j]
            residuals[i] = y[i] - weighted_y_sum / weight_sum
        scores[k] = residuals @ residuals / n
    return scores
