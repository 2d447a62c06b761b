"""Problems on which the CPU back end takes one of Winograd's forms, whatever its vector path."""

import itertools
import random

from ckconv_ort.ops import FLOATS
from kernels.backward_cases import GRADIENTS, backward
from kernels.cases import ADD_CLAMP, FP32, PLAIN, RELU, conv, typed

# One for each form, with ragged tiles, vectors and panels.
FORMS = {
    "4x4-of-3": conv((37, 70), (27, 23), (3, 3), pads=1, epilogue=ADD_CLAMP),
    "4x4-of-2": conv((69, 75), (12, 16), (2, 2), pads=(1, 0), pads_end=(0, 0), epilogue=RELU),
    "4x4-of-4": conv((19, 41), (15, 20), (4, 4), auto_pad="SAME_LOWER"),
    "3x3-of-5": conv((35, 45), (17, 15), (5, 5), pads=2, epilogue=ADD_CLAMP),
    "4-of-3": conv((70, 83), (131,), (3,), pads=1, epilogue=ADD_CLAMP),
    "5-of-2": conv((150, 133), (90,), (2,)),
    "5-of-4": conv((45, 70), (102,), (4,), pads=2),
    "6-of-5": conv((41, 67), (95,), (5,), pads=2, epilogue=RELU),
    "4-of-7": conv((33, 50), (99,), (7,), pads=3),
}

# Each cuts its filter into pieces, spreads its tiles, or crosses a block size.
CUTS = {
    "dilated": conv((40, 48), (23, 35), (3, 3), dilations=(2, 3), pads=(2, 3), batch=1),
    "dilated-1d": conv((40, 48), (301,), (7,), dilations=12, pads=36, epilogue=ADD_CLAMP),
    "strided": conv((72, 150), (39, 40), (3, 3), strides=2, pads=1, batch=1),
    "strided-and-dilated": conv((48, 64), (403,), (8,), strides=4, dilations=6, pads=5),
    "stem": conv((3, 128), (47, 55), (7, 7), strides=2, pads=3, epilogue=RELU),
    "oblong": conv((20, 50), (16, 20), (3, 8), pads=(1, 4)),
    "column": conv((64, 64), (35, 5), (3, 1), pads=(1, 0)),
    "3d": conv((34, 52), (3, 12, 15), (3, 3, 3), pads=1, epilogue=ADD_CLAMP, batch=1),
    "3d-flat": conv((24, 40), (12, 15, 2), (3, 3, 1), pads=(1, 1, 0)),
    "groups": conv((99, 111), (15, 16), (3, 3), groups=3, pads=1, epilogue=ADD_CLAMP),
    "wide-padding": conv((40, 64), (21, 20), (3, 3), pads=(5, 0), pads_end=(0, 4)),
    "many-blocks": conv((16, 32), (61, 50), (3, 3), pads=1, batch=3, epilogue=ADD_CLAMP),
    "weights-not-kept": conv((200, 149), (15, 16), (3, 3), pads=1, batch=1, epilogue=ADD_CLAMP),
    "four-tiles": conv((232, 149), (7, 8), (3, 3), pads=1, batch=1, epilogue=ADD_CLAMP),
    "three-tiles": conv((256, 128), (6, 14), (3, 3), batch=1),
    "pieces-not-kept": conv((290, 260), (208,), (11,), pads=5, batch=1),
}

WINOGRAD = FORMS | CUTS


def random_winograd(seed):
    """Nearly all of these take a form."""
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2])
    filter_ = [rng.randint(2, 12 // rank) for _ in range(rank)]
    strides, dilations = ([rng.choice([1, 1, 1, 2, 3]) for _ in filter_] for _ in range(2))
    before, after = ([rng.randrange(size + 1) for size in filter_] for _ in range(2))
    image = tuple(
        size * dilation + stride * rng.randint(*{1: (40, 120), 2: (9, 17)}[rank])
        for size, stride, dilation in zip(filter_, strides, dilations, strict=True)
    )
    groups = rng.choice([1, 1, 2])
    return conv(
        (groups * rng.randint(12, 50), groups * rng.randint(30, 70)),
        image,
        filter_,
        groups=groups,
        epilogue=rng.choice([PLAIN, RELU, ADD_CLAMP]),
        batch=rng.randint(1, 2),
        dtype=rng.choice([*FLOATS, FP32]),
        strides=strides,
        dilations=dilations,
        pads=before,
        pads_end=after,
    )


def winograd_cases(seeds=12):
    """The cases above in each direction, with the types taking turns, and random geometries."""
    cases, dtypes = dict(WINOGRAD), itertools.cycle([*FLOATS, FP32])
    for (name, case), kind in itertools.product(WINOGRAD.items(), ("forward", *GRADIENTS)):
        dtype = next(dtypes)
        if kind == "backward_data" and case.problem.epilogue != PLAIN:
            kind = "transposed"
        turned = case if kind == "forward" else backward(case, kind)
        if typed(turned, dtype) != case:
            cases[f"{name}-{kind}-{dtype.name}"] = typed(turned, dtype)
    for seed in range(seeds):
        case = cases[f"random-{seed}"] = random_winograd(seed)
        kind = (*GRADIENTS, "transposed")[seed % 3]
        cases[f"random-{kind}-{seed}"] = backward(case, kind)
    return {f"winograd-{name}": case for name, case in cases.items()}
