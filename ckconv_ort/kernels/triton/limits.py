"""Which tiles the Triton convolutions take."""

import math
from collections.abc import Iterator

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.faults import Fault, is_power_of_two
from ckconv_ort.kernels.plan.sizes import power_of_two
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import forward_lines
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.quantizing import (
    has_weight_zero_points,
    least_depth,
    multiplied_size,
)
from ckconv_ort.kernels.triton.strips import LARGEST_PLANE, fits_lines, fits_strips
from ckconv_ort.ops import ConvProblem

LEAST_PRODUCT_SIDE = 16
MOST = {"stages": 8, "warps": 32, "resident": 32, "channel_multiple": padding.LARGEST_MULTIPLE}
_LONGEST_STRIP = 16
_MAX_THREADS = 1024
_MAX_SUMS_PER_LANE = 256


def faults(config: Tile) -> Iterator[Fault]:
    """Those that hold for every problem and target."""
    for field, value in vars(config).items():
        least = int(field != "resident")
        if type(value) is not int or value < least:
            yield Fault(field, f"{field} is {value!r}", f"use a whole number from {least} on")
        elif value > (most := MOST.get(field, value)):
            yield Fault(field, f"{field} is {value}, more than {most}", f"use {most}")
        elif not is_well_formed(field, value):
            yield Fault(field, f"{field} is {value}, no power of two", f"use {power_of_two(value)}")


def is_well_formed(field: str, value: int) -> bool:
    """Most fields are powers of two. The columns may be the sum of two sides of a product."""
    is_in_parts = field == "columns" and value.bit_count() == 2 and value % LEAST_PRODUCT_SIDE == 0
    return field in ("stages", "resident") or is_power_of_two(value) or is_in_parts


def nearest_valid(config: Tile) -> Tile:
    if not all(type(value) is int for value in vars(config).values()):
        raise CkConvError(f"{config} holds other values than whole numbers")
    sizes = {field: max(value, int(field != "resident")) for field, value in vars(config).items()}
    for field, value in sizes.items():
        if not is_well_formed(field, value):
            sizes[field] = 1 << round(math.log2(value))
    return Tile(**sizes | {f: min(sizes[f], most) for f, most in MOST.items()})


def mismatch(tile: Tile, problem: ConvProblem, target: Target) -> str | None:
    """Why a tile without faults cannot run `problem` on `target`."""
    if (threads := tile.warps * target.wave_size) > _MAX_THREADS:
        return f"{tile.warps} warps are {threads} threads on {target.name}, over {_MAX_THREADS}"
    pixels = tile.lines * (tile.depth if problem.is_depthwise else 1)
    if (sums := tile.rows * tile.columns * pixels // threads) > _MAX_SUMS_PER_LANE:
        return f"each lane would hold {sums} sums, and has registers for {_MAX_SUMS_PER_LANE}"
    if tile.channel_multiple > 1 and not padding.may_pad(problem):
        return "only a forward convolution of one group and several taps pads its channels"
    if tile.channel_multiple > 1 and has_weight_zero_points(problem):
        return "weights with zero points cannot be padded"
    if tile.resident and (problem.direction != "forward" or problem.groups > 1):
        return "only a forward convolution of one group has resident programs"
    is_dense_sum = problem.direction == "backward_weight" and not problem.is_depthwise
    if not is_dense_sum and not is_power_of_two(tile.columns):
        return f"only a dense weight gradient takes {tile.columns} columns, no power of two"
    if problem.is_depthwise:
        return _strip_mismatch(tile, problem)
    if tile.lines > 1 and (reason := _lines_mismatch(tile, problem)):
        return reason
    if problem.groups % tile.merged_groups:
        return f"it merges {tile.merged_groups} groups, which does not divide {problem.groups}"
    if min(tile.rows, tile.columns, tile.depth) < LEAST_PRODUCT_SIDE:
        return f"a matrix product takes rows, columns and depth from {LEAST_PRODUCT_SIDE} on"
    if tile.depth < least_depth(problem):
        return f"a matrix product of integers takes a depth from {least_depth(problem)} on"
    # The least that Triton takes for pipelined loads. Compiling gives the exact figure.
    step_bytes = (tile.rows + tile.columns) * tile.depth * multiplied_size(problem)
    if tile.lines > 1:
        step_bytes = forward_lines.step_bytes(problem, tile)
    if (needed := max(tile.stages - 1, 1) * step_bytes) > target.shared_bytes:
        has = f"{target.name} has {target.shared_bytes}"
        return f"its stages need {needed} bytes of shared memory, and {has}"
    return None


def _lines_mismatch(tile: Tile, problem: ConvProblem) -> str | None:
    if not forward_lines.fits(problem):
        return (
            "a dense convolution has strips of several lines only forward, in 2D and 8 or 16 "
            f"bits, with one group, and with 2 to {forward_lines.TALLEST_FILTER} taps down the "
            "image that are neither strided nor dilated"
        )
    if tile.lines > forward_lines.MOST_LINES:
        return f"a dense convolution has strips of up to {forward_lines.MOST_LINES} lines"
    if tile.resident or tile.channel_multiple > 1:
        return "strips of several lines go with neither resident programs nor padded channels"
    if problem.in_channels % tile.depth:
        return f"strips of several lines need a depth that divides {problem.in_channels} channels"
    return None


def _strip_mismatch(tile: Tile, problem: ConvProblem) -> str | None:
    if tile.merged_groups > 1:
        return "a depthwise convolution merges no groups"
    if tile.depth * tile.lines > _LONGEST_STRIP:
        return (
            f"a depthwise convolution takes a depth of up to {_LONGEST_STRIP}, over all its lines"
        )
    if tile.depth > 1 and not fits_strips(problem, tile.depth):
        return (
            f"strips of {tile.depth} pixels do not keep in step with the stride; use a depth of 1"
        )
    if tile.lines > 1 and not fits_lines(problem, tile.depth, tile.lines):
        return (
            f"strips of several lines need two axes or more, at most {LARGEST_PLANE} taps on the "
            "last two, and sides that keep in step with the strides; use 1 line"
        )
    return None
