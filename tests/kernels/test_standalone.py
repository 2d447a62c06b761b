"""The operators that only `CkElementwise` takes, and masks and bytes, on every device."""

import itertools

import numpy as np
import pytest

from ckconv_ort import CkConvError, ops
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.jit.resources import resources
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import DType, Epilogue
from ckconv_ort.ops.workload import Workload
from kernels.cases import FP16, FP32, conv, parameters
from kernels.tensor_cases import BYTE_CASES, elementwise, program, rows
from support import reference
from support.single_op import SingleOp, check

TIES = [0.5, 1.5, 2.5, 0.49999997, 8388607.5, 8388609]
EDGES = np.float32([np.nan, np.inf, 0, 1e-45, 0.3, 1, 2, 3, 4, 2**24, 3e38, *TIES])
EDGES = np.concatenate([EDGES, -EDGES])
COUNT = 4001


def computed(text, device, *operands, dtype=FP32):
    """Our result, and the exact one."""
    case = elementwise(
        text, *[(-1,)] * len(operands), dtype=dtype, in_dtypes=(FP32,) * len(operands)
    )
    inputs = {f"x{index}": np.float32(x) for index, x in enumerate(operands)}
    exact = reference.evaluate(case.problem, inputs)
    return SingleOp(case.problem, inputs, device).run(inputs, exact.shape), exact


def every_size(least, most):
    sizes = np.geomspace(least, most, COUNT)
    return sizes * np.random.default_rng(0).choice([-1, 1], COUNT)


def pairs_of(values):
    return np.transpose(list(itertools.product(values, repeat=2)))


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "sign"])
def test_a_step_is_exact(name, device):
    x = np.concatenate([EDGES, every_size(1e-3, 1e9)])
    y, exact = computed(f"{name} 0", device, x)
    reference.assert_identical(y, np.float32(np.copysign(exact, x)))


@pytest.mark.parametrize("name", ["less", "less_equal", "equal", "not_equal"])
def test_a_comparison(name, device):
    y, exact = computed(f"{name} 0 1", device, *pairs_of(EDGES), dtype=DType.boolean)
    np.testing.assert_array_equal(y.view(np.uint8), exact)


def test_where_ignores_what_it_does_not_pick(device):
    a, b = pairs_of(EDGES)
    y, exact = computed("where 0 1 2", device, np.arange(len(a)) % 3, a, b)
    reference.assert_identical(y, np.float32(exact))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_sinusoid_of_any_argument(name, device):
    zeros = np.arange(1, 100) * np.pi / 2
    x = np.concatenate([EDGES, every_size(1e-30, 3e38), every_size(0.1, 3e6), zeros])
    y, exact = computed(f"{name} 0", device, x)
    np.testing.assert_allclose(y, exact, rtol=4e-7, atol=2e-10)
    assert np.nanmax(np.abs(y)) <= 1


def test_a_power_is_rounded_all_but_correctly(device):
    near_one = 1 + every_size(1e-7, 0.2)
    bases = np.float32(np.concatenate([np.abs(every_size(1e-44, 3e38)), near_one]))
    results = np.random.default_rng(0).uniform(-85, 88, len(bases))
    y, exact = computed("pow 0 1", device, bases, results / np.log(bases + 1e-46))
    np.testing.assert_allclose(y, exact, rtol=7e-8)


def test_a_power_that_fp32_holds_is_exact(device):
    bases, exponents = pairs_of([*range(-130, 130), 0.5, 0.25, -0.5, 1.5])
    y, exact = computed("pow 0 1", device, bases, exponents)
    with np.errstate(over="ignore"):
        is_held = np.float32(exact) == exact
    assert is_held.sum() > 3000
    np.testing.assert_array_equal(y[is_held], exact[is_held])


def test_the_special_powers_are_those_of_c(device):
    y, exact = computed("pow 0 1", device, *pairs_of(EDGES))
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(y, np.float32(exact), rtol=2e-7, atol=2e-45)
    numbers = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(y[numbers]), np.signbit(exact[numbers]))


def test_each_step_rounds_by_itself(device):
    """Ten times these are just below a whole number, to which fp32 rounds them."""
    x = np.float32([0.7, 0.9, 1.3])
    y, _ = computed("mul 0 1, floor 2, sub 2 3", device, x, [10] * 3)
    np.testing.assert_array_equal(y, 0)
    y, _ = computed("mul 0 1, sub 3 2", device, x, [10] * 3, [6, 8, 12], dtype=DType.uint8)
    np.testing.assert_array_equal(y, 1)


def test_a_cast_to_bytes_keeps_the_low_bits_of_the_whole_part(device):
    x = [0, 0.99, -0.99, 127.5, 255.9, 256, 300, -1, 3e9, np.inf, np.nan]
    y, _ = computed("", device, x, dtype=DType.uint8)
    assert y.tolist() == [0, 0, 0, 127, 255, 0, 44, 255, 0, 0, 0]


@pytest.mark.parametrize("case", parameters(BYTE_CASES))
def test_masks_and_bytes(case, device):
    check(case, device)


EVERYTHING = "sin 0, cos 1, pow 4 2, round 5, less 3 6, where 7 3 5"


@pytest.mark.parametrize("device", ["sim:gfx1100", "sim:gfx1201"])
def test_on_a_radeon(device):
    test_a_sinusoid_of_any_argument("sin", device)
    test_the_special_powers_are_those_of_c(device)
    check(BYTE_CASES["image-out"], device)


@pytest.mark.full
@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201", "sm_90"])
def test_a_long_expression_does_not_spill(target):
    problem = elementwise(EVERYTHING, *[(-3, 64)] * 3, dtype=FP16).problem
    (variants,) = select([Workload(problem)], find_target(target)).values()
    binaries = compile_all({kernel for variant in variants for kernel in variant.kernels})
    assert {resources(binary).spilled_bytes for binary in binaries.values()} == {0}


def test_no_other_op_takes_these_operators():
    product = conv((8, 8), (5,), (1,), epilogue=Epilogue(expression=program("sin 0")))
    for case in (product, rows("row_sum 0, sin 1", (-3, 5), (1,))):
        with pytest.raises(CkConvError, match="15 is not a valid Operator"):
            ops.decode(*ops.encode(case.problem))
        with pytest.raises(Exception, match="unknown operator 15"):
            SingleOp(case.problem, case.inputs(), "cpu")
