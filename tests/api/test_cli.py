import json
import math
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ckconv_ort as ck
from ckconv_ort.cli import main
from ckconv_ort.commands.verify import relative_error
from examples import demo
from models import resnet
from support.devices import require
from support.networks import write_tiny


@pytest.fixture
def ckconv(capfd):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


def test_optimize_writes_the_model_and_reports_each_convolution(ckconv, tmp_path):
    original, _ = write_tiny(tmp_path)
    output = tmp_path / "é out.onnx"
    status, out, _ = ckconv("optimize", original, "-o", output, "--dtype", "fp16", "--json")
    convolutions = [n.name for n in onnx.load(original).graph.node if n.op_type == "Conv"]
    assert status == 0
    assert sorted(fate["name"] for fate in json.loads(out)["convolutions"]) == sorted(convolutions)
    assert {node.domain for node in onnx.load(output).graph.node} == {"ai.ckconv"}


def test_verify_counts_the_launches_of_one_run(ckconv, device, tmp_path):
    original, optimized = write_tiny(tmp_path)
    products = sum(n.op_type in ("Conv", "Gemm") for n in onnx.load(original).graph.node)
    status, out, _ = ckconv(
        "verify", original, optimized, "--device", device, "--shape", "x=2x3x32x32", "--json"
    )
    result = json.loads(out)
    assert (status, result["passed"], result["shapes"]) == (0, True, {"x": [2, 3, 32, 32]})
    assert 0 < result["errors"]["logits"] < result["tolerance"] == 1e-4
    assert result["launches"]["ck_tile"] == (products if device in ("sim", "hip") else 0)
    assert (result["launches"]["cpu"] > 0) == (device == "cpu")
    assert (result.get("matrix_instructions", 0) > 0) == (device == "sim")


def test_verify_fails_on_other_weights(ckconv, tmp_path):
    original, optimized = write_tiny(tmp_path)
    onnx.save(resnet.build("tiny", pretrained=False, seed=1), original)
    status, out, _ = ckconv("verify", original, optimized, "--device", "cpu")
    assert status == 1
    assert "FAILED" in out


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3, math.nan], [3, 4], math.inf),
        ([math.nan, 4], [math.nan, 4], 0),
        ([-math.inf], [math.inf], math.inf),
        ([1, 1], [1], math.inf),
        ([1], [0], math.inf),
        ([], [], 0),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual, float), np.array(expected, float)) == error


def test_bench_says_when_the_peer_runs_fallback_functions(ckconv, tmp_path):
    for model, fallback in zip(write_tiny(tmp_path), (False, True), strict=True):
        status, out, _ = ckconv("bench", model, "--device", "cpu", "--seconds", 0, "--json")
        result = json.loads(out)
        assert (status, result["stock_runs_fallback"]) == (0, fallback)
        assert result["speedup"] == result["stock_ms"] / result["ckconv_ms"]


def test_a_built_pack_runs_the_model_and_replaces_only_a_pack(ckconv, tmp_path):
    require("sim")
    original, optimized = write_tiny(tmp_path)
    for _ in range(2):
        assert ckconv("build", optimized, "--target", "gfx942", "-o", tmp_path / "pack")[0] == 0
    options = ort.SessionOptions()
    options.add_session_config_entry("ckconv.pack", str(tmp_path / "pack"))
    providers = ck.register(options, device="sim")
    feed = {"x": np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)}
    (actual,) = ort.InferenceSession(optimized, options, providers).run(None, feed)
    assert relative_error(actual, ort.InferenceSession(original).run(None, feed)[0]) < 1e-4

    status, _, err = ckconv("build", optimized, "--target", "gfx942", "-o", tmp_path)
    assert (status, optimized.exists()) == (2, True)
    assert "other files" in err


def test_doctor_says_how_to_get_a_missing_compiler(ckconv, monkeypatch, tmp_path):
    monkeypatch.delenv("CKCONV_CLANG", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    status, out, _ = ckconv("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(out)["checks"]}
    assert (status, checks["library"]["ok"], checks["amd compiler"]["ok"]) == (0, True, False)
    assert "apt-get install" in checks["amd compiler"]["detail"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("optimize absent.onnx -o out.onnx", "absent.onnx"),
        ("optimize tiny.onnx -o out.onnx --dtype int8", "int8"),
        ("optimize tiny.onnx", "--output"),
        ("verify tiny.onnx tiny.ck.onnx --device tpu", "tpu"),
        ("verify tiny.onnx tiny.ck.onnx --device cuda:99", "cuda"),
        ("verify tiny.onnx tiny.ck.onnx --shape x=big", "x=big"),
        ("bench tiny.onnx --device sim", "simulator"),
        ("bench tiny.ck.onnx --dtype fp16", "optimized already"),
        ("build tiny.onnx --target gfx942 -o pack", "ckconv optimize"),
        ("build tiny.ck.onnx --target gfx803 -o pack", "gfx803"),
        ("polish", "polish"),
    ],
)
def test_bad_input_is_one_line_and_status_2(ckconv, arguments, cause, tmp_path, monkeypatch):
    write_tiny(tmp_path)
    monkeypatch.chdir(tmp_path)
    status, out, err = ckconv(*arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert not (tmp_path / "out.onnx").exists()


def test_the_status_reaches_the_shell(tmp_path):
    command = [sys.executable, "-m", "ckconv_ort", "optimize", "absent.onnx", "-o", "out.onnx"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 2


def test_the_demo_says_aloud_when_its_weights_are_seeded(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert demo.resnet18() == resnet.build("resnet18", pretrained=False)
    assert "SEEDED" in capsys.readouterr().out
