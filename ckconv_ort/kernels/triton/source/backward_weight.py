"""The gradients that sum over the batch, as fp32 partial sums. The grid's y counts the splits."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add
from ckconv_ort.kernels.triton.source.indexing import (
    position_of,
    row_of,
    share,
    tap_offset,
    tile_of,
    window_start,
    within,
)
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.partials import store_partial
from ckconv_ort.kernels.triton.source.walking import in_ranges, joined, place_of, tap_ranges
from ckconv_ort.kernels.triton.source.windows import address, pixel_address


@triton.jit
def conv_backward_weight(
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
    """An implicit GEMM: a group's K channels by its taps and C, reduced over output pixels."""
    COLUMNS: tl.constexpr = OP.taps * OP.C
    k, group, column = tile_of(tl.program_id(0), OP.groups, COLUMNS, OP)
    channel = group * OP.K + k
    offset = tap_offset(column // OP.C, OP)
    shift = offset[0] - pads[0], offset[1] - pads[1], offset[2] - pads[2]
    element = group * OP.C + column % OP.C

    rows, lane = batch * small[0] * small[1] * small[2], tl.arange(0, OP.tile_depth)
    begin, end = share(tl.cdiv(rows, OP.tile_depth), tl.program_id(1), splits)
    run = place_of(begin * OP.tile_depth, large, small, OP)
    stride = place_of(tl.cast(OP.tile_depth, tl.int32), large, small, OP)
    lanes = place_of(lane[:, None], large, small, OP)
    ranges = tap_ranges(lanes, shift, large, small, OP)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    await_inputs(OP)
    let_next_start(OP)
    for step in range(begin, end):
        left, row = rows - step * OP.tile_depth, address(step, OP) * OP.tile_depth + lane
        dy_mask = (lane[None, :] < left) & (k < OP.K)
        gradients = tl.load(dy + (row[None, :] * (OP.groups * OP.K) + channel), dy_mask, 0.0)
        x_mask = (lane[:, None] < left) & (column < COLUMNS)
        if OP.has_vectors:
            x_mask = in_ranges(x_mask, run, ranges, small, OP)
            pixel = joined(run, lanes, large, small, OP)[3] + row_of(0, shift, large, OP)
            if OP.keeps_size:  # The rows of a lane then lie a constant apart.
                pixel = row[:, None] + pixel_address(0, shift, large, OP)
            run = joined(run, stride, large, small, OP)
        else:  # A lane has too many rows to keep the place of each.
            image, position = position_of(row[:, None], small, OP)
            start = window_start(position, pads, OP)
            x_mask = within(x_mask, start, offset, large, OP)
            pixel = row_of(image, start, large, OP) + row_of(0, offset, large, OP)
        patches = tl.load(x + (address(pixel, OP) * (OP.groups * OP.C) + element), x_mask, 0.0)
        sums = multiply_add(gradients, patches, sums, OP)

    mask = (k < OP.K) & (column < COLUMNS)
    if OP.merged > 1:  # Only the blocks on the diagonal are gradients.
        OWN_C: tl.constexpr = OP.C // OP.merged
        mask &= column % OP.C // OWN_C == k // (OP.K // OP.merged)
        column = column // OP.C * OWN_C + column % OWN_C
    store_partial(sums, scratch, channel * (COLUMNS // OP.merged) + column, mask, piece, OP)


@triton.jit
def bias_gradient(
    dy: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tensor,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    lane, _, channel = tile_of(tl.program_id(0), 1, OP.K, OP)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(tl.cdiv(rows, OP.tile_rows), tl.program_id(1), splits)
    await_inputs(OP)
    for step in range(begin, end):
        row = lane + step * OP.tile_rows
        sums += tl.load(dy + (row * OP.K + channel), (row < rows) & (channel < OP.K), 0.0)
    total = tl.sum(sums, 0, keep_dims=True)
    store_partial(total, scratch, channel, channel < OP.K, piece, OP)
