"""The launch of a dense forward convolution whose tile has strips of several lines."""

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Launch, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, OUT_IMAGE, ceil_div
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Launcher
from ckconv_ort.kernels.triton.quantizing import epilogue_of, factors_of, multiplied_size
from ckconv_ort.ops import ConvProblem

MOST_LINES = 8
TALLEST_FILTER = 7


def fits(problem: ConvProblem) -> bool:
    """Whether the lines of a strip would share inputs, in a form that the kernel takes."""
    window = problem.window
    return (
        (problem.direction, problem.groups, window.rank) == ("forward", 1, 2)
        and 1 < window.filter[0] <= TALLEST_FILTER
        and window.strides[0] == window.dilations[0] == 1
        and Gemm(problem).has_narrow_factors
    )


def step_bytes(problem: ConvProblem, tile: Tile) -> int:
    height = problem.window.filter[0]
    loaded = (tile.lines + height - 1) * tile.rows + height * tile.columns
    return loaded * tile.depth * multiplied_size(problem)


def schedule(problem: ConvProblem, launch: Launcher, tile: Tile) -> Schedule:
    gemm, (height, width) = Gemm(problem), problem.window.filter
    launch = launch.knowing(strip_lines=tile.lines, has_vectors=True)
    strips = BATCH * OUT_IMAGE[1].in_tiles(tile.lines) * OUT_IMAGE[2]
    column_tiles = ceil_div(gemm.columns, tile.columns)

    def product(_splits: int) -> Launch:
        grid = strips.in_tiles(tile.rows) * column_tiles, 1, 1
        arguments = factors_of(gemm, launch.constants), epilogue_of(gemm), GEOMETRY, CLAMP
        return launch("forward_lines.conv_forward_lines", tile, grid, *arguments)

    threads, products = tile.warps * launch.target.wave_size, tile.lines * height
    one = gemm.tiling((tile.rows, tile.columns, tile.depth), product, threads, tile.stages)
    workgroup = one.workgroup._replace(
        shared_bytes=tile.stages * step_bytes(problem, tile),
        sums=tile.lines * one.workgroup.sums,
        loaded_bytes=step_bytes(problem, tile),
        operations=products * one.workgroup.operations,
        matrix_bytes=products * one.workgroup.matrix_bytes,
    )
    steps = width * problem.in_channels // tile.depth
    tiling = Tiling(tile.rows * tile.lines, column_tiles, steps, product, workgroup, gemm.totals)
    return Schedule(launch.target, tiling, lambda _: Variant((product(1),)))
