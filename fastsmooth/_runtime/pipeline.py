"""The compiler of kernels: Numba's pipeline, without the work that kernels do not need.

Numba optimises and assembles each function, then again within each caller. Here an inner function
stays unoptimised until an entry point links it. Unused passes are omitted, and `lowering.py`
replaces the pass that generates LLVM's IR.

Declare each name that is imported, accessed or overridden here in `compatibility.py`.
"""

import gc
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, reduce
from types import FunctionType
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import (
    analysis,
    base,
    cgutils,
    compiler,
    entrypoints,
    errors,
    interpreter,
    postproc,
    pythonapi,
    transforms,
    typed_passes,
    untyped_passes,
)
from numba.core.codegen import JITCodeLibrary
from numba.core.targetconfig import ConfigStack
from numba.core.typing.context import BaseContext
from numba.extending import intrinsic, models
lazy from numba.np import linalg

from .lowering import KernelLowering

# This garbage collection threshold applies while compiling; 700 and 100,000 both took longer.
_OBJECTS_PER_COLLECTION = 5000
# In bytes. On a stack with the default alignment, a spilled vector may straddle two cache lines.
_STACK_ALIGNMENT = 64


class _UnoptimisedLibrary(JITCodeLibrary):
    """Code that is left as it was lowered, until it is all linked."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.alignstack = _STACK_ALIGNMENT
        super().add_ir_module(module)


class _InnerLibrary(_UnoptimisedLibrary):
    """An inner function's code, which runs only as part of an entry point."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")  # LLVM is slow on a few huge functions.
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _EntryPointLibrary(_UnoptimisedLibrary):
    """An entry point's code, linked with all the functions that it calls, directly or not."""

    def finalize(self) -> None:
        self._exported = {function.name for function in self.get_defined_functions()}
        libraries = self._linking_libraries
        for library in libraries:  # The list grows to the transitive closure.
            if isinstance(library, _InnerLibrary):
                libraries.extend(new for new in library._linking_libraries if new not in libraries)
        # Callers must be linked first.
        libraries.sort(key=lambda library: not isinstance(library, _InnerLibrary))
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name not in self._exported:
                function.linkage = "internal"
        # A generic model of the processor keeps LLVM from unrolling loops of unknown length, which
        # would double its work and gain nothing. The machine code is still made for this one.
        target = llvm.Target.from_triple(self._final_module.triple)
        machine = target.create_target_machine(features=self._codegen._tm_features)
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
        builder.getModulePassManager().run(self._final_module, builder)


def _define_extremum(comparison: Any) -> Any:
    """Define Python's `min` or `max` of several numbers, with its treatment of NaN."""

    def resolve_signature(context: Any, *args: Any) -> Any:
        numba_type = context.unify_types(*args)

        def lower_extremum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            compare = context.get_function(comparison, types.boolean(numba_type, numba_type))
            pairs = zip(cgutils.unpack_tuple(builder, values[0]), args, strict=True)
            extremum, *others = (
                context.cast(builder, value, value_type, numba_type) for value, value_type in pairs
            )
            for other in others:
                extremum = builder.select(compare(builder, (other, extremum)), other, extremum)
            return extremum

        return numba_type(types.StarArgTuple.from_types(args)), lower_extremum

    return intrinsic(resolve_signature)


@intrinsic
def _cast_to_int(context: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: values[0]


# Kernels use these instead of Numba's builtins, which it compiles as functions for each type.
_BUILTINS = {
    "min": _define_extremum(operator.lt),
    "max": _define_extremum(operator.gt),
    "int": _cast_to_int,
}


@cache
def _resolve_call(function: Any, context: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    signature = types.BaseFunction.get_call_type(function, context, args, dict(kwargs))
    return signature, function.get_impl_key(signature)


def _get_cached_call_type(function: Any, context: Any, args: Any, kwargs: Any) -> Any:
    """Memoise overload resolution, which Numba would repeat several times for each operator."""
    signature, key = _resolve_call(function, context, tuple(args), tuple(dict(kwargs).items()))
    function._impl_keys[signature.args] = key  # Code with other options may have replaced it.
    return signature


_resolve_value_type = BaseContext.resolve_value_type
_resolve_callable_type = cache(_resolve_value_type)


def _get_cached_value_type(context: Any, value: Any) -> Any:
    """Memoise the types of operators and functions. Equal numbers may differ in type."""
    return (_resolve_callable_type if callable(value) else _resolve_value_type)(context, value)


_run_post_processor = postproc.PostProcessor.run


def _skip_liveness_analysis(processor: Any, emit_dels: bool = False, **options: Any) -> None:
    """Post-process a function, and analyse its live variables only if they are to be deleted."""
    function = processor.func_ir
    if emit_dels or function.is_generator:
        return _run_post_processor(processor, emit_dels, **options)
    function.blocks = transforms.canonicalize_cfg(function.blocks)
    function.variable_lifetime = postproc.VariableLifetime(function.blocks)  # This is lazy.


def _load_boolean(model: Any, builder: Any, byte: Any) -> Any:
    return builder.icmp_unsigned("!=", byte, byte.type(0))


_unbox_with_checks = pythonapi.PythonAPI.to_native_value


def _unbox_argument(api: Any, numba_type: Any, source: Any) -> Any:
    """Unbox arrays and tuples without checking them again, as the dispatcher has typed them."""
    context, builder = api.context, api.builder
    if isinstance(numba_type, types.Array):
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_value_type(numba_type))
        api.numba_array_adaptor(source, builder.bitcast(memory, api.voidptr))
        return pythonapi.NativeValue(builder.load(memory))
    if not isinstance(numba_type, types.BaseTuple):
        return _unbox_with_checks(api, numba_type, source)  # An integer may overflow.
    fields = [
        _unbox_argument(api, field_type, api.tuple_getitem(source, index))
        for index, field_type in enumerate(numba_type)
    ]
    is_error = reduce(builder.or_, (field.is_error for field in fields), cgutils.false_bit)
    values = [field.value for field in fields]
    return pythonapi.NativeValue(context.make_tuple(builder, numba_type, values), is_error)


@cache
def _list_shortcuts() -> list[tuple[Any, str, Any]]:
    """Return (owner, name, replacement) for the parts of Numba that do more than kernels need."""
    return [
        (types.Function, "get_call_type", _get_cached_call_type),
        (BaseContext, "resolve_value_type", _get_cached_value_type),
        (BaseContext, "resolve_getattr", cache(BaseContext.resolve_getattr)),
        (errors.WarningsFixer, "catch_warnings", lambda *args, **kwargs: nullcontext()),
        (base, "_has_loc", cache(base._has_loc)),
        (postproc.PostProcessor, "run", _skip_liveness_analysis),
        (interpreter, "peep_hole_delete_with_exit", lambda function: function),
        (interpreter, "peep_hole_fuse_dict_add_updates", lambda function: function),
        (models.BooleanModel, "from_data", _load_boolean),  # Numba's version branches.
        (pythonapi.PythonAPI, "to_native_value", _unbox_argument),
        (entrypoints, "init_all", lambda: None),  # This would import other packages' extensions.
        (linalg, "ensure_blas", lambda: None),  # This would import SciPy, to see that it is there.
    ]


@contextmanager
def _apply_shortcuts() -> Iterator[None]:
    """Change Numba's global state inside the block, which must hold its compiler lock."""
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        for owner, name, replacement in _list_shortcuts():
            # Blocks nest, and each assignment to a class resets the interpreter's caches for it.
            if getattr(owner, name) is not replacement:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, replacement)
        yield


class KernelPipeline(compiler.CompilerBase):
    """The kernels' compiler."""

    def __init__(self, *args: Any) -> None:
        with _apply_shortcuts():
            super().__init__(*args)

    def compile_extra(self, function: Any) -> Any:
        names = _BUILTINS | function.__globals__
        with _apply_shortcuts():
            return super().compile_extra(
                FunctionType(function.__code__, names, closure=function.__closure__)
            )

    def _compile_core(self) -> Any:
        """Run the passes that kernels need.

        Numba's others serve closures, array expressions, `with`, `raise`, reference counts, inlined
        overloads and forced literals.
        """
        state, flags = self.state, self.state.flags
        library_class = _InnerLibrary if flags.no_compile else _EntryPointLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        with ConfigStack().enter(flags.copy()):
            untyped_passes.TranslateByteCode().run_pass(state)
            untyped_passes.FixupArgs().run_pass(state)
            analysis.dead_branch_prune(state.func_ir, state.args)
            untyped_passes.GenericRewrites().run_pass(state)
            untyped_passes.ReconstructSSA().run_pass(state)
            typed_passes.NopythonTypeInference().run_pass(state)
            typed_passes.PreLowerStripPhis().run_pass(state)
            (typed_passes.NativeLowering if flags.debuginfo else KernelLowering)().run_pass(state)
            typed_passes.NoPythonBackend().run_pass(state)
        state.pipeline = None  # Without this cycle, the state is freed at once.
        return state.cr
