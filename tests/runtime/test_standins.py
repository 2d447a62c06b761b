"""Runs the checks in standins/, each in a process that has stand-ins for a vendor's libraries."""

from pathlib import Path

from runtime import outside

STANDINS = Path(__file__).parent / "standins"


def test_the_cuda_driver_is_used_as_its_header_says(tmp_path):
    headers = outside.vendor_headers("nvidia")
    outside.build_library(tmp_path / "libcuda.so.1", "-I", headers, STANDINS / "libcuda.cc")
    outside.run_tests(STANDINS / "cuda_checks.py", LD_LIBRARY_PATH=tmp_path)
