"""The ways to run a convolution on a GPU, among which the cost model and the tuner choose."""

from dataclasses import dataclass, replace

from ckconv_ort.kernels.ck import catalog, merging
from ckconv_ort.kernels.ck import plan as ck
from ckconv_ort.kernels.ck.applicability import size_conditions, widened
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.plan import padding, splitting
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.cost import Estimate
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.plan.splitting import Option
from ckconv_ort.kernels.selection.config_json import name_of
from ckconv_ort.kernels.selection.validation import why_not
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import conv, depthwise, rounding, tiles
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.ops.problem import ConvProblem
from ckconv_ort.ops.workload import Workload

KernelConfig = CkConfig | Tile


@dataclass(frozen=True)
class Candidate:
    config: KernelConfig
    split_k: int = 1

    def __str__(self) -> str:
        return name_of(self.config) + f" split {self.split_k}" * (self.split_k > 1)


def configs_for(problem: ConvProblem, target: Target) -> list[KernelConfig]:
    """The built-in configs that can run `problem`, in a fixed order."""
    if _runs_on_ck(problem, target):
        return [*catalog.configs(problem, target)]
    return [*tiles.built_in(problem, target)]


def general_configs(
    problem: ConvProblem, target: Target, pipeline: Pipeline = "compv3", wide: bool = False
) -> list[KernelConfig]:
    """The few that serve well without tuning. `wide` asks for 64-bit offsets."""
    if _runs_on_ck(problem, target) and not wide:
        return [*ck.general_configs(problem, target, pipeline)]
    return [*tiles.general(problem, target)]


def _runs_on_ck(problem: ConvProblem, target: Target) -> bool:
    return ck.supports(problem, target) and not problem.is_depthwise


def option_of(
    problem: ConvProblem, target: Target, config: KernelConfig, base: Constants = Constants()
) -> Option:
    if isinstance(config, CkConfig):
        wider = widened(problem, config)
    else:
        wider = problem if base.wide else padding.padded(problem, config.channel_multiple)
    constants = conv.conv_constants(wider, target, base)
    if isinstance(config, CkConfig):
        tiling = ck.tiling(wider, config, constants.atomics)
    elif problem.is_depthwise:
        return depthwise.option(problem, target, constants, config)
    else:
        if wider == problem and rounding.takes_a_copy(problem, constants):
            constants = replace(constants, has_rounded_weights=True)
        if wider == problem and conv.interleaves(problem, config):
            constants = replace(constants, interleaved=True)
        tiling = conv.dense_tiling(wider, target, constants, config)
    if wider != problem:
        return padding.option(problem, wider, tiling, target, Gemm(problem).totals)
    if problem.direction == "backward_weight":
        return splitting.batch_sum(problem.dtype, tiling, target, constants)
    option = splitting.row_sums(problem, tiling, target, constants)
    if isinstance(config, CkConfig) and config.merged_groups > 1:
        return merging.with_spread_weights(option, problem, config.merged_groups)
    if constants.has_rounded_weights:
        return rounding.with_rounded_weights(option, problem)
    return option


def can_split(problem: ConvProblem, target: Target, config: KernelConfig) -> bool:
    return option_of(problem, target, config).most_splits > 1


def variant_of(
    problem: ConvProblem, target: Target, candidate: Candidate, base: Constants = Constants()
) -> Variant:
    """The launches of `candidate`, with its helper passes, for any size."""
    variant = option_of(problem, target, candidate.config, base).variant(candidate.split_k)
    if isinstance(candidate.config, CkConfig):
        variant = replace(
            variant, conditions=variant.conditions + size_conditions(candidate.config, problem)
        )
    return replace(variant, wide=base.wide)


def runs_any_size(problem: ConvProblem, target: Target, config: KernelConfig) -> bool:
    """A pack may hold only such configs, as a model has to run at every size."""
    if why_not(config, problem, target):
        return False
    return not (isinstance(config, CkConfig) and size_conditions(config, problem))


def untuned(workload: Workload, target: Target) -> Candidate:
    return ranked(workload, target, general_configs(workload.problem, target))[0][1]


def splits_for(workload: Workload, target: Target, config: KernelConfig) -> list[int]:
    """The values of split-K that are worth trying, from 1 up."""
    return option_of(workload.problem, target, config).splits(workload.rows)


def ranked(
    workload: Workload, target: Target, configs: list[KernelConfig]
) -> list[tuple[Estimate, Candidate]]:
    """Each of `configs` with each of its splits, the one that the cost model prefers first."""
    pairs = []
    for config in configs:
        option = option_of(workload.problem, target, config)
        for splits in option.splits(workload.rows):
            pairs.append((option.estimate(workload.rows, splits), Candidate(config, splits)))
    return sorted(pairs, key=lambda pair: pair[0])
