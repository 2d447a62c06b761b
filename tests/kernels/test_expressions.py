"""Expressions, by themselves and as the epilogues of convolutions, on every device."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops.expression import MAX_OPERANDS, MAX_STEPS, Operator
from kernels.cases import FP16, parameters
from kernels.tensor_cases import DENSE_EPILOGUES, DEPTHWISE_EPILOGUES, elementwise
from support import reference
from support.single_op import SingleOp, check

SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.25, -3, 50, -50]


@pytest.mark.parametrize("operator", Operator, ids=lambda operator: operator.name)
def test_each_operator(operator, device):
    arguments = range(operator.arity)
    case = elementwise(
        f"{operator.name} {' '.join(map(str, arguments))}", *[(-999,)] * len(arguments)
    )
    op = SingleOp(case.problem, case.inputs(), device)
    for scale in np.float32([1e-4, 1, 10]):
        op.check({name: x * scale for name, x in case.inputs().items()})

    # Each by itself, so that a large result does not hide the others.
    columns = np.float32(list(itertools.product(SPECIAL, repeat=operator.arity))).T
    inputs = dict(zip(case.inputs(), columns, strict=True))
    expected = reference.evaluate(case.problem, inputs)
    np.testing.assert_allclose(op.run(inputs, expected.shape), expected, rtol=2e-5, atol=1e-6)


def test_a_dynamic_axis_broadcasts_where_its_size_is_one(device):
    case = elementwise("sub 0 1", (-1, -1, -1), (-1, -1, 5))
    op = SingleOp(case.problem, case.inputs(), device)
    for shapes in [
        ((3, 4, 5), (3, 4, 5)),
        ((3, 4, 5), (1, 4, 5)),
        ((3, 1, 1), (1, 4, 5)),
        ((1, 1, 1), (1, 1, 5)),
        ((0, 4, 5), (1, 1, 5)),
    ]:
        op.check(replace(case, shapes=shapes).inputs())


def test_the_longest_expression(device):
    steps = (f"{'add' if i % 3 else 'sub'} {i} {MAX_OPERANDS - 1 + i}" for i in range(MAX_STEPS))
    check(elementwise(",".join(steps), *[(-3, 37), (1, 37)] * (MAX_OPERANDS // 2)), device)


def test_an_expression_rounds_once(device):
    case = elementwise("mul 0 0, div 1 0", (-3,), dtype=FP16)
    x = np.float16([60000, 1e-6, 1.001])
    reference.assert_identical(check(case, device, {"x0": x}), x)


@pytest.mark.parametrize("case", parameters(DEPTHWISE_EPILOGUES))
def test_a_depthwise_epilogue(case, device):
    check(case, device)


@pytest.mark.parametrize("case", parameters(DENSE_EPILOGUES))
def test_a_dense_epilogue(case, device):
    inputs = case.inputs()
    inputs["x"].flat[0] = np.nan
    assert 0 < np.isnan(check(case, device, inputs)).mean() < 0.5
