"""The base kernels that evaluate an expression or move elements, with either size of offsets."""

from dataclasses import replace

import numpy as np
import pytest
from kernels import byte_cases, indexing_cases
from kernels.cases import BF16, FP16, layout, parameters
from kernels.tensor_cases import (
    BYTE_CASES,
    EACH_OP,
    SHAPES,
    concat,
    elementwise,
    in_type,
    pad,
    sliced,
    transpose,
)
from runtime.nodes import counting

from ckconv_ort import ops
from ckconv_ort.kernels import pack
from ckconv_ort.kernels.primitives import planning
from support import reference
from support.single_op import SingleOp, check

on_gpus = pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
OURS = ops.ElementwiseProblem, ops.ConcatProblem, ops.SliceProblem, ops.PadProblem
CROWDED = "exp 0, abs 0, tanh 0, relu 0, erf 0, neg 0, " + "add 1 2, mul 3 4, sub 5 6, where 7 8 9"

CASES = {
    **{
        name: case
        for name, case in (EACH_OP | SHAPES | BYTE_CASES).items()
        if isinstance(case.problem, (*OURS, ops.TransposeProblem))
    },
    **indexing_cases.CASES,
    **{f"bytes-{name}": case for name, case in byte_cases.CASES.items()},
    "silu-in-vectors": elementwise(
        "sigmoid 0, mul 2 0, sub 1 3", (-3, 9, 88), (1, 9, 1), dtype=BF16
    ),
    "standalone-in-vectors": elementwise("less 0 1, where 2 0 1, sin 3", (-70, 20), (1, 20)),
    "single-elements": elementwise("hard_sigmoid 0 1 0", (-350, 3), (-350, 1), dtype=FP16),
    "crowded": elementwise(CROWDED, (-5, 16)),
    "pad-in-vectors": in_type(pad((-40, 30, 8), (0, 2, 8, 1, 3, 0), fill=-2.5), FP16),
    "slice-in-vectors": sliced((-90, 56), None, (8, 56, 1)),
    "concat-with-an-empty-input": concat(1, (-40, 16), (-40, -0), (-40, 24)),
    "tiles": in_type(transpose((-2, 70, 3, 65), (0, 3, 2, 1)), FP16),
    "layout-in-tiles": layout(67, (9, 11), to_last=True, dtype=FP16),
    "layout-of-three-channels": layout(3, (19, 23), to_last=False, in_dtype=BF16),
}


@on_gpus
@pytest.mark.parametrize("is_wide", [False, True], ids=["narrow", "wide"])
@pytest.mark.parametrize("case", parameters(CASES))
def test_each_is_one_launch_and_matches_the_reference(case, is_wide, device, monkeypatch):
    if is_wide:
        monkeypatch.setattr(pack, "MAX_NARROW_BYTES", 0)
    with counting() as counts:
        check(case, device)
    assert counts["hip"] == 1


@on_gpus
@pytest.mark.parametrize("name", ["concat-channels", "slice", "pad", "tiles"])
def test_a_copy_changes_no_value(name, device):
    case = in_type(CASES[name], FP16)
    inputs = case.inputs()
    inputs["x0"][..., ::2] = np.resize([np.nan, np.inf, -0.0, 6e-8], inputs["x0"][..., ::2].shape)
    expected = reference.evaluate(case.problem, inputs).astype(np.float16)
    reference.assert_identical(check(case, device, inputs), expected)


@on_gpus
def test_a_dynamic_axis_broadcasts_where_its_size_is_one(device):
    case = elementwise("sub 0 1", (-1, -1, 8), (-1, -1, 8))
    op = SingleOp(case.problem, case.inputs(), device)
    for shapes in ((3, 4, 8), (3, 4, 8)), ((3, 1, 8), (1, 4, 8)):
        op.check(replace(case, shapes=shapes).inputs())


@on_gpus
@pytest.mark.parametrize("name", ["elementwise", "slice"])
def test_fixed_sizes_past_32_bits_open(name, device):
    shape = 70_000, 70_000, 3
    case = sliced(shape, (1, 9, 1), None, None) if name == "slice" else elementwise("neg 0", shape)
    opened = SingleOp(case.problem, {"x0": np.zeros((1, 1, 1), np.float32)}, device)
    assert opened.session.ckconv_kernels == "base"


def test_every_op_but_the_views_has_a_planner():
    kinds = {kind for op, kind in ops.Problem.by_op_name.values() if op.has_gpu_kernel > op.is_view}
    assert kinds == planning.PLANNERS.keys()
