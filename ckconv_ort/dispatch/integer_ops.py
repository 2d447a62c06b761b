"""The CPU has no 8-bit kernels of ours. This lets the runtime's integer ops take a convolution."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ckconv_ort.ops import FP8S, DType, QuantizedConvProblem, Quantizing, Workload
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from ckconv_ort.runtime.workbench import Array


def on_integer_ops(
    workload: Workload, inputs: Mapping[str, Array]
) -> tuple[Workload, Mapping[str, Array]]:
    """The same work. What those ops do not take is multiplied in fp32."""
    if not isinstance(problem := workload.problem, QuantizedConvProblem):
        return workload, inputs
    if problem.dtype in FP8S or problem.transposition or len(np.unique(inputs.get("wz", 0))) > 1:
        in_floats = replace(problem, fallback_product=FallbackProduct.floats)
        return replace(workload, problem=in_floats), inputs
    product = _product(problem, inputs)
    problem = replace(problem, fallback_product=product, fallback_unsigned=True)
    if problem.dtype is DType.int8:
        problem = replace(problem, dtype=DType.uint8, has_zero_point=True)
        signed = {"x": inputs["x"], "xz": inputs.get("xz", np.zeros(1, np.int8))}
        inputs = {**inputs, **{name: each.view(np.uint8) ^ 128 for name, each in signed.items()}}
    return replace(workload, problem=problem), inputs


def _product(problem: QuantizedConvProblem, inputs: Mapping[str, Array]) -> FallbackProduct:
    if problem.out_dtype is DType.int32:
        return FallbackProduct.sums
    operators = [step.operator for step in problem.epilogue.expression]
    if operators != [Quantizing.quantize_uint8] or not problem.window.rank:
        return FallbackProduct.integers
    with np.errstate(all="ignore"):
        bias = inputs["b"].astype(np.float64) / inputs["s"]
        is_whole = ((bias % 1 == 0) & (abs(bias) < 2**30)).all()
    return FallbackProduct.requantizing if is_whole else FallbackProduct.integers
