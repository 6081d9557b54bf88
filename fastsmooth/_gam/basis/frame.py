"""Axes and knots for a map that move with the map, so that no direction of x is special.

A square lattice of knots is unchanged by quarter turns and reflections, so its axes matter only
modulo 90°. With the rows as complex numbers z about their mean, Σwz⁴ turns four times as fast as
the map does, and so gives just such an angle. Unlike principal axes, it exists on a square grid.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..families import Observations
from ..rows.table import RowTable
from .margins import Rotation

# A moment below this fraction of its bound is zero by symmetry, as on a hexagonal or polar grid.
# Above it, rounding moves the angle by under 1e-11.
_MIN_MOMENT = 1e-5
_TOLERANCE = 1e-6  # Lengths and areas that agree to this fraction differ only by rounding.
_NODE_COUNT = 257  # along each axis, at which the density of the rows is tabulated
# This fraction of the knots is spread evenly, which bounds the gaps between clusters of rows.
_UNIFORM_FRACTION = 0.5
# A few remote rows, such as a missing position coded as (0, 0), must not draw the knots away from
# the rest. They are those outside the quantiles at this fraction, widened by half their distance
# on each side. The fraction is not a round one, so that no quantile falls exactly in a gap.
_TAIL_FRACTION = 0.0213
_MAX_NARROWINGS = 4  # Each may narrow the nodes about 50 times.


class Frame(NamedTuple):
    """Rotated axes, and the distribution of the rows along each."""

    rotation: Rotation
    limits: Floats  # (2, 2): the minimum and the maximum along each axis
    nodes: Floats  # (2, nodes): even steps over the rows that are not remote
    masses: Floats  # (2, nodes): the fraction of the weight at each

    @property
    def lengths(self) -> Floats:
        return self.nodes[:, -1] - self.nodes[:, 0]

    def compute_quantiles(self, axis: int, levels: Floats, uniform_fraction: float) -> Floats:
        """Return quantiles of a mixture of the rows and the uniform distribution over the nodes."""
        masses = self.masses[axis].copy()
        masses[[0, -1]] *= 2  # An end node has only one interval to give its mass to.
        steps = (1 - uniform_fraction) * (masses[1:] + masses[:-1]) / 2
        cumulative = np.append(0, np.cumsum(steps + uniform_fraction / len(steps)))
        return np.interp(levels * cumulative[-1], cumulative, self.nodes[axis])

    def compute_knots(self, axis: int, count: int) -> Floats:
        """Return `count` knots along an axis, which are closer where the rows are denser."""
        knots = self.compute_quantiles(axis, np.linspace(0, 1, count), _UNIFORM_FRACTION)
        knots[[0, -1]] = self.limits[axis]
        return knots


def find_frame(rows: RowTable, columns: tuple[int, int], unit: float) -> Frame | None:
    """Return the frame of two columns of about the size `unit`; None if the rows are collinear."""
    weight, first, second, y = rows.reduce(_sum_coordinates, columns).tolist()
    unrotated = Rotation(columns, (first / weight, second / weight), 0.0)
    fourth, bound, trend = rows.reduce(_sum_moments, unrotated, unit, y / weight)
    # If the rows have too much symmetry, the direction in which y rises takes over.
    angle = np.angle(fourth) / 4 if abs(fourth) > _MIN_MOMENT * abs(bound) else np.angle(trend)
    # The angle follows either the sides or the diagonals of a rectangle. The smaller box wins.
    rotations = [unrotated._replace(angle=float(angle) + turn) for turn in (0, np.pi / 4)]
    extents = rows.reduce(_find_extents, rotations, merge=np.maximum)
    areas = extents.sum(axis=1).prod(axis=1)
    best = int(areas[1] < (1 - _TOLERANCE) * areas[0])
    lengths = extents[best].sum(axis=0)
    if not lengths.min() > _TOLERANCE * lengths.max():
        return None
    # The padding keeps the outermost rows inside the knots, whatever their rounding.
    limits = (extents[best] + _TOLERANCE * lengths).T * [-1, 1]
    return _tabulate_rows(rows, rotations[best], limits, weight)


def _tabulate_rows(rows: RowTable, rotation: Rotation, limits: Floats, weight: float) -> Frame:
    """Bin the rows, and bin them again for as long as remote rows take over half of an axis."""
    frames, ends, levels = [], limits, np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    for _ in range(_MAX_NARROWINGS + 1):
        nodes = np.linspace(ends[:, 0], ends[:, 1], _NODE_COUNT, axis=1)
        frame = Frame(rotation, limits, nodes, rows.reduce(_bin_rows, rotation, nodes) / weight)
        core = np.array([frame.compute_quantiles(axis, levels, 0.0) for axis in range(2)])
        core = (core + np.diff(core) * [-0.5, 0.5]).clip(ends[:, :1], ends[:, 1:])
        has_remote_rows = np.diff(core) < np.diff(ends) / 2
        if not has_remote_rows.any():
            return frame
        frames.append(frame)
        ends = np.where(has_remote_rows, core, ends)
    return frames[0]  # Nearly all rows share one coordinate, so the others are not remote.


def _sum_coordinates(rows: Observations, columns: tuple[int, int]) -> Floats:
    return np.array([rows.w.sum(), *(rows.w @ rows.x[:, j] for j in columns), rows.w @ rows.y])


def _sum_moments(rows: Observations, unrotated: Rotation, unit: float, y_mean: float) -> np.ndarray:
    """Return Σwz⁴, its bound Σw|z|⁴, and Σw(y − ȳ)z."""
    u, v = coordinates = unrotated.rotate_points(rows.x).T / unit
    squares = np.array([u * u - v * v, 2 * u * v])  # These are the real and imaginary parts of z².
    (real, cross), (_, imaginary) = (squares * rows.w) @ squares.T
    trend = coordinates @ (rows.w * (rows.y - y_mean))
    return np.array([complex(real - imaginary, 2 * cross), real + imaginary, complex(*trend)])


def _find_extents(rows: Observations, rotations: list[Rotation]) -> Floats:
    """Return how far the rows extend below and above the centre, as (rotations, 2, axes)."""
    coordinates = [rotation.rotate_points(rows.x).T for rotation in rotations]
    return np.array([[-c.min(axis=1, initial=0), c.max(axis=1, initial=0)] for c in coordinates])


def _bin_rows(rows: Observations, rotation: Rotation, nodes: Floats) -> Floats:
    """Split each row's weight between its two nearest nodes, which is continuous in the row."""
    masses = np.zeros(nodes.shape)
    for axis, values in enumerate(rotation.rotate_points(rows.x).T):
        lower, upper = nodes.item(axis, 0), nodes.item(axis, -1)
        position = (values.clip(lower, upper) - lower) * ((_NODE_COUNT - 1) / (upper - lower))
        left = np.minimum(position.astype(np.int64), _NODE_COUNT - 2)
        right_weight = rows.w * (position - left)
        masses[axis] = np.bincount(left, rows.w - right_weight, _NODE_COUNT)
        masses[axis] += np.bincount(left + 1, right_weight, _NODE_COUNT)
    return masses
