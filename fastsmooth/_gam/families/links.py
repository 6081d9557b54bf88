"""Link functions g, which relate the mean μ to the linear predictor: η = g(μ).

Some links map only part of the real line into a family's range, as the identity does for counts.
Such a *bounded* link is exact until μ comes within `floor` of the end of the range, and then
approaches that end exponentially, with a continuous slope. So every η gives a valid mean, in each
PIRLS step and at each new point.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..._runtime.jit import Floats

MAX_ETA = 300.0  # Within ±MAX_ETA, exp(η) and its square are finite and positive.
_MAX_PROBIT = 24.0  # The normal tail beyond this is about exp(−MAX_ETA).
_MAX_CANCELLING_RATE = 0.01  # Above this, 1 − exp(−rate) has 14 correct digits.
_MAX_TAIL_EXPONENT = 40.0  # A bounded link is constant from this many floors beyond its bound.


@dataclass(frozen=True)
class Link(ABC):
    """A link function, its inverse, and the derivative of its inverse."""

    name: ClassVar[str]
    is_identity: ClassVar[bool] = False
    is_bounded: ClassVar[bool] = False
    is_decreasing: ClassVar[bool] = False
    eta_range: ClassVar[tuple[float, float]] = (-MAX_ETA, MAX_ETA)

    def clip_eta(self, eta: Floats) -> Floats:
        """Limit η to the range in which μ still changes."""
        return eta.clip(*self.eta_range)

    def widen_range(self, lower: Floats, upper: Floats, step: float) -> tuple[Floats, Floats]:
        """Widen a range of η by `step` at each side, on a scale that has no unit."""
        return lower - step, upper + step

    @abstractmethod
    def compute_eta(self, mu: Floats) -> Floats:
        """Return η = g(μ)."""

    @abstractmethod
    def compute_mean(self, eta: Floats) -> Floats:
        """Return μ = g⁻¹(η), the inverse link."""

    @abstractmethod
    def compute_mean_derivative(self, eta: Floats) -> Floats:
        """Return dμ/dη, which is negative for the inverse link."""

    def compute_complement(self, eta: Floats) -> Floats:
        """Return 1 − μ. A link of probabilities keeps its digits where μ rounds to 1."""
        return 1 - self.compute_mean(eta)

    def compute_relative_curvature(self, eta: Floats) -> Floats:
        """Return μ″/μ′. Only the links that have no closed form in any family implement this."""
        raise NotImplementedError

    def compute_probabilities(self, eta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return μ, 1 − μ, μ′ and μ″/μ′. A link overrides this if they share costly functions."""
        mu, complement = self.compute_mean(eta), self.compute_complement(eta)
        return (
            mu,
            complement,
            self.compute_mean_derivative(eta),
            self.compute_relative_curvature(eta),
        )


class IdentityLink(Link):
    """η = μ."""

    name = "identity"
    is_identity = True
    eta_range = (-np.inf, np.inf)

    def compute_eta(self, mu: Floats) -> Floats:
        return mu

    def compute_mean(self, eta: Floats) -> Floats:
        return eta

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return np.ones_like(eta)


class LogLink(Link):
    """η = log μ."""

    name = "log"

    def compute_eta(self, mu: Floats) -> Floats:
        return np.log(mu)

    def compute_mean(self, eta: Floats) -> Floats:
        return np.exp(eta.clip(-MAX_ETA, MAX_ETA))

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return self.compute_mean(eta)


class LogitLink(Link):
    """η = log(μ/(1 − μ))."""

    name = "logit"

    def compute_eta(self, mu: Floats) -> Floats:
        return scipy.special.logit(mu)

    def compute_mean(self, eta: Floats) -> Floats:
        return 1 / (1 + np.exp(-eta.clip(-MAX_ETA, MAX_ETA)))

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        odds = np.exp(self.clip_eta(eta))
        return odds / (1 + odds) ** 2

    def compute_complement(self, eta: Floats) -> Floats:
        return self.compute_mean(-eta)


class ProbitLink(Link):
    """η = Φ⁻¹(μ), where Φ is the normal distribution function."""

    name = "probit"
    eta_range = (-_MAX_PROBIT, _MAX_PROBIT)

    def compute_eta(self, mu: Floats) -> Floats:
        return scipy.special.ndtri(mu)

    def compute_mean(self, eta: Floats) -> Floats:
        return scipy.special.ndtr(self.clip_eta(eta))

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return np.exp(self.clip_eta(eta) ** 2 / -2) / np.sqrt(2 * np.pi)

    def compute_complement(self, eta: Floats) -> Floats:
        return self.compute_mean(-eta)

    def compute_relative_curvature(self, eta: Floats) -> Floats:
        return -self.clip_eta(eta)


class ComplementaryLogLogLink(Link):
    """η = log(−log(1 − μ)), so that μ is the probability of any event at the rate exp(η)."""

    name = "cloglog"
    eta_range = (-MAX_ETA, np.log(MAX_ETA))

    def compute_eta(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def compute_mean(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(self.clip_eta(eta)))

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        rate = np.exp(self.clip_eta(eta))
        return rate * np.exp(-rate)

    def compute_complement(self, eta: Floats) -> Floats:
        return np.exp(-np.exp(self.clip_eta(eta)))

    def compute_probabilities(self, eta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        rate = np.exp(self.clip_eta(eta))
        complement = np.exp(-rate)
        # `expm1` is slow, and only a small μ needs it.
        mu = -np.expm1(-rate, out=complement - 1, where=rate < _MAX_CANCELLING_RATE)
        return mu, complement, rate * complement, 1 - rate


@dataclass(frozen=True)
class BoundedLink(Link):
    """A link in which a distance from the bound passes through `_make_positive`."""

    is_bounded = True

    floor: float = 1e-3  # This is a distance in η.

    @property
    def _min_distance(self) -> float:
        return (1 - _MAX_TAIL_EXPONENT) * self.floor

    def _compute_slope(self, distance: Floats) -> Floats:
        """Return the derivative of `_make_positive`."""
        return np.exp(distance.clip(self._min_distance, self.floor) / self.floor - 1)

    def _make_positive(self, distance: Floats) -> Floats:
        """Return `distance` where it exceeds `floor`, and an exponential tail elsewhere."""
        return np.maximum(distance, self.floor) * self._compute_slope(distance)


class PowerLink(BoundedLink):
    """μ = η^exponent, for a positive mean. η has a unit, and so has `floor`."""

    exponent: ClassVar[int]

    def clip_eta(self, eta: Floats) -> Floats:
        return np.maximum(eta, self._min_distance)

    def widen_range(self, lower: Floats, upper: Floats, step: float) -> tuple[Floats, Floats]:
        factor = np.exp(step / abs(self.exponent))
        return (
            np.minimum(lower / factor, lower) - step * self.floor,
            np.maximum(upper * factor, upper) + step * self.floor,
        )

    def compute_eta(self, mu: Floats) -> Floats:
        return mu ** (1 / self.exponent)

    def compute_mean(self, eta: Floats) -> Floats:
        return self._make_positive(eta) ** self.exponent

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return self.exponent * self.compute_mean(eta) / np.maximum(eta, self.floor)

    def compute_relative_curvature(self, eta: Floats) -> Floats:
        return (self.exponent - (eta > self.floor)) / np.maximum(eta, self.floor)


class PositiveIdentityLink(PowerLink):
    """η = μ, for a positive mean."""

    name = "identity"
    exponent = 1


class SquareRootLink(PowerLink):
    """η = √μ."""

    name = "sqrt"
    exponent = 2


class InverseLink(PowerLink):
    """η = 1/μ, for a positive mean."""

    name = "inverse"
    exponent = -1
    is_decreasing = True


class ProbabilityLogLink(BoundedLink):
    """η = log μ, for a mean below 1. Effects are log relative risks."""

    name = "log"

    def clip_eta(self, eta: Floats) -> Floats:
        return eta.clip(-MAX_ETA, -self._min_distance)

    def compute_eta(self, mu: Floats) -> Floats:
        return np.log(mu)

    def compute_mean(self, eta: Floats) -> Floats:
        return np.exp(-self._make_positive(-self.clip_eta(eta)))

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return self.compute_mean(eta) * self._compute_slope(-eta)

    def compute_complement(self, eta: Floats) -> Floats:
        return -np.expm1(-self._make_positive(-eta))

    def compute_relative_curvature(self, eta: Floats) -> Floats:
        return self._compute_slope(-eta) - (-eta <= self.floor) / self.floor


class ProbabilityIdentityLink(BoundedLink):
    """η = μ, for a mean between 0 and 1. Effects are risk differences."""

    name = "identity"

    def clip_eta(self, eta: Floats) -> Floats:
        return eta.clip(self._min_distance, 1 - self._min_distance)

    def compute_eta(self, mu: Floats) -> Floats:
        return mu

    def compute_mean(self, eta: Floats) -> Floats:
        distance = self._make_positive(np.minimum(eta, 1 - eta))
        return np.where(eta < 0.5, distance, 1 - distance)

    def compute_mean_derivative(self, eta: Floats) -> Floats:
        return self._compute_slope(np.minimum(eta, 1 - eta))

    def compute_complement(self, eta: Floats) -> Floats:
        return self.compute_mean(1 - eta)

    def compute_relative_curvature(self, eta: Floats) -> Floats:
        return (1.0 * (eta <= self.floor) - (1 - eta <= self.floor)) / self.floor


# These are the links for each range of y. The first is the default.
REAL_LINKS = IdentityLink(), LogLink(), InverseLink(), SquareRootLink()
COUNT_LINKS = LogLink(), PositiveIdentityLink(), SquareRootLink()
POSITIVE_LINKS = *COUNT_LINKS, InverseLink()
PROPORTION_LINKS = LogitLink(), ProbitLink(), ComplementaryLogLogLink()
PROBABILITY_LINKS = *PROPORTION_LINKS, ProbabilityLogLink(), ProbabilityIdentityLink()
