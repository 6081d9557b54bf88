"""The Tweedie family, with an estimated power p between 1 and 2 and an estimated dispersion.

y is the sum of a Poisson number of gamma amounts of shape α = (2 − p)/(p − 1). The expected number
is wμ²/(φ·V(μ)·(2 − p)). Here V(μ) = m²(μ/m)ᵖ, where m is the mean of y. So φ has no unit, and
hardly changes with p.

References
----------
Dunn, P. K. and Smyth, G. K. (2005). Series evaluation of Tweedie exponential dispersion model
densities. Statistics and Computing 15.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import ExponentialFamily, compute_tail_probabilities
from .distributions import compute_tweedie_quantiles
from .links import MAX_ETA, POSITIVE_LINKS, Link, LogLink
from .profile import Grid, find_peak, interpolate_parabola, is_negligible, tabulate_counts
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues
from .response import ResponseSummary

_MIN_POWER, _MAX_POWER = 1.01, 1.99
# The likelihood is profiled at three powers, which are this far apart in logit(p − 1). The next
# power may lie this many such steps away.
_POWER_SPACING, _MAX_POWER_STEPS = 0.15, 10.0
_LOG_SIZES = Grid(start=-50.0, step=0.05, size=1400)  # of w·(y/m)^(2 − p)
_DISPERSION_STEPS = 60  # log φ is searched this many steps of that grid to each side of a guess.
_MIN_DISPERSION = 1e-10
_TERM_OFFSETS = np.arange(41.0)  # These terms of the series span 10 standard deviations or more.
_MAX_LOG_RATE = 16.0  # Beyond this, the series loses digits and the saddlepoint density is exact.


@dataclass(frozen=True)
class Tweedie(ExponentialFamily):
    """Amounts that may be exactly 0, of variance φ·V(μ)/w."""

    name = "tweedie"
    links = POSITIVE_LINKS
    support = "0 or more"
    parameter_names = ("power",)
    parameter_ranges = ((_MIN_POWER, _MAX_POWER),)
    has_point_mass = True

    link: Link = links[0]
    power: float = 1.5

    @property
    def deviance_unit(self) -> float:
        return float(self.mean_response ** (2 - self.power))

    def report_parameters(self, dispersion: float) -> dict[str, float]:
        return self.parameters | {"dispersion": dispersion}

    def is_in_support(self, y: Floats) -> np.ndarray:
        return y >= 0

    def adapt_to_response(self, response: ResponseSummary, *, has_frequencies: bool) -> Self:
        if not response.max_y:
            raise ValueError("y is 0 in every row, but the tweedie family needs some above 0")
        return self

    def choose_weight_unit(self, response: ResponseSummary) -> float:
        return response.mean_weight

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        return self.link.compute_eta((y + self.mean_response) / 2)

    def compute_variance(self, mu: Floats) -> Floats:
        return mu**self.power * self.deviance_unit

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        p, y, mu = self.power, y / self.mean_response, mu / self.mean_response
        fitted = mu ** (1 - p) * ((2 - p) * y + (p - 1) * mu)
        return 2 * (fitted - y ** (2 - p)) / ((p - 1) * (2 - p))

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """With the log link, use the observed information, which makes IRLS Newton's method."""
        if not isinstance(self.link, LogLink):
            return super().compute_working_values(rows, eta)
        p, w, y = self.power, rows.w, rows.y / self.mean_response
        log_mu = (eta - np.log(self.mean_response)).clip(-MAX_ETA, MAX_ETA)
        expected, observed = w * np.exp((2 - p) * log_mu), w * y * np.exp((1 - p) * log_mu)
        saturated = w * y ** (2 - p) / ((p - 1) * (2 - p))
        return WorkingValues(
            row_deviance=2 * (observed / (p - 1) + expected / (2 - p) - saturated),
            score=observed - expected,
            weight=(2 - p) * expected + (p - 1) * observed,
            weight_derivative=(2 - p) ** 2 * expected - (p - 1) ** 2 * observed,
        )

    def _get_power(self, index: float) -> float:
        """Return the power at an index of the profile, whose middle is at 1."""
        odds = (self.power - 1) / (2 - self.power) * np.exp(_POWER_SPACING * (index - 1))
        return float(2 - 1 / (1 + odds))

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """For each of three powers, return the deviance and a histogram on `_LOG_SIZES`."""
        mu, positive = self.link.compute_mean(eta), np.flatnonzero(rows.y)
        log_mu, ratios = np.log(mu / self.mean_response), rows.y / mu
        log_w, log_y = np.log(rows.w[positive]), np.log(rows.y[positive] / self.mean_response)
        statistics = np.empty((3, 1 + _LOG_SIZES.size))
        for index, row in enumerate(statistics):
            p = self._get_power(index)
            log_sizes = log_w + (2 - p) * log_y
            fitted = rows.w * np.exp((2 - p) * log_mu) * (ratios * (2 - p) + (p - 1))
            row[0] = 2 * (fitted.sum() - np.exp(log_sizes).sum()) / ((p - 1) * (2 - p))
            row[1:] = _LOG_SIZES.bin_values(log_sizes)
        return statistics

    def update_parameters(self, totals: Totals) -> Self:
        """Maximise the likelihood over φ at each of the three powers, and interpolate."""
        profiles = (
            _maximise_over_dispersion(self._get_power(index), row[0], row[1:], totals.df)
            for index, row in enumerate(totals.statistics)
        )
        log_likelihoods, log_dispersions = np.array(list(profiles)).T
        index = find_peak(log_likelihoods, _MAX_POWER_STEPS)
        power = min(max(self._get_power(index), _MIN_POWER), _MAX_POWER)
        odds_ratio = (power - 1) * (2 - self.power) / ((2 - power) * (self.power - 1))
        slope = (log_dispersions[2] - log_dispersions[0]) / (2 * _POWER_SPACING)
        dispersion = float(np.exp(log_dispersions[1] + slope * np.log(odds_ratio)))
        if self.dispersion:
            steps = [power - self.power, np.log(dispersion / self.dispersion) / 2]
            if is_negligible(steps, round(totals.statistics[0, 1:].sum())):
                return self
        return replace(self, power=power, dispersion=dispersion)

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        result = self.compute_working_values(rows, eta).row_deviance / (-2 * dispersion)
        y, w, p = rows.y[rows.y > 0], rows.w[rows.y > 0], self.power
        log_rates = np.log(w / (dispersion * (2 - p))) + (2 - p) * np.log(y / self.mean_response)
        result[rows.y > 0] += _compute_saturated_density(log_rates, p) - np.log(y)
        return result

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Use the Tweedie distribution with the mean and the variance of a new y."""
        with np.errstate(over="ignore"):
            relative_variance = (self.compute_prediction_error(rows) / rows.mu) ** 2
        probabilities = compute_tail_probabilities(level)
        return rows.mu * compute_tweedie_quantiles(probabilities, relative_variance, self.power)


def _compute_saturated_density(log_rates: Floats, power: float) -> Floats:
    """Return the log density of log y if μ = y, where the expected numbers have these logs.

    It is a sum over the number j. Where many terms matter, a stride skips some, as the trapezoid
    rule is exact for so smooth a peak.
    """
    shape, limited = (2 - power) / (power - 1), np.minimum(log_rates, _MAX_LOG_RATE)[:, None]
    rates = np.exp(limited)
    strides = np.floor(np.sqrt(rates / (1 + shape)) / 2).clip(1)
    j = (rates.round() - len(_TERM_OFFSETS) // 2 * strides).clip(1) + strides * _TERM_OFFSETS
    terms = j * ((1 + shape) * limited + shape * np.log(shape)) - (1 + shape) * rates
    values, indices = tabulate_counts(j)
    terms -= (scipy.special.gammaln(values + 1) + scipy.special.gammaln(values * shape))[indices]
    largest = terms.max(axis=1)
    total = strides[:, 0] * np.exp(terms - largest[:, None]).sum(axis=1)
    return largest + np.log(total) + (log_rates - limited[:, 0]) / 2


def _maximise_over_dispersion(
    power: float, deviance: float, histogram: Floats, df: float
) -> tuple[float, float]:
    """Return the greatest restricted log likelihood at this `power`, and its log φ.

    A step in log φ shifts the `histogram` by one node, so one table of the density serves all φ.
    """
    nodes, counts = _LOG_SIZES.trim_histogram(histogram)
    deviance = max(deviance, _MIN_DISPERSION * counts.sum())
    df = min(df, counts.sum() - 0.5)
    guess = np.log(deviance / (counts.sum() - df)) - 1
    shifts = _LOG_SIZES.step * np.arange(-_DISPERSION_STEPS, len(nodes) + _DISPERSION_STEPS)
    table = _compute_saturated_density(nodes[0] + shifts - guess - np.log(2 - power), power)
    log_dispersions = guess - shifts[: 2 * _DISPERSION_STEPS + 1]
    objective = np.correlate(table, counts)
    objective += (df * log_dispersions - deviance * np.exp(-log_dispersions)) / 2
    index = find_peak(objective)
    return interpolate_parabola(objective, index), interpolate_parabola(log_dispersions, index)
