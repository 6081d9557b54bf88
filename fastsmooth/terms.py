"""The terms of an `additive_model`. A column is a name, or a position."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ._data.options import check_choice, check_integer
from ._gam.terms import (
    Factor,
    Isotropic,
    Linear,
    Random,
    RandomCurve,
    RandomSlope,
    Spline,
    Tensor,
    Term,
    VaryingCoefficient,
)
from ._gam.terms.base import MAX_KNOTS
from ._gam.terms.random_curve import MAX_RANDOM_KNOTS
from ._gam.terms.spline import MONOTONE_DIRECTIONS

__all__ = ["Term", "factor", "linear", "random", "spline", "tensor"]


def _check_knot_count(k: Any, min_knots: int, max_knots: int = MAX_KNOTS) -> int | None:
    if k is not None and not min_knots <= check_integer(k, "k") <= max_knots:
        raise ValueError(f"k must be from {min_knots} to {max_knots}, not {k!r}; or omit it")
    return None if k is None else int(k)


def _append_by(columns: tuple[Hashable, ...], by: Hashable | None) -> tuple[Hashable, ...]:
    return columns if by is None else (*columns, by)


def _check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def spline(
    column: Hashable,
    *,
    k: int | None = None,
    period: Any = None,
    monotone: str | None = None,
    by: Hashable | None = None,
    multiplier: Hashable | None = None,
    random: bool = False,
) -> Term:
    """A cubic spline with the penalty λ∫f″².

    By default its slope is damped beyond the data and in wide gaps; see `additive_model`'s
    `extrapolation`. A monotone spline is damped only beyond the data.

    Parameters
    ----------
    column : name or position
        Of numbers or times.
    k : int, optional
        The number of knots, which lie at quantiles of the distinct values, as for mgcv's
        ``bs = "cr"``. By default it grows until it no longer binds.
    period : number or timedelta, optional
        The curve repeats after this length.
    monotone : {"increasing", "decreasing"}, optional
        The curve is monotone everywhere, between the rows and beyond them.
    by : name or position, optional
        Fit a curve, with its own λ, for each label in this column. A `factor` for their means is
        added, unless the column has a `factor` or `random` term already. That factor's effect is
        the difference between the curves, averaged over all rows. Numbers are labels only if they
        are whole codes, or if the column has such a term.
    multiplier : name or position, optional
        Fit a varying coefficient: this column of numbers times the curve. The term includes the
        column's linear effect, and `AdditiveFit.effect` gives the curve itself by default.
    random : bool
        If true, the curves of `by` are drawn from one distribution, as for mgcv's ``bs = "fs"``.
        They share one λ, and their levels and slopes are shrunk to zero too, so add a plain
        `spline` for the population's curve. No factor is added, a new label is predicted as the
        population, and the time is linear in the number of labels. `k` is at most 50.

    Examples
    --------
    >>> import numpy as np, fastsmooth as fs
    >>> from fastsmooth.terms import spline
    >>> month = np.arange(120)
    >>> y = month / 50 + np.cos(np.pi * month / 6)
    >>> fit = fs.additive_model(month, y, terms=[spline(0), spline(0, period=12)])
    >>> fit.predict([120, 126]).round(2)
    array([3.4 , 1.52])
    """
    min_knots = 3 if period is None else 4
    if _check_flag(random, "random"):
        if by is None:
            raise ValueError("random=True fits a curve for each label, so it needs by; pass by")
        for name, value in ("monotone", monotone), ("multiplier", multiplier):
            if value is not None:
                raise ValueError(
                    f"random=True cannot be combined with {name}={value!r}; pass {name} to a "
                    "separate spline for the population"
                )
        return RandomCurve((column, by), _check_knot_count(k, min_knots, MAX_RANDOM_KNOTS), period)
    if monotone is not None:
        check_choice(monotone, MONOTONE_DIRECTIONS, "monotone")
        if period is not None:
            raise ValueError(
                f"a curve cannot be both periodic and monotone, but period={period!r} and "
                f"monotone={monotone!r}; pass only one of them"
            )
        if multiplier is not None:
            raise ValueError(
                f"a varying coefficient cannot be monotone, but multiplier={multiplier!r} and "
                f"monotone={monotone!r}; pass only one of them"
            )
    k = _check_knot_count(k, min_knots)
    if multiplier is not None:
        return VaryingCoefficient(_append_by((column, multiplier), by), k, period)
    return Spline(_append_by((column,), by), k, period, monotone)


def linear(column: Hashable, *, by: Hashable | None = None) -> Term:
    """A straight line, b·x, in a column of numbers or times.

    Parameters
    ----------
    column : name or position
    by : name or position, optional
        Fit a slope for each label in this column, with a factor as for `spline`. If another term
        fits the common slope, these are the deviations from it, which average zero over the rows.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> fit = fs.additive_model([0, 1, 2, 3], [1, 3, 4, 8], terms=[fs.terms.linear(0)])
    >>> print(fit.effect(0, at=0, deriv=1).estimate.round(9))
    2.2
    """
    return Linear(_append_by((column,), by))


def factor(column: Hashable, *, by: Hashable | None = None, reference: Any = None) -> Term:
    """A separate level for each distinct value of a column, relative to a reference level.

    Parameters
    ----------
    column : name or position
    by : name or position, optional
        Fit the effects within each label of this column, as R's ``by / column``. A `factor` for
        `by` is added, whose effect is that at the reference level of `column`. If `column` has a
        `factor` of its own too, this term is the pure interaction, as in R's ``column * by``.
    reference : label, optional
        The level whose effect is zero. By default it is the first. It changes no prediction.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> fit = fs.additive_model([7, 7, 8, 9], [1, 3, 9, 4], terms=[fs.terms.factor(0)])
    >>> fit.effect(0).estimate.round(9)
    array([0., 7., 2.])
    """
    return Factor(_append_by((column,), by), reference=reference)


def random(column: Hashable, *, slope: Hashable | None = None) -> Term:
    """An intercept for each distinct value of a column, drawn from one normal distribution.

    REML estimates its variance. A value that the fit never saw is predicted as the population.
    `AdditiveFit.variance_components` gives the standard deviations, with intervals.

    Parameters
    ----------
    column : name or position
        Of labels, such as subjects.
    slope : name or position, optional
        Give each label a slope in this column of numbers or times too, correlated with its
        intercept, as lme4's ``(slope | column)``. The slopes have a mean of zero, so add a `linear`
        or `spline` term for the population's. The fit does not depend on the column's origin or
        unit.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> fit = fs.additive_model(list("aabbcc"), [0, 2, 3, 5, 6, 8], terms=[fs.terms.random(0)])
    >>> fit.predict(["a", "c", "new"]).round(1)
    array([1.3, 6.7, 4. ])
    >>> x = {"subject": list("aaabbbccc"), "day": [0, 1, 2] * 3}
    >>> terms = [fs.terms.linear("day"), fs.terms.random("subject", slope="day")]
    >>> fit = fs.additive_model(x, [0, 1, 2, 1, 3, 5, 5, 5, 5], terms=terms)
    >>> fit.predict({"subject": ["b", "new"], "day": [3, 3]}).round(1)
    array([7., 5.])
    """
    return Random((column,)) if slope is None else RandomSlope((slope, column))


def tensor(
    first: Hashable,
    second: Hashable,
    *,
    k: int | None = None,
    period: tuple[Any, Any] | None = None,
    by: Hashable | None = None,
    main_effects: bool = True,
    isotropic: bool = False,
) -> Term:
    """A surface in two columns, with a λ for the roughness along each, as mgcv's ``te``.

    By default it holds both main effects, and does not depend on the columns' units.

    Parameters
    ----------
    first, second : name or position
        Of numbers or times.
    k : int, optional
        The number of knots along each side. By default it grows until it no longer binds. An
        isotropic surface has about k² knots, in proportion to the sides of the map.
    period : pair, optional
        For each column, None or the length after which the surface repeats, as for `spline`.
    by : name or position, optional
        Fit a surface for each label in this column, as for `spline`.
    main_effects : bool
        If false, the term is a pure interaction, as mgcv's ``ti``: it averages zero along each
        column. Give the model a `spline` for each column too.
    isotropic : bool
        If true, the columns are map coordinates in one unit. The surface is a thin-plate spline
        with one λ, as mgcv's ``s(x, y)``. Rotating, reflecting or shifting the map changes nothing.

    Examples
    --------
    >>> import numpy as np, fastsmooth as fs
    >>> x = np.random.default_rng(0).random((300, 2))
    >>> fit = fs.additive_model(x, x[:, 0] * x[:, 1], terms=[fs.terms.tensor(0, 1)])
    >>> print(fit.predict([0.5, 0.4]).round(3))
    0.2
    """
    if period is not None:
        if not isinstance(period, tuple | list) or len(period) != 2:
            raise TypeError(
                f"period must be a pair, with None for a column that does not repeat, such as "
                f"(None, 24); got {period!r}"
            )
        period = None if all(length is None for length in period) else tuple(period)
    columns, k = _append_by((first, second), by), _check_knot_count(k, 3 if period is None else 4)
    main_effects = _check_flag(main_effects, "main_effects")
    if not _check_flag(isotropic, "isotropic"):
        return Tensor(columns, k, period, main_effects=main_effects)
    if period is not None or not main_effects:
        option = "main_effects=False" if period is None else f"period={period!r}"
        raise ValueError(
            f"isotropic=True treats all directions alike, but {option} singles out the columns; "
            "pass only one of them"
        )
    return Isotropic(columns, k)
