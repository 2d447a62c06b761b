"""The windows of a run of output pixels that moves on by a tile's depth, found with no division.

A row modulo the pixels of a line, a plane or an image tells its place on that axis. Each such
remainder is that of the run's first row, plus that of the lane, less one wrap at most.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import position_of, row_of

_AND_BELOW = tl.constexpr("setp.lt.and.u32 $0, $1, $2, $3;")


@triton.jit
def periods_of(small: tl.tuple) -> tl.tuple:
    """Of the axes, and last that of a pixel."""
    line = tl.cast(small[2], tl.uint32)
    plane = line * tl.cast(small[1], tl.uint32)
    return plane * tl.cast(small[0], tl.uint32), plane, line, tl.cast(1, tl.uint32)


@triton.jit
def wrapped(remainder: tl.tensor, period: tl.tensor) -> tl.tensor:
    return tl.minimum(remainder, remainder - period)


@triton.jit
def place_of(row: tl.tensor, large: tl.tuple, small: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """A row's three remainders, and the pixel where its window would start without padding."""
    image, position = position_of(row, small, OP)
    strided = position[0] * OP.strides[0], position[1] * OP.strides[1], position[2] * OP.strides[2]
    in_plane = position[1] * small[2] + position[2]
    in_image = position[0] * small[1] * small[2] + in_plane
    pixel = row if OP.keeps_size else row_of(image, strided, large, OP)
    return in_image.to(tl.uint32), in_plane.to(tl.uint32), position[2].to(tl.uint32), pixel


@triton.jit
def joined(
    a: tl.tuple, b: tl.tuple, large: tl.tuple, small: tl.tuple, OP: tl.constexpr
) -> tl.tuple:
    """The place of the sum of two rows."""
    periods, pixel = periods_of(small), a[3] + b[3]
    pitches = large[0] * large[1] * large[2], large[1] * large[2], large[2], 1
    place: tl.tuple = ()
    for axis in tl.static_range(3):
        place += (wrapped(a[axis] + b[axis], periods[axis]),)
        if not OP.keeps_size and axis >= 3 - OP.rank:
            outer = OP.strides[max(axis - 1, 0)] if axis > 0 else 1
            jump = outer * pitches[axis] - small[axis] * OP.strides[axis] * pitches[axis + 1]
            pixel += tl.where(b[axis] >= periods[axis] - a[axis], jump, 0)
    return place + (pixel,)  # noqa: RUF005


@triton.jit
def tap_ranges(
    lanes: tl.tuple, shift: tl.tuple, large: tl.tuple, small: tl.tuple, OP: tl.constexpr
) -> tl.tuple:
    """For each axis the lanes' remainders, counted from the first for which a tap lies in the
    image, and how many it does for. The tap is `shift` from the unpadded window's start.
    """
    periods = periods_of(small)
    ranges: tl.tuple = ()
    for axis in tl.static_range(3):
        first = tl.cdiv(tl.maximum(-shift[axis], 0).to(tl.uint32), OP.strides[axis])
        end = tl.cdiv(tl.maximum(large[axis] - shift[axis], 0).to(tl.uint32), OP.strides[axis])
        end = tl.minimum(end, tl.cast(small[axis], tl.uint32))
        first = tl.minimum(first, end) * periods[axis + 1]
        turned = wrapped(lanes[axis] + (periods[axis] - first), periods[axis])
        ranges += ((turned, end * periods[axis + 1] - first),)
    return ranges


@triton.jit
def and_below(mask: tl.tensor, value: tl.tensor, end: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """One instruction on NVIDIA, where LLVM would add a select for each `&` in a load's mask."""
    if OP.has_ptx:
        both = tl.inline_asm_elementwise(
            _AND_BELOW, "=b,r,r,b", [value, end, mask], tl.int1, is_pure=True, pack=1
        )
        # Vector loads need to know that so many neighbouring columns are of one tap.
        both = tl.max_constancy(both, [1, min(OP.C & -OP.C, 8)])
    else:
        both = mask & (value < end)
    return both


@triton.jit
def in_ranges(
    mask: tl.tensor, run: tl.tuple, ranges: tl.tuple, small: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    periods = periods_of(small)
    for axis in tl.static_range(3):
        if OP.padded[axis]:
            place = wrapped(run[axis] + ranges[axis][0], periods[axis])
            mask = and_below(mask, place, ranges[axis][1], OP)
    return mask
