"""Read one partition of a Dask collection: alone, and then in the units of the full table."""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..._data.columns import NamedColumns, split_columns
from ..._data.keys import omit_incomplete_rows, select_sample_rows
from ..._data.labels import remap_codes
from ..._data.libraries import is_dask_frame
from ..._data.partitions import Inputs
from ..._data.sample import Sample, find_missing, read_predictors
from ..._data.units import Axis
from ..._runtime.jit import Floats
from ..families import Family, Observations
from ..rows.partitions import Partition
from ..terms import Term
from .reading import (
    ColumnMask,
    make_observations,
    read_rows,
    select_used_columns,
)


class _Columns(NamedTuple):
    """Some of a partition's columns, and their encoding at the rows that take part."""

    source: Any
    sample: Sample


class PartitionReader(NamedTuple):
    """The options with which every partition is read."""

    terms: Sequence[Term]
    used: ColumnMask
    nan_policy: str
    family: Family
    positions: dict[str, int]  # in x, of the columns that `time_column` and `groups` name

    def read_inputs(self, inputs: Inputs) -> tuple[_Columns, _Columns | None, Floats | None]:
        """Return one partition's predictors, its time and groups, and each input row's offset."""
        x, y = select_used_columns(inputs["x"], self.used), inputs["y"]
        others = inputs.get("weights"), inputs.get("offset"), self.nan_policy, self.terms
        if not (options := self._select_options(inputs)):
            sample, offsets = read_rows(x, y, *others, partial=True)
            return _Columns(x, sample), None, offsets
        values, predictors = read_predictors(options, ["groups"])
        find_missing(values[:, 0], "time_column")  # This rejects infinities.
        complete_y = y if self.nan_policy == "raise" else omit_incomplete_rows(y, *values.T)
        sample, offsets = read_rows(x, complete_y, *others, partial=True)
        sample = sample._replace(y_name=getattr(y, "name", None))
        pairs = zip(map(str, options), values.T, strict=True)
        columns: list[Any] = [select_sample_rows(column, sample, name) for name, column in pairs]
        if "groups" in options:  # Only the groups that keep some rows are counted.
            *axes, axis = predictors.axes
            present, columns[-1] = np.unique(columns[-1].astype(np.int64), return_inverse=True)
            levels = tuple(map(axis.levels.__getitem__, present.tolist()))
            axis = axis._replace(levels=levels, allows_new_levels=True)
            predictors = predictors._replace(axes=(*axes, axis))
        encoded = sample._replace(x=np.array(columns, float).T, predictors=predictors)
        return _Columns(x, sample), _Columns(options, encoded), offsets

    def _select_options(self, inputs: Inputs) -> NamedColumns:
        columns = list(split_columns(inputs["x"], "x")[0].values()) if self.positions else []
        options = NamedColumns((name, columns[j]) for name, j in self.positions.items())
        if "groups" in inputs:
            options["groups"] = inputs["groups"]
        return options


def drop_unread_columns(x: Any, reader: PartitionReader) -> tuple[Any, PartitionReader]:
    """Select a dataframe's columns, so that Dask need not load the others."""
    if reader.used is None or not is_dask_frame(x):
        return x, reader
    is_read = [flag or j in reader.positions.values() for j, flag in enumerate(reader.used)]
    used = tuple(compress(reader.used, is_read))
    positions = {name: sum(is_read[:j]) for name, j in reader.positions.items()}
    reader = reader._replace(used=None if all(used) else used, positions=positions)
    return x[list(compress(x.columns, is_read))], reader


class PartitionEncoder(NamedTuple):
    """Reads each partition in the units of the full table."""

    reader: PartitionReader
    axes: tuple[Axis, ...]  # of the predictors, and then of any time and groups
    codes: tuple[dict[Hashable, int], ...]  # of each axis' levels
    y_offset: float

    @classmethod
    def from_axes(
        cls, reader: PartitionReader, axes: Sequence[Axis], y_offset: float
    ) -> PartitionEncoder:
        codes = tuple({level: code for code, level in enumerate(axis.levels)} for axis in axes)
        return cls(reader, tuple(axes), codes, y_offset)

    def encode_partition(self, partition: Partition, w_unit: float) -> Observations:
        predictors, options, offsets = self.reader.read_inputs(partition.inputs)
        sample, x = predictors.sample, self._encode_columns(predictors, 0)
        sample = sample._replace(x=x, y=sample.y - self.y_offset, w=sample.w / w_unit)
        rows = make_observations(sample, offsets)
        if options is None:
            return rows
        values = dict(
            zip(options.source, self._encode_columns(options, x.shape[1]).T.copy(), strict=True)
        )
        return rows._replace(time=values.get("time_column"), group=values.get("groups"))

    def _encode_columns(self, columns: _Columns, start: int) -> Floats:
        """Convert `columns` from a partition's own axes to `axes[start:]`."""
        source, sample = columns
        x = sample.x.copy()
        rows = slice(None) if sample.input_indices is None else sample.input_indices
        for j, own_axis in enumerate(sample.predictors.axes):
            axis, codes = self.axes[start + j], self.codes[start + j]
            if own_axis.levels != axis.levels:
                x[:, j] = remap_codes(x[:, j], [codes[level] for level in own_axis.levels])
            elif own_axis.origin != axis.origin:
                # The column is read again, as a shift would round twice and separate equal times.
                column = list(split_columns(source, "x")[0].values())[j]
                x[:, j] = axis.encode_column(column, "x")[rows]
        return x
