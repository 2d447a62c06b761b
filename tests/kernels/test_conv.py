"""Forward convolutions and the classifier's product, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import Epilogue
from kernels.cases import (
    BF16,
    CONV_3D,
    CONVS,
    FP16,
    FP32,
    RELU,
    conv,
    parameters,
    random_conv,
    typed,
)
from support import reference
from support.reference import NUMPY_TYPE
from support.single_op import SingleOp, check

# The simulator pays half a minute for each kernel instance, and bf16 and 3D have their own.
DTYPES = [
    pytest.param(FP32, id="fp32"),
    pytest.param(FP16, id="fp16"),
    pytest.param(BF16, id="bf16", marks=pytest.mark.full),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", parameters(CONVS))
def test_matches_the_reference(case, dtype, device):
    check(typed(case, dtype), device)


@pytest.mark.parametrize(
    "dtype",
    [FP16, *(pytest.param(dtype, marks=pytest.mark.full) for dtype in (FP32, BF16))],
    ids=["fp16", "fp32", "bf16"],
)
def test_three_axes(dtype, device):
    check(typed(CONV_3D, dtype), device)


@pytest.mark.parametrize("seed", range(6))
def test_random_geometry(seed, device):
    check(random_conv(seed, ranks=(1, 2), dtypes=(FP32, FP16)), device)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6, 30))
def test_random_geometry_of_any_rank_and_type(seed, device):
    check(random_conv(seed), device)


def on_a_line(x, w, device, *, bias=0, dtype=FP32, **settings):
    """The output for one image of one channel, once the reference agrees with it."""
    case = conv((1, 1), (len(x),), (len(w),), batch=1, dtype=dtype, **settings)
    inputs = {
        "x": np.array(x, NUMPY_TYPE[dtype]).reshape(1, -1, 1),
        "w": np.array(w, NUMPY_TYPE[dtype]).reshape(1, -1, 1),
        "b": np.float32([bias]),
    }
    return check(case, device, inputs).ravel()


@pytest.mark.parametrize(
    ("x", "w", "settings", "expected"),
    [
        ([1, 2, 3, 4, 5], [1, 1, 1], {"dilations": 2, "auto_pad": "SAME_UPPER"}, [4, 6, 9, 6, 8]),
        ([1, 2, 3, 4], [1, 1, 1], {"strides": 2, "auto_pad": "SAME_UPPER"}, [6, 7]),
        ([1, 2, 3, 4], [1, 1, 1], {"strides": 2, "auto_pad": "SAME_LOWER"}, [3, 9]),
        ([1, 2, 3], [1, 1], {"pads": 0, "pads_end": 1}, [3, 5, 3]),
        ([-3, 2, 9], [1], {"epilogue": Epilogue(clamp_max=6.0)}, [-3, 2, 6]),
        ([np.nan, -1, 2], [1], {"epilogue": RELU}, [np.nan, 0, 2]),
        ([-np.inf, np.inf, 1], [1], {}, [-np.inf, np.inf, 1]),
    ],
    ids=["dilated-same", "same-upper", "same-lower", "end-pad", "clip", "nan-relu", "infinity"],
)
def test_known_values(x, w, settings, expected, device):
    np.testing.assert_array_equal(on_a_line(x, w, device, **settings), expected)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_the_sum_the_bias_and_the_residual_are_rounded_once(dtype, device):
    # The last place of `big` is 2, so rounding after any one of the small terms would lose it.
    big, narrow = {FP16: 2048, BF16: 256}[dtype], NUMPY_TYPE[dtype]
    case = conv((8, 8), (1,), (1,), epilogue=Epilogue(residual=True), batch=1, dtype=dtype)
    inputs = {
        "x": np.array([[[big, 0.5, 0, 0, 0, 0, 0, 0]]], narrow),
        "w": np.ones((8, 1, 8), narrow),
        "b": np.full(8, 0.375, np.float32),
        "z": np.full((1, 1, 8), 0.25, narrow),
    }
    assert check(case, device, inputs).astype(float).ravel().tolist() == [big + 2] * 8


def test_fp16_overflows_to_infinity(device):
    case = conv((8, 8), (1,), (1,), batch=1, dtype=FP16)
    inputs = case.inputs()
    inputs["x"][:] = inputs["w"][:] = 256
    y = SingleOp(case.problem, inputs, device).run(inputs, (1, 1, 8))
    assert np.isposinf(y).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["stem", "residual-block", "grouped", "depthwise"])
def test_nan_reaches_its_own_outputs_and_no_others(name, dtype, device):
    case = typed(CONVS[name], dtype)
    inputs = case.inputs()
    inputs["x"][0, 2, -1, -1] = inputs["x"][1, 0, 0, 0] = np.nan
    if "z" in inputs:
        inputs["z"][1, 4, 4, 3] = np.nan
    nan = np.isnan(check(case, device, inputs).astype(np.float32))
    assert nan.any()
    assert not nan.all()


@pytest.mark.parametrize("name", ["stem", "residual-block", "classifier", "depthwise"])
def test_an_empty_batch_gives_an_empty_output(name, device):
    assert len(check(replace(CONVS[name], batch=0), device)) == 0


@pytest.mark.parametrize("name", ["residual-block", "depthwise"])
def test_one_session_serves_any_batch_and_image(name, device):
    case = CONVS[name]
    first = case.inputs()
    op = SingleOp(case.problem, first, device)
    for batch, image in [(1, (1, 1)), (3, (5, 12)), (1, (13, 2))]:
        inputs = replace(case, batch=batch, image=image).inputs()
        op.check(inputs | {"w": first["w"], "b": first["b"]})


@pytest.mark.parametrize("name", ["odd-channels", "depthwise"])
def test_weights_may_change_from_run_to_run(name, device):
    case = CONVS[name]
    op = SingleOp(case.problem, case.inputs(), device, constants=())
    for seed in range(2):
        op.check(case.inputs(seed))


@pytest.mark.parametrize("name", ["residual-block", "classifier", "depthwise"])
def test_every_run_gives_the_same_bits(name, device):
    case = CONVS[name]
    inputs = case.inputs()
    op = SingleOp(case.problem, inputs, device)
    reference.assert_identical(op.check(inputs), op.check(inputs))


@pytest.mark.full
def test_an_implied_matrix_of_more_than_2_to_the_32_elements(device):
    if device.startswith("sim"):
        pytest.skip("two teraflops are too many to interpret")
    image = (19, 146, 258)
    case = conv((256, 256), (3, 3, 3), (3, 3, 3), pads=1, batch=1, dtype=FP16)
    small = case.inputs()
    # An image that repeats has an output that repeats, so a small one stands for all of it.
    period = small["x"]

    def repeated(sizes):
        return period[:, *np.ix_(*(np.arange(size) % 3 for size in sizes))]

    y = SingleOp(case.problem, small, device).run(small | {"x": repeated(image)}, (1, *image, 256))
    sizes = [6 + size % 3 for size in image]
    expected = reference.evaluate(case.problem, small | {"x": repeated(sizes)})
    depths, rows, columns = ([0, *(np.arange(size - 2) % 3 + 1), -1] for size in image)
    for plane, depth in zip(y[0], depths, strict=True):
        reference.assert_close(plane, expected[0, depth][np.ix_(rows, columns)], FP16)
