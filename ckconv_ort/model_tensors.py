"""The places of a model that hold tensors."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

# Shapes and axes are smaller, and the runtime cannot infer from those in an external file.
_SMALL_BYTES = 256


class Slot(NamedTuple):
    """A place that holds a tensor: an initializer or an attribute."""

    tensor: ir.TensorProtocol
    put: Callable[[ir.TensorProtocol], None]
    may_be_external: bool


def slots(model: ir.Model) -> Iterator[Slot]:
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    put = functools.partial(setattr, value, "const_value")
                    yield Slot(value.const_value, put, root is model.graph)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        put = functools.partial(_set_attribute, node, name)
                        is_constant = root is model.graph and node.op_type == "Constant"
                        yield Slot(attribute.as_tensor(), put, is_constant)


def _set_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor, node.attributes[name].doc_string)


def is_large(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes > _SMALL_BYTES


def external_files(model: ir.Model) -> set[Path]:
    tensors = (slot.tensor for slot in slots(model))
    return set(map(Path, {t.path for t in tensors if isinstance(t, ir.ExternalTensor)}))
