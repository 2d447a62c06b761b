"""Chooses CK Tile instances for a convolution, and spells their launches."""

from dataclasses import replace
from functools import partial

from ckconv_ort.kernels import padding
from ckconv_ort.kernels.choices import Pipeline
from ckconv_ort.kernels.ck.applicability import merged, why_no_ck
from ckconv_ort.kernels.ck.config import CkConfig, Mnk
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.gemm import Gemm
from ckconv_ort.kernels.launch import SIZES, Launch, Tensor, three_axes
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.tiling import Tiling
from ckconv_ort.problem import ConvProblem, DType, OperandKind


def supports(problem: ConvProblem, target: Target) -> bool:
    return why_no_ck(problem, target) is None


def general_configs(problem: ConvProblem, target: Target, pipeline: Pipeline) -> list[CkConfig]:
    """The small tile, then the large one if the problem can fill it."""
    gemm = Gemm(problem)
    configs = [_config(gemm, target, pipeline, 64)]
    tall = problem.direction != "backward_weight" or gemm.channels[1] >= 128
    if tall and gemm.columns >= 128 and 1 not in configs[0].vector_sizes:
        configs.append(_config(gemm, target, pipeline, 128))
    return configs


def tiling(problem: ConvProblem, config: CkConfig, atomics: bool) -> Tiling:
    gemm, epilogue = Gemm(problem), problem.epilogue
    instance = CkInstance(config, atomics, epilogue.expression, len(epilogue.operands))
    launch, buffers = partial(_launch, gemm, instance), 1 + config.double_lds
    tiled = Gemm(merged(problem, config)).tiling(config.tile, launch, config.threads, buffers)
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
    depth = 8 * full
    if 1 in vector_sizes[:2]:
        # A wave reads whole rows of a tile, so single loads allow no row longer than the wave.
        depth = 32
        side = side if forward else min(side, target.wave_size)
    wide_matrix_unit = problem.dtype is not DType.fp32 and not target.is_radeon
    warp_tile: Mnk = (32, 32, 16) if wide_matrix_unit else (16, 16, 16)
    return CkConfig(
        target,
        problem.direction,
        problem.dtype,
        rank=max(problem.window.rank, 2),
        tile=(side, side, depth),
        waves=(2, 2, 1),
        warp_tile=warp_tile,
        vector_sizes=vector_sizes,
        pipeline=pipeline if forward or pipeline != "compv4" else "compv3",
    )


def _launch(gemm: Gemm, instance: CkInstance, splits: int) -> Launch:
    problem, window = gemm.problem, gemm.problem.window
    partial_sums = splits > 1 or problem.direction == "backward_weight"
    results = ("null",) * 3 if partial_sums else gemm.epilogue_tensors()
    # The fields of ConvArguments, then of each Operand, in csrc/ck/arguments.h.
    arguments: tuple[str | int, ...] = (
        *map(str, (*gemm.factors(), *results, Tensor.scratch(partial_sums))),
        *SIZES,
        problem.groups,
        *gemm.channels,
        *three_axes(window.filter),
        *three_axes(window.strides),
        *three_axes(window.dilations),
        splits,
        "piece",
        "clamp_min",
        "clamp_max",
    )
    for kind, operand in zip(problem.epilogue.operands, gemm.operands(), strict=True):
        arguments += (int(kind is OperandKind.full), str(operand))
    product = Gemm(merged(problem, instance.config))
    grid = product.tiles(*instance.config.tile[:2]), product.problem.groups, gemm.phases * splits
    return Launch(instance, grid, arguments)
