"""The problems of the backward directions, made from forward ones."""

import itertools
import random
from dataclasses import replace

from ckconv_ort.ops import FLOATS, BiasGradientProblem, Transposition
from kernels.cases import (
    ADD_CLAMP,
    CONV_3D,
    CONVS,
    CPU_BLOCKS,
    FP32,
    PLAIN,
    conv,
    random_conv,
    typed,
)
from support import reference
from support.single_op import Case

GRADIENTS = ("backward_data", "backward_weight")


def gradient(case, direction):
    return replace(case, problem=replace(case.problem, direction=direction, epilogue=PLAIN))


def transposed(case, output_padding=0, output_shape=()):
    """The transposed convolution of an input with the case's image."""
    if isinstance(output_padding, int):
        output_padding = (output_padding,) * len(case.image)
    sizes = Transposition(tuple(output_padding), tuple(output_shape))
    return replace(
        case, problem=replace(case.problem, direction="backward_data", transposition=sizes)
    )


def undoing(case):
    """The transposed convolution from a forward case's output shape to its input shape."""
    window = case.problem.window
    small = replace(case, image=reference.output_image(window, case.image))
    if window.auto_pad != "NOTSET":
        return transposed(small, output_shape=case.image)
    short = reference.transposed_image(transposed(small).problem, small.image)
    return transposed(small, [want - got for want, got in zip(case.image, short, strict=True)])


def backward(case, kind):
    """`kind` is a gradient's direction, or "transposed"."""
    return undoing(case) if kind == "transposed" else gradient(case, kind)


def bias_gradient(channels, image, dtype=FP32, batch=2):
    return Case(BiasGradientProblem(dtype, channels, len(image)), image, batch)


def _in_each_direction(forward):
    return {
        f"{name}-{kind}": backward(case, kind)
        for name, case in forward.items()
        if case.image
        for kind in (*GRADIENTS, "transposed")
    }


FORWARD = {name: case for name, case in CONVS.items() if case.image} | {
    "strided-block": conv((16, 24), (10, 11), (3, 3), strides=2, pads=1, epilogue=ADD_CLAMP),
    "strides-past-the-filter": conv((5, 7), (14, 12), (2, 1), strides=(5, 3), epilogue=ADD_CLAMP),
    "stride-12": conv((8, 8), (26, 37), (12, 12), strides=12, batch=1),
    "stride-past-the-image": conv((3, 5), (4, 9), (3, 3), strides=(100, 17), pads=1),
    "stride-and-dilation-share-a-factor": conv((8, 16), (41,), (5,), strides=6, dilations=4),
    "image-smaller-than-the-stride": conv((3, 5), (1, 2), (5, 5), strides=3, pads=2),
    "aligned-groups": conv((24, 48), (6, 7), (3, 3), groups=3, strides=(1, 2), pads=1),
    "one-input-channel": conv((1, 19), (9, 8), (2, 2), strides=2, epilogue=ADD_CLAMP),
    "one-filter-a-group": conv((15, 5), (7, 6), (3, 2), groups=5, pads=1),
    "depthwise-strided": conv((24, 24), (11, 12), (5, 3), groups=24, strides=2, pads=(2, 1)),
    "depthwise-gaps": conv((5, 10), (9, 13), (2, 2), groups=5, strides=(3, 4), epilogue=ADD_CLAMP),
    "depthwise-multiplier-3d": conv((6, 24), (4, 5, 6), (2, 3, 2), groups=6, strides=2, pads=1),
}

BACKWARD = _in_each_direction(FORWARD) | {
    "output-padding-past-the-stride": transposed(conv((5, 3), (3, 4), (2, 2), strides=2), (5, 1)),
    "pads-swallow-inputs": transposed(conv((8, 8), (9, 8), (3, 3), strides=2, pads=(7, 4))),
    "output-shape-cuts": transposed(
        conv((3, 5), (5, 6), (4, 3), strides=(2, 3), auto_pad="SAME_LOWER"), (1, 0), (8, 15)
    ),
    "output-shape-grows": transposed(
        conv((3, 5), (3, 2), (3, 3), strides=2, auto_pad="SAME_UPPER"), 0, (8, 9)
    ),
}

BIAS_GRADIENTS = {
    "1d": bias_gradient(3, (301,)),
    "2d": bias_gradient(70, (9, 11), batch=3),
    "3d": bias_gradient(16, (3, 4, 5)),
    "one-element": bias_gradient(1, (1,), batch=1),
}

# Each crosses one of the CPU kernels' block sizes. The long ones are summed in pieces.
BACKWARD_CPU_BLOCKS = _in_each_direction(
    {name: case for name, case in CPU_BLOCKS.items() if hasattr(case.problem, "groups")}
    | {
        "long-sum": conv((3, 7), (301, 199), (2, 2), strides=(1, 2), batch=3),
        "long-depthwise-sum": conv((35, 70), (67, 59), (3, 3), groups=35, strides=2, batch=5),
        "many-filters": conv((20, 601), (21, 20), (2, 2), strides=(2, 1), epilogue=ADD_CLAMP),
        "wide-depthwise": conv((345, 690), (21, 20), (7, 7), groups=345, pads=3),
        "wide-gaps": conv((70, 9), (45, 47), (1, 1), strides=2, epilogue=ADD_CLAMP),
    }
) | {"long-bias": bias_gradient(21, (211, 199)), "wide-bias": bias_gradient(2101, (21, 20))}


def random_transposed(seed, **choices):
    """Unlike `undoing`, it has any output padding and any output shape."""
    rng, case = random.Random(seed), undoing(random_conv(seed, **choices))
    sizes = case.problem.transposition
    return transposed(
        case,
        [padding + rng.randrange(3) for padding in sizes.output_padding],
        [max(1, size + rng.randint(-4, 4)) for size in sizes.output_shape],
    )


def backward_cpu_cases():
    """The cases above in every type, every register tile, and many random geometries."""
    named = BACKWARD | _in_each_direction({"3d": CONV_3D})
    named |= {f"bias-{name}": case for name, case in BIAS_GRADIENTS.items()}
    cases = {f"{name}-{t.name}": typed(case, t) for name, case in named.items() for t in FLOATS}
    # Block sizes do not depend on the type, so these take turns.
    for (name, case), dtype in zip(BACKWARD_CPU_BLOCKS.items(), itertools.cycle([*FLOATS, FP32])):
        cases[f"{name}-{dtype.name}"] = typed(case, dtype)
    for rows, columns in itertools.product(range(1, 7), (4, 8, 12, 16, 32, 48, 64, 67)):
        tile = conv((columns, rows), (5,), (1,))
        cases[f"weight-tile-{rows}x{columns}"] = gradient(tile, "backward_weight")
    for multiplier in range(2, 19):
        wide = conv((11, 11 * multiplier), (12,), (3,), groups=11, epilogue=ADD_CLAMP)
        cases |= _in_each_direction({f"multiplier-{multiplier}": wide})
    for seed in range(80):
        cases |= {f"random-{kind}-{seed}": gradient(random_conv(seed), kind) for kind in GRADIENTS}
        cases[f"random-transposed-{seed}"] = random_transposed(seed)
    return cases
