"""A convolution or matrix product, growing by the nodes that follow it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.facts import Array, Facts
from ckconv_ort.passes.nodes import (
    Refusal,
    get_float,
    get_int,
    label,
    malformed,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.rewriter import Match, Rewriter, channels_last
from ckconv_ort.passes.sizes import Shape
from ckconv_ort.passes.weights import prepare_weight, round_once
from ckconv_ort.problem import ConvProblem, DType, Epilogue


@dataclass
class Product:
    """clamp(scale * (x * weight) + bias + residual), with shapes in ONNX's layout."""

    nodes: list[ir.Node]
    problem: ConvProblem
    x: ir.Value
    input_shape: Shape
    output_shape: Shape
    weight: ir.Value
    bias: Array | ir.Value
    """A constant is held in float64."""
    weight_is_transposed: bool = False
    scale: Array | None = None
    residual: ir.Value | None = None
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def is_clamped(self) -> bool:
        return self.epilogue != Epilogue(self.epilogue.residual)


def per_channel(constant: Array, shape: Shape) -> Array | None:
    """One float64 for each channel, if `constant` broadcasts to `shape` along no other axis."""
    dims = (1,) * (len(shape) - constant.ndim) + constant.shape
    channels = shape[1]
    assert isinstance(channels, int)
    if len(dims) != len(shape) or dims[1] != constant.size or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.astype(np.float64).ravel(), channels)


def _fold_batch_norm(product: Product, node: ir.Node, facts: Facts) -> None:
    if get_int(node, "training_mode", 0) or any(value.name for value in node.outputs[1:]):
        raise Refusal("it is in training mode")
    if product.residual is not None or product.is_clamped:
        raise Refusal("it follows a residual or an activation")
    if facts.tensor(product.weight) is None or isinstance(product.bias, ir.Value):
        raise Refusal("the weights before it are computed or can be overridden")
    parameters = []
    for index in range(1, 5):
        if (parameter := facts.constant(required_input(node, index))) is None:
            raise Refusal("its parameters are computed or can be overridden")
        if parameter.shape != product.bias.shape:
            raise malformed(
                node, f"input {index} is {list(parameter.shape)} for {len(product.bias)} channels"
            )
        parameters.append(parameter.astype(np.float64))
    gain, shift, mean, variance = parameters
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + get_float(node, "epsilon", float(np.float32(1e-5))))
    if not np.isfinite(scale).all():
        raise Refusal("its scale is not finite")
    product.scale = scale if product.scale is None else product.scale * scale
    product.bias = (product.bias - mean) * scale + shift


def _fuse_add(product: Product, node: ir.Node, facts: Facts) -> None:
    if len(node.inputs) != 2:
        raise Refusal("it does not have two operands")
    if product.is_clamped:
        raise Refusal("it follows an activation")
    other = required_input(node, 1 if node.inputs[0] is product.output else 0)
    if (constant := facts.constant(other)) is not None:
        if (shift := per_channel(constant, product.output_shape)) is None:
            raise Refusal("its constant is not one value for each channel")
        if isinstance(product.bias, ir.Value):
            raise Refusal("the bias before it is computed or can be overridden")
        product.bias = product.bias + shift
    elif product.problem.window.rank == 0:
        raise Refusal("a matrix product takes no residual")
    elif product.residual is not None:
        raise Refusal("the convolution already has a residual")
    elif facts.shape(other) != product.output_shape:
        raise Refusal("its operands are not certain to have the same shape")
    else:
        product.residual = other
        product.epilogue = replace(product.epilogue, residual=True)


def _clamp(product: Product, low: float, high: float) -> None:
    """A clamp of a clamp is a clamp. Crossed bounds give the upper one, as in ONNX."""
    before = product.epilogue
    low, high = (min(max(bound, low), high) for bound in (before.clamp_min, before.clamp_max))
    product.epilogue = replace(before, clamp_min=low, clamp_max=high)


def _fuse_relu(product: Product, node: ir.Node, facts: Facts) -> None:
    _clamp(product, 0.0, np.inf)


def _fuse_clip(product: Product, node: ir.Node, facts: Facts) -> None:
    def bound(index: int, default: float) -> float:
        if (value := optional_input(node, index)) is None:
            return default
        if (constant := facts.constant(value)) is None:
            raise Refusal("its bounds are computed or can be overridden")
        if constant.size != 1 or np.isnan(constant).any():
            raise Refusal("a bound is not one number")
        return float(constant.ravel()[0])

    _clamp(product, bound(1, -np.inf), bound(2, np.inf))


# Each either takes the node into the product or, having changed nothing, raises a Refusal.
FUSIONS: dict[str, Callable[[Product, ir.Node, Facts], None]] = {
    "Add": _fuse_add,
    "BatchNormalization": _fold_batch_norm,
    "Clip": _fuse_clip,
    "Relu": _fuse_relu,
    "Sum": _fuse_add,
}


def match_product(product: Product, rewriter: Rewriter) -> Match:
    """Fuses all that it can, and prepares the weights: a refusal must come before any edit."""
    _fuse_followers(product, rewriter)
    head, problem = product.nodes[0], replace(product.problem, epilogue=product.epilogue)
    stored = rewriter.stored_dtype(head.outputs[0])
    weight = prepare_weight(
        head, product.weight, problem, rewriter, product.scale, product.weight_is_transposed
    )
    bias = product.bias
    if not isinstance(bias, ir.Value):
        bias = round_once(bias, DType.fp32, "bias")

    def emit() -> ir.Value:
        inputs = [rewriter.twin(product.x, product.input_shape, stored), weight()]
        if isinstance(bias, ir.Value):
            inputs.append(rewriter.in_fp32(bias, stored))
        else:
            inputs.append(rewriter.initializer(bias, f"{label(head)}.ck_bias"))
        if product.residual is not None:
            inputs.append(rewriter.twin(product.residual, product.output_shape, stored))
        return rewriter.add(problem, inputs, channels_last(product.output_shape), head)

    return Match.single(product.nodes, product.output_shape, emit)


def _fuse_followers(product: Product, rewriter: Rewriter) -> None:
    while uses := list(product.output.uses()):
        node = uses[0].node
        if len(uses) > 1 or product.output.is_graph_output():
            for use in uses:
                if standard_op(use.node) in FUSIONS:
                    rewriter.reasons[use.node] = f"{product.output.name!r} is read elsewhere too"
            return
        fuse = FUSIONS.get(standard_op(node))
        if fuse is None or node in rewriter.claimed or node.graph is not product.nodes[0].graph:
            return
        if not rewriter.accepts(node):
            return
        try:
            fuse(product, node, rewriter.facts)
        except Refusal as refusal:
            rewriter.reasons[node] = str(refusal)
            return
        product.nodes.append(node)
