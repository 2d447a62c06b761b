"""Keeps the runtime from drawing wrong conclusions about the nodes that stay.

It shares buffers between values whose shapes it takes for equal, and moves the `Transpose` nodes of
our fallback functions through others. A fault in either may spare the original graph and hit ours.
"""

from collections.abc import Iterable

import onnx_ir as ir

from ckconv_ort.passes.analysis.attributes import get_int, get_ints, get_string
from ckconv_ort.passes.analysis.copies import reads_on_host
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, optional_input, standard_op
from ckconv_ort.passes.rewriting.builder import Builder


def shield(kept: Iterable[ir.Node], facts: Facts, names: Names, opset: int) -> None:
    for node in kept:
        for value in node.outputs:
            _forget_unproven_sizes(value, facts)
        x = optional_input(node, 0)
        if x is not None and (_is_misinferred(node, facts) or _is_mistransposed(node, facts)):
            node.replace_input_with(0, _disguised(x, Builder(node, names, opset), facts))


def shield_defaults(graph: ir.Graph, names: Names, opset: int) -> None:
    """Leaves each input that has a default with readers on one side only.

    The runtime gives a GPU its own copy of an initializer that the host reads too, and the caller's
    value does not override that copy.
    """
    for value in (each for each in graph.inputs if each.is_initializer()):
        on_gpu = [use for use in value.uses() if not reads_on_host(*use)]
        if 0 < len(on_gpu) < len(value.uses()):
            op = Builder(graph[0], names, opset)
            view = op("Reshape", value, op("Shape", value))
            view.type, view.shape = value.type, value.shape
            for node, index in on_gpu:
                node.replace_input_with(index, view)


def _forget_unproven_sizes(value: ir.Value, facts: Facts) -> None:
    """A file's value_info may stem from the same inference, or from before an input was edited."""
    if value.shape is None or value.is_graph_output():
        return
    proven = facts.shape(value)
    if proven is not None and len(proven) != len(value.shape):
        value.shape = None
        return
    sizes = zip(value.shape, proven or [None] * len(value.shape), strict=True)
    value.shape = ir.Shape([None if isinstance(s, int) and s != real else s for s, real in sizes])


def _is_misinferred(node: ir.Node, facts: Facts) -> bool:
    """Whether ONNX's shape inference may give another size than the runtime's kernel."""
    op_type = standard_op(node)
    if op_type == "Slice":
        return facts.is_disputed_slice(node)
    if op_type not in ("AveragePool", "ConvTranspose", "LpPool", "MaxPool"):
        return False
    ceil_mode = get_int(node, "ceil_mode", 0)
    if get_string(node, "auto_pad", "").startswith("SAME"):
        is_dilated = max(get_ints(node, "dilations", (1,))) > 1
        return op_type == "ConvTranspose" or is_dilated or bool(ceil_mode)
    # Inference counts a last window that starts behind the image.
    filter_ = get_ints(node, "kernel_shape")
    ends = get_ints(node, "pads", (0,) * 2 * len(filter_))[len(filter_) :]
    axes = zip(filter_, ends, get_ints(node, "strides"), strict=False)
    return bool(ceil_mode) and any(end + stride > size for size, end, stride in axes)


def _is_mistransposed(node: ir.Node, facts: Facts) -> bool:
    """The runtime moves a Transpose through a Pad as if that had no `axes`.

    It also moves one through a cubic Resize, whose kernel then refuses to shrink, and through
    a QuantizeLinear to fp8, which a Transpose takes only from opset 21.
    """
    if standard_op(node) == "QuantizeLinear":
        dtype = facts.dtype(node.outputs[0])
        return bool(dtype and dtype.is_floating_point() and not facts.is_fixed(node.outputs[0]))
    if standard_op(node) == "Resize":
        return get_string(node, "mode", "") == "cubic"
    return standard_op(node) == "Pad" and optional_input(node, 3) is not None


def _disguised(x: ir.Value, op: Builder, facts: Facts) -> ir.Value:
    """A view of x whose sizes the runtime learns only in a run, as it folds no sequence."""
    view = op("Reshape", x, op("SequenceAt", op("SequenceConstruct", op("Shape", x)), 0))
    if (shape := facts.shape(x)) is not None and (dtype := facts.dtype(x)) is not None:
        view.dtype, view.shape = dtype, ir.Shape([None] * len(shape))
    return view
