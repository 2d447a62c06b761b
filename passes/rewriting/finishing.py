"""Drops the replaced nodes, and gives each remaining reader the value that it had."""

from collections.abc import Sequence

import onnx_ir as ir

from ckconv_ort.ops import DType
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import is_used, standard_op
from ckconv_ort.passes.rewriting.editing import (
    graph_of,
    remove_unread,
    set_inputs,
    take_over,
    turn_into,
)
from ckconv_ort.passes.rewriting.matches import Layout
from ckconv_ort.passes.rewriting.rewriter import Rewriter


def finish(rewriter: Rewriter, replaced: Sequence[ir.Node], outputs: set[ir.Value]) -> None:
    read = [value for node in replaced for value in node.inputs]
    for node in replaced:
        set_inputs(node)
    remove_unread(read, keep=set(replaced))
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
            node.attributes["to"] = ir.AttrInt64("to", int(rewriter.stored_dtype(value, DType)))


def _redirect_shape(node: ir.Node, value: ir.Value, rewriter: Rewriter) -> None:
    (tensor, layout), rank = rewriter.held[value], len(rewriter.shape(value))
    if layout is Layout.same:
        node.replace_input_with(0, tensor)
        return
    axes = range(rank)[get_int(node, "start", 0) : get_int(node, "end", rank)]
    op = rewriter.builder(node)
    positions = op.constant([layout.position(axis, rank) for axis in axes], ir.DataType.INT64)
    turn_into(node, "Gather", op("Shape", tensor), positions)


def _restore(value: ir.Value, is_output: bool, named: set[ir.Value], rewriter: Rewriter) -> None:
    stored = rewriter.stored_dtype(value, DType)
    tensor = rewriter.fetch(value, Layout.same, stored)
    is_ours = tensor.producer() in rewriter.added and tensor.graph is value.graph
    if tensor in named or not is_ours:
        if not is_output:
            value.replace_all_uses_with(tensor)
            return
        with rewriter.before(value.producer()):
            name = f"{value.name}.copy"
            tensor = rewriter.copy(tensor, rewriter.shape(value), stored, stored, name)
        rewriter.mark(tensor, value, Layout.same)
    named.add(tensor)
    take_over(value, tensor)
