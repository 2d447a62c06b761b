"""The change between channels-first and channels-last."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs


@triton.jit
def change_layout(
    x: tl.tensor, y: tl.tensor, rows: tl.tensor, in_pixels: tl.tensor, OP: tl.constexpr
) -> None:
    await_inputs(OP)
    row, _, channel = tile_of(tl.program_id(0), 1, OP.C, OP)
    mask = (row < rows) & (channel < OP.C)
    first = (row // in_pixels * OP.C + channel) * in_pixels + row % in_pixels
    last = row * OP.C + channel
    values = tl.load(x + (first if OP.to_channels_last else last), mask).to(tl.float32)
    tl.store(y + (last if OP.to_channels_last else first), values, mask)
