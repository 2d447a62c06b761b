"""Pools and means."""

import onnx_ir as ir

from ckconv_ort.ops import Dims, GlobalAverageProblem, PoolKind, PoolProblem, ReduceMeanProblem
from ckconv_ort.passes.analysis.attributes import get_int, get_ints
from ckconv_ort.passes.analysis.nodes import Refusal, is_used, label, required_input
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.analysis.windows import (
    counts_pads,
    overhung_axes,
    pool_window,
    rounds_up,
    short_axes,
)
from ckconv_ort.passes.rewriting.matches import (
    IMAGE_RANKS,
    Free,
    Input,
    Layout,
    Match,
    Output,
    Port,
    resolve,
)
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of, image_shape, integers

_LAST = Layout.channels_last


def windowed(node: ir.Node, rewriter: Rewriter) -> Match:
    x = required_input(node, 0)
    shape, channels = image_shape(x, rewriter)
    if any(map(is_used, node.outputs[1:])):
        raise Refusal("its indices are used")
    window, result = pool_window(node, shape[2:]), rewriter.shape(node.outputs[0])
    ceil_mode = rounds_up(node) if short_axes(window, shape[2:]) else None
    kind = _kind(node, bool(overhung_axes(node, window, shape[2:])), rewriter.opset)

    def emit(_: Layout) -> ir.Value:
        y = node.outputs[0]
        dtype = rewriter.held_dtype(x) if kind == "max" else rewriter.working_dtype(x, y)
        problem = PoolProblem(dtype, channels, kind, window, ceil_mode)
        return rewriter.add(problem, [rewriter.fetch(x, _LAST, dtype)], _LAST.arrange(result), node)

    return Match.unary([node], x, result, _LAST, emit)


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


def reduced_axes(node: ir.Node, rank: int, rewriter: Rewriter) -> Dims:
    if node.op_type == "GlobalAveragePool":
        axes = tuple(range(2, rank))
    else:
        axes = integers(node, 1, "axes", rewriter) or get_ints(node, "axes")
        if not axes and not get_int(node, "noop_with_empty_axes", 0):
            axes = tuple(range(rank))
    if not axes:
        raise Refusal("it reduces no axis")
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def mean(node: ir.Node, rewriter: Rewriter) -> Match:
    """GlobalAveragePool and ReduceMean, in whichever layout has their axes side by side."""
    x, y = required_input(node, 0), node.outputs[0]
    shape = rewriter.shape(x)
    rank = len(shape)
    axes, keeps_axes = reduced_axes(node, rank, rewriter), get_int(node, "keepdims", 1)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    result = kept if keeps_axes else tuple(s for a, s in enumerate(shape) if a not in axes)
    rewriter.tensor_shape(x)
    if not result:
        raise Refusal("its result is a scalar")

    def positions(layout: Layout) -> Dims:
        return tuple(sorted(layout.position(axis, rank) for axis in axes))

    # Without the batch, the channels would come first, and then channels-last would not hold.
    loses_layout = not keeps_axes and 0 in axes and 1 not in axes and len(result) > 1
    layouts = [Layout.same, _LAST] if rank in IMAGE_RANKS and not loses_layout else [Layout.same]
    layouts = [each for each in layouts if positions(each)[-1] - positions(each)[0] < len(axes)]
    if not layouts:
        raise Refusal("its axes are not neighbours")
    reads: Port = layouts[0] if len(layouts) == 1 else Free.chosen
    writes = reads if keeps_axes or 1 not in axes else Layout.same
    # A pool fails on an empty image, and ReduceMean does not.
    may_be_empty = any(rewriter.facts.may_be_empty(size, node) for size in shape[2:])
    is_pool = axes == tuple(range(2, rank)) and not (may_be_empty and node.op_type == "ReduceMean")

    def emit(chosen: Layout) -> ir.Value:
        layout, channels = resolve(reads, chosen), shape[1 % rank]
        dtype = rewriter.working_dtype(x, y)
        problem: GlobalAverageProblem | ReduceMeanProblem
        if layout is _LAST and is_pool and isinstance(channels, int):
            problem = GlobalAverageProblem(dtype, channels, rank - 2)
        else:
            problem = ReduceMeanProblem(dtype, stamped(layout.arrange(shape)), positions(layout))
        reduced, to = layout.arrange(kept), resolve(writes, chosen).arrange(result)
        tensor = rewriter.add(problem, [rewriter.fetch(x, layout, dtype)], reduced, node)
        return rewriter.reshape(tensor, reduced, to, dtype, f"{label(node)}.flatten")

    return Match([node], [Input(x, reads)], [Output(y, result, writes, emit)])
