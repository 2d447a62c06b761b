"""Pools, flattening and the classifier, in the forms that exporters write."""

import numpy as np
import pytest

from support.graphs import noise, norm, op_types, parse, rewritten, run, same_outputs

FEEDS = {"x": noise(1, 3, 7, 6)}, {"x": noise(4, 3, 7, 6)}


def follow(body, rank, opset=17, image="7,6", **weights):
    """The ops after a convolution, once the graph has been seen to give the same outputs."""
    text = (
        f"(float[N,3,{image}] x) => (float[{','.join('?' * rank)}] y) {{ c = Conv(x, w) {body} }}"
    )
    result = same_outputs(parse(text, opset, w=(8, 3, 1, 1), **weights), *FEEDS)
    assert all(fate.replaced or fate.reason for fate in result.report.others)
    return op_types(result.model)[2:]


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("image", ["7,6", "H,W"])
@pytest.mark.parametrize(
    ("op", "attributes", "taken"),
    [
        ("MaxPool", "pads = [1, 0, 2, 1]", True),
        ("MaxPool", "ceil_mode = 1", True),
        ("MaxPool", 'auto_pad = "SAME_LOWER"', True),
        ("MaxPool", "dilations = [2, 1]", True),
        ("MaxPool", "ceil_mode = 1, pads = [2, 2, 2, 2]", False),
        ("AveragePool", "pads = [1, 0, 2, 1]", True),
        ("AveragePool", "pads = [1, 0, 2, 2], count_include_pad = 1", True),
        ("AveragePool", 'auto_pad = "SAME_UPPER", count_include_pad = 1', True),
        ("AveragePool", "ceil_mode = 1, pads = [1, 1, 1, 1]", True),
        ("AveragePool", "ceil_mode = 1, pads = [1, 1, 1, 1], count_include_pad = 1", False),
    ],
)
def test_pools(op, attributes, taken, image):
    body = f"y = {op} <kernel_shape = [3, 3], strides = [2, 2], {attributes}> (c)"
    first, *_, last = follow(body, 4, 19, image)
    ours = f"CkDilated{op}" if "dilations" in attributes else f"Ck{op}"
    assert [first, last] == ([ours, "CkLayout"] if taken else ["CkLayout", op])


def test_max_pool_with_indices_stays():
    body = "p, i = MaxPool <kernel_shape = [2, 2]> (c)  y = Cast <to = 1> (i)"
    assert follow(body, 4) == ["CkLayout", "MaxPool", "Cast"]


def test_nan_wins_in_the_max_pool():
    text = """(float[1,1,6] x) => (float[1,1,3] y) {
        c = Conv(x, w)  y = MaxPool <kernel_shape = [2], strides = [2]> (c) }"""
    x = np.float32([[[np.nan, 1, 2, np.nan, -4, -3]]])
    (y,) = run(rewritten(parse(text, w=[[[1]]])).model, {"x": x})
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, -3])


def test_a_pool_is_taken_only_where_it_connects():
    body = "t = Atan(c)  p = MaxPool <kernel_shape = [2, 2]> (t)"
    assert follow(f"{body}  y = Atan(p)", 4)[1:] == ["Atan", "MaxPool", "Atan"]
    assert "CkMaxPool" in follow(f"{body}  y = Conv(p, v)", 4, v=(2, 8, 1, 1))


HEADS = {
    "torchscript flatten": (17, "p = GlobalAveragePool(c)  f = Flatten <axis = 1> (p)"),
    "torchscript view": (
        11,
        """p = GlobalAveragePool(c)  s = Shape(p)  i = Constant <value = int64 {0}> ()
        n = Gather <axis = 0> (s, i)  u = Unsqueeze <axes = [0]> (n)
        to = Concat <axis = 0> (u, rest)  f = Reshape(p, to)""",
    ),
    "torchscript mean": (13, "f = ReduceMean <axes = [2, 3], keepdims = 0> (c)"),
    "dynamo": (
        20,
        """n = Shape <start = 0, end = 1> (x)
        p = ReduceMean <keepdims = 1, noop_with_empty_axes = 0> (c, image_axes)
        to = Concat <axis = 0> (n, eight)  f = Reshape <allowzero = 1> (p, to)""",
    ),
    "sliced shape": (
        17,
        """p = GlobalAveragePool(c)  s = Shape(p)  narrow = Cast <to = 6> (s)
        n = Slice(narrow, zero, one)  wide = Cast <to = 7> (n)
        to = Concat <axis = 0> (wide, rest)  f = Reshape(p, to)""",
    ),
    "copied batch": (
        17,
        "p = GlobalAveragePool(c)  to = Concat <axis = 0> (zero, rest)  f = Reshape(p, to)",
    ),
    "inferred batch": (
        17,
        "p = GlobalAveragePool(c)  to = Concat <axis = 0> (rest, eight)  f = Reshape(p, to)",
    ),
    "squeeze": (17, "p = GlobalAveragePool(c)  f = Squeeze(p, image_axes)"),
}
SIZES = {
    "zero": ints(0),
    "one": ints(1),
    "eight": ints(8),
    "rest": ints(-1),
    "image_axes": ints(-1, -2),
}


@pytest.mark.parametrize("form", HEADS)
def test_classifier_heads(form):
    opset, head = HEADS[form]
    body = f"{head}  y = Gemm <transB = 1> (f, fc, b)"
    ops = follow(body, 2, opset, "H,W", fc=(5, 8), b=(5,), **SIZES)
    assert ops == ["CkGlobalAveragePool", "CkFlatten", "CkGemm"]


@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(f, fc)  a = Add(b, m)  y = Relu(a)",
        "y = Gemm <alpha = 0.5, beta = 3.0> (f, fc, b)",
        "g = Gemm(f, fc)  y = BatchNormalization(g, gain, shift, mean, variance)",
    ],
)
def test_flattening_a_whole_image_keeps_the_order(body):
    ops = follow(f"f = Flatten(c)  {body}", 2, fc=(8 * 7 * 6, 5), b=(5,), **norm(5))
    assert ops == ["CkLayout", "CkFlatten", "CkGemm"]


def test_classifier_with_run_time_weights():
    text = """(float[2,3,4] x, float[5,8] fc, float[5] b) => (float[2,5] y) {
        c = Conv(x, w)  f = Flatten(c)  y = Gemm <transB = 1> (f, fc, b) }"""
    model = parse(text, w=(2, 3, 1))
    assert op_types(same_outputs(model).model)[-2:] == ["CkFlatten", "CkGemm"]
    half = same_outputs(model, dtype="fp16", tolerance=1e-3)
    assert op_types(half.model)[-3:] == ["CkLayout", "CkGemm", "CkLayout"]
