"""Index arithmetic that the kernels share.

Offsets are summed before they are added to a pointer: a 32-bit term for a position far out in the
padding may wrap, but the sum for one inside the image is right.
"""

import triton
import triton.language as tl


@triton.jit
def index(value: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """`value` in the type that offsets are computed in."""
    return tl.cast(value, tl.int64 if OP.wide else tl.int32)


@triton.jit
def tile_of(
    program: tl.tensor, GROUPS: tl.constexpr, COLUMNS: tl.constexpr, OP: tl.constexpr
) -> tl.tuple:
    """The rows, group and columns of a program. Neighbours share rows, which are then read once."""
    TILES: tl.constexpr = (COLUMNS + OP.tile_columns - 1) // OP.tile_columns
    program = index(program, OP)
    row = program // (TILES * GROUPS) * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None]
    column = program % TILES * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, :]
    return row, program // TILES % GROUPS, column


@triton.jit
def quotient(dividend: tl.tensor, divisor: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Neither is negative, and an unsigned division is the shorter one."""
    UNSIGNED: tl.constexpr = tl.uint64 if OP.wide else tl.uint32
    return index(tl.cast(dividend, UNSIGNED) // tl.cast(divisor, UNSIGNED), OP)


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
def window_start(position: tl.tuple, pads: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Where in the large image the window of a position in the small one starts."""
    d = position[0] * OP.strides[0] - pads[0]
    h = position[1] * OP.strides[1] - pads[1]
    w = position[2] * OP.strides[2] - pads[2]
    return d, h, w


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


@triton.jit
def within(
    mask: tl.tensor, start: tl.tuple, offset: tl.tuple, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    """`mask`, less the positions in the padding. An axis that has none needs no test."""
    for axis in tl.static_range(3):
        if OP.padded[axis]:
            mask = mask & inside(start[axis] + offset[axis], sizes[axis])
    return mask


@triton.jit
def share(steps: tl.tensor, part: tl.tensor, parts: tl.tensor) -> tl.tuple:
    """The first step and the end of one of `parts` runs of a reduction."""
    length = (steps + parts - 1) // parts
    return part * length, tl.minimum(part * length + length, steps)
