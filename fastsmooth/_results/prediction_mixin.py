"""The methods with which a fit gives values at new points, and the hooks behind them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.options import check_choice, check_confidence_level, check_flag, check_integer
from .._data.sample import Sample
from .._runtime.jit import Floats
from .joint import JointDistribution, compute_marginals
from .prediction import (
    DEFAULT_QUERY,
    INTERVAL,
    PREDICTED,
    STANDARD_ERROR,
    Outputs,
    Pipeline,
    Query,
    Shape,
)
from .simultaneous import Tube, find_pointwise_level


class PredictionMixin(ABC):
    """The part of `Fit` that validates a query and runs the prediction pipeline."""

    _sample: Sample

    # Hooks for subclasses. `points` has shape (m, d) with m > 0 and no NaN, and is sorted by its
    # first column if `_needs_sorted_points`. Points and results are in internal units. A fit with a
    # link function overrides `_make_pipeline` in place of the three hooks that take points.

    _needs_sorted_points = True

    @abstractmethod
    def _check_deriv(self, deriv: int) -> None:
        """Raise ValueError if the fit has no derivative of order `deriv`."""

    def _evaluate_curve(self, points: Floats, deriv: int) -> Floats:
        """Return the curve, or its derivative of order `deriv`."""
        raise NotImplementedError

    def _compute_standard_error(self, points: Floats, deriv: int) -> Floats:
        """Return the standard error of `_evaluate_curve`."""
        raise NotImplementedError

    def _compute_interval(
        self,
        points: Floats,
        deriv: int,
        level: float,
        *,
        prediction: bool,
        weights: Floats | None = None,
    ) -> Floats:
        """Return the lower and upper limits of an interval, as a (2, m) array.

        `weights` are those of new rows, in the user's units.
        """
        raise NotImplementedError

    def _compute_joint(self, points: Floats, deriv: int) -> JointDistribution:
        """Return the joint distribution of `_evaluate_curve` at `points`, in any order."""
        raise NotImplementedError(f"{type(self).__name__} has no joint distribution")

    def _measure_tube(self, points: Floats, deriv: int) -> Tube:
        """Return the tube through `points`, in any order. An override is only a fast path."""
        return compute_marginals(partial(self._compute_joint, deriv=deriv), points).tube

    # Values at new points.

    def _make_query(
        self,
        outputs: Outputs,
        deriv: int,
        per: Any,
        level: float = 0.95,
        kind: str = "confidence",
    ) -> Query:
        """Validate the options of `predict`, `standard_error` or `interval`."""
        if outputs == INTERVAL:
            check_choice(kind, ("confidence", "prediction"), "kind")
            check_confidence_level(level)
            if kind == "prediction" and deriv:
                raise ValueError(
                    f"a derivative is never observed; with deriv={deriv}, use kind='confidence'"
                )
        deriv = check_integer(deriv, "deriv")
        if outputs == PREDICTED and not deriv and per is None:
            return DEFAULT_QUERY
        self._check_deriv(deriv)
        rate_factor = self._sample.axis.compute_rate_factor(per, deriv)
        return Query(outputs, deriv, rate_factor, level, kind == "prediction")

    def _make_pipeline(self, query: Query) -> Pipeline:
        """Return the pipeline that answers `query` through the subclass's hooks."""
        evaluate: Callable[[Floats, int], Floats]
        if query.outputs == PREDICTED:
            evaluate = self._evaluate_curve
        elif query.outputs == STANDARD_ERROR:
            evaluate = self._compute_standard_error
        else:
            evaluate = partial(
                self._compute_interval, level=query.level, prediction=query.is_prediction_interval
            )
        sample, sort = self._sample, self._needs_sorted_points
        return Pipeline(
            query,
            self._encode_points,
            evaluate,
            None,
            sort,
            sample.x,
            sample.axis.unit,
            sample.y_offset,
        )

    def _encode_points(self, x_new: ArrayLike | None, name: str = "x_new") -> tuple[Floats, Shape]:
        """Return `Predictors.encode` of `x_new`; for None, the input rows, with NaN if omitted."""
        if x_new is None:
            return self._sample.input_x, (self._sample.input_size,)
        return self._sample.predictors.encode(x_new, name)

    def _evaluate_unsorted(
        self, evaluate: Callable[[Floats, int], Floats], points: Floats
    ) -> Floats:
        """Call a function like `_evaluate_curve` on points in any order, which may have NaN."""
        return replace(self._make_pipeline(DEFAULT_QUERY), evaluate=evaluate).compute(points)

    def _predict_encoded(self, points: Floats) -> Floats:
        """Return `predict` at points in internal units."""
        return self._make_pipeline(DEFAULT_QUERY).run_encoded(points)

    def predict(self, x_new: ArrayLike | None = None, deriv: int = 0, *, per: Any = None) -> Any:
        """The curve or a derivative at new points.

        Parameters
        ----------
        x_new : array_like, optional
            Points in any order, of the same kind as x; by default, the fit's own rows. A
            dataframe's columns match by name. Dates may be ISO text, such as ``"2024-03-01"``.
        deriv : int
            The order of the derivative. With times for x, it is per second.
        per : timedelta, optional
            The time that a derivative is per, in place of a second. ``np.timedelta64(1, "Y")``
            is a mean year, of 365.2425 days.

        Returns
        -------
        ndarray or float
            One value per point; NaN where the point is missing.

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> days = np.arange("2024-03-01", "2024-03-05", dtype="datetime64[D]")
        >>> fit = fs.linear_regression(days, [1, 3, 5, 7])
        >>> fit.predict().round(9)
        array([1., 3., 5., 7.])
        >>> print(fit.predict("2024-03-10", deriv=1, per=np.timedelta64(1, "D")).round(9))
        2.0
        """
        return self._make_pipeline(self._make_query(PREDICTED, deriv, per)).run(x_new)

    def standard_error(
        self, x_new: ArrayLike | None = None, deriv: int = 0, *, per: Any = None
    ) -> Any:
        """The pointwise standard error of ``predict(x_new, deriv, per=per)``.

        For a smoother, it allows for noise that varies with x and for smoothing bias: it is the
        sandwich error of a less smoothed fit, or the distance to that fit if that is larger.
        """
        return self._make_pipeline(self._make_query(STANDARD_ERROR, deriv, per)).run(x_new)

    def interval(
        self,
        x_new: ArrayLike | None = None,
        level: float = 0.95,
        kind: str = "confidence",
        deriv: int = 0,
        *,
        per: Any = None,
        simultaneous: bool = False,
        weights: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """Intervals for the curve, for a derivative, or for a new observation.

        A smoother's intervals are those of a less smoothed fit, which has little bias, so they
        hold `predict` but are not centred on it.

        Parameters
        ----------
        x_new, deriv, per
            As for `predict`.
        level : float
            The chance that an interval covers its target, between 0 and 1.
        kind : {"confidence", "prediction"}
            Whether the target is the true curve, or a new y there.
        simultaneous : bool
            Whether `level` is the chance that the intervals cover their targets at all of `x_new`
            at once. On a fine grid, they then bound the whole curve.
        weights : array_like, optional
            The weight of each new row, or one for all, in the units of the fit's weights. It needs
            ``kind="prediction"``. By default, a new row is weighted like its neighbours.

        Returns
        -------
        lower, upper : ndarray or float
        """
        query = self._make_query(INTERVAL, deriv, per, level, kind)
        if simultaneous is False or not check_flag(simultaneous, "simultaneous"):
            pipeline = self._make_pipeline(query)
        else:
            x, shape = self._encode_points(x_new)
            pipeline = self._make_pipeline(make_simultaneous(query, x, self._measure_tube))
            pipeline.encode = lambda _: (x, shape)
        lower, upper = pipeline.run(x_new, None, weights)
        return lower, upper


def make_simultaneous(
    query: Query, x: Floats, measure_tube: Callable[[Floats, int], Tube]
) -> Query:
    """Return `query` with the level of pointwise intervals that hold at all of `x` at once."""
    points = x[~np.isnan(x).any(axis=1)] if np.count_nonzero(np.isnan(x)) else x
    level = query.level
    if query.is_prediction_interval:  # New rows have independent noise.
        level = 1 - (1 - level) / max(len(points), 1)
    elif len(points):
        level = find_pointwise_level(level, measure_tube(points, query.deriv))
    return query._replace(level=level)
