"""Partial sums in the order in which a lane of NVIDIA's matrix units holds them.

Of 16 columns, a lane has a pair in each half. Stored side by side they make one vector, so a tile
leaves the registers without passing shared memory. Any other layout is converted, and is right too.
"""

import triton
import triton.language as tl


@triton.jit
def interleaved(sums: tl.tensor) -> tl.tuple:
    """A tile as runs of 16 columns, and the row and the column where each element is stored.

    A warp holds two bands of eight rows, and the runs follow each other as the warps do.
    """
    ROWS: tl.constexpr = sums.shape[0]
    COLUMNS: tl.constexpr = sums.shape[1]
    held = tl.reshape(sums, (ROWS // 16, 2, 8, COLUMNS // 16, 2, 4, 2))
    runs = tl.reshape(tl.permute(held, (3, 1, 0, 2, 5, 4, 6)), (ROWS * COLUMNS // 16, 16))
    run = tl.arange(0, ROWS * COLUMNS // 16)[:, None]
    row = run // 8 % (ROWS // 16) * 16 + run // (ROWS // 2) % 2 * 8 + run % 8
    return runs, row, run // ROWS * 16 + tl.arange(0, 16)[None, :]


@triton.jit
def in_order(totals: tl.tensor) -> tl.tensor:
    """Of one row that was stored so."""
    runs = tl.reshape(totals, (totals.shape[1] // 16, 4, 2, 2))
    return tl.reshape(tl.permute(runs, (0, 2, 1, 3)), totals.shape)


# A result of bytes: a lane's eight pairs among 64 columns are made neighbouring channels, by the
# order in which the tile takes the filters. The rows are dealt to OP.held_warps warps.


@triton.jit
def held_column(column: tl.tensor) -> tl.tensor:
    """The filter that a column of the product takes."""
    held = column & ~0b111110 | (column & 0b110) << 3 | (column & 0b111000) >> 2
    return tl.max_contiguous(tl.multiple_of(held, [1, 2]), [1, 2])


@triton.jit
def as_stored(held: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """A tile as runs of 64 channels, in the order in which Triton deals them to the lanes."""
    BANDS: tl.constexpr = OP.tile_rows // (16 * OP.held_warps)
    parts = tl.reshape(held, (BANDS, OP.held_warps, 2, 8, OP.tile_columns // 64, 8, 4, 2))
    runs = tl.permute(parts, (4, 0, 2, 1, 3, 6, 5, 7))
    return tl.reshape(runs, (OP.tile_rows * OP.tile_columns // 64, 64))


@triton.jit
def as_held(runs: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    BANDS: tl.constexpr = OP.tile_rows // (16 * OP.held_warps)
    parts = tl.reshape(runs, (OP.tile_columns // 64, BANDS, 2, OP.held_warps, 8, 4, 8, 2))
    held = tl.permute(parts, (1, 3, 2, 4, 0, 6, 5, 7))
    return tl.reshape(held, (OP.tile_rows, OP.tile_columns))


@triton.jit
def stored_places(OP: tl.constexpr) -> tl.tuple:
    """The row and the channel, within the tile, of each element of `as_stored`."""
    BAND: tl.constexpr = 16 * OP.held_warps
    run = tl.arange(0, OP.tile_rows * OP.tile_columns // 64)[:, None]
    in_band = run // 8 % OP.held_warps * 16 + run // (BAND // 2) % 2 * 8 + run % 8
    row = run % OP.tile_rows // BAND * BAND + in_band
    return row, run // OP.tile_rows * 64 + tl.arange(0, 64)[None, :]
