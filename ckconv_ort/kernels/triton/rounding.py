"""A copy of W in the form that the matrix units take for tf32: rounded, and in reduction order.

The product's kernel then neither rounds nor turns it, and on NVIDIA it passes no register.
"""

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Launch, Tensor
from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile, side_for
from ckconv_ort.kernels.triton.kernel import launch
from ckconv_ort.ops import ConvProblem


def takes_a_copy(problem: ConvProblem, constants: Constants) -> bool:
    return constants.tf32 and problem.direction != "backward_weight" and not constants.wide


def with_rounded_weights(schedule: Schedule, problem: ConvProblem) -> Schedule:
    size = Gemm(problem).weights * problem.dtype.size
    return schedule.with_packed_weights(_copy(problem, schedule.target), problem.dtype, size)


def _copy(problem: ConvProblem, target: Target) -> Launch:
    gemm, tensors = Gemm(problem), (Tensor("w", problem.dtype, 16), Tensor.packed(problem.dtype))
    if problem.direction == "forward":
        tile = Tile(1, 512)
        function, grid = "packing.round_weights", (ceil_div(gemm.weights, tile.columns), 1, 1)
        return launch(target, function, Constants(), tile, grid, tensors, [gemm.weights])
    c, k = gemm.channels
    tile, sizes = (
        Tile(side_for(k, 32), 32),
        Constants(groups=problem.groups, C=c, K=k, taps=gemm.taps),
    )
    tiles = problem.groups * ceil_div(k, tile.rows) * ceil_div(gemm.taps * c, tile.columns)
    return launch(target, "packing.round_and_turn_weights", sizes, tile, (tiles, 1, 1), tensors, [])
