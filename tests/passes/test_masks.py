"""Step functions, sines, masks and uint8 images in a model."""

import numpy as np
import pytest
from onnx import TensorProto

import ckconv_ort
from ckconv_ort.ops import DOMAIN
from support.graphs import noise, op_types, parse, rewritten, run
from support.levels import open_at, same_at_every_level
from support.node_tests import check_node_test, node_tests

# Depthwise filters of 1, whose kernels compile quickly and round nothing.
CONV = "Conv <group = 3>"
ONES = np.ones((3, 1, 1, 1), np.float32)
NUMBERS = {"zero": 0, "half": 0.5, "full": 255}


def build(text, kind=np.float32, opset=17, **constants):
    numbers = {name: np.array(data, kind) for name, data in NUMBERS.items()}
    return parse(text, opset, w=ONES.astype(kind), **numbers | constants)


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def left(model):
    return [
        node.op_type
        for node in model.graph.node
        if node.domain != DOMAIN and node.op_type != "Constant"
    ]


def assert_same(model, optimized, feed, device):
    for actual, wanted in zip(
        ckconv_ort.session(optimized, device).run(None, feed), run(model, feed), strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, strict=True)


IN, OUT = "Transpose <perm = [0, 3, 1, 2]>", "Transpose <perm = [0, 2, 3, 1]>"
SCALED = (
    f"d = Div(f, full)  c = {CONV} (d, w)  s = Sqrt(c)  m = Mul(s, full)  k = Clip(m, zero, full)"
)
# The image's sizes, the nodes, and how many kernels we run beside the convolution.
IMAGES = {
    "interleaved": (
        "N,H,W,3",
        f"t = {IN} (x)  f = Cast <to = 1> (t)  {SCALED}"
        f"  r = Round(k)  b = Cast <to = 2> (r)  y = {OUT} (b)",
        2,
    ),
    "cast outside": (
        "N,H,W,3",
        f"t = Cast <to = 1> (x)  f = {IN} (t)  {SCALED}  t2 = {OUT} (k)  y = Cast <to = 2> (t2)",
        3,
    ),
    "planar": ("N,3,H,W", f"f = Cast <to = 1> (x)  {SCALED}  y = Cast <to = 2> (k)", 4),
    "one image": (
        "H,W,3",
        f"u = Unsqueeze(x, first)  t = {IN} (u)  f = Cast <to = 1> (t)  {SCALED}"
        f"  b = Cast <to = 2> (k)  o = {OUT} (b)  y = Squeeze(o, first)",
        2,
    ),
}


def image_model(name):
    sizes, body, _ = IMAGES[name]
    model = build(f"(uint8[{sizes}] x) => (uint8[{sizes}] y) {{ {body} }}", first=np.int64([0]))
    shape = [{"N": 2, "H": 9, "W": 13, "3": 3}[size] for size in sizes.split(",")]
    return model, {"x": pixels(*shape)}


@pytest.mark.parametrize("name", IMAGES)
def test_only_the_bytes_of_an_image_leave_our_ops(name):
    model, feed = image_model(name)
    optimized = same_at_every_level(model, feed, {"x": feed["x"][:1]}).model
    assert set(left(optimized)) <= {"Shape", "Concat", "Gather"}  # Of sizes.
    kernels = [op for op in op_types(optimized) if op not in ("CkConv", "CkReshape") and "Ck" in op]
    assert len(kernels) == IMAGES[name][2]


@pytest.mark.parametrize("name", ["interleaved", "planar"])
def test_an_image_on_every_device(name, device):
    model, feed = image_model(name)
    assert_same(model, rewritten(model).model, feed, device)


def test_the_bytes_of_an_fp16_model_are_scaled_as_they_are_cast():
    text = f"""(uint8[1,4,5,3] x) => (uint8[1,4,5,3] y) {{ t = {IN} (x)  f = Cast <to = 10> (t)
        d = Div(f, full)  c = {CONV} (d, w)  m = Mul(c, full)  r = Round(m)
        b = Cast <to = 2> (r)  y = {OUT} (b) }}"""
    optimized, feed = rewritten(build(text, np.float16)).model, {"x": pixels(1, 4, 5, 3)}
    assert op_types(optimized) == ["CkElementwise", "CkConv", "CkElementwise"]
    for device in (None, "cpu"):
        np.testing.assert_array_equal(
            open_at(optimized, device=device).run(None, feed), [feed["x"]]
        )


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("uint8", "m = Mul(c, full)  k = Clip(m, zero, full)  y = Cast <to = 2> (k)"),
        ("uint8", f"m = Mul(c, full)  t = {OUT} (m)  y = Cast <to = 2> (t)"),
        ("uint8", "m = Mul(c, full)  y = Cast <to = 2> (m)"),
        ("bool", "m = Mul(c, least)  k = Max(m, zero)  b = Cast <to = 9> (k)  y = Not(b)"),
    ],
)
def test_a_cast_to_bytes_reads_fp16_as_the_runtime_does(result, body):
    """In fp32, half of the 255ths times 255 lie just below a whole number."""
    text = f"(float16[1,3,5,17] x) => ({result}[1,?,?,?] y) {{ c = {CONV} (x, w)  {body} }}"
    model = build(text, np.float16, least=np.array(2**-24, np.float16))
    feed = {"x": np.float16(np.arange(255) / 255).reshape(1, 3, 5, 17)}
    assert not left(same_at_every_level(model, feed).model)


MASKS = f"""(float[N,3,H,W] x, bool[N,3,H,W] given, bool[W] columns)
    => (float[N,3,H,W] y, bool[N,3,H,W] mask) {{
    c = {CONV} (x, w)  above = Greater(c, half)  mask = Xor(above, given)
    a = Where(mask, c, zero)  d = {CONV} (a, w)
    n = Not(mask)  o = Or(n, columns)  f = Cast <to = 1> (o)  y = Add(d, f) }}"""


def masks_feed(batch):
    x = noise(batch, 3, 5, 7)
    return {"x": x, "given": x[..., ::-1] > 0, "columns": noise(7) > 0}


def test_masks_are_inputs_outputs_and_read_by_other_kernels(device):
    model = build(MASKS)
    optimized = rewritten(model).model
    assert not left(optimized)
    assert_same(model, optimized, masks_feed(2), device)


def test_masks_at_every_level():
    same_at_every_level(build(MASKS), masks_feed(2), masks_feed(0))


def test_a_mask_in_a_branch(device):
    text = f"""(float[1,3,5,7] x, bool go) => (float[1,3,5,7] y) {{
        c = {CONV} (x, w)  m = Less(c, zero)
        y = If(go) <
            then_branch = a () => (float[1,3,5,7] t) {{
                n = Greater(c, half)  v = Where(n, c, half)  s = Where(m, zero, v)
                t = {CONV} (s, w) }},
            else_branch = b () => (float[1,3,5,7] e) {{ e = Cast <to = 1> (m) }}> }}"""
    feeds = [{"x": noise(1, 3, 5, 7), "go": np.array(go)} for go in (True, False)]
    devices = (None, "cpu") if device == "cpu" else (device,)
    assert left(same_at_every_level(build(text), *feeds, devices=devices).model) == ["If"]


def test_a_mask_of_an_fp16_value_that_the_runtime_computes():
    text = f"""(float16[1,3,5,7] x) => (float16[1,3,5,7] y) {{
        a = Atan(x)  c = {CONV} (a, w)  m = Less(a, zero)  s = Where(m, c, a)
        y = {CONV} (s, w) }}"""
    model = build(text, np.float16)
    feed = {"x": noise(1, 3, 5, 7, dtype="e")}
    assert left(same_at_every_level(model, feed).model) == ["Atan"]


def test_arithmetic_on_sizes_stays_on_the_host():
    text = f"""(float[1,3,1,1] z, float[N,H,W] x) => (float[3] y, int64[3] halved) {{
        s = Shape(x)  f = Cast <to = 1> (s)  h = Mul(f, half)  r = Floor(h)
        halved = Cast <to = 7> (r)  c = {CONV} (z, w)  v = Reshape(c, row)  y = Mul(v, r) }}"""
    model = build(text, row=np.int64([3]))
    assert left(rewritten(model).model) == ["Shape", "Cast", "Mul", "Floor", "Cast"]


@pytest.mark.parametrize("step", ["Floor", "Round", "Sin"])
def test_a_sum_is_not_narrowed_on_its_way_to(step):
    """In fp16 it would be 2048, and the product that reads it too may round it."""
    text = f"""(float[1,3,1,1] x, float[1,3,1,1] z) => (float[1,3,1,1] y, float[1,3,1,1] o) {{
        c = {CONV} (x, w)  d = {CONV} (z, w)  a = Add(c, d)  o = {CONV} (a, w)  y = {step}(a) }}"""
    model = build(text)
    feed = {"x": np.full((1, 3, 1, 1), 2048, "f"), "z": np.ones((1, 3, 1, 1), "f")}
    y, _ = ckconv_ort.session(rewritten(model, "fp16").model, "cpu").run(None, feed)
    np.testing.assert_allclose(y, run(model, feed)[0], rtol=1e-6)


def test_where_does_not_narrow_a_large_constant():
    text = f"""(float[1,3,1,2] x) => (float[1,3,1,2] y) {{
        c = {CONV} (x, w)  m = Less(c, zero)  s = Where(m, huge, c)  y = Softmax(s) }}"""
    model, feed = build(text, huge=-1e9), {"x": -np.ones((1, 3, 1, 2), np.float32)}
    (y,) = ckconv_ort.session(rewritten(model, "fp16").model, "cpu").run(None, feed)
    np.testing.assert_array_equal(y, 0.5)


def test_what_overflows_fp16_is_infinite_in_an_fp16_model():
    text = f"""(float16[1,3,1,1] x) => (float16[1,3,1,1] y) {{
        c = {CONV} (x, w)  q = Mul(c, c)  m = IsInf(q)  y = Where(m, zero, q) }}"""
    optimized = rewritten(build(text, np.float16, opset=20)).model
    feed = {"x": np.float16([2, 255, 256]).reshape(1, 3, 1, 1)}
    assert ckconv_ort.session(optimized, "cpu").run(None, feed)[0].ravel().tolist() == [4, 65024, 0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("b = Cast <to = 2> (c)  s = Add(b, b)  y = Cast <to = 1> (s)", "its type is uint8"),
        ("y = Pow(c, odd)", "fp32 does not hold its exponent"),
    ],
)
def test_what_stays(body, reason):
    text = f"(float[1,3,1,1] x) => (float[1,3,1,1] y) {{ c = {CONV} (x, w)  {body} }}"
    assert reason in str(rewritten(build(text, odd=np.array(2**24 + 1))).report)


ONNX_TESTS = node_tests(
    *("sin", "cos", "floor", "ceil", "round", "sign", "pow", "isnan", "isinf", "where"),
    *("equal", "greater", "greater_or_equal", "less", "less_or_equal"),
    *("and_", "or_", "xor", "not_"),
)
_TAKEN = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.UINT8)


def node_test(name, device):
    """Other integers stay with the runtime, but for a constant exponent."""
    case = ONNX_TESTS[name]
    is_power = name.startswith("test_pow")
    first, *others = (x.type.tensor_type.elem_type for x in case.model.graph.input)
    is_taken = all(kind in _TAKEN for kind in [first, *others * (not is_power)])
    constants = (1,) if is_power and others[0] not in _TAKEN else ()
    check_node_test(case, device, constants, is_taken)


@pytest.mark.parametrize("name", ONNX_TESTS)
def test_onnx_node_tests_on_the_cpu(name):
    node_test(name, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
@pytest.mark.parametrize("name", ONNX_TESTS)
def test_onnx_node_tests_on_a_gpu(name, device):
    node_test(name, device)
