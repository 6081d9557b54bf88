"""The beta family, with an estimated precision: y has the shapes μ·precision and (1 − μ)·precision.

The deviance is the likelihood's own times φ = 1/(1 + precision), so Var(y) = φ·μ(1 − μ). A weight
multiplies a row's log likelihood, and the weights have a mean of 1.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import ExponentialFamily, compute_tail_probabilities
from .links import PROPORTION_LINKS, Link
from .profile import is_negligible
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues, sum_products
from .response import ResponseSummary

_MIN_PRECISION, _MAX_PRECISION = 1e-3, 1e9  # Beyond the maximum, log Γ cancels to too few digits.
_MAX_MARGIN = 0.005  # This is half a step of whole percentages.
_MIN_SHAPE = 1e-100
_MAX_STEP_FACTOR = 1e4
_SATURATED_NODE_COUNT = 513  # These give each row's deviance to about 0.001·φ.


@dataclass(frozen=True)
class Beta(ExponentialFamily):
    """Continuous proportions."""

    name = "beta"
    links = PROPORTION_LINKS
    support = "from 0 to 1; divide percentages by 100"
    parameter_names = ("precision",)
    parameter_ranges = ((_MIN_PRECISION, _MAX_PRECISION),)

    link: Link = links[0]
    precision: float = 10.0
    # The density is 0 or infinite at 0 and 1. Those values count as rounded, and are moved inwards
    # by this: half the least distance of any other y from either.
    margin: float = 0.0

    @property
    def parameter_count(self) -> int:
        return 1  # The dispersion follows from the precision.

    def is_in_support(self, y: Floats) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def adapt_to_response(self, response: ResponseSummary, *, has_frequencies: bool) -> Self:
        if response.is_binary:
            raise ValueError(
                "y is 0 or 1 in every row, but the beta family needs values between; "
                "pass family='binomial'"
            )
        # The variance about the mean of y includes the signal, and so understates the precision.
        variance = response.mean_square / response.mean_weight
        precision = 2 * response.mean * (1 - response.mean) / max(variance, 1e-300)
        margin = min(response.min_unit_distance / 2, _MAX_MARGIN)
        return replace(self, precision=min(max(precision, 1.0), _MAX_PRECISION), margin=margin)

    def choose_weight_unit(self, response: ResponseSummary) -> float:
        return response.mean_weight

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        return self.link.compute_eta((self.precision * y + 0.5) / (self.precision + 1))

    def compute_variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def _compute_shapes(self, eta: Floats) -> Floats:
        means = np.array([self.link.compute_mean(eta), self.link.compute_complement(eta)])
        return self.precision * means + _MIN_SHAPE

    def _compute_logs(self, y: Floats) -> Floats:
        """Return log y and log(1 − y)."""
        return np.log(np.array([y, 1 - y]).clip(self.margin or _MIN_SHAPE))

    def _compute_weight(self, w: Floats, shapes: Floats, slope: Floats) -> Floats:
        return w * slope * slope * _compute_trigamma(shapes).sum(axis=0) / (1 + self.precision)

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        slope = self.precision * self.link.compute_mean_derivative(eta)
        return self._compute_weight(rows.w, self._compute_shapes(eta), slope)

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        shapes, logs = self._compute_shapes(eta), self._compute_logs(rows.y)
        slope = self.precision * self.link.compute_mean_derivative(eta)
        saturated = np.interp(logs[0] - logs[1], *_tabulate_saturated(self.precision))
        residuals, w = logs - scipy.special.psi(shapes), rows.w / (1 + self.precision)
        return WorkingValues(
            row_deviance=2 * w * (saturated - _compute_log_kernel(shapes, logs)),
            score=w * slope * (residuals[0] - residuals[1]),
            weight=self._compute_weight(rows.w, shapes, slope),
        )

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return the score and the Fisher information for the log of the precision."""
        shapes, total = self._compute_shapes(eta), self.precision
        residuals = self._compute_logs(rows.y) - scipy.special.psi(shapes)
        score = (shapes * residuals).sum(axis=0) + total * scipy.special.psi(total)
        # The information is 1/2 for large shapes, and 1 where one of them is small.
        information = 0.5 + 0.5 / (1 + 3 * shapes.min(axis=0))
        return np.array([sum_products(rows.w, score), sum_products(rows.w, information)])

    def update_parameters(self, totals: Totals) -> Self:
        """Take one scoring step in 1/precision, which is exact if the precision is large."""
        score, information = totals.statistics.tolist()
        divisor = max(1 - (score - totals.df / 2) / information, 1 / _MAX_STEP_FACTOR)
        precision = min(max(self.precision / divisor, _MIN_PRECISION), _MAX_PRECISION)
        if self.dispersion and is_negligible([np.log(divisor) / 2], totals.row_count):
            return self
        return replace(self, precision=precision, dispersion=1 / (1 + precision))

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        logs = self._compute_logs(rows.y)
        kernel = _compute_log_kernel(self._compute_shapes(eta), logs)
        return rows.w * (kernel + scipy.special.gammaln(self.precision) - logs.sum(axis=0))

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Use the beta distribution with the mean and the variance of a new y."""
        means = np.array([rows.mu, 1 - rows.mu]).clip(np.finfo(float).eps)
        variance = self.compute_prediction_error(rows) ** 2 + 1e-300
        precision = (means.prod(axis=0) / variance - 1).clip(_MIN_PRECISION, _MAX_PRECISION)
        return scipy.special.betaincinv(*precision * means, compute_tail_probabilities(level))


def _compute_log_kernel(shapes: Floats, logs: Floats) -> Floats:
    """Return the log density of logit y, less log Γ(precision)."""
    return (shapes * logs - scipy.special.gammaln(shapes)).sum(axis=0)


@lru_cache(maxsize=8)
def _tabulate_saturated(precision: float) -> tuple[Floats, Floats]:
    """Return values of logit y, and at each the maximum of `_compute_log_kernel` over μ.

    The maximum lies where ψ(a) − ψ(b) = logit y, for the shapes a and b. So the table starts from
    the shapes, and needs no search.
    """
    limit = 8 + np.log1p(precision)  # The outermost logit y is then beyond the range of a double.
    log_odds = np.linspace(-limit, limit, _SATURATED_NODE_COUNT)
    shapes = precision * scipy.special.expit([log_odds, -log_odds])
    logits = np.subtract(*scipy.special.psi(shapes))
    return logits, _compute_log_kernel(shapes, scipy.special.log_expit([logits, -logits]))


def _compute_trigamma(x: Floats) -> Floats:
    """Return ψ′(x) to a relative error of 1e-4, in a twentieth of the time that SciPy takes."""
    t = 1 / (x + 1.5)
    return 1 / (x * x) + 1 / (x + 1) ** 2 + t - t * t * t / (12 + 4 * t * t)
