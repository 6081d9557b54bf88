"""The degree of the smoothing spline: the option, its rules, and its selection."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._data.curves import Curves, Design, Points, mark_unique_x
from ..._data.units import Units
from ..._results.extrapolation import Curve, Extrapolation
from ..._runtime.jit import Floats, Ints
from ..._select.leave_one_out import LOO
from ..driver import Choice, Problem, tune_method
from ..method import Smoother
from ..robust import discount_outliers

_AUTO_DEGREES = (3, 5, 7)
# Degrees 5 and 7 serve derivatives, which a slightly rough fit ruins near the ends even if the data
# are clean. So the default criterion has the further factor exp(DF_PENALTY·df/n) for them. Without
# it, the mean squared error of f″ on the curves of benchmarks/derivatives.py is 27% higher.
DF_PENALTY = 0.5
_MAX_BAND_LAM_FRACTION = 2e-4  # Here the smoothest penalised eigenvector has a gain of 0.9.
_MIN_LEVERAGE_COMPLEMENT = 1e-100  # This stands for 0. Above it, 1 − h is relatively accurate.
_TIE_TOLERANCE = 1e-9  # Losses this close, relatively, are equal, and the lower degree wins.


class SearchLimits(NamedTuple):
    """The divisors in a search range. They follow the extreme eigenvalues of each penalty."""

    # At lam = Σw·(range of x)^degree over this, df is within 0.002 of its minimum.
    smooth_divisor: float
    # At lam = w·spacing^degree over this, each leverage is within 0.005 of 1.
    rough_divisor: float


SEARCH_LIMITS = {
    1: SearchLimits(1e-2, 1e3),
    3: SearchLimits(1.0, 1e4),
    5: SearchLimits(1e2, 1e5),
    7: SearchLimits(2e4, 1e6),
}


def limit_band_lam(lams: Floats, degree: int, design: Design) -> Floats:
    """Limit the lam of one curve's band, so that its centre has about one df over the minimum.

    A selected fit of degree 5 or 7 is often the unpenalised polynomial, and so is the fit at half
    its bandwidth. A band around that would omit the bias, and cover 87% in place of 95%.
    """
    max_lam = design.w.sum() * np.ptp(design.x) ** degree / SEARCH_LIMITS[degree].smooth_divisor
    return np.minimum(lams, _MAX_BAND_LAM_FRACTION * max_lam)


def fit_degree_extrapolation(
    curve: Curve, design: Design, df: Floats, degree: int, mode: str
) -> Extrapolation:
    """Return `Method.fit_extrapolation` for a spline that is not cubic."""
    extrapolation = Extrapolation.from_curve(curve, Points(design.x, design.bounds), df)
    regions = extrapolation.regions
    if degree == 1:  # It is straight across a gap and level beyond an end, so nothing is damped.
        ends = regions[np.isinf(regions["right"] - regions["left"])]
        extrapolation = Extrapolation(ends, 2 * np.arange(len(df) + 1), 0.0)
        return extrapolation.with_edges(curve, "nan" if mode == "nan" else "constant")

    # At a row between two wide gaps, the slope comes from the swing that damping removes. Given a
    # slope of 0 at the left edge of the second gap, `with_edges` takes that of the chords.
    before, after = regions[:-1], regions[1:]
    is_isolated = (before["right"] == after["left"]) & (before["blend"] + after["blend"] == 2)

    def evaluate_edges(edges: Points, deriv: int) -> Floats:
        values = curve(edges, deriv)
        if deriv:
            values[2::2][is_isolated] = 0.0
        return values

    return extrapolation.with_edges(evaluate_edges, mode)


def read_degree(options: Mapping[str, Any]) -> int | None:
    """Validate the option `degree` against the other options. Return None for "auto"."""
    degree = options["degree"]
    if type(degree) is int and degree == 3:
        return 3
    is_auto = isinstance(degree, str) and degree == "auto"
    is_number = isinstance(degree, numbers.Real) and not isinstance(degree, bool)
    if not (is_auto or (is_number and degree in SEARCH_LIMITS)):
        raise ValueError(f"degree must be 1, 3, 5, 7 or 'auto', not {degree!r}")
    if degree != 3 and (options["adaptive"] or options["period"] is not None):
        option = "adaptive=True" if options["adaptive"] else f"period={options['period']!r}"
        raise ValueError(f"{option} needs degree=3, not degree={degree!r}; pass only one of them")
    for name in ("lam", "candidates"):
        if is_auto and options[name] is not None:
            raise ValueError(
                f"degree='auto' cannot take {name}, because the units of lam depend on the degree; "
                "pass degree=1, 3, 5 or 7, or set the smoothing by df"
            )
    return None if is_auto else int(degree)


def list_variants(method: Any) -> list[Any]:
    """Return the splines of fixed degree among which `method`, with degree="auto", selects."""
    return [
        replace(method, degree=degree, selects_degree=False)
        for degree in _AUTO_DEGREES
        if method.df is None or method.df >= (degree + 1) / 2
    ]


def compute_variant_losses(method: Any, problem: Problem, choice: Choice) -> Floats:
    """Return (2, curves): the loss at the selected lam, and the factor for uneven leverage.

    The loss is the criterion of the search or, for a given df, the leave-one-out error.
    """
    result = choice.load_result and choice.load_result()
    smoother = discount_outliers(method, problem.smoother, problem.curves.y)
    row_counts = np.diff(problem.curves.bounds)
    if result is None:
        losses = smoother.score_candidates(problem.curves.y, choice.values[:, None])[:, 0, LOO]
    else:
        losses = result.losses[np.arange(len(result.best)), result.best]
    if result is not None and method.criterion == "auto" and method.degree == 3:
        # The higher degrees include `DF_PENALTY`, except in a loss that is at its floor. Several
        # candidates then have the same loss.
        is_at_floor = np.count_nonzero(result.losses == losses[:, None], axis=1) > 1
        factors = np.exp(DF_PENALTY * result.candidate_df / row_counts[:, None])
        losses = np.where(is_at_floor, losses, np.fmin.reduce(result.losses * factors, axis=1))
    factors = np.ones(len(losses))
    if method.criterion == "auto":
        factors = _measure_uneven_leverage(smoother, problem.curves.y, choice.values)
    return np.array([np.where(np.isnan(choice.values), np.inf, losses), factors])


def _measure_uneven_leverage(smoother: Smoother, y: Floats, lams: Floats) -> Floats:
    """Return each curve's mean(1/(1 − h))·mean(1 − h), which is 1 if the leverages h are equal.

    A left-out row's error has the variance σ²/(1 − h). That is huge where x is sparse and a high
    degree swings between the rows, but the score misses it if it has set those rows aside, or if
    their few errors are small by chance.
    """
    complements, bounds = smoother.solve(y, lams).one_minus_leverage, smoother.design.bounds
    complements = np.maximum(complements, _MIN_LEVERAGE_COMPLEMENT)
    sums = np.add.reduceat([complements, 1 / complements], bounds[:-1], axis=1)
    return sums[0] * sums[1] / np.diff(bounds) ** 2


def find_best_variants(variant_losses: Floats) -> Ints:
    """Return the index of each curve's best variant, from `compute_variant_losses` of each.

    Uneven leverage only counts against a higher degree, never against the cubic, which is first.
    """
    losses, factors = variant_losses.swapaxes(0, 1)
    losses = np.nan_to_num(losses * np.maximum(factors, factors[0]), nan=np.inf, posinf=np.inf)
    return (losses <= losses.min(axis=0) * (1 + _TIE_TOLERANCE)).argmax(axis=0)


def select_degree(
    method: Any, curve: Curves, units: Units, unfolded_x: None
) -> tuple[Any, Problem, Choice]:
    """Apply `tune_method` to one curve at each degree, and return the best result."""
    unique_x_count = np.count_nonzero(mark_unique_x(curve))
    results = [
        tune_method(variant, curve, units, unfolded_x)
        for variant in list_variants(method)
        if variant.can_fit(len(curve.x), unique_x_count)
    ]
    losses = np.array([compute_variant_losses(*result) for result in results])
    best = results[find_best_variants(losses).item()]
    best[0].compute_unit_exponent(units)  # This raises if lam could overflow at that degree.
    return best
