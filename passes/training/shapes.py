"""The training ops that move elements about, or undo a broadcast."""

import onnx_ir as ir

from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.nodes import Refusal, optional_input
from ckconv_ort.passes.training.builder import Results, TypedBuilder


def concat(op: TypedBuilder) -> Results:
    axis, inputs = get_int(op.place, "axis", 0), op.inputs(len(op.place.inputs))
    lengths = [op("Gather", op("Shape", value), [axis]) for value in inputs]
    return [op("Concat", *inputs, axis=axis), op("Concat", *lengths, axis=0)]


def split(op: TypedBuilder) -> Results:
    attributes = {"axis": get_int(op.place, "axis", 0)}
    return op.node("Split", op.inputs(2), attributes, len(op.place.outputs))


def reduce_sum(op: TypedBuilder) -> Results:
    keep, noop = get_int(op.place, "keepdims", 1), get_int(op.place, "noop_with_empty_axes", 0)
    return [op("ReduceSum", *op.inputs(2), keepdims=keep, noop_with_empty_axes=noop)]


def _broadcast_axes(op: TypedBuilder, shape: ir.Value, other: ir.Value) -> ir.Value:
    """The axes of the result along which an operand of `shape` was repeated."""
    missing = op("Max", op("Sub", op("Shape", other), op("Shape", shape)), 0)
    aligned = op("Concat", op.filled(missing, 1, ir.DataType.INT64), shape, axis=0)
    return op("Reshape", op("NonZero", op("Equal", aligned, 1)), [-1])


def broadcast_arguments(op: TypedBuilder, a: ir.Value, b: ir.Value) -> Results:
    """It also lists axes of size 1 in both operands, over which a sum changes nothing."""
    return [_broadcast_axes(op, a, b), _broadcast_axes(op, b, a)]


def divide(op: TypedBuilder, dy: ir.Value, a: ir.Value, b: ir.Value) -> Results:
    def summed(gradient: ir.Value, operand: ir.Value) -> ir.Value:
        shape = op("Shape", operand)
        axes = _broadcast_axes(op, shape, op("Shape", dy))
        return op("Reshape", op("ReduceSum", gradient, axes, noop_with_empty_axes=1), shape)

    quotient = op("Div", dy, b)
    return [summed(quotient, a), summed(op("Neg", op("Mul", quotient, op("Div", a, b))), b)]


def _scatter_back(
    op: TypedBuilder, dy: ir.Value, shape: ir.Value, positions: ir.Value, adds: bool = False
) -> Results:
    if adds and op.opset < 16:
        raise Refusal("it needs the scatter that adds, of opset 16")
    attributes = {"reduction": "add"} if adds else {}
    zeros = op.zeros(op("ReduceProd", shape))
    flat = [op("Reshape", value, [-1]) for value in (positions, dy)]
    return [op("Reshape", op("ScatterElements", zeros, *flat, **attributes), shape)]


def _positions(op: TypedBuilder, shape: ir.Value) -> ir.Value:
    """Put through the forward op, these say where each element of its result came from."""
    return op("Reshape", op("Range", 0, op("ReduceProd", shape, keepdims=0), 1), shape)


def slice_(
    op: TypedBuilder, dy: ir.Value, shape: ir.Value, starts: ir.Value, ends: ir.Value
) -> Results:
    axes, steps = optional_input(op.place, 4), optional_input(op.place, 5)
    if axes is None:
        axes = op("Range", 0, op("Size", starts), 1)
    given = filter(None, (starts, ends, axes, steps))
    bounds = [op("Cast", value, to=int(ir.DataType.INT64)) for value in given]
    return _scatter_back(op, dy, shape, op("Slice", _positions(op, shape), *bounds))


def gather(op: TypedBuilder, shape: ir.Value, indices: ir.Value, dy: ir.Value) -> Results:
    positions = op("Gather", _positions(op, shape), indices, axis=get_int(op.place, "axis", 0))
    return _scatter_back(op, dy, shape, positions, adds=True)


def resize(op: TypedBuilder, dy: ir.Value, x: ir.Value) -> Results:
    mode = get_string(op.place, "coordinate_transformation_mode", "half_pixel")
    if get_string(op.place, "mode", "nearest") != "nearest" or mode == "tf_crop_and_resize":
        raise Refusal("it interpolates or crops")
    scales = optional_input(op.place, 3)
    has_scales = scales is not None and op.facts.shape(scales) != (0,)
    target = [scales] if has_scales else [None, op("Shape", dy)]
    shape = op("Shape", x)
    # The runtime resizes no wider integers.
    source = op("Cast", _positions(op, shape), to=int(ir.DataType.INT32))
    attributes = {name: attribute.value for name, attribute in op.place.attributes.items()}
    (positions,) = op.node("Resize", [source, None, *target], attributes)
    return _scatter_back(op, dy, shape, positions, adds=True)
