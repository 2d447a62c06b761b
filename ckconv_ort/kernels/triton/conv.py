"""The launches of the Triton convolutions."""

from dataclasses import replace

from ckconv_ort.kernels.gemm import Gemm
from ckconv_ort.kernels.launch import Launch, Tensor, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.tiling import Tiling
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import CLAMP, GEOMETRY, Argument, launch
from ckconv_ort.kernels.triton.reductions import row_workgroup
from ckconv_ort.kernels.triton.tiles import lane_channels
from ckconv_ort.problem import ConvProblem, OperandKind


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

    threads = tile.warps * target.wave_size
    return gemm.tiling((tile.rows, tile.columns, tile.depth), with_splits, threads, tile.stages)


def depthwise_tiling(
    problem: ConvProblem, target: Target, constants: Constants, tile: Tile
) -> Tiling:
    gemm = Gemm(problem)
    workgroups = ceil_div(lane_channels(problem), tile.columns)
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

    is_sum = problem.direction == "backward_weight"
    # A multiplier keeps neighbouring lanes from loading neighbouring elements.
    dense_run = 1 if gemm.channels[1] > 1 else problem.in_channels
    workgroup = row_workgroup(tile, target, problem.dtype, dense_run, tensors=1 + is_sum)
    steps = 0 if is_sum else gemm.taps
    return Tiling(tile.rows, workgroups * gemm.phases, steps, with_splits, workgroup, gemm.totals)


def _operands(gemm: Gemm, splits: int) -> tuple[list[Argument], list[Argument]]:
    if gemm.problem.direction == "backward_weight":
        return [*gemm.factors(), Tensor.scratch()], [*GEOMETRY, splits, "piece"]
    return [*gemm.factors(), gemm.epilogue_tensors() + gemm.operands()], [*GEOMETRY, CLAMP]
