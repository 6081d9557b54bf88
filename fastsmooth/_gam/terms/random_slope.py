"""A random line for each label: an intercept and a slope, which are correlated."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..._data.sample import Sample
from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..._storage.header import MIN_POSITIVE, Number, require
from ..._storage.schema import Field, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin, compute_centre_and_scale, make_level_margin, make_line_margin
from .interactions import compute_column_means
from .random import PRIOR_FIELDS, LevelBasis, Random
from .records import FittedTerm


@dataclass(frozen=True, repr=False)
class RandomSlope(Random):
    """Its columns are x and then the labels. A level's functions are 1 and (x − centre)·scale.

    Their covariance matrix is unrestricted, so neither the centre nor the scale changes the fit.
    """

    # The intercept is reported where the user's x is zero, as in R. For dates this is None, and it
    # is reported at their mean.
    origin: float | None = field(default=None, repr=False, kw_only=True)

    kind = "random_slope"
    column_counts = (1, 2)
    is_correlated = True
    file_fields = (
        Field("centre", Number(), lambda record: record.fitted.margins[0].anchor.item()),
        Field("scale", Number(MIN_POSITIVE), lambda record: record.fitted.margins[0].scale),
        Field("origin", Number(), "term.origin", nullable=True),
        *PRIOR_FIELDS,
    )

    def title(self, column_names: Sequence[str] | None = None) -> str:
        x, labels = (repr(j) if column_names is None else column_names[j] for j in self.columns)
        return f"random({labels}, slope={x})"

    def bind_columns(self, sample: Sample) -> Self:
        term, axis = super().bind_columns(sample), sample.predictors.axes[self.columns[0]]
        return replace(term, origin=None if axis.kind == "M" else -float(axis.origin))

    def check_values(self, summary: ColumnSummary, names: Sequence[str]) -> None:
        if summary.is_constant(self.columns[0]):
            raise ValueError(
                f"{self.title(names)} needs at least 2 distinct values of "
                f"{names[self.columns[0]]}; omit slope"
            )

    def count_coefficients(self, summary: ColumnSummary, knots: int) -> int:
        return 2 * summary.count_levels(self.key_column)

    def build_level_basis(self, summary: ColumnSummary, knots: int) -> LevelBasis:
        column = self.columns[0]
        centre, scale = compute_centre_and_scale(summary.values(column))
        if self.origin is None:
            line = make_line_margin(column, centre, scale)
            centre += compute_column_means([line], summary).item() / scale
        return LevelBasis([_make_pair_margin(column, centre, scale)], np.eye(2, 3))

    def list_components(self, fitted: FittedTerm) -> dict[str, Floats]:
        margin = fitted.margins[0]
        shift = 0.0 if self.origin is None else (self.origin - margin.anchor.item()) * margin.scale
        return {"intercept": np.array([[1.0, shift]]), "slope": np.array([[0.0, margin.scale]])}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        require(len(record["columns"]) == 2, f"a {cls.kind} term has the wrong columns")
        return super().from_record(record)

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        column, labels = self.columns
        is_date = axes[column].kind == "M"
        require((self.origin is None) == is_date, "origin must be null exactly for dates")
        pair = _make_pair_margin(column, record["centre"], record["scale"])
        return [pair, make_level_margin(labels, len(axes[labels].levels))]


def _make_pair_margin(column: int, centre: float, scale: float) -> Margin:
    """Return the two functions 1 and (x − centre)·scale."""
    return make_line_margin(column, centre, scale)._replace(size=2, cubics=np.eye(4, 2)[None])
