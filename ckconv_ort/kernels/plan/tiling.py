"""How a kernel cuts a problem into workgroups, for any number of the manifest's `rows`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ckconv_ort.kernels.plan.launch import Launch

PARTIAL_SIZE = 4  # Every type accumulates in 32 bits.


class Workgroup(NamedTuple):
    """What one workgroup holds, and does in one step of its reduction."""

    threads: int
    shared_bytes: int
    sums: int
    loaded_bytes: int
    lane_bytes: int  # Of one lane's load.
    steps_in_flight: float
    operations: float = 0  # On the matrix units, as their cost in fp16 ones.
    matrix_bytes: int = 0  # Which those read from shared memory.
    products: int = 0  # On the vector units.
    # Of the loaded ones: weights that all workgroups fetch past their cache, in broken lines.
    ragged_bytes: int = 0
    finishing: float = 1  # What a sum costs at the end, beside one that is only stored.
    gathered: float = 0  # The share of the loads that go through the filter's window.
    byte_type: str = ""  # Of the matrix instructions that it asks for, if that has 8 bits.

    @property
    def thread_loads(self) -> float:
        return self.loaded_bytes / self.lane_bytes / self.threads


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
    splits_added_at_once: int = 1  # By the pass after the product.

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
