"""Pooling."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import position_of, row_of, tap_offset
from ckconv_ort.kernels.triton.source.indexing import program_by_cache, tile_of
from ckconv_ort.kernels.triton.source.operators import divide
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.requantizing import requantized, x_zero_of
from ckconv_ort.kernels.triton.source.windows import window_start, within


@triton.jit
def pool(x: tl.tensor, y: tl.tensor, geometry: tl.tuple, OP: tl.constexpr) -> None:
    batch, large, small, pads = geometry
    await_inputs(OP)
    NEUTRAL: tl.constexpr = float("-inf") if OP.pool_kind == "max" else 0.0
    row, _, channel = tile_of(program_by_cache(OP), 1, OP.C, OP)
    image, position = position_of(row, small, OP)
    start = window_start(position, pads, OP)
    windows = row_of(image, start, large, OP) * OP.C + channel
    result = tl.full((OP.tile_rows, OP.tile_columns), NEUTRAL, tl.float32)
    count = tl.zeros((OP.tile_rows, 1), tl.float32)
    for tap in tl.range(OP.taps, loop_unroll_factor=min(OP.taps, 9)):
        offset = tap_offset(tap, OP)
        present = within(image < batch, start, offset, large, OP)
        source = x + (windows + row_of(0, offset, large, OP) * OP.C)
        values = tl.load(source, present & (channel < OP.C), NEUTRAL).to(tl.float32)
        if OP.pool_kind == "max":
            result = tl.maximum(result, values, propagate_nan=tl.PropagateNan.ALL)
        else:
            result += values
            count += 1.0 if OP.pool_kind == "average_with_pads" else present.to(tl.float32)
    if OP.pool_kind != "max":
        result = divide(result, count)
    tl.store(y + (row * OP.C + channel), result, (image < batch) & (channel < OP.C))


@triton.jit
def pool_bytes(
    x: tl.tensor, y: tl.tensor, geometry: tl.tuple, requantizations: tl.tuple, OP: tl.constexpr
) -> None:
    """In integers, to which the padding adds nothing, and in which it never wins."""
    batch, large, small, pads = geometry
    await_inputs(OP)
    row, _, channel = tile_of(program_by_cache(OP), 1, OP.C, OP)
    image, position = position_of(row, small, OP)
    start = window_start(position, pads, OP)
    windows = row_of(image, start, large, OP) * OP.C + channel
    result = tl.zeros((OP.tile_rows, OP.tile_columns), tl.int32)
    inside = tl.zeros((OP.tile_rows, 1), tl.int32)
    for tap in tl.range(OP.taps, loop_unroll_factor=min(OP.taps, 9)):
        offset = tap_offset(tap, OP)
        present = within(image < batch, start, offset, large, OP)
        source = x + (windows + row_of(0, offset, large, OP) * OP.C)
        values = tl.load(source, present & (channel < OP.C), 0).to(tl.int32)
        result = tl.maximum(result, values) if OP.pool_kind == "max" else result + values
        inside += present.to(tl.int32)
    if OP.pool_kind != "max":
        centred = result - inside * x_zero_of(requantizations[0]).to(tl.int32)
        count = OP.taps if OP.pool_kind == "average_with_pads" else inside
        result = requantized(divide(centred.to(tl.float32), count), requantizations[0])
    tl.store(y + (row * OP.C + channel), result, (image < batch) & (channel < OP.C))
