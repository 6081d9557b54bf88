"""The likelihood of an additive model, and its hooks for `compute_anova`."""

import math
from functools import cached_property

from ..._results.fit import Fit
from ..._results.likelihood import Likelihood, Significance, compute_deviance_test
from ..._runtime.jit import Floats
from .comparison import Candidate, compute_nested_test, make_basis_evaluator
from .kept_rows import KeptRows
from .prediction_mixin import AdditivePredictionMixin
from .report import compute_term_tests


class AdditiveComparisonMixin(AdditivePredictionMixin):
    """The part of `AdditiveFit` that compares it with other fits."""

    # These are fields of `AdditiveFit`.
    quantile: float | None
    correlation: float

    @cached_property
    def _likelihood(self) -> Likelihood:
        model, scores = self._mean_model, self._scores
        return Likelihood(
            scores.log_likelihood,
            scores.deviance * model.family.deviance_unit,
            scores.parameter_count,
            scale=model.scale * self._sample.w_unit * model.family.deviance_unit,
            residual_df=model.error_df,
            family=self.family if self.quantile is None else f"quantile {self.quantile}",
            tuned_count=sum(not term.is_parametric for term in model.terms),
        )

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of independent rows, given any random effects, with its constants.

        Overdispersed counts get the negative binomial or the beta-binomial of the fitted variance.
        Other quasi-likelihoods get the normal density, and a quantile the asymmetric Laplace.
        """
        if math.isnan(value := self._scores.log_likelihood):
            raise ValueError("a version 1 file lacks the log likelihood; fit the model again")
        return value

    @property
    def aic(self) -> float:
        """Akaike's criterion: −2·log_likelihood + 2·(df + the estimated parameters of the noise).

        For correlated, grouped or duplicated rows, and for a quantile, Takeuchi's count replaces
        df. It compares any kinds of fit to the same rows. Lower is better.
        """
        return -2 * self.log_likelihood + 2 * self._scores.parameter_count

    def _list_responses(self) -> Floats | None:
        return super()._list_responses() if isinstance(self._scores, KeptRows) else None

    @property
    def _is_plain_glm(self) -> bool:
        """Whether the fit maximises the exact likelihood of independent rows, with φ = 1."""
        model = self._mean_model
        return (
            all(term.is_parametric for term in model.terms)
            and not (self.correlation or self.quantile or model.family.parameter_names)
            and not model.family.has_sampling_weights
            and model.known_scale
            and self._model.error_df == math.inf
        )

    def _test_against(self, smaller: Fit, largest: Likelihood) -> Significance:
        is_additive = isinstance(smaller, AdditiveComparisonMixin)
        if is_additive and self._is_plain_glm and smaller._likelihood.tuned_count == 0:
            reduction = smaller._likelihood.deviance - self._likelihood.deviance
            known = self._likelihood._replace(scale=1.0)
            return compute_deviance_test(reduction, round(self.df - smaller.df), known)
        result = _test_extra_terms(self, smaller)
        if math.isnan(result.p) and isinstance(smaller, AdditiveComparisonMixin):
            # One more term can leave fewer df in all.
            return _test_extra_terms(smaller, self)
        return result


def _test_extra_terms(larger: AdditiveComparisonMixin, smaller: Fit) -> Significance:
    candidate = _make_candidate(larger)._replace(model=larger._model)
    return compute_nested_test(candidate, _make_candidate(smaller))


def _make_candidate(fit: Fit) -> Candidate:
    """Describe a fit without its sandwich, which only the one under test needs."""
    sample = fit._sample
    if not isinstance(fit, AdditiveComparisonMixin):
        x, unit = sample.x[fit._input_order], [axis.unit for axis in sample.predictors.axes]
        return Candidate(
            sample._replace(x=sample.x * unit),
            x * unit,
            fit.df,
            lambda points: fit._compute_joint(points / unit, 0).factor,
        )
    model, scores = fit._mean_model, fit._scores
    if isinstance(scores, KeptRows):
        x, tests = sample.x[fit._input_order], compute_term_tests(model, scores.workings)
    else:
        x, tests = None, scores.tests
    return Candidate(sample, x, fit.df, make_basis_evaluator(model), model, tests)
