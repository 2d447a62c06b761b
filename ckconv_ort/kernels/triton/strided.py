"""The launches of a depthwise weight gradient whose inputs have any strides."""

from dataclasses import replace

from ckconv_ort.kernels.plan import splitting
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Launch, Scalar, Tensor, Variant
from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.conv import conv_constants
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Argument, Fixed, launch
from ckconv_ort.kernels.triton.reductions import row_workgroup
from ckconv_ort.ops import ConvProblem, Dims


def variant(
    problem: ConvProblem,
    target: Target,
    candidate: Candidate,
    base: Constants,
    dy_strides: Dims,
    x_strides: Dims,
) -> Variant:
    """The strides count elements along the batch, depth, height, width, group and channel."""
    tile, constants = candidate.config, conv_constants(problem, target, base)
    assert isinstance(tile, Tile)
    workgroups = ceil_div(problem.out_channels, tile.columns) * problem.window.taps
    tensors = [Tensor(name, problem.dtype, problem.dtype.size) for name in ("dy", "x")]
    # All views share one kernel. A manifest has no negative integer of 64 bits, though.
    strides: list[Argument] = [
        tuple(map(Fixed, each)) if base.wide else each for each in (dy_strides, x_strides)
    ]

    def with_splits(splits: int) -> Launch:
        function, grid = "strided.strided_depthwise_backward_weight", (workgroups, splits, 1)
        scalars = [*GEOMETRY, *strides, splits, Scalar.piece]
        return launch(
            target, function, constants, tile, grid, [*tensors, Tensor.scratch()], scalars
        )

    workgroup = row_workgroup(tile, target, problem.dtype, 1, tensors=2)
    tiling = Tiling(tile.rows, workgroups, 0, with_splits, workgroup, Gemm(problem).totals)
    schedule = splitting.batch_sum(problem.dtype, tiling, target, constants)
    return replace(schedule.variant(candidate.split_k), wide=base.wide)
