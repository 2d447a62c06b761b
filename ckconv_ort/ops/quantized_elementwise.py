"""The op that evaluates an expression which quantizes or dequantizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ckconv_ort.ops.bodies import Value, node
from ckconv_ort.ops.declaration import Attribute, Dims, ManyInputsProblem, Op, require
from ckconv_ort.ops.dtypes import FLOATS, QUANTIZED, DType
from ckconv_ort.ops.elementwise import ElementwiseProblem
from ckconv_ort.ops.expression import (
    EXPRESSION,
    MAX_OPERANDS,
    Expression,
    Quantizing,
    Standalone,
    from_code,
)
from ckconv_ort.ops.quantized_spelling import evaluate_quantizing


def check_quantizing(expression: Expression, is_scalar: Sequence[bool], result: DType) -> None:
    """`is_scalar` says of each operand whether it is one number in fp32."""
    scalars = {index for index, is_one in enumerate(is_scalar) if is_one}
    for step in expression:
        if isinstance(step.operator, Quantizing):
            require(scalars >= {*step.arguments[1:]}, "scales and zero points of one element")
    if result in QUANTIZED:
        last = Quantizing[f"quantize_{result.name}"]
        require(expression and expression[-1].operator is last, f"{last.name} as its last step")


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
            follows_scalars=True,
        ),
    )

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        code, operands = values.get("expression", ()), len(values["in_dtypes"])
        values["expression"] = from_code(code, operands, (*Standalone, *Quantizing))
        return super(ElementwiseProblem, cls).from_attributes(op, values)

    @property
    def scalars(self) -> Dims:
        return tuple(index for index, shape in enumerate(self.shapes) if set(shape) == {1})

    def check(self) -> None:
        super().check()
        operands = zip(self.in_dtypes, self.shapes, strict=True)
        is_scalar = [dtype is DType.fp32 and set(shape) == {1} for dtype, shape in operands]
        check_quantizing(self.expression, is_scalar, self.dtype)

    def fallback(self, opset: int) -> list[Value]:
        names = [operand.name for operand in self.inputs]
        result = evaluate_quantizing(self.expression, names, self.scalars)
        return [node("Cast", result, to="@dtype")]
