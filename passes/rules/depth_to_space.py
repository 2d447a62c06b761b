"""DepthToSpace and SpaceToDepth, each as one transposition between two views."""

import onnx_ir as ir

from ckconv_ort.ops import COPIED, ExactReshapeProblem
from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.nodes import Refusal, label, malformed, required_input
from ckconv_ort.passes.analysis.sizes import Shape, stamped
from ckconv_ort.passes.rewriting.matches import Free, Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import image_shape

# Each axis of the two tensors, as letters for its parts: i and j are a block's row and column.
_DEEP_AXES = {"DCR": ("n", "ijc", "h", "w"), "CRD": ("n", "cij", "h", "w")}
_SPREAD_AXES = "n", "c", "hi", "wj"


def _blocks(node: ir.Node, shape: Shape) -> tuple[int, tuple[str, ...]]:
    """Their side, and the axes of the tensor that has them among its channels."""
    block, mode = get_int(node, "blocksize", 0), get_string(node, "mode", "DCR")
    if len(shape) != 4 or mode not in _DEEP_AXES:
        raise malformed(node, f"it has the mode {mode!r} and an input of rank {len(shape)}")
    if block < 1:
        raise malformed(node, f"its blocksize is {block}")
    return block, _DEEP_AXES[mode]


def depth_to_space(node: ir.Node, rewriter: Rewriter) -> Match:
    """The one copy also makes any change of layout on either side."""
    x, y = required_input(node, 0), node.outputs[0]
    shape, channels = image_shape(x, rewriter, COPIED)
    block, deep_axes = _blocks(node, shape)
    if channels % block**2:
        raise malformed(node, f"blocks of {block} x {block} do not divide its {channels} channels")
    result, depth = rewriter.tensor_shape(y, among=COPIED), channels // block**2
    sizes = {"n": shape[0], "c": depth, "h": shape[2], "w": shape[3], "i": block, "j": block}

    def emit(layout: Layout) -> ir.Value:
        if block == 1:
            return rewriter.fetch(x, layout)
        held, dtype, name = rewriter.held_layout(x), rewriter.held_dtype(x), f"{label(node)}.view"
        before = "".join(held.arrange(deep_axes))
        after = "".join(layout.arrange(_SPREAD_AXES))
        parted, moved = (tuple(sizes[part] for part in parts) for parts in (before, after))
        tensor = rewriter.reshape(rewriter.fetch(x, held), held.arrange(shape), parted, dtype, name)
        perm, whole = tuple(map(before.index, after)), layout.arrange(result)
        tensor = rewriter.transpose(tensor, parted, perm, dtype, dtype, node)
        if -1 not in stamped(result)[2:]:
            return rewriter.reshape(tensor, moved, whole, dtype, name)
        op = rewriter.builder()
        kept = op("Gather", op("Shape", tensor), [after.index(p) for p in layout.arrange("nchw")])
        target = op("Mul", kept, layout.arrange((1, 1, block, block)))
        return rewriter.add(ExactReshapeProblem(dtype), [tensor, target], whole, name)

    return Match([node], [Input(x, Free.as_held)], [Output(y, result, Free.chosen, emit)])


def space_to_depth(node: ir.Node, rewriter: Rewriter) -> Match:
    x, y = required_input(node, 0), node.outputs[0]
    shape, channels = image_shape(x, rewriter, COPIED)
    block, deep_axes = _blocks(node, shape)
    if any(isinstance(size, int) and size % block for size in shape[2:]):
        raise Refusal(f"blocks of {block} x {block} do not divide its image")
    result = rewriter.tensor_shape(y, among=COPIED)
    sizes = dict(zip("nchwij", (shape[0], channels, *result[2:], block, block), strict=True))

    def emit(layout: Layout) -> ir.Value:
        if block == 1:
            return rewriter.fetch(x, layout)
        held, dtype, name = rewriter.held_layout(x), rewriter.held_dtype(x), f"{label(node)}.view"
        before, after = "".join(held.arrange(_SPREAD_AXES)), "".join(layout.arrange(deep_axes))
        tensor, parted = rewriter.fetch(x, held), tuple(map(sizes.__getitem__, before))
        if -1 in stamped(shape)[2:]:
            op, listed = rewriter.builder(), (*held.arrange("nchw"), "i", "j")
            coarse = op("Div", op("Shape", tensor), held.arrange((1, 1, block, block)))
            parts = op("Concat", coarse, [block, block], axis=0)
            target = op("Gather", parts, [*map(listed.index, before)])
            tensor = rewriter.add(ExactReshapeProblem(dtype), [tensor, target], parted, name)
        else:
            tensor = rewriter.reshape(tensor, held.arrange(shape), parted, dtype, name)
        perm, moved = tuple(map(before.index, after)), tuple(map(sizes.__getitem__, after))
        tensor = rewriter.transpose(tensor, parted, perm, dtype, dtype, node)
        return rewriter.reshape(tensor, moved, layout.arrange(result), dtype, name)

    return Match([node], [Input(x, Free.as_held)], [Output(y, result, Free.chosen, emit)])
