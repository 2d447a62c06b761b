"""What each op computes, apart from any graph or device.

The Python side's geometry is worked out here alone; csrc/core/problem.h is its C++ twin.
"""

import enum
import math
from dataclasses import dataclass
from typing import Literal

Dims = tuple[int, ...]
AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER"]
PoolKind = Literal["max", "average", "average_with_pads"]


class DType(enum.IntEnum):
    """The values are ONNX's element types."""

    fp32 = 1
    fp16 = 10
    bf16 = 16

    @property
    def size(self) -> int:
        return 4 if self is DType.fp32 else 2


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Epilogue:
    """y = clamp(accumulator + bias + residual), in fp32 and rounded once. NaN stays NaN."""

    residual: bool = False
    clamp_min: float = -math.inf
    clamp_max: float = math.inf


@dataclass(frozen=True)
class ConvProblem:
    """A convolution of any batch and image size. Channels are totals over all groups."""

    dtype: DType
    in_channels: int
    out_channels: int
    groups: int = 1
    window: Window = Window()
    epilogue: Epilogue = Epilogue()


@dataclass(frozen=True)
class PoolProblem:
    dtype: DType
    channels: int
    kind: PoolKind
    window: Window


@dataclass(frozen=True)
class GlobalAverageProblem:
    dtype: DType
    channels: int
    rank: int


@dataclass(frozen=True)
class LayoutProblem:
    """Moves the channel axis to the other end, and casts. With no spatial axis it only casts."""

    in_dtype: DType
    dtype: DType
    channels: int
    rank: int
    to_channels_last: bool


@dataclass(frozen=True)
class FlattenProblem:
    dtype: DType


Problem = ConvProblem | PoolProblem | GlobalAverageProblem | LayoutProblem | FlattenProblem
