"""The pass that takes apart the fused ops of a model that ONNX Runtime has optimized and saved."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.attributes import get_float, get_string
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, Refusal, label, malformed
from ckconv_ort.passes.prepare.selection import SelectivePass
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import graph_of, take_over, unlisted_outputs

STAYS_WHOLE = "stays whole:"

_PLAIN = {"FusedConv": "Conv", "FusedGemm": "Gemm"}
# Each activation's parameters, in the order of FusedConv's `activation_params`.
_PARAMETERS = {
    **dict.fromkeys(("", "HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
_SCALED = {"ParametricSoftplus": "Softplus", "ScaledTanh": "Tanh"}
_CLIP_TAKES_INPUTS = 11
_HAS_HARD_SWISH = 14


class SplitFusedOps(SelectivePass):
    """Spells each accepted FusedConv and FusedGemm of `com.microsoft` in standard ops.

    The Conv or Gemm keeps the node's name. An Add of Z and the activation follow it.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not any(map(self._wants, model.graph.all_nodes())):
            return ir.passes.PassResult(model, modified=False)
        facts, names, count = Facts(model), Names(model), 0
        with unlisted_outputs(model):
            for node in list(filter(self._wants, model.graph.all_nodes())):
                try:
                    _split(node, Builder(node, names, nodes.opset(model)), facts)
                    count += 1
                except Refusal as refusal:
                    note = f"{node.op_type} {label(node)!r} {STAYS_WHOLE} {refusal}."
                    self.report.notes.append(note)
        if count:
            self.report.notes.append(f"Split {count} of the runtime's fused ops.")
        return ir.passes.PassResult(model, modified=bool(count))

    def _wants(self, node: ir.Node) -> bool:
        return node.domain == nodes.MICROSOFT and node.op_type in _PLAIN and self.accepts(node)


def _split(node: ir.Node, op: Builder, facts: Facts) -> None:
    if len(node.inputs) > (4 if node.op_type == "FusedConv" else 3) or len(node.outputs) != 1:
        raise malformed(node, f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    operands = [nodes.required_input(node, 0), nodes.required_input(node, 1)]
    operands += filter(None, [nodes.optional_input(node, 2)])
    activation, parameters = _read_activation(node)
    if (dtype := next(filter(None, map(facts.dtype, operands)), None)) is None:
        raise Refusal("its type is not known")
    kept = {name: a for name, a in node.attributes.items() if not name.startswith("activation")}
    (y,) = op.node(_PLAIN[node.op_type], operands, kept)
    plain = op.added[-1]
    plain.name, plain.doc_string = label(node), node.doc_string
    plain.metadata_props.update(node.metadata_props)
    if (z := nodes.optional_input(node, 3)) is not None:
        y = op("Add", y, z)
    y = _activate(op, y, activation, parameters, dtype)
    y.dtype = dtype
    take_over(node.outputs[0], y)
    graph_of(node).remove(node, safe=True)


def _read_activation(node: ir.Node) -> tuple[str, dict[str, float]]:
    activation = get_string(node, "activation", "")
    if (names := _PARAMETERS.get(activation)) is None:
        raise Refusal(f"its activation {activation!r} is unknown")
    if node.op_type == "FusedGemm":
        stated = [f"activation_{name}" for name in names]
        values = [get_float(node, name, 0.0) for name in stated if name in node.attributes]
    else:
        listed = node.attributes.get("activation_params") if names else None
        values = list(listed.value) if listed and listed.type == ir.AttributeType.FLOATS else []
    if len(values) != len(names):
        raise malformed(node, f"its {activation} needs {' and '.join(names)}")
    return activation, dict(zip(names, values, strict=True))


def _activate(
    op: Builder, y: ir.Value, activation: str, parameters: dict[str, float], dtype: ir.DataType
) -> ir.Value:
    if activation == "Clip" and op.opset >= _CLIP_TAKES_INPUTS:
        # A missing bound is stored as the largest fp32, which in fp16 is rightly infinite.
        with np.errstate(over="ignore"):
            return op("Clip", y, *(op.constant(bound, dtype) for bound in parameters.values()))
    if activation == "HardSwish" and op.opset < _HAS_HARD_SWISH:
        return op("Mul", y, op("HardSigmoid", y, alpha=1 / 6, beta=0.5))
    if activation in _SCALED:
        alpha, beta = (op.constant(factor, dtype) for factor in parameters.values())
        return op("Mul", op(_SCALED[activation], op("Mul", y, beta)), alpha)
    return op(activation, y, **parameters) if activation else y
