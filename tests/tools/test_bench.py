"""`ckconv bench`: what it reports, whatever the times are."""

import json
from functools import partial

import numpy as np
import onnx
import pytest

from ckconv_ort.model.loading import load_model
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.copies import device_value
from ckconv_ort.runtime.sessions import open_stock
from ckconv_ort.tools import bench
from ckconv_ort.tools.bench.layers import Side, time_layers
from support.graphs import noise, parse
from support.networks import write_tiny

QUICKLY = ("--device", "cpu", "--threads", 1, "--seconds", 0)


@pytest.fixture
def whole_times(monkeypatch):
    times = {"stock": 2.0, "ckconv": 1.0}
    monkeypatch.setattr(bench, "time_alternately", lambda runs, seconds: times)
    return times


def test_each_layer_stands_beside_the_stock_runtime(ckconv, tmp_path):
    original, optimized = write_tiny(tmp_path)
    np.savez(tmp_path / "in.npz", x=noise(3, 3, 32, 32))
    status, out, _ = ckconv("bench", original, *QUICKLY, "--inputs", tmp_path / "in.npz", "--json")
    result = json.loads(out)
    assert (status, result["shapes"]) == (0, {"x": [3, 3, 32, 32]})
    assert result["speedup"] == result["stock_ms"] / result["ckconv_ms"]
    *layers, _others = result["layers"]
    assert [row["name"] for row in layers] == [n.name for n in onnx.load(optimized).graph.node]
    assert all(row["ckconv_ms"] > 0 for row in layers if "Conv" in row["op_type"])
    assert all(row["stock_ms"] > 0 for row in layers if "Conv" in row["op_type"])
    assert [row["stock_ms"] for row in layers if row["op_type"] == "CkLayout"] == [None]


def test_an_op_that_the_cpu_inlines_has_a_row_too(ckconv, tmp_path):
    text = "(float[1,8,64,64] x) => (float[1,8,64,64] y) { c = Conv(x, w)  y = MatMul(c, c) }"
    onnx.save(parse(text, w=(8, 8, 1, 1)), tmp_path / "m.onnx")
    _, out, _ = ckconv("bench", tmp_path / "m.onnx", *QUICKLY, "--json")
    (row,) = (row for row in json.loads(out)["layers"] if row["op_type"].startswith("CkMatMul"))
    assert row["stock_ms"] > 0 and row["ckconv_ms"] > 0


def test_it_says_when_the_peer_runs_fallback_functions(ckconv, whole_times, tmp_path):
    results = [json.loads(ckconv("bench", m, *QUICKLY, "--json")[1]) for m in write_tiny(tmp_path)]
    assert [(r["stock_runs_fallback"], r["helps"]) for r in results] == [
        (False, True),
        (True, None),
    ]
    assert {row["stock_ms"] for row in results[1]["layers"]} == {None}


@pytest.mark.parametrize(
    ("node", "ckconv_ms", "verdict"),
    [
        ("Conv(x, w)", 1.0, None),
        ("Conv(x, w)", 1.99, "under 1.05x"),
        ("Atan(x)", 1.0, "nothing was replaced"),
    ],
)
def test_it_says_when_rewriting_does_not_help(
    ckconv, whole_times, node, ckconv_ms, verdict, tmp_path
):
    model = parse(f"(float[1,4,9] x) => (float[1,4,9] y) {{ y = {node} }}", w=(4, 4, 1))
    onnx.save(model, tmp_path / "m.onnx")
    whole_times["ckconv"] = ckconv_ms
    status, out, _ = ckconv("bench", tmp_path / "m.onnx", *QUICKLY)
    assert (status, "does not help" in out) == (0, verdict is not None)
    assert (verdict or "2.00x") in out


def test_each_layer_runs_alone_on_bound_tensors(device, tmp_path):
    """The way of timing a GPU, for our nodes there and for the original's on the CPU."""
    original, optimized = write_tiny(tmp_path)
    chosen, feeds = resolve_device(device), {"x": noise(2, 3, 32, 32)}
    open_ours = bench.our_opener(optimized, chosen, {"x": (2, 3, 32, 32)})
    to_host = partial(device_value, device=resolve_device("cpu"))
    stock = Side(load_model(original), open_stock, to_host, feeds, 1)
    ours = Side(load_model(optimized), open_ours, partial(device_value, device=chosen), feeds, 1)
    *layers, others = time_layers(stock, ours)
    assert len(layers) == len(onnx.load(optimized).graph.node)
    assert all(layer.ckconv_ms > 0 for layer in layers)
    assert all(layer.stock_ms > 0 for layer in layers if "Conv" in layer.op_type)
    assert others.ckconv_ms == 0
