"""RMS, Lp and local response norms, as single nodes and as exporters spell them out."""

import numpy as np
import pytest

import ckconv_ort
from support.graphs import noise, op_types, parse, relative_error, rewritten, run

CONSTANTS = {"half": 0.5, "minus_half": -0.5, "one": 1, "two": 2, "epsilon": 1e-3}
CONSTANTS |= {"gain": (8, 1, 1), "shift": (8, 1, 1), "a": np.int64([1]), "b": np.int64([2, 3])}
RMS = "q = Pow(c, two)  m = ReduceMean(q, a)  e = Add(m, epsilon)"
SPELLED = {
    "rms": f"{RMS}  r = Sqrt(e)  d = Div(c, r)  n = Mul(d, gain)",
    "rms with rsqrt": f"{RMS}  r = Sqrt(e)  i = Div(one, r)  d = Mul(c, i)  n = Mul(gain, d)",
    "rms with a power": f"{RMS}  r = Pow(e, minus_half)  d = Mul(r, c)  g = Mul(d, gain)"
    "  n = Add(g, shift)",
    "normalize": 'l = ReduceL2(c, a)  m = Clip(l, epsilon, "")  s = Shape(c)  e = Expand(m, s)'
    "  n = Div(c, e)",
    "normalize by powers": "u = Abs(c)  q = Pow(u, two)  s = ReduceSum(q, a)  r = Pow(s, half)"
    "  n = Div(c, r)",
    "l2_normalize": "q = Mul(c, c)  s = ReduceSum(q, b)  m = Max(s, epsilon)  r = Sqrt(m)"
    "  i = Reciprocal(r)  n = Mul(c, i)",
    "l1": "s = ReduceL1(c, a)  e = Add(s, epsilon)  n = Div(c, e)",
}
NODES = {
    "l1 node": "n = LpNormalization <axis = 1, p = 1> (c)",
    "l2 node": "n = LpNormalization(c)",
    "rms node": "n = RMSNormalization <axis = -2> (c, two)",
}
LAYERS = ["CkLayout", "CkConv", "CkReduceRows", "CkConv", "CkLayout"]


@pytest.mark.parametrize("image", ["6,4", "H,W"])
@pytest.mark.parametrize("name", SPELLED | NODES)
def test_it_is_one_kernel_between_convolutions(after_conv, name, image):
    body = f"{(SPELLED | NODES)[name]}  y = Conv(n, w)"
    assert op_types(after_conv(body, opset=23, image=image, **CONSTANTS).model) == LAYERS


@pytest.mark.parametrize("op", ["RMSNormalization", "SimplifiedLayerNormalization"])
def test_a_scale_over_several_axes_follows_the_layout(op):
    text = f"""(float[2,3,4,5] x) => (float[2,3,4,5] y) {{
        c = Conv(x, w)  n = {op} <axis = 1, epsilon = 0.5> (c, k)  y = Conv(n, w) }}"""
    model, feed = parse(text, 23, 10, w=(3, 3, 1, 1), k=(3, 4, 5)), {"x": noise(2, 3, 4, 5)}
    optimized = ckconv_ort.optimize(model).model
    assert op_types(optimized) == LAYERS
    for (y,) in run(optimized, feed), ckconv_ort.session(optimized, "cpu").run(None, feed):
        assert relative_error(y, run(model, feed)[0]) < 2e-5


@pytest.mark.parametrize(
    "body",
    [
        f"{RMS}  r = Sqrt(e)  y = Mul(c, r)",
        f"{RMS}  r = Sqrt(e)  d = Div(c, r)  y = Add(d, q)",
        f"{RMS}  r = Sqrt(e)  d = Div(c, r)  y = Add(d, m)",
        f"{RMS}  r = Sqrt(e)  t = Tanh(c)  y = Div(t, r)",
        f"{RMS}  r = Sqrt(e)  d = Div(c, r)  y = Mul(d, pixels)",
        "s = Sigmoid(c)  m = ReduceSum(s, a)  y = Div(s, m)",
    ],
)
def test_what_is_no_norm_or_more_than_one_is_right_too(after_conv, body):
    ops = op_types(after_conv(body, pixels=(6, 4), **CONSTANTS).model)
    assert "CkElementwise" in ops and all(op.startswith("Ck") for op in ops)


def test_more_forms_than_there_are_names(after_conv):
    """Each has other steps between its sum and its division."""
    body, last = "", "c"
    for form in range(16):
        steps = ["Add" if form >> bit & 1 else "Max" for bit in range(2)]
        steps += ["Mul" if form >> bit & 1 else "Div" for bit in (2, 3)]
        body += f" v{form}_0 = ReduceL1({last}, a)"
        for index, step in enumerate(steps):
            body += f" v{form}_{index + 1} = {step}(v{form}_{index}, three)" * (index != 3)
        body += f" n{form} = Div({last}, v{form}_3)  m{form} = {steps[3]}(n{form}, three)"
        last = f"m{form}"
    ops = op_types(after_conv(f"{body}  y = Conv({last}, w)", three=3, **CONSTANTS).model)
    assert ops.count("CkReduceRows") == 16


@pytest.mark.parametrize("p", [1, 2])
def test_a_row_of_zeros_stays_zeros(check, p):
    text = f"""(float[2,2,3] x) => (float[2,2,3] y) {{
        c = Conv(x, w)  y = LpNormalization <p = {p}> (c) }}"""
    check(parse(text, w=(2, 2, 1)), {"x": noise(2, 2, 3) * np.float32([[[0]], [[1e-15]]])})


def test_a_local_response_norm_needs_no_change_of_layout(after_conv):
    result = after_conv("n = LRN <size = 5, alpha = 0.7> (c)  y = Conv(n, w)", image="H,W")
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLRN", "CkConv", "CkLayout"]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("LRN <size = 2> (c)", "odd size"),
        ("LRN <size = 3, bias = -1.0> (c)", "bias of 0 or more"),
        ("RMSNormalization(c, k)", "its scale is neither"),
    ],
)
def test_what_stays_has_a_reason(node, reason):
    text = f"(float[1,2,3,4] x) => (float[1,2,3,4] y) {{ c = Conv(x, w)  y = {node} }}"
    assert reason in str(rewritten(parse(text, 23, 10, w=(2, 2, 1, 1), k=(3, 4))).report)
