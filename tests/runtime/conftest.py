"""Fixtures of the runtime's tests."""

from pathlib import Path

import pytest
from runtime import outside


@pytest.fixture(scope="session")
def standin_cuda(tmp_path_factory):
    """A folder for LD_LIBRARY_PATH that holds the stand-in CUDA driver."""
    folder = tmp_path_factory.mktemp("cuda")
    source = Path(__file__).parent / "standins/libcuda.cc"
    outside.build_library(folder / "libcuda.so.1", "-I", outside.vendor_headers("nvidia"), source)
    return folder
