"""An additive model's steps in the prediction pipeline: encode, evaluate, and apply the link."""

from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..._data.columns import NamedColumns, as_array, get_frame_columns
from ..._data.levels import get_label_key
from ..._data.new_points import as_mapping, split_new_points
from ..._data.sample import NUMERIC_AXIS, Sample
from ..._data.units import Predictors
from ..._results.prediction import (
    PREDICTED,
    STANDARD_ERROR,
    Pipeline,
    Query,
    Shape,
)
from ..._runtime.jit import Floats
from ..families.base import LIMIT_SIGNS
from ..families.links import Link
from ..inputs.missing import impute_points
from ..inputs.reading import ColumnMask
from .extrapolation import ExtrapolatedModel
from .model import TermModel
from .noise import NoiseModel


class _Evaluation(NamedTuple):
    """The model at some points, on the scale of the link."""

    eta: Floats
    derivative: Floats | None  # It is None unless the query is for a derivative.
    standard_error: Floats | None  # That of `derivative` if there is one, and otherwise of `eta`.
    x: Floats
    weights: Floats | None  # of new rows, if the user gave them


class Target(NamedTuple):
    """The function that a query is about, and the columns that it reads."""

    link: Link  # It is the identity for the linear predictor itself.
    predictors: Predictors  # those that it reads
    used: ColumnMask  # their mask among the columns of the user's x
    excluded: tuple[int, ...] = ()  # the indices of the terms whose effects are zero
    # This training row has NaN in the columns that are read. It is None if all of them are.
    template: Floats | None = None

    def exclude_terms(self, model: TermModel, sample: Sample, excluded: tuple[int, ...]) -> Target:
        """Return the target without some terms, and without the columns that only they read."""
        kept = {j for t, term in enumerate(model.terms) if t not in excluded for j in term.columns}
        is_read = np.isin(np.arange(len(self.predictors.axes)), list(kept))
        for pair in map(list, self.predictors.indicators.items()):
            is_read[pair] = is_read[pair].any()  # An indicator is derived from its column.
        if is_read.all() or not kept:  # Some column must give the number of points.
            return self._replace(excluded=excluded)
        input_count = len(self.predictors.inputs.axes)
        used = np.array(self.used or [True] * input_count)
        names = self.predictors.names or [f"x{j}" for j in range(len(is_read))]
        used[used.nonzero()] = is_read[:input_count]
        predictors = Predictors(
            tuple(compress(self.predictors.axes, is_read)), tuple(compress(names, is_read))
        )
        template = np.where(is_read, np.nan, sample.x[0])
        return Target(self.link, predictors, tuple(used.tolist()), excluded, template)

    def _select_columns(self, x_new: Any) -> Any:
        if self.used is None:
            return x_new
        return _drop_unused_columns(x_new, self.predictors.inputs, self.used)

    def encode_points(self, x_new: Any, name: str = "x_new") -> tuple[Floats, Shape]:
        """Return `Predictors.encode` of all of the fit's columns."""
        x_new = self._select_columns(x_new)
        if _is_encoded(x_new, self.predictors):
            x, shape = x_new.reshape(-1, x_new.shape[-1]), x_new.shape[:-1]
        else:
            x, shape = self.predictors.inputs.encode(x_new, name)
            if self.predictors.axes[0].fill_value is not None:
                x = impute_points(x, self.predictors.axes)
        if self.template is None:
            return x, shape
        complete = np.tile(self.template, (len(x), 1))
        complete[:, np.isnan(self.template)] = x
        return complete, shape

    def number_new_levels(self, *points: tuple[Any, Floats]) -> dict[int, int]:
        """Give each new label a code of its own, in place, and count them in each column.

        `points` pair the user's points with their encoding, in which new labels share one code.
        """
        axes, names = self.predictors.inputs
        indices: Any = (
            range(len(axes)) if self.template is None else np.isnan(self.template).nonzero()[0]
        )
        counts = {}
        for position, (j, axis) in enumerate(zip(indices, axes, strict=False)):
            codes: dict[Any, int] = {}
            for x_new, x in points if axis.allows_new_levels else ():
                if x_new is None or not (is_new := x[:, j] >= len(axis.levels)).any():
                    continue
                columns, _ = split_new_points(
                    self._select_columns(x_new), names, len(axes), "x_new"
                )
                keys = map(get_label_key, np.asarray(columns[position], object)[is_new])
                x[is_new, j] += [codes.setdefault(key, len(codes)) for key in keys]
                counts[int(j)] = len(codes)
        return counts


def make_pipeline(
    extrapolated: ExtrapolatedModel,
    sample: Sample,
    target: Target,
    query: Query,
    noise: NoiseModel | None,
) -> Pipeline:
    """Return the pipeline for `query`. It holds one training row, so it is cheap to send to Dask.

    Only a prediction interval needs `noise`.
    """
    return Pipeline(
        query,
        encode=target.encode_points,
        evaluate=partial(_evaluate_linear_predictor, extrapolated, query),
        apply_link=partial(
            _apply_inverse_link, extrapolated.model, target.link, query, noise, sample.w_unit
        ),
        needs_sorted_points=False,
        training_x=sample.x[:1],
        x_unit=sample.axis.unit,
        y_offset=sample.y_offset,
    )


def _drop_unused_columns(x_new: Any, predictors: Predictors, used: tuple[bool, ...]) -> Any:
    """Select the used columns by position, unless `Predictors.encode` will match them by name."""
    names = predictors.names or ()
    was_fitted_on_array = names == tuple(f"x{j}" for j in compress(range(len(used)), used))
    if as_mapping(x_new, None if was_fitted_on_array else names) is not None:
        return x_new
    frame = get_frame_columns(x_new, "x_new")
    if frame is None:
        array = as_array(x_new, "x_new")
        has_all_columns = array.shape[-1:] == (len(used),) and (array.ndim > 1 or len(names) > 1)
        return array[..., list(used)] if has_all_columns else x_new
    if was_fitted_on_array and len(frame) == len(used) and names[0] not in frame:
        return NamedColumns(zip(names, compress(frame.values(), used), strict=True))
    return x_new


def _is_encoded(x_new: Any, predictors: Predictors) -> bool:
    """Return whether `x_new` already holds rows of finite doubles in internal units."""
    axes = predictors.axes
    min_ndim = 2 if len(axes) == 1 else 1  # With several columns, a vector is one point.
    return (
        type(x_new) is np.ndarray
        and x_new.dtype == np.float64
        and x_new.shape[-1:] == (len(axes),)
        and min_ndim <= x_new.ndim <= 2
        and axes.count(NUMERIC_AXIS) == len(axes)
        and np.count_nonzero(np.isfinite(x_new)) == x_new.size
    )


def _evaluate_linear_predictor(
    extrapolated: ExtrapolatedModel,
    query: Query,
    x: Floats,
    deriv: int,
    weights: Floats | None = None,
) -> _Evaluation:
    """Return η at `x`, with its derivative and standard error if `query` needs them."""
    orders = {0: deriv} if deriv else None
    eta = extrapolated.compute_eta(x)
    derivative = extrapolated.compute_eta(x, orders) if deriv else None
    if query.outputs == PREDICTED:
        return _Evaluation(eta, derivative, None, x, None)
    estimate = eta if derivative is None else derivative
    error = extrapolated.compute_eta_error(x, orders, estimate)
    return _Evaluation(eta, derivative, error, x, weights)


def _apply_inverse_link(
    model: TermModel,
    link: Link,
    query: Query,
    noise: NoiseModel | None,
    w_unit: float,
    evaluation: _Evaluation,
) -> Floats:
    """Return the values of `query` on the scale of y. Standard errors use the delta method."""
    eta, eta_derivative, eta_error, x, weights = evaluation

    def compute_estimate() -> Floats:
        if eta_derivative is None:
            return link.compute_mean(eta)
        return link.compute_mean_derivative(eta) * eta_derivative

    if eta_error is None:
        return compute_estimate()
    standard_error = abs(link.compute_mean_derivative(eta)) * eta_error
    if query.outputs == STANDARD_ERROR:
        return standard_error
    critical_value = model.compute_critical_values(query.level, x)
    if noise is not None:
        limits = noise.compute_limits(
            model, x, eta, standard_error, weights,
            sigma=np.sqrt(model.scale * w_unit), level=query.level, critical_value=critical_value,
        )  # fmt: skip
        return np.where(np.isnan(eta), np.nan, limits)  # η is NaN under extrapolation="nan".
    if query.deriv:
        return compute_estimate() + LIMIT_SIGNS * critical_value * standard_error
    # Transforming the limits of η keeps them within the family's range.
    limits = link.compute_mean(eta + LIMIT_SIGNS * critical_value * eta_error)
    return limits[::-1] if link.is_decreasing else limits
