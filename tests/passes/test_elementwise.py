"""Elementwise nodes: each rule, their one spelling, and what is joined with what."""

import itertools
import math
from dataclasses import replace

import numpy as np
import onnx
import pytest

from ckconv_ort import ops
from ckconv_ort.ops.expression import Operator
from ckconv_ort.passes.optimizer import optimize
from support.graphs import noise, norm, op_types, parse, rewritten, run

NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "six": 6,
    "sixth": 1 / 6,
    "root": math.sqrt(2),
    "inverse": math.sqrt(0.5),
    "cube": 0.044715,
    "slope": math.sqrt(2 / math.pi),
    "k": (8, 1, 1),
}
RULES = [
    *(f"{op}(c)" for op in ("Abs", "Erf", "Exp", "Neg", "Sigmoid", "Softplus", "Softsign", "Tanh")),
    *(f"{op}(c)" for op in ("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Selu")),
    *(f"{op}(c)" for op in ("Dropout", "Identity", "LeakyRelu", "Log", "Reciprocal", "Sqrt")),
    *(f"{op}(c, x, k)" for op in ("Max", "Mean", "Min", "Sum")),
    *(f"com.microsoft.{op}(c)" for op in ("FastGelu", "Gelu", "QuickGelu")),
    *(f"Pow(c, {exponent})" for exponent in ("half", "two", "three")),
    *("Div(c, k)", "Div(k, c)", "Sub(c, k)", "Sub(k, c)", "Sub(x, c)", "PRelu(c, k)"),
    'Gelu <approximate = "tanh"> (c)',
    "Elu <alpha = 0.3> (c)",
    "HardSigmoid <alpha = 0.4, beta = 0.1> (c)",
]


def problems(result):
    return [
        ops.decode(node.op_type, {a.name: _plain(a) for a in node.attribute})
        for node in result.model.graph.node
        if node.domain == ops.DOMAIN
    ]


def _plain(attribute):
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def operators(result):
    """Those of the first convolution's expression."""
    return [step.operator.name for step in problems(result)[1].epilogue.expression]


def every_rule(opset=20):
    """Each node once behind a convolution of its own, and once alone."""
    lines = ["c = Conv(x, w)"]
    for index, rule in enumerate(RULES):
        fused = rule.replace("(c", f"(c{index}").replace("c)", f"c{index})")
        lines.append(f"c{index} = Conv(x, w)  fused{index} = {fused}  alone{index} = {rule}")
    names = [f"{kind}{index}" for index in range(len(RULES)) for kind in ("fused", "alone")]
    outputs = ", ".join(f"float[N,8,3,2] {name}" for name in names)
    text = f"(float[N,8,3,2] x) => ({outputs}) {{ {' '.join(lines)} }}"
    return parse(text, opset, w=np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1), **NUMBERS)


def test_every_rule(check):
    result = check(every_rule(), {"x": noise(2, 8, 3, 2) * 3})
    assert {node.domain for node in result.model.graph.node} == {ops.DOMAIN}
    assert all(fate.fused for fate in result.report.convolutions[1:])
    expressions = [p.expression for p in problems(result) if hasattr(p, "expression")]
    assert {step.operator for each in expressions for step in each} == set(Operator) - {
        Operator.relu
    }


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_nan_survives_every_fallback(dtype):
    feed = {"x": np.full((1, 8, 3, 2), np.nan, np.float32)}
    assert all(np.isnan(output).all() for output in run(optimize(every_rule(), dtype).model, feed))


RELU6 = "a = Add(c, three)  r = Clip(a, zero, six)"
ERF = "e = Erf(d)  g = Add(e, one)"
TANH = "i = Mul(slope, s)  t = Tanh(i)  g = Add(one, t)  h = Mul(half, c)  y = Mul(h, g)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{RELU6}  m = Mul(c, r)  y = Div(m, six)", "hard_swish"),
        (f"{RELU6}  m = Mul(sixth, r)  y = Mul(m, c)", "hard_swish"),
        ("h = HardSigmoid <alpha = 0.1666667> (c)  y = Mul(h, c)", "hard_swish"),
        (f"{RELU6}  m = Div(r, six)  y = Sub(m, c)", "add relu min div sub"),
        (f"d = Div(c, root)  {ERF}  m = Mul(c, g)  y = Mul(m, half)", "gelu"),
        (f"d = Mul(inverse, c)  {ERF}  m = Mul(half, g)  y = Mul(c, m)", "gelu"),
        (f"d = Div(c, root)  {ERF}  m = Mul(c, half)  y = Mul(g, m)", "gelu"),
        (f"p = Pow(c, three)  q = Mul(cube, p)  s = Add(c, q)  {TANH}", "gelu_tanh"),
        (
            f"o = Mul(cube, c)  p = Mul(o, c)  q = Add(one, p)  s = Mul(c, q)  {TANH}",
            "gelu_tanh",
        ),
        ("y = LeakyRelu(c)", "prelu"),
        ("m = Max(c, zero)  y = Min(six, m)", ""),
        ("m = Mul(k, c)  s = Sub(m, one)  y = Div(s, two)", ""),
        ("y = Div(c, three)", "div"),
        # These only look like an activation.
        (f"{RELU6}  m = Mul(c, r)  y = Div(m, three)", "add relu min mul div"),
        ("h = HardSigmoid(c)  y = Mul(h, c)", "hard_sigmoid mul"),
        (f"d = Div(c, two)  {ERF}  y = Mul(x, g)", "erf add mul"),
        (f"p = Mul(c, c)  s = Add(c, p)  {TANH}", "mul add mul tanh add mul mul"),
    ],
)
def test_spelled_out_forms(after_conv, body, expected):
    result = after_conv(body, **NUMBERS)
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLayout"]
    assert operators(result) == expected.split()


def test_equal_maths_has_one_expression_whatever_the_order_and_the_constants(after_conv):
    bodies = [
        "s = Sigmoid(c)  m = Mul(c, s)  n = Mul(m, two)  y = Add(n, two)",
        "s = Sigmoid(c)  m = Mul(s, c)  n = Div(m, half)  y = Sub(n, six)",
        "m = com.microsoft.QuickGelu <alpha = 1.0> (c)  n = Mul(k, m)  y = Add(k, n)",
    ]
    assert len({problems(after_conv(body, **NUMBERS))[1] for body in bodies}) == 1


def test_a_squeeze_excite_gate(after_conv):
    body = """p = GlobalAveragePool(c)  e = Conv(p, w)  g = Sigmoid(e)
        m = Mul(g, c)  a = Add(m, c)  y = Relu(a)"""
    result = after_conv(body, image="H,W")
    assert op_types(result.model)[2:-1] == ["CkGlobalAveragePool", "CkConv", "CkElementwise"]
    assert [fate.fused for fate in result.report.convolutions] == [(), ("Sigmoid",)]
    assert "Mul + Add + Relu" in str(result.report)


@pytest.mark.parametrize(
    ("body", "kernels"),
    [
        ("a = Tanh(p)  b = Abs(p)  s = Mul(a, b)  y = Sub(s, a)", 1),
        # What is broadcast is computed once, and so is what others read.
        ("g = GlobalAveragePool(p)  s = Sigmoid(g)  y = Mul(p, s)", 2),
        ("a = Tanh(p)  s = Atan(a)  y = Add(a, s)", 2),
        ("h = Cast <to = 10> (p)  f = Cast <to = 1> (h)  y = Sub(f, p)", 2),
    ],
)
def test_groups(after_conv, body, kernels):
    pool = "m = MaxPool <kernel_shape = [1, 1]> (x)  p = Concat <axis = 1> (m, z)"
    result = after_conv(f"z = Mul(c, zero)  {pool}  {body}", image="H,W", **NUMBERS)
    assert op_types(result.model).count("CkElementwise") == kernels


@pytest.mark.parametrize("shape", ["", "W", "8,1,1", "H,W", "8,H,W", "N,1,H,W", "A,8,B,C"])
def test_operands_that_are_computed(check, shape):
    text = f"""(float[N,8,H,W] x, float[{shape}] z) => (float[?,8,?,?] y) {{
        c = Conv(x, w)  m = Mul(c, z)  y = Conv(m, w) }}""".replace("float[] ", "float ")
    sizes = {"N": 2, "H": 3, "W": 5, "A": 1, "B": 3, "C": 1}
    z = noise(*(sizes.get(size) or int(size) for size in shape.split(",") if size))
    result = check(parse(text, w=(8, 8, 1, 1)), {"x": noise(2, 8, 3, 5), "z": np.asarray(z)})
    assert "Mul" not in op_types(result.model)


def test_batch_norm_with_parameters_that_are_inputs(check):
    inputs = ", ".join(f"float[4] {name}" for name in norm(4))
    text = f"""(float[N,4,3] x, {inputs}) => (float[N,4,3] y) {{
        c = Conv(x, w)  y = BatchNormalization(c, gain, shift, mean, variance) }}"""
    feed = {"x": noise(2, 4, 3), "gain": noise(4) * 2}
    result = check(parse(text, w=(4, 4, 1), **norm(4)), feed)
    assert "BatchNormalization" not in op_types(result.model)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("d, m = Dropout(c)  y = Where(m, d, x)", "mask is used"),
        ("i = Cast <to = 6> (c)  y = Cast <to = 1> (i)", "int32"),
        ("g = GlobalAveragePool(c)  s = Atan(x)  y = Mul(s, g)", "would not pay"),
    ],
)
def test_what_stays_has_a_reason(after_conv, body, reason):
    assert reason in str(after_conv(body, **NUMBERS).report)


@pytest.mark.parametrize("link", ["Tanh({})", "Max({}, k)"])
def test_a_chain_past_the_limits_of_an_expression(after_conv, link):
    body = " ".join(f"v{i + 1} = {link.format(f'v{i}')}" for i in range(70))
    result = after_conv(f"v0 = Neg(c)  {body}  y = Neg(v70)", **NUMBERS)
    assert set(op_types(result.model)) == {"CkLayout", "CkConv", "CkElementwise"}


def test_when_the_aliases_run_out(check, monkeypatch):
    for name, aliases in ("CkConv", 2), ("CkElementwise", 3):
        monkeypatch.setitem(ops.OPS, name, replace(ops.OPS[name], aliases=aliases))
    pairs = list(itertools.permutations(("Abs", "Tanh", "Sigmoid", "Erf"), 2))
    body = " ".join(
        f"c{i} = Conv(x, w)  t{i} = {a}(c{i})  y{i} = {b}(t{i})" for i, (a, b) in enumerate(pairs)
    )
    outputs = ", ".join(f"float[1,2,3] y{i}" for i in range(len(pairs)))
    model = parse(f"(float[1,2,3] x) => ({outputs}) {{ {body} }}", w=(2, 2, 1))
    result = check(model, {"x": noise(1, 2, 3)})
    assert all(fate.replaced for fate in result.report.convolutions)
    assert len(result.model.functions) == 7
    assert "Some nodes are not fused, as the model has used up" in str(result.report)
    assert "left: the model has used up" in result.report.in_full()


@pytest.mark.parametrize(
    "body",
    [
        "m = Mul(c, huge)  y = Softmax(m)",
        "s = Atan(x)  m = Mul(s, huge)  t = Tanh(c)  a = Add(t, m)  y = Sigmoid(a)",
        "p = Pad(c, pads, huge)  y = Softmax(p)",
        "a = Exp(x)  b = Mul(a, large)  m = Mul(b, large)  y = Mul(c, m)",
    ],
)
def test_what_is_no_activation_is_not_narrowed(body):
    text = f"(float[1,1,3] x) => (float[1,1,?] y) {{ c = Conv(x, w)  {body} }}"
    model = parse(text, w=[[[1]]], huge=-1e9, large=1e3, pads=np.int64([0, 0, 1, 0, 0, 0]))
    feed = {"x": np.float32([[[1, 2, -3]]])}
    (actual,) = run(rewritten(model, "fp16").model, feed)
    np.testing.assert_allclose(actual, run(model, feed)[0], rtol=1e-3, atol=1e-6)


def test_outputs_that_are_the_same_value(check):
    text = """(float[2,3] f, float[1,2,3] x) => (float[2,3] a, float[2,3] b, float[2,3] g) {
        c = Conv(x, w)  s = Squeeze(c)  g = Identity(f)  a = Add(s, g)  b = Identity(a) }"""
    result = check(parse(text, w=(2, 2, 1)), {"f": noise(2, 3), "x": noise(1, 2, 3)})
    assert {node.domain for node in result.model.graph.node} == {ops.DOMAIN}
