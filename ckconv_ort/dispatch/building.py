"""Compiles configs, and tells what each kernel takes of a GPU."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels import libraries
from ckconv_ort.kernels.jit.cache import compile_each
from ckconv_ort.kernels.jit.resources import Resources, resources
from ckconv_ort.kernels.libraries import KernelConfig, library_of, own_target
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.selection.candidates import schedule_of
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Workload


@dataclass(frozen=True)
class Built:
    """One kernel, with its resources or the compiler's `error`; or why a config was `skipped`."""

    config: KernelConfig
    problems: tuple[Workload, ...] = ()  # Those of the given ones that it runs.
    resources: Resources | None = None
    error: str | None = None
    skipped: str | None = None


def kernel_of(
    config: KernelConfig, problem: Workload | None, target: Target | None
) -> Kernel | None:
    """None if its code depends on a problem or a target that is not given."""
    target = own_target(config) or target
    if problem is None or target is None:
        return library_of(config).kernel_of(config)
    return schedule_of(problem.problem, target, config).kernel


def build(
    configs: Iterable[KernelConfig],
    problems: Sequence[Workload],
    target: Target | None,
    executor: Executor | None,
    progress: bool,
) -> list[Built]:
    plans = {config: _plan(config, problems, target) for config in configs}
    kernels = (kernel for plan in plans.values() if isinstance(plan, dict) for kernel in plan)
    outcomes = dict(compile_each(kernels, executor, progress))
    built = []
    for config, plan in plans.items():
        if isinstance(plan, str):
            built.append(Built(config, skipped=plan))
            continue
        for kernel, served in plan.items():
            if isinstance(outcome := outcomes[kernel], CkConvError):
                built.append(Built(config, tuple(served), error=str(outcome)))
            else:
                built.append(Built(config, tuple(served), resources(outcome)))
    return built


def _plan(
    config: KernelConfig, problems: Sequence[Workload], target: Target | None
) -> dict[Kernel, list[Workload]] | str:
    """The kernels of `config`, each with the problems that it runs; or why it has none."""
    if target and (reason := libraries.target_mismatch(config, target)):
        return reason
    if not problems:
        kernel, library = kernel_of(config, None, target), library_of(config).name
        return {kernel: []} if kernel else f"a {library} config is compiled for a problem"
    plan: dict[Kernel, list[Workload]] = {}
    reasons = {problem: libraries.why_not(config, problem, target) for problem in problems}
    for problem, reason in reasons.items():
        if reason is None and (kernel := kernel_of(config, problem, target)):
            plan.setdefault(kernel, []).append(problem)
    return plan or str(reasons[problems[0]])
