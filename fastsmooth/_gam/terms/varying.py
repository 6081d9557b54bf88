"""A varying coefficient: one column times a spline in another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._data.sample import Sample
from ..._data.units import Axis
from ..._storage.header import MIN_POSITIVE, Number
from ..._storage.schema import Field, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin, interpolate_quantiles, make_line_margin
from .base import Monomial, Term, restore_period
from .interactions import centre_splines, repeat_by_level
from .records import TermBlock
from .spline import PERIOD_FIELDS, Spline


class VaryingCoefficient(Term):
    """Its columns are x, the multiplier z, and then `by` if there is one. The term is z·f(x)."""

    kind = "varying_coefficient"
    function_name = "spline"
    column_counts = (2, 3)
    is_centred = False
    knot_growth = Spline.knot_growth
    file_fields = (
        *PERIOD_FIELDS,
        Field("scale", Number(MIN_POSITIVE), lambda record: record.fitted.margins[1].scale),
        *Term.file_fields,
    )

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:1]

    @property
    def argument_columns(self) -> tuple[Any, ...]:
        return self.columns[:1]

    @property
    def null_space(self) -> list[Monomial]:
        # z·(x − mean) is not a tensor's product of two centred lines, so it has its own name.
        x, z = self.columns[:2]
        return [(z,)] if self.period else [(z,), (self.kind, x, z)]

    def format_arguments(self, names: list[str]) -> list[str]:
        return [*super().format_arguments(names[:1]), f"multiplier={names[1]}"]

    def bind_columns(self, sample: Sample) -> Self:
        term, names = super().bind_columns(sample), sample.column_names
        if sample.predictors.axes[self.columns[1]].kind != "f":
            raise TypeError(
                f"multiplier must hold numbers, but {names[self.columns[1]]} in "
                f"{self.title(names)} holds times; convert them to a number of days or seconds"
            )
        return term

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        x, z = self.columns[:2]
        basis = summary.get_eigenbasis(x, self.period, knots)
        # The first parameter is the mean coefficient, which `linear(z)` takes if the model has it.
        transform = centre_splines([basis.margin], basis.coefficients, summary)
        transform[:, 0] = 1.0
        typical_size = interpolate_quantiles(np.sort(abs(summary.values(z))), 3)[1]
        line = _make_multiplier_margin(z, summary.axes[z], 1 / (typical_size or 1.0))
        block = TermBlock([basis.margin, line], transform, basis.penalty[:, None])
        return repeat_by_level(block, self, summary)

    @classmethod
    def from_record(cls, record: Values) -> Self:
        term = super().from_record(record)
        return replace(term, period=restore_period(term.period, record["wall_clock"]))

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        (spline, *levels), z = super().rebuild_margins(record, axes), self.columns[1]
        return [spline, _make_multiplier_margin(z, axes[z], record["scale"]), *levels]


def _make_multiplier_margin(column: int, axis: Axis, scale: float) -> Margin:
    """Return the line that is zero where the user's multiplier is."""
    return make_line_margin(column, -float(axis.origin), scale)
