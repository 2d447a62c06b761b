"""How a kernel cuts a problem into workgroups, for any number of the manifest's `rows`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ckconv_ort.kernels.plan.cost import Work, Workgroup
from ckconv_ort.kernels.plan.launch import Launch
from ckconv_ort.kernels.plan.sizes import ceil_div

PARTIAL_SIZE = 4


@dataclass(frozen=True)
class Totals:
    """What a problem needs, whichever kernel runs it."""

    row_operations: float
    row_bytes: int
    results: int  # For each row, or in all where the sum runs over the rows.


@dataclass(frozen=True)
class Tiling:
    rows: float  # How many a workgroup, or one step of its sum, takes.
    workgroups: float  # For that many rows, or for one split of a sum over them.
    steps: int  # Of the reduction, or 0 where that runs over the rows.
    launch: Callable[[int], Launch]  # Given the number of splits.
    workgroup: Workgroup
    totals: Totals
    # Sums over all rows in one launch, and writes the result itself.
    whole_sum: Callable[[], Launch] | None = None
    copied_row_bytes: int = 0  # By a pass before the product.
    resident: int = 0  # If so many workgroups stay, and share all the work out.

    @property
    def sums_rows(self) -> bool:
        return not self.steps

    def tiles_and_steps(self, rows: int) -> tuple[float, int]:
        """The workgroups of an unsplit run, and the steps of each."""
        row_tiles = math.ceil(rows / self.rows)
        if self.sums_rows:
            return self.workgroups, row_tiles
        return self.workgroups * row_tiles, self.steps

    def partial_bytes(self, rows: int, splits: int) -> int:
        if self.sums_rows and not (splits == 1 and self.whole_sum):
            return splits * self.totals.results * PARTIAL_SIZE
        return splits * rows * self.totals.results * PARTIAL_SIZE if splits > 1 else 0

    def work(self, rows: int, splits: int, splits_added_at_once: int) -> Work:
        tiles, steps = self.tiles_and_steps(rows)
        workgroups, own_steps, own_tiles = math.ceil(tiles * splits), ceil_div(steps, splits), 1
        if self.resident:
            own_tiles = ceil_div(workgroups, self.resident)
            workgroups, own_steps = min(workgroups, self.resident), own_tiles * steps
        return Work(
            self.workgroup,
            workgroups,
            own_steps,
            own_tiles,
            rows * self.totals.row_operations,
            rows * self.totals.row_bytes,
            self.partial_bytes(rows, splits) + rows * self.copied_row_bytes,
            ceil_div(splits, splits_added_at_once),
        )
