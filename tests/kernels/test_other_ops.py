"""Pools, the layout change and Flatten, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import FlattenProblem
from kernels.cases import FP16, OTHER_OPS, cast_cases, parameters, pool, random_pool
from support import reference
from support.single_op import Case, SingleOp, check

CASES = OTHER_OPS | {"flatten": Case(FlattenProblem(FP16), (2, 3, 5))}


@pytest.mark.parametrize("case", parameters(CASES))
def test_matches_the_reference(case, device):
    check(case, device)


@pytest.mark.parametrize("seed", range(4))
def test_random_pool(seed, device):
    check(random_pool(seed), device)


@pytest.mark.parametrize("name", ["max-pool", "global-average", "image-to-last", "flatten"])
def test_an_empty_batch_gives_an_empty_output(name, device):
    assert len(check(replace(CASES[name], batch=0), device)) == 0


@pytest.mark.parametrize(
    ("kind", "x", "expected"),
    [
        ("max", [-3, -6, -9, -12], [-3, -3, -6, -9]),
        ("max", [1, np.nan, 2, 3, 4], [np.nan, np.nan, np.nan, 4, 4]),
        ("max", [-np.inf, -np.inf], [-np.inf, -np.inf]),
        ("average", [3, 6, 9], [4.5, 6, 7.5]),
        ("average_with_pads", [3, 6, 9], [3, 6, 5]),
    ],
    ids=["pads-never-win", "nan-wins", "minus-infinity", "average", "average-with-pads"],
)
def test_known_values(kind, x, expected, device):
    y = check(pool(kind, 1, (len(x),), (3,), pads=1), device, {"x": np.float32(x)[None, :, None]})
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


def test_a_global_average_keeps_nan_and_infinity_in_their_channels(device):
    case = replace(CASES["global-average"], image=(15, 15))
    inputs = case.inputs()
    inputs["x"][0, 0, 0, :2] = np.nan, np.inf
    assert np.count_nonzero(~np.isfinite(check(case, device, inputs))) == 2


def test_an_fp16_global_average_sums_in_fp32(device):
    case = CASES["global-average-3d"]
    x = np.full_like(case.inputs()["x"], 60000)
    assert (check(case, device, {"x": x}) == 60000).all()


@pytest.mark.parametrize(
    ("case", "x", "expected"), [pytest.param(*cast, id=name) for name, cast in cast_cases().items()]
)
def test_casts_round_to_the_nearest_even(case, x, expected, device):
    y = SingleOp(case.problem, {"x": x}, device).run({"x": x}, expected.shape)
    reference.assert_identical(y, expected)
