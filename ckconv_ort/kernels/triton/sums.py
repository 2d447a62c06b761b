"""The launches of the gradients that add up tiles of rows in registers."""

import math

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Integer, Launch, Scalar, Tensor, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import ROWS, ceil_div
from ckconv_ort.kernels.plan.splitting import Schedule, batch_sum
from ckconv_ort.kernels.plan.tiling import Tiling, Totals, Workgroup
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Fixed, Launcher
from ckconv_ort.ops import BiasGradientProblem, ConvProblem, Dims


def bias_gradient(problem: BiasGradientProblem, launch: Launcher, tile: Tile) -> Schedule:
    channels, (dy, _) = problem.channels, tensors_of(problem, problem.channels)
    launch = launch.knowing(K=channels, result_size=channels)
    workgroups = ceil_div(channels, tile.columns)

    def with_splits(splits: int) -> Launch:
        arguments = dy, scratch_of(problem), Integer(ROWS), splits, Scalar.piece
        return launch("backward_weight.bias_gradient", tile, (workgroups, splits, 1), *arguments)

    totals = Totals(0, channels * dy.dtype.size, channels)
    tiling = Tiling(tile.rows, workgroups, 0, with_splits, _workgroup(launch, tile, dy), totals)
    return batch_sum(problem, tiling, launch)


def strided_depthwise(problem: ConvProblem, launch: Launcher, tile: Tile, *views: Dims) -> Schedule:
    """A weight gradient. `views` has the strides of dY and of X.

    They count elements along the batch, depth, height, width, group and channel.
    """
    gemm, (dy, x, _) = Gemm(problem), tensors_of(problem, 1)
    workgroups = ceil_div(problem.out_channels, tile.columns) * gemm.taps
    # All views share one kernel. A manifest has no negative integer of 64 bits, though.
    strides = [tuple(map(Fixed, each)) if launch.constants.wide else each for each in views]

    def with_splits(splits: int) -> Launch:
        function, grid = "strided.strided_depthwise_backward_weight", (workgroups, splits, 1)
        tensors = (dy, x), scratch_of(problem)
        return launch(function, tile, grid, *tensors, GEOMETRY, *strides, splits, Scalar.piece)

    workgroup = _workgroup(launch, tile, dy, x)
    tiling = Tiling(tile.rows, workgroups, 0, with_splits, workgroup, gemm.totals)
    return batch_sum(problem, tiling, launch)


def _workgroup(launch: Launcher, tile: Tile, *tensors: Tensor) -> Workgroup:
    """Each step loads a tile from each of the tensors."""
    elements, threads = tile.rows * tile.columns, tile.warps * launch.target.wave_size
    loads = (math.gcd(t.alignment, ceil_div(elements, threads) * t.dtype.size) for t in tensors)
    loaded_bytes = elements * sum(tensor.dtype.size for tensor in tensors)
    return Workgroup(threads, 0, elements, loaded_bytes, min(loads), 2)
