"""One workload's tensors on a device, on which candidates are run, checked and timed."""

import functools
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import accuracy, one_node
from ckconv_ort.dispatch.runners import CpuRunner, GpuRunner
from ckconv_ort.dispatch.tensors import input_types, numpy_type, output_type, seeded_inputs
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import FLOATS, QUANTIZED, ConvProblem, Workload
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device, has_only_base_kernels
from ckconv_ort.runtime.simulator import Counters
from ckconv_ort.runtime.workbench import Array


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one run, with its helper passes."""

    least: float
    mean: float


class Trial:
    """A context manager. The inputs go to the device once.

    A candidate is None on the CPU, and for a GPU's base kernels.
    `inputs` are channels-last, and named as `tensors.input_types` names them. One that has a batch
    may have two axes in place of its last: the groups, and the channels of each.
    """

    def __init__(
        self, workload: Workload, device: Device | str, inputs: Mapping[str, Array] | None = None
    ) -> None:
        self.workload = workload
        self.device = resolve_device(device) if isinstance(device, str) else device
        given = seeded_inputs(workload) if inputs is None else inputs
        self.inputs, in_place = _arranged(workload, given, self.device)
        runner: type[CpuRunner | GpuRunner] = CpuRunner if self.device.kind == "cpu" else GpuRunner
        self._open = functools.partial(runner, workload, self.device, self.inputs, in_place)
        self._runner = self._open()

    def upload(self) -> None:
        """Gives the device fresh copies of the inputs."""
        self._runner.close()
        self._runner = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    @property
    def counts_steps(self) -> bool:
        """Whether `error` does, as for integers and 8-bit floats."""
        return output_type(self.workload).dtype not in FLOATS

    @property
    def tolerance(self) -> float:
        """The most that `error` may be."""
        problem, target = self.workload.problem, self.device.target
        if (result := output_type(self.workload).dtype) in QUANTIZED:
            return 1
        in_tf32 = problem.tf32 and target is not None and find_target(target).has_tf32
        return (problem.precision if in_tf32 else result).record.op_tolerance

    def kernels(self, candidate: Candidate | None) -> set[Kernel]:
        """What `candidate` needs compiled. Its first run compiles whatever the cache lacks."""
        if candidate and isinstance(self._runner, GpuRunner):
            return self._runner.variant(candidate).kernels
        return set()

    def output(self, candidate: Candidate | None) -> Array:
        """An element that the candidate does not write has all bits set, so a float is NaN."""
        result = output_type(self.workload)
        return self._runner.output(candidate) if result.bytes else result.empty()

    def error(self, output: Array) -> float:
        """Relative in the L2 norm, or the most steps. It is infinite for a stray NaN."""
        if output.shape != self._expected.shape:
            raise CkConvError(
                f"the output has the shape {output.shape}, not {self._expected.shape}"
            )
        distance = accuracy.steps_off if self.counts_steps else accuracy.relative_error
        if (error := distance(output, self._expected)) > self.tolerance and self._at_other_ties:
            return distance(
                output, accuracy.nearest(output, (self._expected, *self._at_other_ties))
            )
        return error

    def fault(self, error: float) -> str | None:
        """Why an output with that error is wrong, if it is."""
        if error <= self.tolerance:
            return None
        spelled = accuracy.spelled(error, self.counts_steps)
        return f"its error is {spelled}, and {self.tolerance:g} is allowed"

    def time(
        self, candidate: Candidate | None, warmup: int = 5, repeats: int = 50, flush: bool = False
    ) -> Timing:
        """On a GPU with a warm cache, each repeat is a burst of runs that lasts about 0.5 ms."""
        if self.device.kind == "sim":
            raise CkConvError("the simulator gives counts, and no time")
        if warmup < 0 or repeats < 1:
            raise CkConvError(f"cannot time {repeats} repeats after a warm-up of {warmup} runs")
        if self.workload.batch == 0:
            raise CkConvError("an empty batch has no work to time")
        samples = self._runner.time(candidate, warmup, repeats, flush)
        return Timing(min(samples), statistics.fmean(samples))

    def counted_output(self, candidate: Candidate | None) -> tuple[Array, Counters | None]:
        """`output`, and on the simulator the instructions and the bytes that it took."""
        if self.device.kind != "sim":
            return self.output(candidate), None
        before = simulator.counters()
        return self.output(candidate), simulator.counters() - before

    @functools.cached_property
    def _expected(self) -> Array:
        return one_node.expected_output(self.workload, self.inputs)

    @functools.cached_property
    def _at_other_ties(self) -> list[Array]:
        return one_node.at_other_ties(self.workload, self.inputs)


def reads_any_strides(problem: ConvProblem, device: Device) -> bool:
    is_suited = problem.direction == "backward_weight" and problem.is_depthwise
    return is_suited and not has_only_base_kernels(device)


def _arranged(
    workload: Workload, inputs: Mapping[str, Array], device: Device
) -> tuple[dict[str, Array], bool]:
    """The inputs as the kernels take them, and whether they stay strided."""
    problem, groups, types = workload.problem, workload.problem.groups, input_types(workload)
    if inputs.keys() != types.keys():
        raise CkConvError(f"this convolution reads {', '.join(types)}, not {', '.join(inputs)}")
    grouped = {n: (*t.shape[:-1], groups, t.shape[-1] // groups) for n, t in types.items()}
    for name, tensor in types.items():
        array = inputs[name]
        if array.dtype != numpy_type(tensor.dtype):
            raise CkConvError(f"{name} holds {array.dtype}, not {tensor.dtype.name}")
        if array.shape != tensor.shape and not (tensor.batched and array.shape == grouped[name]):
            raise CkConvError(f"{name} has the shape {array.shape}, not {tensor.shape}")

    in_place = (
        reads_any_strides(problem, device)
        and all(array.flags.aligned for array in inputs.values())
        and not all(array.flags.c_contiguous for array in inputs.values())
    )
    if in_place:  # Cutting an axis in two never copies.
        return {name: inputs[name].reshape(grouped[name]) for name in types}, True
    dense = {name: np.require(inputs[name], requirements=("C", "A")) for name in types}
    return {name: dense[name].reshape(each.shape) for name, each in types.items()}, False
