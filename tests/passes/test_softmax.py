"""Softmax, which becomes one row reduction."""

import numpy as np
import pytest
from kernels import tensor_cases

import ckconv_ort
from ckconv_ort.passes.rules.softmax import LOG_SOFTMAX, SOFTMAX
from support.graphs import noise, op_types, parse, relative_error, rewritten, run, same_outputs
from support.node_tests import check_node_test, node_tests


@pytest.mark.parametrize("image", ["6,4", "H,W"])
@pytest.mark.parametrize("axis", ["", *(f"<axis = {axis}>" for axis in (0, 1, 2, -3))])
def test_any_axis_needs_no_change_of_layout(after_conv, axis, image):
    result = after_conv(f"s = Softmax {axis} (c)  y = Conv(s, w)", image=image)
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkReduceRows", "CkConv", "CkLayout"]


@pytest.mark.parametrize(("axis", "last"), [(1, "CkLayout"), (3, "CkReduceRows")])
def test_it_runs_where_its_axis_is_last_if_that_is_free(after_conv, axis, last):
    assert op_types(after_conv(f"y = Softmax <axis = {axis}> (c)").model)[-1] == last


@pytest.mark.parametrize("opset", [13, 18])
def test_a_classifier_with_any_batch(check, opset):
    text = """(float[N,3,2,2] x) => (float[N,10] y) {
        c = Conv(x, w)  f = Flatten(c)  y = Softmax(f) }"""
    feeds = ({"x": noise(batch, 3, 2, 2)} for batch in (0, 1, 5))
    result = check(parse(text, opset, w=(10, 3, 2, 2)), *feeds)
    assert op_types(result.model)[-1] == "CkReduceRows"


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_the_older_form_spans_all_later_axes(axis):
    text = f"""(float[2,3,4,5] x) => (float[2,3,4,5] y) {{
        c = Conv(x, w)  y = Softmax <axis = {axis}> (c) }}"""
    ops = op_types(same_outputs(parse(text, 11, w=(3, 3, 1, 1))).model)
    assert "CkReduceRows" in ops and "Softmax" not in ops


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [1, 2])
def test_masks_and_large_values_give_what_the_runtime_gives(check, axis, op):
    text = f"""(float[6,4,4] x, float[6,4,4] mask) => (float[6,4,4] y) {{
        c = Conv(x, w)  m = Add(c, mask)  y = {op} <axis = {axis}> (m) }}"""
    mask = np.zeros((6, 4, 4), np.float32)
    mask[0] = np.triu(np.full((4, 4), -np.inf), 1)
    mask[1], mask[2, 1, 2], mask[3, 1, 2] = -np.inf, np.inf, np.nan
    mask[4], mask[5, 0] = 3e38, -3e38
    check(parse(text, w=(4, 4, 1)), {"x": noise(6, 4, 4), "mask": mask})


def test_in_fp16_neither_logits_nor_probabilities_are_rounded():
    text = """(float[1,1,3] x) => (float[1,1,3] y) {
        c = Conv(x, w)  a = Add(c, offset)  s = Softmax(a)  m = Mul(s, gain)  y = Conv(m, w) }"""
    model = parse(text, w=[[[1]]], offset=[3000.3, 3000, 2980], gain=[1, 1, 1e9])
    feed = {"x": np.float32([[[0.5, 0.25, 0]]])}
    optimized = rewritten(model, "fp16").model
    assert "CkReduceRows" in op_types(optimized)
    (y,) = ckconv_ort.session(optimized, "cpu").run(None, feed)
    np.testing.assert_allclose(y, run(model, feed)[0], rtol=1e-3)


def test_a_model_in_fp16_needs_no_cast_around_it():
    text = "(float16[2,5,7] x) => (float16[2,5,7] y) { c = Conv(x, w)  y = Softmax <axis = 1> (c) }"
    model, feed = parse(text, w=noise(5, 5, 1, dtype=np.float16)), {"x": noise(2, 5, 7, dtype="e")}
    optimized = rewritten(model).model
    assert op_types(optimized) == ["CkLayout", "CkConv", "CkReduceRows", "CkLayout"]
    (y,) = ckconv_ort.session(optimized, "cpu").run(None, feed)
    assert relative_error(y, run(model, feed)[0]) < 1e-3


def test_the_kernels_are_tested_on_these_very_steps():
    assert tensor_cases.program(tensor_cases.SOFTMAX) == SOFTMAX
    assert tensor_cases.program(tensor_cases.LOG_SOFTMAX) == LOG_SOFTMAX


ONNX_TESTS = node_tests("softmax")


@pytest.mark.parametrize("name", ONNX_TESTS)
def test_onnx_node_tests(name, device):
    check_node_test(ONNX_TESTS[name], device)
