"""What each op computes, apart from any graph or device.

The Python side's geometry is worked out here alone; csrc/core/problem.h is its C++ twin.
"""

import enum
import math
from dataclasses import dataclass
from typing import Literal

from ckconv_ort.ops.expression import Expression

Dims = tuple[int, ...]
AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER"]
Direction = Literal["forward", "backward_data", "backward_weight"]
PoolKind = Literal["max", "average", "average_with_pads"]


class DType(enum.IntEnum):
    """The values are ONNX's element types."""

    fp32 = 1
    fp16 = 10
    bf16 = 16

    @property
    def size(self) -> int:
        return 4 if self is DType.fp32 else 2


@dataclass(frozen=True, slots=True)
class Window:
    """A sliding window. Rank 0 is a matrix product. The pads are zero under an `auto_pad`."""

    filter: Dims = ()
    strides: Dims = ()
    dilations: Dims = ()
    pads_begin: Dims = ()
    pads_end: Dims = ()
    auto_pad: AutoPad = "NOTSET"

    @property
    def rank(self) -> int:
        return len(self.filter)

    @property
    def taps(self) -> int:
        return math.prod(self.filter)

    def span(self, axis: int) -> int:
        """How many input elements the dilated filter reaches across."""
        return (self.filter[axis] - 1) * self.dilations[axis] + 1

    def pads(self, axis: int, size: int) -> tuple[int, int]:
        """The padding before and after an axis of `size` elements."""
        if self.auto_pad == "NOTSET":
            return self.pads_begin[axis], self.pads_end[axis]
        last_start = (size - 1) // self.strides[axis] * self.strides[axis]
        total = max(last_start + self.span(axis) - size, 0)
        begin = (total + (self.auto_pad == "SAME_LOWER")) // 2
        return begin, total - begin

    def output_size(self, axis: int, size: int) -> int:
        return (size + sum(self.pads(axis, size)) - self.span(axis)) // self.strides[axis] + 1

    def output_image(self, image: Dims) -> Dims:
        return tuple(self.output_size(axis, size) for axis, size in enumerate(image))


class OperandKind(enum.IntEnum):
    channel = 0  # One fp32 value for each channel of the result.
    full = 1  # A tensor of the result's shape and type.


@dataclass(frozen=True, slots=True)
class Epilogue:
    """y = expression(clamp(accumulator + bias + residual), operands...), rounded once.

    NaN stays NaN.
    """

    residual: bool = False
    clamp_min: float = -math.inf
    clamp_max: float = math.inf
    expression: Expression = ()
    operands: tuple[OperandKind, ...] = ()


@dataclass(frozen=True, slots=True)
class Transposition:
    """How a transposed convolution sizes its result, where a gradient copies the size of X.

    An `output_shape` comes with an `auto_pad` in the window, which says on which side the excess
    is cut off.
    """

    output_padding: Dims
    output_shape: Dims = ()


@dataclass(frozen=True, slots=True)
class ConvProblem:
    """A convolution of any batch and image size, in one direction.

    The channels, totals over all groups, and the window are always the forward convolution's. So a
    transposed one, which is backward data, reads `out_channels` and writes `in_channels`.
    Gradients have no bias and no epilogue.
    """

    dtype: DType
    in_channels: int
    out_channels: int
    groups: int = 1
    window: Window = Window()
    epilogue: Epilogue = Epilogue()
    direction: Direction = "forward"
    transposition: Transposition | None = None
    tf32: bool = False  # Lets a target that has tf32 multiply fp32 in it.

    @property
    def is_gradient(self) -> bool:
        return self.direction != "forward" and self.transposition is None

    @property
    def is_depthwise(self) -> bool:
        """One input channel a group, with any multiplier."""
        return 1 < self.groups == self.in_channels

    @property
    def is_pointwise(self) -> bool:
        """Each pixel of the result is that of the input, times a matrix."""
        window, transposition = self.window, self.transposition
        grows = transposition and (transposition.output_shape or any(transposition.output_padding))
        is_padded = any(window.pads_begin + window.pads_end)
        return window.taps == math.prod(window.strides) == 1 and not (is_padded or grows)

    def transposed_size(self, axis: int, size: int) -> int:
        """The size of a transposed convolution's result, for an input of `size` elements."""
        assert self.transposition is not None
        if self.transposition.output_shape:
            return self.transposition.output_shape[axis]
        window = self.window
        reach = (size - 1) * window.strides[axis] + window.span(axis)
        pads = window.pads_begin[axis] + window.pads_end[axis]
        return reach + self.transposition.output_padding[axis] - pads


@dataclass(frozen=True, slots=True)
class BiasGradientProblem:
    """The sum over the batch and the image, for each channel."""

    dtype: DType
    channels: int
    rank: int


@dataclass(frozen=True, slots=True)
class PoolProblem:
    dtype: DType
    channels: int
    kind: PoolKind
    window: Window
    ceil_mode: bool | None = None
    """How an image smaller than the window is sized (docs/reference/ops.md); None is an error."""


@dataclass(frozen=True, slots=True)
class GlobalAverageProblem:
    dtype: DType
    channels: int
    rank: int


@dataclass(frozen=True, slots=True)
class LayoutProblem:
    """Moves the channel axis to the other end, and casts. With no spatial axis it only casts."""

    in_dtype: DType
    dtype: DType
    channels: int
    rank: int
    to_channels_last: bool


@dataclass(frozen=True, slots=True)
class FlattenProblem:
    dtype: DType


ImageProblem = (
    ConvProblem
    | BiasGradientProblem
    | PoolProblem
    | GlobalAverageProblem
    | LayoutProblem
    | FlattenProblem
)
