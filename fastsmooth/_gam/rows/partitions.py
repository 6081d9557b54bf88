"""The `RowTable` of a Dask collection: each pass is one computation over its partitions."""

import functools
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, batched
from typing import Any, NamedTuple

import numpy as np
lazy import dask.bag as db
lazy from dask.delayed import Delayed
lazy from dask.highlevelgraph import HighLevelGraph
lazy from dask.task_spec import DataNode, Task, TaskRef

from ..._data.partitions import Inputs, zip_partitions
from ..._runtime import threads
from ..families import Observations
from .table import (
    DeferredReduction,
    InMemoryTable,
    RowTable,
    add_records,
    concatenate_rows,
    take_strided_rows,
)

# The number of results that one task merges. It is small because a Gram matrix may take 32 MB.
_MERGE_FAN_IN = 4
# A shuffle through the disk flushes a file for each pair of a source and a target task. So a target
# takes several partitions, of about this many rows in all, which are 32 MB for each column. A
# smaller table is shuffled in memory.
_ROWS_PER_SHUFFLED_TASK = 4_000_000

type _Step = Callable[[Any], Any]


class Partition(NamedTuple):
    """The rows of one partition, as the user passed them."""

    number: int
    inputs: Inputs


class _Piece(NamedTuple):
    """The rows that a shuffle moves from one partition to another."""

    target: int
    source: tuple[int, int]  # the numbers of a task, and of a partition within it
    rows: Observations


@dataclass(frozen=True)
class PartitionedTable(RowTable):
    """Each pass computes the partitions afresh on Dask's current scheduler, and keeps none.

    The order of the rows within a partition may differ between passes.
    """

    sources: dict[int, Any]  # The delayed input of each task, by its number.
    # This gives a task's partitions, from its number and its input. After a shuffle, it may have
    # none or several.
    unpack: Callable[[int, Any], Iterable[Any]]
    steps: tuple[_Step, ...] = ()  # The functions from `map`, in order.
    row_counts: tuple[int, ...] = ()  # One for each partition of x; empty until they are known.
    observation_count: int | None = None  # It replaces their sum if rows repeat observations.
    deferred: DeferredReduction[Any] | None = None
    deferred_step_count: int = 0  # It reads the partitions after this many of the `steps`.

    @classmethod
    def from_inputs(cls, **inputs: Any) -> PartitionedTable:
        """Return the table of `Partition` records. The first of `inputs` is x."""
        return cls(dict(enumerate(zip_partitions(**inputs))), _unpack_inputs)

    @property
    def row_count(self) -> int:  # type: ignore[override]
        return self.observation_count or sum(self.row_counts)

    @property
    def partition_count(self) -> int:  # type: ignore[override]
        return len(self.row_counts)

    def with_observation_count(self, count: int) -> PartitionedTable:
        return replace(self, observation_count=count)

    def with_row_counts(self, row_counts: Sequence[int]) -> PartitionedTable:
        """Return the table with known row counts, and without the partitions that have no rows."""
        pairs = zip(self.sources.items(), row_counts, strict=True)
        sources = dict(item for item, row_count in pairs if row_count)
        return replace(self, sources=sources, row_counts=tuple(filter(None, row_counts)))

    def map(self, function: Callable[..., Any], *args: Any) -> PartitionedTable:
        step = functools.partial(function, functools.Placeholder, *args) if args else function
        return replace(self, steps=(*self.steps, step))

    def reduce[Result](
        self, function: Callable[..., Result], *args: Any, merge: Callable[..., Any] = add_records
    ) -> Result:
        table, deferred = self.map(function, *args), self.deferred
        if deferred is None or deferred.result is not None:
            return table._compute_merged(merge)
        shared, own = (
            table.steps[: self.deferred_step_count],
            table.steps[self.deferred_step_count :],
        )
        both = functools.partial(_run_branches, (own, (deferred.function,)))
        merge_both = functools.partial(_merge_branches, (merge, deferred.merge))
        result, deferred.result = replace(self, steps=(*shared, both))._compute_merged(merge_both)
        return result

    def attach_reduction(self, deferred: DeferredReduction[Any]) -> PartitionedTable:
        return replace(self, deferred=deferred, deferred_step_count=len(self.steps))

    def take_strided(self, stride: int) -> InMemoryTable:
        starts = zip(self.sources, accumulate(self.row_counts, initial=0), strict=False)
        finish = functools.partial(_take_strided, dict(starts), stride)
        return InMemoryTable(self._compute_merged(concatenate_rows, finish))

    def shuffle_rows(self, compute_keys: Callable[[Observations], np.ndarray]) -> PartitionedTable:
        name = f"additive-split-{uuid.uuid4().hex}"
        layer = self._make_layer(
            name, functools.partial(_split_rows, compute_keys, self.partition_count)
        )
        graph = HighLevelGraph.from_collections(name, layer, list(self.sources.values()))
        pieces = db.Bag(graph, name, len(self.sources))
        task_count = self.row_count // _ROWS_PER_SHUFFLED_TASK + 1
        shuffled = pieces.groupby(
            operator.attrgetter("target"),
            shuffle="tasks" if task_count == 1 else None,
            npartitions=min(task_count, self.partition_count),
            blocksize=self.partition_count,  # Dask allocates this many slots in each task.
        ).to_delayed(optimize_graph=False)
        return replace(
            self, sources=dict(enumerate(shuffled)), unpack=_join_pieces, steps=(), deferred=None
        )

    def _make_layer(self, name: str, finish: Callable[..., list[Any]] | None) -> dict[Any, Any]:
        """Return the tasks (`name`, 0), (`name`, 1), …, each of which gives a list of results."""
        # As one opaque node of the graph, the steps' arrays are sent once and are not traversed.
        run = DataNode(
            f"steps-{name}", functools.partial(_run_steps, self.unpack, self.steps, finish)
        )
        layer: dict[Any, Any] = {run.key: run}
        for index, (number, source) in enumerate(self.sources.items()):
            arguments = TaskRef(run.key), number, TaskRef(source.key)
            layer[name, index] = Task((name, index), operator.call, *arguments)
        return layer

    def _compute_merged(
        self, merge: Callable[..., Any], finish: Callable[..., list[Any]] | None = None
    ) -> Any:
        """Run one pass, and merge in a fixed tree, which rounds alike on every scheduler."""
        name = f"additive-{uuid.uuid4().hex}"
        layer, merge_lists = self._make_layer(name, finish), functools.partial(_merge_lists, merge)
        keys = [(name, index) for index in range(len(self.sources))]
        while len(keys) > 1:
            groups, keys = batched(keys, _MERGE_FAN_IN, strict=False), []
            for group in groups:
                keys.append(key := (f"merge-{name}", len(layer)))
                layer[key] = Task(key, merge_lists, *map(TaskRef, group))
        graph = HighLevelGraph.from_collections(name, layer, list(self.sources.values()))
        root, results = Delayed(keys[0], graph, layer=name), []
        # `run_tasks` counts the pass as one step of the progress bar.
        threads.run_tasks(lambda *_: results.extend(root.compute(optimize_graph=False)), 1, 0.0)
        return functools.reduce(merge, results)


def _unpack_inputs(number: int, inputs: Inputs) -> list[Partition]:
    return [Partition(number, inputs)]


def _apply_steps(steps: Sequence[_Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _run_branches(branches: Sequence[Sequence[_Step]], partition: Any) -> list[Any]:
    return [_apply_steps(steps, partition) for steps in branches]


def _merge_branches(merges: Sequence[Callable[..., Any]], *results: list[Any]) -> list[Any]:
    return [merge(*pair) for merge, *pair in zip(merges, *results, strict=True)]


def _run_steps(
    unpack: Callable[[int, Any], Iterable[Any]],
    steps: Sequence[_Step],
    finish: Callable[[int, list[Any]], list[Any]] | None,
    number: int,
    source: Any,
) -> list[Any]:
    """Apply the `steps` to each partition of one task, and then `finish` to all the results."""
    results = [_apply_steps(steps, partition) for partition in unpack(number, source)]
    return results if finish is None else finish(number, results)


def _merge_lists(merge: Callable[..., Any], *lists: list[Any]) -> list[Any]:
    results = [result for results in lists for result in results]
    return results and [functools.reduce(merge, results)]


def _take_strided(
    starts: dict[int, int], stride: int, number: int, partitions: list[Observations]
) -> list[Observations]:
    return [take_strided_rows(rows, -starts.get(number, 0) % stride, stride) for rows in partitions]


def _split_rows(
    compute_keys: Callable[[Observations], np.ndarray],
    partition_count: int,
    number: int,
    partitions: list[Observations],
) -> list[_Piece]:
    pieces = []
    for index, rows in enumerate(partitions):
        targets = (compute_keys(rows) % partition_count).astype(np.int64)
        order = targets.argsort(kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(targets[order])) + 1):
            target = targets.item(indices[0])
            pieces.append(_Piece(target, (number, index), rows.select_rows(indices)))
    return pieces


def _join_pieces(_: int, groups: Iterable[tuple[int, list[_Piece]]]) -> Iterable[Observations]:
    """Yield the partitions that a shuffle gave one task, in an order that no scheduler changes."""
    for _, pieces in sorted(groups, key=operator.itemgetter(0)):
        ordered = sorted(pieces, key=operator.attrgetter("source"))
        yield concatenate_rows(*(piece.rows for piece in ordered))
