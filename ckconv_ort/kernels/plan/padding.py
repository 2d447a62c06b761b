"""A forward convolution of few or odd channels, run on a copy whose channels fill whole vectors.

The copies of X and W are filled up with zeros, so the result is the same.
"""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES, Launch, Tensor, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, IN_PIXELS, Size, ceil_div, grid_of
from ckconv_ort.kernels.plan.splitting import Schedule, batch_sum, row_sums
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import launch
from ckconv_ort.ops import ConvProblem, Dims

LARGEST_MULTIPLE = 8
STEM_CHANNELS = 4


def may_pad(problem: ConvProblem) -> bool:
    """A copy pays only where several taps read each pixel."""
    window = problem.window
    weights = problem.out_channels * window.taps * (problem.in_channels + LARGEST_MULTIPLE)
    is_plain = problem.direction == "forward" and problem.groups == 1 and window.taps > 1
    return is_plain and weights * problem.dtype.size <= MAX_NARROW_BYTES


def is_stem(problem: ConvProblem) -> bool:
    """Whether it reads a colour image, which padding widens by a third at most."""
    return may_pad(problem) and STEM_CHANNELS - 1 <= problem.in_channels <= STEM_CHANNELS


def padded(problem: ConvProblem, multiple: int) -> ConvProblem:
    if not may_pad(problem):
        return problem
    return replace(problem, in_channels=ceil_div(problem.in_channels, multiple) * multiple)


def copy_may_be_huge(problem: ConvProblem, image: Dims) -> bool:
    """Whether the copy of one image may reach 2 GiB."""
    channels = padded(problem, LARGEST_MULTIPLE).in_channels
    return may_pad(problem) and math.prod(image) * channels * problem.dtype.size > MAX_NARROW_BYTES


def schedule_of_product(
    problem: ConvProblem, wider: ConvProblem, tiling: Tiling, target: Target, constants: Constants
) -> Schedule:
    """`tiling` is that of `wider`, which is `problem` with or without padded channels."""
    if wider != problem:
        return _on_copies(problem, wider, tiling, target)
    if tiling.sums_rows:
        return batch_sum(problem.dtype, tiling, target, constants)
    return row_sums(problem, tiling, target, constants)


def _on_copies(
    problem: ConvProblem, wider: ConvProblem, tiling: Tiling, target: Target
) -> Schedule:
    """The copy of X takes the scratch memory, so nothing is split."""
    dtype, row_bytes = problem.dtype, wider.in_channels * problem.dtype.size
    x_bytes = BATCH * IN_PIXELS * row_bytes
    w_bytes = problem.out_channels * problem.window.taps * row_bytes
    copies = {"x": Tensor("scratch", dtype, 16), "w": Tensor.packed(dtype)}

    def pad(name: str, size: Size) -> Launch:
        tile, constants = Tile(1, 1024), Constants(C=problem.in_channels, K=wider.in_channels)
        grid = grid_of((size, tile.columns * dtype.size))
        tensors = Tensor(name, dtype, dtype.size), copies[name]
        return launch(target, "packing.pad_channels", constants, tile, grid, tensors, [size])

    def variant(_splits: int) -> Variant:
        product = tiling.launch(1).reading(**copies)
        return Variant(
            (replace(pad("w", Size(w_bytes)), stage="prepare"), pad("x", x_bytes), product),
            scratch_bytes=x_bytes,
            packed_bytes=w_bytes,
            conditions=(IN_PIXELS * row_bytes <= MAX_NARROW_BYTES,),
        )

    copied = math.prod(problem.window.strides) * (row_bytes + problem.in_channels * dtype.size)
    tiled = replace(tiling, totals=Gemm(problem).totals, copied_row_bytes=copied)
    return Schedule(target, tiled, variant)
