"""`additive_model`: check the options, read the rows, and select the model."""

import numbers
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.libraries import is_dask
from .._data.options import check_choice
from .._data.response import split_response
from .._data.sample import Sample
from .._results.extrapolation import read_extrapolation
from .._runtime.blas import limit_blas_threads
from .._runtime.threads import show_progress
from .._smoothers.method import read_correlation
from .assembly import FitOptions, Merged, assemble_fit
from .design import DesignBuilder
from .families import FAMILIES, Family, Gaussian, Observations
from .fit import AdditiveFit
from .fitting.basis_selection import choose_initial_knots
from .fitting.design_fit import fit_design
from .fitting.duplicates import (
    MergedRows,
    may_repeat_rows,
    merge_duplicates,
    merge_partitioned_duplicates,
)
from .fitting.selection import Selection, Selector
from .fitting.series import Layout
from .inputs.data import ModelData, read_data
from .inputs.reading import NAN_POLICIES
from .results.noise import VARIANCES
from .results.uncertainty import defer_sample
from .rows.histograms import ColumnValues
from .rows.table import InMemoryTable, RowTable
from .terms import Linear, Term
from .terms.binding import (
    bind_terms,
    check_terms,
    check_values,
    list_column_keys,
    make_default_terms,
)
from .terms.missing import list_missing_terms

# By default, a column with fewer than _MIN_SPLINE_VALUES unique values is a spline only if its
# likelihood-ratio statistic against a line reaches _MIN_NONLINEARITY_STATISTIC. On 309 real tables
# with such columns, held-out error is then 0.92 of a line's, and at worst 1.11 times it. Without
# the test, the worst is 51 times.
_MIN_SPLINE_VALUES = 10
_MIN_NONLINEARITY_STATISTIC = 10.0


def additive_model(
    x: ArrayLike,
    y: ArrayLike | str,
    *,
    terms: Sequence[Term] | None = None,
    family: str = "gaussian",
    link: str | None = None,
    quantile: float | None = None,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    correlation: float | None = None,
    time_column: Hashable | None = None,
    groups: Hashable | ArrayLike | None = None,
    variance: str = "auto",
    extrapolation: str | None = None,
    nan_policy: str = "raise",
    progress: bool = False,
) -> AdditiveFit:
    """Fit a sum of smooth terms: link(E y) = a + f₁(x₁) + f₂(x₂) + … + offset.

    It minimises the deviance plus Σλⱼ∫fⱼ″². The λⱼ maximise the restricted likelihood (REML), and
    each spline gains knots until they no longer bind.

    Parameters
    ----------
    x : array_like or dataframe
        One predictor, or a column for each: numbers, times or labels. The rows of a Dask array or
        dataframe are summed by partition, unless there are at most 50,000, which are gathered.
    y : array_like or str
        One value per row, or the name of a column of x, which is then not a predictor.
    terms : list, optional
        Terms from `fastsmooth.terms`; other columns are then ignored. By default, a column of
        numbers or times with ten values or more is a spline, and labels are a factor. Other
        numbers are linear, unless y clearly bends along them.
    family : str
        The distribution of y: "gaussian", or "student_t" for heavy tails and outliers; "binomial"
        for 0/1, or proportions with their trials as weights; "beta" for continuous proportions;
        "poisson" or "negative_binomial" for counts; "gamma" for positive amounts, or "tweedie" if
        they may be 0. A beta y of exactly 0 or 1 counts as rounded: it is moved inwards by half
        the least distance of another y from either, and by at most 0.005.
    link : str, optional
        Each family's default comes first. Gaussian and Student's t: "identity", "log", "inverse" or
        "sqrt". Beta: "logit", "probit" or "cloglog"; binomial: also "log" or "identity". Counts:
        "log", "identity" or "sqrt"; gamma and Tweedie: also "inverse". Where a link would take the
        mean out of the family's range, the mean levels off just inside it.
    quantile : float, optional
        Fit this quantile of y, between 0 and 1, in place of its mean.
    offset : array_like, optional
        A known part of each row's linear predictor, such as the log of an exposure.
    weights : array_like, optional
        Zero or more for each row. They multiply its deviance. Their unit matters only if they are
        the trials or the exposure of a proportion or a rate. Beside counts or 0/1 outcomes they are
        sampling weights; if they are frequencies, pass ``variance="constant"``.
    correlation : float, optional
        Of the noise at the median spacing in time, from 0 up to 1. By default it is estimated.
    time_column : str or int, optional
        The column of x along which the noise may be correlated. No term has to use it. By default,
        it is a column of dates, durations or regularly spaced numbers.
    groups : str, int or array_like, optional
        A column of x, or a label for each row. The rows of one label are a subject or a cluster:
        they may share their noise, and form one series in time. The column gets no default term.
        Errors and tests are then cluster-robust.
    variance : {"auto", "constant"}
        By default, prediction intervals follow the noise's variance and shape, and stay within the
        range that y can take; bands and tests use a sandwich. Each departs from the classical
        result only as far as the data show. "constant" gives the classical result.
    extrapolation : {"damped", "model", "constant", "nan"}, optional
        How smooth terms continue away from the rows, on the scale of the link. By default their
        slope is damped, in wide gaps and beyond the ends. "model" keeps the spline itself, which is
        straight beyond the ends. "constant" holds the end values, and "nan" gives NaN there.
    nan_policy : {"raise", "omit", "indicator"}
        Whether rows with a missing value are an error, or are skipped. "indicator" keeps a row
        whose predictor is missing, here and in predictions, and skips one whose y, weight, offset,
        `time_column` or group is. A missing label is a level of its own, None. A missing number or
        time has a term such as ``"missing(age)"``, which is its difference from the median age. In
        a column that had none, it counts as the median, or as the most frequent level.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    AdditiveFit

    Raises
    ------
    ValueError
        If the family cannot have some y; or past 100 terms, or 2,000 coefficients beside the
        levels of the largest random term. With Dask, if one of the `groups` has over 10 million
        rows, in several partitions.

    Examples
    --------
    >>> import numpy as np, fastsmooth as fs
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random((2000, 3))
    >>> y = np.sin(6 * x[:, 0]) + 2 * x[:, 1] + rng.normal(0, 0.2, 2000)
    >>> fit = fs.additive_model(x, y)
    >>> print(fit.predict([0.25, 0.5, 0.5]).round(1))
    2.0
    >>> fit.term_table().p < 0.01
    array([ True,  True, False])
    """
    requested_family = FAMILIES[check_choice(family, FAMILIES, "family")]().with_link(link)
    check_choice(nan_policy, NAN_POLICIES, "nan_policy")
    check_choice(variance, VARIANCES, "variance")
    correlation = read_correlation(correlation)
    extrapolation = read_extrapolation(extrapolation, is_automatic=True)
    check_quantile(requested_family, quantile)
    requested_terms = () if terms is None else check_terms(terms)
    with show_progress(show=progress), limit_blas_threads():
        x, y, y_name = split_response(x, y)
        vectors = {"y": y, "weights": weights, "offset": offset}
        data = read_data(
            x, vectors, time_column, groups, nan_policy, requested_terms, requested_family,
            has_frequencies=variance == "constant",
        )  # fmt: skip
        if y_name is not None:
            data = data._replace(sample=data.sample._replace(y_name=y_name))
        rows, sample, noise_sample = data.rows, data.sample, None
        if rows.partition is None:
            noise_sample = defer_sample(rows, sample.y_offset, sample.w_unit, rows.row_count)
            data = data._replace(rows=rows.attach_reduction(noise_sample))
        selection, merged, values = _select_model(data, quantile, correlation)
        if unsolved := selection.dependence.unsolved_correlation:
            warnings.warn(
                f"the estimating equations do not converge at correlation={unsolved:.3g}, so "
                f"the fit uses correlation={selection.dependence.correlation:.3g}. Its bands are "
                "too narrow if the noise has the larger value",
                RuntimeWarning,
                stacklevel=2,
            )
        options = FitOptions(family, quantile, variance, extrapolation)
        return assemble_fit(
            data, merged, selection, values, options, noise_sample, keep_rows=not is_dask(x)
        )


def check_quantile(family: Family, quantile: Any) -> None:
    if quantile is not None:
        if not (isinstance(quantile, numbers.Real) and 0 < float(quantile) < 1):
            raise ValueError(f"quantile must lie between 0 and 1, such as 0.9, not {quantile!r}")
        if not isinstance(family, Gaussian):
            raise ValueError(f"a quantile assumes no distribution; drop family={family.name!r}")
        if not family.link.is_identity:
            raise ValueError(
                f"a quantile takes no link; drop link={family.link.name!r} and transform y, "
                "whose quantiles follow any increasing transformation"
            )


def _select_model(
    data: ModelData, quantile: float | None, correlation: float | None
) -> tuple[Selection, Merged, ColumnValues]:
    """Merge any duplicates, and choose the terms, the noise's dependence, the knots and the λ."""
    sample, rows = data.sample, data.rows
    inputs = sample._replace(predictors=sample.predictors.inputs)
    terms, row_count, names = bind_terms(data.terms, inputs), rows.row_count, sample.column_names
    keys = list_column_keys(terms, sample.predictors)
    values = ColumnValues(rows, keys, sample.x if rows.partition is None else None)
    merged = _merge_rows(rows, data.family) if may_repeat_rows(values, len(names)) else None
    if merged is not None:
        rows = InMemoryTable(merged.rows) if isinstance(merged, MergedRows) else merged
        values = ColumnValues(rows, keys, sample.x if rows.partition is None else None)
        data = data._replace(rows=rows)

    if not terms:
        _check_y_not_in_x(sample, rows, names)
        terms = make_default_terms(inputs, values, row_count)
    terms += list_missing_terms(terms, sample.predictors, values)
    designer = DesignBuilder(terms, sample, values)
    if not data.terms:
        designer = _linearise_terms(designer, data, quantile)
    check_values(designer.terms, designer.summary, names)

    knots = choose_initial_knots(designer, rows.row_count, names)
    selector = Selector(designer, knots, data.layout, correlation)
    if quantile is None:
        return selector.select_mean(rows, data.family), merged, values
    return selector.select_quantile(rows, quantile), merged, values


def _merge_rows(rows: RowTable, family: Family) -> Merged:
    if rows.partition is None:
        return merge_partitioned_duplicates(rows, family)
    return merge_duplicates(rows.partition, family)


def _check_y_not_in_x(sample: Sample, rows: RowTable, names: Sequence[str]) -> None:
    """Raise ValueError if a column of x has the name and the values of y."""
    for column, name in enumerate(names):
        if name == sample.y_name and not rows.reduce(_count_mismatches, column, sample.y_offset):
            raise ValueError(f"{name} is both y and a column of x; drop it from x, or pass terms")


def _count_mismatches(rows: Observations, column: int, y_offset: float) -> int:
    return int(np.count_nonzero(~np.isclose(rows.x[:, column], rows.y + y_offset, atol=0)))


def _linearise_terms(
    designer: DesignBuilder, data: ModelData, quantile: float | None
) -> DesignBuilder:
    """Replace each spline on few unique values by a line, unless y is clearly nonlinear in it."""
    terms = list(designer.terms)
    candidates = [
        index
        for index, term in enumerate(terms)
        if term.is_curve and len(designer.values(term.columns[0])) < _MIN_SPLINE_VALUES
    ]
    if not candidates:
        return designer
    knots = choose_initial_knots(designer, data.rows.row_count, data.sample.column_names)
    if quantile is None:
        estimate = fit_design(designer.build_design(knots), data.family, data.rows)
    else:  # A quantile bends with the spread of y, even where the mean is straight.
        selector = Selector(designer, knots, Layout(), 0.0)
        estimate = selector.select_quantile(data.rows, quantile).estimate
    for index in candidates:
        if estimate.compute_likelihood_ratio(index) < _MIN_NONLINEARITY_STATISTIC:
            terms[index] = Linear(terms[index].columns)
    return designer.with_terms(terms)
