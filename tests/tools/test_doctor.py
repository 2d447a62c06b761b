"""What `ckconv doctor` compiles and reads. tests/runtime/test_machines.py has its verdicts."""

import pytest

import ckconv_ort as ck
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.model.loading import load_model
from ckconv_ort.runtime.devices import Device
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


def test_the_base_kernels_of_a_family_are_read_once(monkeypatch, tmp_path):
    names = "gfx1100", "gfx1102", "gfx1201"
    gpus = [Device("hip", i, name, name, 32, 0x1002) for i, name in enumerate(names)]
    monkeypatch.setattr(doctor, "find_gpus", lambda: (gpus, []))
    monkeypatch.setattr(doctor, "resolve_device", lambda _, require: [*map(require, gpus)])
    for probe in ("_devices", "_compiler", "_first_run"):
        monkeypatch.setattr(doctor, probe, lambda *_: "")
    read = []
    monkeypatch.setattr(doctor.wheels, "installed_folder", lambda family: tmp_path / family.name)
    monkeypatch.setattr(doctor.wheels, "why_unusable", lambda folder, _: read.append(folder.name))
    doctor.doctor()
    assert read == ["gfx11-generic", "gfx12-generic"]
