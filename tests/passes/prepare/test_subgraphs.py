"""Convolutions inside If, Loop, Scan and local functions."""

import numpy as np
import onnx_ir as ir
import pytest

import ckconv_ort as ck
from ckconv_ort import passes
from support.graphs import noise, parse

IMAGE = "float[2,8,5,5]"
X = noise(2, 8, 5, 5)
WEIGHTS = {"w": noise(8, 8, 3, 3) / 8, "g": (8, 1, 1, 1), "pads": np.int64([0, 0, 1, 1] * 2)}
CONV = "Conv <pads = [1, 1, 1, 1]>"
HEADER = '<domain: "local", opset_import: ["": 17, "local": 1]>'


def with_functions(body, *functions, outputs=f"{IMAGE} y"):
    text = f"({IMAGE} x) => ({outputs}) {{ {body} }}"
    return parse(text, functions=" ".join(f"{HEADER} {each}" for each in functions), **WEIGHTS)


def names(result):
    return [fate.name for fate in result.report.convolutions]


def test_if(check, device):
    text = f"""({IMAGE} x, bool flag) => ({IMAGE} y) {{
        c = {CONV} (x, w)  p = Pad(c, pads)  scaled = Mul(w, g)
        y = If (flag) <
            then_branch = yes () => ({IMAGE} a) {{ i = Conv(p, scaled)  a = Relu(i) }},
            else_branch = no () => ({IMAGE} b) {{ n = Neg(w)  b = {CONV} (x, n) }}> }}"""
    feeds = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]
    assert len(names(check(parse(text, **WEIGHTS), *feeds, device=device))) == 3


def test_loop(check, device):
    text = f"""({IMAGE} x, int64 count) => ({IMAGE} y, float[?,2,8,5,5] each) {{
        y, each = Loop (count, "", x) <body = step (int64 i, bool go, {IMAGE} s)
            => (bool more, {IMAGE} t, {IMAGE} kept) {{
                more = Identity(go)  kept = {CONV} (s, w)  t = {CONV} (kept, w) }}> }}"""
    feeds = [{"x": X, "count": np.array(count)} for count in (1, 3)]
    check(parse(text, **WEIGHTS), *feeds, device=device)


def test_scan(check, device):
    text = f"""({IMAGE} x, float[3,2,8,5,5] frames) => ({IMAGE} y, float[3,2,8,5,5] each) {{
        y, each = Scan (x, frames) <num_scan_inputs = 1, body = step ({IMAGE} s, {IMAGE} frame)
            => ({IMAGE} t, {IMAGE} seen) {{ t = {CONV} (s, w)  seen = {CONV} (frame, w) }}> }}"""
    check(parse(text, **WEIGHTS), device=device)


def test_nested_functions_with_a_branch_inside(check, device):
    model = with_functions(
        '["first"] a = local.Block(x, w)  y = local.Block(a, w)',
        """Layer <pads, strides, group: int = 1> (x, w, b) => (y) { ["conv"] y = Conv
            <pads: ints = @pads, strides: ints = @strides, group: int = @group> (x, w, b) }""",
        "Activation (x) => (y) { y = Relu(x) }",
        f"""Block (x, w) => (y) {{
            flag = Constant <value = bool {{1}}> ()
            y = If (flag) <else_branch = no () => ({IMAGE} b) {{ b = Identity(x) }},
                then_branch = yes () => ({IMAGE} a) {{
                    ["layer"] c = local.Layer <pads = [1, 1, 1, 1]> (x, w)
                    a = local.Activation(c) }}> }}""",
    )
    result = check(model, device=device)
    assert names(result) == ["first/layer/conv", "y/layer/conv"]
    assert [fate.fused for fate in result.report.convolutions] == [("Relu",)] * 2
    assert {function.domain for function in result.model.functions} == {"ai.ckconv"}


def test_a_function_that_is_still_called_stays(check):
    model = with_functions(
        "a = local.Block(x, w)  y = local.Outer(a)",
        "Inner (x) => (y) { y = Tanh(x) }",
        "Outer (x) => (y) { y = local.Inner(x) }",
        f"Block (x, w) => (y) {{ c = {CONV} (x, w)  y = local.Inner(c) }}",
    )
    functions = check(model).model.functions
    assert {each.name for each in functions if each.domain == "local"} == {"Inner", "Outer"}


def test_a_function_that_returns_its_input_and_one_value_twice():
    model = with_functions(
        "y, z, same = local.Block(x, w)",
        f"Block (x, w) => (c, c, x) {{ c = {CONV} (x, w) }}",
        outputs=f"{IMAGE} y, {IMAGE} z, {IMAGE} same",
    )
    session = ck.session(ck.optimize(model, strict=True).model, "cpu")
    y, z, same = session.run(["y", "z", "same"], {"x": X})
    assert y.any()
    np.testing.assert_array_equal(y, z)
    np.testing.assert_array_equal(same, X)


def test_a_function_of_another_opset():
    model = with_functions("y = local.Block(x, w)", f"Block (x, w) => (y) {{ y = {CONV} (x, w) }}")
    model.functions[0].opset_import[0].version = 13
    assert names(ck.optimize(model, strict=True)) == ["y/y"]
    model.functions[0].opset_import[0].version = 10
    with pytest.raises(ck.CkConvError, match="the Conv of opset 10, and the model that of 17"):
        ck.optimize(model)


def test_a_function_that_calls_itself():
    model = with_functions("y = local.Block(x)", "Block (x) => (y) { y = local.Block(x) }")
    with pytest.raises(ck.CkConvError, match="Block calls itself"):
        passes.InlineConvolutions()(ir.from_proto(model))
