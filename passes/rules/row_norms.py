"""The norms that divide a row by its length or its RMS, as single nodes and spelled out."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import Dims
from ckconv_ort.ops.expression import Expression, Operator, Step
from ckconv_ort.ops.rows import MAX_ROW_OPERANDS, MAX_ROW_STEPS
from ckconv_ort.passes.analysis.attributes import get_float, get_int
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    is_used,
    readers,
    required_input,
    sole_reader,
    standard_op,
)
from ckconv_ort.passes.fusion.algebra import Algebra
from ckconv_ort.passes.fusion.terms import Apply, Constant, Read, Term, spell
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.elementwise import formula
from ckconv_ort.passes.rules.norms import EPSILON, NOT_A_NORM, squares
from ckconv_ort.passes.rules.operands import axis_of
from ckconv_ort.passes.rules.reductions import RECIPES, reduced_axes
from ckconv_ort.passes.rules.rows import chain, match_rows, row_shape

# The reductions that a spelled norm may have.
OP_TYPES = ("ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare")

_AFTER_THE_SUM = ("Add", "Clip", "Div", "Expand", "Max", "Mul", "Pow", "Reciprocal", "Sqrt")
# Spelled norms leave names for the expressions of all single nodes.
_SPARE_ALIASES = 18
# No fp32 norm lies between 0 and these, but for a subnormal one. So zeros give zeros.
_LEAST_NORMS = {1: 2.0**-126, 2: 2.0**-75}
# Of x, an epsilon and a scale.
_RMS_NORM = (
    *chain(Operator.mul, RECIPES["ReduceMean"].reduction, operands=3),
    Step(Operator.add, (4, 1)),
    Step(Operator.sqrt, (5,)),
    Step(Operator.div, (0, 6)),
    Step(Operator.mul, (7, 2)),
)


def rms_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """RMSNormalization, and ONNX Runtime's SimplifiedLayerNormalization."""
    x, scale = required_input(node, 0), required_input(node, 1)
    rank = len(rewriter.tensor_shape(x))
    if any(map(is_used, node.outputs[1:])):
        raise Refusal("its deviation is used")
    if rewriter.stored_dtype(scale) is not rewriter.stored_dtype(x):
        raise Refusal("its input and its scale differ in type")
    axes = tuple(range(axis_of(get_int(node, "axis", -1), rank), rank))
    epsilon, data = np.array(get_float(node, "epsilon", EPSILON)), rewriter.facts.constant(scale)
    operands = epsilon, scale if data is None else data
    return match_rows([node], x, axes, _RMS_NORM, operands, rewriter)


def lp_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    x, p = required_input(node, 0), get_int(node, "p", 2)
    axis = axis_of(get_int(node, "axis", -1), len(rewriter.tensor_shape(x)))
    if p not in _LEAST_NORMS:
        raise Refusal(f"its p is {p}, not 1 or 2")
    recipe = RECIPES[f"ReduceL{p}"]
    steps = chain(*recipe.before, recipe.reduction, *recipe.after, operands=2)
    norm = 1 + len(steps)
    steps += Step(Operator.max, (norm, 1)), Step(Operator.div, (0, norm + 1))
    return match_rows([node], x, (axis,), steps, [np.array(_LEAST_NORMS[p])], rewriter)


def spelled_norm(node: ir.Node, rewriter: Rewriter) -> Match:
    """A sum or mean of magnitudes or squares, and the nodes by which it normalizes their source.

    Every step stays as it is written. Constant factors and shifts that follow join it.
    """
    axes = reduced_axes(node, len(rewriter.tensor_shape(required_input(node, 0))), rewriter)
    if not axes or not get_int(node, "keepdims", 1):
        raise Refusal(NOT_A_NORM)
    later = [_follower(node)]
    while not (sources := _other_inputs(later, node, rewriter)):
        if len(later) > MAX_ROW_STEPS:
            raise Refusal(NOT_A_NORM)
        later.append(_follower(later[-1]))
    x = sources[0]
    earlier = _way_from(x, node, rewriter)
    program = _program(x, axes, earlier, node, later, rewriter)
    with contextlib.suppress(Refusal):
        while (last := _follower(later[-1])).op_type in ("Add", "Mul"):
            program = _program(x, axes, earlier, node, [*later, last], rewriter)
            later.append(last)
    match = match_rows([*earlier, node, *later], x, axes, *program, rewriter)
    rewriter.aliases.name("CkReduceRows", program[0], 1 + len(program[1]), _SPARE_ALIASES)
    return match


def _follower(node: ir.Node) -> ir.Node:
    found = [standard_op(reader) for reader in readers(node.outputs[0])]
    if not found or found[0] not in _AFTER_THE_SUM:
        raise Refusal(NOT_A_NORM)
    return sole_reader(node.outputs[0], found[0])


def _other_inputs(later: Sequence[ir.Node], node: ir.Node, rewriter: Rewriter) -> list[ir.Value]:
    """The computed values that the last node reads beside the result of the one before."""
    before, last = [node, *later][-2:]
    read = filter(None, last.inputs[:1] if last.op_type == "Expand" else last.inputs)
    return [v for v in read if v is not before.outputs[0] and rewriter.facts.tensor(v) is None]


def _way_from(x: ir.Value, node: ir.Node, rewriter: Rewriter) -> list[ir.Node]:
    """The `Abs` and the squares that lead from x to the reduction, and to nothing else."""
    way = [node]
    while (value := required_input(way[0], 0)) is not x:
        producer = value.producer()
        if producer is None or not producer.inputs or len(way) > 2:
            raise Refusal(NOT_A_NORM)
        source = producer.inputs[0]
        if standard_op(producer) != "Abs" and not (source and squares(producer, source, rewriter)):
            raise Refusal(NOT_A_NORM)
        sole_reader(value, way[0].op_type)
        way.insert(0, producer)
    return way[:-1]


def _program(
    x: ir.Value,
    axes: Dims,
    earlier: Sequence[ir.Node],
    node: ir.Node,
    later: Sequence[ir.Node],
    rewriter: Rewriter,
) -> tuple[Expression, list[Array]]:
    """The expression of these nodes, and its operands after x."""
    recipe, shape = RECIPES[node.op_type], rewriter.tensor_shape(x)
    before = [Operator.abs if each.op_type == "Abs" else Operator.mul for each in earlier]
    before += recipe.before
    degree = 2 ** before.count(Operator.mul) / 2 ** recipe.after.count(Operator.sqrt)
    total, term = Read(node.outputs[0]), _joined(later, node, rewriter)
    if not before or _degree(term, {Read(x): 1, total: degree}) != 0:
        raise Refusal(NOT_A_NORM)
    if (
        rewriter.shape(later[-1].outputs[0]) != shape
        or rewriter.shape(node.inputs[0] or x) != shape
    ):
        raise Refusal(NOT_A_NORM)

    steps, leaves = spell(term, Read(x))
    constants = [leaf for leaf in leaves if isinstance(leaf, Constant)]
    for each in constants:
        row_shape(each.data.shape, shape, axes)
    operands = [Read(x), *constants]
    first = chain(*before, recipe.reduction, *recipe.after, operands=len(operands))
    start = len(operands) + len(first)
    if len(operands) > MAX_ROW_OPERANDS or len(first) + len(steps) > MAX_ROW_STEPS:
        raise Refusal(NOT_A_NORM)
    numbers = [start - 1 if leaf == total else operands.index(leaf) for leaf in leaves]
    numbers += range(start, start + len(steps))
    rest = (Step(step.operator, tuple(numbers[a] for a in step.arguments)) for step in steps)
    return (*first, *rest), [each.data for each in constants]


def _joined(later: Sequence[ir.Node], node: ir.Node, rewriter: Rewriter) -> Term:
    """The term of the nodes after the reduction. Operands broadcast without an Expand."""
    algebra, result = Algebra(rewriter.stored_dtype(node.outputs[0])), Read(node.outputs[0])
    term: Term = result
    for each in later:
        if each.op_type != "Expand":
            term = algebra.substitute(formula(each, rewriter).term, {result: term})
        result = Read(each.outputs[0])
    return term


def _degree(term: Term, known: dict[Term, float]) -> float:
    """The power of x as which a term grows, if its epsilons are small. NaN if there is none."""
    match term:
        case Constant():
            return 0
        case Apply(Operator.mul, (a, b)):
            return _degree(a, known) + _degree(b, known)
        case Apply(Operator.div, (a, b)):
            return _degree(a, known) - _degree(b, known)
        case Apply(Operator.reciprocal, (a,)):
            return -_degree(a, known)
        case Apply(Operator.sqrt, (a,)):
            return _degree(a, known) / 2
        case Apply(Operator.add | Operator.max | Operator.min, (a, Constant())):
            return _degree(a, known)
        case Apply(Operator.relu, (a,)):
            return _degree(a, known)
    return known.get(term, math.nan)
