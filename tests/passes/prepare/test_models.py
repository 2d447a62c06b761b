"""Whole models: their opset, their type, their batch, and the stated results of rewriting."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ckconv_ort as ck
from support.graphs import noise, norm, parse, rewritten, run

NETWORK = """c = Conv <pads = [1, 1, 1, 1]> (x, w)
    n = BatchNormalization(c, gain, shift, mean, variance)  r = Relu(n)
    p = MaxPool <kernel_shape = [2, 2]> (r)  t = ConvTranspose(p, w)  s = Sigmoid(t)
    m = Mul(s, t)  g = GlobalAveragePool(m)  f = Flatten(g)  y = Gemm(f, dense, shift)"""
WEIGHTS = {"w": noise(4, 4, 3, 3) / 6, "dense": noise(4, 4)} | {
    name: noise(*data) if isinstance(data, tuple) else data for name, data in norm(4).items()
}


def network(opset=17, kind="float", dtype=np.float32):
    weights = {name: data.astype(dtype) for name, data in WEIGHTS.items()}
    text = f"({kind}[2,4,5,5] x) => ({kind}[2,4] y) {{ {NETWORK} }}"
    return parse(text, opset, ir_version=4 if opset < 13 else 8, **weights)


def the_runtime_opens(opset):
    model = parse("(float x) => (float y) { y = Neg(x) }", opset)
    try:
        onnxruntime.InferenceSession(model.SerializeToString())
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        return False
    return True


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_opset(check, opset):
    model = network(opset)
    result = check(model) if the_runtime_opens(opset) else rewritten(model)
    assert [fate.replaced for fate in result.report.convolutions] == [True, True]
    assert result.model.opset_import[0].version == max(opset, 13)


def test_a_batch_of_minus_one(check):
    model = network()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = -1
    check(model, {"x": noise(1, 4, 5, 5)}, {"x": noise(3, 4, 5, 5)})


def test_an_fp16_model(check):
    model = network(kind="float16", dtype=np.float16)
    result = check(model, {"x": noise(2, 4, 5, 5, dtype=np.float16)}, tolerance=1e-2)
    weights = [tensor for tensor in result.model.graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}


def test_unnamed_nodes_go_by_their_output():
    assert [fate.name for fate in ck.optimize(network()).report.convolutions] == ["c", "t"]


def test_an_optimized_file_is_written_again_byte_for_byte(tmp_path):
    ck.optimize(network()).save(tmp_path / "once.onnx")
    again = ck.optimize(tmp_path / "once.onnx", "fp16", strict=True)
    again.save(tmp_path / "twice.onnx")
    assert (tmp_path / "twice.onnx").read_bytes() == (tmp_path / "once.onnx").read_bytes()
    assert "The model is unchanged." in again.report.notes


def scaled(value, gain):
    return f"BatchNormalization <epsilon = 0.0> ({value}, {gain}, zero, zero, one)"


UNIT = {"w": [[[2]]], "zero": [0], "one": [1], "three": [3], "five": [5]}
ONE = "float[1,1,1]"
LISTED = f"{ONE} w, float[1] zero, float[1] one, float[1] three, float[1] five"
CLIPPED = "(float[1,1,3] x) => (float[1,1,3] y) {{ c = Conv(x, w)  {} }}".format
STATED = {
    "a shared weight": (
        parse(
            f"""({ONE} x) => ({ONE} y, {ONE} z) {{ a = Conv(x, w)  y = {scaled("a", "three")}
                b = Conv(x, w)  z = {scaled("b", "five")} }}""",
            **UNIT,
        ),
        {"x": [1]},
        [[6], [10]],
    ),
    "the convolution is an output": (
        parse(
            f"({ONE} x) => ({ONE} y, {ONE} c) {{ c = Conv(x, w)  y = {scaled('c', 'three')} }}",
            **UNIT,
        ),
        {"x": [1]},
        [[6], [2]],
    ),
    "a grouped convolution and a full constant": (
        parse(
            "(float[1,2,2] x) => (float[1,2,2] y) { c = Conv <group = 2> (x, w)  y = Add(c, k) }",
            w=[[[2]], [[3]]],
            k=[[[10, 20], [30, 40]]],
        ),
        {"x": [[1, 2], [3, 4]]},
        [[12, 24, 39, 52]],
    ),
    "one pad for two": (
        parse(
            """(float[1,1,3] x) => (float[1,1,3] y, float[1,1,2] z) {
                p = Pad(x, pads)  y = Conv(p, w)  z = Conv(p, v) }""",
            pads=np.int64([0, 0, 1, 0, 0, 0]),
            w=[[[1, 1]]],
            v=[[[1, 1, 1]]],
        ),
        {"x": [1, 2, 3]},
        [[1, 3, 5], [3, 6]],
    ),
    "a clip with one bound": (
        parse(CLIPPED('y = Clip(c, "", six)'), w=[[[1]]], six=6),
        {"x": [-3, 2, 9]},
        [[-3, 2, 6]],
    ),
    "a clip with attributes": (
        parse(CLIPPED("y = Clip <max = 6.0> (c)"), 10, w=[[[1]]]),
        {"x": [-3, 2, 9]},
        [[-3, 2, 6]],
    ),
    "a clip with a bound computed from a constant": (
        parse(CLIPPED('top = Neg(low)  y = Clip(c, "", top)'), w=[[[1]]], low=-6),
        {"x": [-3, 2, 9]},
        [[-3, 2, 6]],
    ),
    "a clip with a bound computed in the run": (
        parse(
            CLIPPED('m = ReduceMin <keepdims = 0> (x)  top = Mul(m, k)  y = Clip(c, "", top)'),
            w=[[[1]]],
            k=-2,
        ),
        {"x": [-3, 2, 9]},
        [[-3, 2, 6]],
    ),
    "NaN through Relu": (
        parse(CLIPPED("y = Relu(c)"), w=[[[1]]]),
        {"x": [np.nan, -1, 2]},
        [[np.nan, 0, 2]],
    ),
    "an overridden weight": (
        parse(
            f"({ONE} x, {ONE} w) => ({ONE} y) {{ c = Conv(x, w)  y = {scaled('c', 'three')} }}",
            **UNIT,
        ),
        {"x": [1], "w": [7]},
        [[21]],
    ),
}


def assert_values(result, feed, expected):
    feed = {name: np.array(data, np.float32, ndmin=3) for name, data in feed.items()}
    for outputs in (run(result.model, feed), ck.session(result.model, "cpu").run(None, feed)):
        for actual, values in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(actual.ravel(), values)


@pytest.mark.parametrize("case", STATED)
def test_stated_results(case):
    model, feed, expected = STATED[case]
    assert_values(ck.optimize(model, strict=True), feed, expected)


def test_the_listed_weights_of_ir_version_3_are_constants():
    text = f"""({ONE} x, {LISTED}) => ({ONE} y) {{
        v = Mul(w, five)  c = Conv(x, v)  y = {scaled("c", "three")} }}"""
    result = ck.optimize(parse(text, opset=8, ir_version=3, **UNIT))
    assert result.report.convolutions[0].fused == ("BatchNormalization",)
    assert_values(result, {"x": [1]}, [[30]])
