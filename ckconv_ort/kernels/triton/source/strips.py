"""A depthwise lane's strip of OP.tile_depth neighbouring pixels, as a tuple of values.

It meets the filter one run of taps at a time, so that each value it loads serves several products.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import store_result
from ckconv_ort.kernels.triton.source.indexing import (
    index,
    inside,
    position_of,
    row_of,
)


@triton.jit
def strip_of(number: tl.tensor, sizes: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Its image and first pixel. Neighbours lie above each other, and share lines in the cache."""
    strips = tl.cdiv(sizes[2], OP.tile_depth)
    STRIP: tl.constexpr = 2 if OP.rank == 1 else 1
    order = (sizes[0], sizes[1], strips) if OP.rank == 1 else (sizes[0], strips, sizes[1])
    image, place = position_of(number, order, OP)
    return image, (place[0], place[3 - STRIP], place[STRIP] * OP.tile_depth)


@triton.jit
def load_line(
    tensor: tl.tensor,
    image: tl.tensor,
    pixel: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    OFFSETS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OP: tl.constexpr,
) -> tl.tuple:
    """The pixels that lie OFFSETS to the right of `pixel`, which are zero outside the image."""
    for axis in tl.static_range(3 - OP.rank, 2):
        mask &= inside(pixel[axis], sizes[axis])
    line = row_of(image, (pixel[0], pixel[1], 0), sizes, OP) * CHANNELS
    first = tensor + pixel[2].to(tl.int64) * CHANNELS + line
    values: tl.tuple = ()
    for i in tl.static_range(len(OFFSETS)):
        present = mask & inside(pixel[2] + OFFSETS[i], sizes[2])
        values += (tl.load(first + OFFSETS[i] * CHANNELS, present, 0.0).to(tl.float32),)
    return values


@triton.jit
def add_products(
    sums: tl.tuple, values: tl.tuple, factors: tl.tuple, present: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    """Only the first `present` factors count, if that is given: zero times NaN would not do."""
    added: tl.tuple = ()
    for i in tl.static_range(len(OP.terms)):
        total = sums[i]
        for term in tl.static_range(len(OP.terms[i])):
            more = total + values[OP.terms[i][term][0]] * factors[OP.terms[i][term][1]]
            if present is not None:
                more = tl.where(OP.terms[i][term][1] < present, more, total)
            total = more
        added += (total,)
    return added


@triton.jit
def repeated(first: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    sums: tl.tuple = ()
    for _ in tl.static_range(len(OP.terms)):
        sums += (first,)
    return sums


@triton.jit
def load_taps(w: tl.tensor, tap: tl.tensor, mask: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    first = w + index(tap, OP) * (OP.groups * OP.K)
    weights: tl.tuple = ()
    for i in tl.static_range(OP.run_taps):
        weights += (tl.load(first + i * OP.groups * OP.K, mask).to(tl.float32),)
    return weights


@triton.jit
def lanes_of(sizes: tl.tuple, CHANNELS: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    """Each of the tile's rows has a strip and a vector of channels. Neighbours share the strip."""
    VECTORS: tl.constexpr = (CHANNELS + OP.tile_columns - 1) // OP.tile_columns
    lane = index(tl.program_id(0), OP) * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None]
    image, pixel = strip_of(lane // VECTORS, sizes, OP)
    channel = lane % VECTORS * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, :]
    return image, pixel, channel


@triton.jit
def store_strip(
    sums: tl.tuple,
    destination: tl.tuple,
    lanes: tl.tuple,
    sizes: tl.tuple,
    CHANNELS: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    epilogue, clamp, batch = destination
    image, pixel, channel = lanes
    first = (row_of(image, pixel, sizes, OP) * CHANNELS + channel).to(tl.int64)
    for i in tl.static_range(OP.tile_depth):
        masks = (image < batch) & (pixel[2] + i < sizes[2]), channel < CHANNELS
        store_result(sums[i], epilogue, clamp, first + i * CHANNELS, channel, masks, OP)
