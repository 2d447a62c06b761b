"""The tiles that a Triton convolution may take."""

from dataclasses import replace

from ckconv_ort.kernels.gemm import Gemm
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile, power_of_two, row_tile
from ckconv_ort.problem import ConvProblem, DType

# Rows, columns, warps and stages that the tuner tries, beside the general tiles.
_FURTHER = (
    *((32, 32, 4, 4), (32, 64, 4, 4), (64, 16, 4, 5), (64, 32, 4, 6), (64, 64, 4, 4)),
    *((64, 128, 4, 4), (64, 256, 8, 3), (128, 32, 4, 3), (128, 64, 4, 4), (128, 64, 8, 3)),
    *((128, 128, 4, 3), (128, 128, 8, 4), (128, 256, 8, 3), (256, 64, 8, 3), (256, 128, 8, 3)),
)
_MOST_SUMS_OF_A_THREAD = 128


def general(problem: ConvProblem, target: Target) -> list[Tile]:
    """From the smallest to the largest."""
    gemm = Gemm(problem)
    # Without matrix units, fp32 keeps its operands in registers as well.
    widest = 64 if problem.dtype is DType.fp32 else 128
    depth, stages = _depth(gemm), 3 if target.vendor == "nvidia" else 2
    columns = _fitted(gemm.columns, widest)
    if problem.direction == "backward_weight":
        rows = _fitted(gemm.channels[1], widest)
        return [Tile(rows, columns, depth, 8 if rows == columns == widest else 4, stages)]
    steps = gemm.steps(depth)
    tiles = [
        # So few workgroups cannot hide each other's loads, and need a deeper pipeline.
        Tile(64, min(columns, 32), depth, 4, min(steps, stages + 1)),
        Tile(64, columns, depth, 4, min(steps, stages)),
        Tile(128, columns, depth, 8 if columns == widest else 4, min(steps, stages)),
    ]
    return tiles if columns > 32 else tiles[::2]


def dense(problem: ConvProblem, target: Target) -> list[Tile]:
    """The general tiles, then the others that fit the problem and the target."""
    gemm, tiles = Gemm(problem), general(problem, target)
    depth, size = _depth(gemm), problem.dtype.size
    is_sum = problem.direction == "backward_weight"
    for rows, columns, warps, stages in _FURTHER:
        rows = _fitted(gemm.channels[1], rows) if is_sum else rows
        tile = Tile(rows, _fitted(gemm.columns, columns), depth, warps, stages)
        # A small tile's steps are short, so twice the depth halves its waits.
        deeper = rows * tile.columns <= 64 * 64 and gemm.reduced_channels % (2 * depth) == 0
        for each in (tile, replace(tile, depth=2 * depth, stages=3)) if deeper else (tile,):
            most = 2 if target.vendor == "amd" else each.stages
            stages = most if is_sum else min(most, gemm.steps(each.depth))
            shared = stages * (rows + each.columns) * each.depth * size
            sums = rows * each.columns * size // 2 // (warps * target.wave_size)
            if shared <= target.shared_bytes and sums <= _MOST_SUMS_OF_A_THREAD:
                tiles.append(replace(each, stages=stages))
    return list(dict.fromkeys(tiles))


def depthwise(problem: ConvProblem) -> list[Tile]:
    """The general tile comes first."""
    first = row_tile(lane_channels(problem))
    widths = dict.fromkeys(min(power_of_two(lane_channels(problem)), w) for w in (16, 32, 64, 128))
    further = (Tile(elements // width, width) for width in widths for elements in (256, 1024, 2048))
    return list(dict.fromkeys([first, *further]))


def lane_channels(problem: ConvProblem) -> int:
    """The channels that a depthwise kernel spreads over its lanes."""
    return problem.in_channels if problem.direction == "backward_data" else problem.out_channels


def _fitted(size: int, most: int) -> int:
    return min(max(power_of_two(size), 16), most)


def _depth(gemm: Gemm) -> int:
    depth, direction = 128 // gemm.problem.dtype.size, gemm.problem.direction
    if direction == "backward_weight" or gemm.reduced_channels % depth == 0:
        return depth
    return 32 if direction == "forward" else _fitted(gemm.reduced_channels, 32)
