"""A thin-plate spline in two map coordinates, with the penalty ∫∫(f_xx² + 2f_xy² + f_yy²).

The parameters are the surface's values at a lattice of knots, and their penalty is that of the
thin-plate spline through them. Between the knots the surface is bicubic, so a row has 16 non-zeros.
The lattice lies along axes that turn with the map, which `basis.frame` finds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy

from ..._data.sample import Sample
from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..._storage.header import Number
from ..._storage.schema import Array, Field, Values
from ..basis.columns import ColumnSummary
from ..basis.frame import Frame, find_frame
from ..basis.margins import Margin, Rotation, compute_kronecker
from ..basis.splines import make_spline_margin, solve_cardinal_splines
from .base import MAX_KNOTS, Monomial, Term
from .interactions import repeat_by_level
from .records import KnotGrowth, TermBlock

_MIN_SIDE_KNOTS = 3
_ROUNDING_OFFSET = 0.618034  # A count is rounded at this fraction, which no regular grid gives.
_MIN_VARIANCE_RATIO = 1e-13  # A smaller eigenvalue of the kernel matrix is a rounding error.
# A frame takes at least four passes over the rows, so it is kept for as long as its summary exists.
_FRAMES: WeakKeyDictionary[ColumnSummary, dict[Any, Frame | None]] = WeakKeyDictionary()


class Isotropic(Term):
    """Its columns are the two coordinates, and then `by` if there is one."""

    kind = "isotropic"
    function_name = "tensor"
    column_counts = (2, 3)
    grid_size = 30
    has_rotated_axes = True
    # On three real surveys, 9 knots had a lower held-out error than 5, 6 or 7, or an equal one.
    knot_growth = KnotGrowth(initial_knots=9, max_knots=25)
    file_fields = (
        Field("centre", Array(2), lambda record: record.fitted.margins[0].rotation.centre),
        Field("angle", Number(-7, 7), lambda record: record.fitted.margins[0].rotation.angle),
        *Term.file_fields,
    )

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:2]

    @property
    def null_space(self) -> list[Monomial]:
        return [(j,) for j in self.smooth_columns]

    def format_arguments(self, names: list[str]) -> list[str]:
        return [*names, "isotropic"]

    def bind_columns(self, sample: Sample) -> Self:
        term, names = super().bind_columns(sample), sample.column_names
        for j in self.smooth_columns:
            if sample.predictors.axes[j].kind != "f":
                raise TypeError(
                    f"isotropic=True needs two columns of numbers in one unit, but {names[j]} "
                    "holds times; omit isotropic"
                )
        return term

    def bind_model(self, terms: Sequence[Term], names: Sequence[str]) -> Self:
        """The lines along the rotated axes are shared only if those along both columns are."""
        term = super().bind_model(terms, names)
        return term if len(term.shared) == 2 else replace(term, shared=frozenset())

    def check_values(self, summary: ColumnSummary, names: Sequence[str]) -> None:
        if any(map(summary.is_constant, self.smooth_columns)) or not self._get_frame(summary):
            raise ValueError(
                f"{self.title(names)} needs points that span an area, but they lie on one line; "
                "use a spline in one of the columns"
            )

    def count_unique_values(self, summary: ColumnSummary) -> list[int]:
        """The numbers of distinct coordinates change under rotation, so they limit nothing."""
        return [MAX_KNOTS, MAX_KNOTS]

    def _get_frame(self, summary: ColumnSummary) -> Frame | None:
        frames, columns = _FRAMES.setdefault(summary, {}), self.smooth_columns
        if columns not in frames:
            unit = max(np.ptp(summary.values(j)) for j in columns)
            frames[columns] = find_frame(summary.values.rows, (columns[0], columns[1]), unit)
        return frames[columns]

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        frame = self._get_frame(summary)
        assert frame is not None
        sides = [frame.compute_knots(i, n) for i, n in enumerate(_divide_knots(frame, knots))]
        scale = 2 / frame.lengths.max()
        margins = [
            make_spline_margin(j, side, scale, 0.0)
            for j, side in zip(self.smooth_columns, sides, strict=True)
        ]
        margins[0] = margins[0]._replace(rotation=frame.rotation)
        lattice = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2) * scale
        knot_values, penalty = _diagonalise_penalty(lattice)
        first, second = (solve_cardinal_splines(side * scale) for side in sides)
        block = TermBlock(margins, compute_kronecker(second, first) @ knot_values, penalty[:, None])
        return repeat_by_level(block, self, summary, centre=True)

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        first, *others = super().rebuild_margins(record, axes)
        columns, centre = (self.columns[0], self.columns[1]), tuple(record["centre"].tolist())
        return [first._replace(rotation=Rotation(columns, centre, record["angle"])), *others]


def _divide_knots(frame: Frame, knots: int) -> list[int]:
    """Return the knots along each axis: at most `knots`² in all, and about equally far apart."""
    lengths = frame.lengths
    short = math.floor(knots * math.sqrt(lengths.min() / lengths.max()) + _ROUNDING_OFFSET)
    short = max(short, _MIN_SIDE_KNOTS)
    return [short, knots**2 // short][:: 1 if lengths[0] < lengths[1] else -1]


def _diagonalise_penalty(lattice: Floats) -> tuple[Floats, Floats]:
    """Return the values at the `lattice` of two lines and ever rougher surfaces, and the penalties.

    Apart from planes, the penalty is the inverse of the matrix r²·log(r)/8π (Duchon 1977).
    """
    squares = scipy.spatial.distance.cdist(lattice, lattice, "sqeuclidean")
    kernel = scipy.special.xlogy(squares, squares) / (16 * np.pi)
    planes = np.column_stack([np.ones(len(lattice)), lattice])
    complement = scipy.linalg.qr(planes)[0][:, 3:]
    variances, vectors = np.linalg.eigh(complement.T @ kernel @ complement)
    variances = variances[::-1].clip(_MIN_VARIANCE_RATIO * variances[-1])
    return np.hstack([lattice, complement @ vectors[:, ::-1]]), np.append([0, 0], 1 / variances)
