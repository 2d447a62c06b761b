"""Reshape and its kin, Transpose, and the channel shuffle that is made of them."""

from functools import partial

import onnx_ir as ir

from ckconv_ort.ops import (
    BYTES,
    COPIED,
    FLOATS,
    ExactReshapeProblem,
    ReshapeProblem,
    TransposeProblem,
    to_first_perm,
    to_last_perm,
)
from ckconv_ort.passes.analysis.attributes import get_int, get_ints
from ckconv_ort.passes.analysis.nodes import Refusal, malformed, required_input, sole_reader
from ckconv_ort.passes.analysis.shape_arithmetic import is_the_rest
from ckconv_ort.passes.analysis.sizes import Dynamic, Shape, keeps_order, stamped
from ckconv_ort.passes.rewriting.matches import (
    IMAGE_RANKS,
    Free,
    Input,
    Layout,
    Match,
    Output,
    Port,
    either,
    resolve,
)
from ckconv_ort.passes.rewriting.rewriter import Rewriter


def reshape(node: ir.Node, rewriter: Rewriter) -> Match:
    """Reshape, Flatten, Squeeze and Unsqueeze. None moves data, in the layouts that it asks for."""
    x, y = required_input(node, 0), node.outputs[0]
    shape, to = _shapes(x, y, rewriter)
    needs_target = _needs_target(node, shape, to, rewriter)
    if needs_target and node.op_type != "Reshape":
        raise Refusal("the sizes of its output are not known before the run")
    reads: Port
    writes: Port
    keeps_channels = shape[:2] == to[:2] and len(shape) in IMAGE_RANKS and len(to) in IMAGE_RANKS
    if keeps_channels and (not needs_target or _states_its_image(node, to, rewriter)):
        reads = writes = Free.chosen
    elif needs_target:
        reads = writes = Layout.same
    else:
        reads = Free.as_held if _has_one_order(shape) else Layout.same
        writes = either(len(to)) if _has_one_order(to) else Layout.same

    def emit(chosen: Layout) -> ir.Value:
        layout = rewriter.held_layout(x) if reads is Free.as_held else resolve(reads, chosen)
        tensor, dtype = rewriter.fetch(x, layout), rewriter.held_dtype(x)
        arranged = resolve(writes, chosen).arrange(to)
        if not needs_target:
            return rewriter.reshape(tensor, layout.arrange(shape), arranged, dtype, node)
        target = required_input(node, 1)
        if layout is Layout.channels_last:
            op = rewriter.builder()
            all_but_channels = op("Gather", target, [0, *range(2, len(to))])
            target = op("Concat", all_but_channels, op.sizes(tensor, -1), axis=0)
        kind = ExactReshapeProblem if get_int(node, "allowzero", 0) else ReshapeProblem
        return rewriter.add(kind(dtype), [tensor, target], arranged, node)

    return Match([node], [Input(x, reads)], [Output(y, to, writes, emit)])


def _shapes(x: ir.Value, y: ir.Value, rewriter: Rewriter) -> tuple[Shape, Shape]:
    shape, to = (rewriter.tensor_shape(v, int(v is x), FLOATS + BYTES) for v in (x, y))
    if rewriter.facts.tensor(x) is not None:
        raise Refusal("its input is constant")
    return shape, to


def _needs_target(node: ir.Node, shape: Shape, to: Shape, rewriter: Rewriter) -> bool:
    """Whether the output's sizes do not follow from the input's."""
    new = [axis for axis, size in enumerate(to) if not isinstance(size, int) and size not in shape]
    if len(new) != 1 or node.op_type != "Reshape":
        return len(new) > 1
    stated = rewriter.facts.elements(required_input(node, 1))
    may_be_empty = partial(rewriter.facts.may_be_empty, node=node)
    return not is_the_rest(stated[new[0]] if stated else None, shape, may_be_empty)


def _states_its_image(node: ir.Node, to: Shape, rewriter: Rewriter) -> bool:
    """Whether no size of the image is a 0, which would copy another axis once it is moved."""
    stated = rewriter.facts.elements(required_input(node, 1)) or ()
    if len(stated) != len(to) or {0, None} & set(stated[2:]):
        return False
    dynamic = (size for size in stated[2:] if isinstance(size, Dynamic))
    may_be_zero = any(rewriter.facts.may_be_empty(size, node) for size in dynamic)
    return not may_be_zero or bool(get_int(node, "allowzero", 0))


def _has_one_order(shape: Shape) -> bool:
    """Whether both layouts store the elements alike, as with one pixel or one channel."""
    return keeps_order(shape, Layout.channels_last.perm(len(shape)))


def transpose(node: ir.Node, rewriter: Rewriter) -> Match:
    """One that does what a layout does vanishes. Any other takes both changes of layout in."""
    x, y = required_input(node, 0), node.outputs[0]
    shape, to = _shapes(x, y, rewriter)
    rank = len(shape)
    perm = get_ints(node, "perm", tuple(reversed(range(rank))))
    if sorted(perm) != list(range(rank)):
        raise malformed(node, f"perm is {list(perm)} for an input of rank {rank}")
    reads: Port = Free.as_held
    writes = either(rank)
    if perm == (0, 2, 1):
        reads, writes = Free.chosen, Free.opposite
    elif rank in IMAGE_RANKS and perm == to_last_perm(rank - 2):
        reads, writes = Layout.channels_last, Layout.same
    elif rank in IMAGE_RANKS and perm == to_first_perm(rank - 2):
        reads, writes = Layout.same, Layout.channels_last

    def emit(chosen: Layout) -> ir.Value:
        held, dtype = rewriter.held_layout(x), rewriter.held_dtype(x)
        moves = tuple(held.position(axis, rank) for axis in resolve(writes, chosen).arrange(perm))
        tensor = rewriter.fetch(x, held)
        return rewriter.transpose(tensor, held.arrange(shape), moves, dtype, dtype, node)

    return Match([node], [Input(x, reads)], [Output(y, to, writes, emit)])


def channel_shuffle(node: ir.Node, rewriter: Rewriter) -> Match:
    """Reshape to [N, groups, C / groups, image...], swap those two axes, and Reshape back."""
    x, swap = required_input(node, 0), sole_reader(node.outputs[0], "Transpose")
    back = sole_reader(swap.outputs[0], "Reshape")
    shape = rewriter.tensor_shape(x, 3, COPIED)
    parted = rewriter.tensor_shape(node.outputs[0], 4, COPIED)
    rank = len(shape)
    if (
        (parted[0], *parted[3:]) != (shape[0], *shape[2:])
        or get_ints(swap, "perm") != (0, 2, 1, *range(3, rank + 1))
        or rewriter.shape(back.outputs[0]) != shape
    ):
        raise Refusal("it is not a channel shuffle")

    def emit(layout: Layout) -> ir.Value:
        at, whole, dtype = layout.position(1, rank), layout.arrange(shape), rewriter.held_dtype(x)
        groups = (*whole[:at], *parted[1:3], *whole[at + 1 :])
        perm = (*range(at), at + 1, at, *range(at + 2, rank + 1))
        swapped = tuple(groups[axis] for axis in perm)
        tensor = rewriter.reshape(rewriter.fetch(x, layout), whole, groups, dtype, node)
        problem = TransposeProblem(dtype, stamped(groups), perm)
        tensor = rewriter.add(problem, [tensor], swapped, swap)
        return rewriter.reshape(tensor, swapped, whole, dtype, back)

    if -1 in stamped(parted)[1:3]:
        raise Refusal("its groups are not known before the run")
    return Match.unary([node, swap, back], x, shape, Free.chosen, emit)
