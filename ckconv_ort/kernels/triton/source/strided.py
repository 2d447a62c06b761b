"""The depthwise weight gradient of tensors that are read as they lie."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import position_of, tap_offset
from ckconv_ort.kernels.triton.source.indexing import index, share, tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.partials import store_partial
from ckconv_ort.kernels.triton.source.windows import window_start, within


@triton.jit
def offset_of(
    image: tl.tensor, pixel: tl.tuple, channel: tl.tensor, strides: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    """`channel` counts those of dY. X has a stride of zero within a group."""
    offset = index(image, OP) * strides[0]
    for axis in tl.static_range(3 - OP.rank, 3):
        offset += index(pixel[axis], OP) * strides[1 + axis]
    return offset + (channel // OP.K * strides[4] + channel % OP.K * strides[5])


@triton.jit
def strided_depthwise_backward_weight(
    factors: tl.tuple,
    scratch: tl.tensor,
    geometry: tl.tuple,
    dy_strides: tl.tuple,
    x_strides: tl.tuple,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """A program sums one tap of some channels over one split of the batch and image."""
    dy, x = factors
    batch, large, small, pads = geometry
    await_inputs(OP)
    CHANNELS: tl.constexpr = OP.groups * OP.K
    lane, tap, channel = tile_of(tl.program_id(0), OP.taps, CHANNELS, OP)
    offset = tap_offset(tap, OP)
    rows = batch * small[0] * small[1] * small[2]
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(tl.cdiv(rows, OP.tile_rows), tl.program_id(1), splits)
    for step in range(begin, end):
        row = lane + index(step, OP) * OP.tile_rows
        image, position = position_of(row, small, OP)
        start = window_start(position, pads, OP)
        mask = (row < rows) & (channel < CHANNELS)
        gradients = tl.load(dy + offset_of(image, position, channel, dy_strides, OP), mask, 0.0)
        pixel = start[0] + offset[0], start[1] + offset[1], start[2] + offset[2]
        source = offset_of(image, pixel, channel, x_strides, OP)
        values = tl.load(x + source, within(mask, start, offset, large, OP), 0.0)
        sums += gradients.to(tl.float32) * values.to(tl.float32)
    total = tl.sum(sums, 0, keep_dims=True)
    result = channel * OP.taps + tap
    store_partial(total, scratch, tl.program_id(1), result, channel < CHANNELS, piece, OP)
