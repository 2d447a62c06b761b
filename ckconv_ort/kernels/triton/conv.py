"""Chooses tiles for the Triton convolutions, and spells their launches."""

from dataclasses import replace

from ckconv_ort.kernels.gemm import Gemm, Tiling
from ckconv_ort.kernels.launch import Launch, Tensor, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile, power_of_two, row_tile
from ckconv_ort.kernels.triton.kernel import CLAMP, GEOMETRY, Argument, launch
from ckconv_ort.problem import ConvProblem, DType, OperandKind


def conv_constants(problem: ConvProblem, target: Target, base: Constants) -> Constants:
    gemm = Gemm(problem)
    return replace(
        base.with_window(problem.window).with_expression(problem.epilogue.expression),
        groups=problem.groups,
        C=gemm.channels[0],
        K=gemm.channels[1],
        epilogue=not problem.is_gradient,
        residual=problem.epilogue.residual,
        is_full=tuple(kind is OperandKind.full for kind in problem.epilogue.operands),
        tf32=problem.tf32 and target.has_tf32,
        result_size=gemm.weights,
    )


def dense_tiling(problem: ConvProblem, target: Target, constants: Constants, tile: Tile) -> Tiling:
    gemm = Gemm(problem)
    programs = f"{gemm.tiles(tile.rows, tile.columns)}*{problem.groups * gemm.phases}"

    def with_splits(splits: int) -> Launch:
        tensors, scalars = _operands(gemm, splits)
        if problem.direction == "backward_data":
            tensors, scalars = [*tensors, Tensor.scratch(splits > 1)], [*scalars, splits]
        function = f"{problem.direction}.conv_{problem.direction}"
        return launch(target, function, constants, tile, (programs, splits, 1), tensors, scalars)

    return gemm.tiling((tile.rows, tile.columns, tile.depth), with_splits)


def depthwise_tiles(problem: ConvProblem) -> list[Tile]:
    return [row_tile(_lane_channels(problem))]


def _lane_channels(problem: ConvProblem) -> int:
    return problem.in_channels if problem.direction == "backward_data" else problem.out_channels


def depthwise_tiling(
    problem: ConvProblem, target: Target, constants: Constants, tile: Tile
) -> Tiling:
    gemm = Gemm(problem)
    workgroups = ceil_div(_lane_channels(problem), tile.columns)
    if problem.direction == "backward_weight":
        workgroups *= gemm.taps
    programs = {
        "forward": f"rows/{tile.rows}*{workgroups}",
        "backward_data": f"batch*in_pixels*/{tile.rows}*{workgroups}",
        "backward_weight": f"{workgroups}",
    }[problem.direction]

    def with_splits(splits: int) -> Launch:
        function, grid = f"depthwise.depthwise_{problem.direction}", (programs, splits, 1)
        return launch(target, function, constants, tile, grid, *_operands(gemm, splits))

    return Tiling(tile.rows, workgroups, 0, with_splits)


def _operands(gemm: Gemm, splits: int) -> tuple[list[Argument], list[Argument]]:
    if gemm.problem.direction == "backward_weight":
        return [*gemm.factors(), Tensor.scratch()], [*GEOMETRY, splits, "piece"]
    return [*gemm.factors(), gemm.epilogue_tensors() + gemm.operands()], [*GEOMETRY, CLAMP]


def general_tiles(problem: ConvProblem, target: Target) -> list[Tile]:
    """From the smallest to the largest."""
    gemm = Gemm(problem)
    # Without matrix units, fp32 keeps its operands in registers as well.
    widest = 64 if problem.dtype is DType.fp32 else 128
    depth = 128 // problem.dtype.size
    stages = 3 if target.vendor == "nvidia" else 2

    def fitted(size: int, most: int) -> int:
        return min(max(power_of_two(size), 16), most)

    if problem.direction == "backward_weight":
        rows, columns = fitted(gemm.channels[1], widest), fitted(gemm.columns, widest)
        return [Tile(rows, columns, depth, 8 if rows == columns == widest else 4, stages)]
    if gemm.reduced_channels % depth:
        depth = 32 if problem.direction == "forward" else fitted(gemm.reduced_channels, 32)
    steps, columns = gemm.steps(depth), fitted(gemm.columns, widest)
    tiles = [
        # So few workgroups cannot hide each other's loads, and need a deeper pipeline.
        Tile(64, min(columns, 32), depth, 4, min(steps, stages + 1)),
        Tile(64, columns, depth, 4, min(steps, stages)),
        Tile(128, columns, depth, 8 if columns == widest else 4, min(steps, stages)),
    ]
    return tiles if columns > 32 else tiles[::2]
