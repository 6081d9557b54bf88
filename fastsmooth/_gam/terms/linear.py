"""A straight line in one column: single, or one for each label."""

from collections.abc import Sequence

import numpy as np

from ..._data.sample import Sample
from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..._storage.header import MIN_POSITIVE, Number
from ..._storage.schema import Field, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin, compute_centre_and_scale, make_level_margin, make_line_margin
from .base import Monomial, Term
from .interactions import compute_column_means, repeat_by_level
from .records import Coefficient, FittedTerm, TermBlock


class Linear(Term):
    """Its column of X is the standardised predictor, (x − centre)·scale."""

    kind = "linear"
    column_counts = (1, 2)
    is_parametric = True
    file_fields = (
        Field("centre", Number(), lambda record: record.fitted.margins[0].anchor.item()),
        Field("scale", Number(MIN_POSITIVE), lambda record: record.fitted.margins[0].scale),
    )

    @property
    def null_space(self) -> list[Monomial]:
        return [self.columns[:1]]

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        column = self.columns[0]
        centre, scale = compute_centre_and_scale(summary.values(column))
        if self.by_columns:  # The levels' intercepts are then their differences at the mean.
            line = make_line_margin(column, centre, scale)
            centre += compute_column_means([line], summary).item() / scale
        margin = make_line_margin(column, centre, scale)
        # A zero transform discards the rounding noise of a constant column, so that the design
        # finds the term linearly dependent.
        transform = np.zeros((1, 1)) if summary.is_constant(column) else np.ones((1, 1))
        return repeat_by_level(TermBlock([margin], transform, np.zeros((1, 0))), self, summary)

    def list_coefficients(self, fitted: FittedTerm, sample: Sample) -> list[Coefficient]:
        scale = np.float64(fitted.margins[0].scale)
        slopes, variances = scale * fitted.coefficients, scale**2 * fitted.inverse.diagonal()
        names = [sample.column_names[self.columns[0]]]
        for by in self.by_columns:
            levels = sample.predictors.axes[by].levels
            names = [f"{names[0]}:{sample.column_names[by]}{level}" for level in levels]
        return list(map(Coefficient, names, slopes, variances, strict=True))

    def evaluate_at_origin(self, fitted: FittedTerm, sample: Sample) -> Floats | None:
        """The intercept is given where the column is zero, as in R; for dates, at their mean."""
        if self.by_columns:  # The levels' intercepts are those at the mean of the column.
            return np.zeros(len(fitted.coefficients))
        axis, (margin,) = sample.predictors.axes[self.columns[0]], fitted.margins
        return None if axis.kind == "M" else (-float(axis.origin) - margin.anchor) * margin.scale

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        line = make_line_margin(self.columns[0], record["centre"], record["scale"])
        return [line, *(make_level_margin(j, len(axes[j].levels)) for j in self.by_columns)]
