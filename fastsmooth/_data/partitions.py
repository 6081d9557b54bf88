"""Pair the rows of Dask inputs that stay lazy, and map a function over their partitions.

Dask's optimiser pushes each selection of columns down to the source. Two selections from one
dataframe can then get two shuffles, each with its own row order, or two different groupings of the
same Parquet files. The functions here keep the inputs on one shuffle and in matching partitions,
and raise where that is impossible.
"""

import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import dask
lazy import dask.array as da
lazy import pandas as pd
lazy from dask.dataframe.dispatch import concat

from .alignment import check_aligned
from .dask_inputs import find_shuffles
from .libraries import is_dask, is_dask_array, is_dask_frame
from .sample import read_vector

type Inputs = Mapping[str, Any]  # Values by parameter name. The predictors come first.


def partition_by_rows(value: Any, name: str) -> Any:
    """Return a lazy `value` as a Dask collection each of whose partitions has all the columns."""
    if hasattr(type(value), "dims") and hasattr(type(value), "dtype"):
        value = value.data
    if is_dask_frame(value):
        return value
    if not is_dask_array(value):
        raise TypeError(f"{name} is a lazy {type(value).__name__}; pass a Dask array or dataframe")
    if not 1 <= value.ndim <= 2:
        raise ValueError(f"{name} has {value.ndim} dimensions; pass a vector, or a row per point")
    return value.rechunk({1: -1}) if value.ndim == 2 and value.numblocks[1] > 1 else value


def make_empty_partition(x: Any) -> Any:
    """Return an in-memory array, series or dataframe with the columns of `x` and no rows."""
    if is_dask_frame(x):
        return sys.modules["dask.dataframe"].utils.make_meta(x)
    return np.empty((0, *x.shape[1:]), x.dtype)


# Pairing the rows of several inputs.


def _make_shuffle_error(x_name: str, name: str) -> ValueError:
    return ValueError(
        f"{x_name} and {name} come from separate Dask shuffles (merge, set_index, sort_values or "
        "shuffle), so their rows may be in different orders; pass both as columns of one Dask "
        "dataframe, without .values or .to_dask_array(), or call .persist() on that dataframe first"
    )


def _check_shuffles(inputs: Inputs) -> list[str]:
    """Raise if an input is shuffled separately from x, unless a sorted index can pair the rows.

    Return the names of the inputs that only their index pairs with x. That index must be unique.
    """
    (x_name, x), *others = inputs.items()
    x_shuffles = find_shuffles(x)
    names = [name for name, value in others if find_shuffles(value) != x_shuffles]
    for name in names:
        if not all(is_dask_frame(value) and value.known_divisions for value in (x, inputs[name])):
            raise _make_shuffle_error(x_name, name)
    return names


def _split_partitions(value: Any) -> list[Any]:
    """Return a delayed value for each partition, with no optimisation that moves rows."""
    # `simplify` lets a reader skip unused columns. Unlike `optimize`, it does not fuse partitions.
    if is_dask_frame(value) and not find_shuffles(value):
        value = value.simplify()
    partitions = value.to_delayed(optimize_graph=False)
    return partitions if is_dask_frame(value) else list(partitions.ravel())


def _get_lengths(value: Any) -> tuple[float, ...]:
    """Return the row count of each partition, which is NaN if it is unknown."""
    return (np.nan,) * value.npartitions if is_dask_frame(value) else value.chunks[0]


def _compute_lengths(value: Any) -> tuple[float, ...]:
    """Return the row count of each partition. Unknown counts cost one pass over `value`."""
    lengths = _get_lengths(value)
    if np.isnan(lengths).any():
        return dask.compute(*map(dask.delayed(len), _split_partitions(value)))
    return lengths


def _read_block(block: Any, name: str) -> Any:
    return read_vector(block, name, len(block))


def _convert_to_vector(value: Any, name: str, lengths: Sequence[float]) -> Any:
    """Return a Dask vector of doubles with the partitions of `value`, and NaN where it is null."""
    blocks = [dask.delayed(_read_block)(block, name) for block in _split_partitions(value)]
    pairs = zip(blocks, lengths, strict=True)
    return da.concatenate([da.from_delayed(block, (length,), float) for block, length in pairs])


def _match_partitions(x: Any, value: Any, name: str, *, count_rows: bool) -> Any:
    """Return `value` as a Dask collection with the same rows in each partition as `x`."""
    x_lengths = _get_lengths(x)
    if not is_dask(value):
        if np.isnan(x_lengths).any():
            raise TypeError(
                f"{name} is in memory, but x is lazy and of unknown length; pass a column of the "
                "same Dask dataframe, or a Dask array in the same partitions"
            )
        return da.from_array(read_vector(value, name, len(x)), (x_lengths,), name=False)
    same_count = value.npartitions == x.npartitions
    if is_dask_frame(x) and is_dask_frame(value):
        if not same_count:
            raise ValueError(
                f"x has {x.npartitions} partitions but {name} has {value.npartitions}; take both "
                "from one Dask dataframe, or repartition them alike"
            )
        return value
    if same_count and not count_rows and np.isnan(x_lengths + _get_lengths(value)).any():
        return value  # Each partition's lengths are compared when it is computed.
    x_lengths, lengths = _compute_lengths(x), _compute_lengths(value)
    if sum(lengths) != sum(x_lengths):
        raise ValueError(
            f"x has {sum(x_lengths)} rows but {name} has {sum(lengths)}; the lengths must match"
        )
    if lengths == x_lengths:
        return value
    return _convert_to_vector(value, name, lengths).rechunk((x_lengths,))


def _pair_inputs(inputs: Inputs, *, count_rows: bool) -> tuple[Inputs, list[str]]:
    """Return the inputs that are not None in matching partitions, and `_check_shuffles`' names.

    An array that came from a dataframe may group the rows differently from that dataframe. With
    `count_rows`, the partitions' lengths are computed even if their numbers agree.
    """
    given = {name: value for name, value in inputs.items() if value is not None}
    # Coordinates from xarray are compared now, and Dask's indexes partition by partition.
    check_aligned(**{k: v for k, v in given.items() if not (is_dask_frame(v) or is_dask_array(v))})
    lazy = {name: partition_by_rows(value, name) for name, value in given.items() if is_dask(value)}
    unique_index_names = _check_shuffles(lazy) if len(lazy) > 1 else []
    (x_name, x), *others = (given | lazy).items()
    paired = {
        name: _match_partitions(x, value, name, count_rows=count_rows) for name, value in others
    }
    return {x_name: x} | paired, unique_index_names


def _pack_inputs(names: Sequence[str], unique_index_names: Sequence[str], *values: Any) -> Inputs:
    """Return one partition's inputs by name, if their indexes show that their rows correspond."""
    inputs = dict(zip(names, values, strict=True))
    check_aligned(**inputs)
    for name in unique_index_names:
        if not inputs[name].index.is_unique:
            raise _make_shuffle_error(names[0], name)
    return inputs


def zip_partitions(**inputs: Any) -> list[Any]:
    """Return, for each partition of the first input, a delayed dictionary of the inputs' rows.

    Inputs that are None are left out. One computation of the results runs each shuffle once, so
    the rows stay paired even if their order differs between computations.
    """
    paired, unique_index_names = _pair_inputs(inputs, count_rows=True)
    pack = partial(_pack_inputs, list(paired), unique_index_names)
    x, *others = paired.values()
    if all(map(is_dask_frame, paired.values())):
        # As one query, the inputs share one read of their source.
        packed = x.map_partitions(
            pack,
            *others,
            meta=make_empty_partition(x),
            enforce_metadata=False,
            transform_divisions=False,
        )
        return _split_partitions(packed)
    partitions = zip(*map(_split_partitions, paired.values()), strict=True)
    return [dask.delayed(pack, name="inputs")(*values) for values in partitions]


def concatenate_inputs(partitions: Sequence[Inputs]) -> dict[str, Any]:
    """Return each input whole, given the computed results of `zip_partitions`."""
    return {
        name: _concatenate_blocks([inputs[name] for inputs in partitions]) for name in partitions[0]
    }


def _concatenate_blocks(blocks: list[Any]) -> Any:
    if not isinstance(blocks[0], np.ndarray):
        return concat(blocks)  # Unlike pandas, Dask joins the categories of the blocks.
    return (np.ma if any(map(np.ma.isMaskedArray, blocks)) else np).concatenate(blocks)


# Lazy results.


def map_rows(function: Callable[..., Any], names: Sequence[str], x_new: Any, **others: Any) -> Any:
    """Apply ``function(x_new, **others)`` lazily, and return one collection for each of `names`.

    `function` returns an array with one value per row for each name. The results are Dask arrays
    if `x_new` is an array, and otherwise Dask series with the index of `x_new`. Each of `others`
    is None, a scalar, or one value per row.
    """
    columns = {name: value for name, value in others.items() if is_dask(value) or np.ndim(value)}
    function = partial(function, **{name: others[name] for name in others.keys() - columns})
    if is_dask_frame(x_new):
        for name, value in columns.items():
            if not is_dask_frame(value):
                raise TypeError(
                    f"x_new is a Dask dataframe, so {name} must be a number or a Dask series; "
                    f"got {type(value).__name__}"
                )
    inputs, unique_index_names = _pair_inputs({"x_new": x_new} | columns, count_rows=False)
    function(make_empty_partition(inputs["x_new"]))  # A wrong column or option raises here.
    compute = partial(_compute_columns, function, list(inputs), unique_index_names)
    if is_dask_frame(x_new):
        return _map_frames(compute, names, inputs)
    return _map_arrays(compute, names, inputs)


def _compute_columns(
    function: Callable[..., Any], names: list[str], unique_index_names: list[str], *values: Any
) -> Any:
    """Return the results for one partition, with a row per point and a column per result."""
    others = dict(_pack_inputs(names, unique_index_names, *values))
    x_new = others.pop("x_new")
    results = np.array(function(x_new, **others))
    if np.ndim(x_new) == 1 and results.shape[-1:] != (len(x_new),):
        raise ValueError("x_new is a vector, but the fit has several columns; pass a row per point")
    return np.atleast_2d(results).T


def _map_arrays(compute: Callable[..., Any], names: Sequence[str], inputs: Inputs) -> list[Any]:
    arguments = []
    for name, value in inputs.items():
        if is_dask_frame(value):
            value = _convert_to_vector(value, name, _get_lengths(value))
        arguments += [value, "ij"[: value.ndim]]
    results = da.blockwise(
        compute,
        "ik",
        *arguments,
        new_axes={"k": len(names)},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0, 0)),
        name=f"predict-{uuid.uuid4().hex}",
    )
    return [results[:, index] for index in range(len(names))]


def _append_columns(x: Any, values: Any, labels: Sequence[str]) -> Any:
    """Return the results beside the columns of `x`, or alone if `x` is a series."""
    results = pd.DataFrame(values, x.index, labels)
    return pd.concat([x, results], axis=1) if x.ndim == 2 else results


def _compute_frame(compute: Callable[..., Any], labels: list[str], x: Any, *others: Any) -> Any:
    return _append_columns(x, compute(x, *others), labels)


def _map_frames(compute: Callable[..., Any], names: Sequence[str], inputs: Inputs) -> list[Any]:
    """Return series that line up with the columns of the dataframe that they were computed from.

    Dask infers which columns an operation reads from the columns that it returns. The results are
    therefore appended to x. Otherwise ``frame.y - result`` would get a second shuffle or Parquet
    read for ``frame.y`` alone, and its rows would meet the wrong results.
    """
    x, *others = inputs.values()
    labels = [f"__fastsmooth_{name}" for name in names]
    meta = _append_columns(make_empty_partition(x), np.empty((0, len(names))), labels)
    frame = x.map_partitions(partial(_compute_frame, compute, labels), *others, meta=meta)
    if others and 0 < len(find_shuffles(frame)) < len(find_shuffles(frame.optimize())):
        raise _make_shuffle_error(*list(inputs)[:2])
    return [frame[label].rename(name) for label, name in zip(labels, names, strict=True)]
