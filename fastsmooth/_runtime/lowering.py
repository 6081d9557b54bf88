"""Lower kernels to LLVM's IR in under half as many instructions as Numba's own lowering takes.

Numba passes most variables, arrays and loop counters through stack slots, and leaves LLVM to remove
them. Building, printing, parsing and removing those instructions is a third of a compilation. Here
they stay in registers, which is valid because kernels count no references.

Declare each name that is imported, accessed or overridden here in `compatibility.py`.
"""

import operator
from collections import Counter
from functools import partial
from typing import Any

from llvmlite.ir import ExtractValue, ICMPInstr, InsertValue, IRBuilder, LoadInstr, SelectInstr
from numba import types
from numba.core import cgutils, ir
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
lazy from numba.np import arrayobj


class _FoldingBuilder(IRBuilder):
    """A builder that reads the fields of a tuple from the instructions that packed it.

    That exposes constant fields of nested tuples to LLVM's propagation between functions.
    """

    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        source, indices = aggregate, [index] if isinstance(index, int) else list(index)
        while isinstance(source, InsertValue) and source.indices[0] != indices[0]:
            source = source.aggregate
        if isinstance(source, InsertValue) and list(source.indices) == indices:
            return source.value
        return super().extract_value(aggregate, index, name)


def _remove_unused_values(function: Any) -> None:
    """Remove the unused results of packing tuples and of decoding the status of calls."""
    optional = {InsertValue, ExtractValue, ICMPInstr, LoadInstr, SelectInstr}
    used = [i for block in function.blocks for i in block.instructions if type(i) not in optional]
    used_ids = set()
    for instruction in used:  # The list grows to the transitive closure.
        incoming = (value for value, _ in getattr(instruction, "incomings", ()))
        for operand in (*instruction.operands, *incoming):
            if type(operand) in optional and id(operand) not in used_ids:
                used_ids.add(id(operand))
                used.append(operand)
    for block in function.blocks:
        block.instructions[:] = (
            i for i in block.instructions if type(i) not in optional or id(i) in used_ids
        )


class _ArrayFields:
    """The fields of an array value, such as `data` and `shape`, for reading only."""

    __slots__ = ("builder", "model", "value")

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self.builder, self.model = builder, context.data_model_manager[array_type]
        self.value = value

    def __getattr__(self, name: str) -> Any:
        return self.builder.extract_value(self.value, self.model.get_field_position(name))


def _wrap_array(array_type: Any, context: Any, builder: Any, value: Any = None, **ref: Any) -> Any:
    """Replace ``context.make_array(array_type)``. Only a new array needs a stack slot."""
    if value is None:
        return type(context).make_array(context, array_type)(context, builder, **ref)
    return _ArrayFields(context, builder, array_type, value)


class _KernelLower(Lower):
    """Lowering without reference counts or debug records."""

    def init(self) -> None:
        # The function is in SSA form, so a variable's only assignment dominates all its uses.
        assignments = (a for block in self.blocks.values() for a in block.find_insts(ir.Assign))
        counts = Counter(assignment.target.name for assignment in assignments)
        self._singly_assigned_vars = {name for name, count in counts.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}
        self.context.make_array = lambda array_type: partial(_wrap_array, array_type)

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _FoldingBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def lower_function_body(self) -> Any:
        """Lower the blocks in breadth-first order, which puts each after its dominators."""
        self.pre_lower()
        entry_block, labels = self.builder.basic_block, [self.firstblk]
        for label in labels:  # The list grows to all the reachable blocks.
            targets = self.blocks[label].terminator.get_targets()
            labels += (target for target in dict.fromkeys(targets) if target not in labels)
            self.blkmap[label] = self.function.append_basic_block(f"B{label}")
        for label in labels:
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.blocks[label].body:
                self.loc = statement.loc
                self.lower_inst(statement)
        _remove_unused_values(self.function)
        return entry_block

    def lower_inst(self, statement: Any) -> None:
        if not isinstance(statement, ir.Assign):
            return super().lower_inst(statement)
        name = statement.target.name
        value = self.lower_assign(self.typeof(name), statement)
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, llvm_type: Any, datamodel: Any = None) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(llvm_type)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        if function is operator.pow:  # No other operator has a special case for constants.
            if result_type == types.float64 and expression.static_rhs == 2:
                base = self._cast_var(expression.lhs, result_type)
                return self.builder.fmul(base, base)  # Numba would compile a function for this.
            return super().lower_binop(result_type, expression, function)
        context, signature = self.context, self.fndesc.calltypes[expression]
        variables = expression.lhs, expression.rhs
        operands = list(map(self._cast_var, variables, signature.args, strict=True))
        function_type = context.typing_context.resolve_value_type(function)
        overload = function_type.get_call_type(context.typing_context, signature.args, {})
        result = context.get_function(function_type, overload)(self.builder, operands)
        return context.cast(self.builder, result, signature.return_type, result_type)

    def _locate_element(self, array: Any, index: Any) -> Any:
        """Return the address of ``array[index]``, or None unless it is one unchecked element."""
        context, builder = self.context, self.builder
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        if not isinstance(array_type, types.Array) or context.enable_boundscheck:
            return None
        is_tuple, value = isinstance(index_type, types.BaseTuple), self.loadvar(index.name)
        index_types = list(index_type) if is_tuple else [index_type]
        if [isinstance(t, types.Integer) for t in index_types] != [True] * array_type.ndim:
            return None
        values = cgutils.unpack_tuple(builder, value, len(index_types)) if is_tuple else [value]
        pairs = zip(values, index_types, strict=True)
        indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
        fields = _ArrayFields(context, builder, array_type, self.loadvar(array.name))
        wraparound = any(t.signed for t in index_types)
        return cgutils.get_item_pointer(context, builder, array_type, fields, indices, wraparound)

    def lower_getitem(self, result_type: Any, expression: Any, *args: Any) -> Any:
        array, index, signature = args
        if (address := self._locate_element(array, index)) is None:
            return super().lower_getitem(result_type, expression, *args)
        element = arrayobj.load_item(self.context, self.builder, signature.args[0], address)
        return self.context.cast(self.builder, element, signature.return_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (address := self._locate_element(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        context, array_type = self.context, signature.args[0]
        element = self._cast_var(value, array_type.dtype)
        if isinstance(array_type.dtype, types.Record):  # Numba would move each byte separately.
            size = context.get_constant(types.intp, array_type.dtype.size)
            cgutils.raw_memmove(self.builder, address, element, size, 1)
        else:
            arrayobj.store_item(context, self.builder, array_type, element, address)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        match expression.op:
            case "call" if isinstance(result_type, types.RangeType):
                if self.typeof(expression.func.name).typing_key is range:
                    return self._make_range(result_type, expression.args)
            case "getiter" if isinstance(self.typeof(expression.value.name), types.RangeType):
                return self._start_range(result_type, self.loadvar(expression.value.name))
            case "iternext" if isinstance(
                self.typeof(expression.value.name), types.RangeIteratorType
            ):
                return self._advance_range(result_type, self.loadvar(expression.value.name))
            case "pair_first" | "pair_second":
                index = int(expression.op == "pair_second")
                return self.builder.extract_value(self.loadvar(expression.value.name), index)
        return super().lower_expr(result_type, expression)

    def _pack_fields(self, struct_type: Any, fields: list[Any]) -> Any:
        llvm_type = self.context.get_value_type(struct_type)
        return cgutils.make_anonymous_struct(self.builder, fields, llvm_type)

    def _make_range(self, range_type: Any, arguments: list[Any]) -> Any:
        zero, one = (self.context.get_constant(range_type.dtype, value) for value in (0, 1))
        values = [self._cast_var(argument, range_type.dtype) for argument in arguments]
        start_stop = [zero, *values] if len(values) == 1 else values
        return self._pack_fields(range_type, [*start_stop, one][:3])

    def _start_range(self, iterator_type: Any, range_value: Any) -> Any:
        start, stop, step = cgutils.unpack_tuple(self.builder, range_value, 3)
        counter = self.alloca_lltype("counter", start.type)
        self.builder.store(start, counter)
        return self._pack_fields(iterator_type, [counter, stop, step])

    def _advance_range(self, pair_type: Any, iterator: Any) -> Any:
        """Return (index, is_valid). As in C, the counter must not overflow or have a zero step."""
        builder = self.builder
        counter, stop, step = cgutils.unpack_tuple(builder, iterator, 3)
        index = builder.load(counter)
        builder.store(builder.add(index, step, flags=["nsw"]), counter)
        is_valid = builder.select(
            builder.icmp_signed(">", step, step.type(0)),
            builder.icmp_signed("<", index, stop),
            builder.icmp_signed(">", index, stop),
        )
        return self._pack_fields(pair_type, [index, is_valid])


class KernelLowering(NativeLowering):
    """The compiler pass that replaces `NativeLowering`."""

    lowering_class = _KernelLower
