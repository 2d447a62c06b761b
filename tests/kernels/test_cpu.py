"""What only the CPU back end has: its block sizes, its threads and its vector paths."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ckconv_ort.ops import Epilogue
from kernels.backward_cases import (
    BACKWARD,
    BACKWARD_CPU_BLOCKS,
    backward_cpu_cases,
    bias_gradient,
    gradient,
)
from kernels.cases import (
    CONVS,
    CPU_BLOCKS,
    FP16,
    FP32,
    conv,
    cpu_cases,
    global_average,
    parameters,
    typed,
    with_epilogue,
)
from kernels.tensor_cases import FUSED, LARGE, elementwise, in_type, program, random_tensor_case
from kernels.vector_paths import NEEDS, runnable_paths
from support import reference
from support.single_op import SingleOp, check

HERE = Path(__file__).parent


@pytest.mark.parametrize("case", parameters(cpu_cases() | backward_cpu_cases()))
def test_matches_the_reference(case):
    check(case, "cpu")


@pytest.mark.parametrize("case", parameters(LARGE))
def test_a_large_tensor_op_in_fp16(case):
    check(in_type(case, FP16), "cpu")


@pytest.mark.parametrize("seed", range(120))
def test_a_random_tensor_op(seed):
    check(random_tensor_case(seed), "cpu")


BLOCKED_CONVS = {name: case for name, case in CPU_BLOCKS.items() if hasattr(case.problem, "groups")}
ACTIVATIONS = {
    "hard-swish": "hard_swish 0",
    "silu": "sigmoid 0, mul 1 0",
    "gelu": "gelu 0",
    "squared-sigmoid": "sigmoid 0, mul 1 1",
}


@pytest.mark.parametrize("case", parameters(BLOCKED_CONVS))
def test_an_expression_after_many_blocks(case):
    if case.image:
        check(with_epilogue(case, FUSED), "cpu")
    check(with_epilogue(case, replace(FUSED, residual=False)), "cpu")


@pytest.mark.parametrize("name", ["depthwise-many-boxes", "pointwise-deep", "many-groups"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_lone_activation(name, activation):
    epilogue = Epilogue(expression=program(ACTIVATIONS[activation]))
    check(with_epilogue(replace(CPU_BLOCKS[name], batch=1), epilogue), "cpu")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_lone_activation_is_accurate_for_each_value(activation):
    x = np.float32([*np.linspace(-100, 100, 40001), *[np.nan, np.inf, -np.inf] * 50])
    np.random.default_rng(0).shuffle(x)
    problem, inputs = elementwise(ACTIVATIONS[activation], x.shape).problem, {"x0": x}
    y = SingleOp(problem, inputs, "cpu").run(inputs, x.shape)
    np.testing.assert_allclose(y, reference.evaluate(problem, inputs), rtol=3e-6, atol=3e-7)


@pytest.mark.parametrize(
    "case",
    parameters(
        {
            name: case
            for name, case in (cpu_cases() | BACKWARD).items()
            if hasattr(case.problem, "groups") and case.problem.epilogue.residual
            if case.problem.dtype == FP32 or name.startswith("random")
        }
    ),
)
def test_the_output_may_take_the_memory_of_the_residual(case):
    inputs = case.inputs()
    op = SingleOp(case.problem, inputs, "cpu")
    apart = op.run(inputs, inputs["z"].shape)
    reference.assert_identical(op.run_into(inputs, inputs["z"]), apart)


@pytest.mark.parametrize("case", parameters(CPU_BLOCKS | BACKWARD_CPU_BLOCKS | LARGE))
def test_any_number_of_threads_gives_the_same_bits(case):
    inputs = case.inputs()
    alone = check(case, "cpu", inputs)
    for threads in (2, 5):
        op = SingleOp(case.problem, inputs, "cpu", constants=(), threads=threads)
        reference.assert_identical(op.run(inputs, alone.shape), alone)


def test_an_image_gives_the_same_bits_in_any_batch():
    case = replace(CONVS["residual-block"], batch=9)
    inputs = case.inputs()
    op = SingleOp(case.problem, inputs, "cpu")
    together = op.check(inputs)
    for i in range(case.batch):
        alone = op.check(inputs | {name: inputs[name][i : i + 1] for name in "xz"})
        reference.assert_identical(alone[0], together[i])


def test_runs_of_one_session_may_overlap():
    case = typed(CPU_BLOCKS["many-rows"], FP16)
    first = case.inputs()
    op = SingleOp(case.problem, first, "cpu", threads=2)
    feeds = [first | {"x": case.inputs(seed)["x"]} for seed in range(4)]
    expected = [op.check(feed) for feed in feeds]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda feed: op.run(feed, expected[0].shape), feeds * 8))
    reference.assert_identical(np.stack(outputs), np.stack(expected * 8))


@pytest.mark.parametrize("filter_", [(1,), (3,)])
def test_a_long_reduction_is_nearly_as_accurate_as_a_short_one(filter_):
    """One running sum would have four times the error, and models amplify it."""
    case = conv((4096, 32), (4,), filter_)
    inputs = case.inputs()
    expected = reference.evaluate(case.problem, inputs)
    y = SingleOp(case.problem, inputs, "cpu").run(inputs, expected.shape)
    assert reference.relative_error(y, expected) < 4.5e-7


def test_the_average_of_a_large_image_does_not_drift():
    x = np.full((1, 2000, 2000, 1), 0.1, np.float32)
    check(global_average(1, x.shape[1:3]), "cpu", {"x": x})


@pytest.mark.parametrize(
    "case",
    [
        gradient(conv((2, 2), (1500, 1000), (1, 1)), "backward_weight"),
        gradient(conv((2, 2), (1500, 1000), (1, 1), groups=2), "backward_weight"),
        gradient(conv((2, 2), (1,), (1,), groups=2, batch=1_000_000), "backward_weight"),
        bias_gradient(2, (1500, 1000)),
    ],
    ids=["dense", "depthwise", "depthwise-tiny-images", "bias"],
)
def test_a_sum_of_millions_of_equal_terms_does_not_drift(case):
    tenths = np.full((case.batch, *case.image, 2), 0.1, np.float32)
    names = ("dy", "x") if hasattr(case.problem, "groups") else ("dy",)
    check(case, "cpu", dict.fromkeys(names, tenths))


def pytest_on_path(path, *arguments):
    """The path is chosen once in a process, so each needs a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *arguments],
        env=os.environ | {"CKCONV_CPU_ISA": path},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("path", NEEDS)
def test_each_vector_path(path):
    if path not in runnable_paths():
        pytest.skip(f"this processor lacks {path}")
    # The fastest path runs all of this folder anyway, so it only shows that it answers to its name.
    chosen = "stem" if path == runnable_paths()[0] else "not (vector_path or threads)"
    result = pytest_on_path(path, HERE, "-k", f"cpu and {chosen}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("path", ["avx9000", *(set(NEEDS) - set(runnable_paths()))])
def test_a_vector_path_that_cannot_run_is_an_error(path):
    result = pytest_on_path(path, f"{__file__}::test_matches_the_reference[stem-fp32]")
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    assert f"CKCONV_CPU_ISA is '{path}'" in result.stdout
    assert ", ".join(runnable_paths()) in result.stdout
