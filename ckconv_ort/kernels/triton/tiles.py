"""The tiles that a Triton convolution may take.

The cost model picks among the general ones, and the tuner tries the further ones too.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.gemm import MERGED_CHANNELS, Gemm
from ckconv_ort.kernels.plan.sizes import ceil_div, power_of_two
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import depthwise_tiles, forward_lines
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.conv import MOST_UNROLLED_STEPS
from ckconv_ort.kernels.triton.quantizing import (
    has_weight_zero_points,
    least_depth,
    multiplied_size,
)
from ckconv_ort.ops import ConvProblem

# Rows, columns, the bytes of a row's depth, warps and stages.
_Shape = tuple[int, int, int, int, int]
_GENERAL = (
    *((64, 16, 128, 4, 5), (64, 32, 128, 4, 5), (64, 64, 128, 4, 3), (64, 64, 128, 4, 5)),
    *((64, 128, 128, 4, 3), (64, 128, 128, 4, 4), (128, 64, 128, 4, 3)),
)
_LARGE = (128, 128, 128, 4, 3), (128, 128, 128, 4, 4), (128, 256, 128, 8, 3)
# Four warps with so many sums would have no registers left for the scales.
_LARGE_FOR_BYTES = _LARGE[-1:]
_WIDE = ((64, 256, 128, 8, 3),)
_NARROW = ((256, 16, 128, 4, 3), (256, 32, 128, 8, 3))
_FURTHER = (
    *((64, 16, 256, 4, 4), (64, 32, 256, 4, 4)),
    *((128, 32, 128, 4, 3), (128, 64, 128, 8, 3), (128, 128, 64, 4, 4)),
    *((128, 128, 128, 8, 3), (128, 128, 128, 8, 4), (256, 64, 128, 8, 3), (256, 128, 128, 8, 3)),
)
_GENERAL_SUMS = (
    *((64, 16, 128, 4, 5), (64, 32, 128, 4, 5), (64, 64, 128, 4, 3), (64, 128, 128, 4, 4)),
    *((64, 256, 128, 8, 3), (128, 64, 128, 4, 3), (128, 64, 256, 8, 3), (128, 128, 128, 8, 4)),
    *((128, 256, 128, 8, 3), (128, 128, 128, 4, 3)),
)
_SUMS_IN_TWO_PARTS = (64, 192, 128, 4, 3), (128, 288, 128, 8, 4)
_MANY_THREADS = 256
_MOST_SHORT_STEPS = 2
_MOST_SUMS_OF_A_THREAD = 144
_MOST_LOADS_OF_A_THREAD = 64


def general(problem: ConvProblem, target: Target) -> list[Tile]:
    if problem.is_depthwise:
        return depthwise_tiles.general(problem, target)
    if not target.costs.is_fitted_to_triton:
        return _few(problem, target)
    if problem.direction == "backward_weight":
        return _fitted(_GENERAL_SUMS + _in_two_parts(problem), problem, target)
    gemm = _merged(problem)
    shapes = _GENERAL + _NARROW * (gemm.columns <= MERGED_CHANNELS)
    # After a short reduction most time goes into stores, which only many small tiles overlap.
    if problem.dtype.size == 1:
        shapes += _LARGE_FOR_BYTES * (gemm.steps(128) > _MOST_SHORT_STEPS and gemm.columns > 128)
    elif gemm.steps(64) > _MOST_SHORT_STEPS:
        shapes += _LARGE + _WIDE * (gemm.columns > 128)
    return _fitted(shapes, problem, target) + _in_lines(problem, target)


def built_in(problem: ConvProblem, target: Target) -> list[Tile]:
    """The general tiles come first."""
    if problem.is_depthwise:
        further = depthwise_tiles.further(problem, target)
    else:
        further = _fitted(_GENERAL + _LARGE + _WIDE + _FURTHER, problem, target)
        further += _resident(problem, target)
    return list(dict.fromkeys(general(problem, target) + further))


def _few(problem: ConvProblem, target: Target) -> list[Tile]:
    depth = target.step_bytes
    shapes = (64, 32, depth, 4, 3), (64, 128, depth, 4, 3), (128, 128, depth, 8, 3)
    tiles = _fitted(shapes, problem, target)
    # Each load of a tall tile or a weight gradient keeps its place in registers.
    is_sum, warps = problem.direction == "backward_weight", _MANY_THREADS // target.wave_size
    return [replace(t, warps=max(t.warps, warps)) if is_sum or t.rows > 64 else t for t in tiles]


def _in_two_parts(problem: ConvProblem) -> tuple[_Shape, ...]:
    """Filters of three taps a side give columns that these divide, and powers of two may not."""
    gemm = _merged(problem)
    if problem.dtype.size > 2 or gemm.lane_bytes < 16:
        return ()
    rows, columns = gemm.channels[1], gemm.columns
    return tuple(each for each in _SUMS_IN_TWO_PARTS if rows >= each[0] and columns % each[1] == 0)


def _in_lines(problem: ConvProblem, target: Target) -> list[Tile]:
    """More columns would leave no registers for a strip's sums, and gain less from it."""
    depth = math.gcd(problem.in_channels, 2 * least_depth(problem))
    if not forward_lines.fits(problem) or problem.out_channels > 64 or depth < least_depth(problem):
        return []
    tile = Tile(64, _side(problem.out_channels, 64), depth, warps=4, stages=3, lines=4)
    fits = tile.stages * forward_lines.step_bytes(problem, tile) <= target.shared_bytes
    return [tile] * fits


def _resident(problem: ConvProblem, target: Target) -> list[Tile]:
    """A reduction of one step has nothing to overlap its loads with, but the tile before."""
    depth = 128 if multiplied_size(problem) == 1 else 64
    if problem.direction != "forward" or problem.groups > 1 or Gemm(problem).steps(depth) > 1:
        return []
    tiles = _fitted([(64, 128, 128, 4, 1)], problem, target)
    return [replace(tile, stages=2, resident=4) for tile in tiles[:1]]


def _merged(problem: ConvProblem) -> Gemm:
    gemm = Gemm(problem)
    return gemm.merged(gemm.groups_within(MERGED_CHANNELS))


def _fitted(shapes: Iterable[_Shape], problem: ConvProblem, target: Target) -> list[Tile]:
    """The shapes, cut down to the problem, less those that the target cannot hold."""
    # Padding pays sooner for bytes: four are copied to shared memory without passing a register.
    most_steps = _MOST_SHORT_STEPS if problem.dtype.size == 1 else MOST_UNROLLED_STEPS
    pads = Gemm(problem).steps(32) > most_steps and not has_weight_zero_points(problem)
    multiple = padding.STEM_CHANNELS if padding.is_stem(problem) and pads else 1
    gemm, size = _merged(padding.padded(problem, multiple)), multiplied_size(problem)
    is_sum = problem.direction == "backward_weight"
    # fp32 keeps its operands in registers as well, and so does a weight gradient in tf32.
    is_light = size <= 2 or (problem.tf32 and not is_sum)
    widest = 512 if is_light else 64
    # A weight gradient's narrow loads each need a division.
    most_columns = 32 if is_sum and gemm.lane_bytes < 8 else widest
    # Beside the largest tile's sums, a residual would spill.
    most_sums = 128 * 128 if problem.epilogue.residual else math.inf
    tiles = []
    for rows, columns, depth_bytes, warps, stages in shapes:
        rows = _side(gemm.channels[1], min(rows, widest)) if is_sum else min(rows, 2 * widest)
        columns = _side(gemm.columns, min(columns, most_columns))
        warps = warps if rows * columns >= 8192 else 4
        threads = warps * target.wave_size
        for depth in _depths(gemm, depth_bytes // size, min(target.step_bytes // size, 32)):
            most = min(stages, target.most_stages)
            # An operand that passes through the registers has one buffer less than the stages.
            useful = most if is_sum else gemm.steps(depth) + problem.tf32
            tile = Tile(rows, columns, depth, warps, min(most, useful))
            step_bytes = (rows + columns) * depth * size
            if (
                tile.stages * step_bytes <= target.shared_bytes
                and rows * columns <= most_sums
                and rows * columns <= _MOST_SUMS_OF_A_THREAD * threads
                and step_bytes <= _MOST_LOADS_OF_A_THREAD * gemm.lane_bytes * threads
            ):
                tiles.append(tile)
    merged = problem.groups // gemm.problem.groups
    return [
        replace(t, merged_groups=merged, channel_multiple=multiple) for t in dict.fromkeys(tiles)
    ]


def _side(size: int, most: int) -> int:
    return min(max(power_of_two(size), 16), most)


def _depths(gemm: Gemm, most: int, most_of_narrow_loads: int) -> Iterator[int]:
    """Steps that each lie in one tap are the cheapest."""
    channels, direction = gemm.reduced_channels, gemm.problem.direction
    least = least_depth(gemm.problem)
    if direction == "backward_weight":
        yield most
    elif gemm.taps > 1 and channels % least == 0:
        yield math.gcd(channels, most)
    else:
        length = channels * gemm.taps if direction == "forward" else channels
        depth = _side(length, most if gemm.lane_bytes == 16 else most_of_narrow_loads)
        yield max(depth, least)
        if depth > 32 and ceil_div(length, depth // 2) % 2:
            yield depth // 2
        if gemm.taps > 1 and channels == least // 2 >= 16:  # Deeper steps would end half empty.
            yield least
