"""Many curves in one call: against loops over the peers, and through Dask."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import fastsmooth as fs

from .data import study_curve
from .memory import measure_peak_bytes, run_on_two_workers
from .peers import create_python_timer, create_r_timer
from .races import Peer, require_max_error, require_median_error, require_rms_error

CURVE_COUNT = 10_000
R_CURVE_COUNT = 200  # A loop in R is timed on this many curves.
SCIPY_GROUP_COUNT = 20  # A loop over SciPy is timed on this many groups.
GRID = np.linspace(0, 1, 500)


def simulate_curves(x=GRID, curve_count=CURVE_COUNT):
    """Return a row for each noisy copy of the study's curve."""
    return study_curve(x) + np.random.default_rng(1).normal(0, 0.1, (curve_count, len(x)))


def create_r_loop_peer(name, code, package, y, target):
    loop, scale = f"apply(Y, 2, function(y) {code})", CURVE_COUNT / R_CURVE_COUNT
    timer = create_r_timer(loop, package, scale, x=GRID, Y=y[:R_CURVE_COUNT].T)
    agreement = require_rms_error(0.02).select(lambda fitted: fitted[:R_CURVE_COUNT])
    return Peer(f"R {name} in a loop", timer, agreement, target)


@pytest.mark.parametrize("axis", [0, 1])
def test_fixed_spline(run_race, axis):
    y = simulate_curves() if axis else simulate_curves().T.copy()
    timer = create_python_timer(
        "scipy.interpolate",
        lambda module: module.make_smoothing_spline(GRID, y, lam=1e-4, axis=axis)(GRID),
    )
    run_race(
        f"smooth: spline, 10,000 curves × 500 along axis {axis}, fixed lam",
        lambda: fs.smooth(GRID, y, axis=axis, lam=1e-4),
        Peer("SciPy, batched", timer, require_max_error(1e-9), 4),
    )


def test_automatic_spline(run_race):
    y = simulate_curves()
    run_race(
        "smooth: spline, 10,000 curves × 500, each lam automatic",
        lambda: fs.smooth(GRID, y, axis=1),
        create_r_loop_peer("smooth.spline", "smooth.spline(x, y)$y", "stats", y, 10),
    )


def test_automatic_local_linear(run_race):
    y, code = simulate_curves(), "locpoly(x, y, bandwidth = dpill(x, y), gridsize = 500)$y"
    run_race(
        "smooth: local linear, 10,000 curves × 500, each bandwidth automatic",
        lambda: fs.smooth(GRID, y, axis=1, method="local_polynomial"),
        create_r_loop_peer("dpill + locpoly", code, "KernSmooth", y, 3),
    )


def test_groups(run_race):
    rng = np.random.default_rng(0)
    x, codes = rng.random(100 * CURVE_COUNT), rng.integers(CURVE_COUNT, size=100 * CURVE_COUNT)
    names = np.array([f"sensor {code:05}" for code in range(CURVE_COUNT)])
    frame = pd.DataFrame({"sensor": names[codes], "x": x, "y": simulate_curves(x, 1)[0]})
    subset = frame[codes < SCIPY_GROUP_COUNT]

    def smooth_subset(module):
        def smooth_group(group):
            group = group.sort_values("x")
            return pd.Series(module.make_smoothing_spline(group.x, group.y)(group.x), group.index)

        return subset.groupby("sensor", group_keys=False).apply(smooth_group).sort_index()

    timer = create_python_timer("scipy.interpolate", smooth_subset, CURVE_COUNT / SCIPY_GROUP_COUNT)
    agreement = require_median_error(0.03).select(lambda fitted: fitted[subset.index])
    run_race(
        "smooth: spline, 10,000 shuffled groups of about 100 rows, each lam automatic",
        lambda: fs.smooth(frame.x, frame.y, groups=frame.sensor),
        Peer("groupby.apply with SciPy", timer, agreement, 500),
    )


@pytest.mark.parametrize(
    ("method", "options"), [("local_polynomial", {"bandwidth": 0.02}), ("loess", {"span": 0.2})]
)
def test_shared_smoother_matrix(measure_seconds, record_measurement, method, options):
    """A weight for each value prevents the curves from sharing one smoother matrix."""
    y = simulate_curves()

    def time_batch(weights):
        return measure_seconds(
            lambda: fs.smooth(GRID, y, axis=1, method=method, weights=weights, **options)
        )

    name = f"smooth: {method}, 10,000 curves × 500, fixed: gain from one matrix"
    record_measurement(name, time_batch(np.ones_like(y)) / time_batch(None), "×")


@pytest.mark.parametrize("method", ["smoothing_spline", "local_polynomial", "loess"])
def test_one_small_curve(measure_seconds, record_measurement, method):
    (y,) = simulate_curves(curve_count=1)
    base_seconds = measure_seconds(lambda: getattr(fs, method)(GRID, y).fitted)
    ratio = measure_seconds(lambda: fs.smooth(GRID, y, method=method)) / base_seconds
    record_measurement(f"smooth: one curve of 500, automatic: time over {method}'s", ratio, "×")


def test_memory(record_measurement):
    y = simulate_curves()
    fs.smooth(GRID, y[:1000], axis=1)  # This compiles.
    extra_bytes = measure_peak_bytes(lambda: fs.smooth(GRID, y, axis=1)) - y.nbytes
    name = "smooth: spline, 10,000 curves × 500: memory beyond the result"
    record_measurement(name, extra_bytes / 1e6, " MB")


def test_larger_than_memory(record_measurement):
    """Two workers of 400 MB each generate, smooth and reduce 1.6 GB."""
    memory_limit, chunk_size, truth = 400_000_000, 2500, study_curve(GRID)
    shape = (4 * memory_limit // GRID.nbytes, len(GRID))
    y = truth + da.random.default_rng(0).normal(0, 0.1, shape, chunks=(chunk_size, -1))
    squared_errors = (fs.smooth(GRID, y, axis=1, lam=1e-4) - truth) ** 2
    fs.smooth(GRID, simulate_curves(curve_count=2), axis=1, lam=1e-4)  # This compiles.
    mse, seconds, peak_bytes = run_on_two_workers(
        memory_limit, squared_errors[: 4 * chunk_size].mean().compute, squared_errors.mean().compute
    )
    assert mse**0.5 < 0.04
    job = f"smooth through Dask: spline, {y.nbytes / 1e9:g} GB, fixed lam"
    record_measurement(f"{job}: throughput", len(y) / seconds, " curves a second")
    name = f"{job}: peak memory of both workers"
    record_measurement(name, peak_bytes / 1e6, " MB", 2 * memory_limit / 1e6)
