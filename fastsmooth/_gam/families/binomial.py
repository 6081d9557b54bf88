"""The binomial family and its special case of binary outcomes."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import OBSERVED_FRACTION, compute_tail_probabilities
from .discrete import MAX_WEIGHT_ETA, DiscreteFamily, OverdispersibleFamily
from .distributions import compute_proportion_quantiles
from .links import MAX_ETA, PROBABILITY_LINKS, Link, LogitLink
from .records import NewRows, Observations, WorkingValues
from .response import ResponseSummary

# A row with fewer trials than φ cannot reach that variance. Its beta distribution has this α + β.
_MIN_BETA_SIZE = 1.0


@dataclass(frozen=True)
class _Proportions(DiscreteFamily):
    """Proportions of variance μ(1 − μ)/w, where w is the number of trials."""

    name = "binomial"
    links = PROBABILITY_LINKS
    support = "from 0 to 1; for counts of successes, pass proportions, with the trials as weights"

    link: Link = links[0]

    def is_in_support(self, y: Floats) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def compute_variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * (scipy.special.rel_entr(y, mu) + scipy.special.rel_entr(1 - y, 1 - mu))

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        if isinstance(self.link, LogitLink):
            weight = self.link.compute_mean_derivative(eta)
        else:
            mu, complement, slope, _ = self.link.compute_probabilities(eta)
            weight = slope / mu * slope / complement
        return rows.w * np.maximum(weight, np.exp(-MAX_WEIGHT_ETA))

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        """Add half a success and half a failure."""
        if isinstance(self.link, LogitLink):  # The odds keep their digits for any number of trials.
            return np.log((w * y + 0.5) / (w * (1 - y) + 0.5))
        return self.link.compute_eta(np.minimum((w * y + 0.5) / (w + 1), 1 - 1e-9))

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Work from η, which keeps its precision where 1 − μ rounds to 0."""
        if not isinstance(self.link, LogitLink):
            return self._compute_scoring_values(rows, eta)
        y, w = rows.y, rows.w
        eta = eta.clip(-MAX_ETA, MAX_ETA)
        failure_odds = np.exp(-eta)
        mu = 1 / (1 + failure_odds)
        weight = w * mu * mu * failure_odds
        row_deviance = 2 * w * ((1 - y) * eta - np.log(mu) - self._compute_entropy(y))
        return WorkingValues(row_deviance, w * (y - mu), weight, weight * (1 - 2 * mu))

    def _compute_scoring_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Use Fisher scoring, for any link."""
        y, w, link = rows.y, rows.w, self.link
        mu, complement, slope, curvature = link.compute_probabilities(eta)
        success, failure = slope / mu, slope / complement  # the slopes of log μ and −log(1 − μ)
        weight = w * success * failure
        working = WorkingValues(
            row_deviance=-2 * w * self._compute_log_likelihood_ratio(y, mu, complement),
            score=w * (y * success - (1 - y) * failure),
            weight=weight,
            weight_derivative=weight * (2 * curvature - success + failure),
        )
        if link.is_bounded:
            observed = w * (y * success**2 + (1 - y) * failure**2) - curvature * working.score
            weight += OBSERVED_FRACTION * (observed.clip(0) - weight)
            working = working._replace(weight=weight, weight_derivative=None)
        return working.extend_deviance(eta - link.clip_eta(eta))

    def _compute_log_likelihood_ratio(self, y: Floats, mu: Floats, complement: Floats) -> Floats:
        """Return the log likelihood of one trial, less that at μ = y."""
        return y * np.log(mu) + (1 - y) * np.log(complement) + self._compute_entropy(y)

    def _compute_entropy(self, y: Floats) -> Floats | float:
        return scipy.special.entr(y) + scipy.special.entr(1 - y)

    def compute_log_probability(
        self, y: Floats, trials: Floats, eta: Floats, dispersion: float
    ) -> Floats:
        """Use the binomial, or for overdispersed counts the beta-binomial of that variance."""
        betaln, counts = scipy.special.betaln, trials * np.array([y, 1 - y])
        log_means = np.log([self.link.compute_mean(eta), self.link.compute_complement(eta)])
        log_coefficient = -betaln(*counts + 1) - np.log1p(trials)
        if dispersion <= 1:
            return log_coefficient + (counts * log_means).sum(axis=0)
        size = np.maximum((trials - dispersion) / (dispersion - 1), _MIN_BETA_SIZE)
        shapes = size * np.exp(log_means)
        return log_coefficient + betaln(*shapes + counts) - betaln(*shapes)

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Return quantiles of the proportion in the trials. For one trial, each is 0 or 1."""
        trials = None if self.response_type == "amounts" else np.round(rows.trials).clip(1)
        variance = self.compute_prediction_error(rows) ** 2
        probabilities = compute_tail_probabilities(level)
        return compute_proportion_quantiles(probabilities, rows.mu, variance, trials)

    def _counts_events(self, response: ResponseSummary) -> bool:
        return response.has_whole_events and response.has_whole_weights


@dataclass(frozen=True)
class Bernoulli(_Proportions):
    """Outcomes that are all 0 or 1, and so cannot be overdispersed."""

    def _compute_log_likelihood_ratio(self, y: Floats, mu: Floats, complement: Floats) -> Floats:
        return np.log(y * mu + (1 - y) * complement)

    def _compute_entropy(self, y: Floats) -> Floats | float:
        return 0.0


@dataclass(frozen=True)
class Binomial(_Proportions, OverdispersibleFamily):
    """Proportions, which may be overdispersed."""

    def adapt_to_response(
        self, response: ResponseSummary, *, has_frequencies: bool
    ) -> DiscreteFamily:
        family = super().adapt_to_response(response, has_frequencies=has_frequencies)
        return Bernoulli(**vars(family)) if response.is_binary else family
