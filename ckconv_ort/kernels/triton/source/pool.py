"""Pooling."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.common import (
    pixel_index,
    row_tile,
    tap_offsets,
    window_origins,
    within,
)


@triton.jit
def pool(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    in_d: tl.tensor,
    in_h: tl.tensor,
    in_w: tl.tensor,
    out_d: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    pad_d: tl.tensor,
    pad_h: tl.tensor,
    pad_w: tl.tensor,
    CHANNELS: tl.constexpr,
    KIND: tl.constexpr,
    FILTER: tl.constexpr,
    STRIDES: tl.constexpr,
    DILATIONS: tl.constexpr,
    PADDED: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    TAPS: tl.constexpr = FILTER[0] * FILTER[1] * FILTER[2]
    NEUTRAL: tl.constexpr = float("-inf") if KIND == "max" else 0.0
    row, channel = row_tile(CHANNELS, TILE)
    sizes = (in_d, in_h, in_w)
    image, origin = window_origins(row, (out_d, out_h, out_w), (pad_d, pad_h, pad_w), STRIDES)
    windows = x + (pixel_index(image, origin, sizes) * CHANNELS + channel)
    result = tl.full((TILE[0], TILE[1]), NEUTRAL, tl.float32)
    count = tl.zeros((TILE[0], 1), tl.float32)
    for tap in range(TAPS):
        offset = tap_offsets(tap, FILTER, DILATIONS)
        inside = within(row < rows, origin, offset, sizes, PADDED)
        source = windows + pixel_index(0, offset, sizes) * CHANNELS
        values = tl.load(source, inside & (channel < CHANNELS), NEUTRAL).to(tl.float32)
        if KIND == "max":
            result = tl.maximum(result, values, propagate_nan=tl.PropagateNan.ALL)
        else:
            result += values
            count += 1.0 if KIND == "average_with_pads" else inside.to(tl.float32)
    if KIND != "max":
        result /= count
    tl.store(y + row * CHANNELS + channel, result, (row < rows) & (channel < CHANNELS))


@triton.jit
def global_average_pool(
    x: tl.tensor, y: tl.tensor, in_pixels: tl.tensor, CHANNELS: tl.constexpr, TILE: tl.constexpr
) -> None:
    """One program for each image and tile of channels."""
    image, channel = row_tile(CHANNELS, (1, TILE[1]))
    sums = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for start in range(0, in_pixels, TILE[0]):
        pixel = start + tl.arange(0, TILE[0])[:, None]
        source = x + (image * in_pixels + pixel) * CHANNELS + channel
        sums += tl.load(source, (pixel < in_pixels) & (channel < CHANNELS), 0.0).to(tl.float32)
    mean = tl.sum(sums, 0, keep_dims=True) / in_pixels
    tl.store(y + image * CHANNELS + channel, mean, channel < CHANNELS)
