"""The launches around a split reduction, and the bias gradient, which is nothing else."""

import math
from dataclasses import replace

from ckconv_ort.kernels.cost import Workgroup
from ckconv_ort.kernels.gemm import Gemm
from ckconv_ort.kernels.launch import Launch, Tensor, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.tiling import Tiling, Totals
from ckconv_ort.kernels.triton.constants import Constants, Tile, row_tile
from ckconv_ort.kernels.triton.kernel import CLAMP, launch
from ckconv_ort.problem import BiasGradientProblem, ConvProblem, DType


def bias_tiling(problem: BiasGradientProblem, target: Target, constants: Constants) -> Tiling:
    tile = row_tile(problem.channels)
    workgroups = ceil_div(problem.channels, tile.columns)
    tensors = Tensor.of_rows("dy", problem.dtype, problem.channels), Tensor.scratch()

    def with_splits(splits: int) -> Launch:
        function, grid = "backward_weight.bias_gradient", (workgroups, splits, 1)
        return launch(target, function, constants, tile, grid, tensors, ("rows", splits, "piece"))

    workgroup = row_workgroup(tile, target, problem.dtype, problem.channels, tensors=1)
    totals = Totals(0, problem.channels * problem.dtype.size, problem.channels)
    return Tiling(tile.rows, workgroups, 0, with_splits, workgroup, totals)


def row_workgroup(
    tile: Tile, target: Target, dtype: DType, channels: int, tensors: int
) -> Workgroup:
    """Each step loads a tile of rows of `channels` from each of the tensors, into registers."""
    elements, threads = tile.rows * tile.columns, tile.warps * target.wave_size
    lane_bytes = math.gcd(16, channels * dtype.size, ceil_div(elements, threads) * dtype.size)
    return Workgroup(threads, 0, elements, tensors * elements * dtype.size, lane_bytes, 2)


def clear_partials(target: Target, constants: Constants) -> Launch:
    tile = Tile(1, 1024)
    grid = ceil_div(constants.result_size, tile.columns), 1, 1
    function, tensors = "partials.clear_partials", [Tensor.scratch()]
    return launch(target, function, _sizes_only(constants), tile, grid, tensors, ["piece"])


def partials_tile(constants: Constants) -> Tile:
    """A small result has many splits, and the lanes then share those out too."""
    return Tile(16, 32) if constants.result_size < 1 << 16 else Tile(1, 512)


def sum_partials(dtype: DType, target: Target, constants: Constants, splits: int) -> Launch:
    tile = partials_tile(constants)
    grid = ceil_div(constants.result_size, tile.columns), 1, 1
    function, tensors = "partials.sum_partials", (Tensor.scratch(), Tensor("y", dtype, dtype.size))
    last = launch(target, function, _sizes_only(constants), tile, grid, tensors, (splits, "piece"))
    return replace(last, finishes=True)


def finish_backward_data(
    problem: ConvProblem, target: Target, constants: Constants, splits: int
) -> Launch:
    tile = row_tile(problem.in_channels)
    grid = f"batch*in_pixels*/{tile.rows}*{ceil_div(problem.in_channels, tile.columns)}", 1, 1
    gemm = Gemm(problem)
    tensors = Tensor.scratch(), gemm.epilogue_tensors() + gemm.operands()
    scalars = "batch", "in_pixels", CLAMP, splits
    return launch(target, "partials.finish_backward_data", constants, tile, grid, tensors, scalars)


def _sizes_only(constants: Constants) -> Constants:
    """So that results of one size share a kernel."""
    return Constants(result_size=constants.result_size, wide=constants.wide)
