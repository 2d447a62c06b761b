"""`ckconv verify`: the user's inputs, and the first layer that diverges."""

import io
import json
import math
import zipfile

import numpy as np
import onnx
import pytest

import ckconv_ort as ck
from ckconv_ort.tools.verify import verify
from ckconv_ort.tools.verify.comparison import relative_error
from support.graphs import noise, parse
from support.networks import write_tiny

X = noise(2, 3, 32, 32)


def mirror(model, name):
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.raw_data = onnx.numpy_helper.to_array(tensor)[..., ::-1].tobytes()


def saved(save=np.savez, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def zipped(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize("layer", ["conv1", "layer2.0.conv1"])
def test_a_failure_names_the_first_layer_that_diverges(ckconv, layer, device, tmp_path):
    original, optimized = write_tiny(tmp_path)
    model = onnx.load(original)
    mirror(model, f"{layer}.weight")
    onnx.save(model, original)
    options = ["--device", device, "--shape", "x=2x3x32x32", "--json"]
    status, out, _ = ckconv("verify", original, optimized, *options)
    first = json.loads(out)["first_divergence"]
    assert (status, first["name"], first["op_type"]) == (1, layer, "CkConv")
    assert first["error"] > 0.1


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("go", "culprit"), [(True, "second"), (False, "other")])
def test_the_layer_is_found_inside_the_branch_that_runs(go, culprit, dtype, tmp_path):
    text = """(float[1,4,9] x, bool go) => (float[1,4,5] y, float[1,4,7] z) {
        a = Conv(x, u)
        [fork] y, z = If(go) <
            then_branch = yes () => (float[1,4,5] t, float[1,4,7] c)
                { [second] b = Conv(a, w)  t = Atan(b)  c = Asinh(a) },
            else_branch = no () => (float[1,4,5] b, float[1,4,7] c)
                { [other] b = Conv(a, w)  c = Asinh(a) }> }"""
    model = parse(text, u=(4, 4, 3), w=(4, 4, 3))
    optimized = ck.optimize(model, dtype).model
    mirror(model, "w")
    np.savez(tmp_path / "in.npz", x=noise(1, 4, 9), go=go)
    result = verify(model, optimized, "cpu", inputs=tmp_path / "in.npz")
    assert result.first_divergence.name == culprit
    assert f"first at {culprit} (CkConv)" in str(result)


def test_a_node_on_the_host_can_be_the_first_to_diverge():
    text = (
        "(float[1,4,9] x) => (float[1,4,5] y) { a = Conv(x, w)  [wave] b = %s(a)  y = Conv(b, w) }"
    )
    original, other = (parse(text % op, w=(4, 4, 3)) for op in ("Atan", "Asinh"))
    assert verify(original, ck.optimize(other).model, "cpu").first_divergence.name == "wave"


def test_noise_that_is_scaled_to_zero_is_not_blamed(tmp_path):
    text = """(float[1,4,9] x, float scale) => (float[1,4,7] y) {
        r = RandomNormalLike <seed=%d.0> (x)  s = Atan(r)  n = Mul(s, scale)  a = Add(x, n)
        [filter] y = Conv(a, w) }"""
    original, other = (parse(text % seed, w=(4, 4, 3)) for seed in (1, 2))
    mirror(other, "w")
    np.savez(tmp_path / "in.npz", x=noise(1, 4, 9), scale=np.float32(0))
    result = verify(original, ck.optimize(other).model, "cpu", inputs=tmp_path / "in.npz")
    assert result.first_divergence.name == "filter"


def test_the_verdict_rests_on_the_given_inputs(tmp_path):
    model = parse("(float[N,4,9] x) => (float[N,4,7] y) { y = Conv(x, w) }", w=(4, 4, 3))
    optimized = ck.optimize(model).model
    mirror(model, "w")
    # A mirrored filter makes no difference to a constant signal.
    np.savez_compressed(tmp_path / "flat.npz", x=np.ones((3, 4, 9), ">f4", order="F"))
    result = verify(model, optimized, "cpu", inputs=tmp_path / "flat.npz")
    assert (result.passed, result.shapes, result.first_divergence) == (True, {"x": (3, 4, 9)}, None)
    assert not verify(model, optimized, "cpu").passed


def test_the_inputs_may_override_a_default(tmp_path):
    text = "(float[1,1,1] x, float[1,1,1] w) => (float[1,1,1] y) { y = Conv(x, w) }"
    model, other = (parse(text, w=[[[default]]]) for default in (2, 3))
    np.savez(tmp_path / "in.npz", x=noise(1, 1, 1), w=np.float32([[[7]]]))
    assert verify(model, ck.optimize(other).model, "cpu", inputs=tmp_path / "in.npz").passed


BAD_FILES = {
    "holds 'image', but the model's inputs are x": saved(image=X),
    "lacks the input 'x'": saved(),
    "[2, 3, 32] does not fit": saved(x=X[..., 0]),
    "[2, 2, 32, 32] does not fit": saved(x=X[:, :2]),
    "takes float32, not float64": saved(x=X.astype(np.float64)),
    "pickled objects": saved(x=np.array([{}])),
    "not from numpy.savez": saved(np.save, X),
    "is damaged": saved(x=X)[:-30],
    "CRC": saved(x=X).replace(X.tobytes()[:8], bytes(8)),
    "in.npz is damaged": b"",
    "which is no array": zipped("x", b"text"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_of_inputs_is_one_line_and_status_2(ckconv, cause, tmp_path):
    (tmp_path / "in.npz").write_bytes(BAD_FILES[cause])
    status, out, err = ckconv("verify", *write_tiny(tmp_path), "--inputs", tmp_path / "in.npz")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3, math.nan], [3, 4], math.inf),
        ([math.nan, 4], [math.nan, 4], 0),
        ([-math.inf], [math.inf], math.inf),
        ([1, 1], [1], math.inf),
        ([1], [0], math.inf),
        ([], [], 0),
    ],
)
def test_relative_error(actual, expected, error):
    actual, expected = np.array(actual, float), np.array(expected, float)
    assert relative_error(actual, expected) == error
    assert relative_error([X, actual], [X, expected]) == error
