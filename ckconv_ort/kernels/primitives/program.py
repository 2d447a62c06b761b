"""Codes an expression for the machine of csrc/primitives/program.h."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckconv_ort.kernels.plan.sizes import Size
from ckconv_ort.kernels.primitives.arguments import Field, filled
from ckconv_ort.ops.expression import MAX_OPERANDS, Expression, Operator, Quantizing, Standalone

_COPY, SILU = 0, 31  # The machine's own operators.
_ACCUMULATOR, _NONE = 62, 63
_COMMUTATIVE = Operator.add, Operator.mul
_STANDALONE, _QUANTIZING = frozenset(Standalone), frozenset(Quantizing)


class Instruction(NamedTuple):
    operator: int = _COPY
    swaps: bool = False
    source: int = _NONE  # An operand, or MAX_OPERANDS plus a slot.
    third: int = _NONE  # A slot, or the operand that is a zero point.
    keep_in: int = _NONE

    @property
    def bits(self) -> int:
        return sum(field << shift for field, shift in zip(self, (0, 7, 8, 14, 20), strict=True))


Code = tuple[Instruction, ...]


@dataclass(frozen=True)
class Machine:
    """A `Program` type."""

    name: str
    length: int
    slots: int
    has_standalone: bool

    def runs(self, code: Code) -> bool:
        return len(code) <= self.length and all(
            (each.keep_in < self.slots or each.keep_in == _NONE)
            and (self.has_standalone or each.operator not in _STANDALONE)
            for each in code
        )

    def field(self, code: Code) -> Field:
        """Two instructions make one argument, as a launch has only so many."""
        bits = [each.bits for each in code] + [0] * (len(code) % 2)
        pairs = [Size(low | high << 32) for low, high in zip(bits[::2], bits[1::2], strict=True)]
        return len(code), filled(pairs, self.length // 2, Size(0))


SHORT = Machine("ShortProgram", 24, 2, has_standalone=False)
STANDALONE = Machine("StandaloneProgram", 48, 4, has_standalone=True)
LONG = Machine("LongProgram", 100, 32, has_standalone=True)


def assemble(expression: Expression, operands: int, holds_first: bool = False) -> Code:
    """If the accumulator starts with the first operand, the machine's operands are the others."""
    return tuple(_Assembler(expression, operands, holds_first).code)


def _with_silus(expression: Expression, operands: int) -> dict[int, tuple[int, tuple[int, ...]]]:
    """The steps by their values. The commonest pair of them becomes one."""
    steps = {v: (int(s.operator), s.arguments) for v, s in enumerate(expression, operands)}
    readers = Counter(a for step in expression for a in step.arguments)
    for value, (operator, arguments) in list(steps.items()):
        x, gate = min(arguments), max(arguments)
        if operator == Operator.mul and steps.get(gate) == (Operator.sigmoid, (x,)):
            if readers[gate] == 1:
                del steps[gate]
            steps[value] = SILU, (x,)
    return steps


class _Assembler:
    """Operands are loaded again for each use. Any other value waits in a slot for its last."""

    def __init__(self, expression: Expression, operands: int, holds_first: bool) -> None:
        self.code: list[Instruction] = []
        self._loadable = {value: value - holds_first for value in range(holds_first, operands)}
        self._slots: dict[int, int] = {}  # By value.
        self._held = 0 if holds_first else None
        steps = _with_silus(expression, operands)
        for value, step in steps.items():
            later = {a for other, (_, read) in steps.items() if other > value for a in read}
            self._step(*step, later)
            self._held = value
        if not expression:
            self._hold(0)

    def _step(self, operator: int, arguments: tuple[int, ...], later: set[int]) -> None:
        first, *others = arguments
        if operator in _QUANTIZING:  # The machine reads its scale and zero point in place.
            self._step(_COPY, (first,), later)
            scale, zero_point = self._loadable[others[0]], self._loadable[others[-1]]
            self.code[-1] = Instruction(operator, source=scale, third=zero_point)
            return
        second, third = (*others, None, None)[:2]
        loads_third = third is not None and third not in (*self._slots, self._held)
        is_displaced = loads_third or self._held not in (first, second)
        if third is not None and third == self._held:
            self._keep(always=True)
        elif self._held in later or (is_displaced and self._held in arguments):
            self._keep()
        if third is not None and loads_third:
            self._hold(third)
            self._keep(always=True)
        swaps = self._held == second and second != first and second is not None
        self._hold(second if swaps and second is not None else first)
        other = first if swaps else second
        source = _NONE if other is None else self._source(other)
        kept_third = _NONE if third is None else self._slots[third]
        self.code.append(
            Instruction(operator, swaps and operator not in _COMMUTATIVE, source, kept_third)
        )
        waiting = later - self._loadable.keys()
        self._slots = {value: slot for value, slot in self._slots.items() if value in waiting}

    def _source(self, value: int) -> int:
        if value == self._held:
            return _ACCUMULATOR
        return MAX_OPERANDS + self._slots[value] if value in self._slots else self._loadable[value]

    def _hold(self, value: int) -> None:
        if value != self._held:
            self.code.append(Instruction(source=self._source(value)))
            self._held = value

    def _keep(self, always: bool = False) -> None:
        """Puts the accumulator in a slot, unless it can be had again."""
        value = self._held
        if value is None or value in self._slots or (value in self._loadable and not always):
            return
        self._slots[value] = slot = next(self._free_slots())
        last = self.code.pop() if self.code else Instruction(source=_ACCUMULATOR)
        self.code.append(last._replace(keep_in=slot))

    def _free_slots(self) -> Iterator[int]:
        return (slot for slot in itertools.count() if slot not in self._slots.values())
