"""The launches around a split reduction, and the bias gradient, which is nothing else."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.cost import Workgroup
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Integer, Launch, Scalar, Tensor
from ckconv_ort.kernels.plan.sizes import ROWS, ceil_div, grid_of
from ckconv_ort.kernels.plan.tiling import Tiling, Totals
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import launch
from ckconv_ort.ops import BiasGradientProblem, ConvProblem, DType

FINISHING_TILE = Tile(1, 512, 8)
_FEW_SPLITS = 16


def bias_tiling(
    problem: BiasGradientProblem, target: Target, constants: Constants, tile: Tile
) -> Tiling:
    workgroups = ceil_div(problem.channels, tile.columns)
    tensors = Tensor.of_rows("dy", problem.dtype, problem.channels), Tensor.scratch()

    def with_splits(splits: int) -> Launch:
        function, grid = "backward_weight.bias_gradient", (workgroups, splits, 1)
        scalars = Integer(ROWS), splits, Scalar.piece
        return launch(target, function, constants, tile, grid, tensors, scalars)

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
    return launch(target, function, _sizes_only(constants), tile, grid, tensors, [Scalar.piece])


def partials_tile(constants: Constants, splits: int) -> Tile:
    """Lanes share out the splits of a small result too, if it has many."""
    if splits > _FEW_SPLITS and constants.result_size < 1 << 13:
        return Tile(32, 32, 8, warps=8)
    if splits > _FEW_SPLITS and constants.result_size < 1 << 17:
        return Tile(8, 64, 8)
    return FINISHING_TILE if constants.result_size < 1 << 20 else Tile(1, 1024, 4)


def sum_partials(dtype: DType, target: Target, constants: Constants, splits: int) -> Launch:
    tile = partials_tile(constants, splits)
    grid = ceil_div(constants.result_size, tile.columns), 1, 1
    y = Tensor.of_rows("y", dtype, math.gcd(constants.result_size, 4))
    function, tensors = "partials.sum_partials", (Tensor.scratch(), y)
    scalars = splits, Scalar.piece
    last = launch(target, function, _sizes_only(constants), tile, grid, tensors, scalars)
    return replace(last, stage="finish")


def finish_rows(problem: ConvProblem, target: Target, constants: Constants, splits: int) -> Launch:
    gemm, tile = Gemm(problem), FINISHING_TILE
    grid = grid_of((gemm.result_rows * gemm.result_channels, tile.columns))
    tensors = Tensor.scratch(), gemm.epilogue_tensors() + gemm.operands()
    # So that results with the same channels and epilogue share a kernel.
    own = Constants(
        wide=constants.wide,
        gathers=True,
        K=gemm.result_channels,
        epilogue=constants.epilogue,
        residual=constants.residual,
        is_full=constants.is_full,
    ).with_expression(problem.epilogue.expression)
    scalars = Integer(gemm.result_rows), CLAMP, splits
    return launch(target, "partials.finish_rows", own, tile, grid, tensors, scalars)


def _sizes_only(constants: Constants) -> Constants:
    """So that results of one size share a kernel."""
    sizes = Constants(
        result_size=constants.result_size,
        wide=constants.wide,
        gathers=True,
        interleaved=constants.interleaved,
    )
    return replace(sizes, taps=constants.taps, taps_first=True) if constants.taps_first else sizes
