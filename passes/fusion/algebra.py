"""Builds terms in one form for each piece of maths, as each distinct one costs a compile.

No form changes a result that the original computes exactly. So a division stays one unless its
reciprocal is exact, and constant factors are not merged.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import FLOATS, DType, Operator
from ckconv_ort.ops.expression import Quantizing, Standalone
from ckconv_ort.passes.fusion.exactness import is_power_of_two
from ckconv_ort.passes.fusion.terms import Apply, Constant, Term, constant, scalar, walk

# How far a constant such as sqrt(2) may lie from its true value, once written down and rounded.
_LEAST_TOLERANCE, _TOLERANCE_IN_ULPS = 1e-6, 0.75
# Factors cancel if fp32 cannot tell their product from 1.
_CANCELLED = 2**-24
_GELU_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_TANH_CUBE = 0.044715
# A larger constant is not copied just to give its term the usual form.
_SMALL = 1 << 16
_POLYNOMIAL_DEPTH = 6
_Operator = Operator | Standalone | Quantizing
_OPERATORS: dict[str, _Operator] = {o.name: o for o in (*Operator, *Standalone, *Quantizing)}


class Algebra:
    """`algebra("mul", x, 0.5)` is a term. Constants go last, and known activations get their op."""

    def __init__(self, stored: DType) -> None:
        ulp = float(ir.DataType(stored).eps) if stored in FLOATS else 0
        self._tolerance = max(_LEAST_TOLERANCE, _TOLERANCE_IN_ULPS * ulp)
        self._dequantized: dict[Term, Term] = {}

    def __call__(self, name: str, *arguments: Term | float) -> Term:
        terms = (constant(a) if isinstance(a, int | float) else a for a in arguments)
        return self._apply(_OPERATORS[name], *terms)

    def substitute(self, term: Term, known: Mapping[Term, Term]) -> Term:
        built: dict[Term, Term] = {}
        for each in walk(term):
            if isinstance(each, Apply):
                built[each] = self._apply(each.operator, *(built[a] for a in each.arguments))
            else:
                built[each] = known.get(each, each)
        return built[term]

    def _apply(self, operator: _Operator, *arguments: Term) -> Term:
        if operator.name in ("add", "mul", "min", "max") and isinstance(arguments[0], Constant):
            arguments = arguments[::-1]
        match operator, arguments:
            case Operator.sub, (x, Constant(data)) if data.size <= _SMALL:
                return self("add", x, Constant(np.asarray(-data)))
            case Operator.div, (x, Constant(data)) if data.size <= _SMALL and is_power_of_two(data):
                return self("mul", x, Constant(np.asarray(1 / data.astype(np.float64))))
            case Operator.max, (x, bound) if scalar(bound) == 0:
                return self("relu", x)
            case Operator.mul, (x, factor) if scalar(factor) == 1:
                return x
            case Quantizing.quantize_uint8, (Apply(Operator.relu, (x,)), scale, zero) if (
                scalar(zero) == 0
            ):
                return Apply(operator, (x, scale, zero))
            case Quantizing(), (Apply(Quantizing() as inner, (_, *own)) as q, *given) if (
                operator.name == f"de{inner.name}" and [*map(scalar, own)] == [*map(scalar, given)]
            ):
                # With the same operands, a kernel can tell that the pair only rounds and clamps.
                return self._dequantized.setdefault(q, Apply(operator, (q, *own)))
        term = Apply(operator, arguments)
        return self._activation(term) or term

    def _activation(self, term: Term) -> Term | None:
        """x times a gate of x as one activation, wherever the factors stand that make it one."""
        outer, core = _unscaled(term)
        if not isinstance(core, Apply) or core.operator is not Operator.mul:
            return None
        for x, gate in (core.arguments, core.arguments[::-1]):
            weight, gate = _unscaled(gate)
            for factor, u in _peelings(x):
                name, height = self._gate(gate, u) or ("", 0)
                if abs(outer * weight * factor * height - 1) <= _CANCELLED:
                    return Apply(Operator[name], (u,))
        return None

    def _gate(self, gate: Term, u: Term) -> tuple[str, float] | None:
        """The activation of u that has this gate, and the gate's largest value."""
        tolerance = self._tolerance
        match gate:
            case Apply(Operator.hard_sigmoid, (v, alpha, beta)) if (
                scalar(alpha) and scalar(beta) == 0.5
            ):
                name, height, tolerance = "hard_swish", 1, _LEAST_TOLERANCE
                wanted = {1: 1 / 6 / (scalar(alpha) or 1)}
            case Apply(Operator.min, (Apply(Operator.relu, (v,)), six)) if scalar(six) == 6:
                name, height, tolerance, wanted = "hard_swish", 6, 0, {0: 3, 1: 1}
            case Apply(Operator.add, (Apply(Operator.erf, (v,)), one)) if scalar(one) == 1:
                name, height, wanted = "gelu", 2, {1: math.sqrt(0.5)}
            case Apply(Operator.add, (Apply(Operator.tanh, (v,)), one)) if scalar(one) == 1:
                name, height = "gelu_tanh", 2
                wanted = {1: _GELU_TANH_SLOPE, 3: _GELU_TANH_SLOPE * _GELU_TANH_CUBE}
            case _:
                return None
        powers = _polynomial(v, u, _POLYNOMIAL_DEPTH)
        if powers is None or powers.keys() != wanted.keys():
            return None
        is_close = all(math.isclose(powers[p], c, rel_tol=tolerance) for p, c in wanted.items())
        return (name, height) if is_close else None


def _peelings(term: Term, factor: float = 1.0) -> Iterator[tuple[float, Term]]:
    """The term as a number times ever smaller parts of it."""
    yield factor, term
    match term:
        case Apply(Operator.mul, (core, other)) if number := scalar(other):
            yield from _peelings(core, factor * number)
        case Apply(Operator.div, (core, other)) if number := scalar(other):
            yield from _peelings(core, factor / number)


def _unscaled(term: Term) -> tuple[float, Term]:
    return list(_peelings(term))[-1]


def _polynomial(term: Term, u: Term, depth: int) -> dict[int, float] | None:
    """The coefficient of each power of u, if `term` is made of u, numbers, sums and products."""
    if term == u:
        return {1: 1.0}
    if (number := scalar(term)) is not None:
        return {0: number}
    match term:
        case Apply(Operator.div, (core, other)) if number := scalar(other):
            term = Apply(Operator.mul, (core, constant(1 / number)))
    if not isinstance(term, Apply) or term.operator.name not in ("add", "mul") or not depth:
        return None
    left, right = (_polynomial(argument, u, depth - 1) for argument in term.arguments)
    if left is None or right is None:
        return None
    if term.operator is Operator.add:
        parts = [*left.items(), *right.items()]
    else:
        parts = [(i + j, a * b) for i, a in left.items() for j, b in right.items()]
    return {power: sum(c for p, c in parts if p == power) for power, _ in parts}
