"""A quadratic deviance and its penalised inverse, with one random term eliminated.

The parameters of the largest random term come last, in a block of k for each level: 1 for an
intercept, 2 with a slope, and more for a curve. No row has two levels, so their part of the Hessian
H is block-diagonal, and a Schur complement eliminates it. The other p parameters form the dense
block. Time and memory are linear in the number of levels. `block_kernels.py` has the loops.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..._runtime.lanes import WIDTH
from ..._runtime.lapack import load_routines
from . import reml_kernels
from .block_kernels import TILE_LEVELS, Levels
from .dense_kernels import transform_symmetric
from .rotation import (
    CorrelatedPair,
    RepeatedBlock,
    Rotations,
    invert_rotations,
    multiply_block_rows,
    multiply_blocks,
    rotate_rows,
    rotate_symmetric,
)


class Quadratic(NamedTuple):
    """The deviance near β₀ = `centre`. G is [[gram, crossᵀ], [cross, diag(blocks)]]."""

    centre: Floats
    deviance: float  # D₀
    score: Floats  # g
    gram: Floats
    cross: Floats  # of shape (eliminated parameters, dense parameters)
    blocks: Floats  # of shape (eliminated levels, k, k)
    log_det_gradient: Floats | None = None  # c, the gradient of log|H| in β
    gram_errors: Floats | float = 0.0  # bounds on the rounding errors in the diagonal of `gram`

    def compute_quadratic_form(self, step: Floats) -> float:
        """Return δᵀGδ."""
        dense, levels = step[: len(self.gram)], step[len(self.gram) :]
        result = dense.dot(self.gram).dot(dense)
        if len(levels):
            result += levels @ (2 * (self.cross @ dense) + multiply_blocks(self.blocks, levels))
        return float(result)

    def compute_deviance(self, step: Floats) -> float:
        """Return the deviance at β₀ + `step`."""
        linear_part = self.deviance - 2 * float(self.score.dot(step))
        return max(linear_part + self.compute_quadratic_form(step), 0.0)


class PenaltyProducts(NamedTuple):
    """Products of V = H⁻¹ with some penalty matrices Sⱼ."""

    sandwich_diagonals: Floats  # Column j is diag(V·Sⱼ·V), for the dense parameters.
    traces: Floats  # tr(V·Sⱼ·V·Sₖ)


@dataclass(eq=False)
class Inverse:
    """V = H⁻¹ = [[dense, −dense·Eᵀ], [−E·dense, diag(block_inverse) + E·dense·Eᵀ]].

    This is V after the `rotations`, which make the penalty diagonal. Only `multiply` and
    `pack_for_kernels` are for the design's own coordinates.
    """

    dense: Floats  # the inverse of the Schur complement
    elimination: Floats  # E = diag(block_inverse)·cross
    block_inverse: Floats  # the inverses of the diagonal blocks of H
    rotations: Rotations = ()

    @property
    def block_size(self) -> int:
        return self.block_inverse.shape[-1] if len(self.block_inverse) else 1

    @cached_property
    def level_blocks(self) -> Floats:
        """The diagonal block of V for each eliminated level."""
        product = self.elimination @ self.dense
        return self.block_inverse + multiply_block_rows(product, self.elimination, self.block_size)

    def multiply_vectors(self, vectors: Floats) -> Floats:
        """Return H⁻¹ times a vector or a matrix."""
        if not self.rotations:
            return self.multiply_rotated(vectors)
        product = self.multiply_rotated(rotate_rows(vectors, self.rotations))
        return rotate_rows(product, invert_rotations(self.rotations))

    def multiply_rotated(self, vectors: Floats) -> Floats:
        """Return V times a vector or a matrix."""
        if not len(self.block_inverse):
            return self.dense.dot(vectors)
        top, bottom = vectors[: len(self.dense)], vectors[len(self.dense) :]
        top = self.dense @ (top - self.elimination.T @ bottom)
        bottom = multiply_blocks(self.block_inverse, bottom) - self.elimination @ top
        return np.concatenate([top, bottom])

    def compute_diagonal(self) -> Floats:
        if not len(self.block_inverse):
            return self.dense.diagonal().copy()
        return np.append(self.dense.diagonal(), self.level_blocks.diagonal(axis1=1, axis2=2))

    def sum_pair_blocks(self, pair: CorrelatedPair) -> Floats:
        """Return the sum over the levels of the pair's 2 × 2 diagonal blocks of V."""
        if pair.span.start >= len(self.dense):
            return self.level_blocks[:, :2, :2].sum(axis=0)
        indices = pair.select_pairs(np.arange(len(self.dense)))
        return self.dense[indices[:, :, None], indices[:, None]].sum(axis=0)

    def multiply_penalties(
        self, diagonals: Floats, couplings: Mapping[int, RepeatedBlock]
    ) -> PenaltyProducts:
        """Sⱼ is `couplings[j]`, or else the diagonal matrix of column j of `diagonals`."""
        pairs = [
            CorrelatedPair(span, len(matrix), j - 2) for j, (span, matrix) in couplings.items()
        ]
        dense, elimination, blocks = (
            np.ascontiguousarray(part)
            for part in (self.dense, self.elimination, self.block_inverse)
        )
        levels = allocate_levels(elimination, blocks, diagonals, pairs)
        levels = levels._replace(elimination=elimination, block_inverse=blocks)
        for j, (_, matrix) in couplings.items():
            levels.couplings[j] = matrix[0, 1]
        count = diagonals.shape[1]
        sandwiches, traces = np.empty((count, len(dense))), np.empty((count, count))
        reml_kernels.multiply_penalties(levels, dense, diagonals.T.copy(), sandwiches, traces)
        return PenaltyProducts(sandwiches.T, traces)

    def pack_for_kernels(self, transform: Floats) -> Floats:
        """Return T·H⁻¹·Tᵀ for T = `transform`, in the layout of `basis.kernels`."""
        size, has_levels = len(transform), len(self.block_inverse)
        blocks = self.level_blocks if has_levels else self.block_inverse
        dense, elimination, blocks = rotate_symmetric(
            self.dense, self.elimination, blocks, invert_rotations(self.rotations)
        )
        packed = np.zeros((size + len(elimination), size + self.block_size))
        write_transformed(transform.T, dense, 0.5, packed)
        if has_levels:
            np.matmul(elimination, -dense @ transform.T, out=packed[size:, :size])
            packed[size:, size:] = blocks.reshape(-1, self.block_size)
        return packed


def write_transformed(transform: Floats, half: Floats, factor: float, out: Floats) -> None:
    """Write factor·Tᵀ(M + Mᵀ)T, as `dense_kernels.transform_symmetric` describes."""
    transform, half = np.ascontiguousarray(transform), np.ascontiguousarray(half)
    workspace = np.zeros(transform.size + transform.shape[1] ** 2)
    transform_symmetric(load_routines(), transform, half, factor, out, workspace)


def allocate_levels(
    cross: Floats, blocks: Floats, penalties: Floats, pairs: Sequence[CorrelatedPair]
) -> Levels:
    """Return the kernels' arrays. The rotations of `pairs` will overwrite `cross` and `blocks`.

    A penalty applies either to dense parameters, or alike to every eliminated level.
    """
    size, block_size, (total, count) = cross.shape[1], blocks.shape[1], penalties.shape
    rows, columns = (each.tolist() for each in penalties[size : size + block_size].nonzero())
    entries = [
        (j, size + a, size + a, total, block_size) for a, j in zip(rows, columns, strict=True)
    ]
    spans = [(p.span.start, p.span.stop, p.block_size, p.angle_index) for p in pairs]
    for start, stop, stride, j in spans:
        entries += [(j, start, start + 1, stop, stride), (j, start + 1, start, stop, stride)]
    general = sorted({j for j, *_ in entries})
    return Levels(
        routines=load_routines(),
        cross=cross,
        blocks=blocks,
        elimination=np.empty(cross.shape),
        block_inverse=np.empty(blocks.shape),
        level_blocks=np.empty(blocks.shape),
        reduction=np.empty((size, size)),
        log_det=np.empty(1),
        eliminated_log_lam=np.full(count, np.nan),
        loadings=np.empty((min(len(cross), TILE_LEVELS * block_size), size)),
        identity=np.eye(block_size),
        factor=np.empty(block_size * (block_size + WIDTH)),
        general=np.array(general, np.int64),
        products=np.empty((len(general), size, size)),
        entries=np.array([(general.index(j), *rest) for j, *rest in entries], np.int64).reshape(
            -1, 5
        ),
        pairs=np.array(spans, np.int64).reshape(-1, 4),
        angles=np.zeros(count),
        couplings=np.zeros(count),
    )
