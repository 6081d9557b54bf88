"""What basis selection may choose for a term: its knots, and how it measures roughness."""

from collections.abc import Mapping
from typing import NamedTuple, Self


class KnotLayout(NamedTuple):
    """The splines along one column. By default, they have knots at quantiles, and penalty ∫f″²."""

    knot_count: int
    by_rank: bool = False  # whether roughness is measured along the rank of x; never with a period
    corner: int = 0  # The eigenfunctions up to this index get about the same penalty.
    knots: tuple[float, ...] = ()  # in place of the quantiles
    weights: tuple[float, ...] = ()  # of ∫f″², in each interval between those knots
    adaptation_count: int = 0  # how often those weights were estimated from a fit

    @property
    def is_default(self) -> bool:
        return not (self.by_rank or self.corner or self.knots)


class Resolution(int):
    """A term's largest number of knots, with the layout of each of its smooth columns.

    A term passes it to `ColumnSummary.get_eigenbasis` as it would a plain number of knots.
    """

    layouts: dict[int, KnotLayout]

    def __new__(cls, layouts: Mapping[int, KnotLayout]) -> Self:
        resolution = super().__new__(cls, max(layout.knot_count for layout in layouts.values()))
        resolution.layouts = dict(layouts)
        return resolution

    def __getnewargs__(self) -> tuple[dict[int, KnotLayout]]:  # type: ignore[override]
        return (self.layouts,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resolution) and self.layouts == other.layouts

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return int.__hash__(self)  # Hashing every knot would take longer than comparing them.


def get_layout(knots: int, column: int) -> KnotLayout:
    """Return the layout that a number of knots, or a `Resolution`, gives to a smooth column."""
    return knots.layouts[column] if isinstance(knots, Resolution) else KnotLayout(knots)


def get_knot_count(knots: int, column: int) -> int:
    """Return the number of knots along a smooth column."""
    return knots.layouts[column].knot_count if isinstance(knots, Resolution) else knots
