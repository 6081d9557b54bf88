"""The decorators that every compiled function uses, and the array types they take.

Compiled code never allocates on the heap and never raises: Python owns the arrays, and small
workspaces are on the stack. That lets us switch off reference counting, which shortens both
compiling and every call that passes an array.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from .cache import DiskCache
from .internals import compile_entry_point, compile_inner

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# The only fast-math flag is fused multiply-add, so NaN, infinity and summation order are preserved.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

ENTRY_POINTS: list[Any] = []  # This lists the entry points of the modules imported so far.


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that Python calls. It releases the GIL, and is cached."""
    disk_cache = DiskCache(function.__module__, function.__name__)
    ENTRY_POINTS.append(compile_entry_point(function, disk_cache, nogil=True, **_OPTIONS))
    return ENTRY_POINTS[-1]


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls. It is never inlined."""
    return compile_inner(lambda *arg_types: function, function, forceinline=False, **_OPTIONS)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile as `inner` does, but always inline, so that constant arguments unroll loops."""
    return compile_inner(lambda *arg_types: function, function, forceinline=True, **_OPTIONS)


def dispatch_by_type(functions: dict[type, Any]) -> Callable[..., Any]:
    """Return a compiled function that calls one of `functions`, by its first argument's class.

    The classes are named tuples. The choice is made while compiling, so the others cost nothing.
    """
    python_functions = {cls: function.py_func for cls, function in functions.items()}
    prototype = next(iter(python_functions.values()))
    return compile_inner(
        lambda first, *rest: python_functions[first.instance_class],
        prototype,
        forceinline=True,
        **_OPTIONS,
    )


def dispatch_on_none(if_none: Any, otherwise: Any) -> Callable[..., Any]:
    """Return a compiled function that calls `if_none` if its first argument is None.

    The choice is made while compiling, as in `dispatch_by_type`. This suits a selector that comes
    from Python, where a named tuple would add microseconds to each call.
    """
    return compile_inner(
        lambda first, *rest: (if_none if first == types.none else otherwise).py_func,
        if_none.py_func,
        forceinline=True,
        **_OPTIONS,
    )
