"""Elementwise nodes, alone or joined, and the one `CkElementwise` that computes them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import (
    BYTES,
    FLOATS,
    QUANTIZED,
    DType,
    ElementwiseProblem,
    QuantizedElementwiseProblem,
    Quantizing,
)
from ckconv_ort.ops.expression import Standalone
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import Refusal, label
from ckconv_ort.passes.analysis.sizes import Shape, is_broadcast, keeps_order, stamped
from ckconv_ort.passes.fusion.algebra import Algebra
from ckconv_ort.passes.fusion.terms import (
    Apply,
    Constant,
    Leaf,
    Read,
    Term,
    fits,
    leaves,
    spell,
    walk,
)
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output, either, resolve
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# Joined nodes leave these names to single ones, which could not be taken at all without one.
_SPARE_ALIASES = 32
_NOT_BYTES = [int(dtype) for dtype in QUANTIZED if dtype not in BYTES]

Operand = tuple[ir.Value, DType, Shape]


@dataclass(frozen=True, eq=False)
class Formula:
    """The last node's output as a term over what the nodes read."""

    nodes: Sequence[ir.Node]
    term: Term
    shape: Shape
    stored: DType
    rewriter: Rewriter
    rounds: bool = False
    """A Cast to a narrower type, whose result has to be stored to be rounded."""

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def is_standalone(self) -> bool:
        """Whether it has a step that no product's expression takes."""
        steps = (each for each in walk(self.term) if isinstance(each, Apply))
        return any(isinstance(step.operator, Standalone) for step in steps)

    @property
    def quantizes(self) -> bool:
        """Whether its last step does."""
        operator = self.term.operator if isinstance(self.term, Apply) else None
        return isinstance(operator, Quantizing) and operator.quantizes

    @functools.cached_property
    def is_quantized(self) -> bool:
        """Whether it has a step or an operand that only the quantized ops take."""
        dtypes = {self.rewriter.facts.dtype(each.value) for each in self.inputs}
        steps = (each.operator for each in walk(self.term) if isinstance(each, Apply))
        return any(isinstance(s, Quantizing) for s in steps) or not dtypes.isdisjoint(_NOT_BYTES)

    @functools.cached_property
    def inputs(self) -> list[Input]:
        inputs = []
        for leaf in leaves(self.term):
            if isinstance(leaf, Read):
                shape = self.rewriter.shape(leaf.value)
                port = either(len(shape)) if len(shape) == len(self.shape) else Layout.same
                inputs.append(Input(leaf.value, port, not is_broadcast(shape, self.shape)))
        return inputs


def join(formulas: Sequence[Formula]) -> Formula:
    """One formula for several, in running order, of which only the last is read from outside."""
    last = formulas[-1]
    algebra, known = Algebra(last.stored), dict[Term, Term]()
    for formula in formulas:
        known[Read(formula.output)] = algebra.substitute(formula.term, known)
    nodes = [node for formula in formulas for node in formula.nodes]
    term = known[Read(last.output)]
    return Formula(nodes, term, last.shape, last.stored, last.rewriter, last.rounds)


def per_channel(constant: Array, shape: Shape, axis: int) -> Array | None:
    """One float64 for each channel, if `constant` broadcasts to `shape` along no other axis."""
    dims = (1,) * (len(shape) - constant.ndim) + constant.shape
    channels = shape[axis]
    assert isinstance(channels, int)
    if len(dims) != len(shape) or dims[axis] != constant.size or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.astype(np.float64).ravel(), channels)


def in_fp32(data: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(data, np.float32)


def match_formula(formula: Formula) -> Match:
    rewriter, shape, head = formula.rewriter, formula.shape, formula.nodes[0]
    expression, operands = spell(formula.term)
    if not fits(len(expression), len(operands)):
        raise Refusal("it has more operands or steps than one expression takes")
    spare = _SPARE_ALIASES if len(formula.nodes) > 1 else 0
    kind = QuantizedElementwiseProblem if formula.is_quantized else ElementwiseProblem
    sizes = (x.data.shape if isinstance(x, Constant) else rewriter.shape(x.value) for x in operands)
    scalars = tuple(i for i, each in enumerate(sizes) if formula.is_quantized and set(each) <= {1})
    rewriter.aliases.name(kind.ops[0].name, expression, len(operands), spare, scalars)

    def emit(chosen: Layout) -> ir.Value:
        layout = resolve(either(len(shape)), chosen)
        dtype = (
            rewriter.planned_dtype(formula.output) if formula.stored in FLOATS else formula.stored
        )
        fetched = [_operand(formula, each, layout) for each in operands]
        if dtype is DType.fp16:
            fetched = _kept_from_retyping(fetched, rewriter)
        tensors, dtypes, shapes = zip(*fetched, strict=True)
        if not expression and not formula.rounds and dtype is DType.fp32 and dtypes[0] in FLOATS:
            dtype = dtypes[0]
        if not expression and dtypes == (dtype,):
            unchanged: ir.Value = tensors[0]
            return unchanged
        problem = kind(dtype, dtypes, tuple(map(stamped, shapes)), expression)
        return rewriter.add(problem, tensors, layout.arrange(shape), head)

    output = Output(formula.output, shape, either(len(shape)), emit)
    return Match(formula.nodes, formula.inputs, [output])


def _kept_from_retyping(operands: list[Operand], rewriter: Rewriter) -> list[Operand]:
    """The runtime changes a node to fp32 if it exchanges fp16 only with nodes that it runs in fp32.

    Ours would no longer fit its attributes. So one that only fp32 ties to our nodes reads no fp16.
    """
    ours = {dtype for tensor, dtype, _ in operands if tensor.producer() in rewriter.added}
    if not ours or DType.fp16 in ours:
        return operands
    return [
        (rewriter.copy(x, shape, dtype, DType.fp32, f"{x.name}.cast"), DType.fp32, shape)
        if dtype is DType.fp16 and x.producer() is not None
        else (x, dtype, shape)
        for x, dtype, shape in operands
    ]


def _operand(formula: Formula, leaf: Leaf, layout: Layout) -> Operand:
    """A tensor of the result's rank, with its type and shape."""
    rewriter, rank = formula.rewriter, len(formula.shape)
    perm, name = layout.perm(rank), f"{label(formula.nodes[0])}.operand"
    if isinstance(leaf, Constant):
        data = leaf.data.reshape((1,) * (rank - leaf.data.ndim) + leaf.data.shape)
        array = in_fp32(data.transpose(perm))
        return rewriter.initializer(array, name), DType.fp32, array.shape
    shape, dtype = rewriter.shape(leaf.value), rewriter.held_dtype(leaf.value)
    if leaf.is_rounded:
        dtype = rewriter.stored_dtype(leaf.value)
    if leaf.in_fp32:
        dtype = DType.fp32
    if len(shape) == rank:
        return rewriter.fetch(leaf.value, layout, dtype), dtype, layout.arrange(shape)
    ones = (1,) * (rank - len(shape))
    padded = (1, *shape, *ones[1:]) if leaf.is_per_channel else ones + shape
    tensor, arranged = rewriter.fetch(leaf.value, Layout.same, dtype), layout.arrange(padded)
    if keeps_order(padded, perm):
        return rewriter.reshape(tensor, shape, arranged, dtype, name), dtype, arranged
    tensor = rewriter.reshape(tensor, shape, padded, dtype, name)
    return rewriter.transpose(tensor, padded, perm, dtype, dtype, name), dtype, arranged
