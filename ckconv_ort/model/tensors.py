"""The places of a model that hold tensors."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

# Shapes and axes are smaller, and the runtime cannot infer from those in an external file.
_SMALL_BYTES = 256

STAYS_IN_PLACE = "ckconv.stays_in_place"
"""The key in an external tensor's `meta` that promises that saving will not write over its file."""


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
                is_constant = root is model.graph and node.op_type == "Constant"
                yield from _attribute_slots(node, is_constant)
    for function in model.functions.values():
        yield from _attribute_slots(function, may_be_external=False)


def _attribute_slots(owner: ir.Node | ir.Function, may_be_external: bool) -> Iterator[Slot]:
    for name, attribute in list(owner.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
            put = functools.partial(_set_attribute, owner, name)
            # as_tensor() checks a protocol, which takes far longer than all else here.
            yield Slot(attribute.value, put, may_be_external)


def _set_attribute(owner: ir.Node | ir.Function, name: str, tensor: ir.TensorProtocol) -> None:
    owner.attributes[name] = ir.AttrTensor(name, tensor, owner.attributes[name].doc_string)


def labels(tensor: ir.TensorProtocol) -> dict[str, Any]:
    """The arguments that a tensor takes over from the one that it replaces."""
    metadata = dict(tensor.metadata_props) or None
    return {"name": tensor.name, "doc_string": tensor.doc_string, "metadata_props": metadata}


def is_large(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes > _SMALL_BYTES


def external_files(model: ir.Model) -> set[Path]:
    tensors = (slot.tensor for slot in slots(model))
    return set(map(Path, {t.path for t in tensors if isinstance(t, ir.ExternalTensor)}))
