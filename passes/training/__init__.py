"""The pass that spells the training-only ops of a gradient graph in standard ones."""

import inspect
from collections.abc import Callable

import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, Refusal, is_training_op, is_used, label, opset
from ckconv_ort.passes.prepare.versions import require_opset
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.rewriting.editing import graph_of, take_over, unlisted_outputs
from ckconv_ort.passes.training import accumulators, elementwise, normalization, pools, shapes
from ckconv_ort.passes.training.builder import Results, TypedBuilder

# Each takes a `TypedBuilder`, and then as many of the node's inputs as it has parameters for.
LOWERINGS: dict[str, Callable[..., Results]] = {
    "AveragePoolGrad": pools.average_pool,
    "BatchNormInternal": normalization.batch_norm,
    "BatchNormalizationGrad": normalization.batch_norm_grad,
    "BroadcastGradientArgs": shapes.broadcast_arguments,
    "ConcatTraining": shapes.concat,
    "DivGrad": shapes.divide,
    "DropoutGrad": elementwise.dropout,
    "GatherGrad": shapes.gather,
    "GeluGrad": elementwise.gelu,
    "LayerNormalizationGrad": normalization.layer_norm_grad,
    "LeakyReluGrad": elementwise.leaky_relu,
    "LogSoftmaxGrad_13": elementwise.log_softmax,
    "MaxPoolGrad": pools.max_pool,
    "QuickGeluGrad": elementwise.quick_gelu,
    "ReduceSumTraining": shapes.reduce_sum,
    "ReluGrad": elementwise.relu,
    "ResizeGrad": shapes.resize,
    "Scale": elementwise.scale,
    "SigmoidGrad": elementwise.sigmoid,
    "SliceGrad": shapes.slice_,
    "SoftmaxCrossEntropyLossGrad": elementwise.cross_entropy,
    "SoftmaxGrad_13": elementwise.softmax,
    "SplitTraining": shapes.split,
    "TanhGrad": elementwise.tanh,
}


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
                        _lower(TypedBuilder(node, names, opset(model), facts))
                        lowered += 1
                    except Refusal as refusal:
                        fate = Fate(label(node), node.op_type, replaced=False, reason=str(refusal))
                        self.report.others.append(fate)
        if lowered:
            self.report.notes.append(f"Lowered {lowered} training-only nodes to standard ops.")
        if exposed := accumulators.make_portable(model):
            self.report.notes.append(f"Added {exposed} gradients and statistics to the outputs.")
        return ir.passes.PassResult(model, modified=bool(lowered or exposed))


def _lower(op: TypedBuilder) -> None:
    node, graph = op.place, graph_of(op.place)
    if (rule := LOWERINGS.get(node.op_type)) is None:
        raise Refusal("only the runtime's training build has it, and we cannot lower it")
    require_opset(op.opset)
    try:
        results = rule(op, *op.inputs(len(inspect.signature(rule).parameters) - 1))
    except Refusal:
        graph.remove(op.added, safe=True)
        raise
    for original, result in zip(node.outputs, results, strict=False):
        if is_used(original):
            take_over(original, result)
    graph.remove(node, safe=True)
    for added in op.added:
        op.facts.visit(added)
