"""Fork safety. A forked child has one thread, and deadlocks on a lock that another thread held.

That includes the lock of a module that is being imported. A lazy import is no exception: a fork
does not wait for another thread to finish resolving one, so the handler here does.
"""

import importlib
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

# A first call may import these packages, by our lazy imports or by those of NumPy and Numba.
LAZY_PACKAGES = {
    "cftime",
    "dask",
    "fastsmooth",
    "html",
    "matplotlib",
    "narwhals",
    "numba",
    "numpy",
    "pandas",
    "scipy",
    "threadpoolctl",
    "tqdm",
    "xarray",
    "zoneinfo",
}
_IMPORT_TIMEOUT_SECONDS = 10.0  # The import may itself be waiting for the thread that forks.
_POLL_INTERVAL_SECONDS = 0.001
_PF_FORKNOEXEC = 0x40  # Linux sets this process flag after a fork, and clears it on exec.
_CAN_FORK = hasattr(os, "register_at_fork")


def _is_other_thread_importing() -> bool:
    references = importlib._bootstrap._module_locks.copy()  # type: ignore[attr-defined]
    locks = (ref() for name, ref in references.items() if name.partition(".")[0] in LAZY_PACKAGES)
    return any(getattr(lock, "owner", None) not in (None, threading.get_ident()) for lock in locks)


def _wait_for_imports() -> None:
    deadline = time.monotonic() + _IMPORT_TIMEOUT_SECONDS
    while _is_other_thread_importing() and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)


if _CAN_FORK:
    # The `before` handlers run in reverse order, so this one runs once all the locks are held.
    os.register_at_fork(before=_wait_for_imports)


def hold_across_forks(*locks: Any, after_in_child: Callable[[], None] | None = None) -> None:
    """Make each fork acquire `locks` in order. The child releases them, then calls the callback."""
    if not _CAN_FORK:
        return
    for lock in reversed(locks):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    if after_in_child:
        os.register_at_fork(after_in_child=after_in_child)


def has_inherited_threads() -> bool:
    """Return whether this process is a fork whose parent may have started Numba's threads."""
    # ValueError means that the threads have not started, and OSError that this is not Linux.
    with suppress(ValueError, OSError):
        numba.threading_layer()
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _PF_FORKNOEXEC)
    return False
