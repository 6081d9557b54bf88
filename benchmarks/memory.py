"""The peak memory of a call, in this process or on a local Dask cluster."""

import threading
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import psutil
from distributed import Client, LocalCluster

POLL_SECONDS = 0.02


class ClusterRun(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int  # This is the peak of the sum of the workers' resident memory.


def measure_peak_bytes(call: Callable[[], object]) -> int:
    """Return a warm call's peak allocation. It is complete, as compiled code never allocates."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_on_two_workers(
    memory_limit: int, warm_up: Callable[[], object], call: Callable[[], object]
) -> ClusterRun:
    """Run `call` on two worker processes, each limited to `memory_limit` bytes."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory_limit}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        warm_up()  # This makes each worker import the package.
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        resident_sizes, finished = [], threading.Event()

        def poll_memory():
            while not finished.wait(POLL_SECONDS):
                resident_sizes.append(sum(worker.memory_info().rss for worker in workers))

        monitor, start = threading.Thread(target=poll_memory), time.perf_counter()
        monitor.start()
        try:
            result = call()
            seconds = time.perf_counter() - start
        finally:
            finished.set()
            monitor.join()
        assert all(worker.is_running() for worker in workers)
    return ClusterRun(result, seconds, max(resident_sizes))
