"""The launches of means and normalizations."""

from dataclasses import replace

from ckconv_ort.kernels.plan.launch import Launch, Tensor, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, IN_PIXELS, ONE, Size, grid_of, product, sizes_of
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile, row_tile, side_for
from ckconv_ort.kernels.triton.kernel import Fixed, launch
from ckconv_ort.kernels.triton.vectors import with_divisor
from ckconv_ort.ops import (
    DType,
    GlobalAverageProblem,
    GroupNormProblem,
    LayerNormProblem,
    ReduceMeanProblem,
)

_TILE_ELEMENTS = 2048
_MEAN_ELEMENTS, _LOADS_IN_FLIGHT = 1024, 8
# A program sums about this many tiles of a reduction that is split.
_RUN_TILES = 16
_WIDEST_ROW_TILE = 8192
_SCALE_AND_BIAS = Tensor("x1", DType.fp32, 16), Tensor("x2", DType.fp32, 16)


def reduce_mean(problem: ReduceMeanProblem, target: Target, base: Constants) -> list[Variant]:
    sizes, first, end = sizes_of("x0", problem.shape), problem.axes[0], problem.axes[-1] + 1
    merged = product(sizes[:first]), product(sizes[first:end]), product(sizes[end:])
    x, y = (Tensor(name, problem.dtype, 16) for name in ("x0", "y"))
    return _middle_mean(x, y, merged, target, base)


def global_average(problem: GlobalAverageProblem, target: Target, base: Constants) -> list[Variant]:
    sizes = BATCH, IN_PIXELS, Size(problem.channels)
    x, y = (Tensor.of_rows(name, problem.dtype, problem.channels) for name in "xy")
    return _middle_mean(x, y, sizes, target, base)


def _middle_mean(
    x: Tensor, y: Tensor, sizes: tuple[Size, Size, Size], target: Target, base: Constants
) -> list[Variant]:
    """One launch where the sum is short; else the sums of its parts, and then their mean."""
    (outer, length, inner), dtype = sizes, x.dtype
    columns = side_for(inner.fixed, 32)
    depth = side_for(length.fixed, _MEAN_ELEMENTS // columns)
    tile = Tile(_MEAN_ELEMENTS // (columns * depth), columns, depth)
    base = replace(
        base, gathers=True, unroll=side_for(length.in_tiles(depth).fixed, _LOADS_IN_FLIGHT)
    )

    def mean(x: Tensor, y: Tensor, summed: Size, parts: Size, divisor: Size) -> Launch:
        grid = grid_of((outer, tile.rows), (parts, 1), (inner, columns))
        # The summed axis matters to vectors only if it is the last.
        hinted = with_divisor(summed, dtype) if inner == ONE else summed
        scalars = outer, hinted, with_divisor(inner, dtype), parts, divisor
        return launch(target, "statistics.mean", base, tile, grid, (x, y), scalars)

    run = _RUN_TILES * depth
    whole, longest = Variant((mean(x, y, length, ONE, length),)), 2 * run
    if length.fixed is not None and length.fixed <= longest:
        return [whole]
    parts, scratch = length.in_tiles(run), Tensor.scratch()
    split = Variant(
        (mean(x, scratch, length, parts, ONE), mean(scratch, y, parts, ONE, length)),
        scratch_bytes=parts * outer * inner * 4,
    )
    return [split] if length.fixed else [replace(whole, conditions=(length <= longest,)), split]


def layer_norm(problem: LayerNormProblem, target: Target, base: Constants) -> Launch:
    channels, rows = problem.shape[-1], product(sizes_of("x0", problem.shape)[:-1])
    columns = side_for(channels, _WIDEST_ROW_TILE)
    tile = Tile(max(_TILE_ELEMENTS // columns, 1), columns, warps=8 if columns > 4096 else 4)
    x, y = (Tensor(name, problem.dtype, 16) for name in ("x0", "y"))
    tensors, scalars = (x, *_SCALE_AND_BIAS, y), (rows, Fixed(problem.epsilon))
    constants, grid = replace(base, C=channels), grid_of((rows, tile.rows))
    return launch(target, "statistics.layer_norm", constants, tile, grid, tensors, scalars)


def group_norm(problem: GroupNormProblem, target: Target, base: Constants) -> Variant:
    images, *image, channels = sizes_of("x0", problem.shape)
    pixels, groups = product(image), Size(problem.groups)
    tile = row_tile(channels.factor, _TILE_ELEMENTS)
    run_tile = replace(row_tile(channels.factor), depth=_RUN_TILES)
    runs = pixels.in_tiles(run_tile.rows * run_tile.depth)
    x, y = (Tensor(name, problem.dtype, 16) for name in ("x0", "y"))
    scratch, sizes = Tensor.scratch(), (pixels, with_divisor(channels, problem.dtype), runs)

    grid = grid_of((images, 1), (runs, 1), (channels, tile.columns))
    moments = launch(
        target, "group_norm.channel_moments", base, run_tile, grid, (x, scratch), sizes
    )
    grid, tensors = grid_of((images * groups, 1)), (scratch, *_SCALE_AND_BIAS)
    scalars = pixels, groups, channels // problem.groups, runs, Fixed(problem.epsilon)
    terms = launch(target, "group_norm.group_terms", base, Tile(1, 512), grid, tensors, scalars)
    grid = grid_of((images, 1), (pixels, tile.rows), (channels, tile.columns))
    last = launch(target, "group_norm.group_normalize", base, tile, grid, (x, scratch, y), sizes)
    scratch_bytes = (runs + 1) * images * channels * 2 * 8
    return Variant((moments, terms, last), scratch_bytes=scratch_bytes)
