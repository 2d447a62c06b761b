"""The tiles of `CkMatMul` and `CkAttention`, from the target's record and the fixed sizes."""

import math

from ckconv_ort.kernels.plan.sizes import ceil_div, side_for
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops.matrices import AttentionProblem, MatMulProblem, MatrixProblem

_LEAST_SIDE = 16  # Of a matrix instruction.
_LARGE_SIDE = 128
_MOST_STAGES = 3
# From so many on, a step over twice the keys pays for its registers.
_MANY_KEYS = 512
# A factor that is turned in registers meets bank conflicts in LDS unless its depth spans the banks.
_TURNED_DEPTH = 64


def of_matmul(problem: MatMulProblem, launch: Launcher) -> Tile:
    target, size = launch.target, problem.dtype.size
    (*batch, rows, columns), inner = problem.result_view.declared, problem.views[0].declared[-1]
    if launch.constants.spares_registers:
        return Tile(_side(rows, 32), _side(columns, 32), _LEAST_SIDE)
    if not has_matrix_units(problem, launch):
        return Tile(_side(rows, 64), _side(columns, 64), _LEAST_SIDE, 256 // target.wave_size)
    has_vectors = _has_vectors(problem)
    large_tiles = (ceil_div(max(n, 1), _LARGE_SIDE) for n in (rows, columns))
    fills_card = abs(math.prod((*batch, *large_tiles))) >= target.card.compute_units
    most = _LARGE_SIDE if fills_card and has_vectors and size == 2 else 64
    # Each narrow load keeps an address in registers.
    deepest = target.step_bytes // size if has_vectors else 64 // size
    is_turned = not (has_dense_depth(problem, 0) and has_dense_depth(problem, 1))
    if target.turns_in_registers and is_turned and has_vectors and size == 2 and most < _LARGE_SIDE:
        deepest = _TURNED_DEPTH
    depth = _side(inner, deepest)
    rows, columns = _side(rows, most), _side(columns, most)
    warps = 8 if rows * columns == _LARGE_SIDE**2 else 4
    return Tile(rows, columns, depth, warps, _stages(launch, (rows + columns) * depth * size, 0))


def of_attention(problem: AttentionProblem, launch: Launcher) -> tuple[Tile, int]:
    """Queries by keys by channels, and how many of V's columns a program takes."""
    target, size = launch.target, problem.dtype.size
    queries, (channels, keys) = problem.views[0].declared[-2], problem.views[1].declared[-2:]
    columns, spares = problem.views[2].declared[-1], launch.constants.spares_registers
    if not has_matrix_units(problem, launch):
        # A lane then holds its share of both factors for the whole step.
        step = _LEAST_SIDE if target.hoists_loads or spares else 32
        tile = Tile(_side(queries, 32), step, _LEAST_SIDE, 256 // target.wave_size)
        return tile, _side(columns, 32 if spares else 64)

    # A wave takes whole rows, so that the weights go from one product to the next in registers.
    rows_of_a_wave, warps = target.wave_size // 2, 4
    has_light_loads = size == 2 and _has_vectors(problem)
    is_roomy = has_light_loads and not target.hoists_loads
    step, most_held = (64, 128) if is_roomy else (32, 64)
    values = 128 if has_light_loads else 64
    if spares:
        step, most_held, values = _LEAST_SIDE, 32, 32
    is_held = 0 <= channels <= most_held
    depth = _side(channels, most_held if is_held else most_held // 2)
    values = _side(columns, values)
    is_plain = not problem.addend_dtype and not problem.causal
    has_room = is_held and values <= 64 and (is_plain or target.operand_copies == 1)
    if target.turns_in_registers and has_light_loads and has_room and not spares:
        step = _TURNED_DEPTH
    is_pipelined = target.most_stages > 2 and not spares
    if is_pipelined and is_roomy:
        if not is_held:
            warps = 8  # Its queries are read again for each step, so both sides should be long.
        elif is_plain and max(depth, values) <= 64 and not 0 <= keys < _MANY_KEYS:
            step = 128
    rows = max(_side(queries, rows_of_a_wave * warps), rows_of_a_wave)
    step, warps = _side(keys, step), rows // rows_of_a_wave
    mask_bytes = rows * step * problem.addend_dtype.size if problem.addend_dtype else 0
    query_bytes, key_bytes = rows * depth * size, step * depth * size
    value_bytes = step * values * size
    if is_held:
        stages = _stages(launch, key_bytes + value_bytes + mask_bytes, query_bytes + mask_bytes)
    else:
        stages = _stages(launch, query_bytes + key_bytes, value_bytes + mask_bytes)
    return Tile(rows, step, depth, warps, stages if is_pipelined else 1), values


def has_dense_depth(problem: MatrixProblem, factor: int) -> bool:
    """Whether its elements along the reduction are neighbours in memory."""
    perm = problem.views[factor].perm
    return perm[-1 if factor == 0 else -2] == len(perm) - 1


def _side(size: int, most: int) -> int:
    return max(side_for(size if size > 0 else None, most), _LEAST_SIDE)


def _stages(launch: Launcher, stage_bytes: int, other_bytes: int) -> int:
    room = (launch.target.shared_bytes - other_bytes) // stage_bytes
    return max(min(room, launch.target.most_stages, _MOST_STAGES), 1)


def has_matrix_units(problem: MatrixProblem, launch: Launcher) -> bool:
    return launch.constants.tf32 or problem.dtype.name in launch.target.matrix_tiles


def _has_vectors(problem: MatrixProblem) -> bool:
    """Whether each factor is loaded 8 bytes or more at a time."""
    lasts = ((v.shape[-1], v.starts[-1], v.lengths[-1]) for v in problem.views[: problem.factors])
    return all(math.gcd(*last) * problem.dtype.size % 8 == 0 for last in lasts)
