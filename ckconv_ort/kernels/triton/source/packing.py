"""Copies of a tensor in the form that a convolution reads best."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import round_to_tf32
from ckconv_ort.kernels.triton.source.indexing import index, tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs


@triton.jit
def pad_channels(x: tl.tensor, padded: tl.tensor, size: tl.tensor, OP: tl.constexpr) -> None:
    """Fills rows of OP.C channels up to OP.K with zeros. `size` counts the result's bytes."""
    offset = index(tl.program_id(0), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)
    mask = offset < size // (OP.K * x.dtype.element_ty.primitive_bitwidth // 8) * OP.K
    row, channel = offset // OP.K, offset % OP.K
    await_inputs(OP)
    values = tl.load(x + (row * OP.C + channel), mask & (channel < OP.C), 0.0)
    tl.store(padded + offset, values, mask)


@triton.jit
def turn_filters(
    w: tl.tensor, packed: tl.tensor, channels: tl.tensor, taps: tl.tensor, OP: tl.constexpr
) -> None:
    """Puts the output channels of weights last. `taps` counts all weights of one filter."""
    offset = index(tl.program_id(0), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)
    mask = offset < index(channels, OP) * taps
    await_inputs(OP)
    weights = tl.load(w + (offset % channels * taps + offset // channels), mask)
    tl.store(packed + offset, weights, mask)


@triton.jit
def spread_groups(w: tl.tensor, packed: tl.tensor, sizes: tl.tuple, OP: tl.constexpr) -> None:
    """Gives each row of `channels` weights its place among `merged` groups, and zeros elsewhere."""
    size, channels, group_rows, merged = sizes
    offset = index(tl.program_id(0), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)
    row, place = offset // channels // merged, offset // channels % merged
    is_own = (offset < size) & (place == row // group_rows % merged)
    await_inputs(OP)
    weights = tl.load(w + (row * channels + offset % channels), is_own, 0.0)
    tl.store(packed + offset, weights, offset < size)


@triton.jit
def round_weights(w: tl.tensor, packed: tl.tensor, size: tl.tensor, OP: tl.constexpr) -> None:
    offset = index(tl.program_id(0), OP) * OP.tile_columns + tl.arange(0, OP.tile_columns)
    await_inputs(OP)
    tl.store(packed + offset, round_to_tf32(tl.load(w + offset, offset < size)), offset < size)


@triton.jit
def round_and_turn_weights(w: tl.tensor, packed: tl.tensor, OP: tl.constexpr) -> None:
    """Each group's K and C swap their places."""
    k, group, column = tile_of(tl.program_id(0), OP.groups, OP.taps * OP.C, OP)
    mask = (k < OP.K) & (column < OP.taps * OP.C)
    await_inputs(OP)
    weights = tl.load(w + ((group * OP.K + k) * (OP.taps * OP.C) + column), mask)
    line = (group * OP.C + column % OP.C) * OP.taps + column // OP.C
    tl.store(packed + (line * OP.K + k), round_to_tf32(weights), mask)
