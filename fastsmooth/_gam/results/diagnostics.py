"""What `run_diagnostics` needs to know of an additive model, and the checks that only it has."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..._data.sample import Sample
from ..._results.diagnostics.checks import MAX_LEVERAGE
from ..._results.diagnostics.mixin import describe_rows
from ..._results.diagnostics.patterns import Component, check_concurvity, select_concurvity_rows
from ..._results.diagnostics.records import (
    SIGNIFICANCE_LEVEL,
    Covariate,
    Finding,
    Remedies,
    Remedy,
    ResidualRows,
    Series,
    join_words,
)
from ..._results.plotting import Predictor, list_predictors
from ..._runtime.jit import Floats
from ..families import ExponentialFamily
from ..families.discrete import CountFamily
from ..terms import Term
from .kept_rows import KeptRows
from .model import TermModel
from .noise import list_columns
from .quantile_residuals import compute_count_cdf, compute_quantile_residuals

_MAX_LISTED_TERMS = 8
_FULL_FRACTION = 0.9  # A term that uses this much of its basis may have needed a larger one.
_MIN_ZERO_RATIO = 1.1  # of the observed zeros to the expected ones
_MIN_VARIANCE = 1e-250
_CONCURVITY_CURE = "Drop one of them from terms=, or join their columns in one tensor."
_NO_ROWS = (
    "This fit holds no rows, as it was loaded from a file or fitted on Dask. So its residuals, "
    "influential rows and concurvity cannot be checked; for those, fit it again in memory, to a "
    "sample if need be."
)


def _count_parameters(model: TermModel, term_index: int) -> int:
    """Return about the most degrees of freedom that a smooth term's knots allow."""
    term, margins = model.terms[term_index], model.get_fitted_term(term_index).margins
    level_count = math.prod(m.size for m in margins if m.column in term.label_columns)
    knot_count = math.prod(len(m.start) - 1 for m in margins if m.column in term.smooth_columns)
    return level_count * (knot_count - term.is_centred)


def check_basis(model: TermModel, names: Sequence[str], *, has_rows: bool) -> list[Finding]:
    """Report the size of each basis. With rows, a pattern in the residuals shows if it binds."""
    findings, sizes = [], []
    for t, term in enumerate(model.terms):
        if term.smooth_columns and not term.is_random:
            limit = _count_parameters(model, t)
            sizes.append(f"{model.df[t]:.1f} of {limit} for {term.title(names)}")
            if not has_rows and model.df[t] > _FULL_FRACTION * limit:
                text = (
                    f"{term.title(names)} uses nearly all of its basis. If k= was given, raise it."
                )
                findings.append(Finding(text))
    if sizes:
        others = [f"those of {len(sizes) - _MAX_LISTED_TERMS} more terms"]
        listed = join_words(sizes[:_MAX_LISTED_TERMS] + others * (len(sizes) > _MAX_LISTED_TERMS))
        text = f"Of the degrees of freedom that the bases allow, the fit uses {listed}."
        findings.insert(0, Finding(text))
    if model.dependent:
        listed = join_words([model.terms[t].title(names) for t in model.dependent])
        text = f"Part of {listed} is linearly dependent on earlier terms, and cannot be estimated."
        findings.append(Finding(f"{text} Drop what is redundant from terms=.", is_warning=True))
    return findings


def describe_model(model: TermModel, sample: Sample, correlation: float) -> list[Finding]:
    """Return what can be reported without the rows."""
    findings = [Finding(_NO_ROWS), *check_basis(model, sample.column_names, has_rows=False)]
    if correlation:
        findings.append(Finding(f"The model allows for a correlation of {correlation:.2f}."))
    return findings + _describe_dispersion(model)


def _describe_dispersion(model: TermModel) -> list[Finding]:
    if not model.family.is_discrete or model.known_scale or model.family.has_sampling_weights:
        return []
    return [
        Finding(
            f"The variance is not the {model.family.name} family's own; the errors allow for that."
        )
    ]


def _choose_pattern_remedy(terms: Sequence[Term], column: int, names: Sequence[str]) -> Remedy:
    name, smooth = names[column], [term for term in terms if column in term.smooth_columns]
    for term in smooth:
        if term.k is not None:
            title = term.title(names)
            return Remedy(f"The basis of {title} is too small: omit k={term.k}, or raise it.")
        if term.monotone:
            return Remedy(f"Try {term.title(names)} without monotone={term.monotone!r}.")
    if not any(term.is_trend_along(column) for term in smooth):
        return Remedy(f"Put spline({name!r}) in terms=, in place of any linear({name!r}).")
    return Remedy(f"Give spline({name!r}) a large k=, or transform that column.")


def _list_covariates(model: TermModel, sample: Sample, rows: ResidualRows) -> list[Covariate]:
    """Return the covariates of `rows` with their remedies, and then each periodic term's phase."""
    covariates, names = list(rows.covariates), sample.column_names
    for j, covariate in enumerate(covariates[: len(names)]):
        covariates[j] = covariate._replace(remedy=_choose_pattern_remedy(model.terms, j, names))
    for term in model.terms:
        for j, period in term.periodic_keys:
            axis, name, x, _ = covariates[j].predictor
            phase = Predictor(axis, f"the phase of {name}", x % period, period)
            remedy = Remedy(f"Give {term.title(names)} a larger k=, or check its period.")
            covariates.append(Covariate(phase, remedy))
    return covariates


def _choose_remedies(model: TermModel, default: Remedies, variance: str) -> Remedies:
    family = model.family
    if family.is_discrete:
        other = "family='negative_binomial'" if family.name == "poisson" else "other predictors"
        shape = spread = Remedy(f"Try {other}, or a random term for rows that share their noise.")
    else:
        shape = Remedy("Transform y, choose another family=, or pass quantile=0.5.")
        spread = Remedy("Omit variance='constant', so that errors and intervals allow for that.")
    if variance == "auto" and not model.known_scale:
        spread = Remedy("The model estimates an uneven variance.", is_allowed=True)
    return default._replace(
        interaction=Remedy("Add {term} to terms=."),
        correlation=Remedy(
            "If the rows form a series, pass time_column= and omit correlation=; if they come "
            "from subjects or clusters, pass groups=."
        ),
        cycle=Remedy("Add {term} to terms=."),
        spread=spread,
        shape=shape,
    )


def _check_zeros(y: Floats, probabilities: Floats) -> list[Finding]:
    """Compare the number of zeros with the sum of their `probabilities`."""
    observed, expected = np.count_nonzero(y == 0), probabilities.sum()
    z = (observed - 1 - expected) / np.sqrt(probabilities @ (1 - probabilities) + 1)
    if scipy.special.ndtr(-z) >= SIGNIFICANCE_LEVEL or observed < _MIN_ZERO_RATIO * expected:
        return []
    text = (
        f"y has {observed:,} zeros, where the model expects {expected:,.0f}. Try "
        "family='negative_binomial', or model y > 0 apart with family='binomial'."
    )
    return [Finding(text, is_warning=True)]


def _list_components(model: TermModel, sample: Sample) -> list[Component]:
    """Return the terms at some rows. A random term is shrunk, so it stands in for no other."""
    x = sample.x[select_concurvity_rows(len(sample.x))]
    predictors, components = list_predictors(sample._replace(x=x)), []
    for t, term in enumerate(model.terms):
        if not term.is_random:
            columns = [
                predictors[j]._replace(x=x[:, j] % period)
                if (period := term.get_period(j))
                else predictors[j]
                for j in term.columns
            ]
            effect = model.compute_effect(t, x)[0] if term.numeric_columns else None
            name, is_smooth = term.title(sample.column_names), bool(term.smooth_columns)
            components.append(Component(name, columns, frozenset(term.columns), effect, is_smooth))
    return components


def _describe_dependence(kept: KeptRows, model: TermModel, rows: ResidualRows) -> ResidualRows:
    """Add the series and the clusters that the model allows for."""
    series, groups, merged = rows.series, kept.uncertainty.groups, kept.uncertainty.merged_indices
    clusters = merged
    if kept.fitted_rows is not None:
        fitted, _, indices = kept.fitted_rows
        # Of rows that were merged as duplicates, only the first is checked.
        order = np.unique(indices, return_index=True)[1]
        rows, clusters = rows._replace(is_used=np.isin(np.arange(len(indices)), order)), None
        if fitted.cluster is not None:
            clusters = fitted.cluster[indices]
        if fitted.lag_correlation is not None and fitted.lag_correlation.any():
            is_same = series is not None and np.array_equal(series.order, order)
            series = Series(
                order, series.predictor if series and is_same else None, fitted.lag_correlation
            )
        elif series is not None:
            series = series._replace(order=series.order[np.isin(series.order, order)])
    if groups is not None:
        labels = groups if merged is None else groups[merged]
        return rows._replace(series=None, clusters=np.unique_inverse(labels).inverse_indices)
    if series is not None and not np.any(series.correlations):
        if clusters is not None:
            series = None
        elif (
            series.predictor is not None
            and model.family.is_least_squares
            and not np.ptp(kept.sample.w)
        ):
            series = series._replace(trend=_compute_trend(model, kept.sample, series.predictor))
    return rows._replace(series=series, clusters=clusters)


def _compute_trend(model: TermModel, sample: Sample, predictor: Predictor) -> Floats | None:
    """Return the curve along `predictor` in the unit of the weighted residuals, if there is one."""
    for t, term in enumerate(model.terms):
        if term.is_trend_along(sample.column_names.index(predictor.name)):
            return model.compute_effect(t, sample.x)[0] * np.sqrt(sample.w)
    return None


class _Residuals(NamedTuple):
    pearson: Floats
    quantile: Floats | None = None
    findings: Sequence[Finding] = ()


def _compute_residuals(kept: KeptRows, model: TermModel) -> _Residuals:
    """Return residuals of mean zero, and normal ones if the family has a distribution."""
    sample, family, results = kept.sample, model.family, kept.results
    if not isinstance(family, ExponentialFamily):
        assert kept.quantile is not None
        is_below = results.residuals < 0
        fraction = np.average(is_below, weights=sample.w)
        finding = Finding(f"{fraction:.1%} of the rows lie below quantile {kept.quantile:g}.")
        return _Residuals((kept.quantile - is_below) * np.sqrt(sample.w), None, [finding])
    y, mu = sample.y, family.link.compute_mean(kept.eta)
    trials = np.ones(len(y)) if family.has_whole_response else sample.w * sample.w_unit
    pearson = (y - mu) * np.sqrt(trials / family.compute_variance(mu).clip(_MIN_VARIANCE))
    if family.name == "gaussian":
        return _Residuals(pearson)
    # Each y is judged by the fit without it, whose own error adds to the variance.
    mu = np.where(np.isfinite(results.loo_residuals), y - results.loo_residuals, mu)
    ratios = kept.uncertainty.noise.variance_ratio.compute_mean(
        list_columns(model, sample.x, kept.eta, trials)
    )
    dispersion = 1.0 if family.has_sampling_weights else model.scale * sample.w_unit
    variances = dispersion * ratios * family.compute_variance(mu) / trials
    variances = variances.clip(_MIN_VARIANCE) / (1 - results.leverage.clip(0, MAX_LEVERAGE))
    quantile = compute_quantile_residuals(family, y, mu, variances, trials)
    findings = _describe_dispersion(model)
    if quantile is not None and isinstance(family, CountFamily):
        findings += _check_zeros(y, compute_count_cdf(0 * y, trials * mu, trials**2 * variances))
    if quantile is not None and family.name == "student_t":
        pearson = quantile  # Pearson's own may have no variance.
    return _Residuals(pearson, quantile, findings)


def describe_additive_fit(kept: KeptRows, model: TermModel, variance: str) -> ResidualRows:
    """Return the rows of a fit in memory, with the findings on its basis and concurvity."""
    sample, family, results = kept.sample, model.family, kept.results
    residuals, quantile_residuals, (*findings,) = _compute_residuals(kept, model)
    # A level of few rows takes part of their noise, so its effect would mimic a pattern.
    fixed_mu = family.link.compute_mean(kept.eta - model.compute_random_part(sample.x))
    rows = describe_rows(sample, fixed_mu + sample.y_offset, residuals, results.leverage)
    random_columns = {j for term in model.terms if term.is_random for j in term.label_columns}
    skipped_columns = random_columns | set(sample.predictors.indicators.values())
    pairs = [
        pair
        for pair in rows.pairs
        if skipped_columns.isdisjoint(pair)
        and not any(set(pair) <= set(term.columns) for term in model.terms)
    ]
    findings += check_basis(model, sample.column_names, has_rows=True)
    findings += check_concurvity(_list_components(model, sample), "Concurvity", _CONCURVITY_CURE)
    fitted_remedy = Remedy("Transform y, choose another family= or link=, or add an interaction.")
    return _describe_dependence(kept, model, rows)._replace(
        covariates=_list_covariates(model, sample, rows),
        fitted=rows.fitted._replace(remedy=rows.fitted.remedy and fitted_remedy),
        remedies=_choose_remedies(model, rows.remedies, variance),
        pairs=pairs,
        quantile_residuals=quantile_residuals,
        has_distribution=family.name == "gaussian" or quantile_residuals is not None,
        findings=findings,
    )
