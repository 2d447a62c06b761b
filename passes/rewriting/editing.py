"""The edits of nodes and values that all passes share."""

import contextlib
from collections.abc import Container, Iterable, Iterator

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import is_used, subgraphs


def graph_of(node: ir.Node) -> ir.Graph:
    assert node.graph is not None
    return node.graph


def take_over(original: ir.Value, successor: ir.Value) -> None:
    """Gives a new value the name, the notes and the readers of the one that it replaces."""
    successor.name, successor.doc_string = original.name, original.doc_string
    successor.metadata_props.update(original.metadata_props)
    if original.is_graph_output():
        successor.type, successor.shape = original.type or successor.type, original.shape
    original.replace_all_uses_with(successor, replace_graph_outputs=True)


def set_inputs(node: ir.Node, *inputs: ir.Value | None) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)


def turn_into(node: ir.Node, op_type: str, *inputs: ir.Value) -> None:
    """The node keeps its name and its outputs, and loses its attributes."""
    node.op_type = op_type
    node.attributes.clear()
    set_inputs(node, *inputs)


def remove_unread(values: Iterable[ir.Value | None], keep: Container[ir.Node] = ()) -> None:
    """Removes those that nothing reads any more, with all that only they are computed from."""
    pending = list(dict.fromkeys(filter(None, values)))
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            if value.is_initializer() and not value.is_graph_input() and not is_used(value):
                assert value.graph is not None and value.name
                del value.graph.initializers[value.name]
                value.const_value = None
        elif node.graph is not None and node not in keep and _is_dead(node):
            pending += filter(None, node.inputs)
            node.graph.remove(node, safe=True)
            node.attributes.clear()  # A node is part of a cycle, and its data should not wait.


def _is_dead(node: ir.Node) -> bool:
    return not any(map(is_used, node.outputs)) and not list(subgraphs(node))


@contextlib.contextmanager
def unlisted_outputs(model: ir.Model) -> Iterator[set[ir.Value]]:
    """Gives each output of each graph to a reader for a while, and yields those values.

    onnx-ir walks a graph's list of outputs whenever it removes a node or replaces an output, so
    many edits would take quadratic time. The value that a reader has in the end is the output, and
    is declared as the first one was.
    """
    held = {graph: list(graph.outputs) for graph in model.graphs()}
    readers = {
        graph: [ir.Node("", "Output", [value], num_outputs=0) for value in values]
        for graph, values in held.items()
    }
    for graph in held:
        graph.outputs.clear()
    try:
        yield {value for values in held.values() for value in values}
    finally:
        for graph, values in held.items():
            for original, reader in zip(values, readers[graph], strict=True):
                (value,) = filter(None, reader.inputs)
                reader.replace_input_with(0, None)
                value.type, value.shape = original.type or value.type, original.shape
                graph.outputs.append(value)
