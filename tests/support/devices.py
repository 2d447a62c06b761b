"""Which devices a test may use on this machine."""

import os

import pytest

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.jit.toolchain import find_toolchain
from ckconv_ort.runtime.choice import resolve_device


def require_amd_compiler():
    """Skips the test if there is none, except in CI, where that is a failure."""
    try:
        return find_toolchain()
    except CkConvError as absent:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absent))


def require(device):
    """Skips the test where `device` is a GPU that the machine lacks."""
    if device in ("cuda", "hip"):
        try:
            resolve_device(device)
        except CkConvError as absent:
            pytest.skip(str(absent))
    if device.startswith(("sim", "hip")):
        require_amd_compiler()
