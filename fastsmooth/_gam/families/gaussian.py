"""The Gaussian family."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import Floats
from .base import WEAK_RIDGE, ExponentialFamily, Family
from .links import REAL_LINKS
from .records import MAX_LEVERAGE, Observations, WorkingValues
from .response import ResponseSummary


@dataclass(frozen=True)
class Gaussian(ExponentialFamily):
    """Measurements of variance φ/w."""

    name = "gaussian"
    links = REAL_LINKS

    @property
    def is_least_squares(self) -> bool:
        return self.link.is_identity

    def choose_weight_unit(self, response: ResponseSummary) -> float:
        """Return a unit in which φ is at most 1, as the tolerances of PIRLS assume."""
        return response.mean_square + response.mean_weight * (1e-4 * response.mean) ** 2

    def compute_variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return (y - mu) ** 2

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        return rows.w if self.link.is_identity else super().compute_expected_weight(rows, eta)

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        if not self.link.is_identity:
            return super().compute_working_values(rows, eta)
        residuals = rows.y - eta
        score = rows.w * residuals
        return WorkingValues(score * residuals, score, rows.w)

    def compute_leave_one_out_deviances(
        self, rows: Observations, eta: Floats, variances: Floats
    ) -> Floats:
        """In least squares, leaving a row out divides its residual by 1 − leverage."""
        if not self.link.is_identity:
            return super().compute_leave_one_out_deviances(rows, eta, variances)
        leverage = rows.w * variances
        leverage[leverage >= MAX_LEVERAGE] = np.nan
        return rows.w * ((rows.y - eta) / (1 - leverage)) ** 2


@dataclass(frozen=True)
class _RidgedWorkingFamily(Gaussian):
    """The working response of a family of events, which keeps that family's weak prior."""

    @property
    def ridge(self) -> float:
        return WEAK_RIDGE


def make_working_family(family: Family) -> Family:
    """Return the least-squares family of the rows from `family.linearise_rows`."""
    dispersion = family.dispersion if family.is_discrete else None
    return _RidgedWorkingFamily(dispersion) if family.ridge else Gaussian(dispersion)
