"""Partial sums of a split reduction, in 32 bits, and the second pass that adds them in order."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import load_bias, store_biased
from ckconv_ort.kernels.triton.source.indexing import address, index, tile_of
from ckconv_ort.kernels.triton.source.interleaving import in_order
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start


@triton.jit
def store_sums(
    sums: tl.tensor,
    destination: tl.tuple,
    row: tl.tensor,
    rows: tl.tensor,
    channel: tl.tensor,
    masks: tl.tuple,
    CHANNELS: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """As a result with rows, or as the partial sums of the split that is the grid's y."""
    epilogue, bias, clamp, scratch = destination
    offset = address(row, OP) * CHANNELS + channel
    if OP.is_split:
        slab = tl.program_id(1).to(tl.int64) * rows
        tl.store(scratch + slab * CHANNELS + offset, sums, masks[0] & masks[1])
    else:
        store_biased(sums, (epilogue, bias, clamp), offset, channel, masks, OP)


@triton.jit
def store_partial(
    sums: tl.tensor,
    scratch: tl.tensor,
    split: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """Each split has its own sums, to which the later pieces of a batch add."""
    if OP.atomics:
        tl.atomic_add(scratch + offset, sums, mask, sem="relaxed")
    else:
        partial = scratch + split.to(tl.int64) * OP.result_size + offset
        if piece > 0:  # No other program adds here, and a load would take as many registers again.
            tl.atomic_add(partial, sums, mask, sem="relaxed")
        else:
            tl.store(partial, sums, mask)


@triton.jit
def clear_partials(scratch: tl.tensor, piece: tl.tensor, OP: tl.constexpr) -> None:
    """Prepares the one set of sums that atomics add to."""
    await_inputs(OP)
    _, _, offset = tile_of(tl.program_id(0), 1, OP.result_size, OP)
    tl.store(scratch + offset, 0.0, (offset < OP.result_size) & (piece == 0))


@triton.jit
def total_of(
    partials: tl.tensor, mask: tl.tensor, size: tl.tensor, splits: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    """The tile's rows share the splits out, and each has OP.tile_depth loads in flight."""
    lane = tl.arange(0, OP.tile_rows)[:, None]
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), partials.dtype.element_ty)
    for first in range(0, splits, OP.tile_rows * OP.tile_depth):
        for load in tl.static_range(OP.tile_depth):
            split = first + load * OP.tile_rows + lane
            sums += tl.load(partials + split.to(tl.int64) * size, mask & (split < splits), 0.0)
    return sums if OP.tile_rows == 1 else tl.sum(sums, 0, keep_dims=True)


@triton.jit
def sum_partials(
    scratch: tl.tensor, y: tl.tensor, splits: tl.tensor, piece: tl.tensor, OP: tl.constexpr
) -> None:
    """Finishes a gradient that sums over the batch. After no piece at all, it is zero."""
    _, _, offset = tile_of(tl.program_id(0), 1, OP.result_size, OP)
    mask = offset < OP.result_size
    await_inputs(OP)
    let_next_start(OP)
    total = total_of(scratch + offset, mask, OP.result_size, tl.where(piece > 0, splits, 0), OP)
    if OP.interleaved:
        total = in_order(total)
    if OP.taps_first:
        CHANNELS: tl.constexpr = OP.result_size // OP.taps
        offset = offset % CHANNELS * OP.taps + offset // CHANNELS
    tl.store(y + offset, total, mask)


@triton.jit
def finish_rows(
    scratch: tl.tensor,
    epilogue: tl.tuple,
    rows: tl.tensor,
    clamp: tl.tuple,
    splits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """Finishes a result with rows of OP.K channels."""
    offset = index(tl.program_id(0), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, :]
    size = index(rows, OP) * OP.K
    mask = offset < size
    await_inputs(OP)
    bias = load_bias(epilogue, offset % OP.K, mask, OP)
    total = total_of(scratch + offset, mask, size, splits, OP)
    store_biased(total, (epilogue, bias, clamp), offset, offset % OP.K, (mask, mask), OP)
