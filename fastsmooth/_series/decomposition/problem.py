"""Estimate the structural model on one scale, by the cheapest likelihood that suits the rows.

| rows | likelihood |
|---|---|
| Few, or unevenly spaced, or weighted | The filter's, which is exact |
| Many, and evenly spaced | Whittle's |
| The same, but with some missing | Whittle's, after an earlier estimate has filled the gaps |
"""

from functools import cached_property

import numpy as np

from ..._runtime.jit import Floats
from .likelihood import make_exact_likelihood, make_whittle_likelihood
from .model import AR_INNOVATION, AR_TIME, LEVEL_DRIFT, WHITE, Model, Seasons, Series
from .periodogram import Periodogram
from .posterior import Posterior
from .scoring import Estimate, maximise_posterior
from .transform import ADDITIVE, Transform

MIN_ESTIMATION_ROWS = 4  # With fewer distinct times, the parameters keep their starting values.
_MIN_WHITTLE_ROWS = 1000
# Whittle's likelihood allows this fraction of rows that are tied or off the lattice, as at a change
# of the clocks, and then this fraction of missing weight.
_MAX_IRREGULAR_FRACTION, _MAX_MISSING_FRACTION = 0.002, 0.25
_LATTICE_TOLERANCE = 0.01


class Problem:
    """The rows on the scale of the model `name`."""

    def __init__(self, rows: Series, name: str) -> None:
        self.transform = Transform.from_values(rows.y, name)
        self.series = rows._replace(y=self.transform.encode(rows.y))
        gaps = np.diff(rows.times)
        self.distinct_count = np.count_nonzero(gaps) + 1
        self.is_long = self.distinct_count >= _MIN_WHITTLE_ROWS
        is_irregular = np.abs(gaps - np.maximum(gaps.round(), 1)) > _LATTICE_TOLERANCE
        missing_fraction = 1 - rows.w.sum() / (rows.times[-1] + 1)
        self.uses_whittle = bool(
            self.is_long
            and np.count_nonzero(is_irregular) <= _MAX_IRREGULAR_FRACTION * len(gaps)
            and rows.w.max() <= 1
            and missing_fraction <= _MAX_MISSING_FRACTION
        )
        self.needs_filling = self.uses_whittle and missing_fraction > 0.5 / len(gaps)

    @cached_property
    def periodogram(self) -> Periodogram:
        return Periodogram(self.series)

    def set_complete_values(self, values: Floats) -> None:
        """Take the periodogram from the model's y at each whole time."""
        times = np.arange(float(len(values)))
        self.periodogram = Periodogram(Series(times, values, np.ones(len(values))))

    def fill_gaps(self, model: Model) -> None:
        """Complete the periodogram's y with what `model` predicts for the missing weight."""
        posterior, (times, y, w) = Posterior(self.series, model), self.series
        cells = times.round().astype(np.intp)
        values, at_rows = np.full(cells[-1] + 1, np.nan), posterior.components
        values[cells] = w * y + (1 - w) * (at_rows.curve + at_rows.noise)
        missing = np.flatnonzero(np.isnan(values))
        values[missing] = posterior.predict_target(missing.astype(float))
        self.set_complete_values(values)

    def compute_log_jacobian(self, *, is_tapered: bool) -> float:
        """Return the mean log of the derivative of y with respect to the model's y."""
        transform, series = self.transform, self.series
        if transform.name == ADDITIVE:
            return np.log(transform.unit)
        if is_tapered:
            values = self.periodogram.values
            mean = self.periodogram.taper**2 @ (values[1:] + values[:-1]) / 2
        else:  # The restricted likelihood has two terms fewer than there are rows.
            values = series.y[series.w > 0]
            mean = values[1:-1].mean() if len(values) > 2 else values.mean()
        return np.log(transform.unit) + transform.origin + transform.unit * mean

    def _make_start(self, seasons: Seasons) -> Model:
        """Return rough parameters, with the variances as ratios to the white noise's."""
        time_range = min(self.series.times[-1], 2 * self.distinct_count)
        parameters = [0.0, 0.0, np.log(10 / time_range), np.log(300 / time_range**3), 0.7]
        for season in seasons:
            parameters += [2.0, np.log(0.02 / season.period), 2.0]
        return Model(seasons, np.array(parameters))

    def _maximise_whittle(self, start: Model, *, can_restart: bool) -> Estimate:
        """Fit the periodogram. The likelihood can have two maxima, and a restart tries the other.

        In one the level takes the steps of a persistent remainder, and in the other the noise does.
        """
        likelihood = make_whittle_likelihood(self.periodogram, start.seasons)
        time_range = self.series.times[-1]
        estimate = maximise_posterior(likelihood, start, time_range)
        parameters = estimate.model.parameters.copy()
        if not can_restart or parameters[LEVEL_DRIFT] < parameters[AR_INNOVATION]:
            return estimate
        parameters[AR_INNOVATION] = parameters[LEVEL_DRIFT]
        parameters[AR_TIME] = np.log(time_range) / 2
        parameters[LEVEL_DRIFT] -= parameters[AR_TIME]
        other = maximise_posterior(likelihood, Model(start.seasons, parameters), time_range)
        return other if other.objective < estimate.objective else estimate

    def estimate_model(self, seasons: Seasons, start: Model | None = None) -> Estimate:
        """Return the estimate, with the likelihood of y itself so that scales are comparable."""
        model = start or self._make_start(seasons)
        if self.distinct_count < MIN_ESTIMATION_ROWS:
            return Estimate(model, 0.0, 0.0)
        if self.uses_whittle:
            estimate = self._maximise_whittle(model, can_restart=start is None)
        else:
            if self.is_long and start is None:
                model = self._maximise_whittle(model, can_restart=True).model
                # The periodogram's interpolation hides white noise.
                model.parameters[WHITE] = model.parameters[[WHITE, AR_INNOVATION]].max()
            likelihood = make_exact_likelihood(self.series, seasons)
            estimate = maximise_posterior(likelihood, model, self.series.times[-1])
        jacobian = estimate.row_count * self.compute_log_jacobian(is_tapered=self.uses_whittle)
        return estimate._replace(value=estimate.value + jacobian)
