"""The copies, pools and concatenations of 8-bit tensors, on every device."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import DType, decode, encode
from kernels import byte_cases
from kernels.byte_cases import CASES, pool, requantized_concat
from kernels.cases import parameters
from kernels.tensor_cases import in_type, transpose
from support.reference import NUMPY_TYPE
from support.single_op import SingleOp, check, window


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


def test_the_cpu_transposes_bytes_of_any_sides_within_its_tensors():
    problem = in_type(transpose((-1, -1, -1), (0, 2, 1)), DType.uint8).problem
    op = SingleOp(problem, {"x0": np.zeros((1, 1, 1), np.uint8)}, "cpu")
    sides = [*itertools.product([*range(2, 20), 33, 70], repeat=2), (7, 4740), (520, 66)]
    for rows, columns in sides:
        x = np.random.default_rng(rows).integers(0, 256, (2, rows, columns), np.uint8)
        memory = np.full(x.size + 16, 99, np.uint8)
        y = op.run_into({"x0": x}, memory[:-16].reshape(2, columns, rows))
        np.testing.assert_array_equal(y, x.transpose(0, 2, 1))
        assert (memory[-16:] == 99).all()


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("pad", {"fill": 256.0}, "a fill that its type holds"),
        ("pad", {"fill": 0.5}, "a fill that its type holds"),
        ("resize", {"mode": "linear"}, "a float type to interpolate"),
        ("average", {"window": window((3, 3), dilations=2)}, "dilations of 1"),
        ("average", {"window": window((4096, 2049))}, "at most 2.23 elements"),
        ("average", {"scales": (1.0, 0.0)}, "scales holds 0.0"),
        ("requantized", {"zero_points": (1, 2, 3)}, "a zero point for each tensor"),
    ],
)
def test_a_bad_attribute_is_named(name, change, reason):
    with pytest.raises(CkConvError, match=f"has a bad attribute: .*{reason}"):
        decode(*encode(replace(CASES[name].problem, **change)))
