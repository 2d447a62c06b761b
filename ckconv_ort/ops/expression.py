"""Fused elementwise work: a short program over fp32 values, which each back end lowers.

It holds no constants. Those are operands, so layers that differ only in them share a kernel.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckconv_ort.ops.declaration import LARGEST, Attribute, require
from ckconv_ort.ops.dtypes import DType

MAX_STEPS = 32
MAX_OPERANDS = 16
_FIELDS_PER_STEP = 4
EXPRESSION = Attribute(
    "expression", int, (0, LARGEST), (_FIELDS_PER_STEP, _FIELDS_PER_STEP * MAX_STEPS), optional=True
)


class Operator(enum.IntEnum):
    """The values are stored in models. Each means what ONNX's op does, and NaN in gives NaN out."""

    neg = 1
    abs = 2
    sqrt = 3
    reciprocal = 4
    exp = 5
    log = 6
    erf = 7
    tanh = 8
    sigmoid = 9
    softplus = 10
    relu = 11
    hard_swish = 12
    gelu = 13
    gelu_tanh = 14

    add = 32
    sub = 33
    mul = 34
    div = 35
    min = 36
    max = 37
    prelu = 38  # x, slope
    elu = 39  # x, alpha

    hard_sigmoid = 64  # x, alpha, beta

    @property
    def arity(self) -> int:
        return 1 + self // 32


class Standalone(enum.IntEnum):
    """Further steps, which only `CkElementwise` takes. True is 1, and false is 0."""

    sin = 15
    cos = 16
    floor = 17
    ceil = 18
    round = 19  # Ties go to the even number.
    sign = 20

    pow = 40  # As C's.
    less = 41
    less_equal = 42
    equal = 43
    not_equal = 44  # The one comparison that holds for NaN.

    where = 65  # The second argument where the first is not 0, and else the third.

    @property
    def arity(self) -> int:
        return 1 + self // 32


class Quantizing(enum.IntEnum):
    """Further steps, for the quantized ops. Each means what ONNX's op does, and saturates.

    An 8-bit value is held as its number. A scale or a zero point is an operand of one element.
    """

    quantize_fp8 = 45  # x, scale
    quantize_fp8_fnuz = 46

    quantize_uint8 = 66  # x, scale, zero point. NaN gives the least number.
    quantize_int8 = 67
    dequantize_uint8 = 68  # q, scale, zero point
    dequantize_int8 = 69

    @property
    def arity(self) -> int:
        return 1 + self // 32

    @property
    def quantizes(self) -> bool:
        return self.name.startswith("quantize")

    @property
    def dtype(self) -> DType:
        """That of its 8-bit side."""
        return DType[self.name.partition("_")[2]]


class Reduction(enum.IntEnum):
    """Further steps, for an op that has rows. The mean of an empty row is 0."""

    row_sum = 24
    row_mean = 25
    row_max = 26
    row_min = 27
    row_prod = 28

    @property
    def arity(self) -> int:
        return 1


AnyOperator = Operator | Standalone | Quantizing | Reduction


@dataclass(frozen=True)
class Step:
    operator: AnyOperator
    arguments: tuple[int, ...]


# Values are numbered: first the operands, then one for each step. The last value is the result.
Expression = tuple[Step, ...]


def to_code(expression: Expression) -> tuple[int, ...]:
    """Four integers a step: the operator, then its arguments, filled up with zeros."""
    padded = ((int(step.operator), *step.arguments, 0, 0) for step in expression)
    return tuple(field for fields in padded for field in fields[:_FIELDS_PER_STEP])


def from_code(
    code: Sequence[int], operands: int, further: Iterable[AnyOperator] = ()
) -> Expression:
    """The inverse of `to_code`, for integers from a file. `further` are the op's own operators."""
    require(len(code) % _FIELDS_PER_STEP == 0, "four integers for each step of the expression")
    require(code or operands == 1, "an expression for its several operands")
    steps: list[Step] = []
    own = {int(operator): operator for operator in further}
    for start in range(0, len(code), _FIELDS_PER_STEP):
        operator = own.get(code[start]) or Operator(code[start])
        arguments = tuple(code[start + 1 : start + 1 + operator.arity])
        if not all(0 <= a < operands + len(steps) for a in arguments):
            raise ValueError(f"step {len(steps)} of the expression reads a value that it lacks")
        steps.append(Step(operator, arguments))
    return tuple(steps)
