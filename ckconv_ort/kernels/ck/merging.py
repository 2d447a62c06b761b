"""Narrow groups that CK Tile multiplies as one.

Forward and backward data then read a copy of W that is zero off the diagonal.
"""

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES, Tensor
from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import launch
from ckconv_ort.ops import ConvProblem


def groups_to_fill(problem: ConvProblem, channels: int) -> int:
    count = Gemm(problem).groups_within(channels)
    return count if copy_fits(problem, count) else 1


def copy_fits(problem: ConvProblem, count: int) -> bool:
    return problem.direction == "backward_weight" or _copy_bytes(problem, count) <= MAX_NARROW_BYTES


def with_spread_weights(schedule: Schedule, problem: ConvProblem, count: int) -> Schedule:
    """`schedule` merges `count` groups, and is given the copy in place of W."""
    gemm, dtype, tile = Gemm(problem), problem.dtype, Tile(1, 256)
    (c, k), weights = gemm.channels, gemm.weights * count
    tensors = Tensor("w", dtype, dtype.size), Tensor.packed(dtype)
    grid, sizes = (ceil_div(weights, tile.columns), 1, 1), (weights, c, k * gemm.taps, count)
    spread = launch(
        schedule.target, "packing.spread_groups", Constants(), tile, grid, tensors, sizes
    )
    return schedule.with_packed_weights(spread, dtype, _copy_bytes(problem, count))


def _copy_bytes(problem: ConvProblem, count: int) -> int:
    return Gemm(problem).weights * count * problem.dtype.size
