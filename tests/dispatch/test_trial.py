"""A trial runs, checks and times what a model's node would run."""

import math
from dataclasses import replace

import numpy as np
import pytest
from kernels.backward_cases import FORWARD, backward
from kernels.cases import BF16, CONV_3D, CONVS, FP16, FP32, conv, random_conv, typed
from kernels.tensor_cases import DENSE_EPILOGUES

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import accuracy
from ckconv_ort.dispatch.tensors import seeded_inputs
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.selection.candidates import Candidate, configs_for
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import Epilogue, OperandKind
from ckconv_ort.ops.expression import Operator, Step
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.library import launch_counts
from support import reference
from support.devices import require

KINDS = ("backward_data", "backward_weight", "transposed")
BLOCK = typed(FORWARD["strided-block"], FP16)
CASES = {
    "residual": BLOCK,
    "product": typed(CONVS["classifier"], FP16),
    "expression": DENSE_EPILOGUES["forward"],
    "depthwise": CONVS["depthwise"],
    "same-lower-transposed": backward(typed(CONVS["same-lower-1d"], FP16), "transposed"),
    **{kind: backward(BLOCK, kind) for kind in KINDS},
}


def workload_of(case):
    return Workload(case.problem, case.batch, case.image)


def first_candidate(trial, split_k=1):
    if trial.device.target is None:
        return None
    target = find_target(trial.device.target)
    return Candidate(configs_for(trial.workload.problem, target)[0], split_k)


def in_float64(trial):
    inputs = dict(trial.inputs)
    if trial.workload.problem.direction == "backward_data":
        inputs.setdefault("x", np.zeros((trial.workload.batch, *trial.workload.in_image, 1)))
    return reference.evaluate(trial.workload.problem, inputs)


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_convolution_runs(name, device):
    with Trial(workload_of(CASES[name]), device) as trial:
        output, expected = trial.output(first_candidate(trial)), in_float64(trial)
        reference.assert_close(output, expected, trial.workload.problem.dtype)
        true_error = accuracy.relative_error(output, expected)
        assert trial.error(output) == pytest.approx(true_error, abs=1e-6)
        assert trial.tolerance == reference.TOLERANCE[trial.workload.problem.dtype]


@pytest.mark.parametrize("seed", range(24))
def test_the_reference_agrees_with_float64(seed):
    case = random_conv(seed)
    case = backward(case, KINDS[seed % 4]) if seed % 4 < 3 else case
    with Trial(workload_of(case), "cpu") as trial:
        assert trial.error(in_float64(trial)) < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_takes_a_long_batch_in_parts(kind):
    case = backward(conv((2, 3), (12_000,), (3,), batch=5, epilogue=BLOCK.problem.epilogue), kind)
    with Trial(workload_of(case), "cpu") as trial:
        assert trial.error(in_float64(trial)) < 2e-6


def test_a_wrong_or_unwritten_element_shows():
    with Trial(workload_of(typed(CONV_3D, BF16)), "cpu") as trial:
        right = trial.output(None)
        assert 0 < trial.error(right) < trial.tolerance
        for value in (np.nan, np.inf, 9):
            wrong = right.copy()
            wrong.flat[-1] = value
            assert trial.error(wrong) > trial.tolerance
        with pytest.raises(CkConvError, match="has the shape"):
            trial.error(right[1:])


def test_nan_and_overflow_are_right_where_the_reference_has_them():
    workload = workload_of(conv((1, 1), (3,), (1,), batch=1, dtype=FP16))
    x, w = np.float16([[[np.nan], [300], [1]]]), np.float16([[[300]]])
    with Trial(workload, "cpu", {"x": x, "w": w, "b": np.float32([0])}) as trial:
        assert trial.error(np.float16([[[np.nan], [np.inf], [300]]])) == 0
        assert trial.error(np.float16([[[0], [np.inf], [300]]])) == math.inf


def test_seeded_inputs_stay_in_an_expressions_domain():
    expression = Step(Operator.sqrt, (0,)), Step(Operator.div, (2, 1))
    epilogue = Epilogue(expression=expression, operands=(OperandKind.full,))
    with Trial(workload_of(conv((8, 8), (9, 9), (3, 3), epilogue=epilogue)), "cpu") as trial:
        output = trial.output(None)
        assert np.isfinite(output).all() and trial.error(output) < trial.tolerance


def test_inputs_go_up_once_and_each_output_starts_as_nan():
    require("sim")
    uploads = launch_counts()["host_to_device"]
    with Trial(workload_of(CASES["backward_weight"]), "sim") as trial:
        outputs = [trial.output(first_candidate(trial, split_k)) for split_k in (1, 2, 4)]
        assert all(trial.error(output) < trial.tolerance for output in outputs)
        assert launch_counts()["host_to_device"] - uploads == 2
        # Without its second pass, a weight gradient writes nothing.
        runner, whole = trial._runner, trial._runner.variant(first_candidate(trial))
        runner.variant = lambda _: replace(whole, launches=whole.launches[:1])
        assert np.isnan(trial.output(first_candidate(trial))).all()
    with pytest.raises(CkConvError, match="closed"):
        trial.output(first_candidate(trial))


def test_the_simulator_counts_and_gives_no_time():
    require("sim")
    with Trial(workload_of(CASES["backward_weight"]), "sim") as trial:
        output, counts = trial.counted_output(first_candidate(trial))
        assert counts.instructions > counts.matrix_instructions > 0
        # The partial sums in fp32, then the result in fp16.
        assert counts.bytes_stored == output.size * (4 + 2)
        with pytest.raises(CkConvError, match="no time"):
            trial.time(first_candidate(trial))


@pytest.mark.parametrize("flush_bytes", [0, 4096])
def test_the_stopwatch_spans_one_whole_run_on_hip(flush_bytes):
    """The simulator's events count an instruction as a nanosecond."""
    require("sim")
    with Trial(workload_of(CASES["backward_weight"]), "sim") as trial:
        _, counts = trial.counted_output(first_candidate(trial, split_k=2))
        samples = trial._runner._bench.time(0, 2, flush_bytes)
        assert samples == pytest.approx([counts.instructions * 1e-6] * 2)


def test_a_real_device_gives_times(device):
    if device == "sim":
        pytest.skip("it has none")
    with Trial(workload_of(CASES["backward_data"]), device) as trial:
        for flush in (False, True):
            timing = trial.time(first_candidate(trial), 1, 2, flush)
            assert 0 < timing.least <= timing.mean


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch(kind, device):
    with Trial(workload_of(replace(CASES[kind], batch=0)), device) as trial:
        output = trial.output(first_candidate(trial))
        assert not output.any() and trial.error(output) == 0
        assert output.size == (trial.workload.weights if kind == "backward_weight" else 0)


def test_wrong_inputs_are_refused():
    workload = workload_of(typed(CASES["backward_weight"], FP32))
    dy, x = seeded_inputs(workload).values()
    for inputs, reason in [
        ({"x": x}, "reads dy, x, not x"),
        ({"dy": dy, "x": x.astype(np.float64)}, "x holds float64, not fp32"),
        ({"dy": dy[:, 1:], "x": x}, r"dy has the shape \(2, 4, 6, 24\), not \(2, 5, 6, 24\)"),
    ]:
        with pytest.raises(CkConvError, match=reason):
            Trial(workload, "cpu", inputs)
