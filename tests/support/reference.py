"""What each op must give, in float64 NumPy.

It reads the fields of a problem and calls none of the product's code, geometry included.
"""

import math

import ml_dtypes
import numpy as np

from ckconv_ort.problem import (
    ConvProblem,
    DType,
    FlattenProblem,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
)

NUMPY_TYPE = {DType.fp32: np.float32, DType.fp16: np.float16, DType.bf16: ml_dtypes.bfloat16}
TOLERANCE = {DType.fp32: 2e-5, DType.fp16: 1e-3, DType.bf16: 8e-3}


def relative_error(actual, expected):
    """The L2 norm of the difference over that of `expected`."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    difference = np.linalg.norm(actual - expected)
    return difference / np.linalg.norm(expected) if difference else 0.0


def assert_close(actual, expected, dtype):
    """NaN and infinity must be in the same places, and the rest within the type's tolerance."""
    assert actual.dtype == NUMPY_TYPE[dtype]
    assert actual.shape == expected.shape
    actual, finite = actual.astype(np.float64), np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error = relative_error(actual[finite], expected[finite])
    assert error <= TOLERANCE[dtype], f"the relative error is {error:.3g}"


def assert_identical(actual, expected):
    """The same bits, except that any NaN stands for any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual[~nan].view(bits), expected[~nan].view(bits))


def evaluate(problem, inputs):
    """The op's output, unrounded. `inputs` maps the names x, w, b and z to arrays."""
    inputs = {name: array.astype(np.float64) for name, array in inputs.items()}
    x = inputs["x"]
    with np.errstate(invalid="ignore"):
        match problem:
            case ConvProblem(epilogue=epilogue):
                y = convolve(x, inputs["w"], problem.window, problem.groups) + inputs["b"]
                if epilogue.residual:
                    y += inputs["z"]
                return np.clip(y, epilogue.clamp_min, epilogue.clamp_max)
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
    kernels = w.reshape(groups, len(w) // groups, *w.shape[1:])
    y = 0
    for tap, view in _taps(x, window, fill=0):
        grouped = view.reshape(*view.shape[:-1], groups, w.shape[-1])
        y = y + np.einsum("...gc,gkc->...gk", grouped, kernels[:, :, *tap])
    return y.reshape(*y.shape[:-2], len(w))


def pool(x, window, kind):
    if kind == "max":
        return np.max([view for _, view in _taps(x, window, fill=-np.inf)], axis=0)
    total = sum(view for _, view in _taps(x, window, fill=0))
    counted = _taps(np.ones_like(x), window, fill=int(kind == "average_with_pads"))
    return total / sum(view for _, view in counted)


def output_image(window, image):
    return tuple(_axis(window, axis, size)[2] for axis, size in enumerate(image))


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
