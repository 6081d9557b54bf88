"""Maximise a likelihood of the structural model, times a weak prior, by Fisher scoring."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._runtime.jit import Floats, Ints, entry_point
from ..._runtime.lanes import pointer, stack_floats
from ..._runtime.linear_algebra import solve_positive_definite
from .likelihood import Likelihood
from .model import (
    AR_INNOVATION,
    AR_TIME,
    DECAYS,
    DRIFTS,
    FIRST_SEASON,
    LEVEL_DRIFT,
    MAX_SEASON_COUNT,
    SLOPE_DRIFT,
    WHITE,
    Model,
    Seasons,
    make_variance_mask,
)

# The log prior is this weight times the log of each variance's share of the total. It keeps the
# estimates off zero, where intervals would be too narrow.
_PRIOR_WEIGHT = 0.15
# These are the mean and standard deviation of normal priors.
_LOG_AR_TIME_PRIOR, _DECAY_PRIOR = (0.7, 1.0), (2.0, 2.0)
# The noise's time constant is at least this many spacings, and at most this fraction of the range.
_MIN_AR_TIME, _MAX_AR_TIME_FRACTION = 0.3, 0.1
_MAX_AR_TIME = 1e6  # Beyond this, 1 − ρ² loses too many digits.
DECAY_LIMITS = -2.0, 16.0
MAX_LOG_VARIANCE_RATIO = 60.0
# A harmonic should average over this many cycles on each side, or this fraction of the range if
# that is less. With no such limit, the seasons of electricity demand take in all of the weather.
_MIN_MEMORY_CYCLES, _MIN_MEMORY_FRACTION = 1.5, 0.025
_MEMORY_PENALTY = 0.1  # This is the precision of a log shortfall, for each observation.

_MAX_PARAMETER_COUNT = FIRST_SEASON + 3 * MAX_SEASON_COUNT
_MIN_STEP_FACTOR, _MAX_STEP_FACTOR = 0.02, 50.0  # These bound a step's factor on a variance.
_MAX_STEP, _MIN_STEP = 2.0, 0.02  # The first applies to the parameters that are not variances.
_TOLERANCE = 0.05  # The search stops when it predicts a smaller gain in log likelihood.
_MAX_EVALUATIONS = 40


class Estimate(NamedTuple):
    model: Model
    value: float  # This is the negative log likelihood, without the prior.
    row_count: float  # This is the effective number of observations.
    objective: float = 0.0  # This is the minimised sum of `value` and the negative log prior.


class _Prior(NamedTuple):
    """The negative log prior of the parameters, and their bounds."""

    weights: Floats  # These are positive for the log variances, and 0 for the other parameters.
    means: Floats
    precisions: Floats
    lower: Floats
    upper: Floats
    # The other fields have an entry for each harmonic.
    drift_indices: Ints  # This indexes its season's drift, which the decay follows.
    log_harmonics: Floats
    gains: Floats  # This is the factor by which differencing multiplies its power.
    log_limits: Floats  # This limits its drift over the noise's spectrum.

    @classmethod
    def from_seasons(cls, seasons: Seasons, time_range: float) -> Self:
        count = FIRST_SEASON + 3 * len(seasons)
        means, precisions = np.zeros((2, count))
        for index, (mean, deviation) in ((AR_TIME, _LOG_AR_TIME_PRIOR), (DECAYS, _DECAY_PRIOR)):
            means[index], precisions[index] = mean, deviation**-2
        lower, upper = np.full(count, -MAX_LOG_VARIANCE_RATIO), np.full(count, np.inf)
        max_time = min(max(_MAX_AR_TIME_FRACTION * time_range, 1.0), _MAX_AR_TIME)
        lower[AR_TIME], upper[AR_TIME] = math.log(_MIN_AR_TIME), math.log(max_time)
        lower[DECAYS], upper[DECAYS] = DECAY_LIMITS

        # Against noise whose spectrum is N, a harmonic of drift q has a memory of √(2N/q) spacings.
        sizes = [len(season.harmonics) for season in seasons]
        harmonics = np.concatenate([[], *(season.harmonics for season in seasons)])
        periods = np.repeat([season.period for season in seasons], sizes)
        memories = np.minimum(_MIN_MEMORY_CYCLES * periods, _MIN_MEMORY_FRACTION * time_range)
        return cls(
            np.where(make_variance_mask(count), _PRIOR_WEIGHT, 0.0),
            means,
            precisions,
            lower,
            upper,
            drift_indices=np.arange(count)[DRIFTS].repeat(sizes),
            log_harmonics=np.log(harmonics),
            gains=np.maximum(4 * np.sin(np.pi * harmonics / periods) ** 2, 1e-30),
            log_limits=np.log(2 / memories**2),
        )


@entry_point
def _add_prior(
    prior: _Prior, parameters: Floats, row_count: float, gradient: Floats, information: Floats
) -> float:
    """Add the prior's derivatives to `gradient` and `information`, and return its value."""
    count, variances = len(parameters), stack_floats(AR_TIME)
    value = total = total_weight = 0.0
    for j in range(count):
        weight, precision = prior.weights[j], prior.precisions[j]
        offset = parameters[j] - prior.means[j]
        value += precision * offset * offset / 2 - weight * parameters[j]
        gradient[j] += precision * offset - weight
        information[j, j] += precision + weight
        total_weight += weight
    for j in range(AR_TIME):
        variances[j] = math.exp(parameters[j])
        total += variances[j]
    value += total_weight * math.log(total)
    for j in range(AR_TIME):
        gradient[j] += total_weight * variances[j] / total

    # Each harmonic pays for the square of the log by which its memory falls short.
    rate, penalty = math.exp(-parameters[AR_TIME]), _MEMORY_PENALTY * row_count
    rho, spectra, jacobian = (
        math.exp(-rate),
        stack_floats(AR_TIME),
        stack_floats(_MAX_PARAMETER_COUNT),
    )
    for h in range(len(prior.gains)):
        gain, drift, decline = prior.gains[h], prior.drift_indices[h], prior.log_harmonics[h] / 2
        denominator = (1 - rho) * (1 - rho) + rho * gain
        spectra[WHITE] = variances[WHITE]
        spectra[AR_INNOVATION] = variances[AR_INNOVATION] / denominator
        spectra[LEVEL_DRIFT] = variances[LEVEL_DRIFT] / gain
        spectra[SLOPE_DRIFT] = variances[SLOPE_DRIFT] / (gain * gain)
        noise = (
            spectra[WHITE] + spectra[AR_INNOVATION] + spectra[LEVEL_DRIFT] + spectra[SLOPE_DRIFT]
        )
        log_drift = parameters[drift] - decline * parameters[drift + 1]
        excess = log_drift - math.log(noise) - prior.log_limits[h]
        if not excess > 0:
            continue
        for j in range(count):
            jacobian[j] = -spectra[j] / noise if j < AR_TIME else 0.0
        jacobian[AR_TIME] = (
            jacobian[AR_INNOVATION] * (2 * (1 - rho) - gain) * rho * rate / denominator
        )
        jacobian[drift], jacobian[drift + 1] = 1.0, -decline
        value += penalty * excess * excess / 2
        for j in range(count):
            gradient[j] += penalty * excess * jacobian[j]
            for k in range(count):
                information[j, k] += penalty * jacobian[j] * jacobian[k]
    return value


@entry_point
def _propose_step(
    prior: _Prior, position: Floats, gradient: Floats, information: Floats, step: Floats
) -> float:
    """Write a scoring `step`, and return the decrease that it predicts. Overwrite `information`.

    The step is taken in the variances themselves, in which the covariance of y is linear. A
    positive gradient is added to the information's diagonal, as in an interior-point method, so
    that a step rarely makes a variance negative.
    """
    count, decrease = len(position), 0.0
    for j in range(count):
        slope, step[j] = gradient[j], -gradient[j]
        if position[j] <= prior.lower[j] if slope > 0 else position[j] >= prior.upper[j]:
            information[j, j] += 1e12
        if prior.weights[j]:
            information[j, j] += max(slope, 0.0)
    solve_positive_definite(pointer(information, 0), pointer(step, 0), count)
    for j in range(count):
        decrease -= gradient[j] * step[j] / 2
        if prior.weights[j]:
            step[j] = math.log(min(max(1 + step[j], _MIN_STEP_FACTOR), _MAX_STEP_FACTOR))
        else:
            step[j] = min(max(step[j], -_MAX_STEP), _MAX_STEP)
    return decrease


def maximise_posterior(likelihood: Likelihood, start: Model, time_range: float) -> Estimate:
    """Take scoring steps from `start`, and shorten any that does not raise the posterior."""
    prior = _Prior.from_seasons(start.seasons, time_range)
    is_variance = prior.weights > 0
    position, step = start.parameters, np.zeros(len(is_variance))
    best, best_value = None, np.inf
    for _ in range(_MAX_EVALUATIONS):
        candidate = position + step
        candidate -= is_variance * max(candidate[is_variance].tolist())  # Only the ratios matter.
        candidate = np.minimum(np.maximum(candidate, prior.lower), prior.upper)
        score = likelihood(candidate)
        gradient, information = score.gradient, score.information
        value = score.value + _add_prior(prior, candidate, score.row_count, gradient, information)
        if best is not None and not value < best_value:
            step /= 3
            if np.abs(step).max() < _MIN_STEP:
                break
            continue
        gain, position, best, best_value = best_value - value, candidate, score, value
        decrease = _propose_step(prior, position, gradient, information, step)
        if decrease < _TOLERANCE or gain < _TOLERANCE / 10:
            break
    assert best is not None
    return Estimate(Model(start.seasons, position), best.value, best.row_count, best_value)
