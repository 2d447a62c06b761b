"""The expressions that quantize and dequantize, and the op that evaluates one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ckconv_ort.ops.bodies import Argument, Value, node, wide
from ckconv_ort.ops.declaration import Attribute, ManyInputsProblem, Op, require
from ckconv_ort.ops.dtypes import FLOATS, FP8S, QUANTIZED, DType
from ckconv_ort.ops.elementwise import SPELLINGS, ElementwiseProblem, Spellings
from ckconv_ort.ops.expression import (
    EXPRESSION,
    MAX_OPERANDS,
    Expression,
    Operator,
    Quantizing,
    Standalone,
    from_code,
)

# The runtime has 8-bit kernels for these, which it takes only for the bare op.
_SPELLINGS: Spellings = {
    **SPELLINGS,
    Operator.sigmoid: lambda x: node("Sigmoid", x),
    Operator.relu: lambda x: node("Relu", x),
}


def check_quantizing(expression: Expression, is_scalar: Sequence[bool], result: DType) -> None:
    """`is_scalar` says of each operand whether it is one number in fp32."""
    scalars = {index for index, is_one in enumerate(is_scalar) if is_one}
    for step in expression:
        if isinstance(step.operator, Quantizing):
            require(scalars >= {*step.arguments[1:]}, "scales and zero points of one element")
    if result in QUANTIZED:
        last = Quantizing[f"quantize_{result.name}"]
        require(expression and expression[-1].operator is last, f"{last.name} as its last step")


def scalar(x: Argument, dtype: DType = DType.fp32) -> Value:
    """The runtime's integer kernels take a parameter only with no axis."""
    return node("Cast", node("Squeeze", x), to=int(dtype))


def evaluate_quantizing(
    expression: Expression, operands: Sequence[Argument], first_step: Value | None = None
) -> Argument:
    """In the form from which the runtime makes its integer kernels. 8-bit values keep their type.

    `first_step` is the value of that step, if it has been computed otherwise.
    """
    values: list[Argument] = [*operands, *filter(None, [first_step])]
    # The runtime drops a Relu ahead of any QuantizeLinear to fp8.
    has_fp8 = any(
        isinstance(s.operator, Quantizing) and s.operator.dtype in FP8S for s in expression
    )
    spellings = SPELLINGS if has_fp8 else _SPELLINGS
    for step in expression[first_step is not None :]:
        x, *others = (values[index] for index in step.arguments)
        if not isinstance(operator := step.operator, Quantizing):
            values.append(spellings[operator](wide(x), *map(wide, others)))
            continue
        zero_point = 0.0 if operator.dtype in FP8S else others[1]
        parameters = scalar(others[0]), scalar(zero_point, operator.dtype)
        if operator.quantizes:
            values.append(node("QuantizeLinear", wide(x), *parameters))
        else:
            stored = node("Cast", x, to=int(operator.dtype))
            values.append(node("DequantizeLinear", stored, *parameters))
    return values[-1]


@dataclass(frozen=True)
class QuantizedElementwiseProblem(ElementwiseProblem):
    _in_dtypes = *FLOATS, *QUANTIZED, DType.boolean
    ops = (
        Op(
            "CkQuantizedElementwise",
            "As `CkElementwise`, with steps that [quantize and dequantize](#quantized-ops)",
            (
                Attribute("in_dtypes", DType, length=(1, MAX_OPERANDS), dtypes=_in_dtypes),
                *ManyInputsProblem.shape_attributes(1, MAX_OPERANDS),
                EXPRESSION,
            ),
            inputs=(),
            aliases=128,
            dtypes=(*FLOATS, *QUANTIZED),
            has_cpu_kernel=False,
        ),
    )

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        code, operands = values.get("expression", ()), len(values["in_dtypes"])
        values["expression"] = from_code(code, operands, (*Standalone, *Quantizing))
        return super(ElementwiseProblem, cls).from_attributes(op, values)

    def check(self) -> None:
        super().check()
        operands = zip(self.in_dtypes, self.shapes, strict=True)
        is_scalar = [dtype is DType.fp32 and set(shape) == {1} for dtype, shape in operands]
        check_quantizing(self.expression, is_scalar, self.dtype)

    def fallback(self, opset: int) -> list[Value]:
        result = evaluate_quantizing(self.expression, [operand.name for operand in self.inputs])
        return [node("Cast", result, to="@dtype")]
