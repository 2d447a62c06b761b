"""The forward convolution."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import kept_apart, load_bias, multiply_add, no_sums
from ckconv_ort.kernels.triton.source.images import pixel_address, position_of, tap_of, tap_offset
from ckconv_ort.kernels.triton.source.indexing import address, corner_of, quotient, share, tile_of
from ckconv_ort.kernels.triton.source.interleaving import held_column, stored_places
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start, prefetch
from ckconv_ort.kernels.triton.source.partials import store_sums
from ckconv_ort.kernels.triton.source.quantized_epilogue import (
    store_requantized,
    with_full_operands,
)
from ckconv_ort.kernels.triton.source.windows import absent_taps, has_tap, window_start
from ckconv_ort.kernels.triton.source.zero_points import (
    corrected,
    less_weight_zero_points,
    load_correction,
    load_patches,
    load_zero_points,
)


@triton.jit
def forward_sums(operands: tl.tuple, only: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """`only` may name one of the merged groups, and the others' inputs then count as zero."""
    x, w, zeros, starts, windows, group, column, begin, end = operands
    DEPTH: tl.constexpr = OP.taps * OP.C
    OWN_C: tl.constexpr = OP.C // OP.merged
    filters = address(group * OP.K + column, OP) * (1 if OP.has_turned_weights else OP.taps * OWN_C)
    lane = tl.arange(0, OP.tile_depth)
    sums = no_sums(OP)
    for step in tl.range(
        begin, end, num_stages=None if only is None else 1, loop_unroll_factor=OP.unroll
    ):
        k = step * OP.tile_depth + lane
        if OP.C % OP.tile_depth == 0:  # The whole step lies in one tap.
            number = quotient(step, OP.C // OP.tile_depth, OP)
            c = (step * OP.tile_depth - number * OP.C) + lane[None, :]
        else:
            number, c = k[None, :] // OP.C, k[None, :] % OP.C
        tap, exists, w_mask = tap_of(number, OP), True, column < OP.K
        if DEPTH % OP.tile_depth != 0:
            exists, w_mask = k[None, :] < DEPTH, w_mask & (k[:, None] < DEPTH)
        x_mask, weight = has_tap(windows, tap, exists, OP.dilations, OP), k[:, None]
        if OP.merged > 1:
            w_mask &= weight % OP.C // OWN_C == column // (OP.K // OP.merged)
            weight = weight // OP.C * OWN_C + weight % OWN_C
        if OP.has_turned_weights:
            weight *= OP.groups * OP.K
        if only is not None:
            x_mask &= c // OWN_C == only
        element = pixel_address(0, tap_offset(number, OP), windows[2], OP) * (OP.groups * OP.C) + c
        patches = load_patches(x + (starts + element), x_mask, zeros, OP)
        sums = multiply_add(patches, tl.load(w + (filters + weight), w_mask, 0.0), sums, OP)
        sums = less_weight_zero_points(patches, w_mask, zeros, sums, OP)
    return sums


@triton.jit
def result_places(tile: tl.tensor, rows: tl.tensor, OP: tl.constexpr) -> tl.tuple:
    """The offsets and the mask of a quantized product's stores."""
    row, group, column = tile_of(tile, OP.groups, OP.K, OP)
    if OP.held_warps:
        first_row, _, first_column = corner_of(tile, OP.groups, OP.K, OP)
        row, column = stored_places(OP)
        row, column = first_row + row, first_column + column
    offset = address(row, OP) * (OP.groups * OP.K) + (group * OP.K + column)
    return offset, (row < rows) & (column < OP.K)


@triton.jit
def forward_tile(tile: tl.tensor, arguments: tl.tuple, OP: tl.constexpr) -> None:
    factors, epilogue, scratch, geometry, clamp, splits = arguments
    batch, large, small, pads = geometry
    row, group, column = tile_of(tile, OP.groups, OP.K, OP)
    if OP.held_warps:
        column = held_column(column)
    rows = batch * small[0] * small[1] * small[2]
    image, position = position_of(row, small, OP)
    start = window_start(position, pads, OP)
    starts = pixel_address(image, start, large, OP) * (OP.groups * OP.C) + group * OP.C
    windows = absent_taps(row < rows, start, OP.dilations, large, OP), start, large
    STEPS: tl.constexpr = (OP.taps * OP.C + OP.tile_depth - 1) // OP.tile_depth
    begin, end = share(STEPS, tl.program_id(1), splits) if OP.is_split else (0, STEPS)

    if not OP.persistent:
        await_inputs(OP)
    channel, masks = group * OP.K + column, (row < rows, column < OP.K)
    bias = load_bias(epilogue, channel, masks[1], OP)
    zeros = load_zero_points(factors, channel, masks[1], OP)
    correction = load_correction(factors, zeros, channel, masks[1], OP.taps * OP.C // OP.merged, OP)
    REQUANTIZES: tl.constexpr = OP.factor_type != "" and not OP.is_split
    if REQUANTIZES:
        offset, mask = result_places(tile, rows, OP)
        if OP.held_warps:  # Bytes take few registers, and their wait is hidden here.
            bias = with_full_operands(bias, offset, mask, OP)
    operands = factors[0], factors[1], zeros, starts, windows, group, column, begin, end
    sums = kept_apart(forward_sums, operands, column // (OP.K // OP.merged), OP)
    sums = corrected(sums, correction, OP)
    if not OP.persistent:
        let_next_start(OP)
    if REQUANTIZES:
        if not OP.held_warps:
            bias = with_full_operands(bias, offset, mask, OP)
        store_requantized(sums, bias, epilogue[2], offset, mask, OP)
    else:
        destination = epilogue, bias, clamp, scratch
        store_sums(sums, destination, row, rows, channel, masks, OP.groups * OP.K, OP)


@triton.jit
def conv_forward(
    factors: tl.tuple,
    epilogue: tl.tuple,
    scratch: tl.tensor,
    geometry: tl.tuple,
    clamp: tl.tuple,
    splits: tl.tensor,
    tiles: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """An implicit GEMM: output pixels by a group's K channels, reduced over taps and its C.

    The grid's y counts the splits. A persistent program loads its next tile while it ends the last.
    """
    prefetch(factors[1], OP.result_size, OP)
    arguments = factors, epilogue, scratch, geometry, clamp, splits
    if OP.persistent:
        await_inputs(OP)
        for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
            forward_tile(tile, arguments, OP)
    else:
        forward_tile(tl.program_id(0), arguments, OP)
