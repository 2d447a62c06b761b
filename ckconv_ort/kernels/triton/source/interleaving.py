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
