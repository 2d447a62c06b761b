"""Compares the values of a quantized model, which a last bit may move by a whole step."""

import contextlib
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort.model import ModelSource
from ckconv_ort.model.tensors import slots
from ckconv_ort.ops import DOMAIN, FP8S
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import Refusal
from ckconv_ort.passes.analysis.quantization import dequantizer_of, tensor_parameters
from ckconv_ort.runtime.sessions import open_as_written, open_stock
from ckconv_ort.tools.verify.comparison import Value

FP8_ARRAYS = [ir.DataType(dtype).numpy() for dtype in FP8S]
# A node may round several times, and a tie in its first rounding moves the last one further.
_SHARE_OF_TIES = 1e-3
_FP8_STEP, _LEAST_FP8_STEP = 2**-3, 2**-9


def is_quantized(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type.startswith("CkQuantized")


def reference_for(original: ir.Model) -> Callable[[ModelSource], ort.InferenceSession]:
    """The runtime's fusions take fp8 for integers, and then fail or drop a Relu."""
    has_fp8 = any(slot.tensor.dtype in map(ir.DataType, FP8S) for slot in slots(original))
    return open_as_written if has_fp8 else open_stock


def signed_like(actual: Value, expected: Value) -> Value:
    """Our uint8 stands for the original's int8."""
    dtypes = [getattr(each, "dtype", None) for each in (actual, expected)]
    return (actual ^ 0x80).view(np.int8) if dtypes == [np.uint8, np.int8] else actual


def is_within_a_step(
    actual: Array, expected: Array, source: ir.Value, facts: Facts, tolerance: float
) -> bool:
    """`source` is the original's value. One that is not quantized has `tolerance` alone."""
    if actual.shape != expected.shape:
        return False
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(theirs[np.isfinite(theirs)])
    allowed = tolerance * (np.abs(theirs) + (sizes.mean() if sizes.size else 0))
    if expected.dtype in FP8_ARRAYS:
        allowed = _fp8_step(theirs, 1)
    elif expected.dtype.kind in "iu":
        allowed = expected.itemsize == 1
    elif node := dequantizer_of(source):
        with contextlib.suppress(Refusal):
            scale, _, dtype = tensor_parameters(node, facts)
            allowed += _fp8_step(theirs, scale) if dtype.is_floating_point() else scale
    with np.errstate(invalid="ignore"):
        is_near = (np.abs(ours - theirs) <= allowed) | (ours == theirs)
    strays = np.count_nonzero(~is_near & ~(np.isnan(ours) & np.isnan(theirs)))
    return bool(strays <= _SHARE_OF_TIES * expected.size)


def _fp8_step(values: Array, scale: float) -> Array:
    return np.asarray(np.maximum(np.abs(values) * _FP8_STEP, scale * _LEAST_FP8_STEP))
