"""The training ops that move elements about, or undo a broadcast."""

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import Refusal, get_int, get_string, optional_input
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.training.site import Lowering, NodeLowering, Results


def _concat(site: NodeLowering) -> Results:
    op, axis = site.op, get_int(site.node, "axis", 0)
    inputs = site.inputs(len(site.node.inputs))
    lengths = [op("Gather", op("Shape", value), [axis]) for value in inputs]
    return [op("Concat", *inputs, axis=axis), op("Concat", *lengths, axis=0)]


def _split(site: NodeLowering) -> Results:
    attributes = {"axis": get_int(site.node, "axis", 0)}
    return site.op.node("Split", site.inputs(2), attributes, len(site.node.outputs))


def _reduce_sum(site: NodeLowering) -> Results:
    keep, noop = get_int(site.node, "keepdims", 1), get_int(site.node, "noop_with_empty_axes", 0)
    return [site.op("ReduceSum", *site.inputs(2), keepdims=keep, noop_with_empty_axes=noop)]


def _broadcast_axes(op: Builder, shape: ir.Value, other: ir.Value) -> ir.Value:
    """The axes of the result along which an operand of `shape` was repeated."""
    missing = op("Max", op("Sub", op("Shape", other), op("Shape", shape)), 0)
    aligned = op("Concat", op.filled(missing, 1, ir.DataType.INT64), shape, axis=0)
    return op("Reshape", op("NonZero", op("Equal", aligned, 1)), [-1])


def _broadcast_arguments(site: NodeLowering) -> Results:
    """It also lists axes of size 1 in both operands, over which a sum changes nothing."""
    a, b = site.inputs(2)
    return [_broadcast_axes(site.op, a, b), _broadcast_axes(site.op, b, a)]


def _divide(site: NodeLowering) -> Results:
    op, (dy, a, b) = site.op, site.inputs(3)

    def summed(gradient: ir.Value, operand: ir.Value) -> ir.Value:
        shape = op("Shape", operand)
        axes = _broadcast_axes(op, shape, op("Shape", dy))
        return op("Reshape", op("ReduceSum", gradient, axes, noop_with_empty_axes=1), shape)

    quotient = op("Div", dy, b)
    return [summed(quotient, a), summed(op("Neg", op("Mul", quotient, op("Div", a, b))), b)]


def _scatter_back(
    site: NodeLowering, dy: ir.Value, shape: ir.Value, positions: ir.Value, adds: bool = False
) -> Results:
    op = site.op
    if adds and op.opset < 16:
        raise Refusal("it needs the scatter that adds, of opset 16")
    attributes = {"reduction": "add"} if adds else {}
    zeros = site.zeros(op("ReduceProd", shape))
    flat = [op("Reshape", value, [-1]) for value in (positions, dy)]
    return [op("Reshape", op("ScatterElements", zeros, *flat, **attributes), shape)]


def _positions(op: Builder, shape: ir.Value) -> ir.Value:
    """Put through the forward op, these say where each element of its result came from."""
    return op("Reshape", op("Range", 0, op("ReduceProd", shape, keepdims=0), 1), shape)


def _slice(site: NodeLowering) -> Results:
    op, (dy, shape, starts, ends) = site.op, site.inputs(4)
    axes, steps = optional_input(site.node, 4), optional_input(site.node, 5)
    if axes is None:
        axes = op("Range", 0, op("Size", starts), 1)
    bounds = [
        op("Cast", value, to=int(ir.DataType.INT64))
        for value in (starts, ends, axes, steps)
        if value is not None
    ]
    return _scatter_back(site, dy, shape, op("Slice", _positions(op, shape), *bounds))


def _gather(site: NodeLowering) -> Results:
    op, (shape, indices, dy) = site.op, site.inputs(3)
    positions = op("Gather", _positions(op, shape), indices, axis=get_int(site.node, "axis", 0))
    return _scatter_back(site, dy, shape, positions, adds=True)


def _resize(site: NodeLowering) -> Results:
    op, node, (dy, x) = site.op, site.node, site.inputs(2)
    mode = get_string(node, "coordinate_transformation_mode", "half_pixel")
    if get_string(node, "mode", "nearest") != "nearest" or mode == "tf_crop_and_resize":
        raise Refusal("it interpolates or crops")
    scales = optional_input(node, 3)
    if scales is None or site.facts.shape(scales) == (0,):
        target = [None, op("Shape", dy)]
    else:
        target = [scales]
    shape = op("Shape", x)
    # The runtime resizes no wider integers.
    source = op("Cast", _positions(op, shape), to=int(ir.DataType.INT32))
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    (positions,) = op.node("Resize", [source, None, *target], attributes)
    return _scatter_back(site, dy, shape, positions, adds=True)


LOWERINGS: dict[str, Lowering] = {
    "BroadcastGradientArgs": _broadcast_arguments,
    "ConcatTraining": _concat,
    "DivGrad": _divide,
    "GatherGrad": _gather,
    "ReduceSumTraining": _reduce_sum,
    "ResizeGrad": _resize,
    "SliceGrad": _slice,
    "SplitTraining": _split,
}
