"""The quantized products and expressions against the reference. The CPU runs their fallbacks."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import FP8S, QUANTIZED
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from kernels import quantized_cases as cases
from kernels.cases import parameters
from support import reference
from support.quantized_op import check_quantized
from support.single_op import SingleOp


@pytest.mark.parametrize("quantized", parameters(cases.CONVS | cases.ELEMENTWISE))
def test_each_case(quantized, device):
    check_quantized(quantized, device)


@pytest.mark.parametrize("name", ["weight_zero_points", "transposed", "depthwise"])
def test_weights_may_change_between_runs(name, device):
    case = cases.CONVS[name]
    op = SingleOp(case.problem, case.inputs(), device, constants=())
    for seed in (1, 2):
        expected = reference.evaluate(case.problem, inputs := case.inputs(seed))
        np.testing.assert_array_equal(op.run(inputs, expected.shape), expected)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=lambda dtype: dtype.name)
def test_quantizing_rounds_ties_to_even_and_saturates(dtype, device):
    levels = np.unique(np.arange(256, dtype=np.uint8).view(reference.NUMPY_TYPE[dtype]).astype("f"))
    ties = (levels[1:] + levels[:-1]) / 2
    near = np.nextafter(ties, np.float32([[np.inf], [-np.inf]])).ravel()
    x = np.float32([*levels, *ties, *near, 1e9, -1e9, 3e38, -3e38, 1e-30, -1e-30, np.nan])
    parameters = [None] * (1 if dtype in FP8S else 2)
    text = f"quantize_{dtype.name} 0 1" + " 2" * (dtype not in FP8S)
    case = cases.elementwise(text, dtype, (cases.FP32, x.shape), *parameters)
    inputs = dict(zip(case.inputs(), (x, np.float32([1]), np.float32([0])), strict=False))
    y = SingleOp(case.problem, inputs, device).run(inputs, x.shape)
    np.testing.assert_array_equal(y.astype(np.float64), reference.evaluate(case.problem, inputs))


@pytest.mark.parametrize("dtype", FP8S, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("factor", ["x", "w"])
def test_a_product_reads_every_fp8_number(dtype, factor, device):
    """Each of the 256 is alone in its sum, NaN included."""
    case = cases.conv((32, 256), (), (), cases.TO_FP32, dtype, "", batch=256)
    inputs = case.inputs() | {"s": np.ones(256, np.float32), "b": np.zeros(256, np.float32)}
    for name in ("x", "w"):
        inputs[name][...] = name != factor
    inputs[factor].view(np.uint8)[range(256), np.arange(256) % 32] = range(256)
    y = SingleOp(case.problem, inputs, device).run(inputs, (256, 256))
    np.testing.assert_array_equal(y, reference.evaluate(case.problem, inputs))


@pytest.mark.parametrize(
    ("name", "product"),
    [
        *((name, "requantizing") for name in ("no_zero_point", "groups", "same", "silu", "1d")),
        *((name, "integers") for name in ("odd_gemm", "odd", "float_residual")),
    ],
)
def test_the_fallbacks_in_integers(name, product):
    case = cases.CONVS[name]
    form = {"fallback_product": FallbackProduct[product], "fallback_unsigned": True}
    check_quantized(replace(case, problem=replace(case.problem, **form)), "cpu")


def test_a_table_of_bytes_on_the_cpu():
    x, table = (inputs := cases.LOOKUP.inputs()).values()
    y = SingleOp(cases.LOOKUP.problem, inputs, "cpu").run(inputs, x.shape)
    np.testing.assert_array_equal(y, table[x], strict=True)
