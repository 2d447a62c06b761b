"""A copy of W in the form that the matrix units take for tf32: rounded, and in reduction order.

The product's kernel then neither rounds nor turns it, and on NVIDIA it passes no register.
"""

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.sizes import grid_of, side_for
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Launcher


def with_rounded_weights(schedule: Schedule, gemm: Gemm, launch: Launcher) -> Schedule:
    w, (c, k) = gemm.factors[1], gemm.channels
    if gemm.problem.direction == "forward":
        tile = Tile(1, 512)
        grid = grid_of((gemm.weights, tile.columns))
        copy = launch("packing.round_weights", tile, grid, w, w.packed, gemm.weights)
    else:
        tile = Tile(side_for(k, 32), 32)
        grid = grid_of((gemm.problem.groups, 1), (k, tile.rows), (gemm.taps * c, tile.columns))
        copy = launch("packing.round_and_turn_weights", tile, grid, w, w.packed)
    return schedule.with_packed_weights(copy, gemm.weights * w.dtype.size)
