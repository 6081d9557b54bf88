"""Validate the arguments of `smooth`: first the options alone, and then with the rows."""

import copy
import math
import reprlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.columns import get_shape, split_columns, unwrap_column
from .._data.libraries import is_instance
from .._data.options import check_choice
from .._data.sample import check_no_missing, check_not_labels, find_missing, read_vector
from .._data.units import Axis, Predictors
from .._gam.families import FAMILIES
from .._gam.method import additive_model, check_quantile
from .._gam.results.noise import VARIANCES
from .._gam.terms.binding import check_terms
from .._results.extrapolation import read_extrapolation
from .._runtime.jit import Floats
from .._series.online import check_deriv
from .._smoothers.method import read_correlation
from .._smoothers.registry import SMOOTHERS
from .._smoothers.spline.method import Spline
from .arrays import check_weight_values
from .containers import Container
from .groups import Groups, read_groups
from .job import FitCall, GapLimit, Job
from .layout import read_column, read_layout

DEFAULT_METHOD = "smoothing_spline"
_COMMON_OPTIONS = ("weights", "nan_policy", "progress")
# In `additive_model`, these options describe a table of several predictors or of several subjects.
_TABLE_OPTIONS = ("time_column", "groups")


class Request(NamedTuple):
    """The arguments of `smooth`, other than y and its axis."""

    x: Any  # It is None for 0, 1, 2, ...
    method: str
    groups: Any
    at: Any
    deriv: int
    per: Any
    shared: bool
    causal: bool
    max_gap: Any
    level: float | None
    full_output: bool
    options: dict[str, Any]  # These include the defaults, and an additive model's family.

    @property
    def is_additive(self) -> bool:
        return "family" in self.options


def read_smoother_options(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Check the names of `options`, and return them with the defaults of the method's function."""
    defaults = SMOOTHERS[check_choice(method, SMOOTHERS, "method")].function.__kwdefaults__ or {}
    return _add_defaults(method, defaults, options)


def _add_defaults(owner: str, defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    if len(merged := defaults | options) > len(defaults):
        name = next(name for name in options if name not in defaults)
        raise TypeError(f"{owner} has no option {name!r}; choose from {', '.join(defaults)}")
    return merged


def read_additive_options(
    method: str, family: str | None, quantile: Any, deriv: int, options: dict[str, Any]
) -> dict[str, Any]:
    """Validate the options of `additive_model`, and return them with its defaults."""
    argument = f"family={family!r}" if quantile is None else f"quantile={quantile!r}"
    if method != DEFAULT_METHOD:
        raise ValueError(
            f"{argument} fits an additive model, so it cannot take method={method!r}; "
            "pass only one of them"
        )
    defaults = {
        name: value
        for name, value in (additive_model.__kwdefaults__ or {}).items()
        if name not in _TABLE_OPTIONS
    }
    options = _add_defaults(f"the additive model of {argument}", defaults, options)
    options |= {"family": defaults["family"] if family is None else family, "quantile": quantile}
    distribution = FAMILIES[check_choice(options["family"], FAMILIES, "family")]()
    distribution = distribution.with_link(options["link"])
    check_quantile(distribution, quantile)
    check_choice(options["variance"], VARIANCES, "variance")
    read_correlation(options["correlation"])
    read_extrapolation(options["extrapolation"], is_automatic=True)
    if options["terms"] is not None:
        check_terms(options["terms"])
    max_deriv = 2 if distribution.link.is_identity else 1
    if deriv > max_deriv:
        raise ValueError(f"deriv must be at most {max_deriv} with {argument}, not {deriv}")
    return options


def check_causal_options(method: str, deriv: int, **arguments: Any) -> None:
    """Raise ValueError for the arguments of `smooth` that have no meaning with causal=True."""
    check_deriv(deriv)
    specified = {} if method == DEFAULT_METHOD else {"method": method}
    specified |= {name: value for name, value in arguments.items() if name not in _COMMON_OPTIONS}
    for name, value in specified.items():
        raise ValueError(
            f"causal=True adapts its own smoothing at every row, so it cannot take "
            f"{name}={reprlib.repr(value)}; pass only one of them"
        )


def read_job(request: Request, container: Container) -> tuple[Job, Groups | None, Any]:
    """Validate all but the values of y. Also return the weights, if they have the shape of y."""
    options = dict(request.options)
    nan_policy = check_choice(options.pop("nan_policy"), ("raise", "omit"), "nan_policy")
    rejects_missing = nan_policy == "raise"
    weights = options.pop("weights")
    offset = options.pop("offset", None)
    del options["progress"]
    x = _read_x(request.x, container)
    groups = None if request.groups is None else read_groups(request.groups, len(x))
    columns = [key.column for key in groups.keys] if groups else []
    if weights is not None or any(map(_may_have_labels, (request.x, offset, *columns))):
        keys = {f"groups[{k}]": column for k, column in enumerate(columns)}
        container.check_labels(x=request.x, weights=weights, offset=offset, **keys)
    row_weights, value_weights = _read_weights(weights, container, rejects_missing=rejects_missing)

    axis = Axis.from_column(x, request.x)
    method_type, is_additive = SMOOTHERS[request.method].method, request.is_additive
    if is_additive:  # The job then holds the default method, which it does not run.
        options = read_smoother_options(request.method, {})
    method = method_type.from_options(request.method, Predictors((axis,), None), **options)
    required = rejects_missing and (row_weights is None or row_weights != 0)
    layout = read_layout(x, axis, groups, request.at, required=required, period=method.period)
    method.check_deriv(request.deriv)
    if method.adaptive and request.shared:
        raise ValueError(
            "adaptive=True fits a penalty to each curve, so it cannot be shared; "
            "pass only one of adaptive and shared"
        )
    if request.shared and isinstance(method, Spline) and method.selects_degree:
        raise ValueError(
            "degree='auto' selects a degree for each curve, so it cannot be shared; "
            "pass degree=1, 3, 5 or 7 with shared=True"
        )
    fit_call = gap_limit = None
    if is_additive:
        source = x if request.x is None else request.x
        fit_call = _read_fit_call(request, source, axis, offset, rejects_missing=rejects_missing)
    if request.max_gap is not None:
        unfolded = layout
        if method.period:
            unfolded = read_layout(x, axis, groups, request.at, required=required, period=None)
        gap_limit = GapLimit(axis.read_duration(request.max_gap, "max_gap"), unfolded)
    job = Job(
        layout,
        method,
        request.deriv,
        row_weights,
        rejects_missing=rejects_missing,
        shared=request.shared,
        with_df=request.full_output,
        is_single_column=container.array.ndim == 1,
        causal=request.causal,
        level=request.level,
        fit_call=fit_call,
        gap_limit=gap_limit,
    )
    return job, groups, value_weights


def _may_have_labels(value: Any) -> bool:
    """Whether a vector could have row labels that contradict y's."""
    return not (
        value is None or type(value) is np.ndarray or is_instance(value, "polars", "Series")
    )


def _read_x(x: Any, container: Container) -> NDArray[Any]:
    """Convert x to a vector, and check that it has one value per row of y."""
    y = container.array
    if math.isnan(y.shape[0]):
        raise ValueError("y has chunks of unknown size; call y.compute_chunk_sizes() first")
    if x is None:
        return np.arange(len(y), dtype=np.float64)
    check_not_labels(x, "x")
    column = read_column(x, "x")
    if len(column) != len(y):
        raise ValueError(
            f"x has {len(column)} rows but y has {len(y)} along axis {container.axis}; "
            "the lengths must match" + ", so check axis" * (y.ndim > 1)
        )
    return column


def _read_weights(
    weights: Any, container: Container, *, rejects_missing: bool
) -> tuple[Floats | None, Any]:
    """Return the weights per row and the weights per value of y. At least one of them is None."""
    if weights is None:
        return None, None
    weights, y = container.read_weights(weights), container.array
    if y.ndim > 1 and weights.shape == y.shape:
        return None, weights
    if weights.ndim > 1 and weights.shape != (len(y), 1):
        raise ValueError(
            f"weights has shape {weights.shape}; "
            f"pass one value per x, or y's shape, {container.shape}"
        )
    # The copy keeps a lazy result independent of later changes to the caller's array.
    row_weights = read_vector(np.asarray(weights), "weights", len(y)).copy()
    check_weight_values(row_weights, rejects_missing=rejects_missing)
    return row_weights, None


def _read_fit_call(
    request: Request, x: Any, axis: Axis, offset: Any, *, rejects_missing: bool
) -> FitCall:
    """Return the call for one curve. Its copies keep a lazy result independent of the caller's."""
    column, at = _copy_column(x, "x"), request.at
    if at is not None:
        at = axis.parse_text(at, "at")
        at = _copy_column(at, "at") if get_shape(at, "at") else at
    if offset is not None:
        offset = read_vector(offset, "offset", len(column)).copy()
        if (missing := find_missing(offset, "offset")) is not None and rejects_missing:
            check_no_missing("offset", missing)
    options = {
        name: value
        for name, value in request.options.items()
        if name not in (*_COMMON_OPTIONS, "offset")
    }
    return FitCall(copy.deepcopy(options), column, at, offset)


def _copy_column(value: Any, name: str) -> Any:
    """Copy a vector, or the only column of a table, with its time zone or calendar."""
    (column,) = split_columns(unwrap_column(value), name)[0].values()
    return copy.copy(column)
