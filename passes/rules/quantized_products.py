"""Convolutions and matrix products whose two factors have 8 bits."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import FP8S, QUANTIZED, ConvProblem, DType, QuantizedConvProblem
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    is_exposed,
    malformed,
    optional_input,
    readers,
    required_input,
    standard_op,
)
from ckconv_ort.passes.analysis.quantization import (
    constant_parameters,
    dequantizer_of,
    tensor_parameters,
)
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.fusion.quantized_products import QuantizedProduct, Weights
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules import products

_INTEGER_WEIGHTS = ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4, ir.DataType.UINT4


def between_dequantizers(product: Product, rewriter: Rewriter) -> QuantizedProduct:
    """Refuses a product that has to be computed in floats."""
    facts, source = rewriter.facts, dequantizer_of(product.x)
    weights = dequantizer_of(product.weight)
    if source is None or weights is None or isinstance(product.bias, ir.Value):
        raise Refusal("a factor is not dequantized, or its bias is not constant")
    if is_exposed(product.x) or len(product.x.uses()) > 1:
        raise Refusal("its input is needed in floats")
    q, x = required_input(source, 0), tensor_parameters(source, facts)
    dtype = rewriter.stored_dtype(q, QUANTIZED)
    w_scale, w_zero = (_by_channel(each, product) for each in constant_parameters(weights, facts))
    if dtype in FP8S and (x.zero_point or w_zero.any()):
        raise Refusal("it has a zero point in fp8")
    factor = np.float32(1 if product.scale is None else product.scale[0])
    return QuantizedProduct(
        product,
        _problem(product.problem, dtype),
        q,
        x.zero_point,
        _weights(required_input(weights, 0), w_zero, dtype, product, facts),
        np.float32(x.scale) * w_scale * factor,
        absorbed=[source],
    )


def on_integers(node: ir.Node, rewriter: Rewriter) -> QuantizedProduct:
    """ConvInteger and MatMulInteger, with the Cast to fp32 that may follow."""
    facts, x, w = rewriter.facts, required_input(node, 0), required_input(node, 1)
    rewriter.stored_dtype(x, [DType.uint8])
    product = products.integer_product(node, rewriter)
    x_zero, w_zero = optional_input(node, 2), optional_input(node, 3)
    if x_zero is not None and set(rewriter.shape(x_zero)) - {1}:
        raise Refusal("it has a zero point for each row")
    known, zeros = (facts.constant(each) if each else np.zeros(()) for each in (x_zero, w_zero))
    if zeros is None:
        raise Refusal("the zero points of its weight are not known before the run")
    if zeros.size not in (1, channels := product.problem.out_channels):
        raise malformed(node, f"it has {zeros.size} zero points for {channels} channels")
    weights = _weights(w, np.resize(zeros, channels), DType.uint8, product, facts)
    y = node.outputs[0]
    match readers(y):
        case [cast] if _is_cast_to_fp32(cast, facts) and cast.graph is node.graph:
            product = product if is_exposed(y) else replace(product, nodes=[node, cast])
    zero_point = int(known.item()) if known is not None else required_input(node, 2)
    problem = _problem(product.problem, DType.uint8)
    return QuantizedProduct(product, problem, x, zero_point, weights, np.ones(channels, np.float32))


def _is_cast_to_fp32(node: ir.Node, facts: Facts) -> bool:
    return standard_op(node) == "Cast" and facts.dtype(node.outputs[0]) == ir.DataType.FLOAT


def _problem(problem: ConvProblem, dtype: DType) -> QuantizedConvProblem:
    return replace(QuantizedConvProblem(**vars(problem)), dtype=dtype, tf32=False)


def _by_channel(parameters: Array, product: Product) -> Array:
    """One for each channel of the result, from those that broadcast to the weight."""
    problem = product.problem
    shape = (1,) * (problem.window.rank + 2 - parameters.ndim) + parameters.shape
    if shape[int(bool(problem.transposition) or product.weight_is_transposed)] != parameters.size:
        raise Refusal("its weight has several scales for a channel of the result")
    return np.resize(parameters, problem.layer_channels[1])


def _weights(w: ir.Value, zeros: Array, x: DType, product: Product, facts: Facts) -> Weights:
    problem, dtype = product.problem, facts.dtype(w)
    if (data := facts.constant(w)) is None:
        raise Refusal("its weight is not known before the run")
    if dtype not in ([int(x)] if x in FP8S else _INTEGER_WEIGHTS):
        raise Refusal("the types of its factors do not go together")
    terms = data.size // problem.layer_channels[1]
    if x not in FP8S and terms * 255 * _farthest(data, zeros) >= 2**31:
        raise Refusal("its sums may overflow int32")
    data = np.moveaxis(data.T if product.weight_is_transposed else data, 1, -1)
    if x in FP8S:
        return Weights(np.ascontiguousarray(data), zeros)
    shift = 128 if dtype == ir.DataType.UINT8 else 0
    signed = np.ascontiguousarray(data.astype(np.int16) - shift, np.int8)
    return Weights(signed, (zeros.astype(np.int16) - shift).astype(np.int8), bool(shift))


def _farthest(weights: Array, zeros: Array) -> int:
    """The largest distance of a weight from a zero point."""
    return max(int(weights.max()) - int(zeros.min()), int(zeros.max()) - int(weights.min()))
