"""Depthwise convolutions: one input channel and K output channels a group.

The weights, and the partial sums of their gradient, have the taps before the channels.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import load_bias
from ckconv_ort.kernels.triton.source.indexing import (
    index,
    share,
    tap_offset,
    tile_of,
    window_start,
)
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.partials import store_partial
from ckconv_ort.kernels.triton.source.strips import (
    add_products,
    lanes_of,
    load_line,
    load_taps,
    repeated,
    store_strip,
    strip_of,
)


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
    image, position, channel = lanes_of(small, CHANNELS, OP)
    start = window_start(position, pads, OP)
    mask = (image < batch) & (channel < CHANNELS)
    await_inputs(OP)
    sums = repeated(load_bias(epilogue, channel, channel < CHANNELS, OP), OP)
    for tap in tl.range(0, OP.taps, OP.run_taps, loop_unroll_factor=OP.unroll):
        offset = tap_offset(tap, OP)
        pixel = start[0] + offset[0], start[1] + offset[1], start[2] + offset[2]
        values = load_line(x + channel // OP.K, image, pixel, large, mask, OP.reach, OP.groups, OP)
        weights = load_taps(w + channel, tap, channel < CHANNELS, OP)
        sums = add_products(sums, values, weights, None, OP)
    let_next_start(OP)
    store_strip(sums, (epilogue, clamp, batch), (image, position, channel), small, CHANNELS, OP)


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
    image, position, channel = lanes_of(large, OP.groups, OP)
    await_inputs(OP)
    sums = repeated(load_bias(epilogue, channel, channel < OP.groups, OP), OP)
    for copy in range(OP.K):
        k = channel * OP.K + copy
        for tap in tl.range(0, OP.taps, OP.run_taps, loop_unroll_factor=OP.unroll):
            offset = tap_offset(tap, OP)
            mask = (image < batch) & (channel < OP.groups)
            pixel: tl.tuple = ()
            for axis in tl.static_range(3):
                start = position[axis] + pads[axis] - offset[axis] - (axis == 2) * OP.strip_phase
                pixel += (start // OP.strides[axis],)
                mask &= pixel[axis] * OP.strides[axis] == start
            values = load_line(dy + k, image, pixel, small, mask, OP.reach, OP.groups * OP.K, OP)
            weights = load_taps(w + k, tap, channel < OP.groups, OP)
            sums = add_products(sums, values, weights, None, OP)
    let_next_start(OP)
    store_strip(sums, (epilogue, clamp, batch), (image, position, channel), large, OP.groups, OP)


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
    """A tile's columns are the channels of each run of taps. Its rows share the strips out."""
    CHANNELS: tl.constexpr = OP.groups * OP.K
    lane, _, column = tile_of(tl.program_id(0), 1, OP.result_size // OP.run_taps, OP)
    # The runs of a few channels are neighbours, which then share dY and X in the cache.
    RUNS: tl.constexpr = OP.taps // OP.run_taps
    tap = column // OP.run_channels % RUNS * OP.run_taps
    channel = column // (OP.run_channels * RUNS) * OP.run_channels + column % OP.run_channels
    column_mask, offset = column < OP.result_size // OP.run_taps, tap_offset(tap, OP)
    strips = batch * small[0] * small[1] * tl.cdiv(small[2], OP.tile_depth)
    begin, end = share(tl.cdiv(strips, OP.tile_rows), tl.program_id(1), splits)
    sums = repeated(tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32), OP)
    await_inputs(OP)
    let_next_start(OP)
    for step in tl.range(begin, end, loop_unroll_factor=OP.unroll):
        image, position = strip_of(index(step, OP) * OP.tile_rows + lane, small, OP)
        start, mask = window_start(position, pads, OP), (image < batch) & column_mask
        pixel = start[0] + offset[0], start[1] + offset[1], start[2] + offset[2]
        values = load_line(x + channel // OP.K, image, pixel, large, mask, OP.reach, OP.groups, OP)
        gradients = load_line(dy + channel, image, position, small, mask, OP.strip, CHANNELS, OP)
        sums = add_products(sums, values, gradients, small[2] - position[2], OP)
    for i in tl.static_range(OP.run_taps):
        total = tl.sum(sums[i], 0, keep_dims=True)
        store_partial(total, scratch, (tap + i) * CHANNELS + channel, column_mask, piece, OP)
