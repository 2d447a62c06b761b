"""The ops that bring integers into the types that the others compute in."""

from dataclasses import dataclass, replace

from ckconv_ort.ops.bodies import Value, node, stored
from ckconv_ort.ops.declaration import SHAPE, Attribute, Dims, Op, Operand, TensorProblem
from ckconv_ort.ops.dtypes import FLOATS, DType
from ckconv_ort.ops.elementwise import ElementwiseProblem
from ckconv_ort.ops.movement import SIZES

INTEGERS = DType.int32, DType.int64


@dataclass(frozen=True)
class IntegerCastProblem(TensorProblem):
    dtype: DType
    in_dtype: DType
    shape: Dims

    ops = (
        Op(
            "CkCastIntegers",
            "As ONNX's `Cast`",
            (Attribute("in_dtype", DType, dtypes=INTEGERS), SHAPE),
            (Operand("X", "in_dtype"),),
            dtypes=(*FLOATS, DType.boolean),
            has_cpu_kernel=False,
        ),
    )

    @property
    def as_elementwise(self) -> ElementwiseProblem:
        """An expression's kernel loads any type, and rounds it to fp32."""
        return ElementwiseProblem(self.dtype, (self.in_dtype,), (self.shape,))

    def fallback(self, opset: int) -> list[Value]:
        return [stored("X")]


@dataclass(frozen=True)
class RangeProblem(TensorProblem):
    dtype: DType
    result_shape: Dims

    ops = (
        Op(
            "CkRange",
            "0, 1, 2 and so on, as many as the one size in S",
            (replace(SHAPE, name="result_shape", length=(1, 1)),),
            (SIZES,),
            dtypes=(DType.fp32,),
            has_cpu_kernel=False,
        ),
    )

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [inputs[0]]

    def fallback(self, opset: int) -> list[Value]:
        return [stored(node("Range", 0, node("Gather", "S", 0), 1))]
