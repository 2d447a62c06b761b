"""Weights that are stored in other ways than as a plain initializer."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ckconv_ort as ck
from ckconv_ort import passes
from support.graphs import noise, norm, op_types, parse, relative_error, run

WEIGHTS = {
    "v": (4, 4, 3),
    "g": (4, 1, 1),
    "row": (1, 4, 3),
    "double": (8, 4, 3),
    "flat": (48,),
    "swapped": (3, 4, 4),
    "halves": noise(4, 4, 3, dtype=np.float16),
    "steps": np.arange(-24, 24, dtype=np.int8).reshape(4, 4, 3),
    "dims": np.int64([4, 4, 3]),
    "step": 0.1,
}


def behind(expression, inputs=""):
    text = f"""(float[2,4,7] x {inputs}) => (float[2,4,5] y) {{ {expression}
        c = Conv(x, w)  y = BatchNormalization(c, gain, shift, mean, variance) }}"""
    return parse(text, **WEIGHTS, **norm(4))


def standard_ops(model):
    return [node.op_type for node in model.graph.node if not node.domain]


@pytest.mark.parametrize(
    "expression",
    [
        f"w = Constant <value = float[4,4,3] {{{', '.join(map(str, range(48)))}}}> ()",
        "i = Identity(v)  w = Identity(i)",
        "w = Expand(row, dims)",
        "s = Shape(v)  w = ConstantOfShape <value = float[1] {0.5}> (s)",
        "w = Mul(v, g)",
        "m = Mul(v, g)  w = Identity(m)",
        "s = Shape(v)  w = Reshape(flat, s)",
        "w = Transpose <perm = [2, 1, 0]> (swapped)",
        "w = Cast <to = 1> (halves)",
        "f = Cast <to = 1> (steps)  w = Mul(f, step)",
        "a, b = Split(double)  w = Sub(a, b)",
        "unread, w = Split(double)",
        "n = ReduceL2 <axes = [1, 2]> (v)  u = Div(v, n)  w = Mul(u, g)",
        "u = Tanh(v)  e = Expand(g, dims)  w = Mul(u, e)",
    ],
)
def test_a_weight_behind_an_expression_takes_a_batch_norm(check, expression):
    result = check(behind(expression))
    assert result.report.convolutions[0].fused == ("BatchNormalization",)
    assert standard_ops(result.model) == []


@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("e = Div(odd, two)", "int64"),
        ("e = Cast <to = 7> (signed)", "int64"),
        ("e = Range(two, low, down)", "int64"),
        ("e = Round(signed)", "float"),
        ("e = ReduceL1(signed)", "float"),
        ("e = Div(signed, zeros)", "float"),
        ("e = Pow(signed, two)", "float"),
        ("e = ReduceL2(large)", "float16"),
    ],
)
def test_folding_computes_what_the_runtime_does(expression, kind):
    model = parse(
        f"({kind}[1] x) => ({kind}[?] y) {{ {expression}  y = Add(x, e) }}",
        odd=np.int64([7, -7]),
        two=np.array(2),
        low=np.array(-5),
        down=np.array(-3),
        signed=[-2.5, -0.7, 1.5],
        zeros=[0, 0, 0],
        large=np.float16([300, 400]),
    )
    folded = ir.to_proto(passes.FoldConstants()(ir.from_proto(model)).model)
    assert op_types(folded) == ["Constant", "Add"]
    feed = {"x": np.zeros(1, {"float": "float32"}.get(kind, kind))}
    np.testing.assert_allclose(run(folded, feed)[0], run(model, feed)[0], rtol=1e-6)


def test_both_halves_of_a_split_and_a_weight_that_is_an_output(check):
    text = """(float[2,4,7] x) => (float[2,4,3] y, float[4,4,3] b) {
        a, b = Split(double)  c = Conv(x, a)  y = Conv(c, b) }"""
    assert "Split" not in op_types(check(parse(text, **WEIGHTS)).model)


def test_an_overridable_initializer_is_not_folded(check):
    model = behind("w = Mul(v, g)", ", float[4,1,1] g")
    check(model, {"x": noise(2, 4, 7)}, {"x": noise(2, 4, 7), "g": 5 * noise(4, 1, 1)})


def test_random_weights_stay_random():
    result = ck.optimize(behind("r = RandomNormalLike(v)  w = Mul(r, g)"))
    assert "RandomNormalLike" in op_types(result.model)


def test_an_expansion_does_not_blow_up_the_file():
    text = """(float[1,4096,1] x) => (float[1,4096,1] y) {
        w = Expand(step, dims)  c = Conv(x, w)  k = Expand(step, image)  y = Mul(c, k) }"""
    model = parse(text, step=0.5, dims=np.int64([4096, 4096, 1]), image=np.int64([1, 4096, 1]))
    result = ck.optimize(model, strict=True)
    assert op_types(result.model).count("Expand") == 2
    assert result.model.ByteSize() < 50_000
    assert "The weight 'w' stays computed" in str(result.report)


def test_a_vast_constant_is_never_computed():
    text = """(float[1] x) => (float[1] y) {
        k = ConstantOfShape(dims)  s = ReduceSum <keepdims = 0> (k)  y = Add(x, s) }"""
    model = ir.from_proto(parse(text, dims=np.int64([1 << 20, 1 << 20])))
    assert not passes.FoldConstants()(model).modified


def test_a_stored_weight_pays_for_one_result():
    copies = 24  # Of 1 MiB each, where the file may grow by 16.
    body = " ".join(f"w{i} = Neg(v)  x{i + 1} = Conv(x{i}, w{i})" for i in range(copies))
    text = f"(float[1,512,1] x0) => (float[1,512,1] x{copies}) {{ {body} }}"
    model = passes.FoldConstants()(ir.from_proto(parse(text, v=(512, 512, 1)))).model
    assert [node.op_type for node in model.graph].count("Constant") == 17


def test_a_weight_is_computed_ahead_of_its_quantizer():
    text = """(float[2,4,7] x) => (float[2,4,5] y) {
        a = Conv(x, v)  q = QuantizeLinear(a, step)  d = DequantizeLinear(q, step)
        p = Pad(d, pads)  scaled = Mul(v, g)
        r = QuantizeLinear(scaled, step)  w = DequantizeLinear(r, step)
        ["integer"] c = Conv(p, w)  o = QuantizeLinear(c, step)  y = DequantizeLinear(o, step) }"""
    model = parse(text, pads=np.int64([0, 0, 1, 0, 0, 1]), **WEIGHTS)
    result = ck.optimize(model)
    assert [node.op_type for node in result.model.graph.node if node.name == "integer"] == [
        "CkQuantizedConv_1"
    ]
    assert not {"Mul", "Pad"} & {node.op_type for node in result.model.graph.node}
    onnx.checker.check_model(result.model, full_check=True)
    feed = {"x": noise(2, 4, 7)}
    assert (
        relative_error(ck.session(result.model, "cpu").run(None, feed)[0], *run(model, feed)) == 0
    )
