"""A model that is right on the stock runtime is right once optimized, however it is opened."""

import faulthandler
import functools
import os

import numpy as np
import pytest
from properties.cases import case_of
from properties.growing import all_nodes
from properties.steps import STEPS

import ckconv_ort as ck
from ckconv_ort.passes.analysis.nodes import FUSED
from ckconv_ort.passes.rules import RULES
from support.devices import require
from support.graphs import relative_error
from support.levels import LEVELS, open_at, run_keeping

BRIEF = range(120)
_FIRST = int(os.environ.get("CKCONV_FUZZ_SEED", len(BRIEF)))


def errors(session, case):
    found = []
    for feed, expected in zip(case.feeds, case.expected, strict=True):
        for actual, wanted in zip(run_keeping(session, feed), expected, strict=True):
            assert (actual.dtype, actual.shape) == (feed["x"].dtype, wanted.shape)
            found.append(relative_error(actual.astype(np.float32), wanted))
    return np.array(found)


@functools.cache
def levels_that_are_right(seed):
    """The runtime has faults that are not ours to mend. Some end the process, so it gets a fork."""
    case, right = case_of(seed), []
    for level in LEVELS:
        if not (child := os.fork()):
            faulthandler.disable()
            is_right = False
            try:
                found = errors(open_at(case.runnable, level), case)
                is_right = (found <= case.tolerance / 4).all()
            finally:
                os._exit(int(not is_right))
        if os.waitpid(child, 0)[1] == 0:
            right.append(level)
    return right


def check(seed, device):
    case = case_of(seed)
    if not (levels := levels_that_are_right(seed)):
        pytest.skip("the stock runtime is wrong on the original")
    optimized = ck.optimize(case.model, case.dtype).model
    for level in levels:
        sessions = {"the library": open_at(optimized, level, device)}
        if device == "cpu":
            sessions["the fallback functions"] = open_at(optimized, level)
        for name, session in sessions.items():
            found = errors(session, case)
            assert (found <= case.tolerance).all(), f"with {name} at {level.name}: {found}"


pytestmark = pytest.mark.filterwarnings("ignore:the model holds no ckconv op")


@pytest.mark.parametrize("seed", BRIEF)
def test_on_the_cpu(seed):
    check(seed, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(_FIRST, _FIRST + 2000))
def test_at_length(seed):
    check(seed, "cpu")


@pytest.mark.parametrize("seed", BRIEF[:24])
@pytest.mark.parametrize("gpu", ["cuda", "hip", pytest.param("sim", marks=pytest.mark.full)])
def test_on_a_gpu(seed, gpu):
    require(gpu)
    check(seed, gpu)


# They have random graphs of their own, in test_random_quantized_graphs.py.
QUANTIZED_OPS = {"QuantizeLinear", "DequantizeLinear", "ConvInteger", "MatMulInteger"}


def checked_op_types(seed):
    nodes = all_nodes(case_of(seed).model.graph) if levels_that_are_right(seed) else ()
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes}


def test_every_op_that_we_take_is_in_graphs_that_are_checked():
    taken = {name for name in RULES if not name.startswith(FUSED)}  # No model has those.
    taken -= QUANTIZED_OPS
    assert taken - STEPS.keys() == set(), "give each new op a step"
    found = [*filter(None, map(checked_op_types, BRIEF))]
    assert len(found) > 0.8 * len(BRIEF)
    # Each new step changes every graph, so a rare op is sought among the seeds that try it first.
    for op_type in taken - set().union(*found):
        own = range(sorted(STEPS).index(op_type), 12 * len(STEPS), len(STEPS))
        seed = next((seed for seed in own if op_type in checked_op_types(seed)), None)
        assert seed is not None, f"no graph has {op_type}"
        check(seed, "cpu")
