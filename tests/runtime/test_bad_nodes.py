"""A model file is untrusted: every fault is an error that names the node."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from runtime.nodes import CONV, WINDOW, counting, model, node, open_on

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import (
    ConvProblem,
    DType,
    Epilogue,
    FlattenProblem,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
    Window,
)

F32 = DType.fp32
CONV_ADD = replace(CONV, epilogue=Epilogue(residual=True))
UNPADDED = replace(CONV, window=replace(WINDOW, pads_begin=(0, 0), pads_end=(0, 0)))
GEMM = ConvProblem(F32, 8, 4)
POOL = PoolProblem(F32, 8, "average", WINDOW)
GLOBAL = GlobalAverageProblem(F32, 8, 2)
LAYOUT = LayoutProblem(F32, F32, 8, 2, True)
FLATTEN = FlattenProblem(F32)
LARGEST = 2**31 - 1


def good_shapes(problem):
    if problem == GEMM:
        return {"x": (2, 8), "w": (4, 8), "b": (4,)}
    shapes = {"x": (2, 8, 8, 8)}
    if isinstance(problem, ConvProblem):
        shapes |= {"w": (8, 3, 3, 8), "b": (8,)}
    return shapes | ({"z": (2, 8, 8, 8)} if problem == CONV_ADD else {})


def session_for(problem, **changes):
    names = list(good_shapes(problem))
    nodes = [node(problem, names, "y", **changes)]
    return open_on(model(nodes, dict.fromkeys(names, F32), {"y": F32}))


def run(session, shapes):
    return session.run(None, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()})[
        0
    ]


def naming_the_node(reason):
    return f"node 'y_node': .*{re.escape(reason)}"


@pytest.mark.parametrize(
    ("problem", "changes", "reason"),
    [
        (CONV, {"dtype": None}, "dtype is missing"),
        (CONV, {"dtype": 7}, "dtype holds 7"),
        (CONV, {"dtype": 2**32 + 1}, "dtype holds 4294967297"),
        (CONV, {"dtype": 10}, "x has element type 1, but the attributes call for 10"),
        (CONV, {"in_channels": 0}, "in_channels holds 0"),
        (CONV, {"out_channels": 2**31}, "out_channels holds 2147483648"),
        (CONV, {"group": 0}, "group holds 0"),
        (CONV, {"group": 3}, "group is 3"),
        (CONV, {"group": 1.0}, "group is missing or not an integer"),
        (CONV, {"kernel_shape": (3, 3, 3, 3)}, "kernel_shape has 4 values"),
        (CONV, {"kernel_shape": (3,) * 1000}, "kernel_shape is missing or not a short list"),
        (CONV, {"kernel_shape": "3,3"}, "kernel_shape"),
        (CONV, {"kernel_shape": (3, -3)}, "kernel_shape holds -3"),
        (CONV, {"kernel_shape": (LARGEST, LARGEST)}, "span 2^31"),
        (CONV, {"strides": (1, 0)}, "strides holds 0"),
        (CONV, {"strides": (1,)}, "strides has 1 values, not 2"),
        (CONV, {"dilations": (LARGEST, 1)}, "span 2^31"),
        (CONV, {"pads": (0, 0, -1, 0)}, "pads holds -1"),
        (CONV, {"pads": (2**62,) * 4}, "pads holds"),
        (CONV, {"pads": None}, "pads is missing"),
        (CONV, {"auto_pad": "VALID"}, "auto_pad is not"),
        (CONV, {"auto_pad": "x" * 1000}, "auto_pad is not"),
        (CONV, {"auto_pad": 1}, "auto_pad is not"),
        (CONV, {"auto_pad": "SAME_UPPER"}, "together with pads"),
        (CONV, {"to_last": (0, 1, 2, 3)}, "to_last is [0,1,2,3], not [0,2,3,1]"),
        (CONV, {"clamp_min": math.nan}, "clamp_min is NaN"),
        (GEMM, {"clamp_max": 6}, "clamp_max is missing or not a float"),
        (POOL, {"dilations": (2, 1)}, "dilations must be 1"),
        (POOL, {"pads": (0, 0, 0, 3)}, "pads must be smaller"),
        (POOL, {"count_include_pad": 2}, "count_include_pad holds 2"),
        (GLOBAL, {"to_last": (0, 1)}, "to_last has 2 values, not 3 to 5"),
        (LAYOUT, {"perm": (0, 2, 3, 9)}, "perm holds 9"),
        (LAYOUT, {"channels_last": 0}, "perm is [0,2,3,1], not [0,3,1,2]"),
        (LAYOUT, {"in_dtype": 16}, "x has element type 1"),
        (FLATTEN, {"dtype": 10}, "x has element type 1"),
    ],
)
def test_a_bad_attribute_fails_when_the_model_is_opened(problem, changes, reason):
    with pytest.raises(CkConvError, match=naming_the_node(reason)):
        session_for(problem, **changes)


@pytest.mark.parametrize(
    ("problem", "shapes", "reason"),
    [
        (CONV, {"x": ()}, "X has the shape [], but needs 4 axes"),
        (CONV, {"x": (2, 8, 8, 4)}, "needs 8 channels on axis 3"),
        (CONV, {"x": (2, 0, 8, 8)}, "the padded image has 2"),
        (POOL, {"x": (2, 0, 8, 8)}, "an empty image"),
        (CONV, {"x": (0, 2**31, 1, 8)}, "an axis of 2^31 or more"),
        (CONV, {"x": (0, LARGEST, 1, 8)}, "2^31 or more once padded"),
        (CONV, {"x": (0, 2**25, 2**25, 8)}, "more than 2^48 elements"),
        (UNPADDED, {"x": (2, 2, 8, 8)}, "the window spans 3"),
        (CONV, {"w": ()}, "W has the shape [], not [8,3,3,8]"),
        (CONV, {"w": (8, 8, 3, 3)}, "W has the shape [8,8,3,3]"),
        (CONV, {"b": (1, 1, 1, 1, 8)}, "B has the shape [1,1,1,1,8], not [8]"),
        (CONV, {"x": (0, 8, 8, 8), "b": (7,)}, "B has the shape [7]"),
        (CONV_ADD, {"z": (1, 8, 8, 8)}, "Z has the shape [1,8,8,8], not [2,8,8,8]"),
        (GEMM, {"x": (8,)}, "needs 2 to 6 axes"),
        (GEMM, {"x": (2, 8, 1)}, "needs 8 channels on axis 2"),
        (GEMM, {"w": (8, 4)}, "W has the shape [8,4]"),
        (POOL, {"x": (2, 8, 8, 9)}, "needs 8 channels"),
        (GLOBAL, {"x": (2, 8, 0, 8)}, "an empty image"),
        (LAYOUT, {"x": (2, 3, 8, 8)}, "needs 8 channels on axis 1"),
        (FLATTEN, {"x": (8,)}, "needs 2 axes or more"),
    ],
)
def test_a_bad_shape_fails_and_the_session_lives_on(problem, shapes, reason):
    session = session_for(problem)
    with pytest.raises(Exception, match=naming_the_node(reason)):
        run(session, good_shapes(problem) | shapes)
    assert len(run(session, good_shapes(problem))) == 2


def test_pads_cannot_make_an_output_that_overflows():
    with pytest.raises(Exception, match=naming_the_node("more than 2^48 elements")):
        run(session_for(CONV, pads=(2**29,) * 4), good_shapes(CONV))


def test_a_constant_weight_is_checked_before_it_is_packed():
    weights = {"w": np.zeros((), np.float32), "b": np.zeros(8, np.float32)}
    with pytest.raises(CkConvError, match=naming_the_node("W has the shape []")):
        open_on(model([node(CONV, ["x", "w", "b"], "y")], {"x": F32}, {"y": F32}, weights))


@pytest.mark.parametrize(
    ("inputs", "w_type"),
    [
        (["x", "w", "b"], DType.fp16),
        (["x", "w", "b"], 7),
        (["x", "w"], F32),
        (["x", "", "b"], F32),
        (["x", "w", "b", "b"], F32),
    ],
)
def test_wrong_inputs_fail_when_the_model_is_opened(inputs, w_type):
    with pytest.raises(CkConvError, match="y_node"):
        open_on(model([node(CONV, inputs, "y")], {"x": F32, "w": w_type, "b": F32}, {"y": F32}))


@pytest.mark.parametrize(
    ("problem", "shape"),
    [
        (CONV, (0, 8, 8, 8)),
        (UNPADDED, (0, 6, 6, 8)),
        (GEMM, (0, 4)),
        (POOL, (0, 8, 8, 8)),
        (GLOBAL, (0, 1, 1, 8)),
        (LAYOUT, (0, 8, 8, 8)),
        (FLATTEN, (0, 512)),
    ],
)
def test_an_empty_batch_runs_no_kernel(problem, shape):
    shapes = good_shapes(problem)
    with counting() as counts:
        assert run(session_for(problem), shapes | {"x": (0, *shapes["x"][1:])}).shape == shape
    assert counts == {}


def inferred_shapes(x_shape):
    strided = PoolProblem(
        DType.fp16, 8, "max", Window((3, 3), (2, 2), (1, 1), (0, 0), (0, 0), "SAME_LOWER")
    )
    nodes = [
        node(LayoutProblem(F32, DType.fp16, 8, 2, True), ["x"], "last"),
        node(strided, ["last"], "pooled"),
        node(FlattenProblem(DType.fp16), ["pooled"], "flat"),
    ]
    outputs = dict.fromkeys(["last", "pooled", "flat"], DType.fp16)
    return [
        value.shape for value in open_on(model(nodes, {"x": (F32, x_shape)}, outputs)).get_outputs()
    ]


def test_known_sizes_and_the_batchs_name_are_inferred():
    assert inferred_shapes(["n", 8, 9, 6]) == [["n", 9, 6, 8], ["n", 5, 3, 8], ["n", 120]]


@pytest.mark.parametrize("x_shape", [[None, 8, None, None], ["n", "c", "side", "side"], None])
def test_unknown_sizes_are_never_taken_for_equal(x_shape):
    last, pooled, flat = inferred_shapes(x_shape)
    assert last[3] == pooled[3] == 8
    assert last[0] == pooled[0] == flat[0]
    unknown = [last[0], *last[1:3], *pooled[1:3], flat[1]]
    assert all(isinstance(size, str) for size in unknown)
    assert len(set(unknown)) == len(unknown)
