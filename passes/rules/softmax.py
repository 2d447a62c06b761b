"""Softmax, as a row reduction."""

from dataclasses import replace

import onnx_ir as ir

from ckconv_ort.ops.expression import Operator, Reduction, Step
from ckconv_ort.ops.rows import RowReductionProblem
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import required_input
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.rewriting.matches import Free, Layout, Match, either
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of

# The value 0 is x, and each step makes the next. csrc/cpu/ops/rows.cc has a loop for just these.
SOFTMAX = (
    Step(Reduction.row_max, (0,)),
    Step(Operator.sub, (0, 1)),
    Step(Operator.exp, (2,)),
    Step(Reduction.row_sum, (3,)),
    Step(Operator.reciprocal, (4,)),
    Step(Operator.mul, (3, 5)),
)


def softmax(node: ir.Node, rewriter: Rewriter) -> Match:
    x, y = required_input(node, 0), node.outputs[0]
    shape = rewriter.tensor_shape(x)
    axis, port = axis_of(get_int(node, "axis", -1), len(shape)), either(len(shape))

    def emit(layout: Layout) -> ir.Value:
        whole, axes = layout.arrange(shape), (layout.position(axis, len(shape)),)
        dtypes = rewriter.planned_dtype(y), rewriter.held_dtype(x)
        problem = RowReductionProblem(*dtypes, (stamped(whole),), axes, SOFTMAX)
        return rewriter.add(problem, [rewriter.fetch(x, layout)], whole, node)

    # Rows are fastest where their elements are neighbours.
    faster = Layout.same if axis == len(shape) - 1 and port is Free.chosen else None
    return replace(Match.unary([node], x, shape, port, emit), faster_layout=faster)
