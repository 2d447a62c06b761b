"""Transposed convolutions and gradients whose results are known without the reference."""

from dataclasses import replace

import numpy as np
import pytest

from ckconv_ort.ops import Epilogue, Window
from kernels.backward_cases import bias_gradient, gradient, transposed
from kernels.cases import BF16, FP16, RELU, conv, parameters
from support import reference
from support.single_op import SingleOp, check


def line(values):
    return np.float32(values).reshape(1, -1, 1)


def filled(case, **values):
    return {name: np.full_like(array, values[name]) for name, array in case.inputs().items()}


def upsampling(output_padding=0, output_shape=(), taps=3, strides=2, **settings):
    case = conv((1, 1), (3,), (taps,), batch=1, strides=strides, **settings)
    return transposed(case, output_padding, output_shape)


@pytest.mark.parametrize(
    ("case", "bias", "expected"),
    [
        (upsampling(pads_end=1), 0, [1, 1, 3, 2, 5, 3]),
        (upsampling(0, (6,), auto_pad="SAME_LOWER"), 0, [1, 3, 2, 5, 3, 3]),
        (upsampling(0, (6,), auto_pad="SAME_UPPER"), 0, [1, 1, 3, 2, 5, 3]),
        (upsampling(1, (6,), auto_pad="SAME_UPPER"), 0, [1, 3, 2, 5, 3, 3]),
        (upsampling(0, (9,), auto_pad="SAME_LOWER"), 10, [11, 11, 13, 12, 15, 13, 13, 10, 10]),
        (upsampling(1, taps=1, strides=3), 10, [11, 10, 10, 12, 10, 10, 13, 10]),
        (upsampling(taps=1, epilogue=RELU), -2, [0, 0, 0, 0, 1]),
    ],
    ids=["end-pad", "cut-first", "cut-last", "padded-and-cut", "grown", "gaps", "clamped-gaps"],
)
def test_transposed(case, bias, expected, device):
    inputs = filled(case, x=0, w=1, b=bias) | {"x": line([1, 2, 3])}
    assert check(case, device, inputs).ravel().tolist() == expected


def test_the_gradients_of_a_line(device):
    case = conv((1, 1), (3,), (2,), batch=1)
    dy, w, x = line([1, 1]), line([1, 1]), line([1, 2, 3])
    dx = check(gradient(case, "backward_data"), device, {"dy": dy, "w": w, "x": x})
    dw = check(gradient(case, "backward_weight"), device, {"dy": dy, "x": x})
    db = check(bias_gradient(1, (2,), batch=1), device, {"dy": dy})
    assert [each.ravel().tolist() for each in (dx, dw, db)] == [[1, 2, 1], [3, 5], [2]]


@pytest.mark.parametrize(
    "case",
    parameters(
        {
            name: gradient(conv(channels, (3, 3), (1, 1), groups=groups, batch=5, dtype=FP16), kind)
            for name, channels, groups, kind in [
                ("one-channel", (1, 3), 1, "backward_weight"),
                ("dense", (8, 8), 1, "backward_weight"),
                ("depthwise", (3, 3), 3, "backward_weight"),
                ("data", (8, 16), 1, "backward_data"),
                ("depthwise-data", (2, 32), 2, "backward_data"),
            ]
        }
        | {"bias": bias_gradient(3, (16, 16), FP16, batch=5)}
    ),
)
def test_an_fp16_gradient_overflows_to_infinity(case, device):
    """Loss scaling relies on it."""
    inputs = filled(case, dy=64, x=64, w=64)
    shape = reference.evaluate(case.problem, inputs).shape
    assert np.isposinf(SingleOp(case.problem, inputs, device).run(inputs, shape)).all()


@pytest.mark.parametrize(
    "case",
    parameters(
        {
            name: gradient(
                conv((16, 16), (4, 8, 8), (1, 1, 1), groups=groups, batch=8, dtype=BF16),
                "backward_weight",
            )
            for name, groups in [("dense", 1), ("depthwise", 16)]
        }
        | {"bias": bias_gradient(16, (4, 8, 8), BF16, batch=8)}
    ),
)
def test_a_sum_over_the_batch_is_rounded_once(case, device):
    # Small integers sum exactly in fp32, in any order, but not in the eight bits of bf16.
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.integers(0, 16, array.shape).astype(array.dtype)
        for name, array in case.inputs().items()
    }
    y = check(case, device, inputs)
    reference.assert_identical(y, reference.evaluate(case.problem, inputs).astype(y.dtype))


@pytest.mark.parametrize("groups", [1, 8])
def test_a_transposed_sum_its_bias_and_its_residual_are_rounded_once(groups, device):
    # The last place of 2048 is 2, so rounding after any one of the small terms would lose it.
    epilogue = Epilogue(residual=True)
    case = transposed(conv((8, 16), (1,), (1,), groups=groups, epilogue=epilogue, dtype=FP16))
    inputs = filled(case, x=0, w=1, b=0.375, z=0.25)
    inputs["x"].reshape(case.batch, groups, -1)[..., :2] = 2048, 0.5
    assert (check(case, device, inputs) == 2050).all()


@pytest.fixture
def fast_device(device):
    if device.startswith("sim"):
        pytest.skip("too much work to interpret")
    return device


def assert_all_written(y):
    """Bits compare far faster than halves, and the NaN that an output starts as is the largest."""
    assert y.view(np.int16).max() < np.float16(np.inf).view(np.int16)


@pytest.mark.full
@pytest.mark.parametrize("filters", [64, 9])
def test_backward_data_of_more_than_2_gib(filters, fast_device):
    side = 3000
    case = gradient(conv((64, filters), (8, 8), (3, 3), pads=1, dtype=FP16), "backward_data")
    small = case.inputs()
    # A period that is prime lines up with no pixel, line or image.
    period = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
    dy = np.resize(period, (2, side, side, filters))
    x = np.zeros((2, side, side, 64), np.float16)
    op = SingleOp(case.problem, small, fast_device)
    dx = op.run({"dy": dy, "x": x}, x.shape)

    assert_all_written(dx)
    for i in range(2):
        alone = op.run({"dy": dy[i : i + 1], "x": x[:1]}, x[:1].shape)
        assert np.array_equal(alone[0].view(np.int16), dx[i].view(np.int16))
    for crop, kept in [(slice(8), slice(7)), (slice(-8, None), slice(-7, None))]:
        expected = reference.evaluate(case.problem, small | {"dy": dy[:, crop, crop]})
        reference.assert_close(dx[:, kept, kept], expected[:, kept, kept], FP16)


def repeated(pixels, image):
    """Images whose pixels are all alike, from [N, channels]."""
    ones = (1,) * len(image)
    return np.broadcast_to(
        pixels.reshape(len(pixels), *ones, -1), (len(pixels), *image, pixels.shape[1])
    )


LARGE_IMAGE = (19, 146, 258)
LARGE_MATRIX = conv((256, 256), (3, 3, 3), (3, 3, 3), pads=1, batch=1, dtype=FP16)


@pytest.mark.full
def test_backward_data_with_an_implied_matrix_of_more_than_2_to_the_32_elements(fast_device):
    case = gradient(LARGE_MATRIX, "backward_data")
    small = case.inputs()
    pixel = small["dy"][:, 0, 0, 0]
    dy = np.ascontiguousarray(repeated(pixel, LARGE_IMAGE))
    dx = SingleOp(case.problem, small, fast_device).run({"dy": dy, "x": dy}, dy.shape)[0]
    assert_all_written(dx)
    # Only the edges that a pixel lies on tell it from the others.
    expected = reference.evaluate(case.problem, small | {"dy": repeated(pixel, case.image)})[0]
    rows, columns = ([0, *[1] * (size - 2), 2] for size in LARGE_IMAGE[1:])
    for depth in (0, -2, -1):
        reference.assert_close(dx[depth], expected[depth][np.ix_(rows, columns)], FP16)


@pytest.mark.full
@pytest.mark.parametrize(
    ("case", "image"),
    [
        (LARGE_MATRIX, LARGE_IMAGE),
        (conv((1024, 8), (3, 3), (1, 3), pads=(0, 1), dtype=FP16), (750, 750)),
        (conv((1024, 1024), (3, 3), (1, 3), groups=1024, pads=(0, 1), dtype=FP16), (750, 750)),
    ],
    ids=["implied-matrix-past-2-to-the-32", "dense-past-2-gib", "depthwise-past-2-gib"],
)
def test_a_large_weight_gradient(case, image, fast_device):
    problem, rng = gradient(case, "backward_weight").problem, np.random.default_rng(0)
    # One pixel for each image, of so few bits that a million products sum exactly in fp32.
    dy, x = (
        np.float16(rng.integers(-2, 3, (case.batch, channels)) / 32)
        for channels in (problem.out_channels, problem.in_channels)
    )
    one_pixel = reference.evaluate(replace(problem, window=Window()), {"dy": dy, "x": x})
    ones = np.ones((1, *image, 1))
    terms = reference.weight_gradient(ones, ones, problem.window, groups=1)
    expected = terms * np.expand_dims(one_pixel, tuple(range(1, len(image) + 1)))

    inputs = {"dy": repeated(dy, image), "x": repeated(x, image)}
    dw = SingleOp(problem, inputs, fast_device).run(inputs, expected.shape)
    reference.assert_close(dw, expected, FP16)
