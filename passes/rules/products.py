"""Conv, and the Gemm or MatMul of a classifier."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.facts import Array, Facts
from ckconv_ort.passes.fusion import Product, match_product, per_channel
from ckconv_ort.passes.nodes import (
    Refusal,
    get_float,
    get_int,
    malformed,
    optional_input,
    required_input,
)
from ckconv_ort.passes.rewriter import Match, Rewriter
from ckconv_ort.passes.sizes import Shape, static
from ckconv_ort.passes.windows import conv_window
from ckconv_ort.problem import ConvProblem, Dims


def conv(node: ir.Node, rewriter: Rewriter) -> Match:
    facts = rewriter.facts
    x, w = required_input(node, 0), required_input(node, 1)
    if len(node.inputs) > 3 or len(node.outputs) != 1:
        raise malformed(node, f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    weight = _weight_shape(node, facts)
    if len(weight) < 3:
        raise malformed(node, f"its weight has rank {len(weight)}, not 3 or more")
    if len({facts.dtype(value) for value in filter(None, node.inputs)} - {None}) > 1:
        raise malformed(node, "its inputs differ in type")
    groups = get_int(node, "group", 1)
    if groups < 1 or weight[0] % groups:
        raise malformed(node, f"{groups} groups do not divide its {weight[0]} output channels")
    channels = weight[1] * groups
    shape = facts.shape(x) or facts.unknown(len(weight))
    if len(shape) != len(weight):
        raise malformed(node, f"its input has rank {len(shape)}, and its weight {len(weight)}")
    if isinstance(shape[1], int) and shape[1] != channels:
        raise malformed(node, f"its input has {shape[1]} channels, and its weight takes {channels}")
    bias = _conv_bias(node, facts, weight[0])
    window = conv_window(node, weight[2:], shape[2:])
    dtype = rewriter.compute_dtype(node.outputs[0])
    problem = ConvProblem(dtype, channels, weight[0], groups, window)
    shapes = (shape[0], channels, *shape[2:]), rewriter.shape(node.outputs[0])
    return match_product(Product([node], problem, x, *shapes, w, bias), rewriter)


def gemm(node: ir.Node, rewriter: Rewriter) -> Match:
    facts = rewriter.facts
    x, w = required_input(node, 0), required_input(node, 1)
    shape, weight = rewriter.shape(x), _weight_shape(node, facts)
    if len(shape) != 2 or len(weight) != 2:
        raise Refusal("it is not a product of two matrices")
    if get_int(node, "transA", 0):
        raise Refusal("its input is transposed")
    transposed, alpha = not get_int(node, "transB", 0), get_float(node, "alpha", 1.0)
    out_channels, channels = reversed(weight) if transposed else weight
    if isinstance(shape[1], int) and shape[1] != channels:
        raise malformed(node, f"its input has {shape[1]} columns, and its weight takes {channels}")
    if facts.tensor(w) is None and (transposed or alpha != 1):
        raise Refusal("its weight is not a constant, and needs transposing or scaling")
    output_shape = (shape[0], out_channels)
    problem = ConvProblem(rewriter.compute_dtype(x), channels, out_channels)
    bias = _gemm_bias(node, facts, output_shape, out_channels)
    scale = None if alpha == 1 else np.full(out_channels, alpha)
    product = Product([node], problem, x, shape, output_shape, w, bias, transposed, scale)
    return match_product(product, rewriter)


def _weight_shape(node: ir.Node, facts: Facts) -> Dims:
    producers = [value.producer() for value in filter(None, node.inputs)]
    if any(producer.op_type == "DequantizeLinear" for producer in filter(None, producers)):
        raise Refusal("it is quantized (QDQ), and stays whole for the runtime's integer kernels")
    if (shape := static(facts.shape(required_input(node, 1)))) is None:
        raise Refusal("the shape of its weight is not known before the run")
    if 0 in shape:
        raise Refusal("its weight is empty")
    return shape


def _conv_bias(node: ir.Node, facts: Facts, channels: int) -> Array | ir.Value:
    if (bias := optional_input(node, 2)) is None:
        return np.zeros(channels)
    if (shape := facts.shape(bias)) is not None:
        if len(shape) != 1:
            raise malformed(node, f"its bias has rank {len(shape)}, not 1")
        if static(shape) not in (None, (channels,)):
            raise malformed(node, f"its bias has {shape[0]} values for {channels} channels")
    constant = facts.constant(bias)
    return bias if constant is None else constant.astype(np.float64)


def _gemm_bias(node: ir.Node, facts: Facts, output_shape: Shape, channels: int) -> Array | ir.Value:
    beta = get_float(node, "beta", 1.0)
    if (bias := optional_input(node, 2)) is None or beta == 0:
        return np.zeros(channels)
    if (constant := facts.constant(bias)) is None:
        if beta == 1 and facts.shape(bias) == (channels,):
            return bias
    elif (row := per_channel(constant, output_shape)) is not None:
        return beta * row
    raise Refusal("its addend is not a plain bias, one value for each column")
