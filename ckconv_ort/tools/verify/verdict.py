"""Decides what the outputs of two models say: passed, failed, or cannot tell."""

from dataclasses import dataclass, field
from enum import StrEnum

import onnx_ir as ir

from ckconv_ort.model import Feeds
from ckconv_ort.runtime.probing import Opener
from ckconv_ort.tools.verify import comparison
from ckconv_ort.tools.verify.comparison import Value, relative_error
from ckconv_ort.tools.verify.divergence import Layer, LayerCheck, check_layers
from ckconv_ort.tools.verify.sensitivity import Bounds, Suspect, control_runs
from ckconv_ort.tools.verify.steps import is_quantized


class Verdict(StrEnum):
    passed = "passed"
    failed = "failed"
    cannot_tell = "cannot tell"


class Output:
    """`channel` is the worst of those that are in doubt."""

    def __init__(self, name: str, actual: Value, expected: Value, tolerance: float) -> None:
        self.name, self.actual, self.expected = name, actual, expected
        self.error = relative_error(actual, expected)
        found = comparison.difference(actual, expected)
        self.channel = found.worst_channel(found.doubtful(tolerance))


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    first_divergence: Layer | None = None
    control_errors: dict[str, float] = field(default_factory=dict)
    depends_on_inputs: bool = False
    """Whether other inputs may well give a clearer answer."""


def decide(
    outputs: list[Output],
    original: ir.Model,
    optimized: ir.Model,
    feeds: Feeds,
    open_ours: Opener,
    bounds: Bounds,
) -> Finding:
    """Where the outputs leave a doubt, it runs both models again, layer by layer."""
    within = f"within {bounds.tolerance:g} of the stock runtime"
    far = [output for output in outputs if output.error > bounds.tolerance]
    if not far and not any(o.channel or comparison.may_hide_a_fault(o.expected) for o in outputs):
        return Finding(Verdict.passed, within)

    layers = check_layers(original, optimized, feeds, open_ours, bounds)
    if layers.fault:
        return Finding(Verdict.failed, f"not {within}", layers.fault)
    if silent := _silence(outputs, layers):
        return silent
    layers_match = f"each of the {layers.count} layers matches on the same inputs"
    if any(map(is_quantized, optimized.graph)):
        # One value that rounds the other way moves many of the next layer, in any runtime.
        return Finding(Verdict.passed, f"{layers_match}, the quantized ones within one step")
    if layers.drift is None and any(comparison.is_discrete(output.expected) for output in far):
        # The scores are right, so a choice among them was a near tie.
        far = [output for output in far if not comparison.is_discrete(output.expected)]
        within += " but for near ties"
    doubted = far or [output for output in outputs if output.channel]
    is_explained, control_errors = _control(doubted, original, feeds, bounds)
    if not is_explained:
        reason = f"small errors add up in {_names(doubted)}, past the model's own sensitivity"
        return Finding(Verdict.failed, reason, layers.drift, control_errors)
    if not far:
        return Finding(Verdict.passed, f"{within}, and {layers_match}")
    reason = (
        f"{layers_match}, but the model is too sensitive for this type and input: changes "
        f"under {bounds.tolerance:g} move {_names(far)} about as far on the stock runtime"
    )
    return Finding(Verdict.cannot_tell, reason, None, control_errors, depends_on_inputs=True)


def _silence(outputs: list[Output], layers: LayerCheck) -> Finding | None:
    if void := [output for output in outputs if comparison.has_no_number(output.expected)]:
        reason = f"the original gives only NaN or infinity for {_names(void)}, which proves nothing"
        return Finding(Verdict.failed, reason, depends_on_inputs=True)
    blank = [output for output in outputs if comparison.is_blank(output.expected)]
    if len(blank) == len(outputs) or (blank and layers.blank):
        reason = f"the original gives an empty or constant {_names(blank)}, as a wrong model might"
        return Finding(Verdict.cannot_tell, reason, depends_on_inputs=True)
    return None


def _control(
    outputs: list[Output], original: ir.Model, feeds: Feeds, bounds: Bounds
) -> tuple[bool, dict[str, float]]:
    """Whether the stock runtime moves as far from itself, and how far it moved."""
    by_name = {value.name: value for value in original.graph.outputs}
    suspects = [Suspect(o.actual, o.expected, by_name[o.name], bounds) for o in outputs]
    runs = control_runs(original, [by_name[o.name] for o in outputs], feeds, bounds.tolerance)
    errors: dict[str, float] = {}
    # An output that is off as a whole is always reported with a measurement beside it.
    is_far = any(output.error > bounds.tolerance for output in outputs)

    def is_unexplained() -> bool:
        # Among the many samples of a sensitive signal, some always land beyond the few controls.
        return any(
            suspect.is_wrong_as_a_whole if output.error > bounds.tolerance else suspect.is_wrong
            for output, suspect in zip(outputs, suspects, strict=True)
        )

    while is_unexplained() or (is_far and not any(errors.values())):
        if (run := next(runs, None)) is None:
            break
        for output, suspect, control in zip(outputs, suspects, run, strict=True):
            suspect.add_control(control)
            moved = relative_error(control, output.expected)
            errors[output.name] = max(errors.get(output.name, 0), moved)
    return not is_unexplained(), errors


def _names(outputs: list[Output]) -> str:
    return ", ".join(repr(output.name) for output in outputs)
