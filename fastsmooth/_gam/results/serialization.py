"""An additive model in a file: its terms, knots, coefficients and covariance, and none of its rows.

A file lists the intercept and then the terms in order, with an eliminated term last. The basis has
an order of its own, which suits the kernels, and is rebuilt from the terms' records.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._data.sample import Sample
from ..._data.units import INDICATOR_AXIS, Axis, Predictors
from ..._runtime.jit import Floats, Ints
from ..._storage.archive import Archive, Contents
from ..._storage.header import require
from ..._storage.samples import read_columns, serialise_columns
from ..._storage.schema import Values, read_fields, write_fields
from ..basis.matrix import TermBasis
from ..design import assemble_basis, order_terms
from ..families import FAMILIES, Family, Quantile
from ..families.links import PowerLink
from ..inputs.reading import make_range_sample
from ..terms.base import TERM_TYPES, Term
from .damping import Damping
from .file_checks import check_dampings, check_model
from .file_fields import (
    DAMPING,
    ESTIMATE_FIELDS,
    INFERENCE_FIELDS,
    MAX_FILE_TERMS,
    MODEL_FIELDS,
    POSTERIOR_FIELDS,
    SAMPLE_FIELDS,
    FitFields,
    Posterior,
    get_eliminated_term,
    get_family_fields,
    read_scores,
)
from .model import TermModel
from .noise_fields import read_noise
from .scores import Criteria, Scores
from .uncertainty import Uncertainty

_BYTES_PER_LEVEL = 160  # in a term's margin and in the basis


def _get_file_order(basis: TermBasis, positions: Ints, eliminated: int | None) -> Ints:
    """Return the indices of the columns of X, in the order of a file."""
    terms = order_terms(len(positions) - 1, eliminated)
    return np.r_[tuple(basis.get_span(positions[t]) for t in terms)]


def _take_columns(array: Floats | None, order: Ints, *, axis: int) -> Floats | None:
    """Reorder the `axis` of an optional array that follows the columns of X."""
    return None if array is None else array.take(order, axis)


def describe_fit(fit: FitFields) -> Contents:
    """Return the header and the arrays of a fit."""
    model, sample = fit.model, make_range_sample(fit.sample)
    order = _get_file_order(model.basis, model.positions, get_eliminated_term(fit))
    p = model.basis.dense_count
    posterior = Posterior(
        coefficients=model.coefficients[order],
        basis_means=model.column_means[order],
        covariance=model.covariance[np.ix_(order[:p], order[:p])],
        level_covariance=model.covariance[p:, order[:p]],
        level_blocks=model.covariance[p:, p:],
        aliases=_take_columns(fit.uncertainty.aliases, order[:p], axis=1),
        smoothing_factor=_take_columns(model.smoothing_factor, order[:p], axis=0),
    )
    fields = MODEL_FIELDS + ESTIMATE_FIELDS + get_family_fields(model.family, sample.w_unit)
    return (
        serialise_columns(sample.predictors)
        | write_fields(SAMPLE_FIELDS, sample)
        | write_fields(
            fields, fit, d=sample.x.shape[1], t=len(model.terms), input_rows=sample.input_size
        )
        | write_fields(INFERENCE_FIELDS, fit)
        | write_fields(POSTERIOR_FIELDS, posterior, q=len(order) - p, k=model.basis.block_size)
    )


def read_fit(archive: Archive) -> FitFields:
    """Invert `describe_fit`. No index that the kernels use comes from the file."""
    sample = _read_range_sample(archive)
    values = read_fields(MODEL_FIELDS, archive, d=sample.x.shape[1])
    term_count, used = len(values["terms"]), values["input_columns"]
    require(0 < term_count <= MAX_FILE_TERMS, f"it must have from 1 to {MAX_FILE_TERMS} terms")
    require(
        used is None or sum(used) == len(sample.predictors.inputs.axes),
        "input_columns disagrees with columns",
    )
    family_name, quantile = values["options"]["family"], values["options"]["quantile"]
    require(quantile is None or family_name == "gaussian", "it has both a quantile and a family")
    link_name = values["options"]["link"]
    require(quantile is None or link_name is None, "it has both a quantile and a link")
    family = FAMILIES[family_name]().with_link(link_name) if quantile is None else Quantile()
    fields = ESTIMATE_FIELDS + get_family_fields(family, sample.w_unit)
    values |= read_fields(fields, archive, t=term_count, input_rows=sample.input_size)
    model, aliases = _read_model(
        archive, values, sample.predictors.axes, _restore_family(family, values)
    )
    check_model(model, values["fitted_rows"])
    extrapolation = values["options"]["extrapolation"]
    dampings = [Damping(*(record[f.key] for f in DAMPING.fields)) for record in values["dampings"]]
    if extrapolation != "model":
        check_dampings(dampings, model, sample.x)
    values |= read_fields(INFERENCE_FIELDS, archive)
    scores = Scores(
        values["fitted_rows"],
        values["deviance"].item(),
        values["null_deviance"].item(),
        Criteria._make(values[name].item() for name in Criteria._fields),
        np.array([values["test_statistic"], values["test_df"]]),
        **read_scores(values),
    )
    variance = values["options"]["variance"]
    allows_shape = variance == "auto" and quantile is None and not family.has_point_mass
    uncertainty = Uncertainty(
        model, read_noise(values["noise"], allows_shape=allows_shape), aliases
    )
    return FitFields(
        sample, None, family_name, quantile, values["correlation"], model, used and tuple(used),
        scores, variance, uncertainty, extrapolation, dampings,
    )  # fmt: skip


def _read_range_sample(archive: Archive) -> Sample:
    predictors = read_columns(archive)
    values = read_fields(SAMPLE_FIELDS, archive, d=len(predictors.axes))
    x = values["x_range"]
    require((x[0] <= x[1]).all(), "x_range does not ascend")
    if values["imputation"] is not None:
        predictors = _restore_imputation(predictors, values["imputation"], x)
    return Sample(
        x, np.zeros(2), np.ones(2), predictors, values["input_rows"], None, None,
        values["x_name"], values["y_name"], values["y_origin"], values["weight_unit"],
    )  # fmt: skip


def _restore_imputation(
    predictors: Predictors, records: list[Values], x_range: Floats
) -> Predictors:
    """Return the `predictors` with the fill values and the indicators of a file."""
    axes, count = list(predictors.axes), len(records)
    indicator_count = sum(record["has_indicator"] for record in records)
    require(
        len(axes) == count + indicator_count and axes[count:] == [INDICATOR_AXIS] * indicator_count,
        "imputation disagrees with columns",
    )
    for j, record in enumerate(records):
        axis, value = axes[j], record["fill_value"]
        is_valid = x_range[0, j] <= value <= x_range[1, j]
        if axis.levels:
            is_valid = value in range(len(axis.levels) + axis.allows_new_levels)
            require(not record["has_indicator"], "has_indicator must be false for labels")
        require(is_valid, f"fill_value {value:.3g} is outside the range of column {j}")
        axes[j] = axis._replace(fill_value=value, has_indicator=record["has_indicator"])
    return predictors._replace(axes=tuple(axes))


def _restore_family(family: Family, values: Values) -> Family:
    """Return `family` with the parameters and the dispersion of a file."""
    parameters = {name: values[name] for name in family.parameter_names}
    require(values["theta"] == parameters.get("theta"), "theta must be null for its family")
    parameters["mean_response"] = values["mean_response"]
    if isinstance(family.link, PowerLink):
        parameters["link"] = replace(family.link, floor=values["link_floor"])
    if family.is_discrete:
        parameters["response_type"] = values["response_type"]
    is_known = values["known_dispersion"]
    require(
        not is_known or family.dispersion is not None,
        "known_dispersion must be false for its family",
    )
    return replace(family, dispersion=1.0 if is_known else None, **parameters)


def _read_model(
    archive: Archive, values: Values, axes: Sequence[Axis], family: Family
) -> tuple[TermModel, Floats | None]:
    """Return the model and its aliases."""
    records, eliminated = values["terms"], values["largest_random_term"]
    terms = tuple(_make_term(record, axes) for record in records)
    require(
        eliminated is None or terms[eliminated].is_eliminable,
        "largest_random_term is of another kind",
    )
    level_count = sum(len(axes[j].levels) for term in terms for j in term.label_columns)
    archive.reserve_bytes(_BYTES_PER_LEVEL * level_count)
    with np.errstate(all="ignore"):
        products = [t.rebuild_margins(r, axes) for t, r in zip(terms, records, strict=True)]
    basis, positions = assemble_basis(products, eliminated)
    require(np.isfinite(basis.layout.cubics).all(), "its knots are too close for their scale")

    # The arrays are read first, as their shapes bound the size of all that follows.
    size, p, k = basis.size, basis.dense_count, basis.block_size
    arrays = read_fields(POSTERIOR_FIELDS, archive, size=size, p=p, q=size - p, k=k)
    basis_order = _get_file_order(basis, positions, eliminated).argsort()
    archive.reserve_bytes(8 * size * (p + k))
    covariance, scale = _assemble_inverse(arrays, basis_order, k), values["dispersion"].item()
    if archive.version == 1:
        is_known = values["known_dispersion"]
        reml_scale = 1.0 if is_known else scale
        error_df = np.inf if is_known else max(values["residual_df"], 1.0)
    else:
        reml_scale, error_df = values["reml_dispersion"], float(values["error_df"] or np.inf)
        require(error_df < np.inf or values["known_dispersion"], "error_df is missing")
    if (cluster_df := values["cluster_df"]) is None:
        cluster_df = np.full(len(terms) + 1, np.inf)
    require(not np.isnan(cluster_df).any(), "cluster_df has NaN")
    model = TermModel(
        terms=terms,
        family=family,
        basis=basis,
        positions=positions,
        coefficients=arrays["coefficients"][basis_order],
        inverse=covariance,  # Only leverages need H⁻¹ itself, and a loaded fit has no rows.
        covariance=covariance,
        scale=scale,
        reml_scale=reml_scale,
        residual_df=values["residual_df"],
        error_df=error_df,
        cluster_df=cluster_df,
        column_means=arrays["basis_means"][basis_order],
        df=values["term_df"],
        lam=np.array([record.get("lam", np.nan) for record in records]),
        priors=tuple(t.read_prior(r) for t, r in zip(terms, records, strict=True)),
        scale_df=float(values["dispersion_df"] or max(values["residual_df"], 1.0)),
        dependent=tuple(t for t, record in enumerate(records) if record["dependent"]),
        smoothing_factor=_take_columns(arrays["smoothing_factor"], basis_order[:p], axis=0),
    )
    return model, _take_columns(arrays["aliases"], basis_order[:p], axis=1)


def _assemble_inverse(arrays: Values, basis_order: Ints, block_size: int) -> Floats:
    """Return the covariance in the layout of `basis.kernels`, with any eliminated levels."""
    size, p = len(basis_order), len(arrays["covariance"])
    inverse, dense_order = np.zeros((size, p + block_size)), basis_order[:p]
    inverse[:p, :p] = arrays["covariance"][np.ix_(dense_order, dense_order)]
    if size > p:
        inverse[p:, :p] = arrays["level_covariance"][:, dense_order]
        blocks = arrays["level_blocks" if block_size > 1 else "level_variance"]
        inverse[p:, p:] = blocks.reshape(-1, block_size)
    return inverse


def _make_term(record: Values, axes: Sequence[Axis]) -> Term:
    term_type, columns = TERM_TYPES[record["kind"]], record["columns"]
    require(
        len(set(columns)) == len(columns) in term_type.column_counts,
        f"a {term_type.kind} term has the wrong columns",
    )
    term = term_type.from_record(record)
    require(
        all((axes[j].kind == "U") == (j in term.label_columns) for j in columns),
        f"a {term.kind} term has a column of the wrong kind",
    )
    return term
