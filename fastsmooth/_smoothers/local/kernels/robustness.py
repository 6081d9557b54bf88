"""The robustness weights of R's loess: ``w * (1 - (e / (6 * median(abs(e)))) ** 2) ** 2``."""

from ...._noise.outliers import MIN_RELATIVE_CUTOFF, compute_bisquare
from ...._runtime.jit import Floats, Ints, entry_point, inner
from ...._runtime.lanes import pointer
from ...._runtime.quantiles import select_quantile


@inner
def reweight_curve(
    y: Floats, prior_weights: Floats, residuals: Floats, bounds: Ints, c: int, weights: Floats
) -> None:
    """Set the `weights` of curve c. `residuals` is read flat.

    Where most rows are fitted exactly, the mean replaces the median, or an outlier's neighbours
    would be rejected.
    """
    first, n = bounds[c], bounds[c + 1] - bounds[c]
    errors, out = pointer(residuals, first), pointer(weights, first)
    size_sum = y_sum = 0.0
    for i in range(n):
        out[i] = abs(errors[i])
        size_sum, y_sum = size_sum + out[i], y_sum + abs(y[first + i])
    median, mean = select_quantile(out, n, 0.5, out), size_sum / n
    scale = median if median > 1e-8 * mean else mean
    cutoff = max(6.0 * scale, MIN_RELATIVE_CUTOFF * (y_sum / n), 1e-300)
    for i in range(n):
        out[i] = prior_weights[first + i] * compute_bisquare(abs(errors[i]) * (1.0 / cutoff))


@entry_point
def reweight_curves(
    y: Floats, prior_weights: Floats, residuals: Floats, bounds: Ints, weights: Floats
) -> None:
    """Set the `weights` of all the curves."""
    for c in range(len(bounds) - 1):
        reweight_curve(y, prior_weights, residuals, bounds, c, weights)
