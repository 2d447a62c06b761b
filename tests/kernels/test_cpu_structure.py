"""Operands with structure keep the signs, zeros and whole numbers that a direct sum gives."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from kernels.backward_cases import backward
from kernels.cases import ADD_CLAMP, BF16, FP16, PLAIN, conv, parameters, typed, with_epilogue
from kernels.tensor_cases import FUSED
from kernels.winograd_cases import FORMS, WINOGRAD
from support import reference
from support.single_op import SingleOp, check

SQUARE = conv((48, 64), (16, 20), (3, 3), pads=1, batch=1)
LAYERS = {
    name: with_epilogue(WINOGRAD[name], PLAIN)
    for name in (*FORMS, "dilated", "strided", "stem", "3d", "groups")
} | {
    "transposed": backward(conv((64, 64), (40, 40), (4, 4), strides=2, batch=1), "transposed"),
    "backward-data": backward(SQUARE, "backward_data"),
}


def separable(taps, w):
    """A filter of w's window, from a function of each axis's length."""
    return functools.reduce(np.multiply.outer, map(taps, w.shape[1:-1]))[..., None]


def gaussian(length):
    return np.exp(-((np.arange(length) - 0.4 * length) ** 2) / length)


def sharpen(length):
    return np.cos(2.5 * (np.arange(length) - (length - 1) / 2)) / 3 - 0.1


def diagonal(w):
    return np.eye(len(w), w.shape[-1]).reshape(len(w), *[1] * (w.ndim - 2), -1)


def tap_numbers(w):
    return np.arange(w[0, ..., 0].size).reshape(*w.shape[1:-1], 1)


def channels(w):
    return np.arange(w.shape[-1])


# Each makes weights with structure from random ones.
STRUCTURES = {
    "box": lambda w: np.full_like(w, 1 / 9),
    "gaussian-by-channel": lambda w: diagonal(w) * separable(gaussian, w),
    "faint-box": lambda w: np.full_like(w, 2**-20),
    "positive": np.abs,
    "negative": lambda w: -np.abs(w),
    "shift": lambda w: diagonal(w) * (tap_numbers(w) == 0),
    "causal": lambda w: w * (tap_numbers(w) < tap_numbers(w).size // 2),
    "blind-spot-of-some-channels": lambda w: w * ((tap_numbers(w) != 4) | (channels(w) > 3)),
    "blind-spot-of-one-channel": lambda w: w * ((tap_numbers(w) != 4) | (channels(w) > 0)),
    "blocks": lambda w: w * (np.arange(len(w))[:, None, None, None] % 2 == channels(w) % 2),
    "pruned": lambda w: w * (np.abs(w) > np.quantile(np.abs(w), 0.1)),
    "whole": lambda w: np.sign(w) * np.ceil(np.abs(w) * 1e5),
    "fixed-point": lambda w: np.sign(w) * np.ceil(np.abs(w) * 4096) / 4096,
    "few-valued": lambda w: np.sign(w) * np.where(np.abs(w) > 0.03, 0.7, 0.3),
    "edges-over-all-channels": lambda w: w[..., :1] - w[..., :1].mean((1, 2), keepdims=True),
    "symmetric-and-mixed": lambda w: w[:, :1, :1] * separable(sharpen, w),
}


def with_weights(case, structure, filters=slice(None)):
    inputs = case.inputs()
    w = inputs["w"]
    w[filters] = np.broadcast_to(STRUCTURES[structure](w), w.shape)[filters]
    return inputs


def leaks(case, inputs, **options):
    """For each output channel, whether its bits depend on a pixel that it does not read."""
    name = next(iter(inputs))
    changed = inputs | {name: inputs[name].copy()}
    x = changed[name]
    for shift in (0, 13):
        x[(0, *(max(size // 2 - shift, 0) for size in x.shape[1:-1]))] *= -3
    unread = reference.evaluate(case.problem, inputs) == reference.evaluate(case.problem, changed)
    op = SingleOp(case.problem, inputs, "cpu", **options)
    differs = op.check(inputs) != op.check(changed)
    return (differs & unread).reshape(-1, unread.shape[-1]).any(0)


def test_a_box_blur_of_an_impulse_is_exact_beside_a_channel_of_ones():
    case = conv((8, 8), (8, 8), (3, 3), pads=1, batch=1)
    inputs = {name: np.zeros_like(array) for name, array in case.inputs().items()}
    inputs["x"][0, 0, 0, 0] = inputs["x"][..., 1] = 1
    inputs["w"] += diagonal(inputs["w"])
    y = check(case, "cpu", inputs)
    np.testing.assert_array_equal(y, reference.evaluate(case.problem, inputs))


def test_pixels_under_a_causal_mask_change_no_bit():
    case = conv((32, 32), (18, 18), (5, 5), pads=2, batch=1)
    inputs = with_weights(case, "causal")
    op = SingleOp(case.problem, inputs, "cpu")
    before, seen = op.check(inputs), 7 * 18 + 7
    inputs["x"].reshape(-1, 32)[seen:] *= -5
    after = op.check(inputs)
    reference.assert_identical(*(y.reshape(-1, 32)[: seen + 1] for y in (before, after)))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_is_summed_directly(structure):
    assert not leaks(SQUARE, with_weights(SQUARE, structure)).any()


@pytest.mark.parametrize("structure", STRUCTURES)
def test_only_the_filters_with_structure_leave_the_form(structure):
    filters = [0, 5, 17, 47]
    found = leaks(SQUARE, with_weights(SQUARE, structure, filters))
    assert np.flatnonzero(~found).tolist() == filters


@pytest.mark.parametrize("case", parameters(LAYERS))
def test_every_form_and_direction(case):
    assert leaks(case, case.inputs()).any()
    for structure in ("positive", "pruned"):
        assert not leaks(case, with_weights(case, structure)).any()


@pytest.mark.parametrize("case", parameters(LAYERS))
def test_whole_numbers_stay_whole_in_one_channel_of_a_learned_layer(case):
    inputs = {name: np.round(4 * array) for name, array in case.inputs().items()}
    w = inputs["w"] = case.inputs()["w"]
    last = w[-1] if case.problem.direction == "forward" else w[..., -1]
    last[:] = np.round(100 * last)
    y = check(case, "cpu", inputs)
    np.testing.assert_array_equal(y[..., -1], reference.evaluate(case.problem, inputs)[..., -1])


@pytest.mark.parametrize(
    "case",
    parameters(
        {
            "fp16": typed(SQUARE, FP16),
            "bf16": typed(SQUARE, BF16),
            "residual": with_epilogue(SQUARE, ADD_CLAMP),
            "expression": with_epilogue(SQUARE, FUSED),
            "groups": conv((96, 192), (16, 16), (3, 3), groups=3, pads=1),
        }
    ),
)
def test_a_mixed_layer_gives_the_same_bits_with_threads_and_run_time_weights(case):
    inputs = with_weights(case, "positive", [1, 2, -1])
    op = SingleOp(case.problem, inputs, "cpu", constants=(), threads=3)
    reference.assert_identical(op.check(inputs), check(case, "cpu", inputs))


def test_run_time_weights_are_tested_in_every_run():
    learned = SQUARE.inputs()
    op = SingleOp(SQUARE.problem, learned, "cpu", constants=())
    op.check(learned)
    counts = {name: np.round(20 * array) for name, array in learned.items()}
    np.testing.assert_array_equal(op.check(counts), reference.evaluate(SQUARE.problem, counts))


@pytest.mark.parametrize("rounding", [np.float32, *map(reference.NUMPY_TYPE.get, (FP16, BF16))])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_learned_weights_keep_their_form(distribution, rounding):
    """Also with a folded scale, dead and dying channels, and a zero by chance."""
    case = conv((96, 96), (16, 16), (3, 3), pads=1, batch=1)
    inputs, rng = case.inputs(), np.random.default_rng(1)
    w = getattr(rng, distribution)(-0.01, 0.03, inputs["w"].shape)
    w *= rng.uniform(1, 4, (96, 1, 1, 1))
    w[:9] = w[..., 20:50] = w[40, 1, 1, 0] = 0
    w[..., 60:63] *= 1e-5
    inputs["w"] = w.astype(rounding).astype(np.float32)
    inputs["b"][:] = 0
    assert leaks(case, inputs)[9:].all()


GRADIENT = backward(replace(SQUARE, batch=3), "backward_weight")


@pytest.mark.parametrize("scale", [1, 1 / 16])
@pytest.mark.parametrize("some", [slice(None), slice(20, 23)], ids=["all", "some"])
def test_a_weight_gradient_of_counts_is_exact(some, scale):
    inputs = GRADIENT.inputs()
    for array in inputs.values():
        array[..., some] = np.round(20 * array[..., some]) * scale
    dw, expected = check(GRADIENT, "cpu", inputs), reference.evaluate(GRADIENT.problem, inputs)
    np.testing.assert_array_equal(dw[some, ..., some], expected[some, ..., some])


def test_a_weight_gradient_ignores_pixels_that_dy_masks():
    inputs = GRADIENT.inputs()
    inputs["dy"][:, :, 9:] = 0
    before = check(GRADIENT, "cpu", inputs)
    inputs["x"][:, :, 10:] *= -5
    reference.assert_identical(check(GRADIENT, "cpu", inputs), before)


@pytest.mark.parametrize("dtype", [None, BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("count", [1, 24])
def test_a_weight_gradient_keeps_zeros_and_signs(count, dtype):
    """Some channels of X fill only the first line, which the last taps never meet."""
    case = backward(conv((512, 16), (16, 20), (3, 3), pads=1), "backward_weight")
    case = typed(case, dtype) if dtype else case
    inputs = {name: np.abs(array) for name, array in case.inputs().items()}
    inputs["x"][:, 1:, :, :count] = 0
    inputs["x"][0, 1, 7, :count] = 1e-12
    inputs["x"][:, 1, :, 0] = 0
    dw = check(case, "cpu", inputs).astype(np.float32)
    np.testing.assert_array_equal(np.sign(dw), np.sign(reference.evaluate(case.problem, inputs)))
