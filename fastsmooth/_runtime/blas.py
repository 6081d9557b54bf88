"""Limit BLAS to one thread, for a job that makes many small matrix calls between compiled passes.

NumPy, SciPy and Numba each have a thread pool, which spins for a while after its work. On two
cores, their contention made an additive model of 1,000 rows 2.6 times as slow.

A library's limit is either thread-local or process-wide. Each fit sets and restores a thread-local
limit itself. Overlapping fits share a process-wide limit: the first sets it, and the last restores
it. threadpoolctl ignores changes to OpenBLAS's process-wide limit from all threads but its owner,
which is the first thread to set it, until that thread exits a ``with`` block of a limiter.
"""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

from .forks import hold_across_forks

_lock = threading.Lock()
_active_threads: list[int] = []  # This holds one thread identifier for each fit in progress.
_original_limits: dict[Any, int] = {}  # This holds the process-wide limits that we have changed.


def _is_thread_local(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


@cache
def _find_libraries() -> tuple[Any, Any, Any]:
    """Return controllers of the libraries with thread-local limits, of the others, and of none."""
    importlib.import_module("scipy.linalg")  # threadpoolctl finds only loaded libraries.
    blas = ThreadpoolController().select(user_api="blas")
    local_paths = [lib.filepath for lib in blas.lib_controllers if _is_thread_local(lib)]
    other_paths = [lib.filepath for lib in blas.lib_controllers if not _is_thread_local(lib)]
    return (
        blas.select(filepath=local_paths),
        blas.select(filepath=other_paths),
        blas.select(filepath=[]),
    )


def _release_ownership() -> None:
    with _find_libraries()[2].limit():
        pass  # This limiter controls no library, so its exit only releases the ownership.


def _acquire_process_limit(controller: Any) -> None:
    with _lock:
        _active_threads.append(threading.get_ident())
        for library in controller.lib_controllers:
            original = library.num_threads
            if original != 1:
                library.set_num_threads(1)
                if library.num_threads == 1:  # Otherwise another thread owns the limit.
                    _original_limits[library] = original
        _release_ownership()


def _release_process_limit() -> None:
    with _lock:
        _active_threads.remove(threading.get_ident())
        _restore_limits_if_idle()


def _restore_limits_if_idle() -> None:
    if _original_limits and not _active_threads:
        while _original_limits:
            library, thread_count = _original_limits.popitem()
            library.set_num_threads(thread_count)
        _release_ownership()


def _discard_other_threads() -> None:
    """In a forked child, release the limit for the fits whose threads no longer exist."""
    _active_threads[:] = [thread for thread in _active_threads if thread == threading.get_ident()]
    _restore_limits_if_idle()


hold_across_forks(_lock, after_in_child=_discard_other_threads)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the block, unless another thread owns the limit."""
    thread_local, process_wide, _ = _find_libraries()
    try:
        _acquire_process_limit(process_wide)
        with thread_local.limit(limits=1) if thread_local.lib_controllers else nullcontext():
            yield
    finally:
        _release_process_limit()
