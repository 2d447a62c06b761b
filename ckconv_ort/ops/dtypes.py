"""The element types, and all that the product knows of each."""

import enum
from typing import Literal, NamedTuple


class TypeRecord(NamedTuple):
    bits: int
    kind: Literal["float", "signed", "unsigned"]
    accumulator: str  # The member in which its sums are kept.
    onnx: str
    triton: str
    ck: str
    op_tolerance: float  # Relative L2 error of one op against float64.
    model_tolerance: float  # That of a whole model against the stock runtime in fp32.


class DType(enum.IntEnum):
    """The values are ONNX's element types."""

    fp32 = 1
    uint8 = 2
    int8 = 3
    int32 = 6
    int64 = 7
    boolean = 9
    fp16 = 10
    bf16 = 16
    fp8 = 17  # E4M3 as the Open Compute Project has it, up to 448.
    fp8_fnuz = 18  # AMD's first E4M3, up to 240, whose one NaN has the bits of -0.

    @property
    def record(self) -> TypeRecord:
        return _RECORDS[self]

    @property
    def size(self) -> int:
        """In bytes."""
        return self.record.bits // 8

    @property
    def accumulator(self) -> "DType":
        return DType[self.record.accumulator]


_RECORDS = {
    DType.fp32: TypeRecord(32, "float", "fp32", "FLOAT", "fp32", "float", 2e-5, 1e-4),
    DType.fp16: TypeRecord(16, "float", "fp32", "FLOAT16", "fp16", "ck_tile::half_t", 1e-3, 1e-2),
    DType.bf16: TypeRecord(16, "float", "fp32", "BFLOAT16", "bf16", "ck_tile::bf16_t", 8e-3, 8e-2),
    DType.fp8: TypeRecord(8, "float", "fp32", "FLOAT8E4M3FN", "u8", "ck_tile::fp8_t", 0, 0),
    DType.fp8_fnuz: TypeRecord(8, "float", "fp32", "FLOAT8E4M3FNUZ", "u8", "ck_tile::fp8_t", 0, 0),
    DType.uint8: TypeRecord(8, "unsigned", "int32", "UINT8", "u8", "uint8_t", 0, 0),
    DType.int8: TypeRecord(8, "signed", "int32", "INT8", "i8", "ck_tile::int8_t", 0, 0),
    DType.int32: TypeRecord(32, "signed", "int32", "INT32", "i32", "int32_t", 0, 0),
    DType.int64: TypeRecord(64, "signed", "int64", "INT64", "i64", "int64_t", 0, 0),
    DType.boolean: TypeRecord(8, "unsigned", "int32", "BOOL", "u8", "uint8_t", 0, 0),
}
# What an op takes unless it says otherwise, and by their names what a user may ask for.
FLOATS = (DType.fp32, DType.fp16, DType.bf16)
FLOATS_BY_NAME = {dtype.name: dtype for dtype in FLOATS}
# Images and masks. Every float type holds their values exactly.
BYTES = (DType.uint8, DType.boolean)
# What a copy takes: also the activations of a quantized model.
COPIED = (*FLOATS, DType.uint8)
FP8S = (DType.fp8, DType.fp8_fnuz)
# Those that stand for real numbers by a scale. fp16 holds their values exactly.
QUANTIZED = (DType.uint8, DType.int8, *FP8S)
