"""A fixed effect for each label of one column: single, or within each label of another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from ..._data.sample import Sample
from ..basis.columns import ColumnSummary
from ..basis.margins import compute_kronecker, make_level_margin
from .base import Monomial, Term
from .records import Coefficient, FittedTerm, TermBlock

_MAX_LISTED_LEVELS = 10  # in an error message


@dataclass(frozen=True, repr=False)
class Factor(Term):
    """It has treatment contrasts, so each effect is relative to the reference level.

    In a fit, `reference` is the level's code. A file needs none, as that coefficient is zero.
    """

    reference: Any = field(default=None, kw_only=True)
    by_reference: int | None = field(default=None, repr=False, kw_only=True)  # that of `by`

    kind = "factor"
    column_counts = (1, 2)
    is_centred = False
    is_parametric = True
    file_fields = ()

    @property
    def label_columns(self) -> tuple[Any, ...]:
        return self.columns

    @property
    def fits_level_means(self) -> bool:
        return not self.by_columns

    @property
    def null_space(self) -> list[Monomial]:
        return [self.columns[:1]]

    def bind_columns(self, sample: Sample) -> Self:
        term = super().bind_columns(sample)
        if self.reference is None:
            return term
        axis, name = sample.predictors.axes[self.columns[0]], sample.column_names[self.columns[0]]
        try:
            return replace(term, reference=int(axis.encode_column([self.reference], name).item()))
        except TypeError, ValueError:
            levels = [*map(repr, axis.levels[:_MAX_LISTED_LEVELS])]
            levels += ["…"] * (len(axis.levels) > _MAX_LISTED_LEVELS)
            raise ValueError(
                f"reference={self.reference!r} is not a level of {name} in the fitted rows; "
                f"pass one of {', '.join(levels)}"
            ) from None

    def bind_model(self, terms: Sequence[Term], names: Sequence[str]) -> Self:
        """A column has one reference level, which any of its factors may set."""
        references: dict[int, int] = {}
        for term in terms:
            code = term.reference if isinstance(term, Factor) else None
            if code is not None and references.setdefault(term.columns[0], code) != code:
                raise ValueError(
                    f"the factors of {names[term.columns[0]]} differ in their reference; "
                    "give it to only one of them"
                )
        own, by = references.get(self.columns[0]), references.get(self.columns[-1])
        return replace(super().bind_model(terms, names), reference=own, by_reference=by)

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        maps = [summary.make_level_map(j) for j in self.columns]
        margins = [make_level_margin(j, summary.count_levels(j)) for j in self.columns]
        # `by` keeps all its levels, unless another factor fits the column's main effect.
        for i, code in enumerate([self.reference, self.by_reference][: 1 + bool(self.shared)]):
            maps[i] = maps[i][:, maps[i][code or 0] == 0]
        contrasts = compute_kronecker(maps[1], maps[0]) if self.by_columns else maps[0]
        return TermBlock(margins, contrasts, np.zeros((contrasts.shape[1], 0)))

    def list_coefficients(self, fitted: FittedTerm, sample: Sample) -> list[Coefficient]:
        labels = [
            [f"{sample.column_names[j]}{level}" for level in sample.predictors.axes[j].levels]
            for j in reversed(self.columns)
        ]
        names = (":".join(reversed(cell)) for cell in product(*labels))
        rows = map(Coefficient, names, fitted.coefficients, fitted.inverse.diagonal(), strict=True)
        return [row for row in rows if row.unscaled_variance]  # A reference level has none.
