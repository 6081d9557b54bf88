"""Read the partitions of a Dask collection as if they were one table in memory.

Each partition goes through the shared input layer alone. The schema pass merges what the partitions
hold: the levels, the origins of times, and the units of y and of the weights. Later passes encode
each partition in those common units. If the table is small, that pass also gathers the inputs.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.columns import split_columns
from ..._data.labels import factorise_labels, rank_labels
from ..._data.levels import Levels
from ..._data.libraries import is_dask
from ..._data.limits import check_weight_ratio
from ..._data.partitions import Inputs, concatenate_inputs, make_empty_partition, partition_by_rows
from ..._data.sample import Sample, check_row_count, read_predictors, read_vector
from ..._data.units import Axis
from ..._data.zones import merge_zones
from ..design import MAX_COEFFICIENTS, MAX_CROSS_BLOCK_SIZE
from ..families import Family, Observations
from ..families.response import ResponseSummary
from ..fitting.series import Layout
from ..rows import table as row_table
from ..rows.partitions import Partition, PartitionedTable
from ..rows.sampling import sample_with_ties
from ..rows.table import RowTable
from ..terms import Term
from .layout import find_layout_positions, make_time_layout
from .missing import check_observed, impute_range_sample, impute_rows, plan_imputation
from .partition_reader import PartitionEncoder, PartitionReader, drop_unread_columns
from .reading import (
    ColumnMask,
    centre_response,
    is_frequency_table,
    resolve_term_columns,
    specialise_family,
    summarise_response,
)

# A shuffle gives one task all the rows of a group. It needs about 2 GB for this many.
_MAX_GROUP_SIZE = 10_000_000


class PartitionedData(NamedTuple):
    """A table that is too large to gather, in internal units."""

    sample: Sample  # Its two rows hold each column's range.
    rows: RowTable
    terms: Sequence[Term]  # with columns by position
    used_columns: ColumnMask
    family: Family  # specialised to y
    layout: Layout


class _ColumnSchema(NamedTuple):
    """The type and range of one column, over one or more partitions."""

    axis: Axis
    categories: Levels  # A categorical's declared levels, which order those that occur.
    minimum: float  # The minimum and maximum are relative to the origin of `axis`.
    maximum: float


class _Schema(NamedTuple):
    """What one or more partitions hold."""

    row_counts: tuple[int, ...]  # The number of rows that take part, in each partition.
    input_size: int
    template: Sample  # It has the names of the columns and of y, and no rows.
    # The predictors are followed by any time and groups. None has only missing values.
    columns: tuple[_ColumnSchema | None, ...]
    names: tuple[str, ...]  # of the `columns`
    response: ResponseSummary | None
    y_centres: tuple[float, ...]  # One for each partition that has rows.
    weight_exponents: Counter[int]  # The number of weights with each binary exponent.
    group_count: int  # A group counts once for each partition that it has rows in.
    inputs: tuple[Inputs, ...]  # Those of each partition; empty if they are too many to gather.


class _EmptySchema(NamedTuple):
    """One or more partitions with no input rows."""

    row_counts: tuple[int, ...]


def read_partitions(
    inputs: dict[str, Any],
    time_column: Any,
    nan_policy: str,
    terms: Sequence[Term],
    family: Family,
    *,
    has_frequencies: bool,
) -> PartitionedData | dict[str, Any]:
    """Run the schema pass over `inputs`: a Dask x, and y, weights, offset and groups by name.

    If the table is small, return those inputs in memory instead.
    """
    empty_x = make_empty_partition(partition_by_rows(inputs["x"], "x"))
    positions = find_layout_positions(empty_x, time_column, inputs["groups"])
    terms, used = resolve_term_columns(empty_x, terms)
    used = used if terms else positions.default_columns
    named = {"time_column": positions.time, "groups": positions.groups}
    named_positions = {name: j for name, j in named.items() if j is not None}
    reader = PartitionReader(terms, used, nan_policy, family, named_positions)
    x, reader = drop_unread_columns(inputs["x"], reader)
    labels = None if positions.groups is not None else _encode_labels(inputs["groups"])
    table = PartitionedTable.from_inputs(**inputs | {"x": x, "groups": labels})
    limit = row_table.MAX_GATHERED_ROWS
    schema = table.reduce(_infer_schema, reader, limit, merge=partial(_merge_schemas, limit))
    check_row_count(sum(schema.row_counts))
    assert isinstance(schema, _Schema)
    if schema.inputs:
        gathered = inputs | concatenate_inputs(schema.inputs)
        if x is not inputs["x"]:  # The options and the terms refer to the original positions.
            gathered["x"] = gathered["x"].reindex(columns=empty_x.columns)
        return gathered

    check_observed(schema.columns, schema.names)
    pairs = zip(schema.columns, schema.names, strict=True)
    columns = [_sort_levels(column, name) for column, name in pairs if column]
    sample, rows, family = _encode_table(
        table, reader, schema, columns, has_frequencies=has_frequencies
    )
    layout = Layout()
    if time_column is not None:
        time = columns[sample.x.shape[1]]
        layout = make_time_layout(time.minimum, time.maximum, positions.time, used)
    if inputs["groups"] is not None:
        layout = _describe_groups(layout, rows, len(columns[-1].axis.levels), schema)
    if nan_policy == "indicator":
        predictors = plan_imputation(rows, sample)
        sample = impute_range_sample(sample, predictors)
        rows = rows.map(impute_rows, predictors.axes)
    return PartitionedData(sample, rows, terms, used, family, layout)


def _encode_table(
    table: PartitionedTable,
    reader: PartitionReader,
    schema: _Schema,
    columns: Sequence[_ColumnSchema],
    *,
    has_frequencies: bool,
) -> tuple[Sample, RowTable, Family]:
    """Return the columns' ranges and the rows in common units, and the family that y allows."""
    y_offset = statistics.median_low(schema.y_centres)
    encoder = PartitionEncoder.from_axes(reader, [column.axis for column in columns], y_offset)
    table = table.with_row_counts(schema.row_counts)
    response, max_weight = schema.response, _estimate_max_weight(schema.weight_exponents)
    if response and response.is_binary and not (response.is_unweighted or has_frequencies):
        tied = sample_with_ties(table.map(encoder.encode_partition, 1.0))
        has_frequencies = is_frequency_table(schema.template._replace(x=tied.x, y=tied.y), response)
    family, w_unit = specialise_family(
        reader.family, response, max_weight, has_frequencies=has_frequencies
    )
    sample = _make_range_sample(schema, columns[: len(schema.template.predictors.axes)])
    sample = sample._replace(y_offset=y_offset, w_unit=w_unit)
    return sample, table.map(encoder.encode_partition, w_unit), family


def _encode_labels(groups: Any) -> Any:
    """Return labels that are in memory as numbers, which can be split like any other vector."""
    if groups is None or is_dask(groups):
        return groups
    codes = rank_labels(groups, "groups")
    return np.where(codes < 0, np.nan, codes)


def _describe_groups(layout: Layout, rows: RowTable, count: int, schema: _Schema) -> Layout:
    """Add the groups to `layout`. Raise ValueError if one is too large for a shuffle."""
    is_split = 1 < count < schema.group_count
    max_size = max(_MAX_GROUP_SIZE, *schema.row_counts)
    if (
        is_split
        and rows.row_count > max_size
        and (size := rows.reduce(_count_group_rows, count).max()) > max_size
    ):
        raise ValueError(
            f"groups has a label with {size:,} rows, but one task must hold all the rows of a "
            f"group, and the limit is {max_size:,}; pass smaller groups, or fit the labels with a "
            "factor or a random term"
        )
    return layout._replace(group_count=count, has_split_groups=is_split)


def _count_group_rows(rows: Observations, group_count: int) -> np.ndarray:
    assert rows.group is not None
    return np.bincount(rows.group.astype(np.int64), minlength=group_count)


# The schema of one partition.


def _infer_schema(
    partition: Partition, reader: PartitionReader, max_gathered_rows: int
) -> _Schema | _EmptySchema:
    inputs = partition.inputs
    try:
        if not len(inputs["x"]):
            for name in inputs.keys() - {"x"}:
                read_vector(np.empty(len(inputs[name])), name, 0)  # This compares the lengths.
            return _EmptySchema((0,))
        (x, sample), options, _ = reader.read_inputs(inputs)
        response = summarise_response(sample, reader.family)
        y_centres = (centre_response(sample.y.copy(), reader.family),) if len(sample.y) else ()
    except (TypeError, ValueError) as error:
        message = f"in partition {partition.number}, whose rows count from 0: {error}"
        raise type(error)(message) from error
    empty = np.empty(0)
    exponents, counts = np.unique(np.frexp(sample.w)[1], return_counts=True)
    columns, names = _infer_columns(x, sample), sample.column_names
    if options is not None:
        columns, names = columns + _infer_columns(*options), (*names, *options.source)
    return _Schema(
        row_counts=(len(sample.y),),
        input_size=sample.input_size,
        template=sample._replace(x=empty, y=empty, w=empty, input_indices=None, zero_weight=None),
        columns=columns,
        names=names,
        response=response,
        y_centres=y_centres,
        weight_exponents=Counter(dict(zip(exponents, counts, strict=True))),
        group_count=0 if options is None else len(options.sample.predictors.axes[-1].levels),
        inputs=(inputs,) if sample.input_size <= max_gathered_rows else (),
    )


def _infer_columns(x: Any, sample: Sample) -> tuple[_ColumnSchema | None, ...]:
    # If no row takes part, the input rows still show which columns have a type.
    encoded = sample.x if len(sample.y) else read_predictors(x, ())[0]
    columns: list[_ColumnSchema | None] = []
    for j, source in enumerate(split_columns(x, "x")[0].values()):
        if np.isnan(encoded[:, j]).all():
            columns.append(None)
            continue
        axis, values = sample.predictors.axes[j], sample.x[:, j]
        values = values[~np.isnan(values)]
        minimum, maximum = values.min(initial=np.inf), values.max(initial=-np.inf)
        columns.append(_ColumnSchema(axis, _get_categories(source), minimum, maximum))
    return tuple(columns)


def _get_categories(column: Any) -> Levels:
    """Return all the declared levels of a pandas categorical, and none for any other column."""
    if not hasattr(column, "cat"):
        return ()
    codes = np.arange(len(column.cat.categories))
    return factorise_labels(type(column.array).from_codes(codes, dtype=column.dtype), "x")[1]


# Merging the schemas of partitions.


def _merge_schemas(
    max_gathered_rows: int, first: _Schema | _EmptySchema, second: _Schema | _EmptySchema
) -> _Schema | _EmptySchema:
    row_counts = first.row_counts + second.row_counts
    if isinstance(first, _EmptySchema):
        return second._replace(row_counts=row_counts)
    if isinstance(second, _EmptySchema):
        return first._replace(row_counts=row_counts)
    names, input_size = first.names, first.input_size + second.input_size
    return _Schema(
        row_counts=row_counts,
        input_size=input_size,
        template=first.template,
        columns=tuple(map(_merge_columns, first.columns, second.columns, names, strict=True)),
        names=names,
        response=first.response
        and second.response
        and first.response.merge_summary(second.response),
        y_centres=first.y_centres + second.y_centres,
        weight_exponents=first.weight_exponents + second.weight_exponents,
        group_count=first.group_count + second.group_count,
        inputs=first.inputs + second.inputs if input_size <= max_gathered_rows else (),
    )


def _merge_levels(first: Levels, second: Levels) -> Levels:
    return tuple(dict.fromkeys(first + second))


def _merge_columns(
    first: _ColumnSchema | None, second: _ColumnSchema | None, name: str
) -> _ColumnSchema | None:
    if first is None or second is None:
        return first or second
    axis = first.axis
    if (axis.kind, axis.calendar) != (second.axis.kind, second.axis.calendar):
        raise TypeError(f"{name} is of different types in different partitions; give it one type")
    levels = _merge_levels(axis.levels, second.axis.levels)
    max_level_count = MAX_CROSS_BLOCK_SIZE if axis.allows_new_levels else MAX_COEFFICIENTS**2
    if len(levels) > max_level_count:
        raise ValueError(
            f"{name} has over {max_level_count:,} levels, which is past the limit of any term"
        )
    zones = merge_zones(axis.zones + second.axis.zones)
    origin = min(axis.origin, second.axis.origin)
    return _ColumnSchema(
        axis._replace(origin=origin, levels=levels, zones=zones),
        _merge_levels(first.categories, second.categories),
        min(column.minimum + (column.axis.origin - origin) for column in (first, second)),
        max(column.maximum + (column.axis.origin - origin) for column in (first, second)),
    )


# The units of the full table.


def _make_range_sample(schema: _Schema, columns: Sequence[_ColumnSchema]) -> Sample:
    """Return a sample whose rows are the minima and maxima of the predictors' `columns`."""
    template = schema.template
    return template._replace(
        x=np.array([[c.minimum for c in columns], [c.maximum for c in columns]]),
        y=np.zeros(2),
        w=np.ones(2),
        predictors=template.predictors._replace(axes=tuple(column.axis for column in columns)),
        input_size=schema.input_size,
    )


def _sort_levels(column: _ColumnSchema, name: str) -> _ColumnSchema:
    """Put a column's levels, if it has any, in the order that they would have in memory."""
    if column.axis.kind != "U":
        return column
    if column.categories:
        observed = set(column.axis.levels)
        levels = tuple(level for level in column.categories if level in observed)
    else:
        levels = factorise_labels(np.fromiter(column.axis.levels, object), name)[1]
    return _ColumnSchema(column.axis._replace(levels=levels), (), 0.0, len(levels) - 1.0)


def _estimate_max_weight(weight_exponents: Counter[int]) -> float:
    """Return the largest weight, rounded down to a power of two; raise if it dwarfs the median."""
    exponents, counts = np.array(sorted(weight_exponents.items())).T
    upper_half = np.ldexp(0.5, exponents[2 * counts.cumsum() >= counts.sum()])
    # These weights have the median and the maximum of the table's, each to a power of two.
    weights = np.append(np.full(len(upper_half), upper_half[0]), upper_half)
    check_weight_ratio(weights, np.array([0, len(weights)]))
    return upper_half[-1]
