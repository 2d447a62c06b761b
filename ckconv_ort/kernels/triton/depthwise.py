"""The launches of the depthwise convolutions."""

import math

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Launch, Scalar, Variant, scratch_of
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, ceil_div, grid_of
from ckconv_ort.kernels.plan.splitting import Schedule, batch_sum
from ckconv_ort.kernels.plan.tiling import Tiling, Workgroup
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Launcher
from ckconv_ort.kernels.triton.quantizing import epilogue_of, factors_of
from ckconv_ort.kernels.triton.strips import with_strip
from ckconv_ort.kernels.triton.turning import with_turned_weights
from ckconv_ort.ops import ConvProblem

# Each step of a weight gradient waits for memory, which takes as long as so many cached loads.
_MEMORY_WAITS = 3
# At its end the lanes add up their sums, which takes as long as so many stores.
_FINISHING = 8


def schedule(problem: ConvProblem, launch: Launcher, tile: Tile) -> Schedule:
    gemm = Gemm(problem)
    launch = Launcher(launch.target, with_strip(launch.constants, problem, tile))
    if problem.direction == "backward_weight":
        return batch_sum(problem, _sum_tiling(gemm, launch, tile), launch)
    tiling = _image_tiling(gemm, launch, tile)
    unsplit = Schedule(launch.target, tiling, lambda _: Variant((tiling.launch(1),)))
    return with_turned_weights(unsplit, gemm, launch)


def _image_tiling(gemm: Gemm, launch: Launcher, tile: Tile) -> Tiling:
    direction, constants = gemm.problem.direction, launch.constants
    vectors = ceil_div(gemm.result_channels, tile.columns)
    depth, height, width = OUT_IMAGE if direction == "forward" else IN_IMAGE
    strips = BATCH * depth * height.in_tiles(tile.lines) * width.in_tiles(tile.depth)

    def whole(_splits: int) -> Launch:
        function, grid = f"depthwise.depthwise_{direction}", grid_of((strips * vectors, tile.rows))
        return launch(
            function, tile, grid, factors_of(gemm, constants), epilogue_of(gemm), GEOMETRY, CLAMP
        )

    rows = tile.rows * len(constants.strip) / (vectors * gemm.phases)
    steps = gemm.taps // constants.run_taps * gemm.reduced_channels
    return Tiling(rows, 1, steps, whole, _workgroup(gemm, launch, tile), gemm.totals)


def _sum_tiling(gemm: Gemm, launch: Launcher, tile: Tile) -> Tiling:
    columns = gemm.weights // launch.constants.run_taps

    def with_splits(splits: int) -> Launch:
        grid = grid_of((splits * columns, tile.columns))
        arguments = gemm.factors, scratch_of(gemm.problem), GEOMETRY, splits, Scalar.piece
        return launch("depthwise.depthwise_backward_weight", tile, grid, *arguments)

    rows, workgroup = tile.rows * len(launch.constants.strip), _workgroup(gemm, launch, tile)
    waiting = workgroup._replace(steps_in_flight=tile.stages / _MEMORY_WAITS, finishing=_FINISHING)
    return Tiling(rows, columns / tile.columns, 0, with_splits, waiting, gemm.totals)


def _workgroup(gemm: Gemm, launch: Launcher, tile: Tile) -> Workgroup:
    """A step loads the pixels in a strip's reach, and a run's weights or the strip's gradients."""
    constants, is_sum = launch.constants, gemm.problem.direction == "backward_weight"
    pixels, others = (factor.dtype.size for factor in gemm.factors[:: -1 if is_sum else 1])
    reach, count = len(constants.reach), len(constants.strip) if is_sum else constants.run_taps
    elements, threads = tile.rows * tile.columns, tile.warps * launch.target.wave_size
    # A multiplier keeps neighbouring lanes from loading neighbouring elements.
    dense_run = 1 if constants.K > 1 else math.gcd(constants.groups, tile.columns)
    lane_bytes = math.gcd(16, math.gcd(dense_run, ceil_div(elements, threads)) * pixels)
    step = (reach * pixels + count * others) * elements, lane_bytes, constants.unroll
    products = (sum(map(len, constants.terms)) + reach + count) * elements
    return Workgroup(threads, 0, len(constants.terms) * elements, *step, products=products)
