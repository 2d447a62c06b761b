"""The launches of means and normalizations."""

from dataclasses import replace

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Launch, Tensor, Variant, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import (
    BATCH,
    IN_PIXELS,
    ONE,
    Size,
    around,
    grid_of,
    product,
    side_for,
    sizes_of,
)
from ckconv_ort.kernels.triton.constants import Tile, of_expression, row_tile
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import requantizations, with_divisor

_TILE_ELEMENTS = 2048
_MEAN_ELEMENTS, _LOADS_IN_FLIGHT = 1024, 8
# A program sums about this many tiles of a reduction that is split.
_RUN_TILES = 16
_WIDEST_ROW_TILE = 8192


def mean(
    problem: ops.ReduceMeanProblem | ops.GlobalAverageProblem, launch: Launcher
) -> list[Variant]:
    """One launch where the sum is short; else the sums of its parts, and then their mean."""
    if isinstance(problem, ops.GlobalAverageProblem):
        outer, length, inner = BATCH, IN_PIXELS, Size(problem.channels)
        x, y = tensors_of(problem, problem.channels)
    else:
        outer, length, inner = around(sizes_of("x0", problem.shape), problem.axes)
        x, y = tensors_of(problem)
    scale = 2 if x.dtype.size == 1 else 1  # A lane loads 16 bytes, and half as many times.
    columns, elements = side_for(inner.fixed, 32 * scale), _MEAN_ELEMENTS * scale
    depth = side_for(length.fixed, elements // columns)
    tile = Tile(elements // (columns * depth), columns, depth)
    unroll = side_for(length.in_tiles(depth).fixed, _LOADS_IN_FLIGHT // scale)

    def add_up(source: Tensor, sums: Tensor, summed: Size, parts: Size, divisor: Size) -> Launch:
        grid = grid_of((outer, tile.rows), (parts, 1), (inner, columns))
        # The summed axis matters to vectors only if it is the last.
        hinted = with_divisor(summed, x) if inner == ONE else summed
        arguments = source, sums, outer, hinted, with_divisor(inner, x), parts, divisor
        last = tuple(requantizations(problem)) if sums is y else ()
        return launch("statistics.mean", tile, grid, *arguments, last, unroll=unroll, gathers=True)

    run = _RUN_TILES * depth
    whole, longest = Variant((add_up(x, y, length, ONE, length),)), 2 * run
    if length.fixed is not None and length.fixed <= longest:
        return [whole]
    parts, scratch = length.in_tiles(run), Tensor("scratch", ops.DType.fp32)
    launches = add_up(x, scratch, length, parts, ONE), add_up(scratch, y, parts, ONE, length)
    split = Variant(launches, scratch_bytes=parts * outer * inner * scratch.dtype.size)
    return [split] if length.fixed else [replace(whole, conditions=(length <= longest,)), split]


def layer_norm(problem: ops.LayerNormProblem, launch: Launcher) -> Launch:
    channels, rows = problem.shape[-1], product(sizes_of("x0", problem.shape)[:-1])
    columns = side_for(channels, _WIDEST_ROW_TILE)
    tile = Tile(max(_TILE_ELEMENTS // columns, 1), columns, warps=8 if columns > 4096 else 4)
    grid, scalars = grid_of((rows, tile.rows)), (rows, Fixed(problem.epsilon))
    return launch("statistics.layer_norm", tile, grid, *tensors_of(problem), *scalars, C=channels)


def group_norm(problem: ops.GroupNormProblem, launch: Launcher) -> list[Variant]:
    images, *image, channels = sizes_of("x0", problem.shape)
    pixels, groups = product(image), Size(problem.groups)
    tile = row_tile(channels.factor, _TILE_ELEMENTS)
    run_tile = replace(row_tile(channels.factor), depth=_RUN_TILES)
    runs = pixels.in_tiles(run_tile.rows * run_tile.depth)
    (x, scale, bias, y), scratch = tensors_of(problem), scratch_of(problem)
    sizes = pixels, with_divisor(channels, x), runs

    grid = grid_of((images, 1), (runs, 1), (channels, tile.columns))
    moments = launch("group_norm.channel_moments", run_tile, grid, x, scratch, sizes)
    grid = grid_of((images * groups, 1))
    scalars = pixels, groups, channels // problem.groups, runs, Fixed(problem.epsilon)
    terms = launch("group_norm.group_terms", Tile(1, 512), grid, scratch, scale, bias, *scalars)
    grid = grid_of((images, 1), (pixels, tile.rows), (channels, tile.columns))
    launch = launch.knowing(**of_expression(problem.expression))
    last = launch("group_norm.group_normalize", tile, grid, x, scratch, y, sizes)
    return [Variant((moments, terms, last), scratch_bytes=(runs + 1) * images * channels * 2 * 8)]


def local_response_norm(problem: ops.LocalResponseNormProblem, launch: Launcher) -> Launch:
    channels, pixels = problem.shape[-1], product(sizes_of("x0", problem.shape)[:-1])
    tile, reach = row_tile(channels), min(problem.size // 2, channels - 1)
    grid = grid_of((pixels, tile.rows), (channels, tile.columns))
    terms = map(Fixed, (reach, problem.bias, problem.alpha / problem.size, problem.beta))
    x, y = tensors_of(problem)
    return launch("local_response.normalize", tile, grid, x, y, pixels, *terms, C=channels)
