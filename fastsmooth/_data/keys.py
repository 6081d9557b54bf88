"""Options that name a column of x, and `groups`, which may also hold a label for each row."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime.jit import Floats, Ints
from .alignment import check_aligned
from .columns import split_columns
from .dask_inputs import compute_together
from .labels import convert_codes_to_floats, rank_labels
from .sample import Sample, check_no_missing, read_vector


class Groups(NamedTuple):
    codes: Floats  # for each row of the input, with NaN for a missing label
    position: int | None  # of the column in x, if the option named one


def is_column_key(value: Any) -> bool:
    return isinstance(value, (str, bytes)) or not np.iterable(value)


def find_column_index(column: Hashable, names: Sequence[Hashable] | None, column_count: int) -> int:
    """Return the index of a column that is given by name or by position."""
    if names is not None and column in names:
        return list(names).index(column)
    if isinstance(column, (int, np.integer)) and -column_count <= column < column_count:
        return int(column) % column_count
    if names:
        raise ValueError(f"x has no column {column!r}; its columns are {list(names)}")
    raise ValueError(f"x has no column {column!r}; pass a position from 0 to {column_count - 1}")


def find_option_column(x: Any, key: Any, option: str) -> int:
    """Return the position in `x` of the column that the value `key` of an `option` names."""
    if isinstance(key, (bool, np.bool_)):
        raise TypeError(f"{option} must name a column of x, not {key!r}")
    columns, has_names = split_columns(x, "x")
    names = list(columns) if has_names else None
    if not has_names and len(columns) == 1 and getattr(x, "name", None) is not None:
        names = [x.name]
    try:
        return find_column_index(key, names, len(columns))
    except ValueError as error:
        raise ValueError(f"{option}={key!r} is invalid: {error}") from None


def read_groups(x: Any, groups: Any) -> Groups:
    """Read the option `groups` for a table `x` that is in memory."""
    ranks, position = rank_groups(x, groups)
    return Groups(convert_codes_to_floats(ranks), position)


def rank_groups(x: Any, groups: Any) -> tuple[Ints, int | None]:
    """`read_groups`, with integer codes, and −1 for a missing label."""
    if is_column_key(groups):
        position = find_option_column(x, groups, "groups")
        columns = list(split_columns(x, "x")[0].values())
        if len(columns) == 1:
            raise ValueError(f"groups={groups!r} is the only column of x; add a predictor to x")
        return rank_labels(columns[position], "groups"), position
    if type(groups) is not np.ndarray:
        (groups,) = compute_together(groups=groups)
        check_aligned(x=x, groups=groups)
    ranks = rank_labels(groups, "groups")
    is_array = type(x) is np.ndarray and x.ndim
    size = len(x if is_array else next(iter(split_columns(x, "x")[0].values()), ranks))
    if len(ranks) != size:
        raise ValueError(f"x has {size} rows but groups has {len(ranks)}; the lengths must match")
    return ranks, None


def omit_incomplete_rows(y: Any, *options: Floats | None) -> Any:
    """Return `y`, with NaN in each row where one of the `options` is missing."""
    is_missing = np.isnan([values for values in options if values is not None]).any(axis=0)
    if not is_missing.any():
        return y
    return np.where(is_missing, np.nan, read_vector(y, "y", len(is_missing)))


def select_sample_rows(values: Floats, sample: Sample, option: str) -> Floats:
    """Return an option's `values` at the rows of `sample`. Raise ValueError if one is missing."""
    indices = sample.input_indices
    takes_part = indices is None or np.isin(np.arange(len(values)), indices)
    check_no_missing(option, np.isnan(values) & takes_part)
    return values if indices is None else values[indices]
