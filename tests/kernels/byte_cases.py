"""The copies, pools and concatenations of uint8 that lie between quantized convolutions."""

from dataclasses import replace

import numpy as np

from ckconv_ort.ops import (
    QuantizedConcatProblem,
    QuantizedGlobalAverageProblem,
    QuantizedPoolProblem,
)
from kernels import tensor_cases
from kernels.tensor_cases import END, UINT8, concat, in_type, pad, resize, sliced, transpose
from support.single_op import Case, window


def parameters(*pairs):
    """Of each input and the result, a scale and a zero point."""
    scales, zero_points = zip(*pairs, strict=True)
    return {"scales": tuple(float(np.float32(s)) for s in scales), "zero_points": zero_points}


# Both ends of the result saturate in a small window, and no mean is near a tie often.
_AVERAGED = parameters((0.0473, 100), (0.0131, 77))


def pool(kind, channels, image, filter_, **geometry):
    given = {} if kind == "max" else _AVERAGED
    problem = QuantizedPoolProblem(UINT8, channels, kind, window(filter_, **geometry), **given)
    return Case(problem, image)


def global_average(channels, image):
    given = parameters((0.0473, 120), (0.0037, 31))
    return Case(QuantizedGlobalAverageProblem(UINT8, channels, len(image), **given), image)


def requantized_concat(axis, *shapes):
    """The first input has the result's scale and zero point."""
    case, result = tensor_cases.concat(axis, *shapes), (0.0317, 93)
    others = ((0.0113 * index + 0.007, 53 * index % 256) for index in range(1, len(shapes)))
    fields = vars(case.problem) | {"dtype": UINT8} | parameters(result, *others, result)
    return replace(case, problem=QuantizedConcatProblem(**fields))


_IMAGE, _ODD = (-2, -5, -7, 32), (-2, -5, -7, 3)
_COPIES = {
    "concat": concat(3, _IMAGE, (-2, -5, -7, 16)),
    "concat-odd": concat(3, _IMAGE, _ODD),
    "slice": sliced(_IMAGE, None, (1, -1, 2), None, (16, END, 1)),
    "pad": pad(_IMAGE, (0, 1, 2, 0, 0, 0, 3, 0), fill=201.0),
    "pad-reflect": pad(_ODD, (0, 4, 1, 0, 0, 2, 6, 0), "reflect"),
    "resize": resize(_IMAGE, "nearest", "asymmetric", scales=(1.0, 2.0, 2.0, 1.0)),
    "resize-to": resize(_ODD, "nearest", sizes=(2, 11, 4, 3)),
    "resize-3d": resize((-2, -2, -3, -4, 6), "nearest", scales=(1.0, 2.0, 0.7, 1.5, 1.0)),
    "image-to-last": transpose((-2, 3, -9, -23), (0, 2, 3, 1)),
    "to-first": transpose((-2, -9, -11, 37), (0, 3, 1, 2)),
    "shuffle": transpose((-2, -5, -7, 2, 58), (0, 1, 2, 4, 3)),
}
COPIES = {name: in_type(case, UINT8) for name, case in _COPIES.items()}

CASES = COPIES | {
    "max": pool("max", 80, (9, 12), (3, 3), strides=2, pads=1),
    "max-dilated": pool("max", 3, (9, 12), (2, 5), dilations=(3, 1), pads=(0, 2)),
    "max-3d": pool("max", 12, (4, 5, 6), (2, 2, 2), strides=2, auto_pad="SAME_UPPER"),
    "average": pool("average", 32, (9, 12), (3, 3), pads=1),
    "average-with-pads": pool("average_with_pads", 20, (9, 12), (3, 4), strides=2, pads=1),
    "average-1d": pool("average", 5, (40,), (2,), strides=2),
    "global-average": global_average(80, (7, 7)),
    "global-average-long": global_average(19, (1500,)),
    "requantized": requantized_concat(3, _IMAGE, (-2, -5, -7, 16), _IMAGE),
    "requantized-rows": requantized_concat(1, (-2, -3, 5), (-2, -40, 5)),
}
