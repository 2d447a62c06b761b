"""Which kernels run a model's problems on a target. See docs/internals/selection.md."""

import math
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ckconv_ort.kernels.libraries import KernelConfig
from ckconv_ort.kernels.plan import padding, splitting
from ckconv_ort.kernels.plan.choices import Choices
from ckconv_ort.kernels.plan.launch import Kernel, Variant
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.selection import candidates, other_ops
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.selection.ladder import LEAST_GAIN, RUNGS, Ladder
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import reductions
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import Problem, signature
from ckconv_ort.ops.problem import BiasGradientProblem, ConvProblem, Dims
from ckconv_ort.ops.workload import Workload

# A model with a free batch gets the kernels for these. Others run on the same.
_EXPECTED_BATCHES = tuple(1 << exponent for exponent in range(11))


@dataclass(frozen=True)
class Use:
    """A problem, with what a model tells of the sizes of its X, or of a bias gradient's dY."""

    problem: Problem
    batch: int | None = None
    image: Dims | None = None
    may_be_huge: bool = False  # A tensor, or one image where it has a batch, may reach 2 GiB.
    tuned: tuple[tuple[Workload, Candidate], ...] = ()
    node: str = field(default="", compare=False)  # Its name, for the log.

    def workload(self, batch: int) -> Workload:
        assert isinstance(self.problem, ConvProblem) and self.image is not None
        if self.problem.window.rank:
            return Workload(self.problem, batch, self.image)
        return Workload(self.problem, batch * math.prod(self.image), ())

    def admits(self, workload: Workload) -> bool:
        """Whether a run may have the sizes of `workload`, which is of the same problem."""
        if self.image is None:
            return not workload.image or self.batch in (None, workload.batch)
        own = self.workload(1 if self.batch is None else self.batch)
        if self.batch is None and own.batch:
            return own.image == workload.image and workload.batch % own.batch == 0
        return (own.batch, own.image) == (workload.batch, workload.image)

    @property
    def needs_wide_variant(self) -> bool:
        if isinstance(self.problem, ConvProblem) and self.image is not None:
            return self.may_be_huge or padding.copy_may_be_huge(self.problem, self.image)
        return self.may_be_huge

    def expected_rows(self) -> Sequence[int]:
        if self.image is None:
            return RUNGS
        batches = _EXPECTED_BATCHES if self.batch is None else (self.batch,)
        if isinstance(self.problem, ConvProblem):
            return [max(self.workload(batch).rows, 1) for batch in batches]
        return [max(batch * math.prod(self.image), 1) for batch in batches]


def select(
    uses: Iterable[Use],
    target: Target,
    choices: Choices = Choices(),
    spilling: Collection[Kernel] = (),
) -> dict[str, list[Variant]]:
    """The variants for each signature that needs kernels. Together they run any size."""
    by_signature = defaultdict(list)
    for use in uses:
        by_signature[signature(use.problem)].append(use)
    plans, ladders, last_resorts = {}, {}, {}
    for key, alike in by_signature.items():
        problem, may_be_huge = alike[0].problem, any(use.needs_wide_variant for use in alike)
        if isinstance(problem, ConvProblem | BiasGradientProblem):
            ladders[key] = _ladder(problem, alike, target, choices, spilling)
            last_resorts[key] = [_wide_variant(problem, target, choices)] if may_be_huge else []
        elif variants := other_ops.variants(problem, target, may_be_huge):
            plans[key] = variants
    for key, ladder in _with_few_shared_kernels(ladders).items():
        plans[key] = ladder.variants() + last_resorts[key]
    return plans


def _ladder(
    problem: ConvProblem | BiasGradientProblem,
    uses: list[Use],
    target: Target,
    choices: Choices,
    spilling: Collection[Kernel],
) -> Ladder:
    expected = {rows for use in uses for rows in use.expected_rows()}
    general = _general_schedules(problem, target, choices, wide=False)
    if isinstance(problem, BiasGradientProblem):
        return Ladder(general, sorted(expected))

    @cache
    def schedule_of(config: KernelConfig) -> Schedule:
        return candidates.schedule_of(problem, target, config, _base(problem, choices, wide=False))

    schedules = [
        schedule for schedule in general if not spilling or schedule.kernel not in spilling
    ]
    if not schedules:
        # One further try, as each may take half a minute.
        further = candidates.configs_for(problem, target)[len(general) :]
        others = [*map(schedule_of, further)] or general
        lightest = min(others, key=lambda o: o.tiling.workgroup.sums / o.tiling.workgroup.threads)
        schedules = general if lightest.kernel in spilling else [lightest]
        if schedules is general:
            warning = f"each kernel tried for {signature(problem)} spills registers, which is slow"
            warnings.warn(warning, stacklevel=1)
    tuned = {
        workload.rows: (schedule_of(candidate.config), candidate.split_k)
        for use in uses
        for workload, candidate in use.tuned
    }
    ladder = Ladder(schedules, sorted(expected - tuned.keys()), tuned, choices.split_k)
    # Kernels that layers share are weighed over the whole model.
    return ladder if schedules[0].kernel.serves_many_layers else ladder.with_few_schedules()


def _base(problem: ConvProblem, choices: Choices, wide: bool) -> Constants:
    is_dense_sum = problem.direction == "backward_weight" and not problem.is_depthwise
    return Constants(wide=wide, atomics=choices.atomics and is_dense_sum)


def _general_schedules(
    problem: ConvProblem | BiasGradientProblem, target: Target, choices: Choices, wide: bool
) -> list[Schedule]:
    if isinstance(problem, BiasGradientProblem):
        constants = Constants(wide=wide, K=problem.channels, result_size=problem.channels)
        tiling = reductions.bias_tiling(problem, target, constants)
        return [splitting.batch_sum(problem.dtype, tiling, target, constants)]
    base = _base(problem, choices, wide)
    configs = candidates.general_configs(problem, target, choices.pipeline, wide)
    return [candidates.schedule_of(problem, target, config, base) for config in configs]


def _wide_variant(
    problem: ConvProblem | BiasGradientProblem, target: Target, choices: Choices
) -> Variant:
    schedules = _general_schedules(problem, target, choices, wide=True)
    schedule, splits = Ladder(schedules, (), split_k=choices.split_k).best(RUNGS[-1])
    return replace(schedule.variant(splits), wide=True)


def _with_few_shared_kernels(ladders: dict[str, Ladder]) -> dict[str, Ladder]:
    """Drops the shared kernel that is missed least, until each is worth its compilation."""
    # For each layer and size, the estimated time on each kernel that could serve it.
    times = [
        {schedule.kernel: ladder.seconds(schedule, rows) for schedule in ladder.schedules}
        for ladder in ladders.values()
        if ladder.schedules[0].kernel.serves_many_layers
        for rows in ladder.expected_rows
    ]
    compiled_anyway = {o.kernel for ladder in ladders.values() for o, _ in ladder.tuned.values()}
    kept = dict.fromkeys(kernel for each in times for kernel in each)
    dropped = set()

    def loss_without(lost: Kernel) -> float:
        total = 0.0
        for each in (each for each in times if lost in each):
            others = [time for kernel, time in each.items() if kernel in kept and kernel != lost]
            total += max(min(others, default=math.inf) / each[lost] - 1, 0)
        return total / len(times)

    while losses := {k: loss_without(k) for k in kept if k not in compiled_anyway}:
        least = min(losses, key=losses.__getitem__)
        if losses[least] >= LEAST_GAIN:
            break
        dropped.add(least)
        del kept[least]
    if not dropped:
        return ladders
    return {
        key: replace(ladder, schedules=[o for o in ladder.schedules if o.kernel not in dropped])
        for key, ladder in ladders.items()
    }
