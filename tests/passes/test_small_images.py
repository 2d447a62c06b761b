"""Pools over a dynamic image that is smaller than their window, and what they leave empty."""

import numpy as np
import pytest

from support.graphs import noise, op_types, parse
from support.levels import same_at_every_level

MAX, MEAN = "MaxPool <", "AveragePool <"
COUNTING = f"{MEAN} count_include_pad = 1,"


def after_conv(body, opset=17, **weights):
    text = f"(float[N,8,H,W] x) => (float[] y) {{ c = Conv(x, w)  {body} }}"
    return parse(text, opset, w=noise(8, 8, 1, 1) / 2, **weights)


def pool(start, taps, stride, rest):
    return f"y = {start} kernel_shape = [1, {taps}], strides = [1, {stride}], {rest}> (c)"


def widths(*sizes):
    return [{"x": noise(2, 8, 3, size)} for size in sizes]


@pytest.mark.parametrize(("start", "opset"), [(MAX, 17), (MEAN, 17), (COUNTING, 17)])
@pytest.mark.parametrize(
    ("taps", "stride", "rest"),
    [
        (2, 2, "ceil_mode = 0"),
        (2, 1, 'auto_pad = "VALID"'),
        (5, 3, "pads = [0, 1, 0, 0]"),
        (5, 3, "ceil_mode = 1"),
    ],
)
def test_a_window_longer_than_the_image(start, opset, taps, stride, rest):
    model = after_conv(pool(start, taps, stride, rest), opset)
    result = same_at_every_level(model, *widths(1, 2, 3, 4, 5))
    assert all(fate.replaced for fate in result.report.others)


@pytest.mark.parametrize(("pads", "replaced"), [(0, True), (1, False)])
def test_later_opsets_do_not_count_the_overhang(pads, replaced):
    # With these channels, the runtime's blocked layout would count it at the highest level alone.
    text = f"""(float[N,3,H,W] x) => (float[] y) {{
        c = Conv(x, w)  {pool(COUNTING, 5, 3, f"pads = [0, {pads}, 0, 0]")} }}"""
    feeds = [{"x": noise(1, 3, 2, size)} for size in (1, 2, 3, 4, 5)]
    result = same_at_every_level(parse(text, 19, w=(3, 3, 1, 1)), *feeds)
    assert [fate.replaced for fate in result.report.others] == [replaced]


def test_on_a_device(device):
    body = f"""{pool(MAX, 3, 2, "ceil_mode = 0").replace("y =", "p =")}
        y = ReduceMean <axes = [2, 3], keepdims = 0> (p)"""
    result = same_at_every_level(after_conv(body), *widths(1, 2, 3), devices=[device])
    assert {"CkMaxPool", "CkReduceMean"} <= set(op_types(result.model))


def test_an_overhanging_pool_is_not_taken_for_half_the_size():
    body = f"""{pool(MAX, 2, 2, "ceil_mode = 0").replace("y =", "p =")}
        longer = Conv <pads = [0, 1, 0, 0]> (p, w)
        other = Conv <strides = [1, 2], dilations = [1, 1], pads = [0, 1, 0, 1]> (x, v)
        y = Add(longer, other)"""
    same_at_every_level(after_conv(body, v=np.ones((8, 8, 1, 2), np.float32)), *widths(1, 2, 5))


PADDED = "Conv <pads = [0, 2, 0, 2]> (x, w, b)"


@pytest.mark.parametrize("width", ["W", 0])
@pytest.mark.parametrize(
    "body",
    [
        f"y = {PADDED}",
        "y = Conv <pads = [0, 3, 0, 1], group = 4> (x, depthwise, b)",
        "c = ConvTranspose <strides = [1, 2]> (x, w, b)  y = Relu(c)",
        f"c = {PADDED}  d = ConvTranspose(x, w)  s = Add(c, d)  t = Tanh(s)  y = Mul(t, gain)",
    ],
)
def test_padding_alone_gives_the_result_for_an_empty_image(body, width):
    weights = {"w": (4, 4, 1, 3), "depthwise": (4, 1, 1, 3), "b": (4,), "gain": (4, 1, 1)}
    model = parse(f"(float[2,4,3,{width}] x) => (float[] y) {{ {body} }}", **weights)
    sizes = (0, 2) if width else (0,)
    same_at_every_level(model, *({"x": noise(2, 4, 3, size)} for size in sizes))


def test_an_empty_image_on_a_device(device):
    text = f"""(float[2,8,3,W] x, float[2,8,3,V] z) => (float[] y) {{
        c = {PADDED}  d = {PADDED.replace("x", "z")}  s = Add(c, d)  y = Relu(s) }}"""
    feed = {"x": noise(2, 8, 3, 0), "z": noise(2, 8, 3, 0)}
    same_at_every_level(parse(text, w=(8, 8, 1, 3), b=(8,)), feed, devices=[device])
