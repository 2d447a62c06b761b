"""Convolutions in every direction, and the matrix product."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from ckconv_ort.ops import convolution_fallbacks as fallbacks
from ckconv_ort.ops.bodies import Value, clamped, node, stored, wide
from ckconv_ort.ops.declaration import (
    CHANNELS,
    IMAGES,
    LARGEST,
    RESULT_IMAGES,
    Attribute,
    Attributes,
    Dims,
    ImageProblem,
    Op,
    Operand,
    require,
)
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.elementwise import evaluate
from ckconv_ort.ops.expression import EXPRESSION, MAX_OPERANDS, Expression, from_code, to_code
from ckconv_ort.ops.pooling import ChannelSumProblem
from ckconv_ort.ops.windows import PERMUTATIONS, WINDOW, AnySize, Window

Direction = Literal["forward", "backward_data", "backward_weight"]


class OperandKind(enum.IntEnum):
    channel = 0  # One fp32 value for each channel of the result.
    full = 1  # A tensor of the result's shape and, unless the op is quantized, its type.
    scalar = 2  # One fp32 value. Only a quantized op takes it.


@dataclass(frozen=True)
class Epilogue:
    """y = expression(clamp(accumulator + bias + residual), operands...), rounded once.

    NaN stays NaN.
    """

    residual: bool = False
    clamp_min: float = -math.inf
    clamp_max: float = math.inf
    expression: Expression = ()
    operands: tuple[OperandKind, ...] = ()


@dataclass(frozen=True)
class Transposition:
    """How a transposed convolution sizes its result, where a gradient copies the size of X.

    An `output_shape` comes with an `auto_pad` in the window, which says on which side the excess
    is cut off.
    """

    output_padding: Dims
    output_shape: Dims = ()

    def output_image(self, window: Window, image: tuple[AnySize, ...]) -> tuple[AnySize | int, ...]:
        def grown(axis: int, size: AnySize) -> AnySize:
            stride, pads = window.strides[axis], window.pads_begin[axis] + window.pads_end[axis]
            return size * stride + (window.span(axis) - stride + self.output_padding[axis] - pads)

        return self.output_shape or tuple(grown(*each) for each in enumerate(image))


_W, _B = Operand("W"), Operand("B", DType.fp32)
_Z, _DY, _DX = (Operand(name, batched=True) for name in ("Z", "dY", "dX"))
_PRODUCT = (
    Attribute("in_channels"),
    Attribute("out_channels"),
    Attribute("tf32", bounds=(1, 1), optional=True),
)
_CONV = (*_PRODUCT, Attribute("group"), *WINDOW)
_TRANSPOSED = (
    *_CONV,
    Attribute("output_padding", bounds=(0, LARGEST), length=(1, 3)),
    Attribute("output_shape", length=(1, 3), optional=True),
)
EPILOGUE = (
    Attribute("clamp_min", float, (-math.inf, math.inf), in_signature=False),
    Attribute("clamp_max", float, (-math.inf, math.inf), in_signature=False),
    EXPRESSION,
    Attribute("operands", int, (0, 1), (1, MAX_OPERANDS - 1), optional=True),
)
_MOST_WEIGHTS = 2**48


def _fusing(name: str, summary: str, attributes: tuple[Attribute, ...], *residual: Operand) -> Op:
    inputs = IMAGES, _W, _B, *residual
    op = Op(name, summary, attributes + EPILOGUE, inputs, (RESULT_IMAGES,), aliases=32)
    return replace(op, zeros_if_empty=True, overwrites=inputs.index(_Z) if residual else None)


@dataclass(frozen=True)
class ConvProblem(ImageProblem):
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

    ops: ClassVar[tuple[Op, ...]] = (
        _fusing("CkConv", "clamp(X * W + B)", _CONV),
        _fusing("CkConvAdd", "clamp(X * W + B + Z)", _CONV, _Z),
        _fusing("CkConvTranspose", "clamp(X *ᵀ W + B)", _TRANSPOSED),
        _fusing("CkConvTransposeAdd", "clamp(X *ᵀ W + B + Z)", _TRANSPOSED, _Z),
        _fusing("CkGemm", "clamp(X Wᵀ + B), for X `[..., C]` of rank 2 to 6", _PRODUCT),
        Op("CkConvGradData", "dX; X gives only its shape", _CONV, (_DY, _W, IMAGES), (_DX,)),
        Op("CkConvGradWeight", "dW, in the shape of W", _CONV, (_DY, IMAGES), (Operand("dW"),)),
    )

    @property
    def op(self) -> Op:
        if self.is_gradient:
            name = "CkConvGradData" if self.direction == "backward_data" else "CkConvGradWeight"
        else:
            forward = "CkConv" if self.window.rank else "CkGemm"
            name = "CkConvTranspose" if self.transposition else forward
            name += "Add" * self.epilogue.residual
        return self.by_op_name[name][0]

    @property
    def precision(self) -> DType:
        return DType.fp16 if self.tf32 else self.dtype  # The two have the same mantissa.

    @property
    def layer_channels(self) -> tuple[int, int]:
        """Those that the layer reads and writes, also if it is transposed."""
        c, k = self.in_channels, self.out_channels
        return (k, c) if self.transposition else (c, k)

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

    def to_attributes(self) -> Mapping[str, object]:
        return {
            **vars(self),
            **vars(self.epilogue),
            **(vars(self.transposition) if self.transposition else {}),
            **self.window.to_attributes(),
            "group": self.groups,
            "tf32": self.tf32 or None,
            "expression": to_code(self.epilogue.expression),
        }

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        channels = values["in_channels"], values["out_channels"], values.get("group", 1)
        window = Window.from_attributes(values) if "kernel_shape" in values else Window()
        problem = cls(values["dtype"], *channels, window, tf32="tf32" in values)
        if _DY in op.inputs:
            return replace(
                problem, direction="backward_data" if _W in op.inputs else "backward_weight"
            )
        if "output_padding" in values:
            transposition = Transposition(values["output_padding"], values.get("output_shape", ()))
            problem = replace(problem, direction="backward_data", transposition=transposition)
        clamp = values["clamp_min"], values["clamp_max"]
        operands = tuple(map(OperandKind, values.get("operands", ())))
        expression = from_code(values.get("expression", ()), 1 + len(operands))
        return replace(problem, epilogue=Epilogue(_Z in op.inputs, *clamp, expression, operands))

    def check(self) -> None:
        window, channels = self.window, (self.in_channels, self.out_channels)
        require(math.gcd(*channels) % self.groups == 0, f"a group that divides {list(channels)}")
        require(math.prod(channels) // self.groups * window.taps <= _MOST_WEIGHTS, "fewer weights")
        require(not self.tf32 or self.dtype is DType.fp32, "fp32 tensors for tf32")
        if sizing := self.transposition:
            sized_axes = window.rank * (window.auto_pad != "NOTSET")
            require(len(sizing.output_padding) == window.rank, "an output_padding for each axis")
            require(len(sizing.output_shape) == sized_axes, "pads, or auto_pad and output_shape")

    def further_inputs(self) -> list[Operand]:
        return [
            replace(_Z if kind is OperandKind.full else _B, name=f"E{index}")
            for index, kind in enumerate(self.epilogue.operands)
        ]

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        x = inputs[0]
        if self.direction == "backward_weight":
            return [(self.out_channels, *self.window.filter, self.in_channels // self.groups)]
        if self.is_gradient:
            return [inputs[-1]]
        if self.transposition:
            image = self.transposition.output_image(self.window, x[1:-1])
            return [(x[0], *image, self.in_channels)]
        rows = (x[0], *self.window.output_image(x[1:-1])) if self.window.rank else x[:-1]
        return [(*rows, self.out_channels)]

    def fallback(self, opset: int) -> list[Value]:
        if self.direction == "backward_weight":
            return [stored(fallbacks.weight_gradient())]
        if self.is_gradient:
            return [stored(fallbacks.data_gradient())]
        forward = fallbacks.convolution if self.window.rank else fallbacks.matrix_product
        product = fallbacks.transposed_convolution() if self.transposition else forward()
        total = product + wide("Z") if self.epilogue.residual else product
        result = clamped(total, "@clamp_min", "@clamp_max")
        operands = (operand.name for operand in self.further_inputs())
        return [evaluate(self.epilogue.expression, [result, *operands])]

    def fallback_attributes(self) -> Attributes:
        """A body can compute with neither a string nor an absent attribute."""
        if self.direction == "forward":
            return {}
        # The output_shape, or else the size for an empty input, which grows by the stride.
        sizing, empty = self.transposition, (0,) * self.window.rank
        return {
            "fallback_pads_begin": self.window.pads_begin,
            "fallback_sizing": sizing.output_image(self.window, empty) if sizing else (),
            "fallback_same": int(self.window.auto_pad != "NOTSET"),
            "fallback_same_lower": int(self.window.auto_pad == "SAME_LOWER"),
        }


@dataclass(frozen=True)
class BiasGradientProblem(ChannelSumProblem):
    ops = (
        Op(
            "CkConvGradBias",
            "dB `[K]`: the sum over the batch and the image",
            (CHANNELS, *PERMUTATIONS),
            (_DY,),
            (Operand("dB"),),
        ),
    )

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [(self.channels,)]

    def fallback(self, opset: int) -> list[Value]:
        return [stored(node("ReduceSum", node("Flatten", wide("dY"), axis=-1), [0], keepdims=0))]
