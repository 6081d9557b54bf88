"""An additive model of a table that is larger than the memory of Dask's workers."""

import time

import dask
import dask.array as da

import fastsmooth as fs

from .data import simulate_four_term_partition, simulate_four_terms
from .memory import run_on_two_workers

ROW_COUNT = 50_000_000
PARTITION_SIZE = 200_000
MEMORY_LIMIT = 390_000_000


def fit_and_predict(table):
    """Return the time of the fit, and the RMS error of its lazy predictions."""
    x, y, truth = table[:, :4], table[:, 4], table[:, 5]
    start = time.perf_counter()
    fit = fs.additive_model(x, y)
    seconds = time.perf_counter() - start
    return seconds, ((fit.predict(x) - truth) ** 2).mean().compute() ** 0.5


def test_larger_than_memory(record_measurement):
    """The workers generate the 1.6 GB of x again for each pass."""
    simulate_partition = dask.delayed(simulate_four_term_partition)
    table = da.concatenate(
        [
            da.from_delayed(simulate_partition(PARTITION_SIZE, seed), (PARTITION_SIZE, 6), float)
            for seed in range(ROW_COUNT // PARTITION_SIZE)
        ]
    )
    # This fills the disk cache, so that the workers do not compile.
    fs.additive_model(*simulate_four_terms(PARTITION_SIZE, "gaussian")[:2]).interval()
    (fit_seconds, error), seconds, peak_bytes = run_on_two_workers(
        MEMORY_LIMIT,
        lambda: fit_and_predict(table[: 4 * PARTITION_SIZE]),
        lambda: fit_and_predict(table),
    )
    job = f"Additive model through Dask, n = {ROW_COUNT:,}, {32 * ROW_COUNT / 1e9:g} GB of x"
    record_measurement(f"{job}: fit", fit_seconds, " s")
    record_measurement(f"{job}: lazy predict", seconds - fit_seconds, " s")
    name = f"{job}: peak memory of both workers"
    record_measurement(name, peak_bytes / 1e6, " MB", 2 * MEMORY_LIMIT / 1e6)
    record_measurement(f"{job}: root mean square error, under noise of 2", error, "")
