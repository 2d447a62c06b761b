"""The pixels of channels-last images and the taps of a filter: their numbers and their places.

Offsets are summed before they are added to a pointer: a 32-bit term for a position far out in the
padding may wrap, but the sum for one inside the image is right.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import address, index, quotient


@triton.jit
def position_of(row: tl.tensor, sizes: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """The image that a row of a channels-last tensor lies in, and where."""
    line = quotient(row, sizes[2], OP) if OP.rank > 0 else row
    plane = quotient(line, sizes[1], OP) if OP.rank > 1 else line
    image = quotient(plane, sizes[0], OP) if OP.rank > 2 else plane
    return image, (plane - image * sizes[0], line - plane * sizes[1], row - line * sizes[2])


@triton.jit
def row_of(image: tl.tensor, position: tl.tuple, sizes: tl.tuple, OP: tl.constexpr) -> tl.tensor:
    row = index(0, OP) + image
    for axis in tl.static_range(3 - OP.rank, 3):
        row = row * sizes[axis] + position[axis]
    return row


@triton.jit
def pixel_address(
    image: tl.tensor, pixel: tl.tuple, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    return row_of(address(image, OP), pixel, sizes, OP)


@triton.jit
def tap_of(number: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    """A tap's number on each axis."""
    plane, line = number // (OP.filter[1] * OP.filter[2]), number // OP.filter[2]
    return plane % OP.filter[0], line % OP.filter[1], number % OP.filter[2]


@triton.jit
def tap_offset(number: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    """How far a filter tap lies from its window's start."""
    d, h, w = tap_of(number, OP)
    return d * OP.dilations[0], h * OP.dilations[1], w * OP.dilations[2]


@triton.jit
def inside(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    # A negative position is a large unsigned one.
    return position.to(tl.uint32) < tl.cast(size, tl.uint32)
