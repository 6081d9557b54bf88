"""Smooth many curves in one call, and return their values in the input's container."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
lazy import xarray as xr

from .._data.codes import find_representative_rows
from .._data.columns import get_shape, to_floats
from .._data.dask_inputs import check_not_shuffled, compute_together
from .._data.libraries import is_dask, is_dask_array, is_instance
from .._data.limits import is_finite
from .._data.options import check_confidence_level, check_flag, check_integer
from .._data.units import Axis
from .arrays import smooth_array
from .containers import (
    Container,
    IndexLevel,
    find_curve_dimension,
    find_numeric_variables,
    make_container,
)
from .dask import decode_dask_bandwidths, smooth_dask_array
from .index import derive_x
from .job import Job
from .request import (
    DEFAULT_METHOD,
    Request,
    check_causal_options,
    read_additive_options,
    read_job,
    read_smoother_options,
)

# It is not None, so that a y of None is an error, and does not make x the response.
_OMITTED = sentinel("_OMITTED")


class SmoothedBand(NamedTuple):
    """The output of `smooth` with a `level`. Each field is in y's container.

    Attributes
    ----------
    values
        What `smooth` returns without a `level`.
    lower, upper
        The pointwise confidence limits, as `Fit.interval` gives them.
    """

    values: Any
    lower: Any
    upper: Any


class Smoothed(NamedTuple):
    """The full output of `smooth`.

    Attributes
    ----------
    values
        What `smooth` returns by default, which is a `SmoothedBand` if there is a `level`.
    smoothing, df
        Each curve's lam, bandwidth or span, and its effective degrees of freedom; NaN if it has no
        fit. They are in a container like y's, without the axis of x, or with one entry per group
        along it. With `family` or `quantile`, `smoothing` is None.
    groups : ndarray, tuple of ndarray, or None
        The groups' labels in sorted order, which is that of the results; an array for each key if
        there are several.
    """

    values: Any
    smoothing: Any
    df: Any
    groups: Any


class _Outcome(NamedTuple):
    """A result, with the counts that the warning about failed curves reports."""

    result: Smoothed
    failure_count: int  # It is 0 for a lazy result, whose failures are not yet known.
    curve_count: int


def smooth(
    x: Any = None,
    y: Any = _OMITTED,
    *,
    method: str = DEFAULT_METHOD,
    axis: Hashable = None,
    groups: Any = None,
    at: Any = None,
    deriv: int = 0,
    per: Any = None,
    shared: bool = False,
    causal: bool = False,
    max_gap: Any = None,
    level: float | None = None,
    family: str | None = None,
    quantile: float | None = None,
    full_output: bool = False,
    **options: Any,
) -> Any:
    """Smooth every curve in an array or a table, and return the values in the same container.

    Each curve's result is ``fit.predict(at, deriv)``, or by default ``fit.fitted``, where
    ``fit = method(x, curve, **options)``. A missing y is a gap: it is left out of the fit, and
    filled. A curve with too few points gives NaN, and one warning counts all such curves.

    Parameters
    ----------
    x : array_like, shape (n,), optional
        Numbers, datetimes or timedeltas, in any order. In ``smooth(y)``, x is y's pandas index or
        xarray coordinate; or 0, 1, 2, ... if it has none, or one of names. A period stands for its
        start, and an interval for its midpoint. In a MultiIndex, x is the only varying level of
        times, or else of numbers, and the other levels are the default `groups`.
    y : array_like
        Of any number of dimensions, from NumPy, pandas, polars, xarray or Dask. With a Dask array,
        bare or inside xarray, the result is lazy, and there is no warning or progress bar.
    method : {"smoothing_spline", "local_polynomial", "nadaraya_watson", "loess"}
    axis : int or str, optional
        The axis of y along which x runs; by default the first. With xarray it may be a dimension's
        name, and is by default the dimension of x or, without x, that of time.
    groups : array_like, optional
        A label for each row, or several columns of them. Each group is a curve with its own x.
        A row with a missing label is in no group, and gives NaN.
    at : array_like, optional
        Points at which to evaluate, in place of x. With groups, the result lists all the points
        for one group after another, in the sorted order of the labels. Dates may be ISO text.
    deriv : int
        The order of the derivative. With times for x, it is per second.
    per : timedelta, optional
        The time that a derivative is per, in place of a second. See `Fit.predict`.
    shared : bool
        Choose one smoothing for all curves, by scoring their rows as one set.
    causal : bool
        Use no look-ahead: each value is that of an `OnlineSmoother` after the rows up to it, in the
        order of x, with tied rows in their own order. Points of `at` use the rows at or before
        them. It allows `max_gap`, `level`, `deriv` up to 1, and of the options only `weights`,
        `nan_policy` and `progress`. Values before a curve's first y are NaN.
    max_gap : float or timedelta, optional
        The longest gap to fill. Results inside a longer one are NaN, or null in polars and Arrow;
        the fit itself is unchanged. A gap runs along x between consecutive rows that have a y and
        a positive weight. At either end, it runs to the outermost row, or to a point of `at` beyond
        it. With `causal`, it ends at the point itself.
    level : float, optional
        Also return pointwise confidence limits at this level, such as 0.95, as a `SmoothedBand`.
    family : str, optional
        Fit each curve with `additive_model` and this family, such as "poisson" or "binomial", in
        place of `method`. The values are on the scale of y.
    quantile : float, optional
        Fit this quantile of each curve with `additive_model`, in place of `method`.
    full_output : bool
        Also return each curve's smoothing and df.
    **options
        Those of the method's function. `weights` has one value per row, or the shape of y.
        `nan_policy` concerns only x, the weights and an `offset`, which has one value per row
        and is 0 at the points of `at`. In an additive model's `terms`, x is column 0.

    Returns
    -------
    values, SmoothedBand or Smoothed
        Doubles, in y's container and with its labels.

    Examples
    --------
    >>> x = np.arange(5.0)
    >>> y = np.array([[0, 1, np.nan, 3, 4], [8, 6, 4, 2, 0]])
    >>> smooth(x, y, axis=1).round(6) + 0
    array([[0., 1., 2., 3., 4.],
           [8., 6., 4., 2., 0.]])
    >>> smooth([0, 0, 1, 1], [1, 5, 2, 3], groups=["a", "b", "a", "b"], at=0.5, deriv=1).round(6)
    array([ 1., -2.])
    >>> smooth([1, np.nan, 3, np.nan, np.nan, 6, 7], max_gap=2).round(6)
    array([ 1.,  2.,  3., nan, nan,  6.,  7.])
    >>> counts = np.random.default_rng(0).poisson(np.linspace(1, 9, 200))
    >>> values, lower, upper = smooth(counts, family="poisson", level=0.95, at=100)
    >>> bool(lower < 5 < upper)
    True
    """
    if y is _OMITTED:
        if x is None:
            raise TypeError("smooth needs y; call smooth(y) or smooth(x, y)")
        x, y = None, x
    options.pop("return_dtype", None)  # polars' `map_batches` passes this to any **options.
    deriv = check_integer(deriv, "deriv")
    if level is not None:
        check_confidence_level(level)
    is_additive = family is not None or quantile is not None
    if is_additive:
        all_options = read_additive_options(method, family, quantile, deriv, options)
        if shared:
            raise ValueError(
                "family and quantile fit a separate additive model to each curve, so they cannot "
                "take shared=True; drop shared"
            )
    else:
        all_options = read_smoother_options(method, options)
    if causal := check_flag(causal, "causal"):
        others = dict(family=family, quantile=quantile, shared=shared, full_output=full_output)
        check_causal_options(method, deriv, **{k: v for k, v in others.items() if v}, **options)
    if x is None:
        x, index_groups, axis = derive_x(y, axis)
        groups = index_groups if groups is None else groups
    axis = 0 if axis is None else axis
    x, groups, all_options["weights"] = _load_row_inputs(x, y, groups, all_options["weights"])
    request = Request(
        x, method, groups, at, deriv, per, bool(shared), causal, max_gap, level, bool(full_output),
        all_options,
    )  # fmt: skip
    if is_instance(y, "xarray", "Dataset"):
        outcome = _smooth_dataset(request, y, find_curve_dimension(y, axis, x))
    else:
        outcome = _smooth_container(request, make_container(y, axis, x))
    if outcome.failure_count:
        name = "additive_model" if is_additive else method
        warnings.warn(
            f"{outcome.failure_count:,} of {outcome.curve_count:,} curves had too few points for "
            f"{name} with these options, and gave NaN; with full_output=True, they are those "
            "whose df is NaN",
            stacklevel=2,
        )
    return outcome.result if full_output else outcome.result.values


def _load_row_inputs(x: Any, y: Any, groups: Any, weights: Any) -> list[Any]:
    """Return x, `groups` and `weights`, with those from Dask computed in one pass.

    y is never part of that pass, so no input may come from a shuffle.
    """
    check_not_shuffled({"x": x, "y": y, "groups": groups, "weights": weights})
    if getattr(weights, "ndim", 1) > 1 and is_dask(y):  # These weights stay lazy, like y.
        return [*compute_together(x=x, groups=groups), weights]
    return compute_together(x=x, groups=groups, weights=weights)


def _smooth_dataset(request: Request, y: Any, dim: Hashable) -> _Outcome:
    """Smooth each numeric variable along `dim`, and keep the others whose shape is still valid."""
    outcomes = {
        name: _smooth_container(request, make_container(y[name], dim, request.x))
        for name in find_numeric_variables(y, dim)
    }
    results = {name: outcome.result for name, outcome in outcomes.items()}
    unchanged = y if request.at is None else y.drop_dims(dim)

    def make_dataset(arrays: Iterable[Any]) -> Any:
        variables = {**unchanged.data_vars, **dict(zip(results, arrays, strict=True))}
        ordered_variables = {name: variables[name] for name in y.data_vars if name in variables}
        return xr.Dataset(ordered_variables, unchanged.coords, y.attrs)

    outputs = [result.values for result in results.values()]
    if request.level is None:
        values = make_dataset(outputs)
    else:
        values = SmoothedBand(*map(make_dataset, zip(*outputs, strict=True)))
    smoothing = df = None
    if request.full_output:
        if not request.is_additive:
            smoothing = xr.Dataset({name: result.smoothing for name, result in results.items()})
        df = xr.Dataset({name: result.df for name, result in results.items()})
    return _Outcome(
        Smoothed(values, smoothing, df, next(iter(results.values())).groups),
        sum(outcome.failure_count for outcome in outcomes.values()),
        sum(outcome.curve_count for outcome in outcomes.values()),
    )


def _smooth_container(request: Request, container: Container) -> _Outcome:
    """Smooth one array or table, and wrap the results in containers of its type."""
    job, groups, w = read_job(request, container)
    y, axis = container.array, job.layout.axis
    rate_factor = axis.compute_rate_factor(request.per, request.deriv)
    if is_dask_array(y):
        values, smoothing, df = smooth_dask_array(job, y, w)
        failure_count = 0
    else:
        w = None if w is None else to_floats(w, "weights")
        values, smoothing, df = smooth_array(job, y, w, progress=request.options["progress"])
        failure_count = 0 if is_finite(smoothing) else int(np.count_nonzero(np.isnan(smoothing)))
    curve_count = smoothing.size
    if rate_factor != 1:
        values *= rate_factor

    keys = []
    if groups is not None and (request.full_output or request.at is not None):
        rows = find_representative_rows(groups.codes)
        keys = [IndexLevel(*key, rows) for key in groups.keys]
    values = _wrap_values(job, container, values, _make_row_labels(request, job, keys))
    if not request.full_output:
        return _Outcome(Smoothed(values, None, None, None), failure_count, curve_count)
    if job.method.is_length and axis.kind != "f":
        timedelta_axis = Axis("m")
        if is_dask_array(y):
            smoothing = decode_dask_bandwidths(job, timedelta_axis, smoothing)
        else:
            smoothing = timedelta_axis.decode_length(smoothing)
    group_labels = tuple(key.values for key in keys)
    result = Smoothed(
        values,
        None if job.is_additive else container.wrap_values(smoothing, keys, same_units=False),
        container.wrap_values(df, keys, same_units=False),
        group_labels[0] if len(keys) == 1 else group_labels or None,
    )
    return _Outcome(result, failure_count, curve_count)


def _wrap_values(
    job: Job, container: Container, stacked: Any, labels: list[IndexLevel] | None
) -> Any:
    """Return the values in y's container, or a band if `stacked` holds the limits too."""

    def wrap_part(values: Any) -> Any:
        result = container.wrap_values(values, labels, same_units=not job.deriv)
        return result if job.gap_limit is None else container.mark_missing(result)

    if job.level is None:
        return wrap_part(stacked)
    size = job.layout.result_size
    return SmoothedBand(*(wrap_part(stacked[k * size : (k + 1) * size]) for k in range(3)))


def _make_row_labels(request: Request, job: Job, keys: list[IndexLevel]) -> list[IndexLevel] | None:
    """Return the labels of the result's rows, or None if they are y's own."""
    points, at = job.layout.points, request.at
    if points is None:
        return None
    if not get_shape(at, "at"):
        return keys
    name = getattr(at, "name", None) or getattr(request.x, "name", None)
    positions = np.tile(np.arange(points.size), job.layout.group_count)
    point_label = IndexLevel(name, job.layout.axis.parse_text(at, "at"), positions)
    group_labels = [key._replace(positions=key.positions.repeat(points.size)) for key in keys]
    return [*group_labels, point_label]
