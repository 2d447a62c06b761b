"""The ops that slice, pad or fill by numbers that the host works out in each run."""

from dataclasses import dataclass, replace
from typing import get_args

from ckconv_ort.ops.bodies import Value, node, stored, wide
from ckconv_ort.ops.declaration import (
    LARGEST,
    MAX_RANK,
    SHAPE,
    TENSOR,
    Attribute,
    Dims,
    Op,
    Operand,
    TensorProblem,
    require,
)
from ckconv_ort.ops.dtypes import BYTES, COPIED, FLOATS, DType
from ckconv_ort.ops.movement import SIZES, PadMode, check_fill

_AXES = Attribute("axes", bounds=(0, MAX_RANK - 1), length=(1, MAX_RANK))


def _check_axes(axes: Dims, shape: Dims) -> None:
    require(len(set(axes)) == len(axes) and max(axes) < len(shape), "different axes of its shape")


@dataclass(frozen=True)
class SliceByProblem(TensorProblem):
    dtype: DType
    shape: Dims
    axes: Dims
    steps: Dims

    ops = (
        Op(
            "CkSliceBy",
            "As ONNX's `Slice`, with the starts in S and the ends in E",
            (SHAPE, _AXES, Attribute("steps", bounds=(-LARGEST, LARGEST), length=(1, MAX_RANK))),
            (TENSOR, SIZES, replace(SIZES, name="E")),
            dtypes=FLOATS + BYTES,
            has_cpu_kernel=False,
        ),
    )

    def check(self) -> None:
        _check_axes(self.axes, self.shape)
        require(len(self.steps) == len(self.axes), "a step for each of its axes")
        require(0 not in self.steps, "steps other than 0")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        y = list(inputs[0])
        for axis, start, end, step in zip(self.axes, *inputs[1:], self.steps, strict=True):
            y[axis] = len(range(y[axis])[max(start, -y[axis]) : end : step])
        return [tuple(y)]

    def fallback(self, opset: int) -> list[Value]:
        return [node("Slice", "X", "S", "E", "@axes", "@steps")]


@dataclass(frozen=True)
class PadByProblem(TensorProblem):
    dtype: DType
    shape: Dims
    axes: Dims
    mode: PadMode = "constant"
    fill: float = 0.0

    _mode = Attribute("mode", str, choices=get_args(PadMode))
    ops = (
        Op(
            "CkPadBy",
            "As ONNX's `Pad`, with two pads in S for every axis, which are 0 outside `axes`",
            (SHAPE, _AXES, _mode, Attribute("fill", float, bounds=None)),
            (TENSOR, SIZES),
            dtypes=COPIED,
            has_cpu_kernel=False,
        ),
    )

    def check(self) -> None:
        _check_axes(self.axes, self.shape)
        check_fill(self.fill, self.dtype)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        x, pads = inputs
        return [tuple(size + sum(pads[axis :: len(x)]) for axis, size in enumerate(x))]

    def fallback(self, opset: int) -> list[Value]:
        return [stored(node("Pad", wide("X"), "S", "@fill", mode="@mode"))]


@dataclass(frozen=True)
class FillProblem(TensorProblem):
    dtype: DType
    result_shape: Dims

    ops = (
        Op(
            "CkFill",
            "The one number in V, in a tensor of the sizes S",
            (replace(SHAPE, name="result_shape"),),
            (Operand("V", DType.fp32, on_host=True), SIZES),
            dtypes=FLOATS + BYTES,
            has_cpu_kernel=False,
        ),
    )

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [inputs[1]]

    def fallback(self, opset: int) -> list[Value]:
        return [stored(node("Expand", "V", "S"))]
