"""Which kernels run a problem on a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ckconv_ort.kernels import splitting
from ckconv_ort.kernels.choices import Choices
from ckconv_ort.kernels.ck import plan as ck
from ckconv_ort.kernels.launch import Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import between, conv, reductions
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import Problem
from ckconv_ort.problem import (
    BiasGradientProblem,
    ConvProblem,
    FlattenProblem,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
)


@dataclass(frozen=True)
class Use:
    """A problem, with what a model tells of its sizes."""

    problem: Problem
    rows: int | None = None  # The manifest's `rows`, where they can be foreseen.
    may_be_huge: bool = False  # One image, or the weights, may reach 2 GiB.


def select(uses: Sequence[Use], target: Target, choices: Choices) -> list[Variant]:
    """The variants to build for the uses of one problem. Together they run any size."""
    problem = uses[0].problem
    variants = _variants(problem, target, choices, wide=False)
    rows = [use.rows for use in uses if use.rows is not None]
    if variants and len(rows) == len(uses):
        variants = _worth_compiling(variants, rows)
    if variants and any(use.may_be_huge for use in uses):
        variants.append(replace(_variants(problem, target, choices, wide=True)[-1], wide=True))
    return variants


def _worth_compiling(variants: list[Variant], rows: list[int]) -> list[Variant]:
    """The variants that `rows` would pick, and those that need no further kernel."""
    picked = (next(v for v in variants if v.max_rows is None or n <= v.max_rows) for n in rows)
    kernels = {kernel for variant in picked for kernel in variant.kernels}
    *first, last = (variant for variant in variants if variant.kernels <= kernels)
    return [*first, replace(last, max_rows=None)]


def _variants(problem: Problem, target: Target, choices: Choices, wide: bool) -> list[Variant]:
    base = Constants(wide=wide)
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
            launch = between.global_average(problem, target, base)
        case LayoutProblem():
            launch = between.layout(problem, target, base)
        case FlattenProblem():
            return []
    return [Variant((launch,))]


def _conv_variants(
    problem: ConvProblem, target: Target, choices: Choices, base: Constants
) -> list[Variant]:
    dense = not 1 < problem.groups == problem.in_channels
    atomics = choices.atomics and dense and problem.direction == "backward_weight"
    constants = replace(conv.conv_constants(problem, target, base), atomics=atomics)
    if not dense:
        tilings = [conv.depthwise_tiling(problem, target, constants)]
    elif ck.supports(problem, target) and not base.wide:
        tilings = ck.tilings(problem, target, choices)
    else:
        tilings = conv.dense_tilings(problem, target, constants)

    split_k = choices.split_k
    if problem.direction == "backward_weight":
        return splitting.batch_sum(problem.dtype, tilings[-1], target, constants, split_k, dense)
    if problem.direction == "backward_data" and dense:
        return splitting.backward_data(problem, tilings, target, constants, split_k)
    return splitting.by_tile(tilings, target)
