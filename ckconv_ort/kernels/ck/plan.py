"""Plans the launches of a CK Tile instance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ckconv_ort.kernels.ck.applicability import fills_loop
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import (
    CLAMP,
    NULL,
    Integer,
    Launch,
    LaunchArgument,
    Scalar,
    Tensor,
    scratch_of,
    three_axes,
)
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, PADS, Grid
from ckconv_ort.kernels.plan.tiling import Tiling
from ckconv_ort.ops import ConvProblem, OperandKind


def pads_stem(problem: ConvProblem, wider: ConvProblem, config: CkConfig) -> bool:
    """Whether the instance itself gives X the channels of `wider`, and so needs no copy."""
    loads_pixels = wider.in_channels == config.vector_sizes[0] == padding.STEM_CHANNELS
    return loads_pixels and problem.in_channels == padding.STEM_CHANNELS - 1


def tiling(
    problem: ConvProblem, config: CkConfig, atomics: bool, pads_stem: bool = False
) -> Tiling:
    gemm, epilogue = Gemm(problem), problem.epilogue
    instance = CkInstance(config, atomics, epilogue.expression, len(epilogue.operands), pads_stem)
    return tiling_of(gemm, config, partial(_launch, gemm, instance))


def tiling_of(gemm: Gemm, config: CkConfig, launch: Callable[[int], Launch]) -> Tiling:
    buffers = 1 + config.double_lds
    tiled = gemm.merged(config.merged_groups).tiling(config.tile, launch, config.threads, buffers)
    # Each wave reads its own rows and columns.
    (m, n, depth), (waves_m, waves_n, _) = config.tile, config.waves
    read = (m * waves_n + n * waves_m) * depth * config.dtype.size
    workgroup = tiled.workgroup._replace(matrix_bytes=read, shared_bytes=config.lds_bytes)
    return replace(tiled, totals=gemm.totals, workgroup=workgroup)


def conv_arguments(
    gemm: Gemm, config: CkConfig, splits: int, results: tuple[Tensor, ...]
) -> tuple[LaunchArgument, ...]:
    """The fields of ConvArguments. `results` are its bias, residual, result and partial sums."""
    window, product = gemm.problem.window, gemm.merged(config.merged_groups)
    return (
        *(*gemm.factors, *results),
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


def grid_for(gemm: Gemm, config: CkConfig, splits: int) -> Grid:
    product = gemm.merged(config.merged_groups)
    return product.tiles(*config.tile[:2]), product.problem.groups, gemm.phases * splits


def for_splits(instance: CkInstance, gemm: Gemm, splits: int) -> CkInstance:
    """Without K's bounds checks, a short part would add the tiles of the next one too."""
    config = instance.config
    if config.padding[2] or fills_loop(config, gemm.merged(config.merged_groups), splits):
        return instance
    return replace(instance, config=replace(config, padding=(*config.padding[:2], True)))


def _launch(gemm: Gemm, instance: CkInstance, splits: int) -> Launch:
    problem, config = gemm.problem, instance.config
    partial_sums = splits > 1 or problem.direction == "backward_weight"
    results = (NULL,) * 3 if partial_sums else gemm.epilogue[:3]
    arguments = conv_arguments(gemm, config, splits, (*results, scratch_of(problem, partial_sums)))
    # The fields of each Operand in csrc/ck/arguments.h.
    for kind, operand in zip(problem.epilogue.operands, gemm.epilogue[3:], strict=True):
        arguments += (int(kind is OperandKind.full), operand)
    return Launch(for_splits(instance, gemm, splits), grid_for(gemm, config, splits), arguments)
