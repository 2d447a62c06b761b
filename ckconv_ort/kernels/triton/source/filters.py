"""What a quantized product needs of W, which is worked out once for constant weights."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.images import tap_of
from ckconv_ort.kernels.triton.source.indexing import tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.quantizing import decoded
from ckconv_ort.kernels.triton.source.zero_points import PADDING_ROW, PADDING_TABLES, tap_class


@triton.jit
def pack_filters(
    w: tl.tensor,
    packed: tl.tensor,
    IS_TRANSPOSED: tl.constexpr,
    COPIED: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """The tile's rows are the result's channels, for each class of taps. It writes any of these:

    a copy of W in the order of the reduction, with COPIED channels for a tap, and fp8 as fp16;
    each row's sum; and padding for every Xz, since that can change while W stays.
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
            target = packed + (channel * (OP.taps * WIDTH) + first + lane)
            tl.store(target, decoded(weights, OP.factor_type), mask)
        sums += weights.to(tl.int32)
    if OP.filter_sums_at >= 0:
        totals = packed.to(tl.pointer_type(tl.int32)) + OP.filter_sums_at
        tl.store(totals + place, tl.sum(sums, 1, keep_dims=True), exists)
    if OP.padding_at >= 0:
        offset = tl.arange(0, 256 * PADDING_ROW)
        for table in range(tl.program_id(0), PADDING_TABLES, tl.num_programs(0)):
            start = packed + OP.padding_at + table * (256 * PADDING_ROW)
            tl.store(start + offset, (offset // PADDING_ROW).to(tl.int8))
