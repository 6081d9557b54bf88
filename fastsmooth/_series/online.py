"""`OnlineSmoother`: smooth a series as its rows arrive."""

import datetime as dt
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtrit

from .._data.alignment import check_aligned
from .._data.columns import convert_scalar, to_array, to_floats
from .._data.curves import Curves, Points
from .._data.limits import MAX_ABS_X, check_magnitude
from .._data.options import check_choice, check_confidence_level, check_integer
from .._data.sample import check_not_labels, check_weights, find_missing, read_vector
from .._data.times import get_scalar_calendar, to_nanoseconds
from .._data.units import Axis, check_not_infinite
from .._runtime.jit import Floats, entry_point
from .filter_bank import NOISE_MEMORY, WARM_UP_COUNT, Banks, run_banks

_MAX_ABS_Y = 1e250  # Extrapolation across the widest gap then cannot overflow.
_CHUNK_SIZE = 2**18  # Python regains control after this many rows, so that Ctrl-C works.
_NO_ROWS = Curves(np.empty(0), np.empty(0), np.empty(0), np.zeros(2, np.int64))
_NUMBER_TYPES = {float, int, np.float64, np.float32, np.int64}
_NANOSECONDS_PER_SECOND = 10**9


class OnlineSmoother:
    """Smooth a series as it arrives, with nothing to tune and no look-ahead.

    A value depends only on its own row and on earlier ones, and so does the amount of smoothing. It
    is the mean of 32 Kalman filters, for levels and trends of many bandwidths, each weighted by how
    well it has predicted the recent rows. The state has a fixed size and pickles, and any split of
    the rows into updates gives the same values. For whole tables, use ``smooth(causal=True)``.

    Examples
    --------
    >>> smoother = OnlineSmoother()
    >>> smoother.update(np.arange(50), 2.0 * np.arange(50))[-2:].round(3)
    array([96., 98.])
    >>> round(smoother.update(50, 100.0), 3)
    100.0
    >>> smoother.predict([51, 60]).round(3), round(smoother.predict(deriv=1), 3)
    (array([102., 120.]), 2.0)
    """

    def __init__(self) -> None:
        self._axis: Axis | None = None  # The first row sets this.
        self._last_x = -math.inf  # This includes the rows that were skipped.
        self._banks = Banks.create(1)

    @property
    def row_count(self) -> int:
        """The number of rows so far that have a y and a positive weight."""
        return int(self._banks.histories["row_count"].item())

    def __repr__(self) -> str:
        return f"<OnlineSmoother after {self.row_count:,} row{'s' * (self.row_count != 1)}>"

    def update(self, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Any:
        """Add one row or several, and return the smoothed value at each.

        Parameters
        ----------
        x : scalar or array_like
            Numbers, datetimes or timedeltas, in order of time, with ties allowed.
        y : scalar or array_like
            One value per row. A row with a missing y is skipped, and gets the forecast at its x.
        weights : scalar or array_like, optional
            Non-negative weights, inversely proportional to the variance of y. A row of weight 0 is
            skipped likewise.

        Returns
        -------
        float or ndarray
            A float for a scalar x. Values are NaN until a row has been used.

        Raises
        ------
        ValueError
            If an x is before the previous one or is missing, or if any value is infinite. No row of
            the call is then added.
        """
        axis = self._axis
        position, weight = _encode_scalar(axis, x), 1.0 if weights is None else weights
        if position is not None and type(y) in _NUMBER_TYPES and type(weight) in _NUMBER_TYPES:
            rows, is_scalar = np.array([[position], [y], [weight]], np.float64), True
        else:
            axis, rows, is_scalar = self._read_rows(x, y, weights)
        if _has_invalid_row(rows, self._last_x):
            self._reject_rows(rows)

        # The copy keeps the smoother unchanged if the update is interrupted.
        banks = Banks(self._banks.histories.copy(), self._banks.filters.copy())
        values = np.empty(rows.shape[1])
        for start in range(0, len(values), _CHUNK_SIZE):
            chunk = rows[:, start : start + _CHUNK_SIZE]
            curves = Curves(chunk[0], chunk[1], chunk[2], np.array([0, chunk.shape[1]]))
            values[start : start + _CHUNK_SIZE] = run_banks(banks, curves, None, 0)[0]
        if len(values):
            self._axis, self._last_x, self._banks = axis, rows.item(0, -1), banks
        return values.item() if is_scalar else values

    def _read_rows(self, x: Any, y: Any, weights: Any) -> tuple[Axis, Floats, bool]:
        """Return the axis, a (3, n) table of x, y and the weights, and whether x is a scalar."""
        axis = self._axis
        if axis is None:
            check_not_labels(x, "x")
        column = to_array(x, "x") if axis is None else axis.read_new_points(x, "x")
        if column.shape[1:] not in ((), (1,)):
            raise ValueError(f"x has shape {column.shape}; pass one value per row, in 1 dimension")
        is_scalar, column = not column.ndim, column.reshape(-1)
        # Only the first row determines the origin, so that later rows cannot affect rounding.
        axis = axis or Axis.from_column(column[:1], x)
        rows = np.ones((3, len(column)))
        rows[0] = axis.encode(column, "x")
        rows[1] = read_vector(np.atleast_1d(to_floats(y, "y")), "y", len(column))
        if weights is not None:
            w = to_floats(weights, "weights")
            rows[2] = read_vector(w, "weights", len(column)) if w.ndim else w
        if not is_scalar:
            check_aligned(x=x, y=y, weights=weights)
        return axis, rows, is_scalar

    def _reject_rows(self, rows: Floats) -> None:
        """Raise ValueError for the rows that `_has_invalid_row` has found."""
        x, y, w = rows
        find_missing(y, "y")
        for name, values in (("x", x), ("weights", w)):
            if (missing := find_missing(values, name)) is not None:
                raise ValueError(
                    f"{name} has a missing value at row {missing.argmax()}; leave that row out"
                )
        check_weights(w, partial=True)
        check_magnitude(x.min(), x.max())
        if (np.abs(y) > _MAX_ABS_Y).any():
            raise ValueError(
                f"y reaches {np.nanmax(np.abs(y)):.3g} in size, past the limit of "
                f"{_MAX_ABS_Y:.0e}; rescale y, or make it NaN if it is a fill value"
            )
        steps = np.diff(x, prepend=self._last_x)
        row = (steps < 0).argmax()
        raise ValueError(
            f"x is out of order at row {row}, which is {-steps[row]:g} (seconds, for times) before "
            "the previous row; sort the rows by x, and leave out any that arrive late"
        )

    def _evaluate_points(self, x_new: Any, deriv: int, per: Any, *, with_errors: bool) -> Floats:
        """Return the results of `run_banks`, each in the shape of `x_new`."""
        check_deriv(deriv)
        axis = self._axis
        if axis is None:
            raise ValueError("the smoother has no rows yet; call update(x, y) first")
        factor = axis.compute_rate_factor(per, deriv)
        if x_new is None:
            shape, z = (), np.array([self._last_x])
        elif (position := _encode_scalar(axis, x_new)) is not None:
            shape, z = (), np.array([position])
        else:
            column = axis.read_new_points(x_new, "x_new")
            shape, z = column.shape, np.array(axis.encode(column.reshape(-1), "x_new"))
        check_not_infinite(z, "x_new")
        if np.count_nonzero(z < self._last_x):
            raise ValueError(
                f"x_new is before the last row at index {(z < self._last_x).argmax()}, but the "
                "smoother keeps no history; keep the values that update returns, or use "
                "smooth(x, y, causal=True, at=x_new)"
            )
        points = Points.for_one_curve(z)
        results = run_banks(self._banks, _NO_ROWS, points, int(deriv), with_errors=with_errors)
        return np.where(np.isnan(z), np.nan, factor * results).reshape(len(results), *shape)

    def predict(self, x_new: ArrayLike | None = None, deriv: int = 0, *, per: Any = None) -> Any:
        """Forecast y, or the slope of the curve, from the rows so far.

        A trend continues for as long as the rows support it, and then levels off. If the noise is
        correlated, a forecast includes the part of it that is expected to persist.

        Parameters
        ----------
        x_new : scalar or array_like, optional
            Points at or after the last row. By default it is the last row, where the result is
            the smoothed value.
        deriv : {0, 1}
            1 gives the slope. With times for x, it is per second.
        per : timedelta, optional
            The time that a slope is per, in place of a second.

        Returns
        -------
        float or ndarray
        """
        return _unwrap_scalar(self._evaluate_points(x_new, deriv, per, with_errors=False)[0])

    def standard_error(
        self, x_new: ArrayLike | None = None, deriv: int = 0, *, per: Any = None
    ) -> Any:
        """The standard error of `predict` as an estimate of the curve; NaN before the fourth row.

        It includes the disagreement between the filters.
        """
        return _unwrap_scalar(self._evaluate_points(x_new, deriv, per, with_errors=True)[1])

    def interval(
        self,
        x_new: ArrayLike | None = None,
        level: float = 0.95,
        kind: str = "confidence",
        deriv: int = 0,
        *,
        per: Any = None,
    ) -> tuple[Any, Any]:
        """The lower and upper limits around `predict`, whose parameters it shares.

        Parameters
        ----------
        level : float
            The probability that the limits contain their target at one point.
        kind : {"confidence", "prediction"}
            The target is the curve, or a new y whose weight is the mean of the recent rows'.
        """
        check_confidence_level(level)
        is_prediction = check_choice(kind, ("confidence", "prediction"), "kind") == "prediction"
        if is_prediction and deriv:
            raise ValueError(f"kind='prediction' is for a new y, so it needs deriv=0, not {deriv}")
        results = self._evaluate_points(x_new, deriv, per, with_errors=True)
        error = results[2 if is_prediction else 1]
        half_width = compute_critical_value(self.row_count, level) * error
        return _unwrap_scalar(results[0] - half_width), _unwrap_scalar(results[0] + half_width)


def compute_critical_value(row_count: Any, level: float) -> Any:
    """Return the multiple of the standard error that gives the limits after `row_count` rows."""
    # An exponentially weighted mean has an effective size of twice its memory.
    dof = np.minimum(np.maximum(row_count - WARM_UP_COUNT, 1), 2 * NOISE_MEMORY)
    return stdtrit(dof, (1 + level) / 2)


def check_deriv(deriv: Any) -> None:
    """Raise ValueError unless `deriv` is 0 or 1, as the filters hold only a level and a slope."""
    check_integer(deriv, "deriv", 1)


def _encode_scalar(axis: Axis | None, x: Any) -> float | None:
    """Return what `Axis.encode` would for a plain number or datetime, and None for anything else.

    Reading such a scalar as a column would take up to ten times as long as the rest of an update.
    """
    if axis is None:
        return None
    if type(x) in _NUMBER_TYPES:
        return float(x) if axis.kind == "f" and not axis.origin else None
    is_datetime = axis.kind == "M" and isinstance(x, dt.datetime | np.datetime64) and x == x
    if not is_datetime or get_scalar_calendar(x) != axis.calendar:
        return None
    seconds, nanoseconds = divmod(to_nanoseconds(convert_scalar(x, "x")), _NANOSECONDS_PER_SECOND)
    return (seconds - axis.origin) + nanoseconds / _NANOSECONDS_PER_SECOND


def _unwrap_scalar(values: Any) -> Any:
    return values if values.ndim else float(values)


@entry_point
def _has_invalid_row(rows: Floats, last_x: float) -> bool:
    """Return whether any row is out of order or out of range, or lacks an x or a weight."""
    for i in range(rows.shape[1]):
        x, y, w = rows[0, i], rows[1, i], rows[2, i]
        if not (x >= last_x and abs(x) <= MAX_ABS_X and 0 <= w < np.inf) or abs(y) > _MAX_ABS_Y:
            return True
        last_x = x
    return False
