"""Real gradient graphs, against the training build of the runtime, which runs in a subprocess."""

import importlib.util
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from runtime import outside
from training.networks import NETWORKS

import ckconv_ort
from ckconv_ort.passes.nodes import MICROSOFT
from ckconv_ort.passes.training import LOWERINGS
from examples.train_data import parameters
from support.graphs import op_types, relative_error, run

WHOLE_MODEL = 1e-4
# The package imports PyTorch for some optimizers that its own API does not use.
RECORD_WITHOUT_TORCH = """
import runpy, sys, types
sys.modules["onnxruntime.training.optim"] = types.ModuleType("optim")
runpy.run_module("training.record", run_name="__main__")
"""


def in_training_build(*arguments):
    paths = [outside.runtime_build("onnxruntime-training-cpu==1.19.2"), outside.ROOT / "tests"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=outside.ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    in_training_build("-c", RECORD_WITHOUT_TORCH, folder)
    return folder


@pytest.fixture(scope="module")
def record(folder):
    return pickle.loads((folder / "record.pickle").read_bytes())


def test_ten_steps_through_the_training_api(record):
    (losses, weights), (expected, expected_weights) = record["rewritten"], record["untouched"]
    assert len(losses) == 10
    assert losses[-1] < 0.8 * losses[0]
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
    for name, first in parameters().items():  # The running statistics are among them.
        assert relative_error(weights[name], first) > 1e-3, name
        assert relative_error(weights[name], expected_weights[name]) <= WHOLE_MODEL, name


def test_our_kernels_did_the_training(folder, record):
    ours = [op for op in op_types(onnx.load(folder / "example/ck.onnx")) if op.startswith("Ck")]
    assert {"CkConvTranspose", "CkConvGradData", "CkConvGradWeight", "CkConvGradBias"} < set(ours)
    assert record["launches"] >= 10 * sum(op not in ("CkFlatten", "CkReshape") for op in ours)


def check_gradients(path, recorded, runner):
    original, result = onnx.load(path), ckconv_ort.optimize(path)
    model = result.model
    assert all(fate.replaced for fate in result.report.convolutions)
    contributed = {node.op_type for node in model.graph.node if node.domain == MICROSOFT}
    assert contributed <= {"InPlaceAccumulatorV2", "QuickGelu", "Gelu"}
    assert model.graph.input == original.graph.input
    assert model.graph.output[: len(original.graph.output)] == original.graph.output[:]
    assert ckconv_ort.optimize(model).model == model

    weights, expected = recorded["weights"], recorded["gradients"]
    feed = dict(zip((value.name for value in model.graph.input), recorded["batch"], strict=False))
    feed |= {name: weight.copy() for name, weight in weights.items()}
    feed |= {f"{name}_grad.accumulation.buffer": np.zeros_like(weights[name]) for name in expected}
    results = runner(model, feed | {"lazy_reset_grad": np.array([True])})
    outputs = dict(zip((value.name for value in model.graph.output), results, strict=True))
    assert relative_error(results[0], recorded["loss"]) <= WHOLE_MODEL
    for name, gradient in expected.items():
        assert relative_error(outputs[f"{name}_grad"], gradient) <= WHOLE_MODEL, name
        assert not outputs[f"{name}_grad.accumulation.out"]


def on(device):
    return lambda model, feed: ckconv_ort.session(model, device).run(None, feed)


@pytest.mark.parametrize("runner", [run, on("cpu")], ids=["fallback", "cpu"])
@pytest.mark.parametrize("name", [*NETWORKS, "example"])
def test_the_same_gradients_on_the_stock_runtime(folder, record, name, runner):
    check_gradients(folder / name / "training_model.onnx", record[name], runner)


@pytest.mark.full
def test_the_same_gradients_on_each_device(folder, record, device):
    check_gradients(folder / "example/training_model.onnx", record["example"], on(device))


def test_the_networks_hold_what_they_are_meant_to(folder):
    seen = set()
    for name, network in NETWORKS.items():
        held = set(op_types(onnx.load(folder / name / "training_model.onnx")))
        assert set(network.holds.split()) <= held, name
        seen |= held
    assert LOWERINGS.keys() - seen == {"ResizeGrad"}  # The training build runs it on GPUs only.


@pytest.mark.full
def test_the_example_gives_the_losses_of_pytorch(tmp_path):
    if importlib.util.find_spec("torch") is None:
        outside.unavailable("the comparison needs torch, of the extra [export]")
    output = in_training_build("-m", "examples.train", tmp_path)
    assert "Replaced 6 of 6 convolutions." in output
    assert float(output.split("largest difference is ")[1].split(",")[0]) <= 1e-4
