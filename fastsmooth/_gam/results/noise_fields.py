"""An additive model's `NoiseModel` in a file."""

import numpy as np

from ..._storage.header import MIN_POSITIVE, Integer, Number, require
from ..._storage.schema import Array, Field, ListOf, Record, Values
from ..fitting.scale import ScaleCurve, ScaleModel
from .noise import EXTRA_COLUMN_COUNT, NoiseModel
from .shape import QUANTILE_COUNT, Bound, Shape

_MAX_LOG_SCALE = 700.0  # The exponential of a larger number overflows.


def _make_scale_record(name: str, extra_column_count: int) -> Record:
    """Return the record of a `ScaleModel`, whose arrays' names start with `name`."""
    curve = Record(
        Field("column", lambda v: Integer(0, v["d"] + extra_column_count - 1)),
        Field("period", Number(0)),
        Field(f"{name}_knots", Array("scale_knot_count"), "knots"),
        Field(f"{name}_values", Array("scale_knot_count"), "values"),
    )
    return Record(Field("intercept", Number()), Field("curves", ListOf(curve)))


_SHAPE = Record(
    Field("weight", Number(0, 1)),
    Field("max_score", Number(MIN_POSITIVE, 40)),
    Field("residual_quantiles", Array(QUANTILE_COUNT), "quantiles"),
)
_BOUND = Record(Field("value", Number()), Field("max_mean", Number(), nullable=True))
NOISE_RECORD = Record(
    Field("variance_ratio", _make_scale_record("variance", EXTRA_COLUMN_COUNT)),
    Field("inverse_weight", _make_scale_record("weight", 0)),
    Field("shape", _SHAPE, nullable=True),
    Field("lower_bound", _BOUND, nullable=True),
    Field("upper_bound", _BOUND, nullable=True),
)


def _read_scale_model(record: Values, name: str) -> ScaleModel:
    curves = tuple(
        ScaleCurve(c["column"], c["period"], c[f"{name}_knots"], c[f"{name}_values"])
        for c in record["curves"]
    )
    for curve in curves:
        is_ascending = len(curve.knots) > 1 and (curve.knots[1:] > curve.knots[:-1]).all()
        require(is_ascending, f"{name}_knots must be 2 or more ascending values")
    max_log = abs(record["intercept"]) + sum(float(abs(c.values).max()) for c in curves)
    require(max_log <= _MAX_LOG_SCALE, f"{name}_values and their intercept reach {max_log:.3g}")
    return ScaleModel(record["intercept"], curves)


def read_noise(record: Values | None, *, allows_shape: bool) -> NoiseModel:
    """Return the noise that a `NOISE_RECORD` describes. A file of format version 1 has None."""
    if record is None:
        return NoiseModel()
    shape = None
    if (values := record["shape"]) is not None:
        require(allows_shape, "shape must be null for its family and variance")
        shape = Shape(values["weight"], values["max_score"], values["residual_quantiles"])
        is_sorted = np.all(shape.quantiles[1:] >= shape.quantiles[:-1])
        require(is_sorted, "residual_quantiles do not ascend")
    lower, upper = (
        bound and Bound(bound["value"], bound["max_mean"])
        for bound in (record["lower_bound"], record["upper_bound"])
    )
    require(not (lower and upper) or lower.value <= upper.value, "lower_bound exceeds upper_bound")
    return NoiseModel(
        _read_scale_model(record["variance_ratio"], "variance"),
        _read_scale_model(record["inverse_weight"], "weight"),
        shape,
        lower,
        upper,
    )
