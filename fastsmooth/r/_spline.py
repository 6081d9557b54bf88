"""R's smooth.spline, and its leave-one-out scores by true refits."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.columns import to_floats
from .._data.options import check_flag, check_integer, check_mutually_exclusive
from .._data.sample import check_weights, find_missing
from .._data.standardise import find_sort_order
from .._runtime.jit import Floats, Ints
from ._arguments import (
    check_count,
    check_finite,
    check_positive_finite,
    read_finite_vector,
    read_rows,
)
from ._kernels import bspline, spline_fit

_DF_TOLERANCE = 1e-3  # A fit is rejected if rounding moves df further than this outside its range.


@dataclass(frozen=True, eq=False)
class SmoothSpline:
    """The result of `smooth_spline`, under R's names.

    Attributes
    ----------
    x, y, w, lev : ndarray
        The distinct x in ascending order, with their fitted values, weights and leverages.
    df : float
        The sum of the leverages.
    spar, lam : float
        The smoothing. `lam` is for x scaled to [0, 1]; `spar` is NaN if `lam` was given.
    cv_crit : float
        The GCV score, or with ``cv=True`` the leave-one-out score by the leverage formula.
    """

    x: Floats = field(repr=False)
    y: Floats = field(repr=False)
    w: Floats = field(repr=False)
    lev: Floats = field(repr=False)
    df: float
    spar: float
    lam: float
    cv_crit: float
    _knots: Floats = field(repr=False)
    _coef: Floats = field(repr=False)  # These describe the spline minus _offset.
    _offset: float = field(repr=False)

    def __post_init__(self) -> None:
        for array in (self.x, self.y, self.w, self.lev):
            array.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def predict(self, x: Any = None, deriv: int = 0) -> Floats:
        """The spline or a derivative at `x`, in its order and shape; by default, at ``self.x``.

        Outside the data, the spline follows its tangent. NaN in `x` gives NaN.
        """
        deriv = check_integer(deriv, "deriv")
        x = self.x if x is None else to_floats(x, "x")
        x_range = self.x[-1] - self.x[0]
        values = (x.ravel() - self.x[0]) / x_range
        find_missing(values, "x")
        bspline.evaluate_spline(self._knots, self._coef, deriv, values)
        return (values / x_range**deriv if deriv else values + self._offset).reshape(x.shape)


def smooth_spline(
    x: Any,
    y: Any = None,
    w: Any = None,
    df: float | None = None,
    spar: float | None = None,
    lam: float | None = None,
    cv: bool = False,
    all_knots: bool = False,
    nknots: int | None = None,
    df_offset: float = 0.0,
    penalty: float = 1.0,
    tol: float | None = None,
) -> SmoothSpline:
    """R's ``smooth.spline``: a penalised cubic spline, with knots at a subset of x.

    It minimises Σwᵢ(yᵢ − f(tᵢ))² + lam·∫f″(t)² dt, where t is x scaled to [0, 1].

    Parameters
    ----------
    x, y : array_like
        The data, with at least 4 distinct x. Without `y`, `x` is smoothed against 1, 2, ….
    w : array_like, optional
        Weights, which are rescaled so that the positive ones average 1.
    df : float, optional
        Search for this many degrees of freedom. As in R, it is ignored if `spar` or `lam` is
        given, and with a warning unless it is above 1 and at most the number of distinct x.
    spar, lam : float, optional
        The smoothing, with lam = r·256^(3·spar − 1), where r depends on x and `w`. By default,
        R's local search over spar in [−1.5, 1.5] chooses it.
    cv : bool
        Score by leave-one-out cross-validation, instead of by GCV.
    all_knots : bool
        Put a knot at every distinct x.
    nknots : int, optional
        The number of knots. By default it is every distinct x up to 49, and about 200 by 3,200.
    df_offset, penalty : float
        GCV counts ``df_offset + penalty*df`` degrees of freedom.
    tol : float, optional
        x is rounded to this step to find ties. The default is 1e-6 of its interquartile range.

    Returns
    -------
    SmoothSpline

    Raises
    ------
    ValueError
        Where rounding breaks R's method. `fastsmooth.smoothing_spline` has no such limit.

    Examples
    --------
    >>> from fastsmooth import r
    >>> fit = r.smooth_spline([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], spar=0.5)
    >>> round(fit.df, 4), fit.predict([2.5, 7]).round(4)
    (2.6769, array([2.6233, 6.6676]))
    """
    if y is None:
        y = read_finite_vector(x, "x")
        x = np.arange(1.0, len(y) + 1)
    x, y, w = read_rows(x, y, spline_fit.MIN_UNIQUE_X, w=w)
    check_mutually_exclusive({"spar": spar, "lam": lam})
    spar = math.nan if spar is None else check_finite(spar, "spar")
    lam = math.nan if lam is None else check_finite(lam, "lam")
    if lam < 0:
        raise ValueError(f"lam must be 0 or more, not {lam:g}")
    df_offset, penalty = check_finite(df_offset, "df_offset"), check_finite(penalty, "penalty")
    tol = math.nan if tol is None else check_positive_finite(tol, "tol")

    x, y, w, weight_sum, offset = _sort_rows(x, y, w)
    groups, counts = np.empty((4, len(x))), np.empty(len(x), np.int64)
    unique_count, within_squares = spline_fit.pool_ties(
        x, y, w, x.sum() / len(x), tol, groups, counts
    )
    if unique_count == 0:
        raise ValueError(
            "x has an interquartile range of 0, so the default tol is 0; pass a positive tol"
        )
    if unique_count < spline_fit.MIN_UNIQUE_X:
        raise ValueError(
            f"x has {unique_count} distinct values, to within tol; at least 4 are needed"
        )

    if nknots is not None:  # R's scale for spar is undefined on fewer than 4 knots.
        nknots = check_count(nknots, "nknots", 4 if math.isnan(lam) else 2)
    coefficient_count = _count_knots(unique_count, check_flag(all_knots, "all_knots"), nknots) + 2
    criterion = _select_criterion(unique_count, df, check_flag(cv, "cv"))
    knots, coef = np.empty(coefficient_count + 4), np.empty(coefficient_count)
    row_results = np.empty((2, unique_count))
    workspace = np.empty(spline_fit.WORKSPACE_PER_COEFFICIENT * coefficient_count + 1)
    outputs = knots, coef, row_results, workspace
    spar, lam, df, squares = spline_fit.fit_groups(
        groups, spar, lam, *criterion, df_offset, penalty, weight_sum, within_squares, *outputs
    )
    if not 2 - _DF_TOLERANCE <= df <= unique_count + _DF_TOLERANCE:
        raise ValueError(
            f"rounding breaks R's B-spline equations at spar = {spar:g}, lam = {lam:g}: df is "
            f"{df:g}, outside 2 to {unique_count}; choose less extreme smoothing or fewer knots, "
            "or use fastsmooth.smoothing_spline, which is accurate at any lam"
        )

    fitted, lev, group_weights = row_results[0], row_results[1], groups[3, :unique_count].copy()
    if cv:
        loo_sum = _sum_loo_squares(y, w, counts[:unique_count], fitted, lev, group_weights)
        cv_crit = loo_sum / weight_sum
    else:
        df_fraction = (df_offset + penalty * df) / len(x)
        mean_square = (within_squares + squares) / weight_sum
        cv_crit = mean_square / (1 - df_fraction) ** 2 if df_fraction != 1 else math.inf
    fitted += offset
    unique_x = groups[0, :unique_count].copy()
    return SmoothSpline(
        unique_x, fitted, group_weights, lev, df, spar, lam, cv_crit, knots, coef, offset
    )


def _sort_rows(x: Floats, y: Floats, w: Any) -> tuple[Floats, Floats, Floats, float, float]:
    """Return x, y − offset and R's weights in order of x, and then Σw and the offset."""
    order = find_sort_order(x)
    if order is not None:
        x, y = x.take(order), y.take(order)
    if w is None:
        w, weight_sum, offset = np.ones(len(x)), len(x), y[len(x) // 2]
    else:
        w = read_finite_vector(w, "w", len(x))
        check_weights(w)
        weight_sum = int(np.count_nonzero(w))
        w = (w if order is None else w.take(order)) * (weight_sum / w.sum())
        offset = y[w.argmax()]
    return x, y - offset, w, float(weight_sum), float(offset)


def _count_knots(unique_count: int, all_knots: bool, nknots: int | None) -> int:
    if nknots is None:
        return unique_count if all_knots else spline_fit.count_default_knots(unique_count)
    if all_knots:
        warnings.warn("all_knots is set, so nknots is ignored", stacklevel=3)
        return unique_count
    if nknots > unique_count:
        raise ValueError(
            f"nknots is {nknots}, but x has {unique_count} distinct values; pass at most that"
        )
    return nknots


def _select_criterion(unique_count: int, df: float | None, cv: bool) -> tuple[int, float]:
    """The criterion of a search, and its target df."""
    if df is not None:
        if 1 < check_finite(df, "df") <= unique_count:
            return spline_fit.DF, float(df)
        message = (
            f"df = {df:g} is ignored: it must be above 1, and at most the {unique_count} distinct x"
        )
        warnings.warn(message, stacklevel=3)
    return spline_fit.CV if cv else spline_fit.GCV, math.nan


def _sum_loo_squares(
    y: Floats, w: Floats, counts: Ints, fitted: Floats, lev: Floats, group_weights: Floats
) -> float:
    """Σw·(leave-one-out residual)². A group's leverage is divided among its rows by weight."""
    with np.errstate(all="ignore"):
        one_minus_leverage = (
            1 - (lev / np.where(group_weights > 0, group_weights, 1.0)).repeat(counts) * w
        )
        return float((w * ((y - fitted.repeat(counts)) / one_minus_leverage) ** 2).sum())


def smooth_spline_loocv(x: Any, y: Any, spars: Any) -> Floats:
    """Leave-one-out scores of `smooth_spline`, by refitting without each row in turn.

    The score is the mean of (yᵢ − f₋ᵢ(xᵢ))², where f₋ᵢ is R's
    ``smooth.spline(x[-i], y[-i], spar = spar)``. Leaving out a row moves R's knots and scale, so
    this differs from ``cv_crit`` by up to a few percent. The time grows as n².

    Parameters
    ----------
    x, y : array_like
        The data. Any n − 1 rows must hold at least 4 distinct x.
    spars : array_like
        The values of `spar` to score.

    Returns
    -------
    ndarray
        One score for each of `spars`.

    Examples
    --------
    >>> from fastsmooth import r
    >>> r.smooth_spline_loocv([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], [0.2, 0.8]).round(4)
    array([7.9918, 1.1391])
    """
    x, y = read_rows(x, y, spline_fit.MIN_UNIQUE_X + 1)
    spars = read_finite_vector(spars, "spars")
    if not len(spars):
        return np.empty(0)
    x, y, *_ = _sort_rows(x, y, None)
    for extreme in {spars.min(), spars.max()}:
        smooth_spline(x, y, spar=extreme)  # This raises if rounding errors break the solve.
    errors = spline_fit.compute_refit_errors(x, y, spars)
    scores = np.square(errors).mean(axis=0)
    if np.isnan(scores).any():
        raise ValueError(
            f"without its row at {x[np.isnan(errors).any(axis=1)][0]:g}, x has fewer than 4 "
            "distinct values or an interquartile range of 0; use fastsmooth.smoothing_spline"
        )
    return scores
