"""Whole graphs: the edge of what we take, subgraphs, functions and the report."""

import json

import numpy as np
import onnx
import pytest

from ckconv_ort.passes.optimizer import optimize
from models import resnet
from support.graphs import noise, op_types, parse, rewritten, same_outputs

SIGNATURE = "(float[2,4,5] x) => (float[2,4,5] y)"


def test_one_layout_change_serves_all_readers():
    body = """a = Conv(x, w)  b = Conv(x, w)  s = Atan(a)  t = Atan(a)  u = Asinh(b)
        y = Sum(s, t, u)"""
    result = same_outputs(parse(f"{SIGNATURE} {{ {body} }}", w=(4, 4, 1)))
    assert op_types(result.model).count("CkLayout") == 3


def test_one_pad_feeds_two_convolutions():
    body = "p = Pad(x, pads)  a = Conv(p, w)  b = Conv(p, v)  y = Sub(a, b)"
    pads = np.int64([0, 0, 2, 0, 0, 0])
    result = same_outputs(parse(f"{SIGNATURE} {{ {body} }}", w=(4, 4, 3), v=(4, 4, 3), pads=pads))
    assert op_types(result.model).count("CkConv") == 2


def test_subgraphs_and_what_they_capture():
    text = """(float[2,4,5] x, bool flag) => (float[2,4,5] y) {
        c = Conv(x, w)  r = Relu(c)  t = Tanh(x)
        y = If (flag) <
            then_branch = yes () => (float[2,4,5] a) { i = Conv(t, w)  a = Add(i, r) },
            else_branch = no () => (float[2,4,5] b) { j = Conv(t, w)  b = Mul(j, c) }> }"""
    feeds = [{"x": noise(2, 4, 5), "flag": np.array(flag)} for flag in (True, False)]
    result = same_outputs(parse(text, w=(4, 4, 1)), *feeds)
    assert [fate.replaced for fate in result.report.convolutions] == [True] * 3
    assert [fate.fused for fate in result.report.convolutions] == [(), ("Add",), ("Mul",)]


def test_a_loop_carries_a_value_whose_size_changes():
    text = """(float[2,4,9] x) => (float[2,4,?] y) {
        y = Loop (count, "", x) <body = step (int64 i, bool go, float[2,4,?] s)
            => (bool more, float[2,4,?] t) {
                more = Identity(go)  c = Conv(s, w)  t = Relu(c) }> }"""
    result = same_outputs(parse(text, w=(4, 4, 3), count=np.array(3)))
    assert result.report.convolutions[0].fused == ("Relu",)


def test_only_functions_with_a_convolution_are_inlined():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"""
        {header} Inner <g> (a, b) => (c) {{ c = Conv <group: int = @g> (a, b) }}
        {header} Outer (a, b) => (d) {{ c = local.Inner <g = 2> (a, b)  d = Relu(c) }}
        {header} Plain (a) => (b) {{ b = Tanh(a) }}"""
    body = "a = local.Outer(x, w)  b = local.Plain(a)  y = local.Outer(b, w)"
    result = same_outputs(parse(f"{SIGNATURE} {{ {body} }}", functions=functions, w=(4, 2, 1)))
    assert op_types(result.model) == [
        *("CkLayout", "CkConv", "CkLayout", "Plain", "CkLayout", "CkConv", "CkLayout")
    ]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = com.microsoft.NhwcConv(x, w)", "no kernel for NhwcConv"),
        ("u = local.Unknown(w)  y = Conv(x, u)", "shape of its weight"),
        (
            "a = Cast <to = 11> (x)  b = Cast <to = 11> (w)  c = Conv(a, b)  y = Cast <to = 1> (c)",
            "double",
        ),
    ],
)
def test_a_model_with_nothing_to_replace_stays_whole(body, reason):
    model = parse(f"{SIGNATURE} {{ {body} }}", opset=11, ir_version=6, w=(4, 4, 1))
    result = optimize(model)
    (fate,) = result.report.convolutions
    assert not fate.replaced
    assert reason in fate.reason
    assert fate.reason in str(result.report)
    assert op_types(result.model) == op_types(model)
    assert (result.model.ir_version, result.model.opset_import) == (6, model.opset_import)


def test_an_op_with_no_schema_between_convolutions():
    body = "a = Conv(x, w)  g = com.microsoft.Gelu(a)  c = Conv(g, w)  y = Add(c, g)"
    result = same_outputs(parse(f"{SIGNATURE} {{ {body} }}", w=(4, 4, 1)))
    assert [fate.fused for fate in result.report.convolutions] == [("Gelu",), ("Add",)]


def test_names_and_metadata_survive():
    model = resnet.build("tiny", pretrained=False, dynamic_image=True)
    model.doc_string, model.graph.doc_string, model.producer_name = "model", "graph", "someone"
    model.graph.node[0].doc_string, model.graph.output[0].doc_string = "stem", "scores"
    for owner in (model, model.graph.node[0]):
        owner.metadata_props.add(key="key", value="value")
    result = rewritten(model, "fp16").model
    for field in ("doc_string", "producer_name", "metadata_props", "ir_version"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("name", "doc_string", "input"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    nodes = {node.name: node for node in result.graph.node}
    assert nodes.keys() >= {"conv1", "maxpool", "layer2.0.downsample.0", "flatten", "fc"}
    assert nodes["conv1"].doc_string == "stem"
    assert model.graph.node[0].metadata_props[0] in nodes["conv1"].metadata_props
    declared = {v.name: v.type for v in (*result.graph.value_info, *result.graph.output)}
    assert declared.keys() >= {node.output[0] for node in result.graph.node}
    assert onnx.helper.printable_type(declared[nodes["conv1"].output[0]]) == "FLOAT16, batchx?x?x16"


def test_new_names_avoid_the_models_own():
    body = '["c.CkConv"] n = Exp(x)  c = Conv(x, w)  ["x.to_last"] y = Mod <fmod = 1> (n, c)'
    model = parse(f"{SIGNATURE} {{ {body} }}", w=(4, 4, 1))
    model.graph.node[0].output[0] = model.graph.node[2].input[0] = "c.ck_weight"
    result = same_outputs(model)
    assert len({node.name for node in result.model.graph.node}) == 5
    assert result.report.convolutions[0].name == "c"


def test_the_long_name_of_the_standard_domain():
    model = parse(f"{SIGNATURE} {{ c = Conv(x, w)  y = Tanh(c) }}", w=(4, 4, 1))
    model.opset_import[0].domain = "ai.onnx"
    assert same_outputs(model).report.convolutions[0].replaced


def test_nodes_out_of_order():
    model = parse(f"{SIGNATURE} {{ y = Relu(c)  c = Conv(x, w) }}", w=(4, 4, 1))
    assert same_outputs(model).report.convolutions[0].fused == ("Relu",)


def test_the_report_as_json():
    body = '["a"] c = Conv(x, w)  r = Relu(c)  ["b"] y = com.microsoft.NhwcConv(r, w)'
    result = optimize(parse(f"{SIGNATURE} {{ {body} }}", opset=12, w=(4, 4, 1)))
    report = json.loads(json.dumps(result.report.to_dict()))
    assert report["convolutions"][0] == {
        "name": "a",
        "op_type": "Conv",
        "replaced": True,
        "fused": ["Relu"],
        "reason": None,
    }
    assert report["notes"] == ["Raised the opset from 12 to 13."]
    assert str(result.report).startswith("Replaced 1 of 2 convolutions.")
    again = optimize(result.model, "fp16")
    assert again.model == result.model
    assert "already optimized, in fp32" in str(again.report)
