"""A depthwise lane's strip of neighbouring pixels, in one line or several, as a tuple of values.

It meets the filter one run of taps at a time, so that each value it loads serves several products.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import no_sums, store_biased, store_result
from ckconv_ort.kernels.triton.source.images import inside, position_of, row_of
from ckconv_ort.kernels.triton.source.indexing import index, program_by_cache
from ckconv_ort.kernels.triton.source.quantizing import converted, starts_with

_SPREAD = tl.constexpr("""
    prmt.b32 $0, $4, 0x4B000000, 0x7440; prmt.b32 $1, $4, 0x4B000000, 0x7441;
    prmt.b32 $2, $4, 0x4B000000, 0x7442; prmt.b32 $3, $4, 0x4B000000, 0x7443;
""")


@triton.jit
def strip_of(number: tl.tensor, sizes: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Its image and first pixel. Neighbours lie above each other, and share lines in the cache."""
    bands, strips = tl.cdiv(sizes[1], OP.strip_lines), tl.cdiv(sizes[2], OP.tile_depth)
    STRIP: tl.constexpr = 2 if OP.rank == 1 else 1
    order = (sizes[0], bands, strips) if OP.rank == 1 else (sizes[0], strips, bands)
    image, place = position_of(number, order, OP)
    return image, (place[0], place[3 - STRIP] * OP.strip_lines, place[STRIP] * OP.tile_depth)


@triton.jit
def behind_two_to_23(byte: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """The sum of the two, by bits. NVIDIA converts an integer at an eighth of that speed."""
    if OP.has_ptx and OP.tile_columns % 4 == 0:
        bits = tl.inline_asm_elementwise(_SPREAD, "=r,=r,=r,=r,r", [byte], tl.int32, True, pack=4)
    else:
        bits = byte.to(tl.int32) | 0x4B000000
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def as_factor(stored: tl.tensor, zero_point: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """In the type of the sums."""
    if OP.sums_integers:
        factor = stored.to(tl.int32) - zero_point
    elif starts_with(OP.factor_type, "uint8", "int8"):
        LIFT: tl.constexpr = 128 if stored.dtype == tl.int8 else 0
        factor = behind_two_to_23(stored.to(tl.uint8, bitcast=True) ^ LIFT, OP) - (
            tl.cast(zero_point, tl.float32) + (2**23 + LIFT)
        )
    else:
        factor = converted(stored, OP.factor_type, OP).to(tl.float32)
    return factor


@triton.jit
def first_sums(bias: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    """Floats start with their bias."""
    return (bias if OP.factor_type == "" else no_sums(OP),) * len(OP.terms)


@triton.jit
def load_pixels(
    tensor: tl.tensor,
    image: tl.tensor,
    pixel: tl.tuple,
    sizes: tl.tuple,
    mask: tl.tensor,
    OFFSETS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OP: tl.constexpr,
    zero_point: tl.tensor = 0,
    LEAVES_FIRST: tl.constexpr = False,
) -> tl.tuple:
    """The pixels that lie OFFSETS below and right of `pixel`, which are zero outside the image."""
    EVICTION: tl.constexpr = "evict_first" if LEAVES_FIRST else ""
    if OP.rank == 3:
        mask &= inside(pixel[0], sizes[0])
    values: tl.tuple = ()
    for i in tl.static_range(len(OFFSETS)):
        line = pixel[1] + OFFSETS[i][0]
        start = row_of(image, (pixel[0], line, 0), sizes, OP) * CHANNELS
        first = tensor + pixel[2].to(tl.int64) * CHANNELS + start
        present = mask & inside(line, sizes[1]) if OP.rank > 1 else mask
        present &= inside(pixel[2] + OFFSETS[i][1], sizes[2])
        source = first + OFFSETS[i][1] * CHANNELS
        value = tl.load(source, present, zero_point, eviction_policy=EVICTION)
        values += (as_factor(value, zero_point, OP),)
    return values


@triton.jit
def in_image(room: tl.tuple, PIXEL: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    """`room` counts the image's lines and pixels from the strip's first on."""
    present = OP.strip[PIXEL][1] < room[1]
    if OP.strip[PIXEL][0] > 0:
        present &= OP.strip[PIXEL][0] < room[0]
    return present


@triton.jit
def add_products(
    sums: tl.tuple, values: tl.tuple, factors: tl.tuple, room: tl.tuple, OP: tl.constexpr
) -> tl.tuple:
    """With `room`, the factors are a strip. Its unused end is skipped: zero times NaN is NaN."""
    added: tl.tuple = ()
    for i in tl.static_range(len(OP.terms)):
        total = sums[i]
        for term in tl.static_range(len(OP.terms[i])):
            more = total + values[OP.terms[i][term][0]] * factors[OP.terms[i][term][1]]
            if room is not None:
                more = tl.where(in_image(room, OP.terms[i][term][1], OP), more, total)
            total = more
        added += (total,)
    return added


@triton.jit
def stacked(
    tiles: tl.tuple, FIRST: tl.constexpr, STEP: tl.constexpr, COUNT: tl.constexpr
) -> tl.tensor:
    """COUNT tiles along a third axis, which stays within a lane. The last fills up the rest."""
    if COUNT == 1:
        stack = tiles[min(FIRST, len(tiles) - 1)][:, :, None]
    else:
        even = stacked(tiles, FIRST, 2 * STEP, COUNT // 2)
        odd = stacked(tiles, FIRST + STEP, 2 * STEP, COUNT // 2)
        stack = tl.reshape(tl.join(even, odd), (even.shape[0], even.shape[1], COUNT))
    return stack


@triton.jit
def load_taps(
    w: tl.tensor, tap: tl.tensor, mask: tl.tensor, zero_points: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    first = w + index(tap, OP) * (OP.groups * OP.K)
    weights: tl.tuple = ()
    for i in tl.static_range(OP.run_taps):
        weights += (as_factor(tl.load(first + i * OP.groups * OP.K, mask), zero_points, OP),)
    return weights


@triton.jit
def lanes_of(sizes: tl.tuple, CHANNELS: tl.constexpr, OP: tl.constexpr) -> tl.tuple:
    """Each of the tile's rows has a strip and a vector of channels. Neighbours share the strip."""
    VECTORS: tl.constexpr = (CHANNELS + OP.tile_columns - 1) // OP.tile_columns
    lane = index(program_by_cache(OP), OP) * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None]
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
    epilogue, bias, clamp, batch = destination
    image, pixel, channel = lanes
    first = (row_of(image, pixel, sizes, OP) * CHANNELS + channel).to(tl.int64)
    room = sizes[1] - pixel[1], sizes[2] - pixel[2]
    for i in tl.static_range(len(OP.strip)):
        line = first + tl.cast(sizes[2], tl.int64) * (OP.strip[i][0] * CHANNELS)
        masks = (image < batch) & in_image(room, i, OP), channel < CHANNELS
        offset = line + OP.strip[i][1] * CHANNELS
        if OP.factor_type == "":
            store_result(sums[i], epilogue, clamp, offset, channel, masks, OP)
        else:
            store_biased(sums[i], (epilogue, bias, clamp), offset, channel, masks, OP)
