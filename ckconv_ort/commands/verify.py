"""Compares an optimized model on a device with its original on the stock runtime."""

import math
import os
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import onnxruntime as ort

from ckconv_ort.commands.divergence import Layer, compare_layers
from ckconv_ort.commands.divergence import relative_error as relative_error
from ckconv_ort.errors import CkConvError
from ckconv_ort.model_inputs import Shapes, fed_inputs, feeds_for, shapes_of
from ckconv_ort.model_io import ModelSource, load_model
from ckconv_ort.model_problems import our_nodes, problem_of
from ckconv_ort.ops import Problem
from ckconv_ort.problem import ConvProblem, Dims, DType
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.devices import Device
from ckconv_ort.runtime.library import launch_counts
from ckconv_ort.sessions import device_for, open_session, runtime_errors, session

# Relative L2 error of a whole model. bf16 has three bits fewer than fp16.
TOLERANCES = {DType.fp32: 1e-4, DType.fp16: 1e-2, DType.bf16: 8e-2}
_FAMILIES = ("ck_tile", "triton", "cpu")
_COPIES = ("host_to_device", "device_to_host")


@dataclass(frozen=True)
class Verification:
    device: str
    shapes: dict[str, Dims]
    tolerance: float
    errors: dict[str, float]
    launches: dict[str, int]
    host_copies: dict[str, int]
    matrix_instructions: int | None
    first_divergence: Layer | None

    @property
    def passed(self) -> bool:
        return all(error <= self.tolerance for error in self.errors.values())

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        fields["errors"] = {name: _for_json(error) for name, error in self.errors.items()}
        if self.first_divergence:
            fields["first_divergence"]["error"] = _for_json(self.first_divergence.error)
        return {"passed": self.passed} | fields

    def __str__(self) -> str:
        launches = ", ".join(f"{count} {name}" for name, count in self.launches.items() if count)
        lines = [
            f"device    {self.device}",
            *(
                f"input     {name}: {'x'.join(map(str, s)) or 'scalar'}"
                for name, s in self.shapes.items()
            ),
            *(f"output    {name}: relative error {e:.1e}" for name, e in self.errors.items()),
            f"launches  {launches or 'none of ours'}",
        ]
        if any(self.host_copies.values()):
            copies = "copies    {host_to_device} to the device, {device_to_host} to the host"
            lines.append(copies.format_map(self.host_copies))
        if self.matrix_instructions is not None:
            lines.append(f"simulated {self.matrix_instructions:,} matrix instructions")
        if layer := self.first_divergence:
            lines.append(
                f"diverges  first at {layer.name} ({layer.op_type}), the original's value "
                f"{layer.source!r}: relative error {layer.error:.1e}"
            )
        elif not self.passed:
            lines.append("diverges  at no layer that the two models share")
        verdict = "PASSED: within" if self.passed else "FAILED: not within"
        return "\n".join([*lines, f"{verdict} {self.tolerance:g} of the stock runtime"])


def verify(
    original: ModelSource,
    optimized: ModelSource,
    device: str,
    shapes: Shapes | None = None,
    inputs: str | os.PathLike[str] | None = None,
) -> Verification:
    before, after = load_model(original), load_model(optimized)
    names = [str(output.name) for output in before.graph.outputs]
    if fed_inputs(before).keys() != fed_inputs(after).keys() or names != [
        output.name for output in after.graph.outputs
    ]:
        raise CkConvError("the two models differ in the names of their inputs or outputs")
    tolerances = [_tolerance(problem_of(node)) for node in our_nodes(after)]
    tolerance = max(tolerances, default=TOLERANCES[DType.fp32])
    feeds = feeds_for(before, shapes, inputs)
    chosen = device_for(after, device, shapes_of(before, feeds))
    open_ours = partial(session, device=str(chosen), shapes=shapes_of(before, feeds))

    made_up = "" if inputs else " on made-up inputs (see --inputs and --shape)"
    with runtime_errors(f"the stock runtime cannot run the original{made_up}"):
        expected = _open_stock(original).run(names, feeds)
    ours = open_ours(optimized)
    start = _counters(chosen)
    with runtime_errors("cannot run the optimized model"):
        actual = ours.run(names, feeds)
    counts = {name: total - start[name] for name, total in _counters(chosen).items()}
    del ours
    errors = dict(zip(names, map(relative_error, actual, expected), strict=True))
    failed = not all(error <= tolerance for error in errors.values())
    layers = compare_layers(before, after, feeds, _open_stock, open_ours) if failed else []
    return Verification(
        device=str(chosen),
        shapes=shapes_of(before, feeds),
        tolerance=tolerance,
        errors=errors,
        launches={family: counts[family] for family in _FAMILIES},
        host_copies={direction: counts[direction] for direction in _COPIES},
        matrix_instructions=counts.get("matrix_instructions"),
        first_divergence=next((layer for layer in layers if not layer.error <= tolerance), None),
    )


def _open_stock(model: ModelSource) -> ort.InferenceSession:
    return open_session(model, ort.SessionOptions(), ["CPUExecutionProvider"])


def _for_json(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _tolerance(problem: Problem) -> float:
    # tf32 has fp16's precision.
    in_tf32 = isinstance(problem, ConvProblem) and problem.tf32
    return TOLERANCES[DType.fp16 if in_tf32 else problem.dtype]


def _counters(device: Device) -> dict[str, int]:
    return launch_counts() | (asdict(simulator.counters()) if device.kind == "sim" else {})
