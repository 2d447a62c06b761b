"""Expressions and the ops on a tensor as it lies, in float64 NumPy."""

import math

import ml_dtypes
import numpy as np

from ckconv_ort.ops import (
    ArgExtremeProblem,
    ConcatProblem,
    CubicResizeProblem,
    CumSumProblem,
    ElementwiseProblem,
    ExpandProblem,
    GridSampleProblem,
    GroupNormProblem,
    IntegerCastProblem,
    LayerNormProblem,
    LocalResponseNormProblem,
    PadProblem,
    QuantizedConcatProblem,
    RangeProblem,
    ReduceMeanProblem,
    ReshapeProblem,
    ResizeProblem,
    SlicedElementwiseProblem,
    SliceProblem,
    TileProblem,
    TransposeProblem,
)
from ckconv_ort.ops.computed import FillProblem, PadByProblem, SliceByProblem
from ckconv_ort.ops.indexing import IndexedProblem, SelectProblem
from ckconv_ort.ops.matrices import MatMulProblem, MatrixProblem
from ckconv_ort.ops.recurrent import RecurrentProblem
from ckconv_ort.ops.rows import RowReductionProblem
from support import recurrent_reference
from support.sampling_reference import grid_sample, resize

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _to_integers(least):
    return lambda x, scale, zero: np.fmin(np.fmax(np.round(x / scale) + zero, least), least + 255)


def _to_fp8(kind):
    most = float(ml_dtypes.finfo(kind).max)
    return lambda x, scale: np.clip(x / scale, -most, most).astype(kind).astype(np.float64)


OPERATORS = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "log": np.log,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "round", "sign")},
    "pow": np.vectorize(lambda base, exponent: np.float64(base) ** np.float64(exponent)),
    "less": lambda a, b: np.float64(a < b),
    "less_equal": lambda a, b: np.float64(a <= b),
    "equal": lambda a, b: np.float64(a == b),
    "not_equal": lambda a, b: np.float64(a != b),
    "where": np.where,
    "quantize_uint8": _to_integers(0),
    "quantize_int8": _to_integers(-128),
    "quantize_fp8": _to_fp8(ml_dtypes.float8_e4m3fn),
    "quantize_fp8_fnuz": _to_fp8(ml_dtypes.float8_e4m3fnuz),
    **dict.fromkeys(("dequantize_uint8", "dequantize_int8"), lambda q, s, zero: (q - zero) * s),
}


def apply(expression, operands):
    values = list(operands)
    with np.errstate(all="ignore"):
        for step in expression:
            values.append(OPERATORS[step.operator.name](*(values[i] for i in step.arguments)))
    return np.broadcast_to(values[-1], np.broadcast_shapes(*map(np.shape, operands)))


def requantized(problem, function, *inputs):
    """`function` of the real numbers that the inputs stand for, as uint8 levels."""
    *given, result = zip(problem.scales, problem.zero_points, strict=True)
    reals = ((x - zero) * scale for x, (scale, zero) in zip(inputs, given, strict=True))
    return OPERATORS["quantize_uint8"](function(*reals), *result)


def evaluate(problem, inputs):
    """`inputs` is a list of float64 arrays."""
    x = inputs[0]
    match problem:
        case SlicedElementwiseProblem(axis=axis, length=length):
            cuts = [(slice(None),) * axis + (slice(n, n + length),) for n in problem.starts]
            return apply(problem.expression, [x[cut] for x, cut in zip(inputs, cuts, strict=True)])
        case ElementwiseProblem():
            return apply(problem.expression, inputs)
        case IntegerCastProblem():
            return x != 0 if problem.dtype.name == "boolean" else x
        case RangeProblem():
            return np.arange(x[0])
        case MatrixProblem():
            return _multiply(problem, inputs).transpose(problem.perm)
        case RecurrentProblem():
            return recurrent_reference.outputs(problem, inputs)[0]
        case QuantizedConcatProblem():
            return requantized(problem, lambda *parts: np.concatenate(parts, problem.axis), *inputs)
        case ConcatProblem():
            return np.concatenate(inputs, problem.axis)
        case SliceProblem():
            return x[np.ix_(*map(_sliced, x.shape, problem.starts, problem.ends, problem.steps))]
        case PadProblem():
            fill = {"constant_values": problem.fill} if problem.mode == "constant" else {}
            return np.pad(x, np.reshape(problem.pads, (2, -1)).T, problem.mode, **fill)
        case IndexedProblem() | SelectProblem():
            return _gather(problem, x, inputs[1].astype(int))
        case SliceByProblem():
            for axis, *bounds in zip(problem.axes, *inputs[1:], problem.steps, strict=True):
                x = x.take(_sliced(x.shape[axis], *map(int, bounds)), axis)
            return x
        case PadByProblem():
            return _crop_and_pad(problem, x, inputs[1].astype(int).reshape(2, -1).T)
        case FillProblem():
            return np.full(inputs[1].astype(int), x.item())
        case TransposeProblem():
            return x.transpose(problem.perm)
        case ReshapeProblem():
            return x.reshape([int(size) or x.shape[axis] for axis, size in enumerate(inputs[1])])
        case ResizeProblem() | CubicResizeProblem():
            return resize(problem, *inputs)
        case GridSampleProblem():
            return grid_sample(problem, *inputs)
        case ReduceMeanProblem():
            return x.mean(problem.axes, keepdims=True)
        case RowReductionProblem():
            return _reduce_rows(problem, inputs)
        case ArgExtremeProblem():
            return _arg_extreme(problem, -x if problem.is_min else x)
        case CumSumProblem():
            return _cumulative_sum(problem, x)
        case ExpandProblem():
            return np.broadcast_to(x, np.broadcast_shapes(x.shape, [*map(int, inputs[1])]))
        case TileProblem():
            return np.tile(x, inputs[1].astype(int))
        case LocalResponseNormProblem(size=size):
            channels = np.arange(x.shape[-1])
            sums = x**2 @ (np.abs(channels[:, None] - channels) <= size // 2)
            return x / (problem.bias + problem.alpha / size * sums) ** problem.beta
        case LayerNormProblem():
            return _normalize(x, -1, problem.epsilon) * inputs[1] + inputs[2]
        case GroupNormProblem(groups=groups):
            grouped = x.reshape(len(x), math.prod(x.shape[1:-1]), groups, x.shape[-1] // groups)
            normal = _normalize(grouped, (1, 3), problem.epsilon).reshape(x.shape)
            return apply(problem.expression, [normal * inputs[1] + inputs[2]])
    raise TypeError(f"no reference for {problem}")


def _multiply(problem, inputs):
    def seen(x, view):
        bounds = zip(view.starts, view.lengths, strict=True)
        return x[*(slice(a, None if n < 0 else a + n) for a, n in bounds)].transpose(view.perm)

    operands = list(map(seen, inputs, problem.views))
    addend = operands.pop() if problem.addend_dtype else 0.0
    scores = np.einsum("...ik,...kj", *operands[:2]) * problem.scale
    if isinstance(problem, MatMulProblem):
        return scores + addend
    mask_type = problem.addend_dtype and problem.addend_dtype.name
    bias = np.where(addend, 0, -np.inf) if mask_type == "boolean" else addend
    if problem.causal:
        bias = bias + np.triu(np.full(scores.shape[-2:], -np.inf), 1)
    scores = scores + bias
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights = powers / powers.sum(-1, keepdims=True)
    if problem.zeroed.name == "undefined":
        weights = np.nan_to_num(weights)
    elif problem.zeroed.name == "masked":
        least = np.finfo(np.float16 if mask_type == "fp16" else np.float32).min
        weights = np.where((bias <= float(least)).all(-1, keepdims=True), 0, weights)
    return np.einsum("...ik,...kj", weights, operands[2])


def _reduce_rows(problem, inputs):
    length = math.prod(inputs[0].shape[axis] for axis in problem.axes)
    operators = OPERATORS | {
        "row_sum": lambda x: x.sum(problem.axes, keepdims=True),
        "row_mean": lambda x: x.sum(problem.axes, keepdims=True) / max(length, 1),
        "row_max": lambda x: x.max(problem.axes, keepdims=True, initial=-np.inf),
        "row_min": lambda x: x.min(problem.axes, keepdims=True, initial=np.inf),
        "row_prod": lambda x: x.prod(problem.axes, keepdims=True),
    }
    values = list(inputs)
    with np.errstate(all="ignore"):
        for step in problem.expression:
            values.append(operators[step.operator.name](*(values[i] for i in step.arguments)))
    return values[-1]


def _arg_extreme(problem, x):
    """As in ONNX Runtime, a NaN wins only in the first place."""
    axis = problem.axis
    is_best = x == np.fmax.reduce(x, axis, keepdims=True)
    places = is_best.argmax(axis, keepdims=True)
    if problem.select_last_index:
        places = x.shape[axis] - 1 - np.flip(is_best, axis).argmax(axis, keepdims=True)
    return np.where(np.isnan(x.take([0], axis)), 0, places)


def _cumulative_sum(problem, x):
    x = np.moveaxis(x, problem.axis, 0)[:: -1 if problem.reverse else 1]
    if problem.exclusive:
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return np.moveaxis(x.cumsum(0)[:: -1 if problem.reverse else 1], 0, problem.axis)


def _gather(problem, x, indices):
    axis = problem.axis
    if problem.op.name == "CkGatherElements":
        places = [*np.indices(indices.shape)]
        return x[*places[:axis], indices, *places[axis + 1 :]]
    if problem.op.name == "CkGatherND":
        return x[*np.indices(indices.shape[:-1])[:axis], *np.moveaxis(indices, -1, 0)]
    return x.take(indices, axis)


def _crop_and_pad(problem, x, pads):
    x = x[*(slice(max(-before, 0), after if after < 0 else None) for before, after in pads)]
    fill = {"constant_values": problem.fill} if problem.mode == "constant" else {}
    return np.pad(x, np.maximum(pads, 0), problem.mode, **fill)


def _sliced(size, start, end, step):
    """Unlike Python, ONNX starts a backward slice at the first element at the least."""
    if step < 0 and start < -size:
        start = 0
    return np.arange(size)[start:end:step]


def _normalize(x, axes, epsilon):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)
