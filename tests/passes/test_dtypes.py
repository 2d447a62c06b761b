"""The types that we compute in, and the fallback functions in every opset."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import DType
from ckconv_ort.passes.fusion.rounding import round_once
from ckconv_ort.passes.optimizer import optimize
from support.graphs import noise, op_types, parse, relative_error, rewritten, run, same_outputs

EVERY_OP = """(float[2,4,6,6] x) => (float[2,5] y) {
    a = Conv(x, w)  b = Conv(a, w)  s = Add(a, b)  r = Relu(s)
    m = MaxPool <kernel_shape = [2, 2]> (r)  p = AveragePool <kernel_shape = [2, 2]> (m)
    g = GlobalAveragePool(p)  f = Flatten(g)  y = MatMul(f, fc) }"""


def runtime_has(opset):
    try:
        run(parse("(float x) => (float y) { y = Neg(x) }", opset), {"x": noise()})
    except Exception as error:
        if "opset" not in str(error).lower():
            raise
        return False
    return True


@pytest.mark.parametrize("opset", range(13, onnx.defs.onnx_opset_version() + 1))
@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 2e-5), ("fp16", 1e-3), ("bf16", 8e-3)])
def test_every_function_in_every_opset(opset, dtype, tolerance):
    model = parse(EVERY_OP, opset, w=(4, 4, 1, 1), fc=(4, 5))
    result = rewritten(model, dtype).model
    assert len(result.functions) == 8
    assert result.opset_import[0].version == opset
    if not runtime_has(opset):
        pytest.skip(f"the checker passed; this runtime does not know opset {opset}")
    feed = {"x": noise(2, 4, 6, 6)}
    assert relative_error(run(result, feed)[0], run(model, feed)[0]) <= tolerance


EVERY_BACKWARD_OP = """(float[N,2,3] x, float[2,2,2] w) => (float[N,2,3] dx, float[2,2,2] dw,
    float[2] db) {
    a = ConvTranspose(x, w)  b = ConvTranspose(x, w)  dy = Add(a, b)
    t = ConvTranspose <pads = [1, 1]> (x, w)
    dx, dw, unused = com.microsoft.ConvGrad(t, x, w)
    u, v, db = com.microsoft.ConvTransposeGrad(dy, x, w) }"""


@pytest.mark.parametrize("opset", range(13, onnx.defs.onnx_opset_version() + 1))
@pytest.mark.parametrize("dtype", ["tf32", "fp16", "bf16"])
def test_every_backward_function_in_every_opset(opset, dtype):
    result = rewritten(parse(EVERY_BACKWARD_OP, opset), dtype).model
    assert len(result.functions) == (6 if dtype == "tf32" else 7)
    if not runtime_has(opset):
        pytest.skip(f"the checker passed; this runtime does not know opset {opset}")
    # Of ones, t is [4, 4] in each channel and dy is [4, 8, 8, 4]. Every type holds the sums.
    feed = {"x": np.ones((1, 2, 3), np.float32), "w": np.ones((2, 2, 2), np.float32)}
    dx, dw, db = run(result, feed)
    assert dx.tolist() == [[[8, 16, 8]] * 2]
    assert dw.ravel().tolist() == [8] * 8
    assert db.tolist() == [24, 24]


@pytest.mark.parametrize(("dtype", "stored"), [(None, DType.fp16), ("fp32", DType.fp32)])
def test_an_fp16_model(dtype, stored):
    text = "(float16[2,4,6] x, float16[3] b) => (float16[2,3,5] y) { y = Conv(x, w, b) }"
    model = parse(text, w=noise(3, 4, 2, dtype=np.float16))
    result = same_outputs(model, dtype=dtype, tolerance=1e-3).model
    assert op_types(result) == ["CkLayout", "Cast", "CkConv", "CkLayout"]
    assert [tensor.data_type for tensor in result.graph.initializer] == [stored]


def test_a_bf16_model_runs_though_the_stock_conv_has_no_bf16():
    text = """(float[1,1,2] x) => (float[1,1,2] y) {
        n = Cast <to = 16> (x)  c = Conv(n, w)  y = Cast <to = 1> (c) }"""
    result = rewritten(parse(text, 22, w=np.full((1, 1, 1), 3, ml_dtypes.bfloat16)))
    assert run(result.model, {"x": np.float32([[[1, 2]]])})[0].tolist() == [[[3, 6]]]


@pytest.mark.parametrize("inputs", ["", ", float[1,1,1] w"])
def test_an_overflowing_weight_is_refused(inputs):
    text = f"""(float[1,1,2] x {inputs}) => (float[1,1,2] y) {{
        c = Conv(x, w)  n = BatchNormalization(c, gain, zero, zero, one)  y = Conv(n, small) }}"""
    model = parse(text, w=[[[1e5]]], gain=[1], zero=[0], one=[1], small=[[[0.5]]])
    result = same_outputs(model, {"x": np.float32([[[0.25, 0.5]]])}, dtype="fp16", tolerance=1e-3)
    assert "overflows fp16" in result.report.convolutions[0].reason
    assert op_types(result.model)[0] == "Conv"
    assert optimize(model, "bf16").report.convolutions[0].replaced


def test_a_scale_that_would_overflow_the_weight_goes_into_the_expression():
    text = """(float[1,1,2] x) => (float[1,1,2] y) {
        c = Conv(x, w)  m = Mul(c, gain)  y = Conv(m, v) }"""
    model = parse(text, w=[[[300]]], gain=300, v=[[[1]]])
    result = same_outputs(model, {"x": np.float32([[[0.25, 0.5]]])}, dtype="fp16", tolerance=1e-3)
    assert [node.op_type for node in result.model.graph.node][1] == "CkConv_1"


@pytest.mark.parametrize(("dtype", "step"), [(DType.fp16, 2.0**-10), (DType.bf16, 2.0**-7)])
def test_rounding_happens_once(dtype, step):
    # Rounded to fp32 first, the near ties would become ties and go to the even neighbour.
    exact = 1 + np.array([step / 2 + 2**-40, step / 2, 1.5 * step - 2**-40, 1.5 * step])
    expected = 1 + step * np.array([1, 0, 1, 2])
    for sign in (1, -1):
        rounded = round_once(sign * exact, dtype, "weight")
        np.testing.assert_array_equal(rounded.astype(np.float64), sign * expected)


def test_the_fold_is_exact_before_it_is_rounded():
    text = """(float[1,64,2] x) => (float[1,1,2] y) {
        c = Conv(x, w)  y = BatchNormalization <epsilon = 0.0> (c, one, zero, zero, three) }"""
    w = noise(1, 64, 1)
    packed = optimize(parse(text, w=w, zero=[0], one=[1], three=[3])).model.graph.initializer[0]
    expected = (w.astype(np.float64) / np.sqrt(3)).astype(np.float32)
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(packed).ravel(), expected.ravel())


def test_tf32_marks_the_products_and_stores_fp32():
    model = parse(EVERY_OP, w=(4, 4, 1, 1), fc=(4, 5))
    result = same_outputs(model, dtype="tf32").model
    for node in result.graph.node:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        assert attributes["dtype"] == DType.fp32
        is_product = node.op_type in ("CkConv", "CkConvAdd", "CkGemm")
        assert attributes.get("tf32") == (1 if is_product else None)
    assert "already optimized, in tf32." in str(optimize(result).report)


def test_another_dtype_is_an_error():
    with pytest.raises(CkConvError, match="'int8' is unknown; choose from fp32, fp16, bf16, tf32"):
        optimize(parse(EVERY_OP), "int8")
