"""A tiling with the passes around it, for each number of splits of its reduction.

A split reduction writes fp32 partial sums, which a second kernel adds in a fixed order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

from ckconv_ort.kernels.plan import cost
from ckconv_ort.kernels.plan.choices import MAX_SPLIT_K
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Kernel, Launch, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, ROWS, Condition, Size
from ckconv_ort.kernels.plan.tiling import PARTIAL_SIZE, Tiling
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import reductions
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import ConvProblem, Problem

MAX_PARTIAL_BYTES = 128 << 20
# A kernel without a matrix product needs more workgroups in flight than split-K would give it.
_MOST_SPLITS_OF_A_PLAIN_SUM = 4096


@dataclass(frozen=True, eq=False)
class Schedule:
    """How one config runs one problem: its cost and its launches, for any size and split."""

    target: Target
    tiling: Tiling
    launches: Callable[[int], Variant]  # Given the number of splits.
    most_splits: int = 1
    conditions: tuple[Condition, ...] = ()  # Those of a config that does not run every size.

    def variant(self, splits: int) -> Variant:
        variant = self.launches(splits)
        return replace(variant, conditions=variant.conditions + self.conditions)

    @cached_property
    def kernel(self) -> Kernel:
        return self.tiling.launch(1).kernel

    def splits(self, rows: int) -> list[int]:
        """Those worth trying: the powers of two, and the counts that just fill the GPU."""
        tiles, steps = self.tiling.tiles_and_steps(max(rows, 1))
        if tiles >= self.target.card.compute_units and not self.tiling.sums_rows:
            return [1]
        most = min(self.most_splits, steps)
        counts = {1 << exponent for exponent in range(most.bit_length())}
        fills = (1, 2, 3, 4, 5, 8) if self.tiling.sums_rows else (1,)
        counts |= {int(self.target.card.compute_units * each / tiles) for each in fills}
        affordable = (n for n in counts if self.tiling.partial_bytes(rows, n) <= MAX_PARTIAL_BYTES)
        return sorted({1, *(n for n in affordable if 1 < n <= most)})

    @cached_property
    def seconds(self) -> Callable[[int, int], float]:
        """Of the estimate for rows and splits, which selection asks for again and again."""
        return cache(lambda rows, splits: self.estimate(rows, splits).seconds)

    def estimate(self, rows: int, splits: int) -> cost.Estimate:
        return cost.estimate(self.tiling, max(rows, 1), splits, self.target)

    def with_packed_weights(self, pack: Launch, size: int) -> "Schedule":
        """In place of W, the product reads the copy of `size` bytes that `pack` makes."""

        def variant(splits: int) -> Variant:
            plain = self.launches(splits)
            product, *others = plain.launches
            first = replace(pack, stage="prepare"), product.reading(w="packed")
            return replace(plain, launches=(*first, *others), packed_bytes=size)

        return replace(self, launches=variant)


def row_sums(problem: ConvProblem, tiling: Tiling, launch: Launcher) -> Schedule:
    """For a forward or backward-data product."""
    gemm = Gemm(problem)

    def variant(splits: int) -> Variant:
        if splits == 1:
            return Variant((tiling.launch(1),))
        finish = reductions.finish_rows(gemm, launch, splits)
        scratch = gemm.result_rows * gemm.result_channels * splits * PARTIAL_SIZE
        return Variant((tiling.launch(splits), finish), scratch_bytes=scratch)

    tiling = replace(tiling, splits_added_at_once=reductions.FINISHING_TILE.depth)
    return Schedule(launch.target, tiling, variant, 1 if tiling.resident else MAX_SPLIT_K)


def batch_sum(problem: Problem, tiling: Tiling, launch: Launcher) -> Schedule:
    """For a gradient that sums over the batch."""
    constants = launch.constants

    def variant(splits: int) -> Variant:
        slabs = 1 if constants.atomics else splits
        clear = (reductions.clear_partials(problem, launch),) if constants.atomics else ()
        finish = reductions.sum_partials(problem, launch, slabs)
        scratch = Size(constants.result_size * slabs * PARTIAL_SIZE)
        shortcut = None
        if splits == 1 and tiling.whole_sum and not constants.atomics:
            in_one_piece = ROWS >= 1, BATCH.equals(Size.named("x.0"))
            shortcut = Variant((tiling.whole_sum(),), conditions=in_one_piece)
        launches = *clear, tiling.launch(splits), finish
        return Variant(launches, scratch_bytes=scratch, shortcut=shortcut)

    most = MAX_SPLIT_K
    if not tiling.workgroup.operations:
        affordable = max(MAX_PARTIAL_BYTES // tiling.partial_bytes(1, 1), 1)
        most = min(affordable, _MOST_SPLITS_OF_A_PLAIN_SUM)
    tile = reductions.partials_tile(constants.result_size, most)
    tiling = replace(tiling, splits_added_at_once=tile.rows * tile.depth)
    return Schedule(launch.target, tiling, variant, most)
