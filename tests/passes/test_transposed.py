"""ConvTranspose and the gradient nodes: known values, fusion, and what is left or rejected."""

import itertools

import numpy as np
import pytest

from ckconv_ort import CkConvError, optimize
from support.graphs import noise, norm, op_types, parse, rewritten, run, same_outputs


def row(*values):
    return np.float32([[values]])


def transposed(attributes, shape="1,1,3", **weights):
    body = f'["it"] y = ConvTranspose <{attributes}> (x, w)'
    return parse(f"(float[{shape}] x) => (float[?,?,?] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("shape", ["1,1,3", "N,1,L"])
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("pads = [0, 1]", [1, 1, 3, 2, 5, 3]),
        ("output_shape = [6]", [1, 3, 2, 5, 3, 3]),
        ("output_shape = [1, 1, 6]", [1, 3, 2, 5, 3, 3]),
        ("output_shape = [6], pads = [0, 1]", [1, 3, 2, 5, 3, 3]),
        ("output_shape = [8]", [1, 1, 3, 2, 5, 3, 3, 0]),
        ('auto_pad = "SAME_UPPER"', [1, 1, 3, 2, 5, 3]),
        ('auto_pad = "SAME_UPPER", output_padding = [1]', [1, 3, 2, 5, 3, 3]),
    ],
)
def test_known_values(attributes, expected, shape):
    feed = {"x": row(1, 2, 3)}
    result = rewritten(transposed(f"strides = [2], {attributes}", shape, w=row(1, 1, 1)))
    assert op_types(result.model)[:2] == ["CkLayout", "CkConvTranspose"]
    assert run(result.model, feed)[0].ravel().tolist() == expected


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_all_that_follows_is_fused_over_dynamic_sizes(groups):
    window = f"<group = {groups}, strides = [2, 3], output_padding = [1, 0]>"
    text = f"""(float[N,4,H,W] x) => (float[N,8,?,?] y) {{
        skip = ConvTranspose {window} (x, v)  r = Relu(skip)
        t = ConvTranspose {window} (x, w, shift)
        n = BatchNormalization(t, gain, shift, mean, variance)
        b = Add(n, more)  s = Add(b, r)  y = Relu(s) }}"""
    shape = (4, 8 // groups, 3, 2)
    model = parse(text, w=shape, v=shape, more=(8, 1, 1), **norm(8))
    result = same_outputs(model, {"x": noise(2, 4, 3, 5)}, {"x": noise(1, 4, 4, 1)})
    assert result.report.convolutions[1].fused == ("BatchNormalization", "Add", "Add", "Relu")
    assert op_types(result.model)[1:] == ["CkConvTranspose", "CkConvTransposeAdd", "CkLayout"]


def test_down_and_up_again_is_not_certain_to_give_the_size_back():
    text = """(float[1,2,L] x) => (float[1,2,?] y) {
        d = Conv <strides = [2]> (x, w)  u = ConvTranspose <strides = [2]> (d, w)
        y = Add(u, x) }"""
    result = same_outputs(parse(text, w=(2, 2, 1)), {"x": noise(1, 2, 2)}, {"x": noise(1, 2, 5)})
    assert [fate.fused for fate in result.report.convolutions] == [(), ()]


@pytest.mark.parametrize(
    ("attributes", "shape", "w", "fault"),
    [
        ("group = 3", "1,32,3", (32, 1, 1), "3 groups do not divide its 32 input channels"),
        ("group = 1", "1,2,3", (3, 2, 1), "input has 2 channels"),
        ("output_padding = [-1]", "1,1,3", (1, 1, 1), "output_padding"),
        ("output_shape = [4, 4]", "1,1,3", (1, 1, 1), "output_shape"),
        ("output_shape = [0]", "1,1,3", (1, 1, 1), "output_shape"),
        ("kernel_shape = [2]", "1,1,3", (1, 1, 1), "kernel_shape"),
    ],
)
def test_a_malformed_node_is_named(attributes, shape, w, fault):
    with pytest.raises(CkConvError, match=f"ConvTranspose node 'it' is malformed: .*{fault}"):
        optimize(transposed(attributes, shape, w=w))


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [('strides = [2], auto_pad = "SAME_UPPER"', "disagree"), ("pads = [2, 1]", "leave nothing")],
)
def test_left_with_a_reason(attributes, reason):
    (fate,) = optimize(transposed(attributes, w=row(1))).report.convolutions
    assert reason in fate.reason


def gradient(call, x, dy, output="dw", element="float"):
    inputs = f"{element}[{dy}] dy, {element}[{x}] x, {element}[1,1,2] w"
    return parse(f'({inputs}) => ({element}[?,?,?] {output}) {{ ["it"] {call} (dy, x, w) }}')


def test_a_known_weight_gradient():
    model = rewritten(gradient('"", dw = com.microsoft.ConvGrad', "1,1,3", "1,1,2")).model
    assert run(model, {"dy": row(1, 1), "x": row(1, 2, 3), "w": row(1, 1)})[0].tolist() == [
        [[3, 5]]
    ]


def test_an_fp16_weight_gradient_overflows_to_infinity():
    text = """(float16[5,3,3,3] dy, float16[5,1,3,3] x, float16[3,1,1,1] w) => (float16[3,1,1,1] dw)
        { "", dw = com.microsoft.ConvGrad(dy, x, w) }"""
    shapes = {"dy": (5, 3, 3, 3), "x": (5, 1, 3, 3), "w": (3, 1, 1, 1)}
    feed = {name: np.full(shape, 64, np.float16) for name, shape in shapes.items()}
    assert run(rewritten(parse(text)).model, feed)[0].ravel().tolist() == [np.inf] * 3


def test_a_disputed_transposed_gradient_follows_the_runtime():
    call = '"", dw = com.microsoft.ConvTransposeGrad <strides = [4], auto_pad = "SAME_UPPER">'
    result = rewritten(gradient(call, "1,1,2", "1,1,6"))
    assert "ConvTransposeGrad 'it' follows ONNX Runtime: runtimes disagree" in str(result.report)
    feed = {"dy": row(*range(1, 7)), "x": row(1, 1), "w": row(1, 1)}
    assert run(result.model, feed)[0].ravel().tolist() == [6, 8]


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_a_gradient_is_that_of_the_forward_node_as_it_runs_or_is_refused(op_type, side):
    replaced = 0
    for taps, stride, size in itertools.product((1, 2), (2, 4), (3, 4)):
        window, w = f'<strides = [{stride}], auto_pad = "{side}">', noise(1, 1, taps)
        text = f"(float[N,1,{size}] x) => (float[?,?,?] y) {{ y = {op_type} {window} (x, w) }}"
        (jacobian,) = run(parse(text, w=w), {"x": np.eye(size, dtype=np.float32)[:, None]})
        dy = noise(1, 1, jacobian.shape[2])
        text = f"""(float[1,1,{dy.size}] dy, float[1,1,{size}] x) => (float[?,?,?] dx) {{
            dx = com.microsoft.{op_type}Grad {window} (dy, x, w) }}"""
        result = optimize(parse(text, w=w))
        (fate,) = result.report.convolutions
        assert fate.replaced or "runtimes disagree" in fate.reason
        if fate.replaced:
            replaced += 1
            (dx,) = run(result.model, {"dy": dy, "x": noise(1, 1, size)})
            np.testing.assert_allclose(dx.ravel(), jacobian[:, 0] @ dy.ravel(), atol=1e-6)
    assert replaced >= 4


@pytest.mark.parametrize("op_type", ["ConvGrad", "ConvTransposeGrad"])
def test_bad_gradient_nodes(op_type):
    call = f'"", dw = com.microsoft.{op_type}'
    with pytest.raises(CkConvError, match="'it' is malformed: its dY has 3 elements on axis 2"):
        optimize(gradient(call, "1,1,3", "1,1,3"))
    (fate,) = optimize(gradient(call, "1,1,L", "1,1,M", element="double")).report.convolutions
    assert "double" in fate.reason


def test_a_gradient_of_unknown_type_and_shape():
    text = """(float[1,1,3] x, float[1,1,2] w) => (float[1,1,3] dx) {
        dy = local.Head(x)  dx = com.microsoft.ConvGrad(dy, x, w) }"""
    functions = """<domain: "local", opset_import: ["": 17]> Head (x) => (y) {
        i = Constant <value_ints = [0, 1]> ()  y = Gather <axis = 2> (x, i) }"""
    model = rewritten(parse(text, functions=functions)).model
    assert run(model, {"x": row(1, 2, 3), "w": row(1, 10)})[0].tolist() == [[[1, 12, 20]]]
