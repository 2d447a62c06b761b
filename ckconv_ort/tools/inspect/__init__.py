"""Shows what becomes of a model's layers, and what a GPU would spend on moving tensors."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import onnx_ir as ir

from ckconv_ort.model import ModelSource, load_model
from ckconv_ort.ops import DOMAIN, ConvProblem, ElementwiseProblem, RowReductionProblem
from ckconv_ort.passes import Fate, Report
from ckconv_ort.passes.analysis.nodes import is_convolution, label
from ckconv_ort.passes.optimizer import optimize
from ckconv_ort.runtime.model_problems import all_nodes, needs_optimizing, our_nodes, problem_of
from ckconv_ort.runtime.probing import scratch_file
from ckconv_ort.tools.inspect.traffic import Move, Traffic

_REPLACEABLE = "it was excluded or added later, and `ckconv optimize` would replace it"


@dataclass(frozen=True)
class Inspection:
    already_optimized: bool
    report: Report
    transposes: list[Move]
    host_copies: list[Move]

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {
            "already_optimized": self.already_optimized,
            "transposes": list(map(asdict, self.transposes)),
            "host_copies": list(map(asdict, self.host_copies)),
        }

    def __str__(self) -> str:
        transposes = _section("Transposes", self.transposes)
        copies = _section("Host copies on a GPU", self.host_copies)
        return "\n".join([self.report.in_full(), *transposes, *copies])


def inspect(model: ModelSource, dtype: str | None = None) -> Inspection:
    """An original is optimized first. An optimized model is shown as it is."""
    loaded = load_model(model)
    if already_optimized := not needs_optimizing(loaded, dtype):
        report = _report_of_optimized(loaded, model)
    else:
        result = optimize(model, dtype)
        with scratch_file() as path:
            result.save(path)
            report, loaded = result.report, load_model(path)
    traffic = Traffic(loaded)
    return Inspection(already_optimized, report, traffic.transposes(), traffic.host_copies())


def _report_of_optimized(loaded: ir.Model, source: ModelSource) -> Report:
    report = Report(notes=["It is optimized already: what was folded into weights does not show."])
    for node in our_nodes(loaded):
        fate = Fate(label(node), node.op_type, replaced=True, fused=_fused(node))
        (report.convolutions if is_convolution(node) else report.others).append(fate)
    if any(is_convolution(node) and node.domain != DOMAIN for node in all_nodes(loaded)):
        # The file does not say why a convolution was left, so the passes are asked again.
        for fate in optimize(source).report.convolutions:
            if not fate.op_type.startswith("Ck"):
                reason = fate.reason or _REPLACEABLE
                report.convolutions.append(replace(fate, replaced=False, fused=(), reason=reason))
    return report


def _fused(node: ir.Node) -> tuple[str, ...]:
    problem = problem_of(node)
    if isinstance(problem, ElementwiseProblem | RowReductionProblem):
        return tuple(step.operator.name for step in problem.expression)
    if not isinstance(problem, ConvProblem):
        return ()
    epilogue = problem.epilogue
    clamps = (epilogue.clamp_min, epilogue.clamp_max) != (-math.inf, math.inf)
    steps = [step.operator.name for step in epilogue.expression]
    return tuple(["residual"] * epilogue.residual + ["clamp"] * clamps + steps)


def _section(title: str, moves: list[Move]) -> list[str]:
    between = sum(move.between_convolutions for move in moves)
    lines = [f"{title}: {len(moves)}, of which {between} between convolutions."]
    width = max((len(move.kind) for move in moves), default=0)
    for move in moves:
        where = f", inside {move.inside}" if move.inside else ""
        mark = "  [between convolutions]" if move.between_convolutions else ""
        cause = f"for {move.cause_op} {move.cause}{where}"
        lines.append(f"  {move.kind.replace('_', ' '):{width}}  {move.tensor}, {cause}{mark}")
    return lines
