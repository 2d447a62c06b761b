"""The tiles that a depthwise convolution may take."""

import math
from collections.abc import Iterable

from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.strips import fits_lines, fits_strips, run_taps
from ckconv_ort.ops import ConvProblem

# A lane's channels, and the pixels in a line of its strip.
_GENERAL = (4, 8), (4, 4), (4, 2)
_FURTHER = (*_GENERAL, (2, 8), (8, 4), (8, 2), (2, 4), (4, 1))
# The same, and its lines.
_TALL = (2, 8, 2), (2, 4, 2), (2, 4, 4)
_TALL_BYTES = (4, 4, 2), (4, 2, 2)
_TALL_SUMS = (2, 8, 2), (2, 4, 4), (1, 8, 2)
_MOST_VALUES = 240  # That a lane's 256 registers hold beside its sums.


def general(problem: ConvProblem, target: Target) -> list[Tile]:
    if not target.costs.is_fitted_to_triton:
        return _flat(problem, target, [(4, 4)])
    tall = _tall(problem, target)
    if problem.direction == "backward_weight":
        return _flat(problem, target, _GENERAL[:1] if tall else _GENERAL) + tall
    return tall or _flat(problem, target, _GENERAL)


def further(problem: ConvProblem, target: Target) -> list[Tile]:
    return _flat(problem, target, _FURTHER) + _tall(problem, target)


def _flat(problem: ConvProblem, target: Target, shapes: Iterable[tuple[int, int]]) -> list[Tile]:
    tiles = []
    for width, length in shapes:
        length = length if fits_strips(problem, length) else 1
        run = run_taps(problem, length)
        runs = problem.window.taps // run
        width = _lane_width(problem, math.gcd(width, 2 if run > 8 else 8))
        if problem.direction != "backward_weight":
            while (
                target.hoists_loads and width > 1 and width * _loads(problem, length) > _MOST_VALUES
            ):
                width //= 2
            stages = runs if runs <= 5 and run * runs <= 25 else 1
            tiles.append(Tile(128, width, length, stages=stages))
        elif width == 1:
            tiles.append(_single_channels(target, length, 1))
        else:
            # Many runs of taps fill the columns with few channels.
            is_crowded = width == 4 and runs > 5
            tiles.append(Tile(16, 32, length) if is_crowded else Tile(8, 16 * width, length))
    return list(dict.fromkeys(tiles))


def _tall(problem: ConvProblem, target: Target) -> list[Tile]:
    is_sum, tiles = problem.direction == "backward_weight", []
    shapes = _TALL_SUMS if is_sum else _TALL_BYTES if problem.dtype.size == 1 else _TALL
    for width, length, lines in shapes:
        if not fits_lines(problem, length, lines):
            continue
        if problem.direction == "forward" and lines > 2 and problem.window.strides[-2] > 1:
            continue  # It would hold too many loads.
        if not is_sum:
            tiles.append(Tile(128, _lane_width(problem, width), length, lines=lines))
        elif _lane_width(problem, 2) == 1:
            tiles.append(_single_channels(target, length, lines))
        else:
            tiles.append(Tile(2 * width, 2 * target.wave_size, length, lines=lines))
    return list(dict.fromkeys(tiles))


def _loads(problem: ConvProblem, length: int) -> int:
    """Of pixels and weights, by a strip of one line over all taps."""
    run = run_taps(problem, length)
    stride = problem.window.strides[-1] if problem.direction == "forward" else 1
    return problem.window.taps // run * ((length - 1) * stride + 2 * run)


def _lane_width(problem: ConvProblem, most: int) -> int:
    """A multiplier keeps a lane's channels from being neighbours in both tensors."""
    return math.gcd(most, problem.in_channels) if problem.in_channels == problem.out_channels else 1


def _single_channels(target: Target, length: int, lines: int) -> Tile:
    """In one row, X and dY cannot get different layouts, between which each step would convert."""
    return Tile(1, Tile.warps * target.wave_size, length, lines=lines)
