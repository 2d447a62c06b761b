"""QDQ and QOperator graphs. Scales are powers of two, so that every device gives the same bits."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ckconv_ort as ck
from ckconv_ort.runtime.sessions import open_as_written, open_stock
from support.graphs import noise, op_types, parse, relative_error, rewritten
from support.levels import same_at_every_level

RANDOM = np.random.default_rng(0)
FP8S = {"ocp": ml_dtypes.float8_e4m3fn, "fnuz": ml_dtypes.float8_e4m3fnuz}
X = {"x": np.round(noise(2, 16, 6, 5) * 16) / 16}


def integers(shape, kind=np.int8, spread=60):
    middle = 128 if kind is np.uint8 else 0
    return (RANDOM.integers(-spread, spread, shape) + middle).astype(kind)


def steps(*exponents):
    return np.float32(2.0) ** -np.float32(exponents if len(exponents) > 1 else exponents[0])


def parameters(kind=np.int8, weights=np.int8, **others):
    """For a layer of 16 channels. `a`, `b` and `c` are activations."""
    middle = 128 if kind is np.uint8 else 0
    given = {"sa": steps(5), "sb": steps(4), "sc": steps(3), "sw": steps(*[8, 9] * 8)}
    given |= {f"z{n}": kind(middle + z) for n, z in zip("abc", (-20, 7, -128), strict=True)}
    given |= {"w": integers((16, 16, 3, 3), weights), "zw": integers(16, weights, 1) * 0}
    given |= {"bias": integers(16, np.int32, 3000), "sbias": given["sa"] * given["sw"]}
    return {name: np.asarray(array) for name, array in (given | others).items()}


def qdq(source, name, result=None):
    return (
        f"{source}_q = QuantizeLinear({source}, s{name}, z{name})  "
        f"{result or source + '_d'} = DequantizeLinear({source}_q, s{name}, z{name})  "
    )


FACTORS = qdq("x", "a") + (
    "w_d = DequantizeLinear <axis = 0> (w, sw, zw)  "
    "b_d = DequantizeLinear <axis = 0> (bias, sbias) "
)
CONV = FACTORS + '["conv"] c = Conv <pads = [1, 1, 1, 1]> (x_d, w_d, b_d)  '


def graph(body, given, result="float[N,?,?,?]", opset=19, inputs="float[N,16,6,5] x"):
    used = {name: array for name, array in given.items() if name in re.findall(r"\w+", body)}
    return parse(f"({inputs}) => ({result} y) {{ {body} }}", opset, 10, **used)


def check(model, device="cpu", feed=X, tolerance=0, dtype=None):
    """Against the runtime without its fusions, which follows ONNX to the letter."""
    result = rewritten(model, dtype)
    assert all(fate.replaced for fate in result.report.convolutions), str(result.report)
    (expected,) = open_as_written(model).run(None, feed)
    assert len(np.unique(expected)) > 8
    (actual,) = ck.session(result.model, device).run(None, feed)
    assert relative_error(actual, expected) <= tolerance
    return result


def kernels(result):
    """Those that compute, without their prefix."""
    moves = "CkTranspose", "CkLayout", "CkReshape", "CkFlatten", "Constant"
    return " ".join(op.removeprefix("Ck") for op in op_types(result.model) if op not in moves)


def copies_only_its_ends(result):
    return set(result.report.copies) == {"graph input", "graph output"}


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_a_residual_block_is_one_launch(kind, device):
    body = CONV + qdq("c", "b") + "s = Add(c_d, x_d)  r = Relu(s)  " + qdq("r", "c", "y")
    result = check(graph(body, parameters(kind)), device)
    assert kernels(result) == "QuantizedElementwise QuantizedConv"
    assert result.report.convolutions[0].fused == ("Add", "Relu")
    assert copies_only_its_ends(result)


@pytest.mark.parametrize(
    "weights",
    [
        {"sw": steps(8), "zw": np.int8(0), "sbias": steps(13)},
        {"zw": integers(16, spread=9)},
        {"w": integers((16, 16, 3, 3), np.uint8), "zw": np.full(16, 117, np.uint8)},
        {"w": integers((16, 16, 3, 3), np.uint8), "zw": integers(16, np.uint8, 9)},
    ],
    ids=["one_scale", "zero_points", "unsigned", "unsigned_zero_points"],
)
def test_each_form_of_weights(weights):
    result = check(graph(CONV + qdq("c", "b", "y"), parameters(**weights)))
    assert kernels(result) == "QuantizedElementwise QuantizedConv"


def test_a_trained_model_quantizes_its_weights_in_the_graph_and_has_a_float_bias():
    body = qdq("x", "a") + (
        "q = QuantizeLinear <axis = 0> (v, sw, zw)  d = DequantizeLinear <axis = 0> (q, sw, zw)"
        "c = Conv(x_d, d, shift)  m = Mul(c, gain)  y = LeakyRelu(m)"
    )
    floats = {"v": noise(16, 16, 3, 3) / 8, "shift": noise(16), "gain": noise(16, 1, 1)}
    model = graph(body, parameters(**floats))
    result = check(model, tolerance=2e-5)
    assert kernels(result) == "QuantizedElementwise QuantizedConv"
    assert sum(t.ByteSize() for t in result.model.graph.initializer) < model.ByteSize() / 2


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution_has_its_scales_on_the_second_axis(groups):
    body = qdq("x", "a") + (
        "d = DequantizeLinear <axis = 1> (w, sw, zw)"
        f"c = ConvTranspose <strides = [2, 2], group = {groups}> (x_d, d)  "
    )
    given = parameters(zw=integers(16, spread=9))
    result = check(graph(body + qdq("c", "b", "y"), given))
    assert kernels(result) == "QuantizedElementwise QuantizedConvTranspose"


@pytest.mark.parametrize(
    "product",
    [
        "d = DequantizeLinear <axis = 1> (m, sw, zw)  p = MatMul(f, d)",
        "d = DequantizeLinear <axis = 0> (t, sw, zw)  "
        "p = Gemm <transB = 1, alpha = 0.5> (f, d, b_d)",
    ],
    ids=["MatMul", "Gemm"],
)
def test_a_classifier(product):
    body = CONV + qdq("c", "b") + f"f = Flatten(c_d)  {product}  " + qdq("p", "c", "y")
    given = parameters(m=integers((480, 16), spread=9), t=integers((16, 480)))
    result = check(graph(body, given | {"zc": np.array(0, np.int8)}, "float[N,16]"))
    assert kernels(result) == "QuantizedElementwise QuantizedConv QuantizedGemm"


def test_scales_along_the_summed_axis_give_a_float_product():
    body = qdq("x", "a") + "d = DequantizeLinear <axis = 1> (w, sw, zw)  y = Conv(x_d, d)"
    assert kernels(check(graph(body, parameters()), tolerance=2e-5)).split()[-1] == "Conv"


def test_sums_that_int32_cannot_hold_are_left_to_floats():
    body = qdq("x", "c") + "d = DequantizeLinear(wide, sa)  y = Conv(x_d, d)"
    wide = np.full((2, 70_000, 1, 1), 127, np.int8)
    model = graph(body, parameters(wide=wide), inputs="float[1,70000,3,3] x")
    feed = {
        "x": np.broadcast_to(np.linspace(28, 32, 9, dtype="f").reshape(3, 3), (1, 70_000, 3, 3))
    }
    assert "QuantizedConv" not in kernels(check(model, feed=feed, tolerance=1e-3))


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("move", "kernel"),
    [
        ("m = MaxPool <kernel_shape = [2, 2]> (c_d)", "QuantizedMaxPool"),
        ('m = Resize <mode = "nearest"> (c_d, , twice)', "Resize"),
        ("m, unread = Split <axis = 1, num_outputs = 2> (c_d)", "Slice"),
        ("m = Pad(c_d, pads)", "Pad"),
        ("m = Concat <axis = 1> (c_d, c_d)", "Concat"),
    ],
    ids=lambda each: each if each.isalpha() else "",
)
def test_moves_stay_in_eight_bits(move, kernel, kind):
    body = CONV + qdq("c", "b") + move + "  " + qdq("m", "b", "y")
    given = parameters(kind, twice=np.float32([1, 1, 2, 2]), pads=np.int64([0, 0, 1, 0] * 2))
    result = check(graph(body, given))
    assert kernels(result) == f"QuantizedElementwise QuantizedConv {kernel} QuantizedElementwise"


@pytest.mark.parametrize(("kind", "name"), [(np.int8, "int8"), (np.uint8, "uint8")])
def test_a_qoperator_model_with_inputs_and_outputs_in_eight_bits(kind, name, device):
    body = """["conv"] c = QLinearConv <pads = [1, 1, 1, 1]> (x, sa, za, w, sw, zw, sb, zb, bias)
        p = MaxPool <kernel_shape = [1, 1]> (c)
        y = com.microsoft.QLinearMul(p, sb, zb, x, sa, za, odd, zb)"""
    given = parameters(kind, odd=np.float32(0.0537))
    model = graph(body, given, f"{name}[N,16,6,5]", inputs=f"{name}[N,16,6,5] x")
    result = check(model, device, {"x": integers((2, 16, 6, 5), kind)})
    assert [fate.name for fate in result.report.convolutions] == ["conv"]
    assert copies_only_its_ends(result)


def test_excluded_nodes_keep_their_form():
    conv = "QLinearConv <pads = [1, 1, 1, 1]> ({}, sa, za, w, sw, zw, sa, za, bias)"
    body = f'q = QuantizeLinear(x, sa, za)  ["left"] a = {conv.format("q")}  b = {conv.format("a")}'
    model = graph(body + "  y = DequantizeLinear(b, sa, za)", parameters(np.uint8))
    result = ck.optimize(model, exclude=["left"])
    assert [node.name for node in result.model.graph.node if node.op_type == "QLinearConv"] == [
        "left"
    ]
    ours, stock = ck.session(result.model, "cpu"), open_stock(model)
    np.testing.assert_array_equal(ours.run(None, X), stock.run(None, X))


@pytest.mark.parametrize("zeros", [X, {"x": X["x"] * 0}], ids=["noise", "zeros"])
def test_dynamic_quantization_stays_on_the_device(zeros, device):
    body = """q, s, z = DynamicQuantizeLinear(x)
        i = ConvInteger <pads = [1, 1, 1, 1]> (q, w, z, zw)
        f = Cast <to = 1> (i)  both = Mul(s, sb)  m = Mul(f, both)  y = Add(m, shift)"""
    given = parameters(weights=np.uint8, zw=np.uint8(120), shift=noise(16, 1, 1))
    result = check(graph(body, given), device, zeros, 2e-5)
    assert result.report.convolutions[0].fused == ("Cast", "Mul", "Add")
    assert copies_only_its_ends(result)


@pytest.mark.parametrize("kind", FP8S.values(), ids=FP8S)
def test_fp8(kind, device):
    zeros = dict.fromkeys(("za", "zb", "zc"), np.zeros((), kind)) | {"zw": np.zeros(16, kind)}
    body = CONV + "r = Relu(c)  " + qdq("r", "b") + "c2 = Conv(r_d, w_d)  " + qdq("c2", "c", "y")
    given = parameters(w=integers((16, 16, 3, 3), spread=16).astype(kind), **zeros)
    result = check(graph(body, given), device)
    assert kernels(result) == "QuantizedElementwise QuantizedConv QuantizedConv"


@pytest.mark.parametrize("dtype", [None, "fp16"])
@pytest.mark.parametrize(
    ("attributes", "given"),
    [
        ("axis = 0", {"w": integers((64, 16, 3, 3)), "s": steps(*[8, 9] * 32)}),
        ("", {"w": integers((64, 16, 3, 3), np.uint8), "s": steps(9), "z": np.uint8(120)}),
        (
            "axis = 1, block_size = 6",
            {"w": integers((64, 16, 3, 3), ml_dtypes.int4, 7), "s": noise(64, 3, 3, 3) / 64},
        ),
    ],
    ids=["channels", "zero_point", "blocks_of_int4"],
)
def test_a_weight_alone_is_a_float_convolution_in_a_small_file(attributes, given, dtype, tmp_path):
    source = f"DequantizeLinear <{attributes}>".replace(" <>", "") + f"({', '.join(given)})"
    body = f"d = {source}  c = Conv(x, d)  m = Mul(c, gain)  y = Relu(m)"
    given = {name: np.asarray(a) for name, a in given.items()} | {"gain": noise(64, 1, 1)}
    model = graph(body, given, opset=21)
    result = check(model, tolerance=2e-3 if dtype else 2e-5, dtype=dtype)
    assert result.report.convolutions[0].fused == (() if dtype else ("Mul", "Relu"))
    floats = 4 * given["w"].size
    assert result.model.graph.ByteSize() < floats * (0.55 if "block" in attributes else 0.35)
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(opened := tmp_path / "opened.onnx")
    ck.session(result.model, "cpu", options)
    assert {node.domain for node in onnx.load(opened).graph.node} == {"ai.ckconv"}


def test_a_model_in_fp16_keeps_its_types():
    body = FACTORS.split("b_d")[0] + "c = Conv(x_d, w_d)  " + qdq("c", "b", "y")
    given = {n: a.astype(np.float16) if n[0] == "s" else a for n, a in parameters().items()}
    model = graph(body, given, "float16[N,?,?,?]", inputs="float16[N,16,6,5] x")
    result = check(model, feed={"x": X["x"].astype(np.float16)}, tolerance=1e-2)
    assert kernels(result) == "QuantizedElementwise QuantizedConv"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sw": steps(8, 9), "zw": np.int8([0, 0])}, "2 scales for an axis of 16"),
        ({"zw": np.int8([0, 0])}, "2 zero points for 16 scales"),
    ],
)
def test_parameters_that_do_not_fit_are_named(given, message):
    body = qdq("x", "a") + "d = DequantizeLinear <axis = 0> (w, sw, zw)  y = Conv(x_d, d)"
    with pytest.raises(ck.CkConvError, match=message):
        ck.optimize(graph(body, parameters(**given)))


def test_fp8_may_leave_a_model_whose_opset_cannot_transpose_it():
    zeros = {"za": np.zeros((), FP8S["ocp"]), "zw": np.zeros(16, FP8S["ocp"])}
    body = CONV + "q = QuantizeLinear(c, sb, za)  y = Cast <to = 1> (q)"
    check(
        graph(body, parameters(w=integers((16, 16, 3, 3), spread=16).astype(FP8S["ocp"]), **zeros))
    )


def test_a_qlinear_conv_with_one_scale_and_a_zero_point_for_each_channel():
    body = "q = QuantizeLinear(x, sa, za)  c = QLinearConv(q, sa, za, w, sw, zw, sb, zb)  "
    model = graph(body + "y = DequantizeLinear(c, sb, zb)", parameters(np.uint8, sw=steps(8)))
    assert kernels(check(model)) == "QuantizedElementwise QuantizedConv"


@pytest.mark.parametrize(
    ("move", "shape", "axis"),
    [("Transpose(d)", (16, 480), 0), ("Reshape(d, sizes)", (4, 120, 16), -1)],
    ids=["Transpose", "Reshape"],
)
def test_a_weight_that_is_moved_once_dequantized_is_multiplied_in_eight_bits(move, shape, axis):
    body = CONV + qdq("c", "b") + f"d = DequantizeLinear <axis = {axis}> (m, sw, zw)  t = {move}"
    given = parameters(m=integers(shape, spread=9), sizes=np.int64([480, 16]))
    result = check(graph(body + "  f = Flatten(c_d)  y = MatMul(f, t)", given, "float[N,16]"))
    assert kernels(result) == "QuantizedElementwise QuantizedConv QuantizedGemm"


def test_the_report_counts_the_copy_of_a_table_that_the_runtime_dequantizes_in_each_run():
    body = CONV + "d = DequantizeLinear(table, sa)  g = Gather(d, rows)  y = Mul(c, g)"
    given = parameters(table=integers((20_000, 5)), rows=np.arange(6))
    assert check(graph(body, given)).report.copies["Gather"] == 1


@pytest.mark.parametrize("exclude", [None, ["last"]])
@pytest.mark.parametrize("kind", [np.uint8, FP8S["ocp"]])
def test_branches_read_quantized_and_dequantized_values(kind, exclude):
    body = CONV + 'q = QuantizeLinear(c, sb, zb)  ["last"] d = DequantizeLinear(q, sb, zb)'
    body += """y = If(which) <
        then_branch = one () => (float[N,?,?,?] a) { a = Conv(d, w_d) },
        else_branch = two () => (float[N,?,?,?] b) {
            e = DequantizeLinear(q, sb, zb)  b = Conv(e, w_d) }>"""
    zeros = dict.fromkeys(("za", "zb"), np.zeros((), kind)) | {"zw": np.zeros(16, kind)}
    given = parameters(w=RANDOM.integers(0, 4, (16, 16, 3, 3)).astype(kind), **zeros)
    model = graph(body, given, inputs="float[N,16,6,5] x, bool which")
    feeds = [X | {"which": np.array(which)} for which in (False, True)]
    same_at_every_level(model, *feeds, exclude=exclude)


def test_the_shape_of_dequantized_fp8_in_an_opset_that_has_none_of_fp8():
    zeros = dict.fromkeys(("za", "zb"), np.zeros((), FP8S["ocp"]))
    body = qdq("x", "a") + "c = Conv(x_d, v)  " + qdq("c", "b")
    model = graph(
        body + "s = Shape(c_d)  y = Expand(c_d, s)", parameters(v=noise(4, 16, 1, 1), **zeros)
    )
    check(model, tolerance=2e-5)


# Behind this, neither a type nor a shape is known.
UNKNOWN = "list = SequenceConstruct(c)  u = SequenceAt(list, first)  "


def test_the_input_of_a_conv_integer_need_not_have_the_type_of_its_weight():
    body = CONV + UNKNOWN + "q = QuantizeLinear(u, sa, za)  y = ConvInteger(q, v, za)"
    given = parameters(first=np.int64(0), v=integers((4, 16, 1, 1), np.uint8))
    same_at_every_level(graph(body, given, "int32[N,?,?,?]"), X)


def test_scales_are_not_moved_to_the_summed_axis_of_a_product_that_stays():
    body = CONV + UNKNOWN + qdq("u", "b") + "d = DequantizeLinear <axis = 1> (m, s, z)  "
    weight = {"m": integers((5, 5)), "s": steps(3, 4, 5, 6, 7), "z": np.zeros(5, np.int8)}
    given = parameters(np.uint8, first=np.int64(0), **weight)
    same_at_every_level(graph(body + "t = Transpose(d)  y = MatMul(u_d, t)", given), X)


def test_a_relu_ahead_of_a_quantizer_to_fp8_that_stays_is_kept():
    body = 'c = Conv(x, v)  ["relu"] r = Relu(c)  ["left"] q = QuantizeLinear(r, sb, zb)  '
    given = parameters(v=np.round(noise(16, 16, 1, 1)), zb=np.zeros((), FP8S["ocp"]))
    model = graph(body + "y = DequantizeLinear(q, sb, zb)", given)
    same_at_every_level(model, X, exclude=["relu", "left"])


def test_floats_may_follow_without_the_library():
    body = CONV + qdq("c", "b") + "y = Softmax <axis = 1> (c_d)"
    model = graph(body, parameters(np.uint8))
    (actual,), (expected,) = (open_stock(m).run(None, X) for m in (rewritten(model).model, model))
    assert relative_error(actual, expected) < 2e-5
