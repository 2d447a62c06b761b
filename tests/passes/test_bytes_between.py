"""The ops on uint8 that a quantized model has between its convolutions."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import ckconv_ort
from ckconv_ort.ops import DOMAIN
from models.quantized import quantize
from support.graphs import noise, op_types, parse, relative_error, rewritten, run

_LISTS = {"one": [1], "two": [2], "six": [6], "halves": [3, 5], "pads": [0, 0, 1, 2, 0, 0, 2, 1]}
_LISTS |= {"sizes": [2, 8, 9, 5], "groups": [2, 2, 4, 6, 4], "whole": [2, 8, 6, 4]}
CONSTANTS = {name: np.int64(values) for name, values in _LISTS.items()}
CONSTANTS |= {"scales": [1, 1, 2, 2], "w": np.ones((8, 1, 1, 1), np.float32)}
CONSTANTS |= {"s0": 0.047, "s1": 0.021, "s2": 0.033}
CONSTANTS |= {f"z{index}": np.array(zero, np.uint8) for index, zero in enumerate((100, 7, 121))}
FEED = {"x": np.random.default_rng(0).integers(0, 256, (2, 8, 6, 4)).astype(np.float32)}


def build(body, image="6,4", opset=17):
    """`body` leads from q, the bytes of a convolution's result, to y."""
    text = f"""(float[2,8,{image}] x) => (uint8[?,?,?,?] y) {{
        c = Conv <group = 8> (x, w)  q = Cast <to = 2> (c)  {body} }}"""
    return parse(text, opset, **CONSTANTS)


def unit(node):
    return f"a = DequantizeLinear(q, s0, z0)  r = {node}  y = QuantizeLinear(r, s2, z2)"


POOL = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"
# The nodes, and the one of ours that does their work.
MOVES = {
    "max-pool": (f"y = MaxPool <{POOL}, strides = [2, 2]> (q)", "CkQuantizedMaxPool"),
    "ceil-mode": (
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (q)",
        "CkQuantizedMaxPool",
    ),
    "dilated": (
        "y = MaxPool <kernel_shape = [2, 2], dilations = [2, 1]> (q)",
        "CkQuantizedMaxPool",
    ),
    "slice": ("y = Slice(q, two, six, one)", "CkSlice"),
    "split": ("a, b = Split <axis = 1> (q, halves)  y = Concat <axis = 1> (b, q, a)", "CkConcat"),
    "pad": ("y = Pad(q, pads, z0)", "CkPad"),
    "reflect": ('y = Pad <mode = "reflect"> (q, pads)', "CkPad"),
    "resize": ('y = Resize(q, "", scales)', "CkResize"),
    "resize-to": ('y = Resize(q, "", "", sizes)', "CkResizeTo"),
    "depth-to-space": ("y = DepthToSpace <blocksize = 2> (q)", "CkTranspose"),
    "shuffle": (
        "g = Reshape(q, groups)  t = Transpose <perm = [0, 2, 1, 3, 4]> (g)  y = Reshape(t, whole)",
        "CkTranspose",
    ),
}
SECOND = "b = DequantizeLinear(q, s1, z1)"
UNITS = {
    "concat": (f"{SECOND}  {unit('Concat <axis = 1> (a, b)')}", "CkQuantizedConcat"),
    "concat-three": (f"{SECOND}  {unit('Concat <axis = -1> (a, b, a)')}", "CkQuantizedConcat"),
    "average": (unit(f"AveragePool <{POOL}> (a)"), "CkQuantizedAveragePool"),
    "with-pads": (
        unit(f"AveragePool <{POOL}, count_include_pad = 1> (a)"),
        "CkQuantizedAveragePool",
    ),
    "average-ceil-mode": (
        unit("AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (a)"),
        "CkQuantizedAveragePool",
    ),
    "global-average": (unit("GlobalAveragePool(a)"), "CkQuantizedGlobalAveragePool"),
}


@pytest.mark.parametrize("name", MOVES | UNITS)
def test_they_are_taken_and_stay_in_uint8(name, device):
    body, op_type = (MOVES | UNITS)[name]
    optimized = rewritten(model := build(body)).model
    assert op_type in op_types(optimized)
    ours = [node for node in optimized.graph.node if node.domain == DOMAIN]
    assert {*op_types(optimized)} & {node.op_type for node in model.graph.node} == set()
    for node in ours[op_types(optimized).index("CkElementwise") :]:
        assert onnx.helper.get_node_attr_value(node, "dtype") == onnx.TensorProto.UINT8
    (expected,) = run(model, FEED)
    for (y,) in (run(optimized, FEED), ckconv_ort.session(optimized, device).run(None, FEED)):
        np.testing.assert_allclose(y.astype(int), expected, atol=name in UNITS, rtol=0)


@pytest.mark.parametrize(
    "body",
    [
        unit("AveragePool <kernel_shape = [2, 2], dilations = [2, 1]> (a)"),
        unit("Concat <axis = 1> (a, c)"),
        "a = DequantizeLinear(q, s0, z0)  r = GlobalAveragePool(a)  p = QuantizeLinear(r, s2, z2)"
        "  d = DequantizeLinear(p, s2, z2)  m = Mul(r, d)  y = QuantizeLinear(m, s0, z0)",
    ],
    ids=["dilated", "a-float-input", "a-second-reader"],
)
def test_other_forms_are_not_taken_as_one(body):
    optimized = rewritten(build(body, opset=19)).model
    assert not {op_type for _, op_type in UNITS.values()} & {*op_types(optimized)}


@pytest.mark.parametrize(
    ("body", "op_type"),
    [
        ("y = Slice(q, one, w_size, two)", "CkSliceBy"),
        ("p = Mul(pads, w_size)  y = Pad(q, p, z0)", "CkPadBy"),
        ("y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (q)", "CkQuantizedMaxPool"),
        (
            unit("AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (a)"),
            "CkQuantizedAveragePool",
        ),
    ],
    ids=["slice", "pad", "max-pool", "average"],
)
def test_sizes_that_only_a_run_knows(body, op_type, device):
    model = build(f"w_size = Shape <start = 3> (x)  {body}", image="H,W")
    optimized = rewritten(model).model
    assert op_type in op_types(optimized)
    session = ckconv_ort.session(optimized, device)
    for x in (FEED["x"], FEED["x"][:, :, :5, :2]):  # The second is narrower than the windows.
        (y,), (expected,) = session.run(None, {"x": x}), run(model, {"x": x})
        np.testing.assert_allclose(y.astype(int), expected, atol="Average" in op_type, rtol=0)


def test_an_interpolating_resize_of_bytes_stays():
    result = rewritten(build('y = Resize <mode = "linear"> (q, "", scales)'))
    assert "Resize" in op_types(result.model)


NETWORK = f"""(float[N,8,12,8] x) => (float[N,8,1,1] y) {{
    c = Conv(x, k)  m = MaxPool <{POOL}, strides = [2, 2]> (c)  d = Conv(m, k)
    a, b = Split <axis = 1> (d, halves)  e = Conv(b, narrow)  j = Concat <axis = 1> (a, e)
    f = Conv(j, k)  u = Resize(f, "", scales)  g = Conv(u, k)  p = AveragePool <{POOL}> (g)
    h = Conv(p, k)  r = Pad <mode = "reflect"> (h, pads)  i = Conv(r, k)
    t = GlobalAveragePool(i)  y = Conv(t, k) }}"""


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_the_cpu_runs_the_runtimes_8_bit_kernels_with_no_transpose_left(form, tmp_path):
    model = parse(NETWORK, k=noise(8, 8, 1, 1) / 3, narrow=(5, 5, 1, 1), **CONSTANTS)
    onnx.save(model, tmp_path / "float.onnx")
    feed, path = {"x": noise(2, 8, 12, 8)}, tmp_path / "quantized.onnx"
    quantize(tmp_path / "float.onnx", path, [feed], form)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    session = ckconv_ort.session(rewritten(onnx.load(path)).model, "cpu", options, optimize=False)
    assert relative_error(session.run(None, feed)[0], run(onnx.load(path), feed)[0]) < 0.02
    running = Counter(op_types(onnx.load(tmp_path / "run.onnx")))
    kernels = "NhwcMaxPool", "QLinearConcat", "QLinearAveragePool", "QLinearGlobalAveragePool"
    for op_type in (*kernels, "CkResize", "CkPad", "QuantizeLinear", "DequantizeLinear"):
        assert running[op_type] == 1, (op_type, running)
    assert (running["QLinearConv"], running["Transpose"]) == (8, 0), running
