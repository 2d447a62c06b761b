"""A model whose batch and image are both dynamic still takes tensors that are empty."""

import numpy as np
import pytest

from support.graphs import noise, parse
from support.levels import same_at_every_level

SIZES = """s = Shape(c)  n = Gather(s, zero)  h = Gather(s, two)  v = Gather(s, three)"""
INTEGERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4]}
CONSTANTS = {name: np.array(data, np.int64) for name, data in INTEGERS.items()}


def _model(body, rank):
    text = f"""(float[N,4,H,W] x) => (float[{",".join("?" * rank)}] y) {{
        c = Conv(x, w)  {SIZES}  {body} }}"""
    return parse(text, 19, w=(4, 4, 1, 1), gain=(4,), **CONSTANTS)


def _feeds():
    return [{"x": noise(batch, 4, 3, 5)} for batch in (0, 1, 2)]


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("p = Mul(h, v)  to = Concat <axis = 0> (n, four, p)  y = Reshape(c, to)", 3),
        ("p = Mul(h, two)  to = Concat <axis = 0> (n, two, p, v)  y = Reshape(c, to)", 4),
        ("to = Concat <axis = 0> (h, n, four, v)  y = Reshape <allowzero = 1> (c, to)", 4),
        (
            """p = Abs(h)  q = Abs(v)  to = Concat <axis = 0> (p, n, four, q)
            y = Reshape <allowzero = 1> (c, to)""",
            4,
        ),
        ("y = Unsqueeze(c, zero)", 5),
        ("u = Unsqueeze(c, zero)  r = Relu(u)  y = Squeeze(r, zero)", 4),
        ("m = ReduceMean(c, two)  y = Squeeze(m, two)", 3),
        ("y = ReduceMean <keepdims = 0> (c, two)", 3),
    ],
)
def test_a_reshape_takes_an_empty_batch(check, body, rank):
    check(_model(body, rank), *_feeds())


def test_an_instance_norm_takes_an_empty_batch(check):
    check(_model("y = InstanceNormalization(c, gain, gain)", 4), *_feeds())


def test_an_empty_batch_in_a_reshapes_target_copies_another_axis():
    text = f"""(float[N,1,1,2] x) => (float[] y) {{
        c = Conv(x, w)  {SIZES}  to = Concat <axis = 0> (two, n, rest)  y = Reshape(c, to) }}"""
    model = parse(text, w=(1, 1, 1, 1), rest=np.int64([-1]), **CONSTANTS)
    same_at_every_level(model, *({"x": noise(batch, 1, 1, 2)} for batch in (0, 1, 3)))


@pytest.mark.parametrize("opset", [13, 19])
@pytest.mark.parametrize(
    "body",
    [
        "y = Unsqueeze(e, zero)",
        "y = Flatten <axis = 3> (e)",
        "t = Transpose <perm = [1, 3, 0, 2]> (e)  y = Unsqueeze(t, one)",
        "r = Slice(e, zero, one, two)  y = Squeeze(r, two)",
        "y = Concat <axis = 3> (e, c, e)",
    ],
)
def test_any_axis_may_be_empty(body, opset):
    text = f"""(float[N,4,H,W] x) => (float[] y) {{
        c = Conv(x, w)  e = Slice(c, two, four, three)  {body} }}"""
    feeds = [{"x": noise(batch, 4, 3, width)} for batch in (0, 2) for width in (2, 5)]
    result = same_at_every_level(parse(text, opset, w=(4, 4, 1, 1), **CONSTANTS), *feeds)
    assert all(fate.replaced for fate in result.report.others)


def test_the_mean_of_an_empty_batch_is_zero():
    same_at_every_level(_model("y = ReduceMean(c, zero)", 4), *_feeds())


@pytest.mark.parametrize("op", ["Identity", "Abs"])
def test_a_computed_zero_copies_a_size_beside_another_empty_axis(op):
    text = f"""(float[N,4,H,W] x) => (float[] y) {{
        whole = Conv(x, w)  c = Slice(whole, two, four, three)  {SIZES}  last = {op}(v)
        to = Concat <axis = 0> (n, h, last, four)  y = Reshape(c, to) }}"""
    feeds = [{"x": noise(batch, 4, 3, size)} for batch, size in ((0, 2), (0, 5), (2, 5))]
    same_at_every_level(parse(text, 19, w=(4, 4, 1, 1), **CONSTANTS), *feeds)


def test_a_pool_of_an_empty_batch_may_have_an_empty_image():
    text = """(float[N,4,H,W] x) => (float[] y, float[] z) {
        c = Conv(x, w)  e = Slice(c, two, four, three)  z = GlobalAveragePool(e)
        y = MaxPool <kernel_shape = [1, 3], pads = [0, 2, 0, 2]> (e) }"""
    model = parse(text, 19, w=(4, 4, 1, 1), **CONSTANTS)
    result = same_at_every_level(model, {"x": noise(0, 4, 3, 2)}, {"x": noise(1, 4, 3, 5)})
    assert all(fate.replaced for fate in result.report.others)
