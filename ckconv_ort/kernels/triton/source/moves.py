"""The ops that only move elements."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index, program_by_cache, quotient, tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.requantizing import requantized, x_zero_of
from ckconv_ort.kernels.triton.source.vectors import elements_of, unravel, vectors_of


@triton.jit
def source_position(position: tl.tensor, axis: tl.tuple, KIND: tl.constexpr) -> tl.tensor:
    """Where a position on an `Axis` of y lies in x."""
    size, _stride, start, step = axis
    if KIND == "slice":
        first = tl.where(start < 0, start + size, start)
        position = tl.minimum(tl.maximum(first, 0), size - 1) + position * step
    elif KIND != "same":
        position += start * step
    if KIND == "edge":
        position = tl.minimum(tl.maximum(position, 0), size - 1)
    if KIND == "wrap":
        position %= size
    if KIND == "reflect":
        period = tl.maximum(2 * size - 2, 1)
        position = tl.abs(position) % period
        position = tl.minimum(position, period - position)
    return position


@triton.jit
def gather(
    x: tl.tensor,
    y: tl.tensor,
    count: tl.tensor,
    inner_sizes: tl.tuple,
    axes: tl.tuple,
    kinds: tl.tuple,
    fill_bits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """A slice, a pad, a repetition, or a transpose that leaves the last axis where it is."""
    await_inputs(OP)
    flat = vectors_of(tl.program_id(0), OP)
    position = unravel(flat, inner_sizes, OP)
    source, mask = index(0, OP), flat < count
    for a in tl.static_range(len(axes)):
        at = source_position(position[a], axes[a], kinds[a])
        source += at * axes[a][1]
        if kinds[a] == "constant":
            mask &= (at >= 0) & (at < axes[a][0])
    fill = fill_bits.to(tl.float32, bitcast=True).to(x.dtype.element_ty)
    values = tl.load(elements_of(x, source, OP), mask, fill)
    tl.store(elements_of(y, flat, OP), values, flat < count)


@triton.jit
def concat(
    y: tl.tensor,
    inputs: tl.tuple,
    widths: tl.tuple,
    rows: tl.tensor,
    y_width: tl.tensor,
    requantizations: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """Joins matrices side by side. The programs take the tiles of one input after another.

    `requantizations` is empty, or has one for each input.
    """
    await_inputs(OP)
    tile, column = index(tl.program_id(0), OP), index(0, OP)
    x, width, x_tile, x_column = inputs[0], widths[0], tile, column
    own: tl.tuple = requantizations[0] if len(requantizations) > 0 else ()
    for i in tl.static_range(1, len(inputs)):
        tile -= tl.cdiv(rows * widths[i - 1], OP.tile_rows)
        column += widths[i - 1]
        x, width = tl.where(tile >= 0, inputs[i], x), tl.where(tile >= 0, widths[i], width)
        x_tile, x_column = tl.where(tile >= 0, tile, x_tile), tl.where(tile >= 0, column, x_column)
        if len(requantizations) > 0:
            x_zero, factor, y_zero = requantizations[i]
            own = tl.where(tile >= 0, x_zero, own[0]), tl.where(tile >= 0, factor, own[1]), y_zero
    flat = vectors_of(x_tile, OP)
    mask = flat < rows * width
    target = flat + quotient(flat, tl.maximum(width, 1), OP) * (y_width - width) + x_column
    values = tl.load(elements_of(x, flat, OP), mask)
    if len(requantizations) > 0:
        values = requantized(values - x_zero_of(own), own)
    tl.store(elements_of(y, target, OP), values, mask)


@triton.jit
def transpose(
    x: tl.tensor,
    y: tl.tensor,
    x_last: tl.tuple,
    y_last: tl.tuple,
    count: tl.tensor,
    inner_sizes: tl.tuple,
    strides: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """A tile spans the last axis of x and that of y, so both are accessed as they lie.

    Each of these two is a size and its stride in the other tensor. The tile's rows run over all
    other axes, which have a stride in x and one in y.
    """
    await_inputs(OP)
    tiles = tl.cdiv(x_last[0], OP.tile_depth), tl.cdiv(y_last[0], OP.tile_columns)
    tile = unravel(index(tl.program_id(0), OP), tiles, OP)
    row = tile[0] * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None, None]
    along_x = tile[1] * OP.tile_depth + tl.arange(0, OP.tile_depth)[None, :, None]
    along_y = tile[2] * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, None, :]
    source, target = along_y * y_last[1] + along_x, along_x * x_last[1] + along_y
    position = unravel(row, inner_sizes, OP)
    for axis in tl.static_range(len(strides)):
        source += position[axis] * strides[axis][0]
        target += position[axis] * strides[axis][1]
    mask = (row < count) & (along_x < x_last[0]) & (along_y < y_last[0])
    # With no other axis, the offsets still lack the tile's rows.
    source, target = tl.broadcast_to(source, mask.shape), tl.broadcast_to(target, mask.shape)
    tl.store(y + target, tl.load(x + source, mask), mask)


@triton.jit
def change_layout(
    x: tl.tensor, y: tl.tensor, rows: tl.tensor, in_pixels: tl.tensor, OP: tl.constexpr
) -> None:
    await_inputs(OP)
    row, _, channel = tile_of(program_by_cache(OP), 1, OP.C, OP)
    mask = (row < rows) & (channel < OP.C)
    first = (row // in_pixels * OP.C + channel) * in_pixels + row % in_pixels
    last = row * OP.C + channel
    values = tl.load(x + (first if OP.to_channels_last else last), mask).to(tl.float32)
    tl.store(y + (last if OP.to_channels_last else first), values, mask)
