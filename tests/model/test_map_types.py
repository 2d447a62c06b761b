"""Models with maps, as a classifier that ends in ZipMap has."""

import onnx
import pytest

import ckconv_ort as ck
from ckconv_ort.model.loading import load_model
from ckconv_ort.model.saving import to_proto
from ckconv_ort.runtime.model_problems import expected_workloads
from support.graphs import noise, parse, run

SCORES = "seq(map(int64, float[]))"
ZIP = "ai.onnx.ml.ZipMap <classlabels_int64s = [3, 5, 7, 9]> (f)"
ENDINGS = {
    "output": ("", f"y = {ZIP}", {}),
    "input": (
        ", map(int64, float[]) extra",
        f"""v = ai.onnx.ml.DictVectorizer <int64_vocabulary = [0, 1, 2, 3]> (extra)
            g = Add(f, v)  y = {ZIP.replace("(f)", "(g)")}""",
        {"extra": {1: 2.0, 3: 4.0}},
    ),
}


def classifier(ending):
    inputs, nodes, _ = ENDINGS[ending]
    text = f"""(float[n,8,3,3] x{inputs}) => ({SCORES} y) {{
        c = Conv(x, w)  f = Flatten(c)  {nodes} }}"""
    model = parse(text, w=(4, 8, 3, 3))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_is_optimized_saved_and_run_with_its_types(ending, tmp_path, caplog):
    original, feed = classifier(ending), {"x": noise(2, 8, 3, 3)} | ENDINGS[ending][2]
    result = ck.optimize(original, strict=True)
    result.save(path := tmp_path / "out.onnx")
    assert (saved := onnx.load(path)) == result.model
    assert (saved.graph.input, saved.graph.output) == (original.graph.input, original.graph.output)
    (actual,), (expected,) = ck.session(path, "cpu").run(None, feed), run(original, feed)
    assert actual == [pytest.approx(scores, rel=1e-4) for scores in expected]
    assert {each.batch for each in expected_workloads(load_model(path), {"x": (2, 8, 3, 3)})} == {2}
    assert caplog.messages == []


@pytest.mark.parametrize("command", ["verify m.onnx out.onnx", "bench m.onnx --seconds 0"])
def test_the_commands_take_it(ckconv, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier("output"), "m.onnx")
    assert (
        ckconv("optimize", "m.onnx", "-o", "out.onnx")[0] == ckconv("inspect", "out.onnx")[0] == 0
    )
    assert ckconv(*command.split(), "--device", "cpu")[::2] == (0, "")


def test_a_map_in_a_branch_or_an_attribute_stays_whole():
    text = f"""(float[1,4] f, bool flag) => ({SCORES} y) {{
        y = If (flag) <then_branch = yes () => ({SCORES} a) {{ a = {ZIP} }},
            else_branch = no () => ({SCORES} b) {{ b = {ZIP} }}> }}"""
    graph = (original := parse(text)).graph
    graph.node.append(onnx.helper.make_node("Optional", [], ["none"], type=graph.output[0].type))
    saved = to_proto(load_model(original)).graph
    assert [node.attribute for node in saved.node] == [node.attribute for node in graph.node]
