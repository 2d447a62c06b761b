"""Run by test_two_outputs.py, in a process that has loaded no other build of the library."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from runtime.nodes import counting, model, open_on

from ckconv_ort import ops
from ckconv_ort.base import paths
from ckconv_ort.base.errors import CkConvError

FOLDER = Path(os.environ["TWO_OUTPUTS"])
FP32, BF16 = ops.DType.fp32, ops.DType.bf16
PACKS = {"cpu": None, "sim": FOLDER / "pack"}


@pytest.fixture(autouse=True)
def this_build(monkeypatch):
    installed, ours = paths.installed, FOLDER / "libckconv_ort.so"
    monkeypatch.setattr(paths, "installed", lambda n: ours if ours.name in n else installed(n))


def session(device, columns=-1, outputs=("mean", "narrow")):
    """The graph states neither the type nor the shape of the second output."""
    attributes = {"dtype": int(FP32), "copy_dtype": int(BF16), "shape": (-1, -1)}
    fork = helper.make_node("CkFork", ["x"], outputs, "fork", domain=ops.DOMAIN, **attributes)
    widen = helper.make_node("Cast", [outputs[-1]], ["copy"], to=int(FP32))
    x = FP32, ("rows", columns if columns >= 0 else "columns")
    graph = model([fork, widen], {"x": x}, {"mean": FP32, "copy": FP32})
    return open_on(graph, device, PACKS[device])


@pytest.mark.parametrize("device", PACKS)
def test_both_outputs_are_written(device):
    opened = session(device)
    for rows, columns in (3, 8), (5, 4), (5, 4):
        x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)  # Exact in bf16.
        with counting() as counts:
            mean, copy = opened.run(None, {"x": x})
        assert ("cpu" in counts) == (device == "cpu")
        np.testing.assert_array_equal(mean, x.mean(1, keepdims=True))
        np.testing.assert_array_equal(copy, x)


@pytest.mark.parametrize("device", PACKS)
@pytest.mark.parametrize("shape", [(3, 0), (0, 3)])
def test_an_empty_output_does_not_excuse_the_other(device, shape):
    mean, copy = session(device).run(None, {"x": np.zeros(shape, np.float32)})
    np.testing.assert_array_equal(mean, np.zeros((shape[0], 1)))
    assert copy.shape == shape


def test_each_output_has_its_shape_inferred():
    mean, copy = (output.shape for output in session("cpu", columns=8).get_outputs())
    assert (mean, copy[1]) == (["rows", 1], 8)


def test_a_node_that_lacks_an_output_is_refused():
    with pytest.raises(CkConvError, match=re.escape("output size 1")):
        session("cpu", outputs=("mean",))
