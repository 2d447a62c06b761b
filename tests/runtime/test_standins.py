"""Runs the checks in standins/, each in a process that has stand-ins for a vendor's libraries."""

import platform
from pathlib import Path

import pytest
from runtime import outside
from runtime.standins import rocm_libraries

STANDINS = Path(__file__).parent / "standins"


def test_the_cuda_driver_is_used_as_its_header_says(standin_cuda):
    checks = STANDINS / "cuda_checks.py", STANDINS / "cuda_timing_checks.py"
    outside.run_tests(*checks, LD_LIBRARY_PATH=standin_cuda)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the ROCm build is for x86-64 alone")
def test_the_real_rocm_provider_over_the_simulator(tmp_path):
    build = outside.runtime_build("onnxruntime-rocm==1.22.2.post3")
    rocm_libraries.generate(build / "onnxruntime/capi/libonnxruntime_providers_rocm.so", tmp_path)
    checks = STANDINS / "rocm_checks.py"
    outside.run_tests("--capture=sys", checks, PYTHONPATH=build, LD_LIBRARY_PATH=tmp_path)
