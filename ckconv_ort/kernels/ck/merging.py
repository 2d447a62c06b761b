"""Narrow groups that CK Tile multiplies as one.

Forward and backward data then read a copy of W that is zero off the diagonal.
"""

from ckconv_ort.kernels.ck.packed_filters import PackedFilters
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES
from ckconv_ort.kernels.plan.sizes import grid_of
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import ConvProblem, QuantizedConvProblem


def groups_to_fill(problem: ConvProblem, channels: int) -> int:
    count = Gemm(problem).groups_within(channels)
    return count if may_merge(problem) and copy_fits(problem, count) else 1


def may_merge(problem: ConvProblem) -> bool:
    """A zero point of W multiplies the sum of a window, which has to be of one group."""
    return not (isinstance(problem, QuantizedConvProblem) and problem.has_weight_zero_points)


def copy_fits(problem: ConvProblem, count: int) -> bool:
    if isinstance(problem, QuantizedConvProblem):
        gemm = Gemm(problem)
        return max(PackedFilters(gemm, count).size, gemm.weights) <= MAX_NARROW_BYTES
    has_no_copy = problem.direction == "backward_weight" or count == 1
    return has_no_copy or _copy_bytes(problem, count) <= MAX_NARROW_BYTES


def with_spread_weights(schedule: Schedule, problem: ConvProblem, count: int) -> Schedule:
    """`schedule` merges `count` groups, and is given the copy in place of W."""
    gemm, launch, tile = Gemm(problem), Launcher(schedule.target), Tile(1, 256)
    w, (c, k), weights = gemm.factors[1], gemm.channels, gemm.weights * count
    grid, sizes = grid_of((weights, tile.columns)), (weights, c, k * gemm.taps, count)
    spread = launch("packing.spread_groups", tile, grid, w.in_rows(1), w.packed, sizes)
    return schedule.with_packed_weights(spread, _copy_bytes(problem, count))


def _copy_bytes(problem: ConvProblem, count: int) -> int:
    gemm = Gemm(problem)
    return gemm.weights * count * gemm.factors[1].dtype.size
