"""Elementwise maths as terms over values and constants, and their spelling as an `Expression`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops.expression import (
    MAX_OPERANDS,
    MAX_STEPS,
    Expression,
    Operator,
    Quantizing,
    Standalone,
    Step,
)
from ckconv_ort.passes.analysis.facts import Array

_COMMUTATIVE = (
    Operator.add,
    Operator.mul,
    Operator.min,
    Operator.max,
    Standalone.equal,
    Standalone.not_equal,
)


@dataclass(frozen=True, slots=True)
class Read:
    value: ir.Value
    is_per_channel: bool = False
    """A vector that lies along axis 1, where broadcasting would put it last."""
    is_rounded: bool = False
    """To the value's own type, even if we hold it in fp32."""
    in_fp32: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Constant:
    """Equal constants stay apart, so that an expression does not depend on their values."""

    data: Array


@dataclass(frozen=True, eq=False, slots=True)
class Apply:
    operator: Operator | Standalone | Quantizing
    arguments: tuple["Term", ...]


Leaf = Read | Constant
Term = Leaf | Apply


def constant(number: float) -> Constant:
    return Constant(np.array(number, np.float64))


def scalar(term: Term) -> float | None:
    return float(term.data.item()) if isinstance(term, Constant) and term.data.size == 1 else None


def walk(term: Term, seen: set[Term] | None = None) -> Iterator[Term]:
    """Each distinct term once, after its arguments."""
    seen = set() if seen is None else seen
    if term not in seen:
        seen.add(term)
        for argument in term.arguments if isinstance(term, Apply) else ():
            yield from walk(argument, seen)
        yield term


def leaves(term: Term) -> list[Leaf]:
    return [each for each in walk(term) if not isinstance(each, Apply)]


def fits(steps: int, operands: int) -> bool:
    return steps <= MAX_STEPS and operands <= MAX_OPERANDS


def spell(term: Term, first: Read | None = None) -> tuple[Expression, list[Leaf]]:
    """The expression and its operands, the same however the graph ordered its nodes and inputs."""
    keys: dict[Term, tuple[int, int]] = {}
    ordered: dict[Term, Term] = {}
    for each in walk(term):
        if isinstance(each, Apply):
            arguments = each.arguments
            if each.operator in _COMMUTATIVE:
                arguments = tuple(sorted(arguments, key=keys.__getitem__))
            inner = [keys[argument] for argument in arguments]
            # Deeper terms go first. The hash of a tuple of integers is the same in every run.
            keys[each] = min(*inner, (0, 0))[0] - 1, hash((int(each.operator), *inner))
            ordered[each] = Apply(each.operator, tuple(ordered[a] for a in arguments))
        else:
            keys[each] = 0, 0 if each == first else 1 if isinstance(each, Read) else 2
            ordered[each] = each
    operands = list(dict.fromkeys([*filter(None, [first]), *leaves(ordered[term])]))
    applied = [each for each in walk(ordered[term]) if isinstance(each, Apply)]
    numbers = {each: number for number, each in enumerate([*operands, *applied])}
    steps = (Step(each.operator, tuple(numbers[a] for a in each.arguments)) for each in applied)
    return tuple(steps), operands
