"""The launches of the Triton convolutions that are matrix products."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, Integer, Launch, Scalar, scratch_of
from ckconv_ort.kernels.plan.sizes import ROWS, ceil_div
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, Tile, of_expression, of_window
from ckconv_ort.kernels.triton.kernel import GEOMETRY, Argument, Fixed, Launcher
from ckconv_ort.kernels.triton.quantizing import epilogue_of, factors_of, of_quantization
from ckconv_ort.ops import FP8S, ConvProblem, Dims, Direction, OperandKind, Window

MOST_UNROLLED_STEPS = 6
_TAP_BITS = 29
_FEW_REGISTERS = 128
_RUN = 16  # The rows of a warp, and the columns that are interleaved.
# The geometry of a plain matrix product, which needs no divisions.
_ROWS_ALONE = Integer(ROWS), (Fixed(1),) * 3, (Fixed(1),) * 3, (Fixed(0),) * 3


@lru_cache
def conv_constants(problem: ConvProblem, target: Target, base: Constants) -> Constants:
    gemm = Gemm(problem)
    return replace(
        base,
        **of_window(problem.window),
        **of_expression(problem.epilogue.expression) | of_quantization(problem, target),
        groups=problem.groups,
        C=gemm.channels[0],
        K=gemm.channels[1],
        epilogue=not problem.is_gradient,
        residual=problem.epilogue.residual,
        is_full=tuple(kind is OperandKind.full for kind in problem.epilogue.operands),
        tf32=problem.tf32 and target.has_tf32,
        result_size=gemm.weights,
    )


def interleaves(problem: ConvProblem, tile: Tile) -> bool:
    """Whether each warp has whole rows of a weight gradient's tile, and those whole runs."""
    gemm = Gemm(problem)
    is_plain_sum = problem.direction == "backward_weight" and tile.merged_groups == 1
    has_whole_runs = gemm.columns % _RUN == 0 and tile.rows >= _RUN * tile.warps
    return is_plain_sum and gemm.has_narrow_factors and has_whole_runs


def dense_tiling(problem: ConvProblem, launch: Launcher, tile: Tile) -> Tiling:
    gemm, direction = Gemm(problem).merged(tile.merged_groups), problem.direction
    launch = Launcher(launch.target, _fitted(launch, gemm, tile))
    geometry = _ROWS_ALONE if problem.is_pointwise else GEOMETRY
    tiles = gemm.tiles(tile.rows, tile.columns) * gemm.problem.groups * gemm.phases
    resident = tile.resident * launch.target.card.compute_units

    def product(splits: int, *arguments: Argument, **constants: object) -> Launch:
        grid = (resident, 1, 1) if resident else (tiles, splits, 1)
        function = f"{direction}.conv_{direction}"
        return launch(
            function, tile, grid, factors_of(gemm, launch.constants), *arguments, **constants
        )

    def with_splits(splits: int) -> Launch:
        if direction == "backward_weight":
            return product(splits, scratch_of(problem), geometry, splits, Scalar.piece)
        results = epilogue_of(gemm), scratch_of(problem, splits > 1)
        count = [Integer(tiles)] * (direction == "forward")
        constants = (
            {"is_split": True, "unroll": 1} if splits > 1 else _for_bytes(gemm, launch, tile)
        )
        return product(splits, *results, geometry, CLAMP, splits, *count, **constants)

    def whole_sum() -> Launch:
        return product(1, gemm.result, geometry, 1, Fixed(0), interleaved=False)

    threads = tile.warps * launch.target.wave_size
    plain = gemm.tiling((tile.rows, tile.columns, tile.depth), with_splits, threads, tile.stages)
    # The matrix units read the rows again for a second part of the columns.
    again = (tile.columns.bit_count() - 1) * tile.rows * tile.depth * gemm.factors[0].dtype.size
    group = plain.workgroup._replace(matrix_bytes=plain.workgroup.matrix_bytes + again)
    return replace(
        plain,
        workgroup=group._replace(byte_type="") if problem.dtype in FP8S else group,
        totals=Gemm(problem).totals,
        whole_sum=whole_sum if direction == "backward_weight" else None,
        resident=resident,
    )


def _for_bytes(gemm: Gemm, launch: Launcher, tile: Tile) -> dict[str, Any]:
    """An unsplit forward product on NVIDIA stores 16 of them from a lane's own registers."""
    is_forward = gemm.problem.direction == "forward"
    if not is_forward or gemm.result.dtype.size > 1 or launch.target.backend != "cuda":
        return {}
    has_whole_runs = gemm.columns % _RUN == 0 and tile.columns >= 4 * _RUN
    holds = has_whole_runs and tile.rows >= _RUN * tile.warps
    # A short product waits for its residual, so four programs should fit. Others would then spill.
    is_short = gemm.problem.is_pointwise and gemm.steps(tile.depth) <= 2
    waits = is_short and any(launch.constants.is_full) and not launch.constants.has_zero_point
    is_capped = holds and waits and (tile.rows, tile.columns, tile.warps) == (64, 128, 4)
    return {"held_warps": tile.warps * holds, "registers": _FEW_REGISTERS * is_capped}


def _fitted(launch: Launcher, gemm: Gemm, tile: Tile) -> Constants:
    constants, problem, steps = launch.constants, gemm.problem, gemm.steps(tile.depth)
    if problem.is_pointwise:
        constants = replace(constants, **of_window(Window()))
    has_vectors = gemm.lane_bytes >= 8
    # Unrolled, each of a stem's many single loads has a constant offset.
    is_padded_bytes = problem.dtype.size == 1 and gemm.lane_bytes == 4
    most = MOST_UNROLLED_STEPS + is_padded_bytes
    unrolls = problem.direction == "forward" and not has_vectors and steps <= most
    return replace(
        _with_tap_bits(constants, problem.direction),
        groups=problem.groups,
        C=gemm.channels[0],
        K=gemm.channels[1],
        merged=tile.merged_groups,
        column_parts=_parts(tile.columns) if problem.direction == "backward_weight" else (),
        has_vectors=has_vectors,
        unroll=steps if unrolls and not launch.target.hoists_loads else 1,
        persistent=tile.resident > 0,
    )


def _parts(columns: int) -> tuple[Dims, ...]:
    """The first and the count of each power of two.

    The largest comes last, since its product then hides the next step's address arithmetic.
    """
    counts = (1 << bit for bit in range(columns.bit_length()))
    return tuple((columns - columns % (2 * count), count) for count in counts if columns & count)


@lru_cache
def _with_tap_bits(constants: Constants, direction: Direction) -> Constants:
    """Each axis whose taps may leave the image gets a bit for each, while the bits last."""
    counts, padded = constants.filter, constants.padded
    if direction == "backward_data":
        counts = tuple(map(ceil_div, counts, constants.tap_steps))
        padded = tuple(axis >= 3 - constants.rank for axis in range(3))
    used, fields = 0, []
    for count, may_leave in zip(counts, padded, strict=True):
        fields.append((used, count if may_leave and used + count <= _TAP_BITS else 0))
        used += fields[-1][1]
    return replace(constants, padded=padded, tap_bits=tuple(fields))
