"""The negative binomial family, with an estimated θ."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .discrete import MIN_AMOUNT_DISPERSION, CountFamily, DiscreteFamily
from .links import LogLink
from .profile import tabulate_counts
from .records import LogDetSensitivity, Observations, Totals, WorkingValues, sum_products
from .response import ResponseSummary

_MAX_THETA = 1e8
_MAX_LOG_THETA_STEP = 2.0
# H vanishes with θ, so −½·log|H| would drive θ to 0 wherever the rows with events weigh less than
# half of the df. Below this θ, that term fades out, which leaves maximum likelihood.
_MIN_RESTRICTED_THETA = 0.05
_GRADIENT_TOLERANCE = 1e-3  # The gradient also vanishes as θ tends to infinity, for Poisson counts.
_MIN_STEP_IN_ERRORS = (
    0.2  # For amounts, a step in log θ under this many standard errors is skipped.
)


@dataclass(frozen=True)
class NegativeBinomial(CountFamily):
    """Counts of variance (μ + μ²/θ)/w."""

    name = "negative_binomial"
    parameter_names = ("theta",)
    parameter_ranges = ((np.finfo(float).tiny, np.finfo(float).max),)

    # The initial θ understates the noise, so that the first curves err on the rough side.
    theta: float = 100.0

    def adapt_to_response(
        self, response: ResponseSummary, *, has_frequencies: bool
    ) -> DiscreteFamily:
        family = super().adapt_to_response(response, has_frequencies=has_frequencies)
        if family.response_type != "amounts":
            return family
        return replace(_QuasiNegativeBinomial(**vars(family)), theta=response.mean)

    def compute_variance(self, mu: Floats) -> Floats:
        return mu + mu**2 / self.theta

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        log_ratio = _compute_log_ratio(y + self.theta, mu + self.theta, y - mu)
        return 2 * (scipy.special.rel_entr(y, mu) - (y + self.theta) * log_ratio)

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Use the observed information, which makes IRLS Newton's method."""
        if not isinstance(self.link, LogLink):
            return super().compute_working_values(rows, eta)
        y, w, theta = rows.y, rows.w, self.theta
        mu = self.link.compute_mean(eta)
        probability = theta / (mu + theta)
        weight = w * mu * probability * ((y + theta) / (mu + theta))
        return WorkingValues(
            row_deviance=w * self.compute_unit_deviance(y, mu),
            score=w * (y - mu) * probability,
            weight=weight,
            weight_derivative=weight * (2 * probability - 1),
        )

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return the first two derivatives of the restricted log likelihood in log θ."""
        y, w, theta = rows.y, rows.w, self.theta
        mu = self.link.compute_mean(eta)
        total = mu + theta
        # The special functions take most of the time, so counts look them up in a table.
        values, indices = tabulate_counts(y)
        digamma = scipy.special.psi(values + theta) - scipy.special.psi(theta)
        trigamma = scipy.special.zeta(2, values + theta) - scipy.special.zeta(2, theta)
        # These are the derivatives of each row's log likelihood in θ.
        first = digamma[indices] - np.log1p(mu / theta) + (mu - y) / total
        second = trigamma[indices] + mu / theta / total - (mu - y) / total**2
        gradient = theta * sum_products(w, first)
        curvature = gradient + theta**2 * sum_products(w, second)
        if sensitivity is not None:
            # The term −½·log|H| depends on θ through the weights and the scores.
            log_weight_derivative = 1 + theta / (y + theta) - 2 * theta / total
            weight_effect = sensitivity.to_weight * working.weight
            log_det_derivative = sum_products(weight_effect, log_weight_derivative)
            log_det_derivative += sum_products(sensitivity.to_score * working.score, mu / total)
            gradient -= log_det_derivative / 2 / (1 + (_MIN_RESTRICTED_THETA / theta) ** 2)
        return np.array([gradient, curvature])

    def update_parameters(self, totals: Totals) -> Self:
        """Take one Newton step in log θ. Its curvature omits log|H|, so it may overshoot."""
        gradient, curvature = totals.statistics
        if abs(gradient) < _GRADIENT_TOLERANCE:
            return self
        step = gradient / max(abs(curvature), 1e-300)
        max_step = min([_MAX_LOG_THETA_STEP, *totals.max_log_steps])
        step = np.clip(step, -max_step, max_step)
        return replace(self, theta=min(self.theta * float(np.exp(step)), _MAX_THETA))


@dataclass(frozen=True)
class _QuasiNegativeBinomial(NegativeBinomial):
    """Amounts of variance φ(μ + μ²/θ)/w, which have no likelihood.

    φ and θ are estimated from the squares r² of Pearson's residuals, which must not depend on
    g = μ/(μ + θ), the derivative of −log V(μ) in log θ.
    """

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return the sums of r², r²g, g and g²."""
        mu = self.link.compute_mean(eta)
        squares, g = rows.w * (rows.y - mu) ** 2 / self.compute_variance(mu), mu / (mu + self.theta)
        return np.array([squares.sum(), sum_products(squares, g), g.sum(), sum_products(g, g)])

    def estimate_scale(self, totals: Totals) -> float:
        residual_df = max(totals.row_count - totals.df, 1.0)
        return max(float(totals.statistics[0]) / residual_df, MIN_AMOUNT_DISPERSION)

    def update_parameters(self, totals: Totals) -> Self:
        """Take one scoring step in log θ, and change φ so that the mean variance stays the same."""
        pearson, weighted, g_sum, g_squares = totals.statistics
        scale, mean_g = self.estimate_scale(totals), g_sum / totals.row_count
        gradient = (g_sum - weighted * totals.row_count / pearson) / 2 if pearson else 0.0
        information = (g_squares - mean_g * g_sum) / 2 + 1  # The 1 serves a flat mean.
        step = np.clip(gradient / information, -_MAX_LOG_THETA_STEP, _MAX_LOG_THETA_STEP)
        factor = float(np.exp(step)) if step**2 * information > _MIN_STEP_IN_ERRORS**2 else 1.0
        dispersion = float(scale / (1 - mean_g + mean_g / factor))
        return replace(self, dispersion=dispersion, theta=self.theta * factor)


def _compute_log_ratio(numerator: Floats, denominator: Floats, difference: Floats) -> Floats:
    """Return log(numerator/denominator). Their `difference` gives full precision near 1."""
    change = difference / denominator
    near_one = np.log1p(np.maximum(change, -0.5))
    return np.log(numerator / denominator, out=near_one, where=change <= -0.5)
