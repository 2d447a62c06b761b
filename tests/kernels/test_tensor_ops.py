"""The ops on a tensor as it lies, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import FLOATS
from kernels.cases import FP16, parameters
from kernels.tensor_cases import EACH_OP, RESIZE_MODES, SHAPES, concat, in_type, pad, sliced
from support import reference
from support.single_op import SingleOp, check


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("case", parameters(EACH_OP))
def test_each_op_in_each_type(case, dtype, device):
    check(in_type(case, dtype), device)


@pytest.mark.parametrize("case", parameters(SHAPES))
def test_other_shapes(case, device):
    check(case, device)


@pytest.mark.parametrize("case", parameters(RESIZE_MODES))
def test_resize_modes(case, device):
    check(case, device)


@pytest.mark.parametrize("name", ["concat-channels", "slice", "pad", "shuffle", "resize-to"])
def test_a_copy_changes_no_value(name, device):
    case = in_type(EACH_OP[name], FP16)
    inputs = case.inputs()
    inputs["x0"][..., ::2] = np.resize([np.nan, np.inf, -0.0, 6e-8], inputs["x0"][..., ::2].shape)
    expected = reference.evaluate(case.problem, inputs).astype(np.float16)
    reference.assert_identical(check(case, device, inputs), expected)


@pytest.mark.parametrize("name", ["concat-channels", "slice", "shuffle", "mean", "group-norm"])
def test_an_empty_batch_gives_an_empty_output(name, device):
    case = EACH_OP[name]
    assert check(replace(case, shapes=[(0, *shape[1:]) for shape in case.shapes]), device).size == 0


@pytest.mark.parametrize(
    ("case", "shapes", "size"),
    [
        (concat(1, (2, -1), (2, -1), (2, 3)), [(2, 0), (2, 1), (2, 3)], 8),
        (pad((2, -1), (0, 1, 0, 2), fill=7.0), [(2, 0)], 6),
        (sliced((2, -1), None, (3, 5, 1)), [(2, 3)], 0),
    ],
    ids=["concat", "pad", "slice"],
)
def test_other_empty_tensors(case, shapes, size, device):
    assert check(replace(case, shapes=shapes), device).size == size


@pytest.mark.parametrize("name", ["layer-norm", "group-norm", "instance-norm"])
def test_a_norm_is_accurate_where_the_mean_is_large(name, device):
    case = (EACH_OP | SHAPES)[name]
    inputs = case.inputs()
    check(case, device, inputs | {"x0": inputs["x0"] + np.float32(3000)})


@pytest.mark.parametrize("name", ["mean", "layer-norm", "group-norm"])
def test_sums_are_fp32_and_keep_nan_to_themselves(name, device):
    case = in_type(EACH_OP[name], FP16)
    inputs = case.inputs()
    inputs["x0"] = inputs["x0"] * np.float16(1000) + np.float16(50000)
    inputs["x0"].flat[[1, -1]] = np.nan, np.inf
    assert 0 < np.isfinite(check(case, device, inputs)).mean() < 1


def test_one_session_resizes_to_any_sizes(device):
    case = EACH_OP["resize-to"]
    op = SingleOp(case.problem, case.inputs(), device)
    for sizes in [(2, 5, 7, 19), (2, 1, 20, 19), (2, 15, 7, 19)]:
        assert op.check(replace(case, sizes=sizes).inputs()).shape == sizes
