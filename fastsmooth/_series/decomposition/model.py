"""The structural model, with t in typical spacings since the first row:

    y(t) = level(t) + Σ seasons Σ harmonics h [aₕ(t)·cos(2πht/period) + bₕ(t)·sin(2πht/period)]
           + AR(1) noise(t) + white noise/√w.

The level is a random walk plus an integrated one. The amplitudes aₕ and bₕ are random walks that
start with the variance size·h^(−decay), and gain drift·h^(−decay/2) in each unit of time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._runtime.jit import Floats, Ints
from ..._runtime.lanes import WIDTH
from ..._smoothers.spline.kernels.square_root_filter import count_entries
from .kernels import DIFFUSE_VARIANCE, FIRST_AMPLITUDE, Tape, filter_nodes

# These index a vector of parameters, which are all logarithms but for `decay`. Each season's three
# follow from FIRST_SEASON on.
WHITE, AR_INNOVATION, LEVEL_DRIFT, SLOPE_DRIFT, AR_TIME, FIRST_SEASON = range(6)
SIZES, DRIFTS, DECAYS = (slice(FIRST_SEASON + k, None, 3) for k in range(3))

MAX_SEASON_COUNT = 8
MIN_PERIOD, MAX_PERIOD = 1e-6, 1e12  # These are in spacings.
MIN_SCALE = 1e-26  # This floor on a variance of standardised y keeps exact fits finite.
MAX_STATE_VALUE_COUNT = 5e7  # The smoother needs about 56 bytes for each row and state component.
# An innovation of more than this variance only initialises the level or the slope.
_MIN_DIFFUSE_VARIANCE = 1e-20 * DIFFUSE_VARIANCE
NYQUIST_TOLERANCE = 1e-3  # A harmonic this close to 2 spacings, relatively, has no sine.
_ABSENT_VARIANCE_RATIO = 1e-30


class Series(NamedTuple):
    """Sorted rows. A row of zero weight is a node at which the state is estimated."""

    times: Floats
    y: Floats
    w: Floats


class Season(NamedTuple):
    period: float
    harmonics: Ints  # They ascend, and omit any that a shorter season has.


type Seasons = tuple[Season, ...]


class Model(NamedTuple):
    seasons: Seasons
    parameters: Floats

    @property
    def ar_variance(self) -> float:
        """The stationary variance of the AR(1) noise."""
        innovation, time = np.exp(self.parameters[[AR_INNOVATION, AR_TIME]])
        return float(innovation / -np.expm1(-2 / time))

    def compute_noise_correlations(self, gaps: Floats) -> Floats:
        """Return the correlation of the AR(1) plus the white noise between rows `gaps` apart."""
        white, time = np.exp(self.parameters[[WHITE, AR_TIME]])
        return np.exp(-gaps / time) * (self.ar_variance / (self.ar_variance + white))


def make_variance_mask(parameter_count: int) -> NDArray[np.bool_]:
    """Return which parameters are log variances."""
    is_variance = np.ones(parameter_count, bool)
    is_variance[AR_TIME] = is_variance[DECAYS] = False
    return is_variance


def count_amplitudes(seasons: Seasons) -> int:
    return 2 * sum(len(season.harmonics) for season in seasons)


def make_design(times: Floats, seasons: Seasons) -> Floats:
    """Return the (n, amplitudes) cosine and sine of each harmonic of each season."""
    phasors, column = np.empty((count_amplitudes(seasons) // 2, len(times)), complex), 0
    for period, harmonics in seasons:
        cycles = times / period
        fundamental = np.exp((cycles - np.rint(cycles)) * (2j * np.pi))
        power, exponent = fundamental, 1
        for harmonic in harmonics.tolist():
            if harmonic > exponent:
                step = harmonic - exponent
                power = power * (fundamental if step == 1 else fundamental**step)
            phasors[column], exponent, column = power, harmonic, column + 1
    return np.ascontiguousarray(phasors.T).view(float)


def _map_log_variances(seasons: Seasons) -> tuple[Floats, Floats]:
    """Return A and b, such that exp(A·parameters + b) is the `variances` of `filter_nodes`."""
    parameter_count, amplitude_count = FIRST_SEASON + 3 * len(seasons), count_amplitudes(seasons)
    matrix = np.zeros((FIRST_SEASON + 2 * amplitude_count, parameter_count))
    matrix[:FIRST_SEASON, :FIRST_SEASON] = np.eye(FIRST_SEASON)
    offsets, start = np.zeros((len(matrix), 1)), FIRST_SEASON
    for index, (period, harmonics) in enumerate(seasons):
        size, drift, decay = FIRST_SEASON + 3 * index + np.arange(3)
        log_harmonics = np.log(harmonics).repeat(2)
        priors = start + np.arange(len(log_harmonics))
        drifts = priors + amplitude_count
        matrix[priors, size], matrix[priors, decay] = 1.0, -log_harmonics
        matrix[drifts, drift], matrix[drifts, decay] = 1.0, -log_harmonics / 2
        if abs(2 * harmonics[-1] / period - 1) < NYQUIST_TOLERANCE:
            offsets[[priors[-1], drifts[-1]]] = np.log(_ABSENT_VARIANCE_RATIO)
        start += len(priors)
    return matrix, offsets


def check_state_size(row_count: int, seasons: Seasons) -> None:
    """Raise ValueError if the smoother would need more memory than its limit."""
    order = FIRST_AMPLITUDE + count_amplitudes(seasons)
    if row_count * order > MAX_STATE_VALUE_COUNT:
        raise ValueError(
            f"x has {row_count:,} rows and the model has {order} components, which is past the "
            f"limit of {MAX_STATE_VALUE_COUNT:.0e} for their product; average y over longer "
            "intervals, or pass fewer periods"
        )


class Filter:
    """The filter of one series and its seasons, which can run at any parameters."""

    def __init__(self, series: Series, seasons: Seasons) -> None:
        check_state_size(len(series.y), seasons)
        self._series, self.design = series, make_design(series.times, seasons)
        self._matrix, self._offsets = _map_log_variances(seasons)
        self.order = FIRST_AMPLITUDE + self.design.shape[1]
        self._workspace = np.empty(WIDTH * (count_entries(self.order) + self.order + 3))

    def compute_innovations(self, parameters: Floats, tape: Tape = None) -> Floats:
        """Return the (2, rows, lanes) innovations and their variances, for (·, 8) `parameters`.

        Rows that have no weight, or that only initialise the trend, are omitted. With a `tape` and
        its targets to write, only the first lane is returned.
        """
        series, variances = self._series, np.exp(self._matrix @ parameters + self._offsets)
        innovations = np.empty((2, len(series.y), 1 if tape else WIDTH))
        filter_nodes(tape, *series, self.design, variances, self._workspace, innovations)
        is_informative = (series.w > 0) & (innovations[1, :, 0] < _MIN_DIFFUSE_VARIANCE)
        return innovations.compress(is_informative, axis=1)
