"""Which devices a test may use on this machine."""

import pytest

from ckconv_ort.errors import CkConvError
from ckconv_ort.runtime.devices import resolve_device


def require(device):
    """Skips the test where `device` is a GPU that the machine lacks."""
    if device in ("cuda", "hip"):
        try:
            resolve_device(device)
        except CkConvError as absent:
            pytest.skip(str(absent))
