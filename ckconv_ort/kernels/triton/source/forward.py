"""The forward convolution."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add, store_result
from ckconv_ort.kernels.triton.source.indexing import (
    position_of,
    row_of,
    tap_offset,
    tile_of,
    window_start,
    within,
)


@triton.jit
def conv_forward(
    x: tl.tensor,
    w: tl.tensor,
    epilogue: tl.tuple,
    batch: tl.tensor,
    large: tl.tuple,
    small: tl.tuple,
    pads: tl.tuple,
    clamp: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """An implicit GEMM: output pixels by a group's K channels, reduced over taps and its C."""
    DEPTH: tl.constexpr = OP.taps * OP.C
    row, group, column = tile_of(tl.program_id(0), OP.groups, OP.K, OP)
    row_mask, column_mask = row < batch * small[0] * small[1] * small[2], column < OP.K
    image, position = position_of(row, small, OP)
    start = window_start(position, pads, OP)
    windows = row_of(image, start, large, OP) * (OP.groups * OP.C) + group * OP.C
    channel = group * OP.K + column

    lane = tl.arange(0, OP.tile_depth)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for step in range((DEPTH + OP.tile_depth - 1) // OP.tile_depth):
        k = step * OP.tile_depth + lane
        if OP.C % OP.tile_depth == 0:  # The whole step lies in one tap.
            tap = step // (OP.C // OP.tile_depth)
            c = step % (OP.C // OP.tile_depth) * OP.tile_depth + lane[None, :]
        else:
            tap, c = k[None, :] // OP.C, k[None, :] % OP.C
        offset = tap_offset(tap, OP)
        x_mask, w_mask = within(row_mask, start, offset, large, OP), column_mask
        if DEPTH % OP.tile_depth != 0:
            x_mask &= k[None, :] < DEPTH
            w_mask &= k[:, None] < DEPTH
        element = row_of(0, offset, large, OP) * (OP.groups * OP.C) + c
        patches = tl.load(x + (windows + element), x_mask, 0.0)
        weights = tl.load(w + (channel * DEPTH + k[:, None]), w_mask, 0.0)
        sums = multiply_add(patches, weights, sums, OP)

    result = row * (OP.groups * OP.K) + channel
    store_result(sums, epilogue, clamp, result, channel, (row_mask, column_mask), OP)
