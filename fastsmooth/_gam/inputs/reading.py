"""Read the rows and columns that an additive model uses, through the shared input layer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..._data.columns import NamedColumns, get_frame_columns, split_columns
from ..._data.curves import centre_curves
from ..._data.keys import find_column_index
from ..._data.sample import Sample, check_no_missing, find_missing, read_sample, read_vector
from ..._data.units import compute_weight_unit
from ..._runtime.jit import Floats, Ints
from ..families import Family, Observations
from ..families.response import ResponseSummary
from ..terms import Term

NAN_POLICIES = ("raise", "omit", "indicator")
ColumnMask = tuple[bool, ...] | None  # Whether a term uses each column of x; None if all are used.
# With a link, the largest y must lie within this factor of 1. The mean is limited to exp(±300).
_MAX_RESPONSE = 1e100


def split_table(x: Any) -> Any:
    """Return the columns of a table by name, or else `x`. A dataframe is slow to split again."""
    columns = get_frame_columns(x)
    return x if columns is None else NamedColumns(columns)


def resolve_term_columns(x: Any, terms: Sequence[Term]) -> tuple[Sequence[Term], ColumnMask]:
    """Return the terms with their columns as indices among the used columns, and the used mask."""
    if not terms:
        return terms, None
    columns, has_names = split_columns(x, "x")
    names = list(columns) if has_names else None
    if not has_names and len(columns) == 1 and getattr(x, "name", None) is not None:
        names = [x.name]
    term_indices = [
        [find_column_index(key, names, len(columns)) for key in term.columns] for term in terms
    ]
    used_indices = sorted({j for indices in term_indices for j in indices})
    terms = [
        replace(term, columns=tuple(map(used_indices.index, indices)))
        for term, indices in zip(terms, term_indices, strict=True)
    ]
    used = tuple(j in used_indices for j in range(len(columns)))
    return terms, None if all(used) else used


def select_used_columns(x: Any, used: ColumnMask) -> Any:
    """Return the used columns of `x`. Those of an array are named for their indices, as in "x2"."""
    if used is None:
        return x
    columns, has_names = split_columns(x, "x")
    return NamedColumns(
        (key if has_names else f"x{key}", column) for key, column in compress(columns.items(), used)
    )


def read_rows(
    x: Any,
    y: Any,
    weights: Any,
    offset: Any,
    nan_policy: str,
    terms: Sequence[Term],
    *,
    partial: bool = False,
) -> tuple[Sample, Floats | None]:
    """Return `read_sample`'s result, and the offset of every input row.

    A row with a missing offset is treated like one with a missing y. With `partial`, the rows are
    one partition, and the checks of the full table are left to the caller.
    """
    label_indices = {j for term in terms for j in term.label_columns}
    keys = list(split_columns(x, "x")[0]) if label_indices else []
    factors = [keys[j] for j in label_indices]
    options = {"partial": partial, "keep_missing_x": nan_policy == "indicator"}
    sample = read_sample(
        x, y, weights, "raise" if nan_policy == "raise" else "omit", factors, **options
    )
    if offset is None:
        return _allow_new_levels(sample, terms), None
    offsets = read_vector(offset, "offset", sample.input_size).copy()
    is_missing = find_missing(offsets, "offset")
    if is_missing is not None:
        if nan_policy == "raise":
            takes_part = np.isin(np.arange(sample.input_size), _get_input_indices(sample))
            check_no_missing("offset", is_missing & takes_part)
        masked_y = np.where(is_missing, np.nan, read_vector(y, "y", sample.input_size))
        remaining = read_sample(x, masked_y, weights, "omit", factors, **options)
        sample = remaining._replace(y_name=sample.y_name)
    return _allow_new_levels(sample, terms), offsets


def _allow_new_levels(sample: Sample, terms: Sequence[Term]) -> Sample:
    """Allow new levels at prediction in each column that only random terms use."""
    if not any(term.is_random for term in terms):
        return sample
    axes = list(sample.predictors.axes)
    for j in {j for term in terms for j in term.label_columns}:
        is_random = all(term.is_random for term in terms if j in term.columns)
        axes[j] = axes[j]._replace(allows_new_levels=is_random)
    return sample._replace(predictors=sample.predictors._replace(axes=tuple(axes)))


def _get_input_indices(sample: Sample) -> Ints:
    return np.arange(sample.input_size) if sample.input_indices is None else sample.input_indices


def make_observations(sample: Sample, offsets: Floats | None) -> Observations:
    """Return the rows of `sample`, given `offsets` for all the input rows."""
    if offsets is not None and sample.input_indices is not None:
        offsets = offsets[sample.input_indices]
    return Observations(sample.x, sample.y, sample.w, offsets)


def summarise_response(sample: Sample, family: Family) -> ResponseSummary | None:
    """Raise ValueError if y is outside the family's support. Least squares needs no summary."""
    in_support = family.is_in_support(sample.y)
    if np.count_nonzero(in_support) < len(in_support):
        index = in_support.argmin()
        raise ValueError(
            f"y is {sample.y[index]:g} at row {_get_input_indices(sample)[index]}, but the "
            f"{family.name} family needs values {family.support}"
        )
    if family.is_least_squares:
        return None
    return ResponseSummary.from_rows(sample.y, sample.w, with_order=family.has_heavy_tails)


def is_frequency_table(sample: Sample, response: ResponseSummary | None) -> bool:
    """Whether the weights count 0/1 outcomes: most values of x have one row for each outcome."""
    if not response or response.is_unweighted or not response.is_binary:
        return False
    if not response.has_whole_weights:
        return False
    _, indices, sizes = np.unique(sample.x, axis=0, return_inverse=True, return_counts=True)
    is_pair = (sizes == 2) & (np.bincount(indices, sample.y) == 1)
    return bool(is_pair.mean() > 0.5)


def specialise_family(
    family: Family, response: ResponseSummary | None, max_weight: float, *, has_frequencies: bool
) -> tuple[Family, float]:
    """Return the special case of `family` that the rows allow, and the divisor of the weights."""
    if response is None:
        return family, compute_weight_unit(max_weight)
    is_in_range = not response.max_y or 1 / _MAX_RESPONSE <= response.max_y <= _MAX_RESPONSE
    if not (is_in_range or family.link.is_identity):
        raise ValueError(
            f"the largest y is {response.max_y:.3g}, but the {family.name} family needs it from "
            f"{1 / _MAX_RESPONSE:g} to {_MAX_RESPONSE:g}; express y in other units"
        )
    family = family.adapt_to_response(response, has_frequencies=has_frequencies).scale_link(
        response
    )
    with np.errstate(all="ignore"):
        w_unit = family.choose_weight_unit(response)
    if w_unit is not None and not 0 < w_unit < np.inf:
        raise ValueError(
            f"weights reach {max_weight:.3g} and y reaches {response.max_y:.3g}, so sums of their "
            "squares are out of range; express them in other units"
        )
    return family, w_unit or compute_weight_unit(max_weight)


def centre_response(y: Floats, family: Family) -> float:
    """If the family allows it, subtract one of the values of `y` in place, and return it."""
    return centre_curves(y, np.array([0, len(y)])).item() if family.is_location else 0.0


def copy_in_internal_units(sample: Sample, family: Family, w_unit: float) -> Sample:
    """Return a copy of `sample` in internal units, which shares no array with the user's inputs."""
    y = sample.y.copy()
    y_offset = centre_response(y, family)
    return sample._replace(
        x=sample.x.copy(), y=y, w=sample.w / w_unit, y_offset=y_offset, w_unit=w_unit
    )


def make_range_sample(sample: Sample) -> Sample:
    """Return a sample of two rows, which hold each column's minimum and maximum."""
    x = np.array([(column.min(), column.max()) for column in sample.x.T]).T.copy()
    return sample._replace(x=x, y=np.zeros(2), w=np.ones(2), input_indices=None, zero_weight=None)
