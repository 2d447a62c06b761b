"""The launches around a split reduction."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Integer, Launch, Scalar, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import grid_of
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.kernels.triton.quantizing import epilogue_of
from ckconv_ort.ops import Problem

FINISHING_TILE = Tile(1, 512, 8)
_FEW_SPLITS = 16


def clear_partials(problem: Problem, launch: Launcher) -> Launch:
    tile, arguments = Tile(1, 1024), (scratch_of(problem), Scalar.piece)
    grid = grid_of((launch.constants.result_size, tile.columns))
    return launch("partials.clear_partials", tile, grid, *arguments, gathers=True)


def partials_tile(result_size: int, splits: int) -> Tile:
    """Lanes share out the splits of a small result too, if it has many."""
    if splits > _FEW_SPLITS and result_size < 1 << 13:
        return Tile(32, 32, 8, warps=8)
    if splits > _FEW_SPLITS and result_size < 1 << 17:
        return Tile(8, 64, 8)
    return FINISHING_TILE if result_size < 1 << 20 else Tile(1, 1024, 4)


def sum_partials(problem: Problem, launch: Launcher, splits: int) -> Launch:
    size = launch.constants.result_size
    tile, y = partials_tile(size, splits), tensors_of(problem, math.gcd(size, 4))[-1]
    # So that dense results of one size share a kernel.
    taps = launch.constants.taps if launch.constants.taps_first else 1
    grid, arguments = grid_of((size, tile.columns)), (scratch_of(problem), y, splits, Scalar.piece)
    last = launch("partials.sum_partials", tile, grid, *arguments, taps=taps, gathers=True)
    return replace(last, stage="finish")


def finish_rows(gemm: Gemm, launch: Launcher, splits: int) -> Launch:
    tile, channels = FINISHING_TILE, gemm.result_channels
    grid = grid_of((gemm.result_rows * channels, tile.columns))
    arguments = (
        scratch_of(gemm.problem),
        epilogue_of(gemm),
        Integer(gemm.result_rows),
        CLAMP,
        splits,
    )
    return launch("partials.finish_rows", tile, grid, *arguments, K=channels, gathers=True)
