"""The launches of the pools and of the change of layout."""

from dataclasses import replace

from ckconv_ort.kernels.plan.launch import Integer, Launch, Tensor
from ckconv_ort.kernels.plan.sizes import IN_PIXELS, ROWS, Grid, Size, grid_of
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile, row_tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, launch
from ckconv_ort.ops import LayoutProblem, PoolProblem


def pool(problem: PoolProblem, target: Target, base: Constants) -> Launch:
    tile = row_tile(problem.channels)
    constants = replace(
        base.with_window(problem.window), C=problem.channels, pool_kind=problem.kind, gathers=True
    )
    if problem.ceil_mode is False:  # A window may overhang an axis that has no pads.
        axes = zip(constants.padded, constants.strides, strict=True)
        constants = replace(constants, padded=tuple(pads or stride > 1 for pads, stride in axes))
    tensors = [Tensor.of_rows(name, problem.dtype, problem.channels) for name in "xy"]
    return launch(target, "pool.pool", constants, tile, _grid(problem, tile), tensors, GEOMETRY)


def layout(problem: LayoutProblem, target: Target, base: Constants) -> Launch:
    tile = row_tile(problem.channels)
    constants = replace(base, C=problem.channels, to_channels_last=problem.to_channels_last)
    # The caller may have bound either tensor, so neither is taken to be aligned.
    tensors = Tensor.of_rows("x", problem.in_dtype, 1), Tensor.of_rows("y", problem.dtype, 1)
    grid, scalars = _grid(problem, tile), (Integer(ROWS), Integer(IN_PIXELS))
    return launch(target, "layout.change_layout", constants, tile, grid, tensors, scalars)


def _grid(problem: PoolProblem | LayoutProblem, tile: Tile) -> Grid:
    return grid_of((ROWS, tile.rows), (Size(problem.channels), tile.columns))
