"""The commands that take a model, on a quantized one."""

import contextlib
import json
import os
import subprocess
import sys
from functools import partial

import onnx
import pytest

from ckconv_ort import optimize, session
from ckconv_ort.kernels.selection import database
from ckconv_ort.model import load_model
from ckconv_ort.ops import DYNAMIC, QuantizedConvProblem, base_name, signature
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.copies import device_value
from ckconv_ort.runtime.model_problems import expected_workloads
from ckconv_ort.tools import bench
from ckconv_ort.tools.bench.layers import Side, time_layers
from ckconv_ort.tuning.model_workloads import workloads_of
from models.quantized import quantize
from support.devices import as_real_gpu
from support.graphs import noise, parse, relative_error, run

NETWORK = """(float[N,16,H,W] x) => (float[N,16,?,?] y) {
    [first] a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)
    [second] b = Conv<pads=[1,1,1,1], group=16>(a, v)
    [sum] y = Add(a, b)
}"""
SHAPE = 2, 16, 9, 12


def written(folder, form, text=NETWORK):
    paths = [folder / f"{name}.onnx" for name in ("floats", "quantized", "optimized")]
    onnx.save(parse(text, 19, 9, w=(16, 16, 3, 3), v=(16, 1, 3, 3)), paths[0])
    with contextlib.redirect_stdout(None):
        quantize(*paths[:2], [{"x": noise(*SHAPE)}], form)
    optimize(paths[1], strict=True).save(paths[2])
    return paths[1:]


def convolutions(rows):
    return [row for row in rows if base_name(row["op_type"]) == "CkQuantizedConv"]


@pytest.mark.parametrize("form", ["qdq", "qoperator", "fp8", "dynamic"])
def test_a_session_and_the_tuner_know_each_layers_sizes(form, tmp_path):
    _, optimized = written(tmp_path, form)

    def expected(shapes):
        found = expected_workloads(load_model(optimized), shapes)
        return [each for each in found if isinstance(each.problem, QuantizedConvProblem)]

    assert [each.batch for each in expected(None)] == [DYNAMIC] * 2
    sizes = [(2, (9, 12)), (2, (5, 6))]
    assert [(each.batch, each.image) for each in expected({"x": SHAPE})] == sizes
    model = load_model(optimized)
    nodes = list(model.graph)
    runs, not_run = workloads_of(model, {"x": noise(*SHAPE)})
    assert [(each.batch, each.image) for each in runs] == sizes and not_run == 0
    assert [each.problem for each in runs] == [each.problem for each in expected(None)]
    assert list(model.graph) == nodes


@pytest.mark.parametrize("form", ["qdq", "qoperator", "fp8"])
def test_bench_sets_each_layer_beside_the_nodes_that_it_replaces(form, ckconv, tmp_path):
    original, _ = written(tmp_path, form)
    quickly = "--device=cpu", "--threads=1", "--seconds=0", "--shape=x=2x16x32x32", "--json"
    status, out, errors = ckconv("bench", original, *quickly)
    assert status == 0, errors
    rows = convolutions(json.loads(out)["layers"])
    assert [row["name"].removesuffix("_quant") for row in rows] == ["first", "second"]
    assert all(row["stock_ms"] > 0 and row["ckconv_ms"] > 0 for row in rows)


@pytest.mark.parametrize("form", ["qdq", pytest.param("fp8", marks=pytest.mark.full)])
def test_each_layer_runs_alone_on_bound_tensors(form, device, tmp_path):
    _, optimized = written(tmp_path, form)
    chosen = resolve_device(device)
    opener = bench.our_opener(optimized, chosen, {"x": SHAPE})
    to_device = partial(device_value, device=chosen)
    side = Side(load_model(optimized), opener, to_device, {"x": noise(*SHAPE)}, 1)
    *layers, _ = time_layers(None, side)
    assert len(convolutions(map(vars, layers))) == 2 and all(x.ckconv_ms > 0 for x in layers)


def test_the_cpu_opens_an_fp8_layer_whose_result_is_also_an_output(tmp_path):
    original, optimized = written(tmp_path, "fp8", NETWORK.replace("y)", "y, float[N,16,?,?] a)"))
    feeds = {"x": noise(*SHAPE)}
    ours, theirs = session(optimized, "cpu").run(None, feeds), run(original, feeds)
    assert len(ours) == 2 and max(map(relative_error, ours, theirs)) < 1e-2


def test_inspect_shows_the_epilogues_of_an_optimized_model(ckconv, tmp_path):
    status, out, _ = ckconv("inspect", written(tmp_path, "qdq")[1], "--json")
    first, second = (fields := json.loads(out))["convolutions"]
    assert status == 0 and first["fused"] == ["quantize_uint8"] and "add" in second["fused"]
    assert len(fields["host_copies"]) == 2


@pytest.mark.parametrize("form", ["qdq", pytest.param("fp8", marks=pytest.mark.full)])
@pytest.mark.parametrize("gpu", [pytest.param("sim", marks=pytest.mark.full), "cuda", "hip"])
def test_it_is_tuned_and_a_build_takes_the_winners(gpu, form, tmp_path):
    name, variables = as_real_gpu(gpu, tmp_path)
    original, optimized = written(tmp_path, form)

    def command_line(*arguments):
        command = [sys.executable, "-m", "ckconv_ort", *arguments, "--shape=x=2x16x9x12", "--json"]
        ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return json.loads(ended.stdout)

    layers = command_line("tune", optimized, "--device", name, "--configs=1")["layers"]
    assert len(layers) == 2 and all(each["winner"] and not each["faults"] for each in layers)
    entries = database.read(tmp_path / "tuning.json")
    problems = (each.problem for each in expected_workloads(load_model(optimized), None))
    keys = {signature(each) for each in problems if isinstance(each, QuantizedConvProblem)}
    assert {entry.problem for entry in entries} == keys
    built = command_line("build", optimized, "--device", name, "-o", tmp_path / "pack")
    assert built["tuned_for"] == entries[0].gpu
    assert command_line("verify", original, optimized, "--device", name)["passed"]
