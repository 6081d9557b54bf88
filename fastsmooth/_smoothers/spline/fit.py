"""The smoothing spline's fit, and the function that makes it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._data.sample import read_sample
from ..._results.piecewise import Piecewise, Tolerance
from ..._runtime.jit import Floats
from ..._select.selection import VaryingSmoothing
from ..._storage.archive import Archive, Contents
from ..._storage.header import Integer, require
from ..._storage.schema import Array, Field, Values, read_fields, write_fields
from .. import driver
from ..curve_fit import RobustFit
from ..method import Method
from .adaptive import VaryingPenalty
from .degrees import (
    select_degree,
)
from .method import Spline
from .smoother import Cubics, SplineSmoother
from .square_root_smoother import Polynomials, SquareRootSmoother

_DAMPED_TOLERANCE = 1e-9  # The default export meets this fraction of the range where it is damped.
_MAX_LOG_LAM_RATIO = 300.0  # Within this limit, the square of the ratio fits in a double.


def _has_varying_penalty(values: Values) -> bool:
    return values["lam_knots"] is not None


# An adaptive fit stores these fields, unless it chose a constant penalty.
_PENALTY_FIELDS = (
    Field("lam_knots", Integer(1), "_method.penalty.knot_count", optional=True),
    Field(
        "lam_x",
        Array("k"),
        lambda fit: fit._method.penalty.x * fit._sample.axis.unit,
        when=_has_varying_penalty,
    ),
    Field(
        "log_lam_ratio",
        Array("k", minimum=-_MAX_LOG_LAM_RATIO, maximum=_MAX_LOG_LAM_RATIO),
        lambda fit: -fit._method.penalty.log_variance,
        when=_has_varying_penalty,
    ),
)


class SplineFit(RobustFit):
    """A smoothing spline, from `smoothing_spline`. See `Fit` for the shared members.

    Attributes
    ----------
    degree : int
        1, 3, 5 or 7, as given or selected.
    lam : float, or ndarray if adaptive
        The penalty, in the units of the weights times x (seconds, for times) to the power `degree`.
        An adaptive one has a value for each row, and over a gap is the geometric mean of its ends'.
    robustness_weights : ndarray
    """

    _method: Spline
    _smoother: SplineSmoother | SquareRootSmoother

    @property
    def degree(self) -> int:
        return self._method.degree

    @cached_property
    def _curve(self) -> Cubics | Polynomials:
        # The spline itself interpolates across any rows that a robust fit rejects.
        return self._smoother.make_curve(self._sample.y, self._values)

    def _compute_curve_df(self) -> Floats:
        return self._curve.df if isinstance(self._curve, Cubics) else super()._compute_curve_df()

    @cached_property
    def lam(self) -> Any:
        if not self._method.adaptive:
            return float(self._smoothing)
        zero_weight = self._sample.zero_weight
        at_zero_weight = None if zero_weight is None else self._evaluate_lam(zero_weight.x[:, 0])
        return self._restore_input_order(self._evaluate_lam(self._sample.x[:, 0]), at_zero_weight)

    @property
    def _title(self) -> str:
        title = super()._title
        if self.degree != 3:
            return title.replace(",", f", degree {self.degree},", 1)
        return title.replace(",", ", adaptive,", 1) if self._method.adaptive else title

    def _evaluate_lam(self, x: Floats) -> Floats:
        """lam(x) in the user's units, at internal x."""
        penalty = self._method.penalty
        log_variance = penalty.interpolate_log_variance(x) if penalty else np.zeros(len(x))
        return float(self._smoothing) * np.exp(-log_variance)

    def _attach_penalty_curve(self) -> Self:
        """Copy an adaptive fit, with lam(x) added to its selection for plotting."""
        if self.selection is None:
            return self
        sample = self._sample
        x = sample.x[:, 0] if self._method.penalty is None else self._method.penalty.x
        if sample.axis.period:
            x = np.sort(sample.axis.wrap_for_display(x))
        along = VaryingSmoothing(
            sample.axis.decode(x), self._evaluate_lam(x), sample.column_names[0]
        )
        return replace(self, _selection=replace(self.selection, along=along))

    def _serialise(self) -> Contents:
        contents = super()._serialise()
        return contents | write_fields(_PENALTY_FIELDS, self) if self._method.penalty else contents

    @classmethod
    def _load_archive(cls, method_class: type[Method], archive: Archive) -> Self:
        fit = super()._load_archive(method_class, archive)
        method = fit._method
        if not method.adaptive:
            return fit
        values = read_fields(_PENALTY_FIELDS, archive)
        if _has_varying_penalty(values):
            x, knot_count = values["lam_x"] / fit._sample.axis.unit, values["lam_knots"]
            require(len(x) > 1 and (x[1:] >= x[:-1]).all(), "lam_x does not ascend")
            require(np.isfinite(x).all(), "lam_x is too far from x")
            require(knot_count <= len(x), f"lam_knots is {knot_count}, but lam_x has {len(x)}")
            penalty = VaryingPenalty(x, -values["log_lam_ratio"], knot_count, method.scaled_period)
            fit = replace(fit, _method=replace(method, penalty=penalty))
        return fit._attach_penalty_curve()

    def _get_breakpoints(self) -> Floats:
        return self._sample.x[:, 0]

    def _get_end_tangents(self) -> Floats | None:
        if self._extrapolation is not None:
            return super()._get_end_tangents()
        ends, unit = self._sample.x[[0, -1]], self._sample.axis.unit
        derivatives = [
            self._evaluate_curve(ends, k) / unit**k for k in range(1, self._method.order)
        ]
        return np.array([self._predict_encoded(ends), *(derivatives or [np.zeros(2)])])

    def _make_piecewise(self, tolerance: float | None) -> Piecewise:
        if tolerance is not None:
            return super()._make_piecewise(tolerance)
        axis, curve, orders = self._sample.axis, self._curve, np.arange(self.degree + 1)
        knots = axis.to_numbers(curve.design.x)
        is_last_tie = np.append(knots[1:] > knots[:-1], True)
        factorials = [math.factorial(k) for k in orders]
        pieces = curve.derivatives[is_last_tie][:-1] / axis.unit**orders / factorials
        pieces[:, 0] += self._sample.y_offset
        exact = Piecewise(knots[is_last_tie], pieces.T[::-1])
        if self._extrapolation is None:
            return exact
        intervals = self._extrapolation.list_intervals(curve.design.x[[0, -1]])
        if not intervals.size:
            return exact
        breaks, cubics = self._approximate_intervals(intervals, Tolerance(None, _DAMPED_TOLERANCE))
        return exact.with_pieces(Piecewise(breaks, np.pad(cubics, [(self.degree - 3, 0), (0, 0)])))


def smoothing_spline(
    x: ArrayLike,
    y: ArrayLike,
    *,
    lam: float | None = None,
    df: float | None = None,
    degree: int | str = 3,
    period: Any = None,
    robust: bool = False,
    outlier_side: str = "both",
    adaptive: bool = False,
    criterion: str = "auto",
    correlation: float | None = None,
    candidates: ArrayLike | None = None,
    extrapolation: str | None = None,
    weights: ArrayLike | None = None,
    nan_policy: str = "raise",
    progress: bool = False,
) -> SplineFit:
    """Fit a smoothing spline, with a knot at every distinct x, in O(n) time and memory.

    The cubic spline is the f that minimises ``Σ wᵢ(yᵢ − f(xᵢ))² + lam·∫f″²``. Away from the data,
    it continues as `extrapolation` says. Pass at most one of `lam`, `df` and `candidates`; with
    none, lam is chosen by a global search.

    Parameters
    ----------
    x : array_like
        Numbers, datetimes or timedeltas, in any order, with ties allowed.
    y : array_like
        One value per row.
    lam : float, optional
        The penalty, in the units of x (seconds, for times), as in SciPy. 0 interpolates.
    df : float, optional
        The target effective degrees of freedom, from (degree + 1)/2 to the number of distinct x.
    degree : {1, 3, 5, 7, "auto"}
        Degrees 1, 5 and 7 penalise f′, f‴ and f⁗ in place of f″. Degrees 5 and 7 give better
        derivatives of a smooth curve. "auto" selects 3, 5 or 7 by the score, and allows `df`, but
        not `lam` or `candidates`. `period` and `adaptive` need degree 3.
    period : float or timedelta, optional
        The length after which x wraps around, such as 24 for hours or 360 for directions. The
        spline then joins itself smoothly, and the smoothest is a constant, with 1 df.
    robust : bool
        Discount outliers, in the fit and in the choice of lam: rows, in runs of up to four, that
        lie far from a pilot curve and from any other rows at the same x.
    outlier_side : {"both", "above", "below"}
        Where the outliers of a robust fit lie. "above" gives the baseline under the peaks of a
        spectrum, and "below" a vegetation index without its clouds, or a star's light without its
        transits. Outliers on one side may form runs of any length, and may be half of the rows.
    adaptive : bool
        Let the penalty be ``∫lam(x)·f″²``, with lam(x) chosen from the data, so that the curve is
        smoother where they are flat and more flexible at peaks. It allows `df`, but not `lam`.
    criterion : {"auto", "loocv", "gcv", "aicc"}
        The score to minimise. "auto" rests on exact leave-one-out errors, and allows for
        correlated noise, repeated rows and a far x. The others are the textbook scores.
    correlation : float, optional
        Of the noise in neighbouring rows, from 0 to below 1, for "auto" and for the intervals.
        By default it is estimated.
    candidates : array_like, optional
        Values of lam, of which the one with the lowest score is taken.
    extrapolation : {"damped", "model", "constant", "nan"}, optional
        The curve in wide gaps of x and beyond its ends. "damped" lets the slope decay, and is the
        default if the smoothing is automatic. "model" is the textbook estimator, and the default
        otherwise. "constant" and "nan" damp the gaps, and give the end values or NaN beyond them.
    weights : array_like, optional
        Non-negative weights, inversely proportional to the variance of y.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error, or its row is skipped.
    progress : bool
        Show a progress bar during the search.

    Returns
    -------
    SplineFit
        It has `lam`, `degree`, `to_ppoly` and derivatives up to its degree, and is a `Fit`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(500)
    >>> y = np.sin(6 * x) + 0.1 * rng.standard_normal(500)
    >>> smoothing_spline(x, y).predict([0.25, 0.75]).round(1)
    array([ 1., -1.])
    >>> round(smoothing_spline(x, y, df=5).df, 6)
    5.0
    >>> fit = smoothing_spline(x, y, degree="auto")
    >>> print(f"{fit.predict(0.25, deriv=2) / -36:.1f}")
    1.0
    >>> spectrum = y + 5 * np.exp(-(((x - 0.25) / 0.02) ** 2))
    >>> baseline = smoothing_spline(x, spectrum, robust=True, outlier_side="above")
    >>> print(f"{baseline.predict(0.25):.1f}")
    1.0
    """
    sample = read_sample(x, y, weights, nan_policy)
    method = Spline.from_options(
        "smoothing_spline",
        sample.predictors,
        lam=lam,
        df=df,
        degree=degree,
        period=period,
        robust=robust,
        outlier_side=outlier_side,
        adaptive=adaptive,
        criterion=criterion,
        correlation=correlation,
        extrapolation=extrapolation,
        candidates=candidates,
    )
    tune = select_degree if method.selects_degree else None
    fit = driver.fit_curve(SplineFit, method, sample, progress=progress, tune=tune)
    return fit._attach_penalty_curve() if adaptive else fit
