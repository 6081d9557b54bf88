"""A Numba type that holds eight doubles, so that vector code reads as scalar formulas.

Lanes take ``+ - * /``, ``abs`` and comparisons, with each other or with scalars. A comparison
gives a mask, which takes ``& | ~``. Everything lowers to LLVM's generic vectors, which it maps to
whatever the processor has: there is no instruction-set-specific code, and nothing depends on the
auto-vectoriser or on reordering sums.

Arrays passed to `load` and `store` must be contiguous, and are indexed flat, without checks.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

# These aliases serve annotations, as the types exist only inside compiled code.
Lanes = Any
Pointer = Any

_I32 = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


class _Vector(types.Type):
    """The Numba type of lanes, or of a mask."""


_lanes_type, _mask_type = _Vector("Lanes"), _Vector("Mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _Vector) -> None:
        super().__init__(manager, value_type, _DOUBLES if value_type == _lanes_type else _BITS)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, WIDTH)(order))


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Broadcast a number to every lane, convert an array to its address, and keep other values."""
    if isinstance(value_type, types.Array):
        return context.make_array(value_type)(context, builder, value).data
    if not isinstance(value_type, types.Number):
        return value
    value = context.cast(builder, value, value_type, types.float64)
    return _shuffle(builder, builder.insert_element(_DOUBLES(None), value, _I32(0)), [0] * WIDTH)


def _make_lowering(
    emit_operation: Callable[..., Any], scalars: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """Adapt ``emit_operation(builder, *values)`` to Numba. Only `scalars` are not broadcast."""

    def lower_operation(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = enumerate(zip(values, signature.args, strict=True))
        return emit_operation(
            builder,
            *(v if i in scalars else _broadcast(context, builder, v, k) for i, (v, k) in pairs),
        )

    return lower_operation


def _call_llvm_intrinsic(builder: Any, name: str, result: Any, *values: Any) -> Any:
    value_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.module.declare_intrinsic(name, fnty=value_type), values)


def _register_binary(
    function: Any, operand: _Vector, result: _Vector, emit_operation: Callable[..., Any]
) -> None:
    def resolve_result_type(a: Any, b: Any) -> Any:
        is_compatible = all(
            value_type == operand or isinstance(value_type, types.Number) for value_type in (a, b)
        )
        return result if is_compatible and operand in (a, b) else None

    type_callable(function)(lambda context: resolve_result_type)
    for pair in ((operand, operand), (operand, types.Number), (types.Number, operand)):
        lower_builtin(function, *pair)(_make_lowering(emit_operation))


def _register_unary(function: Any, operand: _Vector, emit_operation: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a: operand if a == operand else None)
    lower_builtin(function, operand)(_make_lowering(emit_operation))


def _make_arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _make_comparison(symbol: str) -> Callable[..., Any]:
    method = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # NaN acts as in Python.
    return lambda builder, a, b: getattr(builder, method)(symbol, a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_binary(getattr(operator, _name), _lanes_type, _lanes_type, _make_arithmetic(_code))
    _register_binary(
        getattr(operator, "i" + _name), _lanes_type, _lanes_type, _make_arithmetic(_code)
    )
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _register_binary(getattr(operator, _name), _lanes_type, _mask_type, _make_comparison(_code))
for _function in (operator.and_, operator.iand):
    _register_binary(_function, _mask_type, _mask_type, ir.IRBuilder.and_)
for _function in (operator.or_, operator.ior):
    _register_binary(_function, _mask_type, _mask_type, ir.IRBuilder.or_)
_register_unary(operator.invert, _mask_type, ir.IRBuilder.not_)
_register_unary(operator.neg, _lanes_type, ir.IRBuilder.fneg)
_register_unary(
    abs,
    _lanes_type,
    lambda builder, a: _call_llvm_intrinsic(builder, f"llvm.fabs.v{WIDTH}f64", _DOUBLES, a),
)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    """Fold the lanes pairwise, in an order that is the same on every processor."""

    def emit_reduction(builder: Any, vector: Any) -> Any:
        for shift in range(WIDTH.bit_length() - 2, -1, -1):
            partners = [i ^ (1 << shift) for i in range(WIDTH)]
            vector = combine(builder, vector, _shuffle(builder, vector, partners))
        return builder.extract_element(vector, _I32(0))

    return intrinsic(
        lambda context, a: (types.float64(_lanes_type), _make_lowering(emit_reduction))
    )


def _define_elementwise(emit_operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda context, a, b: (_lanes_type(a, b), _make_lowering(emit_operation)))


reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_max = _define_reduction(_emit_maximum)
reduce_min = _define_reduction(_emit_minimum)
maximum = _define_elementwise(_emit_maximum)
minimum = _define_elementwise(_emit_minimum)


@intrinsic
def splat(context: Any, value: Any) -> Any:
    """Broadcast a scalar to every lane."""
    return _lanes_type(value), _make_lowering(lambda builder, vector: vector)


@intrinsic
def lane_indices(context: Any) -> Any:
    """Return the lanes 0, 1, 2, …"""
    return _lanes_type(), _make_lowering(lambda builder: _DOUBLES([float(i) for i in range(WIDTH)]))


@intrinsic
def get_lane(context: Any, vector: Any, index: Any) -> Any:
    """Return one lane, as a scalar."""
    return types.float64(_lanes_type, types.int64), _make_lowering(
        ir.IRBuilder.extract_element, (1,)
    )


@intrinsic
def where(context: Any, mask: Any, a: Any, b: Any) -> Any:
    """Select `a` in the lanes where the mask is set, and `b` in the others."""
    return _lanes_type(_mask_type, a, b), _make_lowering(ir.IRBuilder.select)


@intrinsic
def any_of(context: Any, mask: Any) -> Any:
    """Return whether a mask is set in any lane, or a scalar test holds."""
    if mask == types.boolean:
        return mask(mask), _make_lowering(lambda builder, bit: bit)

    def emit_disjunction(builder: Any, bits: Any) -> Any:
        return _call_llvm_intrinsic(
            builder, f"llvm.vector.reduce.or.v{WIDTH}i1", ir.IntType(1), bits
        )

    return types.boolean(_mask_type), _make_lowering(emit_disjunction)


@intrinsic
def count_true(context: Any, mask: Any) -> Any:
    """Return the number of lanes in which a mask is set."""

    def emit_bit_count(builder: Any, bits: Any) -> Any:
        word = builder.zext(builder.bitcast(bits, ir.IntType(WIDTH)), ir.IntType(64))
        return _call_llvm_intrinsic(builder, "llvm.ctpop.i64", word.type, word)

    return types.int64(_mask_type), _make_lowering(emit_bit_count)


@intrinsic
def reduce_sums(context: Any, vectors: Any) -> Any:
    """Return the lanes ``reduce_sum(vectors[k])`` for k below 8, in a third of the operations."""

    def emit_sums(builder: Any, base: Any) -> Any:
        rows = [builder.load(builder.gep(base, [_I32(k)])) for k in range(WIDTH)]
        while shift := len(rows) // 2:
            # The lanes whose index has the bit `shift` go to the second row of each pair.
            own = [i + WIDTH * bool(i & shift) for i in range(WIDTH)]
            orders = [ir.VectorType(_I32, WIDTH)([i ^ flip for i in own]) for flip in (0, shift)]
            rows = [
                builder.fadd(*(builder.shuffle_vector(a, b, order) for order in orders))
                for a, b in zip(rows[:shift], rows[shift:], strict=True)
            ]
        return rows[0]

    return _lanes_type(types.CPointer(_lanes_type)), _make_lowering(emit_sums)


@intrinsic
def sqrt(context: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    name = f"llvm.sqrt.v{WIDTH}f64"
    return _lanes_type(_lanes_type), _make_lowering(
        lambda builder, a: _call_llvm_intrinsic(builder, name, _DOUBLES, a)
    )


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c in lanes, with a single rounding on every processor."""

    def emit_fma(builder: Any, *values: Any) -> Any:
        return _call_llvm_intrinsic(builder, f"llvm.fma.v{WIDTH}f64", values[0].type, *values)

    return _lanes_type(a, b, c), _make_lowering(emit_fma)


# This polynomial interpolates 2**x at 11 Chebyshev points of [-1/2, 1/2], highest power first.
_EXP2_COEFFICIENTS = (
    7.072585949269223e-09,
    1.0208690299958306e-07,
    1.321544258792169e-06,
    1.5252657260200837e-05,
    0.0001540353044173605,
    0.0013333558230164974,
    0.009618129107606888,
    0.05550410866444772,
    0.24022650695910097,
    0.69314718055995,
    1.0,
)


@intrinsic
def exp2(context: Any, a: Any) -> Any:
    """Return 2**a to a relative 5e-16 where |a| < 1000. Other lanes are undefined: mask them."""

    def emit_exp2(builder: Any, a: Any) -> Any:
        add, multiply = _make_arithmetic("fadd"), _make_arithmetic("fmul")
        # Adding 1.5·2**52 rounds to an integer, and leaves that integer in the low bits.
        rounding_constant = _DOUBLES(1.5 * 2.0**52)
        rounded = builder.fadd(a, rounding_constant)
        fraction = builder.fsub(a, builder.fsub(rounded, rounding_constant))
        square = builder.fmul(fraction, fraction)
        # The even and odd powers form two chains, which halves the latency of Horner's rule.
        chains = [_DOUBLES(_EXP2_COEFFICIENTS[0]), _DOUBLES(_EXP2_COEFFICIENTS[1])]
        for i in range(2, len(_EXP2_COEFFICIENTS)):
            product = multiply(builder, chains[i % 2], square)
            chains[i % 2] = add(builder, product, _DOUBLES(_EXP2_COEFFICIENTS[i]))
        value = add(builder, multiply(builder, chains[1], fraction), chains[0])
        exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(52))
        return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), exponent), _DOUBLES)

    return _lanes_type(_lanes_type), _make_lowering(emit_exp2)


def _get_vector_address(builder: Any, base: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), _DOUBLES.as_pointer())


@intrinsic
def load(context: Any, source: Any, index: Any) -> Any:
    """Load the eight doubles from `index` on, in an array or behind a pointer."""

    def emit_load(builder: Any, base: Any, index: Any) -> Any:
        return builder.load(_get_vector_address(builder, base, index), align=8)

    return _lanes_type(source, types.int64), _make_lowering(emit_load, (1,))


@intrinsic
def load_where(context: Any, mask: Any, source: Any, index: Any, fill: Any) -> Any:
    """Load as `load` does, with `fill` in the lanes outside `mask`, whose memory is not read."""

    def emit_masked_load(builder: Any, mask: Any, base: Any, index: Any, fill: Any) -> Any:
        name = f"llvm.masked.load.v{WIDTH}f64.p0"
        return _call_llvm_intrinsic(
            builder, name, _DOUBLES, _get_vector_address(builder, base, index), _I32(8), mask, fill
        )

    return _lanes_type(_mask_type, source, types.int64, fill), _make_lowering(
        emit_masked_load, (2,)
    )


@intrinsic
def store(context: Any, target: Any, index: Any, value: Any) -> Any:
    """Write eight doubles from `index` on."""

    def emit_store(builder: Any, base: Any, index: Any, vector: Any) -> None:
        builder.store(vector, _get_vector_address(builder, base, index), align=8)

    return types.none(target, types.int64, _lanes_type), _make_lowering(emit_store, (1,))


def _get_half_vector_address(builder: Any, base: Any, index: Any) -> Any:
    value_type = ir.VectorType(ir.DoubleType(), 4)
    return builder.bitcast(builder.gep(base, [index]), value_type.as_pointer())


@intrinsic
def load_four(context: Any, source: Any, index: Any) -> Any:
    """Load four doubles from `index` on, followed by four zeros."""

    def emit_load(builder: Any, base: Any, index: Any) -> Any:
        four = builder.load(_get_half_vector_address(builder, base, index), align=8)
        return builder.shuffle_vector(four, four.type(0.0), ir.VectorType(_I32, 8)([*range(8)]))

    return _lanes_type(source, types.int64), _make_lowering(emit_load, (1,))


@intrinsic
def store_four(context: Any, target: Any, index: Any, value: Any) -> Any:
    """Write the first four lanes from `index` on."""

    def emit_store(builder: Any, base: Any, index: Any, vector: Any) -> None:
        four = builder.shuffle_vector(vector, vector, ir.VectorType(_I32, 4)([*range(4)]))
        builder.store(four, _get_half_vector_address(builder, base, index), align=8)

    return types.none(target, types.int64, _lanes_type), _make_lowering(emit_store, (1,))


@intrinsic
def pointer(context: Any, source: Any, index: Any) -> Any:
    """Return an element's address. It indexes like an array, without negative-index checks."""
    signature = types.CPointer(source.dtype)(source, types.int64)
    return signature, _make_lowering(lambda builder, base, index: builder.gep(base, [index]), (1,))


@intrinsic
def get_bits(context: Any, value: Any) -> Any:
    """Return a double's bits as an integer. ``view(np.int64)`` takes 20 ms longer to compile."""
    lower_cast = _make_lowering(lambda builder, a: builder.bitcast(a, ir.IntType(64)), (0,))
    return types.int64(types.float64), lower_cast


@intrinsic
def view_as(context: Any, workspace: Any, example: Any) -> Pointer:
    """View an array of doubles as values like `example`. Alignment skips up to 8 doubles."""

    def lower_view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.get_value_type(types.intp)
        start = builder.ptrtoint(
            context.make_array(workspace)(context, builder, values[0]).data, word
        )
        aligned = builder.and_(builder.add(start, word(63)), word(-64))
        return builder.inttoptr(aligned, context.get_value_type(signature.return_type))

    return types.CPointer(example)(workspace, example), lower_view


def _define_stack_allocator(element: Any) -> Any:
    def resolve_signature(context: Any, size: Any) -> Any:
        def lower_allocation(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value_type = context.get_data_type(element)
            with builder.goto_entry_block():
                memory = builder.alloca(ir.ArrayType(value_type, size.literal_value))
            return builder.bitcast(memory, value_type.as_pointer())

        if isinstance(size, types.IntegerLiteral):
            return types.CPointer(element)(size), lower_allocation

    return intrinsic(prefer_literal=True)(resolve_signature)


# Each allocates uninitialised memory of a constant size, valid until the calling function returns.
stack_lanes = _define_stack_allocator(_lanes_type)
stack_floats = _define_stack_allocator(types.float64)
stack_ints = _define_stack_allocator(types.int64)
