"""Works out, with no GPU, which tensors of an optimized model cross between it and the host.

It follows the runtime: our ops run on the device and all others on the host, and each graph copies
a tensor once for all of its readers on the other side.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, OPS, base_name
from ckconv_ort.passes.analysis.nodes import is_idle_accumulator, standard_op, subgraphs

INPUT, OUTPUT = "graph input", "graph output"
_NOT_FOLDED = "DequantizeLinear", "Random"
_HOST_INPUTS = {(op.name, i) for op in OPS.values() for i, x in enumerate(op.inputs) if x.on_host}


class Copy(NamedTuple):
    graph: ir.Graph
    value: ir.Value
    readers: list[ir.Node]
    """Those on the other side. An output of the graph may have none."""
    is_to_host: bool


def reads_on_host(node: ir.Node, index: int) -> bool:
    """Whether the node needs that input in the host's memory."""
    return node.domain != DOMAIN or (base_name(node.op_type), index) in _HOST_INPUTS


def host_copies(model: ir.Model) -> Iterator[Copy]:
    """Those of every subgraph, whichever a run enters."""
    return _copies_in(model.graph, set(), constant_values(model))


def _copies_in(
    graph: ir.Graph, arriving: set[ir.Value], constants: set[ir.Value]
) -> Iterator[Copy]:
    """`arriving` are the values of the graphs around it that are on the device."""
    on_device = arriving | {y for node in graph if node.domain == DOMAIN for y in node.outputs}
    far_readers: dict[ir.Value, list[ir.Node]] = {}
    staying = {y for node in graph for y in node.outputs}
    for node in graph:
        for index, value in enumerate(() if is_idle_accumulator(node) else node.inputs):
            if not value or value in constants:
                continue
            # Shape runs where its input is made, and its result is on the host.
            is_local = standard_op(node) == "Shape" and value not in arriving
            if reads_on_host(node, index) != (value in on_device) or is_local:
                staying.add(value)
            elif constants.isdisjoint(node.outputs):
                far_readers.setdefault(value, []).append(node)
    for value in (each for each in graph.outputs if each in on_device):
        far_readers.setdefault(value, [])
    yield from (
        Copy(graph, value, nodes, value in on_device) for value, nodes in far_readers.items()
    )
    # What a graph is fed, and reads only on the other side, its subgraphs find there.
    passed_on = on_device ^ (far_readers.keys() - staying)
    for body in (each for node in graph for each in subgraphs(node)):
        yield from _copies_in(body, passed_on, constants)


def causes_of_copies(model: ir.Model) -> list[str]:
    """The op type of the host's node at one end of each. Of an If, the costlier branch counts."""
    owners, causes = subgraph_owners(model), defaultdict[ir.Graph, list[str]](list)
    for copy in host_copies(model):
        if copy.is_to_host:
            node = next(iter(copy.readers), None) or _receiver(copy.value, copy.graph, owners)
            causes[copy.graph].append(node.op_type if node else OUTPUT)
        else:
            node = copy.value.producer() or owners.get(copy.value.graph)
            causes[copy.graph].append(node.op_type if node else INPUT)

    def of_a_run(graph: ir.Graph) -> list[str]:
        inner = (max(map(of_a_run, subgraphs(node)), key=len, default=[]) for node in graph)
        return [*causes[graph], *itertools.chain(*inner)]

    return of_a_run(model.graph)


def _receiver(
    output: ir.Value, graph: ir.Graph, owners: dict[ir.Graph | None, ir.Node]
) -> ir.Node | None:
    """The node that takes a graph's output, or None if it goes straight out of the model."""
    if (owner := owners.get(graph)) is None or standard_op(owner) != "If" or not owner.graph:
        return owner
    result = dict(zip(graph.outputs, owner.outputs, strict=False)).get(output)
    while result and [*map(standard_op, result.consumers())] == ["Identity"]:
        result = result.consumers()[0].outputs[0]
    if result is None or result.uses() or not result.is_graph_output():
        return owner
    return _receiver(result, owner.graph, owners)


def subgraph_owners(model: ir.Model) -> dict[ir.Graph | None, ir.Node]:
    return {graph: node for node in model.graph.all_nodes() for graph in subgraphs(node)}


def constant_values(model: ir.Model) -> set[ir.Value]:
    """The weights, and what the runtime computes from them when it opens the model."""
    weights = {value for graph in model.graphs() for value in graph.initializers.values()}
    known = weights.difference(model.graph.inputs)  # The caller may override those.
    for node in model.graph.all_nodes():
        op_type, inputs = standard_op(node), [value for value in node.inputs if value]
        is_foldable = op_type and not op_type.startswith(_NOT_FOLDED) and not [*subgraphs(node)]
        reads_fixed_shape = op_type == "Shape" and all(map(_has_fixed_shape, inputs))
        if reads_fixed_shape or (is_foldable and known.issuperset(inputs)):
            known.update(node.outputs)
    return known | weights


def _has_fixed_shape(value: ir.Value) -> bool:
    return value.shape is not None and all(isinstance(n, int) and n >= 0 for n in value.shape)
