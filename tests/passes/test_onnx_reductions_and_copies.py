"""ONNX's own node tests for the reductions, the norms that are made of them, and the copies."""

import copy

import numpy as np
import pytest
from onnx import TensorProto

from support.node_tests import check_node_test, node_tests

_MODULES = (
    *("argmax", "argmin", "cumsum", "expand", "globalmaxpool", "logsoftmax", "lpnormalization"),
    *("lrn", "reduce_log_sum", "reduce_log_sum_exp", "reducel1", "reducel2", "reducemax"),
    *("reducemean", "reducemin", "reduceprod", "reducesum", "reducesumsquare"),
    *("rmsnormalization", "spacetodepth", "tile"),
)


def in_fp32(case):
    """Some ops have cases only in float64."""
    case = copy.deepcopy(case)
    for value in (*case.model.graph.input, *case.model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    case.data_sets = [
        [
            [a.astype(np.float32) if a.dtype == np.float64 else a for a in arrays]
            for arrays in case.data_sets[0]
        ]
    ]
    return case


CASES = node_tests(*_MODULES)
CASES |= {n: c for n, c in node_tests("averagepool", "maxpool").items() if "dilations" in n}
CASES |= {n: c for n, c in node_tests("pad").items() if (c.data_sets[0][0][1] < 0).any()}
# The runtime cannot open these, or gets them from us and disagrees with ONNX.
_BEYOND_THE_RUNTIME = (
    "_same_",
    "_mode_example",
    "is_1_ceil_mode_is_True",
    "empty_set_bool",
    "negative_pad_axes",
)
CASES = {n: c for n, c in CASES.items() if not any(part in n for part in _BEYOND_THE_RUNTIME)}
# One for each kernel. The others take long to compile.
BRIEF = (
    "test_argmax_no_keepdims_example_select_last_index",
    "test_cumsum_1d_reverse_exclusive",
    "test_reduce_prod_default_axes_keepdims_random",
    "test_tile_precomputed",
)


pytestmark = pytest.mark.filterwarnings("ignore:the model holds no ckconv op")


def check(name, device):
    case = in_fp32(CASES[name])
    (x, *_), (y,) = case.data_sets[0]
    constants = () if name.startswith("test_rms") else (1, 2, 3)
    is_taken = x.dtype.kind == "f" and x.size > 0 and y.size > 0 and "wrap" not in name
    check_node_test(case, device, constants, is_taken)


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name):
    check(name, "cpu")


@pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in BRIEF)) for name in CASES]
)
def test_on_a_gpu(name, device):
    check(name, device)
