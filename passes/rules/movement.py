"""Concat, Split, Slice and Pad, which work in either layout."""

import functools
import itertools

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import COPIED, MAX_CONCAT_INPUTS, ConcatProblem, DType, PadProblem, SliceProblem
from ckconv_ort.ops.movement import PadMode
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import Refusal, is_used, label, required_input
from ckconv_ort.passes.analysis.sizes import Shape, stamped
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output, either, resolve
from ckconv_ort.passes.rewriting.rewriter import Name, Rewriter
from ckconv_ort.passes.rules import computed
from ckconv_ort.passes.rules.operands import are_known, axis_of, choice, integers

_INT32_MAX = 2**31 - 1
_WHOLE_AXIS = (0, _INT32_MAX, 1)

Cut = tuple[int, int, int]


def concat(node: ir.Node, rewriter: Rewriter) -> Match:
    y, facts = node.outputs[0], rewriter.facts
    shape = rewriter.tensor_shape(y, among=COPIED)
    axis, port = axis_of(get_int(node, "axis", 0), len(shape)), either(len(shape))
    values = [required_input(node, index) for index in range(len(node.inputs))]
    values = [value for value in values if 0 not in rewriter.shape(value)]
    constants = {v: data for v in values if (data := facts.constant(v)) is not None}
    if len(constants) == len(set(values)):
        raise Refusal("its inputs are all constant")

    def choose_dtype() -> DType:
        planned, dtypes = rewriter.planned_dtype(y), set(map(rewriter.held_dtype, values))
        return dtypes.pop() if planned is DType.fp32 and len(dtypes) == 1 else planned

    def emit(chosen: Layout) -> ir.Value:
        layout, dtype = resolve(port, chosen), choose_dtype()
        position = layout.position(axis, len(shape))

        def part(value: ir.Value) -> tuple[ir.Value, Shape]:
            if value not in constants:
                return rewriter.fetch(value, layout, dtype), layout.arrange(rewriter.shape(value))
            moved = constants[value].transpose(layout.perm(len(shape)))
            array = np.ascontiguousarray(moved, ir.DataType(dtype).numpy())
            return rewriter.initializer(array, f"{label(node)}.part"), array.shape

        def joined(parts: list[tuple[ir.Value, Shape]], to: Shape, name: Name) -> ir.Value:
            if len(parts) == 1:
                return parts[0][0]
            problem = ConcatProblem(dtype, tuple(stamped(each) for _, each in parts), position)
            return rewriter.add(problem, [tensor for tensor, _ in parts], to, name)

        parts, whole = list(map(part, values)), layout.arrange(shape)
        while len(parts) > (most := MAX_CONCAT_INPUTS):
            some = (*whole[:position], *facts.unknown(1), *whole[position + 1 :])
            parts[:most] = [(joined(parts[:most], some, f"{label(node)}.part"), some)]
        return joined(parts, whole, node)

    inputs = [Input(value, port) for value in values if value not in constants]
    return Match([node], inputs, [Output(y, shape, port, emit)])


def slice_(node: ir.Node, rewriter: Rewriter) -> Match:
    x = required_input(node, 0)
    rank = len(rewriter.tensor_shape(x, among=COPIED))
    if not all(are_known(required_input(node, index), rewriter.facts) for index in (1, 2)):
        return computed.slice_by(node, rewriter)
    starts, ends = (integers(node, index, "bounds", rewriter) for index in (1, 2))
    axes = integers(node, 3, "axes", rewriter) or range(len(starts))
    steps = integers(node, 4, "steps", rewriter) or (1,) * len(starts)
    shape, cuts = rewriter.tensor_shape(node.outputs[0], among=COPIED), [_WHOLE_AXIS] * rank
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise Refusal("its bounds, axes and steps do not fit together")
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        start, end, step = (max(min(number, _INT32_MAX), -_INT32_MAX) for number in cut)
        if step < 0 and end == _INT32_MAX:
            raise Refusal("runtimes disagree on stepping backwards to the largest integer")
        cuts[axis_of(axis, rank)] = start, end, step
    emit = functools.partial(_cut, rewriter, x, cuts, shape, node)
    return Match.unary([node], x, shape, either(rank), emit)


def split(node: ir.Node, rewriter: Rewriter) -> Match:
    x = required_input(node, 0)
    rank = len(rewriter.tensor_shape(x, among=COPIED))
    axis = axis_of(get_int(node, "axis", 0), rank)
    shapes = [rewriter.tensor_shape(value, among=COPIED) for value in node.outputs]
    sizes = [stamped(shape)[axis] for shape in shapes]
    if -1 in sizes:
        raise Refusal("the sizes of its parts are not known before the run")
    outputs: list[Output] = []
    for index, end in enumerate(itertools.accumulate(sizes)):
        cuts = [_WHOLE_AXIS] * rank
        cuts[axis] = end - sizes[index], end, 1
        if is_used(value := node.outputs[index]):
            name = f"{label(node)}.{index}" if outputs else node
            emit = functools.partial(_cut, rewriter, x, cuts, shapes[index], name)
            outputs.append(Output(value, shapes[index], either(rank), emit))
    return Match([node], [Input(x, either(rank))], outputs)


def cut_axis(
    rewriter: Rewriter, x: ir.Value, axis: int, kept: range, name: Name, layout: Layout
) -> ir.Value:
    """The places `kept` of an axis that has them all."""
    shape = rewriter.shape(x)
    cuts, result = [_WHOLE_AXIS] * len(shape), (*shape[:axis], len(kept), *shape[axis + 1 :])
    if result != shape or kept.step < 0:
        cuts[axis] = kept.start, kept.stop if kept.stop >= 0 else -_INT32_MAX, kept.step
    return _cut(rewriter, x, cuts, result, name, layout)


def _cut(
    rewriter: Rewriter, x: ir.Value, cuts: list[Cut], result: Shape, name: Name, chosen: Layout
) -> ir.Value:
    layout, shape = resolve(either(len(cuts)), chosen), rewriter.shape(x)
    tensor = rewriter.fetch(x, layout)
    if all(cut == _WHOLE_AXIS for cut in cuts):
        return tensor
    starts, ends, steps = zip(*layout.arrange(cuts), strict=True)
    sizes = stamped(layout.arrange(shape))
    problem = SliceProblem(rewriter.held_dtype(x), sizes, starts, ends, steps)
    return rewriter.add(problem, [tensor], layout.arrange(result), name)


def pad(node: ir.Node, rewriter: Rewriter) -> Match:
    x = required_input(node, 0)
    shape = rewriter.tensor_shape(x, among=COPIED)
    if not are_known(required_input(node, 1), rewriter.facts):
        return computed.pad_by(node, rewriter)
    rank, pads = len(shape), integers(node, 1, "pads", rewriter)
    axes = integers(node, 3, "axes", rewriter) or range(rank)
    result, port = rewriter.tensor_shape(node.outputs[0], among=COPIED), either(rank)
    mode = choice(node, "mode", PadMode, "constant")
    if len(pads) != 2 * len(axes) or not all(abs(size) <= _INT32_MAX for size in pads):
        raise Refusal("its pads do not fit its axes")
    margins, cuts = [(0, 0)] * rank, [_WHOLE_AXIS] * rank
    for index, axis in enumerate(axis_of(each, rank) for each in axes):
        before, after = pads[index :: len(axes)]
        margins[axis] = max(before, 0), max(after, 0)
        cuts[axis] = max(-before, 0), after if after < 0 else _INT32_MAX, 1
        if isinstance(size := shape[axis], int):
            if (left := size + min(before, 0) + min(after, 0)) < 1:
                raise Refusal("it crops a whole axis away")
            if mode == "reflect" and left <= max(before, after):
                raise Refusal("runtimes disagree on reflecting more than the whole axis")
        elif mode != "constant" and before * after < 0 and rewriter.facts.may_be_empty(size, node):
            raise Refusal("it shifts an axis that may be empty, with nothing to repeat")
    fill = computed.fill_of(node, mode, rewriter)

    def emit(layout: Layout) -> ir.Value:
        """It crops after it has padded, which gives the right sizes even if an axis is short."""
        if max(pads, default=0) <= 0:
            return _cut(rewriter, x, cuts, result, node, layout)
        dtype, crops = rewriter.working_dtype(x, node.outputs[0]), min(pads) < 0
        before, after = zip(*layout.arrange(margins), strict=True)
        problem = PadProblem(dtype, stamped(layout.arrange(shape)), before + after, mode, fill)
        tensor, to = rewriter.fetch(x, layout, dtype), layout.arrange(result)
        if not crops:
            return rewriter.add(problem, [tensor], to, node)
        whole = layout.arrange([n + sum(both) for n, both in zip(shape, margins, strict=True)])
        tensor = rewriter.add(problem, [tensor], whole, f"{label(node)}.uncropped")
        starts, ends, steps = zip(*layout.arrange(cuts), strict=True)
        cut = SliceProblem(dtype, stamped(whole), starts, ends, steps)
        return rewriter.add(cut, [tensor], to, node)

    return Match.unary([node], x, result, port, emit)
