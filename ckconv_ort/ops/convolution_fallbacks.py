"""Convolutions in standard ops, using only what means the same in every opset from 13 on.

ConvTranspose takes its result's size as an attribute, and the runtime refuses some valid ones. So
the backward bodies convolve without pads, and work out at run time what to cut off.
"""

from ckconv_ort.ops.windows import CHANNELS_FIRST

# An attribute that a node leaves out, as it does one of pads and auto_pad, is left out here too.
CONVOLVE = f"""{CHANNELS_FIRST}
    w_wide = Cast <to = 1> (W)
    w = Transpose <perm: ints = @to_first> (w_wide)
    y = Conv <kernel_shape: ints = @kernel_shape, strides: ints = @strides, pads: ints = @pads,
        auto_pad: string = @auto_pad, dilations: ints = @dilations, group: int = @group> (x, w, B)
    product = Transpose <perm: ints = @to_last> (y)
"""
MULTIPLY = """
    x = Cast <to = 1> (X)
    w_wide = Cast <to = 1> (W)
    w = Transpose <perm = [1, 0]> (w_wide)
    sums = MatMul (x, w)
    product = Add (sums, B)
"""


def clamp(total: str) -> str:
    """What Clip, Max and Min make of NaN depends on the runtime. A comparison with it is false."""
    return f"""
        low = Constant <value_float: float = @clamp_min> ()
        high = Constant <value_float: float = @clamp_max> ()
        is_low = Less ({total}, low)
        raised = Where (is_low, low, {total})
        is_high = Greater (raised, high)
        clamped = Where (is_high, high, raised)
    """


def _reach(small: str) -> str:
    """`reach`: how many pixels the taps span from all those of the smaller image."""
    return f"""
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        two = Constant <value_ints = [2]> ()
        last = Constant <value_ints = [-1]> ()
        same = Constant <value_int: int = @fallback_same> ()
        filter = Constant <value_ints: ints = @kernel_shape> ()
        stride = Constant <value_ints: ints = @strides> ()
        dilation = Constant <value_ints: ints = @dilations> ()
        small_shape = Shape ({small})
        small_image = Slice (small_shape, one, last)
        steps = Sub (small_image, one)
        last_start = Mul (steps, stride)
        gaps = Sub (filter, one)
        last_tap = Mul (gaps, dilation)
        last_pixel = Add (last_start, last_tap)
        reach = Add (last_pixel, one)
    """


def _begin(whole: str) -> str:
    """`begin`: the padding before an image of `size`, which is cut out of `whole` pixels."""
    return f"""
        stated = Constant <value_ints: ints = @fallback_pads_begin> ()
        lower = Constant <value_int: int = @fallback_same_lower> ()
        difference = Sub ({whole}, size)
        excess = Max (difference, zero)
        rounded = Add (excess, lower)
        half = Div (rounded, two)
        automatic = Mul (half, same)
        begin = Add (stated, automatic)
        origin = Sub (begin, begin)
    """


def _spread(small: str) -> str:
    """`spread`: the transposed convolution, channels-last, from `begin` on and `size` long."""
    return f"""
        small_wide = Cast <to = 1> ({small})
        small = Transpose <perm: ints = @to_first> (small_wide)
        w_wide = Cast <to = 1> (W)
        w = Transpose <perm: ints = @to_first> (w_wide)
        reached = ConvTranspose <kernel_shape: ints = @kernel_shape, strides: ints = @strides,
            dilations: ints = @dilations, group: int = @group> (small, w)
        end = Add (begin, size)
        beyond = Sub (end, reach)
        unreached = Max (beyond, zero)
        margins = Concat <axis = 0> (zero, zero, origin, zero, zero, unreached)
        extended = Pad (reached, margins)
        permutation = Constant <value_ints: ints = @to_last> ()
        axes = Slice (permutation, one, last)
        cut = Slice (extended, begin, end, axes)
        spread = Transpose <perm: ints = @to_last> (cut)
    """


_SIZE_OF_X = """
    x_shape = Shape (X)
    size = Slice (x_shape, one, last)
"""

TRANSPOSED = f"""{_reach("X")}
    sizing = Constant <value_ints: ints = @fallback_sizing> ()
    grows = Sub (one, same)
    strided = Mul (small_image, stride)
    growth = Mul (strided, grows)
    size = Add (sizing, growth)
    extra = Constant <value_ints: ints = @output_padding> ()
    whole = Add (reach, extra)
    {_begin("whole")} {_spread("X")}
    product = Add (spread, B)
"""

DATA = f"""{_reach("dY")} {_SIZE_OF_X} {_begin("reach")} {_spread("dY")}
    dX = Cast <to: int = @dtype> (spread)
"""

# dY is the filter of a convolution over X in which the batch and the channels change places, as do
# the strides and the dilations. An empty batch gains one image of zeros.
WEIGHT = f"""{_reach("dY")} {_SIZE_OF_X} {_begin("reach")}
    given = Slice (x_shape, zero, one)
    batch = Max (given, one)
    filler = Sub (batch, given)
    covered = Add (begin, size)
    lacking = Sub (reach, covered)
    end = Max (lacking, zero)
    x_wide = Cast <to = 1> (X)
    x_margins = Concat <axis = 0> (zero, begin, zero, filler, end, zero)
    x_padded = Pad (x_wide, x_margins)
    starts = Concat <axis = 0> (zero, origin)
    ends = Concat <axis = 0> (batch, reach)
    x_read = Slice (x_padded, starts, ends)

    groups = Constant <value_int: int = @group> ()
    group_count = Mul (groups, one)
    x_channels = Gather (x_shape, last)
    group_channels = Div (x_channels, groups)
    split_shape = Concat <axis = 0> (last, group_count, group_channels)
    x_split = Reshape (x_read, split_shape)
    x_turned = Transpose <perm = [2, 1, 0]> (x_split)
    images_shape = Concat <axis = 0> (group_channels, last, reach)
    images = Reshape (x_turned, images_shape)

    dy_wide = Cast <to = 1> (dY)
    dy_margins = Concat <axis = 0> (zero, origin, zero, filler, origin, zero)
    dy_padded = Pad (dy_wide, dy_margins)
    dy_rows = Flatten <axis = -1> (dy_padded)
    dy_turned = Transpose (dy_rows)
    filters_shape = Concat <axis = 0> (last, batch, small_image)
    filters = Reshape (dy_turned, filters_shape)

    sums = Conv <strides: ints = @dilations, dilations: ints = @strides, group: int = @group>
        (images, filters)
    sum_rows = Flatten <axis = 1> (sums)
    dw_rows = Transpose (sum_rows)
    dw_shape = Concat <axis = 0> (last, filter, group_channels)
    dw = Reshape (dw_rows, dw_shape)
    dW = Cast <to: int = @dtype> (dw)
"""

BIAS = """
    dy = Cast <to = 1> (dY)
    rows = Flatten <axis = -1> (dy)
    axes = Constant <value_ints = [0]> ()
    total = ReduceSum <keepdims = 0> (rows, axes)
    dB = Cast <to: int = @dtype> (total)
"""
