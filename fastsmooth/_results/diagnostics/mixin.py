"""`Fit.run_diagnostics`, and the description of residuals that suits least squares."""

from abc import abstractmethod
from itertools import combinations

import numpy as np

from ..._data.sample import NUMERIC_AXIS, Sample
from ..._runtime.jit import Floats
from ..._select.leave_one_out import RowResults
from ..plotting import Predictor, list_predictors
from .checks import ResidualChecks
from .records import Covariate, Finding, Remedies, Remedy, ResidualRows
from .report import Diagnostics
from .series import find_series

_MIN_RESIDUAL_DF = 6  # With fewer, no check has any power.
_EXACT_TOLERANCE = 1e-10  # Residuals below this fraction of y's range are rounding errors.

# These suit a fit that has no option of its own for the fault.
DEFAULT_REMEDIES = Remedies(
    interaction=Remedy("Fit additive_model with {term} among its terms."),
    correlation=Remedy(
        "If the rows form a series or come from subjects, use additive_model with time_column= "
        "or groups=."
    ),
    cycle=Remedy("Fit it with decompose_series, or in additive_model with {term}."),
    spread=Remedy("Pass weights= in inverse proportion to the variance, or use additive_model."),
    shape=Remedy(
        "Prediction intervals assume normal noise. Transform y, or use additive_model with a "
        "family that suits y, or with quantile=0.5."
    ),
    influence=Remedy("Check for errors in the data; weights= of 0 leave rows out."),
)
_FITTED_REMEDY = Remedy("Transform y, or use additive_model with a family that suits y.")
_PATTERN_REMEDY = Remedy("Use additive_model, with a spline in that column.")


def describe_rows(
    sample: Sample, fitted: Floats, residuals: Floats, leverage: Floats
) -> ResidualRows:
    """Return the rows of a fit that allows for no fault. `residuals` are Pearson's."""
    predictors = list_predictors(sample)
    covariates = [Covariate(predictor, _PATTERN_REMEDY) for predictor in predictors]
    if np.ptp(sample.w):
        covariates.append(
            Covariate(Predictor(NUMERIC_AXIS, "the weights", sample.w * sample.w_unit))
        )
    indices = np.arange(len(fitted)) if sample.input_indices is None else sample.input_indices
    # With one predictor, a pattern along the fitted values is one along that predictor.
    remedy = _FITTED_REMEDY if len(predictors) > 1 else None
    return ResidualRows(
        covariates,
        Covariate(
            Predictor(NUMERIC_AXIS, "the fitted values", fitted), remedy, has_fitted_line=True
        ),
        residuals,
        leverage,
        indices,
        DEFAULT_REMEDIES,
        find_series(predictors, indices, sample.y),
        pairs=list(combinations(range(len(predictors)), 2)),
    )


class DiagnosticsMixin:
    """The part of `Fit` that checks it."""

    method: str
    _sample: Sample

    @property
    @abstractmethod
    def _row_results(self) -> RowResults:
        """The residuals and leverages of the sample's rows."""

    def _describe_residuals(self) -> ResidualRows | list[Finding]:
        """Return the rows to check; or, if the fit holds none, what it can report without them."""
        return self._describe_least_squares()

    def _describe_least_squares(self) -> ResidualRows:
        sample, (residuals, leverage, *_) = self._sample, self._row_results
        fitted = sample.y - residuals + sample.y_offset
        return describe_rows(sample, fitted, residuals * np.sqrt(sample.w), leverage)

    def run_diagnostics(self) -> Diagnostics:
        """Check the fit as a statistician would, and report in sentences.

        It looks for patterns in the residuals, along each predictor and the fitted values; for
        their correlation, uneven spread and tails; for influential rows; and at the size of the
        basis and the concurvity. A warning names its cure. What the model already allows for is no
        warning. On data that follow the model, at most one report in ten has any warning.

        Returns
        -------
        Diagnostics
            It prints as a report, and has `warnings`, a list of strings, and ``plot(ax=None)``.
            Rows are named by their position in the input, counted from 0.

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> rng = np.random.default_rng(0)
        >>> x = rng.random(200)
        >>> y = x**2 + rng.normal(0, 0.05, 200)
        >>> fs.linear_regression(x, y).run_diagnostics().warnings[0][:36]
        'The residuals have a pattern along x'
        >>> fs.smoothing_spline(x, y).run_diagnostics().warnings
        []
        """
        rows = self._describe_residuals()
        if not isinstance(rows, ResidualRows):
            return Diagnostics(self.method, rows, None)
        subject, checks = f"{self.method} on {len(rows.residuals):,} rows", ResidualChecks(rows)
        if checks.residual_df < _MIN_RESIDUAL_DF:
            text = (
                f"The fit leaves {checks.residual_df:.2g} degrees of freedom, which is too few "
                "to check its residuals."
            )
        elif abs(self._row_results.residuals).max() <= _EXACT_TOLERANCE * np.ptp(
            self._sample.y
        ) or not np.ptp(self._sample.y):
            text = "The fit is exact, so it has no residuals to check."
        else:
            return Diagnostics(subject, [*checks.run_checks(), *rows.findings], checks)
        return Diagnostics(subject, [Finding(text), *rows.findings], None)
