"""A cubic spline in one column: natural or periodic, and single or one for each label."""

from dataclasses import replace
from typing import Any, Self

from ..._storage.header import MIN_POSITIVE, Number, Text, require
from ..._storage.schema import Field, Values
from ..basis.columns import ColumnSummary
from .base import PERIOD_NAME, WALL_CLOCK, Monomial, Term, get_wall_clock, restore_period
from .interactions import repeat_by_level
from .records import KnotGrowth, TermBlock

MONOTONE_DIRECTIONS = ("increasing", "decreasing")
PERIOD_FIELDS = (
    Field("period", Number(MIN_POSITIVE), "term.period", nullable=True),
    Field(
        "wall_clock",
        WALL_CLOCK,
        lambda record: get_wall_clock(record.term.period),
        nullable=True,
        when=lambda v: v["period"],
        since=2,
    ),
    PERIOD_NAME,
)


class Spline(Term):
    """Its columns are the predictor, and then `by` if there is one."""

    kind = "spline"
    column_counts = (1, 2)
    is_curve = True
    # It starts with mgcv's default number of knots. With about twice as many, eight of 137 real
    # tables had over 1.25 times mgcv's held-out error, in place of one.
    knot_growth = KnotGrowth(initial_knots=10, max_knots=513)
    file_fields = (
        *PERIOD_FIELDS,
        Field("monotone", Text(MONOTONE_DIRECTIONS), "term.monotone", nullable=True),
        *Term.file_fields,
    )

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:1]

    @property
    def null_space(self) -> list[Monomial]:
        return [] if self.period else [self.columns[:1]]

    @property
    def is_reducible(self) -> bool:
        return not (self.k or self.by_columns)

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        basis = summary.get_eigenbasis(self.columns[0], self.period, knots)
        block = TermBlock([basis.margin], basis.coefficients[:, 1:], basis.penalty[1:, None])
        return repeat_by_level(block, self, summary, centre=True)

    @classmethod
    def from_record(cls, record: Values) -> Self:
        term = super().from_record(record)
        require(not (term.period and term.monotone), "a spline term is both periodic and monotone")
        return replace(term, period=restore_period(term.period, record["wall_clock"]))
