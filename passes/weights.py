"""Constant weights: scaled in float64, moved channels-last and rounded once."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.facts import Array
from ckconv_ort.passes.nodes import Refusal
from ckconv_ort.problem import DType

# The float64 copy is made a piece at a time, so it stays in the cache and adds no memory.
_PIECE_ELEMENTS = 1 << 17


def pack_weight(weight: Array, scale: Array | None, dtype: DType) -> Array:
    """[K, C, filter...] times a scale for each K, as [K, filter..., C] of `dtype`."""
    moved = np.moveaxis(weight, 1, -1)
    target = ir.DataType(dtype).numpy()
    if scale is None and moved.dtype == target:
        return np.ascontiguousarray(moved)
    packed = np.empty(moved.shape, target)
    step = max(_PIECE_ELEMENTS // moved[0].size, 1)
    for start in range(0, len(moved), step):
        rows = slice(start, start + step)
        exact = moved[rows].astype(np.float64, order="C")
        if scale is not None:
            exact *= scale[rows].reshape(-1, *[1] * (exact.ndim - 1))
        packed[rows] = round_once(exact, dtype, "weight")
    return packed


def round_once(exact: Array, dtype: DType, role: str) -> Array:
    with np.errstate(over="ignore"):
        source = _round_to_odd(exact) if dtype is DType.bf16 else exact
        rounded = source.astype(ir.DataType(dtype).numpy())
    infinite = np.isinf(rounded)
    if infinite.any() and (lost := exact[infinite & np.isfinite(exact)]).size:
        raise Refusal(f"a {role} of {lost[0]:g} overflows {dtype.name}")
    return rounded


def _round_to_odd(exact: Array) -> Array:
    """The way to bf16 leads through fp32. An odd last bit there keeps a near tie from tying."""
    nearest = exact.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    odd: Array = toward_zero | (nearest != exact)
    return odd.view(np.float32)
