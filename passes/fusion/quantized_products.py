"""A product of 8-bit factors, growing by the elementwise nodes that follow it."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import (
    FLOATS,
    QUANTIZED,
    DType,
    Epilogue,
    Expression,
    OperandKind,
    QuantizedConvProblem,
    Quantizing,
    to_first_perm,
)
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import Refusal, is_exposed, label, readers
from ckconv_ort.passes.analysis.quantization import dequantizer_of
from ckconv_ort.passes.analysis.sizes import nominal
from ckconv_ort.passes.fusion.formulas import Formula, in_fp32, join
from ckconv_ort.passes.fusion.products import Product, regions
from ckconv_ort.passes.fusion.terms import Constant, Leaf, Read, fits, spell
from ckconv_ort.passes.rewriting.aliases import form_of_problem
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# The share of a step by which the runtime's QLinearConv, whose bias is whole, may be off.
_BIAS_ERROR = 1 / 16
_EXACT_TERMS = 2**24 // 255**2  # Of a sum in fp32.


class Weights(NamedTuple):
    data: Array  # As our op takes it.
    zero_points: Array
    were_unsigned: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class QuantizedProduct:
    in_floats: Product
    """It gives the nodes, the shapes and the bias."""
    problem: QuantizedConvProblem
    x: ir.Value
    zero_point: int | ir.Value
    weights: Weights
    scale: Array
    absorbed: Sequence[ir.Node] = ()
    """The DequantizeLinear of x, which nothing else reads."""

    @property
    def nodes(self) -> Sequence[ir.Node]:
        return self.in_floats.nodes

    @property
    def inputs(self) -> list[Input]:
        inputs = [Input(self.x, self.in_floats.layout, in_full=True)]
        if isinstance(self.zero_point, ir.Value):
            inputs.append(Input(self.zero_point, Layout.same, is_main=False, in_full=True))
        return inputs

    @property
    def multiply_adds(self) -> int:
        return math.prod(nominal(self.in_floats.output_shape)) * self.problem.in_channels


class _Operand(NamedTuple):
    kind: OperandKind
    source: Array | ir.Value


@dataclass(frozen=True, slots=True)
class QuantizedFuser:
    rewriter: Rewriter
    free: Mapping[ir.Node, Formula]
    order: Mapping[ir.Node, int]

    def match(self, product: QuantizedProduct) -> Match:
        """With the largest epilogue that it can take."""
        sums = product.in_floats.output
        found = regions(sums, self.order, lambda node: self._follower(product, node))
        for region in reversed(list(found)):
            with contextlib.suppress(Refusal):
                return self._with_region(product, region)
        return self._match(product, product.nodes, (), [])

    def _follower(self, product: QuantizedProduct, node: ir.Node) -> Formula | None:
        formula = self.free.get(node)
        if formula is None or node.graph is not product.nodes[0].graph:
            return None
        is_plain = not formula.rounds and not formula.is_standalone
        return formula if is_plain and formula.shape == product.in_floats.output_shape else None

    def _with_region(self, product: QuantizedProduct, region: list[Formula]) -> Match:
        last = region[-1]
        if dequantizer_of(last.output) and any(n in self.free for n in readers(last.output)):
            raise Refusal("the next expression can read the bytes")
        if last.stored not in FLOATS and (last.stored is DType.int8 or not last.quantizes):
            raise Refusal("a product does not write this type")
        joined = join([*self._dequantized_operands(product, region), *region])
        expression, (_, *leaves) = spell(joined.term, first=Read(product.in_floats.output))
        if not fits(len(expression), 1 + len(leaves)):
            raise Refusal("the expression is too long")
        operands = [self._operand(product.in_floats, leaf) for leaf in leaves]
        return self._match(product, [*product.nodes, *joined.nodes], expression, operands)

    def _dequantized_operands(
        self, product: QuantizedProduct, region: list[Formula]
    ) -> list[Formula]:
        """Such as a residual, which is read in 8 bits."""
        read = dict.fromkeys(each.value for formula in region for each in formula.inputs)
        own = {node for formula in region for node in formula.nodes}
        sources = (dequantizer_of(v) for v in read if not is_exposed(v) and own >= {*readers(v)})
        found = (self._follower(product, node) for node in sources if node and node not in own)
        return list(filter(None, found))

    def _operand(self, product: Product, leaf: Leaf) -> _Operand:
        if isinstance(leaf, Constant):
            if leaf.data.size == 1:
                return _Operand(OperandKind.scalar, in_fp32(leaf.data).reshape(1))
            if (row := product.per_channel(leaf.data)) is not None:
                return _Operand(OperandKind.channel, in_fp32(row))
        elif (shape := self.rewriter.shape(leaf.value)) == product.output_shape:
            self.rewriter.stored_dtype(leaf.value, FLOATS + QUANTIZED)
            return _Operand(OperandKind.full, leaf.value)
        elif shape in ((), (1,)):
            self.rewriter.stored_dtype(leaf.value)
            return _Operand(OperandKind.scalar, leaf.value)
        raise Refusal("an operand broadcasts")

    def _match(
        self,
        product: QuantizedProduct,
        nodes: Sequence[ir.Node],
        expression: Expression,
        operands: list[_Operand],
    ) -> Match:
        rewriter, plain, y = self.rewriter, product.in_floats, nodes[-1].outputs[0]
        head, layout, shape = nodes[0], plain.layout, plain.output_shape
        stored = rewriter.stored_dtype(y, DType)
        problem = replace(
            product.problem,
            epilogue=Epilogue(expression=expression, operands=tuple(e.kind for e in operands)),
            operand_dtypes=(DType.fp32,) * len(operands),
            out_dtype=rewriter.planned_dtype(y) if stored in FLOATS else stored,
            has_zero_point=product.zero_point != 0,
            has_weight_zero_points=bool(product.weights.zero_points.any()),
        )
        problem = _with_fallback(problem, product, operands)
        rewriter.aliases.name_of(form_of_problem(problem))

        def fetch(kind: OperandKind, source: Array | ir.Value) -> ir.Value:
            if not isinstance(source, ir.Value):
                return rewriter.initializer(source, f"{label(head)}.operand")
            if kind is OperandKind.scalar:
                return rewriter.fetch(source, Layout.same, DType.fp32)
            return rewriter.fetch(source, layout)

        def emit(_: Layout) -> ir.Value:
            tensors = [fetch(*each) for each in operands]
            dtypes = tuple(rewriter.stored_dtype(each, DType) for each in tensors)
            inputs = [*_factors(product, problem, rewriter), *tensors]
            typed = replace(problem, operand_dtypes=dtypes)
            result = rewriter.add(typed, inputs, layout.arrange(shape), head)
            if stored is DType.int32 and problem.window.rank:  # Only the host reads integers.
                perm = to_first_perm(problem.window.rank)
                result = rewriter.standard("Transpose", result, stored, shape, perm=perm)
            return result

        read = (
            Input(source, layout if kind is OperandKind.full else Layout.same, in_full=True)
            for kind, source in operands
            if isinstance(source, ir.Value)
        )
        output = Output(y, shape, Layout.same if stored is DType.int32 else layout, emit)
        return Match(nodes, [*product.inputs, *read], [output], absorbed=product.absorbed)


def _factors(
    product: QuantizedProduct, problem: QuantizedConvProblem, rewriter: Rewriter
) -> list[ir.Value]:
    """The inputs that precede the expression's operands."""
    plain, name = product.in_floats, label(product.nodes[0])
    assert isinstance(plain.bias, np.ndarray)
    if problem.window.rank:
        x = rewriter.twin(product.x, plain.input_shape, problem.dtype, problem.dtype)
    else:
        x = rewriter.fetch(product.x, Layout.same)
        if x.shape is None:  # Without its rank, the library cannot tell the runtime Y's type.
            x.dtype = ir.DataType(problem.dtype)
            x.shape = ir.Shape([None] * len(plain.input_shape))
    arrays = {"weight": product.weights.data, "bias": in_fp32(plain.bias), "scale": product.scale}
    inputs = [x, *(rewriter.initializer(a, f"{name}.ck_{role}") for role, a in arrays.items())]
    if isinstance(product.zero_point, ir.Value):
        inputs.append(rewriter.fetch(product.zero_point, Layout.same))
    elif problem.has_zero_point:
        zero_point = np.array([product.zero_point], ir.DataType(problem.dtype).numpy())
        inputs.append(rewriter.initializer(zero_point, f"{name}.ck_zero_point"))
    if problem.has_weight_zero_points:
        inputs.append(rewriter.initializer(product.weights.zero_points, f"{name}.ck_zero_points"))
    return inputs


def _with_fallback(
    problem: QuantizedConvProblem, product: QuantizedProduct, operands: list[_Operand]
) -> QuantizedConvProblem:
    """In integers where the runtime has a fast kernel for that."""
    is_uniform = len(np.unique(product.weights.zero_points)) == 1
    form = FallbackProduct.floats
    if problem.dtype is DType.uint8 and is_uniform and not problem.transposition:
        if problem.out_dtype is DType.int32:
            form = FallbackProduct.sums
        elif problem.window.rank and _requantizes(problem, product, operands):
            form = FallbackProduct.requantizing
        elif not problem.window.rank:
            form = FallbackProduct.integers
        elif not product.absorbed:  # The runtime's ConvInteger is slow, and has its channels first.
            return replace(problem, fallback_product=FallbackProduct.ck_conv)
    elif problem.out_dtype is DType.int32 and product.weights.data[0].size > _EXACT_TERMS:
        raise Refusal("it has long sums, and its weight has a zero point for each channel")
    is_unsigned = bool(form) and product.weights.were_unsigned
    return replace(problem, fallback_product=form, fallback_unsigned=is_unsigned)


def _requantizes(
    problem: QuantizedConvProblem, product: QuantizedProduct, operands: list[_Operand]
) -> bool:
    """Whether a QLinearConv computes the sum and the first step."""
    expression, bias = problem.epilogue.expression, product.in_floats.bias
    if not expression or expression[0].operator is not Quantizing.quantize_uint8:
        return False
    if expression[0].arguments[0] or any(0 in step.arguments for step in expression[1:]):
        return False
    step = operands[expression[0].arguments[1] - 1].source
    assert isinstance(bias, np.ndarray) and isinstance(step, np.ndarray)
    with np.errstate(all="ignore"):
        whole = np.round(bias / product.scale)
        is_near = np.abs(whole * product.scale - bias) <= _BIAS_ERROR * step
        return bool((is_near & (np.abs(whole) < 2**30)).all())
