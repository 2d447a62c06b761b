"""Reading nodes, and the two ways to turn one down."""

import re
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import DOMAIN

MICROSOFT = "com.microsoft"
FUSED = "ckconv.training"
"""The domain of the nodes that passes/training/fused.py makes, and that no saved model holds."""
ACCUMULATOR = "InPlaceAccumulatorV2"
_MATRIX_PRODUCTS = ("Attention", "Gemm", "GRU", "LSTM", "MatMul")
_TRAINING_ONLY = re.compile("Grad|Training$|Internal$|^InPlaceAccumulator|^Scale$")


class Refusal(Exception):
    """A valid node that stays as it is. The message is the reason that the report shows."""


class Disagreement(Refusal):
    """Runtimes give different results for the node."""


def label(node: ir.Node) -> str:
    """The node's name or, as it need not have one, its output's."""
    return next(filter(None, [node.name, *(value.name for value in node.outputs)]), node.op_type)


def malformed(node: ir.Node, fault: str) -> CkConvError:
    return CkConvError(f"{node.op_type} node {label(node)!r} is malformed: {fault}")


def standard_op(node: ir.Node) -> str:
    """The op type of a node of ONNX's own domain, and "" for any other node."""
    return "" if node.domain else node.op_type


def gradient_op(node: ir.Node) -> str:
    """The op type of a ConvGrad or a ConvTransposeGrad, and "" for any other node."""
    known = node.domain == MICROSOFT and node.op_type in ("ConvGrad", "ConvTransposeGrad")
    return node.op_type if known else ""


def is_training_op(node: ir.Node) -> bool:
    """Whether only the runtime's training build has this op, convolution gradients aside."""
    named = _TRAINING_ONLY.search(node.op_type) is not None
    return named and node.domain in ("", MICROSOFT) and not gradient_op(node)


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def is_convolution(node: ir.Node) -> bool:
    """Whether the report owes the user this node's fate."""
    if node.domain == DOMAIN:
        return node.op_type.startswith(("CkConv", "CkQuantizedConv"))
    known_domain = standard_op(node) or node.domain.startswith(MICROSOFT)
    return bool(known_domain) and "Conv" in node.op_type


def is_product(node: ir.Node) -> bool:
    """Whether `dtype` is the type that it reads and writes, if we take it."""
    return is_convolution(node) or standard_op(node) in _MATRIX_PRODUCTS


def is_always_taken(node: ir.Node) -> bool:
    """If it has a kernel, whatever that costs."""
    return is_convolution(node) or node.domain == FUSED


def is_idle_accumulator(node: ir.Node) -> bool:
    """One whose value is an output. Only the training API runs it, and that has no GPU."""
    value = optional_input(node, 1) if node.op_type == ACCUMULATOR else None
    return node.domain == MICROSOFT and value is not None and value.is_graph_output()


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    if (value := optional_input(node, index)) is None:
        raise malformed(node, f"input {index} is missing")
    return value


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def reads_no_data(node: ir.Node, index: int) -> bool:
    """Whether the node needs no more of that input than its shape or its type."""
    reads_metadata = (standard_op(node), index) in (("Shape", 0), ("CastLike", 1))
    return reads_metadata or is_idle_accumulator(node)


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read a value's elements, each once."""
    return list(dict.fromkeys(use.node for use in value.uses() if not reads_no_data(*use)))


def is_exposed(value: ir.Value) -> bool:
    """Whether the value has to exist even if all its `readers` are fused with its producer."""
    return value.is_graph_output() or any(standard_op(n) == "Shape" for n in value.consumers())


def sole_reader(value: ir.Value, op_type: str) -> ir.Node:
    """The next node of a pattern."""
    nodes = readers(value)
    if is_exposed(value) or len(nodes) != 1 or standard_op(nodes[0]) != op_type:
        raise Refusal(f"{value.name!r} is not read by one {op_type} alone")
    if nodes[0].graph is not value.graph or len(nodes[0].outputs) != 1:
        raise Refusal(f"the {op_type} after {value.name!r} does not fit")
    return nodes[0]


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The data of a Constant node, or of an initializer that the caller cannot override."""
    if (node := value.producer()) is None:
        return None if value.is_graph_input() else value.const_value
    for name, attribute in node.attributes.items() if standard_op(node) == "Constant" else ():
        if name == "value" and attribute.type == ir.AttributeType.TENSOR:
            return attribute.as_tensor()
        if name in ("value_float", "value_floats", "value_int", "value_ints"):
            return ir.tensor(np.array(attribute.value, np.float32 if "float" in name else np.int64))
    return None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


class Names:
    """Hands out names that no value or node of the model has, in any subgraph."""

    def __init__(self, model: ir.Model) -> None:
        self._taken: set[str | None] = set()
        self._next_suffix: dict[str, int] = {}
        for graph in model.graphs():
            self._taken.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._taken.update([node.name], (value.name for value in node.outputs))

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._next_suffix[wish] = self._next_suffix.get(wish, 0) + 1
            name = f"{wish}_{self._next_suffix[wish]}"
        self._taken.add(name)
        return name
