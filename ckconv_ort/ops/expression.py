"""Fused elementwise work: a short program over fp32 values, which each back end lowers.

It holds no constants. Those are operands, so layers that differ only in them share a kernel.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

MAX_STEPS = 32
MAX_OPERANDS = 16
_FIELDS_PER_STEP = 4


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


@dataclass(frozen=True)
class Step:
    operator: Operator
    arguments: tuple[int, ...]


# Values are numbered: first the operands, then one for each step. The last value is the result.
Expression = tuple[Step, ...]


def to_code(expression: Expression) -> tuple[int, ...]:
    """Four integers a step: the operator, then its arguments, filled up with zeros."""
    padded = ((int(step.operator), *step.arguments, 0, 0) for step in expression)
    return tuple(field for fields in padded for field in fields[:_FIELDS_PER_STEP])


def from_code(code: Sequence[int], operands: int) -> Expression:
    """The inverse of `to_code`, for integers from a file."""
    if len(code) % _FIELDS_PER_STEP or len(code) > MAX_STEPS * _FIELDS_PER_STEP:
        raise ValueError(f"an expression has four integers for each of up to {MAX_STEPS} steps")
    if not 1 <= operands <= MAX_OPERANDS:
        raise ValueError(f"an expression has 1 to {MAX_OPERANDS} operands, not {operands}")
    steps: list[Step] = []
    for start in range(0, len(code), _FIELDS_PER_STEP):
        operator = Operator(code[start])
        arguments = tuple(code[start + 1 : start + 1 + operator.arity])
        if not all(type(a) is int and 0 <= a < operands + len(steps) for a in arguments):
            raise ValueError(f"step {len(steps)} of the expression reads a value that it lacks")
        steps.append(Step(operator, arguments))
    return tuple(steps)
