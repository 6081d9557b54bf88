"""The smoothed pinball (check) loss of quantile regression, as a family.

With u = (y − η)/s, where s is the local scale of the noise, a row's loss is
level·u + h·log(1 + exp(−u/h)). Smoothing biases a fit towards the median, so `level` is not the
requested quantile. It is the level at which the smoothed loss has the exact loss's minimum.
"""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import Floats
from .base import Family
from .links import IdentityLink
from .records import NewRows, Observations, Totals, WorkingValues


@dataclass(frozen=True)
class Quantile(Family):
    """A quasi-likelihood, whose dispersion makes the score's variance agree with the curvature."""

    name = "quantile"
    link = IdentityLink()

    level: float = 0.5
    smoothing_width: float = 1.0  # h
    density: float = 1.0  # of u near 0, which is the mean curvature of the loss
    # `level` is itself estimated, from the few rows near the quantile. That adds as much variance
    # to the curve as this many further coefficients would.
    calibration_df: float = 0.0

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        assert rows.noise_scale is not None
        width = self.smoothing_width
        u = (rows.y - eta) / rows.noise_scale
        # One exponential gives both the logistic function and its integral.
        odds = np.exp(abs(u) / -width)
        below = np.where(u > 0, odds, 1.0) / (1 + odds)  # the smoothed indicator of y < η
        loss = self.level * u - np.minimum(u, 0.0) + width * np.log1p(odds)
        # A row's curvature vanishes away from the curve, so it is averaged with the mean curvature.
        curvature = (below * (1 - below) / width + self.density) / 2
        scaled_w = rows.w / rows.noise_scale
        return WorkingValues(
            row_deviance=2 * rows.w * loss,
            score=scaled_w * (self.level - below),
            weight=scaled_w * curvature / rows.noise_scale,
        )

    def compute_expected_weight(self, rows: Observations, eta: Floats) -> Floats:
        assert rows.noise_scale is not None
        return rows.w * self.density / rows.noise_scale**2

    def estimate_scale(self, totals: Totals) -> float:
        return super().estimate_scale(totals) * (1 + self.calibration_df / totals.df)

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        raise ValueError("a quantile fit has no prediction interval; fit two quantiles for one")
