"""The zero points of a product of integers, whose matrix instructions take the stored numbers.

The padding holds Xz, so all windows of a filter need the same correction: Xz times its sum.
A product's `factors` are X and W, then Xz, Wz, the filters' sums and the rows of padding.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import tap_of
from ckconv_ort.kernels.triton.source.indexing import tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs

# Of each byte, a row of so many copies.
_PADDING_ROW = tl.constexpr(16)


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
        padding = factors[5] + OP.padding_at + (xz.to(tl.int32) & 255) * _PADDING_ROW
    return xz, wz, padding


@triton.jit
def load_patches(x: tl.tensor, mask: tl.tensor, zeros: tl.tuple, OP: tl.constexpr) -> tl.tensor:
    """What the matrix units take for the elements at `x`, or for padding outside `mask`.

    Triton multiplies only signed bytes. On NVIDIA `unsigned.py` changes the instruction, since any
    work on a loaded tile would take it through the registers. Elsewhere it passes them anyway.
    """
    if OP.padding_at >= 0:
        padding = zeros[2] + tl.arange(0, OP.tile_depth)[None, :] % _PADDING_ROW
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


@triton.jit
def pack_filters(
    w: tl.tensor,
    packed: tl.tensor,
    IS_TRANSPOSED: tl.constexpr,
    COPIED: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """Writes a sum for each class of taps and each channel of the result: the tile's rows.

    Ahead of those may be a copy of W in the order of the reduction, with COPIED channels for a tap.
    Behind them may be a row of padding for each value of Xz, which can change while W stays.
    """
    CHANNELS: tl.constexpr = OP.groups * (OP.C if IS_TRANSPOSED else OP.K)
    REDUCED: tl.constexpr = OP.K if IS_TRANSPOSED else OP.C
    WIDTH: tl.constexpr = max(COPIED, REDUCED)
    CLASSES: tl.constexpr = OP.tap_classes[0] * OP.tap_classes[1] * OP.tap_classes[2]
    place, _, lane = tile_of(tl.program_id(0), 1, OP.tile_columns, OP)
    channel, exists = place % CHANNELS, place < CLASSES * CHANNELS
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.int32)
    await_inputs(OP)
    for first in range(0, OP.taps * WIDTH, OP.tile_columns):
        tap, reduced = (first + lane) // WIDTH, (first + lane) % WIDTH
        k, c = channel, reduced
        if IS_TRANSPOSED:
            k, c = channel // OP.C * OP.K + reduced, channel % OP.C
        mask = exists & (tap < OP.taps) & (tap_class(tap_of(tap, OP), OP) == place // CHANNELS)
        weights = tl.load(w + ((k * OP.taps + tap) * OP.C + c), mask & (reduced < REDUCED), 0)
        if COPIED:
            tl.store(packed + (channel * (OP.taps * WIDTH) + first + lane), weights, mask)
        sums += weights.to(tl.int32)
    totals = packed.to(tl.pointer_type(tl.int32)) + OP.filter_sums_at
    tl.store(totals + place, tl.sum(sums, 1, keep_dims=True), exists)
    if OP.padding_at >= 0:
        offset = tl.arange(0, 256 * _PADDING_ROW)
        rows = (offset // _PADDING_ROW).to(tl.int8)
        tl.store(packed + OP.padding_at + offset, rows, tl.program_id(0) == 0)
