"""From predictors to the columns of a linear model, with labels as R's treatment contrasts."""

from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from .._data.sample import Sample
from .._runtime.jit import Floats, Ints
from .kernels.design import evaluate_model, fill_design
from .kernels.qr import ScaledColumns
from .solve import ChunkedColumns, LeastSquaresSolution, count_chunk_rows

_CACHE_SIZE = 16  # The regressors depend only on the numbers of levels, and are cached by those.
MAX_LEVELS = 1000  # Each level is a dense column, so a fit's time grows with their square.


class Regressor(NamedTuple):
    """The column of one coefficient: a predictor, or the indicator of one of its levels."""

    predictor_index: int
    level_index: int = -1  # It is −1 for the predictor itself.


_INTERCEPT = Regressor(-1, 0)  # This is an indicator that is always 1.


def list_regressors(sample: Sample, *, intercept: bool) -> tuple[Regressor, ...]:
    """The first level of each column of labels is the reference level, and has no coefficient.

    Without an intercept, the first such column keeps all its levels.
    """
    level_counts = tuple([len(axis.levels) for axis in sample.predictors.axes])
    if (max_count := max(level_counts)) > MAX_LEVELS:
        name = sample.column_names[level_counts.index(max_count)]
        raise ValueError(
            f"column {name!r} has {max_count:,} levels, past the limit of {MAX_LEVELS:,}; "
            "convert it to numbers, or use a random term in additive_model"
        )
    return _enumerate_regressors(level_counts, has_constant=intercept)


@lru_cache(_CACHE_SIZE)
def _enumerate_regressors(
    level_counts: tuple[int, ...], *, has_constant: bool
) -> tuple[Regressor, ...]:
    regressors: list[Regressor] = []
    for j, level_count in enumerate(level_counts):
        if level_count:
            # A single level is kept, so that it is reported as a constant column.
            first_level = int(has_constant and level_count > 1)
            regressors += (Regressor(j, code) for code in range(first_level, level_count))
            has_constant = True
        else:
            regressors.append(Regressor(j))
    return tuple(regressors)


@lru_cache(_CACHE_SIZE)
def tabulate_regressors(regressors: tuple[Regressor, ...], intercept_count: int) -> Ints:
    """Return the intercept and the regressors as the (p, 2) array that the kernels take."""
    entries = chain(_INTERCEPT * intercept_count, *regressors)
    table = np.fromiter(entries, np.int64).reshape(-1, 2)
    table.setflags(write=False)
    return table


def make_design(points: Floats, regressor_table: Ints, shifts: Floats, scales: Floats) -> Floats:
    """Return the shifted and scaled (p, m) values of the regressors at (m, d) `points`."""
    design = np.empty((len(regressor_table), len(points)))
    fill_design(np.ascontiguousarray(points.T), regressor_table, shifts, scales, design)
    return design


def evaluate_solution(
    points: Floats, regressor_table: Ints, solution: LeastSquaresSolution
) -> Floats:
    """Return the fit at (m, d) `points`, in y's units, without storing their design matrix."""
    x, values = np.ascontiguousarray(points.T), np.empty(len(points))
    evaluate_model(x, regressor_table, solution.shifts, solution.scales, solution.beta, values)
    return values


def expand_contrasts(
    problem: ScaledColumns, regressors: tuple[Regressor, ...], intercept_count: int
) -> ChunkedColumns:
    """Replace the predictors in `problem`, which hold labels as codes, by the regressors."""
    predictor_count = len(problem.shifts) - intercept_count - 1
    if len(regressors) == predictor_count and all(level < 0 for _, level in regressors):
        return ChunkedColumns.from_stored(problem)
    regressors = (*regressors, Regressor(predictor_count))  # The last column is y.
    table = tabulate_regressors(regressors, intercept_count)
    source_shifts, source_scales = problem.shifts.tolist(), problem.scales.tolist()
    shifts, scales = source_shifts[:intercept_count], source_scales[:intercept_count]
    for j, level in regressors:  # An indicator needs no shift and no scale.
        shifts.append(source_shifts[intercept_count + j] if level < 0 else 0.0)
        scales.append(source_scales[intercept_count + j] if level < 0 else 1.0)
    scaling = np.array(shifts), np.array(scales)
    points, q = problem.columns[intercept_count:].T, len(table)
    identity = np.zeros(q), np.ones(q)  # The solver applies the shifts and the scales.
    if len(points) <= (rows_per_chunk := count_chunk_rows(q)):
        columns = make_design(points, table, *identity)
        return ChunkedColumns.from_stored(ScaledColumns(columns, *scaling))
    return ChunkedColumns(
        lambda rows: make_design(points[rows], table, *identity), *scaling, rows_per_chunk
    )


def make_regressor_names(sample: Sample, regressors: tuple[Regressor, ...]) -> tuple[str, ...]:
    """As in R, a level's name follows that of its column, with nothing between them."""
    names, axes = sample.column_names, sample.predictors.axes
    return tuple(
        names[j] + ("" if code < 0 else str(axes[j].levels[code])) for j, code in regressors
    )
