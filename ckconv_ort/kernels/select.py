"""Which kernels run a problem on a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ckconv_ort import tensor_problems
from ckconv_ort.kernels import splitting, tensor_checks
from ckconv_ort.kernels.candidates import KernelConfig, tiling_of
from ckconv_ort.kernels.choices import Choices
from ckconv_ort.kernels.ck import plan as ck
from ckconv_ort.kernels.launch import Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import between, conv, elementwise, moves, reductions, statistics
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import Problem
from ckconv_ort.problem import (
    BiasGradientProblem,
    ConvProblem,
    FlattenProblem,
    GlobalAverageProblem,
    ImageProblem,
    LayoutProblem,
    PoolProblem,
)

# A model with a free batch gets the tiles for up to this many images. More run on the same.
_LARGEST_EXPECTED_BATCH = 1024


@dataclass(frozen=True)
class Use:
    """A problem, with what a model tells of its sizes."""

    problem: Problem
    rows: int | None = None  # The manifest's `rows`, where they can be foreseen.
    may_be_huge: bool = False  # A tensor, or one image where it has a batch, may reach 2 GiB.
    image_rows: int | None = None  # One image's share of the rows.


def select(uses: Sequence[Use], target: Target, choices: Choices) -> list[Variant]:
    """The variants to build for the uses of one problem. Together they run any size."""
    problem = uses[0].problem
    variants = _variants(problem, target, choices, wide=False)
    if not variants:
        return []
    rows = [_expected_rows(use) for use in uses]
    if all(rows) and not any(variant.conditions for variant in variants):
        variants = _worth_compiling(variants, [count for counts in rows for count in counts])
    if variants[-1].conditions or any(use.may_be_huge for use in uses):
        variants.append(replace(_variants(problem, target, choices, wide=True)[-1], wide=True))
    return variants


def _expected_rows(use: Use) -> Sequence[int]:
    """Empty where they cannot be foreseen."""
    if use.rows is not None:
        return [use.rows]
    if use.image_rows:
        return range(use.image_rows, use.image_rows * _LARGEST_EXPECTED_BATCH + 1, use.image_rows)
    return []


def _worth_compiling(variants: list[Variant], rows: list[int]) -> list[Variant]:
    """The variants that `rows` would pick, and those that need no further kernel."""
    limits = [math.inf if variant.max_rows is None else variant.max_rows for variant in variants]
    picked = {next(i for i, limit in enumerate(limits) if n <= limit) for n in set(rows)}
    kernels = {kernel for i in picked for kernel in variants[i].kernels}
    *first, last = (variant for variant in variants if variant.kernels <= kernels)
    return [*first, replace(last, max_rows=None)]


def _variants(problem: Problem, target: Target, choices: Choices, wide: bool) -> list[Variant]:
    base = Constants(wide=wide)
    if not isinstance(problem, ImageProblem):
        return _tensor_variants(problem, target, base)
    match problem:
        case ConvProblem():
            return _conv_variants(problem, target, choices, base)
        case BiasGradientProblem():
            constants = replace(base, K=problem.channels, result_size=problem.channels)
            tiling = reductions.bias_tiling(problem, target, constants)
            return splitting.batch_sum(problem.dtype, tiling, target, constants, None, False)
        case PoolProblem():
            launch = between.pool(problem, target, base)
        case GlobalAverageProblem():
            return statistics.global_average(problem, target, base)
        case LayoutProblem():
            launch = between.layout(problem, target, base)
        case FlattenProblem():
            return []
    return [Variant((launch,))]


def _tensor_variants(
    problem: tensor_problems.TensorProblem, target: Target, base: Constants
) -> list[Variant]:
    tensor_checks.check(problem)
    match problem:
        case tensor_problems.ElementwiseProblem():
            return [elementwise.variant(problem, target, base)]
        case tensor_problems.ReduceMeanProblem():
            return statistics.reduce_mean(problem, target, base)
        case tensor_problems.GroupNormProblem():
            return [statistics.group_norm(problem, target, base)]
        case tensor_problems.LayerNormProblem():
            launch = statistics.layer_norm(problem, target, base)
        case tensor_problems.ConcatProblem():
            launch = moves.concat(problem, target, base)
        case tensor_problems.SliceProblem():
            launch = moves.slice_(problem, target, base)
        case tensor_problems.PadProblem():
            launch = moves.pad(problem, target, base)
        case tensor_problems.TransposeProblem():
            launch = moves.transpose(problem, target, base)
        case tensor_problems.ResizeProblem():
            launch = moves.resize(problem, target, base)
        case tensor_problems.ReshapeProblem():
            return []
    return [Variant((launch,))]


def _conv_variants(
    problem: ConvProblem, target: Target, choices: Choices, base: Constants
) -> list[Variant]:
    dense = not problem.is_depthwise
    atomics = choices.atomics and dense and problem.direction == "backward_weight"
    constants = replace(conv.conv_constants(problem, target, base), atomics=atomics)
    configs: Sequence[KernelConfig]
    if not dense:
        configs = conv.depthwise_tiles(problem)[:1]
    elif ck.supports(problem, target) and not base.wide:
        configs = ck.general_configs(problem, target, choices.pipeline)
    else:
        configs = conv.general_tiles(problem, target)
    tilings = [tiling_of(problem, target, config, constants) for config in configs]

    split_k = choices.split_k
    if problem.direction == "backward_weight":
        return splitting.batch_sum(problem.dtype, tilings[-1], target, constants, split_k, dense)
    if problem.direction == "backward_data" and dense:
        return splitting.backward_data(problem, tilings, target, constants, split_k)
    return splitting.by_tile(tilings, target)
