"""Winograd's forms must give what the direct sum gives, also where their transforms cannot."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from kernels.backward_cases import backward
from kernels.cases import BF16, FP16, PLAIN, conv, parameters, typed, with_epilogue
from kernels.tensor_cases import FUSED
from kernels.winograd_cases import WINOGRAD, winograd_cases
from support import reference
from support.single_op import SingleOp, check


def some(*names):
    return {name: with_epilogue(WINOGRAD[name], PLAIN) for name in names}


SAMPLES = some("4x4-of-3", "dilated-1d", "stem", "3d", "groups", "weights-not-kept")


def small_integers(case):
    """Their direct sum is exact, and a transformed one is not.

    Fractions that meet only zeros make them look learned.
    """
    rng, reals = np.random.default_rng(0), case.inputs()
    inputs = {name: rng.integers(-8, 9, x.shape).astype(x.dtype) for name, x in reals.items()}
    if "w" in inputs:
        w = inputs["w"]
        w[:] = rng.integers(1, 1000, w.shape) * np.sign(reals["w"])
        w[..., 0], inputs["x"][..., :: w.shape[-1]] = reals["w"][..., 0], 0
    else:
        inputs["dy"][0], inputs["x"][0] = reals["dy"][0], 0
    return inputs


def outputs(case, inputs):
    expected = reference.evaluate(case.problem, inputs)
    return SingleOp(case.problem, inputs, "cpu").run(inputs, expected.shape), expected


def middle(array):
    return (0, *(size // 2 for size in array.shape[1:]))


@pytest.mark.parametrize("case", parameters(winograd_cases()))
def test_matches_the_reference(case):
    check(case, "cpu")


@pytest.mark.parametrize("case", parameters(some(*WINOGRAD)))
def test_each_case_takes_a_form_and_keeps_its_result(case):
    """A wrong transform could otherwise hide behind the direct sum."""
    y, expected = outputs(case, small_integers(case))
    assert np.mean(y != expected) > 0.4


@pytest.mark.parametrize("name", ["4x4-of-3", "dilated-1d", "groups"])
@pytest.mark.parametrize("kind", ["forward", "transposed"])
def test_an_expression(name, kind):
    case = with_epilogue(WINOGRAD[name], FUSED)
    check(case if kind == "forward" else backward(case, kind), "cpu")


@pytest.mark.parametrize("mean", [0.5, 100])
@pytest.mark.parametrize(
    "case",
    parameters(
        {
            "4x4-of-3": conv((768, 32), (16, 16), (3, 3), pads=1, batch=1),
            "4-of-3": conv((768, 32), (96,), (3,), pads=1, batch=1),
            "3x3-of-5": conv((384, 32), (12, 12), (5, 5), pads=2, batch=1),
            "6-of-5": conv((768, 32), (96,), (5,), pads=2, batch=1),
            "4-of-7": conv((768, 32), (96,), (7,), pads=3, batch=1),
        }
    ),
)
def test_many_channels_with_a_mean_stay_far_within_the_tolerance(case, mean):
    inputs = case.inputs()
    inputs["x"] = np.maximum(inputs["x"] + np.float32(mean), 0)
    assert reference.relative_error(*outputs(case, inputs)) < 4e-6


@pytest.mark.parametrize(
    "case",
    parameters(SAMPLES | {t.name: typed(WINOGRAD["4x4-of-3"], t) for t in (FP16, BF16)}),
)
def test_nan_and_infinity_reach_their_own_outputs_and_no_others(case):
    inputs = case.inputs()
    x = inputs["x"]
    x.flat[0], x[middle(x)], x.flat[-1] = np.nan, np.inf, -np.inf
    assert np.isfinite(check(case, "cpu", inputs).astype(np.float32)).mean() > 0.5


def test_an_infinite_weight_spoils_only_its_own_channel():
    case = conv((40, 40), (18, 18), (3, 3))
    inputs = case.inputs()
    inputs["w"][5, 1, 1, 7] = np.inf
    assert np.isinf(check(case, "cpu", inputs)[..., 5]).all()


@pytest.mark.parametrize("value", [1e6, -1e20, 3e38])
@pytest.mark.parametrize("case", parameters(SAMPLES))
def test_a_huge_input_does_not_blur_its_neighbours(case, value):
    inputs = case.inputs()
    inputs["x"][middle(inputs["x"])] = value
    y, expected = outputs(case, inputs)
    errors = np.linalg.norm(y - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 2e-5


def test_inputs_whose_transform_overflows_give_finite_outputs():
    case = SAMPLES["4x4-of-3"]
    inputs = case.inputs()
    inputs["x"] = np.copysign(np.float32(3e38), inputs["x"])
    inputs["w"] *= np.float32(1e-30)
    assert np.isfinite(check(case, "cpu", inputs)).all()


def test_a_window_of_zeros_gives_exactly_the_bias():
    case = SAMPLES["4x4-of-3"]
    inputs = case.inputs()
    inputs["x"][:, 6:] = inputs["b"][:] = 0
    assert not check(case, "cpu", inputs)[:, 7:].any()


@pytest.mark.parametrize("case", parameters(SAMPLES | some("many-blocks")))
def test_threads_and_run_time_weights_change_no_bit(case):
    inputs = case.inputs()
    inputs["x"][middle(inputs["x"])] = 1e9
    alone = check(case, "cpu", inputs)
    for threads in (2, 5):
        op = SingleOp(case.problem, inputs, "cpu", constants=(), threads=threads)
        reference.assert_identical(op.run(inputs, alone.shape), alone)


@pytest.mark.parametrize("case", parameters(some("many-blocks", "weights-not-kept", "3d")))
def test_the_finer_blocks_of_later_runs_change_no_bit(case):
    """A new thread has seen no other yet, and each run shows it more of the pool."""
    inputs = case.inputs()
    op = SingleOp(case.problem, inputs, "cpu", threads=7)
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(op.check, inputs).result()
        for y in thread.map(op.run, [inputs] * 20, [first.shape] * 20):
            reference.assert_identical(y, first)


@pytest.mark.parametrize("case", parameters(some("4x4-of-3", "weights-not-kept", "four-tiles")))
def test_an_image_gives_the_same_bits_beside_any_other(case):
    inputs = replace(case, batch=5).inputs()
    inputs["x"][2] = np.nan
    op = SingleOp(case.problem, inputs, "cpu")
    together = op.check(inputs)
    for i in (0, 1, 3):
        alone = op.run(inputs | {"x": inputs["x"][i : i + 1]}, together[:1].shape)
        reference.assert_identical(alone[0], together[i])


def test_overlapping_first_runs_may_each_set_up_a_form():
    case = SAMPLES["4x4-of-3"]
    first = case.inputs()
    images = [(2, 2), (16, 16), (20, 20), (1, 90)]
    feeds = [first | {"x": replace(case, image=image).inputs()["x"]} for image in images]
    expected = [check(case, "cpu", feed) for feed in feeds]
    op = SingleOp(case.problem, first, "cpu", threads=2)
    with ThreadPoolExecutor(4) as threads:
        runs = threads.map(op.run, feeds * 4, [y.shape for y in expected] * 4)
    for y, alone in zip(runs, expected * 4, strict=True):
        reference.assert_identical(y, alone)


GRADIENTS = {
    name: backward(replace(WINOGRAD[name], batch=3), "backward_weight")
    for name in ("4x4-of-3", "4x4-of-2", "3x3-of-5", "6-of-5", "dilated", "3d")
} | {
    "4-of-3": backward(conv((64, 128), (531,), (3,), pads=1), "backward_weight"),
    "strided": backward(conv((64, 128), (64, 64), (5, 5), strides=2, pads=2), "backward_weight"),
}


@pytest.mark.parametrize("case", parameters(GRADIENTS))
def test_a_weight_gradient_takes_a_form_with_any_number_of_threads(case):
    inputs = small_integers(case)
    y = check(case, "cpu", inputs)
    assert np.mean(y != np.round(y)) > 0.4
    op = SingleOp(case.problem, inputs, "cpu", threads=3)
    reference.assert_identical(op.run(inputs, y.shape), y)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e12])
@pytest.mark.parametrize("name", ["x", "dy"])
def test_an_outlier_in_a_corner_reaches_only_its_own_taps(name, value):
    case = GRADIENTS["4x4-of-3"]
    inputs = case.inputs()
    inputs[name][0, 0, 0, -1] = value
    y, expected = outputs(case, inputs)
    # The reference multiplies dY by the padding, and a direct sum may do so too.
    plain = np.abs(expected) < 1e3
    assert plain.mean() > 0.9
    assert reference.relative_error(y[plain], expected[plain]) < 2e-5
    reference.assert_close(y, expected, case.problem.dtype)


def test_a_weight_gradient_of_many_equal_tiles_does_not_drift():
    case = backward(conv((16, 16), (700, 700), (3, 3), pads=1, batch=1), "backward_weight")
    tenths = np.full((1, 700, 700, 16), 0.1, np.float32)
    inputs = {"dy": tenths, "x": tenths}
    y = SingleOp(case.problem, inputs, "cpu").run(inputs, (16, 3, 3, 16))
    terms = np.outer([699, 700, 699], [699, 700, 699])[None, :, :, None]
    reference.assert_close(y, np.broadcast_to(terms * 0.01, y.shape), case.problem.dtype)
