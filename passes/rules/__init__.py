"""A rule checks one node, and returns a `Match` or raises a `Refusal`. It edits nothing itself."""

from collections.abc import Callable

import onnx_ir as ir

from ckconv_ort.passes.rewriter import Match, Rewriter
from ckconv_ort.passes.rules import flatten, gradients, pools, products

Rule = Callable[[ir.Node, Rewriter], Match]

# These are worth a change of layout, wherever they stand.
LEADERS: dict[str, Rule] = {
    "Conv": products.conv,
    "ConvGrad": gradients.conv_grad,
    "ConvTranspose": products.conv,
    "ConvTransposeGrad": gradients.conv_transpose_grad,
}

# These are tried only where one of our ops computes their first input.
FOLLOWERS: dict[str, Rule] = {
    "AveragePool": pools.windowed,
    "Flatten": flatten.flatten,
    "Gemm": products.gemm,
    "GlobalAveragePool": pools.global_average,
    "MatMul": products.gemm,
    "MaxPool": pools.windowed,
    "ReduceMean": pools.reduce_mean,
    "Reshape": flatten.reshape,
    "Squeeze": flatten.squeeze,
}
