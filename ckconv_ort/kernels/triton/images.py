"""The launches of the pools and of the change of layout."""

import math

from ckconv_ort.kernels.plan.launch import Integer, Launch, tensors_of
from ckconv_ort.kernels.plan.sizes import IN_PIXELS, ROWS, grid_of
from ckconv_ort.kernels.triton.constants import Tile, of_window, row_tile
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Launcher
from ckconv_ort.kernels.triton.vectors import MOST_MOVED, requantizations
from ckconv_ort.ops import LayoutProblem, PoolProblem, QuantizedPoolProblem

_BYTE_POOL_REGISTERS = 128  # Each byte of a vector takes one.


def pool_constants(problem: PoolProblem) -> dict[str, object]:
    window = of_window(problem.window)
    if problem.ceil_mode is False:  # A window may overhang an axis that has no pads.
        axes = zip(window["padded"], window["strides"], strict=True)
        window["padded"] = tuple(pads or stride > 1 for pads, stride in axes)
    return window | {"C": problem.channels, "pool_kind": problem.kind, "gathers": True}


def pool(problem: PoolProblem, launch: Launcher) -> Launch:
    tile, launch = row_tile(problem.channels), launch.knowing(**pool_constants(problem))
    grid = grid_of((ROWS, tile.rows), (problem.channels, tile.columns))
    return launch("pool.pool", tile, grid, *tensors_of(problem, problem.channels), GEOMETRY)


def pool_bytes(problem: QuantizedPoolProblem, launch: Launcher) -> Launch:
    """Each lane takes one vector, or a few single bytes."""
    channels, launch = problem.channels, launch.knowing(**pool_constants(problem))
    lanes = Tile.warps * launch.target.wave_size
    tile = row_tile(channels, lanes * max(math.gcd(channels, MOST_MOVED), 4))
    grid = grid_of((ROWS, tile.rows), (channels, tile.columns))
    (x, y), numbers = tensors_of(problem, channels), tuple(requantizations(problem))
    room = {"gathers": False, "registers": _BYTE_POOL_REGISTERS}
    return launch("pool.pool_bytes", tile, grid, x, y, GEOMETRY, numbers, **room)


def layout(problem: LayoutProblem, launch: Launcher) -> Launch:
    tile = row_tile(problem.channels)
    launch = launch.knowing(C=problem.channels, to_channels_last=problem.to_channels_last)
    grid = grid_of((ROWS, tile.rows), (problem.channels, tile.columns))
    # The caller may have bound either tensor, so neither is taken to be aligned.
    x, y = tensors_of(problem, 1)
    return launch("moves.change_layout", tile, grid, x, y, Integer(ROWS), Integer(IN_PIXELS))
