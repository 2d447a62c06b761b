"""The gradients of activations and of the loss, and other ops that keep their input's shape."""

import math

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import Refusal, get_float, get_int, get_string, optional_input
from ckconv_ort.passes.training.site import Lowering, NodeLowering, Results


def _relu(site: NodeLowering) -> Results:
    op, (dy, y), zero = site.op, site.inputs(2), site.number(0)
    return [op("Where", op("Greater", y, zero), dy, zero)]


def _leaky_relu(site: NodeLowering) -> Results:
    op, (dy, y) = site.op, site.inputs(2)
    leaked = op("Mul", dy, site.number(get_float(site.node, "alpha", 0.01)))
    return [op("Where", op("Greater", y, site.number(0)), dy, leaked)]


def _sigmoid(site: NodeLowering) -> Results:
    op, (dy, y) = site.op, site.inputs(2)
    return [op("Mul", op("Mul", dy, y), op("Sub", site.number(1), y))]


def _tanh(site: NodeLowering) -> Results:
    op, (dy, y) = site.op, site.inputs(2)
    return [op("Mul", dy, op("Sub", site.number(1), op("Mul", y, y)))]


def _quick_gelu(site: NodeLowering) -> Results:
    """Of x * sigmoid(alpha * x), which is SiLU too."""
    op, (dy, x), one = site.op, site.inputs(2), site.number(1)
    scaled = op("Mul", x, site.number(get_float(site.node, "alpha", 1.702)))
    gate = op("Sigmoid", scaled)
    slope = op("Mul", gate, op("Add", one, op("Mul", scaled, op("Sub", one, gate))))
    return [op("Mul", dy, slope)]


def _gelu(site: NodeLowering) -> Results:
    op, (dy, x), number = site.op, site.inputs(2), site.number
    scaled = op("Mul", x, number(math.sqrt(0.5)))
    below = op("Mul", op("Add", op("Erf", scaled), number(1)), number(0.5))
    bell = op("Exp", op("Neg", op("Mul", scaled, scaled)))
    slope = op("Add", below, op("Mul", op("Mul", scaled, bell), number(1 / math.sqrt(math.pi))))
    return [op("Mul", dy, slope)]


def _softmax(site: NodeLowering) -> Results:
    op, (dy, y) = site.op, site.inputs(2)
    total = op("ReduceSum", op("Mul", dy, y), [get_int(site.node, "axis", -1)])
    return [op("Mul", y, op("Sub", dy, total))]


def _log_softmax(site: NodeLowering) -> Results:
    op, (dy, y) = site.op, site.inputs(2)
    total = op("ReduceSum", dy, [get_int(site.node, "axis", -1)])
    return [op("Sub", dy, op("Mul", op("Exp", y), total))]


def _dropout(site: NodeLowering) -> Results:
    op, (dy, mask), one = site.op, site.inputs(2), site.number(1)
    ratio, training = optional_input(site.node, 2), optional_input(site.node, 3)
    if training is None:
        return [op("Identity", dy)]
    ratio = site.number(0.5) if ratio is None else op("Cast", ratio, to=int(site.dtype))
    share = op("Where", training, op("Sub", one, ratio), one)
    return [op("Where", mask, op("Div", dy, share), site.number(0))]


def _scale(site: NodeLowering) -> Results:
    op, (x, factor) = site.op, site.inputs(2)
    scalar = op("Cast", op("Reshape", factor, []), to=int(site.wide_dtype))
    scaled = op("Div" if get_int(site.node, "scale_down", 0) else "Mul", site.widened(x), scalar)
    return [site.narrowed(scaled)]


def _cross_entropy(site: NodeLowering) -> Results:
    op, node, (dy, log_probability, labels) = site.op, site.node, site.inputs(3)
    reduction = get_string(node, "reduction", "mean")
    if reduction not in ("mean", "sum", "none"):
        raise Refusal(f"its reduction is {reduction!r}")
    dtype, index = site.dtype, ir.DataType.INT64
    along_classes = op("Concat", [-1], op("Min", op.sizes(labels, 1), 1), axis=0)
    count = op("Gather", op("Shape", log_probability), 1)
    classes = op("Reshape", op("Range", 0, count, 1), along_classes)
    wanted = op("Unsqueeze", op("Cast", labels, to=int(index)), [1])
    one_hot = op("Cast", op("Equal", wanted, classes), to=int(dtype))

    ignored = op("Equal", classes, get_int(node, "ignore_index", -1))
    class_weights = op("Cast", op("Not", ignored), to=int(dtype))
    if (given := optional_input(node, 3)) is not None:
        class_weights = op("Mul", class_weights, op("Reshape", given, along_classes))
    weights = op("ReduceSum", op("Mul", one_hot, class_weights), [1])
    if reduction == "mean":
        total = op("ReduceSum", weights, keepdims=0)
        all_ignored = op("Equal", total, site.number(0))
        weights = op("Div", weights, op("Where", all_ignored, site.number(1), total))
    elif reduction == "none":
        dy = op("Unsqueeze", dy, [1])
    error = op("Sub", op("Exp", log_probability), one_hot)
    return [op("Mul", error, op("Mul", weights, dy))]


LOWERINGS: dict[str, Lowering] = {
    "DropoutGrad": _dropout,
    "GeluGrad": _gelu,
    "LeakyReluGrad": _leaky_relu,
    "LogSoftmaxGrad_13": _log_softmax,
    "QuickGeluGrad": _quick_gelu,
    "ReluGrad": _relu,
    "Scale": _scale,
    "SigmoidGrad": _sigmoid,
    "SoftmaxCrossEntropyLossGrad": _cross_entropy,
    "SoftmaxGrad_13": _softmax,
    "TanhGrad": _tanh,
}
