"""What `ckconv report` runs: checks of each kind of kernel, and the yardstick."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ckconv_ort.dispatch import choosing
from ckconv_ort.dispatch.describe import DIRECTIONS, convolution
from ckconv_ort.dispatch.measuring import Runs, measure
from ckconv_ort.dispatch.reading import YARDSTICK, read_requests
from ckconv_ort.dispatch.tensors import seeded_inputs
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.plan.type_names import type_named
from ckconv_ort.kernels.selection.candidates import Candidate, variant_of
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.model import load_model
from ckconv_ort.model.inputs import seeded_feeds
from ckconv_ort.ops import Epilogue, QuantizedConvProblem, Workload
from ckconv_ort.ops.layouts import AxisOrder
from ckconv_ort.passes.optimizer import optimize
from ckconv_ort.runtime.devices import Device, target_of
from ckconv_ort.runtime.sessions import runtime_errors, session
from ckconv_ort.tools.report import networks
from ckconv_ort.tools.verify import verify
from ckconv_ort.tuning.report_times import LayerTimes
from ckconv_ort.tuning.tuner import candidates_to_try

# The fields of a case's row. It has failed if there is a "failure". Its "times" are no field.
Outcome = dict[str, Any]

SIMULATED_SIDE = 8
_RUNS = Runs(warmup=2, repeats=20)
_DIFFERENT_BITS = "two runs gave different bits"
# The sizes fill no tile evenly, and give a GPU many workgroups to race.
_PLAIN: dict[str, Any] = {"batch": 7, "in_channels": 40, "out_channels": 56, "image": (29, 31)}
_PLAIN |= {"filter": 3, "pads": 1}


@dataclass(frozen=True)
class Convolution:
    """On the kernel that a model would get, and if it is timed, on the most promising others."""

    name: str
    workload: Workload
    split_k: int | None = None
    layout: str = "channels_last"
    timed: bool = False
    configs: int = 1  # How many a GPU times, each with a few splits.

    def kernels(self, device: Device) -> set[Kernel]:
        """Those that can be compiled ahead."""
        if (candidate := self._candidate(device)) is None:
            return set()
        problem, target = self.workload.problem, target_of(device)
        tried = candidate, *self._rivals(candidate, device)
        return {kernel for each in tried for kernel in variant_of(problem, target, each).kernels}

    def run(self, device: Device) -> Outcome:
        candidate, inputs = self._candidate(device), seeded_inputs(self.workload)
        if not (layout := AxisOrder.of_images(self.layout)).is_channels_last:
            groups = self.workload.problem.groups
            inputs = {name: layout.relaid(array, groups) for name, array in inputs.items()}
        with Trial(self.workload, device, inputs) as trial:
            outcome = measure(trial, candidate, _RUNS if self.timed else None).to_dict()
            if "failure" not in outcome:
                first, second = (trial.output(candidate).tobytes() for _ in range(2))
                outcome |= {} if first == second else {"failure": _DIFFERENT_BITS}
            if candidate and "failure" not in outcome and "mean_ms" in outcome:
                outcome |= self._comparison(trial, candidate, outcome["mean_ms"])
        del outcome["instance"]
        outcome["kernel"] = outcome.pop("name")
        return {"problem": str(self.workload)} | outcome

    def _comparison(self, trial: Trial, first: Candidate, first_ms: float) -> Outcome:
        """A rival that fails fails the case, as the tuner would meet it too."""
        ms = {first: first_ms}
        for rival in self._rivals(first, trial.device):
            if (found := measure(trial, rival, _RUNS)).mean_ms is None:
                return {"failure": f"{rival}: {found.failure}"}
            ms[rival] = found.mean_ms
        best = min(ms, key=ms.__getitem__)
        winner = Tuning.of_device(trial.device).entry(self.workload, best, ms[best])
        times = LayerTimes(self.workload, ms, winner)
        return {"best_ms": ms[best], "best_kernel": str(best), "times": times}

    def _rivals(self, first: Candidate, device: Device) -> list[Candidate]:
        if not self.timed or device.kind == "sim":
            return []
        return candidates_to_try(self.workload, target_of(device), self.configs, untuned=first)[1:]

    def _candidate(self, device: Device) -> Candidate | None:
        return choosing.candidate_for(self.workload, device, split_k=self.split_k)


@dataclass(frozen=True)
class Network:
    """A small residual network in fp16 or int8, through the passes and ONNX Runtime."""

    name: str
    is_quantized: bool = False

    def kernels(self, device: Device) -> set[Kernel]:
        return set()

    def run(self, device: Device) -> Outcome:
        original = networks.in_int8() if self.is_quantized else networks.in_floats()
        optimized = optimize(original, None if self.is_quantized else "fp16", strict=True).model
        checked = verify(original, optimized, str(device))
        outcome: Outcome = {"launches": checked.launches}
        if not checked.passed:
            wrong = f"{checked.reason}; its error is {checked.errors['y']:.1e}"
            return outcome | {"failure": f"wrong result: {wrong}"}
        opened = session(optimized, str(device), optimize=False)
        feeds = seeded_feeds(load_model(original), None)
        with runtime_errors("cannot run the network"):
            first, second = (opened.run(None, feeds)[0].tobytes() for _ in range(2))
        outcome["error"] = checked.errors["y"]
        return outcome if first == second else outcome | {"failure": _DIFFERENT_BITS}


Case = Convolution | Network


def cases_for(device: Device, configs: int = 1) -> list[Case]:
    listed = [*_checks(), *_quantized_checks(device), *_yardstick(configs)]
    if choosing.why_no_configs(device):
        listed = [case for case in listed if case.split_k is None]
    if device.kind == "sim":
        listed = [replace(case, workload=_shrunk(case.workload)) for case in listed]
    checks = [case for case in listed if not case.timed]
    models = Network("check/network"), Network("check/int8-network", is_quantized=True)
    return [*checks, *models, *(case for case in listed if case.timed)]


def _checks() -> Iterator[Convolution]:
    kinds = {
        "2d-fp16": _PLAIN,
        "1d-fp16": _PLAIN | {"image": (1001,), "filter": 5, "dilations": 2},
        "3d-bf16": _PLAIN | {"dtype": "bf16", "image": (9, 11, 13), "strides": (1, 2, 1)},
        "grouped-fp32": _PLAIN | {"dtype": "fp32", "groups": 8, "strides": 2, "pads_end": 0},
        "2d-tf32": _PLAIN | {"dtype": "tf32"},
        "depthwise-fp16": _PLAIN | {"in_channels": 56, "groups": 56},
    }
    for kind, words in kinds.items():
        for direction in DIRECTIONS:
            layer = convolution(**words, direction=direction)
            yield Convolution(f"check/{kind}/{direction}", layer)
    for direction in DIRECTIONS[1:]:
        gradient = convolution(**_PLAIN, direction=direction)
        yield Convolution(f"check/split-k/{direction}", gradient, split_k=4)
    transposed = convolution(**_PLAIN, direction="transposed", strides=2, output_padding=1)
    yield Convolution("check/transposed", transposed)
    layer = convolution(**_PLAIN)
    fused = replace(layer.problem, epilogue=Epilogue(residual=True, clamp_min=0, clamp_max=1.5))
    yield Convolution("check/residual-and-clamp", replace(layer, problem=fused))
    gradient = convolution(**kinds["depthwise-fp16"], direction="backward_weight")
    yield Convolution("check/strided-depthwise", gradient, layout="channels_first")


def _quantized_checks(device: Device) -> Iterator[Convolution]:
    """fp8 is the device's own encoding, if it has one."""
    fp8 = type_named("fp8", target_of(device) if device.target else None).name
    requantized = _PLAIN | {"dtype": "uint8", "out_dtype": "uint8"}
    kinds: dict[str, dict[str, Any]] = {
        "2d-int8": _PLAIN | {"dtype": "int8"},
        "2d-uint8": requantized,
        "depthwise-uint8": requantized | {"in_channels": 56, "groups": 56},
        "2d-fp8": _PLAIN | {"dtype": fp8},
    }
    for kind, words in kinds.items():
        for direction, strides in ("forward", 1), ("transposed", 2):
            layer = convolution(**words, direction=direction, strides=strides)
            if isinstance(problem := layer.problem, QuantizedConvProblem) and "uint8" in kind:
                problem = replace(problem, has_zero_point=True, has_weight_zero_points=True)
            yield Convolution(f"check/{kind}/{direction}", replace(layer, problem=problem))


def _yardstick(configs: int) -> Iterator[Convolution]:
    for request in read_requests(YARDSTICK, "fp16", DIRECTIONS):
        name = f"yardstick/{request.name}/{request.workload.problem.direction}"
        yield Convolution(name, request.workload, timed=True, configs=configs)


def _shrunk(workload: Workload) -> Workload:
    image = tuple(min(size, SIMULATED_SIDE) for size in workload.image)
    return replace(workload, batch=min(workload.batch, 2), image=image)
