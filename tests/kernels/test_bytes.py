"""The copies, pools and concatenations of 8-bit tensors, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import DType
from kernels import byte_cases
from kernels.byte_cases import CASES, pool, requantized_concat
from kernels.cases import parameters
from kernels.tensor_cases import in_type, transpose
from support.reference import NUMPY_TYPE
from support.single_op import SingleOp, check


def _with(case, *pairs):
    return replace(case, problem=replace(case.problem, **byte_cases.parameters(*pairs)))


@pytest.mark.parametrize("case", parameters(CASES))
def test_matches_the_reference(case, device):
    check(case, device)


def test_the_most_inputs_each_have_their_own_scale(device):
    check(requantized_concat(1, *((-3, 1 + index % 3) for index in range(32))), device)


def test_an_input_with_the_scale_of_the_result_is_unchanged(device):
    inputs = CASES["requantized"].inputs()
    y = check(CASES["requantized"], device, inputs)
    np.testing.assert_array_equal(y[..., :32], inputs["x0"])


def test_ties_go_to_the_even_level_before_the_zero_point_and_extremes_saturate(device):
    case = _with(CASES["requantized-rows"], (1, 3), (1e30, 9), (2, 11))
    levels = {"x0": [0, 2, 4, 6, 8], "x1": [0, 8, 9, 10, 255]}
    y = check(case, device, {name: np.uint8([[row]]) for name, row in levels.items()})
    assert y.tolist() == [[[9, 11, 11, 13, 13], [0, 0, 11, 255, 255]]]


@pytest.mark.parametrize(
    ("kind", "expected"), [("average", [25, 40, 55]), ("average_with_pads", [50, 40, 70])]
)
def test_padding_is_the_real_number_zero(kind, expected, device):
    case = _with(pool(kind, 1, (3,), (3,), pads=1), (0.5, 100), (0.5, 100))
    assert check(case, device, {"x": np.uint8([[[10], [40], [70]]])}).ravel().tolist() == expected


@pytest.mark.parametrize("name", ["max", "average", "global-average"])
def test_an_empty_batch_gives_an_empty_output(name, device):
    assert len(check(replace(CASES[name], batch=0), device)) == 0


@pytest.mark.parametrize("dtype", [DType.int8, DType.fp8], ids=lambda dtype: dtype.name)
def test_a_transpose_keeps_every_byte(dtype, device):
    problem = in_type(transpose((-1, -1, -1), (0, 2, 1)), dtype).problem
    x = np.arange(256, dtype=np.uint8).view(NUMPY_TYPE[dtype])
    op = SingleOp(problem, {"x0": x.reshape(1, 1, -1)}, device)
    for rows in (1, 2, 4, 8, 16, 64, 128):
        matrix = x.reshape(1, rows, -1)
        y = op.run_into({"x0": matrix}, np.zeros((1, 256 // rows, rows), x.dtype))
        assert y.tobytes() == matrix.transpose(0, 2, 1).tobytes()
