"""`smooth` stays lazy under Dask, and gives what it gives in memory, on real clusters too."""

import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, Event, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

from .helpers import METHODS, simulate_columns, simulate_groups


@pytest.fixture(scope="module")
def cube():
    """x, and y of shape (4, 60, 6) with missing values."""
    x, y = simulate_columns(curve_count=24)
    y[::7, ::5] = np.nan
    return x, np.moveaxis(y.reshape(60, 4, 6), 0, 1)


@pytest.fixture(scope="module", params=["processes", "threads"])
def client(request, cube):
    fs.smooth(*cube, axis=1)  # compile here, so that the workers only load
    processes = request.param == "processes"
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1 if processes else 2, "processes": processes}
    with (
        LocalCluster(**options, **workers) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def raise_if_computed(array):
    def raise_error(block):
        raise AssertionError("computed too early")

    return array.map_blocks(raise_error, meta=array._meta)


def test_nothing_is_computed_but_options_are_checked(cube):
    x, y = cube
    lazy = raise_if_computed(da.from_array(y, chunks=(1, 60, 4)))
    result = fs.smooth(x, lazy, axis=1, at=[1, 2, 3], weights=lazy, full_output=True)
    assert result.values.chunks == ((1, 1, 1, 1), (3,), (4, 2))
    assert result.df.chunks == result.smoothing.chunks == ((1, 1, 1, 1), (4, 2))
    with pytest.raises(ValueError, match=r"lam.*-1"):
        fs.smooth(x, lazy, axis=1, lam=-1)
    with pytest.raises(ValueError, match=r"shared=True.*lazy"):
        fs.smooth(x, lazy, axis=1, shared=True)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fs.smooth(x, lazy[lazy > 0])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chunks", [(1, 60, 1), (3, 25, 4)])
def test_result_is_independent_of_chunks(cube, method, chunks):
    x, y = cube
    w = np.random.default_rng(0).random(y.shape)
    for options in ({}, {"weights": w, "at": [2, 1]}, {"groups": x > 1.5, "weights": w[0, :, 0]}):
        call = {"method": method, "axis": 1, "full_output": True, **options}
        lazy = fs.smooth(x, da.from_array(y, chunks=chunks), **call)
        for actual, reference in zip(lazy[:3], fs.smooth(x, y, **call)[:3], strict=True):
            assert actual.shape == reference.shape
            assert_array_equal(actual.compute(), reference)


@pytest.mark.slow
def test_fixed_lam_is_independent_of_chunks(cube):
    x, y = cube
    lazy = fs.smooth(x, da.from_array(y, chunks=(1, 60, 5)), axis=1, lam=0.01, shared=True)
    assert_array_equal(lazy.compute(), fs.smooth(x, y, axis=1, lam=0.01))


def test_different_calls_do_not_share_tasks(cube):
    x, y = cube
    lazy = da.from_array(y[0])
    rough, smooth = da.compute(fs.smooth(x, lazy, lam=1e-6), fs.smooth(x, lazy, lam=1e3))
    assert np.abs(rough - smooth).max() > 0.5


@pytest.mark.slow
def test_xarray_with_times_and_missing_curve_equals_eager_result(client, cube):
    x, y = cube
    times = np.datetime64("2020-01-01") + (x * 1e6).astype("m8[s]")
    data = xr.DataArray(y.astype("f4"), {"time": times}, ("lat", "time", "lon"))
    data[0, :, 0] = np.nan
    call = {"method": "local_polynomial", "full_output": True}
    with pytest.warns(UserWarning, match="1 of 24"):
        expected = fs.smooth(data.time, data, **call)
    lazy = fs.smooth(data.time, data.chunk(lat=1, time=20), **call)
    for actual, reference in zip(lazy[:3], expected[:3], strict=True):
        assert actual.chunks and actual.dtype == reference.dtype
        xr.testing.assert_identical(actual.compute(scheduler=client), reference)


@pytest.mark.slow
def test_map_partitions_equals_pandas(client):
    x, y, labels = simulate_groups([30] * 12)
    frame = pd.DataFrame({"x": x, "y": y, "label": labels})

    def add_smooth(partition):
        return partition.assign(smooth=fs.smooth(partition.x, partition.y, groups=partition.label))

    lazy = dd.from_pandas(frame, npartitions=5)
    with client.as_current():
        shuffled = lazy.shuffle("label", shuffle_method="tasks")
        result = shuffled.map_partitions(add_smooth, meta=frame.assign(smooth=0.0)).compute()
    pd.testing.assert_frame_equal(result.sort_index(), add_smooth(frame), check_exact=True)
    with pytest.raises(TypeError, match="map_partitions"):
        fs.smooth(x, lazy.y)


def test_infinite_y_raises_on_compute(client, cube):
    lazy = fs.smooth(cube[0], da.full((60, 4), np.inf, chunks=(60, 2)))
    with pytest.raises(ValueError, match="infinite values"):
        lazy.compute(scheduler=client)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["processes"], indirect=True)
def test_result_survives_worker_restart(client, cube):
    x, y = cube

    def block_second_half(block, block_id=None):
        if block_id[0] >= 2:
            Event("restarted").wait(60)
        return block

    source = da.from_array(y, chunks=(1, 60, 1))
    source = source.map_blocks(block_second_half, meta=source._meta)
    lazy = fs.smooth(x, source, axis=1)
    # The first half is finished and held by the workers, and the second is under way.
    first = client.persist(lazy[:2])
    assert_allclose(first.compute(scheduler=client), fs.smooth(x, y[:2], axis=1))
    future = client.compute(da.concatenate([first, lazy[2:]]))
    while not any(client.processing().values()):
        time.sleep(0.01)
    busiest_worker = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
    client.restart_workers([busiest_worker])
    assert busiest_worker not in client.nthreads() and not future.done()
    Event("restarted", client).set()
    assert_array_equal(future.result(60), fs.smooth(x, y, axis=1))
