"""The places of extremes, and running sums, along the middle axis of [outer, length, inner]."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.rows import tile_of_rows

# Of equal values, the one of the highest rank wins. A rank is a place, or the negative of one.
_NO_RANK = tl.constexpr(-(2**31) + 1)


@triton.jit
def best_of(values: tl.tensor, ranks: tl.tensor) -> tl.tuple:
    best = tl.max(values, 1, keep_dims=True)
    return best, tl.max(tl.where(values == best, ranks, _NO_RANK), 1, keep_dims=True)


@triton.jit
def best_in_part(
    x: tl.tensor,
    tile: tl.tuple,
    length: tl.tensor,
    inner: tl.tensor,
    parts: tl.tensor,
    IS_MIN: tl.constexpr,
    PICKS_LAST: tl.constexpr,
    OP: tl.constexpr,
) -> tl.tuple:
    """The largest value, or negative of one, and its rank. No NaN is among them."""
    row, part, lane, column, mask = tile
    best = tl.full((OP.tile_rows, OP.tile_depth, OP.tile_columns), float("-inf"), tl.float32)
    ranks = tl.full((OP.tile_rows, OP.tile_depth, OP.tile_columns), _NO_RANK, tl.int32)
    for first in range(part * OP.tile_depth, length, parts * OP.tile_depth):
        at = first + lane
        values = tl.load(x + ((row * length + at) * inner + column), mask & (at < length), 0.0)
        values = -values.to(tl.float32) if IS_MIN else values.to(tl.float32)
        rank = at.to(tl.int32) if PICKS_LAST else -at.to(tl.int32)
        wins = (at < length) & ((values > best) | ((values == best) & (rank > ranks)))
        best, ranks = tl.where(wins, values, best), tl.where(wins, rank, ranks)
    return best_of(best, ranks)


@triton.jit
def store_place(
    x: tl.tensor, y: tl.tensor, tile: tl.tuple, length: tl.tensor, inner: tl.tensor, rank: tl.tensor
) -> None:
    """Nothing beats a NaN in the first place."""
    row, _part, _lane, column, mask = tile
    first = tl.load(x + (row * length * inner + column), mask, 0.0).to(tl.float32)
    tl.store(y + (row * inner + column), tl.where(first != first, 0, tl.abs(rank)), mask)


@triton.jit
def place_of_extreme(
    x: tl.tensor,
    y: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    IS_MIN: tl.constexpr,
    PICKS_LAST: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    await_inputs(OP)
    tile = tile_of_rows(outer, 1, inner, OP)
    _best, rank = best_in_part(x, tile, length, inner, 1, IS_MIN, PICKS_LAST, OP)
    store_place(x, y, tile, length, inner, rank)


@triton.jit
def extremes_of_parts(
    x: tl.tensor,
    scratch: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    parts: tl.tensor,
    IS_MIN: tl.constexpr,
    PICKS_LAST: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """`scratch` gets the values and then the ranks, each as [outer, parts, inner]."""
    await_inputs(OP)
    tile = tile_of_rows(outer, parts, inner, OP)
    row, part, _lane, column, mask = tile
    best, rank = best_in_part(x, tile, length, inner, parts, IS_MIN, PICKS_LAST, OP)
    slots = scratch + ((row * parts + part) * inner + column)
    tl.store(slots, best, mask)
    tl.store(slots + outer * parts * inner, rank.to(tl.float32, bitcast=True), mask)


@triton.jit
def place_among_parts(
    x: tl.tensor,
    scratch: tl.tensor,
    y: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    parts: tl.tensor,
    OP: tl.constexpr,
) -> None:
    await_inputs(OP)
    tile = tile_of_rows(outer, 1, inner, OP)
    row, _part, lane, column, mask = tile
    # Lanes past the end read the last part again.
    slots = scratch + ((row * parts + tl.minimum(lane, parts - 1)) * inner + column)
    ranks = tl.load(slots + outer * parts * inner, mask).to(tl.int32, bitcast=True)
    _best, rank = best_of(tl.load(slots, mask), ranks)
    store_place(x, y, tile, length, inner, rank)


@triton.jit
def running_sums(
    x: tl.tensor,
    y: tl.tensor,
    scratch: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    parts: tl.tensor,
    STAGE: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    REVERSE: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """STAGE is "whole", or "totals" and then "parts", between which `scratch` has those totals."""
    await_inputs(OP)
    row, part, lane, column, mask = tile_of_rows(outer, parts, inner, OP)
    span = tl.cdiv(tl.cdiv(length, OP.tile_depth), parts) * OP.tile_depth
    total = tl.zeros((OP.tile_rows, 1, OP.tile_columns), tl.float32)
    if STAGE == "parts":
        earlier = scratch + ((row * parts + lane) * inner + column)
        total = tl.sum(tl.load(earlier, mask & (lane < part), 0.0), 1, keep_dims=True)
    for first in range(part * span, tl.minimum(part * span + span, length), OP.tile_depth):
        at = first + lane
        offset = (row * length + (length - 1 - at if REVERSE else at)) * inner + column
        present = mask & (at < length)
        if EXCLUSIVE:
            # Taking a term off its sum again would cancel digits, so each comes a place later.
            before = offset + inner if REVERSE else offset - inner
            terms = tl.load(x + before, present & (at > 0), 0.0).to(tl.float32)
        else:
            terms = tl.load(x + offset, present, 0.0).to(tl.float32)
        if STAGE != "totals":
            tl.store(y + offset, total + tl.cumsum(terms, 1), present)
        total += tl.sum(terms, 1, keep_dims=True)
    if STAGE == "totals":
        tl.store(scratch + ((row * parts + part) * inner + column), total, mask)
