"""A table of 256 bytes, by which the CPU computes any function of one byte in one pass."""

from dataclasses import dataclass

from ckconv_ort.ops.bodies import Value, node
from ckconv_ort.ops.declaration import TENSOR, Op, Operand, TensorProblem
from ckconv_ort.ops.dtypes import DType


@dataclass(frozen=True)
class LookupProblem(TensorProblem):
    dtype: DType = DType.uint8

    ops = (
        Op(
            "CkLookup",
            "T[X], for T `[256]`. The fallback functions of the quantized ops call it",
            inputs=(TENSOR, Operand("T")),
            dtypes=(DType.uint8,),
            has_gpu_kernel=False,
        ),
    )

    def fallback(self, opset: int) -> list[Value]:
        return [node("Gather", "T", node("Cast", "X", to=int(DType.int32)))]
