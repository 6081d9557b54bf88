"""The gamma family."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import ExponentialFamily, compute_tail_probabilities
from .distributions import compute_gamma_quantiles
from .links import MAX_ETA, POSITIVE_LINKS, Link, LogLink
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues, sum_products

_MAX_SHAPE = 1e6  # Beyond this, log ν − ψ(ν) loses its digits, and a row gives 1 df.


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """Positive amounts of variance φμ²/w."""

    name = "gamma"
    links = POSITIVE_LINKS
    support = "above 0"

    link: Link = links[0]

    def is_in_support(self, y: Floats) -> np.ndarray:
        return y > 0

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        """A power link starts nearer the mean, as the least y would have all the weight."""
        return self.link.compute_eta((y + self.mean_response) / 2 if self.link.is_bounded else y)

    def compute_variance(self, mu: Floats) -> Floats:
        return mu**2

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * ((y - mu) / mu - np.log(y / mu))

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Use the observed information, and work from log(y/μ), which cannot overflow."""
        if not isinstance(self.link, LogLink):
            return super().compute_working_values(rows, eta)
        w = rows.w
        log_ratio = (np.log(rows.y) - eta).clip(None, MAX_ETA)
        relative_residuals = np.expm1(log_ratio)
        weight = w * np.exp(log_ratio)
        row_deviance = 2 * w * (relative_residuals - log_ratio)
        return WorkingValues(row_deviance, w * relative_residuals, weight, -weight)

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return Pearson's statistic and the sum of the weights."""
        precision = self.compute_expected_weight(rows, eta) if self.link.is_bounded else rows.w
        return np.array([sum_products(working.score, working.score / precision), rows.w.sum()])

    def estimate_scale(self, totals: Totals) -> float:
        """Return Pearson's estimate of φ, which is consistent even if y is not gamma."""
        pearson, _ = totals.statistics
        return totals.divide_by_residual_df(pearson)

    def update_parameters(self, totals: Totals) -> Self:
        """Set `df_per_row`: a row of shape ν has the expected deviance φ·2ν(log ν − ψ(ν))."""
        _, weight_sum = totals.statistics
        shape = min(weight_sum / totals.row_count / totals.scale, _MAX_SHAPE)
        df_per_row = 2 * shape * (np.log(shape) - scipy.special.psi(shape))
        return replace(self, df_per_row=float(df_per_row))

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        shape = rows.w / dispersion
        constant = shape * (np.log(shape) - 1) - scipy.special.gammaln(shape) - np.log(rows.y)
        return constant - self.compute_working_values(rows, eta).row_deviance / (2 * dispersion)

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Use the gamma distribution with the mean and the variance of a new y."""
        mu, mu_error, sigma = rows.mu, rows.mu_error, rows.sigma
        relative_variance = sigma**2 + (1 + sigma**2) * (mu_error / mu) ** 2
        return compute_gamma_quantiles(compute_tail_probabilities(level), mu, relative_variance)
