"""An explicit Pad moves into a convolution only where that is exact."""

import numpy as np
import onnx_ir as ir
import pytest

from ckconv_ort import passes
from support.graphs import noise, op_types, parse, relative_error, run

CONSTANTS = {
    "w": (4, 4, 3, 3),
    "v": (4, 4, 3, 3),
    "wider": (4, 5, 3, 3),
    "image": np.int64([0, 0, 1, 0, 0, 0, 2, 4]),
    "crop": np.int64([0, 0, 1, -1, 0, 0, 1, 1]),
    "channel": np.int64([0, 1, 1, 1, 0, 0, 1, 1]),
    "batch": np.int64([1, 0, 1, 1, 0, 0, 1, 1]),
    "some": np.int64([1, 0, 2, 3]),
    "axes": np.int64([-1, 2]),
    "zero": 0,
    "one": 1,
}


def padded(body, opset=18, inputs="", **more):
    text = f"(float[2,4,6,7] x {inputs}) => (float[?,?,?,?] y) {{ {body} }}"
    return parse(text, opset, **CONSTANTS, **more)


def folded(model):
    return ir.to_proto(passes.FoldPads()(ir.from_proto(model)).model)


def has_a_pad(model):
    return any("Pad" in op_type for op_type in op_types(model))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("p = Pad(x, image)  y = Conv(p, w)", 11),
        ("p = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 4]> (x)  y = Conv(p, w)", 9),
        ("p = Pad(x, image, zero)  y = Conv <pads = [1, 2, 0, 1], strides = [2, 3]> (p, w)", 18),
        ('p = Pad(x, image)  y = Conv <auto_pad = "VALID", dilations = [2, 1]> (p, w)', 18),
        ('p = Pad(x, some, "", axes)  y = Conv(p, w)', 18),
        ("p = Pad(x, image)  q = Pad(p, image)  y = Conv(q, w)", 18),
        ("p = Pad(x, image)  a = Conv(p, w)  b = Conv(p, v)  y = Sub(a, b)", 18),
    ],
)
def test_zeros_around_the_image_move_in(check, body, opset):
    model, feed = padded(body, opset), {"x": noise(2, 4, 6, 7)}
    assert not has_a_pad(check(model).model)
    assert not has_a_pad(folded(model))
    assert relative_error(*run(folded(model), feed), *run(model, feed)) < 2e-5


def test_amounts_as_pytorch_computes_them(check):
    body = """rest = ConstantOfShape <value = int64[1] {0}> (four)
        all = Concat <axis = 0> (some, rest)  pairs = Reshape(all, by_two)
        reversed = Slice(pairs, back, end, first, back)  sides = Transpose(reversed)
        flat = Reshape(sides, back)  amounts = Cast <to = 7> (flat)
        p = Pad(x, amounts)  y = Conv(p, w)"""
    numbers = {"four": [4], "by_two": [-1, 2], "back": [-1], "end": [1 - 2**63], "first": [0]}
    result = check(padded(body, 17, **{name: np.int64(data) for name, data in numbers.items()}))
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLayout"]


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("p = Pad(x, image, one)  y = Conv(p, w)", 18),
        ("p = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 4], value = 1.0> (x)  y = Conv(p, w)", 9),
        ('p = Pad <mode = "reflect"> (x, image)  y = Conv(p, w)', 18),
        ("p = Pad(x, crop)  y = Conv(p, w)", 18),
        ("p = Pad(x, channel)  y = Conv(p, wider)", 18),
        ("p = Pad(x, batch)  y = Conv(p, w)", 18),
        ('p = Pad(x, image)  y = Conv <auto_pad = "SAME_UPPER"> (p, w)', 18),
        ("p = Pad(x, image)  y = ConvTranspose(p, w)", 18),
    ],
)
def test_any_other_pad_stays(check, body, opset):
    assert has_a_pad(folded(padded(body, opset)))
    check(padded(body, opset))


@pytest.mark.parametrize(
    ("declared", "feed"),
    [
        ("float zero", {"zero": np.array(3, np.float32)}),
        ("int64[8] image", {"image": np.int64([0, 0, 1, 1, 0, 0, 1, 1])}),
    ],
)
def test_a_pad_that_can_be_overridden_stays(check, declared, feed):
    model = padded("p = Pad(x, image, zero)  y = Conv(p, w)", inputs=f", {declared}")
    check(model, {"x": noise(2, 4, 6, 7)} | feed)


def test_the_pad_stays_for_its_other_readers(check):
    model = padded("p = Pad(x, image)  c = Conv <pads = [1, 1, 1, 1]> (p, w)  y = Mul(c, p)")
    assert [node.input[0] for node in folded(model).graph.node] == ["x", "x", "c"]
    check(model)
