"""The code for the machine that runs expressions in the base kernels."""

import random
import re

import pytest

from ckconv_ort.base.paths import installed
from ckconv_ort.kernels.primitives.program import LONG, SHORT, SILU, assemble
from ckconv_ort.ops.expression import (
    MAX_OPERANDS,
    MAX_STEPS,
    Operator,
    Quantizing,
    Standalone,
    Step,
)

ARITIES = {int(operator): operator.arity for operator in (*Operator, *Standalone, *Quantizing)}


def named(names, operator, arguments):
    """A number that stands for the term, so that equal terms are cheap to compare."""
    ordered = sorted(arguments) if operator in (Operator.add, Operator.mul) else arguments
    return names.setdefault((int(operator), *ordered), len(names) + MAX_OPERANDS)


def run(code, operands, holds_first, names):
    value, slots = 0 if holds_first else None, {}
    sources = dict(enumerate(range(holds_first, operands)))
    for operator, swaps, source, third, keep_in in code:
        other = {62: value, 63: None}[source] if source >= 62 else sources[source]
        arguments = [other, value] if swaps else [value, other]
        arguments.append((sources if operator in list(Quantizing) else slots).get(third))
        if operator == SILU:
            operator, arguments = Operator.mul, [value, named(names, Operator.sigmoid, [value])]
        value = named(names, operator, arguments[: ARITIES[operator]]) if operator else other
        if keep_in != 63:
            slots[keep_in] = sources[MAX_OPERANDS + keep_in] = value
    return value


@pytest.mark.parametrize("holds_first", [False, True])
def test_any_expression_fits_the_long_machine_and_keeps_its_meaning(holds_first):
    rng = random.Random(0)
    operators = Operator.sigmoid, Operator.sub, Operator.mul, Standalone.where
    quantizing = Quantizing.quantize_fp8, Quantizing.dequantize_uint8
    for _ in range(400):
        operands, steps, names = rng.randint(1, MAX_OPERANDS), [], {}
        values = list(range(operands))
        for _ in range(rng.choice([1, 3, MAX_STEPS])):
            operator = rng.choice(operators + quantizing * (operands > 1))
            reach = rng.choice([2, len(values)])
            arguments = rng.choices(range(len(values))[-reach:], k=operator.arity)
            if operator in quantizing:
                arguments[1:] = rng.choices(range(1, operands), k=operator.arity - 1)
            steps.append(Step(operator, tuple(arguments)))
            values.append(named(names, operator, [values[a] for a in arguments]))
        code = assemble(tuple(steps), operands, holds_first)
        assert LONG.runs(code)
        assert run(code, operands, holds_first, names) == values[-1]


def test_a_silu_is_one_instruction_of_the_short_machine():
    silu = Step(Operator.sigmoid, (0,)), Step(Operator.mul, (0, 1))
    code = assemble(silu, 1, holds_first=True)
    assert [each.operator for each in code] == [SILU]
    assert SHORT.runs(code)
    assert not SHORT.runs(assemble((Step(Standalone.sin, (0,)),), 1))


def test_the_machine_has_each_operator_under_its_number():
    header = installed("include/primitives/program.h").read_text()
    cases = re.findall(r"CASE\((\w+), (\d+), ([a-c, ]+)\)", header)
    listed = {(name, int(number), len(arguments.split(","))) for name, number, arguments in cases}
    declared = {(each.name, int(each), each.arity) for each in (*Operator, *Standalone)}
    assert listed == declared | {("silu", SILU, 1)}
    assert SILU not in ARITIES
    numbers = re.findall(r"(\w*quantize_\w+) = (\d+)", header)
    assert numbers == [(each.name, str(int(each))) for each in Quantizing]
