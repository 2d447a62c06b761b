"""The checks and the shape inference of transposed convolutions, the gradients and tf32."""

import re
from dataclasses import replace

import numpy as np
import pytest
from runtime.nodes import CONV, counting, model, node, open_on

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import (
    BiasGradientProblem,
    ConvProblem,
    DType,
    Epilogue,
    Transposition,
    Window,
    signature,
)
from support.devices import require

F32 = DType.fp32
LARGEST = 2**31 - 1
STRIDED = Window((3, 3), (2, 2), (1, 1), (1, 1), (1, 1))
DATA = ConvProblem(F32, 6, 4, 2, STRIDED, direction="backward_data")
WEIGHT = replace(DATA, direction="backward_weight")
BIAS = BiasGradientProblem(F32, 4, 2)
TRANSPOSED = replace(DATA, transposition=Transposition((0, 1)))
TRANSPOSED_ADD = replace(TRANSPOSED, epilogue=Epilogue(residual=True))
SIZED = replace(
    DATA,
    window=Window((3, 3), (2, 2), (1, 1), (0, 0), (0, 0), "SAME_UPPER"),
    transposition=Transposition((0, 0), (9, 8)),
)

LARGE, SMALL, W = (2, 9, 8, 6), (2, 5, 4, 4), (4, 3, 3, 3)
INPUTS = {
    DATA: {"dy": SMALL, "w": W, "x": LARGE},
    WEIGHT: {"dy": SMALL, "x": LARGE},
    BIAS: {"dy": SMALL},
    TRANSPOSED: {"x": SMALL, "w": W, "b": (6,)},
    TRANSPOSED_ADD: {"x": SMALL, "w": W, "b": (6,), "z": LARGE},
    SIZED: {"x": SMALL, "w": W, "b": (6,)},
    CONV: {"x": (2, 8, 8, 8), "w": (8, 3, 3, 8), "b": (8,)},
}
OUTPUTS = dict.fromkeys(INPUTS, LARGE) | {WEIGHT: W, BIAS: (4,)}


def session_for(problem, declared=None, **changes):
    inputs = {name: (F32, (declared or {}).get(name)) for name in INPUTS[problem]}
    return open_on(model([node(problem, list(inputs), "y", **changes)], inputs, {"y": F32}))


def run(session, shapes):
    [y] = session.run(None, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    return y


def naming_the_node(reason):
    return f"node 'y_node': .*{re.escape(reason)}"


@pytest.mark.parametrize(
    ("problem", "changes", "reason"),
    [
        (TRANSPOSED, {"out_channels": 32, "group": 3}, "group is 3"),
        (TRANSPOSED, {"output_padding": None}, "output_padding is missing"),
        (TRANSPOSED, {"output_padding": (0,)}, "output_padding has 1 values, not 2"),
        (TRANSPOSED, {"output_padding": (0, -1)}, "output_padding holds -1"),
        (TRANSPOSED, {"output_padding": (0, 2**62)}, "output_padding holds"),
        (TRANSPOSED, {"output_shape": (9, 8)}, "output_shape needs an auto_pad"),
        (TRANSPOSED, {"clamp_min": None}, "clamp_min is missing"),
        (SIZED, {"output_shape": None}, "output_shape is missing"),
        (SIZED, {"output_shape": (9, 0)}, "output_shape holds 0"),
        (SIZED, {"output_shape": (2, 6, 9, 8)}, "output_shape has 4 values, not 2"),
        (DATA, {"strides": (0, 1)}, "strides holds 0"),
        (DATA, {"dtype": 10}, "dy has element type 1, but the attributes call for 10"),
        (WEIGHT, {"group": 4}, "group is 4"),
        (WEIGHT, {"kernel_shape": None}, "kernel_shape is missing"),
        (WEIGHT, {"in_channels": 2**30, "out_channels": 2**30}, "more than 2^48 elements"),
        (BIAS, {"channels": 0}, "channels holds 0"),
        (BIAS, {"to_last": (0, 1)}, "to_last has 2 values, not 3 to 5"),
        (BIAS, {"to_first": (0, 1, 2, 3)}, "to_first is [0,1,2,3]"),
        (CONV, {"tf32": 0}, "tf32 holds 0"),
        (WEIGHT, {"tf32": 2}, "tf32 holds 2"),
        (DATA, {"tf32": 1.0}, "tf32 is missing or not an integer"),
        (CONV, {"tf32": 1, "dtype": 10}, "tf32 needs fp32"),
    ],
)
def test_a_bad_attribute_fails_when_the_model_is_opened(problem, changes, reason):
    with pytest.raises(CkConvError, match=naming_the_node(reason)):
        session_for(problem, **changes)


@pytest.mark.parametrize(
    ("problem", "shapes", "reason"),
    [
        (DATA, {"dy": (2, 4, 4, 4)}, "dY has the shape [2,4,4,4], not [2,5,4,4]"),
        (DATA, {"dy": (1, 5, 4, 4)}, "dY has the shape [1,5,4,4]"),
        (DATA, {"dy": ()}, "dY has the shape []"),
        (DATA, {"x": (0, 9, 8, 6)}, "not [0,5,4,4]"),
        (DATA, {"x": (2, 9, 8, 4)}, "needs 6 channels on axis 3"),
        (DATA, {"x": (4,)}, "X has the shape [4], but needs 4 axes"),
        (DATA, {"w": (6, 3, 3, 2)}, "W has the shape [6,3,3,2], not [4,3,3,3]"),
        (WEIGHT, {"dy": (2, 5, 4, 6)}, "dY has the shape [2,5,4,6]"),
        (WEIGHT, {"dy": (0, 5, 4, 4)}, "dY has the shape [0,5,4,4]"),
        (WEIGHT, {"x": (2, 9, 9, 6)}, "not [2,5,5,4]"),
        (WEIGHT, {"x": (2, 0, 8, 6)}, "an empty image"),
        (BIAS, {"dy": (2, 5, 4)}, "dY has the shape [2,5,4], but needs 4 axes"),
        (BIAS, {"dy": (2, 4, 5, 5)}, "needs 4 channels on axis 3"),
        (BIAS, {"dy": (2, 5, 0, 4)}, "an empty image"),
        (TRANSPOSED, {"x": LARGE}, "needs 4 channels on axis 3"),
        (TRANSPOSED, {"x": (0, 2**30, 1, 4)}, "grows to 2^31 or more"),
        (TRANSPOSED, {"x": (0, 2**22, 2**22, 4)}, "more than 2^48 elements"),
        (TRANSPOSED, {"w": ()}, "W has the shape []"),
        (TRANSPOSED, {"b": (4,)}, "B has the shape [4], not [6]"),
        (TRANSPOSED_ADD, {"z": SMALL}, "Z has the shape [2,5,4,4], not [2,9,8,6]"),
    ],
)
def test_a_bad_shape_fails_and_the_session_lives_on(problem, shapes, reason):
    session = session_for(problem)
    with pytest.raises(Exception, match=naming_the_node(reason)):
        run(session, INPUTS[problem] | shapes)
    assert run(session, INPUTS[problem]).shape == OUTPUTS[problem]


@pytest.mark.parametrize("declared", [False, True], ids=["free-sizes", "fixed-sizes"])
@pytest.mark.parametrize(
    ("problem", "changes", "reason"),
    [
        (TRANSPOSED, {"pads": (6, 0, 5, 0)}, "leave none of the result's 11 elements"),
        (TRANSPOSED, {"pads": (LARGEST,) * 4}, "leave none"),
        (TRANSPOSED, {"strides": (LARGEST, 1)}, "grows to 2^31"),
        (TRANSPOSED, {"output_padding": (0, LARGEST)}, "grows to 2^31"),
        (SIZED, {"output_shape": (LARGEST, LARGEST)}, "more than 2^48 elements"),
    ],
)
def test_a_transposed_size_must_be_positive_and_must_fit(problem, changes, reason, declared):
    session = session_for(problem, INPUTS[problem] if declared else None, **changes)
    with pytest.raises(Exception, match=naming_the_node(reason)):
        run(session, INPUTS[problem])


@pytest.mark.parametrize("problem", [DATA, WEIGHT])
def test_the_largest_strides_run(problem):
    session = session_for(problem, strides=(LARGEST, LARGEST))
    assert run(session, INPUTS[problem] | {"dy": (2, 1, 1, 4)}).shape == OUTPUTS[problem]


def test_a_constant_weight_is_checked_before_it_is_packed():
    nodes = [node(DATA, ["dy", "w", "x"], "y")]
    weights = {"w": np.zeros((), np.float32)}
    with pytest.raises(CkConvError, match=naming_the_node("W has the shape []")):
        open_on(model(nodes, {"dy": F32, "x": F32}, {"y": F32}, weights))


@pytest.mark.parametrize("problem", [DATA, WEIGHT, BIAS, TRANSPOSED_ADD])
def test_an_empty_batch_runs_a_kernel_only_for_a_sum(problem):
    shapes = {
        name: shape if name in ("w", "b") else (0, *shape[1:])
        for name, shape in INPUTS[problem].items()
    }
    with counting() as counts:
        y = run(session_for(problem), shapes)
    is_sum = problem in (WEIGHT, BIAS)
    assert y.shape == (OUTPUTS[problem] if is_sum else (0, *LARGE[1:]))
    assert counts == ({"cpu": 1} if is_sum else {})


@pytest.mark.parametrize(
    ("problem", "declared", "expected"),
    [
        (DATA, {"x": ["n", 9, 8, 6]}, ["n", 9, 8, 6]),
        (DATA, {"x": ["n", 9, None, None]}, ["n", 9, None, 6]),
        (WEIGHT, {}, list(W)),
        (BIAS, {}, [4]),
        (TRANSPOSED, {"x": ["n", 5, 4, 4]}, ["n", 9, 8, 6]),
        (TRANSPOSED, {"x": [2, "h", 4, 4]}, [2, None, 8, 6]),
        (SIZED, {}, [None, 9, 8, 6]),
    ],
)
def test_known_sizes_are_inferred(problem, declared, expected):
    [y] = session_for(problem, declared).get_outputs()
    assert [None if str(size).startswith("ckconv_") else size for size in y.shape] == expected


@pytest.mark.parametrize(
    "problem", [*INPUTS, *(replace(each, tf32=True) for each in (CONV, SIZED, DATA, WEIGHT))]
)
def test_the_library_asks_a_pack_for_the_signature_that_python_gives(problem, tmp_path):
    require("sim")
    (tmp_path / "manifest.txt").write_text("ckconv-pack 1\ntarget gfx942\n")
    names = list(INPUTS[problem if problem in INPUTS else replace(problem, tf32=False)])
    one_node = model([node(problem, names, "y")], dict.fromkeys(names, F32), {"y": F32})
    with pytest.raises(
        CkConvError, match=rf"no kernel for {re.escape(signature(problem))}(?![;,]\w)"
    ):
        open_on(one_node, "sim", tmp_path)
