"""What the rules that end in `CkReduceRows` share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import Dims, DType, RowReductionProblem
from ckconv_ort.ops.expression import Expression, Operator, Reduction, Step
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import Refusal, label
from ckconv_ort.passes.analysis.sizes import Shape, stamped, static
from ckconv_ort.passes.fusion.formulas import in_fp32
from ckconv_ort.passes.rewriting.matches import IMAGE_RANKS, Free, Input, Layout, Match, Port
from ckconv_ort.passes.rewriting.rewriter import Rewriter


def chain(*operators: Operator | Reduction, operands: int = 1) -> Expression:
    """Each step reads the one before, and the first reads operand 0. So a `mul` squares."""
    values = 0, *range(operands, operands + len(operators) - 1)
    return tuple(Step(each, (v,) * each.arity) for each, v in zip(operators, values, strict=True))


def layouts_of(rank: int) -> list[Layout]:
    return list(Layout) if rank in IMAGE_RANKS else [Layout.same]


def port_for(layouts: Sequence[Layout]) -> Port:
    return layouts[0] if len(layouts) == 1 else Free.chosen


def runs_of(axes: Dims, rank: int, layout: Layout) -> list[Dims]:
    """Where the axes lie in our tensor, in groups of neighbours."""
    runs: list[Dims] = []
    for position in sorted(layout.position(axis, rank) for axis in axes):
        before = runs.pop() if runs and runs[-1][-1] == position - 1 else ()
        runs.append((*before, position))
    return runs


def row_shape(sizes: Shape, shape: Shape, axes: Dims) -> Dims:
    """The sizes of an operand at the rank of x, if it is one number or one row."""
    padded = static((1,) * (len(shape) - len(sizes)) + sizes)
    row = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    if padded is None or padded not in (row, (1,) * len(shape)):
        raise Refusal("its scale is neither one number nor one for each place of a fixed row")
    return padded


def match_rows(
    nodes: Sequence[ir.Node],
    x: ir.Value,
    axes: Dims,
    expression: Expression,
    operands: Sequence[Array | ir.Value],
    rewriter: Rewriter,
) -> Match:
    """One `CkReduceRows` whose result has the shape of x. `operands` follow x, and broadcast."""
    shape, y, head = rewriter.tensor_shape(x), nodes[-1].outputs[0], nodes[0]
    rank, name = len(shape), f"{label(head)}.operand"
    sizes = [
        row_shape(rewriter.shape(each) if isinstance(each, ir.Value) else each.shape, shape, axes)
        for each in operands
    ]
    computed = [Input(each, Layout.same, False) for each in operands if isinstance(each, ir.Value)]
    layouts = [Layout.same] if computed else layouts_of(rank)
    if not (layouts := [each for each in layouts if len(runs_of(axes, rank, each)) == 1]):
        raise Refusal("its axes are not neighbours")

    def fetch(operand: Array | ir.Value, row: Dims, layout: Layout) -> ir.Value:
        if isinstance(operand, ir.Value):
            tensor = rewriter.fetch(operand, layout, DType.fp32)
            return rewriter.reshape(tensor, rewriter.shape(operand), row, DType.fp32, name)
        return rewriter.initializer(
            in_fp32(np.reshape(operand, row).transpose(layout.perm(rank))), name
        )

    def emit(layout: Layout) -> ir.Value:
        whole, (run,) = layout.arrange(shape), runs_of(axes, rank, layout)
        dtypes = rewriter.planned_dtype(y), rewriter.held_dtype(x)
        shapes = stamped(whole), *map(layout.arrange, sizes)
        others = (fetch(*each, layout) for each in zip(operands, sizes, strict=True))
        problem = RowReductionProblem(*dtypes, shapes, run, expression)
        return rewriter.add(problem, [rewriter.fetch(x, layout), *others], whole, head)

    # Rows are fastest where their elements are neighbours.
    faster = Layout.same if axes[-1] == rank - 1 and len(layouts) > 1 else None
    match = Match.unary(nodes, x, shape, port_for(layouts), emit)
    return replace(match, inputs=[*match.inputs, *computed], faster_layout=faster)
