"""Checks and times the instances that can run a convolution."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import choosing, reading
from ckconv_ort.dispatch.describe import words_of
from ckconv_ort.dispatch.measuring import Measurement, Runs, compile_ahead, measure, measurement_of
from ckconv_ort.dispatch.reading.request import Request, SplitK
from ckconv_ort.dispatch.tensors import check_memory, seeded_inputs
from ckconv_ort.dispatch.trial import Trial, reads_any_strides
from ckconv_ort.kernels.libraries import KernelConfig, why_not
from ckconv_ort.kernels.selection.candidates import Candidate, can_split, splits_for
from ckconv_ort.ops import FP8S, QuantizedConvProblem, Workload
from ckconv_ort.ops.layouts import AxisOrder
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device, target_of
from ckconv_ort.runtime.workbench import Array

# A request with its notes, and each candidate with its instance's number.
_Plan = tuple[Request, list[tuple[int, Candidate | None]]]


@dataclass(frozen=True)
class Profile:
    name: str
    convolution: Workload
    device: str
    measurements: list[Measurement]
    notes: tuple[str, ...]

    @property
    def best(self) -> Measurement | None:
        """Of those that are right, the one with the least mean time, or instructions on `sim`."""
        right = (each for each in self.measurements if each.failure is None)
        return min(right, key=_cost, default=None)

    @property
    def passed(self) -> bool:
        return all(each.failure is None for each in self.measurements)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "convolution": words_of(self.convolution),
            "device": self.device,
            "passed": self.passed,
            "best": self.best and self.best.to_dict(),
            "measurements": [each.to_dict() for each in self.measurements],
            "notes": self.notes,
        }


def profile(
    problems: reading.Source,
    *,
    device: str = "auto",
    registry: Iterable[KernelConfig] | None = None,
    instance: int | str | None = None,
    split_k: SplitK | None = None,
    dtype: str | None = None,
    out_dtype: str | None = None,
    directions: str | Iterable[str] = (),
    warmup: int = 5,
    repeats: int | None = None,
    flush: bool = False,
) -> list[Profile]:
    """Checks every valid instance against a reference, and times those that are correct.

    Args:
        problems: A ckProfiler or MIOpenDriver line, a file of them, a CSV file, or convolutions.
        device: As for `ckconv_ort.session`.
        registry: The configs to try in place of the built-in ones.
        instance: The name or number of the only one to try.
        split_k: A count, "all", or "auto" or 0 for the cost model's choice.
        dtype, out_dtype, directions: Like every argument that is given, these replace what a line
            says. Here and in a line, "fp8" is the encoding that the GPU has.
        warmup, repeats, flush: How to time each instance.

    Returns:
        A profile for each problem. An instance that fails is recorded there, and raises nothing.

    Raises:
        CkConvError: A problem cannot be read, no config can run any, or the device is missing.
    """
    requests = reading.read_requests(problems, dtype, directions, out_dtype)
    chosen = {"instance": instance, "split_k": split_k, "repeats": repeats}
    return list(each_profile(requests, device, registry, chosen, Runs(warmup, flush=flush)))


def each_profile(
    requests: Sequence[Request],
    device: str,
    registry: Iterable[KernelConfig] | None,
    chosen: dict[str, Any],
    runs: Runs,
) -> Iterator[Profile]:
    """Bad input is refused before the first runs. `chosen` has fields for every request."""
    given = {name: value for name, value in chosen.items() if value is not None}
    found, offered = resolve_device(device), None if registry is None else list(registry)
    if given.get("split_k") in choosing.AUTOMATIC_SPLIT:
        given["split_k"] = "auto"
    steers = offered is not None or "instance" in given or given.get("split_k", "auto") != "auto"
    if steers and (reason := choosing.why_no_configs(found)):
        raise CkConvError(f"{reason}, and takes no registry, instance or split-K")
    plans = [_plan(replace(request, **given), found, offered) for request in requests]
    if plans and not any(candidates for _, candidates in plans):
        raise CkConvError(plans[0][0].notes[-1])
    if runs.warmup < 0:
        raise CkConvError(f"cannot warm up with {runs.warmup} runs")
    return (_profile(plan, found, runs) for plan in plans)


def _plan(request: Request, device: Device, offered: list[KernelConfig] | None) -> _Plan:
    request = _typed_for(request, device)
    workload, split_k = request.workload, request.split_k
    check_memory(workload)
    if workload.batch == 0:
        raise CkConvError("an empty batch has no work to profile")
    if request.repeats is not None and request.repeats < 1:
        raise CkConvError(f"cannot time {request.repeats} repeats")
    if choosing.why_no_configs(device):
        asked = request.instance is not None or split_k not in ("all", "auto", 1)
        note = f"{device if device.target else 'the CPU'} has one instance, and no split-K"
        return request.noted(note) if asked else request, [(0, None)]

    target = target_of(device)
    configs = list(enumerate(choosing.valid_configs(workload, target, offered)))
    if not configs:
        reasons = Counter(why_not(config, workload, target) for config in offered or ())
        cause = "".join(f": for {n} of them, {why}" for why, n in reasons.most_common(1) if why)
        return request.noted(f"no config of the registry can run this{cause}"), []
    if request.instance is not None:
        configs = [configs[choosing.number_of(request.instance, [each for _, each in configs])]]
    if split_k not in ("all", "auto"):
        choosing.check_split_k(split_k)
        whole = sum(not can_split(workload.problem, target, each) for _, each in configs)
        if whole and split_k != 1:
            request = request.noted(f"{whole} of the instances have no split-K")

    def splits(config: KernelConfig) -> list[int]:
        if split_k == "auto":
            return [choosing.estimated_best(workload, target, config).split_k]
        if split_k == "all":
            return splits_for(workload, target, config)
        return [split_k if can_split(workload.problem, target, config) else 1]

    return request, [(i, Candidate(each, n)) for i, each in configs for n in splits(each)]


def _typed_for(request: Request, device: Device) -> Request:
    """With a note if 8 bits do not run as such."""
    if not isinstance(request.workload.problem, QuantizedConvProblem):
        return request
    if device.target is None:
        return request.noted("the CPU has no 8-bit kernels of ours: ONNX Runtime's run this")
    request = request.on(target := target_of(device))
    dtype = request.workload.problem.dtype
    if dtype in FP8S and target.matrix_tiles and dtype.name not in target.matrix_tiles:
        return request.noted(f"{target.name} does not multiply {dtype.name}, and takes fp16 for it")
    return request


def _profile(plan: _Plan, device: Device, runs: Runs) -> Profile:
    (request, candidates), measurements = plan, []
    if candidates:
        request, inputs = _inputs(request, device)
        runs = replace(runs, repeats=request.repeats or runs.repeats)
        with Trial(request.workload, device, inputs) as trial:
            failures = compile_ahead({each: trial.kernels(each) for _, each in candidates})
            for instance, candidate in candidates:
                if failure := failures.get(candidate):
                    measurements.append(measurement_of(candidate, instance, trial)(failure=failure))
                    continue
                measurements.append(measure(trial, candidate, runs, instance))
                if measurements[-1].error is not None and measurements[-1].failure:
                    trial.upload()  # A wrong kernel may have written over the inputs.
    return Profile(request.name, request.workload, str(device), measurements, request.notes)


def _inputs(request: Request, device: Device) -> tuple[Request, dict[str, Array]]:
    """They lie in the request's layout where the kernels can read that."""
    inputs, layout = seeded_inputs(request.workload), AxisOrder.of_images(request.layout)
    if layout.is_channels_last:
        return request, inputs
    if not reads_any_strides(request.workload.problem, device):
        note = f"run channels-last: a change from {layout.name} is not included"
        return request.noted(note), inputs
    groups = request.workload.problem.groups
    views = {name: layout.relaid(array, groups) for name, array in inputs.items()}
    return request.noted(f"reads {layout.name} as it lies"), views


def _cost(measurement: Measurement) -> float:
    return measurement.counts.instructions if measurement.counts else measurement.mean_ms or 0
