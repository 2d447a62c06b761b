"""Models that ONNX Runtime has optimized and saved."""

import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ckconv_ort as ck
from ckconv_ort import passes
from support.graphs import noise, op_types, parse, relative_error, run


def fused_conv(attributes, operands="x, w, b", opset=13):
    text = f"""(float[2,4,5,5] x, float[2,6,5,5] z) => (float[2,6,5,5] y) {{
        ["fused"] y = com.microsoft.FusedConv <pads = [1, 1, 1, 1], group = 2 {attributes}>
            ({operands}) }}"""
    return parse(text, opset, w=(6, 2, 3, 3), b=(6,))


@pytest.mark.parametrize("operands", ["x, w", "x, w, b, z", 'x, w, "", z'])
@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ', activation = "Relu"',
        ', activation = "Tanh"',
        ', activation = "Sigmoid"',
        ', activation = "LeakyRelu", activation_params = [0.2]',
        ', activation = "Clip", activation_params = [-0.5, 2.0]',
        ', activation = "HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
def test_fused_conv(check, attributes, operands):
    result = check(fused_conv(attributes, operands))
    assert result.report.convolutions[0].name == "fused"


@pytest.mark.parametrize("opset", [13, 14])
def test_hard_swish(opset):
    """Older runtimes lack this activation, so the expected value is worked out here."""
    feed = {"x": noise(2, 4, 5, 5), "z": noise(2, 6, 5, 5)}
    (plain,) = run(fused_conv(""), feed)
    result = ck.optimize(fused_conv(', activation = "HardSwish"', opset=opset), strict=True)
    expected = plain * (plain / 6 + 0.5).clip(0, 1)
    assert relative_error(ck.session(result.model, "cpu").run(None, feed)[0], expected) < 2e-5


def test_the_pass_alone_keeps_an_old_opset():
    model = fused_conv(', activation = "Clip", activation_params = [-0.5, 2.0]', opset=10)
    split = ir.to_proto(passes.SplitFusedOps()(ir.from_proto(model)).model)
    assert op_types(split) == ["Conv", "Clip"]
    feed = {"x": noise(2, 4, 5, 5), "z": noise(2, 6, 5, 5)}
    assert relative_error(*run(split, feed), *run(model, feed)) < 2e-5


@pytest.mark.parametrize(
    "activation",
    [
        *("Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh"),
        *("Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
    ],
)
def test_fused_gemm(check, activation):
    text = f"""(float[2,4,3] x) => (float[2,5] y) {{
        c = Conv(x, w)  f = Flatten(c)
        y = com.microsoft.FusedGemm <transB = 1, alpha = 0.5, beta = 2.0,
            activation = "{activation}", activation_alpha = 0.3, activation_beta = 0.6,
            activation_gamma = 1.5> (f, m, b) }}"""
    result = check(parse(text, w=(8, 4, 3), m=(5, 8), b=(5,)))
    assert any(op_type.startswith("CkGemm") for op_type in op_types(result.model))


def test_a_model_that_the_runtime_saved(check, tmp_path):
    text = """(float[2,4,5,5] x) => (float[2,3] y) {
        a = Conv(x, w)  r = Relu(a)  c = Conv(r, w)  k = Clip(c, low)  p = GlobalAveragePool(k)
        f = Flatten(p)  g = Gemm(f, m)  y = Tanh(g) }"""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    model = parse(text, w=(4, 4, 1, 1), m=(4, 3), low=-1)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert op_types(saved).count("FusedConv") == 2
    assert [fate.fused for fate in check(saved).report.convolutions] == [("Relu",), ("Clip",)]


def test_a_model_that_imports_no_standard_opset():
    model = fused_conv(', activation = "Relu"')
    del model.opset_import[0]
    assert ck.optimize(model).report.convolutions[0].fused == ("Relu",)


def test_an_unknown_activation_stays():
    result = ck.optimize(fused_conv(', activation = "Novel"'))
    assert op_types(result.model) == ["FusedConv"]
    assert "its activation 'Novel' is unknown" in str(result.report)


def test_missing_parameters_are_an_error():
    with pytest.raises(ck.CkConvError, match="'fused' is malformed: its Clip needs min and max"):
        ck.optimize(fused_conv(', activation = "Clip", activation_params = [1.0]'))
