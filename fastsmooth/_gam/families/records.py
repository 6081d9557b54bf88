"""The records that pass between a family and the fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints

MAX_LEVERAGE = 1 - 1e-9  # A leverage above this is 1, up to rounding.
_MIN_RESIDUAL_DF = 1e-6  # A fit with fewer residual degrees of freedom interpolates.
_MAX_SERIAL_DOT_LENGTH = 10_000  # OpenBLAS uses threads for longer vectors.


class Observations(NamedTuple):
    """Rows, in internal units. `w` holds the prior weights."""

    x: Floats
    y: Floats
    w: Floats
    offset: Floats | None = None
    lag_correlation: Floats | None = None  # between each row's noise and the previous row's
    noise_scale: Floats | None = None  # of each row, for the pinball loss
    cluster: Ints | None = None  # the index of each row's cluster
    intraclass_correlation: Floats | None = None  # within that cluster
    time: Floats | None = None  # from `time_column`, if that is not a column of x
    group: Floats | None = None  # the code of each row's label in `groups`

    def select_rows(self, rows: slice | np.ndarray) -> Observations:
        """Select the rows at a slice, a mask or an array of indices."""
        if isinstance(rows, slice) or rows.dtype == bool:
            return Observations._make(v if v is None else v[rows] for v in self)
        # For x, `take` is several times as fast as an index.
        return Observations._make(v if v is None else v.take(rows, axis=0) for v in self)


class WorkingValues(NamedTuple):
    """Each row's deviance d, and its derivatives in η.

    In the terms of IRLS, `weight` is the working weight and the working response is
    z = η + score/weight. The fit needs only weight·z, so it never divides by a weight.
    """

    row_deviance: Floats
    score: Floats  # −½·dd/dη
    weight: Floats  # ½·d²d/dη², or its expectation
    weight_derivative: Floats | None = None  # in η; if None, REML treats the weights as fixed

    @property
    def deviance(self) -> float:
        return float(self.row_deviance.sum())

    def extend_deviance(self, excess: Floats) -> WorkingValues:
        """Continue the deviance linearly over the `excess` of η beyond the range of the link."""
        return self._replace(row_deviance=self.row_deviance + 2 * abs(self.score * excess))

    def compute_leave_one_out_eta(self, eta: Floats, leverage: Floats) -> Floats:
        """Approximate η at each row in the fit without that row, by one Newton step.

        The result is NaN where the leverage is 1, as no other row determines η there.
        """
        denominator = np.where(leverage < MAX_LEVERAGE, (1 - leverage) * self.weight, np.nan)
        return eta - leverage * self.score / denominator


class NewRows(NamedTuple):
    """What a family needs for the prediction intervals of some new rows."""

    mu: Floats
    mu_error: Floats  # the standard error of `mu`
    sigma: Floats  # the root of each row's dispersion, φ/w
    critical_value: Floats | float  # the normal or Student's t quantile for the interval's level
    trials: Floats | float = 1.0  # A discrete y is a count of events, divided by this.


class LogDetSensitivity(NamedTuple):
    """The derivatives of log|H| in each row's working values. H is the penalised Hessian."""

    to_weight: Floats  # xᵀH⁻¹x
    to_score: Floats  # xᵀH⁻¹c, as the score moves β; c is the gradient of log|H| in β


class Totals(NamedTuple):
    """The summary of a fit from which a family estimates its parameters."""

    statistics: Floats  # from `Family.compute_statistics`, summed over the chunks
    row_count: int
    df: float  # the effective degrees of freedom
    deviance: float
    scale: float  # the dispersion φ that REML used
    # These limit the change in the log of each parameter, if its update may overshoot.
    max_log_steps: Sequence[float] = ()

    def divide_by_residual_df(self, total: float) -> float:
        """Return total/(rows − df), or NaN if the fit interpolates."""
        residual_df = self.row_count - self.df
        return total / residual_df if residual_df > _MIN_RESIDUAL_DF else np.nan


def sum_products(first: Floats, second: Floats) -> float:
    """Return the dot product without BLAS's threads, which would compete with the kernels'."""
    if len(first) <= _MAX_SERIAL_DOT_LENGTH:
        return float(first.dot(second))
    return float(np.einsum("i,i", first, second))
