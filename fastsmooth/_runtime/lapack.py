"""Calls from compiled code to SciPy's BLAS and LAPACK.

Numba's wrappers allocate, and take seconds to compile. Here a routine is called by its address,
which the caller gets from `load_routines` and passes as data, so that the code can be cached.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from .jit import Ints, inline, inner
from .lanes import Pointer

_ROUTINES = ("blas", "dgemm"), ("lapack", "dsyev"), ("lapack", "dlasrt")
_MULTIPLY, _DIAGONALISE, _SORT = range(len(_ROUTINES))
_PLAIN, _TRANSPOSED, _WITH_VECTORS, _UPPER, _INCREASING = b"NTVUI"
_I32 = ir.IntType(32)


@cache
def load_routines() -> Ints:
    """Return the addresses that the functions of this module take as `routines`."""
    modules = [(f"scipy.linalg.cython_{library}", name) for library, name in _ROUTINES]
    return np.array([get_cython_function_address(*routine) for routine in modules], np.int64)


@intrinsic
def _call_routine(context: Any, address: Any, args: Any) -> Any:
    """Call a routine with the tuple `args`, of which the numbers are passed by reference.

    On a little-endian processor, a 64-bit integer also serves as a shorter one or a character.
    """

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with builder.goto_entry_block():
            memory = builder.alloca(values[1].type)
        builder.store(values[1], memory)
        fields = [builder.gep(memory, [_I32(0), _I32(i)]) for i in range(len(args))]
        pointers = [
            builder.load(field) if isinstance(field_type, types.CPointer) else field
            for field, field_type in zip(fields, args, strict=True)
        ]
        routine = ir.FunctionType(ir.VoidType(), [each.type for each in pointers])
        builder.call(builder.inttoptr(values[0], routine.as_pointer()), pointers)

    return types.none(types.int64, args), lower_call


class Matrix(NamedTuple):
    """A matrix in row-major order, or the transpose of one."""

    data: Pointer
    row_count: int
    column_count: int
    pitch: int  # the distance between the rows as they are stored
    operation: int


@inline
def view_matrix(data: Pointer, row_count: int, column_count: int, pitch: int) -> Matrix:
    return Matrix(data, row_count, column_count, pitch, _PLAIN)


@inline
def transpose_matrix(matrix: Matrix) -> Matrix:
    """Return the transpose of a result of `view_matrix`."""
    return Matrix(matrix.data, matrix.column_count, matrix.row_count, matrix.pitch, _TRANSPOSED)


@inner
def add_product(routines: Pointer, factor: float, left: Matrix, right: Matrix, out: Matrix) -> None:
    """Add factor·left·right to `out`. In Fortran's order, that is the product of the transposes."""
    if out.row_count and out.column_count:
        _call_routine(
            routines[_MULTIPLY],
            (
                right.operation, left.operation, out.column_count, out.row_count, right.row_count,
                factor, right.data, right.pitch, left.data, left.pitch, 1.0, out.data, out.pitch,
            ),
        )  # fmt: skip


@inline
def diagonalise_symmetric(
    routines: Pointer, matrix: Pointer, size: int, eigenvalues: Pointer, workspace: Pointer
) -> None:
    """Overwrite the rows of `matrix` with its eigenvectors. `workspace` holds 3·`size` numbers."""
    _call_routine(
        routines[_DIAGONALISE],
        (_WITH_VECTORS, _UPPER, size, matrix, size, eigenvalues, workspace, 3 * size, 0),
    )


@inline
def sort_values(routines: Pointer, values: Pointer, size: int) -> None:
    _call_routine(routines[_SORT], (_INCREASING, size, values, 0))
