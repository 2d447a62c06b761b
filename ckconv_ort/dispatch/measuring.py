"""Checks one candidate on a trial, and times it if it is right."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.jit.cache import cached, compile_each
from ckconv_ort.kernels.libraries import KernelConfig, name_of
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.runtime.devices import target_of
from ckconv_ort.runtime.library import cpu_vector_path
from ckconv_ort.runtime.simulator import Counters

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Runs:
    warmup: int = 5
    repeats: int = 50
    flush: bool = False


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What ran, with its times on a real device, or its counts on the simulator."""

    config: KernelConfig | None = None  # None on the CPU, and for the base kernels.
    split_k: int = 1
    least_ms: float | None = None
    mean_ms: float | None = None
    tflops: float | None = None  # Both rates are those of the mean time.
    gbps: float | None = None  # It counts each large tensor once.
    counts: Counters | None = None


@dataclass(frozen=True, kw_only=True)
class Measurement(Figures):
    """One that has a `failure` has no figures."""

    instance: int
    name: str
    error: float | None = None  # Relative, in the L2 norm, unless it has a unit.
    error_unit: str | None = None  # "steps", for a result in integers or 8-bit floats.
    failure: str | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = {"instance": self.instance, "name": self.name} | vars(self)
        fields |= {"config": None, "counts": self.counts and asdict(self.counts)}
        if self.error == math.inf:  # JSON has no infinity.
            fields["error"] = None
        return {name: value for name, value in fields.items() if value is not None}


def compile_ahead(needs: Mapping[_Key, set[Kernel]]) -> dict[_Key, str]:
    """All at once. Gives the reason for each key that lacks a kernel then."""
    missing = [kernel for kernel in set().union(*needs.values()) if not cached(kernel)]
    for kernel in missing:
        kernel.compiler()  # Raises where there is none, which is no kernel's fault.
    errors = {k: str(each) for k, each in compile_each(missing) if isinstance(each, CkConvError)}
    return {key: errors[k] for key, kernels in needs.items() for k in kernels if k in errors}


def measure(
    trial: Trial, candidate: Candidate | None, runs: Runs | None, instance: int = 0
) -> Measurement:
    """Without `runs` it is only checked."""
    found = measurement_of(candidate, instance, trial)
    try:
        output, counts = trial.counted_output(candidate)
    except CkConvError as failure:
        return found(failure=str(failure))
    error = trial.error(output)
    found = partial(found, error=error, error_unit="steps" if trial.counts_steps else None)
    if fault := trial.fault(error):
        return found(failure=f"wrong result: {fault}")
    if counts or runs is None:
        return found(counts=counts)
    try:
        return found(**time_figures(trial, candidate, runs))
    except CkConvError as failure:
        return found(failure=f"cannot time it: {failure}")


def measurement_of(
    candidate: Candidate | None, instance: int, trial: Trial
) -> partial[Measurement]:
    """It has the fields that say what runs, and takes the others."""
    if candidate:
        name = name_of(candidate.config)
    elif trial.device.target:
        name = f"base_{target_of(trial.device).family}"
    else:
        has_ours = trial.workload.problem.op.has_cpu_kernel
        name = f"cpu_{cpu_vector_path() if has_ours else 'onnxruntime'}"
    chosen = vars(candidate) if candidate else {}
    return partial(Measurement, instance=instance, name=name, **chosen)


def time_figures(trial: Trial, candidate: Candidate | None, runs: Runs) -> dict[str, Any]:
    timing = trial.time(candidate, runs.warmup, runs.repeats, runs.flush)
    return {
        "least_ms": timing.least,
        "mean_ms": timing.mean,
        "tflops": trial.workload.operations / timing.mean / 1e9,
        "gbps": trial.workload.least_bytes / timing.mean / 1e6,
    }
