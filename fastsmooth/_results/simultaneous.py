"""The critical value of intervals that hold at many points at once.

Each point's standardised error is a unit vector of the covariance factor times one vector of
independent normals. If a path of length κ joins those unit vectors, Hotelling's tube formula gives

    P(max |t| > c) ≤ P(|t| > c) + κ/π · (1 + c²/ν)^(−ν/2)

on ν degrees of freedom. The bound is tight for closely spaced points on a curve. Bonferroni's is
tighter for distant points, and Scheffé's for a factor with few columns, so the smallest is used.
"""

import math
from typing import NamedTuple

lazy from scipy.special import fdtri, stdtr, stdtrit

MAX_ANGLE = math.pi / 2  # Two-sided intervals do not distinguish a unit vector from its negative.
_MAX_DOF = 1e9  # It stands for infinity.
_MIN_TAIL = 1e-15  # A smaller tail probability would round a level to 1.
_LOG_TOLERANCE = 1e-6  # The solver meets the tail probability to this relative error.


class Tube(NamedTuple):
    """What the critical value depends on."""

    length: float  # This is κ, the sum of the angles between consecutive points' unit vectors.
    point_count: int
    dof: float  # These are the degrees of freedom of the estimated covariance.
    rank: float = math.inf  # This bounds the rank of the covariance.


def compute_t_quantile(level: float, dof: float) -> float:
    """Return the critical value of one two-sided interval."""
    return -float(stdtrit(dof, (1 - level) / 2))


def compute_critical_value(level: float, tube: Tube) -> float:
    """Return c such that all the points' |t| are below it with probability `level` or more."""
    if not tube.dof > 0:
        return math.nan
    dof = min(tube.dof, _MAX_DOF)
    bonferroni = -float(stdtrit(dof, (1 - level) / (2 * max(tube.point_count, 1))))
    bound = min(bonferroni, _solve_tube_formula(level, tube.length, dof))
    if tube.rank < tube.point_count:
        return min(bound, math.sqrt(tube.rank * fdtri(float(tube.rank), dof, level)))
    return bound


def find_pointwise_level(level: float, tube: Tube) -> float:
    """Return the level of pointwise intervals that all hold with probability `level`."""
    tail = 2 * float(stdtr(tube.dof, -compute_critical_value(level, tube)))
    return 1 - max(tail, _MIN_TAIL) if tail < 1 - level else level


def _solve_tube_formula(level: float, length: float, dof: float) -> float:
    """Use the secant method in u = −ν/2·log(1 + c²/ν), in which the log bound is nearly linear."""

    def to_critical_value(u: float) -> float:
        return math.sqrt(dof * math.expm1(-2 * u / dof))

    def compute_log_excess(u: float) -> float:
        tail = 2 * float(stdtr(dof, -to_critical_value(u))) + length / math.pi * math.exp(u)
        return math.log(tail / (1 - level))

    u = -dof / 2 * math.log1p(compute_t_quantile(level, dof) ** 2 / dof)
    excess, slope = compute_log_excess(u), 1.0
    while excess > _LOG_TOLERANCE or excess < -_LOG_TOLERANCE:
        step, previous = -excess / slope, excess
        u = min(u + step, 0.0)
        excess = compute_log_excess(u)
        slope = max((excess - previous) / step, 1.0)
    return to_critical_value(u)
