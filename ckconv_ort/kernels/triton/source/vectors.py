"""A dense tensor as a run of vectors, each of OP.tile_columns neighbours on its last axis.

Sizes and positions count vectors, so index arithmetic is done once for each of them.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index, quotient


@triton.jit
def vectors_of(program: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    return index(program, OP) * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None]


@triton.jit
def elements_of(tensor: tl.tensor, vector: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    return tensor + (vector * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, :])


@triton.jit
def unravel(flat: tl.tensor, inner_sizes: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """The position on each axis, given the sizes of all axes but the first."""
    position: tl.tuple = (flat,)
    for axis in tl.static_range(len(inner_sizes) - 1, -1, -1):
        outer = quotient(position[0], inner_sizes[axis], OP)
        position = (outer, position[0] - outer * inner_sizes[axis]) + position[1:]  # noqa: RUF005
    return position
