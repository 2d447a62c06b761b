"""Means and normalizations. Each sum has a fixed order, so every run gives the same bits."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index, program_by_cache
from ckconv_ort.kernels.triton.source.operators import divide
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.requantizing import requantized, x_zero_of
from ckconv_ort.kernels.triton.source.vectors import unravel


@triton.jit
def mean(
    x: tl.tensor,
    y: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    parts: tl.tensor,
    divisor: tl.tensor,
    requantizations: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """y[outer, parts, inner] is the sum of each part of x[outer, length, inner], over `divisor`."""
    await_inputs(OP)
    tile = unravel(index(program_by_cache(OP), OP), (parts, tl.cdiv(inner, OP.tile_columns)), OP)
    row = tile[0] * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None, None]
    lane = tl.arange(0, OP.tile_depth)[None, :, None]
    column = tile[2] * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, None, :]
    mask = (row < outer) & (column < inner)
    sums = tl.zeros((OP.tile_rows, OP.tile_depth, OP.tile_columns), tl.float32)
    # The parts take turns, so that none needs to know how long it is.
    for first in range(tile[1] * OP.unroll, tl.cdiv(length, OP.tile_depth), parts * OP.unroll):
        for step in tl.static_range(OP.unroll):
            at = (first + step) * OP.tile_depth + lane
            sums += tl.load(x + ((row * length + at) * inner + column), mask & (at < length), 0.0)
    result = divide(tl.sum(sums, 1, keep_dims=True), divisor)
    if len(requantizations) > 0:
        result = requantized(result - x_zero_of(requantizations[0]), requantizations[0])
    tl.store(y + ((row * parts + tile[1]) * inner + column), result, mask)


@triton.jit
def layer_norm(
    x: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    EPSILON: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """Three passes over some rows. Where a row fits the tile, the compiler loads it once."""
    await_inputs(OP)
    row = index(tl.program_id(0), OP) * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None]
    lane = tl.arange(0, OP.tile_columns)[None, :]
    zeros = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    sums = zeros
    for first in range(0, OP.C, OP.tile_columns):
        mask = (row < rows) & (first + lane < OP.C)
        sums += tl.load(x + (row * OP.C + (first + lane)), mask, 0.0)
    center = divide(tl.sum(sums, 1, keep_dims=True), OP.C)

    # The rounding of a large mean may be large beside the deviation, so its remainder is kept.
    sums, squares = zeros, zeros
    for first in range(0, OP.C, OP.tile_columns):
        mask = (row < rows) & (first + lane < OP.C)
        centered = tl.where(mask, tl.load(x + (row * OP.C + (first + lane)), mask, 0.0) - center, 0)
        sums += centered
        squares += centered * centered
    remainder = tl.sum(sums, 1, keep_dims=True) / OP.C
    variance = tl.sum(squares, 1, keep_dims=True) / OP.C - remainder * remainder
    factor = tl.rsqrt(tl.where(variance < 0, 0.0, variance) + EPSILON)

    for first in range(0, OP.C, OP.tile_columns):
        channel = first + lane
        mask = (row < rows) & (channel < OP.C)
        normal = (tl.load(x + (row * OP.C + channel), mask, 0.0) - center - remainder) * factor
        each = tl.broadcast_to(channel, (OP.tile_rows, OP.tile_columns))
        result = normal * tl.load(scale + each, each < OP.C) + tl.load(bias + each, each < OP.C)
        tl.store(y + (row * OP.C + channel), result, mask)
