"""The ops that go along one axis in order: for the place of an extreme, and for running sums."""

from dataclasses import dataclass
from typing import Any, Self

from ckconv_ort.ops.bodies import Value, node, stored, wide
from ckconv_ort.ops.declaration import (
    MAX_RANK,
    SHAPE,
    Attribute,
    Dims,
    Op,
    Operand,
    TensorProblem,
    require,
)
from ckconv_ort.ops.dtypes import DType

_AXIS = Attribute("axis", bounds=(0, MAX_RANK - 1))


@dataclass(frozen=True)
class ScanProblem(TensorProblem):
    dtype: DType
    shape: Dims
    axis: int

    def check(self) -> None:
        require(self.axis < len(self.shape), "an axis of its shape")


@dataclass(frozen=True)
class ArgExtremeProblem(ScanProblem):
    """`dtype` is that of X. As in ONNX Runtime, a NaN wins only in the first place."""

    is_min: bool = False
    select_last_index: bool = False

    ops = tuple(
        Op(
            name,
            "As ONNX with `keepdims`, for an axis that is not empty",
            (SHAPE, _AXIS, Attribute("select_last_index", bool)),
            outputs=(Operand("Y", DType.int64),),
            has_cpu_kernel=False,
        )
        for name in ("CkArgMax", "CkArgMin")
    )

    @property
    def op(self) -> Op:
        return self.ops[self.is_min]

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        return cls(**values, is_min=op is cls.ops[1])

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [tuple(1 if axis == self.axis else size for axis, size in enumerate(inputs[0]))]

    def fallback(self, opset: int) -> list[Value]:
        op_type = "ArgMin" if self.is_min else "ArgMax"
        return [node(op_type, wide("X"), axis="@axis", select_last_index="@select_last_index")]


@dataclass(frozen=True)
class CumSumProblem(ScanProblem):
    in_dtype: DType
    exclusive: bool = False
    reverse: bool = False

    _flags = Attribute("exclusive", bool), Attribute("reverse", bool)
    ops = (
        Op(
            "CkCumSum",
            "As ONNX",
            (Attribute("in_dtype", DType), SHAPE, _AXIS, *_flags),
            (Operand("X", "in_dtype"),),
            has_cpu_kernel=False,
        ),
    )

    def fallback(self, opset: int) -> list[Value]:
        sums = node("CumSum", wide("X"), "@axis", exclusive="@exclusive", reverse="@reverse")
        return [stored(sums)]
