"""Student's t family, with estimated degrees of freedom ν and scale σ.

With z² = w·(y − μ)²/σ², a row's deviance is σ²(ν + 3)·log(1 + z²/ν). This multiple of the
likelihood's own has the Fisher information w, as least squares does, and the dispersion
φ = σ²(ν + 3)/(ν + 1).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from .base import LIMIT_SIGNS, ExponentialFamily
from .links import REAL_LINKS
from .profile import Grid, find_peak, interpolate_parabola, is_negligible
from .records import LogDetSensitivity, NewRows, Observations, Totals, WorkingValues
from .response import ResponseSummary

# A PIRLS step is (ν + 3)/(ν + 1) times that of expectation maximisation, which must stay well
# below 2. At ν = 2, a third of the rows may be gross outliers.
_MIN_DF, _MAX_DF = 2.0, 1000.0
_RECIPROCAL_DFS = np.linspace(1 / _MAX_DF, 1 / _MIN_DF, 16)
_LOG_SQUARES = Grid(start=-40.0, step=0.125, size=1000)  # of √w·(y − μ)
_MIN_LOG_SQUARED_SCALE = -27.0  # σ tends to 0 if most rows can be fitted exactly.
_MAX_NEWTON_STEP, _NEWTON_TOLERANCE, _MAX_ITERATIONS = 2.0, 1e-3, 50
# The initial σ is that of normal noise with the central 90% range of y, but at most this many
# interquartile ranges. The first fit follows y only this many initial σ from its median.
_MAX_QUARTILE_RANGES = 20.0
_MAX_INITIAL_Z = 5.0


@dataclass(frozen=True)
class StudentT(ExponentialFamily):
    """Measurements with heavy tails, about a centre μ and with the scale σ/√w."""

    name = "student_t"
    links = REAL_LINKS
    parameter_names = ("df",)
    parameter_ranges = ((_MIN_DF, _MAX_DF),)
    has_heavy_tails = True

    df: float = 4.0
    squared_scale: float = 1.0  # σ², which the unit of the weights makes 1 at the start
    response_spread: float = 1.0  # the initial σ, in the units of y

    @property
    def is_location(self) -> bool:
        return self.link.is_identity

    @property
    def deviance_unit(self) -> float:
        return (self.df + 1) / (self.df + 3)

    def report_parameters(self, dispersion: float) -> dict[str, float]:
        return self.parameters | {"scale": dispersion**0.5}

    def estimate_mean(self, response: ResponseSummary) -> float:
        values = np.array(response.order_statistics)
        distance, median = _MAX_INITIAL_Z * self.response_spread, np.median(values)
        return float(values.clip(median - distance, median + distance).mean())

    def adapt_to_response(self, response: ResponseSummary, *, has_frequencies: bool) -> Self:
        levels = [0.0, 0.05, 0.25, 0.75, 0.95, 1.0]
        quantiles = np.quantile(response.order_statistics, levels)
        full, central, quartile = (quantiles[:2:-1] - quantiles[:3]).tolist()
        spread = min(central / 3.29, _MAX_QUARTILE_RANGES * quartile or np.inf)
        return replace(self, response_spread=spread or full or abs(quantiles.item(0)) or 1.0)

    def choose_weight_unit(self, response: ResponseSummary) -> float:
        return float(response.mean_weight * np.square(self.response_spread))

    def compute_initial_eta(self, y: Floats, w: Floats) -> Floats:
        distance, median = _MAX_INITIAL_Z * self.response_spread, np.median(y)
        return super().compute_initial_eta(y.clip(median - distance, median + distance), w)

    def compute_variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        """Use the weights of expectation maximisation, whose mean is the Fisher information.

        Unlike the observed information they are positive, and unlike the expected information they
        let a coefficient whose rows are all far away reach them in one step.
        """
        residuals, slope = rows.y - self.link.compute_mean(eta), self._compute_slope(eta)
        ratios = rows.w * residuals * residuals / (self.df * self.squared_scale)
        factor = (rows.w * slope / self.df) / (1 + ratios)
        return WorkingValues(
            row_deviance=self.squared_scale * (self.df + 3) * np.log1p(ratios),
            score=(self.df + 3) * factor * residuals,
            weight=(self.df + 1) * slope * factor,
        )

    def compute_pattern_scores(self, rows: Observations, eta: Floats) -> Floats:
        """Hold each score at its maximum, or a tall peak that the fit misses would leave none."""
        mu, limit = self.link.compute_mean(eta), np.sqrt(self.df * self.squared_scale / rows.w)
        clipped = rows._replace(y=rows.y.clip(mu - limit, mu + limit))
        return self.compute_working_values(clipped, eta).score

    def _compute_slope(self, eta: Floats) -> Floats | float:
        return 1.0 if self.link.is_identity else self.link.compute_mean_derivative(eta)

    def compute_statistics(
        self,
        rows: Observations,
        eta: Floats,
        working: WorkingValues,
        sensitivity: LogDetSensitivity | None,
    ) -> Floats:
        """Return a histogram of log(w·(y − μ)²)."""
        squares = rows.w * (rows.y - self.link.compute_mean(eta)) ** 2
        return _LOG_SQUARES.bin_values(np.log(squares + np.finfo(float).tiny))

    def update_parameters(self, totals: Totals) -> Self:
        """Maximise the likelihood over ν and σ, allowing for the df of the fit as REML does."""
        nodes, counts = _LOG_SQUARES.trim_histogram(totals.statistics)
        nodes, counts = nodes[counts > 0], counts[counts > 0] / counts.sum()
        dfs, residual_fraction = 1 / _RECIPROCAL_DFS, max(1 - totals.df / totals.row_count, 0.01)
        log_ratios = nodes - np.log(dfs)[:, None]
        log_squares = np.full(len(dfs), nodes[counts.cumsum().searchsorted(0.5)])  # log σ²
        for _ in range(_MAX_ITERATIONS):
            fractions = 1 / (1 + np.exp(log_squares[:, None] - log_ratios))
            gradient = fractions @ counts - residual_fraction / (dfs + 1)
            step = gradient / (fractions * (1 - fractions) @ counts + 1e-300)
            step = step.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
            step = np.maximum(step, _MIN_LOG_SQUARED_SCALE - log_squares)
            log_squares += step
            if abs(step).max() < _NEWTON_TOLERANCE:
                break
        losses = (dfs + 1) * (np.log1p(np.exp(log_ratios - log_squares[:, None])) @ counts)
        index = find_peak(2 * _compute_log_constant(dfs) - residual_fraction * log_squares - losses)
        df = min(max(1 / interpolate_parabola(_RECIPROCAL_DFS, index), _MIN_DF), _MAX_DF)
        squared_scale = float(np.exp(interpolate_parabola(log_squares, index)))
        steps = [1 / df - 1 / self.df, np.log(squared_scale / self.squared_scale) / 2]
        if self.dispersion and is_negligible(steps, totals.row_count):
            return self
        dispersion = squared_scale * (df + 3) / (df + 1)
        return replace(self, df=df, squared_scale=squared_scale, dispersion=dispersion)

    def compute_log_density(self, rows: Observations, eta: Floats, dispersion: float) -> Floats:
        precision = rows.w / self.squared_scale
        ratios = precision * (rows.y - self.link.compute_mean(eta)) ** 2 / self.df
        kernel = np.log(precision) - (self.df + 1) * np.log1p(ratios)
        return _compute_log_constant(self.df) + kernel / 2

    def compute_prediction_interval(self, rows: NewRows, level: float) -> Floats:
        """Add the t quantile and the error of the centre in quadrature."""
        quantile = -scipy.special.stdtrit(self.df, scipy.special.ndtr(-rows.critical_value))
        noise = quantile * rows.sigma * np.sqrt(self.deviance_unit)
        return rows.mu + LIMIT_SIGNS * np.hypot(noise, rows.critical_value * rows.mu_error)


def _compute_log_constant(df: Floats | float) -> Floats:
    """Return the log density of Student's t at 0."""
    return -scipy.special.betaln(df / 2, 0.5) - np.log(df) / 2
