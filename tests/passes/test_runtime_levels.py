"""A model that ran still runs, whatever the runtime inlines, infers, moves or reuses."""

import numpy as np
import onnx
import pytest

from support.graphs import noise, op_types, parse
from support.levels import same_at_every_level

IMAGE = "float[1,C,2,2]"
LOOP = {"once": np.array(1), "never": np.array(0), "yes": np.array(True)}


def integers(**lists):
    return {name: np.array(data, np.int64) for name, data in lists.items()}


def loop(result, first, body, turns="once", image="float[]"):
    """`body` leads from RESULT_state to RESULT_next."""
    return f"""{result} = Loop({turns}, yes, {first}) <body = step (int64 {result}_i,
        bool {result}_go, {image} {result}_state) => (bool {result}_on, {image} {result}_next) {{
            {result}_on = Identity({result}_go)  {body} }}>"""


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("outer", "exclude"),
    [
        ("a = Conv(x, w)", []),
        ("c = Conv(x, w)  a = Tanh(c)", []),
        ("c = Conv(x, w)  a = Cast <to = 1> (c)", ["a"]),
        ("c = Conv(x, w)  a = Identity(c)", ["a"]),
    ],
)
def test_the_same_op_inside_and_outside_a_subgraph(outer, exclude, channels):
    inmost = loop("z", "q", "r = Conv(q, w)  s = Conv(a, w)  z_next = Sum(r, s, q, a)")
    body = f"p = Conv(a, w)  q = Tanh(p)  {inmost}  y_next = Max(z, a)"
    text = f"({IMAGE} x) => (float[] y) {{ {outer}  {loop('y', 'a', body)} }}"
    model = parse(text.replace("C,", f"{channels},"), w=(channels, channels, 1, 1), **LOOP)
    same_at_every_level(model, {"x": noise(1, channels, 2, 2)}, exclude=exclude)


def test_values_with_the_names_that_inlining_gives():
    text = """(float[1,2,3] x) => (float[] y) {
        _inlfunc_CkConv_v0 = Atan(x)  c = Conv(_inlfunc_CkConv_v0, w)  y = Atan(c) }"""
    same_at_every_level(parse(text, w=(2, 2, 1)), {"x": noise(1, 2, 3)})


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("size", "node"),
    [
        (2, "MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)"),
        (1, "AveragePool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)"),
        (2, 'MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1, auto_pad = "VALID"> (x)'),
    ],
)
def test_a_pool_whose_inferred_size_is_too_large(size, node, declared):
    text = f"""(float[1,1,{size}] x) => (float[] y) {{
        a = Conv <strides = [2]> (x, w)  s = Atan(a)  p = {node}  q = Conv(p, w)
        y = Add(s, q) }}"""
    model = parse(text, w=[[[2]]])
    if declared:
        model.graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
    same_at_every_level(model, {"x": noise(1, 1, size)})


def test_a_slice_whose_inferred_size_is_too_small():
    text = """(float[1,2,3] x) => (float[] y) {
        c = Conv(x, w)  r = Slice(c, back, largest, back, back)  y = Concat <axis = 2> (c, r) }"""
    model = parse(text, w=(2, 2, 1), **integers(back=[-1], largest=[2**63 - 1]))
    same_at_every_level(model, {"x": noise(1, 2, 3)})


def test_sizes_that_were_declared_before_an_input_became_dynamic():
    text = """(float[N,2,3] x, float[1,2,3] z) => (float[] y)
        <float[1,2,3] c, float[1,2,3] s, float[1,2,3] t> {
        d = Conv(z, w)  e = Atan(d)  f = Conv(e, w)
        c = Conv(x, w)  s = Atan(c)  t = Hardmax(s)  y = Add(t, f) }"""
    result = same_at_every_level(
        parse(text, w=(2, 2, 1)), {"x": noise(1, 2, 3), "z": noise(1, 2, 3)}
    )
    (declared,) = (info for info in result.model.graph.value_info if info.name == "s")
    assert [dim.dim_value for dim in declared.type.tensor_type.shape.dim] == [0, 2, 3]


@pytest.mark.parametrize("source", [loop("a", "x", "a_next = Conv(a_state, w)"), "a = Conv(x, w)"])
@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_pad_that_names_its_axes(source, mode):
    text = f"""(float[N,1,24,7] x) => (float[] y) {{
        {source}  t = Transpose <perm = [1, 2, 3, 0]> (a)  p = Pad(t, first)
        q = Pad <mode = "{mode}"> (p, second, "", axes)  y = Conv(q, v) }}"""
    pads = integers(first=[0, 0, 1, 3, 0, 0, 0, 1], second=[2, 0, 0, 0, 3, 1, 0, 0])
    weights = {"w": (1, 1, 1, 1), "v": (2, 24, 1, 1)}
    model = parse(text, 19, **weights, **pads, **integers(axes=[3, 2, 1, 0]), **LOOP)
    same_at_every_level(model, {"x": noise(2, 1, 24, 7)})


@pytest.mark.parametrize(
    "residual",
    [
        "r = Identity(z)",
        "r = Reshape(z, same)",
        "s = SequenceConstruct(z)  r = SequenceAt(s, never)",
        "o = Optional(z)  r = OptionalGetElement(o)",
        loop("r", "z", "r_next = Identity(r_state)"),
        loop("r", "z", "r_next = Neg(r_state)", "never"),
        """r = If(flag) <then_branch = a () => (float[] e) { e = Identity(z) },
            else_branch = b () => (float[] f) { f = Neg(z) }>""",
    ],
)
def test_a_fed_residual_is_not_overwritten(residual):
    text = f"""(float[1,3,2] x, float[1,3,2] z, bool flag) => (float[] y)
        <float[1,3,2] r> {{
        {residual}  known = Reshape(r, same)
        a = Transpose <perm = [0, 2, 1]> (x)  b = Transpose <perm = [0, 2, 1]> (known)
        c = Conv(a, w)  d = Add(c, b)  y = Conv(d, w) }}"""
    model = parse(text, w=(2, 2, 1), **integers(same=[1, 3, 2]), **LOOP)
    feed = {"x": noise(1, 3, 2), "z": noise(1, 3, 2) + 1, "flag": np.array(True)}
    assert "CkConvAdd" in op_types(same_at_every_level(model, feed).model)


def test_a_pool_with_an_empty_result_on_channels_that_the_runtime_would_block():
    text = """(float[2,8,h,w] x) => (float[?,?,?,?] y) {
        c = Conv(x, k)
        p = Pad(c, pads, fill)
        y = AveragePool <kernel_shape = [3, 3], pads = [0, 1, 0, 0], ceil_mode = 1> (p)
    }"""
    pads = np.int64([0, 0, 0, 0, 0, 0, 1, 1])
    model = parse(text, 22, 10, k=(8, 8, 1, 1), pads=pads, fill=3)
    same_at_every_level(model, {"x": noise(2, 8, 1, 1)})


def test_a_body_reads_an_fp16_value_from_outside():
    """The two changes of layout cancel, and the value takes the name of one in a function."""
    text = """(float16[1,2,2,3] x, bool yes) => (float16[?,?,?,?] y) {
        v = Conv <group = 2> (x, w)
        y = Loop(one, yes, v) <body = b (int64 i, bool on, float16[] s) => (bool h, float16[] t) {
            c = Conv <group = 2, strides = [2, 3]> (s, w)  t = Mod <fmod = 1> (v, c)
            h = Identity(on) }> }"""
    model = parse(text, w=np.ones((2, 1, 1, 1), np.float16), one=np.array(1))
    same_at_every_level(model, {"x": noise(1, 2, 2, 3, dtype="e"), "yes": np.array(True)})
