"""The pass that spells the training-only ops of a gradient graph in standard ones."""

import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import (
    Names,
    Refusal,
    is_training_op,
    is_used,
    label,
    opset,
    take_over,
)
from ckconv_ort.passes.prepare.versions import OLDEST_OPSET
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.graph_outputs import unlisted_outputs
from ckconv_ort.passes.training import accumulators, elementwise, normalization, pools, shapes
from ckconv_ort.passes.training.site import Lowering, NodeLowering

LOWERINGS: dict[str, Lowering] = (
    elementwise.LOWERINGS | normalization.LOWERINGS | pools.LOWERINGS | shapes.LOWERINGS
)


class LowerTrainingOps(ir.passes.InPlacePass):
    """Rewrites training-only ops as standard ones, and names in `report` each that stays."""

    def __init__(self, report: Report | None = None) -> None:
        self.report = report or Report()

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not any(map(is_training_op, model.graph.all_nodes())):
            return ir.passes.PassResult(model, modified=False)
        facts, names, lowered = Facts(model), Names(model), 0
        with unlisted_outputs(model):
            for node in list(model.graph.all_nodes()):
                if not is_training_op(node):
                    facts.visit(node)  # Again, as its inputs may have been lowered since.
                elif not accumulators.is_accumulator(node):
                    try:
                        _lower(NodeLowering(node, Builder(node, names, opset(model)), facts))
                        lowered += 1
                    except Refusal as refusal:
                        fate = Fate(label(node), node.op_type, replaced=False, reason=str(refusal))
                        self.report.others.append(fate)
        if lowered:
            self.report.notes.append(f"Lowered {lowered} training-only nodes to standard ops.")
        if exposed := accumulators.make_portable(model):
            self.report.notes.append(f"Added {exposed} gradients and statistics to the outputs.")
        return ir.passes.PassResult(model, modified=bool(lowered or exposed))


def _lower(site: NodeLowering) -> None:
    node, graph = site.node, site.node.graph
    assert graph is not None
    if node.op_type not in LOWERINGS:
        raise Refusal("only the runtime's training build has it, and we cannot lower it")
    if site.op.opset < OLDEST_OPSET:
        raise Refusal(f"the model's opset is {site.op.opset}, and ours need {OLDEST_OPSET}")
    try:
        results = LOWERINGS[node.op_type](site)
    except Refusal:
        graph.remove(site.op.added, safe=True)
        raise
    for original, result in zip(node.outputs, results, strict=False):
        if is_used(original):
            take_over(original, result)
    graph.remove(node, safe=True)
    for added in site.op.added:
        site.facts.visit(added)
