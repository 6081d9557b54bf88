"""Smooth a Dask array lazily, one chunk of whole curves at a time."""

from functools import partial
from typing import Any

import numpy as np
lazy import dask.array as da

from .._data.columns import to_array, to_floats
from .._data.statistics import STATISTICS_DTYPE
from .._data.units import Axis
from .._runtime.jit import Floats
from .arrays import smooth_array
from .batches import Results
from .job import Job


def smooth_dask_array(job: Job, y: Any, w: Any) -> Results:
    """Apply `smooth_array` lazily. Each task includes the job, so no worker holds state."""
    if job.shared and job.method.fixed_smoothing is None:
        raise ValueError(
            "shared=True needs several passes over every curve, so it cannot stay lazy; call "
            "smooth on a sample in memory with shared=True and full_output=True, and pass its "
            "smoothing here as lam, bandwidth or span"
        )
    if y.numblocks[0] > 1:
        y = y.rechunk((-1, *["auto"] * (y.ndim - 1)))
    arrays = [y] if w is None else [y, da.asarray(w).rechunk(y.chunks)]
    size, group_count = job.output_count * job.layout.result_size, job.layout.group_count
    stacked = da.map_blocks(
        partial(_smooth_chunk, job),
        *arrays,
        token="smooth",
        chunks=((size + 2 * group_count * job.with_df,), *y.chunks[1:]),
        meta=np.empty((0,) * y.ndim),
    )
    if not job.with_df:
        return Results(stacked, np.empty(0), np.empty(0))
    df_start = size + group_count
    return Results(stacked[:size], stacked[size:df_start], stacked[df_start:])


def _smooth_chunk(job: Job, y: Any, w: Any = None) -> Floats:
    """Smooth one chunk. A task has one output, so the smoothing and df are appended as rows."""
    results = smooth_array(job, to_array(y, "y"), None if w is None else to_floats(w, "weights"))
    return np.concatenate(results) if job.with_df else results.values


def decode_dask_bandwidths(job: Job, axis: Axis, seconds: Any) -> Any:
    """Convert lazy bandwidths to timedeltas, at a resolution that holds any possible value."""
    dtype = axis.decode_length(_compute_max_bandwidth(job)).dtype
    return seconds.map_blocks(partial(_decode_chunk, axis, dtype), meta=np.empty(0, dtype))


def _compute_max_bandwidth(job: Job) -> Any:
    """Return an upper bound on the selected bandwidths, without reading y."""
    method, x = job.method, job.layout.x
    if method.candidates is not None:
        return method.candidates.max()
    if method.fixed_smoothing is not None or method.period:
        return method.fixed_smoothing or method.period
    statistics = np.ones(1, STATISTICS_DTYPE)
    statistics["x_range"] = np.ptp(x) if x.size else 0.0
    if method.df:
        return method.get_df_bracket(statistics)[1]
    return method.get_search_range(statistics).smoothest


def _decode_chunk(axis: Axis, dtype: Any, seconds: Floats) -> Any:
    return axis.decode_length(seconds).astype(dtype)
