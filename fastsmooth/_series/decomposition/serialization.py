"""A decomposition in a file: its rows, its seasons and its parameters. Periods are in spacings."""

import numpy as np

from ..._data.sample import Sample
from ..._storage.archive import Archive, Contents
from ..._storage.header import Number, Text, require
from ..._storage.samples import load_sample, serialise_sample, standardise_loaded_sample
from ..._storage.schema import Array, Field, ListOf, Record, read_fields, write_fields
from .kernels import FIRST_AMPLITUDE
from .model import (
    AR_TIME,
    DECAYS,
    FIRST_SEASON,
    MAX_PERIOD,
    MAX_SEASON_COUNT,
    MIN_PERIOD,
    Model,
    Season,
    check_state_size,
    count_amplitudes,
)
from .periods import MAX_HARMONIC, MAX_HARMONIC_COUNT
from .scoring import DECAY_LIMITS, MAX_LOG_VARIANCE_RATIO
from .selection import Decomposition
from .transform import ADDITIVE, MODELS, Transform

_BYTES_PER_STATE_VALUE = 56
_MIN_LOG_AR_TIME = -2.0

_SEASON = Record(
    Field("period", Number(MIN_PERIOD, MAX_PERIOD)),
    Field("harmonics", Array("harmonic_count", minimum=1, maximum=MAX_HARMONIC, integer=True)),
)
_PARAMETERS = Array("count", minimum=-MAX_LOG_VARIANCE_RATIO, maximum=MAX_LOG_VARIANCE_RATIO)
_FIELDS = (
    Field("model", Text(MODELS), "transform.name"),
    Field("seasons", ListOf(_SEASON), "model.seasons"),
    Field("parameters", _PARAMETERS, "model.parameters"),
    Field("robustness_weights", Array("n", minimum=0, maximum=1), optional=True),
)


def serialise_decomposition(sample: Sample, decomposition: Decomposition) -> Contents:
    return write_fields(_FIELDS, decomposition) | serialise_sample(sample)


def read_decomposition(archive: Archive) -> tuple[Sample, Decomposition]:
    """Read and validate what `serialise_decomposition` wrote."""
    require(archive.version >= 2, "format version 1 has no decompose_series")
    sample = load_sample(archive)
    require(sample.x.shape[1] == 1, "a decomposition has several predictors")
    require(not sample.y_offset, "header.y_origin must be 0 in a decomposition")
    sample = standardise_loaded_sample(sample, None, 0.0)
    values = read_fields(_FIELDS, archive, n=len(sample.y))
    require(len(values["seasons"]) <= MAX_SEASON_COUNT, "header.seasons has too many items")
    seasons = tuple(Season(item["period"], item["harmonics"]) for item in values["seasons"])
    require((np.diff([s.period for s in seasons]) > 0).all(), "header.seasons does not ascend")
    for _, harmonics in seasons:
        require(1 <= len(harmonics) <= MAX_HARMONIC_COUNT, "harmonics has an invalid length")
        require((harmonics[1:] > harmonics[:-1]).all(), "harmonics does not ascend")
    check_state_size(len(sample.y), seasons)
    order = FIRST_AMPLITUDE + count_amplitudes(seasons)
    archive.reserve_bytes(_BYTES_PER_STATE_VALUE * order * len(sample.y))

    parameters, weights = values["parameters"], values["robustness_weights"]
    require(len(parameters) == FIRST_SEASON + 3 * len(seasons), "parameters has the wrong length")
    decays = parameters[DECAYS]
    require((decays == decays.clip(*DECAY_LIMITS)).all(), "parameters has a decay out of range")
    is_time_valid = _MIN_LOG_AR_TIME <= parameters[AR_TIME] <= np.log(MAX_PERIOD)
    require(is_time_valid, "parameters has a time constant out of range")
    if weights is not None:
        require(np.unique(sample.x[weights > 0]).size > 1, "robustness_weights leaves under 2 rows")
    require(values["model"] == ADDITIVE or sample.y.min() > 0, "a multiplicative model has y ≤ 0")
    transform = Transform.from_values(sample.y, values["model"])
    return sample, Decomposition(transform, Model(seasons, parameters), weights)
