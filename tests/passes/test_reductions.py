"""The Reduce ops, the global pools, ArgMax, ArgMin and CumSum."""

import itertools

import numpy as np
import pytest

import ckconv_ort
from ckconv_ort.ops import OPS
from ckconv_ort.passes.rules import reductions, row_norms
from support.graphs import noise, op_types, parse, relative_error, rewritten, run
from support.levels import same_at_every_level

REDUCES = [name for name in reductions.OP_TYPES if name.startswith("Reduce")]
ALL_AXES = [axes for count in range(1, 4) for axes in itertools.combinations(range(4), count)]


def ints(*values):
    return np.array(values, np.int64)


def kernels(result):
    """Those behind the convolution. Only arithmetic on sizes may be left beside them."""
    ops = op_types(result.model)
    assert {op for op in ops if not op.startswith("Ck")} <= {
        *("Concat", "Constant", "Div", "Gather", "ReduceProd", "Shape")
    }
    later = ops[ops.index("CkConv") + 1 :]
    return [op for op in later if op.startswith("Ck") and not OPS[op].is_view]


@pytest.mark.parametrize("keeps", [0, 1])
@pytest.mark.parametrize("axes", ALL_AXES, ids=str)
def test_any_axes(after_conv, axes, keeps):
    op = REDUCES[ALL_AXES.index(axes) % len(REDUCES)]
    body = f"s = Sigmoid(c)  y = {op} <keepdims = {keeps}> (s, a)"
    rank = 4 if keeps else 4 - len(axes)
    assert len(kernels(after_conv(body, rank, image="H,W", a=ints(*axes)))) <= 3


def test_a_scalar_as_an_output_and_as_an_operand(check):
    text = """(float[N,3,H,W] x) => (float s, float[N,3,H,W] y) {
        c = Conv(x, w)  s = ReduceMean <keepdims = 0> (c)  y = Sub(c, s) }"""
    assert (
        kernels(check(parse(text, w=(3, 3, 1, 1)), {"x": noise(2, 3, 4, 5)}))[0] == "CkReduceMean"
    )


@pytest.mark.parametrize("op", REDUCES)
def test_each_op_over_axes_that_are_neighbours_in_no_layout(after_conv, op):
    body = f"s = Sigmoid(c)  r = {op}(s, a)  y = Conv(r, w)"
    assert kernels(after_conv(body, a=ints(0, -1)))[:3] == [*["CkReduceRows"] * 2, "CkConv"]


@pytest.mark.parametrize("op", REDUCES)
def test_each_op_at_every_level_and_on_empty_rows(op):
    text = f"""(float[N,2,3] x) => (float[1,2,1] y) {{
        c = Conv(x, w)  s = Sigmoid(c)  y = {op}(s, a) }}"""
    model = parse(text, 18, w=(2, 2, 1), a=ints(0, 2))
    batches = (3,) if op == "ReduceMean" else (3, 0)  # ONNX leaves the mean of nothing undefined.
    result = same_at_every_level(model, *({"x": noise(batch, 2, 3)} for batch in batches))
    assert len(kernels(result)) == 1


def test_a_sum_over_all_but_the_channels_is_one_kernel(after_conv):
    body = "y = ReduceSum <keepdims = 0> (c, a)"
    assert kernels(after_conv(body, 1, a=ints(0, 2, 3))) == ["CkReduceRows"]


def test_an_attention_map_over_the_channels_changes_no_layout(after_conv):
    body = """m = ReduceMax <axes = [1]> (c)  g = GlobalMaxPool(c)  a = Mul(c, m)  b = Add(a, g)
        y = Conv(b, w)"""
    assert kernels(after_conv(body, opset=13)).count("CkLayout") == 1


@pytest.mark.parametrize("op", REDUCES)
def test_with_no_axes(after_conv, op):
    result = after_conv(f"s = Sigmoid(c)  y = {op} <noop_with_empty_axes = 1> (s)")
    is_disputed = op in ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
    assert (op in op_types(result.model)) == is_disputed == ("disagree" in str(result.report))


def test_log_sum_exp_of_masks_and_large_values(device):
    text = """(float[1,1,15] x) => (float[5] y) {
        c = Conv(x, w)  r = Reshape(c, rows)
        y = ReduceLogSumExp <axes = [1], keepdims = 0> (r) }"""
    model = rewritten(parse(text, w=[[[1]]], rows=ints(5, 3))).model
    inf = np.inf
    x = np.float32([[-inf] * 3, [-inf, 2, -inf], [1, inf, 2], [3e38, -3e38, 0], [1, np.nan, inf]])
    feed = {"x": x.reshape(1, 1, 15)}
    for (y,) in run(model, feed), ckconv_ort.session(model, device).run(None, feed):
        np.testing.assert_array_equal(y, np.float32([-inf, 2, inf, 3e38, np.nan]))


def test_a_scalar_of_an_fp16_model_is_rounded_only_as_an_output():
    text = """(float16[1,1,4] x) => (float16 s, float16[1,1,4] y) {
        c = Conv(x, w)  s = ReduceSum <keepdims = 0> (c)  y = Sub(c, s) }"""
    model = rewritten(parse(text, w=np.float16([[[1]]]))).model
    feed = {"x": np.float16([[[4096, 1, 0, 0]]])}
    for s, y in run(model, feed), ckconv_ort.session(model, "cpu").run(None, feed):
        assert (s.shape, s.dtype, s, y[0, 0, 0]) == ((), np.float16, 4096, -1)


def test_a_mean_of_means_stays_ahead_of_a_step(after_conv):
    result = after_conv("m = ReduceMean(c, a)  y = Floor(m)", a=ints(0, 3))
    assert "round twice" in str(result.report)


def test_the_expressions_of_single_nodes_never_lack_a_name():
    flags = list(itertools.product((False, True), repeat=2))
    forms = {reductions._expression(op, *each) for op in REDUCES for each in flags}
    # Two softmaxes, two Lp norms and the RMS norm.
    assert len(forms) + 5 <= row_norms._SPARE_ALIASES < OPS["CkReduceRows"].aliases


@pytest.mark.parametrize("keeps", [0, 1])
@pytest.mark.parametrize(
    ("op", "axis"), [("ArgMax", 1), ("ArgMin", -3), ("ArgMax", 0), ("ArgMin", 3)]
)
def test_the_place_of_an_extreme(op, axis, keeps):
    text = f"""(float[N,3,H,W] x) => (int64[{",".join("?" * (3 + keeps))}] y) {{
        c = Conv(x, w)  r = Relu(c)
        y = {op} <axis = {axis}, keepdims = {keeps}, select_last_index = {keeps}> (r) }}"""
    feeds = [{"x": noise(batch, 3, 4, 5)} for batch in (2, 0 if axis > 0 else 1)]
    result = same_at_every_level(parse(text, 13 + keeps, w=(6, 3, 1, 1)), *feeds)
    assert kernels(result) == ["CkLayout"] * (axis % 4 != 1) + [f"Ck{op}"]


def test_the_ops_that_leave_the_cpu_to_the_runtime_work_in_a_subgraph(device):
    text = """(float[1,1,6] x, bool yes) => (int64[1,1] y) {
        c = Conv(x, w)  s = CumSum(c, two)  i = ArgMin <axis = 2, keepdims = 0> (s)
        y = If(yes) <
            then_branch = a () => (int64[1,1] t) {
                d = Conv(s, w)  e = CumSum <reverse = 1> (d, two)
                j = ArgMax <axis = 2, keepdims = 0> (e)  t = Sub(j, i) },
            else_branch = b () => (int64[1,1] u) { u = Neg(i) }> }"""
    model, x = parse(text, w=[[[1]]], two=np.array(2)), np.float32([[[1, -2, -3, 1, 5, 2]]])
    feeds = ({"x": x, "yes": np.array(yes)} for yes in (True, False))
    result = same_at_every_level(model, *feeds, devices=(None, device))
    taken = [fate.op_type for fate in result.report.others if fate.replaced]
    assert taken == ["CumSum", "ArgMin", "CumSum", "ArgMax"]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_running_sums_need_no_change_of_layout(after_conv, axis):
    body = "s = CumSum <exclusive = 1> (c, a)  y = Conv(s, w)"
    result = after_conv(body, image="H,W", a=np.array(axis, np.int32))
    assert kernels(result) == ["CkCumSum", "CkConv", "CkLayout"]


@pytest.mark.parametrize("body", ["s = CumSum(c, two)", "s = ReduceSum(c, a)"])
def test_sums_of_an_fp16_model_may_pass_its_range(body):
    text = f"""(float16[1,1,4] x) => (float16[1,1,?] y) {{
        c = Conv(x, w)  {body}  y = Mul(s, k) }}"""
    model = parse(text, w=np.float16([[[1]]]), k=np.float16([1 / 8]), two=np.array(2), a=ints(2))
    feed = {"x": np.full((1, 1, 4), 60000, np.float16)}
    (y,) = ckconv_ort.session(rewritten(model).model, "cpu").run(None, feed)
    assert relative_error(y, run(model, feed)[0]) == 0 and y.max() == 30000
