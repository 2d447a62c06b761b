"""Compares an optimized model on a device with its original on the stock runtime."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ckconv_ort.errors import CkConvError
from ckconv_ort.model_inputs import Shapes, fed_inputs, seeded_feeds, shapes_of
from ckconv_ort.model_io import ModelSource, load_model
from ckconv_ort.model_problems import our_nodes, problem_of
from ckconv_ort.ops import Problem
from ckconv_ort.problem import ConvProblem, Dims, DType
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.devices import Device, resolve_device
from ckconv_ort.runtime.library import launch_counts
from ckconv_ort.sessions import open_session, runtime_errors, session

# Relative L2 error of a whole model. bf16 has three bits fewer than fp16.
TOLERANCES = {DType.fp32: 1e-4, DType.fp16: 1e-2, DType.bf16: 8e-2}
_FAMILIES = ("ck_tile", "triton", "cpu")


@dataclass(frozen=True)
class Verification:
    device: str
    shapes: dict[str, Dims]
    tolerance: float
    errors: dict[str, float]
    launches: dict[str, int]
    matrix_instructions: int | None

    @property
    def passed(self) -> bool:
        return all(error <= self.tolerance for error in self.errors.values())

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        errors = {name: e if math.isfinite(e) else None for name, e in self.errors.items()}
        return {"passed": self.passed} | fields | {"errors": errors}

    def __str__(self) -> str:
        launches = ", ".join(f"{count} {name}" for name, count in self.launches.items() if count)
        lines = [
            f"device    {self.device}",
            *(f"input     {name}: {'x'.join(map(str, s))}" for name, s in self.shapes.items()),
            *(f"output    {name}: relative error {e:.1e}" for name, e in self.errors.items()),
            f"launches  {launches or 'none of ours'}",
        ]
        if self.matrix_instructions is not None:
            lines.append(f"simulated {self.matrix_instructions:,} matrix instructions")
        verdict = "PASSED: within" if self.passed else "FAILED: not within"
        return "\n".join([*lines, f"{verdict} {self.tolerance:g} of the stock runtime"])


def verify(
    original: ModelSource, optimized: ModelSource, device: str, shapes: Shapes | None
) -> Verification:
    before, after = load_model(original), load_model(optimized)
    names = [str(output.name) for output in before.graph.outputs]
    if fed_inputs(before).keys() != fed_inputs(after).keys() or names != [
        output.name for output in after.graph.outputs
    ]:
        raise CkConvError("the two models differ in the names of their inputs or outputs")
    tolerances = [_tolerance(problem_of(node)) for node in our_nodes(after)]
    feeds = seeded_feeds(before, shapes)
    chosen = resolve_device(device)

    with runtime_errors("the stock runtime cannot run the original"):
        stock = open_session(original, ort.SessionOptions(), ["CPUExecutionProvider"])
        expected = stock.run(names, feeds)
    ours = session(optimized, str(chosen), shapes=shapes_of(feeds))
    start = _counters(chosen)
    with runtime_errors("cannot run the optimized model"):
        actual = ours.run(names, feeds)
    counts = {name: total - start[name] for name, total in _counters(chosen).items()}
    return Verification(
        device=str(chosen),
        shapes=shapes_of(feeds),
        tolerance=max(tolerances, default=TOLERANCES[DType.fp32]),
        errors=dict(zip(names, map(relative_error, actual, expected), strict=True)),
        launches={family: counts[family] for family in _FAMILIES},
        matrix_instructions=counts.get("matrix_instructions"),
    )


def _tolerance(problem: Problem) -> float:
    # tf32 has fp16's precision.
    in_tf32 = isinstance(problem, ConvProblem) and problem.tf32
    return TOLERANCES[DType.fp16 if in_tf32 else problem.dtype]


def _counters(device: Device) -> dict[str, int]:
    return launch_counts() | (asdict(simulator.counters()) if device.kind == "sim" else {})


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Relative L2 error; infinite if the shapes, or the places of NaN and inf, differ."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.linalg.norm(actual[finite] - expected[finite]))
    scale = float(np.linalg.norm(expected[finite]))
    return difference / scale if scale else math.inf if difference else 0.0
