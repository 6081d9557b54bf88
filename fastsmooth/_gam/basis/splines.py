"""Cubic regression splines, natural or periodic, with the penalty ∫f″².

Sums over the rows use B-splines, of which four are non-zero in each row. The model is solved in the
penalty's eigenbasis: curves whose values at the knots are orthogonal, with a diagonal penalty.

A `KnotLayout` may weight the penalty in each interval, or measure roughness by rank. The latter
penalises the B-spline coefficients as a curve in the rank of x, which suits a column that spans
many orders of magnitude. Either way, the curve is an ordinary cubic spline in x.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats
from . import spline_kernels as kernels
from .margins import Margin, compute_centre_and_scale, interpolate_quantiles
from .resolution import KnotLayout

# Knots that are closer than this fraction of the interquartile range are merged, so that near ties
# act as ties. The Gram matrix's condition number grows as the inverse square of the fraction.
MIN_KNOT_GAP = 1e-7
_MIN_VALUE_GAP = 1e-10  # In the same unit, closer values differ only by rounding.
# By rank, the coefficients are bounded however uneven the knots are. Knots are then merged only if
# they differ by rounding, or if f‴, which grows as the inverse cube of a gap, could overflow.
_ROUNDING_GAP = 2**-48
_MIN_RANK_GAP = 1e-80
_MIN_RANK_SPACING = 0.1  # of the mean spacing, between coefficients that lie in one gap of x
# A periodic spline with this many knots can spare one for a gap of this fraction of its period.
_MIN_KNOTS_TO_MOVE, _MIN_UNSEEN_FRACTION = 8, 1 / 3
_MIN_RESOLVED_EIGENVALUE = 1e-6  # of the largest; such an eigenvalue has 10 correct digits


class SplineEigenbasis(NamedTuple):
    """The constant, then the line unless the spline is periodic, then ever rougher curves."""

    margin: Margin  # the B-splines
    coefficients: Floats  # (B-splines, eigenfunctions)
    penalty: Floats  # ∫f″² of each eigenfunction
    knots: Floats  # without the last knot of a period, which repeats the first
    knot_values: Floats  # (knots, eigenfunctions); by rank, the inner coefficients instead

    @property
    def squared_norms(self) -> Floats:
        """The sum of each eigenfunction's squares over the knots."""
        return (self.knot_values * self.knot_values).sum(axis=0)


def make_spline_margin(column: int, knots: Floats, scale: float, period: float) -> Margin:
    """Return the cubic B-splines on `knots`, linear beyond them. `scale` only sets the unit."""
    return _make_splines(column, knots, scale, period)[0]


def make_eigenbasis(
    column: int, unique_x: Floats, layout: KnotLayout, period: float
) -> SplineEigenbasis:
    """Return the splines that `layout` describes, for a column with the values `unique_x`."""
    scale, periodic = compute_centre_and_scale(unique_x)[1], period > 0
    knots = np.array(layout.knots) if layout.knots else _place_knots(unique_x, layout, scale)
    if periodic and not layout.knots and len(knots) >= _MIN_KNOTS_TO_MOVE:
        knots = _bridge_unseen_phases(knots, unique_x, period, scale)
    margin, derivatives = _make_splines(column, knots, scale, period)
    # The penalty is ∫f″² for the spline that interpolates the parameters at `positions`.
    if by_rank := layout.by_rank and len(knots) > 2:
        positions = _rank_coefficients(knots, unique_x)
        lengths = positions[1:] - positions[:-1]
        _, derivatives = _make_splines(column, positions, 1.0, 0.0)
    else:
        positions = (knots - sum(knots.tolist()) / len(knots)) * scale
        lengths = (knots[1:] - knots[:-1]) * scale
    if layout.weights:
        lengths *= layout.weights
    cardinal, root = _factor_penalty(derivatives, lengths, len(knots) - periodic)
    knot_values, penalty = _diagonalise_penalty(root, null_count=2 - periodic)
    # The null space is set exactly, as the decomposition returns an arbitrary rotation of it.
    knot_values[:, 0], penalty[0] = 1.0, 0.0
    if not periodic:
        knot_values[:, 1], penalty[1] = positions, 0.0
    if layout.corner:
        penalty[penalty > 0] += penalty[min(layout.corner, len(penalty) - 1)]
    if by_rank:
        coefficients = _append_natural_ends(knot_values, knots)
    else:
        coefficients = cardinal.dot(knot_values)
    return SplineEigenbasis(margin, coefficients, penalty, knots[: len(knot_values)], knot_values)


def solve_cardinal_splines(knots: Floats) -> Floats:
    """Return the B-spline coefficients of the natural splines that are 1 at one knot each."""
    derivatives = _make_splines(0, knots, 1.0, 0.0)[1]
    return _factor_penalty(derivatives, knots[1:] - knots[:-1], len(knots))[0]


def merge_near_values(
    sorted_values: Floats, min_gap: float, min_relative_gap: float = 0.0
) -> Floats:
    """Return the values without those whose gap to the next is within either limit."""
    separate = np.empty(len(sorted_values))
    count = kernels.copy_separate_values(sorted_values, min_gap, min_relative_gap, separate)
    return separate[:count]


def _place_knots(unique_x: Floats, layout: KnotLayout, scale: float) -> Floats:
    """Return quantiles of `unique_x`, without those that are too near the next to be resolved."""
    if not layout.by_rank:  # Near ties count once, as exact ties do.
        unique_x = merge_near_values(unique_x, _MIN_VALUE_GAP / scale)
    knots = interpolate_quantiles(unique_x, min(layout.knot_count, len(unique_x)))
    if layout.by_rank:
        return merge_near_values(knots, _MIN_RANK_GAP / scale, _ROUNDING_GAP)
    return merge_near_values(knots, MIN_KNOT_GAP / scale)


def _bridge_unseen_phases(knots: Floats, unique_x: Floats, period: float, scale: float) -> Floats:
    """Move one knot to the middle of a long part of the period that has no rows.

    A single cubic there would be fixed by the rows at its ends, and so would its band.
    """
    gaps = unique_x[1:] - unique_x[:-1]
    if gaps.max() <= _MIN_UNSEEN_FRACTION * period:
        return knots
    middle = unique_x[gaps.argmax()] + gaps.max() / 2
    others = _place_knots(unique_x, KnotLayout(len(knots) - 1), scale)
    return knots if abs(others - middle).min() < gaps.max() / 8 else np.union1d(others, middle)


def _rank_coefficients(knots: Floats, unique_x: Floats) -> Floats:
    """Return the rank of x at each inner B-spline, centred and with an interquartile range of 1.

    A coefficient is about the curve's value at the mean of three knots, its Greville abscissa.
    """
    padded = np.concatenate([knots[:1], knots, knots[-1:]])
    abscissae = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    ranks = np.interp(abscissae, unique_x, np.linspace(0, 2, len(unique_x)))
    spacing = np.maximum(ranks[1:] - ranks[:-1], _MIN_RANK_SPACING * 2 / len(knots))
    positions = np.append(0, spacing.cumsum())
    return positions - positions.mean()


def _append_natural_ends(inner: Floats, knots: Floats) -> Floats:
    """Add the first and last B-spline coefficients that make f″ zero at both ends."""
    gaps = knots[1:] - knots[:-1]
    first = inner[0] - (inner[1] - inner[0]) * (gaps[0] / (gaps[0] + gaps[1]))
    last = inner[-1] - (inner[-2] - inner[-1]) * (gaps[-1] / (gaps[-1] + gaps[-2]))
    return np.vstack([first, inner, last])


def embed_eigenbasis(coarse: SplineEigenbasis, fine: SplineEigenbasis) -> Floats:
    """Express the `coarse` eigenfunctions in the `fine` ones, by matching at the fine knots."""
    margin = coarse.margin
    piece = margin.start[1:].searchsorted(fine.knots, "right")
    powers = ((fine.knots - margin.anchor[piece]) * margin.scale)[:, None] ** np.arange(4)
    coefficients = coarse.coefficients[margin.first[piece, None] + np.arange(4)]
    values = np.einsum("ip,ipf,ifm->im", powers, margin.cubics[piece], coefficients)
    return fine.knot_values.T @ values / fine.squared_norms[:, None]


def _factor_penalty(derivatives: Floats, lengths: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the B-spline coefficients of `count` cardinal splines, and a root of their penalty."""
    size = len(derivatives) + 2
    system, root = np.zeros((size, size + count)), np.zeros((len(derivatives), count))
    kernels.factor_penalty(derivatives, lengths, system, root)
    return system[:, size:].copy(), root


def _diagonalise_penalty(root: Floats, null_count: int) -> tuple[Floats, Floats]:
    """Return the eigenvectors and the ascending eigenvalues of rootᵀ·root.

    That product loses the small eigenvalues. So their subspace is cleared of the others by a step
    of iterative refinement, and decomposed again. This keeps the digits of a singular value
    decomposition of `root`, in half its time.
    """
    values, vectors, _ = scipy.linalg.lapack.dsyevd(root.T.dot(root).T, overwrite_a=True)
    count = values.searchsorted(_MIN_RESOLVED_EIGENVALUE * values.item(-1))
    if null_count < count < len(values):
        smooth, rough = vectors[:, :count], vectors[:, count:]
        smooth -= rough @ (rough.T @ (root.T @ (root @ smooth)) / values[count:, None])
        rotation, values[:count] = _diagonalise_penalty(root @ smooth, null_count)
        smooth[:] = smooth @ rotation
    return vectors, values


def _make_splines(column: int, knots: Floats, scale: float, period: float) -> tuple[Margin, Floats]:
    """Return the B-splines, and their derivatives at the knots in the layout of `kernels`."""
    count, starts = len(knots), np.empty(len(knots) + 1)
    starts[0], starts[1:] = knots[0], knots
    derivatives, cubics = np.empty((count, 3, 3)), np.zeros((count + 1, 4, 4))
    first = np.empty(count + 1, np.int64)
    kernels.evaluate_at_knots(starts[1:], float(scale), bool(period), derivatives, cubics, first)
    return Margin(column, count + 2, starts, starts, first, cubics, scale, period), derivatives
