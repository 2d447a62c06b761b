"""What the preparing passes share: reading a stored constant, and tidying up."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import is_used, standard_op

_NUMBERS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The data of a Constant node, or of an initializer that the caller cannot override."""
    if (node := value.producer()) is None:
        return None if value.is_graph_input() else value.const_value
    if standard_op(node) == "Constant":
        for name, attribute in node.attributes.items():
            if name == "value" and attribute.type == ir.AttributeType.TENSOR:
                return attribute.as_tensor()
            if name in _NUMBERS:
                return ir.tensor(np.array(attribute.value, _NUMBERS[name]))
    return None


def remove_unread(values: Iterable[ir.Value | None]) -> None:
    """Removes those that nothing reads any more, with the constants that only they read."""
    pending = list(filter(None, values))
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is None:
            if value.is_initializer() and not value.is_graph_input() and not is_used(value):
                assert value.graph is not None and value.name
                del value.graph.initializers[value.name]
                value.const_value = None
        elif node.graph is not None and not any(map(is_used, node.outputs)):
            pending += filter(None, node.inputs)
            node.graph.remove(node, safe=True)
            node.attributes.clear()  # A node is part of a cycle, and its data should not wait.
