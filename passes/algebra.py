"""Builds terms in one form for each piece of maths, as each distinct one costs a compile."""

import math
from collections.abc import Mapping

import numpy as np

from ckconv_ort.expression import Operator
from ckconv_ort.passes.terms import Apply, Constant, Term, constant, scalar, walk
from ckconv_ort.problem import DType

# How far a constant such as 1/6 may lie from its true value, once written down and rounded.
_TOLERANCES = {DType.fp32: 1e-6, DType.fp16: 0.75 * 2**-10, DType.bf16: 0.75 * 2**-7}
_GELU_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_TANH_CUBE = 0.044715
# A larger constant is not copied just to give its term the usual form.
_SMALL = 1 << 16
_POLYNOMIAL_DEPTH = 6


class Algebra:
    """`algebra("mul", x, 0.5)` is a term. Constants go last, and known activations get their op."""

    def __init__(self, stored: DType) -> None:
        self._tolerance = _TOLERANCES[stored]

    def __call__(self, name: str, *arguments: Term | float) -> Term:
        terms = (constant(a) if isinstance(a, int | float) else a for a in arguments)
        return self._apply(Operator[name], *terms)

    def substitute(self, term: Term, known: Mapping[Term, Term]) -> Term:
        built: dict[Term, Term] = {}
        for each in walk(term):
            if isinstance(each, Apply):
                built[each] = self._apply(each.operator, *(built[a] for a in each.arguments))
            else:
                built[each] = known.get(each, each)
        return built[term]

    def _apply(self, operator: Operator, *arguments: Term) -> Term:
        if operator.name in ("add", "mul", "min", "max") and isinstance(arguments[0], Constant):
            arguments = arguments[::-1]
        match operator, arguments:
            case Operator.sub, (x, Constant(data)) if data.size <= _SMALL:
                return self("add", x, Constant(np.asarray(-data)))
            case Operator.div, (x, Constant(data)) if data.size <= _SMALL and _is_moderate(data):
                return self("mul", x, Constant(np.asarray(1 / data.astype(np.float64))))
            case Operator.max, (x, bound) if scalar(bound) == 0:
                return self("relu", x)
            case Operator.min, (x, bound) if scalar(bound) == 6:
                match x:
                    case Apply(Operator.relu, (Apply(Operator.add, (u, c)),)) if scalar(c) == 3:
                        return self("mul", self("hard_sigmoid", u, 1 / 6, 0.5), 6)
            case Operator.mul, (x, y):
                if (factor := scalar(y)) is not None:
                    return self._scale(x, factor)
                if (activation := self._gated(x, y) or self._gated(y, x)) is not None:
                    return activation
        return Apply(operator, arguments)

    def _scale(self, x: Term, factor: float) -> Term:
        inner, core = _unscaled(x)
        if core is not x and _is_moderate(inner * factor):
            x, factor = core, self._snapped(inner * factor)
        return x if factor == 1 else Apply(Operator.mul, (x, constant(factor)))

    def _gated(self, x: Term, gate: Term) -> Term | None:
        """x times a gate of x as one activation, wherever the constant factors stand."""
        (outer, u), (weight, gate) = _unscaled(x), _unscaled(gate)
        match gate:
            case Apply(Operator.hard_sigmoid, (v, alpha, beta)) if scalar(beta) == 0.5:
                name, slope, cube = "hard_swish", 6 * (scalar(alpha) or 0), 0.0
            case Apply(Operator.add, (Apply(Operator.erf, (v,)), one)) if scalar(one) == 1:
                name, slope, cube, weight = "gelu", math.sqrt(2), 0.0, 2 * weight
            case Apply(Operator.add, (Apply(Operator.tanh, (v,)), one)) if scalar(one) == 1:
                name, slope, weight = "gelu_tanh", 1 / _GELU_TANH_SLOPE, 2 * weight
                cube = _GELU_TANH_CUBE
            case _:
                return None
        powers = _polynomial(v, u, _POLYNOMIAL_DEPTH)
        if powers is None or powers.keys() != ({1, 3} if cube else {1}):
            return None
        # The gate is that of k * u, and the product a multiple of the activation of k * u.
        k = self._snapped(powers[1] * slope)
        if not _is_moderate(k) or not _is_moderate(outer * weight / k):
            return None
        if cube and not math.isclose(powers[3], powers[1] * cube * k * k, rel_tol=self._tolerance):
            return None
        return self._scale(self(name, self._scale(u, k)), self._snapped(outer * weight / k))

    def _snapped(self, factor: float) -> float:
        return 1.0 if math.isclose(factor, 1, rel_tol=self._tolerance) else factor


def _is_moderate(numbers: object) -> bool:
    """Whether they, and their reciprocals, are far from the limits of fp32."""
    sizes = np.abs(np.asarray(numbers, np.float64))
    return bool(((sizes > 1e-30) & (sizes < 1e30)).all())


def _unscaled(term: Term) -> tuple[float, Term]:
    match term:
        case Apply(Operator.mul, (core, factor)) if (number := scalar(factor)) is not None:
            return number, core
    return 1.0, term


def _polynomial(term: Term, u: Term, depth: int) -> dict[int, float] | None:
    """The coefficient of each power of u, if `term` is made of u, numbers, sums and products."""
    if term == u:
        return {1: 1.0}
    if (number := scalar(term)) is not None:
        return {0: number}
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
