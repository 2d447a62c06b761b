"""What `ckconv doctor` compiles. tests/runtime/test_machines.py has its verdicts."""

import pytest

import ckconv_ort as ck
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.model.loading import load_model
from ckconv_ort.runtime.model_problems import expected_workloads
from ckconv_ort.tools import doctor
from support.devices import require_amd_compiler


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201"])
def test_the_first_run_finds_its_kernel_in_the_cache(target, monkeypatch):
    toolchain, target, stored = require_amd_compiler(), find_target(target), []
    monkeypatch.setattr(doctor, "ck_compiler", lambda _: toolchain)
    monkeypatch.setattr(doctor, "cached", lambda _: None)
    monkeypatch.setattr(doctor, "compile_all", stored.extend)
    doctor._compile(target)
    model = load_model(ck.optimize(doctor._convolution(), "fp16").model)
    plans = select(expected_workloads(model, None), target).values()
    kernels = {k for variants in plans for variant in variants for k in variant.kernels}
    assert stored == [kernel for kernel in kernels if kernel.family == "ck_tile"]
