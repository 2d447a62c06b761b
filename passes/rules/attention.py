"""Attention, as ONNX's op and as exporters spell it out around a Softmax."""

import contextlib
import math
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import FLOATS, MAX_RANK, DType
from ckconv_ort.ops.matrices import ATTENTION_SCALES, AttentionProblem, Zeroed
from ckconv_ort.passes.analysis.attributes import get_float, get_int, get_ints
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    is_used,
    label,
    malformed,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.analysis.sizes import Shape, Size
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.matrices import Matrices, match_product, may_equal, padded, turning

_NOT_ATTENTION = "it is not attention"
# Q or K is read ahead of a factor up to this size. A larger one may be what makes it fit its type.
_MOST_FACTOR = 64


def attention(node: ir.Node, rewriter: Rewriter) -> Match:
    """The heads that share a key get an axis of their own, along which K and V broadcast."""
    _refuse_extras(node)
    q, k, v = values = [required_input(node, index) for index in range(3)]
    shapes = [rewriter.tensor_shape(value) for value in values]
    if set(map(len, shapes)) not in ({3}, {4}):
        raise malformed(node, "its inputs are not all of rank 3, or all of rank 4")
    is_flat = len(shapes[0]) == 3
    if is_flat:
        counts = (get_int(node, f"{whose}_num_heads", 0) for whose in ("q", "kv", "kv"))
        shapes = [_in_heads(node, *each) for each in zip(shapes, counts, strict=True)]
    (batch, heads, queries, depth), (_, shared, keys, _) = shapes[:2]
    if not (isinstance(heads, int) and isinstance(shared, int) and isinstance(depth, int)):
        raise Refusal("the number or the size of its heads is not known before the run")
    if heads % shared or not may_equal(shared, shapes[2][1]):
        raise malformed(node, f"{shared} heads of K do not divide {heads} of Q, or are not V's")
    groups = heads // shared

    def grouped(shape: Shape, order: str) -> tuple[Shape, str]:
        """For [batch, heads, time, channels], in an order of their initials and of "g"."""
        parts = (shape[1], 1) if shape[1] != heads or groups == 1 else (shared, groups)
        sizes = dict(zip("bhgtc", (shape[0], *parts, *shape[2:]), strict=True))
        order = order if groups > 1 else order.replace("g", "")
        return tuple(sizes[axis] for axis in order), order

    def operand(value: ir.Value, shape: Shape, stored: str, seen: str = "bhgtc") -> Matrices:
        sizes, order = grouped(shape, stored)
        return Matrices(value, sizes, tuple(order.index(axis) for axis in seen if axis in order))

    stored = "bthgc" if is_flat else "bhgtc"
    operands = [operand(q, shapes[0], stored), operand(k, shapes[1], stored, "bhgct")]
    operands.append(operand(v, (shapes[2][0], shared, *shapes[2][2:]), stored))
    mask = optional_input(node, 3)
    if mask is not None:
        operands.append(operand(mask, _mask_shape(mask, heads, keys, rewriter), "bhgtc"))
    columns = shapes[2][3]
    written, order = grouped(result := (batch, heads, queries, columns), stored)
    problem = AttentionProblem(
        rewriter.compute_dtype(node.outputs[0]),
        (),
        tuple(map(grouped(result, "bhgtc")[1].index, order)),
        _checked_scale(get_float(node, "scale", 1 / math.sqrt(depth))),
        addend_dtype=rewriter.stored_dtype(mask, (*FLOATS, DType.boolean)) if mask else None,
        causal=bool(get_int(node, "is_causal", 0)),
        zeroed=Zeroed.none if mask is None else Zeroed.masked,
    )
    flat = (batch, queries, columns * heads)
    return match_product([node], problem, operands, written, flat if is_flat else result, rewriter)


def _refuse_extras(node: ir.Node) -> None:
    if any(node.inputs[4:]) or any(map(is_used, node.outputs[1:3])):
        raise Refusal("it keeps a cache of keys and values")
    if any(map(is_used, node.outputs[3:])):
        raise Refusal("its scores are used")
    if get_float(node, "softcap", 0.0):
        raise Refusal("there is no kernel for its softcap")
    if any(get_int(node, f"{side}_window_size", -1) != -1 for side in ("left", "right")):
        raise Refusal("there is no kernel for its sliding window")


def _in_heads(node: ir.Node, shape: Shape, heads: int) -> Shape:
    batch, time, channels = shape
    if not isinstance(channels, int):
        raise Refusal("the size of its heads is not known before the run")
    if heads < 1 or channels % heads:
        raise malformed(node, f"{heads} heads do not divide {channels} channels")
    return batch, heads, time, channels // heads


def _mask_shape(mask: ir.Value, heads: int, keys: Size, rewriter: Rewriter) -> Shape:
    shape = padded(rewriter.shape(mask), 4)
    if len(shape) > 4 or shape[1] not in (1, heads):
        raise Refusal("its mask is not known to be for one head, or for each")
    if not may_equal(shape[3], keys) or shape[3] == 1 != keys:
        raise Refusal("its mask is shorter than its keys")
    return shape


def _checked_scale(scale: float) -> float:
    if not ATTENTION_SCALES[0] <= scale <= ATTENTION_SCALES[1]:
        raise Refusal(f"its scale is {scale}")
    return float(np.float32(scale))


@dataclass
class _Spelled:
    """What has been found around a Softmax."""

    rewriter: Rewriter
    nodes: list[ir.Node]
    scale: float = 1.0
    addition: tuple[ir.Node, ir.Value] | None = None  # With the mask.
    zeroed: Zeroed = Zeroed.none
    is_turned: bool = False  # The weights are transposed, and V multiplies them from the left.
    factors: list[ir.Value] = field(default_factory=list)

    def find_factors(self, scores: ir.Value) -> "_Spelled":
        """Walks back from the Softmax to Q and K."""
        while True:
            node = self._private_producer(scores)
            self.nodes.append(node)
            if node.op_type == "MatMul":
                self.factors = [self._unscaled(required_input(node, index)) for index in (0, 1)]
                return self
            if (scaled := self._scaling(node)) is not None:
                scores, self.scale = scaled[0], self.scale * scaled[1]
            elif self._keeps_matrices(node):
                scores = required_input(node, 0)
            elif node.op_type == "Add" and self.addition is None and self.scale == 1:
                return self._past_mask(node)
            else:
                raise Refusal(_NOT_ATTENTION)

    def find_values(self, weights: ir.Value) -> None:
        """Walks on from the Softmax to the product with V."""
        while True:
            if (guarded := self._guard_of(weights)) is not None:
                self.nodes += guarded
                weights, self.zeroed = guarded[-1].outputs[0], Zeroed.undefined
                continue
            if weights.is_graph_output() or len(weights.uses()) != 1:
                raise Refusal(_NOT_ATTENTION)
            ((node, index),) = weights.uses()
            if not self._is_local(node):
                raise Refusal(_NOT_ATTENTION)
            self.nodes.append(node)
            if node.op_type == "MatMul" and index == self.is_turned:
                self.factors.append(required_input(node, 1 - index))
                return
            rank = len(self.rewriter.shape(weights))
            if node.op_type == "Transpose" and get_ints(node, "perm", (1, 0)) == turning(rank):
                self.is_turned = not self.is_turned
            elif index or not self._keeps_matrices(node):
                raise Refusal(_NOT_ATTENTION)
            weights = node.outputs[0]

    def _past_mask(self, node: ir.Node) -> "_Spelled":
        first, second = required_input(node, 0), required_input(node, 1)
        for scores, mask in (first, second), (second, first):
            with contextlib.suppress(Refusal):
                trial = replace(self, nodes=[*self.nodes], addition=(node, mask))
                return trial.find_factors(scores)
        raise Refusal(_NOT_ATTENTION)

    def _unscaled(self, value: ir.Value) -> ir.Value:
        with contextlib.suppress(Refusal):
            scale = 1.0
            while scaled := self._scaling(node := self._private_producer(value)):
                if not 1 / _MOST_FACTOR <= (scale := scale * scaled[1]) <= _MOST_FACTOR:
                    break
                self.nodes.append(node)
                value, self.scale = scaled[0], self.scale * scaled[1]
        return value

    def _scaling(self, node: ir.Node) -> tuple[ir.Value, float] | None:
        """The input and the factor of a node that multiplies by one number, which may be 1."""
        if node.op_type == "Identity":
            return required_input(node, 0), 1.0
        for index in {"Add": (1, 0), "Div": (1,), "Mul": (1, 0)}.get(node.op_type, ()):
            x, number = required_input(node, 1 - index), self._number(required_input(node, index))
            if number is None or self.rewriter.shape(x) != self.rewriter.shape(node.outputs[0]):
                continue
            if node.op_type == "Add":
                return None if number else (x, 1.0)
            if 0 < number < math.inf:
                return x, 1 / number if node.op_type == "Div" else number
        return None

    def _keeps_matrices(self, node: ir.Node) -> bool:
        """Whether it changes no more than the float type, or the shape of the batch."""
        if node.op_type == "Dropout":
            return optional_input(node, 2) is None and not any(map(is_used, node.outputs[1:]))
        if node.op_type not in ("Cast", "Identity", "Reshape"):
            return False
        values = required_input(node, 0), node.outputs[0]
        before, after = (self.rewriter.tensor_shape(value, 2) for value in values)
        return before[-2:] == after[-2:]

    def _guard_of(self, weights: ir.Value) -> list[ir.Node] | None:
        """The two nodes of Where(IsNaN(weights), 0, weights)."""
        found = {node.op_type: node for node in weights.consumers() if self._is_local(node)}
        if weights.is_graph_output() or len(weights.uses()) != 2:
            return None
        if found.keys() != {"IsNaN", "Where"}:
            return None
        is_nan, zero, kept = (required_input(found["Where"], index) for index in range(3))
        shapes = (self.rewriter.shape(value) for value in (weights, found["Where"].outputs[0]))
        if kept is not weights or self._number(zero) != 0 or len(set(shapes)) > 1:
            return None
        is_own = self._private_producer(is_nan) is found["IsNaN"]
        return [found["IsNaN"], found["Where"]] if is_own else None

    def _private_producer(self, value: ir.Value) -> ir.Node:
        node = value.producer()
        if not node or not self._is_local(node) or value.is_graph_output() or len(value.uses()) > 1:
            raise Refusal(_NOT_ATTENTION)
        return node

    def _is_local(self, node: ir.Node) -> bool:
        return bool(standard_op(node) and node.outputs) and node.graph is self.nodes[0].graph

    def _number(self, value: ir.Value) -> float | None:
        tensor = self.rewriter.facts.tensor(value)
        data = self.rewriter.facts.constant(value) if tensor and tensor.size == 1 else None
        return None if data is None else float(data.item())


def spelled_attention(softmax: ir.Node, rewriter: Rewriter) -> Match:
    """The Softmax leads the match, and gives our node its name."""
    scores = rewriter.tensor_shape(required_input(softmax, 0), 2)
    if get_int(softmax, "axis", -1) not in (-1, len(scores) - 1):
        raise Refusal(_NOT_ATTENTION)
    found = _Spelled(rewriter, [softmax]).find_factors(required_input(softmax, 0))
    found.find_values(softmax.outputs[0])
    last = found.nodes[-1]
    values, result = found.factors, rewriter.tensor_shape(y := last.outputs[0], 2)
    shapes = [rewriter.tensor_shape(value, 2) for value in values]
    batch = result[:-2]
    if any(node.op_type == "Reshape" for node in found.nodes):
        batch = _common_batch(found, shapes, scores)
        shapes = [(*batch, *shape[-2:]) for shape in shapes]
    if found.addition:
        values.append(mask := found.addition[1])
        shapes.append(rewriter.tensor_shape(mask, 0))
        sides = zip(padded(shapes[3], MAX_RANK)[-2:], (shapes[0][-2], shapes[1][-1]), strict=True)
        if any(size != 1 and (side == 1 or not may_equal(size, side)) for size, side in sides):
            raise Refusal("its mask is larger than its scores")
    rank = len(batch) + 2
    operands = [Matrices(x, padded(shape, rank)) for x, shape in zip(values, shapes, strict=True)]
    operands[2] = replace(operands[2], perm=(perm := turning(rank, found.is_turned)))
    rewriter.types.unite(found.nodes)
    dtype, scale = rewriter.compute_dtype(y), _checked_scale(found.scale)
    problem = AttentionProblem(dtype, (), perm, scale, zeroed=found.zeroed)
    match = match_product(found.nodes, problem, operands, (*batch, *result[-2:]), result, rewriter)
    if last not in rewriter.wide_products:
        return match
    note = f"The attention at {label(softmax)!r} computes in fp32, as its inputs may not fit fp16."
    return replace(match, note=note)


def _common_batch(found: _Spelled, factors: list[Shape], scores: Shape) -> Shape:
    """Of scores that are reshaped on their way, as for a mask. No batch may then broadcast."""
    rewriter, last = found.rewriter, found.nodes[-1]
    weights = rewriter.shape(required_input(last, found.is_turned))
    broadcasts = factors[0][:-2] != factors[1][:-2] or factors[2][:-2] != weights[:-2]
    if found.addition:
        node, mask = found.addition
        unmasked = next(x for x in filter(None, node.inputs) if x is not mask)
        scores = rewriter.shape(unmasked)
        broadcasts |= scores != rewriter.shape(node.outputs[0])
    if broadcasts:
        raise Refusal(_NOT_ATTENTION)
    return scores[:-2]
