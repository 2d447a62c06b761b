"""What each op must give, in float64 NumPy.

It reads the fields of a problem and calls none of the product's code, geometry included.
"""

import math

import ml_dtypes
import numpy as np

from ckconv_ort.ops import (
    BiasGradientProblem,
    ConvProblem,
    DType,
    FlattenProblem,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
    QuantizedConvProblem,
    QuantizedGlobalAverageProblem,
    QuantizedPoolProblem,
    TensorProblem,
)
from support import tensor_reference
from support.tensor_reference import requantized

NUMPY_TYPE = {DType.fp32: np.float32, DType.fp16: np.float16, DType.bf16: ml_dtypes.bfloat16}
NUMPY_TYPE |= {DType.uint8: np.uint8, DType.boolean: np.bool_}
NUMPY_TYPE |= {DType.int32: np.int32, DType.int64: np.int64, DType.int8: np.int8}
NUMPY_TYPE |= {DType.fp8: ml_dtypes.float8_e4m3fn, DType.fp8_fnuz: ml_dtypes.float8_e4m3fnuz}
TOLERANCE = {DType.fp32: 2e-5, DType.fp16: 1e-3, DType.bf16: 8e-3}
TOLERANCE |= {DType.uint8: 0, DType.boolean: 0}
TF32_TOLERANCE = 1e-3


def relative_error(actual, expected):
    """The L2 norm of the difference over that of `expected`."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    difference = np.linalg.norm(actual - expected)
    return difference / np.linalg.norm(expected) if difference else 0.0


def assert_close(actual, expected, dtype, tf32=False):
    """NaN and infinity must be in the same places, and the rest within the type's tolerance."""
    assert actual.dtype == NUMPY_TYPE[dtype]
    assert actual.shape == expected.shape
    actual, finite = actual.astype(np.float64), np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error = relative_error(actual[finite], expected[finite])
    tolerance = TF32_TOLERANCE if tf32 else TOLERANCE[dtype]
    assert error <= tolerance, f"the relative error is {error:.3g}"


def assert_within_a_step(actual, expected, dtype):
    """Of an 8-bit type. Only a value next to a tie may be rounded the other way, and few are."""
    assert (actual.dtype, actual.shape) == (NUMPY_TYPE[dtype], expected.shape)
    actual, is_number = actual.astype(np.float64), ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), ~is_number)
    levels = np.unique(np.arange(256, dtype=np.uint8).view(NUMPY_TYPE[dtype]).astype(np.float64))
    steps = np.abs(np.subtract(*(levels.searchsorted(x[is_number]) for x in (actual, expected))))
    assert steps.max(initial=0) <= 1, f"a value is {steps.max()} steps off"
    assert steps.sum() <= 1 + steps.size / 500, f"{steps.sum()} of {steps.size} values differ"


def assert_identical(actual, expected):
    """The same bits, except that any NaN stands for any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual[~nan].view(bits), expected[~nan].view(bits))


def evaluate(problem, inputs):
    """The op's output, unrounded. `inputs` maps names to arrays.

    The names are x, dy, w, b, z and an epilogue's e0, e1, ...; or a tensor op's x0, x1, ...
    """
    inputs = {name: array.astype(np.float64) for name, array in inputs.items()}
    x, dy, w = (inputs.get(name) for name in ("x", "dy", "w"))
    with np.errstate(invalid="ignore"):
        if isinstance(problem, TensorProblem):
            return tensor_reference.evaluate(problem, list(inputs.values()))
        match problem:
            case QuantizedConvProblem():
                return _finish(_quantized_sums(problem, inputs) * inputs["s"], problem, inputs)
            case ConvProblem(direction="forward"):
                return _finish(convolve(x, w, problem.window, problem.groups), problem, inputs)
            case ConvProblem(direction="backward_data", transposition=None, window=window):
                image = x.shape[1:-1]
                before = [_axis(window, axis, size)[0] for axis, size in enumerate(image)]
                return spread(dy, w, window, problem.groups, before, image)
            case ConvProblem(direction="backward_data"):
                before, image = _transposed_axes(problem, x.shape[1:-1])
                y = spread(x, w, problem.window, problem.groups, before, image)
                return _finish(y, problem, inputs)
            case ConvProblem(direction="backward_weight"):
                return weight_gradient(dy, x, problem.window, problem.groups)
            case BiasGradientProblem():
                return dy.sum(axis=tuple(range(dy.ndim - 1)))
            case QuantizedPoolProblem(kind="average" | "average_with_pads"):
                return requantized(problem, lambda x: pool(x, problem.window, problem.kind), x)
            case QuantizedGlobalAverageProblem():
                axes = tuple(range(1, x.ndim - 1))
                return requantized(problem, lambda x: x.mean(axes, keepdims=True), x)
            case PoolProblem():
                return pool(x, problem.window, problem.kind)
            case GlobalAverageProblem():
                return x.mean(axis=tuple(range(1, x.ndim - 1)), keepdims=True)
            case LayoutProblem():
                return np.moveaxis(x, 1, -1) if problem.to_channels_last else np.moveaxis(x, -1, 1)
            case FlattenProblem():
                return x.reshape(len(x), math.prod(x.shape[1:]))
    raise TypeError(f"no reference for {problem}")


def convolve(x, w, window, groups):
    """x is [N, image..., C] and w is [K, filter..., C / groups]."""
    if not window.rank:
        return x @ w.T
    kernels = w.reshape(groups, len(w) // groups, *w.shape[1:])
    y = 0
    for tap, view in _taps(x, window, fill=0):
        grouped = view.reshape(*view.shape[:-1], groups, w.shape[-1])
        y = y + np.einsum("...gc,gkc->...gk", grouped, kernels[:, :, *tap])
    return y.reshape(*y.shape[:-2], len(w))


def spread(dy, w, window, groups, before, image):
    """Each pixel of dy adds its filters to a canvas. The result is `image` of it, past `before`."""
    batch, *small, _ = dy.shape
    kernels = w.reshape(groups, len(w) // groups, *w.shape[1:])
    grouped = dy.reshape(batch, *small, *kernels.shape[:2])
    dx = np.zeros((batch, *image, groups, w.shape[-1]))
    for tap in np.ndindex(*window.filter):
        sources, targets = [], []
        for axis, size in enumerate(small):
            hit = np.arange(size) * window.strides[axis] + tap[axis] * window.dilations[axis]
            hit -= before[axis]
            sources.append(np.flatnonzero((hit >= 0) & (hit < image[axis])))
            targets.append(hit[sources[-1]])
        terms = np.einsum("...gk,gkc->...gc", grouped[:, *np.ix_(*sources)], kernels[:, :, *tap])
        dx[:, *np.ix_(*targets)] += terms
    return dx.reshape(batch, *image, groups * w.shape[-1])


def weight_gradient(dy, x, window, groups):
    pixels, filters, channels = math.prod(dy.shape[:-1]), dy.shape[-1], x.shape[-1] // groups
    grouped = dy.reshape(pixels, groups, filters // groups)
    dw = np.empty((filters, *window.filter, channels))
    for tap, view in _taps(x, window, fill=0):
        products = np.einsum("pgk,pgc->gkc", grouped, view.reshape(pixels, groups, channels))
        dw[:, *tap] = products.reshape(filters, channels)
    return dw


def pool(x, window, kind):
    if kind == "max":
        return np.max([view for _, view in _taps(x, window, fill=-np.inf)], axis=0)
    total = sum(view for _, view in _taps(x, window, fill=0))
    counted = _taps(np.ones_like(x), window, fill=int(kind == "average_with_pads"))
    return total / sum(view for _, view in counted)


def output_image(window, image):
    return tuple(_axis(window, axis, size)[2] for axis, size in enumerate(image))


def transposed_image(problem, image):
    return _transposed_axes(problem, image)[1]


def _quantized_sums(problem, inputs):
    x, w, groups = inputs["x"] - inputs.get("xz", 0), inputs["w"], problem.groups
    w_zero = inputs.get("wz", np.zeros_like(inputs["s"]))
    if not problem.transposition:
        return convolve(x, (w.T - w_zero).T, problem.window, groups)
    centred = w.reshape(groups, -1, w.shape[-1]) - w_zero.reshape(groups, 1, -1)
    before, image = _transposed_axes(problem, x.shape[1:-1])
    return spread(x, centred.reshape(w.shape), problem.window, groups, before, image)


def _finish(y, problem, inputs):
    epilogue = problem.epilogue
    y = y + inputs["b"] + (inputs["z"] if epilogue.residual else 0)
    y = np.clip(y, epilogue.clamp_min, epilogue.clamp_max)
    operands = [inputs[f"e{index}"] for index in range(len(epilogue.operands))]
    return tensor_reference.apply(epilogue.expression, [y, *operands])


def _transposed_axes(problem, image):
    """What is cut off before each axis of a transposed convolution's result, and its sizes."""
    window, transposition = problem.window, problem.transposition
    axes = []
    for axis, size in enumerate(image):
        last = window.strides[axis] * (size - 1) + window.dilations[axis] * (
            window.filter[axis] - 1
        )
        whole = last + 1 + transposition.output_padding[axis]
        if window.auto_pad == "NOTSET":
            before = window.pads_begin[axis]
            axes.append((before, whole - before - window.pads_end[axis]))
        else:
            wanted = transposition.output_shape[axis]
            half = math.floor if window.auto_pad == "SAME_UPPER" else math.ceil
            axes.append((half(max(0, whole - wanted) / 2), wanted))
    return tuple(zip(*axes, strict=True))


def _axis(window, axis, size):
    """The padding before and after an axis, and its output size, as ONNX defines them."""
    stride = window.strides[axis]
    reach = window.dilations[axis] * (window.filter[axis] - 1)
    if window.auto_pad == "NOTSET":
        before, after = window.pads_begin[axis], window.pads_end[axis]
        return before, after, len(range(0, before + size + after - reach, stride))
    outputs = math.ceil(size / stride)
    padding = max(0, (outputs - 1) * stride + reach + 1 - size)
    less, more = math.floor(padding / 2), math.ceil(padding / 2)
    return (less, more, outputs) if window.auto_pad == "SAME_UPPER" else (more, less, outputs)


def _taps(x, window, fill):
    """Yields each filter position, and the input that it meets at every output pixel."""
    axes = [_axis(window, axis, size) for axis, size in enumerate(x.shape[1:-1])]
    padded = np.pad(x, [(0, 0), *(axis[:2] for axis in axes), (0, 0)], constant_values=fill)
    for tap in np.ndindex(*window.filter):
        view = padded
        for axis, (_, _, outputs) in enumerate(axes):
            met = tap[axis] * window.dilations[axis] + np.arange(outputs) * window.strides[axis]
            view = view.take(met, axis=axis + 1)
        yield tap, view
