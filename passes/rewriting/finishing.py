"""Drops the replaced nodes, and gives each remaining reader the value that it had."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import get_int, is_used, standard_op, subgraphs, take_over
from ckconv_ort.passes.rewriting.matches import Layout
from ckconv_ort.passes.rewriting.rewriter import Rewriter, graph_of


def finish(rewriter: Rewriter, replaced: Sequence[ir.Node], outputs: set[ir.Value]) -> None:
    _remove_orphans(_detach(replaced), keep=set(replaced))
    for value in (value for node in replaced for value in node.outputs):
        _spell_out_type(value, rewriter)
    named: set[ir.Value] = set()
    # Several values may share a tensor, and an output has the first claim to naming it.
    for value in sorted(rewriter.held, key=lambda value: value not in outputs):
        for node in [node for node in value.consumers() if standard_op(node) == "Shape"]:
            _redirect_shape(node, value, rewriter)
        if is_used(value):
            _restore(value, value in outputs, named, rewriter)
    for node in replaced:
        graph_of(node).remove(node)


def _spell_out_type(value: ir.Value, rewriter: Rewriter) -> None:
    for node, index in list(value.uses()):
        if (standard_op(node), index) == ("CastLike", 1):
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes["to"] = ir.AttrInt64("to", int(rewriter.stored_dtype(value)))


def _redirect_shape(node: ir.Node, value: ir.Value, rewriter: Rewriter) -> None:
    (tensor, layout), rank = rewriter.held[value], len(rewriter.shape(value))
    if layout is Layout.same:
        node.replace_input_with(0, tensor)
        return
    axes = range(rank)[get_int(node, "start", 0) : get_int(node, "end", rank)]
    with rewriter.before(node):
        op = rewriter.builder()
        positions = op.constant([layout.position(axis, rank) for axis in axes], ir.DataType.INT64)
        sizes = op("Shape", tensor)
    node.op_type = "Gather"
    node.attributes.clear()
    node.resize_inputs(2)
    node.replace_input_with(0, sizes)
    node.replace_input_with(1, positions)


def _restore(value: ir.Value, is_output: bool, named: set[ir.Value], rewriter: Rewriter) -> None:
    stored = rewriter.stored_dtype(value)
    tensor = rewriter.fetch(value, Layout.same, stored)
    if (
        tensor in named
        or tensor.producer() not in rewriter.added
        or tensor.graph is not value.graph
    ):
        if not is_output:
            value.replace_all_uses_with(tensor)
            return
        with rewriter.before(value.producer()):
            name = f"{value.name}.copy"
            tensor = rewriter.copy(tensor, rewriter.shape(value), stored, stored, name)
        rewriter.mark(tensor, value, Layout.same)
    named.add(tensor)
    take_over(value, tensor)


def _detach(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    inputs: list[ir.Value] = []
    for node in nodes:
        inputs += filter(None, node.inputs)
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    return inputs


def _remove_orphans(candidates: list[ir.Value], keep: set[ir.Node]) -> None:
    """Removes the weights and shape arithmetic that only the replaced nodes read."""
    candidates = list(dict.fromkeys(candidates))
    while candidates:
        value = candidates.pop()
        node = value.producer()
        if node is None:
            if value.is_initializer() and not value.is_graph_input() and not is_used(value):
                assert value.graph is not None and value.name
                del value.graph.initializers[value.name]
        elif node.graph is not None and node not in keep and _is_dead(node):
            candidates += _detach([node])
            node.graph.remove(node)


def _is_dead(node: ir.Node) -> bool:
    return not any(map(is_used, node.outputs)) and not list(subgraphs(node))
