"""The windows of a tile's rows, prepared so that a step of a product spends little on each load."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import inside, row_of

# Every window lacks the first, and one past the last row lacks the second too.
_NO_TAP = tl.constexpr(1 << 30)
_ANY_TAP = tl.constexpr(1 << 29)


@triton.jit
def address(value: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Offsets of 64 bits fold into a load, but narrow loads are too many to keep one for each."""
    return tl.cast(value, tl.int64 if OP.wide or OP.has_vectors else tl.int32)


@triton.jit
def pixel_address(
    image: tl.tensor, pixel: tl.tuple, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    return row_of(address(image, OP), pixel, sizes, OP)


@triton.jit
def absent_taps(
    row_mask: tl.tensor, start: tl.tuple, STEPS: tl.constexpr, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    """A bit for each tap of each axis that lies outside the image. Taps are STEPS apart."""
    bits = tl.where(row_mask, _NO_TAP, _NO_TAP | _ANY_TAP)
    for axis in tl.static_range(3):
        for tap in tl.static_range(OP.tap_bits[axis][1]):
            present = inside(start[axis] + tap * STEPS[axis], sizes[axis])
            bits |= tl.where(present, 0, 1 << (OP.tap_bits[axis][0] + tap))
    return bits


@triton.jit
def has_tap(
    windows: tl.tuple, tap: tl.tuple, exists: tl.tensor, STEPS: tl.constexpr, OP: tl.constexpr
) -> tl.tensor:
    """`tap` has its number on each axis. An axis with too many taps for the bits is compared."""
    absent, start, sizes = windows
    wanted = tl.where(exists, _ANY_TAP, _NO_TAP)
    for axis in tl.static_range(3):
        if OP.tap_bits[axis][1] > 0:
            wanted |= (1 << OP.tap_bits[axis][0]) << tl.cast(tap[axis], tl.int32)
    mask = absent & wanted == 0
    for axis in tl.static_range(3):
        if OP.padded[axis] and OP.tap_bits[axis][1] == 0:
            mask &= inside(start[axis] + tap[axis] * STEPS[axis], sizes[axis])
    return mask
