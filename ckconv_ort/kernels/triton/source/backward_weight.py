"""The gradients that sum over the batch, as fp32 partial sums. The grid's y counts the splits."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add
from ckconv_ort.kernels.triton.source.images import pixel_address, position_of, row_of, tap_offset
from ckconv_ort.kernels.triton.source.indexing import address, index, share, tile_of
from ckconv_ort.kernels.triton.source.interleaving import interleaved
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.partials import store_partial
from ckconv_ort.kernels.triton.source.walking import in_ranges, joined, place_of, tap_ranges
from ckconv_ort.kernels.triton.source.windows import window_start, within


@triton.jit
def first_column(tile: tl.tensor, PART: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    """The like parts of all tiles are neighbours, so the large ones start at a cache line."""
    TILES: tl.constexpr = (OP.taps * OP.C + OP.tile_columns - 1) // OP.tile_columns
    return TILES * OP.column_parts[PART][0] + tile * OP.column_parts[PART][1]


@triton.jit
def part_of(column: tl.tensor, group: tl.tensor, sizes: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """What the loads of X for some of a tile's columns need, and no step changes."""
    large, small, pads = sizes
    offset = tap_offset(column // OP.C, OP)
    shift = offset[0] - pads[0], offset[1] - pads[1], offset[2] - pads[2]
    lanes = place_of(tl.arange(0, OP.tile_depth)[:, None], large, small, OP)
    ranges = tap_ranges(lanes, shift, large, small, OP)
    return column, group * OP.C + column % OP.C, offset, shift, lanes, ranges


@triton.jit
def load_patches(
    x: tl.tensor, rows: tl.tuple, part: tl.tuple, sizes: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    row, left, run = rows
    column, element, offset, shift, lanes, ranges = part
    large, small, pads = sizes
    if OP.taps * OP.C % OP.tile_columns != 0:  # One test then serves both bounds.
        left = tl.where(column < OP.taps * OP.C, left, 0)
    mask = tl.arange(0, OP.tile_depth)[:, None] < left
    if OP.has_vectors:
        mask = in_ranges(mask, run, ranges, small, OP)
        pixel = joined(run, lanes, large, small, OP)[3] + row_of(0, shift, large, OP)
        if OP.keeps_size:  # The rows of a lane then lie a constant apart.
            pixel = row + pixel_address(0, shift, large, OP)
    else:  # A lane has too many rows to keep the place of each.
        image, position = position_of(row, small, OP)
        start = window_start(position, pads, OP)
        mask = within(mask, start, offset, large, OP)
        pixel = row_of(image, start, large, OP) + row_of(0, offset, large, OP)
    return tl.load(x + (address(pixel, OP) * (OP.groups * OP.C) + element), mask, 0.0)


@triton.jit
def store_part(
    sums: tl.tensor, corner: tl.tuple, scratch: tl.tensor, piece: tl.tensor, OP: tl.constexpr
) -> None:
    OWN_C: tl.constexpr = OP.C // OP.merged
    if OP.interleaved:
        sums, k, column = interleaved(sums)
    else:
        k, column = tl.arange(0, sums.shape[0])[:, None], tl.arange(0, sums.shape[1])[None, :]
    group, k, column = corner[0], corner[1] + k, corner[2] + column
    mask = (k < OP.K) & (column < OP.taps * OP.C)
    if OP.merged > 1:  # Only the blocks on the diagonal are gradients.
        mask &= column % OP.C // OWN_C == k // (OP.K // OP.merged)
        column = column // OP.C * OWN_C + column % OWN_C
    result = (group * OP.K + k) * (OP.taps * OWN_C) + column
    store_partial(sums, scratch, tl.program_id(1), result, mask, piece, OP)


@triton.jit
def conv_backward_weight(
    factors: tl.tuple,
    scratch: tl.tensor,
    geometry: tl.tuple,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """An implicit GEMM: a group's K channels by its taps and C, reduced over output pixels.

    A tensor's side is a power of two, so a tile's columns come in such parts.
    """
    dy, x = factors
    batch, large, small, pads = geometry
    TILES: tl.constexpr = (OP.taps * OP.C + OP.tile_columns - 1) // OP.tile_columns
    ROW_TILES: tl.constexpr = (OP.K + OP.tile_rows - 1) // OP.tile_rows
    program = index(tl.program_id(0), OP)  # Neighbours share X, which each tap reads again.
    first_k = program % ROW_TILES * OP.tile_rows
    k = first_k + tl.arange(0, OP.tile_rows)[:, None]
    group, tile = program // (ROW_TILES * TILES), program // ROW_TILES % TILES
    channel, sizes = group * OP.K + k, (large, small, pads)
    parts: tl.tuple = ()
    sums: tl.tuple = ()
    for i in tl.static_range(len(OP.column_parts)):
        column = first_column(tile, i, OP) + tl.arange(0, OP.column_parts[i][1])[None, :]
        parts += (part_of(column, group, sizes, OP),)
        sums += (tl.zeros((OP.tile_rows, OP.column_parts[i][1]), tl.float32),)

    rows, lane = batch * small[0] * small[1] * small[2], tl.arange(0, OP.tile_depth)
    begin, end = share(tl.cdiv(rows, OP.tile_depth), tl.program_id(1), splits)
    run = place_of(begin * OP.tile_depth, large, small, OP)
    stride = place_of(tl.cast(OP.tile_depth, tl.int32), large, small, OP)
    await_inputs(OP)
    let_next_start(OP)
    for step in range(begin, end):
        left, row = rows - step * OP.tile_depth, address(step, OP) * OP.tile_depth + lane
        dy_mask = (lane[None, :] < left) & (k < OP.K)
        gradients = tl.load(dy + (row[None, :] * (OP.groups * OP.K) + channel), dy_mask, 0.0)
        added: tl.tuple = ()
        for i in tl.static_range(len(OP.column_parts)):
            patches = load_patches(x, (row[:, None], left, run), parts[i], sizes, OP)
            added += (multiply_add(gradients, patches, sums[i], OP),)
        sums = added
        if OP.has_vectors:
            run = joined(run, stride, large, small, OP)

    for i in tl.static_range(len(OP.column_parts)):
        store_part(sums[i], (group, first_k, first_column(tile, i, OP)), scratch, piece, OP)


@triton.jit
def bias_gradient(
    dy: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tensor,
    splits: tl.tensor,
    piece: tl.tensor,
    OP: tl.constexpr,
) -> None:
    lane, _, channel = tile_of(tl.program_id(0), 1, OP.K, OP)
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    begin, end = share(tl.cdiv(rows, OP.tile_rows), tl.program_id(1), splits)
    await_inputs(OP)
    for step in range(begin, end):
        row = lane + step * OP.tile_rows
        sums += tl.load(dy + (row * OP.K + channel), (row < rows) & (channel < OP.K), 0.0)
    total = tl.sum(sums, 0, keep_dims=True)
    store_partial(total, scratch, tl.program_id(1), channel, channel < OP.K, piece, OP)
