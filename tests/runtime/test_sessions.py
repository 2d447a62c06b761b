from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ckconv_ort as ck
from ckconv_ort.kernels import building
from ckconv_ort.kernels.selection.select import expected_rows
from ckconv_ort.model.loading import load_model
from ckconv_ort.ops.workload import DYNAMIC
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.library import launch_counts
from ckconv_ort.runtime.model_problems import expected_workloads
from support.devices import require
from support.graphs import parse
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
    monkeypatch.delattr(building, "compile_all")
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


def test_shapes_reach_the_layers_after_those_that_enlarge():
    text = """(float[N,4,H,W] x) => (float[N,4,?,?] y) {
        a = ConvTranspose<strides=[2,2]>(x, w)
        b = Conv(a, w)
        c = Resize(b, , scales)
        y = Conv(c, w)
    }"""
    optimized = load_model(ck.optimize(parse(text, w=(4, 4, 2, 2), scales=[1, 1, 3, 1.5])).model)
    layers = expected_workloads(optimized, {"x": (3, 4, 5, 6)})[1:-1]
    assert {each.batch for each in layers} == {3}
    assert [each.image for each in layers] == [(5, 6), (10, 12), (9, 11), (27, 16)]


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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [Path, Path.read_bytes, onnx.load])
@pytest.mark.parametrize("is_optimized", [False, True])
def test_any_form_of_a_model_runs_on_our_kernels(form, is_optimized, tmp_path, monkeypatch):
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path / "cache"))
    files, before = write_tiny(tmp_path), launch_counts()["cpu"]
    assert error(ck.session(form(files[is_optimized]), "cpu"), files[0], images(1)) < 1e-4
    assert launch_counts()["cpu"] > before
    assert len(list(tmp_path.glob("cache/optimized/*/model.onnx"))) == (not is_optimized)


def test_a_model_that_is_not_to_be_optimized_draws_a_warning(tmp_path):
    original, before = write_tiny(tmp_path)[0], launch_counts()["cpu"]
    with pytest.warns(UserWarning, match="no ckconv op; has it been") as caught:
        session = ck.session(original, "cpu", optimize=False)
    assert caught[0].filename == __file__
    assert error(session, original, images(1)) < 1e-6
    assert launch_counts()["cpu"] == before


def test_weights_that_the_options_replace_are_not_folded_away():
    graph = "(float[1,1,1,1] x) => (float[1,1,1,1] y) { a = Conv(x, w)  y = Mul(a, two) }"
    model, options = parse(graph, w=[[[[1]]]], two=2), ort.SessionOptions()
    weight = ort.OrtValue.ortvalue_from_numpy(x := np.full((1, 1, 1, 1), 3, np.float32))
    options.add_initializer("w", weight)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with pytest.warns(UserWarning, match="options replace some of its weights"):
        assert ck.session(model, "cpu", options).run(None, {"x": x})[0].item() == 18


def test_each_listed_device_can_be_named():
    *gpus, cpu = ck.devices()
    assert (str(cpu), cpu.target, cpu.supported) == ("cpu", None, True)
    simulated = ck.devices(simulated=True)[len(gpus) + 1 :]
    assert {"gfx942", "gfx1100"} <= {device.target for device in simulated}
    assert all(resolve_device(str(device)) == device for device in [*gpus, cpu, *simulated])
