"""Recover a peak that a heavy-tailed family has taken for outliers.

The likelihood has two optima there: the fit follows the peak, or it gives those rows no weight.
Outliers are scattered, whereas the rows of a peak are neighbours. So a second fit starts from least
squares on a y with only its scattered outliers clipped. The fit that predicts left-out rows better
is kept. That test rejects a spike through a few faulty rows, which has no flanks to predict from.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats, Ints
from ..families import Family, Gaussian, Observations
from ..rows.table import RowTable
from .basis_selection import SelectedFit
from .design_fit import fit_design
from .estimate import Estimate
from .sums import Chunks, Predictor, add_offset

type _Scorer = Callable[[Observations], Floats]

_MIN_OUTLIER_Z = 5.0  # This is in units of √(φ/w).
# A neighbourhood is large enough that scattered outliers fill half of one in about this fraction of
# tables, for each term. Such a coincidence costs a second fit.
_FALSE_PEAK_RATE = 0.05
_NEIGHBOURHOOD_RADII = np.arange(2, 26)  # A radius of r has the row and 2r neighbours.
_MAX_MEDIAN_RATIO = 3.0  # A residual is clipped at this multiple of its neighbourhood's median.
_MAX_RESTARTS = 3  # A tall peak inflates φ, and may hide a lower one from the first restart.


def recover_peaks(
    selected: SelectedFit, rows: RowTable, select_knots: Callable[[Estimate, RowTable], SelectedFit]
) -> SelectedFit:
    """Restart while neighbouring rows are outliers of one sign, and the log score improves."""
    for _ in range(_MAX_RESTARTS):
        fit, family = selected.estimate, selected.estimate.family
        column_sets = {
            t.smooth_columns + t.by_columns for t in fit.design.terms if t.smooth_columns
        }
        clip = partial(_clip_scattered_outliers, fit.predictor, family, fit.scale, column_sets)
        clipped = rows.map(clip)
        if not clipped.reduce(attrgetter("peak_row_count")):
            break
        pilot_rows = clipped.map(attrgetter("rows"))
        gaussian = Gaussian(link=family.link, mean_response=family.mean_response)
        pilot = select_knots(fit_design(fit.design, gaussian, pilot_rows), pilot_rows).estimate
        start = fit_design(pilot.design, family, rows, pilot.predictor)
        restarted = select_knots(start, rows)
        if not rows.reduce(_sum_gains, _make_scorer(fit), _make_scorer(restarted.estimate)) > 0:
            break
        selected = restarted
    return selected


class _ClippedRows(NamedTuple):
    rows: Observations
    peak_row_count: int  # the outliers whose neighbourhood's median is an outlier of the same sign


def _clip_scattered_outliers(
    predictor: Predictor,
    family: Family,
    dispersion: float,
    column_sets: set[tuple[int, ...]],
    rows: Observations,
) -> _ClippedRows:
    """Clip each outlier's residual, unless its neighbours in one of `column_sets` share it."""
    if not len(rows.y):
        return _ClippedRows(rows, 0)
    mu = family.link.compute_mean(add_offset(predictor(rows.x), rows))
    residuals, limits = rows.y - mu, _MIN_OUTLIER_Z * np.sqrt(dispersion / rows.w)
    outliers = np.flatnonzero(abs(residuals) > limits)
    signs, peak_heights = np.sign(residuals[outliers]), np.zeros(len(outliers))
    one_sided_count = (len(signs) + abs(signs.sum())) / 2
    radius = _choose_radius(one_sided_count, len(mu))
    if one_sided_count > radius and len(mu) > 2 * radius:
        for columns in column_sets:
            neighbours = _find_neighbours(rows.x[:, columns], outliers, radius)
            medians = np.partition(residuals[neighbours], radius)[:, radius]
            peak_heights = np.maximum(peak_heights, signs * medians)
    is_peak = peak_heights > limits[outliers]
    limits[outliers[is_peak]] = _MAX_MEDIAN_RATIO * peak_heights[is_peak]
    return _ClippedRows(rows._replace(y=mu + residuals.clip(-limits, limits)), int(is_peak.sum()))


def _choose_radius(outlier_count: float, row_count: int) -> int:
    """Return the least radius at which scattered outliers rarely fill half of a neighbourhood."""
    radii = _NEIGHBOURHOOD_RADII
    rates = outlier_count * scipy.special.bdtrc(radii - 1, 2 * radii, outlier_count / row_count)
    return int(radii[rates <= _FALSE_PEAK_RATE].min(initial=radii[-1]))


def _find_neighbours(x: Floats, indices: Ints, radius: int) -> Ints:
    """Return the indices of the 2·radius + 1 rows of `x` around each row in `indices`."""
    if x.shape[1] > 1:
        points = x / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        tree = scipy.spatial.KDTree(points, balanced_tree=False)
        return tree.query(points[indices], 2 * radius + 1)[1]
    order, ranks = x[:, 0].argsort(), np.empty(len(x), np.int64)
    ranks[order] = np.arange(len(x))
    centres = ranks[indices].clip(radius, len(x) - 1 - radius)
    return order[centres[:, None] + np.arange(-radius, radius + 1)]


def _make_scorer(fit: Estimate) -> _Scorer:
    return partial(_compute_log_scores, fit.predictor, fit.inverse, fit.family, fit.scale)


def _compute_log_scores(
    predictor: Predictor, inverse: Floats, family: Family, dispersion: float, rows: Observations
) -> Floats:
    """Return leave-one-out log densities, as deviances with different ν and σ do not compare."""
    parts = []
    for matrix, chunk in Chunks(rows, predictor.basis):
        eta = add_offset(matrix.multiply_vector(predictor.coefficients), chunk)
        working = family.compute_working_values(chunk, eta)
        leverage = working.weight * matrix.compute_quadratic_forms(inverse)
        with np.errstate(over="ignore"):
            left_out_eta = working.compute_leave_one_out_eta(eta, leverage)
            parts.append(family.compute_log_density(chunk, left_out_eta, dispersion))
    return np.concatenate(parts)


def _sum_gains(rows: Observations, score_old: _Scorer, score_new: _Scorer) -> float:
    """Skip the rows of leverage 1 in the old fit. Any other in the new fit makes the sum NaN."""
    old = score_old(rows)
    return float((score_new(rows) - old).sum(where=~np.isnan(old)))
