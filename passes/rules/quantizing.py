"""QuantizeLinear and DequantizeLinear, as terms."""

import contextlib

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import FLOATS, FP8S, QUANTIZED, DType
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import Refusal, optional_input, required_input
from ckconv_ort.passes.analysis.quantization import constant_parameters
from ckconv_ort.passes.analysis.sizes import Shape
from ckconv_ort.passes.fusion.algebra import Algebra
from ckconv_ort.passes.fusion.formulas import Formula
from ckconv_ort.passes.fusion.terms import Constant, Read, Term, constant, scalar
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# Blocks of scales are spread over the whole tensor, and stored.
_MOST_PARAMETERS = 1 << 16


def quantize(node: ir.Node, rewriter: Rewriter) -> Formula:
    x, shape = _input(node, FLOATS, rewriter)
    dtype, op = rewriter.stored_dtype(node.outputs[0], QUANTIZED), Algebra(DType.fp32)
    scale, zero_point = _parameters(node, len(shape), rewriter)
    if dtype in FP8S and (scalar(zero_point) != 0 or not get_int(node, "saturate", 1)):
        raise Refusal("it has a zero point in fp8, or does not saturate")
    computed = [each.value for each in (scale, zero_point) if isinstance(each, Read)]
    if len(computed) == 2 and all(set(rewriter.shape(each)) <= {1} for each in computed):
        scale, zero_point = (Read(each, in_fp32=True) for each in computed)
    elif not _is_plain(scale, zero_point):
        x, scale = op("div", x, scale), constant(1)
        if dtype not in FP8S:
            x, zero_point = op("add", op("round", x), zero_point), constant(0)
    term = op(f"quantize_{dtype.name}", x, scale, *[zero_point] * (dtype not in FP8S))
    return Formula([node], term, shape, dtype, rewriter)


def dequantize(node: ir.Node, rewriter: Rewriter) -> Formula:
    q, shape = _input(node, QUANTIZED, rewriter)
    dtype = rewriter.stored_dtype(required_input(node, 0), QUANTIZED)
    scale, zero_point = _parameters(node, len(shape), rewriter)
    op = Algebra(stored := rewriter.stored_dtype(node.outputs[0]))
    if dtype not in FP8S and _is_plain(scale, zero_point):
        term = op(f"dequantize_{dtype.name}", q, scale, zero_point)
    else:
        term = op("mul", q if scalar(zero_point) == 0 else op("sub", q, zero_point), scale)
    return Formula([node], term, shape, stored, rewriter)


def _input(node: ir.Node, dtypes: tuple[DType, ...], rewriter: Rewriter) -> tuple[Term, Shape]:
    x = required_input(node, 0)
    if rewriter.facts.tensor(x) is not None:
        raise Refusal("its input is constant")
    return Read(x), rewriter.tensor_shape(x, among=dtypes)


def _is_plain(scale: Term, zero_point: Term) -> bool:
    """Whether the operators take them. A kernel may multiply by the reciprocal of the scale."""
    return scalar(zero_point) is not None and 2**-120 < (scalar(scale) or 0) < 2**120


def _parameters(node: ir.Node, rank: int, rewriter: Rewriter) -> tuple[Term, Term]:
    with contextlib.suppress(Refusal):
        scale, zero_point = constant_parameters(node, rewriter.facts)
        if scale.size <= _MOST_PARAMETERS:
            return Constant(scale), Constant(zero_point if zero_point.any() else np.zeros(()))
    if get_int(node, "block_size", 0):
        raise Refusal("it has a scale for each block")

    def parameter(value: ir.Value | None) -> Term:
        if value is None:
            return constant(0)
        shape = rewriter.tensor_shape(value, 0, FLOATS + QUANTIZED)
        is_single, axis = set(shape) <= {1}, get_int(node, "axis", 1) % rank
        if is_single and (data := rewriter.facts.constant(value)) is not None:
            return Constant(data.astype(np.float32).reshape(()))
        if not is_single and axis not in (1, rank - 1):
            raise Refusal("its scales are not known before the run, and lie along an inner axis")
        return Read(value, is_per_channel=not is_single and axis != rank - 1)

    return parameter(required_input(node, 1)), parameter(optional_input(node, 2))
