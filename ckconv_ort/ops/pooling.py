"""Pools over a window, and over the whole image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from ckconv_ort.ops.declaration import (
    CHANNELS,
    IMAGES,
    RESULT_IMAGES,
    Attribute,
    Attributes,
    Dims,
    ImageProblem,
    Op,
    require,
)
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.windows import CHANNELS_FIRST, PERMUTATIONS, WINDOW, Window, permutations

PoolKind = Literal["max", "average", "average_with_pads"]

_OPERANDS = (IMAGES,), (RESULT_IMAGES,)
_MAX = (CHANNELS, Attribute("ceil_mode", bool, optional=True), *WINDOW)
_AVERAGE = (*_MAX, Attribute("count_include_pad", bool))
_ONNX_WINDOW = """kernel_shape: ints = @kernel_shape, strides: ints = @strides,
    pads: ints = @fallback_pads, auto_pad: string = @auto_pad, ceil_mode: int = @ceil_mode"""
_STORE = "y_last = Transpose <perm: ints = @to_last> (y)  Y = Cast <to: int = @dtype> (y_last)"
# The runtime's pools on blocked channels end the process where a result is empty. It takes them
# only for known channels, and folds no sequence. So this copy of x hides the number of channels,
# while shape inference still sees the batch and the image, by which kernels are chosen.
_UNBLOCKED = f"""{CHANNELS_FIRST}
    zero = Constant <value = int64 {{0}}> ()
    one = Constant <value = int64 {{1}}> ()
    sizes = Shape (x)
    channels = Gather (sizes, one)
    sequence = SequenceConstruct (channels)
    hidden = SequenceAt (sequence, zero)
    each = Range (zero, hidden, one)
    v = Gather <axis = 1> (x, each)"""


@dataclass(frozen=True)
class PoolProblem(ImageProblem):
    dtype: DType
    channels: int
    kind: PoolKind
    window: Window
    ceil_mode: bool | None = None  # How an image smaller than the window is sized. None refuses it.

    ops = (
        Op("CkMaxPool", "The largest element of each window; NaN wins", _MAX, *_OPERANDS),
        Op("CkAveragePool", "The mean of each window", _AVERAGE, *_OPERANDS),
    )

    @property
    def op(self) -> Op:
        return self.ops[self.kind != "max"]

    def to_attributes(self) -> Mapping[str, object]:
        counts_pads = self.kind == "average_with_pads"
        return vars(self) | self.window.to_attributes() | {"count_include_pad": counts_pads}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        kind: PoolKind = "max"
        if "count_include_pad" in values:
            kind = "average_with_pads" if values["count_include_pad"] else "average"
        window = Window.from_attributes(values)
        return cls(values["dtype"], values["channels"], kind, window, values.get("ceil_mode"))

    def check(self) -> None:
        window = self.window
        require(set(window.dilations) == {1}, "dilations of 1")
        sides = zip(window.pads_begin + window.pads_end, window.filter * 2, strict=True)
        require(all(pad < size for pad, size in sides), "pads that are smaller than its window")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        window, (batch, *image, channels) = self.window, inputs[0]
        sizes = list(window.output_image(tuple(image)))
        for axis, size in enumerate(image):
            lacking = window.span(axis) - size - sum(window.pads(axis, size))
            if lacking > 0 and not self.ceil_mode:  # The quotient is rounded towards zero.
                sizes[axis] = 1 - lacking // window.strides[axis]
        return [(batch, *sizes, channels)]

    def fallback(self, opset: int) -> str:
        if self.kind != "max":
            return f"""{_UNBLOCKED}
                y = AveragePool <{_ONNX_WINDOW}, count_include_pad: int = @count_include_pad> (v)
                {_STORE}"""
        # MaxPool may drop a NaN, so a second pool finds the windows with one, for sqrt(-1).
        return f"""{_UNBLOCKED}
            largest = MaxPool <{_ONNX_WINDOW}> (v)
            is_nan = IsNaN (v)
            marks = Cast <to = 1> (is_nan)
            marked = MaxPool <{_ONNX_WINDOW}> (marks)
            negated = Neg (marked)
            poison = Sqrt (negated)
            y = Add (largest, poison)
            {_STORE}"""

    def fallback_attributes(self) -> Attributes:
        """The pads of ONNX's pool, which lack what `ceil_mode` has added to ours."""
        window = self.window
        ends = zip(window.pads_end, window.strides, strict=True)
        stated = tuple(end - (stride - 1) * bool(self.ceil_mode) for end, stride in ends)
        return {"fallback_pads": window.pads_begin + stated if window.auto_pad == "NOTSET" else ()}


@dataclass(frozen=True)
class ChannelSumProblem(ImageProblem):
    """Sums each channel over an image of `rank` axes."""

    dtype: DType
    channels: int
    rank: int

    def to_attributes(self) -> Mapping[str, object]:
        return vars(self) | permutations(self.rank)

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        return cls(values["dtype"], values["channels"], len(values["to_last"]) - 2)


@dataclass(frozen=True)
class GlobalAverageProblem(ChannelSumProblem):
    ops = (Op("CkGlobalAveragePool", "Each image's mean", (CHANNELS, *PERMUTATIONS), *_OPERANDS),)

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [(inputs[0][0], *[1] * self.rank, self.channels)]

    def fallback(self, opset: int) -> str:
        return f"{CHANNELS_FIRST}  y = GlobalAveragePool (x)  {_STORE}"
