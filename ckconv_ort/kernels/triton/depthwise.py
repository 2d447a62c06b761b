"""The launches of the depthwise convolutions."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan import splitting
from ckconv_ort.kernels.plan.cost import Workgroup
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Launch, Scalar, Tensor, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, ceil_div, grid_of
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, launch
from ckconv_ort.kernels.triton.strips import lane_channels, with_strip
from ckconv_ort.ops import ConvProblem

# Each step of a weight gradient waits for memory, which takes as long as so many cached loads.
_MEMORY_WAITS = 3
# At its end the lanes add up their sums, which takes as long as so many stores.
_FINISHING = 8


def schedule(problem: ConvProblem, target: Target, constants: Constants, tile: Tile) -> Schedule:
    constants = with_strip(constants, problem, tile)
    if problem.direction == "backward_weight":
        constants = replace(constants, taps_first=True)
        tiling = _sum_tiling(problem, target, constants, tile)
        return splitting.batch_sum(problem.dtype, tiling, target, constants)
    tiling = _image_tiling(problem, target, constants, tile)

    def variant(_splits: int) -> Variant:
        launches = _turn_filters(problem, target, constants), tiling.launch(1)
        return Variant(launches, packed_bytes=constants.result_size * problem.dtype.size)

    return Schedule(target, tiling, variant)


def _image_tiling(problem: ConvProblem, target: Target, constants: Constants, tile: Tile) -> Tiling:
    gemm, vectors = Gemm(problem), ceil_div(lane_channels(problem), tile.columns)
    depth, height, width = OUT_IMAGE if problem.direction == "forward" else IN_IMAGE
    strips = BATCH * depth * height.in_tiles(tile.lines) * width.in_tiles(tile.depth)
    grid = grid_of((strips * vectors, tile.rows))

    def whole(_splits: int) -> Launch:
        epilogue = gemm.epilogue_tensors() + gemm.operands()
        tensors = gemm.factors()[0], Tensor.packed(problem.dtype), epilogue
        function, scalars = f"depthwise.depthwise_{problem.direction}", [*GEOMETRY, CLAMP]
        return launch(target, function, constants, tile, grid, tensors, scalars)

    copies = 1 if problem.direction == "forward" else constants.K
    rows = tile.rows * len(constants.strip) / (vectors * gemm.phases)
    workgroup = _workgroup(problem, target, constants, tile, constants.run_taps)
    return Tiling(rows, 1, gemm.taps // constants.run_taps * copies, whole, workgroup, gemm.totals)


def _sum_tiling(problem: ConvProblem, target: Target, constants: Constants, tile: Tile) -> Tiling:
    gemm = Gemm(problem)
    columns = gemm.weights // constants.run_taps
    pixels = len(constants.strip)

    def with_splits(splits: int) -> Launch:
        function = "depthwise.depthwise_backward_weight"
        grid = ceil_div(splits * columns, tile.columns), 1, 1
        tensors, scalars = [*gemm.factors(), Tensor.scratch()], [*GEOMETRY, splits, Scalar.piece]
        return launch(target, function, constants, tile, grid, tensors, scalars)

    workgroup = _workgroup(problem, target, constants, tile, pixels)
    workgroup = workgroup._replace(
        steps_in_flight=tile.stages / _MEMORY_WAITS, finishing=_FINISHING
    )
    return Tiling(
        tile.rows * pixels, columns / tile.columns, 0, with_splits, workgroup, gemm.totals
    )


def _workgroup(
    problem: ConvProblem, target: Target, constants: Constants, tile: Tile, factors: int
) -> Workgroup:
    """A step loads a strip's reach, and `factors` weights or gradients."""
    elements, threads = tile.rows * tile.columns, tile.warps * target.wave_size
    # A multiplier keeps neighbouring lanes from loading neighbouring elements.
    dense_run = 1 if constants.K > 1 else math.gcd(problem.in_channels, tile.columns)
    lane_bytes = math.gcd(16, math.gcd(dense_run, ceil_div(elements, threads)) * problem.dtype.size)
    loaded = (len(constants.reach) + factors) * elements
    sums = len(constants.terms) * elements
    products = sum(map(len, constants.terms)) * elements + loaded
    step = loaded * problem.dtype.size, lane_bytes, constants.unroll
    return Workgroup(threads, 0, sums, *step, products=products)


def _turn_filters(problem: ConvProblem, target: Target, constants: Constants) -> Launch:
    tile, dtype = Tile(1, 256), problem.dtype
    base, sizes = Constants(wide=constants.wide), (problem.out_channels, constants.taps)
    grid = ceil_div(constants.result_size, tile.columns), 1, 1
    tensors = Tensor("w", dtype, dtype.size), Tensor.packed(dtype)
    turn = launch(target, "packing.turn_filters", base, tile, grid, tensors, sizes)
    return replace(turn, stage="prepare")
