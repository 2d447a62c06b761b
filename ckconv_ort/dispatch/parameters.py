"""Turns a user's bias, scale and zero points into the small tensors that a kernel reads."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.tensors import numpy_type, output_type
from ckconv_ort.ops import FP8S, QUANTIZED, DType, QuantizedConvProblem, Workload
from ckconv_ort.runtime.workbench import Array


def with_parameters(
    workload: Workload,
    bias: ArrayLike | None,
    scale: ArrayLike | None,
    zero_points: tuple[ArrayLike, ArrayLike, ArrayLike],
) -> tuple[Workload, dict[str, Array]]:
    """The zero points are those of x, w and y. The workload gains the ones that are not 0."""
    problem, channels = workload.problem, output_type(workload).shape[-1]
    is_quantized = isinstance(problem, QuantizedConvProblem)
    if not is_quantized and (scale is not None or any(map(np.any, zero_points))):
        raise CkConvError("only an 8-bit convolution takes a scale and zero points")
    if problem.is_gradient:
        if bias is not None:
            raise CkConvError("a gradient takes no bias")
        return workload, {}
    # The kernels add it in fp32, which holds any of the other types.
    b = np.zeros(channels, np.float32) if bias is None else np.asarray(bias, np.float32)
    if b.shape != (channels,):
        raise CkConvError(f"bias has the shape {b.shape}, not {(channels,)}")
    if not isinstance(problem, QuantizedConvProblem):
        return workload, {"b": b}

    result = problem.out_dtype
    if result is DType.int32 and (bias is not None or scale is not None):
        raise CkConvError(
            "a result in int32 is the sum itself: a bias or a scale needs an out_dtype"
        )
    tensors = {"b": b, "s": _repeated("scale", 1 if scale is None else scale, channels)}
    xz = _zero_points("x_zero_point", zero_points[0], 1, problem.dtype)
    wz = _zero_points("w_zero_point", zero_points[1], channels, problem.weight_dtype)
    yz = _zero_points("y_zero_point", zero_points[2], 1, result)
    tensors |= {name: each for name, each in (("xz", xz), ("wz", wz)) if each.any()}
    if result in QUANTIZED:
        tensors["e0"] = np.ones(1, np.float32)
        tensors |= {} if result in FP8S else {"e1": yz.astype(np.float32)}
    problem = replace(
        problem, has_zero_point="xz" in tensors, has_weight_zero_points="wz" in tensors
    )
    return replace(workload, problem=problem), tensors


def _repeated(name: str, given: ArrayLike, count: int) -> Array:
    if (values := np.asarray(given)).dtype.kind in "OSUc":
        raise CkConvError(f"{name} is {given!r:.40}, not a number")
    if values.shape not in ((), (1,), (count,)):
        choices = "one number" + f", or one for each of {count} channels" * (count > 1)
        raise CkConvError(f"{name} has the shape {values.shape}, and takes {choices}")
    return np.resize(values.astype(np.float32), count)


def _zero_points(name: str, given: ArrayLike, count: int, dtype: DType) -> Array:
    values = _repeated(name, given, count)
    if dtype not in (DType.int8, DType.uint8):
        if values.any():
            raise CkConvError(f"{name} must be 0, as {dtype.name} has no zero point")
        return values
    limits = np.iinfo(numpy_type(dtype))
    if not np.isin(values, range(limits.min, limits.max + 1)).all():
        raise CkConvError(
            f"{name} is {given!r:.40}, not an integer from {limits.min} to {limits.max}"
        )
    return values.astype(numpy_type(dtype))
