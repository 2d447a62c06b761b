"""Refuses a model that this release cannot read, or that would unfold without bound."""

import graphlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import onnx

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import DOMAIN, DOMAIN_VERSION

# Protobuf parses 100 nested messages, of which a subgraph takes three.
MOST_NESTING = 30
MOST_CALLED_NODES = 250_000
MOST_SPARSE_ELEMENTS = 1 << 28

# The runtime imports each custom domain that it has loaded, at this version, into what it saves.
_RUNTIMES_VERSION = 1000
_GRAPH_KINDS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)

_Key = tuple[str, str, str]
_Body = onnx.GraphProto | onnx.FunctionProto


class _Unfolded(NamedTuple):
    """What a body becomes once its calls are inlined."""

    nesting: int
    own_nodes: int
    called_nodes: int
    calls: bool


def check_limits(model: onnx.ModelProto) -> None:
    """The message continues a sentence that starts with the model's name."""
    for opset in model.opset_import:
        if opset.domain == DOMAIN and opset.version not in (DOMAIN_VERSION, _RUNTIMES_VERSION):
            raise CkConvError(
                f"has version {opset.version} of {DOMAIN}, and this release reads {DOMAIN_VERSION}"
            )
    levels = {(f.domain, f.name, f.overload): list(_levels(f)) for f in model.functions}
    callees = {
        key: {_callee(node) for body, _ in bodies for node in body.node} & levels.keys()
        for key, bodies in levels.items()
    }
    functions: dict[_Key, _Unfolded] = {}
    try:
        for key in graphlib.TopologicalSorter(callees).static_order():
            functions[key] = _unfold(levels[key], functions)
    except graphlib.CycleError as error:
        raise CkConvError(f"cannot be unfolded: {error.args[1][0][1]} calls itself") from None
    _unfold(main := list(_levels(model.graph)), functions)
    graphs = (body for body, _ in main if isinstance(body, onnx.GraphProto))
    sparse = (tensor for graph in graphs for tensor in graph.sparse_initializer)
    if sum(abs(math.prod(tensor.dims)) for tensor in sparse) > MOST_SPARSE_ELEMENTS:
        raise CkConvError("has sparse initializers of more than 2^28 elements")


def _callee(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def _levels(body: _Body, level: int = 0) -> Iterator[tuple[_Body, int]]:
    """The body and its subgraphs, each with its depth, and a check that each node is readable."""
    _check_nesting(level)
    yield body, level
    for node in body.node:
        # Protobuf gives such a name as bytes.
        if bytes in map(type, (node.name, *_callee(node), *node.input, *node.output)):
            raise CkConvError(f"is damaged: a name in the node {node.name!r} is not UTF-8")
        for attribute in node.attribute:
            if not (kind := attribute.type):
                raise CkConvError(f"is damaged: {attribute.name!r} of {node.name!r} has no type")
            if kind in _GRAPH_KINDS:
                for graph in (attribute.g, *attribute.graphs):
                    yield from _levels(graph, level + 1)


def _unfold(levels: Iterable[tuple[_Body, int]], functions: Mapping[_Key, _Unfolded]) -> _Unfolded:
    nesting = own_nodes = called_nodes = 0
    calls = False
    for body, level in levels:
        own_nodes += len(body.node)
        nesting = max(nesting, level)
        for node in body.node if functions else ():
            if callee := functions.get(_callee(node)):
                # A fallback does not count, or a model could pass a limit by being optimized.
                counts = node.domain != DOMAIN or callee.calls
                nesting = max(nesting, level + callee.nesting + counts)
                called_nodes += callee.called_nodes + callee.own_nodes * counts
                calls = True
    _check_nesting(nesting)
    if called_nodes > MOST_CALLED_NODES:
        raise CkConvError(f"has function calls that unfold to over {MOST_CALLED_NODES:,} nodes")
    return _Unfolded(nesting, own_nodes, called_nodes, calls)


def _check_nesting(level: int) -> None:
    if level > MOST_NESTING:
        raise CkConvError(f"nests subgraphs and function calls more than {MOST_NESTING} deep")
