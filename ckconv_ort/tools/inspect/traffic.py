"""Works out, with no GPU, which tensors of an optimized model are transposed or cross to the host.

It follows the runtime: our ops run on the device and all others on the host, and each graph copies
a tensor once for all of its readers on the other side.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import networkx as nx
import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, OPS, LayoutProblem
from ckconv_ort.passes.analysis.nodes import is_convolution, label, standard_op, subgraphs
from ckconv_ort.runtime.model_problems import problem_of

Kind = Literal["to_device", "to_host", "to_channels_last", "to_channels_first", "transpose"]
_Item = ir.Node | ir.Value

_INPUT, _OUTPUT = "graph input", "graph output"
_HOST_INPUTS = {(op.name, i) for op in OPS.values() for i, x in enumerate(op.inputs) if x.on_host}


@dataclass(frozen=True)
class Move:
    kind: Kind
    tensor: str
    cause: str
    """The name of the node that needs it, or of the model's input or output."""
    cause_op: str
    between_convolutions: bool
    inside: str | None
    """The If, Loop or Scan whose subgraph holds it. It recurs each time that subgraph runs."""


class Traffic:
    def __init__(self, model: ir.Model) -> None:
        self._graphs = list(model.graphs())
        nodes = list(model.graph.all_nodes())
        self._owners = {graph: node for node in nodes for graph in subgraphs(node)}
        self._constants = _constants(model)
        flow = nx.DiGraph(edge for node in nodes for edge in _data_edges(node))
        convolutions = [node for node in nodes if is_convolution(node)]
        flow.add_nodes_from(convolutions)
        self._after_convolution = _reached(flow, convolutions)
        self._before_convolution = _reached(flow.reverse(copy=False), convolutions)

    def host_copies(self) -> list[Move]:
        return [move for graph in self._graphs for move in self._copies_in(graph)]

    def transposes(self) -> list[Move]:
        moves = (self._transpose(graph, node) for graph in self._graphs for node in graph)
        return list(filter(None, moves))

    def _copies_in(self, graph: ir.Graph) -> Iterator[Move]:
        far_readers: dict[ir.Value, list[ir.Node]] = {}
        for node in graph:
            # Shape runs wherever its input is, and its result is on the host.
            for index, value in enumerate(() if standard_op(node) == "Shape" else node.inputs):
                reads_device = node.domain == DOMAIN and (node.op_type, index) not in _HOST_INPUTS
                if value and value not in self._constants and reads_device != _on_device(value):
                    far_readers.setdefault(value, []).append(node)
        for value in filter(_on_device, graph.outputs):
            far_readers.setdefault(value, [])
        for value, readers in far_readers.items():
            if _on_device(value):
                yield self._move_for_readers("to_host", graph, value, readers)
            else:
                yield self._move_for_producer("to_device", graph, value, readers)

    def _transpose(self, graph: ir.Graph, node: ir.Node) -> Move | None:
        source = next(iter(node.inputs), None)
        if source is None or source in self._constants:
            return None
        problem = problem_of(node) if node.domain == DOMAIN else None
        if isinstance(problem, LayoutProblem) and problem.rank:
            if problem.to_channels_last:
                return self._move_for_producer("to_channels_last", graph, source, [node])
            result = node.outputs[0]
            return self._move_for_readers("to_channels_first", graph, result, result.consumers())
        if standard_op(node) == "Transpose" or (problem and node.op_type == "CkTranspose"):
            return self._move("transpose", graph, source, [node], node)
        return None

    def _move_for_producer(
        self, kind: Kind, graph: ir.Graph, value: ir.Value, readers: list[ir.Node]
    ) -> Move:
        origin = value.producer() or (value.graph and self._owners.get(value.graph))
        return self._move(kind, graph, value, readers, origin or _INPUT)

    def _move_for_readers(
        self, kind: Kind, graph: ir.Graph, value: ir.Value, readers: Iterable[ir.Node]
    ) -> Move:
        # The reader that leads on to a convolution is the one to name.
        ranked = sorted(readers, key=lambda node: node not in self._before_convolution)
        ends: list[_Item] = [*ranked]
        owner = self._owners.get(graph)
        if owner and value in graph.outputs:
            ends += _receivers(owner, graph, graph.outputs.index(value))
        return self._move(kind, graph, value, ends, next(iter(ranked), owner) or _OUTPUT)

    def _move(
        self, kind: Kind, graph: ir.Graph, value: ir.Value, ends: Iterable[_Item], by: ir.Node | str
    ) -> Move:
        cause = (str(value.name), by) if isinstance(by, str) else (label(by), by.op_type)
        between = value in self._after_convolution and not self._before_convolution.isdisjoint(ends)
        inside = label(self._owners[graph]) if graph in self._owners else None
        return Move(kind, str(value.name), *cause, between, inside)


def _on_device(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and node.domain == DOMAIN


def _constants(model: ir.Model) -> set[ir.Value]:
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


def _data_edges(node: ir.Node) -> Iterator[tuple[_Item, _Item]]:
    """Where elements flow, between values and nodes. A tensor's sizes do not count."""
    if standard_op(node) not in ("Shape", "Size"):
        yield from ((value, node) for value in node.inputs if value)
    yield from ((node, value) for value in node.outputs)
    for body in subgraphs(node):
        yield from ((node, value) for value in body.inputs)
        for index, result in enumerate(body.outputs):
            yield from ((result, receiver) for receiver in _receivers(node, body, index))


def _receivers(owner: ir.Node, body: ir.Graph, index: int) -> list[ir.Value]:
    """The values that a subgraph's output becomes: a result, and the next iteration's state."""
    if standard_op(owner) == "Loop":  # Its body's first input counts, and first output decides.
        return [*owner.outputs[max(index - 1, 0) : index], *body.inputs[index + 1 : index + 2]]
    states = len(body.inputs) - (owner.attributes.get_int("num_scan_inputs") or 0)
    return [*owner.outputs[index : index + 1], *body.inputs[:states][index : index + 1]]


def _reached(flow: nx.DiGraph, starts: list[ir.Node]) -> set[_Item]:
    return {item for layer in nx.bfs_layers(flow, starts) for item in layer}
