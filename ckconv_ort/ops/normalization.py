"""Means, and the norms that are made of them."""

from dataclasses import dataclass, replace

from ckconv_ort.ops.declaration import (
    LARGEST_FLOAT,
    MAX_RANK,
    SHAPE,
    TENSOR,
    Attribute,
    Dims,
    Op,
    Operand,
    TensorProblem,
    in_fp32,
    require,
)
from ckconv_ort.ops.dtypes import DType

AXES = Attribute("axes", bounds=(0, MAX_RANK - 1), length=(1, MAX_RANK))
_EPSILON = Attribute("epsilon", float, (0, LARGEST_FLOAT))
_NORM_INPUTS = TENSOR, Operand("S", DType.fp32), Operand("B", DType.fp32)


def _mean(result: str, value: str, axes: str, opset: int) -> str:
    if opset < 18:
        return f"{result} = ReduceMean <axes: ints = {axes}> ({value})"
    return f"""{result}_axes = Constant <value_ints: ints = {axes}> ()
        {result} = ReduceMean ({value}, {result}_axes)"""


def _normalize(value: str, axes: str, opset: int) -> str:
    return f"""{_mean("centre", value, axes, opset)}
        centred = Sub ({value}, centre)
        squares = Mul (centred, centred)
        {_mean("variance", "squares", axes, opset)}
        epsilon = Constant <value_float: float = @epsilon> ()
        padded = Add (variance, epsilon)
        deviation = Sqrt (padded)
        normal = Div (centred, deviation)"""


@dataclass(frozen=True)
class ReduceMeanProblem(TensorProblem):
    dtype: DType
    shape: Dims
    axes: Dims

    _summary = "The mean over neighbouring `axes`, which stay with size 1; 0 if they are empty"
    ops = (Op("CkReduceMean", _summary, (SHAPE, AXES), zeros_if_empty=True),)

    def check(self) -> None:
        rising = tuple(range(self.axes[0], len(self.shape)))[: len(self.axes)]
        require(self.axes == rising, "neighbouring and rising axes of its shape")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0]))]

    def fallback(self, opset: int) -> str:
        return in_fp32(_mean("y", "x", "@axes", opset))


@dataclass(frozen=True)
class LayerNormProblem(TensorProblem):
    dtype: DType
    shape: Dims
    epsilon: float

    _summary = "X normalized over its last axis, times S `[C]`, plus B `[C]`"
    ops = (Op("CkLayerNorm", _summary, (SHAPE, _EPSILON), _NORM_INPUTS),)

    def check(self) -> None:
        require(self.shape[-1] > 0, "a shape whose last size is fixed")

    def fallback(self, opset: int) -> str:
        return in_fp32(f"""{_normalize("x", "[-1]", opset)}
            scaled = Mul (normal, S)
            y = Add (scaled, B)""")


@dataclass(frozen=True)
class GroupNormProblem(TensorProblem):
    dtype: DType
    shape: Dims
    groups: int
    epsilon: float

    _summary = "X normalized over each image and group of channels, times S `[C]`, plus B `[C]`"
    _attributes = replace(SHAPE, length=(2, MAX_RANK)), Attribute("groups"), _EPSILON
    ops = (Op("CkGroupNorm", _summary, _attributes, _NORM_INPUTS),)

    def check(self) -> None:
        channels = self.shape[-1]
        require(channels > 0 == channels % self.groups, "a fixed last size, which groups divides")

    def fallback(self, opset: int) -> str:
        # Without the Abs, the runtime puts -1 for the pixels, which fails on an empty batch.
        return in_fp32(f"""
            zero = Constant <value_ints = [0]> ()
            one = Constant <value_ints = [1]> ()
            last = Constant <value_ints = [-1]> ()
            count = Constant <value_int: int = @groups> ()
            groups = Mul (count, one)
            sizes = Shape (x)
            image = Slice (sizes, one, last)
            pixels = ReduceProd (image)
            channels = Shape (S)
            members = Div (channels, groups)
            listed = Concat <axis = 0> (zero, pixels, groups, members)
            parts = Abs (listed)
            parted = Reshape (x, parts)
            {_normalize("parted", "[1, 3]", opset)}
            whole = Reshape (normal, sizes)
            scaled = Mul (whole, S)
            y = Add (scaled, B)""")
