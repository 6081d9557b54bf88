"""A fit's columns and rows in a file, where they are in the user's units."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._data.curves import MAX_ABS_Y
from .._data.limits import check_weight_ratio
from .._data.periodic import round_to_grid
from .._data.sample import Sample, ZeroWeightRows
from .._data.standardise import scale_single_curve
from .._data.times import CALENDAR_DAYS, NAIVE, ZONED
from .._data.units import Axis, Predictors, ceil_power_of_two
from .._data.zones import Zone, load_zone
from .._runtime.jit import Floats
from .archive import Archive, Contents
from .header import MAX_FLOAT, MIN_POSITIVE, Flag, Integer, List, Number, Text, require
from .names import decode_names, encode_names
from .schema import Array, Field, ListOf, Record, Values, read_fields, write_fields

_COLUMN_TYPES = {"f": "numbers", "M": "datetimes", "m": "timedeltas", "U": "labels"}
_AXIS_KINDS = {column_type: kind for kind, column_type in _COLUMN_TYPES.items()}


class _Labels(List):
    """Distinct column names or levels, of any type that `names` can encode."""

    def encode(self, value: Any) -> list[Any]:
        return encode_names(value)

    def decode(self, value: Any, path: str) -> tuple[Hashable, ...]:
        return decode_names(super().decode(value, path), path.rpartition(".")[2])


class ZoneName(Text):
    """A time zone, as its IANA name or its fixed offset."""

    def encode(self, value: Zone) -> str:
        if not isinstance(value, str):
            raise TypeError(
                f"a file cannot hold the time zone {value!r}, which has no IANA name; "
                "convert x to a zone from zoneinfo, and fit again"
            )
        return value

    def decode(self, value: Any, path: str) -> str:
        load_zone(super().decode(value, path))
        return value


def _holds_labels(column: Values) -> bool:
    return column["holds"] == "labels"


def _get_origin_type(column: Values) -> Integer:
    return Integer(-(2**63), 2**64 - 1 if column["holds"] == "numbers" else 2**63 - 1)


def _get_row_index_type(dimension: str, values: Values) -> Array:
    return Array(dimension, minimum=0, maximum=values["input_rows"] - 1, integer=True)


def _has_zero_weight_rows(values: Values) -> bool:
    return values["idle_rows"] is not None


def _to_user_units(x: Floats, sample: Sample) -> Floats:
    """Units are powers of two, so this conversion is exact."""
    return x * [axis.unit for axis in sample.predictors.axes]


def _get_weights(sample: Sample) -> Floats | None:
    weights = sample.w * sample.w_unit
    return weights if (weights != 1).any() else None


_COLUMN = Record(
    Field("holds", Text(_AXIS_KINDS), lambda axis: _COLUMN_TYPES[axis.kind]),
    Field("origin", _get_origin_type, when=lambda v: not _holds_labels(v), default=0),
    Field(
        "clock",
        Text((NAIVE, ZONED, *CALENDAR_DAYS)),
        "calendar",
        when=lambda v: v["holds"] == "datetimes",
        default=NAIVE,
    ),
    Field(
        "wall_clock_zone", ZoneName(), when=lambda v: v["clock"] == ZONED, nullable=True, since=2
    ),
    Field("levels", _Labels(), when=_holds_labels, default=()),
    Field("takes_new_levels", Flag(), "allows_new_levels", when=_holds_labels, default=False),
    Field("version_1_times", Flag(), "has_version_1_times", since=2, default=True),
)
_PREDICTOR_FIELDS = (
    Field("names", _Labels(), nullable=True),
    Field("columns", ListOf(_COLUMN), "axes"),
)
# Every file has these fields of its `Sample`, whether or not it stores the rows.
SAMPLE_SUMMARY_FIELDS = (
    Field("x_name", Text(), lambda sample: sample.x_name or None, nullable=True),
    Field("y_name", Text(), lambda sample: sample.y_name or None, nullable=True),
    Field("y_origin", Number(), "y_offset"),
    Field("input_rows", Integer(2), "input_size"),
)
# There are d columns, n rows of positive weight and m rows of zero weight.
_SAMPLE_FIELDS = (
    *SAMPLE_SUMMARY_FIELDS,
    Field("x", Array("n", "d"), lambda sample: _to_user_units(sample.x, sample)),
    Field("y", Array("n")),
    Field("weights", Array("n", minimum=MIN_POSITIVE), _get_weights, optional=True),
    Field("rows", lambda v: _get_row_index_type("n", v), "input_indices", optional=True),
    Field(
        "idle_rows",
        lambda v: _get_row_index_type("m", v),
        lambda sample: sample.zero_weight and sample.zero_weight.input_indices,
        when=lambda v: v["rows"] is not None,
        optional=True,
    ),
    Field(
        "idle_x",
        Array("m", "d", minimum=-MAX_FLOAT, maximum=MAX_FLOAT, finite=False),
        lambda sample: _to_user_units(sample.zero_weight.x, sample),
        when=_has_zero_weight_rows,
    ),
    Field(
        "idle_y",
        Array("m", minimum=-MAX_FLOAT, maximum=MAX_FLOAT, finite=False),
        "zero_weight.y",
        when=_has_zero_weight_rows,
    ),
)


def serialise_columns(predictors: Predictors) -> Contents:
    """Serialise the names and types of the columns."""
    return write_fields(_PREDICTOR_FIELDS, predictors)


def read_columns(archive: Archive) -> Predictors:
    """Read the names and types of the columns, with units of 1 and no period."""
    values = read_fields(_PREDICTOR_FIELDS, archive)
    axes, names = tuple(map(_make_axis, values["columns"])), values["names"]
    require(axes, "header.columns is empty")
    require(names is None or len(names) == len(axes), "header.names needs one name per column")
    return Predictors(axes, names)


def _make_axis(column: Values) -> Axis:
    require(column["levels"] or not _holds_labels(column), "a column of labels has no levels")
    return Axis(
        _AXIS_KINDS[column["holds"]],
        column["origin"],
        levels=column["levels"],
        calendar=column["clock"],
        allows_new_levels=column["takes_new_levels"],
        has_version_1_times=column["version_1_times"],
        wall_clock_zone=column["wall_clock_zone"],
    )


def serialise_sample(sample: Sample) -> Contents:
    """Serialise the columns and the rows."""
    return serialise_columns(sample.predictors) | write_fields(_SAMPLE_FIELDS, sample)


def load_sample(archive: Archive) -> Sample:
    """Read the columns and the rows, with x and the weights in units of 1."""
    predictors = read_columns(archive)
    values = read_fields(_SAMPLE_FIELDS, archive, d=len(predictors.axes))
    row_count, input_size = values["n"], values["input_rows"]
    require(2 <= row_count <= input_size, f"x has {row_count} rows, but input_rows is {input_size}")
    archive.reserve_bytes(8 * (input_size - row_count))  # Per-row results include the omitted rows.
    _check_row_indices(values)
    _check_level_codes(values["x"], predictors)
    weights = np.ones(row_count) if values["weights"] is None else values["weights"]
    check_weight_ratio(weights, np.array([0, row_count]))
    zero_weight = None
    if _has_zero_weight_rows(values):
        zero_weight = ZeroWeightRows(values["idle_rows"], values["idle_x"], values["idle_y"])
        _check_level_codes(zero_weight.x, predictors)
    return Sample(
        x=values["x"],
        y=values["y"],
        w=weights,
        predictors=predictors,
        input_size=input_size,
        input_indices=values["rows"],
        zero_weight=zero_weight,
        x_name=values["x_name"],
        y_name=values["y_name"],
        y_offset=values["y_origin"],
    )


def _check_row_indices(values: Values) -> None:
    """Check that the indices are distinct, in memory that does not grow with "input_rows"."""
    if values["rows"] is None:
        require(values["n"] == values["input_rows"], "it omits rows, but lacks the array rows")
        return
    indices = np.concatenate([values[k] for k in ("rows", "idle_rows") if values[k] is not None])
    indices.sort()
    require((indices[1:] > indices[:-1]).all(), "two rows have the same index in the input")


def _check_level_codes(x: Floats, predictors: Predictors) -> None:
    for axis, codes in zip(predictors.axes, x.T, strict=True):
        if axis.levels:
            is_invalid = (codes < 0) | (codes >= len(axis.levels)) | (np.floor(codes) < codes)
            require(not is_invalid.any(), "x has a label that is not among its column's levels")


def standardise_loaded_sample(sample: Sample, period: float | None, period_start: float) -> Sample:
    """Convert a smoother's loaded sample to internal units. Its rows must be sorted already."""
    axes, x = sample.predictors.axes, sample.x
    require(not any(axis.levels for axis in axes), "a smoother has a column of labels")
    require((x[1:, 0] >= x[:-1, 0]).all(), "x does not ascend")
    max_abs_y = np.abs(sample.y).max()
    is_y_in_range = not max_abs_y or 1 / MAX_ABS_Y <= max_abs_y <= MAX_ABS_Y
    require(is_y_in_range, "y has squares beyond a double")
    if period:
        x = _round_phases(x, period)
        axes = (axes[0]._replace(period=period, period_start=period_start),)
    x, weights = x.copy(), sample.w.copy()
    curve = sample._replace(x=x, w=weights).curves
    predictors, units = scale_single_curve(curve, sample.predictors._replace(axes=axes))
    require(weights.all(), "weights has a ratio beyond a double")
    zero_weight = sample.zero_weight
    if zero_weight is not None:
        x_units = [axis.unit for axis in predictors.axes]
        zero_weight = zero_weight._replace(x=zero_weight.x / x_units)
        require(not np.isinf(zero_weight.x).any(), "idle_x is too far from x")
    return sample._replace(
        x=x, w=weights, w_unit=units.w, predictors=predictors, zero_weight=zero_weight
    )


def _round_phases(x: Floats, period: float) -> Floats:
    """Round ascending phases to the grid of `_data.periodic`.

    Off that grid, two distinct phases could become equal when a period is added to both.
    """
    unit = ceil_power_of_two(period)
    require(0 <= x[0, 0] <= x[-1, 0] <= 2 * unit, "x holds values that are not phases")
    phases, scaled_period = round_to_grid(x / unit), round_to_grid(period / unit)
    first, last = phases[0, 0], phases[-1, 0]
    require(first < scaled_period and last - first < scaled_period, "x spans more than its period")
    return phases * unit
