"""Which products a depthwise lane forms, when its strip of pixels meets a run of taps."""

import itertools
import math
from dataclasses import replace

from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.problem import ConvProblem

# Each product is an instruction of its own.
_LONGEST_RUN = 32
# The unused end of a strip must not wrap around into the image.
_LONGEST_REACH = 1 << 30
# Of the channels that lie side by side in a weight gradient's tile.
_RUN_BYTES = 64


def lane_channels(problem: ConvProblem) -> int:
    """The channels that a depthwise kernel spreads over its lanes."""
    return problem.in_channels if problem.direction == "backward_data" else problem.out_channels


def fits_strips(problem: ConvProblem, length: int) -> bool:
    """If strips of that length do not, they have to be single pixels, which meet single taps."""
    window, stride = problem.window, problem.window.strides[-1]
    if length * stride + window.span(-1) > _LONGEST_REACH:
        return False
    if problem.direction != "backward_data" or stride == 1:
        return True
    # All strips of a strided data gradient have to meet every run of taps alike.
    is_one_run = window.filter[-1] <= _LONGEST_RUN
    return length % stride == 0 and window.auto_pad == "NOTSET" and is_one_run


def run_taps(problem: ConvProblem, length: int) -> int:
    width = problem.window.filter[-1]
    if not fits_strips(problem, length):
        return 1
    return max(taps for taps in range(1, min(width, _LONGEST_RUN) + 1) if width % taps == 0)


def with_strip(constants: Constants, problem: ConvProblem, tile: Tile) -> Constants:
    """`reach` lists the pixels that a lane loads, counted from its first.

    `terms` has the pairs of indices that each sum multiplies: one into `reach`, and one of a tap
    or, for the weight gradient, of a pixel in the strip.
    """
    window, run = problem.window, run_taps(problem, tile.depth)
    stride, dilation, phase = window.strides[-1], window.dilations[-1], 0
    pairs = itertools.product(range(tile.depth), range(run))
    if problem.direction == "backward_data":
        phase = window.pads_begin[-1] % stride if fits_strips(problem, tile.depth) else 0
        starts = {(pixel, tap): pixel + phase - tap * dilation for pixel, tap in pairs}
        sources = {pair: start // stride for pair, start in starts.items() if start % stride == 0}
    else:
        sources = {(pixel, tap): pixel * stride + tap * dilation for pixel, tap in pairs}
    reach = sorted(set(sources.values()))
    is_sum = problem.direction == "backward_weight"
    terms: list[list[tuple[int, int]]] = [[] for _ in range(run if is_sum else tile.depth)]
    for (pixel, tap), source in sources.items():
        terms[tap if is_sum else pixel].append((reach.index(source), pixel if is_sum else tap))
    return replace(
        constants,
        run_taps=run,
        run_channels=math.gcd(problem.out_channels, _RUN_BYTES // problem.dtype.size),
        strip=tuple(range(tile.depth)),
        reach=tuple(reach),
        terms=tuple(map(tuple, terms)),
        strip_phase=phase,
        unroll=tile.stages,
    )
