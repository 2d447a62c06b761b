"""What a model cannot do: reach a compiler or a path with its text, or unfold without bound."""

import copy
import os
import shutil

import numpy as np
import onnx
import pytest
from faults.processes import contents
from fuzzing.nodes import seeds
from onnx import helper
from runtime import network
from runtime.nodes import counting

import ckconv_ort as ck
from ckconv_ort import ops
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.model.limits import MOST_NESTING
from ckconv_ort.model.loading import load_model
from ckconv_ort.runtime.model_problems import expected_workloads
from support.devices import require
from support.graphs import noise, parse, run

TEXT = '../"; $(touch marker) */\n#error é'


def with_odd_text(model):
    """Every name, note and symbolic size holds TEXT, and each node has an attribute of it."""
    model = copy.deepcopy(model)
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_param += TEXT
    for named in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        named.name = named.name and named.name + TEXT
        named.doc_string = TEXT
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name and name + TEXT for name in names]
        if node.domain == ops.DOMAIN:
            node.attribute.append(helper.make_attribute(TEXT, TEXT))
    return model


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_names_leave_no_mark_on_what_is_compiled(target):
    """A plan holds all that a kernel's source, its command line and its pack are made from."""

    def plans(model):
        return select(expected_workloads(load_model(model), None), find_target(target))

    optimized = ck.optimize(with_odd_text(network.original())).model
    assert plans(with_odd_text(optimized)) == plans(network.rewritten()) != {}


@pytest.mark.parametrize("text", [TEXT, [TEXT], [TEXT] * 2, [TEXT] * 4, TEXT.encode()])
def test_text_in_an_attribute_never_enters_a_problem(text):
    refusals = 0
    for node in (each for alike in seeds().values() for each in alike[::10]):
        for name in node.attributes:
            try:
                problem = ops.decode(node.op_type, node.attributes | {name: text})
            except ck.CkConvError:
                refusals += 1
            else:
                assert "marker" not in repr(problem)
    assert refusals


def test_the_commands_make_no_file_of_a_name(tmp_path, monkeypatch, ckconv):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    onnx.save(with_odd_text(network.original()), "m.onnx", save_as_external_data=True, location="w")
    before = contents(tmp_path)
    for command in [
        "optimize m.onnx -o out.onnx",
        "inspect out.onnx",
        "verify m.onnx out.onnx --device cpu",
        "bench m.onnx --device cpu --seconds 0",
    ]:
        assert ckconv(*command.split())[0] == 0
    made = {path.name for path in contents(tmp_path).keys() - before.keys()}
    assert made == {"out.onnx", "out.onnx.data"}


def test_a_model_cannot_name_a_pack(tmp_path, monkeypatch):
    """Neither in its metadata, where the runtime can be told to look, nor by lying beside one."""
    require("sim")
    options = network.session("sim").get_session_options()
    pack = shutil.copytree(options.get_session_config_entry("ckconv.pack"), tmp_path / "pack")
    (pack / "manifest.txt").write_text("opening this would fail\n")
    model = copy.deepcopy(network.rewritten())
    config = f'{{"session_options": {{"ckconv.pack": "{pack}"}}}}'
    helper.set_model_props(model, {"ckconv.pack": str(pack), "ort_config": config})
    onnx.save(model, pack / "m.onnx")
    monkeypatch.chdir(pack)
    session, x = ck.session("m.onnx", "sim", shapes=network.SHAPES), network.images(2)
    with counting() as counts:
        network.assert_right(session.run(None, {"x": x})[0], x)
    assert counts["ck_tile"] and "cpu" not in counts
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    with pytest.raises(ck.CkConvError, match="ort_config would replace the options"):
        ck.session("m.onnx", "sim")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../w", "outside the model's folder"),
        ("location", "{outer}/w", "outside the model's folder"),
        ("location", "", "Is a directory"),
        ("location", "w\0", "null byte"),
        ("offset", "-4", "offset"),
        ("offset", str(2**63), "cut off"),
        ("length", "4", "length"),
    ],
)
def test_external_data_stays_inside_its_file_and_folder(key, value, cause, tmp_path):
    (path := tmp_path / "in/m.onnx").parent.mkdir()
    onnx.save(conv(), path, save_as_external_data=True, location="w", size_threshold=0)
    shutil.copy(path.with_name("w"), tmp_path)
    model = onnx.load(path, load_external_data=False)
    (entry,) = (each for each in model.graph.initializer[0].external_data if each.key == key)
    entry.value = value.format(outer=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ck.CkConvError, match=cause):
        ck.optimize(path)


def conv(body="y = Conv(x, w)", functions=""):
    text = f"(float[1,2,3] x, bool go) => (float[1,2,3] y) {{ {body} }}"
    return parse(text, functions=functions, w=(2, 2, 1))


def branches(depth):
    """Built in place, as protobuf refuses to copy a message that is nested too deep."""
    model = conv("y = Identity(x)")
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "go"
        for name in "else_branch", "then_branch":
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.name = output = f"{name}{level}"
            graph.node.add(op_type="Identity", input=["x"], output=[output])
            graph.output.append(helper.make_tensor_value_info(output, 1, [1, 2, 3]))
    graph.node[0].op_type = "Conv"
    graph.node[0].input.append("w")
    return model


def calls(depth, each=1):
    def function(level):
        op = f"local.F{level - 1}" if level else "Conv"
        steps = " ".join(f"v{n + 1} = {op}(v{n}, w)" for n in range(each))
        header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
        return f"{header} F{level} (v0, w) => (v{each}) {{ {steps} }}"

    return conv(f"y = local.F{depth - 1}(x, w)", "\n".join(map(function, range(depth))))


@pytest.mark.parametrize("nested", [branches, calls])
def test_the_limit_on_nesting(nested, tmp_path):
    ck.optimize(nested(MOST_NESTING), strict=True).save(path := tmp_path / "m.onnx")
    feed = {"x": noise(1, 2, 3), "go": np.array(True)}
    (y,) = ck.session(path, "cpu").run(None, feed)
    np.testing.assert_allclose(y, run(conv(), feed)[0], rtol=2e-5)
    for depth in MOST_NESTING + 1, 400:
        path.write_bytes((model := nested(depth)).SerializeToString())
        for source in model, path:
            with pytest.raises(ck.CkConvError, match=f"nests subgraphs.* than {MOST_NESTING} deep"):
                ck.optimize(source)


def test_a_small_file_cannot_unfold_into_a_huge_model(tmp_path):
    sparse = conv()
    values = helper.make_tensor("s", onnx.TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", onnx.TensorProto.INT64, [1], [0])
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**20] * 2))
    (tmp_path / "long.onnx").touch()
    os.truncate(tmp_path / "long.onnx", 2**31)
    for model, cause in [
        (calls(20, each=10), "unfold to over 250,000 nodes"),
        (sparse, "sparse initializers of more than"),
        (tmp_path / "long.onnx", "stays under 2 GB"),
    ]:
        for call in ck.optimize, ck.session:
            with pytest.raises(ck.CkConvError, match=cause):
                call(model)


@pytest.mark.parametrize("size", [2**45, 2**62])
def test_an_input_too_large_to_make_up(size, tmp_path, ckconv):
    onnx.save(parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Relu(x) }}"), tmp_path / "m")
    status, _, errors = ckconv("verify", tmp_path / "m", tmp_path / "m")
    assert status == 2 and "cannot make up data for the input 'x'" in errors


def test_a_damaged_node_is_named(tmp_path):
    (tmp_path / "m.onnx").write_bytes(conv().SerializeToString().replace(b"Conv", b"C\xffnv"))
    untyped, lacking = conv(), calls(1)
    untyped.graph.node[0].attribute.add(name="group")
    lacking.functions[0].node[0].input[1] = "absent"
    for model, cause in [
        (tmp_path / "m.onnx", "is not UTF-8"),
        (untyped, "'group' of .* has no type"),
        (lacking, "F0 reads a value that it lacks"),
    ]:
        with pytest.raises(ck.CkConvError, match=cause):
            ck.optimize(model)
