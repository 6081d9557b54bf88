"""Number the groups of a long table, from labels in any container."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._data.codes import count_levels, rank_present
from .._data.columns import get_frame_columns
from .._data.labels import rank_labels
from .._runtime.jit import Ints


class GroupKey(NamedTuple):
    """One column of labels, as the user gave it."""

    name: Hashable
    column: Any


class Groups(NamedTuple):
    """Groups are numbered in the sorted order of their labels."""

    keys: list[GroupKey]
    codes: Ints  # each row's group, or −1 if it lacks a label
    group_count: int


def read_groups(groups: Any, size: int) -> Groups:
    """Read a column of labels, or several: a dataframe, a list of columns or a 2-D array."""
    keys = _split_keys(groups)
    if not keys:
        raise ValueError("groups has no columns; pass one label per row")
    codes = _rank_key(keys[0], size)
    for key in keys[1:]:
        key_codes = _rank_key(key, size)
        combined_codes = codes * (key_codes.max(initial=0) + 1) + key_codes
        codes = rank_present(combined_codes, (codes >= 0) & (key_codes >= 0))
    return Groups(keys, codes, count_levels(codes))


def _rank_key(key: GroupKey, size: int) -> Ints:
    codes = rank_labels(key.column, "groups")
    if len(codes) != size:
        raise ValueError(f"x has {size} rows but groups has {len(codes)}; the lengths must match")
    return codes


def _split_keys(groups: Any) -> list[GroupKey]:
    named_columns = get_frame_columns(groups, "groups")
    if named_columns is not None:
        return [GroupKey(*item) for item in named_columns.items()]
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise TypeError(f"groups must hold one label per row, not {groups!r}; pass the column")
    columns = [groups]
    if isinstance(groups, np.ndarray) and groups.ndim == 2:
        columns = list(groups.T)
    elif isinstance(groups, (list, tuple)) and groups and np.ndim(groups[0]):
        is_list_of_rows = isinstance(groups[0], tuple)
        columns = list(zip(*groups, strict=True) if is_list_of_rows else groups)
    # A list becomes an object array, which keeps each label's own type.
    return [
        GroupKey(
            getattr(c, "name", None), np.array(c, object) if isinstance(c, (list, tuple)) else c
        )
        for c in columns
    ]
