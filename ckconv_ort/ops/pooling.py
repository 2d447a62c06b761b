"""Pools over a window, and over the whole image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from ckconv_ort.ops.bodies import Value, channels_first, channels_last, node, stored, wide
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
from ckconv_ort.ops.windows import PERMUTATIONS, WINDOW, Window, permutations

PoolKind = Literal["max", "average", "average_with_pads"]

_OPERANDS = (IMAGES,), (RESULT_IMAGES,)
_MAX = (CHANNELS, Attribute("ceil_mode", bool, optional=True), *WINDOW)
_AVERAGE = (*_MAX, Attribute("count_include_pad", bool))
ONNX_WINDOW = {name: f"@{name}" for name in ("kernel_shape", "strides", "auto_pad", "ceil_mode")}
ONNX_WINDOW["pads"] = "@fallback_pads"


def _unblocked(x: Value) -> Value:
    """The runtime's pools on blocked channels end the process where a result is empty.

    It takes them only for known channels, and folds no sequence. So this copy hides the number of
    channels, while shape inference still sees the batch and the image, by which kernels are chosen.
    """
    zero, one = node("Constant", value="int64 {0}"), node("Constant", value="int64 {1}")
    sequence = node("SequenceConstruct", node("Gather", node("Shape", x), one))
    return node("Gather", x, node("Range", zero, node("SequenceAt", sequence, zero), one), axis=1)


@dataclass(frozen=True)
class PoolProblem(ImageProblem):
    dtype: DType
    channels: int
    kind: PoolKind
    window: Window
    ceil_mode: bool | None = None  # How an image smaller than the window is sized. None refuses it.

    ops: ClassVar[tuple[Op, ...]] = (
        Op("CkMaxPool", "The largest element of each window; NaN wins", _MAX, *_OPERANDS),
        Op("CkAveragePool", "The mean of each window", _AVERAGE, *_OPERANDS),
        # These need functions of their own, as AveragePool has no dilations before opset 19.
        Op("CkDilatedMaxPool", "As `CkMaxPool`, with dilations", _MAX, *_OPERANDS),
        Op("CkDilatedAveragePool", "As `CkAveragePool`, with dilations", _AVERAGE, *_OPERANDS),
    )

    @property
    def is_dilated(self) -> bool:
        return max(self.window.dilations) > 1

    @property
    def op(self) -> Op:
        return self.ops[2 * self.is_dilated + (self.kind != "max")]

    def to_attributes(self) -> Mapping[str, object]:
        counts_pads = self.kind == "average_with_pads"
        return vars(self) | self.window.to_attributes() | {"count_include_pad": counts_pads}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        kind: PoolKind = "max"
        if "count_include_pad" in values:
            kind = "average_with_pads" if values["count_include_pad"] else "average"
        window = Window.from_attributes(values)
        problem = cls(values["dtype"], values["channels"], kind, window, values.get("ceil_mode"))
        require(problem.op is op, "dilations of 1" if problem.is_dilated else "a dilation above 1")
        return problem

    def check(self) -> None:
        window = self.window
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

    def fallback(self, opset: int) -> list[Value]:
        x, window = _unblocked(channels_first("X")), dict(ONNX_WINDOW)
        if self.is_dilated:
            window["dilations"] = "@dilations"
        if self.kind == "max":
            # MaxPool may drop a NaN, so a second pool finds the windows with one, for sqrt(-1).
            marked = node("MaxPool", wide(node("IsNaN", x)), **window)
            y = node("MaxPool", x, **window) + node("Sqrt", node("Neg", marked))
        else:
            y = node("AveragePool", x, count_include_pad="@count_include_pad", **window)
        return [stored(channels_last(y))]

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

    def fallback(self, opset: int) -> list[Value]:
        return [stored(channels_last(node("GlobalAveragePool", channels_first("X"))))]
