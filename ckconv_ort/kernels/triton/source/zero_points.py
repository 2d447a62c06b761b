"""The zero points of a product of integers, whose matrix instructions take the stored numbers.

The padding holds Xz, so all windows of a filter need the same correction: Xz times its sum.
A product's `factors` are X and W, then Xz, Wz, the filters' sums and the rows of padding.
"""

import triton
import triton.language as tl

# A table has a row for each value of Xz. One line of the cache could not serve all the programs.
PADDING_ROW = tl.constexpr(16)
PADDING_TABLES = tl.constexpr(32)


@triton.jit
def load_zero_points(
    factors: tl.tuple, channel: tl.tensor, mask: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    """Xz, the channels' Wz, and a row of padding. Floats have none."""
    xz, wz, padding = 0, 0, 0
    if OP.has_zero_point:
        xz = tl.load(factors[2])
    if OP.has_weight_zero_points:
        wz = tl.load(factors[3] + channel, mask, 0).to(tl.int32)
    if OP.padding_at >= 0:
        row = tl.program_id(0) % PADDING_TABLES * 256 + (tl.cast(xz, tl.int32) & 255)
        padding = factors[5] + OP.padding_at + row * PADDING_ROW
    return xz, wz, padding


@triton.jit
def load_patches(x: tl.tensor, mask: tl.tensor, zeros: tl.tuple, OP: tl.constexpr) -> tl.tensor:
    """What the matrix units take for the elements at `x`, or for padding outside `mask`.

    Triton multiplies only signed bytes. On NVIDIA `unsigned.py` changes the instruction, since any
    work on a loaded tile would take it through the registers. Elsewhere it passes them anyway.
    """
    if OP.padding_at >= 0:
        padding = zeros[2] + tl.arange(0, OP.tile_depth)[None, :] % PADDING_ROW
        patches = tl.load(tl.where(mask, x, padding))
    elif OP.has_zero_point and (OP.padded[0] or (OP.padded[1] or OP.padded[2])):
        patches = tl.load(x, mask, zeros[0].to(tl.int8))
    else:
        patches = tl.load(x, mask, 0.0)
    if OP.factor_type == "uint8" and not OP.has_ptx:
        patches ^= -128
    return patches


@triton.jit
def less_weight_zero_points(
    patches: tl.tensor, mask: tl.tensor, zeros: tl.tuple, sums: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    """`mask` has the weights that exist. -Wz may be 128, so it is multiplied in two halves."""
    if OP.has_weight_zero_points:
        whole = tl.broadcast_to(tl.where(mask, -zeros[1], 0), (OP.tile_depth, OP.tile_columns))
        sums = tl.dot(patches, (whole >> 1).to(tl.int8), sums, out_dtype=tl.int32)
        sums = tl.dot(patches, (whole + 1 >> 1).to(tl.int8), sums, out_dtype=tl.int32)
    return sums


@triton.jit
def load_correction(
    factors: tl.tuple,
    zeros: tl.tuple,
    place: tl.tensor,
    mask: tl.tensor,
    terms: tl.tensor,
    OP: tl.constexpr,
) -> tl.tensor:
    """For the filter sums at `place`, each of so many `terms`. The first split takes it all."""
    correction = 0
    if OP.filter_sums_at >= 0:
        FLIP: tl.constexpr = 128 if OP.factor_type == "uint8" and not OP.has_ptx else 0
        total = tl.load(factors[4] + OP.filter_sums_at + place, mask, 0) - terms * zeros[1]
        correction = tl.where(tl.program_id(1) == 0, FLIP - tl.cast(zeros[0], tl.int32), 0) * total
    return correction


@triton.jit
def corrected(sums: tl.tensor, correction: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    return sums + correction if OP.filter_sums_at >= 0 else sums


@triton.jit
def tap_class(tap: tl.tuple, OP: tl.constexpr) -> tl.tensor:
    """The taps that one phase of a transposed convolution meets are of one class."""
    number = 0
    for axis in tl.static_range(3):
        number = number * OP.tap_classes[axis] + tap[axis] % OP.tap_classes[axis]
    return number
