"""Compares an optimized model on a device with its original on the stock runtime."""

import math
import os
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import spelled
from ckconv_ort.model import ModelSource, load_model
from ckconv_ort.model.inputs import Shapes, fed_inputs, feeds_for, shapes_of
from ckconv_ort.ops import Dims, DType, Problem
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.devices import Device
from ckconv_ort.runtime.library import launch_counts
from ckconv_ort.runtime.model_problems import our_nodes, problem_of
from ckconv_ort.runtime.sessions import device_for, runtime_errors, session
from ckconv_ort.tools.verify.comparison import Channel, is_discrete
from ckconv_ort.tools.verify.divergence import Layer
from ckconv_ort.tools.verify.randomness import seeded
from ckconv_ort.tools.verify.sensitivity import SATURATION_ERROR, Bounds
from ckconv_ort.tools.verify.steps import is_quantized, reference_for
from ckconv_ort.tools.verify.verdict import Finding, Output, Verdict, decide

# Under 2^-14, fp16 rounds in fixed steps of 2^-24, and a sum over many tiny weights gathers them.
_FP16_SILENCE = 2.0**-16
_FAMILIES = ("ck_tile", "triton", "hip", "cpu")
_COPIES = ("host_to_device", "device_to_host")
_EXIT_STATUSES = {Verdict.passed: 0, Verdict.failed: 1, Verdict.cannot_tell: 3}
_NOISE_ADVICE = "the made-up input is the likely cause: give real data with --inputs FILE.npz"


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    reason: str
    advice: str | None
    device: str
    shapes: dict[str, Dims]
    tolerance: float
    errors: dict[str, float]
    discrete_outputs: list[str]
    """Those whose error is the share of the elements that differ."""
    worst_channels: dict[str, Channel]
    control_errors: dict[str, float]
    random_ops: list[str]
    launches: dict[str, int]
    host_copies: dict[str, int]
    matrix_instructions: int | None
    first_divergence: Layer | None

    @property
    def passed(self) -> bool:
        return self.verdict == Verdict.passed

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self).items()
        return {"passed": self.passed} | {k: _for_json(v) for k, v in fields if v is not None}

    def __str__(self) -> str:
        launches = ", ".join(f"{count} {name}" for name, count in self.launches.items() if count)
        lines = [
            f"device    {self.device}",
            *(f"input     {name}: {spelled(shape)}" for name, shape in self.shapes.items()),
            *(f"output    {name}: {self._error_of(name)}" for name in self.errors),
            *(
                f"control   {name}: the stock runtime differs from itself by {error:.1e}"
                for name, error in self.control_errors.items()
            ),
            f"launches  {launches or 'none of ours'}",
        ]
        if any(self.host_copies.values()):
            copies = "copies    {host_to_device} to the device, {device_to_host} to the host"
            lines.append(copies.format_map(self.host_copies))
        if self.matrix_instructions is not None:
            lines.append(f"simulated {self.matrix_instructions:,} matrix instructions")
        if self.random_ops:
            ops = ", ".join(self.random_ops)
            lines.append(f"random    the model is random, so both ran with one seed for {ops}")
        if layer := self.first_divergence:
            lines.append(
                f"diverges  first at {layer.name} ({layer.op_type}), the original's value "
                f"{layer.source!r}: relative error {layer.error:.1e}{_in_channel(layer.channel)}"
            )
        if self.advice:
            lines.append(f"advice    {self.advice}")
        return "\n".join([*lines, f"{self.verdict.upper()}: {self.reason}"])

    def _error_of(self, name: str) -> str:
        error = self.errors[name]
        if name in self.discrete_outputs:
            share = f"{100 * error:.3g}% of the elements differ"
            return share if math.isfinite(error) else "the shapes differ"
        is_hidden = error <= self.tolerance and not self.passed
        channel = self.worst_channels.get(name) if is_hidden else None
        return f"relative error {error:.1e}{_in_channel(channel)}"


def verify(
    original: ModelSource,
    optimized: ModelSource,
    device: str,
    shapes: Shapes | None = None,
    inputs: str | os.PathLike[str] | None = None,
) -> Verification:
    before, after = load_model(original), load_model(optimized)
    names = [str(output.name) for output in before.graph.outputs]
    same_inputs = fed_inputs(before).keys() == fed_inputs(after).keys()
    if not same_inputs or names != [output.name for output in after.graph.outputs]:
        raise CkConvError("the two models differ in the names of their inputs or outputs")
    bounds = _bounds([problem_of(node) for node in our_nodes(after)])
    feeds = feeds_for(before, shapes, inputs)
    chosen = device_for(after, device, sizes := shapes_of(before, feeds))
    open_ours = partial(session, device=str(chosen), shapes=sizes, optimize=False)

    made_up = "" if inputs else " on made-up inputs (see --inputs and --shape)"
    with (
        seeded(original, before) as (source, random_ops),
        runtime_errors(f"the stock runtime cannot run the original{made_up}"),
    ):
        expected = reference_for(before)(source).run(names, feeds)
    with seeded(optimized, after) as (source, _):
        ours = open_ours(source)
        start = _counters(chosen)
        with runtime_errors("cannot run the optimized model"):
            actual = ours.run(names, feeds)
        counts = {name: total - start[name] for name, total in _counters(chosen).items()}
        del ours
    values = zip(names, actual, expected, strict=True)
    outputs = [Output(*each, bounds.tolerance) for each in values]
    # On the CPU, the runtime's own kernels run a quantized node.
    is_left_to_runtime = chosen.kind == "cpu" and any(map(is_quantized, after.graph))
    if is_left_to_runtime or any(counts[family] for family in _FAMILIES):
        finding = decide(outputs, before, after, feeds, open_ours, bounds)
    else:
        finding = _nothing_ran(after)
    return Verification(
        verdict=finding.verdict,
        reason=finding.reason,
        advice=_NOISE_ADVICE if finding.depends_on_inputs and not inputs else None,
        device=str(chosen),
        shapes=sizes,
        tolerance=bounds.tolerance,
        errors={output.name: output.error for output in outputs},
        discrete_outputs=[output.name for output in outputs if is_discrete(output.expected)],
        worst_channels={output.name: output.channel for output in outputs if output.channel},
        control_errors=finding.control_errors,
        random_ops=random_ops,
        launches={family: counts[family] for family in _FAMILIES},
        host_copies={direction: counts[direction] for direction in _COPIES},
        matrix_instructions=counts.get("matrix_instructions"),
        first_divergence=finding.first_divergence,
    )


def _nothing_ran(optimized: ir.Model) -> Finding:
    has_ours = bool(our_nodes(optimized))
    why = "this input reaches none of our ops" if has_ours else "OUT holds none of our ops"
    return Finding(Verdict.failed, f"none of our kernels ran: {why}", depends_on_inputs=has_ours)


def _bounds(problems: list[Problem]) -> Bounds:
    precisions = [DType.fp32, *(problem.precision for problem in problems)]
    tolerance = max(precision.record.model_tolerance for precision in precisions)
    has_fp16 = any(problem.dtype == DType.fp16 for problem in problems)
    return Bounds(tolerance, _FP16_SILENCE if has_fp16 else SATURATION_ERROR)


def _counters(device: Device) -> dict[str, int]:
    return launch_counts() | (asdict(simulator.counters()) if device.kind == "sim" else {})


def _in_channel(channel: Channel | None) -> str:
    if channel is None:
        return ""
    return f", but {channel.error:.1e} at index {channel.index} of axis {channel.axis}"


def _for_json(field: object) -> object:
    if isinstance(field, dict):
        return {name: _for_json(value) for name, value in field.items()}
    return None if isinstance(field, float) and not math.isfinite(field) else field
