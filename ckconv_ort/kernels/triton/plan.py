"""Chooses tiles for the Triton kernels, and spells their launches."""

import math
from dataclasses import dataclass

from ckconv_ort.kernels.launch import SIZES, Launch, Variant, three_axes, vector_length
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.kernel import Constant, Tensor, TritonKernel
from ckconv_ort.problem import (
    ConvProblem,
    DType,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
    Window,
)

_WINDOW_SIZES = ("rows", *SIZES[1:])
_CONV_SCALARS = (*_WINDOW_SIZES, "clamp_min", "clamp_max")


@dataclass(frozen=True)
class GemmTile:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def conv_variants(problem: ConvProblem, target: Target) -> list[Variant]:
    """A small tile until there is work enough to give every compute unit a large one."""
    small, large = _gemm_tiles(problem, target)
    column_tiles = problem.groups * -(-problem.out_channels // problem.groups // large.columns)
    row_tiles = math.ceil(0.7 * target.compute_units / column_tiles)
    return [
        Variant((conv_launch(problem, target, small),), max_rows=row_tiles * large.rows),
        Variant((conv_launch(problem, target, large),)),
    ]


def conv_launch(problem: ConvProblem, target: Target, tile: GemmTile) -> Launch:
    columns = problem.out_channels // problem.groups
    constants = (
        ("GROUPS", problem.groups),
        ("C", problem.in_channels // problem.groups),
        ("K", columns),
        *_window_constants(problem.window),
        ("RESIDUAL", problem.epilogue.residual),
        ("TILE", (tile.rows, tile.columns, tile.depth)),
    )
    tensors = _conv_tensors(problem)
    kernel = TritonKernel(
        target, "conv.conv_forward", tensors, _CONV_SCALARS, constants, tile.warps, tile.stages
    )
    return kernel.launch(f"rows/{tile.rows}*{problem.groups * -(-columns // tile.columns)}")


def depthwise_launch(problem: ConvProblem, target: Target) -> Launch:
    tile, programs = _row_tile(problem.out_channels)
    constants = (
        ("GROUPS", problem.groups),
        ("K", problem.out_channels // problem.groups),
        *_window_constants(problem.window),
        ("RESIDUAL", problem.epilogue.residual),
        ("TILE", tile),
    )
    tensors = _conv_tensors(problem)
    kernel = TritonKernel(target, "conv.depthwise_forward", tensors, _CONV_SCALARS, constants)
    return kernel.launch(programs)


def pool_launch(problem: PoolProblem, target: Target) -> Launch:
    tile, programs = _row_tile(problem.channels)
    tensors = tuple(_activation(name, problem.dtype, problem.channels) for name in "xy")
    constants = (
        ("CHANNELS", problem.channels),
        ("KIND", problem.kind),
        *_window_constants(problem.window),
        ("TILE", tile),
    )
    return TritonKernel(target, "pool.pool", tensors, _WINDOW_SIZES, constants).launch(programs)


def global_average_launch(problem: GlobalAverageProblem, target: Target) -> Launch:
    tile, _ = _row_tile(problem.channels)
    tensors = tuple(_activation(name, problem.dtype, problem.channels) for name in "xy")
    constants = (("CHANNELS", problem.channels), ("TILE", tile))
    kernel = TritonKernel(target, "pool.global_average_pool", tensors, ("in_pixels",), constants)
    return kernel.launch(f"batch*{-(-problem.channels // tile[1])}")


def layout_launch(problem: LayoutProblem, target: Target) -> Launch:
    tile, programs = _row_tile(problem.channels)
    # The caller may have bound either tensor, so neither is taken to be aligned.
    tensors = _activation("x", problem.in_dtype, 1), _activation("y", problem.dtype, 1)
    constants = (
        ("CHANNELS", problem.channels),
        ("TO_CHANNELS_LAST", problem.to_channels_last),
        ("TILE", tile),
    )
    kernel = TritonKernel(target, "layout.change_layout", tensors, ("rows", "in_pixels"), constants)
    return kernel.launch(programs)


def _gemm_tiles(problem: ConvProblem, target: Target) -> tuple[GemmTile, GemmTile]:
    channels = problem.in_channels // problem.groups
    columns = max(_power_of_two(problem.out_channels // problem.groups), 16)
    depth = 128 // problem.dtype.size
    if channels % depth:
        depth = 32
    steps = -(-channels * problem.window.taps // depth)
    stages = min(steps, 3 if target.vendor == "nvidia" else 2)
    # Without matrix units, fp32 keeps its operands in registers as well.
    widest = 64 if problem.dtype is DType.fp32 else 128
    small = GemmTile(64, min(columns, widest // 2), depth, 4, stages)
    large = GemmTile(128, min(columns, widest), depth, 8 if columns >= widest else 4, stages)
    return small, large


def _row_tile(channels: int) -> tuple[tuple[int, int], str]:
    """A tile of rows by channels for a kernel that memory bounds, and its grid."""
    width = min(_power_of_two(channels), 64)
    height = 1024 // width
    return (height, width), f"rows/{height}*{-(-channels // width)}"


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _activation(name: str, dtype: DType, channels: int, present: bool = True) -> Tensor:
    # A piece of a split batch is aligned only as far as one pixel is.
    return Tensor(name, dtype, vector_length(dtype, channels) * dtype.size, present)


def _conv_tensors(problem: ConvProblem) -> tuple[Tensor, ...]:
    return (
        _activation("x", problem.dtype, problem.in_channels),
        Tensor("w", problem.dtype, 16),
        Tensor("b", DType.fp32, 16),
        _activation("z", problem.dtype, problem.out_channels, problem.epilogue.residual),
        _activation("y", problem.dtype, problem.out_channels),
    )


def _window_constants(window: Window) -> tuple[tuple[str, Constant], ...]:
    padded = tuple(
        window.auto_pad != "NOTSET" or begin + end > 0
        for begin, end in zip(window.pads_begin, window.pads_end, strict=True)
    )
    return (
        ("FILTER", three_axes(window.filter)),
        ("STRIDES", three_axes(window.strides)),
        ("DILATIONS", three_axes(window.dilations)),
        ("PADDED", (False,) * (3 - window.rank) + padded),
    )
