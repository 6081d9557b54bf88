"""A random curve for each label: a correlated level and slope, and a spline shrunk to that line.

All curves share one smoothing parameter, so the model does not grow with the labels.

References
----------
Durbán, M., Harezlak, J., Wand, M. P. and Carroll, R. J. (2005). Simple fitting of subject-specific
curves for longitudinal data. Statistics in Medicine 24.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..._storage.header import require
from ..._storage.schema import Array, Field, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin
from .base import Term, restore_period
from .random import PRIOR_FIELDS, LevelBasis, Random
from .records import FittedTerm, KnotGrowth
from .spline import PERIOD_FIELDS

MAX_RANDOM_KNOTS = 50  # The time for each level grows as the fourth power of the knots.


class RandomCurve(Random):
    """Its columns are x and then the labels. Each level has the penalty's eigenfunctions."""

    kind = "random_curve"
    column_counts = (1, 2)
    knot_growth = KnotGrowth(initial_knots=10, max_knots=37)
    file_fields = (
        *PERIOD_FIELDS,
        *Term.file_fields,
        *PRIOR_FIELDS,
        # The knots do not determine the eigenfunctions' signs, so the functions are stored.
        Field(
            "cubics",
            Array("piece_count", 4, "block_size"),
            lambda record: record.fitted.margins[0].cubics,
        ),
    )

    @property
    def function_name(self) -> str:
        return "spline"

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:1]

    @property
    def is_correlated(self) -> bool:
        return not self.period

    def title(self, column_names: Sequence[str] | None = None) -> str:
        return f"{super().title(column_names).removesuffix(')')}, random=True)"

    def build_level_basis(self, summary: ColumnSummary, knots: int) -> LevelBasis:
        basis = summary.get_eigenbasis(self.columns[0], self.period, knots)
        splines, size = basis.margin, len(basis.penalty)
        cubics = splines.cubics @ basis.coefficients[splines.first[:, None] + np.arange(4)]
        # The level and the slope have a λ each, and a zero column for their angle follows.
        penalties = np.eye(size, 1) if self.period else np.eye(size, 3) * [1, 1, 0]
        if basis.penalty.any():
            penalties = np.column_stack([penalties, basis.penalty])
        return LevelBasis([_replace_functions(splines, cubics)], penalties)

    def list_components(self, fitted: FittedTerm) -> dict[str, Floats]:
        """The level and the rest of the curve are a mean and a root mean square over the knots."""
        margin = fitted.margins[0]
        identity = np.eye(margin.size)
        components = {"level": identity[:1]}
        if self.is_correlated:
            rise = margin.cubics[-1, 0, 1] - margin.cubics[0, 0, 1]
            components["slope"] = identity[1:2] * rise / (margin.start[-1] - margin.start[0])
        if margin.size > len(components):
            components["curve"] = identity[len(components) :] / np.sqrt(margin.size)
        return components

    @classmethod
    def from_record(cls, record: Values) -> Self:
        require(len(record["columns"]) == 2, f"a {cls.kind} term has the wrong columns")
        term = super().from_record(record)
        return replace(term, period=restore_period(term.period, record["wall_clock"]))

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        (splines, levels), cubics = super().rebuild_margins(record, axes), record["cubics"]
        knot_count = len(splines.start) - 1
        expected = knot_count + 1, 4, knot_count - bool(self.period)
        require(cubics.shape == expected, f"cubics must have shape {expected}, not {cubics.shape}")
        return [_replace_functions(splines, cubics), levels]


def _replace_functions(splines: Margin, cubics: Floats) -> Margin:
    """Return a margin on the pieces of `splines`, whose functions are non-zero on all of them."""
    return splines._replace(size=cubics.shape[2], first=np.zeros_like(splines.first), cubics=cubics)
