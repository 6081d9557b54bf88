"""A smoother's fit in a file: its options, its selection and its rows. Times are in seconds."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.sample import NUMERIC_AXIS, Sample
from .._data.text import SECOND
from .._data.units import Predictors, scale_by_power_of_two
from .._results.extrapolation import EXTRAPOLATIONS
from .._runtime.jit import Floats
from .._select.criteria import CRITERIA
from .._select.selection import Selection
from .._storage.archive import Archive, Contents
from .._storage.header import Flag, Integer, Number, Text, require
from .._storage.samples import load_sample, serialise_sample, standardise_loaded_sample
from .._storage.schema import Array, Field, ListOf, Record, Values, read_fields, write_fields
from .method import Method

# A selected bandwidth can exceed the period by a rounding error, so validation shrinks it first.
_ROUNDING_ALLOWANCE = 1 - 1e-12


class NoiseSummary(NamedTuple):
    """What a fit reports of its noise; see `_noise.model`."""

    correlation: float
    selection_correlation: float | None = None  # It is set if selection used a lower one.
    cluster_sd: float | None = None  # This is the effect that tied rows share, at unit weight.
    cycle_length: float | None = None  # This is in rows, for a cycle that counts as noise.


class StoredEstimates(NamedTuple):
    """Estimates that a file stores, so that a later release cannot estimate them differently."""

    noise: NoiseSummary
    robust_weights: Floats | None  # These are the weights of a robust fit's last refit.


class SmootherState(NamedTuple):
    """The fields of a `SmoothFit`, after its method's name."""

    sample: Sample
    selection: Selection | None
    method: Method
    smoothing: Floats  # This is for a batch of one, in internal units.
    estimates: StoredEstimates


def _get_method_with_smoothing(state: SmootherState) -> Method:
    """The method, with the smoothing in use as its `fixed_smoothing` value, in the user's units."""
    if state.method.fixed_smoothing is not None:
        return state.method
    exponents = _compute_unit_exponents(state.method, state.sample)
    return replace(
        state.method, fixed_smoothing=scale_by_power_of_two(state.smoothing[0], exponents)
    )


def _get_sampling_step(state: SmootherState) -> float | None:
    widths = state.method.cell_widths
    return None if widths is None else widths.item() * state.sample.axis.unit


def _get_robust_weights(state: SmootherState) -> Floats | None:
    weights = state.estimates.robust_weights
    return None if weights is None else weights * state.sample.w_unit


def _get_candidates(selection: Selection) -> Floats:
    """The candidates as numbers, with timedeltas in seconds."""
    candidates = selection.candidates
    numbers = [c / SECOND if isinstance(c, np.timedelta64) else c for c in candidates.flat]
    return np.reshape(numbers, candidates.shape)


def _get_period(values: Values) -> float | None:
    return values["options"]["period"]


def _is_robust(values: Values) -> bool:
    return bool(values["options"].get("robust") or values["options"].get("robust_iterations"))


# The sample has n rows and d columns, and the selection has k candidates. `Method.from_options`
# validates the options further, exactly as it does for the method's function.
_CORRELATION = Number(0, math.nextafter(1, 0))
_KERNEL_OPTIONS = (
    Field("bandwidth", lambda v: ListOf(Number()) if v["d"] > 1 else Number(), "fixed_smoothing"),
    Field("kernel", Text()),
    Field("degree", Integer()),
    Field("algorithm", Text()),
)
_METHOD_OPTIONS = {
    "nadaraya_watson": _KERNEL_OPTIONS,
    "local_polynomial": _KERNEL_OPTIONS,
    "loess": (
        Field("span", Number(), "fixed_smoothing"),
        Field("degree", Integer()),
        Field("robust_iterations", Integer()),
    ),
    "smoothing_spline": (
        Field("lam", Number(), "fixed_smoothing"),
        Field("robust", Flag(), "robust_iterations"),
        Field("adaptive", Flag()),
        Field("degree", Integer(), since=2, default=3),
        Field("outlier_side", Text(), since=2, default="both"),
    ),
}
_COMMON_OPTIONS = (
    Field("period", Number(), nullable=True),
    Field("correlation", _CORRELATION, nullable=True),
    Field("extrapolation", Text(EXTRAPOLATIONS), since=2, default="model"),
)
_SELECTION = Record(
    Field("criterion", Text(CRITERIA)),
    Field(
        "candidates",
        lambda v: Array("k", "d", minimum=0) if v["d"] > 1 else Array("k", minimum=0),
        _get_candidates,
    ),
    Field("scores", Array("k", finite=False)),
    Field("index", lambda v: Integer(0, v["k"] - 1)),
    Field("at_boundary", Flag()),
)
_FIELDS = (
    Field(
        "options",
        lambda v: Record(*_METHOD_OPTIONS[v["method"]], *_COMMON_OPTIONS),
        _get_method_with_smoothing,
    ),
    Field("correlation", _CORRELATION, "estimates.noise.correlation"),
    *(
        Field(name, Number(0), f"estimates.noise.{name}", nullable=True, since=2)
        for name in NoiseSummary._fields[1:]
    ),
    Field("period_start", Number(), "sample.axis.period_start", when=_get_period, default=0.0),
    Field(
        "sampling_step",
        lambda v: Number(0, v["options"]["period"]),
        _get_sampling_step,
        when=_get_period,
        nullable=True,
    ),
    Field("robust_weights", Array("n", minimum=0), _get_robust_weights, when=_is_robust),
    Field("selection", _SELECTION, nullable=True),
)


def serialise_smoother(state: SmootherState) -> Contents:
    """Collect everything that a smoother's file stores."""
    contents = write_fields(_FIELDS, state, method=state.method.name, d=state.sample.x.shape[1])
    return contents | serialise_sample(state.sample)


def load_smoother(
    method_class: type[Method], archive: Archive, *, is_multivariate: bool
) -> SmootherState:
    """Read and validate the state that `serialise_smoother` stored."""
    name, sample = archive.header.read_text("method"), load_sample(archive)
    row_count, column_count = sample.x.shape
    require((column_count > 1) == is_multivariate, f"{name} cannot have {column_count} columns")
    values = read_fields(_FIELDS, archive, method=name, n=row_count, d=column_count)

    method = _make_method(method_class, name, values["options"], column_count)
    sample = standardise_loaded_sample(sample, method.period, values["period_start"])
    # Standardising guarantees two unique x, so they are counted only if the method needs more.
    unique_x_count = 2 if method.can_fit(row_count, 2) else len(np.unique(sample.x, axis=0))
    if not method.can_fit(row_count, unique_x_count):
        raise ValueError(method.explain_unfittable(row_count, unique_x_count))
    if values["sampling_step"] is not None:
        method = replace(method, cell_widths=np.array([values["sampling_step"] / sample.axis.unit]))

    robust_weights = values["robust_weights"]
    if robust_weights is not None:
        robust_weights = robust_weights / sample.w_unit
        is_valid = robust_weights.any() and (robust_weights <= sample.w).all()
        require(is_valid, "robust_weights must not exceed the weights, and not all be 0")
    selection = values["selection"] and _make_selection(values["selection"], method, sample)
    smoothing = scale_by_power_of_two(
        method.fixed_smoothing, -_compute_unit_exponents(method, sample)
    )
    estimates = StoredEstimates(
        NoiseSummary(*(values[name] for name in NoiseSummary._fields)), robust_weights
    )
    return SmootherState(sample, selection, method, np.array([smoothing]), estimates)


def _compute_unit_exponents(method: Method, sample: Sample) -> Any:
    """For each column, the e such that the user's smoothing is the internal one times 2**e."""
    exponents = [
        method.compute_unit_exponent(sample.units._replace(x=axis.unit))
        for axis in sample.predictors.axes
    ]
    return exponents[0] if len(exponents) == 1 else np.array(exponents)


def _make_method(
    method_class: type[Method], name: str, options: dict[str, Any], column_count: int
) -> Method:
    """Validate the options as the method's function does, with the stored smoothing as given."""
    predictors = Predictors((NUMERIC_AXIS,) * column_count, None)
    given = method_class.read_given(options[method_class.parameter], predictors)
    overrides = {
        "criterion": "auto",
        "candidates": None,
        "df": None,
        # The function rejects adaptive=True together with lam.
        method_class.parameter: None if options.get("adaptive") else given * _ROUNDING_ALLOWANCE,
    }
    return replace(
        method_class.from_options(name, predictors, **options | overrides), fixed_smoothing=given
    )


def _make_selection(record: Values, method: Method, sample: Sample) -> Selection:
    exponents = _compute_unit_exponents(method, sample)
    candidates = scale_by_power_of_two(record["candidates"], -exponents)
    return Selection(
        method.parameter,
        record["criterion"],
        method.decode(candidates, sample.predictors, sample.units),
        record["scores"],
        record["index"],
        record["at_boundary"],
    )
