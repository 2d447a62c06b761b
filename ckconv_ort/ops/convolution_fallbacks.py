"""Convolutions in standard ops, using only what means the same in every opset from 13 on.

ConvTranspose takes its result's size as an attribute, and the runtime refuses some valid ones. So
the backward bodies convolve without pads, and work out at run time what to cut off.
"""

from ckconv_ort.ops.bodies import (
    Argument,
    Value,
    channels_first,
    channels_last,
    image_of,
    node,
    wide,
)

_FILTER = {name: f"@{name}" for name in ("kernel_shape", "strides", "dilations", "group")}
# An attribute that a node leaves out, as it does one of these two, is left out here too.
CONV_ATTRIBUTES = {"pads": "@pads", "auto_pad": "@auto_pad", **_FILTER}


def convolution(x: Argument = "X", w: Argument = "W") -> Value:
    return channels_last(node("Conv", channels_first(x), channels_first(w), "B", **CONV_ATTRIBUTES))


def matrix_product(x: Argument = "X", w: Argument = "W") -> Value:
    return node("MatMul", wide(x), node("Transpose", wide(w), perm=[1, 0])) + "B"


def transposed_convolution(x: Argument = "X", w: Argument = "W") -> Value:
    small_image = image_of(node("Shape", x))
    growth = small_image * "@strides" * node("Sub", [1], "@fallback_same")
    size, reach = node("Add", "@fallback_sizing", growth), _reach(small_image)
    return _spread(x, w, reach, _begin(reach + "@output_padding", size), size) + "B"


def data_gradient() -> Value:
    size, reach = image_of(node("Shape", "X")), _reach(image_of(node("Shape", "dY")))
    return _spread("dY", "W", reach, _begin(reach, size), size)


def weight_gradient() -> Value:
    """dY is the filter of a convolution over X in which the batch and the channels change places.

    So do the strides and the dilations. An empty batch gains one image of zeros.
    """
    x_shape, small_image = node("Shape", "X"), image_of(node("Shape", "dY"))
    size, reach = image_of(x_shape), _reach(small_image)
    given = node("Slice", x_shape, [0], [1])
    batch, begin = node("Max", given, [1]), _begin(reach, size)
    filler, origin = batch - given, begin - begin
    end = node("Max", reach - (begin + size), [0])
    x = node("Pad", wide("X"), _joined([0], begin, [0], filler, end, [0]))
    x = node("Slice", x, _joined([0], origin), _joined(batch, reach))

    # A constant: ONNX Runtime 1.30 fails to merge a Reshape by computed sizes with the next one.
    group_channels = node("Mul", "@in_channels", [1]) / "@group"
    x = node("Reshape", x, _joined([-1], node("Mul", "@group", [1]), group_channels))
    x = node("Reshape", node("Transpose", x, perm=[2, 1, 0]), _joined(group_channels, [-1], reach))

    dy = node("Pad", wide("dY"), _joined([0], origin, [0], filler, origin, [0]))
    dy = node("Transpose", node("Flatten", dy, axis=-1))
    dy = node("Reshape", dy, _joined([-1], batch, small_image))

    sums = node("Conv", x, dy, strides="@dilations", dilations="@strides", group="@group")
    rows = node("Transpose", node("Flatten", sums, axis=1))
    return node("Reshape", rows, _joined([-1], "@kernel_shape", group_channels))


def _joined(*sizes: Argument) -> Value:
    return node("Concat", *sizes, axis=0)


def _reach(small_image: Value) -> Value:
    """How many pixels the taps span from all those of the smaller image."""
    last_tap = node("Sub", "@kernel_shape", [1]) * "@dilations"
    return (small_image - [1]) * "@strides" + last_tap + [1]


def _begin(whole: Value, size: Value) -> Value:
    """The padding before an image of `size`, which is cut out of `whole` pixels."""
    half = (node("Max", whole - size, [0]) + "@fallback_same_lower") / [2]
    return node("Add", "@fallback_pads_begin", half * "@fallback_same")


def _spread(small: Argument, w: Argument, reach: Value, begin: Value, size: Value) -> Value:
    """The transposed convolution, channels-last, from `begin` on and `size` long."""
    reached = node("ConvTranspose", channels_first(small), channels_first(w), **_FILTER)
    end = begin + size
    margins = _joined([0], [0], begin - begin, [0], [0], node("Max", end - reach, [0]))
    image_axes = image_of("@to_last")
    return channels_last(node("Slice", node("Pad", reached, margins), begin, end, image_axes))
