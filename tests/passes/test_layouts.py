"""Which layout each tensor gets, and what our nodes say of it."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from ckconv_ort import passes
from support.graphs import noise, op_types, parse, run

INTEGERS = {"zero": np.int64([0]), "one": np.int64([1]), "last": np.int64([-1])}


def notes(node):
    return {entry.key: entry.value for entry in node.metadata_props}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Slice(c, zero, one, one)  y = Atan(s)", "CkSlice CkReshape Atan"),
        ("s = Slice(c, zero, one, last)  y = Atan(s)", "CkSlice CkLayout Atan"),
        ("s = Concat <axis = 1> (c, c)  y = Atan(s)", "CkLayout CkConcat Atan"),
        (
            "a = Atan(x)  b = Asinh(x)  s = Concat <axis = 2> (a, b, c)  y = Atan(s)",
            "Atan Asinh CkLayout CkConcat Atan",
        ),
        # A value that has to be converted anyway costs nothing more.
        (
            "a = Atan(c)  s = Slice(c, zero, one, last)  b = Atan(s)  y = Add(a, b)",
            "CkLayout Atan CkSlice Atan Add",
        ),
    ],
)
def test_the_fewest_bytes_change_layout(after_conv, body, expected):
    # A dynamic image counts as large, so that the nodes are worth their copies.
    image = "6,4" if "CkReshape" in expected else "H,W"
    ops = op_types(after_conv(body, image=image, **INTEGERS).model)
    assert sorted(ops) == sorted(["CkLayout", "CkConv", *expected.split()])


@pytest.mark.parametrize("window", ["", "<start = 1, end = -1>", "<start = 3, end = 1>"])
def test_a_shape_reads_our_tensor(check, window):
    text = f"""(float[N,2,H,W] x) => (float[N,3,H,W] y, int64[?] s) {{
        c = Conv(x, w)  s = Shape {window} (c)  y = Conv(c, v) }}"""
    result = check(parse(text, w=(5, 2, 1, 1), v=(3, 5, 1, 1)), {"x": noise(1, 2, 3, 4)})
    assert op_types(result.model).count("CkLayout") == 2


def test_a_cast_like_needs_no_data(after_conv):
    result = after_conv("s = Shape <end = 1> (x)  t = Tanh(c)  f = CastLike(s, c)  y = Mul(t, f)")
    assert result.report.convolutions[0].fused == ("Tanh",)
    assert op_types(result.model).count("CkLayout") == 2


def test_each_node_names_the_value_that_it_holds(after_conv):
    body = """r = Relu(c)  p = MaxPool <kernel_shape = [2, 2]> (r)  s = Atan(p)
        t = Transpose <perm = [0, 2, 3, 1]> (p)  m = MatMul(t, fc)
        u = Transpose <perm = [0, 3, 1, 2]> (m)  y = Concat <axis = 1> (s, u)"""
    model, feed = after_conv(body, fc=(8, 8)).model, {"x": noise(2, 8, 6, 4)}
    original = parse(
        f"(float[N,8,6,4] x) => (float[?,?,?,?] y) {{ c = Conv(x, w)  {body} }}",
        w=noise(8, 8, 1, 1) / 2,
        fc=(8, 8),
    )
    ours = [node for node in model.graph.node if node.domain]
    for graph, names in [
        (model.graph, [node.output[0] for node in ours]),
        (original.graph, [notes(node)["ckconv.source"] for node in ours]),
    ]:
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    expected = dict(zip((v.name for v in original.graph.output), run(original, feed), strict=True))
    for node, actual in zip(ours, run(model, feed), strict=True):
        if notes(node)["ckconv.layout"] == "channels_last":
            actual = np.moveaxis(actual, -1, 1)
        np.testing.assert_allclose(actual, expected[notes(node)["ckconv.source"]], atol=1e-5)


def test_an_excluded_node_is_neither_replaced_nor_fused():
    text = """(float[1,2,3] x) => (float[1,2,3] y) {
        c = Conv(x, w)  ["out"] r = Relu(c)  t = Tanh(r)  y = Conv(t, w) }"""
    model, report = ir.from_proto(parse(text, w=(2, 2, 1))), passes.Report()
    passes.LowerToCkOps(report=report, accepts=lambda node: node.name != "out")(model)
    assert [node.op_type for node in model.graph if not node.domain] == ["Relu"]
    assert [(fate.name, fate.reason) for fate in report.others if not fate.replaced] == [
        ("out", "excluded")
    ]
