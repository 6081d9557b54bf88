"""Read all that `additive_model` is given about the rows, in memory or on Dask."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._data.alignment import check_aligned
from ..._data.libraries import is_dask
from ..._data.sample import Sample
from ..._runtime.jit import Floats
from ..families import Family
from ..fitting.series import Layout
from ..rows.table import InMemoryTable, RowTable
from ..terms import Term
from .layout import read_layout_columns
from .missing import impute_sample, plan_imputation
from .reading import (
    ColumnMask,
    copy_in_internal_units,
    is_frequency_table,
    make_observations,
    read_rows,
    resolve_term_columns,
    select_used_columns,
    specialise_family,
    split_table,
    summarise_response,
)
from .schema import PartitionedData, read_partitions


class ModelData(NamedTuple):
    """The inputs, in internal units."""

    sample: Sample  # With Dask, this holds only each column's range.
    rows: RowTable
    offsets: Floats | None  # one per input row, if the rows are in memory
    terms: Sequence[Term]  # with columns by position; empty for the default terms
    used_columns: ColumnMask
    family: Family  # specialised to y
    layout: Layout


def read_data(
    x: Any,
    vectors: dict[str, Any],
    time_column: Any,
    groups: Any,
    nan_policy: str,
    terms: Sequence[Term],
    family: Family,
    *,
    has_frequencies: bool,
) -> ModelData:
    """Read `x` and the `vectors`, which are y, the weights and the offset, in that order."""
    if is_dask(x):
        inputs = {"x": x, **vectors, "groups": groups}
        result = read_partitions(
            inputs, time_column, nan_policy, terms, family, has_frequencies=has_frequencies
        )
        if isinstance(result, PartitionedData):
            return ModelData(result.sample, result.rows, None, *result[2:])
        x, groups, vectors = result.pop("x"), result.pop("groups"), result
    check_aligned(x=x, **vectors)
    y, weights, offset = vectors.values()
    layout_columns = read_layout_columns(x, time_column, groups)
    x = split_table(x)
    terms, used_columns = resolve_term_columns(x, terms)
    used_columns = used_columns if terms else layout_columns.default_columns
    x = select_used_columns(x, used_columns)
    complete_y = y if nan_policy == "raise" else layout_columns.omit_missing(y)
    sample, offsets = read_rows(x, complete_y, weights, offset, nan_policy, terms)
    if complete_y is not y:
        sample = sample._replace(y_name=getattr(y, "name", None))
    if nan_policy == "indicator":
        predictors = plan_imputation(InMemoryTable(make_observations(sample, None)), sample)
        sample = impute_sample(sample, predictors)
    response = summarise_response(sample, family)
    has_frequencies = has_frequencies or is_frequency_table(sample, response)
    family, w_unit = specialise_family(
        family, response, sample.w.max(), has_frequencies=has_frequencies
    )
    sample = copy_in_internal_units(sample, family, w_unit)
    rows, layout = layout_columns.annotate_rows(
        make_observations(sample, offsets), sample, used_columns
    )
    return ModelData(sample, InMemoryTable(rows), offsets, terms, used_columns, family, layout)
