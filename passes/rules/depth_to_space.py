"""DepthToSpace, as one transposition between two views."""

import onnx_ir as ir

from ckconv_ort.ops import ExactReshapeProblem
from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.nodes import label, malformed, required_input
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.rewriting.matches import Free, Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import image_shape

# Each axis of the two tensors, as letters for its parts: i and j are a block's row and column.
_INPUT_AXES = {"DCR": ("n", "ijc", "h", "w"), "CRD": ("n", "cij", "h", "w")}
_OUTPUT_AXES = "n", "c", "hi", "wj"


def depth_to_space(node: ir.Node, rewriter: Rewriter) -> Match:
    """The one copy also makes any change of layout on either side."""
    x, y = required_input(node, 0), node.outputs[0]
    shape, channels = image_shape(x, rewriter)
    block, mode = get_int(node, "blocksize", 0), get_string(node, "mode", "DCR")
    if len(shape) != 4 or mode not in _INPUT_AXES:
        raise malformed(node, f"it has the mode {mode!r} and an input of rank {len(shape)}")
    if block < 1 or channels % block**2:
        raise malformed(node, f"blocks of {block} x {block} do not divide its {channels} channels")
    result, depth = rewriter.tensor_shape(y), channels // block**2
    sizes = {"n": shape[0], "c": depth, "h": shape[2], "w": shape[3], "i": block, "j": block}

    def emit(layout: Layout) -> ir.Value:
        if block == 1:
            return rewriter.fetch(x, layout)
        held, dtype, name = rewriter.held_layout(x), rewriter.held_dtype(x), f"{label(node)}.view"
        before = "".join(held.arrange(_INPUT_AXES[mode]))
        after = "".join(layout.arrange(_OUTPUT_AXES))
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
