"""What `run_diagnostics` needs to know of a smoother."""

import numpy as np

from .._results.diagnostics.records import Finding, Remedy, ResidualRows, Series
from .._runtime.jit import Floats
from .._select.selection import Selection
from .method import Method
from .serialization import NoiseSummary

_SPREAD_NOTE = Remedy("The bands and prediction intervals allow for that.", is_allowed=True)
_ROBUST_NOTE = Remedy("The fit is robust, so outliers have little effect on it.", is_allowed=True)
_CYCLE_NOTE = Remedy(
    "The smoothing allows for a cycle in the noise; decompose_series would fit it.", is_allowed=True
)
_CORRELATION_REMEDY = Remedy(
    "Omit correlation= and criterion=, so that the smoothing allows for it; or, if you have, pass "
    "that value as correlation=."
)


def describe_smoother(
    rows: ResidualRows,
    method: Method,
    selection: Selection | None,
    noise: NoiseSummary,
    robust_weights: Floats,
    *,
    predictor_count: int,
    has_dependent_ties: bool,
) -> ResidualRows:
    """Add a smoother's remedies to `rows`, with the noise that it allows for."""
    if selection is None:
        cure = (
            f"The fit is too smooth there: omit {method.parameter}= and df=, so that it is chosen."
        )
    elif predictor_count == 1:
        cure = "No single smoothing suits the whole curve: try smoothing_spline(adaptive=True)."
    else:
        cure = "Try local_polynomial with a higher degree=, or additive_model."
    covariates = [
        covariate._replace(remedy=covariate.remedy and Remedy(cure))
        for covariate in rows.covariates
    ]
    remedies = rows.remedies._replace(spread=_SPREAD_NOTE, interaction=Remedy(cure))
    findings = [_describe_smoothing(rows, method, selection)]
    if method.robust_iterations:
        remedies = remedies._replace(shape=_ROBUST_NOTE, influence=_ROBUST_NOTE)
        count = np.count_nonzero(robust_weights == 0)
        findings.append(
            Finding(f"The checks skip the rows that the fit rejects, {count:,} in all.")
        )
        rows = rows._replace(is_used=robust_weights > 0)
    elif predictor_count == 1:
        influence = "Check for errors in the data, or use smoothing_spline(robust=True)."
        remedies = remedies._replace(influence=Remedy(influence))
    if predictor_count == 1:
        predictor = covariates[0].predictor
        # A smoother that estimated the correlation itself has absorbed none of it.
        trend = (
            rows.fitted.predictor.x if method.correlation == 0 and len(covariates) == 1 else None
        )
        series = Series(predictor.x.argsort(kind="stable"), predictor, noise.correlation, trend)
        clusters = np.unique_inverse(predictor.x).inverse_indices if has_dependent_ties else None
        rows = rows._replace(series=series, clusters=clusters)
        remedies = remedies._replace(correlation=_CORRELATION_REMEDY)
        if noise.cycle_length:
            remedies = remedies._replace(cycle=_CYCLE_NOTE, correlation=_CYCLE_NOTE)
    return rows._replace(covariates=covariates, remedies=remedies, findings=findings)


def _describe_smoothing(rows: ResidualRows, method: Method, selection: Selection | None) -> Finding:
    text = f"The fit has {rows.leverage.sum():.1f} degrees of freedom"
    if selection is None:
        return Finding(f"{text}, at the given {method.parameter}.")
    boundary = ", at the boundary of its search" * selection.at_boundary
    return Finding(f"{text}; its {method.parameter} was chosen from the rows{boundary}.")
