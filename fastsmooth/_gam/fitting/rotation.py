"""A correlated intercept and slope, as two independent variables along rotated axes.

Each level's pair has the precision matrix Rᵀ·diag(λ₁, λ₂)·R, where R turns by an angle α. So the
penalty is diagonal in rotated coordinates, and α is one more parameter of REML. A correlation of ±1
is an infinite λ at a finite α, and so no harder to estimate than a variance of zero.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from .block_kernels import apply_blocks
from .pair_kernels import ANGLE_UNIT

_MAX_LOOP_PRODUCTS = 120  # With more for each level, a call to BLAS for each is faster than a loop.


def multiply_blocks(blocks: Floats, values: Floats) -> Floats:
    """Return a block-diagonal matrix times a vector or a matrix.

    `blocks` has the shape (levels, k, k), or (k, k) if all levels have the same block.
    """
    size = blocks.shape[-1]
    if size == 1:
        return (values.T * blocks.ravel()).T
    width = math.prod(values.shape[1:])
    if size * size * width > _MAX_LOOP_PRODUCTS:
        return (blocks @ values.reshape(-1, size, width)).reshape(values.shape)
    blocks, out = np.ascontiguousarray(blocks).reshape(-1, size, size), np.empty(values.shape)
    shape = len(values), width
    apply_blocks(blocks, np.ascontiguousarray(values).reshape(shape), out.reshape(shape))
    return out


def multiply_block_rows(left: Floats, right: Floats, size: int) -> Floats:
    """Return the diagonal blocks of left·rightᵀ, with the shape (levels, size, size)."""
    if size == 1:
        return np.einsum("ij,ij->i", left, right)[:, None, None]
    shape = len(left) // size, size, left.shape[1]
    return left.reshape(shape) @ right.reshape(shape).mT


def transform_blocks(matrix: Floats, blocks: Floats) -> Floats:
    """Return matrix·B·matrixᵀ for each of the symmetric `blocks` B."""
    half = (blocks.reshape(-1, len(matrix)) @ matrix.T).reshape(blocks.shape)
    return (half.mT.reshape(-1, len(matrix)) @ matrix.T).reshape(blocks.shape)


class RepeatedBlock(NamedTuple):
    """A matrix that applies to each level of the random term whose parameters are `span`."""

    span: slice
    matrix: Floats


type Rotations = Sequence[RepeatedBlock]


def invert_rotations(rotations: Rotations) -> Rotations:
    return [RepeatedBlock(span, matrix.T) for span, matrix in rotations]


def rotate_rows(values: Floats, rotations: Rotations) -> Floats:
    """Rotate a vector or a matrix that has a row for each parameter, or for each dense one."""
    if rotations:
        values = values.copy()
    for span, matrix in rotations:
        values[span] = multiply_blocks(matrix, values[span])
    return values


def rotate_symmetric(
    dense: Floats, cross: Floats, blocks: Floats, rotations: Rotations
) -> tuple[Floats, Floats, Floats]:
    """Rotate both sides of the matrix [[dense, crossᵀ], [cross, diag(blocks)]]."""
    for rotation in rotations:
        if rotation.span.start < len(dense):
            dense = rotate_rows(rotate_rows(dense, [rotation]).T, [rotation])
            cross = rotate_rows(cross.T, [rotation]).T.copy()
        else:
            cross = multiply_blocks(rotation.matrix, cross)
            blocks = transform_blocks(rotation.matrix, blocks)
    return dense, cross, blocks


class CorrelatedPair(NamedTuple):
    """The first two parameters of each level of a random term."""

    span: slice  # of the term's parameters
    block_size: int  # the number of parameters of one level
    first_index: int  # of log λ₁ among REML's parameters; log λ₂ and the angle follow it

    @property
    def angle_index(self) -> int:
        return self.first_index + 2

    @property
    def lam_indices(self) -> slice:
        return slice(self.first_index, self.angle_index)

    def make_rotation(self, log_lam: Floats) -> RepeatedBlock:
        angle, matrix = ANGLE_UNIT * log_lam.item(self.angle_index), np.eye(self.block_size)
        matrix[0, 0] = matrix[1, 1] = math.cos(angle)
        matrix[0, 1], matrix[1, 0] = math.sin(angle), -math.sin(angle)
        return RepeatedBlock(self.span, matrix)

    def make_coupling(self, value: float) -> RepeatedBlock:
        """Return the symmetric matrix whose only non-zeros couple the two parameters."""
        matrix = np.zeros((self.block_size, self.block_size))
        matrix[0, 1] = matrix[1, 0] = value
        return RepeatedBlock(self.span, matrix)

    def select_pairs(self, vector: np.ndarray) -> np.ndarray:
        """Return the (levels, 2) entries of a vector over all parameters."""
        return vector[self.span].reshape(-1, self.block_size)[:, :2]
