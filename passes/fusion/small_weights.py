"""A float product's weight that the file holds quantized, and that stays so."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import ConvProblem, DType, to_last_perm
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import label, optional_input, required_input
from ckconv_ort.passes.analysis.quantization import constant_parameters
from ckconv_ort.passes.rewriting.rewriter import Rewriter

_FLOAT = ir.DataType.FLOAT


def dequantized_at_opening(
    node: ir.Node,
    problem: ConvProblem,
    scale: Array | None,
    is_transposed: bool,
    rewriter: Rewriter,
) -> ir.Value:
    """The result of a DequantizeLinear as our op takes it, times a scale for each channel.

    The runtime would run that node every time. These it computes once, as it opens the model.
    """
    op, facts, q = rewriter.builder(), rewriter.facts, required_input(node, 0)
    data, axis = facts.constant(q), get_int(node, "axis", 1)
    assert data is not None
    w = q
    if (dtype := facts.dtype(q)) and dtype.bitwidth < 8:  # Few runtimes have a Cast from these.
        kind = np.float16 if dtype.is_floating_point() else np.int8
        w = rewriter.initializer(data.astype(kind), f"{label(node)}.ck_weight")
    w = op("Cast", w, to=int(_FLOAT))
    factors, zero_points = constant_parameters(node, facts)
    for op_type, place, spread in (("Sub", 2, zero_points), ("Mul", 1, factors)):
        given = optional_input(node, place)
        if given is None or (op_type == "Sub" and not spread.any()):
            continue
        if (block := get_int(node, "block_size", 0)) and spread.size > 1:
            blocks = op.constant(facts.constant(given).astype(np.float32), _FLOAT)  # type: ignore[union-attr]
            places = op("Div", op("Range", 0, data.shape[axis], 1), block)
            w = op(op_type, w, op("Gather", blocks, places, axis=axis))
        else:
            w = op(op_type, w, op.constant(spread, _FLOAT))
    if is_transposed or problem.window.rank:
        w = op("Transpose", w, perm=(1, 0) if is_transposed else to_last_perm(problem.window.rank))
    if scale is not None:
        groups = problem.groups if problem.transposition else len(scale)
        shape = problem.out_channels, *problem.window.filter, problem.in_channels // problem.groups
        rows = op.constant(scale.reshape(groups, 1, -1), _FLOAT)
        w = op("Reshape", op("Mul", op("Reshape", w, [groups, -1, shape[-1]]), rows), shape)
    return w if problem.dtype is DType.fp32 else op("Cast", w, to=int(problem.dtype))
