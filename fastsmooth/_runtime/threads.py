"""Run a compiled job: on Numba's threads where that is safe, and in slices that Ctrl-C can stop.

A job is a numbered list of tasks that write to separate outputs. Its serial worker has the form
``worker(start, stop, step, *args)`` and does the tasks ``range(start, stop, step)``. With
``step`` threads, each makes that call from its own start, and ``start % step`` indexes its
workspace.

The tasks depend on the data alone, so results never depend on the number of threads.
"""

import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import numba
lazy from tqdm.auto import tqdm

from .forks import has_inherited_threads, hold_across_forks
from .internals import parallelise

# No job uses more threads than this, so this many workspaces are enough.
MAX_THREADS = numba.config.NUMBA_NUM_THREADS

_MIN_PARALLEL_SECONDS = 5e-4  # A shorter job gains less than waking the threads costs.
# Threads start only after this much parallelisable work: starting takes longer, even if cached.
_MIN_STARTUP_SECONDS = 0.02
_SLICE_SECONDS = 0.05  # Python regains control this often, which allows for a poor time estimate.
_WAIT_POLICY_VARIABLE = "OMP_WAIT_POLICY"

_current_bar: ContextVar[Any] = ContextVar("fastsmooth_progress", default=None)
_parallelisable_seconds = 0.0  # This accumulates the work that threads could have shared.
_busy_until: dict[int, float] = {}  # The keys are the threads that recently ran such work.
# GNU OpenMP kills or hangs a forked child, so only this process may use threads.
_THREAD_OWNER_PID = None if has_inherited_threads() else os.getpid()
# Without this lock, one thread could save and restore the start method that another just fixed.
_start_method_lock = threading.Lock()
hold_across_forks(_start_method_lock)


@contextmanager
def _preserve_start_method() -> Iterator[None]:
    """Restore multiprocessing's start method, which Numba and tqdm fix when they create a lock."""
    with _start_method_lock:
        method = multiprocessing.get_start_method(allow_none=True)
        try:
            yield
        finally:
            multiprocessing.set_start_method(method, force=True)


@contextmanager
def _request_passive_waiting() -> Iterator[None]:
    """Make an OpenMP library that is loaded inside the block suspend its idle threads.

    By default they spin, which takes the cores from other processes. The library reads the
    variable once, so it is removed again. The user's own value takes precedence.
    """
    is_unset = _WAIT_POLICY_VARIABLE not in os.environ
    os.environ.setdefault(_WAIT_POLICY_VARIABLE, "passive")
    try:
        yield
    finally:
        if is_unset:
            os.environ.pop(_WAIT_POLICY_VARIABLE, None)


@cache
def _start_threading_layer() -> str:
    """Start Numba's threads, and return the name of the library that runs them."""
    numba.config.reload_config()  # Numba rejects a new NUMBA_NUM_THREADS once they have started.
    with _preserve_start_method(), _request_passive_waiting():
        numba.get_num_threads()
    return numba.threading_layer()


def _are_cores_busy() -> bool:
    """Return whether the callers already occupy the cores, as a thread pool or Dask does."""
    current_thread, now = threading.get_ident(), time.monotonic()
    for thread, until in _busy_until.copy().items():
        if until < now:
            _busy_until.pop(thread, None)
        elif thread != current_thread:
            return True
    # Dask's workers may be separate processes, so only a name such as "0-Dask-Default-Threads-1"
    # reveals them. The prefix is the worker's name, if it has one.
    return "Dask-" in threading.current_thread().name


def _choose_thread_count(seconds: float) -> int:
    global _parallelisable_seconds
    _parallelisable_seconds += seconds
    if _parallelisable_seconds < _MIN_STARTUP_SECONDS or os.getpid() != _THREAD_OWNER_PID:
        return 1
    if numba.config.BOUNDSCHECK:
        return 1  # A parallel loop would lose the error from a bounds check.
    if _are_cores_busy():
        return 1
    is_main_thread = threading.current_thread() is threading.main_thread()
    if _start_threading_layer() == "workqueue" and not is_main_thread:
        return 1  # That layer aborts on calls from two threads.
    return min(numba.get_num_threads(), MAX_THREADS)


def run_tasks(worker: Callable[..., None], task_count: int, seconds: float, *args: Any) -> None:
    """Run `task_count` tasks, which are expected to take at most about `seconds` on one core."""
    if seconds <= _MIN_PARALLEL_SECONDS:
        if _current_bar.get() is None:
            return worker(0, task_count, 1, *args)
        return _run_in_slices(worker, task_count, seconds, 1, args)
    _busy_until[threading.get_ident()] = math.inf
    try:
        thread_count = _choose_thread_count(seconds) if task_count > 1 else 1
        function = parallelise(worker, args) if thread_count > 1 else worker
        _run_in_slices(function, task_count, seconds, thread_count, args)
    finally:
        _busy_until[threading.get_ident()] = time.monotonic() + _SLICE_SECONDS


def _run_in_slices(
    function: Callable[..., None],
    task_count: int,
    seconds: float,
    thread_count: int,
    args: tuple[Any, ...],
) -> None:
    tasks_per_slice = int(task_count * _SLICE_SECONDS / max(seconds, _SLICE_SECONDS))
    slice_size = thread_count * max(1, tasks_per_slice)
    bar = _current_bar.get()
    if bar is not None:
        bar.total += task_count
    for start in range(0, task_count, slice_size):
        stop = min(start + slice_size, task_count)
        function(start, stop, thread_count, *args)
        if bar is not None:
            bar.update(stop - start)


def show_progress(*, show: bool) -> AbstractContextManager[None]:
    """Show the jobs run inside the block on one bar, whose total grows as jobs are added."""
    return _activate_progress_bar() if show and _current_bar.get() is None else nullcontext()


def create_progress_bar(total: int, unit: str) -> Any:
    """Return a tqdm bar, and leave multiprocessing's start method as it was."""
    with _preserve_start_method():
        return tqdm(total=total, desc="smoothing", unit=unit)


@contextmanager
def _activate_progress_bar() -> Iterator[None]:
    bar = create_progress_bar(0, "task")
    token = _current_bar.set(bar)
    try:
        yield
    finally:
        _current_bar.reset(token)
        bar.close()
