"""The launches of `CkLSTM` and `CkGRU`: one product for all steps, and then the loop over them."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.launch import Launch, Variant, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import Size, power_of_two, sizes_of
from ckconv_ort.kernels.triton import matrix_tiles
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Argument, Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import float_bits, with_divisor
from ckconv_ort.ops.matrices import MatMulProblem, View
from ckconv_ort.ops.recurrent import OPTIONAL_INPUTS, RecurrentProblem

_SPARE_STEPS = 2  # Of scratch memory, through which a workgroup's lanes exchange a state.
_LANES_OF_A_ROW = 8  # Their vectors fill a cache line.
_ROWS_OF_A_LANE = 4
_REGISTERS = 128  # All that a workgroup of 512 can have, for its loads in flight.
_MANY_WEIGHTS = 1 << 14


def variants(problem: RecurrentProblem, launch: Launcher) -> list[Variant]:
    # The scratch memory is several times as large as Y, so it may pass 2 GiB though no tensor does.
    launch = launch.knowing(wide=True)
    steps, batch, _ = sizes_of("x0", problem.shape)
    width = problem.directions * problem.gates * problem.hidden_size
    scratch_bytes = (steps + _SPARE_STEPS) * batch * (width * scratch_of(problem).dtype.size)
    loop = _loop(problem, launch, steps, batch)
    whole = Variant((_projection(problem, launch, steps * batch, width), loop), None, scratch_bytes)
    without_steps = replace(whole, launches=(loop,), conditions=(steps <= 0,))
    return [whole] if steps.fixed else [without_steps, whole]


def _projection(problem: RecurrentProblem, launch: Launcher, rows: Size, width: int) -> Launch:
    """X times W, for all steps and directions, into scratch memory."""
    (x, w, *_), y, features = tensors_of(problem), scratch_of(problem), problem.shape[2]
    views = View.whole((rows.fixed or -1, features)), View.whole((width, features), (1, 0))
    tile = matrix_tiles.of_matmul(MatMulProblem(problem.dtype, views, (0, 1)), launch)
    inner, columns = with_divisor(Size(features), x), with_divisor(Size(width), y)
    operands: tuple[Argument, ...] = (
        (y, (), (rows, columns), (columns, Fixed(1))),
        (x, (), (rows, inner), (inner, Fixed(1))),
        (w, (), (inner, columns), (Fixed(1), inner)),
    )
    across = Size(width).in_tiles(tile.columns)
    grid = rows.in_tiles(tile.rows) * across, 1, 1
    return launch("matrices.matmul", tile, grid, *operands, (), (across,), float_bits(1))


def _loop(problem: RecurrentProblem, launch: Launcher, steps: Size, batch: Size) -> Launch:
    tensors = iter(tensors_of(problem)[2:])
    r, b = next(tensors), next(tensors)
    optional = [(next(tensors),) if vars(problem).get(flag) else () for flag in OPTIONAL_INPUTS]
    tile, unroll = _tile(problem, launch)
    arguments = scratch_of(problem), r, b, *optional, tuple(tensors), steps, batch
    return launch(
        "recurrent.recur",
        tile,
        (batch, problem.directions, 1),
        *arguments,
        float_bits(problem.clip),
        hidden_size=problem.hidden_size,
        gates=problem.gates,
        time_direction=problem.direction,
        unroll=unroll,
        registers=_REGISTERS,
        **{problem.option: getattr(problem, problem.option)},
    )


def _tile(problem: RecurrentProblem, launch: Launcher) -> tuple[Tile, int]:
    """R's rows by a state's units by R's columns, and how many tiles of R are loaded at once.

    Each step reads all of R through one compute unit, so its time is that of the loads.
    """
    hidden, units = problem.hidden_size, power_of_two(problem.hidden_size)
    widest = 16 // problem.dtype.size
    vector = math.gcd(hidden, widest)
    threads = 512 if problem.gates * hidden**2 >= _MANY_WEIGHTS else 256
    depth = min(units, _LANES_OF_A_ROW * widest)
    spares = launch.constants.spares_registers
    rows = threads * vector // depth * (1 if spares else _ROWS_OF_A_LANE)
    rows = min(rows, power_of_two(problem.gates * hidden))
    unroll = 1 if spares else min(problem.dtype.size, -(-hidden // depth))
    return Tile(rows, units, depth, threads // launch.target.wave_size), unroll
