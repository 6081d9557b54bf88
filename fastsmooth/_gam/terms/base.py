"""The base class of terms.

A subclass sets `kind`, says which of its columns have knots and which hold labels, and implements
`build_block`. Every other method has a default that suits a penalised product of splines and
indicators. A term with options of its own is a frozen dataclass with ``repr=False``.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from ..._data.columns import DATE_CONVERSION_HINT
from ..._data.levels import Levels
from ..._data.sample import Sample
from ..._data.units import Axis
from ..._data.zones import WallClockPeriod
from ..._runtime.jit import Floats
from ..._storage.header import MIN_POSITIVE, Integer, Number, Text, require
from ..._storage.samples import ZoneName
from ..._storage.schema import Array, Field, ListOf, Record, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin, make_level_margin
from ..basis.resolution import get_knot_count
from ..basis.splines import make_spline_margin
from ..rows.histograms import ColumnKey
from .records import (
    Coefficient,
    FittedTerm,
    KnotGrowth,
    LevelPrior,
    SignificanceInputs,
    TermBlock,
    TermRecord,
)
from .significance import compute_wald_test

MAX_KNOTS = 1000
_MAX_GRID_SIZE = 1_000_000  # A term with very many levels has fewer points for each.
TERM_TYPES: dict[str, type[Term]] = {}  # by `kind`, for reading files
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|\d{1,4}/\d\d?/\d{2,4}")


WALL_CLOCK = Record(Field("zone", ZoneName()), Field("origin", Integer(-(2**62), 2**62)))
PERIOD_NAME = Field("period_name", Text(), "term.period_name", optional=True, since=2)
# An unpenalised function, named by the ascending columns whose product it is. For a column of
# labels, it stands for the contrasts between them.
type Monomial = tuple[Any, ...]


def get_wall_clock(period: float | None) -> WallClockPeriod | None:
    return period if isinstance(period, WallClockPeriod) else None


def restore_period(period: float | None, wall_clock: Values | None) -> float | None:
    """Return the period that a file describes, with its `WALL_CLOCK` record if it has one."""
    return WallClockPeriod.from_seconds(period, **wall_clock) if period and wall_clock else period


def bind_period(period: Any, axis: Axis) -> float | None:
    """Return the user's `period` in internal units."""
    return None if period is None else axis.attach_wall_clock(axis.read_duration(period, "period"))


def are_dates_as_text(levels: Levels) -> bool:
    """Whether every level is a string that starts like a date."""
    levels = levels[:-1] if levels[-1:] == (None,) else levels  # None is a missing label.
    return bool(levels) and all(isinstance(v, str) and _DATE_PATTERN.match(v) for v in levels)


def _list_spline_margins(record: TermRecord) -> list[Margin]:
    return [m for m in record.fitted.margins if m.column in record.term.smooth_columns]


_SPLINE_MARGIN = Record(
    Field("scale", Number(MIN_POSITIVE)),
    Field("knots", Array("knot_count"), lambda margin: margin.start[1:]),
)


@dataclass(frozen=True, repr=False)
class Term:
    """A term of an additive model, made by a function of `fastsmooth.terms`.

    In a fit, columns are positions, and a period is in internal units.
    """

    columns: tuple[Any, ...]
    k: int | None = None
    period: Any = None
    monotone: str | None = None
    # These two fields depend on the model's other terms, and `bind_terms` sets them. The first has
    # the parts of `null_space` that a term without `by` fits for all levels together.
    shared: frozenset[Monomial] = field(default=frozenset(), repr=False, kw_only=True)
    # The name shows the period, as this text, only if it would otherwise be another term's name.
    period_name: str | None = field(default=None, repr=False, kw_only=True)

    kind: ClassVar[str]  # the name in files
    column_counts: ClassVar[tuple[int, ...]] = (
        1,
    )  # valid lengths of `columns`; a second adds `by`
    grid_size: ClassVar[int] = 200  # points along each numeric column of the effect's default grid
    is_centred: ClassVar[bool] = True  # whether its effect has a mean of zero over the rows
    is_parametric: ClassVar[bool] = False  # whether `summary` lists its coefficients, not its test
    is_curve: ClassVar[bool] = False  # whether it is a smooth curve along its first column
    is_random: ClassVar[bool] = False  # whether it is a random effect, which accepts new levels
    is_eliminable: ClassVar[bool] = False  # whether its part of XᵀWX has a block for each level
    has_rotated_axes: ClassVar[bool] = False  # whether its knots lie along axes of its own
    # A file stores these, beside the kind and the columns. Their source is a `TermRecord`.
    file_fields: ClassVar[tuple[Field, ...]] = (
        Field("sides", ListOf(_SPLINE_MARGIN), _list_spline_margins),
    )

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            TERM_TYPES[cls.kind] = cls

    def __iter__(self) -> Iterator[Any]:
        return iter((self.kind, self.columns, self.k, self.period, self.monotone))

    def __lt__(self, other: Term) -> bool:
        return tuple(self) < tuple(other)

    def __repr__(self) -> str:
        values = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
        return f"Term(kind={self.kind!r}, {', '.join(values)})"

    # Columns and name

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        """The columns that have knots."""
        return ()

    @property
    def by_columns(self) -> tuple[Any, ...]:
        """The column for whose every level the term is repeated, if it has one."""
        return self.columns[self.column_counts[0] :]

    @property
    def label_columns(self) -> tuple[Any, ...]:
        """The columns that are read as labels."""
        return self.by_columns

    @property
    def key_column(self) -> Any:
        """The column by which `effect` finds the term."""
        return self.columns[0]

    @property
    def argument_columns(self) -> tuple[Any, ...]:
        """The columns along which the effect is shown. They come first, and exclude `by`."""
        return self.columns[: self.column_counts[0]]

    @property
    def damped_columns(self) -> tuple[Any, ...]:
        """The smooth columns to which `extrapolation` applies. Only a curve has periodic ones."""
        return tuple(j for j in self.smooth_columns if self.is_curve or not self.get_period(j))

    @property
    def fits_level_means(self) -> bool:
        """Whether the term gives each level of its column an intercept."""
        return False

    @property
    def is_correlated(self) -> bool:
        """Whether each level's first two parameters are correlated (see `fitting/rotation.py`)."""
        return False

    @property
    def null_space(self) -> list[Monomial]:
        """The unpenalised functions of one level of `by`, in the order of the parameters."""
        return []

    @property
    def interaction_key(self) -> tuple[Any, ...]:
        """A sort key that puts main effects first, and then interactions in a fixed order."""
        return (len(self.columns), self.columns, self.title()) if len(self.columns) > 1 else ()

    def get_period(self, column: int) -> float | None:
        """Return the period along one of the term's columns, or None."""
        return self.period if column == self.columns[0] else None

    @property
    def numeric_columns(self) -> tuple[Any, ...]:
        """The columns that are read as numbers or times."""
        labels = self.label_columns
        return tuple(j for j in self.columns if j not in labels) if labels else self.columns

    @property
    def periodic_keys(self) -> list[ColumnKey]:
        """The columns whose phases the basis needs, each with its period."""
        return [(j, period) for j in self.smooth_columns if (period := self.get_period(j))]

    def is_trend_along(self, column: int) -> bool:
        """Whether the term is a single non-periodic curve along `column`."""
        return self.is_curve and self.columns == (column,) and not self.period

    def title(self, column_names: Sequence[str] | None = None) -> str:
        """Return the term's name, such as "spline(age, by=sex)"."""
        names = [repr(j) if column_names is None else column_names[j] for j in self.columns]
        count = self.column_counts[0]
        arguments = self.format_arguments(names[:count]) + [f"by={by}" for by in names[count:]]
        return f"{self.function_name}({', '.join(arguments)})"

    @property
    def function_name(self) -> str:
        """The function of `fastsmooth.terms` that makes the term."""
        return self.kind

    def format_arguments(self, names: list[str]) -> list[str]:
        """Return the arguments in the term's name, given the names of its columns but `by`."""
        if self.period is None:
            return names
        return [*names, f"period={self.period_name}" if self.period_name else "periodic"]

    # Checks

    def bind_columns(self, sample: Sample) -> Self:
        """Check the types of the columns, and return the term in the sample's internal units."""
        names = sample.column_names
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(
                f"{self.title(names)} names one column twice; it needs different ones. For a "
                "cycle that changes with time, pass a copy of the times as another column"
            )
        for j in self.numeric_columns:
            axis = sample.predictors.axes[j]
            if are_dates_as_text(axis.levels):
                raise TypeError(
                    f"{self.title(names)} needs times, but {names[j]} holds text; "
                    f"{DATE_CONVERSION_HINT}"
                )
            if axis.kind == "U":
                raise TypeError(
                    f"{self.title(names)} needs numbers or times, but {names[j]} is read as "
                    "labels; use factor or random for it, or pass a numeric copy as another column"
                )
        if self.period is None:
            return self
        return replace(self, period=self.bind_periods(sample.predictors.axes))

    def bind_periods(self, axes: Sequence[Axis]) -> Any:
        """Return `period` in internal units."""
        return bind_period(self.period, axes[self.columns[0]])

    def bind_model(self, terms: Sequence[Term], names: Sequence[str]) -> Self:
        """Return the term with the settings that depend on the model's other `terms`."""
        if not self.by_columns:
            return self
        fitted = {part for term in terms if not term.by_columns for part in term.null_space}
        return replace(self, shared=frozenset(fitted.intersection(self.null_space)))

    def check_values(self, summary: ColumnSummary, names: Sequence[str]) -> None:
        """Raise ValueError if a column has too few distinct values."""
        for j in self.smooth_columns:
            # The values of a periodic column include both ends of the period.
            period = self.get_period(j)
            if len(summary.values(j, period)) < (4 if period else 2):
                raise ValueError(
                    f"{self.title(names)} needs more distinct values of {names[j]}: a spline "
                    "takes at least 2, and a periodic one 3 within its period. Remove the term"
                )

    # Basis, penalty and knots

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        """Return the basis and the penalty, with up to `knots` knots along each smooth column."""
        raise NotImplementedError

    def build_eliminated_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        """Return the block without a transform. Only a term that `is_eliminable` has one."""
        raise NotImplementedError

    def count_unique_values(self, summary: ColumnSummary) -> list[int]:
        """Return the maximum number of knots along each smooth column."""
        return [len(summary.values(j, self.get_period(j))) for j in self.smooth_columns]

    def count_coefficients(self, summary: ColumnSummary, knots: int) -> int:
        """Return an upper bound on the number of parameters, without building the block."""
        count = 1
        for j, limit in zip(self.smooth_columns, self.count_unique_values(summary), strict=True):
            count *= min(get_knot_count(knots, j), limit)
        for j in self.label_columns:
            count *= summary.count_levels(j)
        return count

    @property
    def knot_growth(self) -> KnotGrowth | None:
        """The rule for choosing the number of knots, or None if the term has no knots."""
        return None

    @property
    def initial_knots(self) -> int:
        return self.knot_growth.initial_knots if self.knot_growth else 0

    @property
    def is_reducible(self) -> bool:
        """Whether the block is one spline eigenbasis less its constant, which may lose knots."""
        return False

    # Effects and inference

    def make_grid(self, sample: Sample) -> Floats:
        """Return every level, crossed with even steps over the data or over one period."""
        level_count = math.prod(len(sample.predictors.axes[j].levels) for j in self.by_columns)
        coordinates, size = [], min(self.grid_size, max(_MAX_GRID_SIZE // level_count, 2))
        for j in self.argument_columns:
            if levels := sample.predictors.axes[j].levels:
                coordinates.append(np.arange(float(len(levels))))
            else:
                lower, period = sample.x[:, j].min(), self.get_period(j)
                upper = lower + period if period else sample.x[:, j].max()
                coordinates.append(np.linspace(lower, upper, size))
        points = np.stack(np.meshgrid(*coordinates), axis=-1).reshape(-1, len(coordinates))
        return self.complete_points(points, sample)

    def complete_points(self, points: Floats, sample: Sample) -> Floats:
        """Cross points in `argument_columns` with the levels of `by`. A multiplier is set to 1."""
        padding = np.ones((len(points), self.column_counts[0] - points.shape[1]))
        points = np.hstack([points, padding])
        for j in self.by_columns:
            codes = np.arange(len(sample.predictors.axes[j].levels))
            points = np.column_stack([np.tile(points, (len(codes), 1)), codes.repeat(len(points))])
        return points

    def list_components(self, fitted: FittedTerm) -> dict[str, Floats]:
        """Return a random term's variance components, as rows of weights on a level's parameters.

        If the term `is_correlated`, that applies to the first two.
        """
        return {}

    def compute_test(self, fitted: FittedTerm, inputs: SignificanceInputs) -> tuple[float, float]:
        """Return the χ² statistic for the hypothesis that the term is zero, and its df."""
        return compute_wald_test(fitted, inputs)

    def compute_p_value(self, statistic: float, df: float, residual_df: float | None) -> float:
        """Return the p-value of that test. `residual_df` is None if the dispersion is known."""
        if not (df > 0 and statistic > 0):
            return 1.0
        if residual_df is None:
            return scipy.special.chdtrc(df, statistic)
        return scipy.special.fdtrc(df, residual_df, statistic / df)

    def list_coefficients(self, fitted: FittedTerm, sample: Sample) -> list[Coefficient]:
        """Return the term's rows in the table of parametric coefficients."""
        return []

    def evaluate_at_origin(self, fitted: FittedTerm, sample: Sample) -> Floats | None:
        """Return the term's row of X at which `summary` gives the intercept; None for its mean."""
        return None

    def format_notes(self, fitted: FittedTerm, name: str) -> list[str]:
        """Return the term's lines at the foot of `summary`."""
        return []

    # File record

    @classmethod
    def from_record(cls, record: Values) -> Self:
        """Return the term that a file describes. A key that names an option sets that option."""
        options = {f.name: record[f.name] for f in fields(cls) if f.name in record}
        return replace(cls(**options), columns=tuple(record["columns"]))

    def read_prior(self, record: Values) -> LevelPrior | None:
        """Return the distribution of a random term's levels."""
        return None

    def rebuild_margins(self, record: Values, axes: Sequence[Axis]) -> list[Margin]:
        """Rebuild the splines along the smooth columns, and then the indicators of the labels."""
        sides = record.get("sides", ())
        require(
            len(sides) == len(self.smooth_columns),
            f"a {self.kind} term has the wrong number of sides",
        )
        margins = []
        for column, side in zip(self.smooth_columns, sides, strict=True):
            knots, period = side["knots"], self.get_period(column)
            require(2 <= len(knots) <= MAX_KNOTS, f"a term must have from 2 to {MAX_KNOTS} knots")
            require((knots[1:] > knots[:-1]).all(), "a term's knots do not ascend")
            in_period = not period or 0 <= knots[0] < knots[-1] <= period
            require(in_period, "a term's knots lie outside its period")
            margins.append(make_spline_margin(column, knots, side["scale"], period or 0.0))
        return margins + [make_level_margin(j, len(axes[j].levels)) for j in self.label_columns]
