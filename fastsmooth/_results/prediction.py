"""The prediction pipeline behind `predict`, `standard_error`, `interval` and `effect`.

It has five steps:

1. Read the user's points, offset and weights into `Points`, in internal units.
2. Evaluate the fit at the points that have no missing value, on the scale of the link.
3. Add the offset to the linear predictor.
4. Apply the inverse link.
5. Wrap the result: convert it to the user's units, and give it the shape of the points.

A fit supplies the functions for steps 1, 2 and 4. A smoother, a linear fit or a term's effect has
no offset and no link, so its step 2 gives the final values. `dispatch` runs a pipeline on each Dask
partition.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.alignment import check_aligned
from .._data.columns import to_floats
from .._data.libraries import is_dask
from .._data.partitions import map_rows
from .._data.sample import find_missing, read_vector
from .._data.standardise import find_sort_order
from .._data.units import rescale_derivative
from .._runtime.jit import Floats

type Shape = tuple[int, ...]
type Outputs = tuple[str, ...]

# What a query can ask for. These are also the names of the Dask series that it returns.
PREDICTED: Outputs = ("predicted",)
STANDARD_ERROR: Outputs = ("standard_error",)
INTERVAL: Outputs = ("lower", "upper")


class Query(NamedTuple):
    """The quantity that a user asks for, with its options validated."""

    outputs: Outputs = PREDICTED
    deriv: int = 0
    rate_factor: float = 1.0  # It converts a derivative per second to one per the user's `per`.
    level: float = 0.95
    is_prediction_interval: bool = False


DEFAULT_QUERY = Query()  # That of ``predict(x_new)``, whose speed matters most.


class Points(NamedTuple):
    """Evaluation points, with NaN for a missing value."""

    x: Floats  # (point_count, column_count), in internal units
    shape: Shape  # The shape of a result that has one value per point.
    offset: Floats | None
    weights: Floats | None  # These are the weights of new rows, in the user's units.


@dataclass(slots=True)  # It is quicker than a named tuple to build and to read.
class Pipeline:
    """The steps that answer one query on one fit.

    `evaluate` receives at least one point, none with NaN, and the order of the derivative. It
    returns the final values; or, if there is an `apply_link`, a named tuple whose field `eta` is
    the linear predictor. Final values have the points along their last axis. If the user gives the
    weights of new rows, it also receives them as the keyword `weights`: positive, one per point,
    and in the user's units.
    """

    query: Query
    encode: Callable[[Any], tuple[Floats, Shape]]
    evaluate: Callable[..., Any]
    apply_link: Callable[[Any], Floats] | None
    needs_sorted_points: bool  # Whether `evaluate` needs the points sorted by their first column.
    training_x: Floats  # One row is enough. It is evaluated if no point is complete.
    x_unit: float
    y_offset: float

    def run(self, x_new: Any, offset: Any = None, weights: Any = None) -> Any:
        """Return the query's values at a user's in-memory points."""
        if offset is None and weights is None:
            x, shape = self.encode(x_new)
        else:
            x, shape, offset, weights = self.read_points(x_new, offset, weights)
        values = self.compute(x, offset, weights)
        if len(shape) != 1:
            shape = values.shape[:-1] + shape
            values = values.reshape(shape) if shape else values[0]
        return self.convert_units(values)

    def run_encoded(self, x: Floats, offset: Floats | None = None) -> Floats:
        """Return the query's values, in the user's units, at points in internal units."""
        return self.convert_units(self.compute(x, offset))

    def read_points(self, x_new: Any, offset: Any = None, weights: Any = None) -> Points:
        """Read points with their offset and weights. A scalar is repeated to match the others."""
        if weights is not None and not self.query.is_prediction_interval:
            raise ValueError(
                "weights are those of new rows, so they need kind='prediction', not 'confidence'"
            )
        x, shape = self.encode(x_new)
        given = {"offset": offset, "weights": weights}
        check_aligned(x_new=x_new if shape else None, **given)
        arrays = {name: to_floats(v, name) for name, v in given.items() if v is not None}
        if not shape:
            shape = max((array.shape for array in arrays.values()), key=len, default=())
            x = x.repeat(math.prod(shape), axis=0)
        for name, array in arrays.items():
            if array.shape in ((), shape):
                array = np.broadcast_to(array, shape).flatten()
            arrays[name] = read_vector(array, name, len(x))
            find_missing(arrays[name], name)  # An infinite value raises.
        if weights is not None and (arrays["weights"] <= 0).any():
            raise ValueError(
                f"weights must be positive, not {np.nanmin(arrays['weights']):g}; "
                "use NaN to skip a point"
            )
        return Points(x, shape, arrays.get("offset"), arrays.get("weights"))

    def compute(
        self, x: Floats, offset: Floats | None = None, weights: Floats | None = None
    ) -> Floats:
        """Return the values in internal units, with NaN where any argument is NaN."""
        if (
            not len(x)
            or _has_nan(x)
            or (offset is not None and _has_nan(offset))
            or (weights is not None and _has_nan(weights))
        ):
            return self._compute_with_missing(x, offset, weights)
        order = find_sort_order(x[:, 0]) if self.needs_sorted_points and len(x) > 1 else None
        if order is None:
            return self._compute_complete(x, offset, weights)
        sorted_values = self._compute_complete(
            x.take(order, axis=0), _take_points(offset, order), _take_points(weights, order)
        )
        values = np.empty_like(sorted_values)
        values[..., order] = sorted_values
        return values

    def _compute_with_missing(
        self, x: Floats, offset: Floats | None, weights: Floats | None
    ) -> Floats:
        is_complete = ~np.isnan(x).any(axis=1)
        for column in (offset, weights):
            if column is not None:
                is_complete &= ~np.isnan(column)
        if is_complete.any():
            complete_values = self.compute(
                x[is_complete],
                _take_points(offset, is_complete),
                _take_points(weights, is_complete),
            )
        else:  # A training row gives the leading dimensions of the result.
            complete_values = self.compute(self.training_x[:1])
        values = np.full((*complete_values.shape[:-1], len(x)), np.nan)
        values[..., is_complete] = complete_values
        return values

    def _compute_complete(self, x: Floats, offset: Floats | None, weights: Floats | None) -> Floats:
        """Evaluate, add the offset, and apply the inverse link."""
        if weights is None:
            result = self.evaluate(x, self.query.deriv)
        else:
            result = self.evaluate(x, self.query.deriv, weights=weights)
        if self.apply_link is None:
            return result
        if offset is not None:
            result = result._replace(eta=result.eta + offset)
        return self.apply_link(result)

    def convert_units(self, values: Floats) -> Floats:
        """Convert values from internal units to the user's."""
        query = self.query
        if query.deriv:
            # `asarray` keeps a scalar as NumPy's, which `rescale_derivative` would make a float.
            rates = np.asarray(values * query.rate_factor)
            return rescale_derivative(rates, self.x_unit, query.deriv)
        if self.y_offset and query.outputs != STANDARD_ERROR:
            return values + self.y_offset
        return values


def _take_points(values: Floats | None, indices: np.ndarray) -> Floats | None:
    return None if values is None else values[indices]


def _has_nan(values: Floats) -> bool:
    if values.size == 1:  # NumPy's calls would take a tenth of a one-point prediction.
        return math.isnan(values.item())
    return bool(np.count_nonzero(np.isnan(values)))


def dispatch(run: Callable[..., Any], outputs: Outputs, x_new: Any, **others: Any) -> Any:
    """Return ``run(x_new, **others)``: at once for in-memory points, and lazily for Dask's.

    The result is one value if there is one output, and otherwise a tuple. For Dask, `run` is sent
    to the workers, so it must not refer to the training rows.
    """
    if is_dask(x_new):
        results = map_rows(run, outputs, x_new, **others)
        return results[0] if len(outputs) == 1 else tuple(results)
    values = run(x_new, **others)
    return values if len(outputs) == 1 else tuple(values)
