"""How a trial uses a driver's events and graphs, over the stand-in libcuda and its made-up clock.

There a kernel takes 2 us, and the host takes 6 us to hand over a launch or a graph.
"""

import ctypes

import pytest

from ckconv_ort import dispatch
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.selection.candidates import Candidate, configs_for
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import ConvProblem, DType
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import driver_version
from support.single_op import window

driver = ctypes.CDLL("libcuda.so.1")

PROBLEM = ConvProblem(DType.fp16, 8, 8, 8, window((3, 3)), direction="backward_weight")
WORKLOAD = Workload(PROBLEM, 2, (8, 8))
CANDIDATE = Candidate(configs_for(PROBLEM, find_target("sm_90"))[0], 2)


def held():
    counts = "AllocatedBytes", "LoadedModules", "LiveTimingObjects"
    return [getattr(driver, f"standin{name}")() for name in counts]


@pytest.mark.parametrize("warmup", [0, 3])
def test_the_hosts_launch_rate_does_not_show(warmup):
    before = held()
    with Trial(WORKLOAD, "cuda") as trial:
        timing = trial.time(CANDIDATE, warmup, 4)
    # The gradient, and the pass that adds its partial sums.
    assert (timing.least, timing.mean) == pytest.approx((0.004, 0.004), rel=0.02)
    assert held() == before


def test_a_flush_comes_before_each_run_and_is_not_timed():
    fills, before = driver.standinLargeFills(), held()
    with Trial(WORKLOAD, "cuda") as trial:
        timing = trial.time(CANDIDATE, 1, 7, flush=True)
    assert driver.standinLargeFills() - fills == 7
    assert (timing.least, timing.mean) == pytest.approx((0.004, 0.004))
    assert held() == before


def test_the_drivers_version():
    assert driver_version(resolve_device("cuda")) == "CUDA 12.4"


def test_a_driver_that_runs_no_kernel_gives_no_winner():
    (profile,) = dispatch.profile(WORKLOAD, device="cuda", instance=0, split_k=2)
    assert profile.best is None and profile.measurements[0].failure.startswith("wrong result")
