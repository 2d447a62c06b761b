"""The ops that move elements, and compute nothing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from ckconv_ort.ops.bodies import Value, node, stored, wide
from ckconv_ort.ops.declaration import (
    CHANNELS,
    IMAGES,
    LARGEST,
    MAX_RANK,
    RESULT,
    RESULT_IMAGES,
    SHAPE,
    TENSOR,
    Attribute,
    Dims,
    ImageProblem,
    ManyInputsProblem,
    Op,
    Operand,
    TensorProblem,
    require,
)
from ckconv_ort.ops.dtypes import COPIED, FLOATS, FP8S, QUANTIZED, DType
from ckconv_ort.ops.windows import to_first_perm, to_last_perm

PadMode = Literal["constant", "reflect", "edge"]

MAX_CONCAT_INPUTS = 32
_FLOAT64 = 11
SIZES = Operand("S", DType.int64, on_host=True)
_PERM = Attribute("perm", bounds=(0, MAX_RANK - 1), length=(1, MAX_RANK))
_REORDERED = (*FLOATS, *QUANTIZED, DType.boolean)
_TRANSPOSE = stored(node("Transpose", wide("X"), perm="@perm"))


def _view(name: str, summary: str, inputs: tuple[Operand, ...], output: Operand = RESULT) -> Op:
    dtypes = *_REORDERED, DType.int64
    return Op(name, summary, (), inputs, (output,), is_view=True, dtypes=dtypes)


def check_fill(fill: float, dtype: DType) -> None:
    require(dtype in FLOATS or fill in range(256), "a fill that its type holds")


@dataclass(frozen=True)
class LayoutProblem(ImageProblem):
    in_dtype: DType
    dtype: DType
    channels: int
    rank: int  # With no spatial axis it only casts.
    to_channels_last: bool

    ops = (
        Op(
            "CkLayout",
            "X with its channels moved to the other end, cast to `dtype`",
            (
                Attribute("in_dtype", DType),
                CHANNELS,
                Attribute("channels_last", bool),
                replace(_PERM, bounds=(0, 4), length=(2, 5)),
            ),
            (replace(IMAGES, type="in_dtype"),),
            (RESULT_IMAGES,),
        ),
    )

    @property
    def perm(self) -> Dims:
        return (to_last_perm if self.to_channels_last else to_first_perm)(self.rank)

    def to_attributes(self) -> Mapping[str, object]:
        return vars(self) | {"channels_last": self.to_channels_last, "perm": self.perm}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        rank, to_last = len(values.pop("perm")) - 2, values.pop("channels_last")
        return cls(**values, rank=rank, to_channels_last=to_last)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [tuple(inputs[0][axis] for axis in self.perm)]

    def fallback(self, opset: int) -> list[Value]:
        return [_TRANSPOSE]


@dataclass(frozen=True)
class FlattenProblem(ImageProblem):
    dtype: DType

    ops = (_view("CkFlatten", "`[N, the rest]`", (IMAGES,), RESULT_IMAGES),)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [(inputs[0][0], math.prod(inputs[0][1:]))]

    def fallback(self, opset: int) -> list[Value]:
        return [node("Flatten", "X", axis=1)]


@dataclass(frozen=True)
class ConcatProblem(ManyInputsProblem):
    dtype: DType
    shapes: tuple[Dims, ...]
    axis: int

    _axis = Attribute("axis", bounds=(0, MAX_RANK - 1))
    _attributes = (*ManyInputsProblem.shape_attributes(2, MAX_CONCAT_INPUTS), _axis)
    ops = (Op("CkConcat", "As ONNX", _attributes, (Operand("X0"),), aliases=32, dtypes=COPIED),)

    def check(self) -> None:
        require(2 <= len(self.shapes) <= MAX_CONCAT_INPUTS, f"2 to {MAX_CONCAT_INPUTS} shapes")
        require(self.axis < len(self.shapes[0]), "an axis of its shapes")

    def further_inputs(self) -> list[Operand]:
        return [Operand(f"X{index}") for index in range(1, len(self.shapes))]

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        axes = enumerate(zip(*inputs, strict=True))
        return [tuple(sum(sizes) if axis == self.axis else sizes[0] for axis, sizes in axes)]

    def fallback(self, opset: int) -> list[Value]:
        return [node("Concat", *(x.name for x in self.inputs), axis="@axis")]


@dataclass(frozen=True)
class SliceProblem(TensorProblem):
    dtype: DType
    shape: Dims
    starts: Dims
    ends: Dims
    steps: Dims

    _lists = tuple(
        Attribute(name, bounds=(-LARGEST - 1, LARGEST), length=(1, MAX_RANK))
        for name in ("starts", "ends", "steps")
    )
    _summary = "As ONNX, with a start, an end and a step for each axis"
    ops = (Op("CkSlice", _summary, (SHAPE, *_lists), dtypes=COPIED),)

    def check(self) -> None:
        lengths = set(map(len, (self.starts, self.ends, self.steps)))
        require(lengths == {len(self.shape)}, "starts, ends and steps for each axis")
        require(0 not in self.steps, "steps other than 0")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        # Going backwards, ONNX moves a start before the axis onto it, where Python takes nothing.
        axes = zip(inputs[0], self.starts, self.ends, self.steps, strict=True)
        return [tuple(len(range(n)[max(start, -n) : end : step]) for n, start, end, step in axes)]

    def fallback(self, opset: int) -> list[Value]:
        axes = node("Range", 0, node("Size", "@starts"), 1)
        return [node("Slice", "X", "@starts", "@ends", axes, "@steps")]


@dataclass(frozen=True)
class PadProblem(TensorProblem):
    dtype: DType
    shape: Dims
    pads: Dims
    mode: PadMode = "constant"
    fill: float = 0.0

    _attributes = (
        SHAPE,
        Attribute("pads", bounds=(0, LARGEST), length=(2, 2 * MAX_RANK)),
        Attribute("mode", str, choices=get_args(PadMode)),
        Attribute("fill", float, bounds=None),
    )
    ops = (Op("CkPad", "As ONNX", _attributes, dtypes=COPIED),)

    def check(self) -> None:
        require(len(self.pads) == 2 * len(self.shape), "two pads for each axis")
        check_fill(self.fill, self.dtype)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        rank = len(self.shape)
        return [tuple(size + sum(self.pads[axis::rank]) for axis, size in enumerate(inputs[0]))]

    def fallback(self, opset: int) -> list[Value]:
        return [stored(node("Pad", wide("X"), "@pads", "@fill", mode="@mode"))]


@dataclass(frozen=True)
class TransposeProblem(TensorProblem):
    dtype: DType
    shape: Dims
    perm: Dims

    ops = (Op("CkTranspose", "As ONNX", (SHAPE, _PERM), dtypes=_REORDERED),)

    def check(self) -> None:
        require(sorted(self.perm) == [*range(len(self.shape))], "a perm that names each axis once")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [tuple(inputs[0][axis] for axis in self.perm)]

    def fallback(self, opset: int) -> list[Value]:
        return [_TRANSPOSE]


@dataclass(frozen=True)
class ReshapeProblem(TensorProblem):
    dtype: DType

    ops = (_view("CkReshape", "As ONNX without `allowzero`", (TENSOR, SIZES)),)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        x, sizes = inputs
        if not isinstance(self, ExactReshapeProblem):
            sizes = tuple(size or x[axis] for axis, size in enumerate(sizes))
        return [tuple(math.prod(x) // -math.prod(sizes) if size < 0 else size for size in sizes)]

    def fallback(self, opset: int) -> list[Value]:
        return [self._reshaped(opset)]

    def _reshaped(self, opset: int, **attributes: int) -> Value:
        if self.dtype in FP8S and opset < 21:  # There the runtime has no Reshape of fp8.
            return stored(node("Reshape", node("Cast", "X", to=_FLOAT64), "S", **attributes))
        return node("Reshape", "X", "S", **attributes)


@dataclass(frozen=True)
class ExactReshapeProblem(ReshapeProblem):
    ops = (_view("CkReshapeExact", "As ONNX with `allowzero`", (TENSOR, SIZES)),)

    def fallback(self, opset: int) -> list[Value]:
        if opset >= 14:
            return [self._reshaped(opset, allowzero=1)]
        # Without allowzero, a -1 makes the first empty axis, and the others expand from 1.
        is_empty = node("Equal", "S", 0)
        is_first = node("Equal", node("CumSum", node("Cast", is_empty, to=int(DType.int64)), 0), 1)
        sizes = node("Where", is_empty, node("Where", is_first, -1, 1), "S")
        x = node("Cast", "X", to=_FLOAT64)  # Expand takes no bf16, and fp32 would round an index.
        return [stored(node("Expand", node("Reshape", x, sizes), node("Abs", "S")))]
