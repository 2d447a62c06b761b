"""Works out, with no GPU, which tensors of an optimized model cross between it and the host.

It follows the runtime: our ops run on the device and all others on the host, and each graph copies
a tensor once for all of its readers on the other side.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, OPS, base_name
from ckconv_ort.passes.analysis.nodes import standard_op, subgraphs

INPUT, OUTPUT = "graph input", "graph output"
_HOST_INPUTS = {(op.name, i) for op in OPS.values() for i, x in enumerate(op.inputs) if x.on_host}


class Copy(NamedTuple):
    graph: ir.Graph
    value: ir.Value
    readers: list[ir.Node]
    """Those on the other side. An output of the graph may have none."""

    @property
    def is_to_host(self) -> bool:
        return _on_device(self.value)


def host_copies(model: ir.Model) -> Iterator[Copy]:
    constants = constant_values(model)
    for graph in model.graphs():
        far_readers: dict[ir.Value, list[ir.Node]] = {}
        for node in graph:
            # Shape runs wherever its input is, and its result is on the host.
            for index, value in enumerate(() if standard_op(node) == "Shape" else node.inputs):
                on_host = node.domain != DOMAIN or (base_name(node.op_type), index) in _HOST_INPUTS
                if value and value not in constants and on_host == _on_device(value):
                    far_readers.setdefault(value, []).append(node)
        for value in filter(_on_device, graph.outputs):
            far_readers.setdefault(value, [])
        yield from (Copy(graph, *each) for each in far_readers.items())


def causes_of_copies(model: ir.Model) -> Iterator[str]:
    """The op type of the host's node at one end of each."""
    owners = subgraph_owners(model)
    for copy in host_copies(model):
        if copy.is_to_host:
            node = next(iter(copy.readers), owners.get(copy.graph))
            yield node.op_type if node else OUTPUT
        else:
            node = copy.value.producer() or owners.get(copy.value.graph)
            yield node.op_type if node else INPUT


def subgraph_owners(model: ir.Model) -> dict[ir.Graph | None, ir.Node]:
    return {graph: node for node in model.graph.all_nodes() for graph in subgraphs(node)}


def _on_device(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and node.domain == DOMAIN


def constant_values(model: ir.Model) -> set[ir.Value]:
    """The weights, and what the runtime computes from them when it opens the model."""
    known = {value for graph in model.graphs() for value in graph.initializers.values()}
    for node in model.graph.all_nodes():
        op_type, inputs = standard_op(node), [value for value in node.inputs if value]
        is_foldable = op_type and not op_type.startswith("Random") and not [*subgraphs(node)]
        reads_fixed_shape = op_type == "Shape" and all(map(_has_fixed_shape, inputs))
        if reads_fixed_shape or (is_foldable and known.issuperset(inputs)):
            known.update(node.outputs)
    return known


def _has_fixed_shape(value: ir.Value) -> bool:
    return value.shape is not None and all(isinstance(n, int) and n >= 0 for n in value.shape)
