"""Local response normalization."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs


@triton.jit
def normalize(
    x: tl.tensor,
    y: tl.tensor,
    pixels: tl.tensor,
    REACH: tl.constexpr,
    BIAS: tl.constexpr,
    GAIN: tl.constexpr,
    BETA: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """Each value over (BIAS + GAIN * the sum of the squares within REACH channels) ** BETA."""
    await_inputs(OP)
    pixel, _, channel = tile_of(tl.program_id(0), 1, OP.C, OP)
    offset, mask = pixel * OP.C + channel, (pixel < pixels) & (channel < OP.C)
    squares = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for tap in tl.range(2 * REACH + 1, loop_unroll_factor=min(2 * REACH + 1, 5)):
        other = channel + (tap - REACH)
        present = mask & (other >= 0) & (other < OP.C)
        values = tl.load(x + (offset + (tap - REACH)), present, 0.0).to(tl.float32)
        squares += values * values
    factor = tl.exp2(-BETA * tl.log2(BIAS + GAIN * squares))
    tl.store(y + offset, tl.load(x + offset, mask).to(tl.float32) * factor, mask)
