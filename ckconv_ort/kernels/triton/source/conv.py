"""The forward convolution."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.common import (
    pixel_index,
    row_tile,
    store_epilogue,
    tap_offsets,
    window_origins,
    within,
)


@triton.jit
def conv_forward(
    x: tl.tensor,
    w: tl.tensor,
    b: tl.tensor,
    z: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    in_d: tl.tensor,
    in_h: tl.tensor,
    in_w: tl.tensor,
    out_d: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    pad_d: tl.tensor,
    pad_h: tl.tensor,
    pad_w: tl.tensor,
    clamp_min: tl.tensor,
    clamp_max: tl.tensor,
    GROUPS: tl.constexpr,
    C: tl.constexpr,
    K: tl.constexpr,
    FILTER: tl.constexpr,
    STRIDES: tl.constexpr,
    DILATIONS: tl.constexpr,
    PADDED: tl.constexpr,
    RESIDUAL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """An implicit GEMM: output pixels by a group's K channels, reduced over taps and its C."""
    DEPTH: tl.constexpr = FILTER[0] * FILTER[1] * FILTER[2] * C
    COLUMN_TILES: tl.constexpr = (K + TILE[1] - 1) // TILE[1]
    # Neighbouring programs share their input rows, which are then read from memory once.
    program = tl.program_id(0)
    column = program % COLUMN_TILES * TILE[1] + tl.arange(0, TILE[1])[None, :]
    group = program // COLUMN_TILES % GROUPS
    row = program // (COLUMN_TILES * GROUPS) * TILE[0] + tl.arange(0, TILE[0])[:, None]

    sizes = (in_d, in_h, in_w)
    image, origin = window_origins(row, (out_d, out_h, out_w), (pad_d, pad_h, pad_w), STRIDES)
    windows = x + (pixel_index(image, origin, sizes) * (GROUPS * C) + group * C)
    filters = w + (group * K + column) * DEPTH
    step = tl.arange(0, TILE[2])
    sums = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for start in range(0, DEPTH, TILE[2]):
        if C % TILE[2] == 0:  # The whole step lies in one tap.
            tap, channel = start // C, start % C + step[None, :]
        else:
            tap, channel = (start + step[None, :]) // C, (start + step[None, :]) % C
        offset = tap_offsets(tap, FILTER, DILATIONS)
        x_mask, w_mask = within(row < rows, origin, offset, sizes, PADDED), column < K
        if DEPTH % TILE[2] != 0:
            x_mask &= start + step[None, :] < DEPTH
            w_mask &= start + step[:, None] < DEPTH
        patch = tl.load(
            windows + (pixel_index(0, offset, sizes) * (GROUPS * C) + channel), x_mask, 0.0
        )
        weights = tl.load(filters + (start + step[:, None]), w_mask, 0.0)
        sums = tl.dot(patch, weights, sums, input_precision="ieee")

    clamp = (clamp_min, clamp_max)
    store_epilogue(
        sums,
        (b, z, y),
        clamp,
        row,
        group * K + column,
        row < rows,
        column < K,
        GROUPS * K,
        RESIDUAL,
    )


@triton.jit
def depthwise_forward(
    x: tl.tensor,
    w: tl.tensor,
    b: tl.tensor,
    z: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    in_d: tl.tensor,
    in_h: tl.tensor,
    in_w: tl.tensor,
    out_d: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    pad_d: tl.tensor,
    pad_h: tl.tensor,
    pad_w: tl.tensor,
    clamp_min: tl.tensor,
    clamp_max: tl.tensor,
    GROUPS: tl.constexpr,
    K: tl.constexpr,
    FILTER: tl.constexpr,
    STRIDES: tl.constexpr,
    DILATIONS: tl.constexpr,
    PADDED: tl.constexpr,
    RESIDUAL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One input channel and K output channels a group, with neighbouring lanes on channels."""
    TAPS: tl.constexpr = FILTER[0] * FILTER[1] * FILTER[2]
    row, channel = row_tile(GROUPS * K, TILE)
    channel_mask = channel < GROUPS * K
    sizes = (in_d, in_h, in_w)
    image, origin = window_origins(row, (out_d, out_h, out_w), (pad_d, pad_h, pad_w), STRIDES)
    windows = x + (pixel_index(image, origin, sizes) * GROUPS + channel // K)
    sums = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for tap in range(TAPS):
        offset = tap_offsets(tap, FILTER, DILATIONS)
        mask = within(row < rows, origin, offset, sizes, PADDED) & channel_mask
        values = tl.load(windows + pixel_index(0, offset, sizes) * GROUPS, mask, 0.0)
        weights = tl.load(w + channel * TAPS + tap, channel_mask)
        sums += values.to(tl.float32) * weights.to(tl.float32)

    clamp = (clamp_min, clamp_max)
    store_epilogue(
        sums, (b, z, y), clamp, row, channel, row < rows, channel_mask, GROUPS * K, RESIDUAL
    )
