"""Single convolutions and their kernels, apart from any model."""

from ckconv_ort.dispatch.describe import convolution
from ckconv_ort.dispatch.profiling import profile
from ckconv_ort.dispatch.registry import Registry
from ckconv_ort.dispatch.running import run
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.libraries import faults, name_of, nearest_valid, why_not
from ckconv_ort.kernels.triton.constants import Tile as TritonConfig

__all__ = [
    "CkConfig",
    "Registry",
    "TritonConfig",
    "convolution",
    "faults",
    "name_of",
    "nearest_valid",
    "profile",
    "run",
    "why_not",
]
