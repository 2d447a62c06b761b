"""Choosing nodes by name, the strict mode, each pass alone, and the manual's examples."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ckconv_ort as ck
from ckconv_ort import passes
from models import resnet
from support.graphs import noise, parse, relative_error, run

MANUAL = Path(__file__).parents[3] / "docs/guides/scripting.md"
FEED = {"x": noise(2, 4, 5), "flag": np.array(True)}
EVERY = {"first", "fused", "block/conv", "inside"}


def network():
    text = """(float[2,4,5] x, bool flag) => (float[2,4,5] y) {
        ["pad"] p = Pad(x, pads)  ["scale"] m = Mul(wide, g)  ["first"] a = Conv(p, m)
        ["relu"] r = Relu(a)  fused = com.microsoft.FusedConv <activation = "Relu"> (r, w)
        ["block"] b = local.Block(fused, w)
        ["choice"] y = If (flag) <else_branch = no () => (float[2,4,5] e) { e = Neg(b) },
            then_branch = yes () => (float[2,4,5] inside) { inside = Conv(b, w) }> }"""
    function = """<domain: "local", opset_import: ["": 17]>
        Block (x, w) => (y) { ["conv"] y = Conv(x, w) }"""
    pads = np.int64([0, 0, 1, 0, 0, 1])
    return parse(text, functions=function, w=(4, 4, 1), wide=(4, 4, 3), g=(4, 1, 1), pads=pads)


def chosen(**keywords):
    result = ck.optimize(network(), strict=True, **keywords)
    (expected,) = run(network(), FEED)
    assert relative_error(*run(result.model, FEED), expected) < 2e-5
    return result


@pytest.mark.parametrize(
    ("keywords", "replaced"),
    [
        ({}, EVERY),
        ({"exclude": []}, EVERY),
        ({"include": []}, set()),
        ({"include": ["fused"]}, {"fused"}),
        ({"include": iter(["block", "choice"])}, {"block/conv", "inside"}),
        ({"exclude": {"fused", "block/conv"}}, {"first", "inside"}),
        ({"exclude": ["block", "choice"]}, {"first", "fused"}),
        ({"include": ["first", "inside"], "exclude": ["inside"]}, {"first"}),
    ],
)
def test_which_convolutions_are_replaced(keywords, replaced):
    fates = chosen(**keywords).report.convolutions
    assert {fate.name for fate in fates if fate.replaced} == replaced
    assert {fate.name for fate in fates if fate.reason == "excluded"} == EVERY - replaced


def test_an_included_convolution_takes_the_nodes_around_it():
    result = chosen(include=["first"])
    assert result.report.convolutions[0].fused == ("Relu",)
    assert not {"pad", "scale", "relu"} & {node.name for node in result.model.graph.node}


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("pad", {"Pad"}),
        ("scale", {"Mul"}),
        ("relu", {"Relu"}),
        ("fused", {"FusedConv"}),
        ("first", {"Pad", "Mul", "Conv"}),
    ],
)
def test_an_excluded_node_stays(name, kept):
    assert kept <= {node.op_type for node in chosen(exclude=[name]).model.graph.node}


@pytest.mark.parametrize("keyword", ["include", "exclude"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["first", "frist", "zzz"], "no node is named 'frist' or 'zzz'; the closest is 'first'"),
        ("first", "takes a list of node names, not 'first'"),
        ([3], "takes a list of node names"),
    ],
)
def test_bad_names(keyword, names, message):
    with pytest.raises(ck.CkConvError, match=f"{keyword}:? {message}"):
        ck.optimize(network(), **{keyword: names})


def test_strict_lists_each_convolution_left():
    text = """(float[1,1,8] x) => (float[1,1,2] y) {
        good = Conv(x, w)  d = local.Unknown(w)  unknown = Conv(good, d)
        ["odd"] y = Conv <auto_pad = "SAME_UPPER", strides = [4]> (unknown, w) }"""
    model = parse(text, w=[[[1]]])
    both = r"^2 convolutions are left .*'unknown': .*weight.*; 'odd': runtimes disagree[^\n]*$"
    with pytest.raises(ck.CkConvError, match=both):
        ck.optimize(model, strict=True)
    with pytest.raises(ck.CkConvError, match=r"^1 convolution is left in strict mode: 'odd'"):
        ck.optimize(model, strict=True, exclude=["unknown"])
    assert ck.optimize(model, strict=True, include=["good"]).report.convolutions[0].replaced


def test_strict_in_a_model_that_is_too_old():
    model = parse("(float[1,1,1] x) => (float[1,1,1] y) { y = Conv(x, w) }", 6, w=[[[1]]])
    with pytest.raises(ck.CkConvError, match="'y': the model's opset is 6"):
        ck.optimize(model, strict=True)


@pytest.mark.parametrize(
    "name", ["InlineConvolutions", "SplitFusedOps", "FoldConstants", "FoldPads", "LowerToCkOps"]
)
def test_a_pass_alone_changes_the_model_once_and_not_its_outputs(name):
    model, alone = ir.from_proto(network()), getattr(passes, name)()
    assert alone(model).modified
    assert not alone(model).modified
    proto = ir.to_proto(passes.AddFallbackFunctions()(model).model)
    onnx.checker.check_model(proto, full_check=True)
    assert relative_error(*run(proto, FEED), *run(network(), FEED)) < 2e-5


@pytest.mark.parametrize(
    ("name", "note"), [("FoldUpsampling", "upsamplings"), ("JoinSlices", "slices")]
)
def test_a_simplification_alone_leaves_standard_ops_and_a_note(name, note):
    text = """(float[2,32,5] x) => (float[2,32,8] y) { u = Resize(x, "", scales)  c = Conv(u, w)
        a, b = Split <axis = 1> (c)  y = Concat <axis = 1> (a, b) }"""
    original, feed = parse(text, w=(32, 32, 3), scales=[1, 1, 2]), {"x": noise(2, 32, 5)}
    model, report = ir.from_proto(original), passes.Report()
    assert not getattr(passes, name)(accepts=lambda node: False)(model).modified
    assert getattr(passes, name)(report)(model).modified
    assert not getattr(passes, name)(report)(model).modified
    assert len(report.notes) == 1 and note in report.notes[0]
    onnx.checker.check_model(proto := ir.to_proto(model), full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    assert relative_error(*run(proto, feed), *run(original, feed)) < 2e-5


def test_the_manual_names_everything_public():
    assert [name for name in passes.__all__ if f"`{name}" not in MANUAL.read_text()] == []


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = resnet.build("tiny", pretrained=False)
    onnx.save(model, "m.onnx")
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(example, {})
    (x,) = model.graph.input
    feed = {x.name: noise(1, *(size.dim_value for size in x.type.tensor_type.shape.dim[1:]))}
    for path, left in (("chosen.onnx", 1), ("scripted.onnx", 1), ("prepared.onnx", None)):
        if left is not None:
            assert [node.op_type for node in onnx.load(path).graph.node].count("Conv") == left
        assert relative_error(*run(path, feed), *run(model, feed)) < 1e-4
