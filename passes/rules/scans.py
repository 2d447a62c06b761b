"""ArgMax, ArgMin and CumSum."""

import onnx_ir as ir

from ckconv_ort.ops import ArgExtremeProblem, CumSumProblem, DType
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import Refusal, label, required_input
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.rewriting.matches import Free, Input, Layout, Match, Output, either
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of, integers
from ckconv_ort.passes.rules.reductions import result_shape, with_ones


def arg_extreme(node: ir.Node, rewriter: Rewriter) -> Match:
    """Its result is in ONNX's layout. Without the channels, both layouts have that order."""
    shape = rewriter.tensor_shape(x := required_input(node, 0))
    axis = axis_of(get_int(node, "axis", 0), len(shape))
    result, picks_last = result_shape(node, shape, (axis,)), get_int(node, "select_last_index", 0)

    def emit(_: Layout) -> ir.Value:
        layout = rewriter.held_layout(x) if axis == 1 else Layout.same
        whole, position = layout.arrange(shape), layout.position(axis, len(shape))
        order = node.op_type == "ArgMin", bool(picks_last)
        problem = ArgExtremeProblem(rewriter.held_dtype(x), stamped(whole), position, *order)
        kept = with_ones(whole, (position,))
        tensor = rewriter.add(problem, [rewriter.fetch(x, layout)], kept, node)
        return rewriter.reshape(tensor, kept, result, DType.int64, f"{label(node)}.flatten")

    reads = Input(x, Free.as_held if axis == 1 else Layout.same)
    return Match([node], [reads], [Output(node.outputs[0], result, Layout.same, emit)])


def cumulative_sum(node: ir.Node, rewriter: Rewriter) -> Match:
    shape = rewriter.tensor_shape(x := required_input(node, 0))
    axes = integers(node, 1, "axes", rewriter)
    flags = [get_int(node, name, 0) for name in ("exclusive", "reverse")]
    if len(axes) != 1 or not set(flags) <= {0, 1}:
        raise Refusal("it needs one axis, and 0 or 1 for exclusive and reverse")
    axis = axis_of(axes[0], len(shape))

    def emit(layout: Layout) -> ir.Value:
        whole, position = layout.arrange(shape), layout.position(axis, len(shape))
        dtype, in_dtype = rewriter.planned_dtype(node.outputs[0]), rewriter.held_dtype(x)
        problem = CumSumProblem(dtype, stamped(whole), position, in_dtype, *map(bool, flags))
        return rewriter.add(problem, [rewriter.fetch(x, layout)], whole, node)

    return Match.unary([node], x, shape, either(len(shape)), emit)
