"""Correlated noise in a periodic series that covers more than one cycle.

Rows that are adjacent in phase then come from different cycles, which hides the correlation of rows
that are adjacent in time. If the period is divided into *cells* one sampling step wide, each cycle
contributes one row to each cell, and the cell means have the same correlation as the series.
"""

import numpy as np

from .._runtime.jit import Floats, Ints
from .curves import Curves, Design, mark_unique_x
from .periodic import round_to_grid

# Both widths are fractions of the period.
_MIN_CELL_WIDTH = 1e-12  # Any narrower cell also holds one unique x.
_MAX_CELL_WIDTH = 1 / 12  # Wider cells are too few to show a correlation.
# Cell edges are shifted by this fraction of a cell, so that a row which is a whole number of steps
# from the first lies just inside its cell despite rounding.
_EDGE_SHIFT = 1e-3


def compute_sampling_steps(x: Floats, bounds: Ints, period: float) -> Floats | None:
    """Return each curve's median gap between unique unfolded x, as a fraction of the period.

    The step is 0 for a curve that covers one cycle or has too few cells. The result is None if no
    curve covers more than one cycle.
    """
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    has_cycles = np.maximum.reduceat(x, starts) - np.minimum.reduceat(x, starts) > period
    if not np.count_nonzero(has_cycles):
        return None
    steps = np.zeros(len(starts))
    for n in set(lengths[has_cycles].tolist()):  # Curves of equal length are sorted together.
        selected = has_cycles & (lengths == n)
        curve_x = x[selected.repeat(lengths)].reshape(-1, n)
        curve_x.sort()
        gaps = curve_x[:, 1:] - curve_x[:, :-1]
        gaps.sort()
        median_indices = n - 2 - (gaps > 0).sum(axis=1) // 2  # Zero gaps sort first.
        steps[selected] = gaps[np.arange(len(gaps)), median_indices]
    return np.where(steps < _MAX_CELL_WIDTH * period, steps / period, 0.0)


def snap_to_cells(curves: Curves, widths: Floats | None) -> Curves:
    """Return the curves with each x replaced by the mean x of its cell. Width 0 changes no x."""
    if widths is None:
        return curves
    x, bounds = curves.x, curves.bounds
    lengths = bounds[1:] - bounds[:-1]
    distances = x - x[bounds[:-1]].repeat(lengths)
    row_widths = np.resize(np.maximum(widths, _MIN_CELL_WIDTH), len(lengths)).repeat(lengths)
    cell_indices = np.floor(distances / row_widths + _EDGE_SHIFT)
    cell_starts = np.flatnonzero(mark_unique_x(Design(cell_indices, curves.w, bounds)))
    cell_sizes = np.diff(cell_starts, append=len(x))
    first_x = x[cell_starts].repeat(cell_sizes)
    shifts = round_to_grid(np.add.reduceat(x - first_x, cell_starts) / cell_sizes)
    return curves._replace(x=first_x + shifts.repeat(cell_sizes))
