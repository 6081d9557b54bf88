"""The validated arguments of `smooth`, in the form that every block and Dask chunk receives."""

from typing import Any, NamedTuple

from .._runtime.jit import Floats
from .._smoothers.method import Method
from .layout import Layout


class FitCall(NamedTuple):
    """The arguments with which `additive_model` fits and evaluates one curve."""

    options: dict[str, Any]  # These are the user's own, without those that have a value per row.
    x: Any  # This and `at` are the user's columns, which keep their time zone and calendar.
    at: Any
    offset: Floats | None


class GapLimit(NamedTuple):
    """The argument `max_gap`, with the rows along which gaps are measured."""

    max_gap: float  # It is in the user's units, or in seconds.
    layout: Layout  # It is never folded by a period.


class Job(NamedTuple):
    """The validated arguments of `smooth` that apply to every column of y."""

    layout: Layout
    method: Method
    deriv: int
    row_weights: Floats | None
    rejects_missing: bool  # whether a missing weight is an error
    shared: bool
    with_df: bool
    is_single_column: bool  # whether the whole call, not just one Dask chunk, has one column
    causal: bool  # whether the filter bank of `OnlineSmoother` replaces `method`
    level: float | None
    fit_call: FitCall | None  # If it is set, additive models replace `method`.
    gap_limit: GapLimit | None

    @property
    def is_additive(self) -> bool:
        return self.fit_call is not None

    @property
    def output_count(self) -> int:
        """The number of results that are stacked by row: the values, and any two limits."""
        return 1 if self.level is None else 3
