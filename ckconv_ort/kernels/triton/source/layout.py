"""The change between channels-first and channels-last."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.common import row_tile


@triton.jit
def change_layout(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    in_pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    TO_CHANNELS_LAST: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row, channel = row_tile(CHANNELS, TILE)
    mask = (row < rows) & (channel < CHANNELS)
    first = (row // in_pixels * CHANNELS + channel) * in_pixels + row % in_pixels
    last = row * CHANNELS + channel
    values = tl.load(x + (first if TO_CHANNELS_LAST else last), mask).to(tl.float32)
    tl.store(y + (last if TO_CHANNELS_LAST else first), values, mask)
