"""MatMul and Gemm of two activations."""

import numpy as np
import onnxruntime
import pytest

import ckconv_ort
from ckconv_ort.base.errors import CkConvError
from support.graphs import noise, op_types, parse, relative_error, rewritten, run, same_outputs
from support.levels import same_at_every_level
from support.node_tests import check_node_test, node_tests

COPIES = {"CkLayout", "CkSlice", "CkTranspose"}


@pytest.mark.parametrize("image", ["6,4", "H,W"])
@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose <perm = [0, 1, 3, 2]> (c)  y = MatMul(c, t)",
        "a = Transpose <perm = [0, 2, 3, 1]> (c)  t = Transpose <perm = [0, 2, 1, 3]> (c)"
        "  p = MatMul(a, t)  y = Transpose <perm = [0, 2, 1, 3]> (p)",
        "t = Transpose <perm = [0, 2, 1, 3]> (c)  y = MatMul(left, t)",
    ],
    ids=["of-images", "of-lines", "constant-on-the-left"],
)
def test_any_sizes_at_every_level(body, image):
    text = f"(float[N,8,{image}] x) => (float[?,?,?,?] y) {{ c = Conv(x, w)  {body} }}"
    feeds = [{"x": noise(batch, 8, 6, 4)} for batch in (3, 1)]
    result = same_at_every_level(parse(text, w=noise(8, 8, 1, 1) / 3, left=(5, 8)), *feeds)
    assert "CkMatMul" in op_types(result.model)


def test_the_cpu_runs_it_though_the_options_name_a_pack(tmp_path):
    text = "(float[1,8,4,4] x) => (float[?,?,?,?] y) { c = Conv(x, w)  y = MatMul(c, c) }"
    model = parse(text, w=(8, 8, 1, 1))
    options, feed = onnxruntime.SessionOptions(), {"x": noise(1, 8, 4, 4)}
    options.add_session_config_entry("ckconv.pack", str(tmp_path))
    (y,) = ckconv_ort.session(rewritten(model).model, "cpu", options).run(None, feed)
    assert relative_error(y, run(model, feed)[0]) < 2e-5


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose <perm = [0, 2, 1]> (r)  y = MatMul(r, t)",
        "t = Transpose <perm = [0, 2, 1]> (r)  p = MatMul(t, r)"
        "  y = Transpose <perm = [1, 0, 2]> (p)",
        "a, b = Split <axis = 1, num_outputs = 2> (r)  t = Transpose <perm = [0, 2, 1]> (b)"
        "  y = MatMul(a, t)",
    ],
    ids=["input", "result", "split"],
)
def test_transposes_and_slices_cost_no_copy(after_conv, body):
    result = after_conv(f"r = Reshape(c, rows)  {body}", rank=3, rows=np.int64([0, 8, 24]))
    assert [op for op in op_types(result.model) if op in COPIES] == ["CkLayout"]  # That of x.


@pytest.mark.parametrize("unread", ["d = Shape(p)", "s = Shape(p)  d = Concat <axis = 0> (s, s)"])
def test_a_node_that_nothing_reads_leaves_one_product(unread):
    text = f"""(float[N,4,4] x) => (float[?,?,?] y) {{ c = Conv(x, w)  [product] p = MatMul(c, c)
        {unread}  y = Transpose <perm = [0, 2, 1]> (p) }}"""
    result = same_outputs(parse(text, w=(4, 4, 1)), {"x": noise(2, 4, 4)})
    assert op_types(result.model).count("CkMatMul") == 1


def test_a_copy_stays_where_no_row_or_column_would_be_contiguous(after_conv):
    result = after_conv("y = MatMul(c, k)", k=(8, 4, 5))
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLayout", "CkMatMul"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm <transA = 1, alpha = 0.3> (f, f)",
        "t = Transpose(f)  y = Gemm(f, t, one)",
        "t = Transpose(f)  m = ReduceMean(f, last)  y = Gemm <transA = 1, transB = 1> (t, f, m)",
    ],
)
def test_gemm(after_conv, body):
    result = after_conv(f"f = Flatten(c)  {body}", rank=2, one=[1.5], last=np.int64([1]))
    assert "CkMatMul" in op_types(result.model) and "Gemm" not in op_types(result.model)


def test_a_gram_matrix_of_an_fp16_model_is_computed_in_fp32():
    text = """(float16[1,2,400] x) => (float16[1,2,2] y) {
        c = Conv(x, w)  t = Transpose <perm = [0, 2, 1]> (c)  g = MatMul(c, t)  y = Div(g, n) }"""
    model = parse(text, w=np.eye(2, dtype="e")[..., None], n=np.array(400, "e"))
    result, feed = rewritten(model), {"x": noise(1, 2, 400, dtype="e") * np.float16(50)}
    (y,) = ckconv_ort.session(result.model, "cpu").run(None, feed)
    assert "compute in fp32" in str(result.report)
    assert relative_error(y, run(model, feed)[0]) < 1e-3


@pytest.mark.parametrize(("size", "reason"), [(1e6, "overflows fp16"), (1e-9, "vanish in fp16")])
def test_a_constant_that_does_not_fit_stays(after_conv, size, reason):
    result = after_conv("y = MatMul(k, c)", dtype="fp16", tolerance=2e-3, k=noise(5, 6) * size)
    assert reason in str(result.report.others)


def test_sizes_that_cannot_fit_are_an_error():
    text = "(float[1,2,3] x) => (float[] y) { c = Conv(x, w)  y = MatMul(c, c) }"
    with pytest.raises(CkConvError, match="has 3 columns, and its second 2 rows"):
        ckconv_ort.optimize(parse(text, w=(2, 2, 1)))


ONNX_TESTS = {
    name: case
    for name, case in node_tests("matmul", "gemm").items()
    # The runtime knows no opset in which a Gemm takes other ranks.
    if "gemm" not in name or all(x.ndim == 2 and x.size for x in case.data_sets[0][0][:2])
}
BRIEF = ("test_matmul_bcast", "test_gemm_transposeA")
# A result of rank 0, and a beta for an addend that is not constant.
LEFT = {"test_matmul_1d_1d", "test_gemm_beta", "test_gemm_all_attributes"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in BRIEF else pytest.mark.full) for n in ONNX_TESTS]
)
def test_onnx_node_tests(name, device):
    check_node_test(ONNX_TESTS[name], device, is_taken=name not in LEFT)
