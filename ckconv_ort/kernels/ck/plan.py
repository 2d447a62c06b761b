"""Chooses CK Tile instances for a convolution, and plans their launches."""

from dataclasses import replace
from functools import partial

from ckconv_ort.kernels.ck.applicability import fills_loop, why_no_ck
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.ck.merging import groups_to_fill
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.gemm import MERGED_CHANNELS, Gemm
from ckconv_ort.kernels.plan.launch import (
    CLAMP,
    NULL,
    Integer,
    Launch,
    LaunchArgument,
    Scalar,
    scratch_of,
    three_axes,
)
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, PADS
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem, OperandKind


def general_configs(problem: ConvProblem, target: Target, pipeline: Pipeline) -> list[CkConfig]:
    """The small tile, then the large one if the problem can fill it. Empty if none can run it."""
    if why_no_ck(problem, target):
        return []
    gemm = Gemm(problem)
    if merging := _merging_config(gemm, target, pipeline):
        return [merging]
    configs = [_config(gemm, target, pipeline, 64)]
    tall = problem.direction != "backward_weight" or gemm.channels[1] >= 128
    if tall and gemm.columns >= 128 and 1 not in configs[0].vector_sizes:
        configs.append(_config(gemm, target, pipeline, 128))
    return configs


def tiling(problem: ConvProblem, config: CkConfig, atomics: bool) -> Tiling:
    gemm, epilogue = Gemm(problem), problem.epilogue
    instance = CkInstance(config, atomics, epilogue.expression, len(epilogue.operands))
    launch, buffers = partial(_launch, gemm, instance), 1 + config.double_lds
    tiled = gemm.merged(config.merged_groups).tiling(config.tile, launch, config.threads, buffers)
    # Each wave reads its own rows and columns.
    (m, n, depth), (waves_m, waves_n, _) = config.tile, config.waves
    read = (m * waves_n + n * waves_m) * depth * problem.dtype.size
    return replace(tiled, totals=gemm.totals, workgroup=tiled.workgroup._replace(matrix_bytes=read))


def _config(gemm: Gemm, target: Target, pipeline: Pipeline, side: int) -> CkConfig:
    problem, forward = gemm.problem, gemm.problem.direction == "forward"
    # Full width or none: each further width would be another instance to compile.
    full = 16 // problem.dtype.size
    c, k = (full if channels % full == 0 else 1 for channels in gemm.channels)
    if padding.is_stem(problem):
        c = padding.STEM_CHANNELS
    vector_sizes = (c, c, k) if forward else (k, c, c)
    depth = target.step_bytes // problem.dtype.size
    if 1 in vector_sizes[:2]:
        # A wave reads whole rows of a tile, so single loads allow no row longer than the wave.
        depth = 32
        side = side if forward else min(side, target.wave_size)
    return CkConfig(
        target,
        problem.direction,
        problem.dtype,
        rank=max(problem.window.rank, 2),
        tile=(side, side, depth),
        waves=(max(side // target.wave_size, 2), 2, 1),
        warp_tile=target.matrix_tiles[problem.dtype.name][0],
        vector_sizes=vector_sizes,
        pipeline=pipeline if forward or pipeline != "compv4" else "compv3",
    )


def _merging_config(gemm: Gemm, target: Target, pipeline: Pipeline) -> CkConfig | None:
    """For groups that fill whole vectors together, or else most of a narrow tile."""
    count = groups_to_fill(gemm.problem, MERGED_CHANNELS)
    if count == 1:
        return None
    product = gemm.merged(count)
    config = _config(product, target, pipeline, 64)
    gains_vectors = 1 in _config(gemm, target, pipeline, 64).vector_sizes
    fills_tile = max(product.channels) > MERGED_CHANNELS // 2
    if 1 in config.vector_sizes or not (gains_vectors or fills_tile):
        return None
    config, depth = replace(config, merged_groups=count), config.tile[2]
    if gemm.problem.direction != "backward_weight":
        # Two rows for each lane of a wave: with more, a Radeon spills registers.
        tile = 2 * target.wave_size, MERGED_CHANNELS, depth
        return replace(config, tile=tile, waves=(4, 1, 1))
    # A store stays in one group. Four sums fill its 16 bytes.
    vector_sizes = (*config.vector_sizes[:2], 1 if gemm.channels[0] % 4 else 4)
    tile = MERGED_CHANNELS, 128, depth
    return replace(config, tile=tile, waves=(1, 4, 1), vector_sizes=vector_sizes)


def _launch(gemm: Gemm, instance: CkInstance, splits: int) -> Launch:
    problem, window = gemm.problem, gemm.problem.window
    partial_sums = splits > 1 or problem.direction == "backward_weight"
    results = (NULL,) * 3 if partial_sums else gemm.epilogue[:3]
    config, product = instance.config, gemm.merged(instance.config.merged_groups)
    if not config.padding[2] and not fills_loop(config, product, splits):
        # Without K's bounds checks, a short part would add the tiles of the next one too.
        instance = replace(instance, config=replace(config, padding=(*config.padding[:2], True)))
    # The fields of ConvArguments, then of each Operand, in csrc/ck/arguments.h.
    arguments: tuple[LaunchArgument, ...] = (
        *(*gemm.factors, *results, scratch_of(problem, partial_sums)),
        *map(Integer, (BATCH, *IN_IMAGE, *OUT_IMAGE, *PADS)),
        product.problem.groups,
        *product.channels,
        *gemm.channels,
        *three_axes(window.filter),
        *three_axes(window.strides),
        *three_axes(window.dilations),
        splits,
        Scalar.piece,
        *CLAMP,
    )
    for kind, operand in zip(problem.epilogue.operands, gemm.epilogue[3:], strict=True):
        arguments += (int(kind is OperandKind.full), operand)
    grid = product.tiles(*config.tile[:2]), product.problem.groups, gemm.phases * splits
    return Launch(instance, grid, arguments)
