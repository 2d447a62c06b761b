"""A copy of W whose output channels are last, for kernels in which each lane takes its own."""

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.sizes import grid_of
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import ConvProblem


def spares_conflicts(problem: ConvProblem, target: Target) -> bool:
    """A product on the vector units keeps W's order in LDS, where its filters would share banks."""
    has_matrix_units = problem.dtype.size == 1 or problem.dtype.name in target.matrix_tiles
    return problem.direction == "forward" and target.backend == "hip" and not has_matrix_units


def with_turned_weights(schedule: Schedule, gemm: Gemm, launch: Launcher) -> Schedule:
    w, line, filters = gemm.factors[1], Tile(1, 256), gemm.problem.out_channels
    arguments = w.in_rows(1), w.packed, filters, gemm.weights // filters
    turn = launch("packing.turn_filters", line, grid_of((gemm.weights, line.columns)), *arguments)
    return schedule.with_packed_weights(turn, gemm.weights * w.dtype.size)
