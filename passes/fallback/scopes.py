"""Keeps a model's names apart from those that the runtime makes as it inlines our functions.

The value `v` of each graph's first `Op` becomes `_inlfunc_Op_v`. Once the runtime has dropped a
needless Cast, a subgraph may read the outer value by that name, and so get its own.
"""

from collections.abc import Iterator

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, DType
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, opset, subgraphs
from ckconv_ort.passes.analysis.quantization import DEQUANTIZE, QUANTIZE
from ckconv_ort.passes.rewriting.builder import Builder

_INLINED = "_inlfunc_Ck"
# No value inside one of our functions has another type, even once the runtime has moved its casts.
_INNER_TYPES = (ir.DataType.DOUBLE, *map(ir.DataType, DType))
# The runtime never swaps the result of one of these for another value.
_KEEP_THEIR_NAMES = ("CkReshape", "Constant", "If", "Loop", "Reshape", "Scan", QUANTIZE, DEQUANTIZE)


def separate_names(model: ir.Model) -> bool:
    """False if there was nothing to do."""
    # A model that the runtime has saved holds such names already.
    taken = [value for value in _private_values(model) if (value.name or "").startswith(_INLINED)]
    captured = _captured(model)
    if not taken and not captured:
        return False
    names, facts = Names(model), Facts(model)
    for value in taken:
        value.name = names.fresh(f"earlier{value.name}")
    exposed = [value for value in captured if facts.dtype(value) in _INNER_TYPES]
    for value in exposed:
        view = _view(value, Builder(captured[value], names, opset(model)))
        for reader, index in list(value.uses()):
            if reader.graph is not value.graph:
                reader.replace_input_with(index, view)
    return bool(taken or exposed)


def _private_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        values = [*graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        yield from (v for v in values if not v.is_graph_input() and not v.is_graph_output())


def _captured(model: ir.Model) -> dict[ir.Value, ir.Node]:
    """The tensors that subgraphs with our ops read from outside, and the first node to hold one."""
    holders: dict[ir.Value, ir.Node] = {}
    at_risk: dict[ir.Value, None] = {}
    for holder in model.graph.all_nodes():
        for body in subgraphs(holder):
            inner = list(body.all_nodes())
            read = [v for node in inner for v in node.inputs if v and v.graph is holder.graph]
            for value in read:
                holders.setdefault(value, holder)
            if any(node.domain == DOMAIN for node in inner):
                at_risk |= dict.fromkeys(filter(_may_be_renamed, read))
    return {value: holders[value] for value in at_risk}


def _may_be_renamed(value: ir.Value) -> bool:
    node, is_tensor = value.producer(), isinstance(value.type, ir.TensorType | None)
    return is_tensor and node is not None and node.op_type not in _KEEP_THEIR_NAMES


def _view(value: ir.Value, op: Builder) -> ir.Value:
    """A Reshape that changes nothing. Ours leaves the tensor on its GPU."""
    node = value.producer()
    if node is not None and node.domain == DOMAIN and value.shape is not None:
        unchanged = [0] * len(value.shape)
        attributes = {"dtype": int(value.dtype or ir.DataType.FLOAT)}
        (view,) = op.node("CkReshape", [value, unchanged], attributes, domain=DOMAIN)
    else:
        view = op("Reshape", value, op("Shape", value))
    view.type, view.shape = value.type, value.shape
    return view
