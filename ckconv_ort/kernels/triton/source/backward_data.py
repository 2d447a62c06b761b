"""The input gradient, which is also the transposed convolution.

The pixels that are equal modulo the strides form a phase, and meet the same few taps.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add, store_result
from ckconv_ort.kernels.triton.source.indexing import inside, position_of, row_of, share, tile_of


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
def conv_backward_data(
    dy: tl.tensor,
    w: tl.tensor,
    epilogue: tl.tuple,
    scratch: tl.tensor,
    batch: tl.tensor,
    large: tl.tuple,
    small: tl.tuple,
    pads: tl.tuple,
    clamp: tl.tuple,
    splits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """An implicit GEMM: a phase's pixels by a group's C channels, reduced over taps and its K.

    Neighbouring programs take the phases of one tile, and the grid's y counts the splits.
    """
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
    windows = row_of(image, start, small, OP) * (OP.groups * OP.K) + group * OP.K
    column_mask = column < OP.C

    # A step stays within one tap, so the last of each may be part padding.
    STEPS_PER_TAP: tl.constexpr = (OP.K + OP.tile_depth - 1) // OP.tile_depth
    lane = tl.arange(0, OP.tile_depth)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(taps_d * taps_h * taps_w * STEPS_PER_TAP, tl.program_id(1), splits)
    for step in range(begin, end):
        k = step % STEPS_PER_TAP * OP.tile_depth + lane
        nth = step // STEPS_PER_TAP
        d = nth // (taps_h * taps_w) * OP.tap_steps[0]
        h = nth // taps_w % taps_h * OP.tap_steps[1]
        v = nth % taps_w * OP.tap_steps[2]
        offset = (
            -(d * OP.dilations[0] // OP.strides[0]),
            -(h * OP.dilations[1] // OP.strides[1]),
            -(v * OP.dilations[2] // OP.strides[2]),
        )
        dy_mask, w_mask = image < batch, column_mask
        for axis in tl.static_range(3 - OP.rank, 3):
            dy_mask &= inside(start[axis] + offset[axis], small[axis])
        if OP.K % OP.tile_depth != 0:
            dy_mask &= k[None, :] < OP.K
            w_mask &= k[:, None] < OP.K
        element = row_of(0, offset, small, OP) * (OP.groups * OP.K) + k[None, :]
        gradients = tl.load(dy + (windows + element), dy_mask, 0.0)
        tap = ((tap_d + d) * OP.filter[1] + tap_h + h) * OP.filter[2] + tap_w + v
        filters = ((group * OP.K + k[:, None]) * OP.taps + tap) * OP.C
        sums = multiply_add(gradients, tl.load(w + (filters + column), w_mask, 0.0), sums, OP)

    pixel = (
        position[0] * OP.strides[0] + first_d,
        position[1] * OP.strides[1] + first_h,
        position[2] * OP.strides[2] + first_w,
    )
    row_mask = (
        (image < batch) & (pixel[0] < large[0]) & (pixel[1] < large[1]) & (pixel[2] < large[2])
    )
    channel = group * OP.C + column
    result = row_of(image, pixel, large, OP) * (OP.groups * OP.C) + channel
    if splits == 1:
        store_result(sums, epilogue, clamp, result, channel, (row_mask, column_mask), OP)
    else:
        slab = tl.program_id(1).to(tl.int64) * batch * large[0] * large[1] * large[2]
        tl.store(scratch + slab * (OP.groups * OP.C) + result, sums, row_mask & column_mask)
