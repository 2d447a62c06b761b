"""MatMul and Gemm of two activations, and the operands that they share with attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import Dims, DType
from ckconv_ort.ops.matrices import MatMulProblem, MatrixProblem, View
from ckconv_ort.passes.analysis.attributes import get_float, get_int
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    label,
    malformed,
    optional_input,
    required_input,
)
from ckconv_ort.passes.analysis.sizes import Shape, Size, nominal, stamped
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.fusion.rounding import Channels, round_once
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter, can_reshape
from ckconv_ort.passes.rules import products


@dataclass(frozen=True)
class Matrices:
    """A value, reshaped to `shape`, and seen transposed by `perm`."""

    value: ir.Value
    shape: Shape
    perm: Dims = ()

    @property
    def view(self) -> View:
        return View.whole(stamped(self.shape), self.perm)


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def turning(rank: int, is_turned: object = True) -> Dims:
    """The perm that transposes each matrix, if asked to."""
    return (*range(rank - 2), rank - 1, rank - 2) if is_turned else tuple(range(rank))


def may_equal(a: Size, b: Size) -> bool:
    return a == b or not (isinstance(a, int) and isinstance(b, int))


def product(node: ir.Node, rewriter: Rewriter) -> Match | Product:
    """Gemm and MatMul."""
    if products.has_weight(node, rewriter.facts):
        return products.gemm(node, rewriter)
    a, b, y = required_input(node, 0), required_input(node, 1), node.outputs[0]
    left, right = rewriter.tensor_shape(a), rewriter.tensor_shape(b)
    if node.op_type == "Gemm" and (len(left), len(right)) != (2, 2):
        raise Refusal("its second input is no weight, and its inputs are not both matrices")
    rank = max(len(left), len(right), 2)
    columns = right if len(right) > 1 else (*right, 1)
    operands = [
        Matrices(a, padded(left, rank), turning(rank, get_int(node, "transA", 0))),
        Matrices(b, padded(columns, rank), turning(rank, get_int(node, "transB", 0))),
    ]
    given, taken = operands[0].view.declared[-1], operands[1].view.declared[-2]
    if given != taken and min(given, taken) >= 0:
        raise malformed(node, f"its first input has {given} columns, and its second {taken} rows")
    # A vector counts as one row or one column, which the result lacks.
    result = rewriter.tensor_shape(y) + (1,) * (len(right) == 1)
    if len(left) == 1:
        result = (*result[:-1], 1, result[-1])
    scale, beta = get_float(node, "alpha", 1.0), get_float(node, "beta", 1.0)
    if not math.isfinite(scale):
        raise Refusal(f"its alpha is {scale}")
    if beta and (addend := optional_input(node, 2)) is not None:
        if beta != 1:
            raise Refusal("its second input is no weight, and its beta is neither 0 nor 1")
        operands.append(Matrices(addend, padded(rewriter.tensor_shape(addend, 0), rank)))
    problem = MatMulProblem(rewriter.compute_dtype(y), (), turning(rank, False), scale)
    return match_product([node], problem, operands, result, rewriter.shape(y), rewriter)


def match_product(
    nodes: Sequence[ir.Node],
    outline: MatrixProblem,
    operands: Sequence[Matrices],
    written: Shape,
    result: Shape,
    rewriter: Rewriter,
) -> Match:
    """`outline` is the problem without its views. Its output is `written`, and is reshaped."""
    facts, dtype, name = rewriter.facts, outline.dtype, f"{label(nodes[0])}.operand"
    factors, addends = operands[: outline.factors], operands[outline.factors :]
    if len({facts.dtype(each.value) for each in factors}) > 1:
        raise Refusal("its factors differ in type")
    reshapes = [(written, result), *((rewriter.shape(x.value), x.shape) for x in operands)]
    if not all(can_reshape(*each) for each in reshapes):
        raise Refusal("the sizes of its batch are not known before the run")
    # An addend is not rounded: a mask of the least float would turn into -inf.
    inputs = [
        Input(each.value, Layout.same, is_main=is_factor, in_full=not is_factor)
        for is_factor, group in ((True, factors), (False, addends))
        for each in group
        if facts.tensor(each.value) is None
    ]
    if not any(each.is_main for each in inputs):
        raise Refusal("its factors are all constant")
    for index, each in enumerate(factors):
        if (data := facts.constant(each.value)) is not None:
            seen = data.reshape(each.view.shape).transpose(each.view.perm)
            _check_rounding(seen if index else seen.swapaxes(-1, -2), dtype)

    def tensor(operand: Matrices, dtype: DType) -> ir.Value:
        value, shape = operand.value, operand.shape
        if (data := facts.constant(value)) is None:
            fetched = rewriter.fetch(value, Layout.same, dtype)
            return rewriter.reshape(fetched, rewriter.shape(value), shape, dtype, name)
        if (key := (value, dtype, shape)) not in rewriter.packed_weights:
            if facts.dtype(value) != int(dtype):
                data = round_once(data.astype(np.float64), dtype, "factor")
            rewriter.packed_weights[key] = np.ascontiguousarray(data.reshape(stamped(shape)))
        return rewriter.initializer(rewriter.packed_weights[key], name)

    def emit(_chosen: Layout) -> ir.Value:
        held = (outline.addend_dtype or rewriter.held_dtype(each.value) for each in addends)
        dtypes = [dtype] * len(factors) + [*held]
        problem = replace(
            outline,
            views=tuple(each.view for each in operands),
            addend_dtype=dtypes[-1] if addends else None,
            tf32=rewriter.types.uses_tf32(nodes[0]),
        )
        y = rewriter.add(problem, [*map(tensor, operands, dtypes)], written, nodes[0])
        return rewriter.reshape(y, written, result, dtype, f"{label(nodes[0])}.result")

    output = Output(nodes[-1].outputs[0], result, Layout.same, emit)
    work = _multiply_adds(factors, written)
    return Match(nodes, inputs, [output], is_product=True, multiply_adds=work)


def _multiply_adds(factors: Sequence[Matrices], written: Shape) -> int:
    """Each row of the result passes through a matrix of every factor but the first."""
    matrices = [each.view.sizes(nominal(each.shape))[-2:] for each in factors[1:]]
    rows = math.prod(nominal(written)) // matrices[-1][-1]
    return rows * sum(map(math.prod, matrices))


def _check_rounding(matrices: Array, dtype: DType) -> None:
    """Each column of a constant makes results of its own, as a channel of a weight does."""
    channels = Channels(matrices.reshape(-1, *matrices.shape[-2:], 1), None, dtype)
    channels.refuse_overflow()
    channels.refuse_vanishing(spare_share=0)
