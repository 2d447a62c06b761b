"""Which products a depthwise lane forms, when its strip of pixels meets a run of taps.

A strip of one line meets a line of the filter, or a part of it. A taller one meets a whole plane.
"""

import itertools
import math
from dataclasses import replace

from ckconv_ort.kernels.plan.launch import tensors_of
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.ops import ConvProblem

# Each product is an instruction of its own.
_LONGEST_RUN = 32
LARGEST_PLANE = 49
# The unused end of a strip must not wrap around into the image.
_LONGEST_REACH = 1 << 30
# Of the channels that lie side by side in a weight gradient's tile.
_RUN_BYTES = 64


def fits_strips(problem: ConvProblem, length: int, axis: int = -1) -> bool:
    """If strips of that length do not, they have to be single pixels, which meet single taps."""
    window, stride = problem.window, problem.window.strides[axis]
    if length * stride + window.span(axis) > _LONGEST_REACH:
        return False
    if problem.direction != "backward_data" or stride == 1:
        return True
    # All strips of a strided data gradient have to meet every run of taps alike.
    is_one_run = window.filter[axis] <= _LONGEST_RUN
    return length % stride == 0 and window.auto_pad == "NOTSET" and is_one_run


def fits_lines(problem: ConvProblem, length: int, lines: int) -> bool:
    """Whether a strip may have several lines."""
    window = problem.window
    if window.rank < 2 or math.prod(window.filter[-2:]) > LARGEST_PLANE:
        return False
    return fits_strips(problem, length) and fits_strips(problem, lines, -2)


def run_taps(problem: ConvProblem, length: int) -> int:
    """For a strip of one line."""
    width = problem.window.filter[-1]
    if not fits_strips(problem, length):
        return 1
    return max(taps for taps in range(1, min(width, _LONGEST_RUN) + 1) if width % taps == 0)


def with_strip(constants: Constants, problem: ConvProblem, tile: Tile) -> Constants:
    """`strip` lists a lane's pixels, and `reach` those that it loads, counted from its first.

    `terms` has the pairs of indices that each sum multiplies: one into `reach`, and one of a tap
    or, for the weight gradient, of a pixel in the strip.
    """
    height, width = 1, run_taps(problem, tile.depth)
    line_phase, down = 0, {(0, 0): 0}
    if tile.lines > 1:
        height, width = problem.window.filter[-2:]
        line_phase, down = _meetings(problem, -2, tile.lines, height)
    phase, across = _meetings(problem, -1, tile.depth, width)
    sources = {
        (line * tile.depth + pixel, tap_line * width + tap): (below, right)
        for (line, tap_line), below in down.items()
        for (pixel, tap), right in across.items()
    }
    reach = {source: i for i, source in enumerate(sorted(set(sources.values())))}
    strip = tuple(itertools.product(range(tile.lines), range(tile.depth)))
    is_sum = problem.direction == "backward_weight"
    terms: list[list[tuple[int, int]]] = [[] for _ in (range(height * width) if is_sum else strip)]
    for (pixel, tap), source in sources.items():
        terms[tap if is_sum else pixel].append((reach[source], pixel if is_sum else tap))
    return replace(
        constants,
        run_taps=height * width,
        run_channels=math.gcd(
            problem.out_channels, _RUN_BYTES // tensors_of(problem)[0].dtype.size
        ),
        strip_lines=tile.lines,
        strip=strip,
        reach=tuple(reach),
        terms=tuple(map(tuple, terms)),
        strip_phases=(0, line_phase, phase),
        unroll=tile.stages,
        taps_first=True,
    )


def _meetings(
    problem: ConvProblem, axis: int, length: int, taps: int
) -> tuple[int, dict[tuple[int, int], int]]:
    """On one axis: a data gradient's phase, and the pixel that each pixel and tap then read."""
    window, pairs = problem.window, itertools.product(range(length), range(taps))
    stride, dilation = window.strides[axis], window.dilations[axis]
    if problem.direction != "backward_data":
        return 0, {(pixel, tap): pixel * stride + tap * dilation for pixel, tap in pairs}
    phase = window.pads_begin[axis] % stride if fits_strips(problem, length, axis) else 0
    starts = {(pixel, tap): pixel + phase - tap * dilation for pixel, tap in pairs}
    return phase, {pair: start // stride for pair, start in starts.items() if start % stride == 0}
