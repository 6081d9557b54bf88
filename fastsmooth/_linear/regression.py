"""Linear regression: validate the columns, solve, and reject what cannot be fitted."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.alignment import check_aligned
from .._data.codes import count_levels, rank_values
from .._data.columns import NamedColumns, split_columns
from .._data.dask_inputs import compute_together
from .._data.keys import omit_incomplete_rows, rank_groups, select_sample_rows
from .._data.labels import convert_codes_to_floats
from .._data.options import check_choice
from .._data.response import split_response
from .._data.sample import Sample, read_sample
from .._data.units import compute_weight_unit
from .._runtime.jit import Ints
from .._storage.archive import Archive
from .._storage.header import require
from .._storage.samples import load_sample
from .._storage.schema import read_fields
from .contrasts import Regressor, expand_contrasts, list_regressors, make_regressor_names
from .fit import COVARIANCES, STORED_FIELDS, LinearFit
from .solve import make_scaled_columns, solve_least_squares

# Results cannot overflow if every column's magnitude is between this limit and its reciprocal.
_MAX_SAFE_SCALE = 1e100
_MAX_EXPLAINED_COLUMNS = 10  # An error message explains at most this many dependent columns.
_MIN_CONTRIBUTION = 1e-6  # It names the columns that supply this fraction of a dependent one.
_MIN_BLOCK_SIZE = 64  # A wide table is solved in blocks of at least this many columns.


def linear_regression(
    x: ArrayLike,
    y: ArrayLike | str,
    *,
    intercept: bool = True,
    covariance: str = "classical",
    groups: Hashable | ArrayLike | None = None,
    weights: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> LinearFit:
    """Fit a line or a plane by least squares: minimise Σwᵢ(yᵢ − a − xᵢ·b)².

    Parameters
    ----------
    x : array_like or dataframe
        One predictor, or a column for each. Times count in seconds, and datetimes from 1970.
        Text and categorical columns get a coefficient for each level but the first, as in R.
    y : array_like or str
        One value per row, or the name of a column of x, which is then no predictor.
    intercept : bool
        Whether to fit a. Without it, R² and F compare the fit with zero, not with the mean,
        unless the columns add up to a constant themselves.
    covariance : {"classical", "hc3"}
        How the coefficients' covariance is estimated, for every error, interval and test.
        With A = XᵀWX, ``"classical"`` is σ²A⁻¹, as in R's ``lm``, and takes row i's noise to have
        variance σ²/wᵢ. ``"hc3"`` is A⁻¹(Σwᵢ²dᵢ²xᵢxᵢᵀ)A⁻¹, where dᵢ is the leave-one-out residual,
        and allows each row its own variance.
    groups : str, int or array_like, optional
        A column of x, which is then no predictor, or a label for each row. The rows of one label
        may share their noise, so errors and tests are cluster-robust (CR2), with Satterthwaite's
        degrees of freedom. The coefficients do not change.
    weights : array_like, optional
        Zero or more for each row, inversely proportional to the variance of its y.
    nan_policy : {"raise", "omit"}
        Whether rows with a missing value are an error, or are skipped.

    Returns
    -------
    LinearFit

    Raises
    ------
    ValueError
        If columns are linearly dependent, to within their rounding. The message names them.
        Or if a coefficient or a residual is too large for a double.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> fit = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8])
    >>> fit.intercept, fit.coef
    (0.7, array([2.2]))
    >>> fit.coef_table().standard_error.round(3)
    array([0.794, 0.424])
    >>> round(fit.r_squared, 3)
    0.931
    """
    x, y, y_name = split_response(x, y)
    sample, clusters = read_linear_sample(x, y, weights, groups, covariance, nan_policy)
    if y_name is not None:
        sample = sample._replace(y_name=y_name)
    return fit_least_squares(sample, intercept=intercept, covariance=covariance, clusters=clusters)


def read_linear_sample(
    x: Any, y: Any, weights: Any, groups: Any, covariance: str, nan_policy: str
) -> tuple[Sample, Any]:
    """Return the sample, and its clusters for `fit_least_squares` if there are `groups`."""
    if groups is None:
        return read_sample(x, y, weights, nan_policy, factors=()), None
    if covariance != "classical":
        raise ValueError(f"groups sets the covariance; drop covariance={covariance!r}, or groups")
    return _read_clustered_sample(x, y, weights, groups, nan_policy)


def _read_clustered_sample(
    x: Any, y: Any, weights: Any, groups: Any, nan_policy: str
) -> tuple[Sample, Ints]:
    """Return the sample, and the rank of each of its rows' labels."""
    if not type(x) is type(y) is type(groups) is np.ndarray or weights is not None:
        x, y, weights, groups = compute_together(x=x, y=y, weights=weights, groups=groups)
        check_aligned(x=x, y=y, weights=weights)
    ranks, position = rank_groups(x, groups)
    if position is not None:
        columns = list(split_columns(x, "x")[0].items())
        x = NamedColumns(columns[:position] + columns[position + 1 :])
    complete_y = y
    if nan_policy == "omit":
        complete_y = omit_incomplete_rows(y, convert_codes_to_floats(ranks))
    sample = read_sample(x, complete_y, weights, nan_policy, factors=())
    if sample.input_indices is None and ranks.item(ranks.argmin()) >= 0:
        return sample, ranks
    codes = select_sample_rows(convert_codes_to_floats(ranks), sample, "groups")
    return sample._replace(y_name=getattr(y, "name", None)), rank_values(codes.astype(np.int64))


def fit_least_squares(
    sample: Sample,
    *,
    intercept: bool,
    covariance: str,
    clusters: Ints | None = None,
    drop_dependent: bool = False,
) -> LinearFit:
    """`linear_regression` on a sample from `read_sample`.

    `clusters` holds ranks, from 0 up.
    With `drop_dependent`, a column that depends on earlier ones is no error. The fit is then the
    one without it, and its coefficient and standard error are zero.
    """
    check_choice(covariance, COVARIANCES, "covariance")
    if not isinstance(intercept, (bool, np.bool_)):
        raise TypeError(f"intercept must be True or False, not {intercept!r}")
    regressors = list_regressors(sample, intercept=bool(intercept))
    n, p = len(sample.y), len(regressors) + int(intercept)
    if n < p and not drop_dependent:
        raise ValueError(
            f"{p} coefficients need at least {p} rows, but x and y have {n} that take part; "
            "pass more rows or fewer columns"
        )
    if clusters is not None:
        covariance = "cluster"
        if count_levels(clusters) < 2:
            raise ValueError("groups has one label, but cluster-robust errors need at least 2")
    fit = _solve_regression(sample, regressors, covariance, clusters, intercept=bool(intercept))
    if fit.df < p and not drop_dependent:
        raise ValueError(_explain_dependent_columns(fit))
    _check_overflow(fit)
    if covariance == "hc3" and not fit._row_results.one_minus_leverage.all():
        raise ValueError(
            f"row {np.nanargmax(fit.leverage)} has leverage 1, so HC3 cannot estimate its noise; "
            "remove it with the column that only it determines, or pass covariance='classical'"
        )
    return fit


def read_linear_fit(archive: Archive) -> LinearFit:
    """Load a fit from a file. Its rows determine it, so it is solved again."""
    sample = load_sample(archive)
    values = read_fields(STORED_FIELDS, archive, n=len(sample.y))
    options = values["options"]
    require(not sample.y_offset, "a linear regression's y_origin must be 0")
    allows_new_levels = any(axis.allows_new_levels for axis in sample.predictors.axes)
    require(not allows_new_levels, "a linear regression's takes_new_levels must be false")
    n, p = len(sample.y), len(list_regressors(sample, intercept=options["intercept"]))
    archive.reserve_bytes(16 * min(p, 2 * n) ** 2)  # These are the R factor and its inverse.
    assumes_unit_weight = options.pop("assumes_unit_weight")
    clusters = None if values["clusters"] is None else rank_values(values["clusters"])
    fit = fit_least_squares(sample, **options, clusters=clusters, drop_dependent=True)
    return replace(fit, _assumes_unit_weight=assumes_unit_weight)


def _solve_regression(
    sample: Sample,
    regressors: tuple[Regressor, ...],
    covariance: str,
    clusters: Ints | None,
    *,
    intercept: bool,
) -> LinearFit:
    """Build the design matrix and solve, giving a fit that owns its arrays.

    At most n columns are independent. So the columns of a wide table join in blocks, and each block
    replaces the dependent columns before it. R then has about 2n columns at most.
    """
    if not intercept:
        sample = _restore_origins(sample)
    problem = make_scaled_columns(sample.x, sample.y, intercept=intercept)
    intercept_count, w_unit = int(intercept), compute_weight_unit(sample.w.item(sample.w.argmax()))
    # The copies replace what may be the caller's arrays.
    x, y = problem.columns[intercept_count:-1].T, problem.columns[-1]
    sample = sample._replace(x=x, y=y, w=sample.w / w_unit, w_unit=w_unit)
    block_size = max(len(y), _MIN_BLOCK_SIZE)
    solved = regressors[:block_size]
    solution = solve_least_squares(expand_contrasts(problem, solved, intercept_count), sample.w)
    for start in range(block_size, len(regressors), block_size):
        is_independent = solution.r_inverse.diagonal() != 0
        if is_independent.sum() >= len(y):
            break
        independent = compress(solved, is_independent[intercept_count:])
        solved = (*independent, *regressors[start : start + block_size])
        solution = solve_least_squares(expand_contrasts(problem, solved, intercept_count), sample.w)
    return LinearFit(
        "linear_regression", sample, None, solution, intercept_count, regressors, solved,
        covariance, _clusters=clusters,
    )  # fmt: skip


def _restore_origins(sample: Sample) -> Sample:
    """Add back the origins of times and huge integers, which only an intercept can absorb."""
    origins = [float(axis.origin) for axis in sample.predictors.axes]
    if not any(origins):
        return sample
    axes = tuple(axis._replace(origin=0) for axis in sample.predictors.axes)
    zero_weight = sample.zero_weight
    return sample._replace(
        x=sample.x + origins,
        predictors=sample.predictors._replace(axes=axes),
        zero_weight=zero_weight and zero_weight._replace(x=zero_weight.x + origins),
    )


def _check_overflow(fit: LinearFit) -> None:
    """Raise if the solution, which is finite when scaled, overflows in the user's units."""
    scales = fit._solution.scales.tolist()
    if min(scales) >= 1 / _MAX_SAFE_SCALE and max(scales) <= _MAX_SAFE_SCALE:
        return
    with np.errstate(all="ignore"), suppress(OverflowError):
        rows = fit._row_results
        results = fit.intercept, fit.coef, rows.residuals, rows.loo_residuals
        if not any(np.isinf(values).any() for values in results):
            return
    raise ValueError(
        "a coefficient or a residual of this fit is beyond a double; rescale x or y, "
        "or make a fill value NaN and pass nan_policy='omit'"
    )


def _explain_dependent_columns(fit: LinearFit) -> str:
    """The error message that names the dependent columns, and the earlier ones they depend on."""
    if len(fit._regressors) == 1:
        return "x is constant; a line needs at least 2 distinct values of x"
    r_factor, r_inverse = fit._solution.r_factor, fit._solution.r_inverse
    intercept_count, names = fit._intercept_count, _make_column_labels(fit)
    norms = np.linalg.norm(r_factor[:, :-1], axis=0)
    dependent = np.flatnonzero(r_inverse.diagonal() == 0)
    explanations = []
    for j in dependent[:_MAX_EXPLAINED_COLUMNS]:
        contributions = np.abs(r_factor[:-1, j] @ r_inverse) * norms
        threshold = _MIN_CONTRIBUTION * norms[j]
        sources = [names[k] for k in range(intercept_count, j) if contributions[k] > threshold]
        if sources:
            remark = " (and a constant, if need be)" if intercept_count else ""
            explanations.append(f"{names[j]} follows from {', '.join(sources)}{remark}")
        else:
            remark = ", like the intercept" if intercept_count else " at 0"
            explanations.append(f"{names[j]} is constant{remark}")
    removals = ", ".join(names[j] for j in dependent)
    return f"x has linearly dependent columns: {'; '.join(explanations)}. Remove {removals}"


def _make_column_labels(fit: LinearFit) -> list[str]:
    """How an error message refers to the column of each coefficient."""
    keys = fit._sample.predictors.names or range(fit._sample.x.shape[1])
    names = make_regressor_names(fit._sample, fit._regressors)
    labels = [
        f"column {keys[predictor_index] if level_index < 0 else name!r}"
        for (predictor_index, level_index), name in zip(fit._regressors, names, strict=True)
    ]
    return ["the intercept"] * fit._intercept_count + labels
