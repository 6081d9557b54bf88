"""The fields of an additive model's file: their names, types, ranges and sources."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._data.sample import Sample
from ..._data.units import Axis
from ..._results.extrapolation import EXTRAPOLATIONS
from ..._runtime.jit import Floats
from ..._storage.header import MIN_POSITIVE, Flag, Integer, Number, Text, require
from ..._storage.samples import SAMPLE_SUMMARY_FIELDS
from ..._storage.schema import Array, Field, ListOf, Record, Values
from ..families import FAMILIES, Family
from ..families.discrete import RESPONSE_TYPES
from ..families.links import PowerLink
from ..inputs.reading import ColumnMask
from ..terms.base import TERM_TYPES
from ..terms.binding import MAX_TERMS
from ..terms.records import TermRecord
from .damping import Damping
from .kept_rows import KeptRows
from .model import TermModel
from .noise import VARIANCES
from .noise_fields import NOISE_RECORD
from .scores import Scores
from .uncertainty import Uncertainty

_MAX_BELOW_ONE = math.nextafter(1, 0)
MAX_FILE_TERMS = 10 * MAX_TERMS  # Each `by` may add a factor, and missing values add more terms.
_DEVIANCE_TOLERANCE = 1e-3  # for each row, as a deviance that is not a sum of squares can cancel
_MAX_NUMBER = sys.float_info.max  # JSON has no infinity, so this stands for it.
_SCORE_MINIMA = {"log_likelihood": -_MAX_NUMBER, "parameter_count": 0.0}


class FitFields(NamedTuple):
    """The fields of an `AdditiveFit`, after its method's name."""

    sample: Sample
    selection: None
    family: str
    quantile: float | None
    correlation: float
    model: TermModel
    used: ColumnMask
    scores: Scores | KeptRows
    variance: str
    uncertainty: Uncertainty
    extrapolation: str
    dampings: Sequence[Damping]


class Posterior(NamedTuple):
    """The arrays that follow the columns of X, in the order of a file."""

    coefficients: Floats
    basis_means: Floats
    covariance: Floats
    level_covariance: Floats
    level_blocks: Floats
    aliases: Floats | None
    smoothing_factor: Floats | None


def _list_term_records(fit: FitFields) -> list[TermRecord]:
    model = fit.model
    return [
        TermRecord(term, model.get_fitted_term(t), t in model.dependent)
        for t, term in enumerate(model.terms)
    ]


def get_eliminated_term(fit: FitFields) -> int | None:
    return int(fit.model.positions.argmax()) if fit.model.basis.eliminated_count else None


def _get_link_name(fit: FitFields) -> str | None:
    """Return None for the family's default link."""
    name = fit.model.family.link.name
    return None if name == FAMILIES[fit.family].link.name else name


def _get_error_df(fit: FitFields) -> float | None:
    return None if fit.model.error_df == np.inf else fit.model.error_df


def _list_imputed_axes(sample: Sample) -> Sequence[Axis] | None:
    return None if sample.axis.fill_value is None else sample.predictors.inputs.axes


_IMPUTATION = Record(Field("fill_value", Number()), Field("has_indicator", Flag()))
# There are d columns and t terms. An eliminated term has q columns of X, k for each level, which
# follow p others.
SAMPLE_FIELDS = (
    *SAMPLE_SUMMARY_FIELDS,
    Field("x_range", Array(2, "d"), "x"),
    Field("weight_unit", Number(MIN_POSITIVE), "w_unit"),
    # Under nan_policy="indicator", these describe each column but the indicators.
    Field("imputation", ListOf(_IMPUTATION), _list_imputed_axes, optional=True, since=2),
)
_OPTIONS = Record(
    Field("family", Text(FAMILIES)),
    Field(
        "link",
        lambda v: Text([link.name for link in FAMILIES[v["family"]].links]),
        _get_link_name,
        optional=True,
        since=2,
    ),
    Field("quantile", Number(MIN_POSITIVE, _MAX_BELOW_ONE), nullable=True),
    Field("extrapolation", Text(EXTRAPOLATIONS), since=2, default="model"),
    Field("variance", Text(VARIANCES), since=2, default="constant"),
)
_TERM = Record(
    Field("kind", Text(TERM_TYPES), "term.kind"),
    Field("columns", lambda v: ListOf(Integer(0, v["d"] - 1)), "term.columns"),
    Field("dependent", Flag(), "is_dependent"),
    variant=lambda v: TERM_TYPES[v["kind"]].file_fields,
)
# These fields are in the order of `Damping`'s.
DAMPING = Record(
    Field("term_index", Integer(0, MAX_FILE_TERMS)),
    Field("damping_lengths", Array("curve_count", minimum=MIN_POSITIVE), "lengths"),
    Field("gaps", Array("gap_count", 2)),
    Field("blends", Array("curve_count", "gap_count", minimum=0, maximum=1)),
)
MODEL_FIELDS = (
    Field("options", _OPTIONS, lambda fit: fit),
    Field("input_columns", ListOf(Flag()), "used", nullable=True),
    Field("terms", ListOf(_TERM), _list_term_records),
    Field("known_dispersion", Flag(), "model.known_scale"),
    Field("residual_df", Number(), "model.residual_df"),
    Field("noise", NOISE_RECORD, "uncertainty.noise", since=2),
    Field(
        "dampings",
        ListOf(DAMPING),
        when=lambda v: v["options"]["extrapolation"] != "model",
        since=2,
        default=(),
    ),
)
# These depend on t and input_rows. A scalar that may be NaN is an array, as JSON has no NaN.
ESTIMATE_FIELDS = (
    Field("fitted_rows", lambda v: Integer(2, v["input_rows"]), "scores.row_count"),
    Field(
        "largest_random_term", lambda v: Integer(0, v["t"] - 1), get_eliminated_term, nullable=True
    ),
    Field("term_df", Array("t"), "model.df"),
    Field("test_statistic", Array("t", minimum=0, finite=False), lambda fit: fit.scores.tests[0]),
    Field("test_df", Array("t", minimum=0), lambda fit: fit.scores.tests[1]),
    Field("dispersion", Array(minimum=0, finite=False), "model.scale"),
    Field("reml_dispersion", Number(0), "model.reml_scale", since=2),
    Field("dispersion_df", Array(minimum=1), "model.scale_df", since=2),
    Field("error_df", Array(minimum=1), _get_error_df, optional=True, since=2),
    Field(
        "cluster_df",
        lambda v: Array(v["t"] + 1, minimum=0, finite=False),
        lambda fit: fit.model.cluster_df if np.isfinite(fit.model.cluster_df).any() else None,
        optional=True,
        since=2,
    ),
    Field("sigma", Array(minimum=0, finite=False), "scores.criteria.sigma"),
    Field("loocv", Array(minimum=0, finite=False), "scores.criteria.loocv"),
    Field("gcv", Array(minimum=0, finite=False), "scores.criteria.gcv"),
    Field("aicc", Array(finite=False), "scores.criteria.aicc"),
)
POSTERIOR_FIELDS = (
    Field("covariance", Array("p", "p")),
    Field("coefficients", Array("size")),
    Field("basis_means", Array("size")),
    Field("level_covariance", Array("q", "p"), when=lambda v: v["q"]),
    Field(
        "level_variance",
        Array("q"),
        lambda posterior: posterior.level_blocks[:, 0],
        when=lambda v: v["q"] and v["k"] == 1,
    ),
    Field("level_blocks", Array("q", "k"), when=lambda v: v["k"] > 1),
    Field("aliases", Array("alias_count", "p"), optional=True, since=2),
    Field("smoothing_factor", Array("p", "smoothing_rank"), optional=True, since=2),
)


def get_family_fields(family: Family, weight_unit: float) -> tuple[Field, ...]:
    """Return the fields whose presence or range depends on the family."""
    tolerance = 0.0 if family.is_least_squares else _DEVIANCE_TOLERANCE * weight_unit

    def get_deviance_type(values: Values) -> Array:
        return Array(minimum=-tolerance * values["fitted_rows"], finite=False)

    return (
        Field("correlation", Number(0, _MAX_BELOW_ONE)),
        Field("deviance", get_deviance_type, "scores.deviance"),
        Field("null_deviance", get_deviance_type, "scores.null_deviance"),
        # Every file has this key. A family that has the parameter declares it again, below.
        Field("theta", Number(MIN_POSITIVE), lambda _: None, nullable=True),
        *(
            Field(name, Number(*limits), f"model.family.{name}")
            for name, limits in zip(family.parameter_names, family.parameter_ranges, strict=True)
        ),
        Field(
            "mean_response",
            Number(MIN_POSITIVE),
            "model.family.mean_response",
            when=lambda _: not family.link.is_identity,
            since=2,
            default=1.0,
        ),
        Field(
            "link_floor",
            Number(MIN_POSITIVE),
            "model.family.link.floor",
            when=lambda _: isinstance(family.link, PowerLink),
            since=2,
        ),
        Field(
            "response_type",
            Text(RESPONSE_TYPES),
            "model.family.response_type",
            when=lambda _: family.is_discrete,
            since=2,
            default="counts",
        ),
    )


def _encode_number(value: float) -> float | None:
    return None if math.isnan(value) else max(min(value, _MAX_NUMBER), -_MAX_NUMBER)


def _decode_number(value: float | None) -> float:
    if value is None:
        return math.nan
    return value * math.inf if abs(value) == _MAX_NUMBER else float(value)


def _make_score_field(name: str, minimum: float) -> Field:
    def get_value(fit: Any) -> float | None:
        return _encode_number(getattr(fit.scores, name))

    return Field(name, Number(minimum), get_value, nullable=True, since=2)


def _list_lam(fit: Any) -> list[list[float]] | None:
    return fit.scores.lam and [values.clip(0, _MAX_NUMBER).tolist() for values in fit.scores.lam]


# These serve comparisons and reports.
INFERENCE_FIELDS = (
    *(_make_score_field(name, minimum) for name, minimum in _SCORE_MINIMA.items()),
    Field("lam", ListOf(ListOf(Number(0))), _list_lam, nullable=True, since=2),  # type: ignore[arg-type]
)


def read_scores(values: Values) -> dict[str, Any]:
    """Return the fields of `Scores` that `INFERENCE_FIELDS` hold."""
    scores: dict[str, Any] = {name: _decode_number(values[name]) for name in _SCORE_MINIMA}
    if (lam := values["lam"]) is not None:
        require(len(lam) == len(values["terms"]), "lam must have a list for each term")
        scores["lam"] = tuple(np.array([*map(_decode_number, term_lam)]) for term_lam in lam)
    return scores
