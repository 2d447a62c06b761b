"""The expressions and the ops on a tensor as it lies that the numerical tests run."""

import itertools
import random
import typing
from dataclasses import replace

from ckconv_ort.ops import (
    ArgExtremeProblem,
    ConcatProblem,
    CubicResizeProblem,
    CumSumProblem,
    DType,
    ElementwiseProblem,
    Epilogue,
    ExactReshapeProblem,
    ExpandProblem,
    GridSampleProblem,
    GroupNormProblem,
    IntegerCastProblem,
    LayerNormProblem,
    LocalResponseNormProblem,
    OperandKind,
    PadProblem,
    RangeProblem,
    ReduceMeanProblem,
    ReshapeProblem,
    ResizeProblem,
    SlicedElementwiseProblem,
    SliceProblem,
    TileProblem,
    TransposeProblem,
    Transposition,
)
from ckconv_ort.ops.expression import Operator, Quantizing, Reduction, Standalone, Step
from ckconv_ort.ops.rows import RowReductionProblem
from kernels.cases import BF16, FP16, FP32, conv
from support.single_op import TensorCase

END, BEFORE_START = 2**31 - 1, -(2**31)


def program(text):
    """An expression from "mul 0 1, relu 2"."""
    steps = (step.split() for step in text.split(",") if step)
    known = {each.name: each for each in (*Operator, *Standalone, *Quantizing, *Reduction)}
    return tuple(Step(known[name], tuple(map(int, arguments))) for name, *arguments in steps)


def _declared(shape):
    """In the shapes below, -5 is a dynamic axis whose size is 5 in the run."""
    return tuple(max(size, -1) for size in shape)


def _case(problem, *shapes, sizes=None):
    return TensorCase(problem, tuple(tuple(map(abs, shape)) for shape in shapes), sizes)


def elementwise(text, *shapes, dtype=FP32, in_dtypes=None):
    in_dtypes, declared = in_dtypes or (dtype,) * len(shapes), tuple(map(_declared, shapes))
    return _case(ElementwiseProblem(dtype, in_dtypes, declared, program(text)), *shapes)


def of_slices(text, axis, starts, length, *shapes):
    whole = elementwise(text, *shapes).problem
    return _case(
        SlicedElementwiseProblem(**vars(whole), axis=axis, starts=starts, length=length), *shapes
    )


def concat(axis, *shapes):
    return _case(ConcatProblem(FP32, tuple(map(_declared, shapes)), axis), *shapes)


def sliced(shape, *axes):
    """Each axis is (start, end, step), or None for all of it."""
    bounds = zip(*(axis or (0, END, 1) for axis in axes), strict=True)
    return _case(SliceProblem(FP32, _declared(shape), *bounds), shape)


def pad(shape, pads, mode="constant", fill=0.0):
    return _case(PadProblem(FP32, _declared(shape), pads, mode, fill), shape)


def transpose(shape, perm):
    return _case(TransposeProblem(FP32, _declared(shape), perm), shape)


def reshape(shape, sizes):
    return _case(ReshapeProblem(FP32), shape, sizes=sizes)


def resize(shape, mode, coordinates="half_pixel", nearest_mode="floor", scales=(), sizes=None):
    problem = ResizeProblem(FP32, _declared(shape), mode, coordinates, nearest_mode, scales)
    return _case(problem, shape, sizes=sizes)


def cubic_resize(shape, coordinates="half_pixel", *method, scales=(), sizes=None, dtype=FP32):
    problem = CubicResizeProblem(dtype, _declared(shape), coordinates, *method, scales=scales)
    return _case(problem, shape, sizes=sizes)


def grid_sample(shape, points, *method, dtype=FP32, in_dtype=FP32):
    grid = (shape[0], *points, len(points))
    problem = GridSampleProblem(dtype, in_dtype, (_declared(shape), _declared(grid)), *method)
    return _case(problem, shape, grid)


def mean(shape, *axes):
    return _case(ReduceMeanProblem(FP32, _declared(shape), axes), shape)


def rows(text, shape, axes, *others, dtype=FP32, in_dtype=FP32):
    declared = tuple(map(_declared, (shape, *others)))
    return _case(
        RowReductionProblem(dtype, in_dtype, declared, axes, program(text)), shape, *others
    )


def arg_extreme(shape, axis, is_min=False, last=False, dtype=FP32):
    return _case(ArgExtremeProblem(dtype, _declared(shape), axis, is_min, last), shape)


def cumulative_sum(shape, axis, exclusive=False, reverse=False, in_dtype=FP32):
    return _case(CumSumProblem(FP32, _declared(shape), axis, in_dtype, exclusive, reverse), shape)


def repeat(kind, shape, sizes, result, dtype=FP32):
    return _case(kind(dtype, _declared(shape), _declared(result)), shape, sizes=sizes)


def layer_norm(shape):
    return _case(LayerNormProblem(FP32, _declared(shape), 1e-5), shape)


def group_norm(shape, groups, text=""):
    return _case(GroupNormProblem(FP32, _declared(shape), groups, 1e-5, program(text)), shape)


def in_type(case, dtype):
    """The case with `dtype` wherever it had its output's type."""
    problem = replace(case.problem, dtype=dtype)
    if isinstance(problem, ElementwiseProblem):
        kept = (dtype if t == case.problem.dtype else t for t in problem.in_dtypes)
        problem = replace(problem, in_dtypes=tuple(kept))
    if isinstance(problem, RowReductionProblem) and problem.in_dtype == case.problem.dtype:
        problem = replace(problem, in_dtype=dtype)
    return replace(case, problem=problem)


IMAGE = (-2, -5, -7, 19)
SOFTMAX = "row_max 0, sub 0 1, exp 2, row_sum 3, reciprocal 4, mul 3 5"
LOG_SOFTMAX = """row_max 0, sub 0 1, exp 2, add 3 2, relu 4, sub 3 5, row_sum 5, row_sum 6, sub 1 1,
    exp 9, sub 7 10, add 11 8, log 12, softplus 13, sub 2 14"""
# Of x, a scale and an epsilon.
RMS_NORM = "mul 0 0, row_mean 3, abs 2, add 4 5, sqrt 6, div 0 7, mul 8 1"

# One for each op, to be run in every type.
EACH_OP = {
    "gate": elementwise("sigmoid 1, mul 0 3, add 4 2", IMAGE, (-2, 1, 1, 19), (1, 1, 1, 19)),
    "halves": of_slices("mul 0 1", 3, (0, 24), 24, *[(-2, -5, -7, 48)] * 2),
    "concat-channels": concat(3, IMAGE, (-2, -5, -7, 8), (-2, -5, -7, 1)),
    "slice": sliced(IMAGE, None, (1, -1, 2), (-5, END, 1), (3, 14, 1)),
    "pad": pad(IMAGE, (0, 1, 2, 3, 1, 0, 3, 2), fill=-1.5),
    "shuffle": transpose((-2, -5, -7, 3, 10), (0, 1, 2, 4, 3)),
    "reshape": reshape(IMAGE, (0, -1, 19)),
    "reshape-exact": _case(ExactReshapeProblem(FP32), IMAGE, sizes=(7, -1, 19)),
    "resize": resize(IMAGE, "linear", scales=(1.0, 2.0, 1.7, 1.0)),
    "resize-to": resize(IMAGE, "nearest", "asymmetric", sizes=(2, 11, 4, 19)),
    "mean": mean(IMAGE, 1, 2),
    "softmax": rows(SOFTMAX, IMAGE, (3,)),
    "layer-norm": layer_norm((-2, -9, 75)),
    "group-norm": group_norm((-2, -5, -7, 18), 3),
}

SHAPES = {
    "cast": elementwise("", (-37,), in_dtypes=(BF16,)),
    "mixed-types": elementwise(
        "mul 0 1, sub 3 2", (-6, 21), (1, 1), (-6, 1), dtype=FP16, in_dtypes=(BF16, FP32, FP16)
    ),
    "rank-6-broadcast": elementwise("sub 0 1", (2, 1, -3, 1, 5, 1), (1, -4, 1, 2, 5, -3)),
    "unread-operand": elementwise("neg 1", (-3, 5), (1, 5)),
    "odd-slice": of_slices("sub 0 1", 1, (3, 0), 8, (-70, 16), (1, 8)),
    "one-channel": of_slices(
        "sub 0 1, mul 3 2", 2, (4, 0, 1), 1, (-2, 9, 6), (-2, 9, 1), (1, 9, 2)
    ),
    "sliced-planes": of_slices("div 0 1", 1, (2, 1), 2, (-2, 5, -3, 8), (-2, 3, 1, 1)),
    "slice-and-scalar": of_slices("add 0 1", 0, (1, 0), 3, (4, -37), (1, 1)),
    "concat-batch": concat(0, (-2, 5), (-1, 5), (3, 5)),
    "concat-rows": concat(1, (-2, -3, 4, 5), (-2, -6, 4, 5)),
    "concat-32": concat(1, *((-3, 1 + index % 3) for index in range(32))),
    "slice-backwards": sliced(IMAGE, (-1, BEFORE_START, -1), (END, 0, -2), None, (17, 2, -3)),
    "slice-clamped": sliced((-6, -9), (-100, BEFORE_START, -1), (-100, 100, 4)),
    "pad-reflect": pad(IMAGE, (0, 4, 1, 2, 0, 2, 6, 0), "reflect"),
    "pad-reflect-twice": pad((-2, -3, -1), (0, 7, 2, 0, 5, 1), "reflect"),
    "pad-edge": pad(IMAGE, (1, 0, 9, 1, 0, 2, 1, 3), "edge"),
    "transpose-matrix": transpose((-2, -70, 33), (0, 2, 1)),
    "transpose-one-matrix": transpose((1, 35, 3), (0, 2, 1)),
    "transpose-rows": transpose((-2, -5, 3, 16), (0, 2, 1, 3)),
    "transpose-rank-6": transpose((2, -3, 4, -5, 2, 3), (5, 3, 0, 4, 1, 2)),
    "resize-1d": resize((-2, -13, 5), "linear", "align_corners", sizes=(2, 30, 5)),
    "resize-3d": resize((-1, -3, -4, -5, 3), "linear", scales=(1.0, 2.0, 0.6, 1.5, 1.0)),
    "resize-to-one": resize(IMAGE, "linear", "pytorch_half_pixel", sizes=(2, 1, 9, 19)),
    "mean-last": mean((-3, -5, 77), 2),
    "mean-first": mean((-70, 3, -5), 0),
    "mean-all": mean((-3, -50, 7), 0, 1, 2),
    "layer-norm-1d": layer_norm((1300,)),
    "instance-norm": group_norm((-2, -150, 5), 5),
    "group-norm-silu": group_norm((-2, -5, -7, 16), 4, "sigmoid 0, mul 1 0"),
    "one-group-3d": group_norm((-2, -3, -4, -5, 6), 1),
}

BOOL, UINT8 = DType.boolean, DType.uint8
BYTE_CASES = {
    "image-in": elementwise(
        "mul 0 1", (-2, -41, 3), (1, 1, 3), dtype=FP16, in_dtypes=(UINT8, FP32)
    ),
    "image-out": elementwise("abs 0, ceil 1", (-70, 32), dtype=UINT8, in_dtypes=(FP16,)),
    "broadcast-masks": elementwise(
        "where 0 2 1", (-9, 1), (1, 1301), (-9, 1301), dtype=BOOL, in_dtypes=(BOOL,) * 3
    ),
    "bytes-to-planes": in_type(transpose((-2, -9, -11, 3), (0, 3, 1, 2)), UINT8),
    "mask-transposed": in_type(transpose((-5, 3, 2, 7), (2, 1, 0, 3)), BOOL),
    "mask-reshaped": in_type(reshape(IMAGE, (0, -1, 19)), BOOL),
}

ROWS = {
    "mean": rows("row_mean 0", (-3, -700, 40), (1,)),
    "max": rows("row_max 0", (-5, -77, 1), (1, 2)),
    "l2": rows("mul 0 0, row_sum 1, sqrt 2", (-37, 3, 5), (1, 2), dtype=FP16),
    "log-softmax": rows("row_max 0, sub 0 1, exp 2, row_sum 3, log 4, sub 2 5", (-9, 130), (1,)),
    "rms-norm": rows(RMS_NORM, (-9, 75), (1,), (1, 75), (1, 1), in_dtype=BF16),
    "rms-norm-first": rows(RMS_NORM, (300, -37), (0,), (300, 1), (1, 1), dtype=FP16),
    "softmax-of-one": rows(SOFTMAX, (-9, 1), (1,)),
    "softmax-channels-first": rows(SOFTMAX, (-2, 21, -5, -9), (1,), in_dtype=FP16),
    "softmax-long": rows(SOFTMAX, (-2, 9000), (1,), in_dtype=FP16),
    "min": rows("row_min 0", (-3, 77, 19), (1,)),
    "product": rows("row_prod 0", (-37, 21), (1,)),
    "rms-norm-in-parts": rows(RMS_NORM, (1100, 37), (0,), (1100, 1), (1, 1), in_dtype=FP16),
    "sum-in-parts": rows("row_sum 0", (-1500, 40), (0,)),
}

GPU_ONLY = {
    "argmax": arg_extreme((-2, -5, -7, 21), 3, dtype=FP16),
    "argmin": arg_extreme((-2, 1100, 37), 1, is_min=True),
    "cubic": cubic_resize((-2, -5, -9, 16), scales=(1.0, 2.0, 0.4, 1.0), dtype=FP16),
    "cubic-to": cubic_resize((-2, -5, -7, 3), "asymmetric", -0.5, True, sizes=(2, 11, 4, 3)),
    "grid-sample": grid_sample((-2, -5, -7, 16), (-6, -9), dtype=FP16, in_dtype=FP16),
    "cumsum": cumulative_sum((-3, 77), 1, reverse=True, in_dtype=FP16),
    "expand": repeat(ExpandProblem, (-2, 1, -1, 16), (1, 4, 7, 16), (-2, 4, -7, 16), FP16),
    "expand-last": repeat(ExpandProblem, (-5, 1), (5, 19), (-5, 19)),
    "expand-mask": repeat(ExpandProblem, (-2, 1, 16), (1, 5, 1), (-2, 5, 16), BOOL),
    "int64-to-float": _case(IntegerCastProblem(FP32, DType.int64, (-1, 24)), (45, 24)),
    "int32-to-mask": _case(IntegerCastProblem(BOOL, DType.int32, (-1,)), (1301,)),
    "range": _case(RangeProblem(FP32, (-1,)), sizes=(1301,)),
    "tile": repeat(TileProblem, (-2, 3, 8), (2, 1, 3), (-4, 3, 24)),
    "lrn": _case(LocalResponseNormProblem(FP32, (-1, 5, -1, 70), 5, 0.7, 0.75, 2.0), (2, 5, 3, 70)),
}


def _choices(field):
    return typing.get_args(typing.get_type_hints(ResizeProblem)[field])


# One axis grows and one shrinks, and both meet exact halves.
RESIZE_MODES = {
    f"{rounding or 'linear'}-{coordinates}": resize(
        (-1, -5, -9, 3),
        "nearest" if rounding else "linear",
        coordinates,
        rounding or "floor",
        scales=(1.0, 2.0, 0.4, 1.0),
    )
    for rounding, coordinates in itertools.product(
        ("", *_choices("nearest_mode")), _choices("coordinates")
    )
}

# Each is cut into several ragged blocks and tasks on the CPU.
LARGE = {
    "large-flat": elementwise("add 0 1, gelu 2", (-3, -41, -43, 19), (-3, -41, -43, 19)),
    "large-gate": elementwise("mul 0 1, add 3 2", (-3, -41, -43, 19), (-3, 1, 1, 19), (1, 1, 1, 1)),
    "large-rows": elementwise("mul 0 1, add 3 2", (-41, 2100), (1, 2100), (-41, 1)),
    "large-mask": elementwise("mul 0 1", (-2, -3001, 7), (-2, -3001, 1)),
    "large-concat": concat(2, (-3, -700, 24), (-3, -700, 41)),
    "large-concat-batch": concat(0, (-1, 70001), (-2, 70001)),
    "large-slice": sliced((-3, -61, -63, 24), None, (60, 0, -1), (1, END, 2), None),
    "large-pad": pad((-2, -61, -63, 11), (0, 1, 2, 0, 0, 3, 4, 0), "reflect"),
    "large-pad-line": pad((-100001,), (40000, 7), fill=2.0),
    "large-transpose": transpose((-2, -301, 3, 131), (0, 3, 2, 1)),
    "large-shuffle": transpose((-2, -1001, 2, 29), (0, 1, 3, 2)),
    "large-resize": resize((-2, -31, -33, 21), "linear", sizes=(2, 70, 50, 21)),
    "large-nearest": resize((-2, -31, -33, 21), "nearest", scales=(1.0, 3.0, 2.0, 1.0)),
    "large-mean": mean((-3, -1001, 75), 1),
    "large-mean-last": mean((-70, -1301), 1),
    "large-softmax": rows(SOFTMAX, (-70, -1301), (1,)),
    "large-softmax-middle": rows(SOFTMAX, (-3, 101, -333), (1,)),
    "large-sum-middle": rows("exp 0, row_sum 1", (-3, 101, -333), (1,)),
    "large-rms-norm": rows(RMS_NORM, (-301, 387), (1,), (1, 387), (1, 1)),
    "large-layer-norm": layer_norm((-301, 387)),
    "large-group-norm": group_norm((-2, -71, -73, 20), 4),
}


def random_tensor_case(seed):
    """Few axes are long, and some have one element."""
    rng = random.Random(seed)
    rank = rng.randint(1, 6)
    shape = [-rng.choice([1, 2, 3, 5]) for _ in range(rank)]
    shape[rng.randrange(rank)] = -rng.choice([9, 17, 40])
    shape[rng.randrange(rank)] = -rng.choice([8, 33, 1100 if rank < 4 else 4])
    axis = rng.randrange(rank)

    def broadcast():
        return [rng.choice([size, size, 1]) for size in shape]

    def bounds(size):
        ends = sorted(rng.randint(size - 2, 2 - size) for _ in range(2))
        return rng.choice([None, (*ends, 2), (-1, BEFORE_START, -1), (END, ends[0], -3)])

    def joined():
        return [*shape[:axis], -rng.randint(1, 9), *shape[axis + 1 :]]

    pads = tuple(rng.choice([0, 0, 1, 4]) for _ in range(2 * rank))
    cases = [
        elementwise("mul 0 1, sub 3 2", broadcast(), broadcast(), broadcast()),
        concat(axis, joined(), shape, joined()),
        sliced(shape, *map(bounds, shape)),
        pad(shape, pads, rng.choice(["constant", "reflect", "edge"]), 3.0),
        transpose(shape, tuple(rng.sample(range(rank), rank))),
        mean(shape, *range(axis, rng.randint(axis + 1, rank))),
    ]
    return in_type(cases[seed % len(cases)], rng.choice([FP32, FP16, BF16]))


# swish(sum * e0) + e1
FUSED = Epilogue(
    residual=True,
    clamp_min=-1.0,
    clamp_max=2.0,
    expression=program("mul 0 1, sigmoid 3, mul 3 4, add 5 2"),
    operands=(OperandKind.channel, OperandKind.full),
)
GELU = Epilogue(expression=program("gelu 0"))


def _transposed(case):
    transposition = Transposition((1,) * case.problem.window.rank)
    problem = replace(case.problem, direction="backward_data", transposition=transposition)
    return replace(case, problem=problem)


# Each of these is a CK Tile instance of its own on an AMD target.
DENSE_EPILOGUES = {
    "forward": conv((16, 72), (7, 6), (3, 3), pads=1, epilogue=FUSED, dtype=FP16),
    "grouped": conv((6, 15), (9, 5), (3, 2), groups=3, epilogue=FUSED),
    "transposed": _transposed(conv((24, 16), (4, 5), (2, 2), strides=3, epilogue=FUSED)),
    "gemm": conv((40, 24), (3, 5), (), epilogue=replace(FUSED, residual=False), dtype=BF16),
    "no-operands": conv((8, 8), (21,), (3,), epilogue=GELU, dtype=FP16),
}

DEPTHWISE_EPILOGUES = {
    "depthwise": conv((37, 37), (9, 14), (3, 3), groups=37, pads=1, epilogue=FUSED, dtype=FP16),
    "multiplier": conv((7, 21), (23,), (5,), groups=7, strides=2, epilogue=GELU),
    "depthwise-transposed": _transposed(
        conv((9, 18), (4, 5), (2, 3), groups=9, strides=3, epilogue=FUSED, dtype=BF16)
    ),
}
