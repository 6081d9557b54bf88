"""Validate a user's rows once, and convert them to the form that every method uses."""

from collections.abc import Collection, Hashable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats, Ints
from .alignment import check_aligned
from .columns import DATE_CONVERSION_HINT, as_array, split_columns, to_array, to_floats
from .curves import Curves, make_bounds
from .dask_inputs import compute_together
from .labels import factorise_labels, holds_labels, remap_codes
from .limits import check_weight_ratio, is_finite, scan_values
from .options import check_nan_policy
from .units import Axis, Predictors, Units

NUMERIC_AXIS = Axis("f")
NUMERIC_VECTOR = Predictors((NUMERIC_AXIS,), None)
# This is None if a method takes no labels. Otherwise text and categorical columns are read as
# labels, and so are the columns that are listed here, by name or position, whatever they hold.
Factors = Collection[Hashable] | None


class ZeroWeightRows(NamedTuple):
    """The rows of zero weight, which take no part in a fit but still get fitted values."""

    input_indices: Ints
    x: Floats  # (m, d), in internal units
    y: Floats  # in the user's units


class Sample(NamedTuple):
    """The n rows that take part in a fit: all finite, with positive weights."""

    x: Floats  # (n, d), in internal units
    y: Floats  # minus y_offset
    w: Floats  # divided by w_unit
    predictors: Predictors
    input_size: int  # rows in the input
    input_indices: Ints | None  # each row's index in the input; None if all are kept, in order
    zero_weight: ZeroWeightRows | None
    x_name: Any  # of a named series
    y_name: Any
    y_offset: float = 0.0
    w_unit: float = 1.0

    @property
    def axis(self) -> Axis:
        """The encoding of the first predictor."""
        return self.predictors.axes[0]

    @property
    def units(self) -> Units:
        return Units(self.predictors.axes[0].unit, self.w_unit)

    @property
    def curves(self) -> Curves:
        """A standardised sample as a batch of one. With several predictors, x stays (n, d)."""
        x = self.x if self.x.shape[1] > 1 else self.x.ravel()
        return Curves(x, self.y, self.w, make_bounds(len(x)))

    @property
    def input_x(self) -> Floats:
        """x at each row of the input, with NaN where the row was omitted."""
        points = np.full((self.input_size, self.x.shape[1]), np.nan)
        points[slice(None) if self.input_indices is None else self.input_indices] = self.x
        if self.zero_weight is not None:
            points[self.zero_weight.input_indices] = self.zero_weight.x
        return points

    @property
    def column_names(self) -> tuple[str, ...]:
        """The predictors' names: a dataframe's or a series' own, or else x, or x0, x1, …"""
        if self.predictors.names is not None:
            return tuple(map(str, self.predictors.names))
        count = len(self.predictors.inputs.axes)
        names = [str(self.x_name or "x")] if count == 1 else [f"x{j}" for j in range(count)]
        return (*names, *(f"missing({names[j]})" for j in self.predictors.indicators))


def read_predictors(x: Any, factors: Factors = None) -> tuple[Floats, Predictors]:
    """Return x as an (n, d) array of doubles, which may share memory with it, and its encoding."""
    if type(x) is np.ndarray and x.dtype.kind == "f" and x.size and 0 < x.ndim < 3 and not factors:
        x = np.asarray(x, np.float64)
        if x.ndim == 1:
            return x[:, None], NUMERIC_VECTOR
        return x, Predictors((NUMERIC_AXIS,) * x.shape[1], None)
    columns, has_names = split_columns(x, "x")
    if not columns or not len(next(iter(columns.values()))):
        raise ValueError("x is empty; a fit needs at least 2 rows")
    encoded_columns, axes = [], []
    for j, (key, column) in enumerate(columns.items()):
        name = f"x column {key!r}" if has_names or len(columns) > 1 else "x"
        is_factor = factors is not None and (
            key in factors or (j in factors and j not in columns) or holds_labels(column)
        )
        if is_factor:
            values, levels = factorise_labels(column, name)
            axis = Axis("U", levels=levels, is_coerced=not holds_labels(column))
        else:
            check_not_labels(column, name)
            array = to_array(column, name)
            axis = Axis.from_column(array, column)
            values = axis.encode(array, name)
        encoded_columns.append(values)
        axes.append(axis)
    predictors = Predictors(tuple(axes), tuple(columns) if has_names else None)
    if len(columns) == 1:
        return values[:, None].copy(), predictors
    return np.array(encoded_columns).T, predictors


def check_not_labels(column: Any, name: str) -> None:
    """Raise TypeError if a smoother's predictor is text or categorical."""
    if holds_labels(column):
        raise TypeError(
            f"{name} holds text or categories, which have no distances to smooth over; "
            f"{DATE_CONVERSION_HINT}, or for labels use additive_model"
        )


def read_vector(value: Any, name: str, size: int) -> Floats:
    """Return one double for each of `size` rows. The result may share memory with `value`."""
    array = to_floats(value, name)
    if array.shape == (size,):
        return array
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; pass one value per row, in 1 dimension")
    if len(array) != size:
        raise ValueError(f"x has {size} rows but {name} has {len(array)}; the lengths must match")
    return array


def _describe_flagged(name: str, flags: NDArray[np.bool_], adjective: str) -> str:
    count = int(np.count_nonzero(flags))
    first_row = np.unravel_index(flags.argmax(), flags.shape)[0]
    return f"{name} has {count} {adjective} value{'s' * (count > 1)} (first at row {first_row})"


def find_missing(array: Floats, name: str) -> NDArray[np.bool_] | None:
    """Return a mask of the NaNs in `array`, or None if it has none. Infinities are an error."""
    if is_finite(array):
        return None
    infinite = np.isinf(array)
    if infinite.any():
        message = f"{_describe_flagged(name, infinite, 'infinite')}; remove or replace them"
        if (array[infinite] < 0).all():
            message += ". If they are logs of 0, add a small constant before the log"
        raise ValueError(message)
    return np.isnan(array)


def check_no_missing(name: str, missing: NDArray[np.bool_]) -> None:
    """Raise ValueError if any entry of the mask `missing` is true."""
    if missing.any():
        description = _describe_flagged(name, missing, "missing")
        raise ValueError(f"{description}; pass nan_policy='omit' to skip them")


def check_weights(w: Floats, *, partial: bool = False) -> None:
    """Raise ValueError if a weight is negative or, unless `partial`, if none is positive."""
    if (w < 0).any():
        description = _describe_flagged("weights", w < 0, "negative")
        raise ValueError(f"{description}; weights must be 0 or more")
    if not (partial or (w > 0).any()):
        raise ValueError("weights has no positive value, only zeros; 2 rows or more need weight")


def check_row_count(row_count: int) -> None:
    """Raise ValueError if fewer than 2 rows take part in a fit."""
    if row_count < 2:
        raise ValueError(
            "a fit needs at least 2 rows with a positive weight and no missing value, "
            f"but x and y have {row_count}"
        )


def read_sample(
    x: Any,
    y: Any,
    weights: Any,
    nan_policy: str,
    factors: Factors = None,
    *,
    partial: bool = False,
    keep_missing_x: bool = False,
) -> Sample:
    """Validate the inputs, and exclude the rows that take no part. Nothing is scaled or sorted.

    The arrays may be the caller's own, in any layout: copy before writing, keeping or compiling.
    With `partial`, the rows are one partition of a table, and the caller checks the full table.
    With `keep_missing_x`, `nan_policy` applies only to y and the weights, and x may keep NaN.
    """
    check_nan_policy(nan_policy)
    # A list has no labels to align, so it takes the fast path of an array.
    x = as_array(x, "x") if type(x) is list else x
    y = as_array(y, "y") if type(y) is list else y
    is_numpy = type(x) is type(y) is np.ndarray and (weights is None or type(weights) is np.ndarray)
    if not is_numpy:
        x, y, weights = compute_together(x=x, y=y, weights=weights)
    table, predictors = read_predictors(x, factors)
    size = len(table)
    response = read_vector(y, "y", size)
    if weights is None:
        w, has_usable_weights = np.empty(size), True
        w.fill(1.0)  # `np.ones` takes three times as long.
    else:
        w = read_vector(weights, "weights", size)
        min_weight, max_weight, _ = scan_values(w.ravel())
        has_usable_weights = min_weight > 0 and max_weight < np.inf
    x_name = y_name = None
    if not is_numpy:
        check_aligned(x=x, y=y, weights=weights)
        x_name = getattr(x, "name", None) if predictors.names is None else None
        y_name = getattr(y, "name", None)
    sample = Sample(table, response, w, predictors, size, None, None, x_name, y_name)
    if not (has_usable_weights and is_finite(table) and is_finite(response)):
        sample = _exclude_unusable_rows(
            sample, nan_policy, partial=partial, keep_missing_x=keep_missing_x
        )
    if partial:
        return sample
    check_row_count(len(sample.y))
    if weights is not None:
        check_weight_ratio(sample.w, make_bounds(len(sample.w)))
    return sample


def _exclude_unusable_rows(
    sample: Sample, nan_policy: str, *, partial: bool, keep_missing_x: bool
) -> Sample:
    """Drop the rows with missing values, and move those of zero weight to `zero_weight`."""
    inputs = {"x": sample.x, "y": sample.y, "weights": sample.w}
    missing_masks = {name: find_missing(array, name) for name, array in inputs.items()}
    if keep_missing_x:
        del missing_masks["x"]
    check_weights(sample.w, partial=partial)
    has_zero_weight = sample.w == 0
    is_used = ~has_zero_weight
    for name, mask in missing_masks.items():
        if mask is not None:
            is_missing = mask.reshape(sample.input_size, -1).any(axis=1) & ~has_zero_weight
            if nan_policy == "raise":
                check_no_missing(name, is_missing)
            is_used &= ~is_missing
    zero_weight = None
    if has_zero_weight.any():
        indices = np.flatnonzero(has_zero_weight)
        zero_weight = ZeroWeightRows(indices, sample.x[indices], sample.y[indices])
    rows = np.flatnonzero(is_used)
    x = sample.x[rows]
    return sample._replace(
        x=x,
        y=sample.y[rows],
        w=sample.w[rows],
        predictors=_drop_unused_levels(sample.predictors, x, zero_weight),
        input_indices=rows,
        zero_weight=zero_weight,
    )


def _drop_unused_levels(
    predictors: Predictors, x: Floats, zero_weight: ZeroWeightRows | None
) -> Predictors:
    """Drop the levels that no row of `x` has, and renumber the codes in place.

    A zero-weight row with such a level gets the code NaN, and so has no fitted value.
    """
    axes = list(predictors.axes)
    tables = [x] if zero_weight is None else [x, zero_weight.x]
    for j, axis in enumerate(axes):
        if axis.levels:
            codes = x[~np.isnan(x[:, j]), j].astype(np.int64)
            is_used = np.bincount(codes, minlength=len(axis.levels)) > 0
            axes[j] = axis._replace(levels=tuple(compress(axis.levels, is_used)))
            new_codes = np.where(is_used, is_used.cumsum() - 1, np.nan)
            for table in tables:
                table[:, j] = remap_codes(table[:, j], new_codes)
    return predictors._replace(axes=tuple(axes))
