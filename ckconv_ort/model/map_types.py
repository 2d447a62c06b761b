"""onnx-ir has no map type, such as ZipMap gives. In memory, an opaque type spells it."""

from collections.abc import Iterator
from itertools import chain

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

_DOMAIN = "ckconv.map"
_MAP_OPS = ("CastMap", "DictVectorizer", "ZipMap")


def hide_maps(model: onnx.ModelProto) -> None:
    for leaf in _leaf_types(model):
        if leaf.HasField("map_type"):
            spelling = leaf.map_type.SerializeToString().hex()
            leaf.opaque_type.domain, leaf.opaque_type.name = _DOMAIN, spelling


def restore_maps(model: onnx.ModelProto) -> None:
    for leaf in _leaf_types(model):
        if leaf.opaque_type.domain == _DOMAIN:
            spelling = leaf.opaque_type.name
            leaf.map_type.MergeFromString(bytes.fromhex(spelling))


def infer_shapes(model: ir.Model) -> None:
    """ONNX would refuse an opaque type at these ops, and passes over one that it does not know."""
    hidden = {node: node.op_type for node in model.graph.all_nodes() if node.op_type in _MAP_OPS}
    for node in hidden:
        node.op_type = "Hidden"
    try:
        ShapeInferencePass(strict_mode=False)(model)
    finally:
        for node, op_type in hidden.items():
            node.op_type = op_type


def _leaf_types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """Each declared type, or what it holds if it is a sequence or an optional."""
    for leaf in chain(_types(model.graph), *map(_types, model.functions)):
        while (kind := leaf.WhichOneof("value")) in ("sequence_type", "optional_type"):
            leaf = getattr(leaf, str(kind)).elem_type
        yield leaf


def _types(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TypeProto]:
    ends = (*body.input, *body.output) if isinstance(body, onnx.GraphProto) else ()
    yield from (value.type for value in (*ends, *body.value_info))
    for attribute in (attribute for node in body.node for attribute in node.attribute):
        if (kind := attribute.type) == onnx.AttributeProto.GRAPH:
            yield from _types(attribute.g)
        elif kind == onnx.AttributeProto.TYPE_PROTO:
            yield attribute.tp
