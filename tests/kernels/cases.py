"""The problems that the numerical tests run."""

import itertools
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from ckconv_ort.ops import (
    FLOATS,
    ConvProblem,
    DType,
    Epilogue,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
)
from support.reference import NUMPY_TYPE
from support.single_op import Case, window

FP32, FP16, BF16 = DType.fp32, DType.fp16, DType.bf16
PLAIN = Epilogue()
RELU = Epilogue(clamp_min=0.0)
ADD_CLAMP = Epilogue(residual=True, clamp_min=-0.5, clamp_max=1.5)
POOL_KINDS = ("max", "average", "average_with_pads")


def conv(channels, image, filter_, *, groups=1, epilogue=PLAIN, batch=2, dtype=FP32, **geometry):
    problem = ConvProblem(dtype, *channels, groups, window(filter_, **geometry), epilogue)
    return Case(problem, image, batch)


def pool(kind, channels, image, filter_, *, dtype=FP32, **geometry):
    return Case(PoolProblem(dtype, channels, kind, window(filter_, **geometry)), image)


def global_average(channels, image, dtype=FP32):
    return Case(GlobalAverageProblem(dtype, channels, len(image)), image)


def layout(channels, image, to_last, in_dtype=FP32, dtype=FP32):
    return Case(LayoutProblem(in_dtype, dtype, channels, len(image), to_last), image)


def typed(case, dtype):
    return replace(case, problem=replace(case.problem, dtype=dtype))


def with_epilogue(case, epilogue):
    return replace(case, problem=replace(case.problem, epilogue=epilogue))


def parameters(cases):
    return [pytest.param(case, id=name) for name, case in cases.items()]


CONVS = {
    "stem": conv((3, 16), (17, 15), (7, 7), strides=2, pads=3, epilogue=RELU),
    "residual-block": conv((16, 72), (7, 7), (3, 3), pads=1, epilogue=ADD_CLAMP),
    "strided-pointwise": conv((40, 24), (9, 6), (1, 1), strides=2, batch=3),
    "odd-channels": conv(
        (19, 21), (6, 5), (2, 3), pads=(0, 2), pads_end=(1, 0), epilogue=ADD_CLAMP
    ),
    "grouped": conv((6, 15), (11, 8), (3, 2), groups=3, strides=(2, 1), dilations=(2, 3), pads=2),
    "same-lower-1d": conv((8, 8), (38,), (4,), strides=3, auto_pad="SAME_LOWER"),
    "windows-of-only-padding": conv((8, 8), (2, 3), (2, 2), pads=4),
    "classifier": conv((200, 104), (), (), batch=1),
    "depthwise": conv((37, 37), (9, 14), (3, 3), groups=37, pads=1, epilogue=ADD_CLAMP),
    "depthwise-multiplier": conv((7, 21), (23,), (5,), groups=7, strides=2, dilations=2, pads=3),
}

CONV_3D = conv((8, 16), (4, 6, 5), (3, 2, 3), strides=(1, 2, 1), pads=(1, 0, 2), epilogue=ADD_CLAMP)

OTHER_OPS = {
    "max-pool": pool("max", 24, (13, 12), (3, 3), strides=2, pads=1),
    "max-pool-1d": pool("max", 3, (21,), (4,), strides=3, auto_pad="SAME_UPPER", dtype=BF16),
    "average-pool": pool("average", 19, (7, 9), (3, 2), pads=(1, 0), pads_end=(2, 1), dtype=FP16),
    "average-pool-with-pads-3d": pool("average_with_pads", 5, (4, 5, 6), (2, 3, 3), pads=1),
    "dilated-max-pool": pool("max", 24, (13, 12), (3, 3), strides=(1, 2), dilations=2, pads=2),
    "dilated-average-pool": pool("average", 5, (23,), (4,), dilations=3, pads=3, dtype=FP16),
    "global-average": global_average(70, (7, 7)),
    "global-average-3d": global_average(3, (5, 9, 11), FP16),
    "image-to-last": layout(3, (19, 23), True, dtype=FP16),
    "features-to-first": layout(70, (3, 5, 7), False, in_dtype=BF16),
    "cast": layout(37, (), True, in_dtype=FP16),
}

# Each crosses one of the CPU kernels' block sizes, so that work is cut into ragged pieces.
CPU_BLOCKS = {
    "many-rows": conv((20, 70), (31, 29), (3, 3), pads=1, epilogue=ADD_CLAMP),
    "many-columns": conv((24, 603), (5, 9), (1, 1), epilogue=ADD_CLAMP),
    "long-taps": conv((1201, 83), (4, 5), (2, 2), pads=1, epilogue=ADD_CLAMP),
    "many-taps": conv((17, 33), (9, 9), (7, 7), pads=3),
    "long-filter-lines": conv((5, 9), (3, 90), (2, 251), pads=(1, 125)),
    "one-channel": conv((1, 40), (6, 7, 8), (3, 3, 3), pads=1),
    "many-groups": conv((148, 333), (12, 11), (3, 3), groups=37, pads=1, epilogue=ADD_CLAMP),
    "wide-groups": conv((80, 600), (5, 5), (3, 3), groups=2, pads=1),
    "long-classifier": conv((2048, 1000), (), (), batch=1),
    "depthwise-long-line": conv((50, 50), (2001,), (9,), groups=50, pads=4),
    "depthwise-3d": conv((9, 18), (7, 8, 9), (3, 3, 3), groups=9, dilations=2, pads=5),
    "depthwise-large-multiplier": conv((3, 111), (6, 9), (3, 3), groups=3, epilogue=ADD_CLAMP),
    "depthwise-many-boxes": conv((291, 291), (19, 31), (7, 7), groups=291, pads=3, epilogue=RELU),
    "depthwise-tall-boxes": conv((70, 70), (37, 65), (3, 3), groups=70, pads=1, batch=1),
    "pointwise-many-rows": conv((19, 41), (41, 43), (1, 1), epilogue=ADD_CLAMP),
    "pointwise-deep": conv((701, 115), (9, 13), (1, 1), epilogue=ADD_CLAMP),
    "one-filter": conv((37, 1), (21, 23), (3, 2), pads=1, epilogue=ADD_CLAMP),
    "few-filters": conv((131, 3), (19, 23), (3, 3), pads=1, epilogue=ADD_CLAMP),
    "few-filters-long-lines": conv((31, 7), (9, 29), (2, 11), strides=3, pads=5, epilogue=RELU),
    "few-filters-in-groups": conv((210, 6), (7, 9), (2, 3), groups=3, pads=1, epilogue=ADD_CLAMP),
    "large-pool": pool("max", 67, (45, 71), (3, 3), strides=(2, 1), pads=1),
    "large-global-average": global_average(75, (41, 43)),
    "wide-global-average": global_average(1100, (11, 13)),
    "large-image-to-last": layout(3, (131, 101), True),
    "large-image-to-first": layout(3, (131, 101), False),
    "many-channels-to-last": layout(301, (17, 19), True),
    "many-channels-to-first": layout(301, (17, 19), False),
    "large-cast": layout(1, (191, 193), True),
}


def sliding_cases():
    """Every loop of the sliding kernel: inner tiles and those on each edge, whole and ragged."""
    cases = {}
    for width, stride, (channels, groups) in itertools.product(
        (1, 2, 3, 4, 5, 6, 7, 9, 16), (1, 2, 3), ((37, 37), (36, 18), (40, 10), (48, 6), (32, 2))
    ):
        cases[f"sliding-{width}-by-{stride}-in-{groups}"] = conv(
            (channels, channels),
            (3, 23 * stride),
            (2, width),
            groups=groups,
            strides=stride,
            pads=(1, width // 2),
            epilogue=ADD_CLAMP,
            batch=1,
        )
    for width, stride, channels in itertools.product((3, 5), (1, 2), ((1, 1), (2, 3), (3, 27))):
        cases[f"sliding-stem-{width}-by-{stride}-to-{channels[1]}"] = conv(
            channels, (5, 47), (4, width), strides=stride, pads=2, epilogue=ADD_CLAMP
        )
    depthwise = partial(conv, (19, 19), groups=19, epilogue=ADD_CLAMP)
    return cases | {
        "sliding-dilated": depthwise((9, 61), (3, 5), dilations=(2, 3), pads=(2, 7)),
        "sliding-dilated-past-the-image": depthwise((5,), (3,), dilations=9, pads=9),
        "sliding-dilated-and-strided": depthwise((9, 40), (3, 3), dilations=2, strides=2, pads=2),
        "sliding-3d": depthwise((3, 4, 9), (3, 3, 3), pads=(4, 4, 11)),
        "sliding-stem": conv((3, 32), (9, 47), (3, 3), strides=2, pads=1, epilogue=RELU),
        "sliding-dilated-stem": conv((2, 3), (9, 47), (3, 5), strides=2, dilations=3, pads=1),
    }


def _random_geometry(rng, rank, is_pool):
    """An image, a filter, and the rest of a window that fits them."""
    filter_ = tuple(rng.randint(1, 4) for _ in range(rank))
    dilations = [1 if is_pool else rng.randint(1, 3) for _ in filter_]
    geometry = {"strides": [rng.randint(1, 3) for _ in filter_], "dilations": dilations}
    before, after = ([rng.randrange(size if is_pool else 5) for size in filter_] for _ in range(2))
    image = tuple(
        max(1, (size - 1) * dilation + 1 - sum(pads)) + rng.randrange(24 // rank)
        for size, dilation, *pads in zip(filter_, dilations, before, after, strict=True)
    )
    if rng.random() < 0.25:
        return image, filter_, geometry | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER"])}
    return image, filter_, geometry | {"pads": before, "pads_end": after}


def random_conv(seed, ranks=(1, 2, 3), dtypes=FLOATS):
    rng = random.Random(seed)
    image, filter_, geometry = _random_geometry(rng, rng.choice(ranks), is_pool=False)
    groups, inputs, outputs = rng.choice(
        [
            (1, rng.randint(1, 40), rng.randint(1, 90)),
            (rng.randint(2, 4), rng.randint(2, 20), rng.randint(1, 20)),
            (rng.randint(2, 40), 1, rng.randint(1, 3)),
        ]
    )
    return conv(
        (groups * inputs, groups * outputs),
        image,
        filter_,
        groups=groups,
        epilogue=rng.choice([PLAIN, RELU, ADD_CLAMP]),
        batch=rng.randint(1, 3),
        dtype=rng.choice(dtypes),
        **geometry,
    )


def random_pool(seed):
    rng = random.Random(seed)
    image, filter_, geometry = _random_geometry(rng, rng.randint(1, 3), is_pool=True)
    kind, dtype = rng.choice(POOL_KINDS), rng.choice(FLOATS)
    return pool(kind, rng.randint(1, 40), image, filter_, dtype=dtype, **geometry)


def cpu_cases():
    """Every case above in every type, every register tile, and many random geometries."""
    named = CONVS | {"3d": CONV_3D} | OTHER_OPS | CPU_BLOCKS
    cases = {f"{name}-{t.name}": typed(case, t) for name, case in named.items() for t in FLOATS}
    for rows, columns in itertools.product(range(1, 7), (4, 8, 12, 16, 32, 48, 64, 67)):
        cases[f"tile-{rows}x{columns}"] = conv((5, columns), (rows,), (1,), batch=1)
        cases[f"patch-tile-{rows}x{columns}"] = conv((5, columns), (rows + 1,), (2,), batch=1)
    for rows, columns in itertools.product((1, 2, 3, 7, 9, 25), (17, 24, 39, 48, 80, 85)):
        pointwise = conv((14, columns), (rows,), (1,), batch=1, epilogue=ADD_CLAMP)
        cases[f"pointwise-{rows}x{columns}"] = pointwise
    cases |= sliding_cases()
    cases |= {f"random-conv-{seed}": random_conv(seed) for seed in range(120)}
    return cases | {f"random-pool-{seed}": random_pool(seed) for seed in range(30)}


def cast_cases():
    """(case, x, y): every 16-bit value widened; and narrowed, every tie and its two neighbours."""
    cases = {}
    for dtype in (FP16, BF16):
        narrow = NUMPY_TYPE[dtype]
        values = np.arange(1 << 16, dtype=np.uint16).view(narrow)
        with np.errstate(invalid="ignore", over="ignore"):
            wide = values.astype(np.float32)
            # The second term reaches the tie between the largest number and infinity.
            half_steps = np.diff(wide) / 2
            ties = np.concatenate([wide[:-1] + half_steps, wide[1:] + half_steps])
            nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
            neighbours = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
            hard = np.concatenate([wide, ties, *neighbours, nans, np.float32([1e5, -3e38, 1e-30])])
            rounded = hard.astype(narrow)
        for name, x, y, types in (
            (f"from-{dtype.name}", values, wide, (dtype, FP32)),
            (f"to-{dtype.name}", hard, rounded, (FP32, dtype)),
        ):
            case = replace(layout(1, (), True, *types), batch=len(x))
            cases[name] = case, x[:, None], y[:, None]
    return cases
