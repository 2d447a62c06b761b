import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ckconv_ort as ck
from ckconv_ort.kernels import pack
from ckconv_ort.kernels.selection.select import expected_rows
from ckconv_ort.model.loading import load_model
from ckconv_ort.ops.workload import DYNAMIC
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.library import launch_counts
from ckconv_ort.runtime.model_problems import expected_workloads
from support.devices import require
from support.networks import write_tiny

TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2}


def images(batch, size=32):
    return np.random.default_rng(batch).standard_normal((batch, 3, size, size), np.float32)


def error(session, original, x):
    (expected,) = ort.InferenceSession(original).run(None, {"x": x})
    (actual,) = session.run(None, {"x": x})
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_one_session_runs_any_batch_and_image_size_with_no_compile(
    device, dtype, tmp_path, monkeypatch
):
    original, optimized = write_tiny(tmp_path, dtype, dynamic_image=True)
    session = ck.session(optimized, device, shapes={"x": (1, 3, 32, 32)})
    monkeypatch.delattr(pack, "compile_all")
    for batch, size in [(1, 32), (3, 32), (2, 45), (32, 9)]:
        assert error(session, original, images(batch, size)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_convolution_runs_as_ck_tile_with_matrix_instructions(dtype, tmp_path):
    require("sim")
    original, optimized = write_tiny(tmp_path, dtype)
    products = [n for n in onnx.load(original).graph.node if n.op_type in ("Conv", "Gemm")]
    session = ck.session(optimized, "sim")
    simulator.clear_launch_log()
    before = launch_counts()
    session.run(None, {"x": images(1)})

    ck_tile = [launch for launch in simulator.launch_log() if launch.entry.startswith("ck_tile")]
    assert len(ck_tile) == len(products) == launch_counts()["ck_tile"] - before["ck_tile"]
    assert all(launch.matrix_instructions > 0 for launch in ck_tile)
    assert launch_counts()["cpu"] == before["cpu"]


def test_register_serves_a_session_that_the_caller_makes(device, tmp_path):
    original, optimized = write_tiny(tmp_path)
    options = ort.SessionOptions()
    providers = ck.register(options, model=optimized, device=device)
    before = launch_counts()
    assert error(ort.InferenceSession(optimized, options, providers), original, images(2)) < 1e-4
    family = "cpu" if device == "cpu" else "triton"
    assert launch_counts()[family] > before[family]


def test_register_without_a_model_means_the_cpu(tmp_path):
    original, optimized = write_tiny(tmp_path)
    options = ort.SessionOptions()
    ck.register(options)
    before = launch_counts()["cpu"]
    assert error(ort.InferenceSession(optimized, options), original, images(1)) < 1e-4
    assert launch_counts()["cpu"] > before


def test_shapes_reach_every_layer(tmp_path):
    _, optimized = write_tiny(tmp_path, dynamic_image=True)
    assert {workload.batch for workload in expected_workloads(load_model(optimized), None)} == {
        DYNAMIC
    }
    workloads = expected_workloads(load_model(optimized), {"x": (5, 3, 40, 40)})
    assert all(workload.batch == 5 and DYNAMIC not in workload.image for workload in workloads)
    assert (expected_rows(workloads[1]), expected_rows(workloads[-1])) == ([5 * 20 * 20], [5])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": (1, 3, 32, 32)}, "no input 'y'; it has x"),
        ({"x": (1, 4, 32, 32)}, "does not fit"),
        ({"x": (1, 3, 32)}, "does not fit"),
        ({"x": (-1, 3, 32, 32)}, "sizes of 0 or more"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message, tmp_path):
    with pytest.raises(ck.CkConvError, match=message):
        ck.session(write_tiny(tmp_path)[1], "cpu", shapes=shapes)


@pytest.mark.parametrize("absent", ["cuda:99", "hip:99"])
def test_a_missing_device_is_an_error(absent, tmp_path):
    with pytest.raises(ck.CkConvError, match=absent.partition(":")[0]):
        ck.session(write_tiny(tmp_path)[1], absent)


def test_a_model_that_was_not_optimized_draws_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="no ckconv op"):
        ck.session(write_tiny(tmp_path)[0], "cpu")
