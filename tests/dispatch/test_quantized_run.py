"""8-bit convolutions are run, checked and profiled as the others are."""

import json
import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from kernels import quantized_cases as cases

from ckconv_ort import CkConvError, dispatch
from ckconv_ort.dispatch import accuracy
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.ops import FLOATS, DType, Workload
from support import reference

LAYER = {"batch": 2, "in_channels": 32, "out_channels": 48, "image": (7, 6), "filter": 3, "pads": 1}
FLAGS = "-n 2 -c 32 -k 48 -H 7 -W 6 -p 1 -q 1"
# No step ahead of the sigmoid rounds, so any value may come next to a tie.
MAGNIFIED = cases.ending(
    cases.U8,
    "sigmoid 0, quantize_uint8 5 1 2, dequantize_uint8 6 1 2, mul 0 7, quantize_uint8 8 3 4",
    *["scalar"] * 4,
)
CASES = cases.CONVS | {
    "magnified": cases.conv((32, 32), (20, 20), (1, 1), MAGNIFIED),
    "clipped": cases.conv(
        *((16, 16), (9, 9), (3, 3)),
        cases.ending(cases.U8, "max 0 1, min 5 2, quantize_uint8 6 3 4", *["scalar"] * 4),
    ),
    "root": cases.conv((16, 16), (9, 9), (3, 3), cases.ending(cases.FP16, "sqrt 0")),
    "longest": cases.conv((1 << 18, 4), (), (), cases.SUMS, zeros="", batch=3),
}


def trial_of(case, device="cpu"):
    workload = Workload(case.problem, case.batch, case.image)
    return Trial(workload.one_run(case.batch), device)


def in_float64(trial):
    return reference.evaluate(trial.workload.problem, trial.inputs)


@pytest.mark.parametrize("name", CASES)
def test_the_reference_is_right_and_its_inputs_saturate_little(name):
    with trial_of(CASES[name]) as trial:
        expected, result = in_float64(trial), trial.workload.problem.out_dtype
        if result in FLOATS:
            assert trial.error(expected) < 1e-6
        else:
            assert trial.error(expected.astype(reference.NUMPY_TYPE[result])) == 0
        assert trial.tolerance == {DType.int32: 0}.get(result, reference.TOLERANCE.get(result) or 1)
        assert trial.fault(trial.error(trial.output(None))) is None
        assert np.isfinite(expected).all() and len(np.unique(expected)) >= min(expected.size, 12)
        if result is DType.uint8:
            assert np.isin(expected, (0, 255)).mean() < 0.02


@pytest.mark.parametrize("name", ["weight_zero_points", "residual", "fp8_fnuz_3x3"])
def test_each_input_counts(name):
    with trial_of(CASES[name]) as trial:
        result = reference.NUMPY_TYPE[trial.workload.problem.out_dtype]
        for changed, values in trial.inputs.items():
            inputs = trial.inputs | {changed: values.astype(np.float64) / 2 - (changed == "wz")}
            wrong = reference.evaluate(trial.workload.problem, inputs).astype(result)
            assert trial.fault(trial.error(wrong)), changed


@pytest.mark.parametrize(("name", "allowed"), [("long_sum", 0), ("3x3", 1), ("fp8_3x3", 1)])
def test_sums_are_exact_and_a_rounded_result_is_within_a_step(name, allowed):
    with trial_of(CASES[name]) as trial:
        output = in_float64(trial).astype(trial.output(None).dtype)
        places = output.view(f"u{output.itemsize}").reshape(-1)
        place = np.flatnonzero((places > 9) & (places < 99) | (places > 999))[-1]
        places[place] += allowed
        assert trial.fault(trial.error(output)) is None
        places[place] += 1
        assert trial.error(output) == allowed + 1
        assert f"is {allowed + 1} step" in trial.fault(allowed + 1)


def test_a_tie_within_the_epilogue_may_fall_either_way():
    with trial_of(CASES["magnified"]) as trial:
        inputs = trial.inputs | {"x": np.full_like(trial.inputs["x"], trial.inputs["xz"][0])}
    # A product of 0 and this bias put the sigmoid next to a tie.
    inputs["b"][:] = math.log(63 / 1)
    inputs["e0"][:] = 1 / 32
    with Trial(trial.workload, "cpu", inputs) as trial:
        nudged = (inputs | {"e0": inputs["e0"] * (1 + by)} for by in (-3e-6, 3e-6))
        up, down = (reference.evaluate(trial.workload.problem, each) for each in nudged)
        assert (up - down).min() > 1
        assert trial.error(np.uint8(up)) == trial.error(np.uint8(down)) == 0
        assert trial.error(np.uint8(up + 2)) == 2


@pytest.mark.parametrize("kind", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz])
def test_steps_of_fp8_cross_zero_and_stop_at_nan(kind):
    least = float(ml_dtypes.finfo(kind).smallest_subnormal)
    for a, b, steps in [
        (least, -least, 2),
        (0.0, -0.0, 0),
        (-1, -1.25, 2),
        (np.nan, np.nan, 0),
        (np.nan, 240, math.inf),
    ]:
        assert accuracy.steps_off(np.array([a], kind), np.array([b], kind)) == steps


def arrays(layer, seed=0):
    rng, problem = np.random.default_rng(seed), layer.problem
    shapes = {"x": layer.input_shape(), "w": layer.weight_shape()}
    types = (reference.NUMPY_TYPE[each] for each in (problem.dtype, problem.weight_dtype))
    return {
        name: rng.integers(0, 256, shape, np.uint8).view(kind)
        for (name, shape), kind in zip(shapes.items(), types, strict=True)
    }


def test_run_gives_exact_sums_in_any_layout(device):
    layer = dispatch.convolution(**LAYER, dtype="int8")
    given = arrays(layer)
    expected = reference.evaluate(layer.problem, given | {"b": np.zeros(1), "s": np.ones(1)})
    first = {name: np.moveaxis(each, -1, 1) for name, each in given.items()}
    result = dispatch.run(layer, **first, layout="NCHW", device=device, warmup=0, repeats=1)
    np.testing.assert_array_equal(
        result.output, np.int32(np.moveaxis(expected, -1, 1)), strict=True
    )
    assert result.counts.matrix_instructions if device == "sim" else result.mean_ms > 0


@pytest.mark.parametrize("w_zero_point", [3, np.arange(48) - 20], ids=["one", "each"])
def test_run_takes_a_scale_and_zero_points(w_zero_point, device):
    layer = dispatch.convolution(**LAYER, dtype="uint8", out_dtype="uint8")
    given, scale, bias = arrays(layer), np.linspace(3e-4, 6e-4, 48), np.linspace(-9, 9, 48)
    zero_points = {"x_zero_point": 120, "w_zero_point": w_zero_point, "y_zero_point": 100}
    y = dispatch.run(
        layer, **given, scale=scale, bias=bias, **zero_points, device=device, repeats=0
    )
    w = (given["w"].T - np.float64(w_zero_point)).T
    sums = reference.convolve(given["x"] - 120.0, w, layer.problem.window, 1)
    expected = (np.rint(sums * scale + bias) + 100).clip(0, 255)
    reference.assert_within_a_step(y.output, expected, DType.uint8)


def test_the_cpu_sums_exactly_or_says_that_it_cannot():
    words = {"in_channels": 2049, "out_channels": 2, "image": (1,), "filter": 1, "dtype": "int8"}
    for direction in "forward", "transposed":
        layer = dispatch.convolution(**words, direction=direction)
        x, w = (
            np.full(each, -127, np.int8) for each in (layer.input_shape(), layer.weight_shape())
        )
        if direction == "forward":
            assert (dispatch.run(layer, x=x, w=w, device="cpu").output == 2049 * 127**2).all()
        else:
            with pytest.raises(CkConvError, match="rounds sums from 2\\^24 on"):
                dispatch.run(layer, x=x, w=w, device="cpu")


@pytest.mark.parametrize(
    ("types", "arguments", "reason"),
    [
        (["fp16"], {"scale": 2}, "only an 8-bit convolution takes a scale"),
        (["int8"], {"scale": 2}, "int32 is the sum itself"),
        (["int8"], {"y_zero_point": 2}, "y_zero_point must be 0, as int32 has no zero point"),
        (["fp8"], {"x_zero_point": 2}, "x_zero_point must be 0"),
        (["uint8"], {"x_zero_point": -1}, "not an integer from 0 to 255"),
        (["uint8"], {"w_zero_point": 0.5}, "not an integer from -128 to 127"),
        (["int8", "fp32"], {"scale": [1, 2]}, "one number, or one for each of 48 channels"),
        (["int8", "fp32"], {"scale": "big"}, "scale is 'big', not a number"),
        (["uint8"], {"w": np.zeros((48, 3, 3, 32), np.uint8)}, "w holds uint8, not int8"),
    ],
)
def test_run_names_a_bad_parameter(types, arguments, reason):
    layer = dispatch.convolution(**LAYER, **dict(zip(("dtype", "out_dtype"), types, strict=False)))
    given = arrays(dispatch.convolution(**LAYER, dtype=types[0].replace("fp16", "int8")))
    with pytest.raises(CkConvError, match=reason):
        dispatch.run(layer, **given | arguments, device="cpu")


@pytest.mark.parametrize(
    ("line", "count", "most_steps"),
    [
        (f"MIOpenDriver convint8 {FLAGS}", 2, 0),
        (f"MIOpenDriver convfp8 {FLAGS} -F 1", 1, 1),
        ("ckProfiler grouped_conv_fwd 3 1 0 1 2 0 1 2 1 2 48 32 3 3 7 6 1 1 1 1 1 1 1 1", 1, 1),
    ],
    ids=["convint8", "convfp8", "ckProfiler"],
)
def test_a_pasted_line_is_profiled(line, count, most_steps, ckconv, device):
    one = () if device == "cpu" else ("--instance", 0, "--split-k", 1)
    arguments = "profile", line, "--device", device, "--warmup", 0, "--repeats", 1, *one
    status, out, errors = ckconv(*arguments, "--json")
    assert status == 0, out + errors
    profiles = json.loads(out)["profiles"]
    assert len(profiles) == count
    for each in profiles:
        best, notes = each["best"], " ".join(each["notes"])
        assert best["error"] <= most_steps and best["error_unit"] == "steps"
        assert (
            (best["name"] == "cpu_onnxruntime") == ("ONNX Runtime's" in notes) == (device == "cpu")
        )
        if device == "sim":
            assert best["name"].startswith("gfx942") and "fp16" not in best["name"] + notes
    assert f" {best['error']:.0f} step" in ckconv(*arguments)[1]


def test_an_empty_batch_has_an_empty_result(device):
    layer = replace(dispatch.convolution(**LAYER, dtype="int8"), batch=0)
    assert dispatch.run(layer, **arrays(layer), device=device).output.shape == (0, 7, 6, 48)
