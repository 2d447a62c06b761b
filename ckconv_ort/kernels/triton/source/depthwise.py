"""Depthwise convolutions: one input channel and K output channels a group.

The weights, and the partial sums of their gradient, have the taps before the channels.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import load_bias
from ckconv_ort.kernels.triton.source.images import tap_offset
from ckconv_ort.kernels.triton.source.indexing import index, program_by_cache
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.partials import store_partial
from ckconv_ort.kernels.triton.source.strips import (
    add_products,
    first_sums,
    lanes_of,
    load_pixels,
    load_taps,
    stacked,
    store_strip,
    strip_of,
)
from ckconv_ort.kernels.triton.source.windows import window_start
from ckconv_ort.kernels.triton.source.zero_points import load_zero_points

_TAPS_ADDED_AT_ONCE = tl.constexpr(8)


@triton.jit
def depthwise_forward(
    factors: tl.tuple, epilogue: tl.tuple, geometry: tl.tuple, clamp: tl.tuple, OP: tl.constexpr
) -> None:
    x, w = factors[0], factors[1]
    batch, large, small, pads = geometry
    CHANNELS: tl.constexpr = OP.groups * OP.K
    image, position, channel = lanes_of(small, CHANNELS, OP)
    start = window_start(position, pads, OP)
    mask = (image < batch) & (channel < CHANNELS)
    await_inputs(OP)
    bias = load_bias(epilogue, channel, channel < CHANNELS, OP)
    xz, wz, _ = load_zero_points(factors, channel, channel < CHANNELS, OP)
    sums = first_sums(bias, OP)
    for tap in tl.range(0, OP.taps, OP.run_taps, loop_unroll_factor=OP.unroll):
        offset = tap_offset(tap, OP)
        pixel = start[0] + offset[0], start[1] + offset[1], start[2] + offset[2]
        source = x + channel // OP.K
        values = load_pixels(source, image, pixel, large, mask, OP.reach, OP.groups, OP, xz)
        weights = load_taps(w + channel, tap, channel < CHANNELS, wz, OP)
        sums = add_products(sums, values, weights, None, OP)
    let_next_start(OP)
    destination = epilogue, bias, clamp, batch
    store_strip(sums, destination, (image, position, channel), small, CHANNELS, OP)


@triton.jit
def depthwise_backward_data(
    factors: tl.tuple, epilogue: tl.tuple, geometry: tl.tuple, clamp: tl.tuple, OP: tl.constexpr
) -> None:
    dy, w = factors[0], factors[1]
    batch, large, small, pads = geometry
    image, position, channel = lanes_of(large, OP.groups, OP)
    await_inputs(OP)
    bias = load_bias(epilogue, channel, channel < OP.groups, OP)
    xz, wz, _ = load_zero_points(factors, channel, channel < OP.groups, OP)
    sums = first_sums(bias, OP)
    for copy in range(OP.K):
        k = channel * OP.K + copy
        for tap in tl.range(0, OP.taps, OP.run_taps, loop_unroll_factor=OP.unroll):
            offset = tap_offset(tap, OP)
            mask = (image < batch) & (channel < OP.groups)
            pixel: tl.tuple = ()
            for axis in tl.static_range(3):
                start = position[axis] + pads[axis] - offset[axis] - OP.strip_phases[axis]
                pixel += (start // OP.strides[axis],)
                mask &= pixel[axis] * OP.strides[axis] == start
            values = load_pixels(
                dy + k, image, pixel, small, mask, OP.reach, OP.groups * OP.K, OP, xz
            )
            weights = load_taps(w + k, tap, channel < OP.groups, wz, OP)
            sums = add_products(sums, values, weights, None, OP)
    let_next_start(OP)
    destination = epilogue, bias, clamp, batch
    store_strip(sums, destination, (image, position, channel), large, OP.groups, OP)


@triton.jit
def depthwise_backward_weight(
    factors: tl.tuple,
    scratch: tl.tensor,
    geometry: tl.tuple,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """A tile's rows share the strips out. Its columns are the channels of each run of taps, and
    go on into the next split, so that no lane is idle.
    """
    dy, x = factors
    batch, large, small, pads = geometry
    CHANNELS: tl.constexpr = OP.groups * OP.K
    RUNS: tl.constexpr = OP.taps // OP.run_taps
    lane = tl.arange(0, OP.tile_rows)[:, None]
    column = (
        index(program_by_cache(OP), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, :]
    )
    split, channel, tap = column // (RUNS * CHANNELS), column % CHANNELS, 0
    if RUNS > 1:  # The runs of a few channels are neighbours, which share dY and X in the cache.
        tap = column // OP.run_channels % RUNS * OP.run_taps
        vector = column // (OP.run_channels * RUNS) % (CHANNELS // OP.run_channels)
        channel = vector * OP.run_channels + column % OP.run_channels
    column_mask, offset = split < splits, tap_offset(tap, OP)
    bands = batch * small[0] * tl.cdiv(small[1], OP.strip_lines)
    strips = bands * tl.cdiv(small[2], OP.tile_depth)
    steps = tl.cdiv(tl.cdiv(strips, OP.tile_rows), splits)
    sums = (tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32),) * len(OP.terms)
    await_inputs(OP)
    let_next_start(OP)
    for step in tl.range(0, steps, loop_unroll_factor=OP.unroll):
        image, position = strip_of((step * splits + split) * OP.tile_rows + lane, small, OP)
        start, mask = window_start(position, pads, OP), (image < batch) & column_mask
        pixel = start[0] + offset[0], start[1] + offset[1], start[2] + offset[2]
        source = x + channel // OP.K  # It leaves the cache first: the data gradient reads dY too.
        values = load_pixels(
            source, image, pixel, large, mask, OP.reach, OP.groups, OP, LEAVES_FIRST=True
        )
        gradients = load_pixels(dy + channel, image, position, small, mask, OP.strip, CHANNELS, OP)
        room = small[1] - position[1], small[2] - position[2]
        sums = add_products(sums, values, gradients, room, OP)
    # The rows are added up for several taps at a time, as each time waits at several barriers.
    for first in tl.static_range(0, OP.run_taps, _TAPS_ADDED_AT_ONCE):
        results = scratch, split, tap * CHANNELS + channel, column_mask, piece
        store_taps(sums, results, first, OP)


@triton.jit
def store_taps(sums: tl.tuple, results: tl.tuple, FIRST: tl.constexpr, OP: tl.constexpr) -> None:
    scratch, split, offset, mask, piece = results
    COUNT: tl.constexpr = triton.next_power_of_2(min(OP.run_taps - FIRST, _TAPS_ADDED_AT_ONCE))
    totals = tl.sum(stacked(sums, FIRST, 1, COUNT), 0, keep_dims=True)
    tap = FIRST + tl.arange(0, COUNT)[None, None, :]
    offset = offset[:, :, None] + tap * (OP.groups * OP.K)
    mask = mask[:, :, None] & (tap < OP.run_taps)
    store_partial(totals, scratch, split[:, :, None], offset, mask, piece, OP)
