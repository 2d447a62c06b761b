"""The windows of a tile's rows, prepared so that a step of a product spends little on each load."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import inside

# Every window lacks the first, and one past the last row lacks the second too.
_NO_TAP = tl.constexpr(1 << 30)
_ANY_TAP = tl.constexpr(1 << 29)


@triton.jit
def window_start(position: tl.tuple, pads: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Where in the large image the window of a position in the small one starts."""
    d = position[0] * OP.strides[0] - pads[0]
    h = position[1] * OP.strides[1] - pads[1]
    w = position[2] * OP.strides[2] - pads[2]
    return d, h, w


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
def absent_ends(start: tl.tensor, size: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    """The bits of one axis whose taps are neighbours, so that those in the image form a run."""
    first = tl.maximum(-tl.maximum(start, -TAPS), 0).to(tl.int32)
    count = tl.minimum(tl.maximum(size - tl.maximum(start, 0), 0), TAPS).to(tl.int32)
    return ~((1 << count) - 1 << first) & (1 << TAPS) - 1


@triton.jit
def absent_taps(
    row_mask: tl.tensor, start: tl.tuple, STEPS: tl.constexpr, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    """A bit for each tap of each axis that lies outside the image. Taps are STEPS apart."""
    bits = tl.where(row_mask, _NO_TAP, _NO_TAP | _ANY_TAP)
    for axis in tl.static_range(3):
        # Triton 3.9 would give a stem of floats a quarter more instructions this way.
        if OP.factor_type != "" and (OP.tap_bits[axis][1] > 3 and STEPS[axis] == 1):
            bits |= (
                absent_ends(start[axis], sizes[axis], OP.tap_bits[axis][1]) << OP.tap_bits[axis][0]
            )
        else:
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
