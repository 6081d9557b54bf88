"""The rows of a fit, in partitions. The fit accesses them only through passes:

    reduce(merge, [function(partition, *args) for partition in partitions])

Rows in memory are the case of one partition. `partitions.py` implements the table for Dask.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..families import Observations

# A Dask table of up to this many rows is gathered, which takes 0.4 MB for each column. That is one
# pass where a fit takes five or more, and it lets the rows come in any order.
MAX_GATHERED_ROWS = 50_000


def add_records(first: Any, second: Any) -> Any:
    """Return the sum of two numbers, arrays or records of them. A None field stays None."""
    if isinstance(first, tuple):
        return type(first)(*map(add_records, first, second, strict=True))
    return None if first is None else first + second


def merge_each[Key](first: dict[Key, Any], second: dict[Key, Any]) -> dict[Key, Any]:
    """Merge the summaries that have the same key, by their method ``merge_summary``."""
    return {key: summary.merge_summary(second[key]) for key, summary in first.items()}


@dataclass(eq=False)
class DeferredReduction[Result]:
    """A reduction that a later pass of its table may run as well, which saves a pass."""

    table: RowTable
    function: Callable[[Any], Result]
    merge: Callable[[Result, Result], Result]
    result: Result | None = None

    def compute_result(self) -> Result:
        """Return the result, from a pass of its own if there has been no other."""
        if self.result is None:
            self.result = self.table.reduce(self.function, merge=self.merge)
        return self.result


class RowTable(ABC):
    """Partitions of `Observations`, or of what `map` has made from them."""

    row_count: int  # The number of rows in all the partitions.
    partition_count: int = 1
    partition: Any = None  # The only partition if the table is in memory, and otherwise None.

    @abstractmethod
    def reduce[Result](
        self, function: Callable[..., Result], *args: Any, merge: Callable[..., Any] = add_records
    ) -> Result:
        """Run one pass, and merge the results of `function` in the order of the partitions."""

    @abstractmethod
    def map(self, function: Callable[..., Any], *args: Any) -> RowTable:
        """Return the table of ``function(partition, *args)``. On Dask, this runs no pass."""

    def attach_reduction(self, deferred: DeferredReduction[Any]) -> RowTable:
        """Return the table whose next pass also runs `deferred`, which was made from this table."""
        return self

    @abstractmethod
    def take_strided(self, stride: int) -> InMemoryTable:
        """Return the rows 0, stride, 2·stride, …"""

    @abstractmethod
    def shuffle_rows(self, compute_keys: Callable[[Observations], np.ndarray]) -> RowTable:
        """Return the table in which rows share a partition if their keys are equal.

        The keys are whole numbers, and are taken modulo `partition_count`. On Dask, this runs no
        pass, but every later pass moves the rows, through the disk or the cluster.
        """

    def gather_rows(self) -> Observations:
        """Return all the rows, in memory."""
        return self.reduce(_keep_rows, merge=concatenate_rows)

    def gather_if_small(self) -> RowTable:
        """Return the rows in memory if there are at most `MAX_GATHERED_ROWS`, or else the table."""
        return InMemoryTable(self.gather_rows()) if self.row_count <= MAX_GATHERED_ROWS else self

    @abstractmethod
    def with_observation_count(self, count: int) -> RowTable:
        """Return the table with `count` as its `row_count`, for rows that repeat observations."""


class InMemoryTable(RowTable):
    """A table of one partition. `map` stores its result, which later passes reuse."""

    def __init__(self, partition: Any, count: int | None = None):
        self.partition = partition
        self.row_count = len(partition.y) if count is None else count

    def reduce[Result](
        self, function: Callable[..., Result], *args: Any, merge: Callable[..., Any] = add_records
    ) -> Result:
        return function(self.partition, *args)

    def map(self, function: Callable[..., Any], *args: Any) -> RowTable:
        return InMemoryTable(function(self.partition, *args), self.row_count)

    def take_strided(self, stride: int) -> InMemoryTable:
        return InMemoryTable(take_strided_rows(self.partition, 0, stride))

    def shuffle_rows(self, compute_keys: Callable[[Observations], np.ndarray]) -> RowTable:
        return self

    def with_observation_count(self, count: int) -> RowTable:
        return InMemoryTable(self.partition, count)


def _keep_rows(rows: Observations) -> Observations:
    return rows


def concatenate_rows(*parts: Observations) -> Observations:
    fields = zip(*parts, strict=True)
    return Observations._make(None if v[0] is None else np.concatenate(v) for v in fields)


def take_strided_rows(rows: Observations, start: int, stride: int) -> Observations:
    """Return a copy of ``rows[start::stride]``. A view would keep all the rows in memory."""
    return rows.select_rows(np.arange(start, len(rows.y), stride))
