"""Extract y from its container, and wrap results in a container of the same type.

No container library is imported here: if y belongs to one, it has been imported already.
"""

import reprlib
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from .._data.alignment import check_aligned
from .._data.columns import get_frame_columns, to_array, to_floats
from .._data.labels import take_rows
from .._data.libraries import is_dask_array, is_dask_frame, is_instance
from .._runtime.jit import Ints


class IndexLevel(NamedTuple):
    """One level of the index along a new axis: the values of `column` at `positions`."""

    name: Hashable
    column: Any
    positions: Ints

    @property
    def values(self) -> Any:
        return take_rows(self.column, self.positions)


def _to_numeric_array(value: Any, name: str) -> Any:
    """Return a NumPy or Dask array of real numbers, in their own dtype. It may share memory."""
    if is_instance(value, "xarray", "DataArray"):
        value = value.data
    elif is_instance(value, "pandas", "DataFrame") and all(
        t.kind in "biuf" for t in set(value.dtypes)
    ):
        value = value.to_numpy(np.float64, na_value=np.nan)
    array: Any = value if is_dask_array(value) else to_array(value, name)
    if array.dtype.kind != "f":
        to_floats(np.empty(0, array.dtype), name)  # This rejects every other dtype.
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and type(array) is not np.ndarray:
        # `to_array` leaves a mask on large integers, and the smoothers need NaN in its place.
        convert = partial(to_floats, name=name)
        return (
            array.map_blocks(convert, meta=np.empty(0)) if is_dask_array(array) else convert(array)
        )
    return array


def _get_column_names(value: Any) -> list[Hashable] | None:
    columns = get_frame_columns(value, "weights")
    return None if columns is None else list(columns)


def make_container(y: Any, axis: Hashable, x: Any) -> Container:
    """Return the container for y, whose curves run along `axis`."""
    if isinstance(y, (np.ndarray, list)) or is_dask_array(y):
        return Container(y, axis)
    if is_instance(y, "polars", "Series"):
        return PolarsSeriesContainer(y, axis)
    if is_instance(y, "xarray", "DataArray"):
        return XarrayContainer(y, axis, x)
    if is_instance(y, "pandas", "Series", "DataFrame"):
        return PandasContainer(y, axis)
    if is_instance(y, "polars", "Expr"):
        raise TypeError("y is a polars expression; use y.map_batches(smooth, return_dtype=Float64)")
    wrapped = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame) or is_dask_frame(y):
        raise TypeError(
            "y is a lazy dataframe; collect it first, or call smooth on each partition that holds "
            "whole groups, with Dask's map_partitions or polars' map_batches"
        )
    if isinstance(wrapped, (nw.DataFrame, nw.Series)):
        return NarwhalsContainer(wrapped, axis)
    if isinstance(y, Mapping):
        raise TypeError(f"y is a {type(y).__name__}; pass a dataframe or an array")
    return Container(y, axis)


class Container:
    """A plain array, from NumPy or Dask, and the base class of the labelled containers.

    Attributes
    ----------
    array
        The values, with the curves' axis first.
    axis : int
        The position of that axis in y.
    """

    def __init__(self, y: Any, axis: Any, values: Any = None) -> None:
        self.y = y
        array = _to_numeric_array(y if values is None else values, "y")
        if not array.ndim:
            raise ValueError("y is one number; pass one value for each x")
        if not isinstance(axis, (int, np.integer)) or not -array.ndim <= axis < array.ndim:
            raise ValueError(
                f"axis must be a whole number from {-array.ndim} to {array.ndim - 1}, or a "
                f"dimension's name if y is from xarray, not {axis!r}"
            )
        self.axis = int(axis) % array.ndim
        self.shape = array.shape
        self.array = self._move_axis_first(array)

    def _move_axis_first(self, array: Any) -> Any:
        return np.moveaxis(array, self.axis, 0) if self.axis else array

    def check_labels(self, **inputs: Any) -> None:
        """Raise ValueError if the labels of `inputs` differ from y's or from each other's."""
        check_aligned(**inputs)

    def _check_weight_columns(self, weights: Any) -> None:
        """Raise ValueError if y and `weights` are tables whose column names differ."""
        if len(self.shape) != 2 or self.shape[1] == 1 or np.shape(weights) != self.shape:
            return
        expected, actual = (
            _get_column_names(nw.to_native(self.y, pass_through=True)),
            _get_column_names(weights),
        )
        if expected and actual and expected != actual:
            raise ValueError(
                f"weights has the columns {reprlib.repr(actual)}, but y has "
                f"{reprlib.repr(expected)}; give both the same columns, in the same order"
            )

    def read_weights(self, weights: Any) -> Any:
        """Return the weights, arranged like `array` if there is one for each of its values."""
        array = _to_numeric_array(weights, "weights")
        if is_dask_array(array) and (array.ndim == 1 or array.shape[1:] == (1,) != self.shape[1:]):
            array = to_floats(array, "weights")  # Row weights are loaded here, with any mask.
        if array.shape[1:] not in ((), (1,)) and np.isnan([*array.shape, *self.shape]).any():
            raise ValueError(
                "weights or y has chunks of unknown size, so they cannot be paired; "
                "call compute_chunk_sizes() on it first"
            )
        return self._move_axis_first(array) if array.shape == self.shape else array

    def wrap_values(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        """Return `values`, which are arranged like `array`, in a container like y's.

        The first axis gets new `labels`, or y's own for None. With no labels, it is dropped.
        """
        if labels is not None and not labels:
            return self._wrap_without_axis(values[0], same_units=same_units)
        values = np.moveaxis(values, 0, self.axis) if self.axis else values
        return self._wrap_with_axis(values, labels, same_units=same_units)

    def mark_missing(self, result: Any) -> Any:
        """Return a result of `wrap_values`, with its NaN as the container's own missing value."""
        return result

    def _wrap_with_axis(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        return values

    def _wrap_without_axis(self, values: Any, *, same_units: bool) -> Any:
        return values


@dataclass(slots=True)
class _LabelledAxis:
    """One axis of a dataframe, which `check_aligned` compares as it does the rows of a series."""

    index: Any


class PandasContainer(Container):
    """A pandas series or dataframe."""

    def check_labels(self, **inputs: Any) -> None:
        weights = inputs["weights"]
        if self.y.ndim == 2 and is_instance(weights, "pandas", "DataFrame"):
            for y_index, weights_index in zip(self.y.axes, weights.axes, strict=True):
                check_aligned(y=_LabelledAxis(y_index), weights=_LabelledAxis(weights_index))
            del inputs["weights"]
        else:
            self._check_weight_columns(weights)
        check_aligned(**inputs, y=None if self.axis else self.y)

    def _wrap_with_axis(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        pd, axes = sys.modules["pandas"], list(self.y.axes)
        if labels:
            levels = [self._make_index_level(label) for label in labels]
            axes[self.axis] = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
        if values.ndim == 1:
            return pd.Series(values, *axes, name=self.y.name, copy=False)
        return pd.DataFrame(values, *axes, copy=False)

    @staticmethod
    def _make_index_level(label: IndexLevel) -> Any:
        """Return one level of an index. pandas' columns keep their categories and time zones."""
        pd = sys.modules["pandas"]
        if hasattr(label.column, "factorize"):
            return pd.Index(label.column.take(label.positions), name=label.name)
        return pd.Index(label.values, name=label.name).infer_objects()

    def _wrap_without_axis(self, values: Any, *, same_units: bool) -> Any:
        if self.y.ndim == 1:
            return values
        return sys.modules["pandas"].Series(values, self.y.axes[1 - self.axis])


class PolarsSeriesContainer(Container):
    """A polars series. narwhals would take a third of a small call's time to wrap one."""

    def mark_missing(self, result: Any) -> Any:
        return result.fill_nan(None) if isinstance(result, type(self.y)) else result

    def _wrap_with_axis(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        return sys.modules["polars"].Series(self.y.name, values)


class NarwhalsContainer(Container):
    """A dataframe or series with no index, such as those of polars, wrapped by narwhals."""

    def __init__(self, y: Any, axis: Any) -> None:
        super().__init__(y, axis, y.to_native())

    def check_labels(self, **inputs: Any) -> None:
        self._check_weight_columns(inputs["weights"])
        check_aligned(**inputs)

    def mark_missing(self, result: Any) -> Any:
        wrapped = nw.from_native(result, allow_series=True, pass_through=True)
        if isinstance(wrapped, nw.DataFrame):
            return wrapped.with_columns(nw.all().fill_nan(None)).to_native()
        return wrapped.fill_nan(None).to_native() if isinstance(wrapped, nw.Series) else result

    def _wrap_with_axis(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        if values.ndim == 1:
            return self._make_series(self.y.name, values)
        names = self.y.columns
        if labels and self.axis:
            levels = (label.values for label in labels)
            names = [", ".join(map(str, parts)) for parts in zip(*levels, strict=True)]
            if len(set(names)) < len(names):
                raise ValueError("at names the result's columns, so its points must all differ")
        columns = dict(zip(names, np.ascontiguousarray(values.T), strict=True))
        return nw.from_dict(columns, backend=self.y.implementation).to_native()

    def _wrap_without_axis(self, values: Any, *, same_units: bool) -> Any:
        if len(self.shape) == 1:
            return values
        if self.axis:
            return self._make_series("", values)
        return self._wrap_with_axis(values[None], None, same_units=True)

    def _make_series(self, name: str, values: Any) -> Any:
        return nw.new_series(name, values, backend=self.y.implementation).to_native()


def find_curve_dimension(y: Any, axis: Any, x: Any) -> Hashable:
    """Return the name of the dimension of an xarray object along which the curves run."""
    dims = list(y.dims)
    is_labelled = is_instance(x, "xarray", "DataArray") and x.ndim == 1
    x_dim = x.dims[0] if is_labelled and x.dims[0] in dims else None
    if isinstance(axis, (int, np.integer)):
        if axis == 0 and x_dim is not None:
            return x_dim
        if is_instance(y, "xarray", "DataArray") and -len(dims) <= axis < len(dims):
            axis = dims[axis]
    if axis not in dims:
        raise ValueError(f"y has no dimension {axis!r}; choose axis from {dims}")
    if x_dim not in (None, axis):
        raise ValueError(f"x runs along {x_dim!r}, but axis is {axis!r}; pass axis={x_dim!r}")
    return axis


def find_numeric_variables(y: Any, dim: Hashable) -> list[Hashable]:
    """Return the numeric variables of a Dataset along `dim`, except for cell bounds."""
    bounds = {c.attrs.get("bounds", c.encoding.get("bounds")) for c in y.coords.values()}
    names = [
        name
        for name, variable in y.data_vars.items()
        if dim in variable.dims and variable.dtype.kind in "biufc" and name not in bounds
    ]
    if not names:
        raise ValueError(f"no variable of y has numbers along {dim!r}; pass another axis")
    return names


class XarrayContainer(Container):
    """An xarray DataArray."""

    def __init__(self, y: Any, axis: Any, x: Any) -> None:
        self.dim = find_curve_dimension(y, axis, x)
        super().__init__(y, y.get_axis_num(self.dim))

    def check_labels(self, **inputs: Any) -> None:
        # The first dimension of y, or of weights of its shape, need not be the one along x.
        vectors = {name: value for name, value in inputs.items() if getattr(value, "ndim", 1) == 1}
        check_aligned(**vectors, y=self.y[self.dim])
        for name, value in inputs.items():
            indexes = value.indexes if is_instance(value, "xarray", "DataArray") else {}
            for dim in self.y.indexes.keys() & indexes.keys():
                if not indexes[dim].equals(self.y.indexes[dim]):
                    raise ValueError(
                        f"{name} and y have different coordinates along {dim!r}; "
                        "align them, or pass .values to pair them by position"
                    )

    def read_weights(self, weights: Any) -> Any:
        if is_instance(weights, "xarray", "DataArray") and weights.dims != (self.dim,):
            if not set(weights.dims) <= set(self.y.dims):
                raise ValueError(f"weights has dimensions {weights.dims}, but y has {self.y.dims}")
            weights = weights.variable.set_dims(dict(self.y.sizes)).data
        return super().read_weights(weights)

    def _wrap_with_axis(
        self, values: Any, labels: Sequence[IndexLevel] | None, *, same_units: bool
    ) -> Any:
        if labels is None:
            return self._make_data_array(values, self.y.dims, self.y.coords, same_units=same_units)
        coords = self._get_other_coordinates()
        for k, label in enumerate(labels):
            default_name = self.dim if k == len(labels) - 1 else f"group_{k}"
            coords[label.name or default_name] = self.dim, label.values
        return self._make_data_array(values, self.y.dims, coords, same_units=same_units)

    def _wrap_without_axis(self, values: Any, *, same_units: bool) -> Any:
        dims = [dim for dim in self.y.dims if dim != self.dim]
        return self._make_data_array(
            values, dims, self._get_other_coordinates(), same_units=same_units
        )

    def _get_other_coordinates(self) -> dict[Hashable, Any]:
        """Return the coordinates that do not vary along the curves."""
        return {name: c for name, c in self.y.coords.items() if self.dim not in c.dims}

    def _make_data_array(self, values: Any, dims: Any, coords: Any, *, same_units: bool) -> Any:
        attrs = self.y.attrs if same_units else None
        result = sys.modules["xarray"].DataArray(values, coords, dims, attrs=attrs)
        result.name = self.y.name  # Given None, the constructor would use a Dask array's name.
        return result
