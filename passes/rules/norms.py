"""Layer, instance, group and local response normalization, as nodes and as spelled out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import DType, GroupNormProblem, LayerNormProblem, LocalResponseNormProblem
from ckconv_ort.ops.declaration import LARGEST
from ckconv_ort.passes.analysis.attributes import get_float, get_int
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    is_exposed,
    is_used,
    label,
    optional_input,
    readers,
    required_input,
    sole_reader,
    standard_op,
)
from ckconv_ort.passes.analysis.sizes import Shape, stamped, static
from ckconv_ort.passes.fusion.formulas import in_fp32, per_channel
from ckconv_ort.passes.rewriting.matches import IMAGE_RANKS, Layout, Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of, image_shape
from ckconv_ort.passes.rules.reductions import reduced_axes

EPSILON = float(np.float32(1e-5))
NOT_A_NORM = "it is not a normalization"


@dataclass(frozen=True)
class _Norm:
    nodes: Sequence[ir.Node]
    x: ir.Value
    layout: Layout
    epsilon: float
    scale: Array | ir.Value
    bias: Array | ir.Value
    groups: int | None = None
    """None for a layer normalization."""
    axes: int = 1
    """How many of the last axes a layer normalization takes as one."""


def layer_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    x = required_input(node, 0)
    shape = rewriter.tensor_shape(x)
    if any(map(is_used, node.outputs[1:])):
        raise Refusal("its mean or deviation is used")
    if (sizes := static(shape[axis_of(get_int(node, "axis", -1), len(shape)) :])) is None:
        raise Refusal("the size that it normalizes over is not known before the run")

    def parameter(index: int) -> Array | ir.Value:
        if (value := optional_input(node, index)) is None:
            return np.zeros(math.prod(sizes))
        if (data := rewriter.facts.constant(value)) is None:
            return _vector(value, sizes, rewriter)
        try:
            return np.broadcast_to(data, (1,) * (len(shape) - len(sizes)) + sizes).ravel()
        except ValueError:
            raise Refusal("its scale or bias varies along other axes") from None

    required_input(node, 1)
    epsilon = get_float(node, "epsilon", EPSILON)
    norm = _Norm([node], x, Layout.same, epsilon, parameter(1), parameter(2), axes=len(sizes))
    return _match(norm, rewriter)


def group_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """GroupNormalization and InstanceNormalization."""
    x = required_input(node, 0)
    channels = image_shape(x, rewriter)[1]
    groups = get_int(node, "num_groups", channels)
    return _match(_grouped([node], node, x, groups, rewriter), rewriter)


def local_response_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """Only those that ONNX Runtime can run, as the CPU leaves ours to it."""
    x, size = required_input(node, 0), get_int(node, "size", 0)
    shape = image_shape(x, rewriter)[0]
    alpha, beta = get_float(node, "alpha", float(np.float32(1e-4))), get_float(node, "beta", 0.75)
    bias = get_float(node, "bias", 1)
    if len(shape) != 4 or not 0 < size <= LARGEST or size % 2 == 0:
        raise Refusal("it needs an input of rank 4 and an odd size")
    if not (alpha > 0 and beta > 0 and bias >= 0 and math.isfinite(alpha + beta + bias)):
        raise Refusal("it needs a positive alpha and beta, and a bias of 0 or more")

    def emit(layout: Layout) -> ir.Value:
        dtype, whole = rewriter.working_dtype(x, node.outputs[0]), layout.arrange(shape)
        problem = LocalResponseNormProblem(dtype, stamped(whole), size, alpha, beta, bias)
        return rewriter.add(problem, [rewriter.fetch(x, layout, dtype)], whole, node)

    return Match.unary([node], x, shape, Layout.channels_last, emit)


def spelled_group_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """Reshape to [N, groups, the rest], InstanceNormalization, and Reshape back."""
    x, inner = required_input(node, 0), sole_reader(node.outputs[0], "InstanceNormalization")
    back = sole_reader(inner.outputs[0], "Reshape")
    shape, parted = image_shape(x, rewriter)[0], rewriter.tensor_shape(node.outputs[0], 3)
    groups = parted[1]
    returns = parted[0] == shape[0] and rewriter.shape(back.outputs[0]) == shape
    if not returns or not isinstance(groups, int):
        raise Refusal(NOT_A_NORM)
    norm = _grouped([node, inner, back], inner, x, groups, rewriter)
    return _match(_with_affine(norm, 1, rewriter), rewriter)


def spelled_layer_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """(x - mean) / sqrt(mean((x - mean)^2) + epsilon), over the last axis or the channels."""
    x, mean = required_input(node, 0), node.outputs[0]
    shape = rewriter.tensor_shape(x)
    rank = len(shape)
    if len(axes := reduced_axes(node, rank, rewriter)) != 1:
        raise Refusal(NOT_A_NORM)
    (axis,) = axes
    is_last, channels = axis == rank - 1, shape[axis]
    has_layout = is_last or (axis == 1 and rank in IMAGE_RANKS)
    if not has_layout or not isinstance(channels, int):
        raise Refusal(NOT_A_NORM)
    # Some exporters subtract the mean twice: for the variance, and for the result.
    subtractions = [n for n in readers(mean) if _is(n, "Sub") and tuple(n.inputs) == (x, mean)]
    centred = [subtraction.outputs[0] for subtraction in subtractions]
    squarings = [n for value in centred for n in readers(value) if squares(n, value, rewriter)]
    if len(squarings) != 1:
        raise Refusal(NOT_A_NORM)
    variance = sole_reader(squarings[0].outputs[0], "ReduceMean")
    addition = sole_reader(variance.outputs[0], "Add")
    root = sole_reader(addition.outputs[0], "Sqrt")
    division = sole_reader(root.outputs[0], "Div")
    epsilon = _other_constant(addition, variance.outputs[0], rewriter)
    nodes = [node, *subtractions, squarings[0], variance, addition, root, division]
    inside = [value for each in nodes[:-1] for value in each.outputs]
    if (
        epsilon is None
        or epsilon.size != 1
        or not all(get_int(each, "keepdims", 1) for each in (node, variance))
        or reduced_axes(variance, rank, rewriter) != axes
        or division.inputs[0] not in centred
        or division.outputs[0] in rewriter.ahead_of_steps  # The kernel takes a reciprocal.
        or rewriter.shape(division.outputs[0]) != shape
        or any(each.graph is not node.graph for each in nodes)
        or any(is_exposed(v) or not set(readers(v)) <= set(nodes) for v in inside)
    ):
        raise Refusal(NOT_A_NORM)
    layout = Layout.same if is_last else Layout.channels_last
    norm = _Norm(nodes, x, layout, float(epsilon.item()), np.ones(channels), np.zeros(channels))
    return _match(_with_affine(norm, axis, rewriter), rewriter)


def _is(node: ir.Node, op_type: str) -> bool:
    return standard_op(node) == op_type and len(node.inputs) == 2 and len(node.outputs) == 1


def squares(node: ir.Node, value: ir.Value, rewriter: Rewriter) -> bool:
    if _is(node, "Pow") and node.inputs[0] is value:
        exponent = _other_constant(node, value, rewriter)
        return exponent is not None and exponent.size == 1 and exponent.item() == 2
    return _is(node, "Mul") and tuple(node.inputs) == (value, value)


def _other_constant(node: ir.Node, value: ir.Value, rewriter: Rewriter) -> Array | None:
    return rewriter.facts.constant(required_input(node, 1 if node.inputs[0] is value else 0))


def _vector(value: ir.Value, sizes: Shape, rewriter: Rewriter) -> ir.Value:
    if len(sizes) != 1 or rewriter.facts.shape(value) != sizes:
        raise Refusal("its scale or bias is computed, and not one value for each channel")
    rewriter.stored_dtype(value)
    return value


def _grouped(
    nodes: list[ir.Node], node: ir.Node, x: ir.Value, groups: int, rewriter: Rewriter
) -> _Norm:
    """The scale and the bias may have one value for each group, as they do up to opset 20."""
    channels = image_shape(x, rewriter)[1]
    if groups < 1 or channels % groups:
        raise Refusal(f"{groups} groups do not divide its {channels} channels")

    def parameter(index: int) -> Array | ir.Value:
        value = required_input(node, index)
        if (data := rewriter.facts.constant(value)) is None:
            return _vector(value, (channels,), rewriter)
        if data.shape not in ((groups,), (channels,)):
            raise Refusal("its scale or bias fits neither its groups nor its channels")
        return np.repeat(data, channels // data.size)

    epsilon = get_float(node, "epsilon", EPSILON)
    return _Norm(nodes, x, Layout.channels_last, epsilon, parameter(1), parameter(2), groups)


def _with_affine(norm: _Norm, axis: int, rewriter: Rewriter) -> _Norm:
    """Takes in the Mul and the Add of constants that follow."""
    for op_type in ("Mul", "Add"):
        value, scale, bias = norm.nodes[-1].outputs[0], norm.scale, norm.bias
        try:
            node = sole_reader(value, op_type)
        except Refusal:
            continue
        data = _other_constant(node, value, rewriter)
        row = None if data is None else per_channel(data, rewriter.shape(norm.x), axis)
        if row is None or isinstance(scale, ir.Value) or isinstance(bias, ir.Value):
            break
        if not np.isfinite(row).all() or value in rewriter.ahead_of_steps:
            break
        scale, bias = (scale * row, bias * row) if op_type == "Mul" else (scale, bias + row)
        norm = replace(norm, nodes=[*norm.nodes, node], scale=scale, bias=bias)
    return norm


def _match(norm: _Norm, rewriter: Rewriter) -> Match:
    x, head, shape = norm.x, norm.nodes[0], rewriter.shape(norm.x)
    if not 0 <= norm.epsilon < math.inf:
        raise Refusal(f"its epsilon is {norm.epsilon}")

    def parameter(data: Array | ir.Value) -> ir.Value:
        if isinstance(data, ir.Value):
            return rewriter.fetch(data, Layout.same, DType.fp32)
        return rewriter.initializer(in_fp32(data), f"{label(head)}.affine")

    def emit(layout: Layout) -> ir.Value:
        dtype, whole = rewriter.working_dtype(x, norm.nodes[-1].outputs[0]), layout.arrange(shape)
        rows = (*whole[: -norm.axes], math.prod(stamped(whole)[-norm.axes :]))
        problem: LayerNormProblem | GroupNormProblem
        if norm.groups is None:
            problem = LayerNormProblem(dtype, stamped(rows), norm.epsilon)
        else:
            problem = GroupNormProblem(dtype, stamped(rows), norm.groups, norm.epsilon)
        name = f"{label(head)}.reshape"
        tensor = rewriter.reshape(rewriter.fetch(x, layout, dtype), whole, rows, dtype, name)
        inputs = [tensor, parameter(norm.scale), parameter(norm.bias)]
        return rewriter.reshape(rewriter.add(problem, inputs, rows, head), rows, whole, dtype, name)

    return Match.unary(norm.nodes, x, shape, norm.layout, emit)
