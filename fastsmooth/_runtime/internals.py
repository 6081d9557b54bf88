"""The uses of Numba's internals, and why no public feature serves.

`pipeline.KernelPipeline`
    It compiles a kernel in a fraction of the time that Numba's default pipeline takes.
`_Dispatcher`
    It stores an entry point's code in a `DiskCache`; `cache.py` lists the faults of Numba's cache.
`parallelise`
    A ``prange`` loop that named its worker would optimise all its code again, and one that took it
    as a ``FunctionType`` costs 38 µs a call. A call by address costs 2 µs.

Declare each name that is imported, accessed or overridden here in `compatibility.py`.
"""

import inspect
import pickle
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import prange, typeof, types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, compiler, serialize
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from .cache import DiskCache
from .compatibility import report_incompatibility
from .forks import hold_across_forks
from .pipeline import KernelPipeline

hold_across_forks(global_compiler_lock._lock, llvm.ffi.lib._lock._lock)


class _CacheAdapter(NullCache):
    """A `DiskCache` with the interface of a dispatcher's cache."""

    def __init__(self, disk_cache: DiskCache) -> None:
        self._disk_cache = disk_cache

    def _make_key(self, signature: Any, context: Any) -> str:
        settings = numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.DEBUGINFO_DEFAULT
        return repr((signature, context.codegen().magic_tuple(), settings))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's cache calls `context.refresh` here, which imports all that a compilation could
        # need and adds 0.3 s to a script. Machine code needs only the symbols of the runtime.
        rtsys.initialize(context)
        code = self._disk_cache.read(self._make_key(signature, context))
        return code and compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            code = serialize.dumps(result._reduce())
            self._disk_cache.write(self._make_key(signature, result.target_context), code)


def _make_writable(numba_type: Any) -> Any:
    """Return the type or tuple of types, with every array in it marked as writable."""
    if isinstance(numba_type, tuple):
        return tuple(map(_make_writable, numba_type))
    if isinstance(numba_type, types.BaseTuple):
        members = _make_writable(tuple(numba_type))
        return types.BaseTuple.from_types(members, getattr(numba_type, "instance_class", None))
    return numba_type.copy(readonly=False) if isinstance(numba_type, types.Array) else numba_type


class _Dispatcher(CPUDispatcher):
    """Read-only arrays, as in a fit from joblib or Dask, share the code for writable ones."""

    def __init__(self, disk_cache: DiskCache, *args: Any) -> None:
        super().__init__(*args)
        self._cache = _CacheAdapter(disk_cache)
        self._aliases = set[Any]()

    def compile(self, arg_types: tuple[Any, ...]) -> Any:
        if numba.config.DISABLE_JIT:
            raise RuntimeError(
                "fastsmooth's loops exist only as compiled code; unset NUMBA_DISABLE_JIT"
            )
        with report_incompatibility(), global_compiler_lock:
            code = super().compile(_make_writable(arg_types))
            if arg_types not in self.overloads and arg_types not in self._aliases:
                self._aliases.add(arg_types)
                self._insert([numba_type._code for numba_type in arg_types], code, objectmode=False)
            return code

    # CPython keeps frames in small chunks, and the compiler's deep calls would map and unmap one
    # 100,000 times, for a tenth of its time. A huge frame gets a chunk that holds all of them.
    compile.__code__ = compile.__code__.replace(co_stacksize=2**16)


@report_incompatibility()
def compile_entry_point(function: Callable[..., Any], disk_cache: DiskCache, **options: Any) -> Any:
    """Compile as ``numba.njit(function, **options)`` does, but cache the code in `disk_cache`."""
    pipeline = compiler.Compiler if options.get("parallel") else KernelPipeline
    return _Dispatcher(disk_cache, function, {}, {"nopython": True, **options}, pipeline)


def compile_inner(
    select_function: Callable[..., Any], prototype: Callable[..., Any], **options: Any
) -> Any:
    """Return a function for compiled code that calls ``select_function(*arg_types)``.

    It has the parameters of `prototype`, which take no defaults. It is always inlined if
    `forceinline` is set, and otherwise never.
    """
    parameters = inspect.signature(prototype)

    @cache
    def compile_for_types(arg_types: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        result = compiler.compile_extra(
            *contexts,
            select_function(*arg_types),
            arg_types,
            None,
            flags,
            {},
            pipeline_class=KernelPipeline,
        )

        library, description = result.library, result.fndesc
        description.typemap = description.calltypes = None  # This frees most of the memory.

        def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([library])
            if context.enable_boundscheck:  # Nothing else in a kernel raises.
                return context.call_internal(builder, description, signature, values)
            return context.call_internal_no_propagate(builder, description, signature, values)[1]

        return result.signature, lower_call

    @wraps(prototype)
    def resolve_signature(context: Any, *args: Any, **kwargs: Any) -> Any:
        return compile_for_types(tuple(map(types.unliteral, parameters.bind(*args, **kwargs).args)))

    first = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
    with_context = parameters.replace(parameters=[first, *parameters.parameters.values()])
    resolve_signature.__signature__ = with_context  # type: ignore[attr-defined]
    function = intrinsic(resolve_signature)
    function.py_func = prototype  # A dispatcher has this attribute too.
    return function


_TASK_RANGE_TYPES = (types.int64,) * 3  # These are start, stop and step.
_worker_addresses: dict[tuple[Any, bytes], int] = {}


@intrinsic
def _pack_arguments(context: Any, args: Any) -> Any:
    """Return a pointer to the arguments, since a parallel loop cannot take nested tuples."""

    def lower_packing(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once_value(builder, values[0])
        return builder.bitcast(memory, context.get_value_type(signature.return_type))

    return types.CPointer(args)(args), lower_packing


@intrinsic
def _call_worker(context: Any, address: Any, start: Any, stop: Any, step: Any, packed: Any) -> Any:
    """Call ``worker(start, stop, step, *args)``, whose machine code is at `address`."""
    arg_types = (*_TASK_RANGE_TYPES, *packed.dtype)

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = context.call_conv.get_function_type(types.none, arg_types)
        memory = builder.bitcast(values[4], context.get_value_type(packed.dtype).as_pointer())
        args = [*values[1:4], *cgutils.unpack_tuple(builder, builder.load(memory))]
        worker = builder.inttoptr(values[0], function.as_pointer())
        context.call_conv.call_function(builder, worker, types.none, arg_types, args)

    return types.none(types.int64, *_TASK_RANGE_TYPES, packed), lower_call


def _get_parallel_driver(worker: Any) -> Any:
    """The closures of one function share their driver."""
    return _define_parallel_driver(worker.__module__, worker.py_func.__code__.co_name)


@cache
def _define_parallel_driver(module: str, worker_name: str) -> Any:
    def distribute_tasks(address: int, start: int, stop: int, threads: int, *args: Any) -> None:
        packed = _pack_arguments(args)
        for first in prange(start, start + threads):
            _call_worker(address, first, stop, threads, packed)

    name = f"{worker_name}_in_parallel"
    disk_cache = DiskCache(module, name)
    distribute_tasks.__qualname__ = f"{module}.{name}"
    return compile_entry_point(
        distribute_tasks, disk_cache, parallel=True, nogil=True, no_cfunc_wrapper=True
    )


def parallelise(worker: Any, args: tuple[Any, ...]) -> Callable[..., None]:
    """Return a version of `worker`, for the types of `args`, that uses `step` threads.

    It runs the worker's machine code, so its results are bitwise identical.
    """
    key = worker, compute_fingerprint(args)
    if key not in _worker_addresses:
        with report_incompatibility(), global_compiler_lock:
            arg_types = _make_writable((*_TASK_RANGE_TYPES, *map(typeof, args)))
            worker.compile(arg_types)
            result = worker.overloads[arg_types]
            _worker_addresses[key] = result.library.get_pointer_to_function(
                result.fndesc.llvm_func_name
            )
    return partial(_get_parallel_driver(worker), _worker_addresses[key])


def compile_parallel_drivers(entry_point: Any) -> None:
    """If `entry_point` is a worker, compile its parallel driver for each of its signatures."""
    if entry_point.py_func.__code__.co_varnames[:2] == ("start", "stop"):
        for arg_types in entry_point.signatures:
            args = types.BaseTuple.from_types(arg_types[len(_TASK_RANGE_TYPES) :])
            _get_parallel_driver(entry_point).compile((types.int64, *_TASK_RANGE_TYPES, args))
