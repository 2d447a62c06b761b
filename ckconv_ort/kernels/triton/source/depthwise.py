"""Depthwise convolutions: one input channel and K output channels a group.

Neighbouring lanes work on neighbouring channels, so the tensors are read as they lie.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import store_result
from ckconv_ort.kernels.triton.source.indexing import (
    index,
    inside,
    position_of,
    row_of,
    share,
    tap_offset,
    tile_of,
    window_start,
    within,
)
from ckconv_ort.kernels.triton.source.partials import store_partial


@triton.jit
def depthwise_forward(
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
    CHANNELS: tl.constexpr = OP.groups * OP.K
    row, _, channel = tile_of(tl.program_id(0), 1, CHANNELS, OP)
    row_mask, channel_mask = row < batch * small[0] * small[1] * small[2], channel < CHANNELS
    image, position = position_of(row, small, OP)
    start = window_start(position, pads, OP)
    windows = row_of(image, start, large, OP) * OP.groups + channel // OP.K
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for tap in range(OP.taps):
        offset = tap_offset(tap, OP)
        mask = within(row_mask, start, offset, large, OP) & channel_mask
        values = tl.load(x + (windows + row_of(0, offset, large, OP) * OP.groups), mask, 0.0)
        weights = tl.load(w + (channel * OP.taps + tap), channel_mask)
        sums += values.to(tl.float32) * weights.to(tl.float32)
    result = row * CHANNELS + channel
    store_result(sums, epilogue, clamp, result, channel, (row_mask, channel_mask), OP)


@triton.jit
def depthwise_backward_data(
    dy: tl.tensor,
    w: tl.tensor,
    epilogue: tl.tuple,
    batch: tl.tensor,
    large: tl.tuple,
    small: tl.tuple,
    pads: tl.tuple,
    clamp: tl.tuple,
    OP: tl.constexpr,
) -> None:
    row, _, channel = tile_of(tl.program_id(0), 1, OP.groups, OP)
    image, position = position_of(row, large, OP)
    row_mask, channel_mask = image < batch, channel < OP.groups
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for tap in range(OP.taps):
        offset = tap_offset(tap, OP)
        source, mask = image, row_mask
        for axis in tl.static_range(3 - OP.rank, 3):
            start = position[axis] + pads[axis] - offset[axis]
            pixel = start // OP.strides[axis]
            mask &= (pixel * OP.strides[axis] == start) & inside(pixel, small[axis])
            source = source * small[axis] + pixel
        for copy in range(OP.K):
            k = channel * OP.K + copy
            values = tl.load(dy + (source * (OP.groups * OP.K) + k), mask & channel_mask, 0.0)
            weights = tl.load(w + (k * OP.taps + tap), channel_mask)
            sums += values.to(tl.float32) * weights.to(tl.float32)
    result = row * OP.groups + channel
    store_result(sums, epilogue, clamp, result, channel, (row_mask, channel_mask), OP)


@triton.jit
def depthwise_backward_weight(
    dy: tl.tensor,
    x: tl.tensor,
    scratch: tl.tensor,
    batch: tl.tensor,
    large: tl.tuple,
    small: tl.tuple,
    pads: tl.tuple,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """A program sums one tap of some channels over one split of the batch and image.

    The programs of the other taps run beside it, and find the same rows in the cache.
    """
    CHANNELS: tl.constexpr = OP.groups * OP.K
    lane, tap, channel = tile_of(tl.program_id(0), OP.taps, CHANNELS, OP)
    offset = tap_offset(tap, OP)
    element = row_of(0, offset, large, OP) * OP.groups + channel // OP.K
    rows = batch * small[0] * small[1] * small[2]
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(tl.cdiv(rows, OP.tile_rows), tl.program_id(1), splits)
    for step in range(begin, end):
        row = lane + index(step, OP) * OP.tile_rows
        image, position = position_of(row, small, OP)
        start = window_start(position, pads, OP)
        mask = (row < rows) & (channel < CHANNELS)
        gradients = tl.load(dy + (row * CHANNELS + channel), mask, 0.0)
        source = row_of(image, start, large, OP) * OP.groups + element
        values = tl.load(x + source, within(mask, start, offset, large, OP), 0.0)
        sums += gradients.to(tl.float32) * values.to(tl.float32)
    total = tl.sum(sums, 0, keep_dims=True)
    store_partial(total, scratch, channel * OP.taps + tap, channel < CHANNELS, piece, OP)
