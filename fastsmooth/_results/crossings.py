"""The points at which a curve crosses a value, with intervals from inverting its band."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.jit import Floats
from .peaks import ROUNDING_ERROR
from .table import Table

_GRID_SIZE = 1024  # The band is tested at this many even points, besides the curve's nodes.
# A round of the search for a root tests these fractions of its bracket, which ensure progress at a
# jump, and these offsets from the secant's root, with which a smooth function needs four rounds.
_EVEN_FRACTIONS = np.linspace(0, 1, 9)
_SECANT_OFFSETS = np.outer([-1, 1], 2.0 ** -np.array([5, 8, 12, 17, 23, 30, 41])).ravel()
_RELATIVE_TOLERANCE, _MAX_ROUND_COUNT = 2.0**-40, 14


class _CrossingColumns(NamedTuple):
    x: Any
    lower: Any
    upper: Any


class CrossingTable(Table, _CrossingColumns):
    """The result of `find_crossings`: one entry per crossing, in the order of x."""

    __slots__ = ()


def _refine_brackets(
    function: Callable[[Floats], Floats], brackets: Floats, values: Floats
) -> Floats:
    """Return the last x at which `function` is not positive, on the way through each bracket.

    A row of `brackets` has one x at which it is not positive, and then one at which it is or the
    same x. `values` holds the function there. NaN is not positive.
    """
    brackets, values = brackets.copy(), values.copy()
    tolerances = _RELATIVE_TOLERANCE * abs(brackets[:, 1] - brackets[:, 0])
    tolerances = np.maximum(tolerances, np.spacing(abs(brackets).max(axis=1)))
    for _ in range(_MAX_ROUND_COUNT):
        active = (abs(brackets[:, 1] - brackets[:, 0]) > tolerances).nonzero()[0]
        if not active.size:
            break
        (inside, outside), (low, high) = brackets[active].T[..., None], values[active].T[..., None]
        with np.errstate(invalid="ignore"):
            near_secant = np.fmin(np.fmax(low / (low - high) + _SECANT_OFFSETS, 0), 1)
        fractions = np.sort(np.hstack([near_secant, 0 * inside + _EVEN_FRACTIONS]))
        x = inside + (outside - inside) * fractions
        y = function(x.ravel()).reshape(x.shape)
        x[:, -1:], y[:, :1], y[:, -1:] = outside, low, high
        cells = np.arange(len(x))[:, None], (y > 0).argmax(axis=1)[:, None] + np.arange(-1, 1)
        brackets[active], values[active] = x[cells], y[cells]
    return brackets[:, 0]


def find_roots(curve: Callable[[Floats], Floats], nodes: Floats, value: float) -> Floats:
    """Return the x at which `curve`, which is monotone between `nodes`, crosses `value`."""
    values = curve(nodes)
    is_distinct = np.abs(values - value) > ROUNDING_ERROR * np.abs(values).max()
    excess, nodes = values[is_distinct] - value, nodes[is_distinct]
    is_above = excess > 0
    before = np.flatnonzero(is_above[:-1] != is_above[1:])
    indices = np.column_stack([before + is_above[before], before + ~is_above[before]])
    return _refine_brackets(lambda x: curve(x) - value, nodes[indices], excess[indices])


def invert_band(
    band: Callable[[Floats], Floats], nodes: Floats, roots: Floats, value: float
) -> Floats:
    """Return (3, k) crossings, with the limits of the stretch in which `band` contains `value`.

    The data cannot tell apart the `roots` within one stretch. So an odd number of them gives the
    middle one, and an even number gives the first and the last.
    """
    if not roots.size:
        return np.empty((3, 0))

    def measure_distance(x: Floats) -> Floats:
        """Return a positive number where the band excludes `value`. NaN limits exclude nothing."""
        lower, upper = band(x)
        return np.fmax(lower - value, value - upper)

    grid = np.unique(np.concatenate([nodes, roots, np.linspace(nodes[0], nodes[-1], _GRID_SIZE)]))
    distances, root_indices = measure_distance(grid), grid.searchsorted(roots)
    distances[root_indices] = np.minimum(distances[root_indices], 0)
    outside = np.concatenate([[-1], np.flatnonzero(distances > 0), [len(grid)]])
    stretches = outside.searchsorted(root_indices)
    _, firsts, counts = np.unique(stretches, return_index=True, return_counts=True)
    ends = np.array([firsts, firsts + counts - 1])
    kept = np.unique(np.where(counts % 2, firsts + counts // 2, ends))
    bounds = outside[np.array([stretches[kept] - 1, stretches[kept]])]
    inner, outer = bounds + np.array([[1], [-1]]), bounds.clip(0, len(grid) - 1)
    indices = np.column_stack([inner.ravel(), outer.ravel()])
    limits = _refine_brackets(measure_distance, grid[indices], distances[indices])
    return np.vstack([roots[kept], limits.reshape(2, -1)])
