"""Weights. A constant one is scaled in float64, moved channels-last and rounded once."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.facts import Array, read_tensor
from ckconv_ort.passes.nodes import Refusal, label
from ckconv_ort.passes.rewriter import Rewriter
from ckconv_ort.problem import ConvProblem, Dims, DType

# The float64 copy is made a piece at a time, so it stays in the cache and adds no memory.
_PIECE_ELEMENTS = 1 << 17


def weight_dims(problem: ConvProblem) -> Dims:
    """The weight's shape in ONNX's layout."""
    return (problem.out_channels, problem.in_channels // problem.groups, *problem.window.filter)


def prepare_weight(
    head: ir.Node,
    weight: ir.Value,
    problem: ConvProblem,
    rewriter: Rewriter,
    scale: Array | None = None,
    is_transposed: bool = False,
) -> Callable[[], ir.Value]:
    """Packs a constant, or refuses. Calling the result adds the weight to the graph.

    `scale` has a factor for each channel that the op writes.
    """
    facts, dtype = rewriter.facts, problem.dtype
    if (data := facts.constant(weight)) is None:
        if (default := weight.const_value) is not None and default.dtype != int(dtype):
            _pack(read_tensor(default), None, dtype)  # Refuses a default that overflows.
        stored = rewriter.stored_dtype(head.outputs[0])
        return lambda: rewriter.twin(weight, weight_dims(problem), stored)
    if is_transposed:
        data = data.T
    if scale is not None:
        blocks = problem.groups if problem.transposition else len(scale)
        packed = _pack(data, scale.reshape(blocks, -1), dtype)
    else:
        key = id(facts.tensor(weight)), data.shape, is_transposed
        if key not in rewriter.packed_weights:
            rewriter.packed_weights[key] = _pack(data, None, dtype)
        packed = rewriter.packed_weights[key]
    return lambda: rewriter.initializer(packed, f"{label(head)}.ck_weight")


def _pack(weight: Array, scale: Array | None, dtype: DType) -> Array:
    """[K, C, filter...] as [K, filter..., C] of `dtype`.

    Each row of `scale` serves an equal block of K, with one factor or one for each C.
    """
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
            blocks = np.arange(start, start + len(exact)) // (len(moved) // len(scale))
            exact *= np.expand_dims(scale[blocks], tuple(range(1, exact.ndim - 1)))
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
