"""A solver for tiny systems inside compiled code, where LAPACK would take seconds to compile."""

from .jit import inner
from .lanes import Pointer


@inner
def solve_positive_definite(matrix: Pointer, vector: Pointer, size: int) -> None:
    """Replace `vector` by matrix⁻¹·vector, and overwrite the (size, size) `matrix`.

    Gauss-Jordan elimination needs no pivoting, because the matrix is positive definite.
    """
    for k in range(size):
        for a in range(size):
            if a != k:
                factor = matrix[a * size + k] / matrix[k * size + k]
                vector[a] -= factor * vector[k]
                for b in range(k + 1, size):
                    matrix[a * size + b] -= factor * matrix[k * size + b]
    for k in range(size):
        vector[k] /= matrix[k * size + k]
