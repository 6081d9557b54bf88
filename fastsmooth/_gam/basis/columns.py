"""What a term may know of the columns of x when it builds its basis."""

from collections.abc import Sequence

import numpy as np

from ..._data.labels import Levels
from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..rows.histograms import ColumnValues, is_nearly_constant
from .resolution import KnotLayout, get_layout
from .splines import SplineEigenbasis, make_eigenbasis


class ColumnSummary:
    """The distinct values or the levels of each column. It holds no rows."""

    def __init__(self, axes: Sequence[Axis], values: ColumnValues):
        self.axes, self.values = axes, values
        self._eigenbases: dict[tuple[int, float | None, KnotLayout], SplineEigenbasis] = {}

    def count_levels(self, column: int) -> int:
        return len(self.axes[column].levels)

    def is_constant(self, column: int) -> bool:
        """Whether a column has one value or one level, up to rounding."""
        levels = self.axes[column].levels
        return _are_levels_equal(levels) if levels else len(self.values(column)) == 1

    def make_level_map(self, column: int) -> Floats:
        """Return the identity matrix; for a constant column, one column that joins its levels."""
        count = self.count_levels(column)
        return np.ones((count, 1)) if self.is_constant(column) else np.eye(count)

    def get_eigenbasis(self, column: int, period: float | None, knots: int) -> SplineEigenbasis:
        """Return the cached splines along a column, for a number of knots or a `Resolution`."""
        layout = get_layout(knots, column)
        key = column, period, layout
        if (basis := self._eigenbases.get(key)) is None:
            unique_x = self.values(column, period)
            basis = self._eigenbases[key] = make_eigenbasis(column, unique_x, layout, period or 0.0)
        return basis


def _are_levels_equal(levels: Levels) -> bool:
    """Whether all levels are one label, or floats that differ only by rounding."""
    if len(levels) == 1 or not all(isinstance(level, float) for level in levels):
        return len(levels) == 1
    numbers = np.array(levels)
    return is_nearly_constant(numbers.min().item(), numbers.max().item())
