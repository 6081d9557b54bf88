"""A tensor product of splines in two columns, each natural or periodic."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._data.units import Axis
from ..._data.zones import WallClockPeriod
from ..._storage.header import MIN_POSITIVE, Flag, Number, require
from ..._storage.schema import Field, ListOf, Record, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import compute_kronecker
from .base import (
    PERIOD_NAME,
    WALL_CLOCK,
    Monomial,
    Term,
    bind_period,
    get_wall_clock,
    restore_period,
)
from .interactions import centre_splines, repeat_by_level
from .records import KnotGrowth, TermBlock, TermRecord


class _PeriodRecord(NamedTuple):
    length: float | None
    wall_clock: WallClockPeriod | None


_PERIOD = Record(
    Field("length", Number(MIN_POSITIVE), nullable=True),
    Field("wall_clock", WALL_CLOCK, nullable=True, when=lambda v: v["length"]),
)


def _list_periods(record: TermRecord) -> list[_PeriodRecord] | None:
    periods = record.term.period
    return periods and [_PeriodRecord(period, get_wall_clock(period)) for period in periods]


@dataclass(frozen=True, repr=False)
class Tensor(Term):
    """It has a λ for each column: that column's penalty, summed over the other's knots.

    Its `period` is None, or a pair with at least one length.
    """

    main_effects: bool = field(default=True, kw_only=True)

    kind = "tensor"
    column_counts = (2, 3)
    grid_size = 30
    knot_growth = KnotGrowth(initial_knots=5, max_knots=65)  # mgcv has 5 too.
    file_fields = (
        Field("periods", ListOf(_PERIOD), _list_periods, optional=True, since=2),
        PERIOD_NAME,
        Field("main_effects", Flag(), "term.main_effects", since=2, default=True),
        *Term.file_fields,
    )

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:2]

    @property
    def null_space(self) -> list[Monomial]:
        lines = [j for j in self.smooth_columns if not self.get_period(j)]
        product = [tuple(sorted(lines))] if len(lines) == 2 else []
        return [(j,) for j in lines if self.main_effects] + product

    def get_period(self, column: int) -> float | None:
        return dict(zip(self.columns, self.period or (), strict=False)).get(column)

    def format_arguments(self, names: list[str]) -> list[str]:
        return super().format_arguments(names) + ["main_effects=False"] * (not self.main_effects)

    def bind_periods(self, axes: Sequence[Axis]) -> Any:
        return tuple(bind_period(self.get_period(j), axes[j]) for j in self.smooth_columns)

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        bases = [summary.get_eigenbasis(j, self.get_period(j), knots) for j in self.smooth_columns]
        first, second = bases
        along_first = second.squared_norms[:, None] * first.penalty
        along_second = second.penalty[:, None] * first.squared_norms
        penalties = np.array([along_first.ravel(), along_second.ravel()]).T
        # The first function of each margin is the constant, so its products are the main effects.
        is_kept = np.ones((len(second.penalty), len(first.penalty)), bool)
        if self.main_effects:
            is_kept[0, 0] = False
            factors = [basis.coefficients for basis in bases]
        else:
            is_kept[0] = is_kept[:, 0] = False
            factors = [centre_splines([b.margin], b.coefficients, summary) for b in bases]
        transform = compute_kronecker(factors[1], factors[0]).compress(is_kept.ravel(), axis=1)
        block = TermBlock([first.margin, second.margin], transform, penalties[is_kept.ravel()])
        return repeat_by_level(block, self, summary, centre=True)

    @classmethod
    def from_record(cls, record: Values) -> Self:
        term = super().from_record(record)
        if record["periods"] is None:
            return term
        period = tuple(restore_period(p["length"], p["wall_clock"]) for p in record["periods"])
        require(len(period) == 2 and any(period), "periods must be a pair with at least one length")
        return replace(term, period=period)
