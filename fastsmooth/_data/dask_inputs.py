"""Load the Dask inputs of one call into memory, with their rows in one order.

A shuffle (from merge, set_index or sort_values) orders the rows of a partition differently each
time that it runs. Dask's optimiser also gives each selection of columns a shuffle of its own. Two
shuffled inputs therefore correspond only if one run of one shuffle produces both.
"""

import re
import sys
from collections.abc import Mapping
from typing import Any

lazy from dask.dataframe.dispatch import concat

from .libraries import is_dask, is_dask_frame

# Dask names the output tasks of its disk, tasks and p2p shuffles and joins after their class, such
# as "diskshuffle" or "hashjoinp2p". The tests run each method, so they detect a change of name.
# The shuffles of arrays, which keep their order, have other names.
_SHUFFLE_TASK = re.compile(r"[a-z0-9]+(shuffle|join)(p2p)?-[0-9a-f]{32}")


def compute_together(**inputs: Any) -> list[Any]:
    """Return the values of `inputs`, with all Dask collections computed in one pass.

    The columns of a dict count as inputs too. Raises ValueError if the rows cannot be paired.
    """
    if "dask" not in sys.modules:
        return list(inputs.values())
    columns = _flatten_dicts(inputs)
    collections = {name: value for name, value in columns.items() if is_dask(value)}
    if not collections:
        return list(inputs.values())
    shuffles = _find_shuffles_by_input(columns)
    if len(set(shuffles.values())) > 1:
        raise _make_shuffle_error(shuffles)
    results = _compute_collections(list(collections.values()), shuffled=any(shuffles.values()))
    computed = dict(zip(map(id, collections.values()), results, strict=True))
    return [
        {key: computed.get(id(column), column) for key, column in value.items()}
        if type(value) is dict
        else computed.get(id(value), value)
        for value in inputs.values()
    ]


def check_not_shuffled(inputs: Mapping[str, Any]) -> None:
    """Raise ValueError if inputs that will be computed separately depend on a shuffle."""
    if "dask" in sys.modules and any(map(is_dask, inputs.values())):
        shuffles = _find_shuffles_by_input(inputs)
        if any(shuffles.values()):
            raise _make_shuffle_error(shuffles)


def _flatten_dicts(inputs: Mapping[str, Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, value in inputs.items():
        if type(value) is dict:
            columns |= {f"{name} column {key!r}": column for key, column in value.items()}
        else:
            columns[name] = value
    return columns


def _find_shuffles_by_input(inputs: Mapping[str, Any]) -> dict[str, frozenset[str]]:
    """Return the shuffles behind each input that has rows. A single input needs no pairing."""
    with_rows = {
        name: value
        for name, value in inputs.items()
        if hasattr(type(value), "__len__")
        and not isinstance(value, str)
        and getattr(value, "ndim", 1) != 0
    }
    if len(with_rows) < 2:
        return {}
    return {name: find_shuffles(value) for name, value in with_rows.items()}


def find_shuffles(value: Any) -> frozenset[str]:
    """Return the names of the shuffles and joins in the task graph of `value`, if it has one."""
    graph = value.__dask_graph__() if is_dask(value) else ()
    task_names = {str(key[0]) for key in graph if isinstance(key, tuple)}
    return frozenset(filter(_SHUFFLE_TASK.fullmatch, task_names))


def _make_shuffle_error(shuffles: Mapping[str, frozenset[str]]) -> ValueError:
    shuffled = next(name for name in shuffles if shuffles[name])
    others = ", ".join(name for name in shuffles if name != shuffled)
    return ValueError(
        f"{shuffled} comes from a Dask shuffle, such as merge or set_index, so its rows cannot be "
        f"paired with those of {others}; call .compute() on the dataframe, and pass its columns"
    )


def _compute_collections(collections: list[Any], *, shuffled: bool) -> list[Any]:
    dask = sys.modules["dask"]
    is_frame = list(map(is_dask_frame, collections))
    if not shuffled and len(set(is_frame)) == 1:
        return list(dask.compute(*collections))
    # Without optimisation, the inputs share every task that they have in common. Dataframes go as
    # delayed partitions, as Dask optimises their expressions regardless of `optimize_graph`.
    tasks = [
        collection.to_delayed(optimize_graph=False) if frame else collection
        for collection, frame in zip(collections, is_frame, strict=True)
    ]
    results = dask.compute(*tasks, optimize_graph=False)
    return [
        concat(result) if frame else result for result, frame in zip(results, is_frame, strict=True)
    ]
