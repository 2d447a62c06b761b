"""The gradients that sum over the batch, as fp32 partial sums. The grid's y counts the splits."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add
from ckconv_ort.kernels.triton.source.indexing import (
    index,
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
    element = row_of(0, offset, large, OP) * (OP.groups * OP.C) + group * OP.C + column % OP.C

    rows = batch * small[0] * small[1] * small[2]
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(tl.cdiv(rows, OP.tile_depth), tl.program_id(1), splits)
    for step in range(begin, end):
        row = index(step, OP) * OP.tile_depth + tl.arange(0, OP.tile_depth)
        dy_mask = (row[None, :] < rows) & (k < OP.K)
        gradients = tl.load(dy + (row[None, :] * (OP.groups * OP.K) + channel), dy_mask, 0.0)
        image, position = position_of(row[:, None], small, OP)
        start = window_start(position, pads, OP)
        x_mask = within((row[:, None] < rows) & (column < COLUMNS), start, offset, large, OP)
        windows = row_of(image, start, large, OP) * (OP.groups * OP.C)
        sums = multiply_add(gradients, tl.load(x + (windows + element), x_mask, 0.0), sums, OP)

    mask = (k < OP.K) & (column < COLUMNS)
    store_partial(sums, scratch, channel * COLUMNS + column, mask, piece, OP)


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
    for step in range(begin, end):
        row = lane + step * OP.tile_rows
        sums += tl.load(dy + (row * OP.K + channel), (row < rows) & (channel < OP.K), 0.0)
    store_partial(tl.sum(sums, 0, keep_dims=True), scratch, channel, channel < OP.K, piece, OP)
