"""Finds the products of an fp16 model whose input or result may well lie outside fp16's range.

A value has the *degree* d if it grows as the d-th power of the activations that it is made of.
"""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import optional_input, standard_op

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Trained weights and statistics bring a value back to an ordinary size.
_ORDINARY = (*_PRODUCTS, "BatchNormalization", "If", "Loop", "Scan")
_BOUNDED = {
    *("Atan", "Cos", "Erf", "HardSigmoid", "Log", "LogSoftmax", "Sigmoid", "Sign", "Sin"),
    *("Softmax", "Softsign", "Tanh"),
}
_POWERS = {"Exp": math.inf, "Reciprocal": -1, "ReduceSumSquare": 2, "Sqrt": 1 / 2}
# These keep an input of 2^-4 to 2^10 among fp16's normal numbers.
_LEAST_GAIN, _MOST_GAIN = 2**-10, 2**6


def gain_of(weight: ir.Value, channels: int, facts: Facts) -> float:
    """About how much larger a product's result is than its input. 1 if that is not known."""
    if (data := facts.constant(weight)) is None:
        return 1.0
    return math.sqrt(np.einsum("i,i", data.ravel(), data.ravel(), dtype=np.float64) / channels)


def wide_products(nodes: Iterable[ir.Node], facts: Facts) -> set[ir.Node]:
    """Those of the sorted nodes that have an extreme gain, or read a degree above 1."""
    degrees: dict[ir.Value, float] = {}
    found = set()

    def degree(value: ir.Value | None) -> float:
        dtype = value and facts.dtype(value)
        if value is None or facts.tensor(value) is not None or (dtype and dtype.is_integer()):
            return 0
        return degrees.get(value, 1) if dtype != ir.DataType.BOOL else 0

    for node in nodes:
        x, inputs = optional_input(node, 0), [*map(degree, node.inputs), 0, 0]
        result = _result(node, inputs, facts)
        if standard_op(node) in _PRODUCTS and x and facts.dtype(x) == ir.DataType.FLOAT16:
            if _has_extreme_gain(node, facts):
                result = 2  # It is as far from an ordinary size as a square.
            if max(inputs[0], result) > 1:
                found.add(node)
        degrees |= dict.fromkeys(node.outputs, result)
    return found


def _has_extreme_gain(node: ir.Node, facts: Facts) -> bool:
    weight, shape = optional_input(node, 1), node.outputs and facts.shape(node.outputs[0])
    channels = shape[1 if "Conv" in node.op_type else -1] if shape else 0
    if not (weight and channels and isinstance(channels, int)):
        return False
    gain = gain_of(weight, channels, facts)
    return 0 < gain < _LEAST_GAIN or gain > _MOST_GAIN


def _result(node: ir.Node, inputs: list[float], facts: Facts) -> float:
    first, second, op_type = inputs[0], inputs[1], standard_op(node)
    match op_type:
        case "Mul":
            return first + second
        case "Div":
            return 0 if first == second else first - second
        case "Pow" if (other := node.inputs[1]) and (data := facts.constant(other)) is not None:
            return first and first * float(data.max(initial=0))
        case "Pow":
            return math.inf
        case "Clip" if all(optional_input(node, bound) for bound in (1, 2)):
            return 0
        case "Min":
            return min(inputs[: len(node.inputs)])
        case _ if op_type in _POWERS:
            return first and first * _POWERS[op_type]
        case _ if op_type in _ORDINARY:
            return 1
        case _ if op_type in _BOUNDED or op_type.endswith("Normalization"):
            return 0
    return max(inputs)
