"""What the families of events share: the meaning of y and the weights, and the dispersion.

The dispersion is 1 in theory only if the data count events. Otherwise it is estimated, so that the
units of y and of the weights do not matter. `RESPONSE_TYPES` names the four cases:

counts       w·y counts events, in w trials or an exposure of w.
frequencies  y is a count or a 0/1 outcome, which was observed w times.
sampled      y is such an outcome, which was observed once and has the sampling weight w.
amounts      Neither y nor w·y counts anything, so the family is a quasi-likelihood.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import ExponentialFamily, compute_tail_probabilities
from .distributions import compute_count_quantiles, compute_gamma_quantiles
from .links import COUNT_LINKS, Link, LogLink
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues, sum_products
from .response import ResponseSummary

RESPONSE_TYPES = ("counts", "frequencies", "sampled", "amounts")
# The penalties allow for overdispersion only if Pearson's statistic exceeds its mean by this many
# standard errors, so that other data get the textbook fit.
_MIN_OVERDISPERSION_Z = 3.0
_MIN_RELATIVE_EXCESS = 1e-8  # A negative binomial needs a variance above its mean.
_MAX_EXCESS = 1e300
MAX_WEIGHT_ETA = 30.0  # Beyond this distance in a logit or a log, a row's weight is held constant.
# The dispersion of amounts is relative to that of the null model. The initial value errs on the
# rough side, and the minimum serves data with no noise.
_INITIAL_AMOUNT_DISPERSION = 0.5
MIN_AMOUNT_DISPERSION = 1e-10


@dataclass(frozen=True)
class DiscreteFamily(ExponentialFamily):
    """A family whose dispersion is 1 in theory."""

    is_discrete = True
    has_point_mass = True

    dispersion: float | None = 1.0
    response_type: str = "counts"

    @property
    def has_whole_response(self) -> bool:
        return self.response_type in ("frequencies", "sampled")

    @property
    def has_sampling_weights(self) -> bool:
        return self.response_type == "sampled"

    def adapt_to_response(
        self, response: ResponseSummary, *, has_frequencies: bool
    ) -> DiscreteFamily:
        if response.has_whole_y and not response.is_unweighted:
            is_repeated = has_frequencies and response.has_whole_weights
            return replace(self, response_type="frequencies" if is_repeated else "sampled")
        if self._counts_events(response):
            return self
        return replace(self, response_type="amounts", dispersion=_INITIAL_AMOUNT_DISPERSION)

    def _counts_events(self, response: ResponseSummary) -> bool:
        return response.has_whole_events

    def choose_weight_unit(self, response: ResponseSummary) -> float:
        """Return the unit in which φ is near 1, as the priors and the initial values assume."""
        if self.response_type == "amounts":
            variance = self.compute_variance(np.array(response.mean)).item()
            min_mean_square = MIN_AMOUNT_DISPERSION * response.effective_weight * response.mean**2
            return max(response.mean_square, min_mean_square) / variance
        return response.effective_weight if self.has_sampling_weights else 1.0

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        """Beside a whole y, a weight multiplies the log probability of a single trial."""
        if self.response_type == "amounts":
            return super().compute_log_density(rows, eta, dispersion)
        if self.has_whole_response:
            return rows.w * self.compute_log_probability(rows.y, np.ones(len(eta)), eta, dispersion)
        return self.compute_log_probability(rows.y, rows.w, eta, dispersion)

    @abstractmethod
    def compute_log_probability(
        self, y: Floats, trials: Floats, eta: Floats, dispersion: float
    ) -> Floats:
        """Return the log probability of trials·y events, whose variance is φ·trials·V(μ)."""


@dataclass(frozen=True)
class OverdispersibleFamily(DiscreteFamily):
    """A discrete family that becomes a quasi-likelihood if the data exceed its variance."""

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return Pearson's statistic, with its mean and variance if φ = 1.

        Rows that expect less than one event are downweighted, because one event among them would
        outweigh all the other rows. An overdispersed event has the size φ.
        """
        copies = rows.w if self.has_sampling_weights else 1.0
        events, squares = working.weight, working.score**2
        if self.link.is_bounded:  # The working weight is then not a number of events.
            mu = self.link.compute_mean(eta)
            events, squares = rows.w * self.compute_variance(mu), (rows.w * (rows.y - mu)) ** 2
        damping = 1 / (events + copies * (self.dispersion or 1.0))
        expected = copies * events * damping
        pearson = sum_products(squares, damping)
        variance = sum_products(expected, 2 * expected + copies**2 * damping)
        return np.array([pearson, expected.sum(), variance])

    def estimate_scale(self, totals: Totals) -> float:
        """Return Pearson's estimate of φ. Except for amounts, it is at least 1."""
        pearson, expected, _ = totals.statistics
        scale = pearson / expected * totals.row_count / max(totals.row_count - totals.df, 1.0)
        return max(scale, MIN_AMOUNT_DISPERSION if self.response_type == "amounts" else 1.0)

    def update_parameters(self, totals: Totals) -> Self:
        scale = self.estimate_scale(totals)
        if self.response_type == "amounts":
            return replace(self, dispersion=scale)
        _, expected, variance = totals.statistics
        is_overdispersed = (scale - 1) * expected > _MIN_OVERDISPERSION_Z * np.sqrt(variance)
        return replace(self, dispersion=scale if is_overdispersed else 1.0)


@dataclass(frozen=True)
class CountFamily(DiscreteFamily):
    """Counts with no upper limit."""

    links = COUNT_LINKS
    support = "0 or more"

    link: Link = links[0]

    def is_in_support(self, y: Floats) -> np.ndarray:
        return y >= 0

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        if self.link.is_bounded:  # At y itself, the zeros would have all the weight.
            return self.link.compute_eta((y + self.mean_response) / 2)
        shift = self.mean_response if self.response_type == "amounts" else 1 / w.clip(1.0)
        return self.link.compute_eta(y + 0.1 * shift)

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        if isinstance(self.link, LogLink):
            centre = np.log(self.mean_response)
            eta = eta.clip(centre - MAX_WEIGHT_ETA, centre + MAX_WEIGHT_ETA)
        return super().compute_expected_weight(rows, eta)

    def compute_log_probability(
        self, y: Floats, trials: Floats, eta: Floats, dispersion: float
    ) -> Floats:
        """Use the negative binomial of that variance, or Poisson's if it equals the mean."""
        mu = self.link.compute_mean(eta)
        count, mean = trials * y, trials * mu
        excess = dispersion * self.compute_variance(mu) / mu - 1
        poisson = scipy.special.xlogy(count, mean) - mean - scipy.special.gammaln(count + 1)
        if not (is_overdispersed := excess > _MIN_RELATIVE_EXCESS).any():
            return poisson
        excess = excess.clip(_MIN_RELATIVE_EXCESS)
        size = mean / excess
        log_coefficient = -scipy.special.betaln(count + 1, size) - np.log(count + size)
        mixture = log_coefficient + count * np.log(excess) - (count + size) * np.log1p(excess)
        return np.where(is_overdispersed, mixture, poisson)

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Use the negative binomial with the mean and the variance of a new count.

        An amount gets the gamma distribution instead.
        """
        probabilities, mean = compute_tail_probabilities(level), rows.trials * rows.mu
        with np.errstate(over="ignore", divide="ignore"):
            error = self.compute_prediction_error(rows)
            if self.response_type == "amounts":
                # An amount is 0 about as often as a count of the same relative variance is.
                relative_variance = (error / rows.mu) ** 2
                limits = compute_gamma_quantiles(probabilities, rows.mu, relative_variance)
                limits[0, np.exp(-1 / relative_variance) > probabilities[0]] = 0.0
                return limits
            excess = np.clip(
                (rows.trials * error) ** 2 - mean, _MIN_RELATIVE_EXCESS * mean, _MAX_EXCESS
            )
        return compute_count_quantiles(probabilities, mean, excess) / rows.trials
