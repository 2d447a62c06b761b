"""A model whose batch and image are both dynamic still takes a batch of 0."""

import numpy as np
import pytest

from support.graphs import noise, parse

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
