"""Pools over a window."""

from dataclasses import replace

import onnx_ir as ir

from ckconv_ort.ops import COPIED, FLOATS, DType, PoolKind, PoolProblem, QuantizedPoolProblem
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import Refusal, is_used, required_input
from ckconv_ort.passes.analysis.windows import (
    counts_pads,
    overhung_axes,
    pool_window,
    rounds_up,
    short_axes,
)
from ckconv_ort.passes.rewriting.matches import Layout, Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import image_shape

_LAST = Layout.channels_last


def windowed(node: ir.Node, rewriter: Rewriter) -> Match:
    pool, x, y = read_pool(node, rewriter), required_input(node, 0), node.outputs[0]
    result = rewriter.shape(y)

    def emit(_: Layout) -> ir.Value:
        dtype = rewriter.held_dtype(x) if pool.kind == "max" else rewriter.working_dtype(x, y)
        problem = replace(pool, dtype=dtype) if dtype in FLOATS else QuantizedPoolProblem.of(pool)
        return rewriter.add(problem, [rewriter.fetch(x, _LAST, dtype)], _LAST.arrange(result), node)

    return Match.unary([node], x, result, _LAST, emit)


def read_pool(node: ir.Node, rewriter: Rewriter) -> PoolProblem:
    """In fp32, whatever the node's type."""
    dtypes = COPIED if node.op_type == "MaxPool" else FLOATS
    shape, channels = image_shape(required_input(node, 0), rewriter, dtypes)
    if any(map(is_used, node.outputs[1:])):
        raise Refusal("its indices are used")
    window = pool_window(node, shape[2:])
    ceil_mode = rounds_up(node) if short_axes(window, shape[2:]) else None
    kind = _kind(node, bool(overhung_axes(node, window, shape[2:])), rewriter.opset)
    return PoolProblem(DType.fp32, channels, kind, window, ceil_mode)


def _kind(node: ir.Node, may_overhang: bool, opset: int) -> PoolKind:
    if node.op_type == "MaxPool":
        return "max"
    if may_overhang and get_int(node, "count_include_pad", 0):
        # What overhangs the pads enters the runtime's divisor up to opset 18.
        if opset < 19:
            return "average_with_pads"
        if counts_pads(node):
            raise Refusal("on a small image, it counts its pads but not all of its window")
    return "average_with_pads" if counts_pads(node) else "average"
