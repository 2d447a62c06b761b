"""Partial sums of a split reduction, in fp32, and the second pass that adds them in order."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import store_result
from ckconv_ort.kernels.triton.source.indexing import index, tile_of


@triton.jit
def store_partial(
    sums: tl.tensor,
    scratch: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """Each split, the grid's y, has its own sums, to which the later pieces of a batch add."""
    if OP.atomics:
        tl.atomic_add(scratch + offset, sums, mask, sem="relaxed")
    else:
        partial = scratch + tl.program_id(1).to(tl.int64) * OP.result_size + offset
        tl.store(partial, sums + tl.load(partial, mask & (piece > 0), 0.0), mask)


@triton.jit
def clear_partials(scratch: tl.tensor, piece: tl.tensor, OP: tl.constexpr) -> None:
    """Prepares the one set of sums that atomics add to."""
    _, _, offset = tile_of(tl.program_id(0), 1, OP.result_size, OP)
    tl.store(scratch + offset, 0.0, (offset < OP.result_size) & (piece == 0))


@triton.jit
def sum_partials(
    scratch: tl.tensor, y: tl.tensor, splits: tl.tensor, piece: tl.tensor, OP: tl.constexpr
) -> None:
    """Finishes a gradient that sums over the batch. After no piece at all, it is zero."""
    lane, _, offset = tile_of(tl.program_id(0), 1, OP.result_size, OP)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for first in range(0, tl.where(piece > 0, splits, 0), OP.tile_rows):
        split = (first + lane).to(tl.int64)
        mask = (split < splits) & (offset < OP.result_size)
        sums += tl.load(scratch + split * OP.result_size + offset, mask, 0.0)
    tl.store(y + offset, tl.sum(sums, 0, keep_dims=True), offset < OP.result_size)


@triton.jit
def finish_backward_data(
    scratch: tl.tensor,
    epilogue: tl.tuple,
    batch: tl.tensor,
    in_pixels: tl.tensor,
    clamp: tl.tuple,
    splits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    CHANNELS: tl.constexpr = OP.groups * OP.C
    row, _, channel = tile_of(tl.program_id(0), 1, CHANNELS, OP)
    rows = index(batch, OP) * in_pixels
    masks, offset = (row < rows, channel < CHANNELS), row * CHANNELS + channel
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for _split in range(splits):
        sums += tl.load(scratch + offset, masks[0] & masks[1])
        scratch += rows * CHANNELS
    store_result(sums, epilogue, clamp, offset, channel, masks, OP)
