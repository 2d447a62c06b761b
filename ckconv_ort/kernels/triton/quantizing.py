"""What a quantized product adds to the launches of a convolution."""

from dataclasses import replace
from typing import Any

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Tensor
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants, of_expression
from ckconv_ort.ops import FP8S, ConvProblem, DType, OperandKind, QuantizedConvProblem, Quantizing

# Of integers, which fp32 adds exactly up to 2^24.
_MOST_TERMS_IN_FP32 = 2**24 // 255**2


def of_quantization(problem: ConvProblem, target: Target) -> dict[str, Any]:
    if not isinstance(problem, QuantizedConvProblem):
        return {}
    gemm = Gemm(problem)
    is_short = problem.is_depthwise and gemm.taps * gemm.reduced_channels <= _MOST_TERMS_IN_FP32
    return {
        **of_epilogue(problem, target),
        "converts_fp8": target.converts_fp8,
        "factor_type": problem.dtype.name,
        "sums_integers": problem.dtype.accumulator is DType.int32 and not is_short,
        "has_zero_point": problem.has_zero_point,
        "has_weight_zero_points": problem.has_weight_zero_points,
        "result_type": problem.out_dtype.name,
        "operand_types": tuple(dtype.name for dtype in problem.operand_dtypes),
        "is_scalar": tuple(kind is OperandKind.scalar for kind in problem.epilogue.operands),
    }


def of_epilogue(problem: QuantizedConvProblem, target: Target) -> dict[str, Any]:
    """The expression, with further steps that take the arguments of a quantizing one.

    A `round_trip` dequantizes again. An `unsaturated` or `unrounded` one leaves that to the store.
    """
    steps, first = problem.epilogue.expression, 1 + len(problem.operand_dtypes)
    operators, arguments = map(list, of_expression(steps).values())
    for number, step in enumerate(steps):
        operator, (source, *parameters) = step.operator, step.arguments
        if isinstance(operator, Quantizing) and not operator.quantizes and source >= first:
            before, name = steps[source - first], operator.dtype.name
            if (before.operator.name, *before.arguments[1:]) == (f"quantize_{name}", *parameters):
                operators[number], arguments[number] = f"round_trip_{name}", before.arguments
    if problem.out_dtype is DType.uint8:
        operators[-1] = "unsaturated"
    elif problem.out_dtype is DType.fp8 and target.converts_fp8:
        operators[-1] = "unrounded"
    return {"operators": tuple(operators), "arguments": tuple(arguments)}


def factors_of(gemm: Gemm, constants: Constants) -> tuple[Tensor, ...]:
    """As source/zero_points.py lists them."""
    if not constants.factor_type:
        return gemm.factors
    sums = Tensor("packed", DType.int32, present=constants.filter_sums_at >= 0)
    x, w = gemm.factors
    if x.dtype in FP8S and not gemm.problem.is_depthwise:
        w = replace(w, dtype=DType.fp16)  # As its copy is.
    elif not gemm.problem.is_depthwise:
        x = replace(x, dtype=DType.int8)  # Even a cast would take its tiles through the registers.
    return x, w, *gemm.quantization[1:], sums, replace(sums, dtype=x.dtype)


def epilogue_of(gemm: Gemm) -> tuple[Tensor, ...]:
    """A quantized product has S in place of a residual."""
    if not isinstance(gemm.problem, QuantizedConvProblem):
        return gemm.epilogue
    bias, _, *others = gemm.epilogue
    return bias, gemm.quantization[0], *others


def has_weight_zero_points(problem: ConvProblem) -> bool:
    return isinstance(problem, QuantizedConvProblem) and problem.has_weight_zero_points


def multiplied_size(problem: ConvProblem) -> int:
    """Of an element that the matrix units take. Hopper's fp8 instructions drop bits of the sums."""
    return DType.fp16.size if problem.dtype in FP8S else problem.dtype.size


def least_depth(problem: ConvProblem) -> int:
    """Of a step of a matrix product."""
    return 32 if multiplied_size(problem) == 1 else 16
