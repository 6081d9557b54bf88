"""Keep the rows whose predictors are missing, for ``nan_policy="indicator"``.

A missing label becomes a last level, None. A missing number or time becomes its column's median,
and a further column of x marks those rows, so that `terms/missing.py` can fit how they differ.
A column that was complete in the fit has no such level or column, and at new points a missing value
then counts as the median, as the most frequent level, or as a new level of a random term.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._data.sample import Sample
from ..._data.units import INDICATOR_AXIS, Axis, Predictors
from ..._runtime.jit import Floats, Ints
from ..families import Observations
from ..rows.order_statistics import compute_medians
from ..rows.table import RowTable


def plan_imputation(table: RowTable, sample: Sample) -> Predictors:
    """Return the predictors with a fill value for each column, and with the indicators."""
    axes, names = list(sample.predictors.axes), sample.column_names
    observed_counts = table.reduce(_count_observed)
    check_observed(observed_counts, names)
    missing_counts = table.row_count - observed_counts
    numeric_columns = [j for j, axis in enumerate(axes) if not axis.levels]
    medians = compute_medians(table, numeric_columns, observed_counts)
    for j, (axis, count) in enumerate(zip(axes, missing_counts.tolist(), strict=True)):
        if not axis.levels:
            axes[j] = axis._replace(fill_value=medians[j], has_indicator=count > 0)
        elif count or axis.allows_new_levels:
            levels = axis.levels + (None,) * (count > 0)
            axes[j] = axis._replace(levels=levels, fill_value=float(len(axis.levels)))
        else:
            level_counts = table.reduce(_count_levels, j, len(axis.levels))
            axes[j] = axis._replace(fill_value=float(level_counts.argmax()))
    added = [f"missing({name})" for name, a in zip(names, axes, strict=True) if a.has_indicator]
    user_names = sample.predictors.names
    return Predictors((*axes, *[INDICATOR_AXIS] * len(added)), user_names and (*user_names, *added))


def check_observed(is_observed: Iterable[object], names: Sequence[str]) -> None:
    """Raise ValueError for the first column that has no value."""
    for flag, name in zip(is_observed, names, strict=True):
        if not flag:
            raise ValueError(f"{name} is missing in every row that has a y; drop it from x")


def _count_observed(rows: Observations) -> Ints:
    """Return the number of values in each column of x that are not NaN."""
    return np.array([np.count_nonzero(column == column) for column in rows.x.T])


def _count_levels(rows: Observations, column: int, level_count: int) -> Ints:
    return np.bincount(rows.x[:, column].astype(np.int64), minlength=level_count)


def impute_points(x: Floats, axes: Sequence[Axis]) -> Floats:
    """Return a copy of the user's columns with no NaN, followed by the indicators."""
    inputs, indicator = axes[: x.shape[1]], x.shape[1]
    imputed = np.zeros((len(x), len(inputs) + sum(axis.has_indicator for axis in inputs)))
    for j, axis in enumerate(inputs):  # NumPy is slow along the short rows of a table.
        (missing,) = np.isnan(x[:, j]).nonzero()
        imputed[:, j] = x[:, j]
        imputed[missing, j] = axis.fill_value
        if axis.has_indicator:
            imputed[missing, indicator] = 1.0
            indicator += 1
    return imputed


def impute_rows(rows: Observations, axes: Sequence[Axis]) -> Observations:
    return rows._replace(x=impute_points(rows.x, axes))


def impute_sample(sample: Sample, predictors: Predictors) -> Sample:
    """Return the sample with the `predictors` from `plan_imputation`."""
    zero_weight = sample.zero_weight
    if zero_weight is not None:
        zero_weight = zero_weight._replace(x=impute_points(zero_weight.x, predictors.axes))
    x = impute_points(sample.x, predictors.axes)
    return sample._replace(x=x, predictors=predictors, zero_weight=zero_weight)


def impute_range_sample(sample: Sample, predictors: Predictors) -> Sample:
    """Do so for a sample whose two rows hold each column's minimum and maximum."""
    sample = impute_sample(sample, predictors)
    for j, axis in enumerate(predictors.axes):
        if axis.levels:
            sample.x[1, j] = len(axis.levels) - 1
    return sample
