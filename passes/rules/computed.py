"""A Slice and a Pad by amounts that only a run knows. Those stay on the host."""

import onnx_ir as ir

from ckconv_ort.ops import COPIED, DType, PadByProblem, SliceByProblem
from ckconv_ort.ops.declaration import LARGEST
from ckconv_ort.ops.movement import PadMode
from ckconv_ort.passes.analysis.nodes import Refusal, optional_input, required_input
from ckconv_ort.passes.analysis.shape_arithmetic import Element
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.rewriting.matches import Layout, Match, Port, either
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of, choice, in_int64, integers, require_data


def slice_by(node: ir.Node, rewriter: Rewriter) -> Match:
    shape = rewriter.tensor_shape(x := required_input(node, 0), among=COPIED)
    rank, result = len(shape), rewriter.tensor_shape(node.outputs[0], among=COPIED)
    starts, ends = (_amounts(node, index, rewriter) for index in (1, 2))
    axes = [axis_of(a, rank) for a in integers(node, 3, "axes", rewriter) or range(len(starts))]
    steps = integers(node, 4, "steps", rewriter) or (1,) * len(starts)
    if not len(starts) == len(ends) == len(steps) == len(axes) == len(set(axes)) or 0 in steps:
        raise Refusal("its bounds, axes and steps do not fit together")
    if rewriter.facts.is_disputed_slice(node):
        raise Refusal("runtimes disagree on stepping backwards to the largest integer")

    def emit(layout: Layout) -> ir.Value:
        places = tuple(layout.position(axis, rank) for axis in axes)
        clamped = tuple(max(min(step, LARGEST), -LARGEST) for step in steps)
        sizes = stamped(layout.arrange(shape))
        problem = SliceByProblem(rewriter.held_dtype(x), sizes, places, clamped)
        bounds = (in_int64(required_input(node, index), rewriter) for index in (1, 2))
        tensors = [rewriter.fetch(x, layout), *bounds]
        return rewriter.add(problem, tensors, layout.arrange(result), node)

    return Match.unary([node], x, result, _port(node, rank, rewriter), emit)


def pad_by(node: ir.Node, rewriter: Rewriter) -> Match:
    shape = rewriter.tensor_shape(x := required_input(node, 0), among=COPIED)
    rank, result = len(shape), rewriter.tensor_shape(y := node.outputs[0], among=COPIED)
    axes = [axis_of(axis, rank) for axis in integers(node, 3, "axes", rewriter) or range(rank)]
    pads, count = _amounts(node, 1, rewriter), len(axes)
    mode = choice(node, "mode", PadMode, "constant")
    if len(pads) != 2 * count or len(set(axes)) != count:
        raise Refusal("its pads do not fit its axes")
    padded = [axis for place, axis in enumerate(axes) if pads[place::count] != (0, 0)]
    fill = fill_of(node, mode, rewriter)

    def emit(layout: Layout) -> ir.Value:
        amounts, op = in_int64(required_input(node, 1), rewriter), rewriter.builder()
        # An axis that the node leaves out takes a zero from behind its pads.
        picks = [
            axes.index(axis) + side * count if axis in axes else 2 * count
            for side in (0, 1)
            for axis in layout.perm(rank)
        ]
        if count < rank:
            amounts = op("Concat", amounts, [0], axis=0)
        if picks != [*range(2 * count)]:
            amounts = op("Gather", amounts, picks)
        dtype = rewriter.working_dtype(x, y)
        places = tuple(sorted(layout.position(axis, rank) for axis in padded))
        problem = PadByProblem(dtype, stamped(layout.arrange(shape)), places, mode, fill)
        tensors = [rewriter.fetch(x, layout, dtype), amounts]
        return rewriter.add(problem, tensors, layout.arrange(result), node)

    return Match.unary([node], x, result, _port(node, rank, rewriter), emit)


def fill_of(node: ir.Node, mode: PadMode, rewriter: Rewriter) -> float:
    """What a Pad pads with."""
    if mode != "constant" or (value := optional_input(node, 2)) is None:
        return 0.0
    if (data := rewriter.facts.constant(value)) is None or data.size != 1:
        raise Refusal("its value is not one constant number")
    return float(data.item())


def _amounts(node: ir.Node, index: int, rewriter: Rewriter) -> tuple[Element, ...]:
    rewriter.stored_dtype(value := required_input(node, index), (DType.int32, DType.int64))
    if not (stated := rewriter.facts.elements(value)) or len(rewriter.shape(value)) != 1:
        raise Refusal("its amounts are not a list of known length")
    require_data(node, rewriter.facts)
    return stated


def _port(node: ir.Node, rank: int, rewriter: Rewriter) -> Port:
    """A weight is read as it is stored."""
    is_weight = rewriter.facts.tensor(required_input(node, 0)) is not None
    return Layout.same if is_weight else either(rank)
