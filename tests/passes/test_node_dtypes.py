"""Types for single nodes: who gets them, and what is stored between them."""

import itertools

import numpy as np
import onnx
import pytest
from runtime.nodes import counting

import ckconv_ort as ck
from ckconv_ort.model import load_model
from ckconv_ort.ops import DOMAIN, DType
from ckconv_ort.runtime.model_problems import our_nodes, problem_of
from support.graphs import noise, op_types, parse, relative_error, run

X = {"x": noise(1, 8, 4, 4)}
PRODUCTS = ("CkConv", "CkGemm", "CkMatMul", "CkAttention")
CHAIN = """
    ["enc/a"] a = Conv(x, w)  ["enc/relu"] r = Relu(a)
    ["dec/b[0]"] b = Conv(r, w)  ["dec/gate"] g = Sigmoid(b)  ["dec/mul"] m = Mul(b, g)
    y = Conv(m, w)"""


def build(body, stored="float", functions="", **weights):
    kind = np.float16 if stored == "float16" else np.float32
    text = f"({stored}[1,8,4,4] x) => ({stored}[?,?,?,?] y) {{ {body} }}"
    weights = {"w": noise(8, 8, 1, 1) / 3} | weights
    arrays = {name: np.asarray(data, kind) for name, data in weights.items()}
    return parse(text, functions=functions, **arrays)


def mixed(model, dtype, node_dtypes, tolerance=2e-2, x=X["x"]):
    """Right with and without the library, and all on the GPU."""
    result = ck.optimize(model, dtype, node_dtypes=node_dtypes, strict=True)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report.copies.total() == 2
    (expected,) = run(model, {"x": x})
    for (y,) in (run(result.model, {"x": x}), ck.session(result.model, "cpu").run(None, {"x": x})):
        assert relative_error(y, expected) <= tolerance
    return result.model


def product_types(model):
    nodes = (n for n in our_nodes(load_model(model)) if n.op_type.startswith(PRODUCTS))
    return ["tf32" if each.tf32 else each.dtype.name for each in map(problem_of, nodes)]


def stored_types(model):
    ours = (node for node in our_nodes(load_model(model)))
    return {DType(value.dtype or DType.fp32).name for node in ours for value in node.outputs}


@pytest.mark.parametrize(
    ("dtype", "node_dtypes", "expected"),
    [
        ("fp16", {"enc/a": "fp32"}, "fp32 fp16 fp16"),
        ("fp16", {"dec/*": "bf16"}, "fp16 bf16 fp16"),
        (None, {"dec/b[0]": "fp16"}, "fp32 fp16 fp32"),
        ("tf32", {"y": "bf16", "enc/?": "fp32"}, "fp32 tf32 bf16"),
        ("fp16", {"*/*": "tf32"}, "tf32 tf32 fp16"),
        ("fp16", {"*": "fp32", "dec/*": "bf16"}, "fp32 bf16 fp32"),
        ("fp16", {"dec/*": "bf16", "*": "fp32"}, "fp32 fp32 fp32"),
        ("fp16", {"enc/a": "bf16", "*": "fp32"}, "bf16 fp32 fp32"),
        ("fp16", {}, "fp16 fp16 fp16"),
    ],
)
def test_names_and_patterns(dtype, node_dtypes, expected):
    assert product_types(mixed(build(CHAIN), dtype, node_dtypes)) == expected.split()


@pytest.mark.parametrize("stored", ["float", "float16"])
def test_every_pair_of_types_meets_in_a_residual_block(stored):
    body = """[first] a = Conv(x, w)  r = Relu(a)  [second] b = Conv(r, w)  s = Add(b, r)
        n = InstanceNormalization(s, ones, ones)  j = Concat <axis = 2> (n, r)
        [third] y = Conv(j, w)"""
    model, x = (
        build(body, stored, ones=[1] * 8),
        X["x"].astype(np.float16 if stored == "float16" else np.float32),
    )
    for types in itertools.product(("fp32", "fp16", "bf16"), repeat=3):
        named = dict(zip(("first", "second", "third"), types, strict=True))
        assert product_types(mixed(model, None, named, x=x)) == list(types)


@pytest.mark.parametrize(
    ("node_dtypes", "message"),
    [
        ({"dek/*": "fp32"}, r"no node matches 'dek/\*'"),
        ({"enc/A": "fp32"}, "the closest is 'enc/a'"),
        ({"enc/a": "int8"}, "the dtype 'int8' is unknown"),
        ({"enc/a": None}, "takes a mapping"),
        (["enc/a"], "takes a mapping"),
    ],
)
def test_bad_entries(node_dtypes, message):
    with pytest.raises(ck.CkConvError, match=message):
        ck.optimize(build(CHAIN), "fp16", node_dtypes=node_dtypes)


def test_naming_the_products_alone_fuses_as_the_default_does():
    model = build(CHAIN)
    named = dict.fromkeys(("enc/a", "dec/b[0]", "y"), "fp16")
    assert mixed(model, None, named) == ck.optimize(model, "fp16").model


def test_nothing_is_narrowed_between_wide_products():
    body = """a = Conv(x, w)  q = Mul(a, third)  n = InstanceNormalization(q, ones, ones)
        r = Relu(n)  m = InstanceNormalization(r, ones, ones)  s = Add(m, a)  y = Conv(s, w)"""
    model = build(body, ones=[1] * 8, third=1 / 3)
    assert stored_types(mixed(model, "fp16", {"a": "fp32", "y": "fp32"}, 1e-5)) == {"fp32"}


def test_a_value_is_not_narrowed_for_one_reader_if_another_is_wide():
    body = """a = Conv(x, w)  n = InstanceNormalization(a, ones, ones)
        narrow = Conv(n, w)  wide = Conv(n, w)  bit = Mul(narrow, small)  y = Add(wide, bit)"""
    model = build(body, ones=[1] * 8, small=1e-3)
    mixed(model, "fp16", {"a": "fp32", "wide": "fp32"}, 1e-5)


@pytest.mark.parametrize("wide", ["fp32", "bf16"])
def test_what_follows_a_wide_product_keeps_its_range(wide):
    body = """a = Conv(x, huge)  b = Conv(x, huge)  r = Relu(a)  s = Add(r, b)  t = Add(s, r)
        n = InstanceNormalization(t, ones, ones)  y = Conv(n, w)"""
    model = build(body, ones=[1] * 8, huge=noise(8, 8, 1, 1) * 1e5)
    assert product_types(mixed(model, "fp16", {"[ab]": wide})) == [wide, wide, "fp16"]


@pytest.mark.parametrize("named", [{"up": "fp32", "y": "fp32"}, {"y": "bf16"}])
def test_what_a_wide_product_reads_keeps_its_range(named):
    model = build("a = Conv(x, w)  up = Exp(a)  y = Conv(up, w)")
    assert run(model, {"x": X["x"] * 6})[0].max() > 65504
    mixed(model, "fp16", named, x=X["x"] * 6)


def test_a_wide_node_is_not_fused_into_a_narrow_product():
    model = build("a = Conv(x, w)  m = Mul(a, three)  r = Relu(m)  y = Conv(r, w)", three=3)
    assert "CkElementwise" not in op_types(mixed(model, "fp16", {}))
    assert "CkElementwise" in op_types(mixed(model, "fp16", {"m": "fp32"}))


@pytest.mark.parametrize("name", ["scores", "weights", "y"])
def test_any_node_of_an_attention_stands_for_it(name):
    body = """a = Conv(x, w)  k = Transpose <perm = [0, 1, 3, 2]> (a)
        scores = MatMul(a, k)  weights = Softmax(scores)  y = MatMul(weights, a)"""
    assert product_types(mixed(build(body), "fp16", {name: "fp32"})) == ["fp16", "fp32"]


@pytest.mark.full
@pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
def test_all_three_types_on_a_gpu(device):
    model = build(CHAIN)
    ours = ck.session(mixed(model, "fp16", {"dec/b[0]": "bf16", "y": "fp32"}), device)
    with counting() as counts:
        assert relative_error(*ours.run(None, X), *run(model, X)) < 2e-2
    assert "cpu" not in counts and counts["host_to_device"] == counts["device_to_host"] == 1


def test_a_call_stands_for_its_nodes_unless_they_are_named():
    block = """<domain: "local", opset_import: ["": 17]>
        Block (p, v) => (r) { [one] q = Conv(p, v)  [two] r = Conv(q, v) }"""
    model = build("[block] a = local.Block(x, w)  y = Conv(a, w)", functions=block)
    named = {"block/two": "bf16", "block": "fp32"}
    assert product_types(mixed(model, "fp16", named)) == ["fp32", "bf16", "fp16"]


def test_a_fused_op_keeps_its_type_when_it_is_split():
    model = build('a = com.microsoft.FusedConv <activation = "Tanh"> (x, w)  y = Conv(a, w)')
    result = mixed(model, "fp16", {"a": "fp32"})
    assert product_types(result) == ["fp32", "fp16"]
    assert all(node.domain == DOMAIN for node in result.graph.node)
