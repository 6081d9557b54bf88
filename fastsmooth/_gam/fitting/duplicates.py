"""Rows that repeat an observation: duplicates, as a join or a bootstrap makes, and clusters.

Such rows agree exactly, which REML would mistake for signal. So the model is fitted to one row of
each set. The test that tells duplicates from chance ties is the one that the smoothers use.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.curves import Curves
from ..._data.statistics import compute_statistics
from ..._runtime.jit import Floats, Ints
from ..families import Family, Observations
from ..rows.histograms import ColumnValues
from ..rows.sampling import (
    TIE_SAMPLE_SIZE,
    compute_shuffle_keys,
    find_lowest_hashes,
    hash_rows,
    list_key_columns,
    sample_with_ties,
)
from ..rows.table import RowTable

_COUNT_TOLERANCE = 0.05  # This is about 3 standard errors of a row count from a sample.
# Fewer sets than this may be the cells of a designed experiment, or the values of a count.
_MIN_SET_COUNT = 20
_MIN_MERGED_ROW_COUNT = 7  # On fewer rows, REML takes even an exact parabola for noise.
# A table is repeated k times if k divides the size of this fraction of its sets of equal rows. One
# row more or fewer then changes nothing, and a rare outcome in a balanced design does not pass.
_MIN_DIVISIBLE_FRACTION = 0.98
# A column identifies a cluster if y varies in at most this fraction of its ties. One such column
# may be a lookup table for y: merging on it raised the held-out error of six real tables.
_MAX_MIXED_FRACTION = 0.1
_MIN_CLUSTER_COLUMN_COUNT = 2


class MergedRows(NamedTuple):
    rows: Observations
    indices: Ints  # of each original row in `rows`


def merge_duplicates(rows: Observations, family: Family) -> MergedRows | None:
    """Merge the rows that repeat an observation. Return None if none do, beyond chance."""
    columns = list_key_columns(rows)
    tied = _sample_tied_rows(columns)
    if tied.size and (copy_count := _count_copies(rows, columns, tied)) > 1:
        merged = _merge_copies(rows, columns, copy_count)
        # The single rows are examined as they would have been without their copies.
        again = merge_duplicates(merged.rows, family)
        return merged if again is None else again._replace(indices=again.indices[merged.indices])
    if shared := _find_cluster_columns(rows):
        return _merge_rows(rows, _list_cluster_keys(shared, rows), None)
    if not (tied.size and _has_duplicates(rows, columns, tied)):
        return None
    merged = _merge_rows(rows, [*columns, rows.y], rows.w)
    if family.is_discrete:  # Equal counts may be separate events, and their weights are absolute.
        return merged
    weights = merged.rows.w * (len(merged.rows.y) / len(rows.y))
    return merged._replace(rows=merged.rows._replace(w=weights))


def may_repeat_rows(values: ColumnValues, column_count: int) -> bool:
    """Duplicate rows tie in every column, and the rows of a cluster in several."""
    tied_count = sum(map(values.has_ties, range(column_count)))
    return tied_count >= min(column_count, _MIN_CLUSTER_COLUMN_COUNT)


def merge_partitioned_duplicates(table: RowTable, family: Family) -> RowTable | None:
    """Merge each partition's duplicates, after a shuffle if rows repeat between partitions.

    A sample by hash holds every copy of its rows, and so shows how many rows should be left.
    Return None if no rows repeat, beyond chance.
    """
    sample = sample_with_ties(table)
    if shared := _find_cluster_columns(sample):
        local = table.shuffle_rows(partial(_hash_clusters, shared)).map(_merge_clusters, shared)
        return local.with_observation_count(local.reduce(_count_rows)).gather_if_small()
    if (merged := merge_duplicates(sample, family)) is None:
        return None
    expected_count = table.row_count * len(merged.rows.y) / len(sample.y)
    local = table.map(_merge_partition, family)
    if (count := local.reduce(_count_rows)) > (1 + _COUNT_TOLERANCE) * expected_count:
        local = table.shuffle_rows(_hash_key_columns).map(_merge_partition, family)
        count = local.reduce(_count_rows)
    factor = 1.0 if family.is_discrete else count / table.row_count
    return local.map(_scale_weights, factor).with_observation_count(count).gather_if_small()


def _hash_key_columns(rows: Observations) -> np.ndarray:
    return compute_shuffle_keys(list_key_columns(rows))


def _list_cluster_keys(columns: list[int], rows: Observations) -> list[Floats]:
    return [*(rows.x[:, j] for j in columns), rows.y]


def _hash_clusters(columns: list[int], rows: Observations) -> np.ndarray:
    return compute_shuffle_keys(_list_cluster_keys(columns, rows))


def _merge_clusters(rows: Observations, columns: list[int]) -> Observations:
    return _merge_rows(rows, _list_cluster_keys(columns, rows), None).rows


def _merge_partition(rows: Observations, family: Family) -> Observations:
    """Merge the duplicates. Relative weights keep their sum, for the whole table to scale."""
    if (merged := merge_duplicates(rows, family)) is None:
        return rows
    factor = 1.0 if family.is_discrete else rows.w.sum() / merged.rows.w.sum()
    return _scale_weights(merged.rows, factor)


def _scale_weights(rows: Observations, factor: float) -> Observations:
    return rows._replace(w=factor * rows.w)


def _count_rows(rows: Observations) -> int:
    return len(rows.y)


def _merge_copies(rows: Observations, columns: list[Floats], copy_count: int) -> MergedRows:
    """Merge each `copy_count` equal rows, which leaves the rows that were equal by chance apart."""
    sets = _rank_rows([*columns, rows.y, rows.w])
    order, ranks = sets.argsort(), np.empty(len(sets), np.int64)
    ranks[order] = np.arange(len(sets)) - sets[order].searchsorted(sets[order])
    return _merge_rows(rows, [sets, ranks // copy_count], rows.w / copy_count)


def _merge_rows(rows: Observations, keys: list[np.ndarray], weights: Floats | None) -> MergedRows:
    """Keep one row for each value of the `keys`, with the sum of `weights` or else the mean w."""
    indices = _rank_rows(keys)
    sizes = np.bincount(indices)
    # The choice within a set depends on its size and index, and not on the order of its rows.
    order = np.lexsort((*rows.x.T, indices))
    kept = order[sizes.cumsum() - 1 - np.arange(len(sizes)) % sizes]
    w = np.bincount(indices, rows.w) / sizes if weights is None else np.bincount(indices, weights)
    merged = rows.select_rows(kept)._replace(w=w.astype(np.float64, copy=False))
    return MergedRows(merged, indices)


def _count_copies(rows: Observations, columns: list[Floats], sampled: Ints) -> int:
    """Return the number of times that the whole table is repeated."""
    hashes = np.sort(hash_rows([column[sampled] for column in (*columns, rows.y, rows.w)]))
    sizes = np.sort(np.diff(np.flatnonzero(hashes[1:] != hashes[:-1]), prepend=-1))
    if len(sizes) < _MIN_SET_COUNT:
        return 1
    count = int(sizes[int((1 - _MIN_DIVISIBLE_FRACTION) * len(sizes))])
    return count if count > 1 and np.mean(sizes % count == 0) >= _MIN_DIVISIBLE_FRACTION else 1


def _find_cluster_columns(rows: Observations) -> list[int]:
    """Return the columns that describe a cluster, as y does: rows that share one also share y.

    Return none unless there are several, and another column describes the row.
    """
    x, y, column_count = rows.x, rows.y, rows.x.shape[1] + (rows.offset is not None)
    if rows.time is not None or rows.group is not None or column_count <= _MIN_CLUSTER_COLUMN_COUNT:
        return []
    if len(y) > TIE_SAMPLE_SIZE:  # These rows miss the ties of clusters too many to interpolate.
        sampled = np.random.default_rng(0).choice(len(y), TIE_SAMPLE_SIZE, replace=False)
        x, y = x[sampled], y[sampled]
    order = y.argsort()
    is_tied = y[order[1:]] == y[order[:-1]]
    if np.count_nonzero(is_tied[1:] > is_tied[:-1]) < _MIN_SET_COUNT:
        return []
    x, y, columns = x[order], y[order], []
    # To save time, a column is tested only if most neighbours that share y also share it.
    for j in np.flatnonzero(is_tied @ (x[1:] == x[:-1]).astype(float) > is_tied.sum() / 2):
        _, first, indices, sizes = np.unique(x[:, j], True, True, True)
        is_mixed = np.bincount(indices, y != y[first][indices])[sizes > 1] > 0
        if len(is_mixed) >= _MIN_SET_COUNT and is_mixed.mean() <= _MAX_MIXED_FRACTION:
            columns.append(int(j))
    return columns if _MIN_CLUSTER_COLUMN_COUNT <= len(columns) < column_count else []


def _has_duplicates(rows: Observations, columns: list[Floats], sampled: Ints) -> bool:
    """Apply the smoothers' test to the `sampled` rows, with their rank in `columns` as x."""
    ranks = _rank_rows([column[sampled] for column in columns])
    order = sampled[ranks.argsort(kind="stable")]
    x = np.sort(ranks).astype(np.float64)
    curve = Curves(x, rows.y[order], rows.w[order], np.array([0, len(order)]))
    return bool(
        x[-1] + 1 >= _MIN_MERGED_ROW_COUNT and compute_statistics(curve)["has_duplicates"].item()
    )


def _sample_tied_rows(columns: list[Floats]) -> Ints:
    """Sample row indices by hash, which keeps tied rows together. Return none if none are tied."""
    hashes = hash_rows(columns)
    sampled = find_lowest_hashes(hashes)
    has_ties = not np.diff(np.sort(hashes[sampled])).all()
    return sampled if has_ties else sampled[:0]


def _rank_rows(columns: list[np.ndarray]) -> Ints:
    """Return each row's index among the unique rows, in lexicographic order."""
    order = np.lexsort(columns[::-1])
    differs = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.append(0, differs.cumsum())
    return ranks
