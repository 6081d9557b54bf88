"""An additive model away from its rows: `_results.extrapolation`, applied to each smooth term.

A spline is damped on the scale of the link, beyond the ends of its column and in its wide gaps.
Each level of `by` has its own damping length τ. A monotone spline keeps its own curve in a gap: it
already lies between its values at the edges, and a bridge could overshoot them.

A tensor is damped beyond the range of each column, and not in gaps. It is linear along a column
there, so damping the coordinate damps the surface. So it is for any other product of splines.
A periodic column needs no damping. An isotropic surface is damped along its own rotated axes.

Standard errors are the model's own, combined in quadrature with the shift from the model's curve.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import cached_property, reduce
from itertools import product
from operator import or_
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..._data.curves import Points
from ..._data.zones import WallClockPeriod
from ..._results.extrapolation import REGION_DTYPE, Curve, Extrapolation
from ..._runtime.jit import Floats, Ints
from ..basis.margins import Rotation
from ..fitting.sums import Predictor
from ..terms import Term
from .damping import Damping, evaluate_term, make_level_curves, make_term_predictor
from .model import DerivativeOrders, TermModel

_MAX_SCALAR_POINTS = 16  # Up to this many, a Python loop finds the regions faster than NumPy.


def _is_periodic_curve(term: Term) -> bool:
    return term.is_curve and bool(term.period)


def _evaluate_identity(points: Points, deriv: int) -> Floats:
    return np.full(len(points.z), float(deriv == 1)) if deriv else points.z.copy()


class _ColumnRegions(NamedTuple):
    """The regions along one column, as a quick test of which points they may change."""

    column: int
    edges: Floats  # A point is in a region if an odd number of these are at or below it.
    period: float | None
    rotation: Rotation | None  # With this, the regions lie along the column's rotated axis.

    def wrap_coordinate[T: (float, Floats)](self, z: T) -> T:
        start = self.edges.item(0)
        if isinstance(self.period, WallClockPeriod):
            z = cast(T, self.period.to_wall_clock(np.asarray(z)))
        return start + (z - start) % self.period if self.period else z

    def mark_points(self, x: Floats) -> NDArray[np.bool_]:
        z = x[:, self.column]
        if self.rotation:
            z = self.rotation.rotate_points(x)[:, self.rotation.columns.index(self.column)]
        if len(self.edges) == 4 and not self.period:  # Two ends need no binary search.
            return (z < self.edges[1]) | (z >= self.edges[2])
        return self.edges.searchsorted(self.wrap_coordinate(z), "right") % 2 == 1


class _ExtrapolatedTerm:
    """One smooth term with its regions. Few points lie in one, so the rest waits for first use."""

    def __init__(self, model: TermModel, damping: Damping, mode: str, x_range: Floats):
        self._model, self._damping, self._mode = model, damping, mode
        self.term: Term = model.terms[damping.term_index]
        position = model.positions[damping.term_index]
        self.slots = slice(*model.basis.slots[position : position + 2].tolist())
        self.period = self.term.period if self.term.is_curve else None
        self.rotation = None
        if self.term.has_rotated_axes:  # The outermost knots along such an axis enclose the rows.
            margins, x_range = model.get_fitted_term(damping.term_index).margins, x_range.copy()
            self.rotation = margins[0].rotation
            for margin in margins[:2]:
                x_range[:, margin.column] = margin.start[[0, -1]]

        self._intervals = np.array(
            [self._add_ends(damping.gaps, j, x_range) for j in self._columns]
        )
        edges = self._intervals.copy()
        edges[..., 0] = np.nextafter(edges[..., 0], np.inf)  # The regions are open intervals.
        self.column_regions = [
            _ColumnRegions(j, column_edges.ravel(), self.period, self.rotation)
            for j, column_edges in zip(self._columns, edges, strict=True)
        ]

    @cached_property
    def predictor(self) -> Predictor:
        return make_term_predictor(self._model, self._damping.term_index)

    @cached_property
    def extrapolation(self) -> Extrapolation:
        blends, intervals = self._damping.blends, self._intervals
        if not self.period:
            end_blends = np.ones((len(blends), 1))
            blends = np.hstack([end_blends, blends, end_blends])
        regions = np.zeros(blends.shape, REGION_DTYPE)
        regions["left"], regions["right"] = intervals[..., 0], intervals[..., 1]
        regions["blend"], regions["damping_length"] = blends, self._damping.lengths[:, None]
        bounds = np.append(0, np.count_nonzero(blends, axis=1).cumsum())
        curve: Curve = _evaluate_identity
        if self.term.is_curve:
            curve = make_level_curves(self.predictor, len(blends))
        incomplete = Extrapolation(regions[blends > 0], bounds, float(self.period or 0))
        return incomplete.with_edges(curve, self._mode)

    @property
    def _columns(self) -> tuple[int, ...]:
        return self.term.damped_columns

    def _add_ends(self, gaps: Floats, column: int, x_range: Floats) -> Floats:
        if self.period:
            return gaps
        minimum, maximum = x_range[:, column].tolist()
        return np.array([[-np.inf, minimum], *gaps.tolist(), [maximum, np.inf]])

    def find_rows(self, x: Floats) -> Ints:
        """Return the indices of the points that lie in a region."""
        return reduce(or_, (regions.mark_points(x) for regions in self.column_regions)).nonzero()[0]

    def compute_values(self, x: Floats, orders: DerivativeOrders) -> Floats:
        """Return the term's part of the linear predictor at x, or a derivative of it."""
        own_x = x.take(self.term.columns, axis=1)
        for column, period in self.term.periodic_keys:
            if isinstance(period, WallClockPeriod):  # The term's own axis is the wall clock.
                own_x[:, self.term.columns.index(column)] = period.to_wall_clock(x[:, column])
        own_orders = [(orders or {}).get(j, 0) for j in self.term.columns]
        if self.term.is_curve:
            return self._evaluate_spline(own_x, own_orders[0])
        if not self.rotation:
            return self._evaluate_tensor(own_x, own_orders)
        own_x[:, :2], values = self.rotation.rotate_points(x), np.zeros(len(x))
        for multiplier, pair in self.rotation.expand_derivative(orders or {}):
            values += multiplier * self._evaluate_tensor(own_x, [*pair, *own_orders[2:]])
        return values

    def _evaluate_spline(self, x: Floats, deriv: int) -> Floats:
        values = evaluate_term(self.predictor, x, {0: deriv} if deriv else None)
        if not self.term.label_columns:
            return self.extrapolation.apply(Points.for_one_curve(x[:, 0]), deriv, values)
        order = x[:, 1].argsort()
        bounds = x[order, 1].searchsorted(np.arange(len(self.extrapolation.bounds)))
        values[order] = self.extrapolation.apply(Points(x[order, 0], bounds), deriv, values[order])
        return values

    def _evaluate_tensor(self, x: Floats, orders: list[int]) -> Floats:
        """Evaluate f(w(x)), where w damps each coordinate. Derivatives use the chain rule."""
        axes = [self.term.columns.index(j) for j in self._columns]
        points = Points(x.T[axes].ravel(), len(x) * np.arange(len(axes) + 1))
        warp = np.stack([x.T, np.ones(x.T.shape), np.zeros(x.T.shape)])  # w, w′ and w″
        for deriv in range(3):
            damped = self.extrapolation.apply(points, deriv, _evaluate_identity(points, deriv))
            warp[deriv, axes] = damped.reshape(len(axes), -1)
        # For each column, these are pairs of an order of f's derivative and its multiplier.
        chain_rules = [
            [(order, slope**order)] + [(1, curvature)] * (order == 2)
            for order, slope, curvature in zip(orders, warp[1], warp[2], strict=True)
        ]
        values = np.zeros(len(x))
        for pairs in product(*chain_rules):
            inner_orders, multipliers = zip(*pairs, strict=True)
            inner = evaluate_term(self.predictor, warp[0].T, dict(enumerate(inner_orders)))
            values += math.prod(multipliers) * inner
        return values


class ExtrapolatedModel:
    """A `TermModel` whose smooth terms continue as `mode` says. It holds no rows.

    Outside the regions, every result is exactly the model's own.
    """

    def __init__(
        self,
        model: TermModel,
        dampings: Sequence[Damping],
        mode: str,
        x_range: Floats,
        aliases: Floats | None = None,
    ):
        self.model = model
        self.aliases = aliases  # from `compute_aliases`
        self._terms = {
            damping.term_index: _ExtrapolatedTerm(model, damping, mode, x_range)
            for damping in dampings
            if len(damping.gaps) or not _is_periodic_curve(model.terms[damping.term_index])
        }
        self._has_rotation = any(term.rotation for term in self._terms.values())
        self._edge_lists = [
            (
                term,
                regions.column,
                regions.edges.tolist(),
                regions.wrap_coordinate if regions.period else None,
            )
            for term in self._terms.values()
            for regions in term.column_regions
        ]

    def _select_terms(self, x: Floats) -> Collection[_ExtrapolatedTerm]:
        """Return the terms that have a point in a region, in their order."""
        if len(x) > _MAX_SCALAR_POINTS or self._has_rotation:
            return [term for term in self._terms.values() if len(term.find_rows(x))]
        points = x.tolist()
        return {
            term: None
            for term, column, edges, wrap in self._edge_lists
            for point in points
            if bisect_right(edges, wrap(point[column]) if wrap else point[column]) & 1
        }

    def compute_eta(self, x: Floats, orders: DerivativeOrders = None) -> Floats:
        """Return the linear predictor at x, or a derivative of it."""
        if not (terms := self._select_terms(x)):
            return self.model.compute_eta(x, orders)
        basis, eta = self.model.basis.differentiate_margins(orders), np.zeros(len(x))
        for chunk in basis.split_rows(len(x)):
            points, matrix = x[chunk], basis.evaluate_matrix(x[chunk])
            for term in terms:
                if len(rows := term.find_rows(points)):
                    # Subtracting the model's own value would lose digits far from the rows.
                    matrix.rows.values[rows, term.slots] = 0.0
                    eta[chunk][rows] += term.compute_values(points[rows], orders)
            eta[chunk] += matrix.multiply_vector(self.model.coefficients)
        return eta

    def compute_eta_error(self, x: Floats, orders: DerivativeOrders, estimate: Floats) -> Floats:
        """Return the standard error of `estimate`, which is ``compute_eta(x, orders)``."""
        error = self.model.compute_eta_error(x, orders)
        if self.aliases is not None:
            error = np.hypot(error, self._compute_alias_error(self.aliases, x, orders))
        if not self._select_terms(x):
            return error
        return np.hypot(error, estimate - self.model.compute_eta(x, orders))

    def _compute_alias_error(self, aliases: Floats, x: Floats, orders: DerivativeOrders) -> Floats:
        """Return the error from `aliases`, which is zero wherever x has the rows' relations."""
        basis, variances = self.model.basis.differentiate_margins(orders), np.zeros(len(x))
        for rows in basis.split_rows(len(x)):
            matrix = basis.evaluate_matrix(x[rows])
            for alias in aliases:
                variances[rows] += (
                    matrix.multiply_vector(np.pad(alias, (0, basis.eliminated_count))) ** 2
                )
        return np.sqrt(variances)

    def list_check_points(self) -> Floats:
        """Return the x at which the curves of a model on one predictor may change their form."""
        return np.concatenate(
            [[], *(t.extrapolation.list_check_points() for t in self._terms.values())]
        )

    def compute_effect(self, term_index: int, x: Floats, orders: DerivativeOrders = None) -> Floats:
        """Return a term's effect or a derivative, and its standard error, as (2, points)."""
        model, term = self.model, self._terms.get(term_index)
        effect = model.compute_effect(term_index, x, orders)
        if term is not None and len(rows := term.find_rows(x)):
            centre = 0.0 if orders else model.make_centring_row(term_index) @ model.coefficients
            estimate = term.compute_values(x[rows], orders) - centre
            effect[:, rows] = estimate, np.hypot(effect[1, rows], estimate - effect[0, rows])
        if self.aliases is not None:  # Of aliased terms, the earlier one has the shared effect.
            is_other = np.ones(self.aliases.shape[1], bool)
            is_other[model.get_span(term_index)] = False
            own = self.aliases[~self.aliases[:, is_other].any(axis=1)]
            effect[1] = np.hypot(effect[1], self._compute_alias_error(own, x, orders))
        return effect
