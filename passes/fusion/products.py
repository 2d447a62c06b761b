"""A convolution or matrix product, growing by the elementwise nodes that follow it."""

import contextlib
import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import ConvProblem, DType, Epilogue, OperandKind
from ckconv_ort.ops.expression import MAX_STEPS, Operator, Step
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import Refusal, is_exposed, label, readers
from ckconv_ort.passes.analysis.sizes import Shape
from ckconv_ort.passes.fusion.exactness import is_power_of_two
from ckconv_ort.passes.fusion.formulas import Formula, in_fp32, join, per_channel
from ckconv_ort.passes.fusion.rounding import round_once
from ckconv_ort.passes.fusion.terms import Apply, Constant, Read, Term, fits, scalar, spell
from ckconv_ort.passes.fusion.weights import WeightUse, prepare_weight
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# Adds the weight to the graph.
Weight = Callable[[], ir.Value]


@dataclass(frozen=True, eq=False, slots=True)
class Product:
    """expression(clamp(scale * (x * weight) + bias + residual)), with shapes in ONNX's layout."""

    nodes: Sequence[ir.Node]
    problem: ConvProblem
    x: ir.Value
    input_shape: Shape
    output_shape: Shape
    weight: ir.Value
    bias: Array | ir.Value
    """A constant is held in float64."""
    weight_is_transposed: bool = False
    scale: Array | None = None
    residual: ir.Value | None = None
    operands: Sequence[Array | ir.Value] = ()

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def is_strided(self) -> bool:
        return any(stride > 1 for stride in self.problem.window.strides)

    @property
    def layout(self) -> Layout:
        """A matrix product has its channels last as it is."""
        return Layout.channels_last if self.problem.window.rank else Layout.same

    @property
    def inputs(self) -> list[Input]:
        tensors = [self.x, self.residual, *self.operands]
        inputs = [Input(value, self.layout) for value in tensors if isinstance(value, ir.Value)]
        return [*inputs, Input(self.weight, self.layout, is_main=False)]

    def per_channel(self, constant: Array) -> Array | None:
        return per_channel(constant, self.output_shape, 1 if self.problem.window.rank else -1)

    def with_epilogue(self, epilogue: Epilogue) -> "Product":
        return replace(self, problem=replace(self.problem, epilogue=epilogue))


@dataclass(frozen=True, slots=True)
class Fuser:
    rewriter: Rewriter
    free: Mapping[ir.Node, Formula]
    """The elementwise nodes that nothing has claimed yet."""
    order: Mapping[ir.Node, int]
    spare_share: Callable[[ir.Value], float]
    """How many of the channels of a result may be lost."""
    notes: dict[str, None]

    def fold(self, product: Product) -> tuple[Product, Weight]:
        """Takes in what needs no expression, and prepares the weight or refuses."""
        if product.scale is not None and isinstance(product.bias, np.ndarray):
            try:
                self._prepared(product, may_shrink=False)
            except Refusal:
                unscaled = _scaled_in_epilogue(product, product.scale, product.bias)
                return self._prepared(self._named(unscaled))
        folded = self._fold_followers(product, may_scale=True)
        if folded.scale is not product.scale:
            # A scale that takes the weights towards an end of their type goes to the expression.
            with contextlib.suppress(Refusal):
                return self._prepared(folded, may_shrink=False)
            with contextlib.suppress(Refusal):
                return self._prepared(self._fold_followers(product, may_scale=False))
        return self._prepared(folded)

    def _prepared(self, product: Product, may_shrink: bool = True) -> tuple[Product, Weight]:
        use = WeightUse(
            product.scale,
            product.weight_is_transposed,
            self.spare_share(product.output),
            may_shrink,
        )
        weight = prepare_weight(
            product.nodes[0], product.weight, product.problem, self.rewriter, use
        )
        if isinstance(product.bias, ir.Value):
            return product, weight
        round_once(product.bias, product.problem.dtype, "bias")  # The result has to hold it.
        return replace(product, bias=round_once(product.bias, DType.fp32, "bias")), weight

    def _follower(self, product: Product, node: ir.Node) -> Formula | None:
        formula, head = self.free.get(node), product.nodes[0]
        if formula is None or node.graph is not head.graph or formula.rounds:
            return None
        if formula.is_standalone or formula.is_quantized:
            return None
        asked = self.rewriter.types.of(node, formula.stored)
        if self.rewriter.types.is_fixed(node) and product.problem.dtype not in (asked, DType.fp32):
            return None
        same_dtype = formula.stored is self.rewriter.stored_dtype(head.outputs[0])
        return formula if same_dtype and formula.shape == product.output_shape else None

    def _fold_followers(self, product: Product, may_scale: bool) -> Product:
        may_scale &= self.rewriter.facts.tensor(product.weight) is not None
        storable = product
        while len(nodes := readers(product.output)) == 1 and not is_exposed(product.output):
            if (formula := self._follower(product, nodes[0])) is None:
                break
            if (folded := self._fold(product, formula.term, may_scale)) is None:
                break
            product = replace(folded, nodes=[*product.nodes, nodes[0]])
            if self._may_hold(product, product.output):
                storable = product
        return storable

    def _may_hold(self, product: Product, value: ir.Value) -> bool:
        """Whether the one type of the product's tensors will do for a value."""
        return product.problem.dtype in (DType.fp32, self.rewriter.planned_dtype(value))

    def _fold(self, product: Product, term: Term, may_scale: bool) -> Product | None:
        """The product that computes `term` with no expression, if there is one."""
        result = Read(product.output)
        if not isinstance(term, Apply):
            return product if term == result else None
        inner, *others = term.arguments
        if term.operator is Operator.add and others == [result]:
            inner, others = result, [inner]
        if (before := self._fold(product, inner, may_scale)) is None:
            return None
        epilogue, bias = before.problem.epilogue, before.bias
        must_be_exact = product.output in self.rewriter.ahead_of_steps
        match term.operator, others:
            case Operator.relu, []:
                return _clamped(before, 0.0, np.inf)
            case Operator.max | Operator.min, [bound] if (number := scalar(bound)) is not None:
                if np.isnan(number):
                    return None
                bounds = (number, np.inf) if term.operator is Operator.max else (-np.inf, number)
                return _clamped(before, *bounds)
            case _ if epilogue != Epilogue(epilogue.residual):
                return None  # Nothing else can pass a clamp.
            case Operator.add, [Constant(data)] if not isinstance(bias, ir.Value):
                if must_be_exact and (bias.any() or epilogue.residual):
                    return None
                shift = before.per_channel(data)
                return None if shift is None else replace(before, bias=bias + shift)
            case Operator.mul, [Constant(data)] if not isinstance(bias, ir.Value) and may_scale:
                scale = before.per_channel(data)
                if scale is None or epilogue.residual or not np.isfinite(scale).all():
                    return None
                if must_be_exact and not is_power_of_two(scale):
                    return None
                total = scale if before.scale is None else before.scale * scale
                return replace(before, scale=total, bias=bias * scale)
            case Operator.add, [Read(value) as other] if other != result and not epilogue.residual:
                if before.problem.window.rank and self._takes_whole(before, value):
                    return replace(before, residual=value).with_epilogue(Epilogue(residual=True))
        return None

    def _takes_whole(self, product: Product, value: ir.Value) -> bool:
        is_full = self.rewriter.facts.shape(value) == product.output_shape
        return is_full and self._may_hold(product, value)

    def _with_expression(self, product: Product) -> Product:
        if product.problem.epilogue.expression:
            return product
        found = regions(product.output, self.order, lambda node: self._follower(product, node))
        for region in reversed([r for r in found if self._may_hold(product, r[-1].output)]):
            joined = join(region)
            expression, (_, *leaves) = spell(joined.term, first=Read(product.output))
            operands = [o for leaf in leaves if (o := self._operand(product, leaf)) is not None]
            if len(operands) < len(leaves) or not fits(len(expression), 1 + len(leaves)):
                continue
            kinds = tuple(
                OperandKind.full if isinstance(operand, ir.Value) else OperandKind.channel
                for operand in operands
            )
            epilogue = replace(product.problem.epilogue, expression=expression, operands=kinds)
            nodes = [*product.nodes, *joined.nodes]
            fused = replace(product, nodes=nodes, operands=operands).with_epilogue(epilogue)
            try:
                return self._named(fused)
            except Refusal as refusal:
                self.notes[f"Some nodes are not fused, as {refusal}."] = None
        return product

    def _named(self, product: Product) -> Product:
        """Reserves the alias that its expression needs, or refuses."""
        epilogue = product.problem.epilogue
        inputs = 3 + epilogue.residual + len(product.operands)
        self.rewriter.aliases.name(product.problem.op.name, epilogue.expression, inputs)
        return product

    def _operand(self, product: Product, leaf: Constant | Read) -> Array | ir.Value | None:
        if isinstance(leaf, Constant):
            row = product.per_channel(leaf.data)
            return None if row is None else in_fp32(row)
        return leaf.value if self._takes_whole(product, leaf.value) else None

    def match(self, folded: Product, weight: Weight) -> Match:
        """Takes in what an expression can compute."""
        product, rewriter = self._with_expression(folded), self.rewriter
        head, problem, shape = product.nodes[0], product.problem, product.output_shape
        bias, stored = product.bias, rewriter.stored_dtype(head.outputs[0])

        def activation(value: ir.Value, like: Shape) -> ir.Value:
            if problem.window.rank:
                return rewriter.twin(value, like, stored, problem.dtype)
            return rewriter.fetch(value, Layout.same, problem.dtype)

        def emit(_: Layout) -> ir.Value:
            inputs = [activation(product.x, product.input_shape), weight()]
            if isinstance(bias, ir.Value):
                inputs.append(rewriter.in_fp32(bias, stored))
            else:
                inputs.append(rewriter.initializer(bias, f"{label(head)}.ck_bias"))
            for operand in (product.residual, *product.operands):
                if isinstance(operand, ir.Value):
                    inputs.append(activation(operand, shape))
                elif operand is not None:
                    inputs.append(rewriter.initializer(operand, f"{label(head)}.operand"))
            return rewriter.add(problem, inputs, product.layout.arrange(shape), head)

        output = Output(product.output, shape, product.layout, emit)
        return Match(product.nodes, product.inputs, [output], is_product=True)


def regions(
    value: ir.Value, order: Mapping[ir.Node, int], follower: Callable[[ir.Node], Formula | None]
) -> Iterator[list[Formula]]:
    """Ever larger sets of followers, of which nothing but the last is read from outside."""
    region: list[Formula] = []
    waiting: list[tuple[int, ir.Node]] = []
    seen: set[ir.Node] = set()
    while not is_exposed(value) and len(region) < 2 * MAX_STEPS:
        for node in readers(value):
            if node not in seen:
                seen.add(node)
                heapq.heappush(waiting, (order[node], node))
        if not waiting or not (formula := follower(heapq.heappop(waiting)[1])):
            return
        region.append(formula)
        value = formula.output
        if not waiting:
            yield list(region)


def _scaled_in_epilogue(product: Product, scale: Array, bias: Array) -> Product:
    """For a Gemm's own factor, where its weights cannot hold it."""
    round_once(bias, product.problem.dtype, "bias")
    expression = Step(Operator.mul, (0, 1)), Step(Operator.add, (3, 2))
    epilogue = Epilogue(expression=expression, operands=(OperandKind.channel,) * 2)
    operands = in_fp32(scale), in_fp32(bias)
    unscaled = replace(product, scale=None, bias=np.zeros_like(bias), operands=operands)
    return unscaled.with_epilogue(epilogue)


def _clamped(product: Product, low: float, high: float) -> Product:
    """A clamp of a clamp is a clamp. Crossed bounds give the upper one, as in ONNX."""
    before = product.problem.epilogue
    low, high = (min(max(bound, low), high) for bound in (before.clamp_min, before.clamp_max))
    return product.with_epilogue(replace(before, clamp_min=low, clamp_max=high))
