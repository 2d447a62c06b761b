"""Faults in expressions and in the ops on a tensor as it lies."""

import math
import re

import numpy as np
import pytest
from kernels.tensor_cases import DENSE_EPILOGUES, EACH_OP, SHAPES
from onnx import helper
from runtime.nodes import model, node, open_on

from ckconv_ort.base.errors import CkConvError

CASES = EACH_OP | SHAPES | {"conv": DENSE_EPILOGUES["grouped"]}
LARGEST = 2**31 - 1


def session_for(name, names=None, **changes):
    case = CASES[name]
    types = {key: helper.np_dtype_to_tensor_dtype(x.dtype) for key, x in case.inputs().items()}
    nodes = [node(case.problem, names or list(types), "y", **changes)]
    return open_on(model(nodes, types, {"y": case.problem.dtype}))


def naming_the_node(reason):
    return f"node 'y_node': .*{re.escape(reason)}"


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("gate", {"expression": None}, "expression is missing"),
        ("gate", {"expression": (1, 0, 0, 0, 1)}, "four integers for each step"),
        ("gate", {"expression": (1, 0, 0, 0) * 33}, "expression has 132 values"),
        ("gate", {"expression": (0, 0, 0, 0)}, "unknown operator 0"),
        ("gate", {"expression": (32, 0, 3, 0)}, "step 0 of the expression reads a value"),
        ("gate", {"expression": (32, 0, -1, 0)}, "expression holds -1"),
        ("gate", {"expression": (1, 0, 1, 0)}, "too many arguments"),
        ("gate", {"in_dtypes": (1, 1)}, "in_dtypes has 2 values, not 3"),
        ("gate", {"in_dtypes": (1, 1, 7)}, "in_dtypes holds 7"),
        ("gate", {"in_dtypes": (1, 1, 10)}, "x2 has element type 1"),
        ("gate", {"rank": 7}, "rank holds 7"),
        ("gate", {"rank": 5}, "does not hold shapes of the rank 5"),
        ("gate", {"shapes": (1,) * 68}, "shapes has 68 values, not 4 to 64"),
        ("conv", {"operands": (0, 2)}, "operands holds 2"),
        ("conv", {"operands": (0,) * 16}, "operands has 16 values"),
        ("conv", {"operands": (0, 1, 1)}, "6 inputs, but the attributes call for 7"),
        ("conv", {"expression": None}, "expression is missing"),
        ("concat-channels", {"axis": -1}, "axis holds -1"),
        ("concat-channels", {"axis": 4}, "axis holds 4"),
        ("concat-channels", {"shapes": (-1,) * 8}, "3 inputs, but the attributes call for 2"),
        ("slice", {"shape": (-2, 1, 1, 1)}, "shape holds -2"),
        ("slice", {"shape": (1,) * 7}, "shape has 7 values"),
        ("slice", {"steps": (1, 0, 1, 1)}, "steps holds 0"),
        ("slice", {"ends": (2**63 - 1,) * 4}, "ends holds"),
        ("pad", {"pads": (-1,) * 8}, "pads holds -1"),
        ("pad", {"mode": "wrap"}, "none of constant, reflect, edge"),
        ("pad", {"fill": 1}, "fill is missing or not a float"),
        ("shuffle", {"perm": (0, 1, 2, 3, 3)}, "names an axis twice"),
        ("shuffle", {"perm": (0, 1, 2, 3, 5)}, "perm holds 5"),
        ("resize", {"shape": (-1, 19)}, "shape has 2 values, not 3 to 5"),
        ("resize", {"scales": (1.0, 2.0, 1.0)}, "not a list of 4 floats"),
        ("resize", {"scales": (1.0,) * 5}, "not a list of 4 floats"),
        ("resize", {"scales": (1.0, math.nan, 2.0, 1.0)}, "scales is NaN"),
        ("resize", {"scales": (1.0, 2.0, 2.0, 2.0)}, "start and end with 1"),
        ("resize", {"coordinates": "x" * 1000}, "coordinates is missing or none of"),
        ("mean", {"axes": (0, 2)}, "axes is [0,2], not [0,1]"),
        ("mean", {"axes": (4,)}, "axes holds 4"),
        ("layer-norm", {"shape": (-1, -1, -1)}, "must end in a fixed size"),
        ("layer-norm", {"epsilon": -1.0}, "epsilon holds -1, outside 0 to"),
        ("group-norm", {"groups": 4}, "groups is 4"),
    ],
)
def test_a_bad_attribute_fails_when_the_model_is_opened(name, changes, reason):
    with pytest.raises(CkConvError, match=naming_the_node(reason)):
        session_for(name, **changes)


@pytest.mark.parametrize("names", [["x0", "", "x2"], ["x0", "x1"], ["x0", "x1", "x2", "x2"]])
@pytest.mark.parametrize("name", ["gate", "concat-channels", "layer-norm"])
def test_wrong_inputs_fail_when_the_model_is_opened(name, names):
    with pytest.raises(CkConvError, match="y_node"):
        session_for(name, names)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("gate", {"x0": ()}, "x0 has the shape [], but the attributes call for [-1,-1,-1,19]"),
        ("gate", {"x1": (2, 5, 1, 19)}, "x1 has the shape [2,5,1,19], but"),
        ("gate", {"x1": (3, 1, 1, 19)}, "does not broadcast with [2,5,7,19]"),
        ("gate", {"x0": (0, 2**31, 1, 19)}, "an axis of 2^31 or more"),
        ("conv", {"e0": (14,)}, "e0 has the shape [14], not [15]"),
        ("conv", {"e1": (1, 7, 4, 15)}, "e1 has the shape [1,7,4,15], not [2,7,4,15]"),
        ("concat-channels", {"x2": (2, 5, 6, 1)}, "needs 7 on axis 2"),
        ("pad", {"x0": (0, LARGEST, 1, 19)}, "the output has the shape"),
        ("pad-edge", {"x0": (0, 5, 7, 19)}, "nothing to repeat on axis 0"),
        ("reshape", {"x1": [-1, -1]}, "cannot become [-1,-1]"),
        ("reshape", {"x1": [3, -1]}, "cannot become [3,-1]"),
        ("reshape", {"x1": [-2, -665]}, "cannot become"),
        ("reshape", {"x1": [0, 0, 0, 0, 0]}, "cannot become"),
        ("reshape", {"x0": (0, 3), "x1": [0, -1]}, "cannot become"),
        ("reshape", {"x1": [2**62, 4, -1]}, "more than 2^48 elements"),
        ("reshape", {"x1": [[1330]]}, "x1 has the shape [1,1]"),
        ("resize", {"x0": (0, LARGEST, 1, 19)}, "grows to 2^31 or more"),
        ("resize-to", {"x1": [2, 5, 7]}, "x1 has the shape [3], not [4]"),
        ("resize-to", {"x1": [2, -1, 7, 19]}, "cannot be resized to [2,-1,7,19]"),
        ("resize-to", {"x1": [2, 5, 7, 20]}, "cannot be resized"),
        ("resize-to", {"x0": (2, 0, 7, 19)}, "cannot be resized"),
        ("resize-to", {"x1": [2, 2**40, 7, 19]}, "an axis of 2^31 or more"),
        ("layer-norm", {"x2": (1, 75)}, "x2 has the shape [1,75], not [75]"),
        ("group-norm", {"x0": (2, 5, 7, 9)}, "but the attributes call for"),
    ],
)
def test_a_bad_shape_fails_and_the_session_lives_on(name, changes, reason):
    """A tuple is a tensor's shape, and a list holds sizes."""
    session, good = session_for(name), CASES[name].inputs()
    bad = {
        key: np.zeros(value, np.float32) if isinstance(value, tuple) else np.array(value, np.int64)
        for key, value in changes.items()
    }
    with pytest.raises(Exception, match=naming_the_node(reason)):
        session.run(None, good | bad)
    assert np.isfinite(session.run(None, good)[0]).all()
