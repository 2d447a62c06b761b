"""DepthToSpace, which becomes one copy."""

import numpy as np
import pytest

import ckconv_ort
from support.graphs import noise, op_types, parse, relative_error, rewritten, run


def upscaler(mode, block, sizes, tail="y = Conv(d, v)"):
    text = f"""(float[{sizes}] x) => (float[?,?,?,?] y) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, w)
        d = DepthToSpace <blocksize = {block}, mode = "{mode}"> (c)  {tail} }}"""
    return parse(text, 19, w=noise(3 * block**2, 1, 3, 3), v=noise(3, 3, 1, 1), by=[1, 1, 2, 2])


def copies(model):
    """The kernels behind the first convolution."""
    ops = [op for op in op_types(model) if op.startswith("Ck") and "Reshape" not in op]
    return ops[ops.index("CkConv") + 1 :]


@pytest.mark.parametrize("sizes", ["2,1,5,4", "N,1,5,4", "N,1,H,4", "N,1,H,W"])
@pytest.mark.parametrize(("mode", "block"), [("DCR", 2), ("CRD", 2), ("DCR", 3), ("CRD", 4)])
def test_it_is_one_copy_between_convolutions_and_at_the_end(mode, block, sizes, check):
    feeds = [{"x": noise(batch, 1, 5, 4)} for batch in ((2, 0) if "N" in sizes else (2,))]
    between = check(upscaler(mode, block, sizes), *feeds)
    assert copies(between.model) == ["CkTranspose", "CkConv", "CkLayout"]
    at_the_end = check(upscaler(mode, block, sizes, "y = Identity(d)"), *feeds)
    assert copies(at_the_end.model) == ["CkTranspose"]


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_it_takes_an_input_of_the_graph_as_it_is(mode, check):
    text = f"""(float[N,8,H,W] x) => (float[?,?,?,?] y) {{
        d = DepthToSpace <blocksize = 2, mode = "{mode}"> (x)  y = Conv(d, w) }}"""
    feeds = {"x": noise(2, 8, 3, 5)}, {"x": noise(0, 8, 1, 2)}
    ops = op_types(check(parse(text, 13, w=noise(4, 2, 1, 1)), *feeds).model)
    assert "CkLayout" not in ops[: ops.index("CkConv")] and "DepthToSpace" not in ops


def test_blocks_of_one_pixel_need_no_copy(check):
    result = check(upscaler("DCR", 1, "N,1,H,W"), {"x": noise(2, 1, 5, 4)})
    assert copies(result.model) == ["CkConv", "CkLayout"]


def test_an_upscaler_with_a_resized_shortcut_runs_on_the_device(device):
    tail = 't = Concat <axis = 1> (x, x, x)  r = Resize(t, "", by)  y = Add(d, r)'
    model, feed = upscaler("CRD", 2, "N,1,H,W", tail), {"x": noise(2, 1, 5, 7)}
    optimized = rewritten(model).model
    assert not {"DepthToSpace", "Resize", "Add"} & set(op_types(optimized))
    (y,) = ckconv_ort.session(optimized, device).run(None, feed)
    assert np.isfinite(y).all() and relative_error(y, run(model, feed)[0]) < 2e-5
