"""Index arithmetic and the epilogue, shared by the kernels."""

import triton
import triton.language as tl


@triton.jit
def row_tile(CHANNELS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """This program's rows and channels of a channels-last tensor."""
    CHANNEL_TILES: tl.constexpr = (CHANNELS + TILE[1] - 1) // TILE[1]
    program = tl.program_id(0)
    row = program // CHANNEL_TILES * TILE[0] + tl.arange(0, TILE[0])[:, None]
    channel = program % CHANNEL_TILES * TILE[1] + tl.arange(0, TILE[1])[None, :]
    return row, channel


@triton.jit
def window_origins(
    row: tl.tensor, out: tl.tuple, pads: tl.tuple, STRIDES: tl.constexpr
) -> tl.tuple:
    """The image of each output row, and where in it that row's window starts."""
    line = row // out[2]
    plane = line // out[1]
    image = plane // out[0]
    d = (plane - image * out[0]) * STRIDES[0] - pads[0]
    h = (line - plane * out[1]) * STRIDES[1] - pads[1]
    w = (row - line * out[2]) * STRIDES[2] - pads[2]
    return image, (d, h, w)


@triton.jit
def tap_offsets(tap: tl.tensor, FILTER: tl.constexpr, DILATIONS: tl.constexpr) -> tl.tuple:
    """How far a filter tap lies from its window's start."""
    d = tap // (FILTER[1] * FILTER[2]) % FILTER[0] * DILATIONS[0]
    h = tap // FILTER[2] % FILTER[1] * DILATIONS[1]
    w = tap % FILTER[2] * DILATIONS[2]
    return d, h, w


@triton.jit
def pixel_index(image: tl.tensor, position: tl.tuple, sizes: tl.tuple) -> tl.tensor:
    return ((image * sizes[0] + position[0]) * sizes[1] + position[1]) * sizes[2] + position[2]


@triton.jit
def within(
    mask: tl.tensor, origin: tl.tuple, offset: tl.tuple, sizes: tl.tuple, PADDED: tl.constexpr
) -> tl.tensor:
    """`mask`, less the positions in the padding. An axis that has none needs no test."""
    for axis in tl.static_range(3):
        if PADDED[axis]:
            # A negative position is a large unsigned one.
            mask = mask & ((origin[axis] + offset[axis]).to(tl.uint32) < sizes[axis].to(tl.uint32))
    return mask


@triton.jit
def store_epilogue(
    sums: tl.tensor,
    tensors: tl.tuple,
    clamp: tl.tuple,
    row: tl.tensor,
    channel: tl.tensor,
    row_mask: tl.tensor,
    channel_mask: tl.tensor,
    CHANNELS: tl.constexpr,
    RESIDUAL: tl.constexpr,
) -> None:
    """y = clamp(sums + b + z), rounded once."""
    b, z, y = tensors
    offset, mask = row * CHANNELS + channel, row_mask & channel_mask
    sums += tl.load(b + channel, channel_mask)
    if RESIDUAL:
        sums += tl.load(z + offset, mask).to(tl.float32)
    # Comparisons, unlike minimum and maximum, let NaN through.
    sums = tl.where(sums < clamp[0], clamp[0], sums)
    sums = tl.where(sums > clamp[1], clamp[1], sums)
    tl.store(y + offset, sums, mask)
