"""The posterior of the structural model: its components and their errors at any times.

The *curve* is the level plus the seasons, and the AR(1) noise belongs to the remainder. But the
rows beside a gap do predict that noise. So the *target* of a prediction is the curve plus a
fraction of the noise, which rises from 0 within half a spacing of a row to 1 at a whole spacing.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..._runtime.lanes import WIDTH
from .kernels import (
    FIRST_AMPLITUDE,
    LEVEL,
    NOISE,
    SLOPE,
    TAPE_ROWS_PER_GAP,
    propagate_loadings,
    smooth_means,
    smooth_variances,
)
from .model import (
    AR_TIME,
    LEVEL_DRIFT,
    MIN_SCALE,
    SLOPE_DRIFT,
    WHITE,
    Filter,
    Model,
    Series,
    make_design,
)

_NOISE_DISTANCES = 0.5, 0.9  # A month is 0.92 mean months or more, so it counts as a whole spacing.
# The covariance factor has a node at each spacing in the gaps, up to this many for each row. Beyond
# the ends, its nodes are a spacing apart at first, and then this fraction of their distance.
_MAX_FILL_RATIO, _OUTER_GROWTH = 4, 0.05
_MAX_OUTER_RANGES = 100  # The nodes extend to this multiple of the range of the rows.
_STAGE_DISTANCES = 30.0 ** np.arange(1, 11)  # A forecast's variance has a node at each of these.


class Components(NamedTuple):
    """Posterior means at m times."""

    level: Floats
    seasons: Floats  # (seasons, m)
    noise: Floats

    @property
    def curve(self) -> Floats:
        return self.level + self.seasons.sum(axis=0)


class LeftOut(NamedTuple):
    """Each row's prediction from the others, with the AR(1) noise."""

    errors: Floats
    variances: Floats  # These are of the prediction, without the row's white noise.
    leverage: Floats  # This is the weight of the row's own y in the curve.


class Posterior:
    """One pass of the filter over `series`. All else is computed on first use."""

    def __init__(self, series: Series, model: Model) -> None:
        self.series, self.model = series, model
        state_filter = Filter(series, model.seasons)
        self._design, self._order = state_filter.design, state_filter.order
        amplitude_count = self._design.shape[1]
        turn_counts = np.minimum(np.diff(np.floor(series.times + 0.5)), amplitude_count)
        row_counts = np.concatenate([[0], turn_counts + TAPE_ROWS_PER_GAP, [self._order]])
        self._bounds = row_counts.astype(np.int64).cumsum()
        size = self._bounds[-1]
        self._tape = np.empty((size, self._order + 2)), np.empty(size, np.int64)
        lanes = model.parameters[:, None].repeat(WIDTH, axis=1)
        innovations, variances = state_filter.compute_innovations(lanes, self._tape)
        # This is the factor by which the rows say that all of the model's variances should grow.
        self.scale = max(float(np.sum(innovations**2 / variances)), MIN_SCALE) / max(
            len(variances), 1
        )

    @property
    def white_variance(self) -> float:
        """The variance of the white noise at unit weight, before `scale`."""
        return float(np.exp(self.model.parameters[WHITE]))

    # Means.

    @cached_property
    def _states(self) -> Floats:
        states = np.zeros((len(self._design), self._order))
        smooth_means(*self._tape, self._bounds, states)
        return states

    def _sum_seasons(self, design: Floats, states: Floats) -> Floats:
        seasons, start = np.empty((len(self.model.seasons), len(design))), 0
        for values, season in zip(seasons, self.model.seasons, strict=True):
            columns = slice(start, start := start + 2 * len(season.harmonics))
            amplitudes = states[:, FIRST_AMPLITUDE:][:, columns]
            np.einsum("ij,ij->i", design[:, columns], amplitudes, out=values)
        return seasons

    @cached_property
    def components(self) -> Components:
        """The components at the rows."""
        states = self._states
        seasons = self._sum_seasons(self._design, states)
        return Components(states[:, LEVEL], seasons, states[:, NOISE])

    def interpolate_components(self, times: Floats) -> Components:
        """Return the components at any times, from the states at the rows on either side."""
        nodes = self.series.times
        inner_times = times.clip(nodes[0], nodes[-1])
        left, right, fraction = _locate_times(nodes, inner_times)
        gap, first, second = nodes[right] - nodes[left], self._states[left], self._states[right]
        states = first + fraction[:, None] * (second - first)
        level_drift, slope_drift, ar_time = np.exp(
            self.model.parameters[[LEVEL_DRIFT, SLOPE_DRIFT, AR_TIME]]
        )
        # The level is a chord, plus the integrated walk's cubic. That walk explains only part of
        # the difference between the chord's rise and the rise that the mean slope implies.
        excess = second[:, LEVEL] - first[:, LEVEL] - gap * (first[:, SLOPE] + second[:, SLOPE]) / 2
        excess *= slope_drift * gap**2 / (slope_drift * gap**2 + 12 * level_drift)
        bend = gap * (first[:, SLOPE] - second[:, SLOPE]) / 2 + excess * (2 * fraction - 1)
        level = states[:, LEVEL] + fraction * (1 - fraction) * bend
        level += states[:, SLOPE] * (times - inner_times)
        # The noise is an Ornstein-Uhlenbeck bridge, and decays beyond the ends.
        before, after = fraction * gap / ar_time, (1 - fraction) * gap / ar_time
        noise = first[:, NOISE] * np.exp(-before) * np.expm1(-2 * after)
        noise += second[:, NOISE] * np.exp(-after) * np.expm1(-2 * before)
        noise *= np.exp(-np.abs(times - inner_times) / ar_time) / np.expm1(-2 * gap / ar_time)
        seasons = self._sum_seasons(make_design(times, self.model.seasons), states)
        return Components(level, seasons, noise)

    def compute_noise_fractions(self, times: Floats) -> Floats:
        """Return the fraction of the AR(1) noise that the target includes."""
        nodes = self.series.times
        left, right, _ = _locate_times(nodes, times)
        distances = np.minimum(np.abs(times - nodes[left]), np.abs(nodes[right] - times))
        return np.interp(distances, _NOISE_DISTANCES, (0, 1))

    def predict_target(self, times: Floats) -> Floats:
        components = self.interpolate_components(times)
        return components.curve + self.compute_noise_fractions(times) * components.noise

    # Errors.

    @cached_property
    def _moments(self) -> Floats:
        moments = np.empty((3, len(self._design)))
        workspace = np.zeros((self._order + 2, self._order))
        smooth_variances(*self._tape, self._bounds, self._design, workspace, moments)
        return moments

    def _insert_nodes(self, times: Floats) -> Posterior:
        """Return the posterior with a node at each of `times`."""
        nodes = self.series.times
        # Stepping back from a remote forecast in one gap would cancel all digits of a variance.
        stages = nodes[-1] + _STAGE_DISTANCES
        new_times = np.setdiff1d(np.append(times, stages[stages < times.max()]), nodes)
        if not len(new_times):
            return self
        indices = nodes.searchsorted(new_times)
        y, w = (np.insert(values, indices, 0.0) for values in (self.series.y, self.series.w))
        return Posterior(Series(np.insert(nodes, indices, new_times), y, w), self.model)

    def compute_variances(self, times: Floats) -> Floats:
        """Return the variance of the error of `predict_target`."""
        extended, fractions = self._insert_nodes(times), self.compute_noise_fractions(times)
        curve, mixed, noise = extended._moments[:, extended.series.times.searchsorted(times)]
        return self.scale * np.maximum(curve + fractions * (2 * mixed + fractions * noise), 0.0)

    def leave_rows_out(self) -> LeftOut:
        """Apply the leave-one-out identity to the curve plus the AR(1) noise."""
        (curve, mixed, noise), components = self._moments, self.components
        precisions, variances = self.series.w / self.white_variance, curve + 2 * mixed + noise
        one_minus_leverage = 1 - precisions * variances
        one_minus_leverage[one_minus_leverage < 1e-12] = np.nan  # No other row predicts this one.
        errors = (self.series.y - components.curve - components.noise) / one_minus_leverage
        return LeftOut(errors, variances / one_minus_leverage, precisions * (curve + mixed))

    @cached_property
    def _factor_grid(self) -> Posterior:
        """The posterior on fixed nodes that cover the gaps and both sides of the rows."""
        nodes = self.series.times
        fill_count = min(round(nodes[-1]), _MAX_FILL_RATIO * len(nodes))
        fill = np.linspace(0, nodes[-1], fill_count + 1)
        log_growth, even_count = np.log1p(_OUTER_GROWTH), round(1 / _OUTER_GROWTH)
        log_limit = np.log(_MAX_OUTER_RANGES * nodes[-1] / even_count)
        far = even_count * np.exp(np.arange(0, log_limit + log_growth, log_growth))
        outer = np.append(np.arange(1, even_count), far.round())
        fill = fill[self.compute_noise_fractions(fill) > 0]
        return self._insert_nodes(np.concatenate([-outer, fill, nodes[-1] + outer]))

    def compute_factor(self, times: Floats) -> Floats:
        """Return the covariance factor of `predict_target`, with θ linear between fixed nodes."""
        grid = self._factor_grid
        left, right, fraction = _locate_times(grid.series.times, times)
        loadings = np.zeros((len(times), self._order))
        loadings[:, NOISE], loadings[:, LEVEL] = self.compute_noise_fractions(times), 1.0
        loadings[:, FIRST_AMPLITUDE:] = make_design(times, self.model.seasons)
        weights = np.sqrt(self.scale) * np.column_stack([1 - fraction, fraction])
        factor = np.zeros((len(times), grid._bounds[-1]))
        starts = grid._bounds[np.column_stack([left, right])]
        propagate_loadings(*grid._tape, starts, weights[..., None] * loadings[:, None], factor)
        return factor


def _locate_times(nodes: Floats, times: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the indices of the two distinct nodes nearest each time, and its fraction between."""
    limits = nodes.searchsorted(nodes[0], "right"), nodes.searchsorted(nodes[-1])
    right = nodes.searchsorted(times, "right").clip(*limits)
    left = right - 1
    return left, right, (times - nodes[left]) / (nodes[right] - nodes[left])
