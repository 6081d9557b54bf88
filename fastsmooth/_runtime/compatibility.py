"""The guard on the internals of Numba and llvmlite that this package uses.

A missing name would otherwise cause an obscure error, or none at all: Python never calls an
override whose base method was renamed. Tests keep `REQUIRED_INTERNALS` complete, and keep
`TESTED_VERSIONS` equal to the requirements in pyproject.toml.
"""

import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite
import numba

TESTED_VERSIONS = ("numba>=0.68.1,<0.69", "llvmlite>=0.50,<0.51")

# Each key is a module, class or object. Its value lists what we import, access or override there.
REQUIRED_INTERNALS = {
    "importlib._bootstrap": "_module_locks",
    "importlib._bootstrap:_ModuleLock": "owner",
    "llvmlite.binding": "create_pass_builder create_pipeline_tuning_options",
    "llvmlite.binding:ModulePassManager": "run",
    "llvmlite.binding:ModuleRef": "triple",
    "llvmlite.binding:PassBuilder": "getModulePassManager",
    "llvmlite.binding:Target": "create_target_machine from_triple",
    "llvmlite.binding:ValueRef": "linkage name",
    "llvmlite.binding:ffi.lib._lock": "_lock",
    "llvmlite.ir": """ArrayType DoubleType ExtractValue FunctionType ICMPInstr IntType LoadInstr
        SelectInstr VectorType VoidType""",
    "llvmlite.ir:Block": "instructions",
    "llvmlite.ir:Function": "attributes blocks",
    "llvmlite.ir:FunctionAttributes": "alignstack",
    "llvmlite.ir:IRBuilder": """add alloca and_ bitcast call extract_element fadd extract_value
        fcmp_ordered fcmp_unordered fdiv fmul fneg fsub gep goto_entry_block icmp_signed
        icmp_unsigned insert_element inttoptr load module not_ or_ position_at_end ptrtoint select
        shl shuffle_vector store zext""",
    "llvmlite.ir:InsertValue": "aggregate indices operands value",
    "llvmlite.ir:Module": "declare_intrinsic functions",
    "llvmlite.ir:PhiInstr": "incomings",
    "llvmlite.ir:Type": "as_pointer",
    "numba": "get_num_threads prange threading_layer typeof",
    "numba:config": """BOUNDSCHECK CACHE_DIR DEBUGINFO_DEFAULT DISABLE_JIT NUMBA_NUM_THREADS OPT
        reload_config""",
    "numba:types": """Array CPointer Integer Number RangeIteratorType RangeType boolean float64
        int64 intp none unliteral""",
    "numba:types.Array": "copy dtype ndim",
    "numba:types.BaseFunction": "_impl_keys get_call_type get_impl_key",
    "numba:types.BaseTuple": "from_types",
    "numba:types.Function": "get_call_type typing_key",
    "numba:types.IntegerLiteral": "literal_value",
    "numba:types.NamedTuple": "instance_class",
    "numba:types.Record": "size",
    "numba:types.StarArgTuple": "from_types",
    "numba:types.int64": "_code",
    "numba._dispatcher": "compute_fingerprint",
    "numba.core.analysis": "dead_branch_prune",
    "numba.core.base": "_has_loc",
    "numba.core.base:BaseContext": """add_linking_libs call_internal
        call_internal_no_propagate cast data_model_manager enable_boundscheck get_constant
        get_data_type get_function get_value_type make_array make_tuple typing_context""",
    "numba.core.caching:NullCache": "load_overload save_overload",
    "numba.core.callconv:CPUCallConv": "call_function get_function_type init_call_helper",
    "numba.core.cgutils": """alloca_once_value false_bit get_item_pointer make_anonymous_struct
        raw_memmove unpack_tuple""",
    "numba.core.codegen:JITCPUCodegen": "_tm_features magic_tuple",
    "numba.core.codegen:JITCodeLibrary": """_codegen _final_module _finalized
        _get_module_for_linking _linking_libraries _optimize_final_module _optimize_functions
        add_ir_module enable_object_caching finalize get_defined_functions get_pointer_to_function
        has_dynamic_globals""",
    "numba.core.compiler": "Compiler compile_extra",
    "numba.core.compiler:CompileResult": "_rebuild _reduce fndesc library signature target_context",
    "numba.core.compiler:CompilerBase": "_compile_core compile_extra state",
    "numba.core.compiler:Flags": "debuginfo no_compile no_cpython_wrapper",
    "numba.core.compiler_lock:global_compiler_lock": "_lock",
    "numba.core.cpu:CPUContext": "call_conv codegen",
    "numba.core.cpu:CPUTargetOptions": """_nrt error_model fastmath forceinline no_cfunc_wrapper
        nogil nopython parallel parse_as_flags""",
    "numba.core.datamodel.models:StructModel": "get_field_position",
    "numba.core.entrypoints": "init_all",
    "numba.core.errors:WarningsFixer": "catch_warnings",
    "numba.core.funcdesc:FunctionDescriptor": "calltypes llvm_func_name typemap",
    "numba.core.interpreter": "peep_hole_delete_with_exit peep_hole_fuse_dict_add_updates",
    "numba.core.ir": "Assign",
    "numba.core.lowering:Lower": """_blk_local_varmap _cast_var _singly_assigned_vars alloca_lltype
        blkmap blocks builder call_helper entry_block firstblk getvar init loadvar lower_assign
        lower_binop lower_expr lower_function_body lower_getitem lower_inst lower_setitem
        pre_lower setup_function""",
    "numba.core.postproc": "VariableLifetime",
    "numba.core.postproc:PostProcessor": "func_ir run",
    "numba.core.pythonapi": "NativeValue",
    "numba.core.pythonapi:PythonAPI": "numba_array_adaptor to_native_value tuple_getitem voidptr",
    "numba.core.registry:CPUDispatcher": "_cache _insert compile overloads py_func signatures",
    "numba.core.registry:CPUTarget": "options target_context typing_context",
    "numba.core.registry": "cpu_target",
    "numba.core.runtime:rtsys": "initialize",
    "numba.core.serialize": "dumps",
    "numba.core.targetconfig:ConfigStack": "enter",
    "numba.core.transforms": "canonicalize_cfg",
    "numba.core.typed_passes": "NoPythonBackend NopythonTypeInference PreLowerStripPhis",
    "numba.core.typed_passes:NativeLowering": "lowering_class run_pass",
    "numba.core.typing.context:BaseContext": "resolve_getattr resolve_value_type unify_types",
    "numba.core.typing.templates:Signature": "args return_type",
    "numba.core.untyped_passes": "FixupArgs GenericRewrites ReconstructSSA TranslateByteCode",
    "numba.extending": """get_cython_function_address intrinsic lower_builtin register_model
        type_callable""",
    "numba.extending:models": "PrimitiveModel",
    "numba.extending:models.BooleanModel": "from_data",
}


@contextmanager
def report_incompatibility() -> Iterator[None]:
    """Convert an error inside the block to a RuntimeError that names the tested versions."""
    try:
        yield
    except MemoryError, RecursionError:
        raise
    except Exception as error:
        requirements = " ".join(map(repr, TESTED_VERSIONS))
        raise RuntimeError(
            f"fastsmooth cannot compile its code with Numba {numba.__version__} and llvmlite "
            f"{llvmlite.__version__} on Python {sys.version.split()[0]}; install the tested "
            f"versions: pip install {requirements}"
        ) from error


def _has_attribute(owner: object, name: str) -> bool:
    """Return whether `owner` has the attribute, or is a class whose methods assign it to self."""
    return hasattr(owner, name) or any(
        name in getattr(base, "__static_attributes__", ()) for base in getattr(owner, "__mro__", ())
    )


@report_incompatibility()
def check_internals() -> None:
    """Raise RuntimeError if any name in `REQUIRED_INTERNALS` is missing."""
    for path, names in REQUIRED_INTERNALS.items():
        owner = pkgutil.resolve_name(path if ":" in path else f"{path}:")
        missing = [name for name in names.split() if not _has_attribute(owner, name)]
        if missing:
            raise AttributeError(f"{path} has no {', '.join(missing)}")
