"""The `as_strided` that PyTorch's dynamo exporter leaves behind a pool, to no effect."""

import functools
import math

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import Refusal, required_input, sole_reader, standard_op
from ckconv_ort.passes.analysis.sizes import static
from ckconv_ort.passes.rewriting.matches import Match, either
from ckconv_ort.passes.rewriting.rewriter import Rewriter

_DEPTH = 16
_NOT_IN_ORDER = "it is not certain to gather every element in order"


def dense_view(node: ir.Node, rewriter: Rewriter) -> Match:
    """Reshape to a vector, and a Gather of the indices 0, 1, 2 and so on in the first shape."""
    x, gather = required_input(node, 0), sole_reader(node.outputs[0], "Gather")
    shape, indices = rewriter.tensor_shape(x), required_input(gather, 1)
    image = static(shape[1:])
    is_vector = len(rewriter.shape(node.outputs[0])) == 1
    if image is None or not is_vector or rewriter.shape(indices) != shape:
        raise Refusal(_NOT_IN_ORDER)
    stride, offsets = _linear(indices, len(shape), rewriter.facts, _DEPTH)
    rows = offsets.size // math.prod(image)
    counted = offsets.shape[-len(image) :] == image and rows == (1 if stride else shape[0])
    if not counted or stride not in (0, math.prod(image)):
        raise Refusal(_NOT_IN_ORDER)
    if not np.array_equal(offsets.ravel(), np.arange(offsets.size)):
        raise Refusal(_NOT_IN_ORDER)
    fetch = functools.partial(rewriter.fetch, x)
    return Match.unary([node, gather], x, shape, either(len(shape)), fetch)


def _linear(value: ir.Value, rank: int, facts: Facts, depth: int) -> tuple[int, Array]:
    """Indices of that rank as stride * (the position on axis 0) + offsets."""
    if (constant := facts.constant(value)) is not None:
        return 0, constant
    node, shape = value.producer(), facts.shape(value)
    if node is None or not depth or shape is None or len(shape) != rank:
        raise Refusal(_NOT_IN_ORDER)
    first, op_type = required_input(node, 0), standard_op(node)
    if op_type == "Range":
        if [facts.elements(required_input(node, index)) for index in (0, 2)] == [(0,), (1,)]:
            return 1, np.zeros((), np.int64)
    elif op_type in ("Unsqueeze", "Reshape") and set(shape[1:]) <= {1}:
        stride, offsets = _linear(first, 1, facts, depth - 1)
        if offsets.size == 1:
            return stride, offsets.reshape(())
    elif op_type in ("Add", "Mul"):
        if (constant := facts.constant(second := required_input(node, 1))) is None:
            constant, first = facts.constant(first), second
        if constant is not None and (facts.shape(first) or ())[:1] == shape[:1]:
            stride, offsets = _linear(first, rank, facts, depth - 1)
            if op_type == "Add":
                return stride, offsets + constant
            if constant.size == 1:
                return stride * int(constant.item()), offsets * constant
    raise Refusal(_NOT_IN_ORDER)
