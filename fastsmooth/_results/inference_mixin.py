"""Draws and contrasts, which every fit gets from its joint distribution."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.alignment import check_aligned
from .._data.options import check_confidence_level, check_flag, check_integer
from .._runtime.jit import Floats
from .effect import Effect
from .joint import (
    JointEvaluator,
    compute_average,
    compute_marginals,
    draw_curves,
    evaluate_differences,
)
from .prediction import PREDICTED, Shape
from .prediction_mixin import PredictionMixin
from .simultaneous import compute_critical_value, compute_t_quantile

_MAX_DRAWN_VALUE_COUNT = 2e9  # They take 16 GB.

type EncodedPoints = tuple[Floats, Shape]


class InferenceMixin(PredictionMixin):
    """The part of `Fit` that rests on `_compute_joint`."""

    def sample_curves(
        self,
        x_new: ArrayLike | None = None,
        size: int = 1000,
        *,
        deriv: int = 0,
        per: Any = None,
        rng: Any = None,
    ) -> Floats:
        """Random curves that show the fit's uncertainty, for any quantity computed from them.

        At each point, the draws are normal around `predict`, with the standard deviation
        `standard_error`. Between points, they have the correlation of the fit's errors.

        Parameters
        ----------
        x_new, deriv, per
            As for `predict`.
        size : int
            The number of curves.
        rng : int or numpy.random.Generator, optional
            One seed gives the same curves, at whichever points they are evaluated.

        Returns
        -------
        ndarray, shape (size, points)
            For a single point, the shape is (size,).

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> x = np.linspace(0, 1, 300)
        >>> y = 1 + np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.05, 300)
        >>> curves = fs.smoothing_spline(x, y).sample_curves(x, rng=0)
        >>> np.quantile(curves.max(axis=1) / curves[:, 150], [0.025, 0.975]).round(1)
        array([1., 1.])
        """
        query = self._make_query(PREDICTED, deriv, per)
        evaluate = partial(self._compute_joint, deriv=query.deriv)
        draws = sample_points(evaluate, self._encode_points(x_new), size, rng)
        return self._make_pipeline(query).convert_units(draws)

    def compute_contrast(
        self,
        x1: ArrayLike | None,
        x2: ArrayLike | None,
        *,
        average: bool = False,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> Effect:
        """The difference ``predict(x1) - predict(x2)``, with its standard error and interval.

        Parameters
        ----------
        x1, x2 : array_like or dataframe
            Points as for `predict`, paired by position. A single point is paired with all of the
            other's, and None stands for the fit's own rows.
        average : bool
            Return the mean difference over the pairs that have no missing value.
        level : float
            The chance that an interval covers its target, between 0 and 1.
        simultaneous : bool
            Whether `level` is the chance that all the intervals cover their targets.

        Returns
        -------
        Effect
            Its `at` is `x1`; or `x2`, if only that has several points; or None for an average.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> fit = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8])
        >>> fit.compute_contrast([2, 3], 0)
        at  estimate  standard_error     lower    upper
         2       4.4        0.848528  0.749078  8.05092
         3       6.6         1.27279   1.12362  12.0764
        """
        return contrast_points(
            partial(self._compute_joint, deriv=0),
            (x1, x2),
            (self._encode_points(x1, "x1"), self._encode_points(x2, "x2")),
            average=average,
            level=level,
            simultaneous=simultaneous,
        )


def sample_points(evaluate: JointEvaluator, points: EncodedPoints, size: Any, rng: Any) -> Floats:
    """Check the options of `sample_curves`, and return its draws in internal units."""
    (x, shape), size = points, check_integer(size, "size")
    if size * len(x) > _MAX_DRAWN_VALUE_COUNT:
        raise ValueError(
            f"size={size:,} at {len(x):,} points is past the limit of "
            f"{_MAX_DRAWN_VALUE_COUNT:.0e} values; pass a smaller size, or fewer points as x_new"
        )
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        message = f"rng must be a seed of 0 or more, or a numpy.random.Generator, not {rng!r}"
        raise type(error)(message) from None
    return draw_curves(evaluate, x, size, generator).reshape(size, *shape)


def contrast_points(
    evaluate: JointEvaluator,
    given: tuple[Any, Any],
    encoded: tuple[EncodedPoints, EncodedPoints],
    *,
    average: bool,
    level: float,
    simultaneous: bool,
) -> Effect:
    """Compute `compute_contrast` from the user's two sets of points, as given and as encoded."""
    check_confidence_level(level)
    average, simultaneous = check_flag(average, "average"), check_flag(simultaneous, "simultaneous")
    (first, first_shape), (second, second_shape) = encoded
    if len(first) != 1 and len(second) != 1:
        if len(first) != len(second):
            raise ValueError(
                f"x1 has {len(first)} points but x2 has {len(second)}; "
                "pass as many of each, or a single point for one of them"
            )
        if not average:  # A difference of two means does not depend on the pairing.
            check_aligned(x1=given[0], x2=given[1])
    pairs = np.hstack(np.broadcast_arrays(first, second))
    summarise = compute_average if average else compute_marginals
    marginals = summarise(partial(evaluate_differences, evaluate), pairs)
    if simultaneous:
        columns = marginals.tabulate_estimates(compute_critical_value(level, marginals.tube))
    else:
        columns = marginals.tabulate_estimates(compute_t_quantile(level, marginals.tube.dof))
    if average:
        return Effect(None, *columns[:, 0])
    at = given[0] if len(first) == len(pairs) else given[1]
    return Effect(at, *(columns if first_shape or second_shape else columns[:, 0]))
