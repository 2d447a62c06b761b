"""The operators of CK Tile's epilogue, apart from any instance, against float64."""

import itertools

import numpy as np
import pytest
from sim.hip import load

from ckconv_ort.base.paths import installed
from ckconv_ort.ops.expression import Operator, Step
from support.tensor_reference import apply

SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.25, -3, 50, -50, 1e30, -1e30]
SOURCE = '#define __device__\n#include "ck/operators.h"\n' + "".join(
    f"""KERNEL run_{operator.name}(GLOBAL float* y, GLOBAL const float* x, int count) {{
      const int i = GROUP * 64 + THREAD;
      if (i < count) y[i] = ckconv::op::{operator.name}(
          {", ".join(f"x[{argument} * count + i]" for argument in range(operator.arity))});
    }}"""
    for operator in Operator
)


def results(operator, operands, target):
    operands = np.float32(operands)
    count = operands.shape[1]
    module = load(SOURCE, target, ("-fno-math-errno", f"-I{installed('include')}"))
    name, grid = f"run_{operator.name}", (count // 64 + 1,)
    y = module.run(name, (count, np.float32), operands, np.int32(count), grid=grid)
    step = Step(operator, tuple(range(operator.arity)))
    with np.errstate(over="ignore"):
        return y, apply([step], list(np.float64(operands))).astype(np.float32)


@pytest.mark.parametrize("operator", Operator, ids=lambda operator: operator.name)
def test_each_value_is_accurate_by_itself(operator, target):
    sizes = np.geomspace(1e-6, 2.5, 500)
    operands = [np.concatenate([sizes, -sizes]), np.full(1000, 0.1), np.full(1000, 0.5)]
    y, expected = results(operator, operands[: operator.arity], target)
    np.testing.assert_allclose(y, expected, rtol=5e-6)


@pytest.mark.parametrize("operator", Operator, ids=lambda operator: operator.name)
def test_special_and_large_values(operator, target):
    operands = np.transpose(list(itertools.product(SPECIAL, repeat=operator.arity)))
    y, expected = results(operator, operands, target)
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=1e-6)
