"""Expand, Tile, SpaceToDepth, a Pad that crops, and dilated pools."""

import itertools

import numpy as np
import pytest

import ckconv_ort
from ckconv_ort.ops import OPS
from support.graphs import noise, op_types, parse
from support.levels import same_at_every_level

IMAGES = ["6,4", "H,W"]


def ints(*values):
    return np.array(values, np.int64)


def between(result):
    """Our kernels between the first convolution and the last."""
    ops = [op for op in op_types(result.model) if op in OPS and not OPS[op].is_view]
    assert ops[:2] + ops[-2:] == ["CkLayout", "CkConv", "CkConv", "CkLayout"]
    return ops[2:-2]


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(
    ("body", "kernels"),
    [
        ("p = GlobalMaxPool(c)  s = Shape(c)  e = Expand(p, s)", "CkReduceRows CkExpand"),
        (
            "p = GlobalMaxPool(c)  s = Shape <start = 2> (c)  e = Expand(p, s)",
            "CkReduceRows CkExpand",
        ),
        ("p = GlobalMaxPool(c)  e = Expand(p, short)", "CkReduceRows CkExpand"),
        ("s = Shape(c)  k = Expand(token, s)  e = Concat <axis = 2> (k, c)", "CkExpand CkConcat"),
        ("e = Tile(c, repeats)", "CkTile"),
        ("e = Expand(c, one)", ""),
    ],
)
def test_repetitions(after_conv, body, kernels, image):
    constants = {"short": ints(2, 3), "one": ints(1), "repeats": ints(2, 1, 1, 3)}
    result = after_conv(f"{body}  y = Conv(e, w)", image=image, token=(8, 1, 1), **constants)
    assert between(result) == kernels.split()


def test_an_expand_of_a_scalar_and_a_tile_by_computed_amounts():
    text = """(float[N,2,W] x) => (float[?,?,?] y, float[?,?,?] z) {
        c = Conv(x, w)  s = Shape(c)  m = ReduceMax <keepdims = 0> (c)  y = Expand(m, s)
        z = Tile(c, s) }"""
    result = same_at_every_level(
        parse(text, w=(2, 2, 1)), {"x": noise(3, 2, 4)}, {"x": noise(0, 2, 1)}
    )
    assert {"CkExpand", "CkTile"} <= set(op_types(result.model))


@pytest.mark.parametrize("sizes", ["2,2,6,12", "N,2,6,12", "N,2,H,12", "N,2,H,W"])
@pytest.mark.parametrize("block", [1, 2, 3])
def test_space_to_depth_is_one_copy(check, block, sizes):
    text = f"""(float[{sizes}] x) => (float[?,?,?,?] y) {{
        c = Conv(x, w)  d = SpaceToDepth <blocksize = {block}> (c)  y = Conv(d, v) }}"""
    model = parse(text, 13, w=(3, 2, 1, 1), v=(2, 3 * block**2, 1, 1))
    feeds = [{"x": noise(batch, 2, 6, 12)} for batch in ((2, 0) if "N" in sizes else (2,))]
    assert between(check(model, *feeds)) == ["CkTranspose"] * (block > 1)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_each_mode_of_space_to_depth_undoes_depth_to_space(mode):
    text = f"""(float[1,8,2,3] x) => (float[1,8,2,3] y) {{ c = Conv(x, w)
        d = DepthToSpace <blocksize = 2, mode = "{mode}"> (c)
        y = SpaceToDepth <blocksize = 2, mode = "{mode}"> (d) }}"""
    model = ckconv_ort.optimize(parse(text, 28, w=np.eye(8, dtype="f").reshape(8, 8, 1, 1))).model
    for each in model, *model.functions:  # The runtime may not know the opset that has modes.
        next(opset for opset in each.opset_import if not opset.domain).version = 21
    x = noise(1, 8, 2, 3)
    np.testing.assert_array_equal(ckconv_ort.session(model, "cpu").run(None, {"x": x})[0], x)


def test_space_to_depth_takes_an_input_of_the_graph_as_it_is(check):
    text = """(float[N,3,H,W] x) => (float[?,?,?,?] y) {
        d = SpaceToDepth <blocksize = 2> (x)  y = Conv(d, w) }"""
    ops = op_types(check(parse(text, w=(4, 12, 1, 1)), {"x": noise(2, 3, 4, 6)}).model)
    assert "CkLayout" not in ops[: ops.index("CkConv")] and "SpaceToDepth" not in ops


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize(
    ("pads", "kernels"),
    [((0, 0, -1, 0, 0, 0, -2, -1), "CkSlice"), ((0, 0, -2, 2, 0, 0, 1, -1), "CkPad CkSlice")],
)
def test_a_pad_that_crops(after_conv, pads, kernels, mode, image):
    body = f'p = Pad <mode = "{mode}"> (c, pads, fill)  y = Conv(p, w)'
    assert between(after_conv(body, image=image, pads=ints(*pads), fill=3)) == kernels.split()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_pad_that_shifts_an_empty_axis(check, mode):
    text = f"""(float[N,1,2] x) => (float[N,1,2] y) {{
        c = Conv(x, w)  y = Pad <mode = "{mode}"> (c, pads) }}"""
    check(parse(text, w=[[[1]]], pads=ints(-1, 0, 0, 1, 0, 0)), {"x": noise(0, 1, 2)})


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_dilated_pool_is_right_on_every_image_or_stays(check, op):
    """On an image that is smaller than the dilation, a window may meet only padding."""
    fates = set()
    for size, dilation, stride, pad, ceil in itertools.product(
        *[(2, 3)] * 2, (1, 2), *[(0, 1)] * 2
    ):
        pads = [pad * (size - 1), pad * (size - 1 - ceil)]
        text = f"""(float[1,1,W] x) => (float[1,1,?] y) {{ c = Conv(x, w)  y = {op} <pads = {pads},
            kernel_shape = [{size}], dilations = [{dilation}], strides = [{stride}],
            ceil_mode = {ceil}> (c) }}"""
        least = max((size - 1) * dilation + 2 - sum(pads) - stride, 1)
        feeds = ({"x": noise(1, 1, width)} for width in range(least, least + 6))
        result = check(parse(text, 19, w=[[[1]]]), *feeds)
        fates.add(result.report.others[0].reason)
    assert None in fates and "a dilated window may step over all of a small image" in fates
