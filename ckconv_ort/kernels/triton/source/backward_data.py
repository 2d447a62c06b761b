"""The input gradient, which is also the transposed convolution.

The pixels that are equal modulo the strides form a phase, and meet the same few taps.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import kept_apart, load_bias, multiply_add, no_sums
from ckconv_ort.kernels.triton.source.images import pixel_address, position_of, row_of
from ckconv_ort.kernels.triton.source.indexing import address, quotient, share, tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.partials import store_sums
from ckconv_ort.kernels.triton.source.windows import absent_taps, has_tap
from ckconv_ort.kernels.triton.source.zero_points import (
    corrected,
    less_weight_zero_points,
    load_correction,
    load_patches,
    load_zero_points,
    tap_class,
)


@triton.jit
def phase_taps(pixel: tl.tensor, pads: tl.tuple, AXIS: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    """The first tap that reaches a pixel on one axis, how many do, and the first's pixel in dy."""
    position = pixel + pads[AXIS]
    first = tl.cast(OP.filter[AXIS], tl.int32)
    for tap in tl.static_range(min(OP.filter[AXIS], OP.tap_steps[AXIS])):
        first = tl.where((position - tap * OP.dilations[AXIS]) % OP.strides[AXIS] == 0, tap, first)
    count = (OP.filter[AXIS] - first + OP.tap_steps[AXIS] - 1) // OP.tap_steps[AXIS]
    return first, count, (position - first * OP.dilations[AXIS]) // OP.strides[AXIS]


@triton.jit
def split_off(nth: tl.tensor, counts: tl.tuple, AXIS: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    """Divides by a phase's count of taps on an axis, which is one of two constants."""
    MOST: tl.constexpr = (OP.filter[AXIS] + OP.tap_steps[AXIS] - 1) // OP.tap_steps[AXIS]
    LEAST: tl.constexpr = max(OP.filter[AXIS] // OP.tap_steps[AXIS], 1)
    rest = tl.where(counts[AXIS] == MOST, quotient(nth, MOST, OP), quotient(nth, LEAST, OP))
    return rest, nth - rest * counts[AXIS]


@triton.jit
def backward_sums(operands: tl.tuple, only: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """`only` may name one of the merged groups, and the others' inputs then count as zero."""
    dy, w, zeros, starts, windows, group, column, firsts, counts, begin, end = operands
    # A step stays within one tap, so the last of each may be part padding.
    STEPS_PER_TAP: tl.constexpr = (OP.K + OP.tile_depth - 1) // OP.tile_depth
    OWN_C: tl.constexpr = OP.C // OP.merged
    OWN_K: tl.constexpr = OP.K // OP.merged
    lane = tl.arange(0, OP.tile_depth)
    c = column % OWN_C if OP.merged > 1 else column
    filters = address(group * OP.K + lane[:, None], OP) * (OP.taps * OWN_C) + c
    if OP.has_rounded_weights or OP.has_copied_filters:
        filters = address(group * OP.C + column, OP) * (OP.taps * OWN_K)
    sums = no_sums(OP)
    for step in tl.range(begin, end, num_stages=None if only is None else 1):
        number = quotient(step, STEPS_PER_TAP, OP)
        first_k = (step - number * STEPS_PER_TAP) * OP.tile_depth
        line, v = split_off(number, counts, 2, OP)
        d, h = split_off(line, counts, 1, OP)
        k, exists, w_mask = first_k + lane, True, column < OP.C
        if OP.K % OP.tile_depth != 0:
            exists, w_mask = k[None, :] < OP.K, w_mask & (k[:, None] < OP.K)
        dy_mask = has_tap(windows, (d, h, v), exists, OP.source_steps, OP)
        if OP.merged > 1:
            w_mask &= k[:, None] // OWN_K == column // OWN_C
        if only is not None:
            dy_mask &= k[None, :] // OWN_K == only
        offset = d * OP.source_steps[0], h * OP.source_steps[1], v * OP.source_steps[2]
        element = pixel_address(0, offset, windows[2], OP) * (OP.groups * OP.K) + k[None, :]
        gradients = load_patches(dy + (starts + element), dy_mask, zeros, OP)
        tap = (firsts[0] + d * OP.tap_steps[0]) * OP.filter[1] + firsts[1] + h * OP.tap_steps[1]
        tap = tap * OP.filter[2] + firsts[2] + v * OP.tap_steps[2]
        weight = address(first_k * OP.taps + tap, OP) * OWN_C
        if OP.has_rounded_weights or OP.has_copied_filters:
            weight = tap * OWN_K + (k % OWN_K if OP.merged > 1 else k)[:, None]
        weights = tl.load(w + (filters + weight), w_mask, 0.0)
        sums = multiply_add(gradients, weights, sums, OP)
        sums = less_weight_zero_points(gradients, w_mask, zeros, sums, OP)
    return sums


@triton.jit
def conv_backward_data(
    factors: tl.tuple,
    epilogue: tl.tuple,
    scratch: tl.tensor,
    geometry: tl.tuple,
    clamp: tl.tuple,
    splits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """An implicit GEMM: a phase's pixels by a group's C channels, reduced over taps and its K.

    Neighbouring programs take the phases of one tile, and the grid's y counts the splits.
    """
    dy, w = factors[0], factors[1]
    batch, large, small, pads = geometry
    PHASES: tl.constexpr = OP.strides[0] * OP.strides[1] * OP.strides[2]
    phase = tl.program_id(0) % PHASES
    first_d = phase // (OP.strides[1] * OP.strides[2])
    first_h, first_w = phase // OP.strides[2] % OP.strides[1], phase % OP.strides[2]
    tap_d, taps_d, source_d = phase_taps(first_d, pads, 0, OP)
    tap_h, taps_h, source_h = phase_taps(first_h, pads, 1, OP)
    tap_w, taps_w, source_w = phase_taps(first_w, pads, 2, OP)

    row, group, column = tile_of(tl.program_id(0) // PHASES, OP.groups, OP.C, OP)
    phase_sizes = (
        tl.cdiv(large[0], OP.strides[0]),
        tl.cdiv(large[1], OP.strides[1]),
        tl.cdiv(large[2], OP.strides[2]),
    )
    image, position = position_of(row, phase_sizes, OP)
    start = (position[0] + source_d, position[1] + source_h, position[2] + source_w)
    starts = pixel_address(image, start, small, OP) * (OP.groups * OP.K) + group * OP.K
    windows = absent_taps(image < batch, start, OP.source_steps, small, OP), start, small
    steps = taps_d * taps_h * taps_w * ((OP.K + OP.tile_depth - 1) // OP.tile_depth)
    begin, end = share(steps, tl.program_id(1), splits) if OP.is_split else (0, steps)

    await_inputs(OP)
    firsts, counts = (tap_d, tap_h, tap_w), (taps_d, taps_h, taps_w)
    channel, taps = group * OP.C + column, taps_d * taps_h * taps_w
    bias = load_bias(epilogue, channel, column < OP.C, OP)
    zeros = load_zero_points(factors, channel, column < OP.C, OP)
    place, is_met = (
        tap_class(firsts, OP) * (OP.groups * OP.C) + channel,
        (column < OP.C) & (taps > 0),
    )
    correction = load_correction(factors, zeros, place, is_met, taps * (OP.K // OP.merged), OP)
    operands = dy, w, zeros, starts, windows, group, column, firsts, counts, begin, end
    sums = kept_apart(backward_sums, operands, column // (OP.C // OP.merged), OP)
    sums = corrected(sums, correction, OP)
    let_next_start(OP)

    rows = batch * large[0] * large[1] * large[2]
    row_mask = row < rows
    if PHASES > 1:
        pixel = (
            position[0] * OP.strides[0] + first_d,
            position[1] * OP.strides[1] + first_h,
            position[2] * OP.strides[2] + first_w,
        )
        row, row_mask = row_of(image, pixel, large, OP), image < batch
        for axis in tl.static_range(3):
            row_mask &= pixel[axis] < large[axis]
    destination, masks = (epilogue, bias, clamp, scratch), (row_mask, column < OP.C)
    store_sums(sums, destination, row, rows, channel, masks, OP.groups * OP.C, OP)
