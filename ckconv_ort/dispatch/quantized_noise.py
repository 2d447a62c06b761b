"""Inputs for an 8-bit convolution on which a wrong kernel shows, and a right one cannot seem wrong.

fp32 holds their sums exactly and the scales are powers of two, so the order of adding never counts.
"""

import math
from collections.abc import Mapping

import numpy as np

from ckconv_ort.ops import FP8S, DType, OperandKind, Operator, QuantizedConvProblem, Quantizing
from ckconv_ort.runtime.workbench import Array

NEED_POSITIVE = {Operator.sqrt, Operator.log, Operator.reciprocal, Operator.div}
# The deviation of random bytes, and the most for their sums. fp32 holds 16 times that exactly.
_BYTE_SPREAD, _WIDEST_SUMS = 74, 1 << 20
_RANGES = {DType.uint8: (0, 255), DType.int8: (-128, 127)}


def numbers_for(
    problem: QuantizedConvProblem, counts: Mapping[str, int], generator: np.random.Generator
) -> dict[str, Array]:
    """So many for each input. They scale the sums to about one."""
    scalars = {n for n, k in enumerate(problem.epilogue.operands, 1) if k is OperandKind.scalar}
    steps = (step for step in problem.epilogue.expression if step.arguments[-1] not in scalars)
    positive = any(step.operator in NEED_POSITIVE for step in steps)

    def between(name: str, low: int, high: int) -> Array:
        return generator.integers(low, high, counts[name], endpoint=True)

    def noise(name: str, dtype: DType) -> Array:
        if dtype in _RANGES:
            return between(name, *_RANGES[dtype])
        return between(name, 8 if positive and name.startswith("e") else -28, 28) / 16

    types = (DType(int(operand.type)) for operand in problem.inputs)
    numbers = {name: noise(name, dtype) for name, dtype in zip(counts, types, strict=True)}
    spread = math.sqrt(problem.layer_channels[0] // problem.groups * problem.window.taps)
    if problem.dtype not in FP8S:
        spread *= _BYTE_SPREAD * (1 if problem.dtype is DType.int8 or problem.has_zero_point else 2)
        largest = max(min(int(_WIDEST_SUMS / spread * math.sqrt(3)), 127), 1)
        numbers["w"] = between("w", -largest, largest)
        spread *= largest / math.sqrt(3)
    # Zero points far from the middle would add to all sums alike, and saturate them.
    if problem.has_zero_point:
        numbers["xz"][:] = 119 if problem.dtype is DType.uint8 else -9
    if problem.has_weight_zero_points:
        numbers["wz"] = between("wz", -2, 2)
    numbers["s"] = between("s", 1, 2) / 2 ** (1 + round(math.log2(spread)) + 2 * positive)
    numbers["b"] = numbers["b"] / 4 + 2 * positive
    if problem.out_dtype is DType.int32:
        numbers["s"][:], numbers["b"][:] = 1, 0
    for number, value in _scalars(problem, scalars, positive).items():
        numbers[f"e{number - 1}"][:] = value
    return numbers


def _scalars(problem: QuantizedConvProblem, scalars: set[int], positive: bool) -> dict[int, float]:
    """Each suits its use. Neighbours differ, so that a kernel which mixes two up is wrong."""
    values = {number: 0.25 + number % 4 / 8 for number in scalars}
    for step in problem.epilogue.expression:
        if isinstance(operator := step.operator, Quantizing):
            scale, *zero_point = step.arguments[1:]
            values[scale] = (1 if operator.dtype in FP8S else 1 / 32) * (1 + scale // 2 % 2)
            for each in zero_point:
                values[each] = _RANGES[operator.dtype][0] + (0 if positive else 112 + each)
        elif operator in (Operator.min, Operator.max):
            bound = 2.5 if operator is Operator.min else 0.25 if positive else -0.75
            values |= dict.fromkeys(scalars.intersection(step.arguments), bound)
    return values
