"""The ways to run a convolution on a GPU, among which the cost model and the tuner choose."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ckconv_ort.kernels.libraries import LIBRARIES, KernelConfig, library_of, name_of, why_not
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.cost import Estimate
from ckconv_ort.kernels.plan.launch import Kernel, Variant
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import ConvProblem, Dims, Problem
from ckconv_ort.ops.workload import Workload


@dataclass(frozen=True)
class Candidate:
    config: KernelConfig
    split_k: int = 1

    def __str__(self) -> str:
        return name_of(self.config) + f" split {self.split_k}" * (self.split_k > 1)


def configs_for(problem: ConvProblem, target: Target, wide: bool = False) -> list[KernelConfig]:
    """The built-in configs that can run `problem`, in a fixed order."""
    able = (library for library in LIBRARIES if library.has_wide_offsets or not wide)
    offers = (library.built_in_configs(problem, target) for library in able)
    return [*next(filter(None, offers), ())]


def general_configs(
    problem: ConvProblem, target: Target, pipeline: Pipeline = "compv3", wide: bool = False
) -> list[KernelConfig]:
    """The few that serve well without tuning. `wide` asks for 64-bit offsets."""
    able = (library for library in LIBRARIES if library.has_wide_offsets or not wide)
    offers = (library.general_configs(problem, target, pipeline) for library in able)
    return [*next(filter(None, offers), ())]


def schedule_of(
    problem: ConvProblem, target: Target, config: KernelConfig, base: Constants = Constants()
) -> Schedule:
    return library_of(config).schedule(config, problem, target, base)


def can_split(problem: ConvProblem, target: Target, config: KernelConfig) -> bool:
    return schedule_of(problem, target, config).most_splits > 1


def variant_of(
    problem: ConvProblem,
    target: Target,
    candidate: Candidate,
    base: Constants = Constants(),
    strides: Sequence[Dims] = (),
) -> Variant:
    """The launches of `candidate`, with its helper passes, for any size.

    `strides` are those of the factors, if they are read as they lie.
    """
    library = library_of(candidate.config)
    plan = library.strided_schedule if strides else library.schedule
    schedule = plan(candidate.config, problem, target, base, *strides)
    return replace(schedule.variant(candidate.split_k), wide=base.wide)


def fixed_variants(
    problem: Problem, target: Target, may_be_huge: bool, spilling: Collection[Kernel] = ()
) -> list[Variant]:
    """For an op that has no configs. Together they run any size."""

    def planned(base: Constants) -> list[Variant]:
        offers = (each.fixed_variants(problem, target, base) for each in LIBRARIES)
        variants = next(filter(None, offers))
        spills = any(not each.kernels.isdisjoint(spilling) for each in variants)
        if spills and not base.spares_registers:
            return planned(replace(base, spares_registers=True))
        return variants

    narrow = planned(Constants())
    if not (narrow[-1].conditions or may_be_huge):
        return narrow
    wide = planned(Constants(wide=True))[-1]
    return [*narrow, replace(wide, wide=True)]


def runs_any_size(problem: ConvProblem, target: Target, config: KernelConfig) -> bool:
    """A pack may hold only such configs, as a model has to run at every size."""
    return not (why_not(config, problem, target) or schedule_of(problem, target, config).conditions)


def untuned(workload: Workload, target: Target) -> Candidate:
    """The cost model's pick. Nothing is compiled, so it may turn out to spill."""
    return ranked(workload, target, general_configs(workload.problem, target))[0][1]


def splits_for(workload: Workload, target: Target, config: KernelConfig) -> list[int]:
    """The values of split-K that are worth trying, from 1 up."""
    return schedule_of(workload.problem, target, config).splits(workload.rows)


def ranked(
    workload: Workload, target: Target, configs: list[KernelConfig]
) -> list[tuple[Estimate, Candidate]]:
    """Each of `configs` with each of its splits, the one that the cost model prefers first."""
    pairs = []
    for config in configs:
        schedule = schedule_of(workload.problem, target, config)
        for splits in schedule.splits(workload.rows):
            pairs.append((schedule.estimate(workload.rows, splits), Candidate(config, splits)))
    return sorted(pairs, key=lambda pair: pair[0])
