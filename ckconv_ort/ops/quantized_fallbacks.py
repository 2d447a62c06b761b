"""Quantized products in standard ops. The runtime folds all that is computed from constants."""

from dataclasses import dataclass

from ckconv_ort.ops import convolution_fallbacks as fallbacks
from ckconv_ort.ops.bodies import Argument, Value, channels_last, node, wide
from ckconv_ort.ops.declaration import LARGEST_FLOAT
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.quantized_spelling import scalar

_CK_CONV = {
    **fallbacks.CONV_ATTRIBUTES,
    **{name: f"@{name}" for name in ("in_channels", "out_channels", "to_first", "to_last")},
    "dtype": int(DType.fp32),
    "clamp_min": -LARGEST_FLOAT,
    "clamp_max": LARGEST_FLOAT,
}


@dataclass(frozen=True)
class Factors:
    """The inputs X and W of a function, with their zero points."""

    has_window: bool
    is_transposed: bool
    has_zero_point: bool
    has_weight_zero_points: bool
    as_unsigned: bool  # The integer ops get W in uint8.

    def in_floats(self, by_our_op: bool) -> Value:
        """The sum times S, plus B."""
        x = wide("X")
        if self.has_zero_point and by_our_op:
            x = node("DequantizeLinear", "X", 1.0, node("Squeeze", "Xz"))
        elif self.has_zero_point:  # Behind that op, the runtime would quantize a Conv's weights.
            x -= scalar("Xz")
        shape = node("Shape", wide("W"))
        if self.is_transposed:  # A channel of the result is a group and a place on W's last axis.
            groups, last = node("Mul", "@group", [1]), node("Gather", shape, [-1])
            rows = node("Concat", groups, [-1], last, axis=0)
            each_channel: Argument = node("Concat", groups, [1], last, axis=0)
        else:
            rows, each_channel = node("Constant", value_ints=[0, -1]), [-1, 1]
        w = node("Reshape", wide("W"), rows)
        if self.has_weight_zero_points:
            w -= node("Reshape", wide("Wz"), each_channel)
        w = node("Reshape", w * node("Reshape", "S", each_channel), shape)
        if by_our_op:
            return node("ai.ckconv.CkConv", x, w, "B", **_CK_CONV)
        if self.is_transposed:
            return fallbacks.transposed_convolution(x, w)
        return (fallbacks.convolution if self.has_window else fallbacks.matrix_product)(x, w)

    def summed(self) -> Value:
        """In int32."""
        x, x_zero, w, w_zero = self._integers()
        if not self.has_window:
            return node("MatMulInteger", x, w, x_zero, w_zero)
        return channels_last(node("ConvInteger", x, w, x_zero, w_zero, **fallbacks.CONV_ATTRIBUTES))

    def requantized(self, scale: str, zero_point: str) -> Value:
        x, x_zero, w, w_zero = self._integers()
        bias = node("Cast", node("Round", node("Div", "B", "S")), to=int(DType.int32))
        y = scalar(scale), scalar(zero_point, DType.uint8)
        inputs = x, 1.0, x_zero, w, "S", w_zero, *y, bias
        return channels_last(node("QLinearConv", *inputs, **fallbacks.CONV_ATTRIBUTES))

    def _integers(self) -> tuple[Argument, Value, Value, Value]:
        """X, its zero point, W and its zero point, in ONNX's layout."""

        def signed_as_asked(values: Argument) -> Value:
            if self.as_unsigned:
                return node("Cast", wide(values) + 128.0, to=int(DType.uint8))
            return node("Cast", values, to=int(DType.int8))

        x_zero = scalar("Xz" if self.has_zero_point else 0.0, DType.uint8)
        w_zero = signed_as_asked(node("Gather", "Wz", 0) if self.has_weight_zero_points else 0.0)
        if not self.has_window:
            return "X", x_zero, node("Transpose", signed_as_asked("W"), perm=[1, 0]), w_zero
        x, w = (node("Transpose", each, perm="@to_first") for each in ("X", signed_as_asked("W")))
        return x, x_zero, w, w_zero
