"""The interface of a family, and the IRLS formulas of a generalised linear model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..._runtime.jit import Floats
from .links import IdentityLink, Link, PowerLink
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues
from .response import ResponseSummary

LIMIT_SIGNS = np.array([[-1.0], [1.0]])
_MIN_VARIANCE = 1e-250  # V(μ) is 0 where a proportion rounds to 1.
# The weak prior has a standard deviation of 30 in η, between levels or between the quartiles of x.
# It keeps the fit to separated data finite, and moves other fits by under 1e-4.
WEAK_RIDGE = 1e-3
# A power link is exact for means above this fraction of the mean of y, and above this fraction of
# its minimum if that is positive. The inverse link is exact up to the maximum over the latter.
_FLOOR_PER_MEAN, _FLOOR_PER_EXTREME = 1e-3, 0.1
# Near the bound of a link, the observed information is far from the expected one, and Fisher
# scoring takes hundreds of steps. The weights then go this far towards it, and so stay positive.
OBSERVED_FRACTION = 0.9
_MIN_INITIAL_FRACTION = 0.1  # of the mean of y, for a y that the link does not accept


@dataclass(frozen=True)
class Family(ABC):
    """A deviance as a function of the linear predictor η.

    Class variables declare what is fixed. Fields hold the numbers that a fit estimates, in turn
    with the coefficients, through `compute_statistics` and `update_parameters`.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[Link, ...]] = ()  # those that the user may choose
    support: ClassVar[str] = "that are finite"  # This completes "the family needs values …".
    # These fields maximise the restricted likelihood, and are reported and saved with a fit.
    parameter_names: ClassVar[tuple[str, ...]] = ()
    parameter_ranges: ClassVar[tuple[tuple[float, float], ...]] = ()  # the limits of each
    # y counts events, so it has no unit and may be 0 in every row.
    is_discrete: ClassVar[bool] = False
    has_point_mass: ClassVar[bool] = False  # y is exactly 0 with a probability that depends on μ.
    has_heavy_tails: ClassVar[bool] = False  # The moments of y may be those of a few outliers.

    dispersion: float | None = None  # φ for choosing the penalties; if None, REML estimates it
    df_per_row: float = 1.0  # the degrees of freedom that each row gives that estimate
    link: Link = IdentityLink()  # noqa: RUF009 (A link is immutable.)
    mean_response: float = 1.0  # It is the mean of y, unless the link is `IdentityLink`.

    @property
    def is_least_squares(self) -> bool:
        """Whether the deviance is Σw(y − η)², which one step solves and whitening extends."""
        return False

    @property
    def is_location(self) -> bool:
        """Whether the deviance depends only on y − η, so a constant may be subtracted from y."""
        return self.is_least_squares

    @property
    def has_sparse_priors(self) -> bool:
        """Whether few events can send η to infinity, which the priors in `priors.py` prevent."""
        return self.has_point_mass and not self.link.is_bounded

    @property
    def ridge(self) -> float:
        """The precision of a weak Gaussian prior on each unpenalised coefficient."""
        return WEAK_RIDGE if self.has_sparse_priors else 0.0

    @property
    def baseline_intercept(self) -> float:
        """An intercept that gives a valid mean, towards which PIRLS shortens a bad first step."""
        if not self.link.is_bounded:
            return 0.0
        return self.link.compute_eta(np.array(self.mean_response)).item()

    @property
    def deviance_unit(self) -> float:
        """The factor from this family's deviance and φ to their usual definitions."""
        return 1.0

    @property
    def parameter_count(self) -> int:
        """The number of estimated parameters beside the coefficients, with any dispersion."""
        return len(self.parameter_names) + (self.dispersion != 1)

    @property
    def parameters(self) -> dict[str, float]:
        """The estimated parameters by name, such as the negative binomial's theta."""
        return {name: getattr(self, name) for name in self.parameter_names}

    @property
    def has_whole_response(self) -> bool:
        """Whether each y is one count or 0/1 outcome, whose variance its weight does not divide."""
        return False

    @property
    def has_sampling_weights(self) -> bool:
        """Whether, besides, each row is one observation however large its weight."""
        return False

    def report_parameters(self, dispersion: float) -> dict[str, float]:
        """Return `parameters`, with any that follow from the `dispersion` in the user's units."""
        return self.parameters

    def with_link(self, name: str | None) -> Self:
        """Return the family with the link of this `name`, or with its default link for None."""
        if name is None:
            return self
        links = {link.name: link for link in self.links}
        if not isinstance(name, str) or name not in links:
            raise ValueError(
                f"link={name!r} is not a link of family={self.name!r}; "
                f"choose from {', '.join(map(repr, links))}"
            )
        return replace(self, link=links[name])

    def estimate_mean(self, response: ResponseSummary) -> float:
        """Return about the μ of a model with only an intercept."""
        return response.mean

    def scale_link(self, response: ResponseSummary) -> Self:
        """Return the family with `mean_response`, and with any floor of its link in y's units."""
        link = self.link
        if link.is_identity:
            return self
        mean = self.estimate_mean(response)
        if not mean > 0 and (link.is_bounded or not self.is_discrete):
            raise ValueError(
                f"link={link.name!r} needs a positive mean, but that of y is {mean:.3g}; "
                "pass another link"
            )
        if isinstance(link, PowerLink):
            extreme = _FLOOR_PER_MEAN * mean
            if link.exponent < 0:
                extreme = response.max_y / _FLOOR_PER_EXTREME
            elif response.min_y > 0:
                extreme = min(extreme, _FLOOR_PER_EXTREME * response.min_y)
            link = replace(link, floor=link.compute_eta(np.array(extreme)).item())
        return replace(self, link=link, mean_response=mean or 1.0)

    def is_in_support(self, y: Floats) -> np.ndarray:
        """Return whether each y is a possible outcome."""
        return np.ones(len(y), bool)

    def adapt_to_response(self, response: ResponseSummary, *, has_frequencies: bool) -> Family:
        """Return the special case of this family that holds for all rows, or else the family.

        `has_frequencies` says that weights count repeats of a row, if they are whole numbers.
        """
        return self

    def choose_weight_unit(self, response: ResponseSummary) -> float | None:
        """Return the divisor of the weights, or None if any will do, as REML estimates φ."""
        return None

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        """Return a finite η near g(y), from which IRLS starts."""
        if self.link.is_identity:
            return y
        return self.link.compute_eta(np.maximum(y, _MIN_INITIAL_FRACTION * self.mean_response))

    @abstractmethod
    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Return each row's deviance, score and working weight at `eta`."""

    @abstractmethod
    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        """Return each row's Fisher information about η, which does not depend on its y."""

    def compute_pattern_scores(self, rows: Observations, eta: Floats) -> Floats:
        """Return the scores in which basis selection looks for a pattern. They increase with y."""
        return self.compute_working_values(rows, eta).score

    def compute_leave_one_out_deviances(
        self, rows: Observations, eta: Floats, variances: Floats
    ) -> Floats:
        """Return each row's deviance in the fit without it, given xᵀH⁻¹x as `variances`."""
        working = self.compute_working_values(rows, eta)
        leave_one_out_eta = working.compute_leave_one_out_eta(eta, working.weight * variances)
        return self.compute_working_values(rows, leave_one_out_eta).row_deviance

    def linearise_rows(self, rows: Observations, eta: Floats) -> Observations:
        """Return the rows with the working response at `eta` as y, and its precision as w."""
        if self.is_least_squares:
            return rows
        weight = self.compute_expected_weight(rows, eta)
        score = self.compute_working_values(rows, eta).score
        return rows._replace(y=eta + score / weight, w=weight)

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return the sums over `rows` that `update_parameters` and `estimate_scale` need.

        Only a family with `parameter_names` gets a `sensitivity`, and not in the first pass.
        """
        return np.zeros(0)

    def update_parameters(self, totals: Totals) -> Self:
        """Return the family with its fields estimated from a fit."""
        return self

    def estimate_scale(self, totals: Totals) -> float:
        """Return the dispersion φ for standard errors and intervals."""
        return self.dispersion or totals.divide_by_residual_df(totals.deviance)

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        """Return the log density of each y at `eta`, with all of its constants.

        `dispersion` is the family's own if it has one, and otherwise the mean deviance.
        """
        raise NotImplementedError(f"the {self.name} family has no density")

    @abstractmethod
    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Return the limits for the y of new `rows`, with shape (2, points)."""


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """An exponential dispersion family, in which Var(y) = φ·V(μ)/w.

    A subclass needs only a name, a link, the variance function V and the unit deviance. It may
    override `compute_working_values` with a closed form for its link, for speed or accuracy. A
    family that has a variance function but another likelihood must do so.
    """

    @abstractmethod
    def compute_variance(self, mu: Floats) -> Floats:
        """Return the variance function V(μ)."""

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        """Return the deviance of each row at weight 1: 2∫(y − t)/V(t) dt, from μ to y."""
        raise NotImplementedError

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        mu_derivative = self.link.compute_mean_derivative(eta)
        variance = self.compute_variance(self.link.compute_mean(eta))
        return rows.w * mu_derivative / variance * mu_derivative

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Use Fisher scoring: with μ′ = dμ/dη, weight = wμ′²/V(μ) and score = wμ′(y − μ)/V(μ)."""
        mu = self.link.compute_mean(eta)
        mu_derivative = self.link.compute_mean_derivative(eta)
        factor = rows.w * mu_derivative / self.compute_variance(mu)
        row_deviance = rows.w * self.compute_unit_deviance(rows.y, mu)
        weight = factor * mu_derivative
        if self.link.is_bounded:
            # The observed information is the expected one times 1 + k·(y/μ − 1).
            power = np.log2(self.compute_variance(2 * mu) / self.compute_variance(mu))
            k = power - self.link.compute_relative_curvature(eta) * mu / mu_derivative
            weight *= 1 + k.clip(0, OBSERVED_FRACTION) * (rows.y / mu - 1)
        working = WorkingValues(row_deviance, factor * (rows.y - mu), weight)
        return working.extend_deviance(eta - self.link.clip_eta(eta))

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        """Use the normal density of variance φ·V(μ)/w, which also serves a quasi-likelihood."""
        mu = self.link.compute_mean(eta)
        variance = dispersion * self.compute_variance(mu).clip(_MIN_VARIANCE) / rows.w
        return -(np.log(2 * np.pi * variance) + (rows.y - mu) ** 2 / variance) / 2

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Use symmetric limits, which suit a Gaussian y. Skewed families override this."""
        return rows.mu + LIMIT_SIGNS * rows.critical_value * self.compute_prediction_error(rows)

    def compute_prediction_error(self, rows: NewRows) -> Floats:
        """Return the standard deviation of a new y about its estimated mean."""
        return np.hypot(rows.mu_error, rows.sigma * np.sqrt(self.compute_variance(rows.mu)))


def compute_tail_probabilities(level: float) -> Floats:
    """Return the cumulative probabilities at the limits of a central interval, as a column."""
    return np.array([[1 - level], [1 + level]]) / 2
