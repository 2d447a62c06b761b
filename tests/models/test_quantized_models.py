"""Models that ONNX Runtime's quantizer has made, in each form that it writes."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ckconv_ort as ck
from ckconv_ort.tools.verify import verify
from models import quantized, resnet, zoo
from support.graphs import noise

TINY = {"x": noise(2, 3, 32, 32)}
ON_SIM = "qdq_per_channel", "fp8"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    onnx.save(
        resnet.build("tiny", pretrained=False), path := tmp_path_factory.mktemp("q") / "m.onnx"
    )
    return path


def check(source, feeds, form, device, folder, convolutions):
    quantized.quantize(source, model := folder / "quantized.onnx", [feeds], form)
    result = ck.optimize(model, strict=True)
    assert [fate.replaced for fate in result.report.convolutions] == [True] * convolutions
    is_in_8_bits = [node.op_type.startswith("CkQuantizedConv") for node in result.model.graph.node]
    assert sum(is_in_8_bits) == convolutions * (form != "qdq_16_bits")
    result.save(optimized := folder / "optimized.onnx")
    np.savez(inputs := folder / "inputs.npz", **feeds)
    verification = verify(model, optimized, device, inputs=inputs)
    assert verification.passed, str(verification)
    assert result.report.copies == {"graph input": 1, "graph output": 1}
    assert list(verification.host_copies.values()) == [device != "cpu"] * 2
    return verification


@pytest.mark.parametrize("form", quantized.FORMS)
def test_each_form(tiny, form, device, tmp_path):
    if device == "sim" and form not in ON_SIM:
        pytest.skip("it is left to real devices")
    verification = check(tiny, TINY, form, device, tmp_path, 6)
    if device == "sim" and form != "fp8":
        assert verification.launches["ck_tile"] >= 7


@pytest.mark.parametrize("target", [pytest.param("gfx1100", marks=pytest.mark.full), "gfx1030"])
def test_the_base_kernels_run_it(tiny, target, tmp_path, monkeypatch):
    monkeypatch.setenv("CKCONV_KERNELS", "base")
    assert not check(tiny, TINY, "qoperator", f"sim:{target}", tmp_path, 6).launches["triton"]


@pytest.mark.full
@pytest.mark.parametrize("form", ["qdq_per_channel", "qoperator", "dynamic"])
@pytest.mark.parametrize(
    ("name", "convolutions"), [("resnet50", 53), ("mobilenet_v2", 52), ("yolov8n", 64)]
)
def test_whole_networks(name, convolutions, form, device, tmp_path):
    if device == "sim" and form != "qdq_per_channel":
        pytest.skip("it is left to real devices")
    source, small = tmp_path / "float.onnx", device == "sim"
    if name in resnet.NAMES:
        onnx.save(resnet.build(name, pretrained=False, dynamic_image=True), source)
    else:
        pytest.importorskip("torch", reason="`make test-full` installs the extra [export]")
        zoo.write(name, source, seeded=True, small=small)
    check(source, zoo.inputs(name, small=small), form, device, tmp_path, convolutions)


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("ck_weight", lambda w: w[:, ::-1]),
        ("ck_scale", lambda scale: scale * np.float32(1.05)),
        ("ck_zero_point", lambda zero_point: zero_point + 3),
    ],
    ids=["weight", "scale", "zero_point"],
)
def test_verify_names_a_wrong_layer(tiny, suffix, change, tmp_path):
    quantized.quantize(tiny, model := tmp_path / "quantized.onnx", [TINY], "qdq")
    optimized = ck.optimize(model).model
    (tensor,) = (each for each in optimized.graph.initializer if each.name == f"conv1.{suffix}")
    tensor.raw_data = change(numpy_helper.to_array(tensor)).tobytes()
    verification = verify(model, optimized, "cpu")
    assert (verification.verdict, verification.first_divergence.name) == ("failed", "conv1")
