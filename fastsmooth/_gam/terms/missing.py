"""The terms for missing numbers and times, which `inputs/missing.py` has replaced by their median.

`Missing` gives those rows a coefficient of their own. That is all that a main effect needs: the
rows then do not affect it. In an interaction, they would still bend the slice at the median. So
they also get a penalised deviation along each of the interaction's other columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, Self

import numpy as np

from ..._data.sample import Sample
from ..._data.units import Predictors
from ..._storage.header import require
from ..._storage.schema import Values
from ..basis.columns import ColumnSummary
from ..basis.margins import compute_kronecker, make_level_margin
from ..rows.histograms import ColumnValues
from .base import Term, restore_period
from .factor import Factor
from .records import Coefficient, FittedTerm, KnotGrowth, TermBlock
from .spline import PERIOD_FIELDS

_IS_MISSING = np.array([[0.0], [1.0]])  # This selects the second level of an indicator.


class Missing(Factor):
    """Its column is an indicator. Its coefficient is relative to the effects at the median."""

    kind = "missing"

    def title(self, column_names: Sequence[str] | None = None) -> str:
        return super().title() if column_names is None else column_names[self.columns[0]]

    def list_coefficients(self, fitted: FittedTerm, sample: Sample) -> list[Coefficient]:
        name = self.title(sample.column_names)
        return [row._replace(name=name) for row in super().list_coefficients(fitted, sample)]


class MissingCurve(Term):
    """A wholly penalised curve in its first column, for the rows that its indicator marks."""

    kind = "missing_curve"
    function_name = "spline"
    column_counts = (1, 2)
    is_centred = False
    key_column = None
    knot_growth = KnotGrowth(initial_knots=7, max_knots=65)
    file_fields = (*PERIOD_FIELDS, *Term.file_fields)

    @property
    def smooth_columns(self) -> tuple[Any, ...]:
        return self.columns[:1]

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        basis = summary.get_eigenbasis(self.columns[0], self.period, knots)
        # The line has the prior amplitude of the smoothest curve.
        penalty = basis.penalty / basis.squared_norms
        penalty = np.maximum(penalty, penalty[penalty > 0].min(initial=penalty.max() or 1.0))
        margins = [basis.margin, make_level_margin(self.columns[1], 2)]
        transform = compute_kronecker(_IS_MISSING, basis.coefficients[:, 1:])
        return TermBlock(margins, transform, (penalty * basis.squared_norms)[1:, None])

    @classmethod
    def from_record(cls, record: Values) -> Self:
        term = super().from_record(record)
        require(len(term.columns) == 2, "a missing_curve term has the wrong columns")
        return replace(term, period=restore_period(term.period, record["wall_clock"]))


class MissingLevels(Term):
    """A penalised effect of each label in its first column, for the rows that are marked."""

    kind = "missing_levels"
    function_name = "factor"
    column_counts = (1, 2)
    is_centred = False
    key_column = None
    file_fields = ()

    @property
    def label_columns(self) -> tuple[Any, ...]:
        return self.columns

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        margins = [make_level_margin(j, summary.count_levels(j)) for j in self.columns]
        transform = compute_kronecker(_IS_MISSING, summary.make_level_map(self.columns[0]))
        return TermBlock(margins, transform, np.ones((transform.shape[1], 1)))


def list_missing_terms(
    terms: Sequence[Term], predictors: Predictors, values: ColumnValues
) -> list[Term]:
    """Return the terms that the missing values in the columns of `terms` need."""
    if not (indicators := predictors.indicators):
        return []
    summary = ColumnSummary(predictors.axes, values)
    added: list[Term] = [Missing((indicator,)) for indicator in indicators.values()]
    deviations: dict[tuple[int, int], Term] = {}
    for term in terms:
        if term.is_random:  # Its levels are shrunk already, and may be very many.
            continue
        for missing, other in permutations(term.columns, 2):
            if missing in indicators and not summary.is_constant(other):
                columns = other, indicators[missing]
                deviations.setdefault(
                    columns,
                    MissingLevels(columns)
                    if other in term.label_columns
                    else MissingCurve(columns, period=term.get_period(other)),
                )
    return added + list(deviations.values())
