"""What `run_diagnostics` needs to know of a linear fit."""

from .._results.diagnostics.patterns import Component, check_concurvity, select_concurvity_rows
from .._results.diagnostics.records import Remedy, ResidualRows
from .._runtime.jit import Ints

_CORRELATION_REMEDY = Remedy(
    "If the rows come from subjects or clusters, pass groups=; for a series, use additive_model "
    "with time_column=."
)
_SPREAD_REMEDY = Remedy("Pass covariance='hc3', or weights= in inverse proportion to the variance.")
_SANDWICH_NOTE = Remedy(
    "The standard errors allow for that, but prediction intervals do not.", is_allowed=True
)
_COLLINEARITY_CURE = "Drop or combine columns of x, or compare whole rows with compute_contrast."


def describe_linear_fit(
    rows: ResidualRows, predictor_count: int, clusters: Ints | None, *, has_sandwich: bool
) -> ResidualRows:
    """Add the remedies of a linear fit to `rows`, and check its columns for collinearity."""
    covariates, components = list(rows.covariates), []
    indices = select_concurvity_rows(len(rows.residuals))
    for j, covariate in enumerate(covariates[:predictor_count]):
        predictor = covariate.predictor
        remedy = Remedy(f"Use smoothing_spline, or additive_model with spline({predictor.name!r}).")
        covariates[j] = covariate._replace(remedy=remedy)
        predictor = predictor._replace(x=predictor.x[indices])
        effect = None if predictor.axis.levels else predictor.x
        components.append(Component(predictor.name, [predictor], frozenset([j]), effect))
    return rows._replace(
        covariates=covariates,
        remedies=rows.remedies._replace(
            correlation=_CORRELATION_REMEDY,
            spread=_SANDWICH_NOTE if has_sandwich else _SPREAD_REMEDY,
        ),
        series=rows.series if clusters is None else None,
        clusters=clusters,
        findings=check_concurvity(components, "Collinearity", _COLLINEARITY_CURE),
    )
