"""Lets a pass make many edits to a graph that has many outputs, in linear time."""

import contextlib
from collections.abc import Iterator

import onnx_ir as ir


@contextlib.contextmanager
def unlisted_outputs(model: ir.Model) -> Iterator[set[ir.Value]]:
    """Gives each output of each graph to a reader for a while, and yields those values.

    onnx-ir walks a graph's list of outputs whenever it removes a node or replaces an output. The
    value that a reader has in the end is the output, and is declared as the first one was.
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
