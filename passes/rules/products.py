"""Conv, ConvTranspose, and Gemm or MatMul with a weight."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import QUANTIZED, ConvProblem, DType
from ckconv_ort.passes.analysis.attributes import get_float, get_int
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import Refusal, malformed, optional_input, required_input
from ckconv_ort.passes.analysis.sizes import Shape, static
from ckconv_ort.passes.analysis.windows import conv_window, transposed_window
from ckconv_ort.passes.fusion.exactness import is_power_of_two
from ckconv_ort.passes.fusion.formulas import per_channel
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import grouped_problem, input_shape, read_weight, weight_shape


def conv(node: ir.Node, rewriter: Rewriter) -> Product:
    """Conv and ConvTranspose."""
    facts = rewriter.facts
    x, w = required_input(node, 0), required_input(node, 1)
    if len(node.inputs) > 3 or len(node.outputs) != 1:
        raise malformed(node, f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    problem, filter_ = read_weight(node, w, rewriter)
    if node.op_type == "Conv":
        shape = input_shape(node, x, problem.in_channels, len(filter_), facts)
        bias = _conv_bias(node, facts, problem.out_channels)
        problem = replace(problem, window=conv_window(node, filter_, shape[2:]))
    else:
        shape = input_shape(node, x, problem.out_channels, len(filter_), facts)
        bias = _conv_bias(node, facts, problem.in_channels)
        window, sizing = transposed_window(node, filter_, shape[2:])
        problem = replace(problem, window=window, direction="backward_data", transposition=sizing)
    output_shape = rewriter.shape(node.outputs[0])
    return Product([node], problem, x, shape, output_shape, w, bias)


def has_weight(node: ir.Node, facts: Facts) -> bool:
    """Whether a Gemm or MatMul multiplies rows by a constant matrix, or one that lies as ours."""
    x, w = required_input(node, 0), required_input(node, 1)
    has_rows = len(facts.shape(x) or ()) != 1 and not get_int(node, "transA", 0)
    if not has_rows or facts.tensor(x) is not None or len(static(facts.shape(w)) or ()) != 2:
        return False
    lies_as_ours = get_int(node, "transB", 0) and get_float(node, "alpha", 1.0) == 1
    bias = optional_input(node, 2)
    is_row = bias is None or facts.tensor(bias) is not None or len(facts.shape(bias) or ()) == 1
    return facts.tensor(w) is not None or bool(lies_as_ours and is_row)


def gemm(node: ir.Node, rewriter: Rewriter) -> Product:
    facts = rewriter.facts
    x, w = required_input(node, 0), required_input(node, 1)
    shape, weight = rewriter.tensor_shape(x, least_rank=2), weight_shape(w, facts)
    if facts.dtype(w) not in (None, facts.dtype(x)):
        raise malformed(node, "its inputs differ in type")
    transposed, alpha = not get_int(node, "transB", 0), get_float(node, "alpha", 1.0)
    out_channels, channels = reversed(weight) if transposed else weight
    if isinstance(shape[-1], int) and shape[-1] != channels:
        raise malformed(node, f"its input has {shape[-1]} columns, and its weight takes {channels}")
    if node.outputs[0] in rewriter.ahead_of_steps and not is_power_of_two(np.array(alpha)):
        raise Refusal("its alpha would be rounded into the weights, ahead of a step function")
    output_shape = (*shape[:-1], out_channels)
    dtype = rewriter.compute_dtype(node.outputs[0])
    problem = ConvProblem(dtype, channels, out_channels, tf32=rewriter.types.uses_tf32(node))
    bias = _gemm_bias(node, facts, output_shape, out_channels)
    scale = None if alpha == 1 else np.full(out_channels, alpha)
    return Product([node], problem, x, shape, output_shape, w, bias, transposed, scale)


def integer_product(node: ir.Node, rewriter: Rewriter) -> Product:
    """The geometry of a ConvInteger or a MatMulInteger."""
    facts, x, w = rewriter.facts, required_input(node, 0), required_input(node, 1)
    weight = weight_shape(w, facts)
    if node.op_type == "ConvInteger":
        problem = grouped_problem(node, weight, DType.fp32)
        shape = input_shape(node, x, problem.in_channels, len(weight) - 2, facts)
        problem = replace(problem, window=conv_window(node, weight[2:], shape[2:]))
    elif len(weight) == 2:
        problem = ConvProblem(DType.fp32, weight[0], weight[1])
        shape = rewriter.tensor_shape(x, 2, QUANTIZED)
    else:
        raise Refusal("its weight is no matrix")
    result, bias = rewriter.shape(node.outputs[0]), np.zeros(problem.out_channels)
    return Product([node], problem, x, shape, result, w, bias, len(weight) == 2)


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
    elif (row := per_channel(constant, output_shape, -1)) is not None:
        return beta * row
    raise Refusal("its addend is not a plain bias, one value for each column")
